//! `collbench diagnose` on one host. `scripts/check diagnose` plants faults across hosts.

mod racks;
mod soak;

use std::path::Path;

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
    assert!(
        table.starts_with("FAIL: 1 late rank") && table.contains("comes late") && !table.contains("GFLOP/s"),
        "{table}"
    );

    let show = |format| run(collbench("show --format").arg(format).arg(&path)).expect_code(0).stdout;
    let report: Value = serde_json::from_str(&show("json")).unwrap();
    let suspects = report["suspects"].as_array().unwrap();
    assert_eq!((&suspects[0]["kind"], &suspects[0]["ranks"]), (&json!("rank"), &json!([2])));
    let pairs = report["diagnosis"]["pairs"].as_array().unwrap();
    let pairs: Vec<Value> = pairs.iter().map(|pair| json!([pair["from"], pair["to"]])).collect();
    assert_eq!(json!(pairs), json!([[0, 1], [0, 2], [1, 0], [1, 2], [2, 0], [2, 1]]));
    assert_eq!(show("csv").lines().count(), 1 + 6);
    assert!(show("markdown").contains("comes late"));
    assert_eq!(
        (&report["findings"][0]["kind"], &report["findings"][0]["ranks"]),
        (&json!("late_rank"), &json!([2]))
    );
    let metrics = show("prometheus");
    assert!(
        metrics.contains("\ncollbench_diagnosis_passed 0\n")
            && metrics.contains("collbench_host_suspect{host=")
    );
    let html = show("html");
    assert!(html.contains("comes late") && html.contains("id=\"pairs\""));
}

/// A host with four like InfiniBand ports, whose last has this rate.
fn plant_ports(sysfs: &Path, last_rate: u32) {
    for (index, rate) in [200, 200, 200, last_rate].into_iter().enumerate() {
        let port = sysfs.join(format!("class/infiniband/hca{index}/ports/1"));
        std::fs::create_dir_all(&port).unwrap();
        std::fs::write(port.join("rate"), format!("{rate} Gb/sec (4X HDR)\n")).unwrap();
        std::fs::write(port.join("state"), "4: ACTIVE\n").unwrap();
    }
}

#[test]
fn a_lowered_port_rate_fails_the_preflight_check() {
    let folder = tempfile::tempdir().unwrap();
    let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
    let diagnose = |last_rate, flags: &str| {
        plant_ports(folder.path(), last_rate);
        let mut command = collbench(&format!("{LENIENT} --junit junit.xml --exclude-file hosts {flags}"));
        run(command.env("COLLBENCH_SYSFS", folder.path()).env("SLURMD_NODENAME", "n07").current_dir(&folder))
    };
    let table = diagnose(100, "--duration 100ms --details").expect_code(1).stdout;
    for words in [
        "FAIL: 1 slow host",
        "the rate of hca3:1 is 100 Gbit/s, against 200",
        "--exclude=n07",
        "Watched for",
        "Not checked",
    ] {
        assert!(table.contains(words), "no {words:?} in:\n{table}");
    }
    assert_eq!(read("hosts"), "n07\n");
    assert!(read("junit.xml").contains("failures=\"1\"") && read("junit.xml").contains("hca3:1"));

    let outcome = diagnose(200, "--link-rate 100TB/s --format json")
        .expect_code(1)
        .expect_message("FAIL: 1 host below");
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert_eq!(report["diagnosis"]["differences"], json!([]));
    assert!(report["limit_failures"][0].as_str().unwrap().contains("--link-rate 100000 GB/s"));
}

#[test]
fn an_output_that_cannot_be_written_is_refused_before_the_watch() {
    for flag in ["--output", "--junit", "--exclude-file"] {
        let outcome = run(&mut collbench(&format!("{LENIENT} --duration 1h {flag} /proc/missing/file")));
        assert!(outcome.expect_message("/proc/missing/file").code > Some(1));
    }
}

#[test]
fn bad_flags_are_refused() {
    for (flags, message) in [
        ("--ranks 1", "at least 2"),
        ("--backend gloo,tcp", "one --backend"),
        ("--racks /dev/null", "gives no rack for"),
        ("--link-factor 1", "above 1"),
        ("--link-rate 400", "with its unit"),
        ("--min-link-share 80", "up to 1"),
        ("--junit same --exclude-file same", "would overwrite a file of --junit"),
        ("--ranks 2 --inject-delay 2:1ms", "names rank 2"),
    ] {
        run(&mut collbench(&format!("diagnose --device cpu {flags}"))).expect_code(2).expect_message(message);
    }
    run(&mut collbench("diagnose --backend gloo --size 900000G"))
        .expect_code(3)
        .expect_message("not enough memory");
}

#[test]
fn a_mistyped_file_excludes_no_host_and_is_not_a_pass() {
    let folder = tempfile::tempdir().unwrap();
    for flag in ["--racks none", "--junit /proc/none"] {
        let mut command =
            collbench(&format!("diagnose --backend gloo {flag} --exclude-file hosts --format prometheus"));
        let printed = run(command.current_dir(&folder)).stdout;
        assert!(
            printed
                .lines()
                .any(|line| line.starts_with("collbench_diagnosis_passed") && line.ends_with(" 0")),
            "{printed}"
        );
        assert_eq!(std::fs::read_to_string(folder.path().join("hosts")).unwrap(), "", "{flag}");
    }
}
