//! Makes `tune`'s launches as a series, each of which is `run` on one collective.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::libraries::{RulesFile, Variables};
use super::search::{GUIDELINES_NAME, Group, Launcher};
use crate::experiment::spec::{ConfigFile, Iters, List, SweepRequest};
use crate::io::{files, text};
use crate::job::relay::Work;
use crate::measure::Time;
use crate::model::{Collective, Error, Report, Result, Status, exit};
use crate::series::{Launch, Launched, Series, Variant};

/// A candidate that makes no progress for this many times the default's longest launch has hung.
const HUNG_FACTOR: u32 = 5;
/// After this many launches have been disturbed twice in a row, none is repeated.
const MOST_DISTURBED: usize = 3;
/// Unless `--iters` or `--duration` is given, each size has this `--budget`.
const CASE_BUDGET: Duration = Duration::from_millis(60);
const LEAST_TIMEOUT: Duration = Duration::from_secs(10);

/// What one launch is to measure, in place of what the command line says.
struct Trial {
    collective: Collective,
    sizes: Vec<u64>,
    timeout: Option<Duration>,
}

impl Trial {
    fn work(&self, asked: &SweepRequest) -> Result<Work> {
        let mut flags = asked.flags.clone();
        let (sweep, method) = (&mut flags.sweep, &mut flags.method);
        sweep.collective = Some(List::Of(vec![self.collective]));
        sweep.size = Some(List::Of(self.sizes.iter().map(u64::to_string).collect()));
        (sweep.begin, sweep.end, sweep.factor, sweep.step) = (None, None, None, None);
        (method.via, method.vary) = (None, None);
        if method.duration.is_none() && matches!(method.iters, None | Some(Iters::Auto)) {
            method.budget.get_or_insert(Time(CASE_BUDGET));
        } else {
            method.warmup.get_or_insert(2);
        }
        flags.job.timeout = flags.job.timeout.or(self.timeout.map(Time));
        Work::new(
            "run",
            &SweepRequest { flags, file: ConfigFile { ranks: asked.file.ranks, ..ConfigFile::default() } },
        )
    }
}

pub struct SeriesLauncher {
    series: Series,
    /// The command line, merged with its config.
    asked: SweepRequest,
    /// The launcher for each rank count.
    variants: BTreeMap<usize, Variant>,
    folder: PathBuf,
    started: Instant,
    time_limit: Duration,
    launches: usize,
    /// The longest launch with no candidate, on each collective.
    longest: BTreeMap<Collective, Duration>,
    /// The launches that the page plots.
    pub evidence: Vec<Report>,
    /// The number of launches that were disturbed.
    pub disturbed: usize,
}

impl SeriesLauncher {
    pub fn new(mut series: Series, asked: SweepRequest, folder: PathBuf, time_limit: Duration) -> Self {
        series.is_quiet = true;
        let (variants, launches, longest, evidence, disturbed) = Default::default();
        Self {
            series,
            asked,
            variants,
            folder,
            started: Instant::now(),
            time_limit,
            launches,
            longest,
            evidence,
            disturbed,
        }
    }

    pub fn interruption(&self) -> Option<u8> {
        self.series.interruption()
    }

    /// Finds the rank count and the library that a variant has.
    pub fn probe(&mut self, variant: Variant) -> Result<Report> {
        let trial = Trial { collective: Collective::Barrier, sizes: vec![1], timeout: None };
        let (report, code) = self.run(&variant.tuned("probe", Vec::new()), "finding the library", &trial)?;
        if let Some(fault) = &report.fault {
            let error = if code == exit::USAGE { Error::usage } else { Error::failure };
            return Err(error(format!("the first launch failed: {}", fault.cause)));
        }
        self.variants.insert(report.world_size, variant);
        Ok(report)
    }

    fn run(&mut self, variant: &Variant, what: &str, trial: &Trial) -> Result<(Report, u8)> {
        self.launches += 1;
        let left = Duration::from_secs(self.time_limit.saturating_sub(self.started.elapsed()).as_secs());
        let title = format!(
            "launch {}, at most {} left: {}",
            self.launches,
            humantime::format_duration(left),
            text::plain(what)
        );
        let mut asked = self.asked.clone();
        asked.flags.launch.ranks = variant.varied_ranks().or(asked.flags.launch.ranks);
        let launch = Launch::Ranks(variant.clone(), trial.work(&asked)?);
        let Launched { mut reports, code, .. } = self.series.launch(&launch, &title)?;
        self.interruption().map_or(Ok((reports.remove(0), code)), |_| {
            Err(Error::failure("interrupted; the launches so far are saved, and no setting is written"))
        })
    }
}

impl Launcher for SeriesLauncher {
    fn launch(
        &mut self,
        name: &str,
        variables: &Variables,
        group: &Group,
    ) -> Result<Result<Vec<f64>, String>> {
        let Group { ranks, collective, ref sizes, .. } = *group;
        let timeout = self
            .longest
            .get(&collective)
            .filter(|_| !variables.is_empty())
            .map(|&longest| LEAST_TIMEOUT.max(longest * HUNG_FACTOR));
        let (variant, started) = (self.variants[&ranks].tuned(name, variables.clone()), Instant::now());
        let trial = Trial { collective, sizes: sizes.iter().map(|&size| size.max(1)).collect(), timeout };
        let what = format!("{collective} on {ranks} ranks, {name}");
        let is_disturbed = |report: &Report| report.results.iter().any(|result| result.disturbed);
        let mut report = self.run(&variant, &what, &trial)?.0;
        // One disturbed launch could put a good candidate out of the race. On a host that is always busy, a second is no better.
        if is_disturbed(&report) && report.fault.is_none() && self.disturbed < MOST_DISTURBED {
            report = self.run(&variant, &what, &trial)?.0;
        }
        if variables.is_empty() {
            let longest = self.longest.entry(collective).or_default();
            *longest = started.elapsed().max(*longest);
        }
        // Sizes that round to one case are measured once, under the first of them.
        let time = |&size: &u64| {
            report
                .results
                .iter()
                .rfind(|result| result.requested_bytes <= size)?
                .latency_us
                .typical()
                .filter(|&us| us > 0.0)
        };
        let times = match (&report.fault, report.skipped.first()) {
            (Some(fault), _) => {
                Err(fault.cause.lines().next().unwrap_or_default().chars().take(300).collect())
            }
            (_, Some(skipped)) => Err(skipped.reason.clone()),
            _ => sizes
                .iter()
                .map(time)
                .collect::<Option<_>>()
                .ok_or_else(|| "a size was not measured".to_owned()),
        };
        self.disturbed += usize::from(is_disturbed(&report));
        if report.status == Status::Complete && name != GUIDELINES_NAME {
            self.evidence.push(report);
        }
        Ok(times)
    }

    fn time_used(&self) -> f64 {
        self.started.elapsed().div_duration_f64(self.time_limit)
    }

    fn place(&mut self, file: &RulesFile) -> Result<PathBuf> {
        let path = self.folder.join(format!("trial-{}", file.name));
        files::write(&path, file.text.as_bytes()).map(|()| path)
    }

    fn begin_evidence(&mut self) {
        self.evidence.clear();
    }
}
