//! Brings reports of earlier versions up to date, so that no other code knows of them.
//!
//! A step works on the saved JSON, which may be damaged: it changes what it finds in the expected
//! shape, and leaves the rest for the reader to refuse.

use serde_json::{Value, json};

use crate::model::{Library, REPORT_VERSION};

/// Entry N holds the steps that turn a report of version N + 1 into the next version. A new version
/// does not compile without its entry.
pub const MIGRATIONS: [&[fn(&mut Value)]; REPORT_VERSION as usize - 1] = [&[
    name_libraries,
    state_huge_pages,
    name_varied_flags,
    classify_pairs,
    state_outcome,
    record_own_wrong_data,
    set_wrong_rows_aside,
]];

/// The objects in the list at a JSON pointer.
fn objects<'a>(report: &'a mut Value, list: &str) -> impl Iterator<Item = &'a mut Value> {
    let items = report.pointer_mut(list).and_then(Value::as_array_mut);
    items.into_iter().flatten().filter(|item| item.is_object())
}

fn fill(object: &mut Value, key: &str, value: Value) {
    if object[key].is_null() {
        object[key] = value;
    }
}

fn name_libraries(report: &mut Value) {
    for backend in objects(report, "/backends") {
        // A plugin's files came before its framework.
        let parts = Vec::from_iter(backend["implementation"].as_str().unwrap_or_default().split(", "));
        let banner = parts.iter().find(|part| ["PyTorch ", "JAX "].iter().any(|name| part.starts_with(name)));
        backend["library"] = json!(Library::from_banner(banner.unwrap_or(&parts[0])));
    }
}

/// Before results stated their pages, these backends always asked for huge ones.
fn state_huge_pages(report: &mut Value) {
    if !report["source"].is_null() {
        return;
    }
    if report["config"].is_object() {
        fill(&mut report["config"], "pages", json!("huge"));
    }
    let pages = json!(report["config"]["pages"].as_str().unwrap_or("huge"));
    for list in ["/results", "/unfinished"] {
        for result in objects(report, list).filter(|result| result["device"] == "cpu") {
            if ["shm", "tcp", "gloo", "mpi", "ucc"].iter().any(|name| result["backend"] == *name) {
                fill(result, "pages", pages.clone());
            }
        }
    }
}

/// A variant kept whichever spelling of a flag the user had typed. A name with a capital is a variable's.
fn name_varied_flags(report: &mut Value) {
    const SPELLINGS: &[(&str, &[&str])] = &[
        ("begin", &["b", "begin-size"]),
        ("collective", &["collectives"]),
        ("dtype", &["data-type", "data-types"]),
        ("end", &["e", "end-size"]),
        ("factor", &["f"]),
        ("group-stride", &["multi-comms"]),
        ("iters", &["n", "num-iters"]),
        ("label", &["tag"]),
        ("mm-dim", &["comp-dim"]),
        ("mm-dtype", &["comp-data-type"]),
        ("num-coll", &["num-coll-per-iteration"]),
        ("num-compute", &["num-compute-per-iteration"]),
        ("ss", &["sizes"]),
        ("step", &["sb"]),
        ("validate", &["c", "check"]),
        ("warmup", &["w", "warmup-iters"]),
        ("z", &["blocking"]),
    ];
    let Some(variant) = report.get_mut("variant").and_then(Value::as_object_mut) else { return };
    for (mut name, value) in std::mem::take(variant) {
        if !name.contains(|c: char| c.is_ascii_uppercase()) {
            name = name.replace('_', "-");
            let own = SPELLINGS.iter().find(|(_, others)| others.contains(&name.as_str()));
            name = own.map_or(name, |(own, _)| (*own).to_owned());
        }
        variant.insert(name, value);
    }
}

/// The first diagnoses had two classes of pairs, which they did not list, and one bandwidth for each pair.
fn classify_pairs(report: &mut Value) {
    let Some(diagnosis) = report.get_mut("diagnosis").filter(|diagnosis| diagnosis.is_object()) else {
        return;
    };
    let has_classes = diagnosis["classes"].as_array().is_some_and(|classes| !classes.is_empty());
    if !has_classes {
        let class = |name: &str, same_host: bool| json!({"name": name, "same_host": same_host, "groups": []});
        diagnosis["classes"] = json!([class("within a host", true), class("across hosts", false)]);
    }
    for pair in objects(diagnosis, "/pairs") {
        fill(pair, "class", json!(usize::from(pair["same_host"] != true)));
        fill(pair, "median_gb_per_s", pair["gb_per_s"].clone());
    }
}

fn state_outcome(report: &mut Value) {
    let has_any = |list: &str| report[list].as_array().is_some_and(|items| !items.is_empty());
    let outcome = if has_any("suspects") || has_any("limit_failures") { "fail" } else { "pass" };
    if report["status"] == "complete" && report["diagnosis"].is_object() {
        fill(&mut report["diagnosis"], "outcome", json!(outcome));
    }
}

/// Only the fault's wording told wrong data from other failures.
fn record_own_wrong_data(report: &mut Value) {
    const SIGNS: [&str; 3] = ["returned wrong data", "did nothing in a timed call", "matmul on the GPU gave"];
    let fault = &report["fault"];
    let cause = fault["cause"].as_str().unwrap_or_default();
    if report["source"].is_null() && SIGNS.iter().any(|sign| cause.contains(sign)) {
        report["wrong_data"] = json!([{"rank": fault["rank"], "evidence": cause}]);
        report["unfinished"] = json!([]);
    }
}

/// An import kept its wrong rows among the results, and its fault named at most the first of them.
fn set_wrong_rows_aside(report: &mut Value) {
    let (fault, tool) = (report["fault"].clone(), report["source"]["tool"].clone());
    let cause = fault["cause"].as_str().unwrap_or_default();
    let Some(results) = report["results"].as_array_mut().filter(|_| !tool.is_null()) else { return };
    let is_of_run = |result: &Value| result["collective"] == fault["case"];
    let size = cause.strip_suffix(" bytes").and_then(|rest| rest.rsplit(' ').next()?.parse::<u64>().ok());
    // A build of IMB that checks its buffers aborts after a wrong one, whose row it shows as clean.
    let has_aborted = tool == "IMB" && cause.to_lowercase().contains("mpi_abort");
    let (first, evidence) = if fault["phase"] == "validate" {
        // Where a tool's size is one rank's share, ours is larger.
        let may_be_first = |result: &Value| result["validated"] == false && result["bytes"].as_u64() >= size;
        (results.iter().position(|result| is_of_run(result) && may_be_first(result)), cause)
    } else if has_aborted
        && let Some(last) =
            results.iter().rposition(is_of_run).filter(|&last| results[last]["validated"] == true)
    {
        results[last]["validated"] = json!(false);
        (Some(last), "IMB aborted while it was checking buffers")
    } else {
        return;
    };
    let mut wrong = Vec::new();
    for result in results.split_off(first.unwrap_or(results.len())) {
        if !is_of_run(&result) || result["validated"] == true {
            results.push(result);
            continue;
        }
        let mut record = json!({"uncertain": true, "evidence": evidence});
        for key in ["backend", "collective", "bytes", "dtype", "op", "placement"] {
            record[key] = result[key].clone();
        }
        wrong.push(record);
    }
    if wrong.is_empty() {
        wrong.push(json!({"collective": fault["case"], "evidence": evidence}));
    }
    report["wrong_data"] = json!(wrong);
}
