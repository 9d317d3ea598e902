//! Sorts the results of many launches into series: one case, measured in one way.

use std::collections::BTreeSet;

use indexmap::IndexMap;

use super::compare::{SETUP_FLAGS, flag_value, is_tuning_variable};
use super::evidence::Readings;
use super::rules::Rules;
use crate::model::{CaseKey, CaseResult, Error, KeyField, Pages, Report, Result, grouped, named_enum};

pub struct Launch {
    pub report: Report,
    /// The path that it was read from.
    pub origin: String,
    /// Its place in the order, where the gate started it and so need not trust a clock.
    pub turn: Option<usize>,
}

/// One result of one launch.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    /// The launch's place among those that are judged together.
    pub number: usize,
    pub launch: &'a Launch,
    pub result: &'a CaseResult,
}

impl<'a> Entry<'a> {
    pub fn case(&self) -> (&'a CaseResult, usize) {
        (self.result, self.launch.report.world_size)
    }
}

named_enum! {
    /// What can make two results of one case unlike. None of these is part of the case's key,
    /// because a change in one is just what a gate is there to judge.
    Aspect as "aspect" {
        Variant = "variant",
        Pages = "pages",
        Label = "label",
        /// The implementation without its version, so that an upgrade continues its series.
        Library = "library",
        Implementation = "implementation",
        Algorithm = "algorithm",
        /// Tuning variables and flags, which have a value only beside other results.
        Settings = "settings",
    }
}

impl Aspect {
    /// The value as text, which is empty where there is none.
    pub fn of(self, report: &Report, result: &CaseResult) -> String {
        let implementation = result.implementation.as_deref().unwrap_or_default();
        match self {
            Self::Variant => {
                let settings = report.variant.iter().map(|(name, value)| format!("{name}={value}"));
                settings.collect::<Vec<_>>().join(", ")
            }
            // Reports that do not state their pages asked for huge ones.
            Self::Pages => if result.pages == Some(Pages::Normal) { "normal pages" } else { "" }.to_owned(),
            Self::Label => report.label.clone().unwrap_or_default(),
            Self::Library => {
                let is_name = |word: &&str| !word.trim_start_matches('v').starts_with(char::is_numeric);
                implementation.split(' ').take_while(is_name).collect::<Vec<_>>().join(" ")
            }
            Self::Implementation => implementation.to_owned(),
            Self::Algorithm => result.algorithm.clone().unwrap_or_default(),
            Self::Settings => String::new(),
        }
    }

    pub fn values(self, entries: &[Entry]) -> Vec<String> {
        match self {
            Self::Settings => differing_settings(&results(entries)),
            _ => entries.iter().map(|entry| self.of(&entry.launch.report, entry.result)).collect(),
        }
    }
}

/// A result, with the report that states its settings.
type Stated<'a> = (&'a Report, &'a CaseResult);

fn results<'a>(entries: &[Entry<'a>]) -> Vec<Stated<'a>> {
    entries.iter().map(|entry| (&entry.launch.report, entry.result)).collect()
}

fn setting((report, result): Stated, name: &str) -> Option<String> {
    match name {
        "cuda_graph" => result.cuda_graph.then(|| true.to_string()),
        _ if SETUP_FLAGS.contains(&name) => flag_value(report, name),
        _ => report.environment.get(name).cloned(),
    }
}

/// As in `NCCL_ALGO=Ring`, or empty where it is unset.
fn setting_text(stated: Stated, name: &str) -> String {
    setting(stated, name).map(|value| format!("{name}={value}")).unwrap_or_default()
}

/// The tuning variables and flags that differ among these results.
fn differing_names<'a>(results: &[Stated<'a>]) -> Vec<&'a str> {
    let variables: BTreeSet<_> = results.iter().flat_map(|(report, _)| report.environment.keys()).collect();
    let variables = variables.into_iter().map(String::as_str).filter(|name| is_tuning_variable(name));
    let differs =
        |name: &&str| results.windows(2).any(|pair| setting(pair[0], name) != setting(pair[1], name));
    variables.chain(SETUP_FLAGS.iter().copied()).chain(["cuda_graph"]).filter(differs).collect()
}

/// For each result, its values of the settings that differ among them.
pub fn differing_settings(results: &[Stated]) -> Vec<String> {
    let names = differing_names(results);
    let describe = |&stated: &Stated| {
        let texts = names.iter().map(|name| setting_text(stated, name));
        texts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join(", ")
    };
    results.iter().map(describe).collect()
}

/// Results in the order of their launches.
#[derive(Clone, Default)]
pub struct Series<'a> {
    /// What tells it from the other series of its case, if there are any.
    pub variant: String,
    pub entries: Vec<Entry<'a>>,
}

/// One series per case, in the order first seen. The launches come with ascending numbers.
pub fn by_case<'a>(
    launches: impl IntoIterator<Item = (usize, &'a Launch)>,
    ignored: &[KeyField],
) -> Result<Vec<Series<'a>>> {
    let mut cases = IndexMap::<_, Series>::new();
    for (number, launch) in launches {
        let ranks = launch.report.world_size;
        for result in &launch.report.results {
            let entries = &mut cases.entry(CaseKey::new(result, ranks, ignored)).or_default().entries;
            if let Some(repeat) = entries.last().filter(|last| last.number == number)
                && let Some(field) =
                    ignored.iter().find(|field| field.of(repeat.result, ranks) != field.of(result, ranks))
            {
                return Err(Error::usage(format!(
                    "--ignore {field} would merge different cases of one launch in {}; \
                     measure one {field} per launch, or do not ignore it",
                    launch.origin
                )));
            }
            entries.push(Entry { number, launch, result });
        }
    }
    Ok(cases.into_values().collect())
}

impl Series<'_> {
    /// Splits it by each aspect in turn. `tells_apart` gets the entries of a series in which the
    /// aspect varies, and the aspect's value in each.
    pub fn split(self, tells_apart: impl Fn(Aspect, &[Entry], &[String]) -> bool) -> Vec<Self> {
        let by_values = |series: Self, aspect: Aspect, values: Vec<String>| {
            if values.iter().all(|value| *value == values[0])
                || !tells_apart(aspect, &series.entries, &values)
            {
                return vec![series];
            }
            let part = |(value, entries): (String, _)| {
                let comma = if series.variant.is_empty() || value.is_empty() { "" } else { ", " };
                Self { variant: format!("{}{comma}{value}", series.variant), entries }
            };
            grouped(values.into_iter().zip(series.entries.iter().copied())).into_iter().map(part).collect()
        };
        // Each setting is taken alone, so that one which merely changed does not rename the series.
        let by_setting = |series: Self, name: &str| {
            let values = results(&series.entries).into_iter().map(|each| setting_text(each, name)).collect();
            by_values(series, Aspect::Settings, values)
        };
        let by_aspect = |series: Self, aspect: Aspect| match aspect {
            Aspect::Settings => {
                differing_names(&results(&series.entries)).into_iter().fold(vec![series], |parts, name| {
                    parts.into_iter().flat_map(|series| by_setting(series, name)).collect()
                })
            }
            _ => {
                let values = aspect.values(&series.entries);
                by_values(series, aspect, values)
            }
        };
        Aspect::ALL.iter().fold(vec![self], |parts, &aspect| {
            parts.into_iter().flat_map(|series| by_aspect(series, aspect)).collect()
        })
    }
}

/// One figure per launch. A reading's launch is the index of that launch's first entry.
pub fn readings(entries: &[Entry], rules: &Rules) -> Readings {
    let figures = entries.iter().enumerate().filter_map(|(index, entry)| {
        let first = entries[..index].partition_point(|other| other.number < entry.number);
        Some((first, rules.figure(entry.result)?))
    });
    Readings::new(figures)
}

/// The first aspect that varies among entries that are pooled, with its values. Labels may vary.
pub fn unlike(entries: &[Entry]) -> Option<(Aspect, Vec<String>)> {
    let aspects =
        [Aspect::Variant, Aspect::Pages, Aspect::Implementation, Aspect::Algorithm, Aspect::Settings];
    let mut values =
        aspects.into_iter().filter(|_| entries.len() > 1).map(|each| (each, each.values(entries)));
    values.find(|(_, values)| values.iter().any(|value| *value != values[0]))
}
