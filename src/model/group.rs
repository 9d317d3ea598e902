//! Sub-groups that run the same collective side by side.

use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::sync::{LazyLock, Mutex};

use super::{lock, stable_hash};

/// A name lists no more ranks than this.
const MOST_RANKS_NAMED: usize = 8;

/// How the world is cut into groups of equal size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Grouping {
    #[default]
    World,
    /// Runs of this many consecutive ranks.
    Size(usize),
    /// Ranks that lie this far apart.
    Stride(usize),
    /// Groups of `size` ranks that lie `stride` apart, in consecutive blocks of `size` × `stride` ranks.
    Blocks { size: usize, stride: usize },
    /// Any other groups. A rank that is in none of them is numbered as a further group of its own.
    Listed(&'static Groups),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Groups {
    size: usize,
    /// The world ranks of each group in turn.
    members: Vec<usize>,
    /// Each of those ranks with its position there, in order of rank.
    positions: Vec<(usize, usize)>,
    covers_the_world: bool,
    digest: u64,
}

impl Hash for Groups {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}

impl Groups {
    /// The group of a rank, and its number in that group.
    fn place(&self, world_rank: usize) -> (usize, usize) {
        match self.positions.binary_search_by_key(&world_rank, |&(rank, _)| rank) {
            Ok(found) => (self.positions[found].1 / self.size, self.positions[found].1 % self.size),
            Err(members_below) => (self.count() + world_rank - members_below, 0),
        }
    }

    fn count(&self) -> usize {
        self.members.len() / self.size
    }

    pub fn cover_the_world(&self) -> bool {
        self.covers_the_world
    }

    pub fn members(&self) -> &[usize] {
        &self.members
    }

    /// Each distinct value is kept until the process ends, so that a grouping can be copied freely.
    fn kept(self) -> &'static Self {
        static KEPT: LazyLock<Mutex<HashSet<&'static Groups>>> = LazyLock::new(Mutex::default);
        let mut kept = lock(&KEPT);
        let groups = kept.get(&self).copied().unwrap_or_else(|| Box::leak(Box::new(self)));
        kept.insert(groups);
        groups
    }
}

impl Grouping {
    /// From groups of equal size that share no rank, each in ascending order. They need not cover the world.
    pub fn of(mut groups: Vec<Vec<usize>>, world_size: usize) -> Result<Self, String> {
        groups.sort_unstable();
        let size = groups.first().map_or(0, Vec::len);
        if size == 0 || groups.iter().any(|group| group.len() != size || !group.is_sorted()) {
            return Err("groups must be of one size, with their ranks in ascending order".to_owned());
        }
        let members = groups.concat();
        let mut positions = Vec::from_iter(members.iter().copied().zip(0..));
        positions.sort_unstable();
        if let Some(pair) = positions.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(format!("rank {} is named twice", pair[0].0));
        }
        if let Some((rank, _)) = positions.last().filter(|&&(rank, _)| rank >= world_size) {
            return Err(format!("there is no rank {rank} among {world_size} ranks"));
        }
        let fits = |regular: &Self| {
            members.len() == world_size
                && regular.ranks_per_group(world_size) == Ok(size)
                && positions.iter().all(|&(rank, at)| regular.world_rank(at / size, at % size) == rank)
        };
        let regular = [Self::World, Self::Size(size), Self::Stride(groups.len())].into_iter().find(fits);
        Ok(regular.unwrap_or_else(|| {
            let digest = stable_hash(members.iter().chain([&size]).map(|&rank| rank as u64));
            let covers_the_world = members.len() == world_size;
            Self::Listed(Groups { size, members, positions, covers_the_world, digest }.kept())
        }))
    }

    /// Groups of `size` ranks that lie `stride` apart, under their simplest name.
    pub fn blocks(size: usize, stride: usize, world_size: usize) -> Self {
        match stride {
            1 if size == world_size => Self::World,
            1 => Self::Size(size),
            _ if size * stride == world_size => Self::Stride(stride),
            _ => Self::Blocks { size, stride },
        }
    }

    /// The same groups under their simplest name, so that equal cases have one key.
    pub fn simplest(self, world_size: usize) -> Result<Self, String> {
        let size = self.ranks_per_group(world_size)?;
        Ok(match self {
            Self::Size(_) | Self::Stride(1) => Self::blocks(size, 1, world_size),
            Self::Blocks { stride, .. } => Self::blocks(size, stride, world_size),
            other => other,
        })
    }

    pub fn contains(self, world_rank: usize) -> bool {
        !matches!(self, Self::Listed(groups) if groups.place(world_rank).0 >= groups.count())
    }

    /// The size of the group that a rank is in, if the world can be cut this way.
    pub fn size_for(self, world_rank: usize, world_size: usize) -> Result<usize, String> {
        if self.contains(world_rank) { self.ranks_per_group(world_size) } else { Ok(1) }
    }

    /// The world ranks of each group, by its index.
    pub fn groups(self, world_size: usize) -> Vec<Vec<usize>> {
        let mut groups = Vec::new();
        for rank in 0..world_size {
            let group = self.group_of(rank);
            groups.resize(groups.len().max(group + 1), Vec::new());
            groups[group].push(rank);
        }
        groups
    }

    /// The ranks in each group, or why the world cannot be cut this way.
    pub fn ranks_per_group(self, world_size: usize) -> Result<usize, String> {
        match self {
            Self::World => Ok(world_size),
            Self::Size(size) if world_size.is_multiple_of(size) => Ok(size),
            Self::Stride(stride) if world_size.is_multiple_of(stride) => Ok(world_size / stride),
            Self::Blocks { size, stride } if world_size.is_multiple_of(size * stride) => Ok(size),
            Self::Listed(groups) => Ok(groups.size),
            _ => Err(format!("groups of {self} do not divide {world_size} ranks evenly; choose a divisor")),
        }
    }

    /// The index of the group that a world rank is in.
    pub fn group_of(self, world_rank: usize) -> usize {
        match self {
            Self::World => 0,
            Self::Size(size) => world_rank / size,
            Self::Stride(stride) => world_rank % stride,
            Self::Blocks { size, stride } => world_rank / (size * stride) * stride + world_rank % stride,
            Self::Listed(groups) => groups.place(world_rank).0,
        }
    }

    /// A world rank's number inside its group.
    pub fn rank_in_group(self, world_rank: usize) -> usize {
        match self {
            Self::World => world_rank,
            Self::Size(size) => world_rank % size,
            Self::Stride(stride) => world_rank / stride,
            Self::Blocks { size, stride } => world_rank / stride % size,
            Self::Listed(groups) => groups.place(world_rank).1,
        }
    }

    /// The world rank of member `rank` of a group.
    pub fn world_rank(self, group: usize, rank: usize) -> usize {
        match self {
            Self::World => rank,
            Self::Size(size) => group * size + rank,
            Self::Stride(stride) => rank * stride + group,
            Self::Blocks { size, stride } => (group / stride * size + rank) * stride + group % stride,
            Self::Listed(groups) if group < groups.count() => groups.members[group * groups.size + rank],
            Self::Listed(groups) => {
                let skip =
                    |outsider: usize, &(member, _): &(usize, _)| outsider + usize::from(member <= outsider);
                groups.positions.iter().fold(group - groups.count(), skip)
            }
        }
    }
}

impl std::fmt::Display for Grouping {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::World => f.write_str("world"),
            Self::Size(size) => write!(f, "size:{size}"),
            Self::Stride(stride) => write!(f, "stride:{stride}"),
            Self::Blocks { size, stride } => write!(f, "size:{size}/stride:{stride}"),
            Self::Listed(groups) => {
                f.write_str("ranks")?;
                for (position, rank) in groups.members.iter().enumerate().take(MOST_RANKS_NAMED) {
                    let separator = match position {
                        0 => ':',
                        _ if position.is_multiple_of(groups.size) => '|',
                        _ => ',',
                    };
                    write!(f, "{separator}{rank}")?;
                }
                if groups.members.len() > MOST_RANKS_NAMED {
                    write!(f, "... ({} of {})", groups.count(), groups.size)?;
                }
                Ok(())
            }
        }
    }
}

impl std::str::FromStr for Grouping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |part: &str, name: &str| {
            part.strip_prefix(name)?.parse().ok().filter(|number| (1..=1 << 30).contains(number))
        };
        let (size, stride) = (|part| number(part, "size:"), |part| number(part, "stride:"));
        let parsed = match text.split_once('/') {
            _ if text == "world" => Some(Self::World),
            Some((first, last)) => {
                size(first).zip(stride(last)).map(|(size, stride)| Self::Blocks { size, stride })
            }
            None => size(text).map(Self::Size).or(stride(text).map(Self::Stride)),
        };
        parsed.ok_or_else(|| format!("{text:?} is no group; give world, size:8, stride:8 or size:4/stride:8"))
    }
}

impl<'de> serde::Deserialize<'de> for Grouping {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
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
        let blocks: Grouping = "size:2/stride:2".parse().unwrap();
        assert_eq!(blocks.groups(8), [[0, 2], [1, 3], [4, 6], [5, 7]]);
        assert!(
            (0..8).all(|rank| blocks.world_rank(blocks.group_of(rank), blocks.rank_in_group(rank)) == rank)
        );
        assert_eq!(blocks.simplest(4), Ok(Grouping::Stride(2)));
        assert!(Grouping::Size(4).ranks_per_group(6).is_err());
    }

    #[test]
    fn listed_groups_leave_every_other_rank_on_its_own() {
        let grouping = Grouping::of(vec![vec![3, 4], vec![1, 6]], 8).unwrap();
        assert_eq!(grouping.to_string(), "ranks:1,6|3,4");
        assert_eq!(grouping.groups(8), [&[1, 6][..], &[3, 4], &[0], &[2], &[5], &[7]]);
        for rank in 0..8 {
            assert_eq!(grouping.world_rank(grouping.group_of(rank), grouping.rank_in_group(rank)), rank);
            assert_eq!(grouping.contains(rank), [1, 3, 4, 6].contains(&rank));
        }
        for regular in [Grouping::World, Grouping::Size(2), Grouping::Stride(2)] {
            assert_eq!(Grouping::of(regular.groups(6), 6), Ok(regular));
        }
        for groups in [vec![], vec![vec![1, 0]], vec![vec![0, 1], vec![1, 2]], vec![vec![0, 8]]] {
            assert!(Grouping::of(groups, 8).is_err());
        }
    }
}
