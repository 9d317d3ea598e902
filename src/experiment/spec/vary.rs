//! The value of `--vary`.

use indexmap::IndexSet;

/// The name under which `tune` records its candidate.
pub const TUNING: &str = "tuning";
/// These flags belong to the series as a whole.
const FIXED_FLAGS: &[&str] = &[
    "via",
    "vary",
    "repeat",
    "json",
    "fb5logger",
    "format",
    "output",
    "details",
    "name",
    "time_limit",
    TUNING,
];

/// One `--vary`: a flag or an environment variable, and its values. An empty value leaves it unset.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Vary {
    pub name: String,
    pub values: Vec<String>,
}

pub fn is_variable(name: &str) -> bool {
    name.contains(|each: char| each.is_ascii_uppercase())
}

impl Vary {
    pub fn new(name: &str, values: Vec<String>) -> Result<Self, String> {
        let name = name.trim().trim_start_matches('-');
        let name = if is_variable(name) { name.to_owned() } else { name.replace('-', "_") };
        if name.is_empty() || !name.chars().all(|each| each.is_ascii_alphanumeric() || each == '_') {
            Err(format!("{name:?} is not the name of a flag or of a variable"))
        } else if FIXED_FLAGS.contains(&name.as_str()) {
            Err(format!("--{name} applies to all the launches, and cannot vary"))
        } else if values.is_empty() || values.iter().any(|value| value.contains('\0')) {
            Err(format!("give {name} one or more values, without zero bytes"))
        } else if IndexSet::<&String>::from_iter(&values).len() < values.len() {
            Err(format!("{name} has the same value twice; for more launches use --repeat"))
        } else {
            Ok(Self { name, values })
        }
    }

    pub fn is_variable(&self) -> bool {
        is_variable(&self.name)
    }
}

impl std::str::FromStr for Vary {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, values) = text.split_once('=').ok_or("give NAME=A,B, as in algorithm=ring,tree")?;
        Self::new(name, values.split(',').map(str::to_owned).collect())
    }
}
