//! Runs the commands of the README and the manual, as they are written.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{BINARY, collbench, run};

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
    let is_ours = |line: &String| line.starts_with("collbench ") || line.starts_with("mpirun ");
    let (elsewhere, mut here): (Vec<_>, Vec<_>) = lines
        .map(str::to_owned)
        .filter(is_ours)
        .partition(|line| ELSEWHERE.iter().any(|words| line.contains(words)));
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
    std::fs::create_dir(here("logs")).unwrap();
    std::fs::copy(here(FILES[0].0), here("logs").join(FILES[0].0)).unwrap();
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
        let is_verdict = judges && matches!(outcome.code, Some(1 | 5)) && !outcome.stdout.is_empty();
        assert!(outcome.code == Some(0) || is_verdict, "{}: {command}\n{outcome:?}", page.display());
    }
    commands.len()
}

#[test]
fn the_readmes_first_command_runs_with_only_rust() {
    assert_eq!(run_page(&root().join("README.md"), |command| command.contains("--config quick")), 1);
}

#[test]
#[ignore = "needs the peers"]
fn every_command_runs() {
    let pages = pages().into_iter().chain([root().join("README.md")]);
    assert!(pages.map(|page| run_page(&page, |_| true)).sum::<usize>() > 30);
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(page).unwrap().to_lowercase();
    let prose = text.split("```").step_by(2).flat_map(str::lines);
    let headings = prose.filter_map(|line| Some(line.strip_prefix('#')?.trim_start_matches('#').trim()));
    let is_dropped = |c: char| !c.is_alphanumeric() && !"-_".contains(c);
    headings.map(|heading| heading.replace(' ', "-").replace(is_dropped, "")).collect()
}

/// The file and the anchor, which may be empty, of each link within the repository.
fn links(page: &Path) -> Vec<(PathBuf, String)> {
    let text = std::fs::read_to_string(page).unwrap();
    let targets = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
    let link = |target: &str| match target.split_once('#').unwrap_or((target, "")) {
        ("", anchor) => (page.to_owned(), anchor.to_owned()),
        (file, anchor) => (page.with_file_name(file), anchor.to_owned()),
    };
    targets.filter(|target| !target.contains("://")).map(link).collect()
}

#[test]
fn every_link_leads_to_a_file_and_its_heading() {
    for page in pages().into_iter().chain([root().join("README.md")]) {
        for (file, anchor) in links(&page) {
            let is_sound = file.exists() && (anchor.is_empty() || anchors(&file).contains(&anchor));
            assert!(is_sound, "{}: {}#{anchor}", page.display(), file.display());
        }
    }
}

#[test]
fn the_readme_links_every_page() {
    let links = links(&root().join("README.md"));
    for page in pages() {
        assert!(links.iter().any(|(file, _)| *file == page), "{}", page.display());
    }
}

#[test]
fn completions_and_man_pages_cover_the_flags() {
    let folder = tempfile::tempdir().unwrap();
    assert!(run(&mut collbench("completions bash")).expect_code(0).stdout.contains("--baseline-cmd"));
    run(collbench("man").arg(folder.path())).expect_code(0);
    let page = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
    assert!(page("collbench.1").contains("fb5logger") && page("collbench-gate.1").contains("junit"));
}

#[test]
fn short_help_fits_a_screen_and_long_help_ends_with_the_rare_flags() {
    let help = |arguments: &str| run(collbench(arguments).env("COLUMNS", "120")).expect_code(0).stdout;
    let top = help("-h");
    let listed =
        top.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    for command in
        listed.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help").chain([""])
    {
        let text = help(&format!("{command} -h"));
        assert!(text.lines().count() <= 38, "{text}");
    }
    let all = help("run --help");
    let places =
        ["--no-pin", "--cuda-graph", "--fb5logger"].map(|flag| all.find(&format!("  {flag}")).unwrap());
    assert!(places.is_sorted(), "{all}");
}
