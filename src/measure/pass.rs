//! A program together with the spans between its marks that count.

use std::time::Duration;

use indexmap::IndexMap;

use crate::model::{Lane, Program, Step};

/// A quantity that is measured in every pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Series {
    Collective,
    Compute,
    CollectiveAlone,
    ComputeAlone,
    Together,
    /// The part of `Collective` during which no `Compute` ran.
    Exposed,
    /// One operation of a replayed step.
    Operation(usize),
}

/// The slots of a start mark and of two end marks, of which the later counts.
type Span = (usize, [usize; 2]);

#[derive(Default)]
pub struct Pass {
    pub program: Program,
    /// The first is the headline latency. A series is the sum of its spans.
    series: IndexMap<Series, Vec<Span>>,
}

impl Pass {
    /// Fixes the order of these series, and measures them even where this rank gives them no span.
    pub fn of(series: impl IntoIterator<Item = Series>) -> Self {
        Self {
            program: Program::default(),
            series: series.into_iter().map(|each| (each, Vec::new())).collect(),
        }
    }

    /// Appends the barrier that starts an iteration, and this rank's injected delay.
    pub fn align(&mut self, delay: Option<Duration>) {
        self.program.push(Lane::Main, Step::Align);
        if let Some(delay) = delay {
            self.program.push(Lane::Main, Step::Delay { nanoseconds: delay.as_nanos() as u64 });
        }
    }

    pub fn count(&mut self, series: Series, start: usize, end: usize) {
        self.count_to_later(series, start, [end; 2]);
    }

    pub fn count_to_later(&mut self, series: Series, start: usize, ends: [usize; 2]) {
        self.series.entry(series).or_default().push((start, ends));
    }

    pub fn series(&self) -> impl Iterator<Item = Series> {
        self.series.keys().copied()
    }

    /// The nanoseconds of every series, pass after pass.
    pub fn times(&self, marks: &[u64]) -> Vec<u64> {
        let mut times = Vec::new();
        for marks in marks.chunks_exact(self.program.marks()) {
            let intervals = |series| {
                let spans = self.series[&series].iter();
                spans.map(|&(start, [first, second])| (marks[start], marks[first].max(marks[second])))
            };
            let total = |series| intervals(series).map(|(start, end)| end.saturating_sub(start)).sum::<u64>();
            times.extend(self.series().map(|series| match series {
                Series::Exposed => {
                    total(Series::Collective).saturating_sub(shared_time(
                        intervals(Series::Collective),
                        intervals(Series::Compute),
                    ))
                }
                series => total(series),
            }));
        }
        times
    }
}

/// The time that two ascending lists of intervals have in common.
fn shared_time(left: impl Iterator<Item = (u64, u64)>, right: impl Iterator<Item = (u64, u64)>) -> u64 {
    let (mut left, mut right, mut shared) = (left.peekable(), right.peekable(), 0);
    while let (Some(&(left_start, left_end)), Some(&(right_start, right_end))) = (left.peek(), right.peek()) {
        shared += left_end.min(right_end).saturating_sub(left_start.max(right_start));
        if left_end <= right_end {
            left.next()
        } else {
            right.next()
        };
    }
    shared
}
