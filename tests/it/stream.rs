//! The windowed bandwidth test.

use serde_json::Value;

use crate::support::{collbench, run};

const QUICK: &str = "--collective stream --iters 2 --warmup 0 --format json";

fn results(flags: &str) -> Vec<Value> {
    validated(&mut collbench(&format!("{QUICK} {flags}")))
}

fn validated(command: &mut std::process::Command) -> Vec<Value> {
    let results = run(command).json()["results"].as_array().unwrap().clone();
    assert!(!results.is_empty() && results.iter().all(|result| result["validated"] == true), "{results:?}");
    results
}

#[test]
fn rates_count_the_window_and_every_pair() {
    for (flags, pairs, pattern) in [
        ("--ranks 5", 2.0, Value::Null),
        ("--ranks 2 --src-ranks 0 --dst-ranks 1 --buffers fresh --validate every", 1.0, Value::Null),
        ("--ranks 3 --src-ranks 0,1,2 --dst-ranks 1,2,0 --timing pipelined", 3.0, "0>1,1>2,2>0".into()),
        ("--ranks 4 --src-ranks 3 --dst-ranks 1 --like osu", 1.0, "3>1".into()),
    ] {
        for result in results(&format!("--backend gloo,tcp,shm --size 1000 --window 12 {flags}")) {
            assert_eq!((&result["bytes"], &result["window"]), (&1000.into(), &12.into()));
            assert_eq!(result["pattern"], pattern);
            let latency = &result["latency_us"];
            let us = latency["p50"].as_f64().or(latency["mean"].as_f64()).unwrap();
            for (name, expected) in [
                ("busbw_gb_per_s", 12.0 / us),
                ("algbw_gb_per_s", pairs * 12.0 / us),
                ("messages_per_s", pairs * 12e6 / us),
            ] {
                assert!((result[name].as_f64().unwrap() / expected - 1.0).abs() < 1e-9, "{name} of {result}");
            }
            // Idle ranks must not shorten the time.
            let slowest = result["rank_mean_us"].as_array().unwrap().iter().filter_map(Value::as_f64);
            assert!(latency["mean"].as_f64().unwrap() >= 0.999 * slowest.fold(0.0, f64::max), "{result}");
        }
    }
}

#[test]
fn long_messages_validate_in_both_directions() {
    results("--backend gloo,tcp,shm --ranks 2 --size 600K --window 3 --src-ranks 0,1 --dst-ranks 1,0");
}

#[test]
fn the_table_names_the_window_and_the_message_rate() {
    let printed = run(&mut collbench("--collective stream --backend shm --size 8 --iters 2")).stdout;
    assert!(printed.contains("window 64") && printed.contains("messages/s"), "{printed}");
}

#[test]
#[ignore = "needs Open MPI, UCC and PyTorch"]
fn the_libraries_deliver_every_message_of_a_window() {
    let flags = format!(
        "{QUICK} --size 8,100K --window 20 --src-ranks 0,1 --dst-ranks 1,0 --backend ucc,mpi,torch-gloo"
    );
    assert_eq!(validated(&mut crate::support::mpi::open_mpi(2, &flags)).len(), 6);
}
