//! The parts of a network that can be at fault, and the pairs that each would slow down.

use super::{Pair, Setup};
use crate::model::{Suspect, SuspectKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Way {
    Sending,
    Receiving,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Scope {
    Host(usize, Way),
    Rank(usize, Way),
    BetweenHosts(usize, usize),
    Pair(Pair),
}

impl Scope {
    /// Whether the fault touches this pair, in either direction.
    pub fn explains(self, setup: &Setup, (from, to): Pair) -> bool {
        let hosts = [setup.host_of_rank[from], setup.host_of_rank[to]];
        match self {
            Self::Host(host, _) => hosts.contains(&host),
            Self::Rank(rank, _) => from == rank || to == rank,
            Self::BetweenHosts(a, b) => hosts == [a, b] || hosts == [b, a],
            Self::Pair(pair) => pair == (from, to) || pair == (to, from),
        }
    }

    pub fn way(self) -> Option<Way> {
        match self {
            Self::Host(_, way) | Self::Rank(_, way) => Some(way),
            Self::BetweenHosts(..) | Self::Pair(_) => None,
        }
    }

    /// A pair that crosses it, if it is a link.
    pub fn pair(self, setup: &Setup) -> Option<Pair> {
        match self {
            Self::Host(..) | Self::Rank(..) => None,
            Self::BetweenHosts(a, b) => Some((setup.ranks_on(a)[0], setup.ranks_on(b)[0])),
            Self::Pair(pair) => Some(pair),
        }
    }

    pub fn name(self, setup: &Setup) -> String {
        let link = |a: String, b: String| format!("the link between {a} and {b}");
        match self {
            Self::Host(host, _) => setup.host_name(host),
            Self::Rank(rank, _) => setup.rank_name(rank),
            Self::BetweenHosts(a, b) => link(setup.host_name(a), setup.host_name(b)),
            Self::Pair((from, to)) => link(setup.rank_name(from), setup.rank_name(to)),
        }
    }

    /// `finding` follows the name, as in `is slow: ...`.
    pub fn accuse(self, setup: &Setup, finding: &str) -> Suspect {
        let (kind, mut ranks) = match self {
            Self::Host(host, _) => (SuspectKind::Host, setup.ranks_on(host)),
            Self::Rank(rank, _) => (SuspectKind::Rank, vec![rank]),
            Self::BetweenHosts(a, b) => (SuspectKind::Link, [setup.ranks_on(a), setup.ranks_on(b)].concat()),
            Self::Pair((from, to)) => (SuspectKind::Link, vec![from, to]),
        };
        ranks.sort_unstable();
        Suspect::new(kind, ranks, format!("{} {finding}", self.name(setup)))
    }
}
