mod files;
mod nccl;
mod param;
mod torch;

use serde_json::{Value, json};

use super::*;
use crate::experiment::step::script::Event;
use crate::model::{Collective, Grouping, Mode};

fn named<T: AsRef<[u8]>>(files: &[(&str, T)]) -> Result<(Script, usize)> {
    from_memory(&Vec::from_iter(files.iter().map(|(name, bytes)| ((*name).to_owned(), bytes.as_ref()))))
}

/// Each rank's file, in order.
fn script(files: impl IntoIterator<Item = Value>) -> Result<Script> {
    let texts: Vec<String> = files.into_iter().map(|file| file.to_string()).collect();
    let files = texts.iter().enumerate().map(|(rank, text)| (format!("rank{rank}.json"), text.as_bytes()));
    from_memory(&Vec::from_iter(files)).map(|(script, _)| script)
}

fn refusal(files: impl IntoIterator<Item = Value>) -> String {
    script(files).unwrap_err().to_string()
}

fn with(mut entry: Value, fields: Value) -> Value {
    entry.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    entry
}

fn cases(script: &Script) -> impl Iterator<Item = &crate::model::Case> {
    script.events.iter().filter_map(|event| match *event {
        Event::Call { case } => Some(&script.cases.items[case].1),
        _ => None,
    })
}

fn calls(script: &Script) -> Vec<String> {
    cases(script).map(ToString::to_string).collect()
}

fn groups(script: &Script) -> Vec<String> {
    cases(script).map(|case| case.grouping.to_string()).collect()
}

/// The calls in the trace, and how many of them are replayed.
fn counts(script: &Script) -> (u64, u64) {
    script.recorded.as_ref().map(|recorded| (recorded.calls, recorded.replayed_calls)).unwrap()
}

fn warns(script: &Script, words: &str) -> bool {
    script.assumptions.iter().any(|text| text.contains(words))
}

/// What a rank plays. A number is a delay in microseconds.
fn story(script: &Script, rank: usize) -> String {
    let word = |event| match event {
        Event::Call { case } => script.cases.items[case].1.collective.to_string(),
        Event::Wait { call, .. } => format!("wait{call}"),
        Event::Multiply { .. } => "matmul".to_owned(),
        Event::Delay { nanoseconds, .. } => (nanoseconds / 1000).to_string(),
    };
    Vec::from_iter(script.events_of(rank).map(word)).join(" ")
}

/// An entry of a Gloo flight record.
fn entry(operation: &str, group: &str, sequence: u64, elements: usize) -> Value {
    json!({
        "profiling_name": format!("gloo:{operation}"), "collective_seq_id": sequence,
        "process_group": [group, if group == "0" { "default_pg" } else { "mesh" }],
        "input_sizes": [[elements]], "output_sizes": [[elements]], "input_dtypes": ["Float"],
    })
}
