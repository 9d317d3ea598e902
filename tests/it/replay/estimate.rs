//! What a step will cost, how layouts rank, and unevenly loaded experts.

use serde_json::Value;

use super::BRIEFLY;
use super::model::model;
use crate::support::{collbench, run};

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

#[test]
fn the_sweep_that_a_listing_asks_for_gives_every_call_a_time() {
    let folder = tempfile::tempdir().unwrap();
    let listed = |more: &str| {
        let flags = format!("--ep 2 --fsdp --ranks 4 --ranks-per-host 4 --dry-run {more}");
        run(model("mixtral", &flags).current_dir(&folder))
    };
    let asked = listed("--format json").json();
    assert_eq!((&asked["estimated_comm_us"], &asked["sweep_ranks"]), (&Value::Null, &4.into()));
    let sweep = asked["sweep"].as_str().unwrap().replace("--iters auto", BRIEFLY);
    run(collbench(&format!("{sweep} --ranks 4 --backend gloo --json sweep.json")).current_dir(&folder))
        .expect_code(0);
    let listing = listed("--estimate-from sweep.json --format json").json();
    let calls = listing["operations"].as_array().unwrap().iter();
    let sum: f64 = calls.map(|call| number(&call["estimated_us"]) * number(&call["calls"])).sum();
    assert!(
        (number(&listing["estimated_comm_us"]) / sum - 1.0).abs() < 1e-9 && listing["sweep"].is_null(),
        "{listing:#}"
    );

    let wider = "--fsdp --ranks 16 --dry-run --estimate-from sweep.json";
    let printed = run(model("llama", wider).current_dir(&folder)).expect_code(0).stdout;
    assert!(printed.starts_with("No estimate") && printed.contains("on 16 ranks"), "{printed}");
    run(model("llama", &format!("{wider} --output sweep.json")).current_dir(&folder)).expect_code(2);
}

#[test]
fn layouts_rank_by_what_leaves_a_host_for_each_token() {
    let flags = "--fsdp --ranks 8 --ranks-per-host 2 --link-rate 1GB/s --vary tp=1,2 --dry-run";
    let listings = run(&mut model("llama", &format!("{flags} --format json"))).json();
    for call in listings[1]["operations"].as_array().unwrap() {
        // Each host has a rank of both FSDP groups, and needs three quarters of what each gathers.
        let leaving = if call["axis"] == "tp" { 0.0 } else { 2.0 * 0.75 * number(&call["bytes"]) };
        assert_eq!(
            (number(&call["estimated_us"]), &call["basis"]),
            (leaving / 1e3, &"lower_bound".into()),
            "{call}"
        );
        assert!(call["axis"] == "fsdp" || call["can_hide"] == false, "{call}");
    }
    assert!(listings[1]["operations"].as_array().unwrap().iter().any(|call| call["can_hide"] == true));
    let printed = |more: &str| run(&mut model("llama", &format!("{flags} {more}"))).expect_code(0).stdout;
    assert!(
        printed("").starts_with("tp=1 has the least") && printed("").contains("lower bounds"),
        "{}",
        printed("")
    );
    assert!(printed("--gpu-memory 1K").starts_with("Ruled out by --gpu-memory: tp=1"));
    run(&mut model("llama", "--ranks 6 --vary tp=1,3 --dry-run"))
        .expect_code(0)
        .expect_message("ruled out: tp=3");
    run(&mut model("llama", "--link-rate 1GB/s --dry-run")).expect_code(2).expect_message("--ranks-per-host");
    run(&mut model("llama", "--ranks-per-host 2")).expect_code(2).expect_message("for --dry-run");
}

#[test]
fn played_layouts_are_compared_for_each_token() {
    let flags = "--fsdp --ranks 2 --layers 1 --no-matmuls --vary tp=1,2 --backend gloo --iters 2 --warmup 0";
    let printed = run(&mut model("llama", flags)).expect_code(0).stdout;
    assert!(printed.contains("By communication for each token") && printed.contains("tokens/s"), "{printed}");
}

#[test]
fn a_hot_expert_has_the_size_of_even_load_and_gains_no_bandwidth() {
    let flags =
        "--collective all_to_allv --size 4K --token-size 64 --top-k 2 --experts 4 --vary expert-skew=1,2";
    let reports = run(&mut collbench(&format!("{flags} --ranks 4 --backend gloo {BRIEFLY}"))).json();
    let compared = run(&mut collbench(&format!("{flags} --backend gloo --iters 2"))).expect_code(0).stdout;
    assert!(compared.contains("typical loss"), "{compared}");
    for (report, share) in reports.as_array().unwrap().iter().zip([0.25, 0.5]) {
        let result = &report["results"][0];
        let moved = number(&result["busbw_gb_per_s"]) * number(&result["latency_us"]["p50"]) * 1e3;
        assert!((moved / 3072.0 - 1.0).abs() < 0.02, "{result}");
        assert_eq!([&result["bytes"], &result["tokens"]], [4096, 4 * 32]);
        assert!(result["load"]["busiest_share"] == share && result["validated"] == true, "{result}");
    }
}

#[test]
fn a_workload_plays_the_counts_of_a_real_job() {
    let folder = tempfile::tempdir().unwrap();
    let call = "collective = 'all_to_allv', splits = [[1, 9], [0, 10]], token_size = 16";
    let file = folder.path().join("real.toml");
    std::fs::write(
        &file,
        format!("tokens = 20\nstep = [{{ {call} }}, {{ {call}, reverse = true, dtype = 'int8' }}]"),
    )
    .unwrap();
    let listing = run(&mut super::replay(&file, "--dry-run")).json();
    let moved =
        |call: usize| ["sent_bytes", "received_bytes"].map(|key| number(&listing["operations"][call][key]));
    assert_eq!([moved(0), moved(1)], [[144.0, 0.0], [0.0, 144.0]]);
    let result = &run(&mut super::replay(&file, "--backend gloo")).json()["results"][0];
    assert!(
        (number(&result["tokens_per_s"]) * number(&result["latency_us"]["mean"]) / 2e7 - 1.0).abs() < 1e-9
    );
    assert_eq!(result["step"]["operations"][0]["load"]["busiest_share"], 0.95);
    run(&mut super::replay(&file, "--dry-run --ranks 3")).expect_code(2).expect_message("has 2 rows");
}
