//! The shares of an all_to_allv: a seeded skew, routed tokens or a matrix file.

use std::path::Path;

use super::param::ParamSettings;
use crate::io::files::read_text;
use crate::model::{Collective, DType, Error, Result, Routing, Splits};

const LARGEST_FILE_BYTES: u64 = 64 << 20;
const LARGEST_COUNT: usize = 1 << 40;

#[derive(Clone, Debug)]
pub enum Shares {
    Skewed {
        skew: f64,
        seed: u64,
    },
    /// Without a size, a token is one element.
    Routed {
        routing: Routing,
        token_bytes: Option<u64>,
    },
    Matrix(Splits),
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
        Splits::of_rows(&rows).map(Self::Matrix)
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
        let shares = Splits::matrix(counts.len(), |from, to| counts[if sent.is_some() { to } else { from }]);
        Ok(Some((Self::Matrix(shares), counts.clone())))
    }

    pub fn label(&self) -> String {
        match self {
            Self::Skewed { skew, seed } => format!("skew {skew} seed {seed}"),
            Self::Routed { routing, token_bytes } => {
                routing.label() + &token_bytes.map_or(String::new(), |bytes| format!(" tokens of {bytes} B"))
            }
            Self::Matrix(splits) => splits.label.clone(),
        }
    }

    /// With a skew, the busiest rank sends or receives about `bytes`. With routing, every rank sends that.
    pub fn splits(&self, ranks: usize, bytes: u64, dtype: DType) -> Result<Splits> {
        let elements = bytes as usize / dtype.size();
        match self {
            Self::Matrix(splits) if splits.ranks() == ranks => Ok(splits.clone()),
            Self::Matrix(splits) => Err(Error::usage(format!(
                "the --splits matrix has {} rows, but each group has {ranks} ranks",
                splits.ranks()
            ))),
            Self::Skewed { skew, seed } => Ok(Splits::skewed(ranks, elements, *skew, *seed, self.label())),
            Self::Routed { routing, token_bytes } => {
                routing.check(ranks).map_err(Error::usage)?;
                let width = Routing::width(*token_bytes, dtype).map_err(Error::usage)?;
                let tokens = (elements / width / routing.top_k).max(1);
                let mut splits = routing.splits(ranks, tokens * routing.top_k, width);
                (splits.label, splits.tokens) = (self.label(), token_bytes.map(|_| tokens));
                Ok(splits)
            }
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
