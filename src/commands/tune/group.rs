//! The sizes that are tuned, and the others at which a setting must be no slower.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::io::text;
use crate::model::Collective::{self, *};

/// The collectives for which libraries have a choice of algorithms.
pub const COLLECTIVES: [Collective; 9] =
    [AllReduce, Reduce, ReduceScatter, Broadcast, AllGather, Gather, Scatter, AllToAll, Barrier];
/// A setting that holds at every size is measured at these too.
const OTHER_SIZES: [u64; 5] = [8, 256, 8 << 10, 256 << 10, 4 << 20];
/// A setting that acts on every collective is measured on the others at these.
const SIZES_OF_OTHERS: [u64; 3] = [256, 32 << 10, 1 << 20];
/// A GPU's links need this many times the size to be full.
const GPU_FACTOR: u64 = 32;

/// The rank counts at which a range is proved: its ends, its middle, and its largest power of two, where a library's
/// own choice is at its best.
pub fn counts_to_prove(counts: RangeInclusive<usize>) -> Vec<usize> {
    let (first, last) = (*counts.start(), *counts.end());
    text::distinct(
        [first, first.midpoint(last), 1 << last.ilog2(), last]
            .into_iter()
            .filter(|count| counts.contains(count)),
    )
}

/// Sizes of one collective on one rank count.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub ranks: usize,
    pub collective: Collective,
    /// These are in ascending order.
    pub sizes: Vec<u64>,
    /// A size is a whole number of these bytes: an element, or one for each rank.
    pub unit: u64,
    pub is_on_gpu: bool,
    /// The user did not ask for these sizes, so a loss counts here and a gain does not.
    pub is_guard: bool,
}

impl Group {
    pub fn points(groups: &[Self]) -> impl Iterator<Item = (&Self, u64)> {
        groups.iter().flat_map(|group| group.sizes.iter().map(move |&bytes| (group, bytes)))
    }

    /// The same sizes, as nearly as they can be, on another rank count.
    pub fn on(&self, ranks: usize) -> Self {
        let unit = if self.collective.divides_size() {
            self.unit / self.ranks as u64 * ranks as u64
        } else {
            self.unit
        };
        let sizes = text::distinct(self.sizes.iter().map(|size| size.next_multiple_of(unit)));
        Self { ranks, unit, sizes, ..self.clone() }
    }

    pub fn speed(&self, bytes: u64, gain: f64) -> Speed {
        Speed { collective: self.collective, ranks: self.ranks, bytes, gain }
    }

    /// The size at this share of the way from one size to another, on a logarithmic scale, if there is one.
    pub fn between(&self, low: u64, high: u64, share: f64) -> Option<u64> {
        let size = (low as f64).powf(1.0 - share) * (high as f64).powf(share);
        Some((size / self.unit as f64).round() as u64 * self.unit).filter(|&size| low < size && size < high)
    }

    /// Adds a size in each gap, and not at its middle, which the search for a crossover may have seen.
    pub fn with_sizes_between(&self) -> Self {
        let mut sizes = self.sizes.clone();
        sizes.extend(self.sizes.windows(2).filter_map(|gap| self.between(gap[0], gap[1], 0.6)));
        sizes.sort_unstable();
        Self { sizes, ..self.clone() }
    }

    fn guard(&self, collective: Collective, sizes: &[u64]) -> Self {
        let largest = sizes.last().filter(|_| self.is_on_gpu).map(|size| size * GPU_FACTOR);
        let sizes =
            if collective == Barrier { vec![0] } else { sizes.iter().copied().chain(largest).collect() };
        Self { collective, sizes, is_guard: true, ..self.clone() }
    }

    /// Small and large sizes up to `most` that are not near one of its own.
    pub fn other_sizes(&self, most: u64) -> Self {
        let mut guard = self.guard(self.collective, &OTHER_SIZES);
        guard.sizes = text::distinct(guard.sizes.iter().map(|size| size.next_multiple_of(self.unit)));
        guard.sizes.retain(|&size| {
            size <= most && !self.sizes.iter().any(|&own| own <= 2 * size && size <= 2 * own)
        });
        guard
    }

    /// The collectives that are not among the groups, on the largest of their rank counts.
    pub fn other_collectives(groups: &[Self]) -> Vec<Self> {
        let is_other = |collective: &Collective| groups.iter().all(|group| group.collective != *collective);
        let largest = groups.iter().max_by_key(|group| group.ranks);
        let guard = |collective| Some(largest?.guard(collective, &SIZES_OF_OTHERS));
        COLLECTIVES.into_iter().filter(is_other).filter_map(guard).collect()
    }
}

/// A setting's speed over the default's, at one size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Speed {
    pub collective: Collective,
    pub ranks: usize,
    pub bytes: u64,
    pub gain: f64,
}

impl Speed {
    /// As in "all_reduce of 8 B".
    pub fn case(&self) -> String {
        match self.collective {
            Collective::Barrier => self.collective.to_string(),
            collective => format!("{collective} of {}", text::size(self.bytes)),
        }
    }

    pub fn as_loss(&self) -> String {
        format!("{} is {}× slower", self.case(), text::factor(1.0 / self.gain))
    }
}
