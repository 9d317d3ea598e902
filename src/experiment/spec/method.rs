//! The settings of `run` and `replay` that say how to measure.

use std::time::Duration;

use clap::value_parser;

use super::declare::{METHOD, OUTPUT, settings};
use super::values::{Iters, Percent, parse_time, parse_validation};
use super::{JobSettings, Spec, Vary, varied};
use crate::backend::{BackendKind, Switch, Tuning};
use crate::job::launcher::LaunchFlags;
use crate::measure::{Auto, Length, Likeness, Method, Time, Validation};
use crate::model::{Buffers, Error, Pages, Register, Result, Timing, parse_duration};

const SERIES: &str = "Several launches";

/// Raw times are held in memory and in the report.
const MOST_SAMPLED_ITERATIONS: u64 = 1_000_000;

settings! {
    MethodSettings;
    /// Timed iterations, or auto to choose each case's by --precision and --budget
    #[arg(long, aliases = ["n", "num-iters", "num_iters"], value_name = "N|auto", help_heading = METHOD)]
    iters: Iters = Iters::Count(100),
    /// With --iters auto, how closely one launch should know each median
    #[arg(long, value_name = "PERCENT", help_heading = METHOD)]
    precision: Percent = Percent(Auto::PRECISION_PERCENT),
    /// With --iters auto, the time after which a case ends, once it has had five iterations
    #[arg(long, value_name = "TIME", value_parser = parse_time, help_heading = METHOD)]
    budget: Time = Time(Auto::BUDGET),
    /// Untimed iterations first; with --iters auto, the fewest, which is then 1 unless given
    #[arg(long, aliases = ["w", "warmup-iters"], value_name = "N", value_parser = value_parser!(u64).range(0..=1 << 40), help_heading = METHOD)]
    warmup: u64 = 5,
    /// Measure each case for this long, in place of --iters
    #[arg(long, value_name = "TIME", value_parser = parse_duration, conflicts_with = "iters", help_heading = METHOD)]
    duration: Duration,
    /// Time between the lines of a --duration run [default: a tenth of it, from 1s to 60s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = METHOD)]
    interval: Duration,
    /// hot (reused) or fresh (rewritten, untimed, before each iteration)
    #[arg(long, help_heading = METHOD)]
    buffers: Buffers = Buffers::Hot,
    /// true checks the data before and after, with spot checks between; every checks each timed call
    #[arg(long, aliases = ["c", "check"], value_name = "true|false|every", value_parser = parse_validation, num_args = 0..=1, default_missing_value = "true", help_heading = METHOD)]
    validate: Validation = Validation::On,
    /// Accept floating-point results that are off by this much of their range, as in 0.01 or 1%
    #[arg(long, value_name = "FRACTION", value_parser = parse_tolerance, help_heading = METHOD)]
    tolerance: f64,
    /// Force one schedule on the tcp and shm backends
    #[arg(long, value_name = "NAME", help_heading = METHOD)]
    algorithm: String,
    /// Put the shm backend's buffers in shared memory
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL", hide_possible_values = true, help_heading = METHOD)]
    shared_buffers: bool,
    /// Capture NCCL's calls in CUDA graphs: one call, or a whole pipelined burst
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL", hide_possible_values = true, help_heading = METHOD)]
    cuda_graph: bool,
    /// Register NCCL's buffers: local or symmetric
    #[arg(long, value_name = "KIND", help_heading = METHOD)]
    register: Register,
    /// Host buffers take the normal pages that malloc would get, or ask for huge ones
    #[arg(long, value_name = "KIND", help_heading = METHOD)]
    pages: Pages = Tuning::default().pages,
    /// Start each launch as `COMMAND collbench ...`, with {ranks} replaced; repeat it to compare launchers
    #[arg(long, value_name = "COMMAND", help_heading = SERIES)]
    via: Vec<String>,
    /// Short names for the columns, one for each --via
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = SERIES)]
    name: Vec<String>,
    /// Launch once for each value of a flag, or of a variable if NAME has a capital; an empty value is unset
    #[arg(long, value_name = "NAME=A,B", help_heading = SERIES)]
    vary: Vec<Vary>,
    /// Fresh launches of each variant, or auto to go on until their ranking is settled
    #[arg(long, value_name = "N|auto", help_heading = SERIES)]
    repeat: Iters = Iters::Count(1),
    /// Start no more launches after this long; the default holds for --repeat auto and tune
    #[arg(long, value_name = "TIME", value_parser = parse_time, help_heading = SERIES)]
    time_limit: Time = Time(Duration::from_secs(600)),
    /// Also save every rank's raw times
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL", hide_possible_values = true, help_heading = OUTPUT)]
    samples: bool,
}

/// A sum that lacks one rank's data may be off by only a half, so a larger tolerance could pass it.
fn parse_tolerance(text: &str) -> Result<f64, &'static str> {
    let (number, divisor) = text.trim().strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    let fraction = number.trim().parse::<f64>().ok().map(|number| number / divisor);
    fraction.filter(|fraction| (0.0..=0.5).contains(fraction)).ok_or(
        "give a fraction from 0 to 0.5, as in 0.01 or 1%; more could pass a sum that lacks a rank's data",
    )
}

impl MethodSettings {
    /// Resolves the backends and the method together, since each constrains the other.
    pub fn spec(&self, job: &JobSettings, launch: &LaunchFlags, timing: Timing) -> Result<Spec<Method>> {
        let mut notes = Vec::new();
        let method = self.method(job, timing)?;
        let mut setup = job.setup(launch, &mut notes)?;
        varied::check(
            job,
            self.via.as_deref().unwrap_or_default(),
            self.vary.as_deref().unwrap_or_default(),
            &setup,
        )?;
        setup.tuning = self.tuning(&method, &setup.backend)?;
        if self.interval.is_some() && self.duration.is_none() {
            notes.push("warning: --interval has no effect without --duration".to_owned());
        }
        if method.length.auto().is_none() && (self.precision.is_some() || self.budget.is_some()) {
            notes.push("warning: --precision and --budget have no effect without --iters auto".to_owned());
        }
        if self.pages.is_some()
            && !setup.backend.iter().any(|backend| backend.switches.contains(&Switch::Pages))
        {
            notes.push(
                "warning: --pages has no effect on these backends, whose buffers it does not allocate"
                    .to_owned(),
            );
        }
        if self.buffers.is_some_and(|buffers| buffers != method.buffers) {
            notes.push(
                "warning: --buffers hot has no effect beside --validate every, which rewrites them"
                    .to_owned(),
            );
        }
        Ok(Spec { setup, experiment: method, notes })
    }

    /// Whether this process makes launches, and is not itself one.
    pub fn is_series(&self) -> bool {
        self.via.is_some() || self.vary.is_some() || self.name.is_some() || self.repeat() != Iters::Count(1)
    }

    /// Whether the user said how long to measure.
    pub fn has_length(&self) -> bool {
        self.iters.is_some() || self.duration.is_some() || self.precision.is_some() || self.budget.is_some()
    }

    fn method(&self, job: &JobSettings, timing: Timing) -> Result<Method> {
        // `--precision` or `--budget` alone is taken to mean `--iters auto`.
        let counted = match self.iters() {
            Iters::Count(count) if self.iters.is_some() || !self.has_length() => Length::Iterations(count),
            _ => Length::Auto(Auto { precision_percent: self.precision().0, budget: self.budget().0 }),
        };
        let length = self.duration.map_or(counted, |total| {
            let tenth = (total / 10).clamp(Duration::from_secs(1), Duration::from_secs(60));
            Length::Duration { total, interval: self.interval.unwrap_or(tenth) }
        });
        let samples = self.samples == Some(true);
        if samples
            && !matches!(
                (timing, length.most_samples()),
                (Timing::Isolated, Some(..=MOST_SAMPLED_ITERATIONS))
            )
        {
            return Err(Error::usage(format!(
                "--samples needs isolated timing and --iters up to {MOST_SAMPLED_ITERATIONS}, not --duration"
            )));
        }
        Ok(Method {
            length,
            warmup: if length.auto().is_some() { self.warmup.unwrap_or(1) } else { self.warmup() },
            timing,
            // Checking every call rewrites its input, and the result must say so.
            buffers: if self.validate() == Validation::Every { Buffers::Fresh } else { self.buffers() },
            validate: self.validate(),
            tolerance: self.tolerance,
            like: Likeness::default(),
            longest_burst: None,
            inject_delay: job.inject_delay,
            samples,
        })
    }

    /// A setting that no chosen backend would act on is refused.
    fn tuning(&self, method: &Method, backends: &[BackendKind]) -> Result<Tuning> {
        let misplaced = |flag: &str, owners: Vec<&str>| {
            Err(Error::usage(format!("{flag} applies only to --backend {}", owners.join(" and "))))
        };
        let (cuda_graph, shared_buffers) = (self.cuda_graph == Some(true), self.shared_buffers == Some(true));
        for (flag, is_on, switch) in [
            ("--cuda-graph", cuda_graph, Switch::CudaGraph),
            ("--shared-buffers", shared_buffers, Switch::SharedBuffers),
            ("--register", self.register.is_some(), Switch::Register),
        ] {
            if is_on && !backends.iter().any(|backend| backend.switches.contains(&switch)) {
                return misplaced(flag, BackendKind::names(|entry| entry.switches.contains(&switch)));
            }
        }
        if let Some(name) = &self.algorithm {
            let mut choices =
                backends.iter().map(|backend| backend.algorithms).filter(|names| !names.is_empty());
            if choices.clone().next().is_none() {
                return misplaced("--algorithm", BackendKind::names(|entry| !entry.algorithms.is_empty()));
            }
            if let Some(names) = choices.find(|names| !names.contains(&name.as_str())) {
                return Err(Error::usage(format!(
                    "unknown algorithm {name:?}; choose from {}",
                    names.join(", ")
                )));
            }
        }
        Ok(Tuning {
            algorithm: self.algorithm.clone(),
            cuda_graph,
            shared_buffers,
            register: self.register,
            pages: self.pages(),
            rewrites_inputs: (method.buffers, method.timing) == (Buffers::Fresh, Timing::Isolated),
            ..Tuning::default()
        })
    }
}
