//! Makes `tune`'s launches through the user's own launcher.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::delivery::Delivery;
use super::folder;
use super::group::Group;
use super::libraries::{Survey, Variables, Written};
use super::ranks::{Checked, Request, Task};
use super::safety::plan::Selection;
use super::safety::{CallMaker, Made};
use super::search::Runner;
use crate::experiment::spec::{ConfigFile, Iters, List, SweepRequest};
use crate::io::{files, text};
use crate::job::Outputs;
use crate::job::relay::Work;
use crate::measure::Time;
use crate::model::{Collective, Error, Grouping, Report, Result, Status, exit, grouped};
use crate::series::{Launch, Launched, Series, Variant};
use crate::sys::legal::Call;

/// A launch with settings has hung if it makes no progress for this many times the default's longest launch.
const HUNG_FACTOR: u32 = 5;
const LEAST_TIMEOUT: Duration = Duration::from_secs(10);
/// After this many launches have been disturbed twice in a row, none is repeated.
const MOST_DISTURBED: usize = 3;
/// Unless `--iters` or `--duration` is given, each size has this `--budget`.
const CASE_BUDGET: Duration = Duration::from_millis(60);

pub struct SeriesLauncher {
    series: Series,
    outputs: Outputs,
    /// The command line, merged with its config.
    asked: SweepRequest,
    /// The launcher for each rank count.
    variants: BTreeMap<usize, Variant>,
    /// How a job is cut into groups, for each rank count that is tuned as a part of one.
    pub parts: BTreeMap<usize, Grouping>,
    /// The files of the trials are here, until the tuning ends.
    trials: TempDir,
    started: Instant,
    time_limit: Duration,
    launches: usize,
    /// The longest launch with the defaults.
    longest: Duration,
    /// The settings that have had their second chance.
    repeated: HashSet<(Variables, Option<String>)>,
    checked: Option<Checked>,
    pub uses_open_mpis_launcher: bool,
    evidence: Vec<Report>,
    proof: Vec<Report>,
    /// The number of launches that were disturbed.
    pub disturbed: usize,
}

/// The start of a cause, which may be followed by pages of a library's output.
fn brief(cause: &str) -> String {
    cause.lines().next().unwrap_or_default().chars().take(200).collect()
}

impl SeriesLauncher {
    /// `folder` is absolute.
    pub fn new(asked: SweepRequest, folder: &Path, time_limit: Duration) -> Result<Self> {
        let outputs = Outputs { json: Some(folder.join("launches/")), ..Outputs::default() };
        outputs.prepare()?;
        let mut series = Series::new(Outputs::default(), asked.flags.job.timeout.map(|timeout| timeout.0))?;
        series.is_quiet = true;
        let trials = TempDir::with_prefix_in(".trials", folder)
            .map_err(|error| files::cannot_write(folder, &error))?;
        Ok(Self {
            series,
            outputs,
            asked,
            variants: BTreeMap::new(),
            parts: BTreeMap::new(),
            trials,
            started: Instant::now(),
            time_limit,
            launches: 0,
            longest: Duration::ZERO,
            repeated: HashSet::new(),
            checked: None,
            uses_open_mpis_launcher: false,
            evidence: Vec::new(),
            proof: Vec::new(),
            disturbed: 0,
        })
    }

    pub fn interruption(&self) -> Option<u8> {
        self.series.interruption()
    }

    /// The launches that prove the settings, or else the last that were compared.
    pub fn evidence(&self) -> &[Report] {
        if self.proof.is_empty() { &self.evidence } else { &self.proof }
    }

    /// Finds the rank count and the library that a variant has.
    pub fn probe(&mut self, variant: Variant) -> Result<(Report, Survey)> {
        let (report, survey) = self.survey(&variant, Vec::new(), "finding the library")?;
        self.checked = report.backends.first().and_then(|backend| Checked::of(&backend.name));
        self.uses_open_mpis_launcher = report.launcher.as_deref() == Some("openmpi");
        self.variants.insert(report.world_size, variant);
        Ok((report, survey))
    }

    /// Which of these collectives are measured in place.
    pub fn in_place(&self, collectives: &[Collective], ranks: usize) -> Result<Vec<Collective>> {
        let (spec, _) = self.request(&self.variants[&ranks], collectives, &[1], false).resolve()?;
        let cases = spec.experiment.points(ranks)?.into_iter().filter_map(|point| Some(point.collective?.0));
        Ok(cases.filter(|case| case.in_place()).map(|case| case.collective).collect())
    }

    /// Launches as a user does after sourcing the settings. Returns the variables that some rank did not get.
    pub fn lost_variables(&mut self, written: &Written) -> Result<Vec<String>> {
        let (delivery, variant) =
            (self.deliver(written)?, self.variants.values().last().expect("one was probed"));
        let variant = variant.exporting(delivery.variables());
        Ok(self
            .survey(&variant, delivery.for_ranks, "checking that the settings reach every rank")?
            .1
            .lost_variables)
    }

    /// What a user would export to get these settings. Their files last until the tuning ends.
    pub fn variables_for(&mut self, written: &Written) -> Result<Variables> {
        self.launches += 1;
        Ok(self.deliver(written)?.variables())
    }

    fn survey(&mut self, variant: &Variant, expected: Variables, what: &str) -> Result<(Report, Survey)> {
        let mut sweep = self.request(variant, &[Collective::Barrier], &[1], false);
        // Only the ranks know which backend `auto` is, and so whether the user's own variables act on it.
        sweep.flags.method.vary = self.asked.flags.method.vary.clone();
        let task = Task::Survey { folder: self.trials.path().to_owned(), expected };
        let work = Work::new("tune", &Request { sweep, task })?;
        let mut launched = self.run(variant.clone(), work.clone(), what)?;
        // What the search has found must not be lost with one rank.
        if launched.failure.is_some() && !self.proof.is_empty() {
            launched = self.run(variant.clone(), work, what)?;
        }
        let survey = launched.notes.pop().and_then(|survey| serde_json::from_value(survey).ok());
        match survey.filter(|_| launched.failure.is_none()) {
            Some(survey) => Ok((launched.reports.remove(0), survey)),
            None => {
                let error = if launched.code == exit::USAGE { Error::usage } else { Error::failure };
                Err(error(format!("a launch failed while {what}: {}", launched.failure.unwrap_or_default())))
            }
        }
    }

    /// Each gets a folder of its own, since a file server may go on showing an older file of the same name.
    fn deliver(&self, written: &Written) -> Result<Delivery> {
        let place = self.trials.path().join(self.launches.to_string());
        let delivery = Delivery::new(written, &place, self.uses_open_mpis_launcher);
        files::create_folder(&place).and_then(|()| folder::write_files(&place, &delivery))?;
        Ok(delivery)
    }

    fn request(
        &self,
        variant: &Variant,
        collectives: &[Collective],
        sizes: &[u64],
        may_hang: bool,
    ) -> SweepRequest {
        let mut flags = self.asked.flags.clone();
        let (sweep, method) = (&mut flags.sweep, &mut flags.method);
        sweep.collective = Some(List::Of(collectives.to_vec()));
        sweep.size = Some(List::Of(sizes.iter().map(|&size| size.max(1).to_string()).collect()));
        (sweep.begin, sweep.end, sweep.factor, sweep.step) = (None, None, None, None);
        if method.duration.is_none() && matches!(method.iters, None | Some(Iters::Auto)) {
            method.budget.get_or_insert(Time(CASE_BUDGET));
        } else {
            method.warmup.get_or_insert(2);
        }
        // Each launch has its own variables, and needs no other candidate's.
        method.vary = None;
        let timeout = may_hang
            .then(|| Time(LEAST_TIMEOUT.max(Duration::from_secs((self.longest * HUNG_FACTOR).as_secs()))));
        flags.job.timeout = flags.job.timeout.or(timeout);
        flags.launch.ranks = variant.varied_ranks().or(flags.launch.ranks);
        SweepRequest { flags, file: ConfigFile { ranks: self.asked.file.ranks, ..ConfigFile::default() } }
    }

    fn run(&mut self, variant: Variant, work: Work, what: &str) -> Result<Launched> {
        self.launches += 1;
        let left = Duration::from_secs(self.time_limit.saturating_sub(self.started.elapsed()).as_secs());
        let title = format!(
            "launch {}, at most {} left: {}",
            self.launches,
            humantime::format_duration(left),
            text::plain(what)
        );
        let launched = self.series.launch(&Launch::Ranks(variant, work), &title)?;
        self.interruption().map_or(Ok(launched), |_| {
            Err(Error::failure("interrupted; the launches so far are saved, and no setting is written"))
        })
    }

    /// A rank can be lost by chance, so settings are excluded only when they fail twice. The defaults never are.
    fn may_repeat(&mut self, written: &Written) -> bool {
        *written == Written::default()
            || self.repeated.insert((written.variables.clone(), written.rules_file.clone()))
    }

    /// One launch, of each of the collectives at each of the sizes.
    fn measure(
        &mut self,
        name: &str,
        written: &Written,
        ranks: usize,
        collectives: &[Collective],
        sizes: &[u64],
    ) -> Result<Report> {
        let is_default = *written == Written::default();
        let (job, grouping) = (
            &self.variants[&self.world_for(ranks).expect("no group outgrows the jobs")],
            self.parts.get(&ranks),
        );
        // A count that is no job's and no part's lies between two of `--vary ranks`.
        let is_between = grouping.is_none() && !self.variants.contains_key(&ranks);
        let variant = if is_between { job.with_ranks(ranks) } else { job.clone() };
        let variant = variant.tuned(name, self.deliver(written)?.variables());
        let mut request = self.request(&variant, collectives, sizes, !is_default);
        match grouping {
            Some(&Grouping::Stride(stride)) => request.flags.sweep.group_stride = Some(stride),
            _ => request.flags.sweep.group_size = grouping.map(|_| ranks),
        }
        let work = Work::new("run", &request)?;
        let what = format!("{} on {ranks} ranks, {name}", text::some_of(collectives));
        let is_disturbed = |report: &Report| report.results.iter().any(|result| result.disturbed);
        let mut is_first = true;
        loop {
            let started = Instant::now();
            let Launched { mut reports, code, .. } = self.run(variant.clone(), work.clone(), &what)?;
            let report = reports.remove(0);
            self.outputs.save_report(&report)?;
            if is_default && report.fault.is_none() {
                self.longest = self.longest.max(started.elapsed());
            }
            // One disturbed launch could put a good candidate out of the race. On a host that is always busy, a second is no better.
            let is_repeated = std::mem::take(&mut is_first)
                && match report.fault {
                    Some(_) => code == exit::RUN_FAILED && self.may_repeat(written),
                    None => is_disturbed(&report) && self.disturbed < MOST_DISTURBED,
                };
            if !is_repeated {
                self.disturbed += usize::from(is_disturbed(&report));
                return Ok(report);
            }
        }
    }
}

impl Runner for SeriesLauncher {
    fn time(&mut self, name: &str, written: &Written, groups: &[Group]) -> Result<Result<Vec<f64>, String>> {
        let sizes =
            grouped(Group::points(groups).map(|(group, bytes)| ((group.ranks, group.collective), bytes)));
        let alike = sizes
            .into_iter()
            .map(|((ranks, collective), sizes)| ((ranks, BTreeSet::from_iter(sizes)), collective));
        let mut reports = Vec::new();
        for ((ranks, sizes), collectives) in grouped(alike) {
            let report = self.measure(name, written, ranks, &collectives, &Vec::from_iter(sizes))?;
            if let Some(fault) = &report.fault {
                return Ok(Err(brief(&fault.cause)));
            }
            reports.push((ranks, report));
        }
        let time = |(group, bytes): (&Group, u64)| {
            let own = || reports.iter().filter(|(ranks, _)| *ranks == group.ranks).map(|(_, report)| report);
            let results = own()
                .flat_map(|report| &report.results)
                .filter(|result| result.collective == group.collective.into());
            let skipped = own()
                .flat_map(|report| &report.skipped)
                .find(|each| each.collective == group.collective.name());
            // Sizes that round to one case are measured once, under the first of them.
            let result = results
                .filter(|result| result.requested_bytes <= bytes)
                .max_by_key(|result| result.requested_bytes);
            let us = result.filter(|result| skipped.is_none() || result.requested_bytes == bytes);
            match us.and_then(|result| result.latency_us.typical()).filter(|&us| us > 0.0) {
                Some(us) => Ok(us),
                None if group.is_guard => Ok(f64::NAN),
                None => {
                    Err(skipped
                        .map_or("a size was not measured".to_owned(), |skipped| skipped.reason.clone()))
                }
            }
        };
        let times = Group::points(groups).map(time).collect();
        self.evidence.extend(
            reports.into_iter().map(|(_, report)| report).filter(|report| report.status == Status::Complete),
        );
        Ok(times)
    }

    fn begin_evidence(&mut self) {
        self.evidence.clear();
    }

    fn keep_evidence(&mut self) {
        self.proof = std::mem::take(&mut self.evidence);
    }
}

impl CallMaker for SeriesLauncher {
    fn make(
        &mut self,
        name: &str,
        written: &Written,
        world: usize,
        calls: &Selection,
    ) -> Result<Result<Made, String>> {
        let variant = self.variants[&world].tuned(name, self.deliver(written)?.variables());
        let task = Task::Calls(self.checked.expect("the library has these calls"), calls.clone());
        let work = Work::new(
            "tune",
            &Request { sweep: self.request(&variant, &[Collective::Barrier], &[1], true), task },
        )?;
        let (count, mut outcome) = (calls.calls().len(), Err(String::new()));
        for _ in 0..2 {
            let what = format!("{} on {world} ranks, {name}", text::count(count, "legal call"));
            let Launched { notes, failure, .. } = self.run(variant.clone(), work.clone(), &what)?;
            let are_right = Vec::from_iter(notes.iter().skip(1).map(|is_right| *is_right == true));
            match (failure.as_deref().map(brief), are_right.len() == count) {
                (None, true) => return Ok(Ok(Made { are_right, has_stopped: false })),
                (Some(_), false) if !notes.is_empty() => {
                    // A call stops the job only if it does so twice, since a rank can be lost by chance.
                    if !outcome.as_ref().is_ok_and(|first: &Made| first.are_right.len() > are_right.len()) {
                        outcome = Ok(Made { are_right, has_stopped: true });
                    }
                    if !self.may_repeat(written) {
                        break;
                    }
                }
                // It failed before the first call or after the last.
                (failure, _) => {
                    outcome = outcome.map_err(|_| {
                        failure.unwrap_or_else(|| "the launcher lost some of rank 0's output".to_owned())
                    })
                }
            }
        }
        Ok(outcome)
    }

    fn has_calls(&self) -> bool {
        self.checked.is_some()
    }

    fn has_call(&self, call: &Call) -> bool {
        self.checked.is_some_and(|library| library.has_call(call))
    }

    fn world_for(&self, ranks: usize) -> Option<usize> {
        self.variants.range(ranks..).next().map(|(&world, _)| world)
    }

    fn time_used(&self) -> f64 {
        self.started.elapsed().div_duration_f64(self.time_limit)
    }
}
