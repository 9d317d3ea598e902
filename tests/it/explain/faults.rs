//! Wrong data, failed runs, and jobs of one rank.

use serde_json::json;

use super::*;

fn spoiled(mut log: Log) -> Log {
    (log.rows[1].2, log.rows[2].2) = (40, 2);
    log
}

#[test]
fn wrong_data_comes_first_with_its_files_sizes_and_the_setting_that_its_runs_share() {
    let log = |(index, protocol): (usize, &str)| {
        let log = Log::new("a b", 20.0 + index as f64 / 10.0)
            .with(&format!("NCCL_PROTO set by environment to {protocol}"));
        (format!("{index}.log"), if protocol == "LL128" { spoiled(log) } else { log }.text())
    };
    let logs = folder(["Simple", "LL128", "Simple", "LL128", "LL"].into_iter().enumerate().map(log));
    let words = [
        "all_reduce at 256 MiB to 512 MiB",
        "84 wrong values in 4",
        "All have NCCL_PROTO=LL128, which no right",
    ];
    let found = answer(&logs, "", 4);
    assert_eq!(found.says("wrong_data", &words)["files"], json!(["./1.log", "./3.log"]));
    assert_eq!(found.serious(), ["fault wrong_data"]);
    assert!(explain(&logs, "").stdout.starts_with("FAIL: wrong data in 2 of 5 runs.\n\nWRONG DATA: "));
}

#[test]
fn a_setting_may_be_only_in_a_folders_name() {
    let mut files = Vec::new();
    for (setting, plugin) in
        ["plain", "fifo", "affinity"].into_iter().flat_map(|each| [(each, "v1"), (each, "v2")])
    {
        for hosts in ["a b", "a b c", "a b c d", "a b c d e"] {
            let log = Log::new(hosts, 20.0 + files.len() as f64 / 100.0);
            let log = if plugin == "v2" && hosts.len() > 3 { spoiled(log) } else { log };
            files.push((format!("{setting}_{plugin}/{}.log", hosts.len()), log.text()));
        }
    }
    let words =
        ["All have v2 in the folder's name and 3 ranks or more", "none in affinity_v1, fifo_v1, plain_v1"];
    answer(&folder(files), "", 4).says("wrong_data", &words);
}

#[test]
fn wrong_data_is_found_where_the_collective_or_the_ranks_are_not_known() {
    let osu = "# OSU MPI Allreduce Latency Test v7.4\n# Size Avg Latency(us) Validation\n4 1.50 Pass\n8 1.60 Fail\n";
    let hypercube = spoiled(Log::new("a b", 20.0)).text().replace("all_reduce_perf", "hypercube_perf");
    let bare = "4096 1024 float sum -1 9.00 0.46 0.91 0 9.00 0.46 0.91 7\n";
    for text in [osu, &hypercube, bare] {
        assert_eq!(answer(&folder([("x.log", text)]), "", 4).serious(), ["fault wrong_data"]);
    }
}

const ECHO: &str = "a1: Test NCCL failure common.cu:9 'remote process exited or there was a network error / '\n \
    .. a1 pid 7: Test failure common.cu:5\nsrun: error: a1: task 0: Exited with exit code 3\n";

#[test]
fn a_failure_is_its_first_cause_and_not_an_echo() {
    let harmless = "a1:7:7 [0] misc/ibvwrap.cc:63 NCCL WARN Failed to open libibverbs.so[.1]\n";
    let causes = [
        (
            "a2:7:8 [0] ibvwrap.cc:9 NCCL WARN Call to ibv_create_qp failed with error No space\n",
            "ibv_create_qp",
        ),
        ("srun: error: a2: task 1: Segmentation fault\n", "Segmentation fault"),
        ("a2: Test CUDA failure common.cu:3 'out of memory'\n", "out of memory"),
    ];
    for (cause, words) in causes {
        for ending in [format!("{cause}{ECHO}"), format!("{ECHO}{cause}")] {
            let logs =
                folder([("x.log", format!("{}{harmless}{ending}", Log::new("a1 a2", 1.0).preamble()))]);
            let found = answer(&logs, "", 1);
            found.says("failed_run", &[words]);
            assert_eq!(found.serious(), ["fault failed_run a2"]);
        }
    }
}

#[test]
fn a_warning_that_the_run_survived_is_no_cause() {
    let mut log = Log::new("a1 a2", 20.0);
    log.remarks = "a2:7:8 [0] init.cc:9 NCCL WARN Something odd\n".to_owned();
    assert!(answer(&folder([("x.log", log.text())]), "", 0).serious().is_empty());
    let limit = "slurmstepd: error: *** JOB 5 ON a1 CANCELLED AT 2026-02-03T04:05:06 DUE TO TIME LIMIT ***\n";
    let found = answer(&folder([("x.log", log.text().replace(FOOTER, limit))]), "", 1);
    found.says("failed_run", &["TIME LIMIT"]);
    assert_eq!(found.serious(), ["fault failed_run"]);
}

#[test]
fn failures_name_the_host_that_they_have_in_common() {
    let mut files = pairs(&HOSTS, |a, b| (b != "b3" || a == "b2").then_some(45.0));
    for host in ["a1", "a2", "a3"] {
        let text = Log::new(&format!("{host} b3"), 1.0).preamble() + &ECHO.replace("a1", host);
        files.push((format!("{host}_b3.log"), text));
    }
    let found = answer(&folder(files), "", 1);
    assert_eq!(found.serious(), ["fault failed_run b3"]);
    found.says("failed_run", &["3 of 26 runs", "b3 is in all of them, and in 2 finished runs"]);
}

#[test]
fn a_run_that_died_before_its_first_line_is_a_failure() {
    let crash = "a3: Test CUDA failure common.cu:3 'no CUDA-capable device is detected'\n".to_owned();
    let logs = folder([("1.log", Log::new("a1 a2", 20.0).text()), ("2.log", crash)]);
    assert_eq!(answer(&logs, "", 1).serious(), ["fault failed_run a3"]);
}

#[test]
fn a_jobs_file_of_errors_gives_the_cause_and_is_no_second_run() {
    let error = "srun: error: a2: task 1: Bus error (core dumped)\n".to_owned();
    let found = answer(&folder([("7.out", Log::new("a1 a2", 1.0).preamble()), ("7.err", error)]), "", 1);
    assert_eq!(
        (found.serious(), &found.0["runs"]["count"]),
        (vec!["fault failed_run a2".to_owned()], &json!(1))
    );
}

#[test]
fn damaged_rows_and_another_programs_traceback_are_no_failure() {
    let osu =
        "# OSU MPI Latency Test v7.4\n# Size Latency (us)\n4 1.50\nTraceback (most recent call last):\n";
    let torn = Log::new("a b", 20.0).text().replacen("20.00 0\n", "\n", 1);
    assert_eq!(answer(&folder([("a.log", osu), ("b.log", &torn)]), "", 0).serious(), ["warning not_checked"]);
}

#[test]
fn a_stray_number_within_a_torn_row_is_no_wrong_data() {
    let log = Log::new("a b", 20.0);
    let torn = log.text().replacen(" -1 ", " -1\n7\n", 1);
    let unreadable = log.text().replace(&log.table(), "");
    for text in [torn, unreadable] {
        assert_eq!(answer(&folder([("x.log", text)]), "", 0).serious(), ["warning not_checked"]);
    }
}

#[test]
fn a_job_that_ran_as_many_jobs_is_no_all_clear() {
    let alone = Log::new("a1", 900.0).text();
    let mixed: String = alone.lines().map(|line| format!("{line}\n{}\n", line.replace("a1", "a2"))).collect();
    let of_four = Log::new("a1 a1 a1 a1", 200.0).text().replace("nGpus 1", "nGpus 4");
    for text in [alone.clone(), mixed, format!("$ mpirun -np 2 ./all_reduce_perf -g 4\n{of_four}")] {
        let found = answer(&folder([("x.log", &text)]), "", 0);
        assert_eq!(found.serious(), ["warning one_rank"], "{text}");
    }
    // The list of ranks is lost, and NCCL's own line shows that they did meet.
    let unlisted =
        format!("$ mpirun -np 4 ./all_reduce_perf -g 1\n{HEADINGS}{}", Log::new("a1", 900.0).table());
    let met = "a1:7:9 [0] NCCL INFO comm 0x1 rank 0 nRanks 4 nNodes 2 localRanks 2 localRank 0\n";
    let is_alone = |text: String| {
        answer(&folder([("x.log", text)]), "", 0).serious().contains(&"warning one_rank".to_owned())
    };
    assert_eq!([is_alone(unlisted.clone()), is_alone(unlisted + met)], [true, false]);
    assert!(answer(&folder([("x.log", of_four)]), "", 0).serious().is_empty());
    let logs = folder([("x.log", alone)]);
    let imported = run(collbench("import x.log").current_dir(&logs)).expect_code(0);
    assert!(imported.stdout.contains("one rank, which communicates nothing"), "{}", imported.stdout);
}

#[test]
fn the_tools_own_limit_is_a_fault() {
    let text = Log::new("a b", 20.0).text().replace("bandwidth : 1", "bandwidth : 20 FAILED");
    answer(&folder([("x.log", text)]), "", 1).says("missed_limit", &["NCCL_TESTS_MIN_BW"]);
}

#[test]
fn an_error_after_a_whole_table_and_wrong_values_in_half_a_row_are_said() {
    let log = Log::new("a b", 20.0);
    let crashed = folder([("x.log", log.text() + "srun: error: b: task 1: Segmentation fault\n")]);
    answer(&crashed, "", 0).says("doubt", &["Segmentation fault"]);
    let cut = format!("{}{HEADINGS}4000000 1000000 float sum -1 200.00 20.00 20.00 7", log.preamble());
    answer(&folder([("x.log", cut)]), "", 4).says("wrong_data", &["7 wrong values"]);
}

#[test]
fn a_table_that_has_no_closing_line_fails_by_the_words_of_its_mpi_or_scheduler() {
    let table = "# OSU MPI Broadcast Latency Test v7.4\n# Size       Avg Latency(us)\n1  1.20\n2  1.21\n";
    for ending in [
        "[a1:77] *** An error occurred in MPI_Bcast",
        "Abort(15) on node 1 (rank 1 in comm 0): Fatal error in internal_Bcast: Message truncated",
        "[a1:77:0] ib_mlx5_log.c:171 Transport retry count exceeded on mlx5_0:1/IB",
        "a1: rank 3 died from signal 11",
        "=>> PBS: job killed: walltime 61 exceeded limit 60",
        "TERM_RUNLIMIT: job killed after reaching LSF run time limit.",
    ] {
        let found = answer(&folder([("osu.log", format!("{table}{ending}\n"))]), "--world-size 2", 1);
        assert_eq!(found.serious(), ["fault failed_run"], "{ending}");
    }
}

#[test]
fn results_that_are_packed_or_have_no_time_give_no_all_clear() {
    for (name, start) in
        [("b.log.xz", &b"\xfd7zXZ\0"[..]), ("b.zst", b"\x28\xb5\x2f\xfd"), ("b.bz2", b"BZh9")]
    {
        let logs = folder([("a.log", Log::new("a1 a2", 45.0).text().as_bytes()), (name, start)]);
        assert_eq!(answer(&logs, "", 0).serious(), ["warning not_checked"], "{name}");
    }
    let row = |size, time, wrong| {
        serde_json::json!({"name": "AllReduce", "gpus": 2, "size": size, "type": "float", "redop": "sum",
            "inPlace": 0, "time": time, "algBw": 1.0, "busBw": 1.0, "#wrong": wrong})
    };
    let rows = format!("{}\n{}\n", row(1000, 1.0, "0"), row(2000, -1.0, "50"));
    assert!(answer(&folder([("rccl.json", rows)]), "", 4).has("wrong_data"));
}
