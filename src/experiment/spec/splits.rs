//! The shares of an all_to_allv: a seeded skew or a matrix file.

use std::path::Path;

use super::param::ParamSettings;
use crate::io::files::read_text;
use crate::model::{Collective, Error, Result, Splits, stable_hash};

const LARGEST_FILE_BYTES: u64 = 64 << 20;
const LARGEST_COUNT: usize = 1 << 40;

#[derive(Clone, Debug)]
pub enum Shares {
    Skewed { skew: f64, seed: u64 },
    Matrix { ranks: usize, splits: Splits },
}

impl serde::Serialize for Shares {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.label())
    }
}

/// Reads a count, also as NumPy and pandas write one. `1.000` is refused, because it may mean a thousand.
fn whole_number(cell: &str) -> Option<usize> {
    if !cell.contains(['e', 'E']) {
        return cell.strip_suffix(".0").unwrap_or(cell).parse().ok();
    }
    cell.parse::<f64>().ok().filter(|value| *value >= 0.0 && value.fract() == 0.0).map(|value| value as usize)
}

impl Shares {
    pub fn load(path: &Path) -> Result<Self> {
        let text = read_text(path, LARGEST_FILE_BYTES)?;
        Self::parse(&text).map_err(|cause| Error::usage(cause).context(path.display()))
    }

    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let mut rows: Vec<Vec<usize>> = Vec::new();
        for (index, line) in text.lines().enumerate() {
            let line = line.split('#').next().unwrap_or_default();
            let cells = line.split([',', ';', ' ', '\t']).map(|cell| cell.trim_matches('"'));
            let count = |cell: &str| {
                whole_number(cell).filter(|&count| count <= LARGEST_COUNT).ok_or_else(|| {
                    format!("line {}: {cell:?} is not an element count from 0 to 2^40", index + 1)
                })
            };
            let row: Vec<usize> =
                cells.filter(|cell| !cell.is_empty()).map(count).collect::<Result<_, _>>()?;
            rows.extend((!row.is_empty()).then_some(row));
        }
        let ranks = rows.len();
        if let Some(row) = rows.iter().position(|row| row.len() != ranks) {
            let counts = rows[row].len();
            return Err(format!(
                "row {} has {counts} counts, but a square matrix of {ranks} rows needs {ranks}",
                row + 1
            ));
        }
        if rows.iter().flatten().all(|&count| count == 0) {
            return Err("the matrix sends nothing; give a row of element counts for each rank".to_owned());
        }
        Ok(Self::matrix(ranks, |from, to| rows[from][to]))
    }

    fn matrix(ranks: usize, count: impl Fn(usize, usize) -> usize) -> Self {
        let cells = (0..ranks * ranks).map(|cell| count(cell / ranks, cell % ranks) as u64);
        let label = format!("matrix {:016x}", stable_hash(cells));
        Self::Matrix { ranks, splits: Splits::from_fn(ranks, label, count) }
    }

    /// From PARAM's `--i` and `--o`, which every rank is given alike. Also returns the list.
    pub fn of_lists(
        settings: &ParamSettings,
        collectives: &[Collective],
    ) -> Result<Option<(Self, Vec<usize>)>> {
        let [sent, received] =
            [&settings.in_split, &settings.out_split].map(|list| list.as_ref().map(|list| &list.0));
        let Some(counts) = sent.or(received) else { return Ok(None) };
        let is_equal = counts.iter().all(|&count| count == counts[0]);
        if sent.zip(received).is_some_and(|(sent, received)| sent != received || !is_equal) {
            return Err(Error::usage(
                "--i and --o contradict each other: every rank is given the same lists, so they agree only if \
                 all counts are equal; give one of them, or a matrix with --splits",
            ));
        }
        if let Some(other) = collectives.iter().find(|&&each| each != Collective::AllToAllV && !is_equal) {
            return Err(Error::usage(format!(
                "{other} has only equal shares here, and those of --i or --o differ; --collective all_to_allv \
                 takes them, and moves as much data"
            )));
        }
        let shares = Self::matrix(counts.len(), |from, to| counts[if sent.is_some() { to } else { from }]);
        Ok(Some((shares, counts.clone())))
    }

    pub fn label(&self) -> String {
        match self {
            Self::Skewed { skew, seed } => format!("skew {skew} seed {seed}"),
            Self::Matrix { splits, .. } => splits.label.clone(),
        }
    }

    /// With a skew, the busiest rank sends or receives about `elements`.
    pub fn splits(&self, ranks: usize, elements: usize) -> Result<Splits> {
        match *self {
            Self::Matrix { ranks: rows, ref splits } if rows == ranks => Ok(splits.clone()),
            Self::Matrix { ranks: rows, .. } => Err(Error::usage(format!(
                "the --splits matrix has {rows} rows, but each group has {ranks} ranks"
            ))),
            Self::Skewed { skew, seed } => Ok(Splits::skewed(ranks, elements, skew, seed, self.label())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_may_be_written_as_whole_floats() {
        let label = |text| Shares::parse(text).map(|shares| shares.label());
        assert_eq!(label("1.000000e+01 20.0\n3.0E1 0").unwrap(), label("10 20\n30 0").unwrap());
        for doubtful in ["1.000", "1.5", "15e-1", "-1e1", "1e99"] {
            assert!(label(doubtful).unwrap_err().contains("not an element count"), "{doubtful}");
        }
    }
}
