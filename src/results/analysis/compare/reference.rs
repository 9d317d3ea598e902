//! Each result as a share of what the hardware allows.

use std::collections::HashMap;

use super::{Column, Comparison};
use crate::model::{DeviceKind, Error, Result, parse_link_rate};

/// What speeds are given as a percentage of.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reference {
    /// The speed of this column, or of this backend.
    #[serde(rename = "reference")]
    Column(String),
    /// A rate that bus bandwidths are set against.
    LinkGbPerS(LinkRate),
}

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[serde(transparent)]
pub struct LinkRate {
    gb_per_s: f64,
    /// As the user wrote it.
    #[serde(skip)]
    text: String,
}

impl Reference {
    pub fn parse_link_rate(text: &str) -> Result<Self, String> {
        Ok(Self::LinkGbPerS(LinkRate { gb_per_s: parse_link_rate(text)?, text: text.to_owned() }))
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Column(text) | Self::LinkGbPerS(LinkRate { text, .. }) => text,
        }
    }
}

impl Comparison<'_> {
    /// Fills in the percentages. If none is chosen, the reference is the first of `backends` that is present.
    /// Where a library beats that reference, the hardware allows at least as much, so it is the row's 100%.
    pub fn measure_against(&mut self, chosen: Option<Reference>, backends: &[&str]) -> Result<()> {
        self.columns.iter_mut().for_each(|column| column.is_reference = backends.contains(&column.backend));
        let is_chosen = chosen.is_some();
        self.reference = chosen.or_else(|| {
            let mut native = backends.iter().copied();
            let present = native.find(|&name| self.columns.iter().any(|column| column.backend == name));
            let has_rival = |name: &&str| self.columns.iter().any(|column| column.backend != *name);
            present.filter(has_rival).map(|name| Reference::Column(name.to_owned()))
        });
        match &self.reference {
            None => {}
            Some(Reference::LinkGbPerS(LinkRate { gb_per_s: rate, .. })) => {
                for cell in self.rows.iter_mut().flat_map(|row| row.cells.values_mut()) {
                    cell.percent = cell.busbw_gb_per_s.map(|busbw| 100.0 * busbw / rate);
                    cell.over_reference =
                        cell.busbw_gb_per_s.map(|busbw| busbw / rate).filter(|&over| over > 1.0);
                }
            }
            Some(Reference::Column(name)) => {
                let references = references(&self.columns, name, is_chosen)?;
                let is_native = |column: usize| self.columns[column].is_reference;
                // A column that the user chose as a plain yardstick may be passed. The hardware may not.
                let bounds = |reference, column| !is_chosen || is_native(reference) && !is_native(column);
                for row in &mut self.rows {
                    let time = |column: usize| row.cells.get(&column)?.latency_us.filter(|&us| us > 0.0);
                    let measured = row.cells.keys().filter_map(|&column| {
                        Some((column, time(column)?, references[column]?, time(references[column]?)?))
                    });
                    let measured = Vec::from_iter(measured);
                    let mut least = HashMap::new();
                    for &(column, us, reference, reference_us) in &measured {
                        let least = least.entry(reference).or_insert(reference_us);
                        *least = if bounds(reference, column) { us.min(*least) } else { *least };
                    }
                    for (column, us, reference, reference_us) in measured {
                        let Some(cell) = row.cells.get_mut(&column) else { continue };
                        cell.percent = Some(100.0 * (least[&reference] / us));
                        cell.over_reference =
                            (us < reference_us && bounds(reference, column)).then(|| reference_us / us);
                    }
                }
            }
        }
        Ok(())
    }
}

/// Each column's reference: the one in its own variant or run if there is one, and else the first.
fn references(columns: &[Column], name: &str, is_chosen: bool) -> Result<Vec<Option<usize>>> {
    let is_a_heading = columns.iter().any(|column| column.name == name);
    let matches = |column: &Column| name == if is_a_heading { &column.name } else { column.backend };
    let Some(first) = columns.iter().position(matches) else {
        let names: Vec<_> = columns.iter().take(20).map(|column| format!("{:?}", column.name)).collect();
        return Err(Error::usage(format!(
            "--reference {name:?} names no column; choose from {}",
            names.join(", ")
        )));
    };
    let candidates = || columns.iter().enumerate().rev().filter(|(_, column)| matches(column));
    let by_run: HashMap<_, _> = candidates().map(|(index, column)| (column.run, index)).collect();
    let by_variant: HashMap<_, _> = candidates().map(|(index, c)| ((c.run, &c.variant), index)).collect();
    let nearest = |c: &Column| *by_variant.get(&(c.run, &c.variant)).or(by_run.get(&c.run)).unwrap_or(&first);
    // Host memory and sockets say nothing about what a GPU's links allow.
    let applies = |column: &Column| is_chosen || column.device != Some(DeviceKind::Cuda);
    Ok(columns.iter().map(|column| applies(column).then(|| nearest(column))).collect())
}
