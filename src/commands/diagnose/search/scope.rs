//! The parts of a network that can be at fault, and the pairs that each would slow down.

use super::{Pair, Setup};
use crate::model::{Suspect, SuspectKind};
pub use crate::results::analysis::pairs::Way;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Scope {
    Host(usize, Way),
    Rank(usize, Way),
    /// That of this rank.
    Adapter(usize),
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
            // NCCL relays a message through the sending host's adapter at the receiver's place.
            Self::Adapter(rank) => {
                let is_relayed = hosts[0] == setup.host_of_rank[rank]
                    && setup.place_of_rank[to] == setup.place_of_rank[rank];
                from == rank || to == rank || is_relayed
            }
            Self::BetweenHosts(a, b) => hosts == [a, b] || hosts == [b, a],
            Self::Pair(pair) => pair == (from, to) || pair == (to, from),
        }
    }

    pub fn way(self) -> Option<Way> {
        match self {
            Self::Host(_, way) | Self::Rank(_, way) => Some(way),
            Self::Adapter(_) | Self::BetweenHosts(..) | Self::Pair(_) => None,
        }
    }

    /// A pair that crosses it, if it is a link.
    pub fn pair(self, setup: &Setup) -> Option<Pair> {
        match self {
            Self::Host(..) | Self::Rank(..) | Self::Adapter(_) => None,
            Self::BetweenHosts(a, b) => Some((setup.ranks_on(a)[0], setup.ranks_on(b)[0])),
            Self::Pair(pair) => Some(pair),
        }
    }

    pub fn name(self, setup: &Setup) -> String {
        let link = |a: String, b: String| format!("the link between {a} and {b}");
        match self {
            Self::Host(host, _) => setup.host_name(host),
            Self::Rank(rank, _) => setup.rank_name(rank),
            Self::Adapter(rank) => {
                format!(
                    "the adapter of local rank {} on {}",
                    setup.place_of_rank[rank], setup.host_names[rank]
                )
            }
            Self::BetweenHosts(a, b) => link(setup.host_name(a), setup.host_name(b)),
            Self::Pair((from, to)) => link(setup.rank_name(from), setup.rank_name(to)),
        }
    }

    /// `finding` follows the name, as in `is slow: ...`.
    pub fn accuse(self, setup: &Setup, finding: &str) -> Suspect {
        let (kind, mut ranks) = match self {
            Self::Host(host, _) => (SuspectKind::Host, setup.ranks_on(host)),
            Self::Rank(rank, _) | Self::Adapter(rank) => (SuspectKind::Rank, vec![rank]),
            Self::BetweenHosts(a, b) => (SuspectKind::Link, [setup.ranks_on(a), setup.ranks_on(b)].concat()),
            Self::Pair((from, to)) => (SuspectKind::Link, vec![from, to]),
        };
        ranks.sort_unstable();
        Suspect::new(kind, ranks, format!("{} {finding}", self.name(setup)))
    }
}
