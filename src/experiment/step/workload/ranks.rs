//! The lists of ranks in a workload file, and the groups and pairs that are made from them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use serde::Deserialize;
use toml::Value;

use crate::experiment::step::script::Ranks;
use crate::model::{Grouping, Splits};

/// Ranks in the order given, from text such as `"0-3,8"`, from a number or from a list of either.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "Value")]
pub struct RankList(Vec<Range<usize>>);

impl TryFrom<Value> for RankList {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let parts =
            value.as_array().map_or_else(|| vec![text(&value)], |list| list.iter().map(text).collect());
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let [first, last] = [first, last].map(|number| number.trim().parse::<u32>().ok());
            Some(first? as usize..last? as usize + 1).filter(|range| !range.is_empty())
        };
        let ranges = parts.join(",").split(',').map(range).collect::<Option<_>>();
        ranges.map(Self).ok_or("ranks are a list such as [0, 2], or text such as \"0-3,8\"")
    }
}

impl RankList {
    pub fn len(&self) -> usize {
        self.0.iter().map(Range::len).sum()
    }

    /// The ranks that are in either list, in ascending order.
    pub fn and(&self, other: &Self) -> Self {
        let mut ranges = [&self.0[..], &other.0].concat();
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let joins = next.start <= kept.end;
            if joins {
                kept.end = kept.end.max(next.end);
            }
            joins
        });
        Self(ranges)
    }

    /// Checks the list, and returns its runs of consecutive ranks.
    pub fn runs(&self, world_size: usize) -> Result<Vec<Ranks>, String> {
        let mut ranges = self.0.clone();
        ranges.sort_unstable_by_key(|range| range.start);
        if let Some(pair) = ranges.windows(2).find(|pair| pair[1].start < pair[0].end) {
            return Err(format!("rank {} is named twice", pair[1].start));
        }
        match &self.and(self).0[..] {
            [.., last] if last.end > world_size => {
                Err(format!("there is no rank {} among {world_size} ranks", last.end - 1))
            }
            [only] if only.len() == world_size => Ok(vec![Ranks::ALL]),
            runs => Ok(runs.iter().cloned().map(Ranks::from).collect()),
        }
    }

    /// In ascending order, and with no rank twice.
    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        self.and(self).0.into_iter()
    }

    fn each(&self) -> impl Iterator<Item = usize> {
        self.0.iter().cloned().flatten()
    }
}

/// The ranks that groups are cut from, and the groups' size and stride.
type Cut = (Option<RankList>, Option<usize>, Option<usize>);
type Pairs = Arc<[(usize, usize)]>;

/// The groups and pairs of one world. Each is worked out once, since thousands of entries may name it.
pub struct Formed {
    pub world_size: usize,
    /// The cases will never be played.
    pub is_for_listing: bool,
    /// The size of one of those is only close to that which would be played.
    pub has_estimates: bool,
    /// By the routing's label; the ranks, visits and width; and whether the tokens come back.
    pub routed: HashMap<(String, [usize; 3], bool), Arc<Splits>>,
    groupings: HashMap<Cut, Grouping>,
    pairs: HashMap<[RankList; 2], Pairs>,
}

impl Formed {
    pub fn new(world_size: usize, is_for_listing: bool) -> Self {
        Self {
            world_size,
            is_for_listing,
            has_estimates: false,
            routed: HashMap::new(),
            groupings: HashMap::new(),
            pairs: HashMap::new(),
        }
    }

    /// Cuts the ranks into groups of `size` whose members lie `stride` places apart. `ranks` has been checked.
    pub fn grouping(
        &mut self,
        ranks: Option<&RankList>,
        size: Option<usize>,
        stride: Option<usize>,
    ) -> Result<Grouping, String> {
        let cut = (ranks.map(|ranks| ranks.and(ranks)), size, stride);
        match cut {
            (None, Some(size), None) if size != self.world_size => return Ok(Grouping::Size(size)),
            (None, None, Some(stride @ 2..)) => return Ok(Grouping::Stride(stride)),
            (None, None, _) | (None, _, None) => return Ok(Grouping::World),
            _ if self.groupings.contains_key(&cut) => return Ok(self.groupings[&cut]),
            _ => {}
        }
        let members: Vec<usize> =
            cut.0.as_ref().map_or_else(|| (0..self.world_size).collect(), |ranks| ranks.each().collect());
        let stride = stride.unwrap_or(1);
        let size = size.unwrap_or(members.len() / stride).max(1);
        let block = size.saturating_mul(stride);
        if !members.len().is_multiple_of(block) {
            return Err(format!(
                "groups of size {size} and stride {stride} do not divide {} ranks evenly; choose a divisor",
                members.len()
            ));
        }
        let groups = members.chunks(block).flat_map(|block| {
            (0..stride).map(move |first| block[first..].iter().copied().step_by(stride).collect())
        });
        let grouping = Grouping::of(groups.collect(), self.world_size)?;
        self.groupings.insert(cut, grouping);
        Ok(grouping)
    }

    pub fn pairs(&mut self, from: &RankList, to: &RankList) -> Result<Pairs, String> {
        let key = [from.clone(), to.clone()];
        if let Some(pairs) = self.pairs.get(&key) {
            return Ok(Arc::clone(pairs));
        }
        key.iter().try_for_each(|list| list.runs(self.world_size).map(drop))?;
        let pairs: Pairs = from.each().zip(to.each()).collect();
        if let Some((rank, _)) = pairs.iter().find(|(from, to)| from == to) {
            return Err(format!("rank {rank} would send to itself"));
        }
        Ok(Arc::clone(self.pairs.entry(key).or_insert(pairs)))
    }
}
