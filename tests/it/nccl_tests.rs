//! The stand-in for nccl-tests, read as a health-check script reads it.

use std::process::Command;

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
    assert!(stdout.contains("second out-of-place run"), "{stdout}");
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
    for flag in ["-m 4", "-G 2", "-z 1", "-N 0", "-J out.json", "-R 1"] {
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
    let config = &serde_json::from_str::<serde_json::Value>(&text).unwrap()["config"];
    assert!(config["root"] == serde_json::json!([0]) && config["buffers"] == "fresh", "{config}");
}
