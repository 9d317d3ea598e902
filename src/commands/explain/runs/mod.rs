//! Benchmark runs: our own reports, and other tools' logs.

mod plots;
mod table;

use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde_json::json;

use super::answer::{name, with_files};
use super::part::Part;
use crate::io::{files, text};
use crate::model::{Error, Finding, FindingKind, Result, Severity, grouped};
use crate::results::analysis::pairs::racks;
use crate::results::analysis::runs::{self, Analysis, Racks, Run, copies, share};
use crate::results::analysis::setup::Aspect;
use crate::results::render::diagnosis::heat::{self, PairMap};
use crate::results::render::{Format, findings};

const MOST_MAPS: usize = 12;
const FEW_FINDINGS: usize = 4;

pub struct RackFile {
    path: PathBuf,
    racks: racks::Racks,
}

impl RackFile {
    pub fn read(path: &Path) -> Result<Self> {
        let racks =
            racks::Racks::parse(&files::read_text(path, 64 << 20)?).map_err(|why| refusal(path, &why))?;
        Ok(Self { path: path.to_owned(), racks })
    }

    /// Only the hosts that met others need a rack.
    fn of<'a>(&self, runs: &'a [Run]) -> Result<Racks<'a>> {
        let joined = runs.iter().filter(|run| run.hosts.len() > 1 && !run.is_diagnosis);
        let hosts = text::distinct(joined.flat_map(|run| &run.hosts).map(String::as_str));
        let racks = self.racks.of_hosts(&Vec::from_iter(hosts.iter().map(|&host| vec![host])));
        Ok(hosts.into_iter().zip(racks.map_err(|why| refusal(&self.path, &why))?).collect())
    }
}

fn refusal(path: &Path, why: &str) -> Error {
    Error::usage(text::plain(&format!("--racks {}: {why}", path.display())))
}

pub fn explain(
    mut runs: Vec<Run>,
    folder: &Path,
    link_gb_per_s: Option<f64>,
    racks: Option<&RackFile>,
    format: Format,
) -> Result<(Part, Vec<PairMap>)> {
    let copies = copies::remove(&mut runs);
    runs.iter_mut().for_each(|run| run.name = name(&run.file, folder));
    let (cells, racks) = (runs::cells(&runs), racks.map(|file| file.of(&runs)).transpose()?);
    let analysis = Analysis::new(&runs, &cells, link_gb_per_s, racks.as_ref());
    let mut part = Part { verdict: verdict(&runs, &analysis.findings), ..Part::default() };
    let hosts = text::distinct(runs.iter().flat_map(|run| &run.hosts));
    let paths = runs.iter().filter_map(|run| run.setup.get(&Aspect::Path)).map(|path| (path, ()));
    let paths = grouped(paths).into_iter().map(|(path, own)| match own.len() == runs.len() {
        true => path.clone(),
        false => format!("{path} in {}", text::count(own.len(), "run")),
    });
    let lines = [
        ("Links", analysis.link_share.clone()),
        ("Path", Some(text::some_of(paths))),
        ("Groups", analysis.likeness.clone()),
        ("Checked", Some(analysis.checked.join("; "))),
        ("Read", Some(account(&runs, hosts.len(), copies))),
    ];
    let lines =
        lines.into_iter().filter_map(|(label, line)| Some((label, line.filter(|line| !line.is_empty())?)));
    part.table.lines(lines.map(|(label, line)| format!("{label}: {line}")));
    let peaks = table::peaks(&cells, link_gb_per_s);
    table::add(&mut part, &peaks, format == Format::Html || analysis.findings.len() <= FEW_FINDINGS);
    for (kind, lesser) in
        grouped(analysis.lesser.iter().map(|each| (each.kind, with_files(each, folder).message)))
    {
        part.details.section(&format!("{}: the lesser ones", findings::label(kind)), lesser);
    }
    let mut maps = Vec::new();
    if format == Format::Html {
        plots::add(&mut part.table, &cells, &analysis.series);
        maps = heat::of_tables(&analysis.pair_tables[..analysis.pair_tables.len().min(MOST_MAPS)]);
    }
    if format == Format::Json {
        part.json = json!({
            "count": runs.len(),
            "copies": copies,
            "hosts": hosts,
            "checked": analysis.checked,
            "peaks": peaks,
            "lesser_findings": analysis.lesser,
        });
    }
    part.findings = analysis.findings;
    Ok((part, maps))
}

/// As in `408 runs of nccl-tests on 17 hosts`.
fn account(runs: &[Run], hosts: usize, copies: usize) -> String {
    let measured = runs.iter().filter(|run| run.tool.is_some() || run.ranks > 0);
    let tools = text::list(measured.map(|run| run.tool.as_deref().unwrap_or("collbench")));
    let mut line = text::count(runs.len(), "run");
    line.extend((!tools.is_empty()).then(|| format!(" of {tools}")));
    line.extend((hosts > 0).then(|| format!(" on {}", text::count(hosts, "host"))));
    line.extend(match copies {
        0 => None,
        1 => Some(", without 1 copy".to_owned()),
        _ => Some(format!(", without {copies} copies")),
    });
    line
}

/// It counts the findings, so it cannot disagree with them.
fn verdict(runs: &[Run], findings: &[Finding]) -> String {
    use FindingKind::*;
    let count = |is_one: fn(&Run) -> bool| share(runs.iter().filter(|run| is_one(run)).count(), runs);
    let part = |(kind, alike): (FindingKind, Vec<&Finding>)| match kind {
        WrongData => format!("wrong data in {}", count(|run| !run.wrong_data.is_empty())),
        FailedRun => format!("{} did not finish", count(|run| run.failure.is_some())),
        SlowHost => {
            let hosts = text::distinct(alike.iter().flat_map(|each| &each.hosts));
            format!("{} ({})", text::count(hosts.len(), "slow host"), text::some_of(hosts))
        }
        SlowPair => text::count(alike.len(), "slow pair"),
        LateRank => text::count(alike.len(), "late rank"),
        Doubt => text::count(alike.len(), "doubt"),
        OneRank => "runs that communicated nothing".to_owned(),
        SlowPath => "a slow path".to_owned(),
        BelowLinkRate => "bandwidth below the link rate".to_owned(),
        MissedLimit => "a missed limit".to_owned(),
        HostGroups => "slower links between groups of hosts".to_owned(),
        HostOrder => "hosts in a poor order".to_owned(),
        other => other.name().replace('_', " "),
    };
    let parts = |severity| {
        let own = findings.iter().filter(|each| each.severity == severity);
        grouped(own.map(|each| (each.kind, each))).into_iter().map(part).join("; ")
    };
    let all_clear = format!("no fault in {}", text::count(runs.len(), "run"));
    match [Severity::Fault, Severity::Warning].map(parts) {
        [faults, _] if !faults.is_empty() => faults,
        [_, warnings] if !warnings.is_empty() => warnings,
        _ => all_clear,
    }
}
