//! TOML configs.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::Path;

use clap::{Args, FromArgMatches};
use serde::{Deserialize, Serialize};
use toml::{Spanned, Value};

use super::limits::Limit;
use super::values::{scalar_text, size_value};
use super::{Settings, Vary};
use crate::io::files::{self, read_text};
use crate::model::{Collective, Error, Result};

const LARGEST_FILE_BYTES: u64 = 1 << 20;

/// Usable by name where there is no checkout.
const SHIPPED: &[(&str, &str)] = &[
    ("quick", include_str!("../../../bench-configs/quick.toml")),
    ("dlrm", include_str!("../../../bench-configs/dlrm.toml")),
];

/// Sizes that a config has named, by collective.
pub type NamedSizes = BTreeMap<Collective, BTreeMap<String, u64>>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ConfigFile {
    pub settings: Settings,
    pub ranks: Option<usize>,
    pub sizes: NamedSizes,
    pub limits: Vec<Limit>,
}

impl ConfigFile {
    pub fn load(path: &Path) -> Result<Self> {
        let text = match files::shipped(SHIPPED, path) {
            Some((_, text)) => text.to_owned(),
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
        let folder = path.parent().unwrap_or(Path::new(""));
        if let Some(splits) = &mut config.settings.sweep.splits {
            *splits = folder.join(&splits);
        }
        config.settings.job.locate(folder);
        config.limits.iter_mut().for_each(|limit| limit.locate(folder));
        Ok(config)
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let at = |span: Range<usize>, cause: &str| {
            let number = text.as_bytes()[..span.start].iter().filter(|&&byte| byte == b'\n').count();
            let line: String = text.lines().nth(number).unwrap_or_default().trim().chars().take(80).collect();
            format!("line {}, `{line}`: {cause}", number + 1)
        };
        let located = |error: toml::de::Error| at(error.span().unwrap_or_default(), error.message());
        let keys: BTreeMap<Spanned<String>, Value> =
            toml::from_str(text).map_err(|error| format!("not valid TOML: {}", located(error)))?;
        let tables: Tables = toml::from_str(text).map_err(located)?;
        let mut config = Self { ranks: tables.ranks.map(usize::from), ..Self::default() };
        for limit in tables.limits {
            limit.get_ref().flaw().map_or(Ok(()), |flaw| Err(at(limit.span(), flaw)))?;
            config.limits.push(limit.into_inner());
        }
        for (collective, names) in tables.sizes {
            let collective =
                collective.get_ref().parse().map_err(|cause: String| at(collective.span(), &cause))?;
            for (name, size) in names {
                let bytes =
                    named_size(collective, name.get_ref(), &size).map_err(|cause| at(name.span(), &cause))?;
                config.sizes.entry(collective).or_default().insert(name.into_inner(), bytes);
            }
        }
        let mut keys = Vec::from_iter(
            keys.iter()
                .filter(|(key, _)| !["ranks", "sizes", "limits", "vary"].contains(&key.get_ref().as_str())),
        );
        keys.sort_by_key(|(key, _)| key.span().start);
        // The keys are read as flags, one more at a time, so that an error belongs to the last one.
        let mut command =
            Settings::augment_args(clap::Command::new("config").no_binary_name(true).disable_help_flag(true));
        let mut arguments = Vec::new();
        for (key, value) in keys {
            config.settings = with_key(&mut command, &mut arguments, key.get_ref(), value)
                .map_err(|cause| at(key.span(), &cause))?;
        }
        let varies = tables.vary.map(|vary| varies(vary.get_ref()).map_err(|cause| at(vary.span(), &cause)));
        config.settings.method.vary = varies.transpose()?;
        Ok(config)
    }
}

/// Reads a table of names and their lists of values, or else a list of what `--vary` takes.
fn varies(value: &Value) -> Result<Vec<Vary>, String> {
    let malformed = || "write a [vary] table of NAME = [values]".to_owned();
    match value.as_table() {
        Some(table) => {
            table.iter().map(|(name, values)| Vary::new(name, texts(values).ok_or_else(malformed)?)).collect()
        }
        None => texts(value).ok_or_else(malformed)?.iter().map(|text| text.parse()).collect(),
    }
}

/// A value or a flat list of values, as text.
fn texts(value: &Value) -> Option<Vec<String>> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(scalar_text).collect()
}

/// The keys that are not flags.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Tables {
    ranks: Option<NonZeroUsize>,
    sizes: BTreeMap<Spanned<String>, BTreeMap<Spanned<String>, Value>>,
    limits: Vec<Spanned<Limit>>,
    vary: Option<Spanned<Value>>,
}

fn with_key(
    command: &mut clap::Command,
    arguments: &mut Vec<String>,
    key: &str,
    value: &Value,
) -> Result<Settings, String> {
    command.build();
    let flag = key.replace('_', "-");
    let Some(argument) = command.get_arguments().find(|argument| argument.get_long() == Some(&flag)) else {
        return Err(format!(
            "unknown key {key:?}; the keys are `sizes`, `limits` and the names of the flags in \
             `collbench --help`, such as `backend` and `mm_dim`"
        ));
    };
    let items = texts(value).ok_or_else(|| format!("`{key}` must be a value or a flat list of values"))?;
    match (argument.get_action().takes_values(), value.as_bool()) {
        (true, _) if matches!(argument.get_action(), clap::ArgAction::Append) => {
            arguments.extend(items.iter().map(|item| format!("--{flag}={item}")))
        }
        (true, _) => arguments.push(format!("--{flag}={}", items.join(","))),
        (false, Some(is_on)) => arguments.extend(is_on.then(|| format!("--{flag}"))),
        (false, None) => return Err(format!("`{key}` must be true or false")),
    }
    let parsed = command
        .try_get_matches_from_mut(&*arguments)
        .and_then(|matches| Settings::from_arg_matches(&matches));
    parsed.map_err(|error| {
        let cause = Error::from_parser(error).message.replace("the argument ", "");
        command.get_arguments().fold(cause, |cause, argument| {
            cause.replace(
                &format!("'{argument}'"),
                &format!("`{}`", argument.get_long().unwrap_or_default().replace('-', "_")),
            )
        })
    })
}

fn named_size(collective: Collective, name: &str, size: &Value) -> Result<u64, String> {
    let is_word = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if !is_word || name.eq_ignore_ascii_case("all") {
        return Err(format!("size name {name:?} must be a word of letters, digits, - and _, and not `all`"));
    }
    if collective.presets().iter().any(|(preset, _)| preset.eq_ignore_ascii_case(name)) {
        return Err(format!("{name:?} is a fixed preset of {collective}; choose another name"));
    }
    size_value(size)
}
