//! Each test shows a rule of NCCL or CUDA that the double enforces, and that the backend keeps.

use super::*;

fn latencies(report: &Value) -> Vec<f64> {
    let typical = |latency: &Value| latency["p50"].as_f64().or(latency["mean"].as_f64()).unwrap();
    list(&report["results"])
        .iter()
        .map(|result| (typical(&result["latency_us"]) * 10.0).round() / 10.0)
        .collect()
}

fn warnings(report: &Value) -> String {
    report["results"][0]["warnings"].to_string()
}

#[test]
fn the_skew_of_a_tree_stays_out_of_the_times() {
    let flags = "--collective all_to_all,sendrecv --size 64 --iters 3";
    assert_eq!(latencies(&validated(4, flags, &[("CUDA_DOUBLE_TREE_HOP_NS", "4000")])), [10.0; 2]);
}

#[test]
fn an_algorithm_with_no_all_reduce_can_be_measured() {
    validated(
        3,
        &format!("--collective all_gather,reduce_scatter --size 96 {ONCE}"),
        &[("NCCL_ALGO", "PAT")],
    );
}

#[test]
fn a_graph_never_meets_the_registration_of_freed_memory() {
    let flags = "--collective all_reduce,all_gather --dtype int32,int8 --placement both --size 4K,64,8K";
    validated(2, &format!("{flags} --cuda-graph {ONCE}"), &[]);
}

#[test]
fn a_pipelined_burst_is_one_graph() {
    let flags = "--collective all_gather --size 64 --timing pipelined --iters 50 --cuda-graph";
    assert_eq!(latencies(&validated(2, flags, &[])), [10.0]);
}

#[test]
fn shares_are_rounded_to_16_bytes_unless_the_size_was_exact() {
    let rounded = validated(3, &format!("--collective all_gather --size 16K {ONCE}"), &[]);
    assert_eq!((&rounded["results"][0]["bytes"], latencies(&rounded)), (&json!(3 * 5456), vec![10.0]));
    let exact = validated(3, &format!("--collective all_gather --size {} {ONCE}", 3 * 5460), &[]);
    assert_eq!(latencies(&exact), [30.0]);
    assert!(warnings(&exact).contains("not a multiple of 16 bytes"));
}

#[test]
fn registered_buffers_lie_alike_on_every_rank() {
    for (kind, microseconds) in [("local", 8.0), ("symmetric", 6.0)] {
        let flags = format!("--collective all --root 1 --placement both --size 288 --register {kind} {ONCE}");
        let report = validated(3, &flags, &[]);
        let all_reduce = list(&report["results"]).iter().position(|each| each["collective"] == "all_reduce");
        assert_eq!(latencies(&report)[all_reduce.unwrap()], microseconds);
    }
    validated(4, &format!("{ALL_REDUCE} --group-size 2 --register symmetric --cuda-graph {ONCE}"), &[]);
}

#[test]
fn a_registration_that_cannot_be_had_is_not_passed_over() {
    let flags = format!("{ALL_REDUCE} --register symmetric {ONCE}");
    let declined = validated(2, &flags, &[("CUDA_DOUBLE_SYMMETRIC", "0")]);
    assert!(warnings(&declined).contains("NCCL declined symmetric registration"));
    nccl(2, &flags, &[("CUDA_DOUBLE_NCCL_VERSION", "22602")])
        .expect_code(3)
        .expect_message("needs NCCL 2.27");
}

#[test]
fn a_gate_that_expires_is_reported() {
    let flags = format!("{ALL_REDUCE} --iters 3");
    assert!(
        warnings(&validated(2, &flags, &[("CUDA_LAUNCH_BLOCKING", "1")])).contains("CUDA_LAUNCH_BLOCKING")
    );
    assert!(!warnings(&validated(2, &flags, &[])).contains("to queue"));
}

#[test]
fn overlap_through_one_hardware_queue_is_reported() {
    let flags = format!("{ALL_REDUCE} --mode overlap --mm-dim 2 --num-compute 4 {ONCE}");
    let report = validated(2, &flags, &[("CUDA_DEVICE_MAX_CONNECTIONS", "1")]);
    assert_near(&report["results"][0]["overlap"]["together_us"], 30.0);
    assert!(warnings(&report).contains("CUDA_DEVICE_MAX_CONNECTIONS=1"));
}

#[test]
fn validation_moves_only_one_period_through_the_host() {
    let flags = format!("--collective all_gather --placement out --dtype int8 --size 2M {ONCE}");
    validated(2, &flags, &[("CUDA_DOUBLE_HOST_BYTES", "400000")]);
    // The wrong byte is the last, which only the GPU reads unless its kernel is found to be blind.
    for compares in ["1", "0"] {
        let outcome =
            nccl(2, &flags, &[("CUDA_DOUBLE_FAULT", "1:corrupt:1"), ("CUDA_DOUBLE_COMPARES", compares)]);
        let outcome = outcome.expect_code(4).expect_message("at index 2097151");
        assert_eq!(outcome.stderr.contains("failed its self-test"), compares == "0");
    }
}

#[test]
fn a_stub_of_the_toolkit_does_not_hide_the_driver() {
    let toolkit = tempfile::tempdir().unwrap();
    let stubs = toolkit.path().join("stubs");
    std::fs::create_dir(&stubs).unwrap();
    std::fs::copy(DOUBLE.join("libcuda.so.1"), stubs.join("libcuda.so")).unwrap();
    let path = format!("{}:{}", stubs.display(), DOUBLE.display());
    let flags = format!("{ALL_REDUCE} {ONCE}");
    validated(1, &flags, &[("LD_LIBRARY_PATH", &path)]);
    // Under the driver's own name it hides the driver from every program.
    symlink("libcuda.so", stubs.join("libcuda.so.1")).unwrap();
    nccl(1, &flags, &[("LD_LIBRARY_PATH", &path)])
        .expect_code(3)
        .expect_message("is the CUDA toolkit's stub");
}

#[test]
fn the_partitions_of_one_card_are_different_gpus() {
    validated(2, &format!("{ALL_REDUCE} {ONCE}"), &[("CUDA_DOUBLE_PARTITIONS", "2")]);
}

#[test]
fn a_communicator_that_does_not_block_is_explained() {
    nccl(2, ALL_REDUCE, &[("NCCL_COMM_BLOCKING", "0")])
        .expect_code(3)
        .expect_message("unset NCCL_COMM_BLOCKING");
}

#[test]
fn diagnose_times_the_gpus_and_not_the_hosts() {
    let diagnose = |flags: &str, settings: &[(&str, &str)]| {
        let line = format!("diagnose --backend nccl --ranks 3 --size 4000 --mm-dim 2 --format json {flags}");
        with_double(collbench(&line), settings)
    };
    let report = diagnose("", &[]).json();
    for pair in list(&report["diagnosis"]["pairs"]) {
        assert_near(&pair["latency_us"], 10.0);
        assert_near(&pair["gb_per_s"], 0.4);
    }
    let watched = diagnose("--duration 50ms", &[("COLLBENCH_SYSFS", env!("CARGO_MANIFEST_DIR"))]).json();
    let (host, shares) = (&watched["diagnosis"]["hosts"][0], &watched["diagnosis"]["shares"]);
    assert_eq!(host["gpus"][2]["pcie"], json!({"lanes": 16, "gt_per_s": 32.0}));
    assert_eq!(host["risen"].as_object().unwrap().keys().next().unwrap(), "GPU 0000:00:00.0 NVLink replays");
    assert_eq!((&shares[0]["ceiling_gb_per_s"], &shares[1]["share"]), (&json!(450.0), &Value::Null));
    let late = diagnose("--inject-delay 2:1ms", &[("CUDA_LAUNCH_BLOCKING", "1")]).expect_code(1);
    let late: Value = serde_json::from_str(&late.stdout).unwrap();
    assert_eq!(late["suspects"][0]["ranks"], json!([2]));
    assert!(late["warnings"].to_string().contains("CUDA_LAUNCH_BLOCKING"));
}

#[test]
fn newer_nvlink_counters_are_read_and_unread_ones_are_not_checked() {
    let host = |generation| {
        let line = "diagnose --backend nccl --ranks 2 --size 4000 --mm-dim 2 --format json";
        let report = with_double(collbench(line), &[("CUDA_DOUBLE_NVLINK_GENERATION", generation)]).json();
        let unread = &report["diagnosis"]["hosts"][0]["not_checked"];
        [(&report["findings"], "NVLink symbol errors rose"), (unread, "a GPU's NVLinks")]
            .map(|(list, words)| list.to_string().contains(words))
    };
    assert_eq!([host("5"), host("6")], [[true, false], [false, true]]);
}

#[test]
fn a_symmetric_registration_is_unconfirmed_where_nccl_declines_in_silence() {
    let is_unconfirmed = |version| {
        let flags = format!("{ALL_REDUCE} {ONCE} --register symmetric");
        let report = validated(2, &flags, &[("CUDA_DOUBLE_NCCL_VERSION", version)]);
        report["results"][0]["warnings"].to_string().contains("may be an ordinary time")
    };
    assert_eq!(["22703", "22809", "22902"].map(is_unconfirmed), [true, true, false]);
}
