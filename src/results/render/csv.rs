//! One row per result and one column per field, for CSV. The columns never depend on the data.

use Field::{Number, Text};
use itertools::Itertools;

use super::grid::Grid;
use super::report::Figure;
use crate::io::text::{distinct, optional};
use crate::io::time;
use crate::model::{CaseResult, Report};
use crate::results::analysis::setup;

enum Field {
    Text(fn(&Report, &CaseResult) -> String),
    Number(Figure),
}

/// Scripts rely on this order, so a new column goes at the end.
const COLUMNS: &[(&str, Field)] = &[
    ("label", Text(|launch, _| optional(launch.label.as_ref()))),
    ("launch_id", Text(|launch, _| optional(launch.launch_id.as_ref()))),
    ("status", Text(|launch, _| launch.status.to_string())),
    ("world_size", Text(|launch, _| launch.world_size.to_string())),
    ("backend", Text(|_, r| r.backend.clone())),
    ("collective", Text(|_, r| r.collective.to_string())),
    ("dtype", Text(|_, r| optional(r.dtype))),
    ("op", Text(|_, r| optional(r.op))),
    ("placement", Text(|_, r| optional(r.placement))),
    ("buffers", Text(|_, r| optional(r.buffers))),
    ("timing", Text(|_, r| optional(r.timing))),
    ("mode", Text(|_, r| r.mode.to_string())),
    ("device", Text(|_, r| optional(r.device))),
    ("root", Text(|_, r| optional(r.root))),
    ("group", Text(|_, r| optional(r.group.as_ref()))),
    ("pattern", Text(|_, r| optional(r.pattern.as_ref()))),
    ("size_name", Text(|_, r| r.size_name.clone())),
    ("mm_dtype", Text(|_, r| optional(r.compute.as_ref().and_then(|compute| compute.mm_dtype)))),
    ("algorithm", Text(|_, r| optional(r.algorithm.as_ref()))),
    ("implementation", Text(|_, r| optional(r.implementation.as_ref()))),
    ("clock", Text(|_, r| optional(r.clock))),
    ("cuda_graph", Text(|_, r| r.cuda_graph.to_string())),
    ("wire_dtype", Text(|_, r| optional(r.wire_dtype.as_ref()))),
    ("validated", Text(|_, r| r.validated.to_string())),
    ("requested_bytes", Number(|r| Some(r.requested_bytes as f64))),
    ("bytes", Number(|r| Some(r.bytes as f64))),
    ("iterations", Number(|r| Some(r.iterations? as f64))),
    ("min_us", Number(|r| r.latency_us.min)),
    ("p50_us", Number(|r| r.latency_us.p50)),
    ("p75_us", Number(|r| r.latency_us.p75)),
    ("p95_us", Number(|r| r.latency_us.p95)),
    ("p99_us", Number(|r| r.latency_us.p99)),
    ("max_us", Number(|r| r.latency_us.max)),
    ("mean_us", Number(|r| r.latency_us.mean)),
    ("algbw_gb_per_s", Number(|r| r.algbw_gb_per_s)),
    ("busbw_gb_per_s", Number(|r| r.busbw_gb_per_s)),
    ("num_compute", Number(|r| Some(r.compute.as_ref()?.num_compute as f64))),
    ("mm_dim", Number(|r| Some(r.compute.as_ref()?.mm_dim as f64))),
    ("compute_us", Number(|r| r.compute.as_ref()?.latency_us.typical())),
    ("gflop_per_s", Number(|r| r.compute.as_ref()?.gflop_per_s)),
    ("communication_alone_us", Number(|r| Some(r.overlap.as_ref()?.communication_alone_us))),
    ("compute_alone_us", Number(|r| Some(r.overlap.as_ref()?.compute_alone_us))),
    ("together_us", Number(|r| Some(r.overlap.as_ref()?.together_us))),
    ("overlap_percent", Number(|r| r.overlap.as_ref()?.overlap_percent)),
    ("step_communication_us", Number(|r| Some(r.step.as_ref()?.communication_us))),
    ("step_exposed_communication_us", Number(|r| Some(r.step.as_ref()?.exposed_communication_us))),
    ("step_compute_us", Number(|r| Some(r.step.as_ref()?.compute_us))),
    ("warnings", Text(|launch, r| launch.warnings.iter().chain(&r.warnings).join("; "))),
    (
        "started_at",
        Text(|launch, _| {
            optional(launch.started_at.clone().or_else(|| time::started(launch).map(time::rfc3339)))
        }),
    ),
    ("hosts", Text(|launch, _| distinct(launch.ranks.iter().map(|rank| rank.host.as_str())).join(" "))),
    ("collbench_version", Text(|launch, _| optional(launch.collbench_version.as_ref()))),
    ("variant", Text(|launch, _| setup::variant(launch))),
    ("pages", Text(|_, r| optional(r.pages))),
    ("disturbed", Text(|_, r| r.disturbed.to_string())),
    ("sustained_busbw_gb_per_s", Number(|r| r.sustained_busbw_gb_per_s)),
    ("window", Number(|r| Some(r.window? as f64))),
    ("messages_per_s", Number(|r| r.messages_per_s)),
    ("precision_within_launch_percent", Number(|r| r.precision?.within_launch_percent)),
    ("tolerance", Number(|r| r.tolerance)),
    ("largest_error", Number(|r| r.largest_error)),
    ("file", Text(|launch, _| optional(launch.file.as_ref()))),
];

pub fn results<'a>(reports: impl IntoIterator<Item = &'a Report>) -> Grid {
    let of_launch = |launch: &'a Report| launch.results.iter().map(move |result| (launch, result));
    let rows: Vec<_> = reports.into_iter().flat_map(of_launch).collect();
    let mut grid = Grid::default();
    for (heading, field) in COLUMNS {
        match field {
            Text(text) => grid.words(heading, rows.iter().map(|(launch, result)| text(launch, result))),
            Number(figure) => grid.numbers(heading, rows.iter().map(|(_, result)| optional(figure(result)))),
        };
    }
    grid
}
