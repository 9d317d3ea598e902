//! Which settings tell a table's rows apart, and which can be said once above it.

use super::grid::{Grid, Role};
use crate::io::text;
use crate::model::{CaseResult, KeyField, Subject};

/// A result with the world size of its launch.
pub type Case<'a> = (&'a CaseResult, usize);

#[derive(Clone, Debug)]
pub struct Facets {
    has_named_sizes: bool,
    /// Whether some sizes are so close that only their exact bytes tell them apart.
    has_close_sizes: bool,
    /// How the method differs from that of OSU and IMB.
    pub unlike_osu: Option<String>,
    varying: Vec<KeyField>,
    shared: Vec<(KeyField, String)>,
}

impl Facets {
    /// Sorts every field but the collective, the size and those in `hidden`.
    pub fn of(cases: &[Case], hidden: &[KeyField]) -> Self {
        let sizes = text::distinct(cases.iter().map(|(result, _)| result.bytes));
        let has_close_sizes =
            text::distinct(sizes.iter().map(|&bytes| text::size(bytes))).len() < sizes.len();
        let has_named_sizes = cases.iter().any(|(result, _)| size_name(result).is_some());
        let mut facets = Self {
            has_named_sizes,
            has_close_sizes,
            unlike_osu: None,
            varying: Vec::new(),
            shared: Vec::new(),
        };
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
                // A step's pattern is a digest, which tells a reader nothing.
                [_] if field == KeyField::Pattern && cases[0].0.collective == Subject::Step => {}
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
        format!("{}, {}", self.sweep_name(case), self.size(case.0.bytes))
    }

    pub fn size(&self, bytes: u64) -> String {
        if self.has_close_sizes { text::bytes(bytes) } else { text::size(bytes) }
    }

    /// Adds the columns that identify each case.
    pub fn add_columns(&self, grid: &mut Grid, cases: &[Case]) {
        let results = || cases.iter().map(|(result, _)| *result);
        grid.words("collective", results().map(|result| &result.collective)).role(Role::Key);
        if self.has_named_sizes {
            // A workload's name is all that tells its step from another's.
            let is_key = results().any(|result| result.collective == Subject::Step);
            grid.words("size", results().map(|result| text::optional(size_name(result)))).role(if is_key {
                Role::Key
            } else {
                Role::Extra(5)
            });
        }
        grid.numbers("bytes", results().map(|result| self.size(result.bytes))).role(Role::Key);
        for field in &self.varying {
            let cells = cases.iter().map(|(result, ranks)| text::optional(field.of(result, *ranks)));
            grid.words(field.name(), cells).role(Role::Key);
        }
    }
}

/// A size that is neither a preset nor a workload is saved under its number, which is no name.
fn size_name(result: &CaseResult) -> Option<&String> {
    Some(&result.size_name).filter(|name| **name != result.requested_bytes.to_string())
}
