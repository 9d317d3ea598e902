//! From lists of settings to the cases of a world of known size.

use std::collections::HashSet;
use std::sync::Arc;

use super::file::NamedSizes;
use super::settings::{Placements, Settings};
use super::sizes::sizes;
use super::splits::Shares;
use super::values::List;
use crate::backend::BackendKind;
use crate::backend::Tuning;
use crate::measure::Method;
use crate::model::{
    Case, Collective, DType, DeviceKind, Error, Grouping, Pattern, Placement, ReduceOp, Result, Size,
};

const MOST_CASES: usize = 100_000;

/// Everything that a rank needs to know to do its part of a launch.
pub struct Plan {
    pub backends: Vec<(BackendKind, DeviceKind)>,
    pub tuning: Tuning,
    pub method: Method,
    pub cases: Vec<PlannedCase>,
}

#[derive(Clone, Debug)]
pub struct PlannedCase {
    pub case: Case,
    pub size: Size,
}

/// The lists whose combinations are measured.
#[derive(Debug)]
pub struct Selection {
    pub sizes: Vec<(Collective, Vec<Size>)>,
    pub dtypes: Vec<DType>,
    pub ops: Vec<ReduceOp>,
    pub roots: List<usize>,
    pub placements: Option<Placements>,
    pub grouping: Grouping,
    pub shares: Shares,
    pub sources: Option<Vec<usize>>,
    pub destinations: Option<Vec<usize>>,
}

impl Selection {
    pub fn new(settings: &Settings, named: &NamedSizes) -> Result<Self> {
        let collectives = match (&settings.pt2pt, &settings.collective) {
            (Some(_), _) => vec![Collective::PingPong],
            (None, Some(list)) => list.or_all(Collective::ALL),
            (None, None) => vec![Collective::AllToAll],
        };
        let needs = |flag: &str, given: bool, user: fn(&Collective) -> bool, users: &str| {
            let is_idle = given && !collectives.iter().any(user);
            if is_idle {
                Err(Error::usage(format!("{flag} applies only to {users}; see --collective")))
            } else {
                Ok(())
            }
        };
        use Collective::{AllToAllV, Incast, Multicast, PingPong, SendRecv};
        needs("--splits", settings.splits.is_some(), |&each| each == AllToAllV, "all_to_allv")?;
        needs("--skew", settings.skew.is_some(), |&each| each == AllToAllV, "all_to_allv")?;
        let (sources, destinations) = (settings.src_ranks.clone(), settings.dst_ranks.clone());
        needs(
            "--src-ranks",
            sources.is_some(),
            |each| matches!(each, Incast | PingPong | SendRecv),
            "incast, pingpong and sendrecv",
        )?;
        needs(
            "--dst-ranks",
            destinations.is_some(),
            |each| matches!(each, Multicast | PingPong | SendRecv),
            "multicast, pingpong and sendrecv",
        )?;

        let sizes =
            collectives.iter().map(|&collective| Ok((collective, sizes(collective, settings, named)?)));
        Ok(Self {
            sizes: sizes.collect::<Result<_>>()?,
            dtypes: settings.dtype.as_ref().map_or(vec![DType::Float32], |list| list.or_all(DType::ALL)),
            ops: settings.op.as_ref().map_or(vec![ReduceOp::Sum], |list| list.or_all(ReduceOp::ALL)),
            roots: settings.root.clone().unwrap_or(List::Of(vec![0])),
            placements: settings.placement,
            grouping: match (settings.group_size, settings.group_stride) {
                (Some(size), _) => Grouping::Size(size),
                (_, Some(stride @ 2..)) => Grouping::Stride(stride),
                _ => Grouping::World,
            },
            shares: match &settings.splits {
                Some(path) => Shares::load(path)?,
                None => {
                    Shares::Skewed { skew: settings.skew.unwrap_or(0.5), seed: settings.seed.unwrap_or(0) }
                }
            },
            sources: sources.map(|ranks| ranks.0),
            destinations: destinations.map(|ranks| ranks.0),
        })
    }

    /// Whether there can be more than one case, whatever the world size.
    pub fn is_several(&self) -> bool {
        let [(collective, sizes)] = &self.sizes[..] else { return true };
        sizes.len() > 1 || self.variants(*collective, &self.roots.or_all(&[0, 1])).len() > 1
    }

    /// A setting that a collective ignores does not multiply its cases.
    fn variants(&self, collective: Collective, roots: &[usize]) -> Vec<(DType, ReduceOp, usize, Placement)> {
        let is_barrier = collective == Collective::Barrier;
        let dtypes = if is_barrier { &[DType::Float32] } else { &self.dtypes[..] };
        let ops = if collective.reduces() { &self.ops[..] } else { &[ReduceOp::Sum] };
        let pairs_replace_root = collective == Collective::PingPong && self.sources.is_some();
        let roots = if collective.has_root() && !pairs_replace_root { roots } else { &[0] };
        let placements = match self.placements.filter(|_| !is_barrier) {
            None => vec![collective.default_placement()],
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
    pub fn cases(&self, world_size: usize) -> Result<Vec<PlannedCase>> {
        let ranks = self.grouping.ranks_per_group(world_size).map_err(Error::usage)?;
        let roots = self.roots.or_all(&(0..ranks).collect::<Vec<_>>());
        let named_ranks = [Some(&roots), self.sources.as_ref(), self.destinations.as_ref()];
        if let Some(rank) = named_ranks.into_iter().flatten().flatten().find(|&&rank| rank >= ranks) {
            return Err(Error::usage(format!(
                "there is no rank {rank} among {ranks}; check --root, --src-ranks and --dst-ranks"
            )));
        }
        let (mut cases, mut seen) = (Vec::new(), HashSet::new());
        for (collective, sizes) in &self.sizes {
            for (dtype, op, root, placement) in self.variants(*collective, &roots) {
                let base = Case {
                    dtype,
                    op,
                    root,
                    placement,
                    grouping: self.grouping,
                    ..Case::new(*collective, ranks, 0)
                };
                for size in sizes {
                    let pattern = self.pattern(&base, size)?;
                    let mut planned = PlannedCase {
                        case: Case { pattern, ..base.clone() }.with_bytes(size.bytes),
                        size: size.clone(),
                    };
                    if let Pattern::Splits(_) = planned.case.pattern {
                        // The splits hold the counts.
                        planned.case.count = 0;
                        if let Shares::Matrix { .. } = self.shares {
                            planned.size = Size::of(*collective, planned.case.bytes());
                        }
                    }
                    cases.extend(seen.insert(planned.case.clone()).then_some(planned));
                }
                if cases.len() > MOST_CASES {
                    return Err(Error::usage(format!(
                        "these lists make over {MOST_CASES} cases; shorten them"
                    )));
                }
            }
        }
        Ok(cases)
    }

    fn pattern(&self, case: &Case, size: &Size) -> Result<Pattern> {
        let root = case.root;
        let pairs: Vec<_> = match (case.collective, &self.sources, &self.destinations) {
            (Collective::AllToAllV, ..) => {
                let splits = self.shares.splits(case.ranks, size.bytes as usize / case.dtype.size())?;
                return Ok(Pattern::Splits(Arc::new(splits)));
            }
            (Collective::Incast, Some(sources), _) => sources.iter().map(|&from| (from, root)).collect(),
            (Collective::Multicast, _, Some(destinations)) => {
                destinations.iter().map(|&to| (root, to)).collect()
            }
            (Collective::PingPong | Collective::SendRecv, None, None) => return Ok(Pattern::Standard),
            (Collective::PingPong | Collective::SendRecv, sources, destinations) => {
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
        Ok(Pattern::Pairs(pairs.into()))
    }
}
