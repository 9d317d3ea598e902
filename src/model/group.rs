//! Sub-groups that run the same collective side by side.

/// How the world is cut into groups of equal size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Grouping {
    #[default]
    World,
    /// Runs of this many consecutive ranks.
    Size(usize),
    /// Ranks that lie this far apart.
    Stride(usize),
}

impl Grouping {
    /// The ranks in each group, or why the world cannot be cut this way.
    pub fn ranks_per_group(self, world_size: usize) -> Result<usize, String> {
        match self {
            Self::World => Ok(world_size),
            Self::Size(size) if world_size.is_multiple_of(size) => Ok(size),
            Self::Stride(stride) if world_size.is_multiple_of(stride) => Ok(world_size / stride),
            _ => Err(format!("groups of {self} do not divide {world_size} ranks evenly; choose a divisor")),
        }
    }

    /// The index of the group that a world rank is in.
    pub fn group_of(self, world_rank: usize) -> usize {
        match self {
            Self::World => 0,
            Self::Size(size) => world_rank / size,
            Self::Stride(stride) => world_rank % stride,
        }
    }

    /// A world rank's number inside its group.
    pub fn rank_in_group(self, world_rank: usize) -> usize {
        match self {
            Self::World => world_rank,
            Self::Size(size) => world_rank % size,
            Self::Stride(stride) => world_rank / stride,
        }
    }

    /// The world rank of member `rank` of a group.
    pub fn world_rank(self, group: usize, rank: usize) -> usize {
        match self {
            Self::World => rank,
            Self::Size(size) => group * size + rank,
            Self::Stride(stride) => rank * stride + group,
        }
    }
}

impl std::fmt::Display for Grouping {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::World => f.write_str("world"),
            Self::Size(size) => write!(f, "size:{size}"),
            Self::Stride(stride) => write!(f, "stride:{stride}"),
        }
    }
}

impl serde::Serialize for Grouping {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_map_back_to_their_world_ranks() {
        for (grouping, members) in [(Grouping::Size(3), [3, 4, 5]), (Grouping::Stride(2), [1, 3, 5])] {
            assert_eq!(grouping.ranks_per_group(6), Ok(3));
            for (rank, world_rank) in members.into_iter().enumerate() {
                assert_eq!(grouping.world_rank(1, rank), world_rank);
                assert_eq!(grouping.group_of(world_rank), 1);
                assert_eq!(grouping.rank_in_group(world_rank), rank);
            }
        }
        assert!(Grouping::Size(4).ranks_per_group(6).is_err());
    }
}
