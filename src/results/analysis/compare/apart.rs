//! Why cases that look alike are in different rows.

use super::{COLUMN_FIELDS, Comparison, Row, grouped};
use crate::model::KeyField;

/// Bounds the search among rows of one collective and size, which keeps it linear.
const NEIGHBOURS: usize = 32;

/// Rows that no column shares, and that would be one if `fields` were ignored.
pub struct KeptApart {
    pub fields: Vec<KeyField>,
    pub cases: usize,
    /// One such pair of rows.
    pub example: [usize; 2],
}

pub fn kept_apart(comparison: &Comparison) -> Vec<KeptApart> {
    let rows = &comparison.rows;
    let incomplete = rows.iter().enumerate().filter(|(_, row)| row.cells.len() < comparison.columns.len());
    // Rounding can give one requested size several byte counts, so both are places to look. Other splits
    // or another step give any other size, which `None` stands for.
    let by_size = incomplete.flat_map(|(index, Row { example, .. })| {
        let rounded = Some(example.bytes).filter(|&bytes| bytes != example.requested_bytes);
        let sizes = rounded.into_iter().chain([example.requested_bytes]).map(Some).chain([None]);
        sizes.map(move |size| ((&example.collective, size), index))
    });
    let mut nearest: Vec<Option<(Vec<KeyField>, usize)>> = vec![None; rows.len()];
    for ((_, size), alike) in grouped(by_size) {
        for &index in &alike {
            let shares_no_column =
                |other: &&usize| rows[**other].cells.keys().all(|c| !rows[index].cells.contains_key(c));
            let is_near = |other: &&usize| {
                size.is_some() || rows[**other].example.pattern != rows[index].example.pattern
            };
            let others = alike.iter().take(NEIGHBOURS).filter(shares_no_column).filter(is_near);
            let found = others.map(|&other| (differences(comparison, &rows[index], &rows[other]), other));
            nearest[index] = found.chain(nearest[index].take()).min_by_key(|(fields, _)| fields.len());
        }
    }
    let pairs = nearest.into_iter().enumerate().filter_map(|(index, found)| {
        let (fields, other) = found?;
        Some((fields, [index, other]))
    });
    let summary = |(fields, pairs): (_, Vec<_>)| KeptApart { fields, cases: pairs.len(), example: pairs[0] };
    grouped(pairs).into_iter().map(summary).collect()
}

fn differences(comparison: &Comparison, a: &Row, b: &Row) -> Vec<KeyField> {
    let hidden = comparison.hidden();
    let in_key = |field: &KeyField| !hidden.contains(field) && !COLUMN_FIELDS.contains(field);
    let differs = |field: &KeyField| field.of(a.example, a.world_size) != field.of(b.example, b.world_size);
    KeyField::ALL.iter().copied().filter(in_key).filter(differs).collect()
}
