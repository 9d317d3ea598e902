//! Gives each call of a listing its place on the hosts and its time.

use std::collections::HashMap;
use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use serde::{Deserialize, Serialize};

use crate::experiment::step::{Script, longest_chain};
use crate::io::text;
use crate::job::launcher::MOST_RANKS;
use crate::model::{
    Basis, Case, Collective, Error, Estimate, Listing, Pattern, Result, Spread, parse_bytes, parse_link_rate,
};
use crate::results::analysis::estimate::Measurements;

/// The doubt about the time of uneven shares, which comes from even ones that load the busiest link as much.
const UNEVEN: [f64; 2] = [0.8, 1.5];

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
        let Some(ranks_per_host) =
            self.ranks_per_host.or(self.measurements.and_then(|each| each.ranks_per_host))
        else {
            let unknown =
                || Error::usage("--link-rate needs --ranks-per-host, which says what crosses the links");
            return self.link_gb_per_s.map_or(Ok(()), |_| Err(unknown()));
        };
        listing.ranks_per_host = Some(ranks_per_host);
        let (cases, mut spreads) = (|| script.cases.items.iter().map(|(_, case)| case), HashMap::new());
        let costs = Vec::from_iter(cases().map(|case| {
            let key = (
                case.grouping,
                case.collective.is_point_to_point().then(|| (case.collective, case.root, &case.pattern)),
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
            let times =
                Vec::from_iter(known.iter().map(|each| [each.range_us[0], each.us, each.range_us[1]]));
            let [low, us, high] = longest_chain(script, world_size, &times);
            listing.basis = known.iter().map(|each| each.basis).max();
            listing.estimated_comm_us = Some(us);
            listing.estimated_comm_range_us = Some([low, high]).filter(|_| self.link_gb_per_s.is_none());
        }
        listing.gaps = costs.into_iter().filter_map(|cost| cost.gap).collect();
        if let Some(measurements) = self.measurements {
            let is_large = |case: &&Case| cases().all(|other| other.bytes() / 100 <= case.bytes());
            let types =
                cases().filter(|case| measurements.lacks_type(case)).filter(is_large).map(|case| case.dtype);
            let types = Some(text::distinct(types))
                .filter(|types| !types.is_empty() && listing.not_estimated.is_empty());
            let types = types
                .map(|types| format!("reductions of {} have the times of another type", text::list(types)));
            listing.warnings.extend(measurements.notes.iter().cloned().chain(types));
        }
        Ok(())
    }

    fn cost(&self, case: &Case, spread: Spread, world_size: usize, ranks_per_host: usize) -> Cost {
        let link_bytes = case.host_link_bytes(world_size, ranks_per_host);
        let mut plain = Case { pattern: Pattern::Standard, ..case.clone() };
        if case.collective == Collective::AllToAllV {
            plain = Case { collective: Collective::AllToAll, ..plain }.with_bytes(case.bytes());
            if spread.hosts > 1 {
                let scale = link_bytes / plain.host_link_bytes(world_size, ranks_per_host);
                plain = plain.clone().with_bytes((plain.bytes() as f64 * scale) as u64);
            }
        }
        let bytes =
            if case.collective.is_point_to_point() { case.share_bytes() as u64 } else { plain.bytes() };
        let exactly = |us: f64, basis| Ok(Estimate { us, range_us: [us; 2], basis });
        let measured = self.measurements.map(|measurements| match case.ranks {
            1 => exactly(0.0, Basis::Measured),
            _ => measurements.estimate(&plain, bytes as f64, spread),
        });
        let is_gap = case.ranks > 1
            && !matches!(measured, Some(Ok(Estimate { basis: Basis::Measured | Basis::Interpolated, .. })));
        let is_uneven = case.load().is_some_and(|load| load.busiest_over_mean > 1.01);
        let measured =
            measured.map(|found| found.map(|each| if is_uneven { each.widened(UNEVEN) } else { each }));
        let bound = self.link_gb_per_s.map(|rate| exactly(link_bytes / rate / 1e3, Basis::LowerBound));
        let gap = if case.collective.is_point_to_point() { case.clone() } else { plain };
        Cost { spread, link_bytes, estimate: measured.or(bound), gap: is_gap.then_some(gap) }
    }
}
