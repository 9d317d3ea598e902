//! Sets one flag of a command's parsed flags, for `--vary`.

use clap::builder::Resettable;
use clap::{Arg, Args, Command};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::experiment::spec::vary::Vary;
use crate::model::{Error, Result};

/// The flags of a command that can be a series. Serialised, they are one map by each flag's id.
pub trait Flags: Args + Clone + Serialize + DeserializeOwned {}
impl<F: Args + Clone + Serialize + DeserializeOwned> Flags for F {}

/// A parser for any one of the flags by itself.
pub fn parser<F: Flags>() -> Command {
    let all = F::augment_args(Command::new(""));
    let optional = all.get_arguments().map(|flag| flag.clone().required_unless_present(Resettable::Reset));
    Command::new("").no_binary_name(true).disable_help_flag(true).allow_negative_numbers(true).args(optional)
}

fn find<'a>(parser: &'a Command, name: &str) -> Result<(&'a Arg, &'a str)> {
    let name = name.replace('_', "-");
    let mut flags = parser.get_arguments().filter_map(|flag| Some((flag, flag.get_long()?)));
    flags
        .find(|(flag, long)| {
            *long == name || flag.get_all_aliases().is_some_and(|aliases| aliases.contains(&&*name))
        })
        .ok_or_else(|| {
            Error::usage(format!("--vary {name}: there is no flag --{name}; a variable's name has a capital"))
        })
}

/// The same values under the flag's own name, whichever of its spellings was typed.
pub fn under_own_name(parser: &Command, vary: &Vary) -> Result<Vary> {
    if vary.is_variable() {
        return Ok(vary.clone());
    }
    Vary::new(find(parser, &vary.name)?.1, vary.values.clone()).map_err(Error::usage)
}

/// An empty value leaves the flag unset.
pub fn with_flag<F: Flags>(parser: &Command, flags: &F, name: &str, value: &str) -> Result<F> {
    let (flag, long) = find(parser, name)?;
    let to_value = |flags: &F| serde_json::to_value(flags).map_err(|error| Error::usage(error.to_string()));
    let (mut all, id) = (to_value(flags)?, flag.get_id().as_str());
    let excludes =
        |one: &Arg, other: &Arg| one == other || parser.get_arg_conflicts_with(one).contains(&other);
    let is_set = |other: &Arg| !matches!(all[other.get_id().as_str()], Value::Null | Value::Bool(false));
    let mut rivals = parser.get_arguments().filter(|other| excludes(flag, other) || excludes(other, flag));
    if let Some(rival) = rivals.find(|other| is_set(other)).and_then(Arg::get_long) {
        return Err(Error::usage(format!("--{long} cannot vary beside --{rival}; leave that out")));
    }
    if all.get(id).is_none() {
        return Err(Error::usage(format!("--{long} has no effect, so it cannot vary")));
    }
    if !value.is_empty() {
        let parsed = parser.clone().try_get_matches_from([format!("--{long}={value}")]);
        let parsed = parsed.and_then(|matches| F::from_arg_matches(&matches)).map_err(Error::from_parser)?;
        all[id] = to_value(&parsed)?[id].take();
    }
    serde_json::from_value(all).map_err(|error| Error::usage(error.to_string()))
}
