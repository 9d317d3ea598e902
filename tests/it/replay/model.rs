//! `collbench replay --model`.

use std::path::Path;
use std::process::Command;

use super::{BRIEFLY, check_results, replay};
use crate::support::{BINARY, collbench, run};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub fn model(name: &str, flags: &str) -> Command {
    let mut command = collbench(&format!("replay --seq-len 4 {flags} --model"));
    command.arg(Path::new(ROOT).join(format!("tests/fixtures/replay/{name}.json")));
    command
}

#[test]
fn a_split_model_plays_the_same_from_its_config_and_from_its_saved_workload() {
    let folder = tempfile::tempdir().unwrap();
    let (file, split) = (folder.path().join("saved.toml"), "--pp 2 --fsdp 2 --ep 2 --no-matmuls");
    run(model("mixtral", split).arg("--save-workload").arg(&file)).expect_code(0);
    let direct = run(&mut model("mixtral", &format!("{split} --backend shm {BRIEFLY}"))).json();
    check_results(&direct, "mixtral train", 1);
    assert!(direct["config"]["ep"] == 2 && direct["world_size"] == 4, "{direct}");
    let saved = run(&mut replay(&file, "--backend gloo")).json();
    assert_eq!(saved["results"][0]["pattern"], direct["results"][0]["pattern"]);
}

#[test]
fn a_cpu_says_that_it_multiplied_in_float32() {
    let flags = format!("--tp 2 --phase decode --dtype bfloat16 --layers 1 --backend gloo {BRIEFLY}");
    let report = run(&mut model("llama", &flags)).json();
    check_results(&report, "llama decode", 1);
    let warnings = report["results"][0]["warnings"].to_string();
    assert!(
        warnings.contains("ran in float32") && warnings.contains("1 of the model's 3 layers"),
        "{warnings}"
    );
}

#[test]
fn mistaken_flags_are_refused() {
    run(&mut model("llama", "--tp 2 --ranks 3 --backend gloo"))
        .expect_code(2)
        .expect_message("this job has 3");
    run(&mut model("absent", "")).expect_code(2).expect_message("download the model's config.json");
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("config.json"), "{}").unwrap();
    run(collbench("replay --model . --save-workload config.json").current_dir(&folder))
        .expect_code(2)
        .expect_message("would overwrite a file of --model");
    run(&mut collbench("replay ddp --tp 2")).expect_code(2).expect_message("--tp");
    run(&mut collbench("replay")).expect_code(2).expect_message("WORKLOAD");
}

#[test]
#[ignore = "needs PyTorch"]
fn real_jobs_make_the_calls_of_the_model_and_replay_in_full() {
    let mut check = Command::new(Path::new(ROOT).join("scripts/check"));
    check.arg("models");
    run(check.args(["--binary", BINARY, "ddp", "fsdp", "fsdp-tp"])).expect_code(0);
}
