//! Synthetic reports with chosen figures, and a folder to run commands in.

use std::sync::atomic::{AtomicUsize, Ordering};

use base64::Engine;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{Serializer, V2DeflateSerializer};
use serde_json::{Value, json};

use crate::support::{Outcome, collbench, run};

/// Markup of every output format at once.
pub const HOSTILE: &str = "=1+1|<script>alert(1)</script><img src=x>**b**[l](u)\"\u{1b}[2J\nend";

/// A two-rank all_reduce whose mean is 1.25 times, and p99 twice, its p50.
pub fn result(backend: &str, bytes: u64, p50: f64) -> Value {
    let bandwidth = bytes as f64 / p50 / 1e3;
    json!({
        "backend": backend, "collective": "all_reduce", "dtype": "float32", "op": "sum", "placement": "in",
        "buffers": "hot", "timing": "isolated", "mode": "comms", "device": "cpu",
        "size_name": bytes.to_string(), "requested_bytes": bytes, "bytes": bytes, "iterations": 100,
        "latency_us": {
            "min": 0.9 * p50, "p50": p50, "p75": 1.1 * p50, "p95": 1.5 * p50, "p99": 2.0 * p50,
            "max": 3.0 * p50, "mean": 1.25 * p50,
        },
        "rank_mean_us": [1.25 * p50, p50], "algbw_gb_per_s": bandwidth, "busbw_gb_per_s": bandwidth,
        "validated": true, "implementation": format!("synthetic {backend}"),
    })
}

/// Adds a histogram that has the result's percentiles.
pub fn with_histogram(result: Value) -> Value {
    let mut histogram = Histogram::<u64>::new(3).unwrap();
    for (figure, count) in [("min", 20), ("p50", 30), ("p75", 25), ("p95", 20), ("p99", 4), ("max", 1)] {
        histogram.record_n((result["latency_us"][figure].as_f64().unwrap() * 1e3) as u64, count).unwrap();
    }
    let mut bytes = Vec::new();
    V2DeflateSerializer::new().serialize(&histogram, &mut bytes).unwrap();
    with(result, json!({"histogram": base64::engine::general_purpose::STANDARD.encode(bytes)}))
}

/// A complete two-rank launch with an id of its own.
pub fn launch(results: impl IntoIterator<Item = Value>) -> Value {
    static LAUNCHES: AtomicUsize = AtomicUsize::new(0);
    json!({
        "format": "collbench-report", "version": 1, "status": "complete", "world_size": 2,
        "launch_id": LAUNCHES.fetch_add(1, Ordering::Relaxed).to_string(),
        "ranks": [{"host": "node-a"}, {"host": "node-b"}],
        "results": Vec::from_iter(results),
    })
}

/// Replaces members of an object.
pub fn with(mut object: Value, changes: Value) -> Value {
    object.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    object
}

/// A launch with `HOSTILE` wherever a report holds free text.
pub fn hostile_launch() -> Value {
    let text = json!({"size_name": HOSTILE, "algorithm": HOSTILE, "pattern": HOSTILE, "warnings": [HOSTILE]});
    let results = [8, 16].map(|bytes| with(with_histogram(result(HOSTILE, bytes, 5.0)), text.clone()));
    let changes = json!({
        "label": HOSTILE, "status": "failed", "ranks": [{"host": HOSTILE}], "limit_failures": [HOSTILE],
        "environment": {HOSTILE: HOSTILE}, "config": {HOSTILE: HOSTILE},
        "skipped": [{"backend": HOSTILE, "collective": HOSTILE, "reason": HOSTILE}],
        "fault": {"host": HOSTILE, "phase": "rendezvous", "cause": HOSTILE},
    });
    with(launch(results), changes)
}

pub struct Folder(pub tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn write(&self, name: &str, contents: impl ToString) -> &Self {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents.to_string()).unwrap();
        self
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        run(collbench(arguments).current_dir(self.0.path()).env_remove("COLUMNS"))
    }

    /// What a terminal of this width would show.
    #[track_caller]
    pub fn stdout_within(&self, width: usize, arguments: &str) -> String {
        let mut command = collbench(arguments);
        run(command.current_dir(self.0.path()).env("COLUMNS", width.to_string())).expect_code(0).stdout
    }

    #[track_caller]
    pub fn stdout(&self, arguments: &str) -> String {
        self.run(arguments).expect_code(0).stdout
    }
}

/// Finds each text in the output, however its columns are spaced.
#[track_caller]
pub fn assert_shows(output: &str, texts: &[&str]) {
    let lines = output.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    let squeezed = lines.collect::<Vec<_>>().join("\n") + "\n";
    for text in texts {
        assert!(squeezed.contains(text), "no {text:?} in:\n{output}");
    }
}
