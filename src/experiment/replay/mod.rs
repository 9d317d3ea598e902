//! One rank's part in `replay`: a training step, from a workload file or a trace, played many times.

#[cfg(feature = "unstable-internals")]
pub mod fuzz;
mod pass;
mod script;
mod sheet;
pub mod trace;
mod workload;

pub use script::Script;
pub use workload::Workload;

use crate::backend::Prepared;
use crate::experiment::sweep::{Need, Open, check_memory};
use crate::job::Session;
use crate::measure::validate::{Subject, TimedData};
use crate::measure::{Block, Method, Pacer, in_blocks};
use crate::model::{Error, Lane, Phase, Program, Result, Skipped, Step};
use pass::{Handles, StepPass};
use sheet::Sheet;

/// Measures the step on every backend that can run all of it, in turns, and records the results.
pub fn run(session: &Session, script: &Script, method: &Method, backends: &mut [Open]) -> Result<()> {
    let takes = sort_out(session, script, backends)?;
    let takers = backends.iter().zip(&takes).filter_map(|(open, takes)| takes.then_some(open));
    let need = need(session, script, takers);
    check_memory(session, backends, &[need])?;

    let is_leader = session.place.rank == 0;
    let (mut runners, mut sheets) = (Vec::new(), Vec::new());
    for open in backends.iter_mut().zip(takes).filter_map(|(open, takes)| takes.then_some(open)) {
        let (mut runner, prepared) = Runner::prepare(session, script, method, open)?;
        runner.validate(0)?;
        runner.load_timed_data()?;
        if is_leader {
            sheets.push(Sheet::new(script, method, &runner.open.info, &prepared, session.place.world_size));
        }
        runners.push(runner);
    }
    let pacer = is_leader.then(|| Pacer::new(method, runners.len(), None));
    in_blocks(
        &session.control,
        pacer,
        |block| runners[block.backend].run(block),
        |measured| {
            sheets[measured.block.backend].add(measured.times_by_rank);
            Ok(())
        },
    )?;
    runners.iter_mut().try_for_each(|runner| runner.validate(1))?;
    // A result counts only once every rank has found its own data right.
    session.control.all_gather(())?;
    session.record(|report| report.results.extend(sheets.into_iter().map(Sheet::result)))
}

/// Records what is left out, and returns which backends can run every collective of the step.
fn sort_out(session: &Session, script: &Script, backends: &[Open]) -> Result<Vec<bool>> {
    let obstacle = |open: &Open| {
        let mut cases = script.cases.items.iter();
        cases.find_map(|(_, case)| Some(format!("it cannot run {case}: {}", open.declines(case)?)))
    };
    // Rank 0 decides, so that ranks with unlike libraries cannot fall out of step.
    let obstacles: Vec<Option<String>> = session
        .control
        .broadcast((session.place.rank == 0).then(|| backends.iter().map(obstacle).collect()))?;
    let mut skips = Vec::new();
    for (open, obstacle) in backends.iter().zip(&obstacles) {
        let skip = |operation: &str, reason: &str| Skipped {
            backend: open.info.name.clone(),
            collective: operation.to_owned(),
            dtype: None,
            op: None,
            placement: None,
            bytes: None,
            reason: reason.to_owned(),
        };
        match obstacle {
            Some(reason) => skips.push(skip("step", reason)),
            None => skips.extend(script.omissions.iter().map(|each| skip(&each.operation, &each.reason))),
        }
    }
    session.record(|report| report.skipped = skips)?;
    match &obstacles[..] {
        [Some(reason), others @ ..] if others.iter().all(Option::is_some) => {
            Err(Error::failure(format!("{} cannot replay {}: {reason}", backends[0].kind, script.name)))
        }
        _ => Ok(obstacles.iter().map(Option::is_none).collect()),
    }
}

fn need<'a>(session: &Session, script: &Script, backends: impl Iterator<Item = &'a Open>) -> Need {
    let mut need = Need { purpose: format!("the step of {}", script.name), ..Need::default() };
    for open in backends {
        for (_, case) in &script.cases.items {
            let layout = case.layout(case.grouping.rank_in_group(session.place.rank));
            need.add(open.info.device, layout.bytes() + open.backend.scratch_bytes(case));
        }
        script.matmuls.items.iter().for_each(|(_, matmul)| need.add(open.info.device, matmul.bytes()));
    }
    need
}

/// One backend with the step prepared on it.
struct Runner<'a> {
    session: &'a Session,
    script: &'a Script,
    open: &'a mut Open,
    handles: Handles,
    pass: StepPass,
}

impl<'a> Runner<'a> {
    fn prepare(
        session: &'a Session,
        script: &'a Script,
        method: &Method,
        open: &'a mut Open,
    ) -> Result<(Self, Vec<Prepared>)> {
        let (mut handles, mut all_prepared) = (Handles::default(), Vec::new());
        for ((_, case), calls) in script.cases.items.iter().zip(script.calls_by_case()) {
            session.progress.enter(Phase::Prepare, Some(format!("{} {case}", open.kind)));
            let TimedData { mut tile, safe_calls } = TimedData::new(case);
            let safe_steps = safe_calls.map(|safe_calls| safe_calls / calls);
            if safe_steps == Some(0) {
                // Any other sums would overflow within one step, where nothing may be rewritten.
                tile.fill(0);
            }
            let prepared = open.backend.prepare(case, &tile)?;
            handles.operations.push((prepared.operation, safe_steps.filter(|&steps| steps > 0)));
            all_prepared.push(prepared);
        }
        for (_, matmul) in &script.matmuls.items {
            handles.matmuls.push(open.backend.prepare_kernel(&crate::model::Kernel::Matmul(*matmul))?);
            session.progress.tick();
        }
        let rank = session.place.rank;
        let pass = StepPass::new(script, rank, session.place.world_size, &handles, method.delay_of(rank));
        Ok((Self { session, script, open, handles, pass }, all_prepared))
    }

    fn validate(&mut self, round: u64) -> Result<()> {
        let (world_rank, progress) = (self.session.place.rank, &*self.session.progress);
        for ((_, case), &(operation, _)) in self.script.cases.items.iter().zip(&self.handles.operations) {
            progress.enter(Phase::Validate, Some(format!("{} {case}", self.open.kind)));
            let subject = Subject { case, operation, world_rank, progress };
            subject
                .validate(&mut *self.open.backend, round)
                .map_err(|error| error.context(self.open.kind))?;
        }
        Ok(())
    }

    fn load_timed_data(&mut self) -> Result<()> {
        let mut program = Program::default();
        for &(operation, _) in &self.handles.operations {
            program.push(Lane::Main, Step::Refill { operation, every: 1 });
        }
        self.open.backend.execute(&program, 1).map(drop)
    }

    fn run(&mut self, block: Block) -> Result<Vec<u64>> {
        let phase = if block.passes == 0 { Phase::Warmup } else { Phase::Measure };
        self.session.progress.enter(phase, Some(format!("{} step {}", self.open.kind, self.script.name)));
        let marks = self.open.backend.execute(&self.pass.program, block.lead_in + block.passes)?;
        Ok(self.pass.times(&marks[block.lead_in * self.pass.program.marks()..]))
    }
}
