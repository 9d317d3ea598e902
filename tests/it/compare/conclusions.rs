//! The answer that a comparison opens with.

use super::write_run;
use crate::support::reports::{Folder, assert_shows, launch, result, with};
use crate::wrong_data::nccl_log;
use serde_json::{Value, json};

/// Five launches, whose results have up to 4% of noise.
fn launches(results: impl Fn(&mut dyn FnMut(f64) -> f64) -> Vec<Value>) -> Folder {
    let (folder, mut random) = (Folder::new(), fastrand::Rng::with_seed(3));
    for index in 0..5 {
        folder.write(
            &format!("runs/{index}.json"),
            launch(results(&mut |us| us * (1.0 + 0.04 * random.f64()))),
        );
    }
    folder
}

/// These backends over 8 B to 2 MiB.
fn sweep(backends: &[&str], us: impl Fn(&str, f64) -> f64) -> Folder {
    launches(|noisy| {
        let cases =
            (0..10).flat_map(|step| backends.iter().map(move |backend| (*backend, 8u64 << (2 * step))));
        cases.map(|(name, bytes)| result(name, bytes, noisy(us(name, bytes as f64)))).collect()
    })
}

#[track_caller]
fn assert_opens(output: &str, start: &str) {
    assert!(output.starts_with(start), "no {start:?} at the start of:\n{output}");
}

#[test]
fn each_range_of_sizes_has_its_choice() {
    let us = |name: &str, bytes: f64| if name == "mpi" { 0.5 + bytes / 4e3 } else { 20.0 + bytes / 8e3 };
    let text = sweep(&["gloo", "mpi"], us).stdout("compare runs");
    assert_opens(&text, "mpi is fastest; gloo typically takes ");
    assert_shows(
        &text,
        &[
            "fastest or tied in 8 of 10 cases",
            "exceptions:\ngloo for all_reduce at 512 KiB to 2 MiB (up to 1.",
        ],
    );
}

#[test]
fn a_small_win_does_not_weigh_as_much_as_two_large_losses() {
    let folder = launches(|noisy| {
        let times = [
            [27.0, 20.0, 33.0],
            [40.0, 50.0, 52.0],
            [60.0, 80.0, 60.0],
            [9e3, 12e3, 9e3],
            [2e4, 38e3, 2e4],
            [4e4, 78e3, 4e4],
        ];
        let cases = times.iter().zip(10..).flat_map(|(us, power)| {
            ["mpi", "gloo", "ucc"].into_iter().zip(us).map(move |each| (each, power))
        });
        cases.map(|((name, &us), power)| result(name, 1 << power, noisy(us))).collect()
    });
    let text = folder.stdout("compare runs");
    assert!(text.lines().next().unwrap().contains("mpi is fastest or tied in 5 of 6 cases"), "{text}");
    assert_shows(
        &text,
        &["\n1 mpi", "\n3 gloo", " ms in all_reduce, 32 KiB", "gloo for all_reduce at 1 KiB"],
    );
}

#[test]
fn a_tie_is_shown_to_be_close_and_anything_else_is_undecided() {
    let folder = sweep(&["gloo", "mpi", "ucc"], |name, _| if name == "gloo" { 120.0 } else { 1.0 });
    assert_shows(
        &folder.stdout("compare runs"),
        &[" ties with ", "to within 10%. gloo is slower.", "µs tie: "],
    );

    let folder = Folder::new();
    write_run(&folder, "a", &[28.0, 22.0, 37.0]);
    write_run(&folder, "b", &[16.5, 12.0, 23.0]);
    let text = folder.stdout("compare a b");
    assert_opens(&text, "Undecided: a took 1.71× as long as b, which 3 launches cannot tell from noise.");
    assert!(text.contains("--repeat auto") && !text.contains("tie"), "{text}");
    assert_eq!(folder.run("compare a b --format json").json()["cases"][0]["verdict"], "undecided");
}

#[test]
fn opposite_wins_are_no_tie() {
    let text = sweep(&["a", "b"], |name, bytes| if (name == "a") == (bytes < 4e3) { 1.0 } else { 2.0 })
        .stdout("compare runs");
    assert_opens(&text, "It depends on the case");
}

#[test]
fn a_large_loss_in_a_few_cases_is_no_tie() {
    let folder = sweep(&["a", "b"], |name, bytes| if name == "b" && bytes > 4e5 { 32.0 } else { 1.0 });
    assert_opens(&folder.stdout("compare runs"), "a is fastest; b typically takes 2.0× as long.");
}

#[test]
fn columns_with_no_case_in_common_with_the_leader_are_not_said_to_lose() {
    let folder = Folder::new();
    for (name, ranks, us) in [("a", 2, 10.0), ("b", 2, 200.0), ("c", 2, 300.0), ("d", 4, 1.0), ("e", 4, 50.0)]
    {
        folder.write(
            &format!("{name}.json"),
            with(launch([result(name, 8, us)]), json!({"world_size": ranks})),
        );
    }
    let text = folder.stdout("compare d.json e.json a.json b.json c.json");
    assert_opens(&text, "a is fastest; b typically takes 20× as long.\nThat leaves out 2 other columns");
}

#[test]
fn overlap_is_ranked_by_the_time_together() {
    let overlapped = |name, us, together_us| {
        let overlap =
            json!({"communication_alone_us": 50.0, "compute_alone_us": 6e4, "together_us": together_us});
        let compute = json!({"num_compute": 100, "mm_dim": 256});
        with(result(name, 2200, us), json!({"mode": "overlap", "overlap": overlap, "compute": compute}))
    };
    let folder =
        launches(|noisy| vec![overlapped("gloo", 100.0, noisy(90e3)), overlapped("mpi", 12e3, noisy(61e3))]);
    let text = folder.stdout("compare runs");
    assert_opens(&text, "mpi is fastest; gloo typically takes 1.4");
    assert_shows(&text, &["Time together with the matmuls"]);
}

#[test]
fn the_layouts_of_a_model_are_ranked_by_their_steps() {
    let folder = Folder::new();
    for index in 0..8 {
        let (tp, bytes, us) = [("1", 9000, 800.0), ("2", 5000, 400.0)][index % 2];
        let step = json!({"collective": "step", "size_name": "llama", "pattern": format!("digest{tp}")});
        let report = launch([with(result("shm", bytes, us + index as f64), step)]);
        folder.write(&format!("runs/{index}.json"), with(report, json!({"variant": {"tp": tp}})));
    }
    let text = folder.stdout("compare runs");
    assert_opens(&text, "tp=2 is fastest; tp=1 typically takes 1.9");
    assert_shows(&text, &["Time of a step", "the same number of tokens"]);
}

#[test]
fn a_lossy_backend_has_its_error_beside_its_speed() {
    let lossy = json!({"tolerance": 0.01, "largest_error": 0.00494});
    let folder = launches(|noisy| {
        vec![result("exact", 64, noisy(18.0)), with(result("bf16", 64, noisy(10.0)), lossy.clone())]
    });
    assert_shows(&folder.stdout("compare runs"), &["largest error\n1 bf16 synthetic bf16 1.00× 0.00494"]);
}

#[test]
fn unlike_splits_are_told_the_flag_that_joins_them() {
    let folder = Folder::new();
    for (name, bytes) in [("hot", 2400), ("even", 800)] {
        let splits = json!({"collective": "all_to_allv", "pattern": name});
        folder.write(&format!("{name}.json"), launch([with(result("mpi", bytes, 5.0), splits)]));
    }
    let text = folder.stdout("compare hot.json even.json");
    assert_opens(
        &text,
        "Nothing was compared: hot.json and even.json differ in bytes (2400 against 800) and pattern; --ignore bytes,pattern",
    );
}

#[test]
fn one_bad_launch_is_named_and_does_not_flip_the_result() {
    let folder = Folder::new();
    write_run(&folder, "steady", &[34.0, 34.5, 33.8, 34.1, 34.2]);
    write_run(&folder, "quick", &[7985.0, 15.8, 14.5, 13.8, 14.0]);
    let text = folder.stdout("compare steady quick --details");
    assert_opens(&text, "quick is fastest; steady typically takes 2.4×");
    assert_shows(
        &text,
        &["1 had outliers", "quick in quick/0.json (node-a, node-b): 1 case", "7.99 ms against 14.5 µs"],
    );
}

#[test]
fn a_disturbed_launch_takes_one_line() {
    let folder = Folder::new();
    write_run(&folder, "runs", &[5.0, 5.1]);
    let doubtful = json!({"disturbed": true, "warnings": ["node-b was throttled"]});
    folder.write("runs/2.json", launch([with(result("gloo", 4096, 6.0), doubtful)]));
    assert_eq!(folder.stdout("compare runs").matches("disturbed").count(), 1);
    assert_shows(
        &folder.stdout("compare runs --details"),
        &["Disturbed\ngloo in 2.json", "node-b was throttled"],
    );
}

#[test]
fn scaling_has_efficiencies_and_a_dip_points_to_tune() {
    let folder = Folder::new();
    for (ranks, busbw) in [(2, 0.024), (3, 0.012), (4, 0.023), (6, 0.011)] {
        // Rounding to whole shares changes the size.
        let changes = json!({"busbw_gb_per_s": busbw, "bytes": 65536 / ranks * ranks});
        let job = json!({"world_size": ranks, "variant": {"ranks": ranks.to_string()}});
        folder.write(
            &format!("runs/{ranks}.json"),
            with(launch([with(result("mpi", 65536, 9.0), changes)]), job),
        );
    }
    for paths in ["runs", "runs/2.json runs/3.json runs/4.json runs/6.json"] {
        let text = folder.stdout(&format!("compare {paths} --details"));
        let expected = [
            "bus bandwidth on 6 ranks against 2: mpi 46%.",
            "mpi dips in all_reduce on 3 and 6 ranks. `collbench tune`",
            "mpi 0.0240 (100%) ! 0.0120 (50%) 0.0230 (96%) ! 0.0110",
        ];
        assert_shows(&text, &expected);
        assert!(!text.contains("Nothing was compared"), "{text}");
    }
    let points = folder.run("compare runs --format json").json()["scaling"][0]["points"].take();
    assert_eq!((&points[1]["efficiency"], &points[1]["anomalous"]), (&json!(0.5), &Value::Bool(true)));
    assert_eq!(folder.stdout("compare runs --format html").matches(">ranks</text>").count(), 2);
}

#[test]
fn three_libraries_two_collectives_and_six_sizes_fit_a_screen_under_short_names() {
    let (folder, mut random) = (Folder::new(), fastrand::Rng::with_seed(5));
    let banners = ["Open MPI v4.1.4", "MPICH 5.0.2", "Intel(R) MPI Library 2021.19.2 for Linux* OS"];
    for index in 0..15 {
        let mut results = Vec::new();
        for (collective, step) in
            ["all_reduce", "all_to_all"].into_iter().flat_map(|name| (0..6).map(move |step| (name, step)))
        {
            let slowness = if step / 2 == index % 3 { 1.0 } else { 2.0 + (index % 3) as f64 };
            let us = slowness * (1 << step) as f64 * (1.0 + 0.04 * random.f64());
            let changes = json!({"collective": collective, "implementation": banners[index % 3]});
            results.push(with(result("mpi", 8 << (3 * step), us), changes));
        }
        folder.write(&format!("runs/{index:02}.json"), launch(results));
    }
    let text = folder.stdout_within(120, "compare runs");
    assert!(text.lines().count() <= 40 && !text.contains("Linux"), "{text}");
    assert_shows(
        &text,
        &["Intel MPI 2021.19.2 for all_reduce at 32 KiB to 256 KiB, all_to_all at 32 KiB to 256 KiB"],
    );
}

/// Logs of 100 pairs of 21 hosts in two subfolders. Host n0 is slow.
fn hundred_logs(is_wrong: fn(usize) -> bool) -> Folder {
    let folder = Folder::new();
    for index in 0..100 {
        let hosts = [index % 20, 20].map(|host| format!("n{host}"));
        let slowness = (if index % 20 == 0 { 2.5 } else { 1.0 }) + index as f64 / 1e3;
        let (wrong, footer) = if is_wrong(index) { ("8", "2 FAILED") } else { ("0", "0 OK") };
        let row = |power: u32| {
            (1 << power, slowness * f64::from(1 << (power - 14)), ["0", if power > 24 { wrong } else { "0" }])
        };
        let log = nccl_log([&hosts[0], &hosts[1]], &Vec::from_iter((20..28).map(row)), footer);
        folder.write(&format!("logs/{}/{index}.log", ["ring", "tree"][index / 50]), log);
    }
    folder
}

#[test]
fn a_hundred_logs_fit_a_screen_with_their_faults_at_the_top() {
    let folder = hundred_logs(|index| index >= 70);
    for (command, code) in [("compare logs", 4), ("show logs", 0), ("import logs", 0)] {
        let mut command = crate::support::collbench(command);
        let text = crate::support::run(command.current_dir(&folder.0).env("COLUMNS", "120"))
            .expect_code(code)
            .stdout;
        assert_opens(&text, "WRONG DATA in 30 of 100 launches; 5 of 100 launches ran slowly.\n");
        assert_shows(&text, &["tree/70.log", "ring had no wrong data", "(n0, n20)", "n0 is in 5"]);
        assert!(text.lines().count() <= 40 && !text.contains("imported-"), "{text}");
    }
}

#[test]
fn logs_that_are_given_singly_show_the_slowest_and_claim_no_winner() {
    let paths = Vec::from_iter((0..50).map(|index| format!("logs/ring/{index}.log"))).join(" ");
    let text = hundred_logs(|_| false).stdout_within(120, &format!("compare {paths}"));
    assert_opens(
        &text,
        "SLOW: 3 of 50 columns took 1.5× to 2.5× as long as the fastest: 40.log, 20.log, 0.log.\nUndecided: ",
    );
    assert_shows(&text, &["\n50 40.log 2.5×"]);
    assert!(text.lines().count() <= 40, "{text}");
}

#[test]
fn one_log_is_summed_up_by_its_peak_against_the_link() {
    let text = hundred_logs(|_| false).stdout("compare logs/ring/1.log --link-rate 160Gb/s");
    assert_shows(&text, &["all_reduce on 2 ranks peaks at 16.4 GB/s of bus bandwidth, 82% of 160Gb/s"]);
}

#[test]
fn every_line_fits_the_width_and_no_column_goes_missing() {
    let backends = ["torch-gloo", "gloo", "mpi", "shm"];
    let folder = sweep(&backends, |name, bytes| name.len().pow(3) as f64 + bytes / 1e3);
    for width in [60, 80, 120] {
        for command in ["compare runs", "show runs/0.json"] {
            let output = folder.stdout_within(width, command);
            assert!(output.lines().all(|line| line.chars().count() <= width), "{width}:\n{output}");
            assert_shows(&output, &["2 MiB", " ms "]);
            assert_shows(&output, &backends);
        }
    }
    assert_shows(
        &folder.stdout_within(80, "show runs/0.json"),
        &["In every row:", "validated yes", "Left out"],
    );
}

#[test]
fn a_rival_with_one_launch_is_no_part_of_a_tie() {
    for (mpi_us, tcp_us, best) in [(10.0, 1200.0, 2), (10.0, 30.0, 2), (20.0, 1200.0, 1)] {
        let folder = Folder::new();
        for index in 0..5 {
            let results = [result("shm", 8, 10.0), result("mpi", 8, mpi_us), result("tcp", 8, tcp_us)];
            let results = results.into_iter().take(if index == 0 { 3 } else { 2 });
            folder.write(&format!("runs/{index}.json"), launch(results));
        }
        let comparison = folder.run("compare runs --format json").json();
        assert_eq!(comparison["cases"][0]["best"].as_array().unwrap().len(), best);
        assert_eq!(comparison["ranking"][2]["fastest_or_tied"], 0);
    }
}

#[test]
fn one_disturbed_launch_decides_nothing_however_slow() {
    for (disturbed, start) in [(false, "gloo is fastest"), (true, "Undecided")] {
        let folder = Folder::new();
        folder.write("runs/0.json", launch([result("gloo", 8, 5.0)]));
        folder
            .write("runs/1.json", launch([with(result("mpi", 8, 4000.0), json!({"disturbed": disturbed}))]));
        assert_opens(&folder.stdout("compare runs"), start);
    }
}
