//! Which schedule runs a case.

use super::builder::Builder;
use super::{Schedule, bruck, direct, doubling, gloo, ring, tree};
use crate::backend::Algorithm;
use crate::model::Collective::*;
use crate::model::{Case, Error, Result, named_enum};
use crate::sys::reduce::Reducer;

named_enum! {
    ScheduleKind as "algorithm" {
        Direct = "direct",
        Pairwise = "pairwise",
        Ring = "ring",
        SlicedRing = "sliced-ring",
        Tree = "tree",
        RecursiveDoubling = "recursive-doubling",
        HalvingDoubling = "halving-doubling",
        Dissemination = "dissemination",
        Bruck = "bruck",
    }
}

type Planner = fn(&mut Builder);

/// Up to these sizes the number of rounds matters more than the bytes moved and reduced.
const SMALL_BETWEEN_TWO: usize = 256 << 10;
const SMALL: usize = 32 << 10;
/// From this share on, talking to one peer at a time costs nothing and avoids congestion.
const LARGE_SHARE: usize = 256 << 10;

impl ScheduleKind {
    /// The best schedule for the size and the number of ranks.
    pub fn fastest(case: &Case) -> Self {
        let (bytes, ranks) = (case.share_bytes(), case.ranks);
        let few_large_pieces = ranks > 2 && bytes / ranks >= ring::CHAIN_PIECE_BYTES;
        match case.collective {
            AllReduce if bytes <= if ranks == 2 { SMALL_BETWEEN_TWO } else { SMALL } => {
                Self::RecursiveDoubling
            }
            AllReduce if ranks.is_power_of_two() && bytes / ranks < LARGE_SHARE => Self::HalvingDoubling,
            AllReduce if ranks > 3 && bytes / ranks < LARGE_SHARE => Self::Bruck,
            AllReduce => Self::Ring,
            Reduce | Broadcast if few_large_pieces => Self::Ring,
            Reduce | Broadcast => Self::Tree,
            AllGather if bytes >= LARGE_SHARE => Self::Ring,
            AllGather if ranks.is_power_of_two() => Self::RecursiveDoubling,
            ReduceScatter => Self::Pairwise,
            AllToAll if ranks > 2 && ranks.is_multiple_of(2) && bytes >= LARGE_SHARE => Self::Pairwise,
            Barrier => Self::Dissemination,
            _ => Self::Direct,
        }
    }

    /// The best schedule between hosts, where a tree's root would carry the message several times over
    /// its one link.
    pub fn fastest_over_links(case: &Case) -> Self {
        let fills_a_chain =
            case.ranks > 2 && case.share_bytes() / case.ranks >= ring::LEAST_CHAIN_PIECE_BYTES;
        match case.collective {
            Reduce | Broadcast if fills_a_chain => Self::Ring,
            // With one peer at a time, a link lies idle whenever its host waits for the next peer.
            AllToAll => Self::Direct,
            _ => Self::fastest(case),
        }
    }

    fn planner(self, case: &Case) -> Option<Planner> {
        Some(match (self, case.collective) {
            (Self::Ring, AllReduce) => ring::all_reduce,
            (Self::SlicedRing, AllReduce) => ring::sliced_all_reduce,
            (Self::Ring, Reduce) => ring::reduce,
            (Self::Ring, Broadcast) => ring::broadcast,
            (Self::Ring, AllGather) => {
                |plan| ring::all_gather(plan, std::slice::from_ref(&(0..plan.input.len())))
            }
            (Self::Tree, AllReduce) => tree::all_reduce,
            (Self::Tree, Reduce) => tree::reduce,
            (Self::Tree, Broadcast) => tree::broadcast,
            (Self::RecursiveDoubling, AllReduce) => doubling::all_reduce,
            (Self::RecursiveDoubling, AllGather) if case.ranks.is_power_of_two() => doubling::all_gather,
            (Self::HalvingDoubling, AllReduce) => doubling::halving_doubling_all_reduce,
            (Self::Bruck, AllReduce) => bruck::all_reduce,
            (Self::Dissemination, Barrier) => doubling::dissemination_barrier,
            (Self::Pairwise, ReduceScatter) => direct::reduce_scatter,
            (_, AllReduce | Reduce | ReduceScatter | Barrier) => return None,
            (Self::Direct, _) => direct::all_at_once,
            (Self::Pairwise, _) => direct::pairwise,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Chooser {
    /// Chooses what a PyTorch peer expects.
    Gloo,
    /// Chooses by a rule such as [`ScheduleKind::fastest`], which must name one that can run the case.
    Rule(fn(&Case) -> ScheduleKind),
    Forced(ScheduleKind),
}

impl Chooser {
    /// The algorithm that the user named, or else the rule.
    pub fn forced_or(name: Option<&str>, rule: fn(&Case) -> ScheduleKind) -> Result<Self> {
        name.map_or(Ok(Self::Rule(rule)), |name| name.parse().map(Self::Forced).map_err(Error::usage))
    }

    /// Why no schedule can run the case.
    pub fn unreducible(case: &Case) -> Option<String> {
        let lacks_kernel = case.reduction().is_some_and(|op| Reducer::new(case.dtype, op).is_none());
        lacks_kernel.then(|| format!("{} is reduced only on GPUs", case.dtype))
    }

    pub fn declines(self, case: &Case) -> Option<String> {
        self.planner(case).err()
    }

    /// This is cheap at any size, unlike building the schedule.
    pub fn scratch_bytes(self, case: &Case, rank: usize) -> usize {
        match self {
            Self::Gloo => gloo::scratch_bytes(case, rank),
            _ if case.collective == Reduce && !case.in_place() && rank != case.root => {
                case.share_bytes().min(tree::PIECE_BYTES.max(2 * ring::CHAIN_PIECE_BYTES))
            }
            _ => 0,
        }
    }

    pub fn schedule(self, case: &Case, rank: usize) -> Result<Schedule> {
        let (name, planner) = self.planner(case).map_err(Error::usage)?;
        let mut plan = Builder::new(case, rank, self.scratch_bytes(case, rank));
        if case.ranks == 1 && case.collective.reduces() {
            plan.copy(plan.input.clone(), plan.output.start);
        } else {
            planner(&mut plan);
        }
        Ok(plan.build(name))
    }

    fn planner(self, case: &Case) -> Result<(Algorithm, Planner), String> {
        Self::unreducible(case).map_or(Ok(()), Err)?;
        let algorithm = match self {
            Self::Gloo => return Ok((gloo::algorithm(case.collective), gloo::plan)),
            Self::Rule(rule) => rule(case),
            Self::Forced(algorithm) => algorithm,
        };
        algorithm.planner(case).map(|planner| (Algorithm::single(algorithm.name()), planner)).ok_or_else(
            || {
                let able = ScheduleKind::ALL.iter().filter(|each| each.planner(case).is_some());
                let able = able.map(|each| each.name()).collect::<Vec<_>>().join(", ");
                let (collective, ranks) = (case.collective, case.ranks);
                format!("{algorithm} does not run {collective} on {ranks} ranks; choose from {able}")
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Collective;

    #[test]
    fn the_fastest_algorithm_can_always_run_its_case() {
        for &collective in Collective::ALL {
            for (ranks, power) in (1..20).flat_map(|ranks| (0..34).map(move |power| (ranks, power))) {
                let case = Case::new(collective, ranks, 1 << power);
                assert_eq!(Chooser::Rule(ScheduleKind::fastest).declines(&case), None);
                assert_eq!(Chooser::Rule(ScheduleKind::fastest_over_links).declines(&case), None);
            }
        }
    }

    #[test]
    fn a_forced_algorithm_is_never_replaced() {
        let reason = Chooser::Forced(ScheduleKind::RecursiveDoubling).declines(&Case::new(AllGather, 3, 1));
        let expected =
            "recursive-doubling does not run all_gather on 3 ranks; choose from direct, pairwise, ring";
        assert_eq!(reason.unwrap(), expected);
    }

    #[test]
    fn no_host_sends_more_than_its_share_from_64_kib() {
        for (ranks, count) in (3..=8).flat_map(|ranks| [16_800, 168_000].map(|count| (ranks, count))) {
            for (collective, most) in [(AllReduce, 8 * count / ranks * (ranks - 1)), (Broadcast, 4 * count)] {
                for rank in 0..ranks {
                    let case = Case::new(collective, ranks, count);
                    let schedule =
                        Chooser::Rule(ScheduleKind::fastest_over_links).schedule(&case, rank).unwrap();
                    let sent: usize = schedule.sends.iter().map(|send| send.range.len()).sum();
                    assert!(sent <= most, "{case} on {ranks} ranks: rank {rank} sends {sent}");
                }
            }
        }
    }

    #[test]
    fn counts_beyond_32_bits_are_sent_whole() {
        let count = (1 << 32) + 6;
        let forced = ScheduleKind::ALL.iter().map(|&algorithm| Chooser::Forced(algorithm));
        for chooser in forced.chain([Chooser::Gloo]) {
            if let Ok(schedule) = chooser.schedule(&Case::new(AllReduce, 2, count), 0) {
                assert_eq!(schedule.sends.iter().map(|send| send.range.len()).sum::<usize>(), 4 * count);
            }
        }
    }
}

#[test]
fn a_large_all_to_all_keeps_every_link_busy() {
    let case = Case::new(AllToAll, 4, 4 << 20);
    assert_eq!(ScheduleKind::fastest(&case), ScheduleKind::Pairwise);
    assert_eq!(ScheduleKind::fastest_over_links(&case), ScheduleKind::Direct);
}
