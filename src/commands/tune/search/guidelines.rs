//! Where a library's default is slower than another way to the same result, which it should never be.

use super::{Group, Tuner};
use crate::io::text;
use crate::model::Collective::{self, *};
use crate::model::Result;

/// A collective, and those that together do all its work on a buffer of the same size.
const GUIDELINES: &[(Collective, &[Collective])] = &[
    (AllReduce, &[Reduce, Broadcast]),
    (AllReduce, &[ReduceScatter, AllGather]),
    (AllGather, &[Gather, Broadcast]),
    (Broadcast, &[Scatter, AllGather]),
    (ReduceScatter, &[AllReduce]),
    (Reduce, &[AllReduce]),
    (Gather, &[AllGather]),
    (Scatter, &[Broadcast]),
];
const ROUNDS: usize = 2;
/// The fastest launch of the collective must take this many times the slowest launches of its parts.
const LEAST_EXCESS: f64 = 1.25;

impl Tuner<'_> {
    /// This comes last, with whatever time is left.
    pub(super) fn check_guidelines(&mut self, groups: &[Group]) -> Result<()> {
        for group in groups {
            let ways = Vec::from_iter(
                GUIDELINES.iter().filter(|(whole, _)| *whole == group.collective).map(|(_, parts)| *parts),
            );
            let all = text::distinct(
                ways.iter().flat_map(|parts| [group.collective].into_iter().chain(parts.iter().copied())),
            );
            let mut launches: Vec<(Collective, Vec<f64>)> = Vec::new();
            for &collective in (0..ROUNDS).flat_map(|_| &all) {
                if self.launcher.time_used() > 1.0 {
                    self.outcome.caveats.push(
                        "The time ran out before the library's guidelines had all been checked.".to_owned(),
                    );
                    return Ok(());
                }
                // A part that the backend cannot run leaves its guideline unchecked.
                let times = self.launcher.launch(
                    super::GUIDELINES_NAME,
                    &Vec::new(),
                    &Group { collective, ..group.clone() },
                )?;
                launches.extend(times.ok().map(|times| (collective, times)));
            }
            let extreme = |collective, size: usize, pick: fn(f64, f64) -> f64| {
                launches
                    .iter()
                    .filter(|(each, _)| *each == collective)
                    .map(|(_, times)| times[size])
                    .reduce(pick)
            };
            for parts in ways {
                let excess = |(size, &bytes): (usize, &u64)| {
                    let in_parts: f64 =
                        parts.iter().map(|&part| extreme(part, size, f64::max)).sum::<Option<f64>>()?;
                    let excess = extreme(group.collective, size, f64::min)? / in_parts;
                    (excess >= LEAST_EXCESS)
                        .then(|| format!("{}× at {}", text::factor(excess), text::size(bytes)))
                };
                let broken = Vec::from_iter(group.sizes.iter().enumerate().filter_map(excess));
                if !broken.is_empty() {
                    let parts = Vec::from_iter(parts.iter().map(|part| part.name())).join(" plus ");
                    self.outcome.guidelines.push(format!(
                        "On {} ranks, the default {} is slower than {parts}: {}",
                        group.ranks,
                        group.collective,
                        text::list(broken)
                    ));
                }
            }
        }
        Ok(())
    }
}
