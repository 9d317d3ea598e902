//! `collbench gate --history` and `collbench trend`, on folders of nightly reports.

use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::reports::assert_shows;
use crate::support::{Outcome, collbench, run};

fn time(night: usize, minute: usize) -> String {
    let date = chrono::NaiveDate::from_ymd_opt(2026, 1, 1).unwrap() + chrono::Days::new(night as u64);
    format!("{date}T02:{minute:02}:00.000Z")
}

/// A launch with one case per factor. Nights differ by up to 6%, and their launches hardly at all.
fn launch(night: usize, minute: usize, factors: &[f64]) -> Value {
    let result = |(case, factor): (usize, &f64)| {
        let p50 = 100.0 * factor * (1.0 + ((night * 5 + case) % 7) as f64 / 100.0) + minute as f64 / 100.0;
        let bytes = 1000 * (case + 1);
        json!({
            "backend": "nccl", "collective": "all_reduce", "mode": "comms", "size_name": bytes.to_string(),
            "requested_bytes": bytes, "bytes": bytes, "validated": true, "latency_us": {"p50": p50},
            "busbw_gb_per_s": bytes as f64 / p50 / 1e3, "implementation": "NCCL 2.27.5",
        })
    };
    json!({
        "format": "collbench-report", "version": 1, "status": "complete", "world_size": 2,
        "launch_id": format!("{night}-{minute}"), "started_at": time(night, minute),
        "ranks": [{"host": "a"}, {"host": "b"}], "results": factors.iter().enumerate().map(result).collect::<Vec<_>>(),
    })
}

/// Holds the folder `history`, whose file names and subfolders are in no order of time.
struct Nights(TempDir);

impl Nights {
    fn new(launches: impl IntoIterator<Item = Value>) -> Self {
        let nights = Self(tempfile::tempdir().unwrap());
        std::fs::create_dir(nights.0.path().join("history")).unwrap();
        for (index, launch) in launches.into_iter().enumerate() {
            nights.write(&format!("history/{}/deep/{index}.json", index * 7 % 3), launch.to_string());
        }
        nights
    }

    fn steady(nights: usize, cases: usize) -> Self {
        Self::new((0..nights).map(|night| launch(night, 0, &vec![1.0; cases])))
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(path, text)).unwrap();
    }

    fn run(&self, command: &str) -> Outcome {
        run(collbench(command).current_dir(&self.0))
    }

    fn gate(&self, tonight: Value, flags: &str) -> Outcome {
        self.write("tonight.json", tonight.to_string());
        self.run(&format!("gate --history history --candidate tonight.json {flags}"))
    }

    #[track_caller]
    fn judged(&self, tonight: Value, flags: &str, code: i32) -> Value {
        serde_json::from_str(&self.gate(tonight, &format!("--format json {flags}")).expect_code(code).stdout)
            .unwrap()
    }

    #[track_caller]
    fn verdicts(&self, tonight: Value, flags: &str, code: i32) -> String {
        column(&self.judged(tonight, flags, code)["cases"], "verdict")
    }

    fn trend(&self) -> Value {
        self.run("trend history --format json").json()
    }
}

fn column(rows: &Value, name: &str) -> String {
    let cell = |row: &Value| row[name].as_str().map_or_else(|| row[name].to_string(), str::to_owned);
    rows.as_array().unwrap().iter().map(cell).collect::<Vec<_>>().join(" ")
}

#[test]
fn one_launch_is_judged_by_the_spread_between_nights_and_not_within_them() {
    let nights =
        Nights::new((0..14).flat_map(|night| (0..4).map(move |minute| launch(night, minute, &[1.0; 3]))));
    let gate = nights.judged(launch(14, 0, &[1.06, 1.3, 0.7]), "", 1);
    assert_eq!(column(&gate["cases"], "verdict"), "inconclusive regressed improved");
    let history = &gate["cases"][0]["history"];
    assert_eq!(history["nights"], 14);
    assert!((8.0..12.0).contains(&history["detectable_percent"].as_f64().unwrap()), "{history}");
    assert_eq!(
        nights.verdicts(launch(14, 0, &[1.0, 1.3, 1.0]), "--metric busbw --threshold 15", 1),
        "unchanged regressed unchanged"
    );
    let table = nights.gate(launch(14, 0, &[1.0; 3]), "--junit gate.xml --details").expect_code(0).stdout;
    assert_shows(&table, &["detectable slowdown", "56 launches in 14 nights"]);
    assert!(std::fs::read_to_string(nights.0.path().join("gate.xml")).unwrap().contains("from 14 nights"));
}

#[test]
fn a_short_history_gives_no_verdict_however_many_launches_it_has() {
    let nights =
        Nights::new((0..3).flat_map(|night| (0..10).map(move |minute| launch(night, minute, &[1.0]))));
    let table = nights.gate(launch(3, 0, &[2.0]), "").expect_code(5).stdout;
    assert_shows(&table, &["on 3 nights, and at least 5 are needed", "--night-gap"]);
    assert_eq!(nights.verdicts(launch(3, 0, &[2.0]), "--night-gap 0", 1), "regressed");
    assert!(nights.run("trend history").expect_code(0).stdout.contains("too short"));
    assert_shows(&Nights::new([]).gate(launch(0, 0, &[1.0]), "").expect_code(5).stdout, &["on 0 nights"]);
    nights.gate(launch(3, 0, &[1.0]), "--metric p95").expect_code(2);
}

/// One case, with this factor on each night.
fn levels(factors: impl IntoIterator<Item = f64>) -> Nights {
    Nights::new(factors.into_iter().enumerate().map(|(night, factor)| launch(night, 0, &[factor])))
}

#[test]
fn a_slowdown_fails_until_it_is_accepted() {
    let slower_for = |slow: usize| levels((0..12 + slow).map(|night| if night < 12 { 1.0 } else { 1.4 }));
    for slow in [0, 1, 2, 3, 4, 10, 80] {
        let (nights, tonight) = (slower_for(slow), launch(12 + slow, 0, &[1.4]));
        assert_eq!(nights.verdicts(tonight.clone(), "", 1), "regressed");
        assert_eq!(nights.verdicts(tonight, "--accept 2026-01-13", 0) == "accepted", slow == 0);
        nights.gate(launch(12 + slow, 0, &[1.0]), "").expect_code(0);
    }
    assert_eq!(slower_for(1).verdicts(launch(13, 0, &[2.0]), "--accept 2026-01-13", 1), "regressed");
    slower_for(0)
        .gate(launch(12, 0, &[1.4]), "--accept 2027-01-01")
        .expect_code(1)
        .expect_message("no effect yet");
    let table = slower_for(6).gate(launch(18, 0, &[1.4]), "").stdout;
    let flag = "--accept 2026-01-19T02:00:00Z";
    assert_shows(&table, &["Slower since 2026-01-13: all_reduce, 1000 B: +", flag]);
    for night in [18, 19, 25] {
        slower_for(night - 12).gate(launch(night, 0, &[1.4]), flag).expect_code(0);
    }
}

#[test]
fn a_small_slowdown_that_has_lasted_fails_on_its_lucky_nights_too() {
    let nights = levels((0..40).map(|night| if night < 20 { 1.0 } else { 1.09 }));
    (40..47).for_each(|night| assert_eq!(nights.verdicts(launch(night, 0, &[1.09]), "", 1), "regressed"));
}

#[test]
fn a_speed_up_that_has_lasted_may_not_be_lost() {
    let nights = |back: usize| levels([vec![1.0; 8], vec![0.6; 8], vec![1.0; back]].concat());
    for back in [0, 6] {
        assert_eq!(nights(back).verdicts(launch(16 + back, 0, &[1.0]), "", 1), "regressed");
    }
}

#[test]
fn a_steady_drift_is_judged_against_its_start() {
    let factor = |night: usize| 1.0 + 0.05 * night as f64;
    let nights = levels((0..22).map(factor));
    for night in 5..22 {
        assert_ne!(nights.gate(launch(night, 0, &[factor(night)]), "").code, Some(0), "night {night}");
    }
    nights.gate(launch(21, 0, &[factor(21)]), "").expect_code(1);
    let slowly = |night: usize| 1.002f64.powi(night as i32);
    levels((0..200).map(slowly)).gate(launch(200, 0, &[slowly(200)]), "").expect_code(1);
}

#[test]
fn a_history_too_noisy_to_show_anything_gives_no_verdict() {
    let nights = levels((10..30).map(|night| if night % 7 == 0 { 4.0 } else { 1.0 }));
    for factor in [1.0, 3.5] {
        assert!(
            nights
                .gate(launch(20, 0, &[factor]), "")
                .expect_code(5)
                .stdout
                .starts_with("Gate has no verdict")
        );
    }
}

#[test]
fn hosts_that_keep_taking_turns_are_separate_series() {
    let on = |night: usize, factor: f64| {
        let mut launch = launch(night, 0, &[factor * [1.0, 3.0][night % 2]]);
        launch["ranks"] = json!([{"host": format!("c{}", night % 2)}]);
        launch
    };
    let nights = Nights::new((0..20).map(|night| on(night, 1.0)));
    let gate = nights.judged(on(20, 4.0), "", 1);
    assert_eq!(
        [column(&gate["cases"], "verdict"), column(&gate["cases"], "variant")],
        ["regressed", "on c0"]
    );
    nights.gate(on(20, 1.0), "").expect_code(0);
    nights.gate(on(21, 1.0), "").expect_code(0);
}

#[test]
fn accept_names_what_it_covered_and_can_be_narrowed() {
    let worse = [1.23, 800.0];
    let table = Nights::steady(8, 2).gate(launch(8, 0, &worse), "--accept 2026-01-09").expect_code(0).stdout;
    assert!(table.starts_with("Gate passed: 2 accepted (all_reduce, 2000 B: +8"), "{table}");
    for narrowed in ["1000", "all_reduce/nccl/1000B", "40%"] {
        for stored in [0, 1, 5] {
            let nights =
                Nights::new((0..8 + stored).map(|at| launch(at, 0, if at < 8 { &[1.0; 2] } else { &worse })));
            let verdicts =
                nights.verdicts(launch(8 + stored, 0, &worse), &format!("--accept 2026-01-09/{narrowed}"), 1);
            assert!(
                verdicts.ends_with(" regressed") && !verdicts.starts_with("regressed"),
                "{narrowed}: {verdicts}"
            );
        }
    }
    let nights = Nights::steady(8, 2);
    nights
        .gate(launch(8, 0, &worse), "--accept 2026-01-09/allreduse")
        .expect_code(1)
        .expect_message("names no case");
    nights.gate(launch(8, 0, &worse), "--accept 2026-01-09/").expect_code(2);
}

#[test]
fn a_night_with_wrong_data_is_named_first_and_left_out() {
    let nights = Nights::steady(8, 1);
    let mut wrong = launch(3, 1, &[0.1]);
    (wrong["version"], wrong["wrong_data"]) = (json!(2), json!([{"evidence": "element 0 is 1, not 2"}]));
    nights.write("history/wrong.json", wrong.to_string());
    for outcome in [nights.run("trend history"), nights.gate(launch(8, 0, &[1.0]), "")] {
        let table = outcome.expect_code(0).stdout;
        assert!(
            table.starts_with("Wrong data in 1 launch") && table.contains("wrong.json (2026-01-04)"),
            "{table}"
        );
    }
    nights.gate(wrong, "").expect_code(4);
}

#[test]
fn a_history_may_hold_tonight_later_nights_and_debris() {
    let nights = Nights::new((0..16).map(|night| launch(night, 0, &[if night < 10 { 1.0 } else { 1.4 }])));
    let mut failed = launch(4, 1, &[9.0]);
    failed["status"] = json!("failed");
    nights.write("history/failed.json", failed.to_string());
    nights.write("history/copy.json", launch(2, 0, &[1.0]).to_string());
    nights.write("history/cut.json", &launch(5, 1, &[1.0]).to_string()[..60]);
    nights.write("history/trend.html", "<html>");
    nights.write("history/.git/report.json", launch(6, 1, &[1.0]).to_string());
    std::os::unix::fs::symlink("..", nights.0.path().join("history/0/loop")).unwrap();
    let outcome = nights
        .gate(launch(10, 0, &[1.4]), "--details")
        .expect_code(1)
        .expect_message("cut.json")
        .expect_message("trend.html");
    for part in [
        "10 launches in 10 nights",
        "1 launch left out of the history, being incomplete",
        "being copies",
        "5 launches left out",
    ] {
        assert!(outcome.stdout.contains(part), "{part}: {}", outcome.stdout);
    }
}

#[test]
fn a_case_that_vanished_is_missing_until_that_is_accepted() {
    for gone in [0, 1, 2, 70] {
        let nights =
            Nights::new((0..8 + gone).map(|at| launch(at, 0, &[1.0; 2][..if at < 8 { 2 } else { 1 }])));
        let verdicts = |flags, code| nights.verdicts(launch(8 + gone, 0, &[1.0]), flags, code);
        assert!(verdicts("", 1).ends_with(" missing"));
        assert_shows(&nights.gate(launch(8 + gone, 0, &[1.0]), "").stdout, &["T02:00:00Z/all_reduce/2000\n"]);
        assert!(verdicts("--accept 2026-01-09/1000,2026-01-09/50%", 1).ends_with(" missing"));
        assert_eq!(verdicts("--accept 2026-01-09/2000", 0).ends_with(" accepted"), gone == 0);
    }
}

#[test]
fn a_weekly_case_is_missing_only_once_it_is_overdue() {
    let night = |at: usize| launch(at, 0, &[1.0; 2][..if at.is_multiple_of(7) && at <= 21 { 2 } else { 1 }]);
    let nights = Nights::new((0..40).map(night));
    nights.gate(night(25), "").expect_code(0);
    assert!(nights.verdicts(night(39), "", 1).ends_with(" missing"));
}

#[test]
fn a_new_case_has_no_verdict_until_it_has_enough_nights() {
    let added = Nights::new((0..9).map(|night| launch(night, 0, &[1.0; 2][..if night < 7 { 1 } else { 2 }])));
    assert!(added.verdicts(launch(9, 0, &[1.0, 5.0]), "", 5).ends_with(" inconclusive"));
}

#[test]
fn a_trend_dates_a_change_names_its_settings_and_passes_over_a_spike() {
    let nights = Nights::new((0..30).map(|night| {
        let mut launch =
            launch(night, 0, &[if night < 18 { 1.0 } else { 1.25 }, if night == 7 { 3.0 } else { 1.0 }]);
        launch["label"] = json!(format!("commit-{night}"));
        if night >= 18 {
            launch["results"][0]["implementation"] = json!("NCCL 2.28.3");
            launch["environment"] = json!({"NCCL_ALGO": "<Tree>"});
            launch["ranks"][1]["host"] = json!("c");
        }
        launch
    }));
    let trend = nights.trend();
    let [change] = &trend["changes"].as_array().unwrap()[..] else { panic!("{trend}") };
    assert_eq!((&change["bytes"], &change["started_at"]), (&json!(1000), &json!(time(18, 0))));
    assert!((change["ratio"].as_f64().unwrap() - 1.25).abs() < 0.02);
    let settings =
        ["hosts: a, b -> a, c", "NCCL_ALGO: not stated -> <Tree>", "library: NCCL 2.27.5 -> NCCL 2.28.3"];
    assert_eq!(change["settings_changed"], json!(settings));
    assert_eq!(change["settings_varying"], json!(["label: commit-17 -> commit-18"]));
    assert_eq!(trend["cases"][1]["spikes"], json!([time(7, 0)]));

    let printed = |format| nights.run(&format!("trend history --format {format}")).expect_code(0).stdout;
    assert!(printed("table").contains("From 2026-01-19: 1 case slower"));
    assert_eq!(printed("csv").lines().count(), 1 + 2 * 30);
    let html = printed("html");
    assert_eq!((html.matches("<svg").count(), html.matches("class=\"cliff").count()), (2, 1));
    assert!(
        html.contains("&lt;Tree&gt;") && !html.contains("<Tree>") && !printed("markdown").contains("<Tree>")
    );
    assert_eq!(nights.gate(launch(30, 0, &[1.25, 1.0]), "--format html").stdout.matches("<svg").count(), 2);
    nights
        .run("trend history --format prometheus")
        .expect_code(2)
        .expect_message("is for run, replay and show");
}

#[test]
fn variants_and_libraries_that_run_side_by_side_are_separate_series() {
    let by_variant = |launch: &mut Value, name: &str| launch["variant"] = json!({"via": name});
    let by_library = |launch: &mut Value, name: &str| {
        launch["results"][0]["implementation"] = json!(format!("{name} 4.1"))
    };
    for mark in [by_variant, by_library] {
        let night = |night, slowdown: f64| {
            [(0, "Open MPI", slowdown), (1, "MPICH", 3.0)].map(|(minute, name, factor)| {
                let mut launch = launch(night, minute, &[factor]);
                mark(&mut launch, name);
                launch
            })
        };
        let nights = Nights::new((0..10).flat_map(|number| night(number, 1.0)));
        let gate = nights.judged(json!(night(10, 1.3)), "--threshold 15", 1);
        assert_eq!(column(&gate["cases"], "verdict"), "regressed unchanged");
        assert!(column(&nights.trend()["cases"], "variant").ends_with("MPICH"));
    }
}

#[test]
fn logs_get_their_time_from_a_flag_their_path_or_their_lines() {
    let log = std::fs::read_to_string(
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/import/nccl-named.log"),
    )
    .unwrap();
    let nights = Nights::new([]);
    nights.write("history/undated.log", &log);
    nights.write("history/2026-01-02/all_reduce.log", &log);
    nights.write(
        "history/ci.log",
        log.lines().map(|line| format!("2026-01-03T05:00:00.1+01:00 {line}\n")).collect::<String>(),
    );
    nights
        .run("import history/undated.log --started-at 2026-01-01T03:00+01:00 --json history/")
        .expect_code(0);
    nights
        .run("import history/ci.log --started-at 2026-02-02")
        .expect_message("the file says 2026-01-03T04:00:00.100Z");
    nights
        .run("import history/undated.log --started-at 01/02/2026")
        .expect_code(2)
        .expect_message("such as 2026-03-01");
    let trend = nights.trend();
    assert_eq!(
        trend["cases"][0]["nights"],
        json!(["2026-01-01T02:00:00Z", "2026-01-02T00:00:00Z", "2026-01-03T04:00:00.100Z"])
    );
    assert!(trend["notes"].to_string().contains("undated.log"), "{}", trend["notes"]);
}

#[test]
fn an_old_accepted_time_covers_no_candidate() {
    let nights = Nights::steady(20, 1);
    assert_eq!(nights.verdicts(launch(22, 0, &[10.0]), "--accept 2026-01-21", 0), "accepted");
    nights.gate(launch(200, 0, &[10.0]), "--accept 2026-01-21").expect_code(1).expect_message("too old");
}

#[test]
fn a_new_algorithm_is_judged_against_the_latest_of_those_that_took_turns() {
    let using = |night, factor, name: &str| {
        let mut launch = launch(night, 0, &[factor]);
        launch["results"][0]["algorithm"] = json!(name);
        launch
    };
    let nights = Nights::new((0..20).map(|night| using(night, 1.0, ["ring", "tree"][night / 2 % 2])));
    assert_eq!(nights.verdicts(using(20, 10.0, "naive"), "", 1), "regressed");
    assert_eq!(nights.verdicts(using(20, 1.0, "naive"), "--threshold 15", 0), "unchanged");
    for night in 20..32 {
        assert_eq!(nights.verdicts(using(night, 10.0, "naive"), "", 1), "regressed", "night {night}");
        nights.write(&format!("history/{night}.json"), using(night, 10.0, "naive").to_string());
    }
}

#[test]
fn tuning_variables_that_run_side_by_side_are_separate_series() {
    let night = |night, [ring, tree]: [f64; 2], protocol: &str| {
        [(0, "Ring", ring), (1, "Tree", tree)].map(|(minute, name, factor)| {
            let mut launch = launch(night, minute, &[factor]);
            launch["environment"] = json!({"NCCL_ALGO": name, "NCCL_PROTO": protocol});
            launch
        })
    };
    let nights = Nights::new((0..10).flat_map(|number| night(number, [1.0, 4.0], "LL")));
    let gate = nights.judged(json!(night(10, [2.0, 2.0], "Simple")), "", 1);
    assert_eq!(column(&gate["cases"], "verdict"), "regressed improved");
    assert_eq!(column(&gate["cases"], "variant"), "NCCL_ALGO=Ring NCCL_ALGO=Tree");
}

#[test]
fn a_candidate_of_several_nights_is_refused() {
    let nights = Nights::steady(20, 1);
    let stale = json!([launch(10, 30, &[0.34]), launch(20, 0, &[3.0])]);
    nights.gate(stale, "").expect_code(2).expect_message("spans several nights");
    let batch = json!([launch(20, 0, &[3.0]), launch(20, 30, &[3.0])]);
    assert_eq!(nights.verdicts(batch, "--night-gap 0", 1), "regressed");
}

#[test]
fn a_doubling_on_a_historys_second_or_third_night_never_passes() {
    for good in [1, 2] {
        let nights = levels((0..12).map(|night| if night < good { 1.0 } else { 2.0 }));
        let said = nights.gate(launch(12, 0, &[2.0]), "").expect_code(5).stdout;
        assert_shows(&said, &["far faster on the first nights", "--accept 2026-01-13"]);
        nights.gate(launch(12, 0, &[2.0]), "--accept 2026-01-03").expect_code(0);
        nights.gate(launch(12, 0, &[1.0]), "").expect_code(0);
    }
}

#[test]
fn a_case_that_ran_only_on_the_last_two_nights_is_missing() {
    let nights = Nights::new((0..12).map(|night| launch(night, 0, &[1.0; 2][..1 + night / 10])));
    assert!(nights.verdicts(launch(12, 0, &[1.0]), "", 1).contains("missing"));
}
