//! The file that nccl-tests writes for `-J`.

use std::time::SystemTime;

use serde_json::{Value, json};

use super::{Heading, Row, Totals};
use crate::model::Report;

/// The version of nccl-tests' layout that this follows.
const LAYOUT_VERSION: u32 = 3;

/// This is in UTC, where nccl-tests gives the local time.
pub fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace('T', " ").replace('Z', "")
}

/// nccl-tests writes its booleans as strings.
fn word(value: bool) -> String {
    value.to_string()
}

/// The key of a row's time follows the whole.
pub struct Document(Value, &'static str);

impl Document {
    /// `env` holds only the report's tuning variables, because the others may be secrets.
    pub fn new(report: &Report, heading: &Heading) -> Self {
        let (settings, backend) = (&heading.settings, &report.backends[0]);
        let code = |version: &String| {
            version.split('.').try_fold(0, |code, part| Some(code * 100 + part.parse::<u32>().ok()?))
        };
        let devices = heading.ranks(report).step_by(settings.nthreads * settings.ngpus).map(|rank| {
            json!({
                "rank": rank.rank, "group": rank.group, "pid": rank.pid, "hostname": rank.host,
                "device": rank.device, "device_hex": rank.bus, "device_info": rank.name,
            })
        });
        let (step_key, step) = match settings.stepfactor {
            0 | 1 => ("step_bytes", settings.stepbytes),
            factor => ("step_factor", factor),
        };
        let arguments = std::env::args_os().map(|argument| argument.to_string_lossy().into_owned());
        let mut document = json!({
            "version": LAYOUT_VERSION,
            "start_time": now(),
            "args": Vec::from_iter([format!("{}_perf", heading.program)].into_iter().chain(arguments.skip(1))),
            "env": Vec::from_iter(report.environment.iter().map(|(name, value)| format!("{name}={value}"))),
            "collbench": {
                "version": report.collbench_version, "backend": backend.name,
                "implementation": backend.implementation, "notes": heading.notes,
            },
            "config": {
                "nthreads": settings.nthreads, "ngpus": settings.ngpus,
                "minimum_bytes": settings.minbytes, "maximum_bytes": settings.maxbytes, step_key: step,
                "warmup_iters": settings.warmup_iters, "iterations": settings.iters,
                "aggregated_iterations": settings.agg_iters, "validation": settings.check,
                "graph": settings.cudagraph, "blocking_collectives": word(settings.blocking > 0),
                "per_iter_timing": word(settings.columns.skipped.is_some()),
                "per_iter_skip": settings.columns.skipped.unwrap_or(0), "parallel_init": word(settings.parallel_init),
                "devices": Vec::from_iter(devices),
            },
            "results": [],
        });
        // Without this key no reader, and no import of ours, takes another backend's figures for NCCL's.
        if let Some(code) = backend.details.get("nccl_version").and_then(code) {
            document["nccl_version"] = code.into();
        }
        Self(document, if settings.columns.cputime { "cpu_time" } else { "time" })
    }

    pub fn add_row(&mut self, row: &Row) {
        let [out_of_place, in_place] = row.placements.each_ref().map(|figures| {
            let wrong = figures.validated.then_some(0.0);
            json!({self.1: figures.time_us, "alg_bw": figures.algbw, "bus_bw": figures.busbw, "nwrong": wrong})
        });
        let (placements, mut row) = (
            &row.placements,
            json!({
                "size": row.bytes, "count": row.count, "type": row.dtype, "redop": row.op,
                "root": format!("{:>6}", row.root), "out_of_place": out_of_place, "in_place": in_place,
                "actual_iterations": self.0["config"]["iterations"], "experiment_name": "",
            }),
        );
        for (key, figures) in ["out_of_place_per_iter", "in_place_per_iter"].into_iter().zip(placements) {
            figures.iterations.iter().for_each(|iterations| row[key] = json!(iterations));
        }
        self.0["results"].as_array_mut().expect("the results are a list").push(row);
    }

    /// A run that failed has no totals.
    pub fn finish(&mut self, outcome: Result<Totals, String>) {
        if let Ok(Totals { average_busbw, passed }) = outcome {
            let okay = passed.map_or("unchecked".to_owned(), word);
            self.0["out_of_bounds"] = json!({"count": 0, "okay": word(true)});
            self.0["average_bus_bandwidth"] = json!({"bandwidth": average_busbw, "okay": okay});
        }
        self.0["errors"] = json!([outcome.err().unwrap_or_default()]);
        self.0["end_time"] = now().into();
    }

    pub fn text(&self) -> String {
        format!("{}\n", self.0)
    }
}
