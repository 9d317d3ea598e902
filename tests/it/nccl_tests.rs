//! The stand-in for nccl-tests, read as a health-check script reads it.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{BINARY, collbench, run};

fn rows(stdout: &str) -> Vec<Vec<&str>> {
    stdout
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| line.split_whitespace().collect())
        .collect()
}

#[test]
fn a_link_named_after_a_test_prints_its_table() {
    let folder = tempfile::tempdir().unwrap();
    let link = folder.path().join("all_reduce_perf");
    std::os::unix::fs::symlink(BINARY, &link).unwrap();
    let flags = "-b 8 -e 32K -f 16 -g 2 -n 5 -d half -o max --backend gloo";
    let stdout = run(Command::new(link).args(flags.split(' '))).expect_code(0).stdout;
    assert_eq!(stdout.matches("#  Rank ").count(), 2, "{stdout}");
    let rows = rows(&stdout);
    assert_eq!(rows.iter().map(|row| row[0]).collect::<Vec<_>>(), ["8", "128", "2048", "32768"]);
    assert_eq!((&rows[1][1..5], rows[1][8], rows[1][12]), (&["64", "half", "max", "-1"][..], "0", "0"));

    let number = |text: &str| text.trim().parse::<f64>().unwrap();
    let mean = rows.iter().map(|row| number(row[7]) + number(row[11])).sum::<f64>() / 8.0;
    let footer = stdout.lines().find_map(|line| line.strip_prefix("# Avg bus bandwidth    :")).unwrap();
    assert!((number(footer) - mean).abs() <= 0.005, "{stdout}");
    assert!(stdout.contains("# Out of bounds values : 0 OK"));
}

#[test]
fn shares_round_down_to_16_bytes_and_may_be_empty() {
    for program in ["all_gather", "reduce_scatter", "alltoall", "gather", "scatter"] {
        let line = format!("nccl-tests {program} -b 8 -e 2200 -i 2192 -g 4 -n 2 --backend gloo");
        let stdout = run(&mut collbench(&line)).expect_code(0).stdout;
        let sizes: Vec<_> = rows(&stdout).iter().map(|row| (row[0], row[1])).collect();
        assert_eq!(sizes, [("0", "0"), ("2176", "136")], "{stdout}");
    }
}

#[test]
fn a_missing_in_place_form_is_labelled() {
    let stdout =
        run(&mut collbench("nccl-tests sendrecv -b 1K -e 1K -g 2 --backend gloo")).expect_code(0).stdout;
    assert!(stdout.contains("second run out of place"), "{stdout}");
    assert_eq!(rows(&stdout)[0][12], "N/A");
}

#[test]
fn a_missed_least_bandwidth_fails() {
    let mut command = collbench("nccl-tests broadcast -b 1K -e 1K -g 2 --backend gloo");
    assert!(run(command.env("NCCL_TESTS_MIN_BW", "1e9")).expect_code(1).stdout.contains(" FAILED\n"));
    assert!(!run(command.env("NCCL_TESTS_MIN_BW", "0")).expect_code(0).stdout.contains("FAILED"));
}

#[test]
fn without_nccl_no_health_check_can_pass() {
    let outcome =
        run(collbench("nccl-tests all_reduce -b 8 -e 8").env("COLLBENCH_NCCL_LIB", "/no/libnccl.so.2"));
    assert_eq!(outcome.expect_code(3).stdout, "");
}

#[test]
fn a_flag_that_cannot_be_honoured_is_refused_by_name() {
    for flag in [
        "-D 1",
        "-I 1 -m 2",
        "-u 4 --backend gloo",
        "-x 1 --backend gloo",
        "-i 0 -b 8",
        "-G 2 --backend gloo",
        "-R 1 --backend gloo",
    ] {
        run(&mut collbench(&format!("nccl-tests all_reduce {flag}")))
            .expect_code(2)
            .expect_message(&flag[..2]);
    }
}

#[test]
fn the_report_saves_the_settings_as_run_does() {
    let folder = tempfile::tempdir().unwrap();
    let mut command =
        crate::support::collbench("nccl-tests reduce --backend shm -g 2 -b 8 -e 8 -z 3 --json x.json");
    run(command.current_dir(&folder)).expect_code(0);
    let text = std::fs::read_to_string(folder.path().join("x.json")).unwrap();
    let config = &serde_json::from_str::<Value>(&text).unwrap()["config"];
    assert!(config["root"] == json!([0]) && config["buffers"] == "fresh", "{config}");
}

#[test]
fn the_command_lines_of_public_health_checks_run() {
    for (line, sizes) in [
        ("all_reduce --minbytes 8 --maxbytes 16 --stepbytes 0 --stepfactor 2 --warmup 1", &["8", "16"][..]),
        ("broadcast -b 8 -e 8 -r -1", &["8", "8"]),
        ("all_reduce -b 8 -e 8 --blocking=1", &["8"]),
        ("all_reduce -b 8 -e 8 --agg_iters=10 --blocking=1", &["8"]),
    ] {
        let stdout =
            run(&mut collbench(&format!("nccl-tests {line} -g 2 -n 2 --backend gloo"))).expect_code(0).stdout;
        assert_eq!(Vec::from_iter(rows(&stdout).iter().map(|row| row[0])), sizes, "{stdout}");
    }
}

#[test]
fn a_sweep_is_lowered_to_the_memory_of_the_host() {
    let line = "nccl-tests all_reduce -b 1K -e 16384G -f 17179869184 -g 2 -n 1 --backend gloo";
    let stdout = run(&mut collbench(line)).expect_code(0).stdout;
    assert!(stdout.contains("# Reducing maxBytes to ") && rows(&stdout).len() == 1, "{stdout}");
}

#[test]
fn only_the_lines_of_nccl_tests_match_what_scripts_search_for() {
    // The first is crowded on most hosts, the second skips float8, and the third has no bandwidth.
    let crowd = std::thread::available_parallelism().unwrap().get().min(16) + 1;
    for (flags, ranks) in [("sendrecv", crowd), ("all_reduce -d float,f8e4m3", 2), ("all_reduce", 1)] {
        let line = format!("nccl-tests {flags} -b 8 -e 8 -n 1 -g {ranks} --backend gloo");
        let outcome = run(&mut collbench(&line)).expect_code(0);
        let printed = outcome.stdout + &outcome.stderr;
        let count = |pattern| printed.matches(pattern).count();
        assert_eq!([" on ", "bandwidth", "out-of-place", "FAILED"].map(count), [ranks, 1, 1, 0], "{printed}");
    }
}

#[test]
fn the_json_file_repeats_the_table_and_replaces_no_file() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("out.json"), "kept").unwrap();
    let mut command = collbench("nccl-tests all_gather -b 1K -e 1K -g 2 -n 3 -J out.json --backend gloo");
    let stdout = run(command.current_dir(&folder).env("NCCL_API_TOKEN", "secret")).expect_code(0).stdout;
    assert!(stdout.contains("# Writing JSON output to out.json.0\n"), "{stdout}");
    let [kept, text] =
        ["out.json", "out.json.0"].map(|name| std::fs::read_to_string(folder.path().join(name)).unwrap());
    assert!(kept == "kept" && !text.contains("secret"), "{text}");
    let saved: Value = serde_json::from_str(&text).unwrap();
    let (row, printed) = (&saved["results"][0], &rows(&stdout)[0]);
    assert_eq!(
        json!([row["size"], row["count"], row["actual_iterations"], row["in_place"]["nwrong"]]),
        json!([1024, 128, 3, 0.0])
    );
    assert!(
        (row["out_of_place"]["time"].as_f64().unwrap() - printed[5].parse::<f64>().unwrap()).abs() <= 0.5
    );
    assert_eq!(
        json!([saved["out_of_bounds"]["okay"], saved["collbench"]["backend"]]),
        json!(["true", "gloo"])
    );
}

#[test]
fn alltoallv_takes_its_traffic_from_the_variables_of_nccl_tests() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("matrix.txt"), "0 100 7\r\n50 10 7\r\n7 7 7\r\n").unwrap();
    let alltoallv = |flags: &str, variables: &[(&str, &str)]| {
        let mut command = collbench(&format!("nccl-tests alltoallv {flags} -n 1 --backend gloo"));
        run(command.current_dir(&folder).envs(variables.iter().copied()))
    };
    let size_and_count =
        |stdout: String| rows(&stdout).iter().map(|row| format!("{} {}", row[0], row[1])).collect::<Vec<_>>();
    // Three shares of 320 bytes are sent as 0, 320 and 640.
    assert_eq!(
        size_and_count(alltoallv("-b 8 -e 1000 -i 992 -g 3", &[]).expect_code(0).stdout),
        ["0 0", "960 80"]
    );
    let matrix =
        [("NCCL_TESTS_ALLTOALLV_MATRIX_FILE", "matrix.txt"), ("NCCL_TESTS_ALLTOALLV_MATRIX_SCALE", "2")];
    // Rank 1 receives 192 and 16 bytes.
    assert_eq!(size_and_count(alltoallv("-b 1K -e 1K -g 2", &matrix).expect_code(0).stdout), ["208 0"]);
    alltoallv("-b 64 -e 64 -g 2", &matrix).expect_code(2).expect_message("at least 208 bytes");
    alltoallv("-b 1K -e 1K -g 4", &matrix).expect_code(2).expect_message("too few for 4 ranks");
}

#[test]
fn a_table_with_the_times_of_single_iterations_can_be_read_back() {
    let folder = tempfile::tempdir().unwrap();
    let mut command =
        collbench("nccl-tests all_reduce -b 1K -e 1K -g 2 -n 6 -I 1 -K 2 -J a.json --backend gloo");
    let stdout = run(command.current_dir(&folder)).expect_code(0).stdout;
    let saved: Value = serde_json::from_slice(&std::fs::read(folder.path().join("a.json")).unwrap()).unwrap();
    let apart = &saved["results"][0]["in_place_per_iter"];
    let times = Vec::from_iter(apart["times_us"].as_array().unwrap().iter().filter_map(Value::as_f64));
    assert_eq!((times.len(), apart["max_us"].as_f64()), (6, times[2..].iter().copied().reduce(f64::max)));
    std::fs::write(folder.path().join("a.log"), &stdout).unwrap();
    let read = run(collbench("show a.log --format json").current_dir(&folder)).json();
    assert_eq!(read["results"][1]["latency_us"]["mean"].as_f64(), rows(&stdout)[0][13].parse().ok());
}
