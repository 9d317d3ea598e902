//! `collbench diagnose` on one host. `scripts/diagnose-check` plants faults across hosts.

use crate::support::{collbench, run};
use serde_json::{Value, json};

/// Factors that no busy spell reaches leave only the lateness test able to accuse.
const LENIENT: &str = "diagnose --backend gloo --size 4K --mm-dim 16 --link-factor 1e6 --matmul-factor 1e6";

#[test]
fn a_delayed_rank_is_named_in_every_format() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("report.json");
    let table =
        run(collbench(LENIENT).args(["--ranks", "3", "--inject-delay", "2:100ms", "--json"]).arg(&path));
    let table = table.expect_code(1).stdout;
    assert!(table.contains("comes late") && table.contains("within a host"), "{table}");

    let show = |format| run(collbench("show --format").arg(format).arg(&path)).expect_code(0).stdout;
    let report: Value = serde_json::from_str(&show("json")).unwrap();
    let suspects = report["suspects"].as_array().unwrap();
    assert_eq!((&suspects[0]["kind"], &suspects[0]["ranks"]), (&json!("rank"), &json!([2])));
    let pairs = report["diagnosis"]["pairs"].as_array().unwrap();
    let pairs: Vec<Value> = pairs.iter().map(|pair| json!([pair["from"], pair["to"]])).collect();
    assert_eq!(json!(pairs), json!([[0, 1], [0, 2], [1, 0], [1, 2], [2, 0], [2, 1]]));
    assert_eq!(show("csv").lines().count(), 1 + 6);
    assert!(show("markdown").contains("comes late"));
    let html = show("html");
    assert!(html.contains("comes late") && html.contains("id=\"pairs\""));
}

#[test]
fn bad_flags_are_refused() {
    for (flags, message) in [
        ("--ranks 1", "at least 2"),
        ("--backend gloo,tcp", "one --backend"),
        ("--link-factor 1", "above 1"),
        ("--ranks 2 --inject-delay 2:1ms", "names rank 2"),
    ] {
        run(&mut collbench(&format!("diagnose --device cpu {flags}"))).expect_code(2).expect_message(message);
    }
    run(&mut collbench("diagnose --backend gloo --size 900000G"))
        .expect_code(3)
        .expect_message("not enough memory");
}
