//! Names the cases of a gate or a trend, for people and for programs.

use serde_json::{Map, Value, json};

use super::facets::Facets;
use super::grid::{Grid, Role};
use crate::io::text;
use crate::model::{CaseResult, KeyField};
use crate::results::analysis::rules::Rules;
use crate::results::analysis::series::{self, LaunchResult};
use crate::results::analysis::setup::Aspect;

pub const NOT_STATED: &str = "not stated";

/// A result with its world size, and what tells its series from others of the same case.
pub type Named<'a> = ((&'a CaseResult, usize), &'a str);

pub struct Cases<'a> {
    all: Vec<Named<'a>>,
    facets: Facets,
    /// The fields of the key that were not ignored.
    fields: Vec<KeyField>,
}

impl<'a> Cases<'a> {
    pub fn new(all: impl IntoIterator<Item = Named<'a>>, rules: &Rules) -> Self {
        let all: Vec<_> = all.into_iter().collect();
        let facets = Facets::of(&all.iter().map(|&(case, _)| case).collect::<Vec<_>>(), &rules.ignored);
        let fields = KeyField::ALL.iter().copied().filter(|field| !rules.ignored.contains(field)).collect();
        Self { all, facets, fields }
    }

    pub fn shared_line(&self) -> Option<String> {
        self.facets.shared_line()
    }

    pub fn name(&self, index: usize) -> String {
        match self.all[index] {
            (case, "") => self.facets.case_name(case),
            (case, variant) => format!("{}, {variant}", self.facets.case_name(case)),
        }
    }

    /// The first few of their names.
    pub fn list(&self, indices: impl IntoIterator<Item = usize>) -> String {
        text::some_of(indices.into_iter().map(|index| format!("[{}]", self.name(index))))
    }

    /// A table with the columns that tell these cases from the others.
    pub fn table(&self, rows: impl Iterator<Item = usize> + Clone) -> Grid {
        let mut grid = Grid::default();
        self.facets.add_columns(&mut grid, &rows.clone().map(|row| self.all[row].0).collect::<Vec<_>>());
        if self.all.iter().any(|(_, variant)| !variant.is_empty()) {
            grid.words("variant", rows.map(|row| self.all[row].1)).role(Role::Key);
        }
        grid
    }

    /// The start of a CSV file, with a column for every field of the key.
    pub fn csv(&self, rows: impl Iterator<Item = usize> + Clone) -> Grid {
        let mut grid = Grid::default();
        for field in &self.fields {
            let cases = rows.clone().map(|row| self.all[row].0);
            grid.words(field.name(), cases.map(|(result, ranks)| text::optional(field.of(result, ranks))));
        }
        grid
    }

    /// The case's fields, followed by those of `figures`.
    pub fn json(&self, index: usize, figures: Value) -> Map<String, Value> {
        let ((result, world_size), variant) = self.all[index];
        let value = |field: KeyField| match field {
            KeyField::Bytes => json!(result.bytes),
            KeyField::Root => json!(result.root),
            KeyField::WorldSize => json!(world_size),
            _ => json!(field.of(result, world_size)),
        };
        let mut case: Map<_, _> =
            self.fields.iter().map(|&field| (field.to_string(), value(field))).collect();
        case.insert("variant".to_owned(), json!(Some(variant).filter(|text| !text.is_empty())));
        if let Value::Object(figures) = figures {
            case.extend(figures);
        }
        case
    }

    /// A note on the cases in which unlike launches were pooled into one figure.
    pub fn pooled<'b>(&self, pools: impl Iterator<Item = (usize, &'b [LaunchResult<'b>])>) -> Option<String> {
        let unlike: Vec<_> =
            pools.filter_map(|(index, entries)| Some((index, entries, series::unlike(entries)?))).collect();
        let (_, entries, aspect) = unlike.first()?;
        Some(format!(
            "launches that differ in {} ({}) are pooled in {}",
            aspect.name(),
            text::some_of(entries.iter().map(|entry| stated(aspect, entry))),
            self.list(unlike.iter().map(|&(index, ..)| index))
        ))
    }
}

/// An entry's value of the aspect.
pub fn stated(aspect: &Aspect, entry: &LaunchResult) -> String {
    let unset = if *aspect == Aspect::PAGES { "normal" } else { NOT_STATED };
    aspect.of(&entry.launch.report, entry.result).unwrap_or_else(|| unset.to_owned())
}

/// A figure with its unit.
pub fn figure(rules: &Rules, value: f64) -> String {
    if rules.metric.is_bandwidth() { format!("{} GB/s", text::figure(value)) } else { text::time(value) }
}

pub fn unit(rules: &Rules) -> &'static str {
    if rules.metric.is_bandwidth() { "GB/s" } else { "us" }
}

pub fn threshold_percent(rules: &Rules) -> f64 {
    (rules.threshold * 1e8).round() / 1e6
}

/// As in `metric p50, threshold 5%`.
pub fn rule_line(rules: &Rules) -> String {
    format!("metric {}, threshold {}%", rules.metric, threshold_percent(rules))
}

pub fn signed_percent(percent: f64) -> String {
    format!("{percent:+.1}%").replace("-0.0%", "+0.0%")
}
