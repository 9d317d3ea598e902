//! The file that nccl-tests writes with `-J`. Its `env`, which may hold secrets, is never read.

use serde_json::Value;

use super::{BELOW_MINIMUM, CPU_TIME, Heading, OUT_OF_BOUNDS, Timed};
use crate::io::time;
use crate::model::{Error, Phase, Placement, Result};
use crate::results::import::foreign::limit::{Limit, MOST_RANKS, MOST_RESULTS, exceeded};
use crate::results::import::foreign::log::Figure;
use crate::results::import::foreign::run::Run;
use crate::results::import::report::json_error;

const NEWEST_VERSION: u64 = 3;

pub fn parse(text: &str, limit: &mut Limit) -> Result<Vec<Run>> {
    /// A result has at most about 15 values, with the spread of `-I`.
    const MOST_VALUES: usize = 20 * MOST_RESULTS;
    let has_key = |key: &str| text.contains(&format!("\"{key}\""));
    let is_ours = || has_key("collbench") && has_key("aggregated_iterations");
    if !(text.trim_start().starts_with('{') && (has_key("nccl_version") || is_ours())) {
        return Ok(Vec::new());
    }
    // Parsed JSON takes many times its size, so it is measured first.
    limit.spend(text.matches("\"bus_bw\"").count())?;
    if text.bytes().filter(|byte| b",[{".contains(byte)).count() > MOST_VALUES {
        return Err(exceeded(MOST_VALUES, "JSON values"));
    }
    let mut runs = Vec::new();
    for document in serde_json::Deserializer::from_str(text).into_iter::<Value>() {
        let run = read(&document.map_err(|error| json_error(&error))?)?;
        limit.spend(1)?;
        limit.count_text(run.hosts.iter().map(|host| host.len() + size_of::<String>()).sum())?;
        runs.push(run);
    }
    Ok(runs)
}

fn read(document: &Value) -> Result<Run> {
    if let Some(version) = document["version"].as_u64().filter(|&version| version > NEWEST_VERSION) {
        return Err(Error::usage(format!(
            "nccl-tests JSON version {version} is newer than this collbench reads (up to {NEWEST_VERSION}); \
             import the text output instead"
        )));
    }
    let mut run = super::new_run(1);
    super::name_collective(&mut run, document["args"][0].as_str().unwrap_or_default());
    if let Some(code) = document["nccl_version"].as_u64() {
        super::name_library(&mut run, code);
    }
    if let Some(ours) = document.get("collbench") {
        let [version, backend, code] = ["version", "backend", "implementation"].map(|key| ours[key].as_str());
        super::name_stand_in(&mut run, version, backend, code);
    }
    if let Some(text) = document["start_time"].as_str() {
        run.started = time::parse(text).ok();
        run.warnings
            .extend(run.started.is_none().then(|| format!("left out the unreadable start_time {text:?}")));
    }
    read_config(&mut run, &document["config"]);
    for (index, row) in list(&document["results"]).iter().enumerate() {
        if read_row(&mut run, row, document["config"]["iterations"].as_u64()).is_none() {
            run.fail(Phase::Measure, format!("results[{index}] is incomplete, and was left out"));
        }
    }
    if document["out_of_bounds"]["count"].as_f64().is_some_and(|count| count > 0.0) {
        run.fail_some_check(OUT_OF_BOUNDS);
    }
    if document["average_bus_bandwidth"]["okay"] == "false" {
        run.limit_failures.push(BELOW_MINIMUM.into());
    }
    if let Some(error) = list(&document["errors"]).iter().filter_map(Value::as_str).find(|e| !e.is_empty()) {
        run.fail(Phase::Measure, error.trim());
    }
    if document["out_of_bounds"].is_null() {
        run.fail(Phase::Measure, "the file lacks the closing totals of nccl-tests");
    }
    Ok(run)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn read_config(run: &mut Run, config: &Value) {
    /// Bounds the list of hosts that a damaged count could ask for.
    const MOST_RANKS_PER_PROCESS: u64 = 1024;
    let is_on = |value: &Value| *value == "true" || *value == true || value.as_u64().is_some_and(|n| n > 0);
    run.cuda_graph = is_on(&config["graph"]);
    if is_on(&config["blocking_collectives"]) {
        super::mark_blocking(run);
    }
    for (key, name) in [("warmup", "warmup_iters"), ("agg_iters", "aggregated_iterations")] {
        run.config.extend(config[name].as_u64().map(|value| (key.to_owned(), value.into())));
    }
    let each = config["nthreads"].as_u64().zip(config["ngpus"].as_u64()).and_then(|(t, g)| t.checked_mul(g));
    let Some(each) = each.filter(|&each| each <= MOST_RANKS_PER_PROCESS) else { return };
    /// The longest name that DNS allows.
    const LONGEST_HOST: usize = 255;
    let processes = list(&config["devices"]);
    if processes.len() * each as usize > MOST_RANKS {
        return;
    }
    for process in processes {
        let [bus, name] = ["device_hex", "device_info"].map(|key| process[key].as_str().unwrap_or_default());
        super::name_device(run, bus, name);
        for _ in 0..each {
            run.hosts.extend(
                process["hostname"].as_str().filter(|host| host.len() <= LONGEST_HOST).map(str::to_owned),
            );
            run.group_of_rank.push(process["group"].as_u64().unwrap_or(0) as usize);
        }
    }
    run.world_size = Some(run.group_of_rank.len()).filter(|&ranks| ranks > 0);
}

fn read_row(run: &mut Run, row: &Value, iterations: Option<u64>) -> Option<()> {
    let root = row["root"].as_str().map_or_else(|| row["root"].to_string(), str::to_owned);
    let heading = Heading {
        bytes: row["size"].as_u64()?,
        count: None,
        dtype: row["type"].as_str()?,
        op: row["redop"].as_str().map(str::trim),
        root: root.trim().parse().ok(),
        iterations: row["actual_iterations"].as_u64().or(iterations),
    };
    let figure = |value: &Value| Figure::parse(&value.to_string());
    let placements = [("out_of_place", Placement::Out), ("in_place", Placement::In)];
    let mut measured = placements.into_iter().filter(|(name, _)| !row[name].is_null()).peekable();
    measured.peek()?;
    for (name, placement) in measured {
        let (cells, spread) = (&row[name], &row[format!("{name}_per_iter")]);
        if !cells["cpu_time"].is_null() {
            run.unusable = Some(CPU_TIME.into());
        }
        let timed = Timed {
            placement: Some(placement),
            time_us: figure(&cells["time"])?,
            busbw: figure(&cells["bus_bw"]),
            wrong: cells["nwrong"].as_f64(),
            spread_us: ["min_us", "p99_us", "max_us"].map(|name| Some(figure(&spread[name])?.value)),
        };
        super::add_result(run, &heading, timed);
    }
    Some(())
}
