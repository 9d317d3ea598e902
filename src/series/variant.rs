//! The combinations of `--via` and `--vary`, and how each is launched and recorded.

use std::collections::BTreeMap;

use indexmap::IndexSet;

use crate::experiment::spec::vary::{TUNING, Vary, is_variable};
use crate::job::environment::is_secret;
use crate::model::{Error, Result};

const MOST_VARIANTS: usize = 10_000;
const RANKS_PLACEHOLDER: &str = "{ranks}";
/// One combination of values.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Variant {
    /// The launcher's command, and its number among those given.
    via: Option<(usize, String)>,
    /// Each name with its value, and that value's number among those given.
    values: Vec<(String, String, usize)>,
    /// Variables that are set, and that the values already stand for.
    unnamed: Vec<(String, String)>,
    /// The rank count of a command that does not vary it.
    ranks: Option<usize>,
}

impl Variant {
    /// Every combination. `ranks` is from `--ranks` or the config.
    pub fn all(vias: &[String], varies: &[Vary], ranks: Option<usize>) -> Result<Vec<Self>> {
        let count =
            varies.iter().fold(vias.len().max(1), |count, vary| count.saturating_mul(vary.values.len()));
        if count > MOST_VARIANTS {
            return Err(Error::usage(format!(
                "--via and --vary make over {MOST_VARIANTS} variants; vary less at once"
            )));
        }
        if IndexSet::<&String>::from_iter(vias).len() < vias.len()
            || vias.iter().any(|via| via.trim().is_empty())
        {
            return Err(Error::usage(
                "each --via must be a command, and a different one; for more launches use --repeat",
            ));
        }
        let plain = Self { ranks, ..Self::default() };
        let through =
            |(number, via): (usize, &String)| Self { via: Some((number, via.clone())), ..plain.clone() };
        let mut variants = if vias.is_empty() {
            vec![plain.clone()]
        } else {
            vias.iter().enumerate().map(through).collect()
        };
        for Vary { name, values } in varies {
            if variants[0].value(name).is_some() {
                return Err(Error::usage(format!(
                    "{name} is varied twice; give all its values in one --vary"
                )));
            }
            let with_each = |variant: &Self| {
                Vec::from_iter(
                    values.iter().enumerate().map(|(number, value)| variant.with(name, value, number)),
                )
            };
            variants = variants.iter().flat_map(with_each).collect();
        }
        variants.iter().try_for_each(|variant| variant.launcher().map(drop))?;
        Ok(variants)
    }

    pub fn with(&self, name: &str, value: &str, number: usize) -> Self {
        let mut variant = self.clone();
        variant.values.push((name.to_owned(), value.to_owned(), number));
        variant
    }

    /// Sets these variables, and is recorded under the name alone.
    pub fn tuned(&self, name: &str, variables: Vec<(String, String)>) -> Self {
        Self { unnamed: variables, ..self.with(TUNING, name, 0) }
    }

    fn value(&self, wanted: &str) -> Option<&str> {
        self.values.iter().find(|(name, ..)| name == wanted).map(|(_, value, _)| value.as_str())
    }

    /// The rank count that this variant is named after.
    pub(super) fn varied_ranks(&self) -> Option<usize> {
        self.value("ranks")?.trim().parse().ok()
    }

    /// Whether the launcher is given the rank count, so that collbench must not be.
    pub(super) fn launcher_takes_ranks(&self) -> bool {
        self.via.as_ref().is_some_and(|(_, via)| via.contains(RANKS_PLACEHOLDER))
    }

    /// The shell command that collbench's own is appended to.
    pub(super) fn launcher(&self) -> Result<String> {
        let via = self.via.as_ref().map_or("exec", |(_, via)| via.trim_end());
        let ranks = if self.value("ranks").is_some() { self.varied_ranks() } else { self.ranks };
        match ranks.filter(|&ranks| ranks > 0) {
            Some(ranks) => Ok(via.replace(RANKS_PLACEHOLDER, &ranks.to_string())),
            None if !self.launcher_takes_ranks() => Ok(via.to_owned()),
            None => Err(Error::usage("{ranks} in --via needs a number; add --ranks N or --vary ranks=2,4")),
        }
    }

    /// The flags to append to the command.
    pub fn arguments(&self) -> impl Iterator<Item = std::ffi::OsString> {
        let is_flag = |name: &str| {
            !is_variable(name) && name != TUNING && (name != "ranks" || !self.launcher_takes_ranks())
        };
        let set = self.values.iter().filter(move |(name, value, _)| is_flag(name) && !value.is_empty());
        set.map(|(name, value, _)| format!("--{}={value}", name.replace('_', "-")).into())
    }

    pub fn variables(&self) -> Vec<(String, String)> {
        let variables = self.values.iter().filter(|(name, ..)| is_variable(name));
        variables
            .map(|(name, value, _)| (name.clone(), value.clone()))
            .chain(self.unnamed.iter().cloned())
            .collect()
    }

    /// Each secret, with the words that stand for it. They are numbered, so that variants stay apart.
    fn secrets(&self) -> Vec<(&str, String)> {
        let varied = self.values.iter().map(|(name, value, number)| (name.as_str(), value.as_str(), *number));
        let in_via = self
            .via
            .iter()
            .flat_map(|(number, via)| assignments(via).map(|(name, value)| (name, value, *number)));
        let unnamed = self.unnamed.iter().map(|(name, value)| (name.as_str(), value.as_str(), 0));
        let secrets = varied
            .chain(unnamed)
            .chain(in_via)
            .filter(|(name, value, _)| is_secret(&name.replace('-', "_")) && !value.is_empty());
        secrets.map(|(_, value, number)| (value, format!("[secret {}]", number + 1))).collect()
    }

    /// The text with this variant's secrets taken out.
    pub(super) fn redact(&self, text: &str) -> String {
        self.secrets().iter().fold(text.to_owned(), |text, (secret, stand_in)| text.replace(secret, stand_in))
    }

    /// The report's `variant`.
    pub fn recorded(&self) -> BTreeMap<String, String> {
        let via = self.via.iter().map(|(_, via)| ("via".to_owned(), self.redact(via)));
        let shown =
            |name: &str, value: &str| if is_secret(name) { self.redact(value) } else { value.to_owned() };
        via.chain(self.values.iter().map(|(name, value, _)| (name.clone(), shown(name, value)))).collect()
    }
}

/// Each `NAME=VALUE` and `--name VALUE` of a shell command, with the value as it is written.
fn assignments(command: &str) -> impl Iterator<Item = (&str, &str)> {
    command.match_indices(['=', ' ']).filter_map(|(at, separator)| {
        let name = command[..at].rsplit([' ', '"', '\'', ',', '=']).next()?;
        let rest = command[at + 1..].trim_start_matches(|each| separator == " " && each == ' ');
        let value = match rest.chars().next()? {
            quote @ ('"' | '\'') => rest[1..].split(quote).next(),
            _ => rest.split([' ', '"', '\'']).next(),
        };
        (separator == "=" || name.starts_with("--")).then_some((name, value?))
    })
}

impl std::fmt::Display for Variant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let part = |(name, value): (String, String)| {
            if value.is_empty() { format!("{name} unset") } else { format!("{name}={value}") }
        };
        let parts = Vec::from_iter(self.recorded().into_iter().map(part));
        f.write_str(&crate::io::text::plain(&if parts.is_empty() {
            "collbench".to_owned()
        } else {
            parts.join(", ")
        }))
    }
}
