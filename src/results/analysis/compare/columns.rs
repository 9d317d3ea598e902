//! Sorts results into columns, so that a cell holds only repeats of one measurement.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexSet;

use super::setup::{self, Aspect, Setup};
use super::{COLUMN_FIELDS, Run, grouped};
use crate::model::{CaseKey, CaseResult, DeviceKind, KeyField, Library, Report};

/// One backend on one device, in one run and under one setup.
pub struct Column<'a> {
    pub name: String,
    pub library: Option<Library>,
    /// Whether its backend only shows what the hardware allows, and is nothing that a job could use.
    pub is_reference: bool,
    /// The name, shortened for the heading of a table.
    pub heading: String,
    /// The part of the name that tells the setups of one backend apart. It is empty if there is only one.
    pub variant: String,
    pub run: usize,
    pub backend: &'a str,
    pub device: Option<DeviceKind>,
    pub setup: Setup,
    /// The launches that gave it a result, each with its number.
    pub launches: Vec<(usize, &'a Report)>,
}

impl Column<'_> {
    pub fn has_wrong_data(&self) -> bool {
        let mut wrong = self.launches.iter().flat_map(|(_, report)| &report.wrong_data);
        wrong.any(|each| each.backend.as_ref().is_none_or(|backend| backend == self.backend))
    }
}

/// One result, with the launch that it came from and the case that it measured.
#[derive(Clone, Copy)]
pub struct ColumnResult<'a> {
    /// Launches are numbered through all the runs.
    pub launch: usize,
    pub report: &'a Report,
    pub result: &'a CaseResult,
    /// Cases are numbered in the order of their first result.
    pub case: usize,
}

/// Each column with its results, which are in the order of their launches. The columns have no names yet.
pub fn split<'a>(
    runs: &[Run<'a>],
    ignored: &[KeyField],
    varied: &[KeyField],
) -> Vec<(Column<'a>, Vec<ColumnResult<'a>>)> {
    let not_in_key = [ignored, varied, &COLUMN_FIELDS].concat();
    let mut cases = IndexSet::new();
    let mut parts = Vec::new();
    let launches =
        runs.iter().enumerate().flat_map(|(run, each)| each.launches.iter().map(move |&r| (run, r)));
    for (launch, (run, report)) in launches.enumerate() {
        let entries = report.results.iter().map(|result| {
            let (case, _) = cases.insert_full(CaseKey::new(result, report.world_size, &not_in_key));
            let CaseResult { backend, device, implementation, pages, cuda_graph, .. } = result;
            (
                (backend, device, implementation, pages, cuda_graph),
                ColumnResult { launch, report, result, case },
            )
        });
        for entries in grouped(entries).into_values() {
            let result = entries[0].result;
            let setup = setup::of_result(report, result, ignored);
            parts.push(((run, result.backend.as_str(), result.device, setup), entries));
        }
    }
    let mut columns = Vec::new();
    for ((run, backend, device, setup), parts) in grouped(parts) {
        for (variables, entries) in by_path(parts) {
            for (observed, entries) in by_what_ran(entries, varied) {
                let setup = setup.clone().into_iter().chain(variables.clone()).chain(observed).collect();
                let mut launches: Vec<_> = entries.iter().map(|entry| (entry.launch, entry.report)).collect();
                launches.dedup_by_key(|(launch, _)| *launch);
                let [name, heading, variant] = Default::default();
                let (library, is_reference) = (entries[0].report.library(entries[0].result), false);
                let column = Column {
                    name,
                    library,
                    is_reference,
                    heading,
                    variant,
                    run,
                    backend,
                    device,
                    setup,
                    launches,
                };
                columns.push((column, entries));
            }
        }
    }
    columns
}

/// Separates launches that took different paths, and then those with different variables.
fn by_path(parts: Vec<Vec<ColumnResult>>) -> impl Iterator<Item = (Setup, Vec<ColumnResult>)> {
    let path = |part: &Vec<ColumnResult>| Aspect::Path.of(part[0].report, part[0].result);
    let differ = BTreeSet::from_iter(parts.iter().filter_map(path)).len() > 1;
    let groups = grouped(parts.into_iter().map(|part| (path(&part).filter(|_| differ), part)));
    let split = |(path, parts): (Option<String>, _)| {
        by_variables(parts).map(move |(mut setup, entries)| {
            setup.extend(path.clone().map(|path| (Aspect::Path, path)));
            (setup, entries)
        })
    };
    groups.into_iter().flat_map(split)
}

/// Each of `parts` holds results of one launch.
fn by_variables(parts: Vec<Vec<ColumnResult>>) -> impl Iterator<Item = (Setup, Vec<ColumnResult>)> {
    let names = setup::differing_variables(parts.iter().map(|part| part[0].report));
    let variables = |report: &Report| -> Setup {
        let differing = report.environment.iter().filter(|(name, _)| names.contains(name.as_str()));
        differing.map(|(name, value)| (Aspect::Variable(name.clone()), value.clone())).collect()
    };
    let groups = grouped(parts.into_iter().map(|part| (variables(part[0].report), part)));
    groups.into_iter().map(|(variables, parts)| (variables, parts.concat()))
}

/// Separates results that ran the same case in different ways. An algorithm that changes with the
/// size separates nothing.
fn by_what_ran<'a>(
    entries: Vec<ColumnResult<'a>>,
    varied: &[KeyField],
) -> Vec<(Setup, Vec<ColumnResult<'a>>)> {
    let mut ways = IndexSet::new();
    let mut ways_of_case = HashMap::<usize, IndexSet<usize>>::new();
    let entries: Vec<_> = (entries.into_iter())
        .map(|entry| {
            let (way, _) = ways.insert_full(setup::observed(entry.report, entry.result, varied));
            let (place, _) = ways_of_case.entry(entry.case).or_default().insert_full(way);
            (place, (way, entry))
        })
        .collect();
    let groups = grouped(entries);
    let is_split = groups.len() > 1;
    let describe = |members: Vec<(usize, ColumnResult<'a>)>| {
        let disputed = members.iter().filter(|(_, entry)| is_split && ways_of_case[&entry.case].len() > 1);
        let values = disputed.flat_map(|(way, _)| &ways[*way]);
        let values = grouped(values.filter_map(|(name, value)| Some((*name, value.as_deref()?))));
        let setup = values.into_iter().map(|(name, values)| {
            (Aspect::Observed(name), Vec::from_iter(BTreeSet::from_iter(values)).join(" or "))
        });
        (setup.collect(), members.iter().map(|(_, entry)| *entry).collect())
    };
    groups.into_values().map(describe).collect()
}
