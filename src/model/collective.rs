//! The collectives, with their size rules and bus factors.

use super::{Placement, named_enum};

named_enum! {
    Collective as "collective" {
        AllReduce = "all_reduce" | "allreduce",
        Reduce = "reduce",
        Broadcast = "broadcast" | "bcast",
        AllGather = "all_gather" | "allgather" | "all_gather_base" | "all_gather_v",
        ReduceScatter = "reduce_scatter" | "reduce_scatter_base" | "reduce_scatter_v",
        Gather = "gather",
        Scatter = "scatter",
        AllToAll = "all_to_all" | "alltoall" | "all-to-all",
        AllToAllV = "all_to_allv" | "alltoallv",
        Barrier = "barrier",
        SendRecv = "sendrecv",
        PingPong = "pingpong",
        Incast = "incast",
        Multicast = "multicast",
        Stream = "stream",
    }
}

use Collective::*;

impl Collective {
    /// What `--collective all` means. A stream moves a whole window of each size, so it must be named.
    pub const USUAL: &[Self] = Self::ALL.split_last().unwrap().1;

    pub fn has_data(self) -> bool {
        self != Barrier
    }

    pub fn reduces(self) -> bool {
        matches!(self, AllReduce | Reduce | ReduceScatter)
    }

    pub fn has_root(self) -> bool {
        matches!(self, Reduce | Broadcast | Gather | Scatter | PingPong | Incast | Multicast)
    }

    /// Whether the size is cut into one share per rank.
    pub fn divides_size(self) -> bool {
        matches!(self, AllGather | ReduceScatter | Gather | Scatter | AllToAll | AllToAllV)
    }

    /// Whether it is a set of messages between chosen pairs of ranks.
    pub fn is_point_to_point(self) -> bool {
        matches!(self, SendRecv | PingPong | Incast | Multicast | Stream)
    }

    /// Whether no rank can finish before every rank has started.
    pub fn synchronises(self) -> bool {
        matches!(self, AllReduce | AllGather | ReduceScatter | AllToAll | Barrier)
    }

    /// Whether a rank can finish while data that it sent is still on its way, and so whether data
    /// can reach a rank before it has started without any rank's own time showing it.
    pub fn is_one_way(self) -> bool {
        !self.synchronises() && !matches!(self, PingPong | Stream)
    }

    pub fn default_placement(self) -> Placement {
        match self {
            AllReduce | Reduce | Broadcast => Placement::In,
            _ => Placement::Out,
        }
    }

    /// Whether it is defined with the output laid over the input.
    pub fn can_be_in_place(self) -> bool {
        !(self.is_point_to_point() || matches!(self, AllToAllV | Barrier))
    }

    /// Bus bandwidth over algorithm bandwidth, as nccl-tests and PARAM define it.
    pub fn bus_factor(self, ranks: usize) -> f64 {
        let others = (ranks as f64 - 1.0) / ranks as f64;
        match self {
            AllReduce => 2.0 * others,
            // An iteration is a whole round trip, so the message crosses twice.
            PingPong => 2.0,
            AllGather | ReduceScatter | Gather | Scatter | AllToAll | AllToAllV => others,
            Reduce | Broadcast | Barrier | SendRecv | Incast | Multicast | Stream => 1.0,
        }
    }

    /// The named sizes of FAMBench's DLRM driver.
    pub fn presets(self) -> &'static [(&'static str, u64)] {
        match self {
            AllReduce => &[("small", 2200), ("medium", 9944), ("large", 22372)],
            AllToAll => &[("small", 134_000_000), ("medium", 244_000_000), ("large", 544_000_000)],
            _ => &[],
        }
    }
}
