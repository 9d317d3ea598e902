//! Logs as people keep them: prefixed, cut, packed, copied, and with the command above them.

use std::io::Write;

use serde_json::json;

use super::*;

/// The ranks, size and time of each result that `show` finds.
#[track_caller]
fn shown(text: &str, flags: &str) -> Vec<String> {
    let logs = folder([("x.log", text)]);
    let found = run(collbench(&format!("show x.log --format json {flags}")).current_dir(&logs)).json();
    let reports = found.as_array().cloned().unwrap_or(vec![found]);
    let lines = reports.iter().flat_map(|report| {
        assert_eq!(report["status"], "complete");
        report["results"].as_array().unwrap().iter().map(|result| {
            let us = result["latency_us"]["mean"].as_f64().unwrap();
            let [backend, collective] = ["backend", "collective"].map(|key| result[key].as_str().unwrap());
            format!("{backend} {collective} {} {} {us:.0}", report["world_size"], result["bytes"])
        })
    });
    lines.collect()
}

#[test]
fn any_prefix_that_the_lines_share_is_removed() {
    let text = Log::new("a b", 25.0).text();
    let prefixes = [
        "trainer-1  | ",
        "Wed Mar  4 05:06:07 2026[1,0]<stdout>:",
        "x1000c0s1b0n0.hsn 0: ",
        "2026-03-04 05:06:07,890 - bench - INFO - ",
        "(worker1, rank=0, pid=41) ",
        "Mar 04 05:06:07 login2 job[41]: ",
        "\u{1b}[36m(Task pid=41)\u{1b}[0m ",
    ];
    for prefix in prefixes {
        let prefixed: String = text.lines().map(|line| format!("{prefix}{line}\n")).collect();
        assert_eq!(shown(&prefixed, ""), shown(&text, ""), "{prefix}");
    }
    let colour = |line: &str| if line.contains("#wrong") { "\u{1b}[1m" } else { "" };
    let coloured: String = text.lines().map(|line| format!("{}app | {line}\n", colour(line))).collect();
    assert_eq!(shown(&coloured, ""), shown(&text, ""));
}

#[test]
fn the_quoted_command_gives_the_ranks_the_collective_and_the_variables() {
    let table = |us| format!("# OSU MPI Allgather Latency Test v7.4\n# Size Avg Latency(us)\n64 {us}.00\n");
    let two = format!(
        "$ mpirun -np 2 osu_allgather\n{}+ srun -N 2 \\\n --ntasks-per-node=3 /x/osu_allgather\n{}",
        table(5),
        table(9)
    );
    assert_eq!(shown(&two, "--world-size 2"), ["mpi all_gather 2 128 5", "mpi all_gather 6 384 9"]);
    assert_eq!(shown(&format!("== nodes=2 ranks=8 ==\n{}", table(7)), ""), ["mpi all_gather 8 512 7"]);
    // Nothing says which of a script's commands this is.
    let script = format!("mpirun -np 2 osu_allgather\nmpirun -np 6 osu_allgather\n{}", table(5));
    let logs = folder([("x.log", script)]);
    run(collbench("show x.log").current_dir(&logs)).expect_code(2).expect_message("--world-size");

    let row = "8000 1000 float none -1 80.00 0.10 0.05 0 80.00 0.10 0.05 N/A\n";
    let unnamed = Log::new("a b", 0.0).preamble().split_once('\n').unwrap().1.to_owned();
    let command =
        "+ export FI_PROVIDER=efa\n+ mpirun -x NCCL_ALGO=Ring -x NCCL_TOKEN=abc build/alltoall_perf -b 8\n";
    let logs = folder([("x.log", format!("{command}{unnamed}{HEADINGS}{row}{FOOTER}"))]);
    let report = run(collbench("show x.log --format json").current_dir(&logs)).json();
    assert_eq!(report["results"][0]["collective"], "all_to_all");
    assert_eq!(
        report["environment"],
        json!({"FI_PROVIDER": "efa", "NCCL_ALGO": "Ring", "NCCL_TOKEN": "[secret 1]"})
    );
}

#[test]
fn rows_without_headings_are_read_and_are_no_failed_run() {
    let log = Log::new("a b c d", 30.0);
    assert_eq!(shown(&log.table(), ""), shown(&log.text(), ""));
    assert!(answer(&folder([("x.txt", log.table())]), "", 0).serious().is_empty());
}

#[test]
fn a_time_with_two_digits_comes_from_the_rate() {
    let row = "30000000000 7500000000 float sum -1 1.2e+07 2.43 2.43 0 1.2e+07 2.50 2.50 0\n";
    let text = format!("{}{HEADINGS}{row}{FOOTER}", Log::new("a b", 0.0).preamble());
    assert_eq!(
        shown(&text, ""),
        ["nccl all_reduce 2 30000000000 12345679", "nccl all_reduce 2 30000000000 12000000"]
    );
}

#[test]
fn the_json_of_rccl_tests_is_read_as_lines_or_as_an_array() {
    let entry = |ranks: &str, size, wrong: &str| {
        format!(
            r#"{{"name":"ReduceScatter",{ranks},"size":{size},"type":"half","redop":"sum","inPlace":0,"time":40.0,"algBw":20.0,"busBw":17.5,{wrong}}}"#
        )
    };
    let alone = entry(r#""gpus":8"#, 800_000, r##""#wrong":"0""##);
    let with_mpi =
        entry(r#""nodes":2,"ranks":4,"ranksPerNode":2,"gpusPerRank":2"#, 100_000, r#""wrong":"N/A""#);
    for text in [format!("{alone}\n"), format!("[{with_mpi}]")] {
        assert_eq!(shown(&text, ""), ["rccl reduce_scatter 8 800000 40"]);
    }
    answer(&folder([("x.json", with_mpi.replace("N/A", "12"))]), "", 4)
        .says("wrong_data", &["12 wrong values"]);
}

#[test]
fn copies_of_one_run_count_once() {
    let mut log = Log::new("a b c d", 30.0);
    log.rows[3].2 = 5;
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(log.text().as_bytes()).unwrap();
    let logs = folder([
        ("x.log", log.text().into_bytes()),
        ("old/deep/x.log.gz", packed.finish().unwrap()),
        ("table.txt", format!("{HEADINGS}{}", log.table()).into_bytes()),
        ("other.log", Log::new("e f g h", 30.0).text().into_bytes()),
    ]);
    run(collbench("import x.log --json saved.json").current_dir(&logs)).expect_code(0);
    let found = answer(&logs, "", 4);
    assert_eq!([&found.0["runs"]["count"], &found.0["runs"]["copies"]], [2, 3]);
    found.says("wrong_data", &["5 wrong values in 1 result"]);

    let sound = Log::new("a b c d", 30.0);
    let logs = folder([("x.log", sound.text()), ("x.txt", sound.table())]);
    let compared = run(collbench("compare . --format json").current_dir(&logs)).json();
    assert_eq!(compared["cases"][0]["results"][0]["launches"], 1, "{compared:#}");
}

#[test]
fn a_log_and_its_json_are_one_run() {
    let logs = folder([("x.log", "")]);
    let line = "nccl-tests all_reduce -b 64 -e 4096 -f 8 -g 2 -n 2 -w 0 --backend tcp -J x.json";
    std::fs::write(logs.path().join("x.log"), run(collbench(line).current_dir(&logs)).expect_code(0).stdout)
        .unwrap();
    let found = answer(&logs, "", 0);
    assert_eq!([&found.0["runs"]["count"], &found.0["runs"]["copies"]], [1, 1]);
}

#[test]
fn a_gzipped_log_that_is_cut_short_still_shows_its_wrong_data() {
    let cut = |log: &Log| {
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
        packed.write_all(log.text().as_bytes()).unwrap();
        let packed = packed.finish().unwrap();
        folder([("x.log.gz", packed[..packed.len() - 40].to_vec())])
    };
    let mut log = Log::new("a b c d", 30.0);
    answer(&cut(&log), "", 1).says("failed_run", &["cut short"]);
    log.rows[3].2 = 5;
    answer(&cut(&log), "", 4).says("wrong_data", &["5 wrong values"]);
}
