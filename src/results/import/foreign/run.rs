//! One run of another tool as its file states it, and its conversion to our meanings.

use std::collections::BTreeMap;

use super::cause::Cause;
use super::clues::Clues;
use super::limit::{Limit, MOST_RANKS};
use super::log::Line;
pub use super::row::Row;
use crate::io::time;
use crate::io::time::Time;
use crate::model::{
    Case, CaseResult, Collective, DEVICE_NAME, DeviceKind, Error, Fault, Finding, FindingKind, Grouping,
    Latency, Pattern, Phase, RankInfo, Report, Result, Severity, Size, Source, Status, Timing, Warning,
    WrongData,
};
use crate::results::import::Hints;

/// The name of a backend that neither the file nor the user gave.
const UNKNOWN_BACKEND: &str = "unknown";
pub const INTERLEAVED: &str = "the output of several jobs is interleaved, and no prefix tells their lines \
    apart; give each job its own log. A benchmark that was built without MPI runs as one job per process";
const ONE_RANK: &str = "it ran on one rank, which communicates nothing; if more were meant, the benchmark was \
    built without MPI, or its MPI does not know the launcher";

#[derive(Clone, Debug, Default)]
pub struct Run {
    /// Where it starts in the file.
    pub line: usize,
    pub started: Option<Time>,
    pub tool: &'static str,
    pub version: Option<String>,
    pub method: &'static str,
    pub backend: Option<String>,
    /// Whether nothing but the layout of the table says that it is NCCL's.
    pub may_be_rccl: bool,
    pub implementation: Option<String>,
    pub algorithm: Option<String>,
    pub device: Option<DeviceKind>,
    pub timing: Option<Timing>,
    pub cuda_graph: bool,
    pub collective: Option<Collective>,
    pub world_size: Option<usize>,
    /// How many processes the command that the log quotes has started.
    pub processes: Option<usize>,
    /// Those that the log shows the shell or the command to have set.
    pub variables: BTreeMap<String, String>,
    /// Whether `world_size` is the length of a list of ranks that ends in an ellipsis.
    pub is_list_cut: bool,
    pub clues: Clues,
    /// Tells a call such as Allgatherv from the plain collective.
    pub pattern: Option<&'static str>,
    /// Set where each rank of the first half is paired with one of the second.
    pub pairing: Option<Pairing>,
    /// The window that the file states, and the one that the tool has by default.
    pub window: Option<usize>,
    pub usual_window: Option<usize>,
    /// The prefix of its lines, if other jobs share the log.
    pub job: Option<String>,
    /// By world rank, where the file lists them.
    pub hosts: Vec<String>,
    pub group_of_rank: Vec<usize>,
    /// The name of the first GPU that the file lists.
    pub gpus: Vec<String>,
    /// What NCCL's own lines say.
    pub log: Option<std::rc::Rc<crate::model::NcclLog>>,
    /// Whether the printed size is one rank's share of ours.
    pub size_is_share: bool,
    pub config: serde_json::Map<String, serde_json::Value>,
    pub rows: Vec<Row>,
    pub warnings: Vec<String>,
    pub fault: Option<(Phase, String)>,
    /// The line that best says why it failed, and how many rows it had by then.
    pub cause: Option<(Cause, usize)>,
    /// Whether its only fault, if it has one, is rows that could not be read.
    pub is_only_damaged: bool,
    /// The first error after its closing lines, which is of its shutdown or of the next command.
    pub later_error: Option<String>,
    /// Whether some line says that it died.
    pub has_died: bool,
    /// Wrong data that belongs to no row.
    pub wrong: Vec<WrongData>,
    pub limit_failures: Vec<String>,
    /// Why it has no counterpart in a report.
    pub unusable: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pairing {
    OneWay,
    BothWays,
}

impl Run {
    /// Keeps the first cause, since later messages are mostly its echoes.
    pub fn fail(&mut self, phase: Phase, cause: impl Into<String>) {
        self.fault.get_or_insert((phase, cause.into()));
        self.is_only_damaged = false;
    }

    /// Fails the run for wrong values, and returns their record.
    pub fn fail_check(&mut self, evidence: impl Into<String>) -> WrongData {
        let evidence = evidence.into();
        self.fail(Phase::Validate, &evidence);
        WrongData { evidence, ..WrongData::default() }
    }

    fn has_wrong_data(&self) -> bool {
        !self.wrong.is_empty() || self.rows.iter().any(|row| row.wrong.is_some())
    }

    /// For a run that says that it had wrong values. Unless something shows where, any row may have had them.
    pub fn fail_some_check(&mut self, evidence: &str) {
        if !self.has_wrong_data() {
            let wrong = self.fail_check(evidence);
            for row in &mut self.rows {
                row.wrong = Some(Box::new(WrongData { uncertain: true, ..wrong.clone() }));
            }
            self.wrong.extend(self.rows.is_empty().then_some(wrong));
        }
    }

    /// Some tools stop at wrong values, before they print the row.
    pub fn note_failure(&mut self, line: &Line) {
        if let Some(evidence) = line.wrong_values() {
            if !self.has_wrong_data() {
                let wrong = self.fail_check(evidence);
                self.wrong.push(wrong);
            }
        } else if let Some(cause) = Cause::of(line, matches!(self.tool, "PARAM" | "FB5" | "all_reduce_bench"))
        {
            if cause.is_fatal {
                self.fail(Phase::Measure, &cause.text);
                self.has_died = true;
            }
            if self.standing_cause().is_none_or(|earlier| cause.is_nearer_than(earlier)) {
                self.cause = Some((cause, self.rows.len()));
            }
        }
    }

    /// A warning that was followed by more rows did not end the run.
    fn standing_cause(&self) -> Option<&Cause> {
        let standing = self.cause.as_ref().filter(|(cause, rows)| cause.is_fatal || *rows == self.rows.len());
        standing.map(|(cause, _)| cause)
    }

    /// Once all its lines are read, has its fault quote the first cause in place of an echo.
    pub fn settle_cause(&mut self) {
        self.cause = self.standing_cause().map(|cause| (cause.clone(), 0));
        match (&mut self.fault, &self.cause) {
            (Some((Phase::Measure, text)), Some((cause, _))) => text.clone_from(&cause.text),
            _ => self.cause = None,
        }
    }

    /// Whether it is one process of a launch in which each ran as a job of its own.
    pub fn is_one_of_many_jobs(&self) -> bool {
        let is_alone = self.tool.ends_with("ccl-tests")
            && self.clues.least_ranks <= self.clues.ranks_per_process
            && [self.world_size, self.log.as_ref().and_then(|log| log.world_size)]
                .into_iter()
                .flatten()
                .all(|size| size <= self.clues.ranks_per_process.max(1));
        is_alone && (self.processes > Some(1) || self.unusable.as_deref() == Some(INTERLEAVED))
    }

    pub fn many_jobs(&self) -> Finding {
        let ranks = crate::io::text::count(self.clues.ranks_per_process.max(1), "rank");
        let message =
            format!("each process ran as a job of its own, with {ranks}, so no data passed between them");
        Finding::new(Severity::Warning, FindingKind::OneRank, message).with_next(Finding::BUILD_WITH_MPI)
    }

    /// The wrong data of a run that gives no report, which must not go unsaid with it.
    pub fn into_wrong_data(self) -> impl Iterator<Item = WrongData> {
        let (backend, collective) = (self.backend, self.collective.map(|each| each.to_string()));
        let of_rows = self.rows.into_iter().filter_map(|row| Some(*row.wrong?));
        let all = of_rows.chain(self.wrong);
        all.map(move |wrong| WrongData { backend: backend.clone(), collective: collective.clone(), ..wrong })
    }

    /// Takes the collective from MPI's name for it. The benchmarks of the `v` and `_block` calls use
    /// equal counts, so they move the same data as the plain calls, but often by another algorithm.
    pub fn name_mpi_call(&mut self, name: &str) {
        let of_equal_counts = || name.strip_suffix('v').or(name.strip_suffix("_block"))?.parse().ok();
        self.collective = name.parse().ok().filter(|&each| each != Collective::Stream);
        if self.collective.is_none() {
            self.collective = of_equal_counts().filter(|each: &Collective| each.divides_size());
            self.pattern = Some(if name.ends_with('v') { "equal counts" } else { "block" });
        }
    }

    /// Adds a row, or records that the one on that line could not be read.
    pub fn add_row(&mut self, row: Option<Row>, line: &Line) {
        match row {
            Some(row) => self.rows.push(row),
            None => {
                self.fail_row(line.number);
                self.is_only_damaged &= !line.unterminated;
            }
        }
    }

    pub fn fail_row(&mut self, line: usize) {
        let is_only_damaged = self.fault.is_none() || self.is_only_damaged;
        self.fail(Phase::Measure, format!("the row on line {line} is cut off or damaged, and was left out"));
        self.is_only_damaged = is_only_damaged;
    }

    pub fn source(&self) -> Source {
        Source { tool: self.tool.into(), version: self.version.clone(), method: self.method.into() }
    }

    /// What it counts for against the [`Limit`].
    pub fn size(&self) -> usize {
        1 + self.rows.len() + self.warnings.len()
    }

    pub fn name_rccl(&mut self) {
        if self.tool == "nccl-tests" {
            (self.tool, self.backend) = ("rccl-tests", Some("rccl".into()));
            self.implementation = self.implementation.take().map(|name| name.replace("NCCL", "RCCL"));
        }
        (self.device, self.may_be_rccl) = (Some(DeviceKind::Rocm), false);
    }

    pub fn place(&self) -> String {
        format!("the {} run at line {}", self.tool, self.line)
    }

    fn shares(&self, collective: Collective, ranks: usize) -> u64 {
        if self.size_is_share && collective.divides_size() { ranks as u64 } else { 1 }
    }

    /// If some printed bus bandwidths do not fit: whether most do not, and a sentence that says so.
    pub fn busbw_misfits(&self, collective: Collective, ranks: usize) -> Option<(bool, String)> {
        let factor = collective.bus_factor(ranks) * self.shares(collective, ranks) as f64;
        let fits = || self.rows.iter().filter_map(|row| row.fits_bus_factor(factor));
        let (misfits, all) = (fits().filter(|&fits| !fits).count(), fits().count());
        let doubt = || {
            format!(
                "the printed busbw of {misfits} of {all} results does not fit {collective} on {ranks} ranks"
            )
        };
        // One rank has no bus bandwidth, but some tools print one for it.
        let is_exempt = ranks == 1 && !self.clues.tell_ranks;
        (misfits > 0 && !is_exempt).then(|| (2 * misfits > all, doubt()))
    }

    pub fn into_report(mut self, identity: Identity, hints: &Hints, limit: &mut Limit) -> Result<Report> {
        let Identity { collective, world_size, warnings } = identity;
        let error = |place, cause| Error::usage(format!("{place}: {cause}"));
        let place = self.place();
        self.warnings.extend(warnings);
        self.warnings.extend((world_size == 1).then(|| ONE_RANK.to_owned()));
        self.world_size = Some(world_size);
        let (group, ranks) = groups(&self.group_of_rank, world_size);
        self.warnings.extend(self.busbw_misfits(collective, ranks).map(|(_, doubt)| doubt));
        if self.pairing.is_some() && !(2..=MOST_RANKS).contains(&ranks) {
            return Err(error(
                &place,
                format!("a test of pairs needs from 2 to {MOST_RANKS} ranks, not {ranks}"),
            ));
        }
        let (pairs, pattern) = self.pairs(collective, ranks);
        let window = self.window.or(hints.window.map(|window| window as usize)).or(self.usual_window);
        self.warnings.extend(overruled("--window", self.window, hints.window.map(|window| window as usize)));
        let stated_dtype =
            self.rows.iter().find_map(|row| row.result.dtype).filter(|_| collective.has_data());
        self.warnings.extend(overruled("--dtype", stated_dtype, hints.dtype));
        let backend = self.settle_backend(hints.backend.as_deref());
        let texts = [Some(&backend), pattern.as_ref(), self.implementation.as_ref(), self.algorithm.as_ref()];
        limit.count_text(
            texts.into_iter().flatten().map(String::len).sum::<usize>().saturating_mul(self.rows.len()),
        )?;

        let shares = self.shares(collective, ranks);
        let mut report = Report::new("import", world_size);
        report.findings.extend((world_size > 1 && self.is_one_of_many_jobs()).then(|| self.many_jobs()));
        for Row { mut result, wrong, .. } in std::mem::take(&mut self.rows) {
            let bytes = result.bytes.checked_mul(shares);
            let bytes = bytes.ok_or_else(|| error(&place, "a size exceeds 2^64 bytes".into()))?;
            (result.bytes, result.requested_bytes) = (bytes, bytes);
            result.size_name = Size::of(collective, bytes).name;
            result.backend.clone_from(&backend);
            result.collective = collective.into();
            result.dtype = result.dtype.or(hints.dtype).filter(|_| collective.has_data());
            result.op = result.op.filter(|_| collective.reduces());
            result.root = result.root.filter(|_| collective.has_root());
            (result.group, result.pattern) = (group.clone(), pattern.clone());
            (result.implementation, result.algorithm) = (self.implementation.clone(), self.algorithm.clone());
            (result.device, result.timing, result.cuda_graph) = (self.device, self.timing, self.cuda_graph);
            match window.filter(|_| collective == Collective::Stream) {
                Some(window) => derive_stream(&mut result, window, pairs),
                None => result.derive_bandwidths(collective, ranks),
            }
            match wrong {
                Some(wrong) => report.wrong_data.push(wrong.instead_of(result)),
                None => report.results.push(result),
            }
        }
        for wrong in &mut self.wrong {
            wrong.bytes = wrong.bytes.and_then(|bytes| bytes.checked_mul(shares));
        }
        self.fill(&mut report, Some(collective), &backend, limit)?;
        Ok(report)
    }

    /// Gives a report all but the rows.
    pub fn fill(
        self,
        report: &mut Report,
        collective: Option<Collective>,
        backend: &str,
        limit: &mut Limit,
    ) -> Result<()> {
        let collective = collective.map(|each| each.to_string());
        report.source = Some(self.source());
        report.wrong_data.extend(self.wrong.into_iter().map(|wrong| WrongData {
            backend: Some(backend.to_owned()),
            collective: collective.clone(),
            ..wrong
        }));
        // A tool that has found a fault ends in an error itself.
        let later_error = self.later_error.filter(|_| self.fault.is_none() && self.limit_failures.is_empty());
        report.add_findings(later_error.map(|error| {
            let message = format!("a table is whole, but an error follows it: {error}");
            Finding::new(Severity::Warning, FindingKind::Doubt, message)
        }));
        report.limit_failures = self.limit_failures;
        report.results.shrink_to_fit();
        report.status = if self.fault.is_some() { Status::Failed } else { Status::Complete };
        let host = self.cause.and_then(|(cause, _)| cause.host);
        report.fault =
            self.fault.map(|(phase, cause)| Fault { host, ..Fault::unattributed(phase, collective, cause) });
        if self.hosts.len() == report.world_size {
            report.ranks =
                self.hosts.into_iter().map(|host| RankInfo { host, ..RankInfo::default() }).collect();
        }
        if let Some(log) = &self.log {
            limit.count_text(
                log.hosts.iter().map(|host| size_of_val(&host.links[..]) + host.host.len()).sum(),
            )?;
            super::path::record(report, backend, self.implementation.as_deref(), log, &self.gpus);
        }
        limit.count_text(self.variables.iter().map(|(name, value)| name.len() + value.len()).sum())?;
        for (name, value) in self.variables {
            report.environment.entry(name).or_insert(value);
        }
        report.started_at = self.started.map(time::rfc3339);
        (report.label, report.config) = (self.job, self.config);
        let gpu = self.gpus.into_iter().next().filter(|name| !name.is_empty());
        report.config.extend(gpu.map(|name| (DEVICE_NAME.to_owned(), name.into())));
        report.warnings = self.warnings.into_iter().map(Warning::from).collect();
        Ok(())
    }

    pub fn settle_backend(&mut self, flag: Option<&str>) -> String {
        if self.may_be_rccl && flag == Some("rccl") {
            self.name_rccl();
        } else if self.may_be_rccl && self.hosts.is_empty() && self.clues.least_ranks == 0 && flag.is_none() {
            self.warnings
                .push("the file names no GPU, so it is taken as NCCL's; for RCCL add --backend rccl".into());
        }
        self.warnings.extend(overruled("--backend", self.backend.as_deref(), flag));
        let backend = self.backend.as_deref().or(flag).map(str::to_owned);
        backend.unwrap_or_else(|| {
            let risk = "the file does not name its backend, so logs of different backends count as repeats";
            self.warnings.push(format!("{risk}; import each with --backend NAME"));
            UNKNOWN_BACKEND.into()
        })
    }

    /// The number of pairs, and the `pattern` that collbench saves when it runs the same ones.
    fn pairs(&self, collective: Collective, ranks: usize) -> (usize, Option<String>) {
        let Some(pairing) = self.pairing else { return (0, self.pattern.map(str::to_owned)) };
        let half = ranks / 2;
        let senders = if pairing == Pairing::BothWays { 2 * half } else { half };
        let pairs: Vec<_> = (0..senders).map(|rank| (rank, (rank + half) % (2 * half))).collect();
        let usual = Case::new(collective, ranks, 0);
        let is_usual = pairs == usual.pairs();
        (
            senders,
            Case { pattern: Pattern::Pairs(pairs.into()), ..usual }.pattern_label().filter(|_| !is_usual),
        )
    }
}

/// These tools print only a rate, which gives the time of a window.
fn derive_stream(result: &mut CaseResult, window: usize, pairs: usize) {
    let window_us = result.messages_per_s.map(|rate| window as f64 * pairs as f64 * 1e6 / rate);
    (result.window, result.latency_us) =
        (Some(window), window_us.map(Latency::mean_only).unwrap_or_default());
    result.derive_stream_rates(pairs);
    if result.bytes == 0 {
        (result.algbw_gb_per_s, result.busbw_gb_per_s) = (None, None);
    }
    result.sustained_busbw_gb_per_s = None;
}

/// A result's `group`, and the ranks in the group of rank 0, whose figures the tools print.
pub fn groups(group_of_rank: &[usize], world_size: usize) -> (Option<String>, usize) {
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

pub struct Identity {
    pub collective: Collective,
    pub world_size: usize,
    /// Says what was inferred, and which flags were not used.
    pub warnings: Vec<String>,
}

pub fn overruled<T: PartialEq + std::fmt::Display>(
    flag: &str,
    stated: Option<T>,
    hint: Option<T>,
) -> Option<String> {
    let (stated, hint) = stated.zip(hint).filter(|(stated, hint)| stated != hint)?;
    Some(format!("{flag} {hint} was not used, because the file says {stated}"))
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
