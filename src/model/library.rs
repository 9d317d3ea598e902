//! Whose code a backend runs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A library's short name, such as `Intel MPI`, and its version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Library {
    pub name: String,
    pub version: Option<String>,
}

impl Library {
    /// From the line in which a library names itself, such as `Open MPI v4.1.4`.
    pub fn from_banner(banner: &str) -> Self {
        let banner = banner.replace("(R)", "");
        let words = banner.trim_start_matches("MPI VERSION").split([' ', ',']);
        let mut words =
            words.filter(|word| !["", ":", "library", "version"].contains(&&*word.to_lowercase()));
        let number = |word: &'_ str| {
            let number = word.trim_start_matches('v').split('\'').next()?;
            number.starts_with(|c: char| c.is_ascii_digit()).then(|| number.to_owned())
        };
        let name = Vec::from_iter(words.clone().take_while(|word| number(word).is_none())).join(" ");
        Self { name, version: words.find_map(number) }
    }
}

impl std::fmt::Display for Library {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)?;
        self.version.as_ref().map_or(Ok(()), |version| write!(f, " {version}"))
    }
}

#[test]
fn a_banner_gives_a_short_name_and_a_version() {
    for (banner, name, version) in [
        ("Open MPI v4.1.4", "Open MPI", Some("4.1.4")),
        ("Intel(R) MPI Library 2021.19.2 for Linux* OS", "Intel MPI", Some("2021.19.2")),
        ("MPI VERSION : CRAY MPICH version 8.1.28.29 (ANL base 3.4a2)", "CRAY MPICH", Some("8.1.28.29")),
        ("MVAPICH2 Version : 2.3.7", "MVAPICH2", Some("2.3.7")),
        ("collbench 0.1.0's TCP reference", "collbench", Some("0.1.0")),
        ("NCCL 2.27.5, wrapped by libtrace.so", "NCCL", Some("2.27.5")),
        ("RCCL", "RCCL", None),
    ] {
        let library = Library::from_banner(banner);
        assert_eq!((library.name.as_str(), library.version.as_deref()), (name, version));
    }
}
