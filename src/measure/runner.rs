//! One rank's part in one experiment on one backend.

use std::collections::BTreeMap;
use std::time::Duration;

use super::disturbance::Losses;
use super::pacer::Block;
use super::validate::{Round, TimedData, Validated, Validator, spot, too_small};
use super::{Experiment, Handles, Method, OpenBackend, Pass, Pool, Validation};
use crate::backend::{Prepared, Spot};
use crate::job::Session;
use crate::model::{
    Case, CaseResult, ClockKind, DeviceKind, ErrorKind, Lane, OperationId, Phase, Program, Result, Step,
};
use crate::sys::process::unix_ms;

/// The sets of buffers of each collective. To check every call, each call of a pass needs its own.
pub fn copies(experiment: &dyn Experiment, method: &Method) -> Vec<usize> {
    let collectives = experiment.collectives();
    let mut calls = vec![usize::from(method.validate != Validation::Every); collectives.len()];
    if method.validate == Validation::Every {
        let pass = experiment.pass(method, &numbered(collectives.len(), experiment.kernels().len()), 1);
        pass.program.calls().for_each(|collective| calls[collective] += 1);
    }
    collectives.iter().zip(calls).map(|((case, _), calls)| method.copies(case) * calls.max(1)).collect()
}

/// A result with its settings and no figures. `prepared` has an entry for each collective, or is still empty.
pub fn blank(
    experiment: &dyn Experiment,
    method: &Method,
    open: &OpenBackend,
    prepared: &[Prepared],
) -> CaseResult {
    let mut blank = experiment.describe(method, prepared);
    blank
        .warnings
        .extend(prepared.iter().flat_map(|prepared| &prepared.warnings).map(|text| text.as_str().into()));
    method.stamp(&mut blank);
    let round =
        Round { number: 0, tolerance: method.tolerance.filter(|_| method.validate != Validation::Off) };
    blank.tolerance = experiment.collectives().into_iter().find_map(|(case, _)| round.tolerance_of(case));
    open.stamp(&mut blank, !experiment.collectives().is_empty());
    blank
}

/// Handles in which an operation is the number of its collective.
fn numbered(collectives: usize, kernels: usize) -> Handles {
    let collectives =
        (0..collectives).map(|number| Pool { operations: vec![number], safe_calls: None }).collect();
    Handles { collectives, kernels: (0..kernels).collect(), ..Handles::default() }
}

/// A pass as it is executed.
struct Playable {
    burst: usize,
    pass: Pass,
    spots: Vec<Spot>,
    /// With `--validate every`, the collective and the operation of each call.
    checked: Vec<(usize, OperationId)>,
    /// A plugin could skip some of its calls unnoticed.
    is_blind: bool,
}

pub struct Runner<'a> {
    session: &'a Session,
    method: &'a Method,
    experiment: &'a dyn Experiment,
    pub(super) open: &'a mut OpenBackend,
    cases: Vec<&'a Case>,
    handles: Handles,
    spots: Vec<(&'a Case, Spot)>,
    /// The last pass is kept, because that of a long trace takes a while to build.
    playable: Option<Playable>,
    rounds: u64,
    /// The proof of a validation that came after the last timed block.
    validated: Option<Validated>,
    /// Some timed pass was blind.
    was_blind: bool,
    largest_error: f64,
    losses: Losses,
}

impl<'a> Runner<'a> {
    /// Allocates the buffers, and also returns the result with its settings and no figure yet.
    pub fn prepare(
        session: &'a Session,
        method: &'a Method,
        experiment: &'a dyn Experiment,
        open: &'a mut OpenBackend,
    ) -> Result<(Self, CaseResult)> {
        let (started_unix_ms, rank) = (Some(unix_ms()), session.place.rank);
        let delay = method.inject_delay.filter(|delay| delay.rank == rank);
        let mut handles = Handles { delay: delay.map(|delay| delay.duration), ..Handles::default() };
        let (mut cases, mut described, mut spots) = (Vec::new(), Vec::new(), Vec::new());
        for ((case, calls), copies) in experiment.collectives().into_iter().zip(copies(experiment, method)) {
            session.progress.enter(Phase::Prepare, Some(format!("{} {case}", open.kind)));
            let TimedData { tile, safe_calls } = match method.tolerance {
                Some(_) => TimedData::lossy(case, calls),
                None => TimedData::new(case, calls),
            };
            let prepare = |_| open.backend.prepare(case, &tile).inspect(|_| session.progress.tick());
            let mut copies = (0..copies).map(prepare).collect::<Result<Vec<_>>>()?;
            let operations = Vec::from_iter(copies.iter().map(|copy| copy.operation));
            if method.validate == Validation::On {
                spots.extend(
                    operations
                        .iter()
                        .filter_map(|&operation| Some((case, spot(case, operation, rank, &tile)?))),
                );
            }
            handles.collectives.push(Pool { operations, safe_calls });
            described.extend(copies.pop());
            cases.push(case);
        }
        for kernel in experiment.kernels() {
            session.progress.enter(Phase::Prepare, Some(format!("{} {experiment}", open.kind)));
            handles.kernels.push(open.backend.prepare_kernel(&kernel)?);
        }
        let whole = experiment.whole_collectives();
        // A GPU's stream waits at a barrier for the host, which would then be timed.
        let can_close = open.info.clock == ClockKind::Host && method.like.like.is_none();
        if can_close && whole.iter().any(|case| case.collective.is_one_way() && case.ranks > 1) {
            handles.closing_allowance = Some(open.closing_allowance()?);
        }
        let mut blank = CaseResult { started_unix_ms, ..blank(experiment, method, open, &described) };
        if whole.iter().any(|case| case.stream != whole[0].stream) {
            handles.has_streams = open.backend.has_streams();
            if handles.has_streams {
                session.progress.stop_counting_calls();
            } else {
                blank.warnings.push(format!(
                    "{} has one call in flight at a time, so the step's streams took turns, and it may be longer than a job's",
                    open.kind
                ).into());
            }
        }
        let (playable, rounds, validated, losses) = Default::default();
        Ok((
            Self {
                session,
                method,
                experiment,
                open,
                cases,
                handles,
                spots,
                playable,
                rounds,
                validated,
                was_blind: false,
                largest_error: 0.0,
                losses,
            },
            blank,
        ))
    }

    fn enter(&self, phase: Phase, work: impl std::fmt::Display) {
        self.session.progress.enter(phase, Some(format!("{} {work}", self.open.kind)));
    }

    /// How many iterations may run with no barrier, before an input overflows or is needed again.
    pub fn safe_iterations(&self) -> Option<usize> {
        let of_pool = |(case, pool): (&&Case, &Pool)| match self.method.validate {
            Validation::Every => Some(self.method.copies(case)),
            _ => Some(pool.safe_calls? * pool.operations.len()),
        };
        self.cases.iter().zip(&self.handles.collectives).filter_map(of_pool).min()
    }

    pub fn pass(&self, burst: usize) -> Pass {
        self.experiment.pass(self.method, &self.handles, burst)
    }

    fn validator(&self, collective: usize, operation: OperationId) -> Validator<'a> {
        let session = self.session;
        Validator {
            case: self.cases[collective],
            operation,
            world_rank: session.place.rank,
            progress: &session.progress,
        }
    }

    fn round(&self, number: u64) -> Round {
        Round { number, tolerance: self.method.tolerance }
    }

    /// Checks one untimed call of every collective in full, unless validation is off.
    pub fn validate(&mut self) -> Result<()> {
        for collective in (0..self.cases.len()).filter(|_| self.method.validate != Validation::Off) {
            self.enter(Phase::Validate, self.cases[collective]);
            let validator = self.validator(collective, self.handles.collectives[collective].operations[0]);
            let round = self.round(self.rounds);
            let outcome = validator.validate(&mut *self.open.backend, round);
            self.validated = outcome.map_err(|error| error.context(self.open.kind))?.or(self.validated);
            self.largest_error =
                self.validated.map_or(0.0, |check| check.largest_error).max(self.largest_error);
        }
        self.rounds += 1;
        Ok(())
    }

    /// The first time, it also uses each buffer of a pool, so that no timed call is the first to
    /// touch its pages.
    pub fn load_timed_data(&mut self) -> Result<()> {
        let is_first = self.playable.is_none();
        let mut program = Program::default();
        for Pool { operations, .. } in &self.handles.collectives {
            for &operation in if is_first { operations } else { &operations[..1] } {
                program.push(Lane::Main, Step::Refill { operation, every: 1 });
                if is_first && operations.len() > 1 {
                    program.push(Lane::Main, Step::Call { operation });
                }
            }
        }
        self.open.backend.execute(&program, 1).map(drop)
    }

    fn playable(&self, burst: usize) -> Playable {
        if self.method.validate != Validation::Every {
            // For each operation: its calls, and those of them that come after its last refill.
            let (pass, mut calls) = (self.pass(burst), BTreeMap::<_, [u32; 2]>::new());
            for (_, step) in pass.program.steps() {
                match *step {
                    Step::Call { operation } => {
                        calls.entry(operation).or_default().iter_mut().for_each(|count| *count += 1)
                    }
                    Step::Refill { operation, .. } => calls.entry(operation).or_default()[1] = 0,
                    _ => {}
                }
            }
            // One call that works hides the others of its pass. A plugin's are therefore checked one by
            // one, where its memory is in reach and that takes no time to speak of.
            let is_plugin = self.open.kind.source().is_some();
            let each_call = is_plugin && self.open.info.device == DeviceKind::Cpu;
            let fitted = |(case, spot): &(&Case, Spot)| match *calls.get(&spot.operation)? {
                [0, _] => None,
                [1, _] => Some(spot.clone()),
                _ if each_call => Some(Spot { each_call, ..spot.clone() }),
                _ if spot.needs_single_call => None,
                [_, since_refill] => Some(Spot {
                    too_small: too_small(case, since_refill)
                        .filter(|_| self.round(0).tolerance_of(case).is_none()),
                    ..spot.clone()
                }),
            };
            let repeats = self.method.validate == Validation::On && calls.values().any(|&[all, _]| all > 1);
            return Playable {
                burst,
                spots: self.spots.iter().filter_map(fitted).collect(),
                pass,
                checked: Vec::new(),
                is_blind: is_plugin && !each_call && repeats,
            };
        }
        let handles =
            Handles { collectives: numbered(self.cases.len(), 0).collectives, ..self.handles.clone() };
        let mut pass = self.experiment.pass(self.method, &handles, burst);
        let mut unused = Vec::from_iter(self.handles.collectives.iter().map(|pool| pool.operations.iter()));
        let mut checked = Vec::new();
        pass.program = pass.program.map(|step| match step {
            Step::Refill { .. } => None,
            Step::Call { operation: collective } => {
                let &operation = unused[collective].next().expect("every call of a pass has its own buffers");
                checked.push((collective, operation));
                Some(Step::Call { operation })
            }
            step => Some(step),
        });
        Playable { burst, pass, spots: Vec::new(), checked, is_blind: false }
    }

    /// Plays a block. Returns the mean headline time of its other passes, and the times of the counted ones.
    pub fn run(&mut self, block: Block) -> Result<(Duration, Vec<u64>)> {
        self.enter(if block.passes == 0 { Phase::Warmup } else { Phase::Measure }, self.experiment);
        self.validated = None;
        let kept = self.playable.take().filter(|playable| playable.burst == block.burst);
        let playable = kept.unwrap_or_else(|| self.playable(block.burst));
        let (mut losses, worker, kind) = (self.losses, self.open.backend.worker_pid(), self.open.kind);
        let mut play = || self.play(&playable, block.lead_in + block.passes);
        let marks = if block.passes == 0 { play() } else { losses.watch(worker, play) };
        let marks = marks
            .map_err(|error| if error.kind == ErrorKind::WrongData { error.context(kind) } else { error })?;
        self.losses = losses;
        self.was_blind |= playable.is_blind && block.passes > 0;
        let pass = &self.playable.insert(playable).pass;
        let (lead_in, counted) = marks.split_at(block.lead_in * pass.program.marks());
        let headline_ns: u64 = pass.times(lead_in).into_iter().step_by(pass.timers().count()).sum();
        Ok((Duration::from_nanos(headline_ns / block.lead_in.max(1) as u64), pass.times(counted)))
    }

    fn play(&mut self, Playable { pass, spots, checked, .. }: &Playable, passes: usize) -> Result<Vec<u64>> {
        if checked.is_empty() {
            return self.open.backend.execute_checked(&pass.program, passes, spots);
        }
        let validators = Vec::from_iter(
            checked.iter().map(|&(collective, operation)| self.validator(collective, operation)),
        );
        let mut marks = Vec::new();
        for _ in 0..passes {
            let rounds =
                Vec::from_iter((self.rounds..).take(validators.len()).map(|number| self.round(number)));
            self.rounds += validators.len() as u64;
            let backend = &mut *self.open.backend;
            validators.iter().zip(&rounds).try_for_each(|(each, &round)| each.load(backend, round))?;
            marks.extend(backend.execute(&pass.program, 1)?);
            for (each, round) in validators.iter().zip(rounds) {
                let error = each.check(backend, round)?.map_or(0.0, |check| check.largest_error);
                self.largest_error = self.largest_error.max(error);
            }
        }
        Ok(marks)
    }

    /// What this rank has to say about the timed blocks: its losses, and its backend's warnings.
    pub fn observations(&mut self) -> Result<(Losses, Vec<String>)> {
        let is_crowded = self.session.crowded
            || self.open.kind.needs.library_threads > 0 && crowded_by_library(self.session.place.local_size);
        let losses = if is_crowded { self.losses.without_queueing() } else { self.losses };
        let mut warnings = self.open.backend.take_warnings()?;
        warnings.extend(self.was_blind.then(|| {
            "not validated: on this device a plugin could skip some of its calls unnoticed; use --validate every".to_owned()
        }));
        Ok((losses, warnings))
    }

    /// The largest error in any of this rank's checks so far.
    pub fn largest_error(&self) -> f64 {
        self.largest_error
    }

    /// Frees the buffers, and returns whether data was checked both before and after the timed blocks.
    pub fn release(self) -> Result<bool> {
        self.open.backend.release()?;
        Ok(self.rounds > 1 && self.validated.is_some() && !self.was_blind)
    }
}

/// Whether the ranks of this host have too few CPUs for a second busy thread each.
fn crowded_by_library(local_ranks: usize) -> bool {
    use procfs::CurrentSI;
    let on_host = procfs::KernelStats::current().map_or(usize::MAX, |stats| stats.cpu_time.len());
    on_host < 2 * local_ranks
        || rustix::thread::sched_getaffinity(None).is_ok_and(|allowed| allowed.count() < 2)
}
