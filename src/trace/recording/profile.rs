//! Where a run's time went. All times are in nanoseconds.

use std::collections::BTreeMap;

use super::clocks::Clocks;
use super::file::{Rank, parties};
use super::{routines, waits};
use crate::io::text;
use crate::model::{Collective, grouped, mean};
use crate::sys::recorder::layout::Routine;

/// A saving is worth having from this share of the run. Less than this time is lost in the start of any job.
const WORTHWHILE_SHARE: f64 = 0.05;
const WORTHWHILE_NS: f64 = 20e6;
/// A poll that was not timed may have taken this much longer than its estimate, with its turn of the loop.
const POLL_NS: f64 = 2000.0;

/// The calls of one routine, on communicators of one size, with sizes between the same powers of two.
#[derive(Debug)]
pub struct Row {
    pub routine: Routine,
    pub is_nonblocking: bool,
    pub ranks: usize,
    /// The communicator among them whose transfers took longest.
    pub communicator: usize,
    /// The least and the most of one call.
    pub bytes: [u64; 2],
    /// On the rank that made most.
    pub calls: u64,
    /// The mean over all ranks, and the part of it that was waiting.
    pub ns: f64,
    pub waiting_ns: f64,
    /// How much shorter the run could be if these calls moved their data in no time.
    pub transfer_ns: f64,
}

#[derive(Clone, Debug, Default)]
pub struct RankTimes {
    pub run: f64,
    pub collective: f64,
    pub point_to_point: f64,
    pub other: f64,
    /// The part of `collective` before the ranks that it needed had entered.
    pub waiting: f64,
    /// How long the others together waited for it in collectives.
    pub awaited: f64,
    untimed_polls: f64,
}

pub struct Profile {
    /// For each rank that has a file.
    pub ranks: Vec<RankTimes>,
    /// The longest comes first.
    pub rows: Vec<Row>,
    /// The clocks of some hosts could not be compared, so their waiting counts as transfer.
    pub lacks_clocks: bool,
}

impl RankTimes {
    pub fn mpi(&self) -> f64 {
        self.collective + self.point_to_point + self.other
    }

    /// Threads that are in MPI at once can add up to more than the run.
    pub fn outside(&self) -> f64 {
        (self.run - self.mpi()).max(0.0)
    }

    /// The part of that which is surely the rank's own work, and no loop that polls.
    pub fn work(&self) -> f64 {
        (self.outside() - self.untimed_polls * POLL_NS).max(0.0)
    }
}

impl Row {
    /// The collective as which `tune` can choose an algorithm for these calls.
    pub fn tunable(&self) -> Option<Collective> {
        let has_work = self.ranks > 1 && (self.bytes[1] > 0 || self.routine == Routine::Barrier);
        routines::collective(self.routine).filter(|_| has_work && !self.is_nonblocking)
    }

    pub fn name(&self) -> String {
        format!("{}{}", if self.is_nonblocking { "non-blocking " } else { "" }, routines::name(self.routine))
    }

    /// It is empty for a barrier.
    pub fn sizes(&self) -> String {
        text::distinct(self.bytes.into_iter().filter(|_| self.routine != Routine::Barrier).map(text::size))
            .join(" to ")
    }
}

impl Profile {
    pub(super) fn of(ranks: &[Rank], communicators: &[Vec<usize>]) -> Self {
        let times = |rank: &Rank| RankTimes {
            run: rank.run_ns(),
            collective: rank.series.iter().map(|series| series.total.ns as f64).sum::<f64>()
                + rank.progress.unlisted.ns as f64,
            point_to_point: rank.progress.point_to_point_ns as f64,
            other: rank.progress.other_ns as f64,
            untimed_polls: rank.progress.untimed_polls as f64,
            ..RankTimes::default()
        };
        let (series, mut times, mut rows) =
            (parties(ranks), Vec::from_iter(ranks.iter().map(times)), Vec::new());
        let (clocks, mut lacks_clocks) = (Clocks::new(ranks, &series), false);
        let alike = series.iter().map(|(key, parties)| {
            (
                (key.routine, key.is_nonblocking, communicators[key.communicator].len(), key.size_class),
                (key, parties),
            )
        });
        for ((routine, is_nonblocking, size, _), all) in grouped(alike) {
            let (bytes, ns, waiting_ns, transfer_ns) = ([u64::MAX, 0], 0.0, 0.0, 0.0);
            let mut row = Row {
                routine,
                is_nonblocking,
                ranks: size,
                communicator: 0,
                bytes,
                calls: 0,
                ns,
                waiting_ns,
                transfer_ns,
            };
            // Communicators that share no rank run side by side, so calls and transfers add up only within a rank.
            let (mut by_rank, mut longest) = (BTreeMap::<usize, (u64, f64)>::new(), -1.0);
            for (key, parties) in all {
                let indices = Vec::from_iter(parties.iter().map(|&(index, _)| index));
                let clocks = Some(&clocks).filter(|clocks| clocks.are_comparable(ranks, &indices));
                lacks_clocks |= clocks.is_none();
                let split = waits::split(
                    key,
                    parties,
                    &communicators[key.communicator],
                    |index| ranks[index].rank,
                    clocks,
                );
                if split.transfer > longest {
                    (longest, row.communicator) = (split.transfer, key.communicator);
                }
                for (party, &(rank, series)) in parties.iter().enumerate() {
                    times[rank].waiting += split.waiting[party];
                    times[rank].awaited += split.awaited[party];
                    row.ns += series.total.ns as f64 / ranks.len() as f64;
                    row.waiting_ns += split.waiting[party] / ranks.len() as f64;
                    row.bytes = [row.bytes[0].min(series.bytes[0]), row.bytes[1].max(series.bytes[1])];
                    let (calls, transfer) = by_rank.entry(rank).or_default();
                    (*calls, *transfer) =
                        (calls.saturating_add(series.total.calls), *transfer + split.transfer);
                    (row.calls, row.transfer_ns) = (row.calls.max(*calls), row.transfer_ns.max(*transfer));
                }
            }
            rows.push(row);
        }
        rows.sort_by(|left, right| right.ns.total_cmp(&left.ns));
        Self { ranks: times, rows, lacks_clocks }
    }

    pub fn mean(&self, of: impl Fn(&RankTimes) -> f64) -> f64 {
        mean(self.ranks.iter().map(of))
    }

    /// That of the longest rank. It is above 0.
    pub fn run_ns(&self) -> f64 {
        self.ranks.iter().map(|rank| rank.run).fold(1.0, f64::max)
    }

    /// The most that faster transfers in some rows could save. The run stays as long as its busiest rank's own work.
    pub fn most_saved_ns(&self, is_counted: impl Fn(&Row) -> bool) -> f64 {
        let busiest = self.ranks.iter().map(RankTimes::work).fold(0.0, f64::max);
        self.rows
            .iter()
            .filter(|row| is_counted(row))
            .fold(0.0, |sum, row| sum + row.transfer_ns)
            .min(self.run_ns() - busiest)
    }

    pub fn most_tuning_saves_ns(&self) -> f64 {
        self.most_saved_ns(|row| row.tunable().is_some())
    }

    /// Whether a saving would stand out from the spread of a program's times.
    fn is_worthwhile(&self, saved_ns: f64) -> bool {
        saved_ns >= WORTHWHILE_NS.max(WORTHWHILE_SHARE * self.run_ns())
    }

    pub fn is_worth_tuning(&self) -> bool {
        self.is_worthwhile(self.most_tuning_saves_ns())
    }

    /// As in "1.20 s (25%)".
    pub fn with_share(&self, ns: f64) -> String {
        format!("{} ({})", text::time(ns / 1e3), text::percent(ns / self.run_ns()))
    }

    /// A sentence on the costly collectives that `tune` cannot change, if there are any.
    pub fn beyond_tuning(&self) -> Option<String> {
        let is_beyond =
            |row: &Row| row.tunable().is_none() && row.ranks > 1 && row.transfer_ns >= 0.01 * self.run_ns();
        let (ns, names) = (
            self.most_saved_ns(is_beyond),
            text::list(self.rows.iter().filter(|row| is_beyond(row)).map(Row::name)),
        );
        self.is_worthwhile(ns).then(|| {
            format!("tune has no settings for {names}, whose transfers take {}.", self.with_share(ns))
        })
    }
}
