//! `collbench gate` on saved reports, and alternating commands.

use std::path::Path;
use std::time::Duration;

use crate::support::{BINARY, Outcome, collbench, run};
use serde_json::{Value, json};
use tempfile::TempDir;

/// A report of all_reduce cases, each given as its bytes and p50.
fn report(id: &str, started_unix_ms: usize, cases: &[(u64, f64)]) -> Value {
    let result = |&(bytes, p50): &(u64, f64)| {
        json!({
            "backend": "tcp", "collective": "all_reduce", "dtype": "float32", "timing": "isolated", "mode": "comms",
            "size_name": bytes.to_string(), "requested_bytes": bytes, "bytes": bytes, "validated": true,
            "latency_us": {"p50": p50, "p99": 500.0}, "busbw_gb_per_s": bytes as f64 / p50 / 1e3,
            "started_unix_ms": started_unix_ms,
        })
    };
    json!({
        "format": "collbench-report", "version": 1, "status": "complete", "world_size": 2, "launch_id": id,
        "results": cases.iter().map(result).collect::<Vec<_>>(),
    })
}

/// Holds the folders `old` and `new`.
struct Sides(TempDir);

impl Sides {
    /// All the old launches and then the new, with one case per factor and about 1% of noise.
    fn new(launches: usize, factors: &[f64]) -> Self {
        Self::from(launches, |is_new, index| {
            let noise = 100.0 + (index * 7 % 10) as f64 / 10.0 + if is_new { 0.01 } else { 0.0 };
            let cases = (1..)
                .zip(factors)
                .map(|(case, factor)| (case * 1000, noise * if is_new { *factor } else { 1.0 }));
            (usize::from(is_new) * launches + index, cases.collect())
        })
    }

    fn from(launches: usize, launch: impl Fn(bool, usize) -> (usize, Vec<(u64, f64)>)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for side in ["old", "new"] {
            std::fs::create_dir(folder.path().join(side)).unwrap();
            for index in 0..launches {
                let (time, cases) = launch(side == "new", index);
                let name = format!("{side}/{index}.json");
                std::fs::write(folder.path().join(&name), report(&name, time, &cases).to_string()).unwrap();
            }
        }
        Self(folder)
    }

    fn edit(&self, side: &str, change: impl Fn(&mut Value)) {
        for entry in self.0.path().join(side).read_dir().unwrap() {
            let path = entry.unwrap().path();
            let mut report = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
            change(&mut report);
            std::fs::write(path, report.to_string()).unwrap();
        }
    }

    fn gate(&self, flags: &str) -> Outcome {
        run(collbench(&format!("gate --baseline old --candidate new {flags}")).current_dir(&self.0))
    }

    #[track_caller]
    fn verdicts(&self, flags: &str, code: i32) -> String {
        verdicts(&data(self.gate(&format!("--format json {flags}")).expect_code(code)))
    }
}

fn data(outcome: Outcome) -> Value {
    serde_json::from_str(&outcome.stdout).unwrap()
}

fn verdicts(gate: &Value) -> String {
    let cases = gate["cases"].as_array().unwrap();
    cases.iter().map(|case| case["verdict"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_case_that_both_sides_skipped_is_listed() {
    let sides = Sides::new(10, &[1.0]);
    let skipped = json!([{"backend": "tcp", "collective": "reduce", "reason": "no kernel"}]);
    for side in ["old", "new"] {
        sides.edit(side, |report| report["skipped"] = skipped.clone());
    }
    assert!(
        sides
            .gate("")
            .expect_code(0)
            .stdout
            .contains("the candidate skipped tcp, 1 case (reduce): no kernel")
    );
}

#[test]
fn each_case_gets_its_verdict_by_metric_and_threshold() {
    let sides = Sides::new(10, &[1.0, 1.3, 0.7, 1.03]);
    assert_eq!(sides.verdicts("", 1), "unchanged regressed improved unchanged");
    assert_eq!(sides.verdicts("--metric busbw", 1), "unchanged regressed improved unchanged");
    assert_eq!(sides.verdicts("--threshold 2%", 1), "unchanged regressed improved regressed");
    assert_eq!(sides.verdicts("--threshold 50", 0), "unchanged unchanged unchanged unchanged");
    assert_eq!(sides.verdicts("--metric p99", 0), "unchanged unchanged unchanged unchanged");
    sides.gate("--metric p95").expect_code(2).expect_message("no baseline result has a p95");
    let table = sides.gate("").stdout;
    assert!(
        table.contains("+30.0%") && table.contains("Gate failed: 1 regressed, 1 improved, 2 unchanged"),
        "{table}"
    );
    let bandwidth = data(sides.gate("--metric busbw --format json"));
    assert_eq!(bandwidth["cases"][1]["change"]["percent"].as_f64().unwrap().round(), -23.0);
}

#[test]
fn pairing_sees_through_drift_that_leaves_unpaired_launches_inconclusive() {
    let drifting = |alternate: bool| {
        Sides::from(12, |is_new, index| {
            let time =
                if alternate { 2 * index + usize::from(is_new) } else { index + 12 * usize::from(is_new) };
            (time, vec![(8, (10.0 + 4.0 * index as f64) * if is_new { 1.2 } else { 1.0 })])
        })
    };
    assert_eq!(drifting(true).verdicts("", 1), "regressed");
    assert_eq!(drifting(false).verdicts("", 0), "inconclusive");
    assert_eq!(drifting(false).verdicts("--strict", 1), "inconclusive");
}

#[test]
fn too_few_launches_is_an_error_that_copies_do_not_cure() {
    Sides::new(5, &[2.0; 3]).gate("").expect_code(2).expect_message("at least 6 are needed");
    assert_eq!(Sides::new(6, &[2.0; 3]).verdicts("", 1), "regressed regressed regressed");
    let sides = Sides::new(3, &[2.0]);
    sides
        .gate("--baseline old old --candidate new new")
        .expect_code(2)
        .expect_message("copies of a launch count once");
}

#[test]
fn missing_cases_and_incomplete_reports_fail_however_few_the_launches() {
    let sides = Sides::new(1, &[1.0, 1.0]);
    sides.edit("new", |report| drop(report["results"].as_array_mut().unwrap().pop()));
    assert_eq!(sides.verdicts("", 1), "inconclusive missing");

    let sides = Sides::new(6, &[1.0]);
    sides.edit("old", |report| report["status"] = json!("running"));
    assert!(sides.gate("").expect_code(1).stdout.contains("has status running"));
}

#[test]
fn a_median_is_never_set_against_a_mean() {
    let sides = Sides::new(6, &[1.0]);
    let twice = |report: &Value| 2.0 * report["results"][0]["latency_us"]["p50"].as_f64().unwrap();
    sides.edit("old", |report| report["results"][0]["latency_us"]["mean"] = json!(twice(report)));
    sides.edit("new", |report| {
        let mean = twice(report);
        report["results"][0]["latency_us"] = json!({"mean": mean});
        report["results"][0]["busbw_gb_per_s"] = json!(1.0 / mean);
    });
    assert_eq!(sides.verdicts("", 1), "missing");
    assert_eq!(sides.verdicts("--ignore statistic", 0), "unchanged");
    assert_eq!(sides.verdicts("--ignore statistic --metric busbw", 0), "unchanged");
}

#[test]
fn unlike_cases_are_joined_only_on_request_and_settings_are_shown() {
    let sides = Sides::new(6, &[1.0]);
    sides.edit("new", |report| {
        report["results"][0]["backend"] = json!("gloo");
        report["config"] = json!({"inject_delay": "1:5us"});
    });
    assert!(sides.gate("").expect_code(1).stdout.contains("add --ignore backend"));
    let table = sides.gate("--ignore backend").expect_code(0).stdout;
    assert!(table.contains("ignoring backend") && table.contains("1:5us"), "{table}");
    Sides::new(6, &[1.0, 1.0])
        .gate("--ignore bytes")
        .expect_code(2)
        .expect_message("would merge different cases");
}

/// The number in the name of a launch that `Sides` wrote.
fn number(report: &Value) -> usize {
    report["launch_id"].as_str().unwrap()[4..].trim_end_matches(".json").parse().unwrap()
}

#[test]
fn variants_within_a_side_are_judged_apart_and_an_older_baseline_serves_them_all() {
    let vary =
        |report: &mut Value| report["variant"] = json!({"algorithm": (["ring", "tree"][number(report) % 2])});
    let sides = Sides::from(12, |is_new, index| {
        let slowdown = if is_new && index % 2 == 1 { 1.5 } else { 1.0 };
        (usize::from(is_new) * 12 + index, vec![(8, (100.0 + index as f64 / 10.0) * slowdown)])
    });
    sides.edit("new", |report| report["results"][0]["pages"] = json!("huge"));
    sides.edit("new", vary);
    assert_eq!(sides.verdicts("", 1), "unchanged regressed");
    sides.edit("old", vary);
    assert_eq!(sides.verdicts("", 1), "unchanged regressed");
    assert!(sides.gate("").stdout.contains("algorithm=tree"));
}

#[test]
fn libraries_are_judged_apart_or_else_pooled_with_a_note() {
    let sides = Sides::new(12, &[1.0]);
    let name = |names: [&'static str; 2]| {
        move |report: &mut Value| report["results"][0]["implementation"] = json!(names[number(report) % 2])
    };
    sides.edit("old", name(["MPICH 4", "Open MPI 4"]));
    sides.edit("new", name(["MPICH 5", "Open MPI 4"]));
    assert_eq!(sides.verdicts("", 0), "unchanged unchanged");
    sides.edit("new", name(["MPICH 5"; 2]));
    let table = sides.gate("").expect_code(0).stdout;
    assert!(table.contains("in the baseline, launches that differ in implementation"), "{table}");
}

#[test]
fn an_outlier_and_a_disturbed_launch_are_named() {
    let sides = Sides::new(8, &[1.0]);
    sides.edit("new", |report| match (number(report), &mut report["results"][0]) {
        (2, result) => result["latency_us"]["p50"] = json!(7985.0),
        (5, result) => {
            result["disturbed"] = json!(true);
            result["warnings"] = json!(["latency drifted", "disturbed: throttled on a"]);
        }
        _ => {}
    });
    let table = sides.gate("").expect_code(0).stdout;
    assert!(table.contains("new/2.json is an outlier in 1 case: 7985 us against a typical 100"), "{table}");
    assert!(table.contains("new/5.json is disturbed in 1 case: throttled on a"), "{table}");
}

#[test]
fn junit_and_every_format_keep_markup_as_text() {
    let sides = Sides::new(8, &[1.0, 2.0]);
    for side in ["old", "new"] {
        sides.edit(side, |report| report["results"][1]["backend"] = json!("=<x&\"y>"));
    }
    for format in ["markdown", "html"] {
        let output = sides.gate(&format!("--format {format} --junit out/gate.xml")).expect_code(1).stdout;
        assert!(
            output.contains("&lt;x&amp;") && !output.contains("<x&") && output.contains("regressed"),
            "{output}"
        );
    }
    assert!(sides.gate("--format csv").stdout.contains("'=<x"));
    let junit = || std::fs::read_to_string(sides.0.path().join("out/gate.xml")).unwrap();
    for part in [
        r#"<testsuites tests="2" failures="1" errors="0">"#,
        "=&lt;x&amp;&quot;y&gt;",
        r#"type="regressed">regressed: p50"#,
    ] {
        assert!(junit().contains(part), "{}", junit());
    }
    sides.gate("--metric mean --junit out/gate.xml").expect_code(2);
    assert!(junit().contains(r#"tests="1" failures="0" errors="1""#));
}

fn alternate(folder: &Path, baseline: &str, candidate: &str, flags: &str) -> Outcome {
    let mut command = collbench(&format!("gate --format json {flags}"));
    command.args(["--baseline-cmd", baseline, "--candidate-cmd", candidate]);
    run(command.current_dir(folder).env("TMPDIR", folder))
}

/// A command that logs its name and writes a report with this p50.
fn scripted(folder: &Path, name: &str, p50: f64) -> String {
    let mut report = report(name, 0, &[(8, p50)]);
    report["launch_id"] = Value::Null;
    std::fs::write(folder.join(name), report.to_string()).unwrap();
    format!("echo noise; printf {name} >> order; cp {name} {{json}}")
}

#[test]
fn commands_take_balanced_turns_and_stop_once_it_is_clear() {
    let folder = tempfile::Builder::new().prefix("it's a $path").tempdir().unwrap();
    let path = folder.path();
    let outcome = alternate(path, &scripted(path, "A", 10.0), &scripted(path, "B", 13.0), "--keep kept");
    let gate = data(outcome.expect_code(1).expect_message("the reports are in"));
    assert_eq!(
        (verdicts(&gate).as_str(), &gate["cases"][0]["change"]["paired"]),
        ("regressed", &json!(true))
    );
    let order = std::fs::read(path.join("order")).unwrap();
    assert!(order.len() == 40 && order.chunks(4).all(|block| block == b"ABBA" || block == b"BAAB"));
    let kept = path.join("kept").read_dir().unwrap().next().unwrap().unwrap().path();
    assert_eq!(kept.join("candidate").read_dir().unwrap().count(), 20);
}

#[test]
fn a_command_that_goes_wrong_is_reported_with_its_output() {
    let folder = tempfile::tempdir().unwrap();
    let good = scripted(folder.path(), "A", 10.0);
    let gate = |candidate, flags| alternate(folder.path(), &good, candidate, flags);
    let failed = gate("echo no such $((6 * 7)) >&2; exit 9 # {json}", "").expect_code(3);
    failed.expect_message("the candidate command failed").expect_message("no such 42");
    for (failing, code) in
        [(r#""status":"failed""#, 3), (r#""status":"complete","limit_failures":["slow"]"#, 1)]
    {
        let command = format!(r#"sed 's/"status":"complete"/{failing}/' A > {{json}}; exit 3"#);
        alternate(folder.path(), &good, &command, "").expect_code(code).expect_message("command failed");
    }
    gate("true {json}", "").expect_code(3).expect_message("wrote no report");
    gate("true", "").expect_code(2).expect_message("--candidate-cmd has no {json}");
    gate(&good, "--pairs 3").expect_code(2).expect_message("at least 5 are needed");
}

#[test]
fn a_stuck_or_interrupted_command_is_ended_with_its_children() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path();
    let stuck = "sleep 200 # {json}";
    alternate(path, stuck, stuck, "--launch-timeout 300ms")
        .expect_code(3)
        .expect_message("was ended after 300ms");

    let interrupting = "sleep 200 & echo $! > child; kill -INT $PPID; wait # {json}";
    alternate(path, interrupting, interrupting, "").expect_code(130);
    let child = std::fs::read_to_string(path.join("child")).unwrap();
    let is_gone = || {
        std::fs::read_to_string(format!("/proc/{}/stat", child.trim()))
            .map_or(true, |stat| stat.contains(") Z "))
    };
    assert!((0..500).inspect(|_| std::thread::sleep(Duration::from_millis(20))).any(|_| is_gone()));
}

/// The delay is far beyond any noise, so that the verdict is certain on a loaded machine.
fn planted_delay_is_caught(launcher: &str, backend: &str) {
    let folder = tempfile::tempdir().unwrap();
    let command = format!(
        "{launcher} '{BINARY}' --backend {backend} --collective all_reduce --iters 3 --warmup 0 --json {{json}}"
    );
    let outcome =
        alternate(folder.path(), &command, &format!("{command} --inject-delay 1:100ms"), "--pairs 6");
    let gate = data(outcome.expect_code(1));
    assert_eq!(verdicts(&gate), "regressed");
    assert!(gate["differences"].to_string().contains("inject"), "{gate}");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_planted_delay_is_caught_in_real_launches() {
    planted_delay_is_caught("", "tcp");
}

#[test]
#[ignore = "needs Open MPI"]
fn the_commands_may_be_mpirun() {
    planted_delay_is_caught("mpirun.openmpi -n 2", "mpi");
}

#[test]
fn a_kind_of_pages_that_the_candidate_lost_is_missing() {
    let sides = Sides::new(12, &[1.0]);
    sides.edit("old", |report| report["results"][0]["pages"] = json!(["huge", "normal"][number(report) % 2]));
    sides.edit("new", |report| report["results"][0]["pages"] = json!("normal"));
    assert!(sides.verdicts("", 1).contains("missing"));
}

#[test]
fn settings_side_by_side_are_judged_apart_and_one_that_changed_is_not() {
    let sides = Sides::new(12, &[1.0]);
    for side in ["old", "new"] {
        sides.edit(side, |report| {
            let launch = format!("{side}{}", number(report));
            report["environment"] = json!({"NCCL_PROTO": side, "NCCL_PORT": launch});
        });
    }
    assert_eq!(sides.verdicts("", 0), "unchanged");
    for side in ["old", "new"] {
        sides.edit(side, |report| report["results"][0]["cuda_graph"] = json!(number(report) % 2 == 1));
    }
    assert_eq!(sides.verdicts("", 0), "unchanged unchanged");
}
