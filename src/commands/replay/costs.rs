//! Gives each call of a listing its place on the hosts and its time.

use std::collections::HashMap;
use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use serde::{Deserialize, Serialize};

use super::gaps;
use crate::experiment::step::{Script, longest_chain};
use crate::io::text;
use crate::job::launcher::MOST_RANKS;
use crate::model::{
    Basis, Case, Collective, Error, Estimate, Listing, Pattern, Result, Spread, parse_bytes, parse_link_rate,
};
use crate::results::analysis::estimate::Measurements;

/// The doubt about the time of uneven shares, which comes from even ones that load the busiest link as much.
const UNEVEN: [f64; 2] = [0.8, 1.5];
/// Linux lets a socket's buffer grow to this by default.
const SOCKET_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "The cost of a listed step")]
pub struct CostFlags {
    /// Give each call its time from this cluster's reports or nccl-tests logs
    #[arg(long, value_name = "PATH", conflicts_with = "link_rate")]
    pub estimate_from: Option<Vec<PathBuf>>,
    /// All that one host can send, such as 400Gbit; gives a lower bound on each call's time
    #[arg(long, value_name = "RATE", value_parser = parse_link_rate)]
    pub link_rate: Option<f64>,
    /// Consecutive ranks that share a host [default: --ranks beside --nodes, else as in the measurements]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=MOST_RANKS as u64))]
    pub ranks_per_host: Option<usize>,
    /// Rule out a model's layout whose weights, gradients and optimizer need more than this on a rank, such as 80G
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    pub gpu_memory: Option<u64>,
}

/// What is known of the cluster.
pub struct Cluster<'a> {
    pub ranks_per_host: Option<usize>,
    pub link_gb_per_s: Option<f64>,
    pub measurements: Option<&'a Measurements<'a>>,
}

struct Cost {
    spread: Spread,
    link_bytes: f64,
    /// There is none without measurements or a link rate.
    estimate: Option<Result<Estimate, String>>,
    /// The call and size that a sweep should measure.
    gap: Option<Case>,
}

impl Cluster<'_> {
    pub fn fill(&self, listing: &mut Listing, script: &Script) -> Result<()> {
        let world_size = listing.world_size;
        let Some(ranks_per_host) = self.ranks_per_host else {
            let unknown =
                || Error::usage("--link-rate needs --ranks-per-host, which says what crosses the links");
            return self.link_gb_per_s.map_or(Ok(()), |_| Err(unknown()));
        };
        listing.ranks_per_host = Some(ranks_per_host);
        let (cases, mut spreads) = (|| script.cases.items.iter().map(|(_, case)| case), HashMap::new());
        let costs = Vec::from_iter(cases().map(|case| {
            let key = (
                case.grouping,
                case.collective.is_point_to_point().then_some((case.collective, case.root, &case.pattern)),
            );
            let spread =
                *spreads.entry(key).or_insert_with(|| case.spread(world_size, |rank| rank / ranks_per_host));
            self.cost(case, spread, world_size, ranks_per_host)
        }));
        let listed = cases().zip(&costs).filter(|(case, _)| case.involves(listing.rank));
        for (row, (_, cost)) in listing.operations.iter_mut().zip(listed) {
            (row.spread, row.host_link_bytes) = (Some(cost.spread), Some(cost.link_bytes.round() as u64));
            row.estimate = cost.estimate.clone().and_then(Result::ok);
        }
        let estimates = || costs.iter().filter_map(|cost| cost.estimate.as_ref());
        listing.not_estimated = text::distinct(estimates().filter_map(|each| each.clone().err()));
        let known = Vec::from_iter(estimates().flatten());
        if known.len() == costs.len() && (self.measurements.is_some() || self.link_gb_per_s.is_some()) {
            let buffered_bytes =
                self.measurements.map_or(u64::MAX, |each| if each.is_on_sockets { SOCKET_BYTES } else { 0 });
            let chain = |time: fn(&Estimate) -> f64| {
                longest_chain(
                    script,
                    world_size,
                    &Vec::from_iter(known.iter().map(|each| time(each))),
                    buffered_bytes,
                )
            };
            let [low, us, high] =
                [chain(|each| each.range_us[0]), chain(|each| each.us), chain(|each| each.range_us[1])];
            listing.basis = known.iter().map(|each| each.basis).max();
            listing.estimated_comm_us = Some(us);
            listing.estimated_comm_range_us = Some([low, high]).filter(|_| self.link_gb_per_s.is_none());
        }
        if let Some(measurements) = self.measurements {
            let largest = cases().map(Case::bytes).max().unwrap_or(0);
            let is_doubtful = |(case, cost): &(&Case, &Cost)| {
                case.bytes() >= largest / 100
                    && matches!(cost.estimate, Some(Ok(each)) if each.is_of_other_type)
            };
            let types = text::distinct(cases().zip(&costs).filter(is_doubtful).map(|(case, _)| case.dtype));
            let types = (!types.is_empty())
                .then(|| format!("reductions of {} have the times of another type", text::list(types)));
            listing.warnings.extend(measurements.notes.iter().cloned().chain(types));
        }
        listing.gaps = costs.into_iter().filter_map(|cost| cost.gap).collect();
        Ok(())
    }

    fn cost(&self, case: &Case, spread: Spread, world_size: usize, ranks_per_host: usize) -> Cost {
        let link_bytes = case.host_link_bytes(world_size, ranks_per_host);
        let mut even = case.clone();
        if case.collective == Collective::AllToAllV {
            even = Case { collective: Collective::AllToAll, pattern: Pattern::Standard, ..even }
                .with_bytes(case.bytes());
            if spread.hosts > 1 {
                let scale = link_bytes / even.host_link_bytes(world_size, ranks_per_host);
                even = even.clone().with_bytes((even.bytes() as f64 * scale) as u64);
            }
        }
        let bytes = gaps::size(&even) as f64;
        let exactly = |us: f64, basis| Ok(Estimate { us, range_us: [us; 2], basis, is_of_other_type: false });
        let measured = self.measurements.map(|measurements| match case.ranks {
            1 => exactly(0.0, Basis::Measured),
            _ => measurements.estimate(&even, bytes, spread),
        });
        // Where each rank has a link of its own, it is the busiest rank that counts and not its host.
        let by_rank = gaps::size(case) as f64 / bytes.max(1.0);
        let is_uneven =
            case.load().is_some_and(|load| load.busiest_over_mean > 1.01 || (by_rank - 1.0).abs() > 0.1);
        let doubt = [UNEVEN[0] * by_rank.min(1.0), UNEVEN[1] * by_rank.max(1.0)];
        let measured =
            measured.map(|found| found.map(|each| if is_uneven { each.widened(doubt) } else { each }));
        let bound = self.link_gb_per_s.map(|rate| exactly(link_bytes / rate / 1e3, Basis::LowerBound));
        let is_swept = |measurements: &Measurements| {
            let found = measurements.estimate(&even, bytes, gaps::swept_spread(&even, ranks_per_host));
            found.is_ok_and(|each| each.basis <= Basis::Interpolated)
        };
        let is_good = matches!(measured, Some(Ok(each)) if each.basis <= Basis::Interpolated);
        let is_gap = case.ranks > 1 && !is_good && !self.measurements.is_some_and(is_swept);
        Cost { spread, link_bytes, estimate: measured.or(bound), gap: is_gap.then_some(even) }
    }
}
