//! No output replaces an input, another output or a good earlier result.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::launch::{file_names, read_report};
use crate::support::{BINARY, Outcome, collbench, run};

const RUN: &str = "--backend shm --collective all_reduce --size 8 --iters 3";

fn in_folder(folder: &Path, arguments: &str) -> Outcome {
    run(collbench(arguments).current_dir(folder))
}

#[test]
fn an_output_that_names_an_input_or_another_output_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let here = |name: &str| folder.path().join(name);
    in_folder(folder.path(), &format!("{RUN} --json runs/")).expect_code(0);
    let report = format!("runs/{}", file_names(&here("runs"))[0]);
    fs::hard_link(here(&report), here("hard")).unwrap();
    std::os::unix::fs::symlink("new", here("link")).unwrap();
    let trace = r#"[{"comms":"all_reduce","in_msg_size":8,"out_msg_size":8,"dtype":"Float"}]"#;
    let inputs = [("c.toml", "iters = 3"), ("0.json", trace), ("splits", "1 1\n1 1"), ("mine.py", "pass")];
    inputs.iter().for_each(|(name, text)| fs::write(here(name), text).unwrap());
    let saved = fs::read(here(&report)).unwrap();
    for arguments in [
        format!("{RUN} --json new --output ./new"),
        format!("{RUN} --json new --fb5logger link"),
        format!("{RUN} --config c.toml --json runs/../c.toml"),
        format!("{RUN} --vary config=c.toml,quick --output c.toml"),
        "--collective all_to_allv --splits splits --output splits".to_owned(),
        "--backend python:mine.py --json mine.py".to_owned(),
        format!("show {report} --output hard"),
        format!("show runs --output {report}"),
        format!("import runs --json {report}"),
        format!("gate --baseline hard --candidate runs --junit {report}"),
        format!("gate --history . --candidate absent --junit {report}"),
        "replay 0.json --json 0.json".to_owned(),
        "replay 0.json --dry-run --output 0.json".to_owned(),
        "replay --model 0.json --save-workload 0.json".to_owned(),
        "diagnose --json new --output new".to_owned(),
        "diagnose --junit new --exclude-file link".to_owned(),
        "nccl-tests all_reduce --backend gloo -J new.json --json new.json".to_owned(),
    ] {
        in_folder(folder.path(), &arguments).expect_code(2).expect_message("would overwrite");
    }
    assert_eq!(fs::read(here(&report)).unwrap(), saved);
    assert!(inputs.iter().all(|(name, text)| fs::read_to_string(here(name)).unwrap() == *text));
    assert!(!here("new").exists());
    for _ in 0..2 {
        in_folder(folder.path(), "show runs --format html --output runs/index.html").expect_code(0);
    }
}

#[test]
fn a_run_with_no_result_sets_the_earlier_ones_aside() {
    for series in ["", "--via env"] {
        let folder = tempfile::tempdir().unwrap();
        let (names, read) = (["r.json", "fb5", "out"], |name: &str| fs::read(folder.path().join(name)).ok());
        let flags = format!("{RUN} {series} --json r.json --fb5logger fb5 --output out --format csv");
        for _ in 0..2 {
            in_folder(folder.path(), &flags).expect_code(0);
        }
        assert_eq!(file_names(folder.path()).len(), 3, "a whole result simply replaces the one before");
        let good = names.map(read);
        let failing = || in_folder(folder.path(), &format!("{flags} --inject-delay 9:1us")).expect_code(2);
        failing().expect_message("the earlier r.json is kept as r.json.previous");
        failing();
        assert_eq!(names.map(|name| read(&format!("{name}.previous"))), good);
        assert_eq!(read_report(&folder.path().join("r.json")).unwrap()["status"], "failed");
        assert_eq!(read("fb5"), None, "an old log would pass for this run's");
        // What was set aside is no launch of its folder.
        assert_eq!(in_folder(folder.path(), "show . --format json").json()["status"], "failed");
    }
}

#[test]
fn a_gate_that_cannot_judge_keeps_the_earlier_junit_file() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("g.xml"), "<earlier/>").unwrap();
    in_folder(folder.path(), "gate --baseline a --candidate b --junit g.xml").expect_code(2);
    assert_eq!(fs::read_to_string(folder.path().join("g.xml.previous")).unwrap(), "<earlier/>");
    assert!(fs::read_to_string(folder.path().join("g.xml")).unwrap().contains("<error"));
}

#[test]
fn a_shipped_name_always_means_the_shipped_file() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("quick"), "via = ['touch ran;']").unwrap();
    in_folder(folder.path(), &format!("{RUN} --config quick")).expect_code(0).expect_message("write ./quick");
    assert!(!folder.path().join("ran").exists());
    in_folder(folder.path(), &format!("{RUN} --config ./quick")).expect_code(0);
    assert!(folder.path().join("ran").exists());

    fs::write(folder.path().join("ddp"), "step = [{ collective = 'barrier' }]").unwrap();
    let has_all_reduce =
        |name| in_folder(folder.path(), &format!("replay {name} --dry-run")).stdout.contains("all_reduce");
    assert_eq!(["ddp", "./ddp"].map(has_all_reduce), [true, false]);
}

#[test]
fn aliases_run_and_overwrite_nothing() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("all_reduce_perf"), "the real one").unwrap();
    in_folder(folder.path(), "aliases .")
        .expect_code(2)
        .expect_message("./all_reduce_perf would be overwritten");
    assert_eq!(file_names(folder.path()), ["all_reduce_perf"]);
    for _ in 0..2 {
        in_folder(folder.path(), "aliases bin").expect_code(0);
    }
    for name in file_names(&folder.path().join("bin")) {
        let mut program = Command::new(folder.path().join("bin").join(&name));
        let outcome = run(program.args("-b 1K -e 1K -g 2 -n 2 --backend gloo".split(' ')));
        if name == "hypercube_perf" {
            outcome.expect_message("only to --backend nccl");
        } else {
            assert!(outcome.expect_code(0).stdout.contains("Out of bounds values : 0 OK"));
        }
    }
    assert!(!include_str!("../../pyproject.toml").contains("\ndata ="), "pip installs only the binary");
}

#[test]
fn a_gzipped_log_reads_as_the_plain_one() {
    let (folder, log) = (tempfile::tempdir().unwrap(), include_bytes!("../fixtures/import/nccl-named.log"));
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    std::io::Write::write_all(&mut packed, log).unwrap();
    fs::write(folder.path().join("a.log.gz"), packed.finish().unwrap()).unwrap();
    fs::write(folder.path().join("a.log"), log).unwrap();
    let results =
        |name| in_folder(folder.path(), &format!("import {name} --format json")).json()["results"].take();
    assert_eq!(results("a.log.gz"), results("a.log"));
}

#[test]
fn an_interrupted_watch_keeps_a_steady_fault() {
    let folder = tempfile::tempdir().unwrap();
    let script = "\"$0\" diagnose --backend tcp --size 64K --mm-dim 64 --ranks 3 --inject-delay 1:50ms --duration 100s \
                  --json d.json --exclude-file ex & \
                  until grep -qs '\"watch\": {' d.json; do sleep 0.1; kill -0 $! || exit 9; done; kill $!; wait $!";
    run(Command::new("sh").args(["-c", script, BINARY]).current_dir(&folder)).expect_code(143);
    let report = read_report(&folder.path().join("d.json")).unwrap();
    let suspects = report["suspects"].as_array().unwrap();
    assert!(suspects.iter().any(|suspect| suspect["ranks"] == serde_json::json!([1])), "{suspects:?}");
    assert!(!fs::read_to_string(folder.path().join("ex")).unwrap().is_empty());
}

#[test]
fn import_and_show_keep_what_a_failed_run_would_replace() {
    let folder = tempfile::tempdir().unwrap();
    in_folder(folder.path(), &format!("{RUN} --json good.json")).expect_code(0);
    let mut failed = read_report(&folder.path().join("good.json")).unwrap();
    failed["status"] = "failed".into();
    fs::write(folder.path().join("failed.json"), failed.to_string()).unwrap();
    for (command, file) in [("import {}.json --json a", "a"), ("show {}.json --format csv --output b", "b")] {
        in_folder(folder.path(), &command.replace("{}", "good")).expect_code(0);
        let good = fs::read(folder.path().join(file)).unwrap();
        in_folder(folder.path(), &command.replace("{}", "failed")).expect_message("is kept as");
        assert_eq!(fs::read(folder.path().join(format!("{file}.previous"))).unwrap(), good);
    }
}
