//! The sentences that a comparison opens with, and its tables in a terminal.

use super::write_run;
use crate::support::reports::{Folder, assert_shows, launch, result, with};
use serde_json::{Value, json};

/// Five launches of these backends over 8 B to 2 MiB, with a few percent of noise.
fn sweep(backends: &[&str], us: impl Fn(&str, f64) -> f64) -> Folder {
    let (folder, mut random) = (Folder::new(), fastrand::Rng::with_seed(3));
    for index in 0..5 {
        let cases =
            (0..10).flat_map(|step| backends.iter().map(move |backend| (*backend, 8u64 << (2 * step))));
        let results = cases
            .map(|(name, bytes)| result(name, bytes, us(name, bytes as f64) * (1.0 + 0.04 * random.f64())));
        folder.write(&format!("runs/{index}.json"), launch(results));
    }
    folder
}

fn conclusions(folder: &Folder, paths: &str) -> Vec<String> {
    serde_json::from_value(folder.run(&format!("compare {paths} --format json")).json()["conclusions"].take())
        .unwrap()
}

#[test]
fn each_range_of_sizes_has_its_fastest() {
    let folder = sweep(
        &["gloo", "mpi"],
        |name, bytes| if name == "mpi" { 0.5 + bytes / 4e3 } else { 20.0 + bytes / 8e3 },
    );
    let found = conclusions(&folder, "runs");
    assert!(found[0].starts_with("all_reduce, 8 B to 128 KiB: mpi is fastest, 1."), "{found:?}");
    assert!(found[0].ends_with("× to 40× faster than gloo."), "{found:?}");
    assert!(found[1].starts_with("all_reduce, 512 KiB to 2 MiB: gloo is fastest"), "{found:?}");
    assert!(found[2].starts_with("This rests on 5 launches of each.") && found.len() == 3, "{found:?}");
    assert!(folder.stdout("compare runs").starts_with(&found.join("\n")));
}

#[test]
fn a_tie_names_those_that_tie_and_those_that_lose() {
    let folder = sweep(&["gloo", "mpi", "ucc"], |name, _| if name == "gloo" { 120.0 } else { 1.0 });
    let first = &conclusions(&folder, "runs")[0];
    assert!(
        first.contains(" tie (") && first.contains("more launches") && first.contains("; gloo is 11"),
        "{first}"
    );
    assert_shows(&folder.stdout("compare runs"), &["µs tie: mpi, ucc\n"]);
    let case = &folder.run("compare runs --format json").json()["cases"][0];
    assert!([json!(["mpi", "ucc"]), json!(["ucc", "mpi"])].contains(&case["best"]), "{case}");
}

#[test]
fn one_bad_launch_is_named_and_does_not_flip_the_result() {
    let folder = Folder::new();
    write_run(&folder, "steady", &[34.0, 34.5, 33.8, 34.1]);
    write_run(&folder, "quick", &[7985.0, 18.8, 14.5, 13.8]);
    let found = conclusions(&folder, "steady quick").join("\n");
    assert_shows(
        &found,
        &["quick is fastest, 2.2× faster than steady", "quick: launch 1 of 4", "7985 µs against 15.6"],
    );
}

#[test]
fn a_disturbed_launch_and_a_missing_figure_are_explained() {
    let folder = Folder::new();
    write_run(&folder, "runs", &[5.0, 5.1]);
    let causes = ["node-b was throttled", "no bandwidth: the bytes moved during the matmuls"];
    let doubtful = json!({"disturbed": true, "busbw_gb_per_s": null, "warnings": causes});
    folder.write("runs/2.json", launch([with(result("gloo", 4096, 6.0), doubtful)]));
    assert_shows(
        &conclusions(&folder, "runs").join("\n"),
        &["gloo: launch 3 of 3", "was disturbed in all_reduce"],
    );
    let table = folder.stdout("compare runs");
    assert_eq!(causes.map(|cause| table.matches(cause).count()), [1, 1], "{table}");
}

#[test]
fn scaling_has_efficiencies_and_names_the_anomalous_counts() {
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
        let expected = [
            "all_reduce, 64 KiB: mpi is anomalous on 3 and 6 ranks, with 49% to 52% of the bus bandwidth",
            "on 6 ranks, mpi has 46% of its bus bandwidth on 2 ranks",
            "2 ranks 3 ranks 4 ranks 6 ranks\nall_reduce 65536 mpi 0.0240 (100%) ! 0.0120 (50%) 0.0230 (96%) ! 0.0110",
        ];
        assert_shows(&folder.stdout(&format!("compare {paths}")), &expected);
    }
    let points = folder.run("compare runs --format json").json()["scaling"][0]["points"].take();
    assert_eq!((&points[1]["efficiency"], &points[1]["anomalous"]), (&json!(0.5), &Value::Bool(true)));
    assert_eq!(folder.stdout("compare runs --format html").matches(">ranks</text>").count(), 2);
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
    for (mpi_us, tcp_us, best, ending) in [
        (10.0, 1200.0, 2, "tcp measured 120× slower, in one launch."),
        (10.0, 30.0, 2, "× slower, in one launch."),
        (20.0, 1200.0, 1, "tcp measured 120× slower, in one launch."),
    ] {
        let folder = Folder::new();
        for index in 0..5 {
            let results = [result("shm", 8, 10.0), result("mpi", 8, mpi_us), result("tcp", 8, tcp_us)];
            let results = results.into_iter().take(if index == 0 { 3 } else { 2 });
            folder.write(&format!("runs/{index}.json"), launch(results));
        }
        let first = &conclusions(&folder, "runs")[0];
        assert!(first.ends_with(ending) && first.contains(["shm is fastest", " tie"][best - 1]), "{first}");
        let comparison = folder.run("compare runs --format json").json();
        assert_eq!(comparison["cases"][0]["best"].as_array().unwrap().len(), best);
    }
}
