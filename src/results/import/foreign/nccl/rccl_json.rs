//! The file that rccl-tests writes with `-Z json`: an object for each result, on lines or in an array.

use serde::Deserialize;
use serde_json::Value;

use super::{Heading, Timed};
use crate::model::{Collective, Placement, Result};
use crate::results::import::foreign::limit::{Limit, MOST_RANKS};
use crate::results::import::foreign::log::Figure;
use crate::results::import::foreign::run::Run;
use crate::results::import::report::{json_error, objects};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    name: String,
    /// The processes, in a build with MPI.
    ranks: Option<usize>,
    #[serde(alias = "gpus")]
    gpus_per_rank: usize,
    size: u64,
    #[serde(rename = "type")]
    dtype: String,
    redop: String,
    in_place: u8,
    time: f64,
    alg_bw: f64,
    bus_bw: f64,
    /// A count, as a number or in a string, or `N/A`.
    #[serde(alias = "#wrong")]
    wrong: Value,
}

pub fn parse(text: &str, limit: &mut Limit) -> Result<Vec<Run>> {
    let is_json = text.trim_start().starts_with(['{', '[']);
    if !(is_json && text.contains("\"busBw\"") && text.contains("\"inPlace\"")) {
        return Ok(Vec::new());
    }
    limit.spend(text.matches("\"busBw\"").count())?;
    let entries = objects::<Entry>(text).map_err(|error| json_error(&error))?;
    Ok(entries.chunk_by(|a, b| a.name == b.name && a.world_size() == b.world_size()).map(read).collect())
}

impl Entry {
    fn world_size(&self) -> Option<usize> {
        self.gpus_per_rank.checked_mul(self.ranks.unwrap_or(1)).filter(|&size| size <= MOST_RANKS)
    }

    /// Some versions give the size of one rank's output, which for a scatter is one share of the table's size.
    fn bytes(&self) -> u64 {
        let whole = self.size.saturating_mul(self.world_size().unwrap_or(1) as u64);
        let is_share = (self.alg_bw * self.time * 1e3 / whole as f64 - 1.0).abs() < 0.1;
        if is_share { whole } else { self.size }
    }
}

fn read(entries: &[Entry]) -> Run {
    let (mut run, name) = (super::new_run(1), &entries[0].name);
    run.name_rccl();
    run.world_size = entries[0].world_size();
    let is_named = |each: &Collective| each.name().replace('_', "").eq_ignore_ascii_case(name);
    run.collective = Collective::USUAL.iter().copied().find(is_named);
    run.unusable = run.collective.is_none().then(|| format!("collbench has no collective like {name}"));
    for entry in entries {
        let (dtype, op) = (&entry.dtype, Some(entry.redop.as_str()));
        let heading = Heading { bytes: entry.bytes(), count: None, dtype, op, root: None, iterations: None };
        let figure = |value: f64| Figure::parse(&value.to_string());
        let wrong = entry.wrong.as_f64().or_else(|| entry.wrong.as_str()?.parse().ok());
        let Some(time_us) = figure(entry.time) else {
            let wrong_data = super::wrong_data(&mut run, heading.bytes, wrong);
            run.wrong.extend(wrong_data);
            run.warnings.push(format!("left out a result whose time is {}", entry.time));
            continue;
        };
        let timed = Timed {
            placement: Some(if entry.in_place == 0 { Placement::Out } else { Placement::In }),
            time_us,
            busbw: figure(entry.bus_bw),
            wrong,
            spread_us: [None; 3],
        };
        super::add_result(&mut run, &heading, timed);
    }
    run
}
