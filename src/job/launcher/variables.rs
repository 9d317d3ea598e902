//! The environment as a map, so that detection can be tested without a launcher.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::str::FromStr;

use serde::de::DeserializeOwned;

use crate::model::{Error, Result};

/// A process further up the tree.
pub struct Ancestor {
    pub pid: u32,
    pub arguments: Vec<String>,
    /// The names of the variables that it was started with.
    pub variables: Vec<String>,
}

pub struct Variables {
    values: BTreeMap<String, String>,
    consulted: RefCell<Vec<String>>,
    /// Nearest first.
    pub ancestors: fn() -> Vec<Ancestor>,
}

impl Variables {
    pub fn new(values: impl IntoIterator<Item = (String, String)>, ancestors: fn() -> Vec<Ancestor>) -> Self {
        Self { values: values.into_iter().collect(), consulted: RefCell::default(), ancestors }
    }

    pub fn of_this_process() -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        Self::new(std::env::vars_os().filter_map(text), ancestors)
    }

    /// An empty variable counts as unset.
    pub fn has(&self, name: &str) -> bool {
        self.peek(name).is_some()
    }

    pub fn peek(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// Like `peek`, but the variable is listed by `consulted`.
    pub fn get(&self, name: &str) -> Option<&str> {
        let value = self.peek(name)?;
        let mut consulted = self.consulted.borrow_mut();
        if !consulted.iter().any(|each| each == name) {
            consulted.push(name.to_owned());
        }
        Some(value)
    }

    pub fn consulted(&self) -> Vec<String> {
        self.consulted.borrow().clone()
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
    let parent_of = |pid: &u32| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
        parent.trim().parse().ok().filter(|&pid| pid > 0)
    };
    let strings = |pid: u32, file: &str| -> Vec<String> {
        let bytes = std::fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
        String::from_utf8_lossy(&bytes).split('\0').map(str::to_owned).collect()
    };
    let ancestor = |pid| {
        let names =
            strings(pid, "environ").into_iter().filter_map(|each| Some(each.split_once('=')?.0.into()));
        Ancestor { pid, arguments: strings(pid, "cmdline"), variables: names.collect() }
    };
    std::iter::successors(Some(std::os::unix::process::parent_id()), parent_of).map(ancestor).collect()
}
