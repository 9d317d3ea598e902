//! One run of another tool as its file states it, and its conversion to our meanings.

use std::ops::RangeInclusive;

use super::log::{Figure, Line};
use crate::model::{
    CaseResult, Collective, DeviceKind, Error, Fault, Grouping, Latency, Mode, OverlapResult, Phase,
    RankInfo, Report, Result, Size, Source, Status, Timing,
};
use crate::results::import::Hints;
use crate::results::time::{self, Time};

/// The name of a backend that neither the file nor the user gave.
const UNKNOWN_BACKEND: &str = "unknown";

#[derive(Clone, Debug, Default)]
pub struct Run {
    /// Where it starts in the file.
    pub line: usize,
    pub started: Option<Time>,
    pub tool: &'static str,
    pub version: Option<String>,
    pub method: &'static str,
    pub backend: Option<String>,
    pub implementation: Option<String>,
    pub device: Option<DeviceKind>,
    pub timing: Option<Timing>,
    pub cuda_graph: bool,
    pub collective: Option<Collective>,
    pub world_size: Option<usize>,
    /// By world rank, where the file lists them.
    pub hosts: Vec<String>,
    pub group_of_rank: Vec<usize>,
    /// Whether the printed size is one rank's share of ours.
    pub size_is_share: bool,
    pub config: serde_json::Map<String, serde_json::Value>,
    pub rows: Vec<Row>,
    pub warnings: Vec<String>,
    pub fault: Option<(Phase, String)>,
    /// Why it has no counterpart in a report.
    pub unusable: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Row {
    /// Its backend, collective, size and bandwidths are settled last.
    pub result: CaseResult,
    /// The tool's own algorithm and bus bandwidths, which show whether our bus factor is its one.
    pub bandwidths: Option<(RangeInclusive<f64>, Figure)>,
}

impl Row {
    /// A time that was printed as 0 is below the tool's resolution, and so unknown.
    pub fn new(bytes: u64, mean_us: f64) -> Self {
        let mut result = CaseResult::new("", "".to_owned().into(), bytes);
        result.latency_us = if mean_us > 0.0 { Latency::mean_only(mean_us) } else { Latency::default() };
        Self { result, bandwidths: None }
    }

    /// Marks the row as a non-blocking test's, whose mean is of the collective alone.
    pub fn add_overlap(&mut self, compute_us: f64, together_us: f64) {
        let result = &mut self.result;
        result.mode = Mode::Overlap;
        result.warnings.push("the mean is of the non-blocking collective alone, without the compute".into());
        result.overlap =
            result.latency_us.mean.and_then(|us| OverlapResult::new(us, compute_us, together_us));
    }

    /// `None` if the printed figures are too coarse to tell.
    fn fits_bus_factor(&self, factor: f64) -> Option<bool> {
        const SLACK: f64 = 1.002;
        let (algbw, busbw) = self.bandwidths.as_ref().filter(|(_, bus)| bus.value > 10.0 * bus.rounding)?;
        let busbw = busbw.range();
        Some(algbw.start() * factor <= busbw.end() * SLACK && algbw.end() * factor * SLACK >= *busbw.start())
    }
}

impl Run {
    /// Keeps the first cause, since later messages are mostly its echoes.
    pub fn fail(&mut self, phase: Phase, cause: impl Into<String>) {
        self.fault.get_or_insert((phase, cause.into()));
    }

    pub fn note_failure(&mut self, line: &Line) {
        if let Some(cause) = line.failure() {
            self.fail(Phase::Measure, cause);
        }
    }

    /// Adds a row, or records that the one on that line could not be read.
    pub fn add_row(&mut self, row: Option<Row>, line: &Line) {
        match row {
            Some(row) => self.rows.push(row),
            None => self.fail_row(line.number),
        }
    }

    pub fn fail_row(&mut self, line: usize) {
        self.fail(Phase::Measure, format!("the row on line {line} is cut off or damaged, and was left out"));
    }

    pub fn why_unusable(&self) -> Option<String> {
        Some(format!("the {} run at line {}: {}", self.tool, self.line, self.unusable.as_ref()?))
    }

    pub fn into_report(mut self, hints: &Hints) -> Result<Report> {
        let place = format!("the {} run at line {}", self.tool, self.line);
        if self.rows.is_empty() {
            let left_out = self.warnings.last().cloned();
            self.fail(Phase::Measure, left_out.as_deref().unwrap_or("the output ends before its first row"));
        }
        let hinted = self.collective.is_none() || self.world_size.is_none();
        let (collective, world_size) = self.identify(hints).map_err(|error| error.context(&place))?;
        let (group, ranks) = groups(&self.group_of_rank, world_size);

        let factor = collective.bus_factor(ranks);
        let fits: Vec<bool> = self.rows.iter().filter_map(|row| row.fits_bus_factor(factor)).collect();
        let misfits = fits.iter().filter(|&&fits| !fits).count();
        if misfits > 0 && ranks > 1 {
            let doubt = format!(
                "the printed busbw of {misfits} of {} results does not fit {collective} on {ranks} ranks",
                fits.len()
            );
            if hinted && 2 * misfits > fits.len() {
                return Err(Error::usage(format!("{place}: {doubt}; check --collective and --world-size")));
            }
            self.warnings.push(doubt);
        }

        let shares = if self.size_is_share && collective.divides_size() { ranks as u64 } else { 1 };
        let backend = self.backend.as_deref().or(hints.backend.as_deref()).unwrap_or(UNKNOWN_BACKEND);
        let mut report = Report::new("import", world_size);
        for Row { mut result, .. } in self.rows {
            let bytes = result.bytes.checked_mul(shares);
            let bytes = bytes.ok_or_else(|| Error::usage(format!("{place}: a size exceeds 2^64 bytes")))?;
            (result.bytes, result.requested_bytes) = (bytes, bytes);
            result.size_name = Size::of(collective, bytes).name;
            result.backend = backend.to_owned();
            result.collective = collective.into();
            result.dtype = result.dtype.or(hints.dtype).filter(|_| collective.has_data());
            result.op = result.op.filter(|_| collective.reduces());
            result.root = result.root.filter(|_| collective.has_root());
            result.group.clone_from(&group);
            result.implementation.clone_from(&self.implementation);
            (result.device, result.timing, result.cuda_graph) = (self.device, self.timing, self.cuda_graph);
            result.derive_bandwidths(collective, ranks);
            report.results.push(result);
        }
        report.status = if self.fault.is_some() { Status::Failed } else { Status::Complete };
        report.fault =
            self.fault.map(|(phase, cause)| Fault::unattributed(phase, Some(collective.to_string()), cause));
        report.source =
            Some(Source { tool: self.tool.into(), version: self.version, method: self.method.into() });
        if self.hosts.len() == world_size {
            report.ranks =
                self.hosts.into_iter().map(|host| RankInfo { host, ..RankInfo::default() }).collect();
        }
        report.started_at = self.started.map(time::rfc3339);
        (report.config, report.warnings) = (self.config, self.warnings);
        Ok(report)
    }

    /// The collective and world size, from the file or else from the user.
    fn identify(&mut self, hints: &Hints) -> Result<(Collective, usize)> {
        let hinted_size = hints.world_size.map(|size| size as usize);
        self.warnings.extend(overruled("--collective", self.collective, hints.collective));
        self.warnings.extend(overruled("--world-size", self.world_size, hinted_size));
        let (what, flags) = match (self.collective.or(hints.collective), self.world_size.or(hinted_size)) {
            (_, Some(0)) => return Err(Error::usage("the file says that it ran on 0 ranks")),
            (Some(collective), Some(world_size)) => return Ok((collective, world_size)),
            (None, Some(_)) => ("which collective it measured", "--collective NAME"),
            (Some(_), None) => ("how many ranks it ran on", "--world-size N"),
            (None, None) => ("its collective or its number of ranks", "--collective NAME --world-size N"),
        };
        let failure = self.fault.as_ref().filter(|_| self.rows.is_empty());
        Err(Error::usage(match failure {
            Some((_, cause)) => format!("it has no results: {cause}"),
            None => format!("the file does not say {what}; add {flags}"),
        }))
    }
}

fn overruled<T: PartialEq + std::fmt::Display>(
    flag: &str,
    stated: Option<T>,
    hint: Option<T>,
) -> Option<String> {
    let (stated, hint) = stated.zip(hint).filter(|(stated, hint)| stated != hint)?;
    Some(format!("{flag} {hint} was not used, because the file says {stated}"))
}

/// A result's `group`, and the ranks in the group of rank 0, whose figures the tools print.
fn groups(group_of_rank: &[usize], world_size: usize) -> (Option<String>, usize) {
    let size = group_of_rank.iter().filter(|&group| Some(group) == group_of_rank.first()).count();
    if group_of_rank.len() != world_size || size == world_size {
        return (None, world_size);
    }
    let fits = |grouping: &Grouping| {
        let as_its_leader =
            |rank| group_of_rank[rank] == group_of_rank[grouping.world_rank(grouping.group_of(rank), 0)];
        grouping.ranks_per_group(world_size) == Ok(size) && (0..world_size).all(as_its_leader)
    };
    let regular = [Grouping::Size(size), Grouping::Stride(world_size / size)].into_iter().find(fits);
    (Some(regular.map_or_else(|| format!("irregular:{size}"), |grouping| grouping.to_string())), size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_are_named_by_their_shape() {
        assert_eq!(groups(&[0, 0, 0, 0], 4), (None, 4));
        assert_eq!(groups(&[0, 0, 1, 1], 4), (Some("size:2".into()), 2));
        assert_eq!(groups(&[0, 1, 0, 1], 4), (Some("stride:2".into()), 2));
        assert_eq!(groups(&[0, 1, 1, 0], 4), (Some("irregular:2".into()), 2));
    }
}
