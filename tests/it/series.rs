//! `--via` and `--vary`: several launches from one command.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::launch::{QUICK, file_names, read_report, write_script};
use crate::support::{Outcome, collbench, run};

/// Runs in a folder of its own, and returns the saved reports in the order of their launches.
fn series(folder: &Path, command: &mut Command) -> (Outcome, Vec<Value>) {
    let outcome = run(command.args(["--json", "runs/"]).current_dir(folder));
    let mut names = if folder.join("runs").exists() { file_names(&folder.join("runs")) } else { Vec::new() };
    names.sort();
    (outcome, names.iter().map(|name| read_report(&folder.join("runs").join(name)).unwrap()).collect())
}

#[test]
fn variants_alternate_and_their_variables_reach_the_ranks_as_text() {
    let folder = tempfile::tempdir().unwrap();
    let hostile = "$(touch x) 'a' \"b\", c";
    std::fs::write(
        folder.path().join("c.toml"),
        format!("repeat = 2\n[vary]\nGLOO_X = ['', {}]\nMY_TOKEN = 'hunter2'", json!(hostile)),
    )
    .unwrap();
    // This launcher passes on no variables, and has another folder than the series.
    let mut command = collbench(&format!("{QUICK} --config {}/c.toml", folder.path().display()));
    let (outcome, reports) = series(folder.path(), command.args(["--via", "cd / && env -i GLOO_X=outer"]));
    assert!(outcome.expect_code(0).expect_message("launch 4 of 4, about").stdout.contains("GLOO_X"));
    let seen = Vec::from_iter(reports.iter().map(|report| report["environment"]["GLOO_X"].as_str()));
    assert_eq!(seen, [None, Some(hostile), Some(hostile), None]);
    assert_eq!(reports[1]["variant"]["GLOO_X"], hostile);
    assert!(!json!(reports).to_string().contains("hunter2") && !folder.path().join("x").exists());
}

#[test]
fn a_variant_that_fails_or_hangs_is_recorded_and_the_rest_go_on() {
    let folder = tempfile::tempdir().unwrap();
    write_script(&folder.path().join("stuck"), "#!/bin/sh\necho waiting for nodes\nsleep 200\n");
    let mut command =
        collbench(&format!("{QUICK} --repeat 2 --timeout 5s --via absent-launcher --via ./stuck --via env"));
    let (outcome, reports) = series(folder.path(), &mut command);
    let outcome = outcome.expect_code(3).expect_message("via=./stuck failed, and is not launched again");
    assert!(outcome.stdout.contains("absent-launcher"), "{}", outcome.stdout);
    let statuses = Vec::from_iter(reports.iter().map(|report| report["status"].as_str().unwrap()));
    assert_eq!(statuses, ["failed", "failed", "complete", "complete"]);
    assert!(reports[0]["fault"]["cause"].as_str().unwrap().contains("not found"));
    assert!(
        reports[1]["fault"]["cause"].as_str().unwrap().ends_with("was ended; it printed: waiting for nodes")
    );
}

#[test]
fn a_bad_variant_is_refused_before_any_launch() {
    for (vary, message) in [
        ("algorithm=ring,nope", "algorithm=nope: unknown algorithm"),
        ("itres=1,2", "unexpected argument '--itres'"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let (outcome, reports) =
            series(folder.path(), &mut collbench(&format!("--backend tcp --vary {vary}")));
        outcome.expect_code(2).expect_message(message);
        assert!(reports.is_empty());
    }
}

#[test]
fn an_interrupted_series_keeps_what_is_done() {
    let folder = tempfile::tempdir().unwrap();
    // The second launch interrupts the series that started it.
    let via = "if [ -e once ]; then kill -INT $PPID; sleep 200; fi; touch once;";
    let (outcome, reports) =
        series(folder.path(), collbench(&format!("{QUICK} --repeat 9")).args(["--via", via]));
    assert!(outcome.expect_code(130).stdout.contains("all_reduce"));
    assert_eq!(Vec::from_iter(reports.iter().map(|report| &report["status"])), ["complete", "interrupted"]);
}

#[test]
fn replay_varies_too_and_a_dashboard_gets_one_text() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("step.toml"), "step = [{ collective = 'all_reduce', size = 64 }]")
        .unwrap();
    let flags =
        "replay step.toml --backend tcp --iters 3 --vary ranks=2,3 --format prometheus --output step.prom";
    let (outcome, reports) = series(folder.path(), &mut collbench(flags));
    assert!(outcome.expect_code(0).stdout.is_empty());
    assert_eq!(Vec::from_iter(reports.iter().map(|report| &report["world_size"])), [2, 3]);
    let metrics = std::fs::read_to_string(folder.path().join("step.prom")).unwrap();
    assert_eq!(metrics.matches("# TYPE collbench_launches_incomplete").count(), 1);
}

#[test]
fn a_row_appears_before_the_next_case_has_finished() {
    // Each case takes a second or more, and the job is ended as soon as its first row has been read.
    let script = "mkfifo rows; \"$0\" --backend tcp --collective all_reduce -b 8 -e 1M --iters 2 --warmup 0 --inject-delay 1:500ms \
                  --json x.json >rows & exec 3<rows; grep -m1 '^tcp  *all_reduce' <&3; kill $!; wait $!";
    let folder = tempfile::tempdir().unwrap();
    run(Command::new("sh").args(["-c", script, crate::support::BINARY]).current_dir(&folder))
        .expect_code(143);
    let measured = read_report(&folder.path().join("x.json")).unwrap()["results"].as_array().unwrap().len();
    assert!((1..18).contains(&measured), "{measured}");
}

/// Runs the manual's commands that name a host file, on six limited hosts.
#[test]
#[ignore = "needs root, network namespaces and Open MPI"]
fn the_manuals_series_run_across_hosts() {
    const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/test-hosts");
    struct Hosts(String);
    impl Drop for Hosts {
        fn drop(&mut self) {
            run(Command::new(SCRIPT).args(["down", &self.0]));
        }
    }
    let (folder, hosts) = (tempfile::tempdir().unwrap(), Hosts(format!("series{}", std::process::id())));
    run(Command::new(SCRIPT).args(["up", &hosts.0, "6", "200mbit"])).expect_code(0);
    let here = |name| folder.path().join(name);
    std::fs::write(
        here("hosts"),
        String::from_iter((0..6).map(|host| format!("{}-{host} slots=1\n", hosts.0))),
    )
    .unwrap();
    write_script(
        &here("ssh"),
        &format!("#!/bin/sh\nTMPDIR=$(mktemp -d -p \"$HOME\") exec '{SCRIPT}' ssh \"$@\"\n"),
    );
    let shell = |line: &str| {
        let mut command = Command::new(SCRIPT);
        command.args([
            "on",
            &format!("{}-0", hosts.0),
            "sh",
            "-c",
            &line.replacen("collbench", crate::support::BINARY, 1),
        ]);
        command.env("OMPI_MCA_plm_rsh_agent", here("ssh")).env("HOME", folder.path()).current_dir(&folder);
        let settings = [
            ("btl", "self,tcp"),
            ("pml", "ob1"),
            ("mpi_yield_when_idle", "1"),
            ("hwloc_base_binding_policy", "none"),
        ];
        run(command.envs(settings.map(|(name, value)| (format!("OMPI_MCA_{name}"), value))))
    };
    let manual =
        include_str!("../../docs/series.md").replace("\\\n", " ").replace("'mpirun --", "'mpirun.openmpi --");
    manual
        .lines()
        .filter(|line| line.contains("--hostfile"))
        .for_each(|line| drop(shell(line).expect_code(0)));

    // Open MPI's algorithm 2 sends everything through rank 0, and 4 is a ring.
    let algorithms = shell("collbench compare algorithms/ --format json").json();
    let best = algorithms["cases"][0]["best"].to_string();
    assert!(
        algorithms["columns"].as_array().unwrap().len() == 3 && best.contains("=4") && !best.contains("=2"),
        "{algorithms}"
    );
    let scaling = shell("collbench compare scaling/ --format json").json();
    let sizes = Vec::from_iter(scaling["cases"].as_array().unwrap().iter().map(|case| &case["world_size"]));
    assert_eq!(sizes, [2, 3, 4, 6]);
}

#[test]
fn a_launcher_that_fails_after_a_complete_job_is_reported() {
    let folder = tempfile::tempdir().unwrap();
    let (outcome, reports) =
        series(folder.path(), collbench(QUICK).args(["--via", r#"sh -c '"$@"; exit 9' sh"#]));
    outcome.expect_code(3).expect_message("its launcher ended with exit status: 9");
    assert_eq!(reports[0]["results"][0]["validated"], true);
}
