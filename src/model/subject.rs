//! What a result is a measurement of.

use serde::{Deserialize, Serialize};

use super::Collective;

/// A report saves this as its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Subject {
    Collective(Collective),
    /// Matmuls alone, in compute mode.
    Matmul,
    /// A replayed workload.
    Step,
    /// A name that this version does not know, as a later version may save.
    Unknown(String),
}

impl Subject {
    pub fn name(&self) -> &str {
        match self {
            Self::Collective(collective) => collective.name(),
            Self::Matmul => "matmul",
            Self::Step => "step",
            Self::Unknown(name) => name,
        }
    }

    pub fn collective(&self) -> Option<Collective> {
        if let Self::Collective(collective) = self { Some(*collective) } else { None }
    }
}

impl From<Collective> for Subject {
    fn from(collective: Collective) -> Self {
        Self::Collective(collective)
    }
}

impl From<String> for Subject {
    fn from(name: String) -> Self {
        let mut known = Collective::ALL.iter().map(|&each| each.into()).chain([Self::Matmul, Self::Step]);
        known.find(|subject| subject.name() == name).unwrap_or(Self::Unknown(name))
    }
}

impl From<Subject> for String {
    fn from(subject: Subject) -> Self {
        subject.name().to_owned()
    }
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.name())
    }
}
