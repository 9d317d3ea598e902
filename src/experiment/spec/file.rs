//! TOML configs.

use std::collections::BTreeMap;
use std::path::Path;

use clap::{Args, FromArgMatches};
use toml::Value;

use super::{Limit, Settings};
use crate::model::{Collective, Error, Result, parse_bytes};
use crate::results::import::read_text;

const LARGEST_FILE_BYTES: u64 = 1 << 20;

/// Usable by name where there is no checkout.
const SHIPPED: &[(&str, &str)] = &[
    ("quick", include_str!("../../../bench-configs/quick.toml")),
    ("dlrm", include_str!("../../../bench-configs/dlrm.toml")),
];

/// Sizes that a config has named, by collective.
pub type NamedSizes = BTreeMap<Collective, BTreeMap<String, u64>>;

#[derive(Debug, Default)]
pub struct ConfigFile {
    pub settings: Settings,
    pub ranks: Option<usize>,
    pub sizes: NamedSizes,
    pub limits: Vec<Limit>,
}

impl ConfigFile {
    pub fn load(path: &Path) -> Result<Self> {
        let text = match SHIPPED.iter().find(|(name, _)| path == Path::new(name) && !path.is_file()) {
            Some((_, text)) => (*text).to_owned(),
            None if !path.exists() => {
                let names = Vec::from_iter(SHIPPED.iter().map(|(name, _)| *name)).join(", ");
                let path = path.display();
                return Err(Error::usage(format!(
                    "cannot read {path}: no such file or shipped config ({names})"
                )));
            }
            None => read_text(path, LARGEST_FILE_BYTES)?,
        };
        // As a failed export leaves it. It would pass a job whose limits were never checked.
        if text.trim().is_empty() && path.is_file() {
            let remedy = "leave out --config to run the defaults";
            return Err(Error::usage(format!("{} is empty; {remedy}", path.display())));
        }
        let mut config = Self::parse(&text).map_err(|cause| Error::usage(cause).context(path.display()))?;
        if let (Some(splits), Some(folder)) = (&mut config.settings.splits, path.parent()) {
            *splits = folder.join(&splits);
        }
        Ok(config)
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let mut table: toml::Table = text.parse().map_err(|error| format!("not valid TOML: {error}"))?;
        let ranks = table.remove("ranks").map(|ranks| match ranks.as_integer() {
            Some(ranks @ 1..) => Ok(ranks as usize),
            _ => Err("`ranks` must be a whole number above 0"),
        });
        let sizes = table.remove("sizes").map(named_sizes).transpose()?.unwrap_or_default();
        let limits = table.remove("limits").map(Limit::parse_list).transpose()?.unwrap_or_default();
        Ok(Self { settings: settings(table)?, ranks: ranks.transpose()?, sizes, limits })
    }
}

fn settings(table: toml::Table) -> Result<Settings, String> {
    let command = Settings::augment_args(clap::Command::new("config").no_binary_name(true));
    let mut arguments = Vec::new();
    for (key, value) in table {
        let flag = key.replace('_', "-");
        if !command.get_arguments().any(|argument| argument.get_long() == Some(&flag)) {
            return Err(format!(
                "unknown key {key:?}; the keys are `ranks`, `sizes`, `limits` and the names of the \
                 measuring flags in `collbench --help`, such as `backend` and `mm_dim`"
            ));
        }
        let items = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
        let items: Option<Vec<String>> = items.iter().map(scalar_text).collect();
        let items = items.ok_or_else(|| format!("`{key}` must be a value or a flat list of values"))?;
        arguments.push(format!("--{flag}={}", items.join(",")));
    }
    let parsed =
        command.try_get_matches_from(arguments).and_then(|matches| Settings::from_arg_matches(&matches));
    parsed.map_err(|error| {
        let text = error.to_string();
        text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ").to_owned()
    })
}

fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => Some(value.to_string()),
        _ => None,
    }
}

pub(super) fn size_value(value: &Value) -> Result<u64, String> {
    parse_bytes(&scalar_text(value).unwrap_or_else(|| value.type_str().to_owned()))
}

fn named_sizes(value: Value) -> Result<NamedSizes, String> {
    let malformed = || "write named sizes as a [sizes.COLLECTIVE] table of name = size".to_owned();
    let mut sizes = NamedSizes::new();
    for (collective, names) in value.as_table().ok_or_else(malformed)? {
        let names = names.as_table().ok_or_else(malformed)?;
        let collective: Collective = collective.parse()?;
        for (name, size) in names {
            let is_word = name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
            if !is_word || name.eq_ignore_ascii_case("all") {
                return Err(format!(
                    "size name {name:?} must be a word of letters, digits, - and _, and not `all`"
                ));
            }
            if collective.presets().iter().any(|(preset, _)| preset.eq_ignore_ascii_case(name)) {
                return Err(format!("{name:?} is a fixed preset of {collective}; choose another name"));
            }
            sizes.entry(collective).or_default().insert(name.clone(), size_value(size)?);
        }
    }
    Ok(sizes)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn an_empty_config_does_not_pass_for_one_without_limits() {
        let empty = tempfile::NamedTempFile::new().unwrap();
        assert!(ConfigFile::load(empty.path()).is_err_and(|error| error.to_string().contains("is empty")));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 200, ..ProptestConfig::default() })]

        #[test]
        fn a_damaged_config_is_read_or_refused_with_a_reason(at in 0usize..1000, junk in "[\\PC\n]{0,6}") {
            let mut text: Vec<char> = SHIPPED[0].1.chars().collect();
            let at = at % text.len();
            text.splice(at..=at, junk.chars());
            if let Err(reason) = ConfigFile::parse(&text.into_iter().collect::<String>()) {
                prop_assert!(!reason.is_empty());
            }
        }
    }
}
