//! Bounds the memory that one file can take, however small its rows are.

use crate::model::{Error, Result};

/// A row gives one result for each placement. A table's heading counts as one too.
pub const MOST_RESULTS: usize = 250_000;
pub const MOST_LINES: usize = 5_000_000;
pub const MOST_RANKS: usize = 1 << 20;
/// Text that is copied into every result counts as one more result for each this many bytes.
const BYTES_PER_RESULT: usize = 2048;

#[derive(Default)]
pub struct Limit {
    spent: usize,
    /// The number of runs, and the size of the last one, when they were last counted.
    counted: (usize, usize),
}

impl Limit {
    /// Counts what a parser has added since the last call. Only its last run, of this size, may have grown.
    pub fn count(&mut self, runs: usize, size: usize) -> Result<()> {
        let (runs_before, size_before) = std::mem::replace(&mut self.counted, (runs, size));
        self.spend(if runs == runs_before { size.saturating_sub(size_before) } else { size })
    }

    pub fn count_text(&mut self, bytes: usize) -> Result<()> {
        self.spend(bytes / BYTES_PER_RESULT)
    }

    pub fn spend(&mut self, results: usize) -> Result<()> {
        self.spent = self.spent.saturating_add(results);
        if self.spent > MOST_RESULTS { Err(exceeded(MOST_RESULTS, "results")) } else { Ok(()) }
    }
}

pub fn exceeded(most: usize, what: &str) -> Error {
    Error::usage(format!("the file holds more than the limit of {most} {what}; split it into several files"))
}
