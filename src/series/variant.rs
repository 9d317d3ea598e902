//! The combinations of `--via` and `--vary`, and how each is launched and recorded.

use std::collections::BTreeMap;

use indexmap::IndexSet;

use crate::experiment::spec::vary::{TUNING, Vary, is_variable};
use crate::io::{secrets, text};
use crate::model::{Error, Result};

const MOST_VARIANTS: usize = 10_000;
const RANKS_PLACEHOLDER: &str = "{ranks}";
/// One combination of values.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Variant {
    /// The launcher's command, and its number among those given.
    via: Option<(usize, String)>,
    /// What `--name` calls that launcher.
    name: Option<String>,
    /// Each name with its value, and that value's number among those given.
    values: Vec<(String, String, usize)>,
    /// Variables that are set, and that the values already stand for.
    unnamed: Vec<(String, String)>,
    /// Those are left to the launcher to pass on, as in a user's own job.
    is_only_exported: bool,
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
        vias.iter().for_each(|via| secrets::learn(via));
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

    /// Gives each launcher its short name.
    pub(super) fn named(mut variants: Vec<Self>, names: Option<&[String]>) -> Result<Vec<Self>> {
        let Some(names) = names else { return Ok(variants) };
        let launchers =
            variants.last().and_then(|last| last.via.as_ref()).map_or(0, |(number, _)| number + 1);
        let distinct = text::distinct(names.iter().map(|name| name.trim()).filter(|name| !name.is_empty()));
        if [names.len(), distinct.len()] != [launchers; 2] {
            return Err(Error::usage(format!(
                "give --name a different name for each --via, of which there are {launchers}"
            )));
        }
        for variant in &mut variants {
            variant.name = variant.via.as_ref().map(|(number, _)| distinct[*number].to_owned());
        }
        Ok(variants)
    }

    pub fn with(&self, name: &str, value: &str, number: usize) -> Self {
        secrets::learn(&format!("{name}={value}"));
        let mut variant = self.clone();
        variant.values.push((name.to_owned(), value.to_owned(), number));
        variant
    }

    /// The same with another value of `--vary ranks`.
    pub fn with_ranks(&self, ranks: usize) -> Self {
        let mut variant = self.clone();
        variant
            .values
            .iter_mut()
            .filter(|(name, ..)| name == "ranks")
            .for_each(|(_, value, _)| *value = ranks.to_string());
        variant
    }

    /// Exports these variables, and is recorded under the name alone.
    pub fn tuned(&self, name: &str, variables: Vec<(String, String)>) -> Self {
        Self { unnamed: variables, ..self.with(TUNING, name, 0) }
    }

    /// Exports these variables to the launcher alone.
    pub fn exporting(&self, variables: Vec<(String, String)>) -> Self {
        Self { unnamed: variables, is_only_exported: true, ..self.clone() }
    }

    fn value(&self, wanted: &str) -> Option<&str> {
        self.values.iter().find(|(name, ..)| name == wanted).map(|(_, value, _)| value.as_str())
    }

    /// The rank count that this variant is named after.
    pub fn varied_ranks(&self) -> Option<usize> {
        self.value("ranks")?.trim().parse().ok()
    }

    /// A launcher that decides the rank count itself would give every variant the same one.
    pub(super) fn ignored_ranks(&self, actual: usize) -> Option<String> {
        let asked = self.varied_ranks().filter(|&asked| asked != actual && !self.launcher_takes_ranks())?;
        Some(format!(
            "it ran on {actual} ranks and not {asked}; put {{ranks}} in --via, as in 'mpirun -np {{ranks}}'"
        ))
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

    /// The varied flags, with their values.
    pub fn flags(&self) -> impl Iterator<Item = (&str, &str)> {
        let flags = self.values.iter().filter(|(name, ..)| !is_variable(name) && name != TUNING);
        flags.map(|(name, value, _)| (name.as_str(), value.as_str()))
    }

    /// The variables that the launcher gets too, as it does once a user has exported them.
    pub(super) fn exported(&self) -> impl Iterator<Item = (String, String)> {
        self.unnamed.iter().filter(|(_, value)| !value.is_empty()).cloned()
    }

    pub fn variables(&self) -> Vec<(String, String)> {
        let variables = self.values.iter().filter(|(name, ..)| is_variable(name));
        variables
            .map(|(name, value, _)| (name.clone(), value.clone()))
            .chain(self.unnamed.iter().filter(|_| !self.is_only_exported).cloned())
            .collect()
    }

    /// The report's `variant`. Its secrets are numbered, so that variants stay apart.
    pub fn recorded(&self) -> BTreeMap<String, String> {
        let via = self.via.iter().map(|(number, via)| ("via", secrets::hide_numbered(via, number + 1)));
        let name = self.name.iter().map(|name| ("name", name.clone()));
        let values = self
            .values
            .iter()
            .map(|(name, value, number)| (&**name, secrets::hide_value(name, value, number + 1)));
        via.chain(name).chain(values).map(|(name, value)| (name.to_owned(), value)).collect()
    }
}

impl std::fmt::Display for Variant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let part = |(name, value): (String, String)| match name.as_str() {
            "name" => Some(value),
            "via" if self.name.is_some() => None,
            _ if value.is_empty() => Some(format!("{name} unset")),
            _ => Some(format!("{name}={value}")),
        };
        let parts = Vec::from_iter(self.recorded().into_iter().filter_map(part)).join(", ");
        f.write_str(&text::plain(if parts.is_empty() { "the job" } else { &parts }))
    }
}
