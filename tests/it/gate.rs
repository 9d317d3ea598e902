//! `collbench gate` on saved reports, and alternating commands.

use std::path::Path;
use std::time::Duration;

use crate::support::reports::assert_shows;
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
            .gate("--details")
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
    assert_eq!(sides.verdicts("--threshold 2%", 1), "unchanged regressed improved inconclusive");
    assert_eq!(sides.verdicts("--threshold 2% --drift 0", 1), "unchanged regressed improved regressed");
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
    assert_eq!(drifting(false).verdicts("", 5), "inconclusive");
    assert_eq!(drifting(false).verdicts("--strict", 1), "inconclusive");
}

#[test]
fn too_few_launches_give_no_verdict_and_copies_do_not_cure_that() {
    assert_shows(&Sides::new(5, &[2.0; 3]).gate("").expect_code(5).stdout, &["at least 6 are needed"]);
    assert_eq!(Sides::new(6, &[2.0; 3]).verdicts("", 1), "regressed regressed regressed");
    let copied = Sides::new(3, &[2.0]).gate("--baseline old old --candidate new new --strict --format csv");
    copied.expect_code(5).expect_message("copies of a launch count once");
}

#[test]
fn a_doubled_time_that_noise_leaves_unproven_has_no_verdict() {
    let figures = [[110.0, 111.0, 112.0, 113.0, 230.0], [220.0, 221.0, 222.0, 223.0, 224.0]];
    let sides = Sides::from(5, |is_new, at| {
        (at + 5 * usize::from(is_new), vec![(8, figures[usize::from(is_new)][at])])
    });
    let table = sides.gate("--junit gate.xml").expect_code(5).stdout;
    assert!(
        table.starts_with("Gate has no verdict: 1 case looked slower") && !table.contains("passed"),
        "{table}"
    );
    assert!(std::fs::read_to_string(sides.0.path().join("gate.xml")).unwrap().contains(r#"errors="1""#));
    let gate = data(sides.gate("--format json"));
    assert_eq!((&gate["passed"], &gate["outcome"]), (&json!(false), &json!("no_verdict")));
}

#[test]
fn passed_is_said_only_of_what_was_shown() {
    let spread = |step: f64| {
        Sides::from(8, move |is_new, at| {
            (at + 8 * usize::from(is_new), vec![(8, 100.0 * step.powi(at as i32))])
        })
    };
    assert!(spread(1.001).gate("").expect_code(0).stdout.starts_with("Gate passed: 1 unchanged"));
    let undecided = spread(1.03).gate("").expect_code(0).stdout;
    assert_shows(&undecided, &["Gate found no regression: 1 undecided", "is ruled out, but not one of 5%"]);
    assert_shows(&spread(1.3).gate("").expect_code(5).stdout, &["noise could hide a slowdown of"]);
}

#[test]
fn a_launch_on_both_sides_is_refused() {
    let sides = Sides::new(6, &[2.0]);
    let gate = |sides_flags: &str| run(collbench(&format!("gate {sides_flags}")).current_dir(&sides.0));
    gate("--baseline old --candidate old").expect_code(2).expect_message("both hold the launch in old/");
    gate("--baseline old new/0.json --candidate ./new").expect_code(2).expect_message("both hold");
    sides.edit("old", |report| report["launch_id"] = Value::Null);
    gate("--baseline old --candidate old").expect_code(2).expect_message("both hold");
}

#[test]
fn separate_batches_allow_for_drift_and_claim_no_rate() {
    let sides = Sides::new(10, &[1.15]);
    let table = sides.gate("--details").expect_code(5).stdout;
    assert!(table.contains("drift between two batches") && !table.contains("false alarms"), "{table}");
    assert_eq!(data(sides.gate("--format json"))["false_alarm_rate"], Value::Null);
    assert_eq!(sides.verdicts("--drift 5%", 1), "regressed");
    sides.edit("old", |report| report["results"][0]["started_unix_ms"] = json!(2 * number(report)));
    sides.edit("new", |report| report["results"][0]["started_unix_ms"] = json!(2 * number(report) + 1));
    assert_eq!(data(sides.gate("--format json").expect_code(1))["false_alarm_rate"], 0.01);
}

#[test]
fn compare_and_the_gate_agree_on_the_same_launches() {
    for (factor, drift, verdict, winner) in
        [(1.2, 4.0, "regressed", json!("old")), (1.0, 4.0, "unchanged", Value::Null)]
    {
        let sides = Sides::from(12, |is_new, index| {
            (
                2 * index + usize::from(is_new),
                vec![(8, (10.0 + drift * index as f64) * if is_new { factor } else { 1.0 })],
            )
        });
        assert_eq!(verdicts(&data(sides.gate("--format json"))), verdict);
        let comparison = run(collbench("compare old new --format json").current_dir(&sides.0)).json();
        assert_eq!(comparison["cases"][0]["winner"], winner);
    }
}

#[test]
fn wrong_data_comes_first_and_exits_4() {
    let sides = Sides::new(6, &[1.0]);
    let log = include_str!("../fixtures/import/nccl-named.log");
    let head = Vec::from_iter(log.lines().take(18)).join("\n");
    let wrong = head.replacen("39.32       0", "39.32     512", 1).replace(": 0 OK", ": 512 FAILED");
    assert_ne!(head, wrong);
    for side in ["old", "new"] {
        let path = sides.0.path().join(side).join("bad.log");
        std::fs::write(&path, &wrong).unwrap();
        let table = sides.gate("--junit gate.xml").expect_code(4).stdout;
        let first = table.lines().next().unwrap();
        assert!(first.to_lowercase().contains("wrong data") && first.contains("bad.log"), "{table}");
        assert!(std::fs::read_to_string(sides.0.path().join("gate.xml")).unwrap().contains("wrong_data"));
        std::fs::remove_file(path).unwrap();
    }
    for (name, log) in [("good", head), ("bad", wrong)] {
        std::fs::write(sides.0.path().join(name), log).unwrap();
    }
    for ending in ["true", "exit 1"] {
        let gate = alternate(sides.0.path(), "cp good {json}", &format!("cp bad {{json}}; {ending}"), "");
        assert_eq!(data(gate.expect_code(4).expect_message("the reports are in"))["outcome"], "wrong_data");
    }
}

#[test]
fn a_saved_candidate_that_missed_a_limit_fails() {
    let sides = Sides::new(6, &[1.0]);
    sides.edit("new", |report| report["limit_failures"] = json!(["above 50 us"]));
    assert!(sides.gate("").expect_code(1).stdout.starts_with("The candidate missed a limit: above 50 us"));
}

#[test]
fn a_baseline_from_under_an_old_default_gets_the_flag_that_restores_it() {
    let set = |sides: &Sides, field: &str, [old, new]: [&str; 2]| {
        sides.edit("old", |report| report["results"][0][field] = json!(old));
        sides.edit("new", |report| report["results"][0][field] = json!(new));
    };
    let sides = Sides::new(6, &[1.0]);
    set(&sides, "pages", ["huge", "normal"]);
    assert_shows(&sides.gate("").stdout, &["measure with --pages huge"]);
    set(&sides, "pages", ["huge", "huge"]);
    assert!(!sides.gate("").expect_code(0).stdout.contains("--pages"));
    set(&sides, "backend", ["gloo", "mpi"]);
    assert_shows(&sides.gate("").expect_code(1).stdout, &["measure with --backend gloo"]);
}

#[test]
fn many_cases_fit_a_screen_with_the_worst_first_and_details_hold_them_all() {
    let sides = Sides::new(10, &Vec::from_iter((0..100).map(|case| if case == 70 { 2.0 } else { 1.0 })));
    let table = sides.gate("").expect_code(1).stdout;
    assert!(table.lines().count() <= 24 && table.lines().nth(1).unwrap().contains("+100.0%"), "{table}");
    assert!(sides.gate("--details").stdout.lines().count() > 100);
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
    let table = sides.gate("--ignore backend --details").expect_code(0).stdout;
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
    assert!(table.contains("in the baseline, launches that differ in library"), "{table}");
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
    let table = sides.gate("--details").expect_code(0).stdout;
    assert!(table.contains("new/2.json is an outlier in 1 case: 7.99 ms against a typical 100"), "{table}");
    assert!(
        table.contains("new/5.json is disturbed in 1 case: latency drifted; disturbed: throttled on a"),
        "{table}"
    );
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

#[test]
fn a_case_that_only_some_of_the_candidates_launches_have_is_missing() {
    let sides = Sides::new(12, &[1.0, 1.0]);
    sides.verdicts("", 0);
    sides.edit("new", |report| {
        let kept = if number(report) < 5 { 2 } else { 1 };
        report["results"].as_array_mut().unwrap().truncate(kept);
    });
    assert!(sides.verdicts("", 1).contains("missing"));
}
