//! Figures that could mislead are corrected, withheld or marked.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::launch::{read_report, start, wait_until};
use crate::support::{collbench, run};

fn results(flags: &str) -> Vec<Value> {
    run(&mut collbench(&format!("{flags} --format json"))).json()["results"].as_array().unwrap().clone()
}

#[test]
fn all_to_allv_counts_only_the_bytes_that_leave_a_rank() {
    let splits = tempfile::NamedTempFile::new().unwrap();
    let result = |rows: &str| {
        std::fs::write(&splits, rows).unwrap();
        results(&format!(
            "--backend tcp --collective all_to_allv --iters 3 --splits {}",
            splits.path().display()
        ))
        .remove(0)
    };
    let skewed = result("900 100\n100 900");
    let factor = skewed["busbw_gb_per_s"].as_f64().unwrap() / skewed["algbw_gb_per_s"].as_f64().unwrap();
    assert!((factor - 0.1).abs() < 1e-9, "{factor}");
    assert!(result("900 0\n0 900")["busbw_gb_per_s"].is_null());
}

#[test]
fn a_late_rank_never_makes_a_collective_faster_than_its_delay() {
    for late in 0..2 {
        for result in results(&format!(
            "--backend tcp --collective all --size 1K --iters 2 --warmup 0 --inject-delay {late}:2ms"
        )) {
            assert!(result["latency_us"]["min"].as_f64().unwrap() >= 2000.0, "{result}");
        }
    }
}

#[test]
fn every_call_can_be_checked_in_every_mode() {
    for method in ["--mode comms", "--mode overlap --mm-dim 8 --num-compute 1", "--timing pipelined"] {
        let all = results(&format!(
            "--backend shm --collective all --placement both --size 1K --iters 3 --warmup 1 --validate every {method}"
        ));
        let with_data = Vec::from_iter(all.iter().filter(|result| result["bytes"] != 0));
        assert!(
            with_data.len() == 21
                && with_data.iter().all(|result| result["validated"] == true && result["buffers"] == "fresh")
        );
    }
}

#[test]
fn a_result_like_imbs_lines_up_with_an_imported_one() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::copy(
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/import/imb.txt"),
        folder.path().join("imb.txt"),
    )
    .unwrap();
    let here = |flags: &str| run(collbench(flags).current_dir(&folder));
    let imported = here("import imb.txt --format json").json();
    let mut lined_up = 0;
    for report in imported.as_array().cloned().unwrap_or_else(|| vec![imported.clone()]) {
        let theirs = report["results"].as_array().unwrap().last().unwrap();
        let case = format!(
            "--collective {} --size {} --ranks {}",
            theirs["collective"].as_str().unwrap(),
            theirs["bytes"].as_u64().unwrap().max(1),
            report["world_size"]
        );
        let ours = here(&format!(
            "--like imb --backend shm {case} --iters 2 --warmup 0 --json ours.json --format json"
        ))
        .json();
        assert!(ours["results"][0]["pages"] == "normal" && ours["results"][0]["latency_us"]["p50"].is_null());
        let cases =
            |files| here(&format!("compare {files} --format json")).json()["cases"].as_array().unwrap().len();
        assert_eq!(cases("imb.txt ours.json"), cases("imb.txt"), "{case}");
        lined_up += 1;
    }
    assert!(lined_up > 1);
}

#[test]
fn a_rank_that_was_stopped_marks_its_result() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("report.json");
    let mut command =
        collbench("--backend tcp --collective all_reduce --duration 3s --interval 50ms --format json --json");
    command.arg(&path);
    let job = start(command);
    let soaking = wait_until(|| read_report(&path).filter(|report| report["unfinished"][0].is_object()));
    let rank_1 = Pid::from_raw(soaking["ranks"][1]["pid"].as_i64().unwrap() as i32).unwrap();
    // A stop between two blocks disturbs nothing, so there are many.
    while !job.is_finished() {
        let _ = [Signal::STOP, Signal::CONT].map(|signal| kill_process(rank_1, signal));
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    let result = &job.join().unwrap().json()["results"][0];
    let warnings = result["warnings"].to_string();
    assert!(
        result["disturbed"] == true && warnings.contains("rank 1 on") && warnings.contains("was stopped"),
        "{result}"
    );
}

#[test]
fn samples_count_in_the_memory_check() {
    let sweep = "--backend shm --collective all_reduce -b 4 -e 40000 --step 4 --iters 1000000 --samples";
    run(&mut collbench(sweep)).expect_code(3).expect_message("with the --samples so far");
}
