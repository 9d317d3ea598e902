//! `collbench compare` on reports whose figures are known.

mod columns;
mod conclusions;

use crate::support::reports::{Folder, assert_shows, launch, result, with};
use serde_json::{Value, json};

fn names(comparison: &Value) -> Vec<&str> {
    comparison["columns"].as_array().unwrap().iter().map(|column| column["name"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_near(actual: &Value, expected: f64) {
    assert!((actual.as_f64().unwrap() / expected - 1.0).abs() < 1e-3, "{actual} is not {expected}");
}

/// Writes one launch of one gloo case per latency.
fn write_run(folder: &Folder, name: &str, latencies: &[f64]) {
    for (index, &us) in latencies.iter().enumerate() {
        folder.write(&format!("{name}/{index}.json"), launch([result("gloo", 4096, us)]));
    }
}

#[test]
fn the_backends_of_one_launch_are_columns() {
    let folder = Folder::new();
    folder.write("a.json", launch([result("gloo", 4096, 20.0), result("mpi", 4096, 8.0)]));
    let expected = "\
Undecided: gloo took 2.5× as long as mpi, which 1 launch cannot tell from noise.

To settle it, measure with --repeat auto.

#  name  typical loss
1  mpi          1.00×
2  gloo          2.5×

Time (p50)
collective  bytes     gloo      mpi
all_reduce  4 KiB  20.0 µs  8.00 µs

From 1 launch of each. A loss is the time over that of the fastest.

More: --details
";
    let unnamed = |backend, us| with(result(backend, 4096, us), json!({"implementation": null}));
    folder.write("b.json", launch([unnamed("gloo", 20.0), unnamed("mpi", 8.0)]));
    assert_eq!(folder.stdout("compare b.json"), expected);
    let expected =
        ["gloo: synthetic gloo; 1 launch", "all_reduce 4 KiB gloo 20.0 µs 40.0 µs 0.205 2.5× undecided"];
    assert_shows(&folder.stdout("compare a.json --details"), &expected);
    assert_shows(
        &folder.stdout("compare a.json --format markdown"),
        &["| all_reduce | 4 KiB | 20.0 µs | 8.00 µs |"],
    );
    let csv = folder.stdout("compare a.json --format csv");
    assert_shows(&csv, &["p50,mpi,mpi,cpu,1,8,12,16,0.512,0.512,,,0.4,,,,mpi,no_interval,"]);
}

#[test]
fn paths_and_labels_tell_runs_of_one_backend_apart() {
    let folder = Folder::new();
    let labelled = |label| with(launch([result("gloo", 8, 1.0)]), json!({"label": label}));
    for (name, label) in [("a", "old"), ("b", "new"), ("c", "old")] {
        folder.write(&format!("labelled/{name}.json"), labelled(label));
    }
    write_run(&folder, "plain", &[1.0, 2.0]);
    for (paths, expected) in [
        ("plain", vec!["gloo"]),
        ("plain/0.json plain/1.json", vec!["0.json", "1.json"]),
        ("labelled", vec!["old", "new"]),
        ("labelled/a.json labelled/b.json labelled/c.json", vec!["old", "new"]),
        ("labelled/a.json labelled/c.json", vec!["a.json", "c.json"]),
        ("labelled/b.json plain/", vec!["new", "plain"]),
    ] {
        assert_eq!(names(&folder.run(&format!("compare {paths} --format json")).json()), expected);
    }
}

#[test]
fn a_winner_needs_an_interval_that_excludes_one() {
    let folder = Folder::new();
    write_run(&folder, "base", &[10.0, 20.0, 40.0]);
    write_run(&folder, "near", &[12.0, 24.0, 48.0]);
    write_run(&folder, "far", &[100.0, 200.0, 400.0]);
    assert_shows(&folder.stdout("compare base near"), &["20.0 µs 24.0 µs undecided"]);
    assert_shows(&folder.stdout("compare base far"), &["20.0 µs 200 µs base\n"]);
    let case = &folder.run("compare base near far --format json").json()["cases"][0];
    assert_eq!((&case["winner"], &case["verdict"]), (&Value::Null, &json!("undecided")));
}

#[test]
fn backends_that_shared_their_launches_are_paired() {
    let folder = Folder::new();
    for (index, us) in [10.0, 20.0, 40.0].into_iter().enumerate() {
        let results = [result("gloo", 8, us), result("mpi", 8, us * (1.2 + 0.01 * index as f64))];
        folder.write(&format!("runs/{index}.json"), launch(results));
    }
    let case = &folder.run("compare runs --format json").json()["cases"][0];
    assert_eq!((&case["winner"], &case["results"][1]["paired"]), (&json!("gloo"), &json!(true)));
    assert_near(&case["results"][1]["ratio_low"], 1.1854);
}

#[test]
fn copies_checkpoints_and_repeats_are_one_launch() {
    let folder = Folder::new();
    let report = launch([result("gloo", 8, 2.0), result("gloo", 8, 8.0)]);
    let checkpoint = with(report.clone(), json!({"status": "running", "results": [result("gloo", 8, 2.0)]}));
    folder.write("runs/a.json", checkpoint).write("runs/b.json", &report).write("runs/c.json", &report);
    let cell = &folder.run("compare runs --format json").json()["cases"][0]["results"][0];
    assert_eq!(cell["launches"], 1);
    assert_near(&cell["latency_us"], 5.0);
    assert_shows(
        &folder.stdout("compare runs --details"),
        &["Left out 2 reports", "several results of one launch"],
    );
}

#[test]
fn unlike_cases_are_joined_only_on_request() {
    let folder = Folder::new();
    folder.write("a.json", launch([result("gloo", 4096, 8.0)]));
    folder.write("ranks.json", with(launch([result("mpi", 4096, 4.0)]), json!({"world_size": 4})));
    for (field, value) in [("timing", "pipelined"), ("mode", "overlap"), ("dtype", "int8")] {
        folder
            .write(&format!("{field}.json"), launch([with(result("mpi", 4096, 4.0), json!({field: value}))]));
    }
    for (file, field) in [("ranks", "world_size"), ("timing", "timing"), ("mode", "mode"), ("dtype", "dtype")]
    {
        let command = format!("compare a.json {file}.json");
        let apart = folder.stdout(&command);
        assert_shows(
            &apart,
            &[
                &format!("Nothing was compared: gloo and mpi differ in {field} ("),
                &format!("--ignore {field} would"),
            ],
        );
        assert!(!apart.contains("2.0×"), "{apart}");
        let joined = folder.stdout(&format!("{command} --ignore {field} --details"));
        assert_shows(&joined, &[&format!("Ignoring {field}: gloo has"), "8.00 µs 4.00 µs\n"]);
    }
}

#[test]
fn a_mean_is_only_ever_set_against_a_mean() {
    let folder = Folder::new();
    let only_mean = with(result("mpi", 4000, 5.0), json!({"latency_us": {"mean": 5.0}}));
    folder.write("a.json", launch([result("gloo", 4000, 8.0), only_mean]));
    assert_shows(&folder.stdout("compare a.json"), &["statistic (p50 against mean); --ignore statistic"]);
    let joined = folder.stdout("compare a.json --ignore statistic --details");
    assert_shows(&joined, &["Time (mean)", "4000 B 10.0 µs 5.00 µs", "gloo 10.0 µs 16.0 µs 0.400"]);
}

#[test]
fn speeds_are_shares_of_the_reference_or_the_link() {
    let folder = Folder::new();
    let results = [result("gloo", 10_000, 20.0), result("tcp", 10_000, 10.0), result("shm", 10_000, 2.0)];
    folder.write("all.json", launch(results.clone())).write("network.json", launch(results[..2].to_vec()));
    let shares = |arguments: &str| {
        let case = folder.run(&format!("compare {arguments} --format json")).json()["cases"][0].take();
        Vec::from_iter(
            case["results"]
                .as_array()
                .unwrap()
                .iter()
                .map(|each| each["percent_of_reference"].as_f64().unwrap().round()),
        )
    };
    assert_eq!(shares("all.json"), [10.0, 20.0, 100.0]);
    assert_eq!(shares("network.json"), [50.0, 100.0]);
    assert_eq!(shares("all.json --reference tcp"), [50.0, 100.0, 500.0]);
    assert_eq!(shares("all.json --link-rate 80Gbit"), [5.0, 10.0, 50.0]);
    assert_shows(&folder.stdout("compare all.json --link-rate 80Gbit"), &["peak, of 80Gbit", "1.00× 50.0%"]);
    assert_shows(&folder.stdout("compare all.json"), &["The library that loses least is gloo"]);
    assert!(!folder.stdout("compare all.json --details").contains("beaten"));
    folder.write("beaten.json", launch([result("mpi", 10_000, 1.0), results[0].clone(), results[2].clone()]));
    for flags in ["", "--reference shm"] {
        assert_eq!(shares(&format!("beaten.json {flags}")), [100.0, 5.0, 50.0]);
        let details = folder.stdout(&format!("compare beaten.json --details {flags}"));
        assert_shows(&details, &["The reference, shm, is beaten by mpi, by up to 2.0×"]);
    }
    assert_shows(&folder.stdout("compare all.json --link-rate 20Gbit"), &["20Gbit is exceeded by shm"]);
    folder.run("compare all.json --reference nccl").expect_code(2).expect_message(r#""gloo", "tcp", "shm""#);
    folder.run("compare all.json --link-rate 100").expect_code(2).expect_message("with its unit");
}

#[test]
fn a_sweep_shows_its_crossover_fit_and_cliff() {
    let sweep = (3..25).rev().map(|power| 1u64 << power).flat_map(|bytes| {
        let handshake = if bytes > 4096 { 7.0 } else { 0.0 };
        let (gloo, mpi) = (20.0 + bytes as f64 / 8e3, 1.0 + handshake + bytes as f64 / 4e3);
        [result("gloo", bytes, gloo), result("mpi", bytes, mpi)]
    });
    let folder = Folder::new();
    folder.write("a.json", launch(sweep));
    let expected = [
        "at the smallest and largest sizes of 22 cases",
        "worst miss\nall_reduce on gloo 20.0 µs 8.00 0%\n\n",
        "Cliffs\nall_reduce on mpi: time jumps from 2.02 µs at 4 KiB to 10.0 µs at 8 KiB\n",
    ];
    assert_shows(&folder.stdout("compare a.json --details"), &expected);
    let sweep = &folder.run("compare a.json --format json").json()["sweeps"][0];
    assert_eq!(
        sweep["winner_changes"],
        json!([{"from": "mpi", "to": "gloo", "between_bytes": [65536, 131072]}])
    );
}

#[test]
fn what_could_mislead_is_said() {
    let folder = Folder::new();
    folder.write("a.json", launch([result("gloo", 8, 1.0)]));
    let changes = json!({
        "status": "interrupted", "config": {"inject_delay": "1:200us"}, "environment": {"NCCL_ALGO": "Ring"},
    });
    folder.write("b.json", with(launch([result("gloo", 8, 201.0)]), changes));
    let expected = [
        "NCCL_ALGO: not stated in a.json, Ring in b.json",
        "b.json did not finish. The run was interrupted",
        "b.json: Slowed on purpose: --inject-delay 1:200us",
    ];
    assert_shows(&folder.stdout("compare a.json b.json --details"), &expected);
}

#[test]
fn a_long_ranking_has_its_two_ends_and_the_details_have_it_all() {
    let folder = Folder::new();
    write_run(&folder, "runs", &(1..=12).map(f64::from).collect::<Vec<_>>());
    let paths: Vec<_> = (0..12).map(|index| format!("runs/{index}.json")).collect();
    let table = folder.stdout(&format!("compare {}", paths.join(" ")));
    assert_shows(&table, &["\n1 0.json 1.00×\n", "\n4 3.json 4.0×\n9 8.json 9.0×\n", "\n12 11.json 12×\n"]);
    assert_shows(&folder.stdout(&format!("compare {} --details", paths.join(" "))), &["\n5 4.json 5.0×\n"]);
}

#[test]
fn extreme_figures_do_not_panic() {
    let figures = [0.0, 1e-300, 1.0, 1e300, 0.0];
    let sizes = [0, 1, 2, u64::MAX - 1, u64::MAX];
    let folder = Folder::new();
    for index in 0..3 {
        let results = sizes.iter().zip(figures.iter().cycle().skip(index)).flat_map(|(&bytes, &us)| {
            let damaged = json!({"histogram": "AAAA", "rank_mean_us": [-1.0, 0.0, us]});
            [with(result("shm", bytes, us), damaged), result("mpi", bytes, 1.0)]
        });
        folder.write(&format!("runs/{index}.json"), launch(results));
    }
    for format in ["table", "json", "csv", "markdown", "html"] {
        for paths in ["runs", "runs/0.json runs/1.json runs/2.json"] {
            assert!(
                folder.stdout(&format!("compare {paths} --details --format {format}")).contains("all_reduce")
            );
        }
    }
}

#[test]
fn nothing_to_compare_is_an_error() {
    let folder = Folder::new();
    folder.write("empty.json", launch([]));
    folder.run("compare empty.json").expect_code(2).expect_message("no results");
    folder.run("compare absent.json").expect_code(2).expect_message("absent.json");
    folder.run("compare empty.json --ignore colour").expect_code(2).expect_message("choose from");
}

#[test]
fn launches_that_all_lack_results_still_make_a_page() {
    let folder = Folder::new();
    folder.write("one.json", launch([])).write("other.json", launch([]));
    assert_shows(&folder.stdout("show one.json other.json --format html"), &["one.json", "other.json"]);
}

#[test]
fn two_osu_files_compare_with_each_other_but_not_silently_with_ours() {
    let osu =
        |us| format!("# OSU MPI Allreduce Latency Test v5.9\n# Size       Avg Latency(us)\n4096    {us}\n");
    let folder = Folder::new();
    folder.write("first-fabric.txt", osu("60.00")).write("second-fabric.txt", osu("45.00"));
    let table = folder.stdout("compare first-fabric.txt second-fabric.txt --world-size 1024");
    assert_shows(&table, &["all_reduce 4 KiB 60.0 µs 45.0 µs", "first-fabric.txt took 1.33× as long"]);

    folder.write("ours.json", launch([result("gloo", 4096, 24.0)]));
    let command = "compare ours.json first-fabric.txt --world-size 2";
    let table = folder.stdout(&format!("{command} --details"));
    assert!(table.lines().next().unwrap().ends_with("Measure again with --like osu."), "{table}");
    let remedy = table.split_once("; --ignore ").unwrap().1.split(' ').next().unwrap();
    assert!(remedy.ends_with("statistic"), "{remedy}");
    assert_shows(&folder.stdout(&format!("{command} --ignore {remedy}")), &["4 KiB 30.0 µs 60.0 µs"]);

    folder.write("ours.json", launch([result("gloo", 2200, 24.0)]));
    assert_shows(&folder.stdout(command), &["no two columns measured the same"]);
}
