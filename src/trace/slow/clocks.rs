//! Sets the ranks' clocks against each other by the calls that they share, and never by what they read.
//!
//! The ranks of a collective that synchronises leave it together. Without one, a message cannot arrive before it
//! was sent, so the fastest in each direction bound the difference of two clocks from both sides.

use std::collections::{BTreeMap, VecDeque};

use super::meetings::Meeting;
use crate::model::median;

/// How far one clock is ahead of another.
#[derive(Default)]
struct Difference {
    at_ends: Vec<f64>,
    least: Option<f64>,
    most: Option<f64>,
}

impl Difference {
    fn estimate(&self) -> Option<f64> {
        let bounded = median(self.least.into_iter().chain(self.most));
        let by_ends = median(self.at_ends.iter().copied());
        by_ends
            .map(|ahead| ahead.max(self.least.unwrap_or(ahead)).min(self.most.unwrap_or(f64::MAX)))
            .or(bounded)
    }
}

/// For each place, what to take from its times to have those of the first rank that it has any link with.
/// The second number is the place of that rank.
pub fn offsets(ranks: usize, meetings: &[Meeting]) -> Vec<(f64, usize)> {
    let mut pairs: BTreeMap<(usize, usize), Difference> = BTreeMap::new();
    for meeting in meetings {
        let [first, others @ ..] = &meeting.parties[..] else { continue };
        for other in others {
            let [low, high] = if first.place < other.place { [first, other] } else { [other, first] };
            let known = pairs.entry((low.place, high.place)).or_default();
            let is_sent_by = |place| meeting.kind.is_message() && first.place == place;
            if meeting.synchronises() || is_sent_by(low.place) {
                known.most = Some(known.most.unwrap_or(f64::MAX).min(high.ran.end - low.ran.start));
            }
            if meeting.synchronises() || is_sent_by(high.place) {
                known.least = Some(known.least.unwrap_or(f64::MIN).max(high.ran.start - low.ran.end));
            }
            known.at_ends.extend(meeting.synchronises().then_some(high.ran.end - low.ran.end));
        }
    }
    let mut links = vec![Vec::new(); ranks];
    for (&(low, high), known) in &pairs {
        let is_weak = known.at_ends.is_empty();
        if let Some(ahead) = known.estimate() {
            links[low].push((high, ahead, is_weak));
            links[high].push((low, -ahead, is_weak));
        }
    }
    let mut offsets = vec![None; ranks];
    for root in 0..ranks {
        // The links that collectives give are followed first.
        let mut queues = [VecDeque::from([(root, 0.0)]), VecDeque::new()];
        while let Some((place, offset)) = queues.iter_mut().find_map(VecDeque::pop_front) {
            if offsets[place].is_none() {
                offsets[place] = Some((offset, root));
                for &(other, ahead, is_weak) in &links[place] {
                    queues[usize::from(is_weak)].push_back((other, offset + ahead));
                }
            }
        }
    }
    offsets.into_iter().flatten().collect()
}
