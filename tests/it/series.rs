//! `--via` and `--vary`: several launches from one command.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::launch::{
    QUICK, file_names, free_port, read_report, start, together, wait_until, write_script,
};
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
    assert!(outcome.expect_code(0).expect_message("launch 1 of 4: ").stdout.contains("GLOO_X"));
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
        ("iters=1,2 --duration 1s", "--iters cannot vary beside --duration"),
        ("size=8,16 --size 8", "--size cannot vary beside --size"),
        ("X=1,2 --name a,b", "a different name for each --via"),
        ("itres=1,2", "there is no flag --itres"),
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
    const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/peers/test-hosts");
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

#[test]
fn a_varied_flag_is_recorded_under_its_own_name_and_a_launcher_under_its_short_one() {
    let folder = tempfile::tempdir().unwrap();
    let flags = format!("{QUICK} --vary data-types=float32,int32 --via env --via nice --name plain,low");
    let (outcome, reports) = series(folder.path(), &mut collbench(&flags));
    outcome.expect_code(0).expect_message(": dtype=float32, plain");
    assert_eq!(reports[3]["variant"], json!({"dtype": "int32", "name": "low", "via": "nice"}));
    assert_eq!(reports[3]["results"][0]["dtype"], "int32");
}

#[test]
fn the_ranks_get_the_configs_sizes_and_limits_without_reading_it() {
    let folder = tempfile::tempdir().unwrap();
    let config = "timeout = '30s'\nvalidate = 'every'\n[sizes.all_reduce]\nmine = 24\n[[limits]]\nmax_latency_us = 1e-6";
    std::fs::write(folder.path().join("c.toml"), config).unwrap();
    let mut command = collbench(&format!("{QUICK} --config c.toml --size mine --inject-delay 1:1us"));
    let (outcome, reports) = series(folder.path(), command.args(["--via", "rm c.toml;"]));
    outcome.expect_code(1);
    assert_eq!(reports[0]["results"][0]["bytes"], 24);
    assert_eq!(reports[0]["config"]["validate"], "every");
}

#[test]
fn each_node_of_a_job_runs_its_part_of_a_series() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let node = |node| {
        let flags =
            format!("--nodes 2 --node-rank {node} --master-ip 127.0.0.1 --master-port {port} --ranks 1");
        let mut command = collbench(&format!("{QUICK} {flags} --repeat 2 --json runs/ --output out"));
        command.current_dir(&folder);
        command
    };
    together([0, 1].map(node)).into_iter().for_each(|outcome| drop(outcome.expect_code(0)));
    assert_eq!(file_names(&folder.path().join("runs")).len(), 2);
    assert!(std::fs::read_to_string(folder.path().join("out")).unwrap().contains("all_reduce"));
}

/// The script `noted` writes its parent's id and its own, and then becomes its command.
fn noted_processes(
    folder: &Path,
    mut command: Command,
    count: usize,
) -> (Vec<[i32; 2]>, impl FnOnce() + use<>) {
    write_script(&folder.join("noted"), "#!/bin/sh\necho $PPID $$ >>ids; exec \"$@\"\n");
    command.current_dir(folder);
    let running = start(command);
    let ids = wait_until(|| {
        let text = std::fs::read_to_string(folder.join("ids")).ok()?;
        let ids = Vec::from_iter(text.split_whitespace().map(|id| id.parse().unwrap()));
        (ids.len() == 2 * count).then(|| ids.as_chunks().0.to_vec())
    });
    (ids, || drop(running.join().unwrap()))
}

fn kill_and_expect_the_end_of(killed: i32, others: impl IntoIterator<Item = i32>) {
    rustix::process::kill_process(
        rustix::process::Pid::from_raw(killed).unwrap(),
        rustix::process::Signal::KILL,
    )
    .unwrap();
    for id in others {
        let state =
            || procfs::process::Process::new(id).and_then(|process| process.stat()).map(|stat| stat.state);
        wait_until(|| matches!(state(), Err(_) | Ok('Z')).then_some(()));
    }
}

#[test]
fn no_launch_outlives_a_series_or_a_gate_that_is_killed() {
    // The shell forks the command, so that a signal to the shell alone would not end it.
    let command = "echo $PPID $$ >>ids; ./noted sleep 200; true {json}";
    for flags in [&["--via", command][..], &["gate", "--baseline-cmd", command, "--candidate-cmd", command]] {
        let (folder, mut command) = (tempfile::tempdir().unwrap(), collbench(""));
        command.args(flags).env("TMPDIR", folder.path());
        let (ids, join) = noted_processes(folder.path(), command, 2);
        kill_and_expect_the_end_of(ids[0][0], ids[1]);
        join();
    }
}

#[test]
#[ignore = "needs Open MPI and PyTorch"]
fn no_rank_outlives_a_launcher_that_is_killed() {
    let torchrun = format!(
        "{} --standalone --local-addr 127.0.0.1 --nproc-per-node 2 --no-python",
        crate::support::peer("python/bin/torchrun").display()
    );
    for launcher in ["mpirun.openmpi -np 2", &torchrun] {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        let flags =
            "--backend tcp --collective all_reduce --size 8 --duration 200s --interval 200s --json r.json";
        command.args(["-c", &format!("{launcher} ./noted \"$0\" {flags}"), crate::support::BINARY]);
        let (ids, join) = noted_processes(folder.path(), command, 2);
        wait_until(|| read_report(&folder.path().join("r.json")));
        kill_and_expect_the_end_of(ids[0][0], ids.iter().map(|[_, rank]| *rank));
        join();
        assert_eq!(read_report(&folder.path().join("r.json")).unwrap()["status"], "interrupted");
    }
}

#[test]
fn repeat_auto_ends_once_the_ranking_is_plain_or_at_its_time_limit() {
    let folder = tempfile::tempdir().unwrap();
    let launches = |reports: &[Value], delay| {
        reports.iter().filter(|each| each["variant"]["inject_delay"] == delay).count()
    };
    let flags = "--backend tcp --collective all_reduce --size 8 --iters 3 --warmup 0 --repeat auto";
    let (outcome, reports) =
        series(folder.path(), &mut collbench(&format!("{flags} --vary inject-delay=,1:200ms")));
    assert!(outcome.expect_code(0).stdout.lines().next().unwrap().contains("fastest"));
    assert!(launches(&reports, "") == launches(&reports, "1:200ms") && (8..=32).contains(&reports.len()));

    let folder = tempfile::tempdir().unwrap();
    let (outcome, reports) =
        series(folder.path(), &mut collbench(&format!("{flags} --vary X=1,2 --time-limit 1ms")));
    outcome.expect_code(0).expect_message("--time-limit 1ms ended the series after round 1");
    assert_eq!(reports.len(), 2);
}
