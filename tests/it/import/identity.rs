//! What a log is taken to be a measurement of, where its lines, its name and the flags disagree.

use super::*;

const HEADINGS: &str = "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n";
const FOOTER: &str = "# Out of bounds values : 0 OK\n";

/// An unnamed run with this many GPUs in each process, this many listed ranks, and one row.
fn log(gpus: usize, listed: usize, row: &str) -> String {
    let ranks: String =
        (0..listed).map(|rank| format!("# Rank {rank} Pid 9 on a device 0 [0x01] Some GPU\n")).collect();
    format!("# nThread 1 nGpus {gpus} minBytes 8 warmup iters: 5 iters: 20\n{ranks}{HEADINGS}{row}\n{FOOTER}")
}

fn all_reduce_row(ranks: f64) -> String {
    let cells = format!("2000.0 40.00 {:.2} 0", 80.0 * (ranks - 1.0) / ranks);
    format!("80000000 20000000 float sum -1 {cells} {cells}")
}

const ALL_GATHER: &str = "800000 50000 float none -1 20.00 40.00 30.00 0 20.00 40.00 30.00 0";
const ALL_TO_ALL: &str = "800000 50000 float none -1 80.00 10.00 7.50 0 80.00 10.00 7.50 N/A";
const BROADCAST: &str = "800000 200000 float none 1 20.00 40.00 40.00 0 20.00 40.00 40.00 0";

#[track_caller]
fn expect_warning(report: &Value, text: &str) {
    assert!(report["warnings"].to_string().contains(text), "no {text:?} in {}", report["warnings"]);
}

#[test]
fn rccl_is_not_nccl() {
    let text = fixture("rccl.log");
    let report = &import(&text, "--backend nccl")[0];
    assert_eq!(rows(report, "backend device implementation")[0], "rccl rocm RCCL 2.26.6");
    assert_eq!(report["source"]["tool"], "rccl-tests");
    expect_warning(report, "--backend nccl was not used");

    let then_a_bare_table = format!("{text}{HEADINGS}{ALL_GATHER}\n{FOOTER}");
    assert_eq!(rows(&import(then_a_bare_table, "")[1], "backend")[0], "rccl");
    expect_warning(&import(log(1, 0, ALL_GATHER), "")[0], "for RCCL add --backend rccl");
    let without_versions: String =
        text.split_inclusive('\n').filter(|line| !line.contains("ersion")).collect();
    assert_eq!(rows(&import(&without_versions, "")[0], "backend")[0], "rccl");
    let [bare, nvidia] = ["", "NVIDIA"].map(|maker| without_versions.replace("AMD", maker));
    assert_eq!(rows(&import(bare, "--backend rccl")[0], "backend device")[0], "rccl rocm");
    assert_eq!(rows(&import(nvidia, "--backend rccl")[0], "backend device")[0], "nccl cuda");
}

#[test]
fn our_stand_in_keeps_its_backend_in_text_and_json() {
    let folder = tempfile::tempdir().unwrap();
    let line = "nccl-tests all_gather -b 64 -e 64 -g 2 -n 2 -w 0 --backend gloo -J out.json";
    let text = run(collbench(line).current_dir(&folder)).expect_code(0).stdout;
    for saved in [text, std::fs::read_to_string(folder.path().join("out.json")).unwrap()] {
        assert_eq!(
            rows(&import(saved, "")[0], "backend device collective bytes")[0],
            "gloo cpu all_gather 64"
        );
    }
}

#[test]
fn a_shortened_list_of_ranks_is_not_the_world() {
    let ranks = |text: &str, flags| import(text, flags)[0]["world_size"].clone();
    for (gpus, listed) in [(8, 2), (1, 2), (1, 1), (8, 8), (1, 0)] {
        let text = log(gpus, listed, &all_reduce_row(16.0));
        assert_eq!([ranks(&text, "--world-size 16"), ranks(&text, "")], [16, 16], "{text}");
    }
    assert_eq!(ranks(&log(1, 2, ALL_GATHER), ""), 4);
    // A broadcast's figures are the same on any number of ranks.
    let whole = log(1, 2, BROADCAST);
    let cut = whole.replace(HEADINGS, &format!("...\n{HEADINGS}"));
    assert_eq!([ranks(&whole, "--world-size 6"), ranks(&cut, "--world-size 6")], [2, 6]);
    refused(log(8, 2, BROADCAST), "", "add --world-size");
    refused(log(8, 2, BROADCAST), "--world-size 12", "do not fit 12 ranks");
    refused(log(1, 0, &all_reduce_row(1000.0)), "", "add --world-size");
}

#[test]
fn each_run_of_a_file_has_its_own_world_size() {
    let text = log(1, 0, &all_reduce_row(2.0)) + &log(1, 0, &all_reduce_row(6.0));
    let [two, six] = &import(text, "--collective all_reduce --world-size 2")[..] else { panic!("not two") };
    assert_eq!([&two["world_size"], &six["world_size"]], [2, 6]);
    assert_eq!(rows(six, "busbw_gb_per_s")[0], "66.67");
    expect_warning(six, "--world-size 2 was not used");
}

#[test]
fn a_flag_cannot_relabel_a_collective() {
    refused(log(1, 2, BROADCAST), "--collective all_reduce", "cannot be all_reduce");
    refused(log(1, 2, BROADCAST), "--collective sendrecv", "it has a root");
    refused(log(1, 4, ALL_TO_ALL), "--collective all_gather", "only its out-of-place result is checked");
    refused(log(1, 4, ALL_GATHER), "--collective reduce_scatter", "redop is none");

    let both = log(1, 4, ALL_GATHER) + &log(1, 4, ALL_TO_ALL);
    let [report] = &import(both, "--collective all_gather")[..] else { panic!("not one report") };
    assert_eq!(rows(report, "latency_us/mean"), ["20.00", "20.00"]);
    expect_warning(report, "left out: the nccl-tests run at line 9");
}

/// The distinct values of these fields among the reports that `show` finds in a folder.
fn shown(files: &[(&str, String)], flags: &str, fields: &str) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    let reports = run(collbench(&format!("show . --format json {flags}")).current_dir(&folder)).json();
    reports.as_array().unwrap().iter().map(|report| rows(report, fields).remove(0)).collect()
}

#[test]
fn file_names_keep_a_folders_collectives_and_backends_apart() {
    let files = [("all_gather.log", log(1, 4, ALL_GATHER)), ("n2_alltoall_perf.txt", log(1, 4, ALL_TO_ALL))];
    for flags in ["", "--collective all_gather"] {
        assert_eq!(
            shown(&files, flags, "collective latency_us/mean"),
            ["all_gather 20.00", "all_to_all 80.00"]
        );
    }
    let misnamed = [("all_reduce.log", log(1, 2, BROADCAST)), ("b.log", log(1, 4, ALL_GATHER))];
    assert_eq!(shown(&misnamed, "", "collective"), ["broadcast", "all_gather"]);

    let folder = tempfile::tempdir().unwrap();
    let line = "--backend gloo,tcp --collective all_reduce --iters 2 --fb5logger logs/";
    run(collbench(line).current_dir(&folder)).expect_code(0);
    let compared = run(collbench("compare logs --world-size 2 --format json").current_dir(&folder)).json();
    let backends: Vec<_> =
        compared["columns"].as_array().unwrap().iter().map(|each| &each["backend"]).collect();
    assert_eq!(backends, ["gloo", "tcp"]);
    expect_warning(&import(fixture("fb5.log"), "--world-size 4")[0], "does not name its backend");
}

#[test]
fn interleaved_jobs_are_parted_by_their_prefixes_or_refused() {
    let mixed = |jobs: [&str; 2], prefixes: [&str; 2]| -> String {
        let pairs = jobs[0].lines().zip(jobs[1].lines());
        pairs.map(|(a, b)| format!("{}{a}\n{}{b}\n", prefixes[0], prefixes[1])).collect()
    };
    let osu = fixture("osu-latency.txt");
    let nccl = log(1, 4, ALL_GATHER);
    let cases = [
        (&nccl, "20.00 40.00 30.00", "40.00 20.00 15.00", ["20.00", "40.00"]),
        (&osu, "1.25", "3.00", ["2.50", "6.00"]),
    ];
    for (text, fast, slow, expected) in cases {
        let slower = text.replace(fast, slow);
        for (prefixes, labels) in
            [(["n1: ", "n2: "], ["n1", "n2"]), (["[09:00:01] [0] ", "[09:00:02] [1] "], ["0", "1"])]
        {
            let reports = import(mixed([text, &slower], prefixes), "");
            let found =
                reports.iter().map(|each| (each["label"].clone(), rows(each, "latency_us/mean").remove(0)));
            assert!(
                found.eq(labels.map(Value::from).into_iter().zip(expected.map(String::from))),
                "{reports:?}"
            );
            assert!(reports.iter().all(|report| report["status"] == "complete"));
        }
        refused(mixed([text, &slower], ["", ""]), "", "several jobs is interleaved");
    }
}

#[test]
fn rows_without_headings_are_left_out_aloud() {
    let report = &import(format!("{}{BROADCAST}\n", log(1, 4, ALL_GATHER)), "")[0];
    assert_eq!(rows(report, "collective"), ["all_gather"; 2]);
    expect_warning(report, "no headings above them, from line 9");
}

#[test]
fn a_timestamp_may_have_any_zone() {
    let stamped: String =
        fixture("rccl.log").lines().map(|line| format!("2026-05-04T01:02:03.5-07:00 {line}\n")).collect();
    let report = &import(stamped, "")[0];
    assert_eq!(report["started_at"], "2026-05-04T08:02:03.500Z");
    assert_eq!(report["results"], import(fixture("rccl.log"), "")[0]["results"]);
}

#[test]
fn a_labelled_number_after_a_table_is_not_one_of_its_rows() {
    let barrier = "# OSU MPI Barrier Latency Test v7.4\n# Avg Latency(us)\n 1.50\n".to_owned();
    assert_eq!(
        rows(&import(format!("{barrier}1700000000\n"), "--world-size 2")[0], "latency_us/mean"),
        ["1.50"]
    );
    for table in [fixture("osu-latency.txt"), barrier] {
        let [plain, followed] = ["", "Elapsed: 12.25\nload: 3 0.75\n1. `x` is a note\n"]
            .map(|after| import(format!("{table}{after}"), "--world-size 2"));
        assert_eq!(followed[0]["results"], plain[0]["results"]);
        assert_eq!(followed[0]["status"], "complete");
    }
}
