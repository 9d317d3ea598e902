//! How a diagnosis of eight hosts in two racks reads. The figures are planted in a real report.

use serde_json::{Value, json};

use crate::support::{collbench, run};

/// The racks alternate in the order of the ranks, and hosts 4 to 7 are slow if `half_are_slow`.
fn shown(half_are_slow: bool, format: &str) -> String {
    let saved = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/release-01e9033/saved/diagnose.json");
    let mut report: Value = run(collbench("show --format json").arg(saved)).json();
    let name = |host: usize| format!("hpc-{host}");
    let mut ranks = vec![report["ranks"][0].clone(); 8];
    ranks.iter_mut().enumerate().for_each(|(host, rank)| rank["host"] = name(host).into());
    let racks = [0, 1].map(|rack| Vec::from_iter((rack..8).step_by(2).map(name)));
    let pair = |(from, to): (usize, usize)| {
        let (class, is_slow) = ((from + to) % 2, half_are_slow && from.max(to) > 3);
        let rate = [if is_slow { 0.035 } else { 0.05 }, 0.03][class];
        json!({"from": from, "to": to, "same_host": false, "latency_us": 10 + 5 * from, "gb_per_s": rate, "class": class})
    };
    let pairs = (0..8).flat_map(|from| (0..8).map(move |to| (from, to))).filter(|(from, to)| from != to);
    let class = |name, groups, rate| json!({"name": name, "same_host": false, "groups": groups, "alone_gb_per_s": rate});
    let loaded = json!({"hosts": ["hpc-0", "hpc-1"], "alone_gb_per_s": 0.03, "together_gb_per_s": 0.01});
    report["diagnosis"] = json!({
        "message_bytes": 524288, "rounds": 7, "cleared": 0, "rate_unit": "Mbit/s",
        "pairs": Vec::from_iter(pairs.map(pair)),
        "ranks": vec![json!({"gflop_per_s": 9.0, "lateness_us": -3.0}); 8],
        "classes": [class("within a rack", json!([]), 0.05), class("across a trunk", json!(racks), 0.03)],
        "congestion": {"pairs": [loaded], "groups": racks},
        "below_link_rate": Vec::from_iter((4..8).filter(|_| half_are_slow).map(name)),
    });
    report["limit_failures"] = json!(Vec::from_iter(half_are_slow.then_some("they reached 70%")));
    report["config"]["link_rate_gb_per_s"] = json!(0.05);
    (report["ranks"], report["world_size"], report["suspects"]) = (ranks.into(), 8.into(), json!([]));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, report.to_string()).unwrap();
    run(collbench("show --format").arg(format).arg(file.path())).expect_code(0).stdout
}

#[test]
fn the_verdict_agrees_with_the_lines_below_it() {
    let table = shown(true, "table");
    let lines = Vec::from_iter(table.lines());
    assert!(lines[0].starts_with("FAIL: 4 hosts below --link-rate; 1 thin trunk"), "{table}");
    assert!(lines[0].contains(". Tested ") && lines[2].starts_with("Below link rate: "), "{table}");
    assert!(table.contains("--exclude=hpc-4,hpc-5,hpc-6,hpc-7") && lines.len() < 30, "{table}");
    for misleading in ["o suspect", "no one trunk", "GB/s", "GFLOP/s", "lateness", "named from", "no share"] {
        assert!(!table.contains(misleading), "{misleading:?} in:\n{table}");
    }
    let row = lines.iter().find(|line| line.trim_start().starts_with("hpc-5 ")).unwrap();
    assert_eq!(Vec::from_iter(row.split_whitespace())[..5], ["hpc-5", "2", "280", "280", "70%"]);
}

#[test]
fn an_order_that_alternates_between_racks_is_named_with_its_cure() {
    let table = shown(false, "table");
    for words in ["PASS: ", "8 times where 2 would do", "up to 4× slower", "--write-hostfile"] {
        assert!(table.contains(words), "no {words:?} in:\n{table}");
    }
}

#[test]
fn the_heat_map_names_hosts_and_colours_the_slow_half_and_not_the_latency_noise() {
    let html = shown(true, "html");
    assert!(html.contains(r#"class="long3" title="hpc-0 to hpc-4: 280""#), "{html}");
    assert!(html.contains(r#"class="long0" title="hpc-0 to hpc-2: 400""#));
    assert!(html.contains(r#"class="long0" title="hpc-7 to hpc-5: 45.0""#));
}

#[test]
fn prometheus_has_the_verdict_and_each_host() {
    let metrics = shown(true, "prometheus");
    for line in [
        "collbench_diagnosis_passed 0",
        r#"collbench_host_suspect{host="hpc-3"} 0"#,
        r#"collbench_host_suspect{host="hpc-4"} 1"#,
        r#"collbench_host_bandwidth_bytes_per_second{host="hpc-4",direction="out"} 35000000"#,
    ] {
        assert!(metrics.lines().any(|each| each == line), "no {line:?} in:\n{metrics}");
    }
    assert!(shown(false, "prometheus").contains("\ncollbench_diagnosis_passed 1\n"));
}
