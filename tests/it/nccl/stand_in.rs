//! The stand-in for nccl-tests, with the flags that only NCCL can honour.

use super::*;

fn stand_in(flags: &str, settings: &[(&str, &str)]) -> Outcome {
    with_double(collbench(&format!("nccl-tests {flags} -g 2")), settings)
}

/// Each row's size, and its times out of place and in place.
fn times(table: &str) -> Vec<[&str; 3]> {
    let rows = table
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| Vec::from_iter(line.split_whitespace()));
    rows.map(|row| [row[0], row[5], row[9]]).collect()
}

#[test]
fn groups_graphs_and_registration_change_the_times_as_they_should() {
    // Of ten launches, all but the first lose 3 us.
    for (flags, time) in [
        ("-n 10", "12.70"),
        ("-n 10 -m 2", "11.35"),
        ("-n 10 -G 1", "10.00"),
        ("-n 3 -G 10", "10.90"),
        ("-n 10 -R 1", "10.70"),
        ("-n 10 -y 1", "12.70"),
        ("-n 10 -R 2", "8.70"),
    ] {
        let table = stand_in(&format!("all_gather -b 64 -e 64 {flags}"), &[]).expect_code(0).stdout;
        assert_eq!(times(&table), [["64", time, time]], "{flags}");
    }
}

#[test]
fn a_whole_group_runs_untimed_before_the_first_that_is_timed() {
    let transfers = |flags: &str| {
        let log = tempfile::NamedTempFile::new().unwrap();
        let line = format!("all_gather -b 64 -e 64 -w 0 -c 0 {flags}");
        stand_in(&line, &[("CUDA_DOUBLE_LOG", log.path().to_str().unwrap())]).expect_code(0);
        let work = std::fs::read_to_string(log.path()).unwrap();
        work.split(" mark ").next().unwrap().matches(" transfer 32 ").count()
    };
    // Before the first mark, each of the two ranks makes the calls of a group more.
    let [single, grouped] = ["-n 5", "-n 1 -m 5"].map(transfers);
    assert!(grouped >= single + 2 * 5, "{single} and {grouped}");
}

#[test]
fn an_old_nccl_gets_the_registration_that_it_has() {
    let table = stand_in("all_gather -b 64 -e 64 -n 1 -R 2", &[("CUDA_DOUBLE_NCCL_VERSION", "22602")])
        .expect_code(0)
        .stdout;
    assert!(table.contains("too old for -R 2") && times(&table)[0][1] == "8.00", "{table}");
}

#[test]
fn an_in_place_alltoall_times_no_copy() {
    let table = stand_in("alltoall -b 64 -e 64 -n 1", &[]).expect_code(0).stdout;
    assert_eq!(times(&table), [["64", "10.00", "10.00"]]);
}

#[test]
fn blocking_calls_are_timed_by_the_host() {
    let folder = tempfile::tempdir().unwrap();
    for flags in ["-z 1 -m 2", "-z 2", "-z 3"] {
        let path = folder.path().join("report.json");
        stand_in(&format!("alltoallv -b 64 -e 64 -n 2 {flags} --json {}", path.display()), &[])
            .expect_code(0);
        let result = &serde_json::from_slice::<Value>(&std::fs::read(path).unwrap()).unwrap()["results"][0];
        assert!(result["clock"] == "host" && result["latency_us"]["mean"].as_f64() > Some(0.0), "{result}");
    }
}

#[test]
fn both_ends_of_the_sweep_are_lowered_to_the_memory_of_the_gpu() {
    // nccl-tests keeps 2 GiB of so small a GPU, and cuts the rest into three buffers, or two.
    let memory = ((2u64 << 30) + 6 * 64).to_string();
    for (check, size) in [("1", "128"), ("0", "192")] {
        let outcome = stand_in(
            &format!("all_reduce -b 16G -e 16G -n 1 -c {check}"),
            &[("CUDA_DOUBLE_MEMORY", &memory)],
        );
        let table = outcome.expect_code(0).stdout;
        assert!(
            table.contains(&format!("# Reducing maxBytes to {size} due to memory limitation")),
            "{table}"
        );
        assert_eq!(times(&table)[0][0], size);
    }
}

#[test]
fn the_variable_chooses_the_first_gpu() {
    let table = stand_in("all_reduce -b 8 -e 8 -n 1", &[("NCCL_TESTS_DEVICE", "5")]).expect_code(0).stdout;
    assert!(table.contains("device  5 [0000:05:00]") && table.contains("device  6 [0000:06:00]"), "{table}");
    stand_in("all_reduce -b 8 -e 8", &[("NCCL_TESTS_DEVICE", "7")])
        .expect_code(3)
        .expect_message("only 8 are visible");
}

#[test]
#[ignore = "slow"]
fn the_timeout_does_not_apply_to_the_start_up() {
    stand_in("all_reduce -b 8 -e 8 -n 1 -T 2", &[("CUDA_DOUBLE_CONNECT_MS", "4500")]).expect_code(0);
}

#[test]
fn misaligned_buffers_and_a_premultiplied_sum_reach_nccl() {
    let row = |flags: &str| {
        let table = stand_in(&format!("all_reduce -b 16K -e 16K -n 1 {flags}"), &[]).expect_code(0).stdout;
        let row = table.lines().rfind(|line| !line.starts_with('#')).unwrap().split_whitespace();
        Vec::from_iter(
            row.enumerate().filter(|(at, _)| [3, 5, 8].contains(at)).map(|(_, cell)| cell.to_owned()),
        )
    };
    assert_eq!(row("-u 1"), ["sum", "30.00", "0"]);
    assert_eq!(row("-u 4"), ["sum", "10.00", "0"]);
    assert_eq!(row("-o mulsum -d all"), ["mulsum", "11.00", "0"]);
}

#[test]
fn a_hypercube_gathers_in_one_step_for_each_dimension() {
    let hypercube =
        |ranks| with_double(collbench(&format!("nccl-tests hypercube -b 64 -e 64 -n 1 -g {ranks}")), &[]);
    let table = hypercube(4).expect_code(0).stdout;
    let row = Vec::from_iter(table.lines().find(|line| !line.starts_with('#')).unwrap().split_whitespace());
    assert_eq!((row[8], row[9], row[10] == row[11], row[12]), ("0", "20.00", true, "0"), "{table}");
    hypercube(3).expect_code(2).expect_message("power of two");
}

#[test]
fn single_iterations_have_their_own_figures() {
    // The first launch is queued ahead, and each of the others loses 3 us.
    for (flags, expected) in [("", ["12.70", "10.00", "13.00"]), ("-K 1", ["12.70", "13.00", "13.00"])] {
        let table =
            stand_in(&format!("all_gather -b 64 -e 64 -n 10 -I 1 {flags}"), &[]).expect_code(0).stdout;
        let row =
            Vec::from_iter(table.lines().find(|line| !line.starts_with('#')).unwrap().split_whitespace());
        assert_eq!((row.len(), [row[5], row[9], row[10]]), (21, expected), "{table}");
    }
}

#[test]
fn the_cpu_time_leaves_the_bandwidth_alone_and_memory_ends_the_table() {
    let table =
        |flags: &str| stand_in(&format!("all_reduce -b 1K -e 1K -n 1 {flags}"), &[]).expect_code(0).stdout;
    let (plain, other) = (table(""), table("-C 1 -M 1"));
    let average = |table: &str| table.lines().find(|line| line.contains("Avg bus")).map(str::to_owned);
    assert!(other.contains("cputime") && times(&other) != times(&plain), "{other}");
    assert_eq!(average(&other), average(&plain));
    assert!(other.lines().last().unwrap().contains("| User-Allocated 5.00 KB |"), "{other}");
}

#[test]
fn endless_cycles_say_where_they_end() {
    let table = stand_in("all_reduce -b 8 -e 8 -n 1 -N 0", &[("CUDA_DOUBLE_FAULT", "1:error:1200")])
        .expect_code(3)
        .stdout;
    assert!(table.contains("-N 0 ends after") && times(&table).len() > 1, "{table}");
}
