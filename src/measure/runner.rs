//! One rank's part in one experiment on one backend.

use super::pacer::Block;
use super::validate::{TimedData, Validated, Validator};
use super::{Experiment, Handles, Method, OpenBackend, Pass, Pool};
use crate::job::Session;
use crate::model::{Case, CaseResult, Lane, Phase, Program, Result, Step};
use crate::sys::process::unix_ms;

pub struct Runner<'a> {
    session: &'a Session,
    method: &'a Method,
    experiment: &'a dyn Experiment,
    open: &'a mut OpenBackend,
    cases: Vec<&'a Case>,
    handles: Handles,
    /// The pass that was last played, with its burst. A long trace takes a while to build.
    pass: Option<(usize, Pass)>,
    rounds: u64,
    /// The proof of a validation that came after the last timed block.
    validated: Option<Validated>,
}

impl<'a> Runner<'a> {
    /// Also returns the result with its settings, and no figure yet.
    pub fn prepare(
        session: &'a Session,
        method: &'a Method,
        experiment: &'a dyn Experiment,
        open: &'a mut OpenBackend,
    ) -> Result<(Self, CaseResult)> {
        let started_unix_ms = Some(unix_ms());
        let delay = method.inject_delay.filter(|delay| delay.rank == session.place.rank);
        let mut handles = Handles { delay: delay.map(|delay| delay.duration), ..Handles::default() };
        let (mut cases, mut described) = (Vec::new(), Vec::new());
        for (case, calls) in experiment.collectives() {
            session.progress.enter(Phase::Prepare, Some(format!("{} {case}", open.kind)));
            let TimedData { tile, safe_calls } = TimedData::new(case, calls);
            let prepare = |_| open.backend.prepare(case, &tile).inspect(|_| session.progress.tick());
            let mut copies = (0..method.copies(case)).map(prepare).collect::<Result<Vec<_>>>()?;
            handles
                .collectives
                .push(Pool { operations: copies.iter().map(|copy| copy.operation).collect(), safe_calls });
            described.extend(copies.pop());
            cases.push(case);
        }
        for kernel in experiment.kernels() {
            session.progress.enter(Phase::Prepare, Some(format!("{} {experiment}", open.kind)));
            handles.kernels.push(open.backend.prepare_kernel(&kernel)?);
        }
        let mut blank = CaseResult { started_unix_ms, ..experiment.describe(method, &described) };
        method.stamp(&mut blank);
        open.stamp(&mut blank, !cases.is_empty());
        Ok((
            Self {
                session,
                method,
                experiment,
                open,
                cases,
                handles,
                pass: None,
                rounds: 0,
                validated: None,
            },
            blank,
        ))
    }

    fn enter(&self, phase: Phase, work: impl std::fmt::Display) {
        self.session.progress.enter(phase, Some(format!("{} {work}", self.open.kind)));
    }

    /// How many iterations may run with no barrier before an input overflows.
    pub fn safe_iterations(&self) -> Option<usize> {
        self.handles
            .collectives
            .iter()
            .filter_map(|pool| Some(pool.safe_calls? * pool.operations.len()))
            .min()
    }

    pub fn pass(&self, burst: usize) -> Pass {
        self.experiment.pass(self.method, &self.handles, burst)
    }

    /// Checks one call of every collective in full, unless validation is off.
    pub fn validate(&mut self) -> Result<()> {
        let (world_rank, progress) = (self.session.place.rank, &*self.session.progress);
        for (&case, pool) in self.cases.iter().zip(&self.handles.collectives).filter(|_| self.method.validate)
        {
            self.enter(Phase::Validate, case);
            let validator = Validator { case, operation: pool.operations[0], world_rank, progress };
            let outcome = validator.validate(&mut *self.open.backend, self.rounds);
            self.validated = outcome.map_err(|error| error.context(self.open.kind))?.or(self.validated);
        }
        self.rounds += 1;
        Ok(())
    }

    /// Also uses each buffer of a pool once, so that no timed call is the first to touch its pages.
    pub fn load_timed_data(&mut self) -> Result<()> {
        self.enter(Phase::Prepare, self.experiment);
        let mut program = Program::default();
        for Pool { operations, .. } in &self.handles.collectives {
            for &operation in operations {
                program.push(Lane::Main, Step::Refill { operation, every: 1 });
                if operations.len() > 1 {
                    program.push(Lane::Main, Step::Call { operation });
                }
            }
        }
        self.open.backend.execute(&program, 1).map(drop)
    }

    /// Plays a block, and returns the times of its counted passes.
    pub fn run(&mut self, block: Block) -> Result<Vec<u64>> {
        self.enter(if block.passes == 0 { Phase::Warmup } else { Phase::Measure }, self.experiment);
        self.validated = None;
        let kept = self.pass.take().filter(|(burst, _)| *burst == block.burst);
        let (_, pass) =
            self.pass.insert(kept.unwrap_or_else(|| {
                (block.burst, self.experiment.pass(self.method, &self.handles, block.burst))
            }));
        let marks = self.open.backend.execute(&pass.program, block.lead_in + block.passes)?;
        Ok(pass.times(&marks[block.lead_in * pass.program.marks()..]))
    }

    /// Frees the buffers, and returns whether data was checked both before and after the timed blocks.
    pub fn release(self) -> Result<bool> {
        self.open.backend.release()?;
        Ok(self.rounds > 1 && self.validated.is_some())
    }
}
