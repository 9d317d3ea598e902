//! Which launches are alike. Results with different setups never share a column of a comparison, and
//! a gate chooses which of the same differences split a case.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use itertools::Itertools;
use serde_json::Value;

use super::compare::Run;
use crate::model::{CaseResult, KeyField, Pages, Report, grouped};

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
    "unalign",
    "premultiplied",
    "hypercube",
];

/// A variable with one of these words in its name tells jobs or logs apart, and tunes nothing.
const JOB_WORDS: &[&str] = &["ID", "UUID", "JOBID", "DEBUG", "LOG", "DUMP", "DIR", "TMPDIR", "VISIBLE"];

pub fn is_tuning_variable(name: &str) -> bool {
    !name.split('_').any(|word| JOB_WORDS.contains(&word))
}

/// A way in which results of one case differ. A column is named by the earliest kinds that tell it
/// from the others.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Aspect {
    /// A flag or variable of `--vary`.
    Varied(String),
    /// The way that the data took. Where it is not known, it differs from no other.
    Path,
    Flag(&'static str),
    Library,
    Variable(String),
    Via,
    Tool,
    LibraryFile,
    /// What the results say that really ran, where nothing else explains why it differs.
    Observed(&'static str),
    /// All of `--vary` and `--via` together. This and the kinds after it are in no [`Setup`].
    Variant,
    /// The library without its version, so that an upgrade continues its series.
    LibraryName,
    Label,
    Hosts,
}

/// An aspect that is unset is absent.
pub type Setup = BTreeMap<Aspect, String>;

const OBSERVED: [&str; 3] = ["algorithm", "wire_dtype", "clock"];

impl Aspect {
    pub const PAGES: Self = Self::Flag("pages");
    pub const ALGORITHM: Self = Self::Observed("algorithm");

    pub fn name(&self) -> &str {
        match self {
            Self::Varied(name) | Self::Variable(name) => name,
            Self::Flag(name) | Self::Observed(name) => name,
            Self::Library | Self::LibraryName => "library",
            Self::Path => "path",
            Self::Via => "via",
            Self::Tool => "tool",
            Self::LibraryFile => "library_file",
            Self::Variant => "variant",
            Self::Label => "label",
            Self::Hosts => "hosts",
        }
    }

    /// `None` where it is unset, off or unknown.
    pub fn of(&self, report: &Report, result: &CaseResult) -> Option<String> {
        let backend = || report.backends.iter().find(|backend| backend.name == result.backend);
        let value = match self {
            Self::Varied(_) | Self::Via => report.variant.get(self.name()).cloned(),
            Self::Flag("pages") => {
                result.pages.filter(|&pages| pages != Pages::Normal).map(|x| x.to_string())
            }
            Self::Flag("cuda_graph") => result.cuda_graph.then(|| true.to_string()),
            Self::Flag(name) => match report.config.get(*name)? {
                Value::Null | Value::Bool(false) => None,
                Value::String(text) => Some(text.clone()),
                other => Some(other.to_string()),
            },
            Self::Library => {
                result.implementation.clone().or_else(|| Some(backend()?.implementation.clone()))
            }
            Self::LibraryName => report.library(result).map(|library| library.name.clone()),
            Self::Path => backend()?.path.name(),
            Self::LibraryFile => backend()?.details.get("library").cloned(),
            Self::Variable(name) => return report.environment.get(name).cloned(),
            Self::Tool => report.source.as_ref().map(|source| source.tool.clone()),
            Self::Observed("algorithm") => result.algorithm.clone(),
            Self::Observed("wire_dtype") => result.wire_dtype.clone(),
            Self::Observed("clock") => result.clock.map(|clock| clock.to_string()),
            Self::Observed(field) => field.parse::<KeyField>().ok()?.of(result, report.world_size),
            Self::Variant => Some(variant(report)),
            Self::Label => report.label.clone(),
            Self::Hosts => Some(report.ranks.iter().map(|rank| &rank.host).sorted().dedup().join(" ")),
        };
        value.filter(|value| !value.is_empty())
    }

    /// Its value in words that stand alone, as in `NCCL_ALGO=Ring`. It is empty where there is none.
    pub fn describe(&self, report: &Report, result: &CaseResult) -> String {
        match (self, self.of(report, result)) {
            (_, None) => String::new(),
            (Self::Flag("pages"), Some(pages)) => format!("{pages} pages"),
            (Self::Hosts, Some(hosts)) => format!("on {hosts}"),
            (_, Some(value)) if self.is_setting() => format!("{}={value}", self.name()),
            (_, Some(value)) => value,
        }
    }

    /// Whether it is a tuning variable, or a flag other than `--pages`.
    pub fn is_setting(&self) -> bool {
        matches!(self, Self::Variable(_) | Self::Flag(_)) && *self != Self::PAGES
    }
}

/// As in `algorithm=ring, via=mpirun`. It is empty outside a series.
pub fn variant(report: &Report) -> String {
    report.variant.iter().map(|(name, value)| format!("{name}={value}")).join(", ")
}

fn flags() -> impl Iterator<Item = Aspect> {
    SETUP_FLAGS.iter().chain(&["cuda_graph"]).map(|&name| Aspect::Flag(name))
}

/// The aspects in which these results differ, with those that say most about a result first.
pub fn differing(results: &[(&Report, &CaseResult)]) -> Vec<Aspect> {
    use Aspect::*;
    let variables: BTreeSet<_> = results.iter().flat_map(|(report, _)| report.environment.keys()).collect();
    let variables = variables.into_iter().filter(|name| is_tuning_variable(name)).cloned().map(Variable);
    let named = [Variant, Path, Aspect::PAGES, Label, LibraryName, Library, Tool, LibraryFile];
    let all = named.into_iter().chain(OBSERVED.map(Observed)).chain(variables).chain(flags()).chain([Hosts]);
    let differs = |aspect: &Aspect| {
        let values = results.iter().map(|(report, result)| aspect.of(report, result));
        !values.filter(|value| value.is_some() || *aspect != Path).all_equal()
    };
    all.filter(differs).collect()
}

/// For each result, its values of the settings that differ among them.
pub fn differing_settings(results: &[(&Report, &CaseResult)]) -> Vec<String> {
    let settings = Vec::from_iter(differing(results).into_iter().filter(Aspect::is_setting));
    let describe = |(report, result): &(&Report, &CaseResult)| {
        settings.iter().map(|each| each.describe(report, result)).filter(|text| !text.is_empty()).join(", ")
    };
    results.iter().map(describe).collect()
}

/// The key fields that a flag sets, if its values are alternative ways to do the same work.
fn fields_of(flag: &str) -> &'static [KeyField] {
    use KeyField::*;
    match &*flag.replace('_', "-") {
        "dtype" => &[Dtype],
        "op" => &[Op],
        "root" => &[Root],
        "group-size" | "group-stride" | "groups" => &[Group],
        "splits" | "skew" | "seed" | "src-ranks" | "dst-ranks" | "window" => &[Pattern],
        "expert-skew" | "experts" | "top-k" | "token-size" => &[Pattern],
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
    let aspect = |name: &String| match name.as_str() {
        "via" => Some(Aspect::Via),
        "ranks" if !ignored.contains(&KeyField::WorldSize) => None,
        "backend" | "device" | "label" | "collective" | "size" | "begin" | "end" | "factor" | "step" => None,
        _ => Some(Aspect::Varied(name.clone())),
    };
    let set = report.variant.iter().filter(|(_, value)| !value.is_empty());
    set.filter_map(|(name, value)| Some((aspect(name)?, value.clone()))).collect()
}

/// All but the variables and what was observed, which count only where they differ.
pub fn of_result(report: &Report, result: &CaseResult, ignored: &[KeyField]) -> Setup {
    let stated = flags().chain([Aspect::PAGES, Aspect::Library, Aspect::LibraryFile, Aspect::Tool]);
    let mut setup = of_variant(report, ignored);
    setup.extend(stated.filter_map(|aspect| aspect.of(report, result).map(|value| (aspect, value))));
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
pub fn observed(
    report: &Report,
    result: &CaseResult,
    varied: &[KeyField],
) -> Vec<(&'static str, Option<String>)> {
    let names = varied.iter().map(|field| field.name()).chain(OBSERVED);
    names.map(|name| (name, Aspect::Observed(name).of(report, result))).collect()
}
