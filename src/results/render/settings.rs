//! How and where each run was made, and what differs between them.

use crate::io::text;
use crate::model::{Report, grouped};
use crate::results::analysis::compare::{Run, SETUP_FLAGS};

/// Config keys that say which cases there are or what is kept of them, not how they were measured.
const NOT_OF_METHOD: &[&str] = &["backend", "device", "collective", "size", "samples", "timeout", "limits"];
const NOT_STATED: &str = "not stated";
const LONGEST_VALUE: usize = 160;

pub struct Setting {
    pub name: String,
    /// Each run has the distinct values of its launches.
    pub values: Vec<Vec<String>>,
    /// Whether it is worth pointing out: not so for a backend that only some runs used.
    pub differs: bool,
}

pub fn of_runs(runs: &[Run]) -> Vec<Setting> {
    of_backends(runs, |_| true)
}

/// Leaves out the settings of the backends that are not `wanted`.
pub fn of_backends(runs: &[Run], wanted: impl Fn(&str) -> bool) -> Vec<Setting> {
    let of_run = |(index, run): (usize, &Run)| {
        let by_name = grouped(run.launches.iter().flat_map(|report| of_launch(report, &wanted)));
        let own_launches = run.launches.iter().filter(|report| report.source.is_none()).count();
        let with_gaps = |(name, mut values): (Name, Vec<String>)| {
            if name.kind == Kind::Tuning && values.len() < own_launches {
                values.push(NOT_STATED.to_owned());
            }
            text::distinct(values).into_iter().map(move |value| (name.clone(), (index, value)))
        };
        by_name.into_iter().flat_map(with_gaps).collect::<Vec<_>>()
    };
    let setting = |(name, found): (Name, Vec<(usize, String)>)| {
        let mut values = vec![Vec::new(); runs.len()];
        let changes = found.iter().any(|(_, value)| *value != found[0].1);
        found.into_iter().for_each(|(run, value)| values[run].push(abridged(value)));
        // An imported run says little, so what it leaves out is unknown rather than unset.
        let is_unset = |(values, run): (&Vec<_>, &Run)| values.is_empty() && run.launches[0].source.is_none();
        let differs = match name.kind {
            Kind::Tuning => changes || values.iter().zip(runs).any(is_unset),
            Kind::Fact => changes,
            Kind::Incidental => false,
        };
        Setting { name: name.text, values, differs }
    };
    let mut found = grouped(runs.iter().enumerate().flat_map(of_run));
    found.retain(|_, values| values.iter().any(|(_, value)| value != NOT_STATED));
    found.into_iter().map(setting).collect()
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Name {
    text: String,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    /// Its absence is a value too.
    Tuning,
    Fact,
    /// It is expected to differ.
    Incidental,
}

fn listed<T: ToString>(items: impl Iterator<Item = T>) -> String {
    text::distinct(items.map(|item| item.to_string())).join(", ")
}

/// Values are compared whole, and only then cut to a readable length.
fn abridged(value: String) -> String {
    match value.char_indices().nth(LONGEST_VALUE) {
        Some((end, _)) => format!("{}…", &value[..end]),
        None => value,
    }
}

fn config_name(key: &str) -> String {
    format!("config {key}")
}

fn of_launch(report: &Report, wanted: impl Fn(&str) -> bool) -> Vec<(Name, String)> {
    let mut settings = Vec::new();
    let mut add = |kind, name: &str, value: String| {
        if !value.is_empty() {
            settings.push((Name { text: name.to_owned(), kind }, value));
        }
    };
    // A change of path explains more than any other, and so comes first.
    for backend in report.backends.iter().filter(|backend| wanted(&backend.name)) {
        add(Kind::Fact, &format!("{} path", backend.name), text::optional(backend.path.name()));
    }
    let ranks = || report.ranks.iter();
    add(Kind::Fact, "ranks", report.world_size.to_string());
    add(Kind::Fact, "hosts", listed(ranks().map(|rank| &rank.host)));
    add(Kind::Fact, "CPU", listed(ranks().filter_map(|rank| rank.cpu_model.as_ref())));
    let affinities = ranks().filter_map(|rank| Some(format!("[{}]", rank.cpu_affinity.as_ref()?)));
    add(Kind::Fact, "CPU affinity", listed(affinities));
    add(Kind::Fact, "launcher", text::optional(report.launcher.as_ref()));
    add(Kind::Incidental, "started", text::optional(report.started_at.as_ref()));
    let (tool, version) = match &report.source {
        Some(source) => (source.tool.as_str(), &source.version),
        None => ("collbench", &report.collbench_version),
    };
    add(
        Kind::Fact,
        "measured by",
        format!("{tool} {}", text::optional(version.as_ref())).trim_end().to_owned(),
    );
    add(Kind::Incidental, "harness cost (us)", text::optional_figure(report.harness_cost_us));
    for backend in report.backends.iter().filter(|backend| wanted(&backend.name)) {
        let name = &backend.name;
        add(Kind::Fact, name, backend.implementation.clone());
        add(Kind::Fact, &format!("{name} GPUs"), listed(backend.gpus.iter().map(|gpu| &gpu.name)));
        backend
            .details
            .iter()
            .for_each(|(key, value)| add(Kind::Fact, &format!("{name} {key}"), value.clone()));
    }
    for (key, value) in &report.config {
        let name = config_name(key);
        let stated = if value.is_null() { NOT_STATED.to_owned() } else { text::setting(value) };
        match key.as_str() {
            key if NOT_OF_METHOD.contains(&key) => add(Kind::Incidental, &name, stated),
            // A key that only some commands have is no difference.
            key if !SETUP_FLAGS.contains(&key) => add(Kind::Fact, &name, stated),
            _ if value.is_null() || *value == false => {}
            _ => add(Kind::Tuning, &name, stated),
        }
    }
    report.environment.iter().for_each(|(variable, value)| add(Kind::Tuning, variable, value.clone()));
    settings
}

/// One line per setting that differs, between runs or between the launches of one, unless a series
/// varied it, since its runs are named by that.
pub fn differences(runs: &[Run]) -> Vec<String> {
    let line = |setting: Setting| {
        let values = setting.values.iter().map(|values| match &values[..] {
            [] => NOT_STATED.to_owned(),
            [only] => only.clone(),
            several => format!("varies between launches ({})", text::some_of(several)),
        });
        let groups = grouped(values.zip(runs.iter().map(|run| &run.name)));
        let parts = groups.iter().map(|(value, names)| format!("{value} in {}", text::some_of(names)));
        format!("{}: {}", setting.name, text::some_of(parts))
    };
    let varied = runs.iter().flat_map(|run| &run.launches).flat_map(|report| report.variant.keys());
    let varied = Vec::from_iter(varied.flat_map(|key| [key.clone(), config_name(&key.replace('-', "_"))]));
    let is_in_names = |setting: &Setting| varied.contains(&setting.name);
    of_runs(runs).into_iter().filter(|setting| setting.differs && !is_in_names(setting)).map(line).collect()
}
