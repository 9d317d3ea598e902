//! Holds every later version to what a release accepted, printed and saved. `scripts/pin-release` records it.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{BINARY, collbench, run};
use serde_json::Value;

/// Fields whose contents belong to one launch, one host or one wording. They only have to exist.
const UNPINNED: &[&str] = &[
    "launch_id",
    "harness_cost_us",
    "started_at",
    "collbench_version",
    "ranks",
    "environment",
    "details",
    "implementation",
    "warnings",
    "limit_failures",
    "histogram",
    "samples_us",
    "overlap",
    "reason",
    "remarks",
    "method",
];

fn pinned() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/release-69ab327")
}

/// Lists where `now` lacks or contradicts what was `saved`. New fields are no difference.
fn differences(saved: &Value, now: Option<&Value>, path: &str, same_figures: bool) -> Vec<String> {
    let Some(now) = now else { return vec![format!("{path} is gone")] };
    let field = path.rsplit('.').next().unwrap();
    let is_timed = path.starts_with("run-soak") && field == "iterations";
    match (saved, now) {
        _ if is_timed || UNPINNED.contains(&field) && !path.starts_with("show") => Vec::new(),
        (Value::Object(saved), Value::Object(_)) => saved
            .iter()
            .flat_map(|(key, saved)| differences(saved, now.get(key), &format!("{path}.{key}"), same_figures))
            .collect(),
        (Value::Array(saved), Value::Array(now)) if saved.len() == now.len() => (0..saved.len())
            .flat_map(|at| differences(&saved[at], now.get(at), &format!("{path}.{at}"), same_figures))
            .collect(),
        _ if saved == now || saved.is_f64() && now.is_number() && !same_figures => Vec::new(),
        _ => vec![format!("{path} was {saved} and is {now}")],
    }
}

/// A new CSV column goes at the end, and the table in a pipe keeps its columns.
fn check_text(name: &str, saved: &str, now: &str) {
    let heading = |text: &str| {
        let line = text.lines().find(|line| line.contains("collective")).unwrap_or_default();
        line.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert!(heading(now).starts_with(&heading(saved)), "{name}:\n{saved}\n{now}");
    if name.starts_with("show") {
        assert_eq!(saved.lines().count(), now.lines().count());
        assert!(saved.lines().zip(now.lines()).all(|(saved, now)| now.starts_with(saved)), "{saved}\n{now}");
    }
}

/// Whatever the release measured still serves as the baseline of the same command.
fn check_baseline(name: &str, folder: &Path) {
    let mut compare = collbench(&format!("compare saved/{name} now.json --format json"));
    let both = run(compare.current_dir(folder)).json();
    let alone = run(collbench("compare now.json --format json").current_dir(folder)).json();
    let cases = |comparison: &Value| comparison["cases"].as_array().unwrap().len();
    assert_eq!(cases(&both), cases(&alone), "{name}: the saved cases are no longer the same cases");
}

#[test]
fn the_releases_command_lines_give_what_they_gave() {
    let folder = tempfile::tempdir().unwrap();
    for part in ["inputs", "saved"] {
        std::os::unix::fs::symlink(pinned().join(part), folder.path().join(part)).unwrap();
    }
    let path = format!("{}:/usr/bin:/bin", Path::new(BINARY).parent().unwrap().display());
    let commands = std::fs::read_to_string(pinned().join("commands.txt")).unwrap();
    for line in commands.lines().filter(|line| !line.starts_with('#')) {
        let [name, code, command] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let now = run(Command::new("sh").args(["-c", command]).env("PATH", &path).current_dir(&folder));
        // On a busy host, diagnose may rightly find a late rank.
        if name == "diagnose.json" && now.code == Some(1) {
            assert!(now.stdout.contains("\"evidence\""), "{now:?}");
            continue;
        }
        assert_eq!(now.code, code.parse().ok(), "{command}\n{now:?}");
        if name.ends_with(".out") {
            continue;
        }
        let saved = std::fs::read_to_string(pinned().join("saved").join(name)).unwrap();
        if !name.ends_with(".json") {
            check_text(name, &saved, &now.stdout);
            continue;
        }
        let [saved, json] = [&saved, &now.stdout].map(|text| serde_json::from_str::<Value>(text).unwrap());
        let reads_a_file = name.starts_with("show") || name.starts_with("import");
        let mut differences = differences(&saved, Some(&json), name, reads_a_file);
        differences.retain(|each| !CORRECTED.iter().any(|path| each.starts_with(path)));
        assert!(differences.is_empty(), "{command}\n{differences:#?}");
        if saved["results"].as_array().is_some_and(|results| !results.is_empty()) {
            std::fs::write(folder.path().join("now.json"), &now.stdout).unwrap();
            check_baseline(name, folder.path());
        }
    }
}

/// Values that the release got wrong, and counts that vary between launches.
const CORRECTED: &[&str] = &["diagnose.json.diagnosis.cleared", "nccl-tests.json.config.root"];

#[test]
fn the_releases_flags_are_still_there() {
    for line in std::fs::read_to_string(pinned().join("flags.txt")).unwrap().lines() {
        let mut words = line.split_whitespace();
        let command = words.next().unwrap();
        let help = run(&mut collbench(&format!("{command} --help"))).expect_code(0).stdout;
        let listed: Vec<_> = help.split([' ', '\n', '[', ']', ',']).collect();
        for flag in words {
            assert!(listed.contains(&flag), "{command} has lost {flag}");
        }
    }
}
