//! One case from preparation to result, on all the backends that take it.

use std::time::Instant;

use super::{Monitor, Open};
use crate::experiment::spec::{Plan, PlannedCase};
use crate::job::Session;
use crate::measure::validate::{Subject, TimedData};
use crate::measure::{Block, Length, Measured, Method, Pacer, Pass, Tally, Workload, in_blocks};
use crate::model::{Case, CaseResult, Collective, Grouping, Lane, Pattern, Phase, Program, Result, Step};
use crate::sys::process::unix_ms;

/// Returns one result per backend on rank 0, and none elsewhere.
pub fn measure(
    session: &Session,
    plan: &Plan,
    planned: &PlannedCase,
    backends: Vec<&mut Open>,
    monitor: &mut Monitor,
) -> Result<Vec<CaseResult>> {
    let (method, case) = (&plan.method, &planned.case);
    let data = TimedData::new(case);
    let (mut runners, mut sheets) = (Vec::new(), Vec::new());
    for open in backends {
        let mut blank = blank_result(open, plan, planned);
        let mut runner = Runner::prepare(session, method, case, open, &data, &mut blank)?;
        runner.validate(0)?;
        runner.load_timed_data()?;
        if session.place.rank == 0 {
            sheets.push(Sheet::new(session, method, case, &runner.workload, blank));
        }
        runners.push(runner);
    }

    let safe_calls = data.safe_calls.map(|calls| calls * method.copies(case));
    let pacer = (session.place.rank == 0).then(|| Pacer::new(method, runners.len(), safe_calls));
    let merge = |measured: Measured| {
        monitor.show_remaining(measured.remaining);
        if let Some(interval) = sheets[measured.block.backend].add(&measured) {
            monitor.interval(&interval)?;
            session.record(|report| report.unfinished = sheets.iter().filter_map(Sheet::result).collect())?;
        }
        Ok(())
    };
    in_blocks(&session.control, pacer, |block| runners[block.backend].run(block), merge)?;
    sheets.iter_mut().filter_map(Sheet::end_interval).try_for_each(|last| monitor.interval(&last))?;

    runners.iter_mut().try_for_each(|runner| runner.validate(1))?;
    // A result counts only once every rank has found its own data right.
    session.control.all_gather(())?;
    runners.iter_mut().try_for_each(|runner| runner.open.backend.release())?;
    let validated = method.validate && method.communicates() && case.collective.has_data();
    Ok(sheets.iter().filter_map(Sheet::result).map(|result| CaseResult { validated, ..result }).collect())
}

/// Every rank's part: one backend with the case prepared on it.
struct Runner<'a> {
    session: &'a Session,
    method: &'a Method,
    case: &'a Case,
    open: &'a mut Open,
    workload: Workload,
}

impl<'a> Runner<'a> {
    fn prepare(
        session: &'a Session,
        method: &'a Method,
        case: &'a Case,
        open: &'a mut Open,
        data: &TimedData,
        result: &mut CaseResult,
    ) -> Result<Self> {
        let delay = method.delay_of(session.place.rank);
        let workload = Workload { operations: Vec::new(), matmul: 0, safe_calls: data.safe_calls, delay };
        let mut runner = Self { session, method, case, open, workload };
        runner.enter(Phase::Prepare);
        for _ in 0..method.copies(case) {
            let prepared = runner.open.backend.prepare(case, &data.tile)?;
            runner.workload.operations.push(prepared.operation);
            (result.algorithm, result.wire_dtype) = (Some(prepared.algorithm), prepared.wire_dtype);
            session.progress.tick();
        }
        if method.computes() {
            runner.workload.matmul =
                runner.open.backend.prepare_kernel(&crate::model::Kernel::Matmul(method.matmul))?;
        }
        Ok(runner)
    }

    fn enter(&self, phase: Phase) {
        let work = if self.method.communicates() { self.case.to_string() } else { "matmul".to_owned() };
        self.session.progress.enter(phase, Some(format!("{} {work}", self.open.kind)));
    }

    fn validate(&mut self, round: u64) -> Result<()> {
        let Some(&operation) = self.workload.operations.first().filter(|_| self.method.validate) else {
            return Ok(());
        };
        self.enter(Phase::Validate);
        let (world_rank, progress) = (self.session.place.rank, &*self.session.progress);
        let subject = Subject { case: self.case, operation, world_rank, progress };
        subject.validate(&mut *self.open.backend, round).map_err(|error| error.context(self.open.kind))
    }

    /// Also uses each buffer of a pool once, so that no timed call is the first to touch its pages.
    fn load_timed_data(&mut self) -> Result<()> {
        self.enter(Phase::Prepare);
        let mut program = Program::default();
        for &operation in &self.workload.operations {
            program.push(Lane::Main, Step::Refill { operation, every: 1 });
            if self.workload.operations.len() > 1 {
                program.push(Lane::Main, Step::Call { operation });
            }
        }
        self.open.backend.execute(&program, 1).map(drop)
    }

    fn run(&mut self, block: Block) -> Result<Vec<u64>> {
        self.enter(if block.passes == 0 { Phase::Warmup } else { Phase::Measure });
        let pass = Pass::new(self.method, &self.workload, block.burst);
        let marks = self.open.backend.execute(&pass.program, block.lead_in + block.passes)?;
        Ok(pass.times(&marks[block.lead_in * pass.program.marks()..]))
    }
}

/// Rank 0's part: the totals of one backend.
struct Sheet<'a> {
    case: &'a Case,
    method: &'a Method,
    blank: CaseResult,
    total: Tally<'a>,
    /// In a soak run, the totals since the last line, and when that was.
    interval: (Tally<'a>, Instant),
    /// Whether the rank with the shortest time is the one that came last.
    shows_lateness: bool,
    crowded: bool,
}

impl<'a> Sheet<'a> {
    fn new(
        session: &Session,
        method: &'a Method,
        case: &'a Case,
        workload: &Workload,
        blank: CaseResult,
    ) -> Self {
        let total = Tally::new(method, Pass::new(method, workload, 1).series(), session.place.world_size);
        let all_wait =
            method.communicates() && case.collective.synchronises() && case.grouping == Grouping::World;
        let interval = (total.emptied(), Instant::now());
        Self { case, method, blank, total, interval, shows_lateness: all_wait, crowded: session.any_crowded }
    }

    /// Returns the figures of a soak run's interval when one has just ended.
    fn add(&mut self, measured: &Measured) -> Option<CaseResult> {
        self.total.add(measured.times_by_rank, measured.block.burst);
        let Length::Duration { interval, .. } = self.method.length else { return None };
        self.interval.0.add(measured.times_by_rank, measured.block.burst);
        if self.interval.1.elapsed() < interval { None } else { self.end_interval() }
    }

    fn end_interval(&mut self) -> Option<CaseResult> {
        let (ended, _) = std::mem::replace(&mut self.interval, (self.total.emptied(), Instant::now()));
        self.figures(&ended)
    }

    fn figures(&self, tally: &Tally) -> Option<CaseResult> {
        (tally.iterations() > 0).then(|| {
            let mut result = CaseResult { finished_unix_ms: Some(unix_ms()), ..self.blank.clone() };
            tally.fill(&mut result);
            result.derive_bandwidths(self.case.collective, self.case.ranks);
            result
        })
    }

    fn result(&self) -> Option<CaseResult> {
        let doubts = self.total.doubts();
        let alone = (self.case.ranks == 1 && self.method.communicates())
            .then(|| "with one rank nothing crosses between ranks, so there is no bandwidth".to_owned());
        let late = doubts.late_rank(self.crowded).filter(|_| self.shows_lateness);
        let warnings = [alone, doubts.thin_tail(), doubts.drift(), late].into_iter().flatten().collect();
        Some(CaseResult { warnings, ..self.figures(&self.total)? })
    }
}

/// The settings of a result, before any figure.
fn blank_result(open: &Open, plan: &Plan, PlannedCase { case, size }: &PlannedCase) -> CaseResult {
    let (info, method) = (&open.info, &plan.method);
    let collective =
        if method.communicates() { case.collective.into() } else { crate::model::Subject::Matmul };
    let has_data = case.collective.has_data();
    let pairs_replace_root = case.collective == Collective::PingPong && case.pattern != Pattern::Standard;
    CaseResult {
        dtype: has_data.then_some(case.dtype),
        op: case.reduction(),
        placement: has_data.then_some(case.placement),
        buffers: has_data.then_some(method.buffers),
        timing: Some(method.timing),
        mode: method.mode,
        device: Some(info.device),
        root: (case.collective.has_root() && !pairs_replace_root).then_some(case.root),
        group: (case.grouping != Grouping::World).then(|| case.grouping.to_string()),
        pattern: case.pattern_label(),
        size_name: size.name.clone(),
        requested_bytes: size.bytes,
        implementation: Some(info.implementation.clone()),
        clock: Some(info.clock),
        cuda_graph: plan.tuning.cuda_graph
            && method.communicates()
            && open.kind.switches.contains(&crate::backend::Switch::CudaGraph),
        started_unix_ms: Some(unix_ms()),
        ..CaseResult::new(&info.name, collective, case.bytes())
    }
}
