//! Which settings tell a table's rows apart, and which can be said once above it.

use super::grid::Grid;
use super::text;
use crate::model::{CaseResult, KeyField};

/// A result with the world size of its launch.
pub type Case<'a> = (&'a CaseResult, usize);

pub struct Facets {
    varying: Vec<KeyField>,
    shared: Vec<(KeyField, String)>,
}

impl Facets {
    /// Sorts every field but the collective, the size and those in `hidden`.
    pub fn of(cases: &[Case], hidden: &[KeyField]) -> Self {
        let mut facets = Self { varying: Vec::new(), shared: Vec::new() };
        let always_shown = [KeyField::Collective, KeyField::Bytes];
        for &field in KeyField::ALL.iter().filter(|f| !hidden.contains(f) && !always_shown.contains(f)) {
            let values = cases.iter().map(|(result, ranks)| (&result.collective, field.of(result, *ranks)));
            let values = text::distinct(values);
            // An operator or root that some collectives lack altogether does not tell rows apart.
            let applies = |collective| {
                !matches!(field, KeyField::Dtype | KeyField::Op | KeyField::Root | KeyField::Placement)
                    || values.iter().any(|(other, value)| *other == collective && value.is_some())
            };
            let values = values.iter().filter(|(collective, _)| applies(*collective)).map(|(_, value)| value);
            match text::distinct(values)[..] {
                [] | [None] => {}
                [Some(value)] => facets.shared.push((field, value.clone())),
                _ => facets.varying.push(field),
            }
        }
        facets
    }

    /// As in `dtype float32, op sum`.
    pub fn shared_line(&self) -> Option<String> {
        let settings: Vec<_> = self.shared.iter().map(|(field, value)| format!("{field} {value}")).collect();
        (!settings.is_empty()).then(|| settings.join(", "))
    }

    /// The collective and whatever else tells this case from those of the same size.
    pub fn sweep_name(&self, (result, ranks): Case) -> String {
        let settings = self.varying.iter().filter_map(|&field| {
            let value = field.of(result, ranks)?;
            let speaks_for_itself = matches!(field, KeyField::Dtype | KeyField::Op | KeyField::Timing);
            Some(if speaks_for_itself { format!(", {value}") } else { format!(", {field} {value}") })
        });
        text::optional(KeyField::Collective.of(result, ranks)) + &settings.collect::<String>()
    }

    pub fn case_name(&self, case: Case) -> String {
        format!("{}, {}", self.sweep_name(case), text::bytes(case.0.bytes))
    }

    /// Adds the columns that identify each case.
    pub fn add_columns(&self, grid: &mut Grid, cases: &[Case]) {
        grid.words("collective", cases.iter().map(|(result, _)| &result.collective));
        // A size that is neither a preset nor a workload is saved under its number.
        let is_named = |result: &CaseResult| result.size_name != result.requested_bytes.to_string();
        let name = |(result, _): &Case| text::optional(is_named(result).then_some(&result.size_name));
        if cases.iter().any(|(result, _)| is_named(result)) {
            grid.words("size", cases.iter().map(name));
        }
        grid.numbers("bytes", cases.iter().map(|(result, _)| result.bytes));
        for field in &self.varying {
            let cells = cases.iter().map(|(result, ranks)| text::optional(field.of(result, *ranks)));
            grid.words(field.name(), cells);
        }
    }
}
