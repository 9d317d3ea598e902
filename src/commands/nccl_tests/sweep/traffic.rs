//! Who sends how much to whom in nccl-tests' alltoallv.

use std::path::Path;

use super::SHARE_BYTES;
use crate::io::files::read_text;
use crate::model::{Case, Error, Result, Splits, stable_hash};

const LARGEST_FILE_BYTES: u64 = 64 << 20;
const LARGEST_MESSAGE_BYTES: f64 = (1u64 << 40) as f64;

pub enum Traffic {
    /// From even shares at 0, to shares in proportion to the distance between two ranks at 1.
    Spread(f64),
    /// The bytes from each rank to each rank.
    Matrix { rows: Vec<Vec<usize>> },
}

impl serde::Serialize for Traffic {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.label())
    }
}

fn rounded(bytes: f64) -> usize {
    bytes as usize / SHARE_BYTES * SHARE_BYTES
}

impl Traffic {
    /// Reads a square of byte counts, and multiplies each by `scale`.
    pub fn load(path: &Path, scale: f64) -> Result<Self> {
        let refuse = |cause: String| Error::usage(cause).context(path.display());
        let cell = |text: &str| {
            let bytes = text.parse::<f64>().ok().map(|bytes| bytes * scale);
            let bytes = bytes.filter(|bytes| (0.0..=LARGEST_MESSAGE_BYTES).contains(bytes));
            bytes.map(rounded).ok_or_else(|| refuse(format!("{text:?} is not a byte count from 0 to 2^40")))
        };
        let text = read_text(path, LARGEST_FILE_BYTES)?;
        let lines = text.lines().filter(|line| !line.trim().is_empty());
        let rows: Vec<Vec<_>> =
            lines.map(|line| line.split_whitespace().map(cell).collect()).collect::<Result<_>>()?;
        if rows.is_empty() || rows.iter().any(|row| row.len() != rows.len()) {
            return Err(refuse(
                "the matrix must be square, with a row and a column for each rank".to_owned(),
            ));
        }
        Ok(Self::Matrix { rows })
    }

    fn label(&self) -> String {
        match self {
            Self::Spread(spread) => format!("spread {spread}"),
            Self::Matrix { rows } => {
                format!("matrix {:016x}", stable_hash(rows.iter().flatten().map(|&bytes| bytes as u64)))
            }
        }
    }

    /// The element counts for the row of `size` bytes, in which `case` has even shares.
    pub fn splits(&self, case: &Case, size: u64) -> Result<Splits> {
        let (ranks, element) = (case.ranks, case.dtype.size());
        match self {
            Self::Spread(spread) => {
                let (total, distances) =
                    ((case.share_bytes() * ranks) as f64, (ranks * (ranks - 1) / 2) as f64);
                let bytes = |distance: usize| match ranks {
                    1 => total,
                    _ => {
                        (1.0 - spread) * (total / ranks as f64)
                            + spread * (distance as f64 * total / distances)
                    }
                };
                Ok(Splits::from_fn(ranks, self.label(), |from, to| {
                    rounded(bytes((to + ranks - from) % ranks)) / element
                }))
            }
            Self::Matrix { rows } if rows.len() < ranks => Err(Error::usage(format!(
                "the alltoallv matrix has {} rows, too few for {ranks} ranks",
                rows.len()
            ))),
            Self::Matrix { rows } => {
                let splits = Splits::from_fn(ranks, self.label(), |from, to| rows[from][to] / element);
                match (splits.busiest() * element) as u64 {
                    needed if needed > size => Err(Error::usage(format!(
                        "the alltoallv matrix needs -b and -e of at least {needed} bytes, and they are {size}"
                    ))),
                    _ => Ok(splits),
                }
            }
        }
    }
}

#[test]
fn a_spread_sends_more_to_distant_ranks() {
    let counts = |spread| {
        let case = Case::new(crate::model::Collective::AllToAllV, 4, 60);
        let splits = Traffic::Spread(spread).splits(&case, 960).unwrap();
        [1, 2, 3, 0].map(|to| splits.count(1, to))
    };
    assert_eq!(counts(1.0), [0, 40, 80, 120]);
    assert_eq!(counts(0.0), [60; 4]);
    // 30, 50, 70 and 90 elements, each rounded down to 16 bytes.
    assert_eq!(counts(0.5), [28, 48, 68, 88]);
}
