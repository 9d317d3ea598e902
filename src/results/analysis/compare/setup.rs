//! What a result was measured under. Results with different setups never share a column.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use super::{Run, grouped};
use crate::model::{CaseResult, KeyField, Pages, Report};

/// Config keys that change what is measured, although they are no part of a case's key.
/// A report that lacks one of them did not use it.
pub const SETUP_FLAGS: &[&str] = &[
    "algorithm",
    "shared_buffers",
    "register",
    "inject_delay",
    "like",
    "tolerance",
    "longest_burst",
    "aggregate",
    "graph_calls",
];

/// A variable with one of these words in its name tells jobs or logs apart, and tunes nothing.
const JOB_WORDS: &[&str] = &["ID", "UUID", "JOBID", "DEBUG", "LOG", "DUMP", "DIR", "TMPDIR", "VISIBLE"];

pub fn is_tuning_variable(name: &str) -> bool {
    !name.split('_').any(|word| JOB_WORDS.contains(&word))
}

/// A way in which setups differ. A column is named by the earliest kinds that tell it from the others.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Aspect {
    /// A flag or variable of `--vary`.
    Varied(String),
    Flag(&'static str),
    Library,
    Variable(String),
    Via,
    Tool,
    LibraryFile,
    /// What the results say that really ran, where nothing else explains why it differs.
    Observed(&'static str),
}

/// An aspect that is unset is absent.
pub type Setup = BTreeMap<Aspect, String>;

impl Aspect {
    pub fn name(&self) -> &str {
        match self {
            Self::Varied(name) | Self::Variable(name) => name,
            Self::Flag(name) | Self::Observed(name) => name,
            Self::Library => "library",
            Self::Via => "via",
            Self::Tool => "tool",
            Self::LibraryFile => "library_file",
        }
    }
}

/// The key fields that a flag sets, if its values are alternative ways to do the same work.
fn fields_of(flag: &str) -> &'static [KeyField] {
    use KeyField::*;
    match flag.replace('_', "-").as_str() {
        "dtype" | "data-type" => &[Dtype],
        "op" => &[Op],
        "root" => &[Root],
        "group-size" | "group-stride" => &[Group],
        "splits" | "skew" | "seed" | "src-ranks" | "dst-ranks" | "window" => &[Pattern],
        "placement" => &[Placement],
        "buffers" => &[Buffers],
        "timing" | "z" => &[Timing, Statistic],
        "mode" => &[Mode, Compute],
        "num-compute" | "mm-dim" | "mm-dtype" => &[Compute],
        "like" => &[Placement, Buffers, Timing, Statistic],
        _ => &[],
    }
}

/// The key fields that `--vary` changed. They choose a column, so that the variants share rows.
pub fn varied_fields(runs: &[Run]) -> Vec<KeyField> {
    let reports = || runs.iter().flat_map(|run| &run.launches);
    let values = grouped(reports().flat_map(|report| &report.variant));
    let varied = values.iter().filter(|(_, values)| values.iter().any(|value| *value != values[0]));
    let fields: HashSet<_> = varied.flat_map(|(flag, _)| fields_of(flag)).collect();
    // Means are compared only if some results have nothing else.
    let results = || reports().flat_map(|report| &report.results);
    let is_mixed =
        results().any(|r| r.latency_us.p50.is_some()) && results().any(|r| r.latency_us.p50.is_none());
    let applies = |field: &KeyField| fields.contains(field) && (*field != KeyField::Statistic || is_mixed);
    KeyField::ALL.iter().copied().filter(applies).collect()
}

/// The report's variant, without the flags that choose a backend or the cases.
pub fn of_variant(report: &Report, ignored: &[KeyField]) -> Setup {
    let aspect = |name: &String| match name.replace('_', "-").as_str() {
        "via" => Some(Aspect::Via),
        "ranks" if !ignored.contains(&KeyField::WorldSize) => None,
        "backend" | "device" | "label" | "collective" | "size" | "b" | "e" | "f" => None,
        _ => Some(Aspect::Varied(name.clone())),
    };
    let set = report.variant.iter().filter(|(_, value)| !value.is_empty());
    set.filter_map(|(name, value)| Some((aspect(name)?, value.clone()))).collect()
}

/// The value of a config key, unless it is unset or off.
pub fn flag_value(report: &Report, name: &str) -> Option<String> {
    match report.config.get(name)? {
        Value::Null | Value::Bool(false) => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

pub fn of_result(report: &Report, result: &CaseResult, ignored: &[KeyField]) -> Setup {
    let flag = |name: &&'static str| Some((Aspect::Flag(name), flag_value(report, name)?));
    let backend = report.backends.iter().find(|backend| backend.name == result.backend);
    // A result that does not state its pages asked for huge ones, if it had the choice.
    let pages = result.pages.filter(|&pages| pages != Pages::Huge);
    let stated = [
        (Aspect::Flag("pages"), pages.map(|pages| pages.to_string())),
        (Aspect::Flag("cuda_graph"), result.cuda_graph.then(|| true.to_string())),
        (Aspect::Library, result.implementation.clone().or(backend.map(|b| b.implementation.clone()))),
        (Aspect::LibraryFile, backend.and_then(|backend| backend.details.get("library").cloned())),
        (Aspect::Tool, report.source.as_ref().map(|source| source.tool.clone())),
    ];
    let mut setup = of_variant(report, ignored);
    setup.extend(SETUP_FLAGS.iter().filter_map(flag));
    setup.extend(stated.into_iter().filter_map(|(aspect, value)| Some((aspect, value?))));
    setup
}

/// The tuning variables that differ between launches of one size. Launchers set some variables
/// from the number of ranks, and those must not cut a scaling study into pieces.
pub fn differing_variables<'a>(reports: impl Iterator<Item = &'a Report>) -> HashSet<&'a str> {
    let mut names = HashSet::new();
    for reports in grouped(reports.map(|report| (report.world_size, report))).values() {
        for (name, values) in grouped(reports.iter().flat_map(|report| &report.environment)) {
            let differs = values.len() < reports.len() || values.iter().any(|value| *value != values[0]);
            if differs && is_tuning_variable(name) {
                names.insert(name.as_str());
            }
        }
    }
    names
}

/// What really ran, which may change from case to case within one setup.
pub fn observed(result: &CaseResult, varied: &[KeyField]) -> Vec<(&'static str, Option<String>)> {
    let fields = varied.iter().map(|field| (field.name(), field.of(result, 0)));
    let how = [
        ("algorithm", result.algorithm.clone()),
        ("wire_dtype", result.wire_dtype.clone()),
        ("clock", result.clock.map(|clock| clock.to_string())),
    ];
    fields.chain(how).collect()
}
