//! Holds every later version to what a release accepted, printed and saved. `scripts/release/pin` records it.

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
    "disturbed",
    "histogram",
    "samples_us",
    "overlap",
    "reason",
    "remarks",
    "method",
];

const RELEASES: [&str; 2] = ["69ab327", "01e9033"];

fn pinned(release: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/release-{release}"))
}

/// Lists where `now` lacks or contradicts what was `saved`. New fields are no difference.
fn differences(saved: &Value, now: Option<&Value>, path: &str, same_figures: bool) -> Vec<String> {
    let Some(now) = now else { return vec![format!("{path} is gone")] };
    let field = path.rsplit('.').next().unwrap();
    let is_timed = path.starts_with("run-soak") && field == "iterations";
    match (saved, now) {
        _ if field == "version" && saved == 1 => Vec::new(),
        _ if field == "pages" && saved == "huge" && !path.starts_with("show") => Vec::new(),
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

/// A new CSV column goes at the end.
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
    RELEASES.map(pinned).iter().for_each(|pinned| run_again(pinned));
}

fn run_again(pinned: &Path) {
    let folder = tempfile::tempdir().unwrap();
    for part in ["inputs", "saved"] {
        std::os::unix::fs::symlink(pinned.join(part), folder.path().join(part)).unwrap();
    }
    let path = format!("{}:/usr/bin:/bin", Path::new(BINARY).parent().unwrap().display());
    let commands = std::fs::read_to_string(pinned.join("commands.txt")).unwrap();
    for line in
        commands.lines().take_while(|line| !line.contains("only read")).filter(|line| !line.starts_with('#'))
    {
        let [name, code, command] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let now = run(Command::new("sh").args(["-c", command]).env("PATH", &path).current_dir(&folder));
        // On a busy host, diagnose may rightly find a late rank.
        if name == "diagnose.json" && now.code == Some(1) {
            assert!(now.stdout.contains("\"evidence\""), "{now:?}");
            continue;
        }
        assert_eq!(now.code, code.parse().ok(), "{command}\n{now:?}");
        if name.ends_with(".out") || name.ends_with(".txt") {
            continue;
        }
        let saved = std::fs::read_to_string(pinned.join("saved").join(name)).unwrap();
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

/// The reports in a file that holds one, an array of them, or several in a row.
fn reports(text: &str) -> Vec<Value> {
    let documents = serde_json::Deserializer::from_str(text).into_iter::<Value>().map(Result::unwrap);
    let all = documents.flat_map(|document| document.as_array().cloned().unwrap_or_else(|| vec![document]));
    all.filter(|each| each["format"] == "collbench-report").collect()
}

fn opened(release: &str, name: &str) -> Vec<Value> {
    reports(
        &run(collbench("show --format json").arg(pinned(release).join("saved").join(name)))
            .expect_code(0)
            .stdout,
    )
}

#[test]
fn every_saved_report_opens_whole() {
    let mut checked = 0;
    for release in RELEASES {
        for file in pinned(release).join("saved").read_dir().unwrap().map(Result::unwrap) {
            let (name, text) =
                (file.file_name().into_string().unwrap(), std::fs::read_to_string(file.path()).unwrap());
            if name.ends_with(".json") && !name.starts_with("wrong") && !reports(&text).is_empty() {
                let (mut saved, now) = (reports(&text), opened(release, &name));
                for report in saved.iter_mut().filter(|_| name == "series.json") {
                    report["variant"] = serde_json::json!({"dtype": report["variant"]["data_types"]});
                }
                assert!(now.iter().all(|report| report["version"] == 2));
                assert_eq!(
                    differences(&saved.into(), Some(&now.into()), "show", true),
                    [""; 0],
                    "{release} {name}"
                );
                checked += 1;
            }
        }
    }
    assert!(checked > 40, "{checked}");
}

#[test]
fn a_migration_states_what_the_first_release_left_unsaid() {
    let run = &opened(RELEASES[0], "run-defaults.json")[0];
    assert_eq!((&run["results"][0]["pages"], &run["config"]["pages"]), (&"huge".into(), &"huge".into()));
    assert_eq!(run["backends"][0]["library"], serde_json::json!({"name": "collbench", "version": "0.1.0"}));
    assert_eq!(opened(RELEASES[0], "import-osu.json")[0]["results"][0]["pages"], Value::Null);
    let diagnosis = &opened(RELEASES[0], "diagnose.json")[0]["diagnosis"];
    let pair = &diagnosis["pairs"][0];
    assert_eq!(diagnosis["classes"][pair["class"].as_u64().unwrap() as usize]["name"], "within a host");
    assert_eq!((&pair["median_gb_per_s"], &diagnosis["outcome"]), (&pair["gb_per_s"], &"pass".into()));
}

#[test]
fn saved_launches_and_histories_are_baselines_for_a_run_on_huge_pages() {
    let folder = crate::support::reports::Folder::new();
    folder.stdout("--backend shm --collective all_reduce --iters 3 --pages huge --repeat 6 --json now/");
    for (release, flag, name) in
        [(0, "baseline", "run-repeat"), (1, "baseline", "run-repeat"), (1, "history", "history")]
    {
        let saved = pinned(RELEASES[release]).join(format!("saved/{name}.json"));
        let outcome = run(collbench(&format!("gate --candidate now --format json --{flag}"))
            .arg(saved)
            .current_dir(&folder.0));
        // Whether it passes depends on this host's speed, but each case must have been set against its past.
        let verdicts: Value = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome:?}"));
        let cases = verdicts["cases"].as_array().unwrap();
        assert!(cases.len() == 1 && cases[0]["change"]["percent"].is_number(), "{outcome:?}");
    }
}

#[test]
fn the_releases_flags_are_still_there() {
    let flags = RELEASES.map(|release| std::fs::read_to_string(pinned(release).join("flags.txt")).unwrap());
    for line in flags.iter().flat_map(|flags| flags.lines()) {
        let mut words = line.split_whitespace();
        let command = words.next().unwrap();
        let help = run(&mut collbench(&format!("{command} --help"))).expect_code(0).stdout;
        let listed: Vec<_> = help.split([' ', '\n', '[', ']', ',']).collect();
        for flag in words {
            // tune's help leaves most of run's flags to run's.
            let is_taken =
                || !run(&mut collbench(&format!("tune {flag}"))).stderr.contains("unexpected argument");
            assert!(listed.contains(&flag) || command == "tune" && is_taken(), "{command} has lost {flag}");
        }
    }
}
