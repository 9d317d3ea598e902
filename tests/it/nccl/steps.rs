//! Replayed steps whose calls are on several communicators.

use serde_json::Value;

use super::{ONCE, with_double};
use crate::support::collbench;

fn replay(steps: &std::path::Path, flags: &str) -> Value {
    let mut command = collbench(&format!("replay --backend nccl --format json {ONCE} {flags}"));
    command.arg(steps);
    with_double(command, &[]).json()["results"][0].take()
}

#[test]
fn stages_and_streams_validate_with_and_without_graphs() {
    let stages = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/replay/stages.toml");
    for flags in ["--validate every", "--cuda-graph"] {
        let result = replay(stages.as_ref(), flags);
        assert!(result["validated"] == true && !result["warnings"].to_string().contains("turns"), "{result}");
    }
}

#[test]
fn calls_on_different_streams_are_in_flight_together() {
    let folder = tempfile::tempdir().unwrap();
    let communication_us = |streams: [usize; 3]| {
        let call = |stream| {
            format!("{{ collective = 'all_reduce', size = 64, background = true, stream = {stream} }}")
        };
        let file = folder.path().join("step.toml");
        std::fs::write(&file, format!("step = [{}]", streams.map(call).join(", "))).unwrap();
        replay(&file, "--ranks 2")["step"]["communication_us"].as_f64().unwrap()
    };
    let (together, in_turn) = (communication_us([0, 1, 2]), communication_us([0, 0, 0]));
    assert!(in_turn > 29.9 && together < 20.0, "{together} and {in_turn}");
}
