//! One collective call, as plain data.

use std::sync::Arc;

use super::{Collective, DType, Grouping, Load, Placement, ReduceOp, Splits};

/// Who talks to whom, where the collective alone does not say.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Pattern {
    /// Even shares, or the usual pairs of a point-to-point collective.
    Standard,
    /// The (source, destination) pairs of a point-to-point collective. No rank may be in two
    /// pairs of a pingpong, the source of two pairs outside a multicast, or the destination of two
    /// pairs of a stream.
    Pairs(Arc<[(usize, usize)]>),
    /// The counts of an all_to_allv.
    Splits(Arc<Splits>),
}

/// Ranks here, and in every method, are numbered within the group.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Case {
    pub collective: Collective,
    pub dtype: DType,
    /// It has no meaning unless the collective reduces.
    pub op: ReduceOp,
    /// It has no meaning unless the collective has a root.
    pub root: usize,
    pub placement: Placement,
    pub grouping: Grouping,
    /// Ranks in each group.
    pub ranks: usize,
    /// Elements in one rank's share where the size is divided, else in one buffer or message.
    pub count: usize,
    pub pattern: Pattern,
    /// The messages that each pair of a stream has in flight. It is 1 for any other collective.
    pub window: usize,
    /// Whether each of those has buffers of its own. In OSU and IMB they all share one on each side.
    pub spread: bool,
    /// Each stream has communicators of its own, so that calls on different ones can be in flight
    /// together. It is below [`super::STREAMS`].
    pub stream: usize,
}

impl Case {
    /// The window of OSU.
    pub const USUAL_WINDOW: usize = 64;

    /// A float32 sum over the whole world from root 0, in the collective's default placement.
    pub fn new(collective: Collective, ranks: usize, count: usize) -> Self {
        Self {
            collective,
            dtype: DType::Float32,
            op: ReduceOp::Sum,
            root: 0,
            placement: collective.default_placement(),
            grouping: Grouping::World,
            ranks,
            count: if collective.has_data() { count } else { 0 },
            pattern: Pattern::Standard,
            window: if collective == Collective::Stream { Self::USUAL_WINDOW } else { 1 },
            spread: false,
            stream: 0,
        }
    }

    /// Sets the count by PARAM's rule: round down to whole elements and shares, but not to none.
    pub fn with_bytes(self, bytes: u64) -> Self {
        let shares = if self.collective.divides_size() { self.ranks } else { 1 };
        let count = match self.collective {
            Collective::Barrier => 0,
            _ => (bytes as usize / self.dtype.size() / shares).max(1),
        };
        Self { count, ..self }
    }

    /// Whether a rank has anything to do in the call.
    pub fn involves(&self, world_rank: usize) -> bool {
        let rank = self.grouping.rank_in_group(world_rank);
        self.grouping.contains(world_rank)
            && match &self.pattern {
                Pattern::Pairs(pairs) => pairs.iter().any(|&(from, to)| from == rank || to == rank),
                _ => true,
            }
    }

    /// The case that a rank prepares. One that is in none of the groups must still help to form them,
    /// and then has no messages to send.
    pub fn part_of(&self, world_rank: usize) -> Self {
        if self.grouping.contains(world_rank) {
            return self.clone();
        }
        let Self { dtype, op, grouping, stream, .. } = *self;
        let pattern = Pattern::Pairs(Arc::new([]));
        Self { dtype, op, grouping, stream, pattern, ..Self::new(Collective::SendRecv, 1, 1) }
    }

    /// The size of the call. Of uneven shares, it is the busiest rank's.
    pub fn bytes(&self) -> u64 {
        let elements = match (&self.pattern, self.collective) {
            (Pattern::Splits(splits), _) => splits.busiest(),
            (_, Collective::Incast) => self.count * self.pairs().len(),
            (_, collective) if collective.divides_size() => self.count * self.ranks,
            _ => self.count,
        };
        (elements * self.dtype.size()) as u64
    }

    /// The size that bandwidths are computed from. Of uneven shares it is the mean rank's, since the busiest rank's
    /// would make a lopsided exchange look faster than an even one of the same data.
    pub fn mean_bytes(&self) -> f64 {
        match &self.pattern {
            Pattern::Splits(splits) => splits.mean() * self.dtype.size() as f64,
            _ => self.bytes() as f64,
        }
    }

    /// The size that reports give. Routed tokens have that which each rank dispatches, so that all skews line up.
    pub fn stated_bytes(&self) -> u64 {
        match &self.pattern {
            Pattern::Splits(splits) if splits.is_routed => self.mean_bytes() as u64,
            _ => self.bytes(),
        }
    }

    pub fn load(&self) -> Option<Load> {
        if let Pattern::Splits(splits) = &self.pattern { Some(splits.load()) } else { None }
    }

    /// Bus bandwidth over algorithm bandwidth. What a rank sends to itself crosses no link.
    pub fn bus_factor(&self) -> f64 {
        match &self.pattern {
            Pattern::Splits(splits) => splits.share_moved(),
            _ => self.collective.bus_factor(self.ranks),
        }
    }

    pub fn in_place(&self) -> bool {
        self.placement == Placement::In
    }

    /// The operator, if the collective reduces.
    pub fn reduction(&self) -> Option<ReduceOp> {
        self.collective.reduces().then_some(self.op)
    }

    /// Elements that `from` sends `to` in an all_to_all or all_to_allv.
    pub fn split(&self, from: usize, to: usize) -> usize {
        match &self.pattern {
            Pattern::Splits(splits) => splits.count(from, to),
            _ => self.count,
        }
    }

    /// The (source, destination) pairs of a point-to-point collective; none for the others.
    pub fn pairs(&self) -> Vec<(usize, usize)> {
        if let Pattern::Pairs(pairs) = &self.pattern {
            return pairs.to_vec();
        }
        let (root, ranks) = (self.root, self.ranks);
        let others = (0..ranks).filter(|&rank| rank != root);
        match self.collective {
            Collective::SendRecv => (0..ranks).map(|rank| (rank, (rank + 1) % ranks)).collect(),
            Collective::PingPong if ranks > 1 => vec![(root, (root + 1) % ranks)],
            Collective::Incast => others.map(|rank| (rank, root)).collect(),
            Collective::Multicast => others.map(|rank| (root, rank)).collect(),
            Collective::Stream => (0..ranks / 2).map(|rank| (rank, rank + ranks / 2)).collect(),
            _ => Vec::new(),
        }
    }

    /// Names a pattern that is not the standard one.
    pub fn pattern_label(&self) -> Option<String> {
        match &self.pattern {
            Pattern::Standard => None,
            Pattern::Splits(splits) => Some(splits.label.clone()),
            Pattern::Pairs(pairs) => {
                let pairs: Vec<_> = pairs.iter().map(|(from, to)| format!("{from}>{to}")).collect();
                Some(pairs.join(","))
            }
        }
    }

    /// Why no backend can run this case, if that is so.
    pub fn undefined(&self) -> Option<String> {
        let collective = self.collective;
        if self.in_place() && !collective.can_be_in_place() {
            Some(format!("{collective} has no in-place form"))
        } else if collective.is_point_to_point() && self.pairs().is_empty() {
            Some(format!("{collective} needs at least 2 ranks"))
        } else {
            None
        }
    }
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.collective)?;
        if self.collective.has_data() {
            write!(f, " {} B {}", self.bytes(), self.dtype)?;
        }
        self.reduction().map_or(Ok(()), |op| write!(f, " {op}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_round_as_in_param() {
        let bytes = |collective, ranks, asked| Case::new(collective, ranks, 0).with_bytes(asked).bytes();
        assert_eq!(bytes(Collective::AllToAll, 8, 2200), 2176);
        assert_eq!(bytes(Collective::AllToAll, 4, 2200), 2192);
        assert_eq!(bytes(Collective::AllReduce, 4, 2203), 2200);
        assert_eq!(bytes(Collective::AllGather, 4, 1), 16);
        assert_eq!(bytes(Collective::Incast, 4, 1000), 3000);
        assert_eq!(bytes(Collective::Multicast, 4, 1000), 1000);
        assert_eq!(bytes(Collective::Barrier, 4, 1000), 0);
    }
}
