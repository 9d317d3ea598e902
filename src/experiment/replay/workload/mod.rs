//! Workload files: a step written in TOML, for any number of ranks.

mod item;

use std::collections::{HashMap, VecDeque};
use std::path::Path;

use serde::Deserialize;

use super::script::{Event, Script};
use crate::model::{Error, Result};
use crate::results::files::read_text;
use item::{Action, Item};

const LARGEST_FILE_BYTES: u64 = 1 << 20;
const MOST_OPERATIONS: usize = 1_000_000;
const DEEPEST_NESTING: usize = 8;

/// Usable by name where there is no checkout.
const SHIPPED: &[(&str, &str)] = &[
    ("dlrm", include_str!("../../../../bench-configs/workloads/dlrm.toml")),
    ("ddp", include_str!("../../../../bench-configs/workloads/ddp.toml")),
    ("fsdp", include_str!("../../../../bench-configs/workloads/fsdp.toml")),
    ("moe", include_str!("../../../../bench-configs/workloads/moe.toml")),
    ("parameter-server", include_str!("../../../../bench-configs/workloads/parameter-server.toml")),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    step: Vec<toml::Table>,
}

#[derive(Debug)]
pub struct Workload {
    name: String,
    /// The file's items, without the groups.
    items: Vec<Item>,
    /// Indices of items, with every repeat written out.
    order: Vec<usize>,
}

impl Workload {
    pub fn shipped(name: &Path) -> Option<Result<Self>> {
        let (name, text) = SHIPPED.iter().find(|(each, _)| name == Path::new(each))?;
        Some(Self::parse(name, text))
    }

    pub fn load(path: &Path) -> Result<Self> {
        if !path.exists() {
            let names: Vec<_> = SHIPPED.iter().map(|(name, _)| *name).collect();
            return Err(Error::usage(format!(
                "there is no {}; give a workload file, a folder of traces, or one of {}",
                path.display(),
                names.join(", ")
            )));
        }
        let text = read_text(path, LARGEST_FILE_BYTES)?;
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        Self::parse(&name, &text).map_err(|error| error.context(path.display()))
    }

    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let file: File = toml::from_str(text).map_err(|error| {
            Error::usage(format!("not a workload, which is a list of [[step]] tables: {error}"))
        })?;
        let mut workload = Self { name: name.to_owned(), items: Vec::new(), order: Vec::new() };
        workload.append(file.step, &[]).map_err(Error::usage)?;
        if workload.items.iter().all(|item| matches!(item.action, Action::Wait(_))) {
            return Err(Error::usage("the workload has no collective and no matmul"));
        }
        workload.waits()?;
        Ok(workload)
    }

    /// `path` numbers the groups around these tables.
    fn append(&mut self, tables: Vec<toml::Table>, path: &[usize]) -> Result<(), String> {
        for (index, mut table) in tables.into_iter().enumerate() {
            let path = [path, &[index + 1]].concat();
            let place = format!("step {}", path.iter().map(usize::to_string).collect::<Vec<_>>().join("."));
            let repeat = match table.remove("repeat").map_or(Some(1), |repeat| repeat.as_integer()) {
                Some(repeat @ 1..) => repeat as usize,
                _ => return Err(format!("{place}: `repeat` must be a whole number above 0")),
            };
            let first = self.order.len();
            match table.remove("step") {
                None => {
                    self.items.push(Item::parse(table, &place).map_err(|cause| format!("{place}: {cause}"))?);
                    self.order.push(self.items.len() - 1);
                }
                Some(_) if !table.is_empty() => return Err(format!("{place}: a group takes only `repeat`")),
                Some(_) if path.len() > DEEPEST_NESTING => {
                    return Err(format!("{place}: groups can be nested up to {DEEPEST_NESTING} deep"));
                }
                Some(group) => {
                    let malformed = |_| format!("{place}: a group's `step` must be a list of tables");
                    self.append(group.try_into().map_err(malformed)?, &path)?;
                }
            }
            let length = self.order.len() - first;
            if length.saturating_mul(repeat).saturating_add(first) > MOST_OPERATIONS {
                return Err(format!(
                    "{place}: the step grows beyond the limit of {MOST_OPERATIONS} operations"
                ));
            }
            (0..length * (repeat - 1)).for_each(|offset| self.order.push(self.order[first + offset]));
        }
        Ok(())
    }

    /// For each position of the step, the call that is waited for there.
    fn waits(&self) -> Result<Vec<Option<usize>>> {
        let mut running: HashMap<&str, VecDeque<usize>> = HashMap::new();
        let mut calls = 0usize;
        let wait = |&index: &usize| match &self.items[index] {
            Item { action: Action::Call(call), name, .. } => {
                calls += 1;
                if let Some(name) = name.as_deref().filter(|_| call.background) {
                    running.entry(name).or_default().push_back(calls - 1);
                }
                Ok((!call.background).then_some(calls - 1))
            }
            Item { action: Action::Wait(name), .. } if name == "all" => {
                running.clear();
                Ok(calls.checked_sub(1))
            }
            Item { action: Action::Wait(name), place, .. } => {
                running.get_mut(name.as_str()).and_then(VecDeque::pop_front).map(Some).ok_or_else(|| {
                    Error::usage(format!(
                        "{place}: no collective named {name:?} is running in the background"
                    ))
                })
            }
            _ => Ok(None),
        };
        self.order.iter().map(wait).collect()
    }

    /// Whether a rank needs a second thread for its matmuls.
    pub fn overlaps(&self) -> bool {
        let has = |wanted: fn(&Action) -> bool| self.items.iter().any(|item| wanted(&item.action));
        has(|action| matches!(action, Action::Call(call) if call.background))
            && has(|action| matches!(action, Action::Multiply(_)))
    }

    pub fn script(&self, world_size: usize) -> Result<Script> {
        let mut script = Script::new(&self.name);
        let mut events = Vec::new();
        for Item { name, place, action } in &self.items {
            events.push(match action {
                Action::Call(call) => {
                    let refuse = |cause| Error::usage(format!("{}: {place}: {cause}", self.name));
                    let case = call.case(world_size).map_err(refuse)?;
                    Some(Event::Call { case: script.cases.number((name.clone(), case)) })
                }
                Action::Multiply(matmul) => {
                    let matmul = script.matmuls.number((name.clone(), *matmul));
                    Some(Event::Multiply { rank: None, matmul, count: 1 })
                }
                Action::Wait(_) => None,
            });
            script.check_size()?;
        }
        for (&index, wait) in self.order.iter().zip(self.waits()?) {
            match (events[index], script.events.last_mut()) {
                (Some(Event::Call { case }), _) => _ = script.call(case),
                (Some(Event::Multiply { matmul: next, .. }), Some(Event::Multiply { matmul, count, .. }))
                    if next == *matmul =>
                {
                    *count += 1
                }
                (event, _) => script.events.extend(event),
            }
            script.events.extend(wait.map(|call| Event::Wait { rank: None, call }));
        }
        Ok(script)
    }
}

#[cfg(test)]
mod tests;
