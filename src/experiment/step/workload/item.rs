//! One `[[step]]` table of a workload file.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use toml::Value;

use super::ranks::{Formed, RankList};
use crate::model::{
    Case, Collective, DType, MOST_ELEMENTS, MOST_EXPERTS, Matmul, MatmulType, Pattern, Placement, ReduceOp,
    Routing, STREAMS, Splits, checked_matmul, parse_bytes,
};

const MOST_TABLES: usize = 100_000;
/// The shares of an all_to_allv grow with the square of its ranks, so a listing draws them only up to here.
const MOST_RANKS_DRAWN: usize = 1024;
const MOST_RANKS_ROUTED: usize = 2048;
const LONGEST_DELAY: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct Item {
    pub name: Option<String>,
    /// As in `step 2.1`.
    pub place: String,
    /// Every rank, if there is no list.
    pub ranks: Option<RankList>,
    pub action: Action,
}

#[derive(Debug)]
pub enum Action {
    Call(Box<Call>),
    /// With the number of times that it runs in a row.
    Multiply(Matmul, usize),
    /// In nanoseconds.
    Delay(u64),
    /// For the oldest background collective of this name, or for `all`.
    Wait(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Multiply {
    matmul: [usize; 3],
    dtype: Option<MatmulType>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Delay {
    delay: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wait {
    wait: String,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    collective: Collective,
    size: Option<Value>,
    dtype: Option<DType>,
    op: Option<ReduceOp>,
    root: Option<usize>,
    placement: Option<Placement>,
    group_size: Option<usize>,
    group_stride: Option<usize>,
    /// The senders of a sendrecv, and in the same order their receivers.
    from: Option<RankList>,
    to: Option<RankList>,
    #[serde(default)]
    pub background: bool,
    #[serde(default)]
    pub stream: usize,
    skew: Option<f64>,
    seed: Option<u64>,
    /// Embedding tables, dealt to the ranks in blocks. Each sends `size` to every rank.
    tables: Option<usize>,
    /// Routes tokens to experts. Every rank then dispatches `size`.
    expert_skew: Option<f64>,
    experts: Option<usize>,
    top_k: Option<usize>,
    token_size: Option<Value>,
    /// A row of counts for each sender, in tokens or else in elements.
    splits: Option<Vec<Vec<usize>>>,
    /// Sends an all_to_allv's shares the other way.
    #[serde(default)]
    reverse: bool,
}

impl Item {
    pub fn parse(mut table: toml::Table, place: &str) -> Result<Self, String> {
        let name = match table.remove("name") {
            Some(Value::String(name)) if name != "all" => Some(name),
            Some(_) => return Err("`name` must be text, and not \"all\"".to_owned()),
            None => None,
        };
        let describe = |error: toml::de::Error| error.to_string().trim().replace('\n', " ");
        let mut ranks: Option<RankList> =
            table.remove("ranks").map(Value::try_into).transpose().map_err(describe)?;
        let action = if table.contains_key("collective") {
            let call: Call = table.try_into().map_err(describe)?;
            call.check()?;
            if let (Some(from), Some(to)) = (&call.from, &call.to) {
                if ranks.is_some() || call.group_size.or(call.group_stride).is_some() {
                    return Err("`from` and `to` name all the ranks, so give no `ranks` or group".to_owned());
                }
                ranks = Some(from.and(to));
            }
            Action::Call(Box::new(call))
        } else if table.contains_key("matmul") {
            let Multiply { matmul, dtype } = table.try_into().map_err(describe)?;
            Action::Multiply(checked_matmul(matmul, dtype.unwrap_or(MatmulType::Float32), 1)?, 1)
        } else if table.contains_key("delay") {
            let Delay { delay } = table.try_into().map_err(describe)?;
            let length = humantime::parse_duration(&delay).ok().filter(|&length| length <= LONGEST_DELAY);
            let length = length.ok_or("`delay` must be a time of up to a minute, such as \"250us\"")?;
            Action::Delay(length.as_nanos() as u64)
        } else if table.contains_key("wait") {
            Action::Wait(table.try_into::<Wait>().map_err(describe)?.wait)
        } else {
            return Err("give `collective`, `matmul`, `delay` or `wait`, or a group as a list named `step`"
                .to_owned());
        };
        Ok(Self { name, place: place.to_owned(), ranks, action })
    }
}

impl Call {
    /// All that can be checked before the number of ranks is known.
    fn check(&self) -> Result<(), String> {
        let collective = self.collective;
        let is_uneven = collective == Collective::AllToAllV;
        let idle_keys = [
            ("size", self.size.is_some() && !collective.has_data()),
            ("op", self.op.is_some() && !collective.reduces()),
            ("root", self.root.is_some() && !collective.has_root()),
            ("from", self.from.is_some() && collective != Collective::SendRecv),
            ("skew", self.skew.is_some() && !is_uneven),
            ("seed", self.seed.is_some() && !is_uneven),
            ("tables", self.tables.is_some() && !is_uneven),
            ("expert_skew", self.expert_skew.is_some() && !is_uneven),
            ("splits", self.splits.is_some() && !is_uneven),
            ("reverse", self.reverse && !is_uneven),
        ];
        if let Some((key, _)) = idle_keys.iter().find(|(_, is_idle)| *is_idle) {
            return Err(format!("`{key}` does not apply to {collective}"));
        }
        let is_routed = self.expert_skew.is_some();
        let ways = [self.tables.is_some(), self.skew.is_some(), is_routed, self.splits.is_some()];
        let is_many = |count: Option<usize>| count.is_some_and(|count| !(1..=MOST_EXPERTS).contains(&count));
        let problems = [
            (
                self.tables.is_some() && (self.skew.is_some() || self.seed.is_some()),
                "give `tables` or `skew`",
            ),
            (
                ways.iter().filter(|&&is_given| is_given).count() > 1,
                "give one of `tables`, `skew`, `expert_skew` and `splits`",
            ),
            (
                self.splits.is_some() && (self.size.is_some() || self.seed.is_some()),
                "`splits` takes no `size` or `seed`",
            ),
            (!is_routed && self.experts.or(self.top_k).is_some(), "`experts` and `top_k` need `expert_skew`"),
            (
                !is_routed && self.splits.is_none() && self.token_size.is_some(),
                "`token_size` needs `expert_skew` or `splits`",
            ),
            (
                self.expert_skew.is_some_and(|skew| !(1.0..).contains(&skew)),
                "`expert_skew` must be at least 1",
            ),
            (is_many(self.experts) || is_many(self.top_k), "`experts` and `top_k` must be from 1 to 1048576"),
            (collective == Collective::Stream, "stream is a test of `run`; use sendrecv with `repeat`"),
            (self.skew.is_some_and(|skew| !(0.0..=1.0).contains(&skew)), "`skew` must be from 0 to 1"),
            (
                self.tables.is_some_and(|tables| !(1..=MOST_TABLES).contains(&tables)),
                "give 1 to 100000 `tables`",
            ),
            (
                self.from.as_ref().map(RankList::len) != self.to.as_ref().map(RankList::len),
                "`from` and `to` must list equally many ranks",
            ),
            (self.stream >= STREAMS, "`stream` must be from 0 to 7"),
            (
                [self.group_size, self.group_stride].contains(&Some(0)),
                "a group's size or stride must be above 0",
            ),
        ];
        match problems.iter().find(|(is_present, _)| *is_present) {
            Some((_, problem)) => Err((*problem).to_owned()),
            None => self.bytes().map(drop),
        }
    }

    fn bytes(&self) -> Result<u64, String> {
        let bytes = match &self.size {
            None if !self.collective.has_data() => 0,
            None if self.splits.is_some() => {
                let sent =
                    |row: &Vec<usize>| row.iter().fold(0usize, |sum, &count| sum.saturating_add(count));
                let most = self.splits.iter().flatten().map(sent).max().unwrap_or(0);
                (most as u64).saturating_mul(self.token_bytes()?.unwrap_or(1))
            }
            None => return Err(format!("{} needs a `size`, such as 4096 or \"64K\"", self.collective)),
            Some(size) => bytes_of(size)?,
        };
        if bytes.saturating_mul(self.tables.unwrap_or(1) as u64) > MOST_ELEMENTS as u64 {
            return Err(format!("the size is above the limit of {} GiB", MOST_ELEMENTS >> 30));
        }
        Ok(bytes)
    }

    fn token_bytes(&self) -> Result<Option<u64>, String> {
        self.token_size.as_ref().map(bytes_of).transpose()
    }

    fn routing(&self) -> Option<Routing> {
        let (top_k, seed) = (self.top_k.unwrap_or(1), self.seed.unwrap_or(0));
        self.expert_skew.map(|skew| Routing { skew, experts: self.experts, top_k, seed })
    }

    pub fn case(&self, members: Option<&RankList>, formed: &mut Formed) -> Result<Case, String> {
        let members = members.filter(|_| self.from.is_none());
        let grouping = formed.grouping(members, self.group_size, self.group_stride)?;
        let ranks = grouping.ranks_per_group(formed.world_size)?;
        let base = Case::new(self.collective, ranks, 0);
        let mut case = Case {
            dtype: self.dtype.unwrap_or(base.dtype),
            op: self.op.unwrap_or(base.op),
            root: self.root.unwrap_or(base.root),
            placement: self.placement.unwrap_or(base.placement),
            grouping,
            stream: self.stream,
            ..base
        };
        if case.root >= ranks {
            return Err(format!("there is no root {} among {ranks} ranks", case.root));
        }
        if let (Some(from), Some(to)) = (&self.from, &self.to) {
            case.pattern = Pattern::Pairs(formed.pairs(from, to)?);
        }
        if self.collective == Collective::AllToAllV {
            let elements = (self.bytes()? as usize / case.dtype.size()).max(1);
            if formed.is_for_listing
                && ranks > MOST_RANKS_DRAWN
                && self.routing().is_none()
                && self.splits.is_none()
            {
                // Even shares as large as the busiest rank's give the same size.
                case.count =
                    self.tables.map_or(elements.div_ceil(ranks), |tables| elements * tables.div_ceil(ranks));
                formed.has_estimates |= self.tables.is_none();
            } else {
                case.pattern = Pattern::Splits(self.splits(ranks, elements, case.dtype, formed)?);
            }
        } else {
            case = case.with_bytes(self.bytes()?);
        }
        case.undefined().map_or(Ok(case), Err)
    }

    fn splits(
        &self,
        ranks: usize,
        elements: usize,
        dtype: DType,
        formed: &mut Formed,
    ) -> Result<Arc<Splits>, String> {
        let width = Routing::width(self.token_bytes()?, dtype)?;
        let directed = |forward: Splits| Arc::new(if self.reverse { forward.reversed() } else { forward });
        Ok(match (self.tables, self.routing(), &self.splits) {
            (Some(tables), ..) => directed(Splits::from_fn(ranks, format!("{tables} tables"), |owner, _| {
                elements * (tables / ranks + usize::from(owner < tables % ranks))
            })),
            (_, Some(_), _) if ranks > MOST_RANKS_ROUTED => {
                return Err(format!("tokens can be routed among {MOST_RANKS_ROUTED} ranks, and not {ranks}"));
            }
            (_, Some(routing), _) => {
                routing.check(ranks)?;
                let visits = (elements / width).max(1);
                let key = (routing.label(), [ranks, visits, width], self.reverse);
                Arc::clone(
                    formed
                        .routed
                        .entry(key)
                        .or_insert_with(|| directed(routing.splits(ranks, visits, width))),
                )
            }
            (.., Some(rows)) if rows.len() != ranks => {
                return Err(format!("`splits` has {} rows, but each group has {ranks} ranks", rows.len()));
            }
            (.., Some(rows)) => {
                let tokens = Splits::of_rows(rows)?;
                directed(Splits::matrix(ranks, |from, to| tokens.count(from, to) * width))
            }
            _ => {
                let (skew, seed) = (self.skew.unwrap_or(0.5), self.seed.unwrap_or(0));
                directed(Splits::skewed(ranks, elements, skew, seed, format!("skew {skew} seed {seed}")))
            }
        })
    }
}

fn bytes_of(size: &Value) -> Result<u64, String> {
    parse_bytes(&size.as_str().map_or_else(|| size.to_string(), str::to_owned))
}
