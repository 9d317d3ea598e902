//! What runs for a case, as a result names it.

use std::borrow::Cow;

#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Deserialize)]
pub struct Algorithm {
    /// The schedule or the library's calls.
    pub name: Cow<'static, str>,
    /// Whether the library has no such call, so that other calls or work of ours stand in for it.
    pub composed: bool,
}

impl Algorithm {
    pub fn single(name: impl Into<Cow<'static, str>>) -> Self {
        Self { name: name.into(), composed: false }
    }

    pub fn composed(name: impl Into<Cow<'static, str>>) -> Self {
        Self { name: name.into(), composed: true }
    }
}

impl std::fmt::Display for Algorithm {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", if self.composed { "composed: " } else { "" }, self.name)
    }
}
