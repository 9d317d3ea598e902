//! Runs the commands of the README and the manual, as they are written.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{BINARY, run};

/// Words that mark a command as one for a GPU or a cluster.
const ELSEWHERE: [&str; 3] = ["--backend nccl", "--nodes", "--hostfile"];
/// Files that the pages take the reader to have, and the fixture that plays each.
const FILES: [(&str, &str); 4] = [
    ("all_reduce_perf.log", "tests/fixtures/import/nccl-named.log"),
    ("osu-ofi.txt", "tests/fixtures/import/osu.txt"),
    ("osu-ucx.txt", "tests/fixtures/import/osu.txt"),
    ("my-step.toml", "bench-configs/workloads/parameter-server.toml"),
];

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn pages() -> Vec<PathBuf> {
    let files =
        ["docs", "docs/backends"].into_iter().flat_map(|folder| root().join(folder).read_dir().unwrap());
    let files = files.map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|ending| ending == "md")).collect()
}

fn commands(page: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(page).unwrap().replace("\\\n", " ");
    let lines = text.split("```sh\n").skip(1).flat_map(|rest| rest.split("```").next().unwrap().lines());
    let lines = lines.map(|line| line.replace("cargo run --release --", "collbench"));
    // In full, it takes minutes.
    let lines =
        lines.map(|line| line.replace("--config dlrm", "--config dlrm --size small --iters 1 --warmup 0"));
    let is_ours = |line: &String| line.starts_with("collbench ") || line.starts_with("mpirun ");
    let (elsewhere, mut here): (Vec<_>, Vec<_>) =
        lines.filter(is_ours).partition(|line| ELSEWHERE.iter().any(|words| line.contains(words)));
    // Nor can a command run that only reads the folder which one of those saves.
    let reads = |line: &str, other: &String| {
        line.strip_prefix("collbench compare ")
            .is_some_and(|folder| other.ends_with(&format!("--json {folder}")))
    };
    here.retain(|line| !elsewhere.iter().any(|other| reads(line, other)));
    here
}

/// Runs a page's commands in order, in a folder of their own. Returns their number.
fn run_page(page: &Path, wanted: impl Fn(&str) -> bool) -> usize {
    let folder = tempfile::tempdir().unwrap();
    let here = |name: &str| folder.path().join(name);
    for (name, fixture) in FILES {
        std::fs::copy(root().join(fixture), here(name)).unwrap();
    }
    for name in ["bench-configs", "examples"] {
        std::os::unix::fs::symlink(root().join(name), here(name)).unwrap();
    }
    std::fs::create_dir(here("traces")).unwrap();
    let trace = r#"[{"comms": "all_reduce", "in_msg_size": 8, "out_msg_size": 8, "dtype": "Float"}]"#;
    (0..2).for_each(|rank| std::fs::write(here(&format!("traces/{rank}.json")), trace).unwrap());

    let binaries = Path::new(BINARY).parent().unwrap().display();
    let path = format!("{binaries}:{}", std::env::var("PATH").unwrap());
    let commands: Vec<_> = commands(page).into_iter().filter(|command| wanted(command)).collect();
    for command in &commands {
        let outcome = run(Command::new("sh").args(["-c", command]).env("PATH", &path).current_dir(&folder));
        // Their verdicts depend on how quiet the host is.
        let judges = command.starts_with("collbench gate") || command.starts_with("collbench diagnose");
        let is_verdict = judges && outcome.code == Some(1) && !outcome.stdout.is_empty();
        assert!(outcome.code == Some(0) || is_verdict, "{}: {command}\n{outcome:?}", page.display());
    }
    commands.len()
}

#[test]
fn the_readmes_first_command_runs_with_only_rust() {
    assert_eq!(run_page(&root().join("README.md"), |command| command.contains("quick.toml")), 1);
}

#[test]
#[ignore = "needs the peers"]
fn every_command_runs() {
    let pages = pages().into_iter().chain([root().join("README.md")]);
    assert!(pages.map(|page| run_page(&page, |_| true)).sum::<usize>() > 30);
}

#[test]
fn every_link_leads_to_a_file() {
    for page in pages().into_iter().chain([root().join("README.md")]) {
        let text = std::fs::read_to_string(&page).unwrap();
        let targets = text.split("](").skip(1).map(|rest| rest.split([')', '#']).next().unwrap());
        for target in targets.filter(|target| !target.contains("://")) {
            assert!(page.parent().unwrap().join(target).exists(), "{}: {target}", page.display());
        }
    }
}

#[test]
fn completions_and_man_pages_cover_the_flags() {
    let folder = tempfile::tempdir().unwrap();
    assert!(
        run(&mut crate::support::collbench("completions bash"))
            .expect_code(0)
            .stdout
            .contains("--baseline-cmd")
    );
    run(crate::support::collbench("man").arg(folder.path())).expect_code(0);
    let page = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
    assert!(page("collbench.1").contains("fb5logger") && page("collbench-gate.1").contains("junit"));
}
