//! The bandwidth tests of OSU and IMB, and the tools that print tables of their own.

use super::*;

const STREAM: &str = "bytes window pattern latency_us/mean algbw_gb_per_s busbw_gb_per_s messages_per_s";

#[test]
fn osu_bandwidth_tests_are_streams() {
    let text = fixture("osu-bandwidth.txt");
    let [two, six] = &import(&text, "--world-size 6")[..] else { panic!("not two reports") };
    assert_eq!(
        rows(two, STREAM),
        ["2000 64 null 32.00 4.00 4.00 2000000.00", "2000 64 0>1,1>0 40.00 6.40 3.20 3200000.00"]
    );
    assert_eq!(
        rows(six, STREAM)[1..],
        ["2000 16 null 10.00 9.60 3.20 4800000.00", "2000 null 0>3,1>4,2>5 5.00 0.40 0.80 null"]
    );
    let [two, six] = &import(&text, "--window 32")[..] else { panic!("not two reports") };
    assert_eq!(rows(two, STREAM)[0], "2000 32 null 16.00 4.00 4.00 2000000.00");
    assert_eq!(rows(six, "window"), ["16", "16"]);
    assert!(two["warnings"].to_string().contains("add --world-size"), "{two}");
}

#[test]
fn imported_streams_line_up_with_our_own() {
    let folder = tempfile::tempdir().unwrap();
    let text = fixture("osu-bandwidth.txt");
    std::fs::write(folder.path().join("osu"), &text[..text.find("# OSU MPI Multiple").unwrap()]).unwrap();
    let here = |line: &str| run(collbench(line).current_dir(&folder));
    for pairs in ["", "--src-ranks 0,1 --dst-ranks 1,0"] {
        here(&format!(
            "--backend tcp --collective stream --like osu --size 2000 --iters 2 {pairs} --json ours/"
        ))
        .expect_code(0);
    }
    assert_eq!(here("compare osu ours --format json").json()["cases"].as_array().unwrap().len(), 2);
}

#[test]
fn osu_names_nccl_and_rccl() {
    for (library, expected) in [("NCCL-CUDA", "nccl cuda"), ("RCCL-ROCM", "rccl rocm")] {
        let text = format!("# OSU {library} Allgather Latency Test v7.5\n# Size Avg Latency(us)\n500 4.00\n");
        let found = rows(&import(text, "--world-size 4")[0], &format!("backend device {FIGURES}"));
        assert_eq!(found, [format!("{expected} all_gather 2000 4.00 0.38")]);
    }
}

#[test]
fn imb_streams_have_their_versions_window_and_allgatherv_stays_apart() {
    let text = fixture("imb-pairs.txt");
    let [report] = &import(&text, "")[..] else { panic!("not one report") };
    let expected = [
        "0 256 null 100.00 null null 5120000.00",
        "4000000 256 null 249987.79 8.19 4.10 2048.10",
        "1000 256 0>2,1>3,2>0,3>1 500.00 2.05 0.51 2048000.00",
        "2000 null null 4.00 0.50 0.38 null",
        "2000 null equal counts 5.00 0.40 0.30 null",
    ];
    assert_eq!(rows(report, STREAM), expected);
    let first = |text: String| rows(&import(text, "")[0], "window latency_us/mean").remove(0);
    assert_eq!(first(text.replace("2021.9", "2019 Update 6")), "64 25.00");
    assert_eq!(first(text.replace("-npmin", "-window_size 128 -npmin")), "128 50.00");
    let in_binary_megabytes = text.replace("8192.40", "7812.88");
    assert_eq!(rows(&import(in_binary_megabytes, "")[0], "messages_per_s")[1], "2048.10");
}

#[test]
fn ucc_sizes_follow_its_version() {
    let old = fixture("ucc-perftest.txt");
    refused(&old, "", "add --world-size");
    refused(&old, "--world-size 8", "does not fit all_to_all on 8 ranks");
    let new = old.replace("10000       20000", "40000 80000") + "Total time: 0.025 ms\n";
    for text in [old, new] {
        let found =
            rows(&import(text, "--world-size 4")[0], &format!("backend device dtype placement {FIGURES}"));
        assert_eq!(found, ["ucc cuda bfloat16 out all_to_all 80000 20.00 3.00"]);
    }
    let barrier = "Collective: Barrier\nCount Size Time, us\navg min max\nN/A N/A 3.50 3.00 4.00\n";
    assert_eq!(rows(&import(barrier, "--world-size 4")[0], FIGURES), ["barrier 0 3.50 null"]);
    refused(barrier.replace("Barrier", "Memcpy"), "--world-size 4", "no measurement like Memcpy");
}

#[test]
fn mscclpp_fills_the_columns_of_one_placement() {
    let text = fixture("mscclpp.txt");
    let fields = format!("backend algorithm placement validated {FIGURES}");
    assert_eq!(
        rows(&import(&text, "")[0], &fields),
        ["mscclpp kernel 3 out true all_to_all 4000000 50.00 60.00"]
    );
    refused(&text, "--collective all_gather", "it ran out of place");
    let in_place = text.replace(&format!("250000{:37}", ""), "250000    ");
    assert_eq!(rows(&import(in_place, "")[0], "placement collective"), ["in all_gather"]);
}

#[test]
fn all_reduce_bench_gives_its_bandwidths_in_every_version() {
    let text = fixture("all-reduce-bench.txt");
    let expected = ["all_reduce 2097152 104.86 30.00", "all_reduce 1073741824 10737.42 150.00"];
    for text in [&text, text.split_once('\n').unwrap().1] {
        let report = &import(text, "")[0];
        assert_eq!(report["world_size"], 4);
        assert_eq!(rows(report, FIGURES), expected);
    }
    assert_eq!(
        rows(&import(text.replace("iB", "B"), "")[0], FIGURES)[1],
        "all_reduce 1073741824 10000.00 161.06"
    );
    let one_size = "The average bandwidth of all_reduce with a 2.0GB payload (5 trials, 4 ranks):\n \
                    algbw: 10.000 GBps (80.0 Gbps)\n busbw: 15.000 GBps (120.0 Gbps)\n";
    assert_eq!(rows(&import(one_size, "")[0], FIGURES), ["all_reduce 2000000000 200000.00 15.00"]);
    refused(text.replace("all_reduce", "gather"), "", "only all_reduce");
}

#[test]
fn a_file_past_a_limit_is_refused_with_the_limit() {
    let table = "# OSU MPI Latency Test\n# Size Latency (us)\n".to_owned() + &"1 1\n".repeat(250_001);
    refused(table, "", "limit of 250000 results");
    refused(format!("{{\"nccl_version\": 1, \"a\": \"{}\"}}", ",".repeat(5_000_001)), "", "JSON values");
    let pairs = fixture("imb-pairs.txt").replace("#processes = 4", "#processes = 4000000000");
    refused(pairs, "", "needs from 2 to 1048576 ranks");
}
