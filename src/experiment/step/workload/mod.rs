//! Workload files: a step written in TOML, for any number of ranks.

mod item;
mod ranks;
mod waits;

use std::path::Path;

use item::{Action, Item};
use ranks::Formed;
use serde::Deserialize;

use super::script::{Event, Ranks, Script};
use crate::io::files::{self, read_text};
use crate::model::{Error, Result, STREAMS};

pub const LARGEST_FILE_BYTES: u64 = 16 << 20;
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
    world_size: Option<usize>,
    tokens: Option<std::num::NonZeroU64>,
    step: Vec<toml::Table>,
}

#[derive(Debug)]
pub struct Workload {
    name: String,
    /// The number of ranks that it is written for, if it does not suit any number.
    pub world_size: Option<usize>,
    /// Of all ranks in one step.
    tokens: Option<u64>,
    /// The file's items, without the groups.
    items: Vec<Item>,
    /// Indices of items, with every repeat written out.
    order: Vec<usize>,
}

impl Workload {
    pub fn shipped(name: &Path) -> Option<Result<Self>> {
        let (name, text) = files::shipped(SHIPPED, name)?;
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
        if file.world_size == Some(0) {
            return Err(Error::usage("`world_size` must be above 0"));
        }
        let mut workload = Self {
            name: name.to_owned(),
            world_size: file.world_size,
            tokens: file.tokens.map(Into::into),
            items: Vec::new(),
            order: Vec::new(),
        };
        workload.append(file.step, &[], None).map_err(Error::usage)?;
        if workload.items.iter().all(|item| matches!(item.action, Action::Wait(_))) {
            return Err(Error::usage("the workload has no collective and no matmul"));
        }
        waits::of(&workload.items, &workload.order)?;
        Ok(workload)
    }

    /// `path` numbers the groups around these tables, and `ranks` is that of the nearest one that has any.
    fn append(
        &mut self,
        tables: Vec<toml::Table>,
        path: &[usize],
        ranks: Option<&toml::Value>,
    ) -> Result<(), String> {
        for (index, mut table) in tables.into_iter().enumerate() {
            let path = [path, &[index + 1]].concat();
            let place = format!("step {}", path.iter().map(usize::to_string).collect::<Vec<_>>().join("."));
            let mut repeat = match table.remove("repeat").map_or(Some(1), |repeat| repeat.as_integer()) {
                Some(repeat @ 1..) => repeat as usize,
                _ => return Err(format!("{place}: `repeat` must be a whole number above 0")),
            };
            let first = self.order.len();
            let own_ranks = table.remove("ranks");
            let ranks = own_ranks.as_ref().or(ranks.filter(|_| !table.contains_key("from")));
            match table.remove("step") {
                None => {
                    table.extend(ranks.map(|ranks| ("ranks".to_owned(), ranks.clone())));
                    let mut item = Item::parse(table, &place).map_err(|cause| format!("{place}: {cause}"))?;
                    // A run of one matmul is one operation, so that attention's many heads fit in a step.
                    if let (Action::Multiply(_, count), ..=MOST_OPERATIONS) = (&mut item.action, repeat) {
                        *count = std::mem::replace(&mut repeat, 1);
                    }
                    self.items.push(item);
                    self.order.push(self.items.len() - 1);
                }
                Some(_) if !table.is_empty() => {
                    return Err(format!("{place}: a group takes only `repeat` and `ranks`"));
                }
                Some(_) if path.len() > DEEPEST_NESTING => {
                    return Err(format!("{place}: groups can be nested up to {DEEPEST_NESTING} deep"));
                }
                Some(group) => {
                    let malformed = |_| format!("{place}: a group's `step` must be a list of tables");
                    self.append(group.try_into().map_err(malformed)?, &path, ranks)?;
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

    /// The threads that a rank may need, whatever the number of ranks.
    pub fn threads(&self) -> usize {
        let calls = || {
            self.items
                .iter()
                .filter_map(|item| if let Action::Call(call) = &item.action { Some(call) } else { None })
        };
        let computes =
            self.items.iter().any(|item| matches!(item.action, Action::Multiply(..) | Action::Delay(_)));
        let overlaps = computes && calls().any(|call| call.background && call.stream == 0);
        1 + usize::from(overlaps)
            + (1..STREAMS).filter(|&stream| calls().any(|call| call.stream == stream)).count()
    }

    pub fn script(&self, world_size: usize) -> Result<Script> {
        self.build(Formed::new(world_size, false))
    }

    /// A script that is quick to make for any number of ranks, and that must not be played.
    pub fn outline(&self, world_size: usize) -> Result<Script> {
        self.build(Formed::new(world_size, true))
    }

    fn build(&self, mut formed: Formed) -> Result<Script> {
        let world_size = formed.world_size;
        if let Some(needed) = self.world_size.filter(|&needed| needed != world_size) {
            return Err(Error::usage(format!(
                "{} is for {needed} ranks and this job has {world_size}; start {needed}",
                self.name
            )));
        }
        let mut script = Script::new(&self.name);
        script.tokens = self.tokens;
        // For each item, its ranks, and its number among the cases or matmuls.
        let mut resolved = Vec::new();
        for Item { name, place, ranks, action } in &self.items {
            let refuse = |cause| Error::usage(format!("{}: {place}: {cause}", self.name));
            let runs = ranks.as_ref().map_or(Ok(vec![Ranks::ALL]), |ranks| ranks.runs(world_size));
            let runs = runs.map_err(refuse)?;
            let number = match action {
                Action::Call(call) => script
                    .cases
                    .number((name.clone(), call.case(ranks.as_ref(), &mut formed).map_err(refuse)?)),
                Action::Multiply(matmul, _) => script.matmuls.number((name.clone(), *matmul)),
                Action::Delay(_) | Action::Wait(_) => 0,
            };
            resolved.push((runs, number));
            script.check_size()?;
        }
        if self.order.iter().map(|&index| resolved[index].0.len()).sum::<usize>() > MOST_OPERATIONS {
            return Err(Error::usage(format!(
                "{}: the step grows beyond the limit of {MOST_OPERATIONS} operations, where each range of `ranks` counts as one",
                self.name
            )));
        }
        for (&index, awaited) in self.order.iter().zip(waits::of(&self.items, &self.order)?) {
            let (action, (runs, number)) = (&self.items[index].action, &resolved[index]);
            if matches!(action, Action::Call(_)) {
                script.call(*number);
            }
            for &rank in runs {
                match (action, script.events.last_mut()) {
                    (Action::Multiply(_, more), Some(Event::Multiply { rank: last, matmul, count }))
                        if (*last, *matmul) == (rank, *number) =>
                    {
                        *count += more
                    }
                    (&Action::Multiply(_, count), _) => {
                        script.events.push(Event::Multiply { rank, matmul: *number, count })
                    }
                    (&Action::Delay(nanoseconds), _) => {
                        script.events.push(Event::Delay { rank, nanoseconds })
                    }
                    _ => {}
                }
            }
            for waits::Awaited { call, by } in awaited {
                let by =
                    by.map(|by| [if by.start == 0 && by.end >= world_size { Ranks::ALL } else { by.into() }]);
                let ranks = by.as_ref().map_or(&runs[..], |by| by);
                script.events.extend(ranks.iter().map(|&rank| Event::Wait { rank, call }));
            }
        }
        let estimate = "the skewed shares of so many ranks were not drawn, so their bytes are estimates";
        script.assumptions.extend(formed.has_estimates.then(|| estimate.to_owned()));
        Ok(script)
    }
}

#[cfg(test)]
mod tests;
