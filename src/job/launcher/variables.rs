//! The environment as a map, so that detection can be tested without a launcher.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::str::FromStr;

use indexmap::IndexSet;
use procfs::process::Process;
use serde::de::DeserializeOwned;

use crate::model::{Error, Result};

/// A process further up the tree.
pub struct Ancestor {
    pub pid: i32,
    pub arguments: Vec<String>,
    /// The names of the variables that it was started with.
    pub variables: Vec<String>,
}

pub struct Variables {
    values: BTreeMap<String, String>,
    consulted: RefCell<IndexSet<String>>,
    /// The nearest comes first.
    pub ancestors: fn() -> Vec<Ancestor>,
}

impl Variables {
    pub fn new(values: impl IntoIterator<Item = (String, String)>, ancestors: fn() -> Vec<Ancestor>) -> Self {
        Self { values: values.into_iter().collect(), consulted: RefCell::default(), ancestors }
    }

    pub fn of_this_process() -> Self {
        let text =
            |(name, value): (OsString, OsString)| Some((name.into_string().ok()?, value.into_string().ok()?));
        Self::new(std::env::vars_os().filter_map(text), ancestors)
    }

    /// An empty variable counts as unset.
    pub fn has(&self, name: &str) -> bool {
        self.peek(name).is_some()
    }

    pub fn has_prefix(&self, prefix: &str) -> bool {
        self.values.keys().any(|name| name.starts_with(prefix))
    }

    pub fn peek(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// Like `peek`, but the variable is listed by `consulted`.
    pub fn get(&self, name: &str) -> Option<&str> {
        let value = self.peek(name)?;
        self.consulted.borrow_mut().insert(name.to_owned());
        Some(value)
    }

    pub fn consulted(&self) -> Vec<String> {
        self.consulted.borrow().iter().cloned().collect()
    }

    pub fn text(&self, name: &str) -> Result<&str> {
        self.get(name).ok_or_else(|| Error::usage(format!("{name} is not set")))
    }

    /// The first of these variables that is set.
    pub fn optional_number<T: FromStr>(&self, names: &[&str]) -> Result<Option<T>> {
        let found = names.iter().find_map(|name| Some((name, self.get(name)?)));
        found.map(|(name, value)| parse(name, value)).transpose()
    }

    pub fn number(&self, names: &[&str]) -> Result<usize> {
        self.optional_number(names)?.ok_or_else(|| Error::usage(format!("{} is not set", names[0])))
    }

    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        serde_json::from_str(self.text(name)?)
            .map_err(|error| Error::usage(format!("{name} is not the JSON that was expected: {error}")))
    }
}

pub fn parse<T: FromStr>(name: &str, value: &str) -> Result<T> {
    value.trim().parse().map_err(|_| Error::usage(format!("{name} holds {value:?}, not a number in range")))
}

/// Splits `host:port` or `[host]:port`.
pub fn endpoint(name: &str, text: &str) -> Result<(String, u16)> {
    let (host, port) =
        text.rsplit_once(':').ok_or_else(|| Error::usage(format!("{name} holds {text:?}, not HOST:PORT")))?;
    Ok((host.trim_matches(['[', ']']).to_owned(), parse(name, port)?))
}

fn ancestors() -> Vec<Ancestor> {
    let parent_of = |process: &Process| Process::new(process.stat().ok()?.ppid).ok();
    let ancestor = |process: Process| {
        let names = process.environ().unwrap_or_default().into_keys().flat_map(OsString::into_string);
        Ancestor {
            pid: process.pid,
            arguments: process.cmdline().unwrap_or_default(),
            variables: names.collect(),
        }
    };
    std::iter::successors(Process::myself().ok(), parent_of).skip(1).map(ancestor).collect()
}
