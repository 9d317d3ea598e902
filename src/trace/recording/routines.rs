//! MPI's collectives in collbench's terms.

use crate::model::Collective;
use crate::sys::recorder::layout::Routine::{self, *};

/// The collective that the `mpi` backend measures with this very routine, and that `tune` has settings for.
pub fn collective(routine: Routine) -> Option<Collective> {
    Some(match routine {
        Barrier => Collective::Barrier,
        Bcast => Collective::Broadcast,
        Reduce => Collective::Reduce,
        Allreduce => Collective::AllReduce,
        ReduceScatterBlock => Collective::ReduceScatter,
        Allgather => Collective::AllGather,
        Gather => Collective::Gather,
        Scatter => Collective::Scatter,
        Alltoall => Collective::AllToAll,
        _ => return None,
    })
}

/// As in `all_reduce` and `all_gatherv`.
pub fn name(routine: Routine) -> &'static str {
    match routine {
        Scan => "scan",
        Exscan => "exscan",
        ReduceScatter => "reduce_scatterv",
        Allgatherv => "all_gatherv",
        Gatherv => "gatherv",
        Scatterv => "scatterv",
        Alltoallv => "all_to_allv",
        Alltoallw => "all_to_allw",
        _ => collective(routine).expect("the others have one").name(),
    }
}
