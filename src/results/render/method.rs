//! How a table of MPI's times differs from one of OSU's or IMB's.

use super::facets::Case;
use crate::io::text;
use crate::model::{Buffers, CaseResult, Collective, Grouping, Like, Placement, Timing};

/// All that makes these figures differ from those tools', if they are MPI's by collbench's own method.
pub fn unlike_osu(cases: &[Case]) -> Option<String> {
    let own = cases.iter().filter(|(result, _)| result.backend == "mpi" && result.like.is_none());
    let own = Vec::from_iter(own.filter_map(|(result, _)| Some((*result, result.collective.collective()?))));
    type Applies = fn(&CaseResult, Collective) -> bool;
    let differences: [(Applies, _); _] = [
        (|_, _| true, "the slowest rank's time"),
        (
            |result, each| result.placement == Some(Placement::In) && each != Collective::Broadcast,
            "buffers in place",
        ),
        (|result, _| result.buffers == Some(Buffers::Fresh), "fresh buffers"),
        (
            |result, each| result.timing == Some(Timing::Pipelined) && each.synchronises() && each.has_data(),
            "no barriers",
        ),
        (|_, each| each.is_one_way(), "the time until the data has arrived"),
        (|_, each| each == Collective::PingPong, "the whole round trip"),
        (|_, each| each.divides_size(), "sizes of all ranks together"),
    ];
    let present =
        differences.iter().filter(|(applies, _)| own.iter().any(|&(result, each)| applies(result, each)));
    let present =
        Some(Vec::from_iter(present.map(|(_, what)| what))).filter(|present| !present.is_empty())?;
    Some(format!("Unlike OSU and IMB: {}. For their figures, add --like osu or imb.", text::list(present)))
}

/// The size as the tool that was followed prints it, where that is one rank's share.
pub fn share_bytes((result, world_size): Case) -> Option<u64> {
    let collective = result.collective.collective()?;
    let grouping = result.group.as_deref().map_or(Some(Grouping::World), |name| name.parse().ok())?;
    let ranks = grouping.ranks_per_group(world_size).ok()?;
    result.like.filter(|like| like.prints_share(collective)).map(|_: Like| result.bytes / ranks.max(1) as u64)
}
