//! One row per result and one column per field, for CSV. The columns never depend on the data.

use super::grid::Grid;
use super::report::Figure;
use crate::io::text::{distinct, optional};
use crate::io::time;
use crate::model::{CaseResult, Report};
use crate::results::analysis::series::Aspect;

type Field = fn(&Report, &CaseResult) -> String;

const SETTINGS: &[(&str, Field)] = &[
    ("label", |launch, _| optional(launch.label.as_ref())),
    ("launch_id", |launch, _| optional(launch.launch_id.as_ref())),
    ("status", |launch, _| launch.status.to_string()),
    ("world_size", |launch, _| launch.world_size.to_string()),
    ("backend", |_, r| r.backend.clone()),
    ("collective", |_, r| r.collective.to_string()),
    ("dtype", |_, r| optional(r.dtype)),
    ("op", |_, r| optional(r.op)),
    ("placement", |_, r| optional(r.placement)),
    ("buffers", |_, r| optional(r.buffers)),
    ("timing", |_, r| optional(r.timing)),
    ("mode", |_, r| r.mode.to_string()),
    ("device", |_, r| optional(r.device)),
    ("root", |_, r| optional(r.root)),
    ("group", |_, r| optional(r.group.as_ref())),
    ("pattern", |_, r| optional(r.pattern.as_ref())),
    ("size_name", |_, r| r.size_name.clone()),
    ("mm_dtype", |_, r| optional(r.compute.as_ref().and_then(|compute| compute.mm_dtype))),
    ("algorithm", |_, r| optional(r.algorithm.as_ref())),
    ("implementation", |_, r| optional(r.implementation.as_ref())),
    ("clock", |_, r| optional(r.clock)),
    ("cuda_graph", |_, r| r.cuda_graph.to_string()),
    ("wire_dtype", |_, r| optional(r.wire_dtype.as_ref())),
    ("validated", |_, r| r.validated.to_string()),
];

/// These follow `warnings`, so that the columns before them keep their places.
const LATER_SETTINGS: &[(&str, Field)] = &[
    ("started_at", |launch, _| {
        optional(launch.started_at.clone().or_else(|| time::started(launch).map(time::rfc3339)))
    }),
    ("hosts", |launch, _| distinct(launch.ranks.iter().map(|rank| rank.host.as_str())).join(" ")),
    ("collbench_version", |launch, _| optional(launch.collbench_version.as_ref())),
    ("variant", |launch, r| Aspect::Variant.of(launch, r)),
    ("pages", |_, r| optional(r.pages)),
    ("disturbed", |_, r| r.disturbed.to_string()),
];

const FIGURES: &[(&str, Figure)] = &[
    ("requested_bytes", |r| Some(r.requested_bytes as f64)),
    ("bytes", |r| Some(r.bytes as f64)),
    ("iterations", |r| Some(r.iterations? as f64)),
    ("min_us", |r| r.latency_us.min),
    ("p50_us", |r| r.latency_us.p50),
    ("p75_us", |r| r.latency_us.p75),
    ("p95_us", |r| r.latency_us.p95),
    ("p99_us", |r| r.latency_us.p99),
    ("max_us", |r| r.latency_us.max),
    ("mean_us", |r| r.latency_us.mean),
    ("algbw_gb_per_s", |r| r.algbw_gb_per_s),
    ("busbw_gb_per_s", |r| r.busbw_gb_per_s),
    ("num_compute", |r| Some(r.compute.as_ref()?.num_compute as f64)),
    ("mm_dim", |r| Some(r.compute.as_ref()?.mm_dim as f64)),
    ("compute_us", |r| r.compute.as_ref()?.latency_us.typical()),
    ("gflop_per_s", |r| r.compute.as_ref()?.gflop_per_s),
    ("communication_alone_us", |r| Some(r.overlap.as_ref()?.communication_alone_us)),
    ("compute_alone_us", |r| Some(r.overlap.as_ref()?.compute_alone_us)),
    ("together_us", |r| Some(r.overlap.as_ref()?.together_us)),
    ("overlap_percent", |r| r.overlap.as_ref()?.overlap_percent),
    ("step_communication_us", |r| Some(r.step.as_ref()?.communication_us)),
    ("step_exposed_communication_us", |r| Some(r.step.as_ref()?.exposed_communication_us)),
    ("step_compute_us", |r| Some(r.step.as_ref()?.compute_us)),
];

pub fn results<'a>(reports: impl IntoIterator<Item = &'a Report>) -> Grid {
    let of_launch = |launch: &'a Report| launch.results.iter().map(move |result| (launch, result));
    let rows: Vec<_> = reports.into_iter().flat_map(of_launch).collect();
    let mut grid = Grid::default();
    for (heading, field) in SETTINGS {
        grid.words(heading, rows.iter().map(|(launch, result)| field(launch, result)));
    }
    for (heading, figure) in FIGURES {
        grid.numbers(heading, rows.iter().map(|(_, result)| optional(figure(result))));
    }
    let warnings =
        |(launch, result): &(&Report, &CaseResult)| [&launch.warnings[..], &result.warnings].concat();
    grid.words("warnings", rows.iter().map(|row| warnings(row).join("; ")));
    for (heading, field) in LATER_SETTINGS {
        grid.words(heading, rows.iter().map(|(launch, result)| field(launch, result)));
    }
    grid.numbers("sustained_busbw_gb_per_s", rows.iter().map(|(_, r)| optional(r.sustained_busbw_gb_per_s)));
    grid.numbers("window", rows.iter().map(|(_, r)| optional(r.window)));
    grid.numbers("messages_per_s", rows.iter().map(|(_, r)| optional(r.messages_per_s)));
    let precision = |result: &CaseResult| optional(result.precision.and_then(|p| p.within_launch_percent));
    grid.numbers("precision_within_launch_percent", rows.iter().map(|(_, result)| precision(result)));
    grid.numbers("tolerance", rows.iter().map(|(_, r)| optional(r.tolerance)));
    grid.numbers("largest_error", rows.iter().map(|(_, r)| optional(r.largest_error)));
    grid
}
