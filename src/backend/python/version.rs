//! A framework's version.

use serde::{Deserialize, Serialize};

/// As the package gives it, such as `2.6.0a0+df5bbc0.nv24.11`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version(pub String);

impl Version {
    /// Whether this comes before `release`, such as "2.8". A preview counts as its release.
    pub fn is_before(&self, release: &str) -> bool {
        let numbers = |text: &str| -> Vec<u32> {
            let digits = text.split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap_or_default();
            digits.split('.').map_while(|number| number.parse().ok()).collect()
        };
        numbers(&self.0) < numbers(release)
    }
}

#[test]
fn versions_are_compared_by_their_leading_numbers() {
    let versions = ["1.13.1+cu117", "2.7.1.post100", "2.8.0a0+5228986.nv25.05", "2.8.0", "2.10.0.dev1"];
    let before = versions.map(|text| Version(text.to_owned()).is_before("2.8"));
    assert_eq!(before, [true, true, false, false, false]);
}
