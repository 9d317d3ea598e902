//! The path in other tools' logs, and what comparisons and gates make of it.

use crate::support::reports::{Folder, assert_shows};
use serde_json::{Value, json};

const ADAPTERS: &str = "NET/IB : Using [0]hca0:1/IB [1]hca1:1/IB [RO]; OOB eno1:192.0.2.9<0>";
const DIRECT: &[&str] = &[ADAPTERS, "Channel 00/0 : 1[0] -> 0[0] [receive] via NET/IB/0/GDRDMA"];
const INDIRECT: &[&str] = &[ADAPTERS, "Channel 00/0 : 1[0] -> 0[0] [receive] via NET/IB/0"];
const SOCKETS: &[&str] = &[
    "NET/IB : No device found.",
    "NET/Socket : Using [0]eno1:192.0.2.9<0>",
    "Channel 00/0 : 1[0] -> 0[0] [receive] via NET/Socket/0",
];

fn said(hosts: [(&str, &[&str]); 2]) -> String {
    let of_host = |(pid, (host, lines)): (usize, (&str, &[&str]))| {
        String::from_iter(lines.iter().map(|line| format!("{host}:{pid}:5 [0] NCCL INFO {line}\n")))
    };
    hosts.into_iter().enumerate().map(of_host).collect()
}

/// A run of nccl-tests on two ranks, each with its host and its lines.
fn log(hosts: [(&str, &[&str]); 2], us: f64) -> String {
    let rank = |rank: usize| {
        format!(
            "#  Rank {rank} Group 0 Pid {rank} on {} device 0 [0x1b] NVIDIA H100 80GB HBM3",
            hosts[rank].0
        )
    };
    let cells = format!("{us:.2} {0:.2} {0:.2} 0", 1048.576 / us);
    format!(
        "# Collective test starting: all_reduce_perf\n{}\n{}\n{}\
         # size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n\
         1048576 262144 float sum -1 {cells} {cells}\n# Out of bounds values : 0 OK\n",
        rank(0),
        rank(1),
        said(hosts)
    )
}

fn on_both(lines: &[&str], us: f64) -> String {
    log([("ash", lines), ("yew", lines)], us)
}

fn imported(text: &str) -> Value {
    serde_json::from_str(&Folder::new().write("a.log", text).stdout("show a.log --format json")).unwrap()
}

#[test]
fn a_log_gives_its_path_and_only_a_slow_one_gives_a_finding() {
    let local = &[SOCKETS[0], SOCKETS[1], "Using network Socket", "Channel 00/0 : 0[0] -> 1[1] via P2P/IPC"];
    let job = said([("ash", SOCKETS), ("yew", SOCKETS)]);
    Folder::new().write("a.log", &job).run("show a.log").expect_code(2).expect_message("give --world-size");
    let job = job + "ash:0:5 [0] NCCL INFO comm 0x1 rank 0 nRanks 2 nNodes 2 localRanks 1 localRank 0\n";
    for (text, path, slow) in [
        (on_both(DIRECT, 40.0), json!(["infiniband", true, ["hca0"]]), json!(null)),
        (log([("ash", local), ("ash", local)], 9.0), json!([null, null, []]), json!(null)),
        (on_both(INDIRECT, 80.0), json!(["infiniband", false, ["hca0"]]), json!(["warning", ["ash", "yew"]])),
        (on_both(SOCKETS, 400.0), json!(["socket", false, ["eno1"]]), json!(["warning", ["ash", "yew"]])),
        (job, json!(["socket", false, ["eno1"]]), json!(["warning", ["ash", "yew"]])),
        (
            log([("ash", DIRECT), ("yew", INDIRECT)], 80.0),
            json!(["infiniband", false, ["hca0"]]),
            json!(["fault", ["yew"]]),
        ),
        (
            log([("ash", DIRECT), ("yew", SOCKETS)], 400.0),
            json!(["socket", false, ["eno1"]]),
            json!(["fault", ["yew"]]),
        ),
    ] {
        let report = imported(&text);
        let found = &report["backends"][0]["path"];
        assert_eq!(json!([found["network"], found["gpu_direct"], found["devices"]]), path, "{text}");
        let finding = report["findings"].get(0).map(|each| json!([each["severity"], each["hosts"]]));
        assert_eq!(json!(finding), slow, "{text}");
    }
    let job = Folder::new()
        .write("job.log", said([("ash", DIRECT), ("yew", DIRECT)]))
        .stdout("import job.log --world-size 2");
    assert_shows(&job, &["Path: InfiniBand on hca0 with GPUDirect; idle: hca1"]);
    let table = Folder::new().write("a.log", on_both(SOCKETS, 400.0)).stdout("show a.log");
    assert!(table.starts_with("Slow path: nccl used TCP sockets on eno1 between hosts, because"), "{table}");
    assert_shows(&table, &["Path: TCP sockets on eno1"]);
}

#[test]
fn paths_versions_and_settings_are_never_pooled() {
    let (ring, tree) =
        (&["NCCL_ALGO set by environment to Ring"][..], &["NCCL_ALGO set by environment to Tree"][..]);
    for (one, other, shown) in [
        (
            DIRECT,
            SOCKETS,
            &[
                "The path differs between the two, so suspect it first",
                "InfiniBand on hca0 with GPUDirect is fastest",
            ][..],
        ),
        (ring, tree, &["NCCL_ALGO=Ring is fastest"]),
        (&["NCCL version 2.22.3+cuda12.6"], &["NCCL version 2.23.4+cuda12.6"], &["NCCL 2.22.3 is fastest"]),
    ] {
        let folder = Folder::new();
        for launch in 0..5 {
            folder.write(&format!("runs/a{launch}.log"), on_both(one, 40.0 + f64::from(launch) / 10.0));
            folder.write(&format!("runs/b{launch}.log"), on_both(other, 400.0 + f64::from(launch)));
        }
        assert_shows(&folder.stdout("compare runs"), shown);
    }
}

#[test]
fn a_gate_names_a_changed_path_and_takes_a_baseline_that_has_none() {
    let folder = Folder::new();
    for launch in 0..8 {
        let us = 40.0 + f64::from(launch) / 100.0;
        for (name, lines, us) in [
            ("unknown/a", &[][..], us),
            ("direct/a", DIRECT, us),
            ("mixed/a", DIRECT, us + 0.1),
            ("mixed/b", SOCKETS, 10.0 * us),
        ] {
            folder.write(&format!("{name}{launch}.log"), on_both(lines, us));
        }
    }
    let passed = folder.run("gate --baseline unknown --candidate direct").expect_code(0).stdout;
    assert!(!passed.contains("path changed"), "{passed}");
    folder.run("gate --baseline unknown --candidate mixed").expect_code(1);
    let failed = folder.run("gate --baseline direct --candidate mixed").expect_code(1).stdout;
    assert_shows(
        &failed,
        &["suspect it first: from InfiniBand on hca0 with GPUDirect to TCP sockets on eno1"],
    );
}

#[test]
fn a_trend_names_a_changed_path_before_any_setting() {
    let folder = Folder::new();
    let later = [SOCKETS, &["NCCL_BUFFSIZE set by environment to 65536."]].concat();
    for day in 10..26 {
        let (lines, us) = if day < 20 { (DIRECT, 40.0) } else { (&later[..], 400.0) };
        folder.write(
            &format!("nights/2026-03-{day}/a.log"),
            on_both(lines, us + f64::from(day * 7 % 17) / 50.0),
        );
    }
    let changed = "with it: nccl path: InfiniBand on hca0 with GPUDirect -> TCP sockets on eno1";
    assert_shows(&folder.stdout("trend nights"), &[changed]);
}
