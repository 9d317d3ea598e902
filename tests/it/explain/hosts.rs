//! Slow hosts, slow pairs and racks.

use serde_json::json;

use super::*;

fn racked(a: &str, b: &str) -> f64 {
    if a[..1] == b[..1] { 45.0 } else { 24.0 }
}

#[test]
fn a_slow_host_is_named_once_with_its_files() {
    for hosts in [&HOSTS[..], &HOSTS[..3]] {
        let logs = folder(pairs(hosts, |a, b| Some(if a == "a2" || b == "a2" { 11.0 } else { 45.0 })));
        let found = answer(&logs, "", 1);
        assert_eq!(found.serious(), ["fault slow_host a2"]);
        let finding = found.says("slow_host", &[&format!("all {} of its partners", hosts.len() - 1)]);
        assert_eq!(finding["files"].as_array().unwrap().len(), hosts.len() - 1);
    }
}

#[test]
fn a_host_is_not_blamed_for_one_pair() {
    let logs = folder(pairs(&HOSTS, |a, b| Some(if (a, b) == ("a2", "b1") { 18.0 } else { 45.0 })));
    let found = answer(&logs, "", 1);
    assert_eq!(found.serious(), ["fault slow_pair a2 b1"]);
    assert_eq!(found.says("slow_pair", &[])["files"], json!(["./a2_b1.log"]));
}

#[test]
fn a_host_with_many_slow_pairs_and_some_normal_ones_is_a_doubt() {
    let logs = folder(pairs(&HOSTS, |a, b| Some(if a == "a1" && b > "a3" { 9.0 } else { 45.0 })));
    let found = answer(&logs, "", 1);
    assert!(!found.has("slow_host"));
    found.says("doubt", &["a1 is slow with 5 of its 7 partners"]);
}

#[test]
fn a_host_is_not_blamed_for_its_rack() {
    let found = answer(&folder(pairs(&HOSTS, |a, b| Some(racked(a, b)))), "", 0);
    assert_eq!(found.serious(), ["warning host_groups"]);
    assert_eq!(found.says("host_groups", &[])["groups"], json!([HOSTS[..4], HOSTS[4..]]));
}

#[test]
fn racks_and_missing_pairs_hide_no_fault() {
    let rate = |a: &str, b: &str| match (a, b) {
        ("a1", "a2" | "b2") | ("a4", "b4") | ("b1", "b4") => None,
        ("b3", _) | (_, "b3") => Some(12.0),
        ("a3", "b1") => Some(8.0),
        _ => Some(racked(a, b)),
    };
    let found = answer(&folder(pairs(&HOSTS, rate)), "", 1);
    assert_eq!(found.serious(), ["fault slow_host b3", "fault slow_pair a3 b1", "warning host_groups"]);
}

#[test]
fn given_racks_settle_a_host_that_is_as_slow_as_the_trunk() {
    let mut files = pairs(&HOSTS, |a, b| Some(if a == "b2" || b == "b2" { 24.0 } else { racked(a, b) }));
    files.push(("ring.log".into(), Log::new("a1 b1 a2 b3 a3 b4", 8.0).text()));
    files.push((".racks".into(), "a[1-4] left\nb[1-4] right\n".into()));
    files.push((".short".into(), "a[1-4] left\n".into()));
    let logs = folder(files);
    assert!(answer(&logs, "", 0).serious().contains(&"warning doubt b2".to_owned()));
    let expected = ["fault slow_host b2", "warning host_groups", "warning host_order"];
    assert_eq!(answer(&logs, "--racks .racks", 1).serious(), expected);
    explain(&logs, "--racks .short").expect_code(2).expect_message("no rack for b1");
}

#[test]
fn one_fast_pair_makes_no_host_slow() {
    let logs = folder(pairs(&HOSTS, |a, b| Some(if (a, b) == ("a1", "a2") { 45.0 } else { 24.0 })));
    assert_eq!(answer(&logs, "", 0).serious(), ["warning doubt a1 a2"]);
}

#[test]
fn pairs_that_share_no_host_accuse_both_ends() {
    let rate = |a: &str, b: &str| (a[1..] == b[1..]).then_some(if a == "a3" { 20.0 } else { 45.0 });
    assert_eq!(answer(&folder(pairs(&HOSTS, rate)), "", 1).serious(), ["fault slow_pair a3 b3"]);
}

#[test]
fn folders_may_be_rounds_of_one_test_or_tests_with_other_settings() {
    let slow = pairs(&HOSTS, |a, _| Some(if a == "a1" { 11.0 } else { 45.0 }));
    let rounds =
        slow.into_iter().enumerate().map(|(at, (name, text))| (format!("round{}/{name}", at % 7), text));
    assert_eq!(answer(&folder(rounds), "", 1).serious(), ["fault slow_host a1"]);
    let under = |name: &'static str, rate, missing: &'static str| {
        let logs = pairs(&HOSTS, move |a, b| (a != missing && b != missing).then_some(rate));
        logs.into_iter().map(move |(file, text)| (format!("{name}/{file}"), text))
    };
    let found = answer(&folder(under("tuned", 45.0, "b4").chain(under("plain", 20.0, ""))), "", 0);
    assert!(found.serious().is_empty());
    found.says("difference", &["tuned is fastest"]);
}

#[test]
fn a_slow_host_shows_in_runs_within_it_and_in_larger_sets() {
    let log = |(at, hosts): (usize, String)| {
        let rate = if hosts.contains("b1") { 90.0 } else { 230.0 } + at as f64 / 10.0;
        (format!("{at}.log"), Log::new(&hosts, rate).text())
    };
    let alone = HOSTS.map(|host| format!("{host} {host}"));
    let threes = ["a1 a2 a3", "a2 a3 a4", "a4 b2 b3", "b2 b3 b4", "a1 b1 b4", "a2 b1 b2"].map(str::to_owned);
    for sets in [&alone[..], &threes] {
        let logs = folder(sets.iter().cloned().enumerate().map(log));
        assert_eq!(answer(&logs, "", 1).serious(), ["fault slow_host b1"]);
    }
    let older = alone.into_iter().enumerate().map(log).map(|(name, text)| match text.contains("on b1") {
        true => (name, text.replace("A100", "V100")),
        false => (name, text),
    });
    assert!(answer(&folder(older), "", 0).serious().is_empty());
}

#[test]
fn a_slow_host_is_found_although_its_sweeps_stop_sooner() {
    let shorten = |(name, text): (String, String)| {
        let kept =
            text.split_inclusive('\n').filter(|line| !(name.contains("a1") && line.contains(" 1073741824 ")));
        (name.clone(), kept.collect::<String>())
    };
    let logs = pairs(&HOSTS, |a, _| Some(if a == "a1" { 5.0 } else { 45.0 }));
    assert_eq!(answer(&folder(logs.into_iter().map(shorten)), "", 1).serious(), ["fault slow_host a1"]);
}

#[test]
fn a_host_that_is_slow_in_only_some_repeats_is_named_in_a_doubt() {
    let again = pairs(&HOSTS, |a, _| Some(if a == "a1" { 5.0 } else { 44.0 }));
    let again = again.into_iter().map(|(name, text)| (format!("2_{name}"), text));
    let logs = folder(pairs(&HOSTS, |_, _| Some(45.0)).into_iter().chain(again));
    assert_eq!(answer(&logs, "", 0).serious(), ["warning doubt a1"]);
}

#[test]
fn the_only_fast_set_points_to_the_host_that_it_lacks() {
    let log = |absent: &str| {
        let hosts = HOSTS.into_iter().filter(|host| *host != absent).collect::<Vec<_>>().join(" ");
        Log::new(&hosts, if absent == "a2" { 40.0 } else { 10.0 }).text()
    };
    let found = answer(&folder((0..).zip(HOSTS).map(|(at, host)| (format!("{at}.log"), log(host)))), "", 0);
    assert_eq!(found.serious(), ["warning doubt a2"]);
    found.says("doubt", &["40.0 GB/s", "all the others hold a2"]);
}

#[test]
fn hosts_that_are_slow_by_themselves_fail_however_many_they_are() {
    let log = |(at, host): (usize, &str)| {
        let rate = if at < 5 { 100.0 } else { 400.0 } + at as f64;
        (format!("{at}.log"), Log::new(&format!("{host} {host}"), rate).text())
    };
    let found = answer(&folder(HOSTS.into_iter().enumerate().map(log)), "", 1);
    assert_eq!(
        found.serious(),
        Vec::from_iter(HOSTS[..5].iter().map(|host| format!("fault slow_host {host}")))
    );
}

#[test]
fn a_host_with_only_short_sweeps_is_held_to_the_others_at_its_own_sizes() {
    let logs = |short_rate: f64| {
        let log = |(a, b): (&str, &str)| {
            let is_short = a == "a2" || b == "a2";
            let sizes = (0..if is_short { 5 } else { 11 }).map(|power| MIB << power);
            let rows = sizes.map(|bytes| (bytes, if is_short { short_rate } else { 40.0 }, 0)).collect();
            (format!("{a}_{b}.log"), Log { rows, ..Log::new(&format!("{a} {b}"), 0.0) }.text())
        };
        folder((0..8).flat_map(|a| (a + 1..8).map(move |b| (HOSTS[a], HOSTS[b]))).map(log))
    };
    assert_eq!(answer(&logs(4.0), "", 1).serious(), ["fault slow_host a2"]);
    assert!(answer(&logs(40.0), "", 0).serious().is_empty());
}

#[test]
fn a_folder_for_each_job_does_not_make_a_slow_host_a_difference_of_settings() {
    let logs = pairs(&HOSTS, |a, b| Some(if a == "a2" || b == "a2" { 11.0 } else { 45.0 }));
    let found =
        answer(&folder((900..).zip(logs).map(|(job, (_, text))| (format!("job{job}/out.log"), text))), "", 1);
    assert_eq!((found.serious(), found.has("difference")), (vec!["fault slow_host a2".to_owned()], false));
}
