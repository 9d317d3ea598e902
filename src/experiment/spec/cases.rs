//! From lists of settings to the cases of a world of known size.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::Serialize;

use super::Settings;
use super::file::NamedSizes;
use super::sizes::{raised_as_in_param, sizes};
use super::splits::Shares;
use super::sweep::{Placements, SweepSettings};
use super::values::List;
use crate::io::text;
use crate::model::{
    Case, Collective, DType, Error, Grouping, Like, Pattern, Placement, ReduceOp, Result, Routing, Size,
};

const MOST_CASES: usize = 100_000;
/// NCCL is much slower on shares that are no multiple of this, so a share that has to be rounded is rounded to it.
const GPU_ALIGNMENT: usize = 16;
/// A smaller share would lose too much of itself.
const LEAST_ALIGNED_SHARE: usize = 4096;

/// The lists whose combinations are measured.
#[derive(Debug, Serialize)]
pub struct Selection {
    collective: Vec<Collective>,
    size: IndexMap<Collective, Vec<Size>>,
    /// It is absent where `--like` chooses the type of each collective.
    dtype: Option<Vec<DType>>,
    op: Vec<ReduceOp>,
    root: List<usize>,
    placement: Option<Placements>,
    /// A single one is saved as text, and several as a list.
    #[serde(serialize_with = "one_or_list")]
    group: Vec<Grouping>,
    /// It is absent unless all_to_allv is among the collectives.
    splits: Option<Shares>,
    src_ranks: Option<Vec<usize>>,
    dst_ranks: Option<Vec<usize>>,
    /// It is absent unless stream is among the collectives.
    #[serde(skip_serializing_if = "Option::is_none")]
    window: Option<usize>,
    /// Whether a stream is PARAM's: from rank 0 to rank 1 by default, and then both ways too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pt2pt_stream: bool,
    /// The counts of `--i` or `--o`, whose sum replaces the sizes.
    #[serde(skip_serializing_if = "Option::is_none")]
    split_counts: Option<Vec<usize>>,
    /// The method saves this, and the backends' devices say the next.
    #[serde(skip)]
    like: Option<Like>,
    #[serde(skip)]
    on_gpu: bool,
    /// Kept under `--like param`, whose sweep depends on the type and the ranks.
    #[serde(skip)]
    param_sweep: Option<SweepSettings>,
}

fn one_or_list<S: serde::Serializer>(groups: &[Grouping], serializer: S) -> Result<S::Ok, S::Error> {
    if let [only] = groups { only.serialize(serializer) } else { groups.serialize(serializer) }
}

impl Selection {
    /// Every size that was asked for, with its collective.
    pub fn sizes(&self) -> Vec<(Collective, u64)> {
        self.size
            .iter()
            .flat_map(|(&collective, sizes)| sizes.iter().map(move |size| (collective, size.bytes)))
            .collect()
    }

    pub fn new(
        Settings { sweep: settings, param, .. }: &Settings,
        named: &NamedSizes,
        on_gpu: bool,
    ) -> Result<Self> {
        let collectives = settings.collectives();
        let needs = |flag: &str, given: bool, user: fn(&Collective) -> bool, users: &str| {
            let is_idle = given && !collectives.iter().any(user);
            if is_idle {
                Err(Error::usage(format!("{flag} applies only to {users}; see --collective")))
            } else {
                Ok(())
            }
        };
        use Collective::{AllToAllV, Incast, Multicast, PingPong, SendRecv, Stream};
        needs("--splits", settings.splits.is_some(), |&each| each == AllToAllV, "all_to_allv")?;
        needs("--skew", settings.skew.is_some(), |&each| each == AllToAllV, "all_to_allv")?;
        needs("--expert-skew", settings.expert_skew.is_some(), |&each| each == AllToAllV, "all_to_allv")?;
        let (listed, split_counts) = Shares::of_lists(param, &collectives)?.unzip();
        needs(
            "--i or --o",
            listed.is_some(),
            |each| matches!(each, AllToAllV | Collective::AllGather | Collective::ReduceScatter),
            "all_to_allv, all_gather_v and reduce_scatter_v",
        )?;
        let (sources, destinations) = (settings.src_ranks.clone(), settings.dst_ranks.clone());
        needs(
            "--src-ranks",
            sources.is_some(),
            |each| matches!(each, Incast | PingPong | SendRecv | Stream),
            "incast, pingpong, sendrecv and stream",
        )?;
        needs(
            "--dst-ranks",
            destinations.is_some(),
            |each| matches!(each, Multicast | PingPong | SendRecv | Stream),
            "multicast, pingpong, sendrecv and stream",
        )?;

        // The counts give the size, once the type is known.
        let sizes_of =
            |each| if listed.is_some() { Ok(vec![Size::of(each, 0)]) } else { sizes(each, settings, named) };
        let size = collectives.iter().map(|&each| Ok((each, sizes_of(each)?))).collect::<Result<_>>()?;
        let (experts, top_k, seed) = (settings.experts, settings.top_k(), settings.seed());
        let skewed = match settings.expert_skew {
            Some(skew) => Shares::Routed {
                routing: Routing { skew, experts, top_k, seed },
                token_bytes: settings.token_size,
            },
            None => Shares::Skewed { skew: settings.skew(), seed },
        };
        let shares = settings.splits.as_deref().map_or(Ok(listed.unwrap_or(skewed)), Shares::load)?;
        Ok(Self {
            size,
            param_sweep: (settings.like == Some(Like::Param) && split_counts.is_none())
                .then(|| settings.clone()),
            split_counts,
            pt2pt_stream: settings.pt2pt.is_some() && collectives.contains(&Stream),
            dtype: (settings.like.is_none() || settings.dtype.is_some())
                .then(|| settings.dtype().or_all(DType::ALL)),
            like: settings.like,
            on_gpu,
            op: settings.op().or_all(ReduceOp::ALL),
            root: settings.root(),
            placement: settings.placement,
            group: match (settings.group_size, settings.group_stride) {
                (Some(size), _) => vec![Grouping::Size(size)],
                (_, Some(stride @ 2..)) => vec![Grouping::Stride(stride)],
                _ => settings.groups.clone().unwrap_or(vec![Grouping::World]),
            },
            splits: collectives.contains(&AllToAllV).then_some(shares),
            src_ranks: sources.map(|ranks| ranks.0),
            dst_ranks: destinations.map(|ranks| ranks.0),
            window: collectives
                .contains(&Stream)
                .then(|| settings.window.or(settings.like.map(Like::window)).unwrap_or(settings.window())),
            collective: collectives,
        })
    }

    /// Whether there can be more than one case, whatever the world size.
    pub fn is_several(&self) -> bool {
        let ([collective], [_]) = (&self.collective[..], &self.group[..]) else { return true };
        self.size[collective].len() > 1 || self.variants(*collective, &self.root.or_all(&[0, 1])).len() > 1
    }

    /// A setting that a collective ignores does not multiply its cases.
    fn variants(&self, collective: Collective, roots: &[usize]) -> Vec<(DType, ReduceOp, usize, Placement)> {
        let is_barrier = collective == Collective::Barrier;
        let usual = [self.like.map_or(DType::Float32, |like| like.dtype(collective))];
        let dtypes = if is_barrier { &[DType::Float32] } else { self.dtype.as_deref().unwrap_or(&usual) };
        let ops = if collective.reduces() { &self.op[..] } else { &[ReduceOp::Sum] };
        let pairs_replace_root = collective == Collective::PingPong && self.src_ranks.is_some();
        let roots = if collective.has_root() && !pairs_replace_root { roots } else { &[0] };
        let placements = match self.placement.filter(|_| !is_barrier) {
            None => vec![self.like.map_or(collective.default_placement(), |like| like.placement(collective))],
            Some(Placements::In) => vec![Placement::In],
            Some(Placements::Out) => vec![Placement::Out],
            Some(Placements::Both) => vec![Placement::Out, Placement::In],
        };
        let mut variants = Vec::new();
        for &dtype in dtypes {
            for &op in ops {
                for &root in roots {
                    variants.extend(placements.iter().map(|&placement| (dtype, op, root, placement)));
                }
            }
        }
        variants
    }

    /// Sizes that round to the same case are measured once.
    pub fn cases(&self, world_size: usize) -> Result<Vec<(Case, Size)>> {
        let groupings = self.group.iter().map(|group| group.simplest(world_size).map_err(Error::usage));
        let mut cases = Vec::new();
        for grouping in text::distinct(groupings.collect::<Result<Vec<_>>>()?) {
            self.add_cases(
                grouping,
                grouping.ranks_per_group(world_size).map_err(Error::usage)?,
                &mut cases,
            )?;
        }
        Ok(cases)
    }

    fn add_cases(&self, grouping: Grouping, ranks: usize, cases: &mut Vec<(Case, Size)>) -> Result<()> {
        let roots = self.root.or_all(&(0..ranks).collect::<Vec<_>>());
        let named_ranks = [Some(&roots), self.src_ranks.as_ref(), self.dst_ranks.as_ref()];
        if let Some(rank) = named_ranks.into_iter().flatten().flatten().find(|&&rank| rank >= ranks) {
            return Err(Error::usage(format!(
                "there is no rank {rank} among {ranks}; check --root, --src-ranks and --dst-ranks"
            )));
        }
        if let Some(counts) = self.split_counts.as_ref().map(Vec::len).filter(|&counts| counts != ranks) {
            return Err(Error::usage(format!(
                "--i or --o has {counts} counts; give one for each of the {ranks} ranks"
            )));
        }
        let split_elements = self.split_counts.as_ref().map(|counts| counts.iter().sum::<usize>());
        let mut seen = HashSet::new();
        for (collective, sizes) in &self.size {
            for (dtype, op, root, placement) in self.variants(*collective, &roots) {
                let window = self.window.filter(|_| *collective == Collective::Stream).unwrap_or(1);
                let base =
                    Case { dtype, op, root, placement, grouping, window, ..Case::new(*collective, ranks, 0) };
                let raised = self.param_sweep.as_ref().map(|settings| raised_as_in_param(settings, &base));
                let raised = raised.transpose()?.flatten();
                for size in raised.as_ref().unwrap_or(sizes) {
                    let of_counts =
                        split_elements.map(|count| Size::of(*collective, (count * dtype.size()) as u64));
                    let size = of_counts.as_ref().unwrap_or(size);
                    let pattern = self.pattern(&base, size)?;
                    let (mut case, mut size) =
                        (Case { pattern, ..base.clone() }.with_bytes(size.bytes), size.clone());
                    if self.on_gpu
                        && collective.divides_size()
                        && case.bytes() != size.bytes
                        && case.share_bytes() >= LEAST_ALIGNED_SHARE
                    {
                        case.count -= case.count % (GPU_ALIGNMENT / dtype.size());
                    }
                    if let Pattern::Splits(_) = case.pattern {
                        // The splits hold the counts.
                        case.count = 0;
                        if let Some(Shares::Matrix(_)) = self.splits {
                            size = Size::of(*collective, case.bytes());
                        }
                    }
                    let reply = (self.pt2pt_stream && *collective == Collective::Stream && ranks > 1)
                        .then(|| both_ways(&case));
                    for case in [case].into_iter().chain(reply) {
                        cases.extend(seen.insert(case.clone()).then(|| (case, size.clone())));
                    }
                }
                if cases.len() > MOST_CASES {
                    return Err(Error::usage(format!(
                        "these lists make over {MOST_CASES} cases; shorten them"
                    )));
                }
            }
        }
        Ok(())
    }

    fn pattern(&self, case: &Case, size: &Size) -> Result<Pattern> {
        if let (Collective::AllToAllV, Some(shares)) = (case.collective, &self.splits) {
            return Ok(Pattern::Splits(Arc::new(shares.splits(case.ranks, size.bytes, case.dtype)?)));
        }
        let root = case.root;
        let pairs: Vec<_> = match (case.collective, &self.src_ranks, &self.dst_ranks) {
            (Collective::Incast, Some(sources), _) => sources.iter().map(|&from| (from, root)).collect(),
            (Collective::Multicast, _, Some(destinations)) => {
                destinations.iter().map(|&to| (root, to)).collect()
            }
            (Collective::Stream, None, None) if self.pt2pt_stream && case.ranks > 1 => vec![(0, 1)],
            (Collective::PingPong | Collective::SendRecv | Collective::Stream, None, None) => {
                return Ok(Pattern::Standard);
            }
            (Collective::PingPong | Collective::SendRecv | Collective::Stream, sources, destinations) => {
                match (sources, destinations) {
                    (Some(sources), Some(destinations)) if sources.len() == destinations.len() => {
                        sources.iter().copied().zip(destinations.iter().copied()).collect()
                    }
                    _ => {
                        return Err(Error::usage(format!(
                            "{} needs as many --src-ranks as --dst-ranks",
                            case.collective
                        )));
                    }
                }
            }
            _ => return Ok(Pattern::Standard),
        };
        // As in PARAM, the root is left out of its own list.
        let has_hub = matches!(case.collective, Collective::Incast | Collective::Multicast);
        let pairs: Vec<_> = pairs.into_iter().filter(|&(from, to)| !has_hub || from != to).collect();
        let (sources, destinations): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
        let repeats = |ranks: &[usize]| ranks.iter().collect::<HashSet<_>>().len() < ranks.len();
        let clash = match case.collective {
            Collective::Incast => repeats(&sources),
            Collective::Multicast => repeats(&destinations),
            Collective::PingPong => repeats(&[sources, destinations].concat()),
            _ => repeats(&sources) || repeats(&destinations) || pairs.iter().any(|(from, to)| from == to),
        };
        if clash {
            return Err(Error::usage(format!(
                "--src-ranks and --dst-ranks name a rank twice for {}",
                case.collective
            )));
        }
        // A stream's usual pairs have one key, whether or not they are spelled out.
        let is_usual = case.collective == Collective::Stream && pairs == case.pairs();
        Ok(if is_usual { Pattern::Standard } else { Pattern::Pairs(pairs.into()) })
    }
}

fn both_ways(case: &Case) -> Case {
    let pairs = case.pairs();
    let all = pairs.iter().copied().chain(pairs.iter().map(|&(from, to)| (to, from)));
    Case { pattern: Pattern::Pairs(all.collect()), ..case.clone() }
}
