//! The path, the share of the links, cliffs, scaling, and what differs.

use super::*;

fn on_infiniband(log: Log) -> Log {
    log.with("NET/IB : Using [0]mlx5_0:1/IB [RO]; OOB eth0:192.0.2.1<0>")
        .with("Channel 00/0 : 0[0] -> 1[0] [send] via NET/IB/0/GDRDMA")
}

#[test]
fn a_slow_path_is_named_and_is_what_differs() {
    let sockets = Log::new("a b", 2.0)
        .with("NET/IB : No device found.")
        .with("NET/Socket : Using [0]eth0:192.0.2.1<0>")
        .with("Channel 00/0 : 0[0] -> 1[0] [send] via NET/Socket/0");
    let logs = folder([("1.log", sockets.text()), ("2.log", on_infiniband(Log::new("a b", 40.0)).text())]);
    let found = answer(&logs, "", 0);
    assert_eq!(found.serious(), ["warning slow_path a"]);
    assert_eq!(found.says("slow_path", &["TCP sockets on eth0"])["files"][0], "./1.log");
    found.says("difference", &["InfiniBand on mlx5_0 with GPUDirect is fastest", "20×", "TCP sockets"]);
}

#[test]
fn the_peak_is_set_against_the_given_rate_or_the_logs_and_never_against_a_guess() {
    let logs = folder([("x.log", Log::new("a b", 23.0).text())]);
    assert!(answer(&logs, "", 0).0["runs"]["peaks"][0]["link_share"].is_null());
    assert!(
        explain(&logs, "--link-rate 200Gbit")
            .expect_code(0)
            .stdout
            .contains("Links: at best 92% of the 25.0")
    );
    answer(&logs, "--link-rate 400Gbit", 1).says("below_link_rate", &["46%"]);
    for rate in [
        "NET/IB: [0] mlx5_0:uverbs0:1/IB provider=Mlx5 speed=400000 context=0x1",
        "  + NET[50.0] - NET/0-0 (a1/1/50.0)",
    ] {
        let found =
            answer(&folder([("x.log", on_infiniband(Log::new("a b", 23.0)).with(rate).text())]), "", 0);
        assert_eq!(found.says("below_link_rate", &["46%"])["severity"], "warning");
    }
}

#[test]
fn small_sizes_and_ranks_that_share_a_host_do_not_make_a_link_look_slow() {
    let small = Log { rows: vec![(MIB, 4.0, 0), (2 * MIB, 7.0, 0)], ..Log::new("a b", 0.0) };
    answer(&folder([("x.log", small.text())]), "--link-rate 400Gbit", 0)
        .says("below_link_rate", &["too small"]);
    // Each of a host's four ranks sends half of its 80 MB to the other host: 160 MB in 4 ms.
    let row = "80000000 2500000 float none -1 4000.0 20.00 17.50 0 4000.0 20.00 17.50 N/A\n";
    let preamble = Log::new("a a a a b b b b", 0.0).preamble().replace("all_reduce", "alltoall");
    let found =
        answer(&folder([("x.log", format!("{preamble}{HEADINGS}{row}{FOOTER}"))]), "--link-rate 400Gbit", 0);
    assert!((found.0["runs"]["peaks"][0]["link_share"].as_f64().unwrap() - 0.8).abs() < 1e-9);
}

fn sweep(hosts: &str, gb_per_s: f64, extra_us: impl Fn(u64) -> f64) -> Log {
    let row = |bytes: u64| {
        (bytes, bytes as f64 / 1e3 / (30.0 + bytes as f64 / gb_per_s / 1e3 + extra_us(bytes)), 0)
    };
    Log { rows: (10..=30).map(|power| row(1 << power)).collect(), ..Log::new(hosts, 0.0) }
}

#[test]
fn a_cliff_is_one_range_of_sizes() {
    let dip = |bytes| if (MIB / 8..MIB).contains(&bytes) { 200.0 } else { 0.0 };
    let found = answer(&folder([("x.log", sweep("a b", 40.0, dip).text())]), "", 0);
    found.says("cliff", &["slow at 128 KiB to 512 KiB", "where 1 MiB takes"]);
    assert!(!answer(&folder([("x.log", sweep("a b", 40.0, |_| 0.0).text())]), "", 0).has("cliff"));
}

#[test]
fn scaling_breaks_where_it_leaves_its_trend_and_not_where_it_leaves_a_host() {
    let study = |rates: [f64; 5]| {
        let log = |(hosts, rate): (usize, f64)| {
            let names = Vec::from_iter((0..2 * hosts).map(|rank| format!("n{}", rank / 2))).join(" ");
            (format!("nodes{hosts}/out.log"), sweep(&names, rate, |_| 0.0).text())
        };
        answer(&folder([1, 2, 4, 8, 16].into_iter().zip(rates).map(log)), "", 0)
    };
    assert!(!study([300.0, 44.0, 43.0, 41.0, 38.0]).has("scaling"));
    study([300.0, 44.0, 43.0, 20.0, 19.0]).says("scaling", &["on 8 ranks to 20.0 on 16"]);
}

#[test]
fn groups_are_told_apart_by_settings_versions_and_names() {
    let best = |names: [&str; 2], remarks: [&str; 2]| {
        let log = |at: usize| (names[at], Log::new("a b", [20.0, 40.0][at]).with(remarks[at]).text());
        answer(&folder([0, 1].map(log)), "", 0)
    };
    let numbers = ["1.log", "2.log"];
    best(numbers, ["NCCL_ALGO set by environment to Tree", "NCCL_ALGO set by environment to Ring"])
        .says("difference", &["NCCL_ALGO=Ring is fastest", "NCCL_ALGO=Tree", "too few runs"]);
    best(numbers, ["NCCL version 2.23.4+cuda12.6", "NCCL version 2.22.3+cuda12.6"])
        .says("difference", &["NCCL 2.22.3 is fastest"]);
    best(["before/x.log", "after/x.log"], [""; 2]).says("difference", &["after is fastest"]);
    best(["plain.log", "tuner.log"], [""; 2]).says("difference", &["tuner is fastest"]);
    best(numbers, [""; 2]).says("doubt", &["20.0 GB/s in 1.log and 40.0 in 2.log"]);
}

#[test]
fn a_group_with_wrong_data_is_never_the_best() {
    let mut fast = Log::new("a b", 40.0);
    fast.rows[0].2 = 1;
    let logs = [("fast", fast), ("middle", Log::new("a b", 30.0)), ("slow", Log::new("a b", 20.0))];
    let found = answer(&folder(logs.map(|(name, log)| (format!("{name}/x.log"), log.text()))), "", 4);
    found.says("difference", &["middle is fastest", "wrong data are left out"]);
}

#[test]
fn the_links_are_judged_by_the_best_run_and_a_larger_job_far_below_it_is_said() {
    let of =
        |other| folder([("1.log", Log::new("a b", 48.0).text()), ("2.log", Log::new(other, 4.0).text())]);
    assert_eq!(answer(&of("c d"), "--link-rate 400Gbit", 0).serious(), ["warning doubt"]);
    answer(&of("a b c d"), "--link-rate 400Gbit", 0).says("below_link_rate", &["4 ranks has 8%", "96%"]);
}

#[test]
fn numbered_files_are_repeats_at_every_number_of_ranks() {
    let logs = |stem: &'static str| {
        folder([("n2", "a1 a2"), ("n4", "a1 a2 a3 a4")].into_iter().flat_map(|(name, hosts)| {
            [(2, 40.0), (4, 50.0)]
                .map(|(number, rate)| (format!("{name}/{stem}{number}.log"), Log::new(hosts, rate).text()))
        }))
    };
    assert!(!answer(&logs("result_"), "", 0).has("difference"));
    answer(&logs("ch"), "", 0).says("difference", &["ch4 is fastest"]);
}
