//! Steps from the recordings of jobs.

use super::*;

fn write_traces(folder: &Path, files: &[Value]) {
    for (rank, entries) in files.iter().enumerate() {
        std::fs::write(folder.join(format!("rank{rank}.json")), format!("\u{feff}{entries:#}")).unwrap();
    }
}

#[test]
fn a_param_trace_replays_and_reports_what_it_leaves_out() {
    let file = |rank: usize| {
        let sized = |name: &str| json!({"comms": name, "in_msg_size": 30, "out_msg_size": 30, "dtype": "Float", "req": 1});
        let mut message = sized(["send", "recv", "all_gather_v"][rank]);
        (message["src_rank"], message["dst_rank"]) = (json!(0), json!(1));
        json!([
            sized("all_reduce"),
            {"compute": "gemm", "mm_dim": 8 + rank, "count": 3},
            {"comms": "wait", "req": 1},
            {"compute": "emb_lookup", "emb_dim": 4},
            message,
            sized("all_reduce"),
        ])
    };
    let folder = tempfile::tempdir().unwrap();
    write_traces(folder.path(), &[0, 1, 2].map(file));
    let report = run(&mut replay(folder.path(), "--backend gloo")).json();
    assert_eq!(collectives(&report), [json!(["all_reduce", 120, 2]), json!(["sendrecv", 120, 1])]);
    let skipped: Vec<_> =
        report["skipped"].as_array().unwrap().iter().map(|skip| &skip["collective"]).collect();
    assert_eq!(skipped, ["all_gather_v", "emb_lookup"]);
    run(&mut replay(folder.path(), "--backend gloo --ranks 2")).expect_code(2).expect_message("has 3 ranks");
}

#[test]
fn bad_sources_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let refused = |source: &Path, message| {
        run(&mut replay(source, "--backend gloo")).expect_code(2).expect_message(message);
    };
    refused(Path::new("dlrn"), "one of dlrm, ddp");
    refused(folder.path(), "it holds no file");
    write_traces(folder.path(), &[json!([{"comms": "barrier"}]), json!([])]);
    refused(folder.path(), "deadlock: rank 1 has no further collective, where rank 0 entry 1 is a barrier");
    // A sparse file, which would fail as JSON if it were read.
    std::fs::File::options()
        .write(true)
        .open(folder.path().join("rank1.json"))
        .unwrap()
        .set_len(2 << 30)
        .unwrap();
    refused(folder.path(), "the limit is 1 GiB");
}

#[test]
#[ignore = "slow"]
fn a_million_operations_replay() {
    let folder = tempfile::tempdir().unwrap();
    let entry = r#"{"comms":"all_reduce","in_msg_size":2,"out_msg_size":2,"dtype":"Float"}"#;
    std::fs::write(folder.path().join("0.json"), format!("[{}]", vec![entry; 1_000_000].join(","))).unwrap();
    let report = run(&mut replay(folder.path(), "--backend gloo")).json();
    assert_eq!(collectives(&report), [json!(["all_reduce", 8, 1_000_000])]);
}

#[test]
#[ignore = "needs PyTorch"]
fn a_real_ddp_job_replays_with_its_operations_and_bytes() {
    let folder = tempfile::tempdir().unwrap();
    let recorder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/replay/record_ddp.py");
    std::thread::scope(|scope| {
        for rank in ["0", "1"] {
            let mut command = Command::new(peer("python/bin/python"));
            command.arg(&recorder).arg(rank).arg(folder.path()).env("GLOO_SOCKET_IFNAME", "lo");
            scope.spawn(move || run(&mut command).expect_code(0));
        }
    });
    let buckets = std::fs::read_to_string(folder.path().join("buckets0.json")).unwrap();
    let [first, second, third, fourth]: [u64; 4] = serde_json::from_str(&buckets).unwrap();
    assert_eq!((first, second), (third, fourth));

    let report = run(&mut replay(folder.path().join("traces"), "--backend gloo")).json();
    check_results(&report, "traces", 1);
    let expected = json!([
        ["all_reduce", first, 2],
        ["all_reduce", second, 2],
        ["broadcast", 40, 1],
        ["all_to_allv", 48, 1],
        ["sendrecv", 56, 1],
    ]);
    assert_eq!(
        (json!(collectives(&report)), &report["results"][0]["mode"]),
        (expected.clone(), &json!("overlap"))
    );

    // The same steps as an execution trace, and as a pickled flight record, in which Gloo puts no messages.
    let listed = |name: &str| {
        let listing = run(collbench("replay --dry-run --format json").arg(folder.path().join(name))).json();
        assert_eq!(listing["skipped"], json!([]));
        let rows = listing["operations"].as_array().unwrap().iter();
        Vec::from_iter(rows.map(|row| json!([row["operation"], row["bytes"], row["calls"]])))
    };
    assert_eq!(json!(listed("execution")), expected);
    let (flight, expected) = (listed("flight"), expected.as_array().unwrap());
    assert!(flight.ends_with(&expected[2..4]) && flight.iter().any(|row| row[1] == second), "{flight:?}");
}

#[test]
fn the_output_leads_with_the_share_replayed_and_none_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("worker.pt.trace.json");
    let event = |name: &str, ts: u64| json!({"name": name, "ts": ts, "dur": 100, "args": {"Input Dims": [[25]], "Input type": ["float"]}});
    let play = |events: Value| {
        std::fs::write(&file, json!({"traceEvents": events}).to_string()).unwrap();
        run(collbench("replay --backend gloo --ranks 3 --iters 2 --warmup 0").arg(&file))
    };
    let stdout =
        play(json!([event("nccl:all_reduce", 0), event("symm_mem::nvshmem_put", 400)])).expect_code(0).stdout;
    assert!(stdout.trim_start().starts_with("Replayed: 1 of the trace's 2 calls (50%)"), "{stdout}");
    let words = ["3 ranks", "The recorded step took 500", "symm_mem::nvshmem_put", "only rank 0 of 3"];
    assert!(words.iter().all(|words| stdout.contains(words)), "{stdout}");
    play(json!([event("symm_mem::nvshmem_put", 0)]))
        .expect_code(2)
        .expect_message("To record a trace that works");

    let log = folder.path().join("train.log");
    std::fs::write(&log, "step 1: loss = 2.5\n").unwrap();
    run(&mut replay(log, "--backend gloo")).expect_code(2).expect_message("NCCL Inspector logs");
}
