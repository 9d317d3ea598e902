//! Takes experiments from the check of what can run to their saved results.

use std::time::Instant;

use itertools::Itertools;

use super::harness::harness_cost_us;
use super::memory::buffer_bytes;
use super::path::Turns;
use super::runner::{Runner, blank};
use super::timeline::Timeline;
use super::validate::lossy_warning;
use super::{
    Experiment, Length, Method, Monitor, Need, OpenBackend, Pacer, Tally, check_memory, disturbance,
};
use crate::io::console;
use crate::job::Session;
use crate::model::{CaseResult, Error, ErrorKind, Phase, Report, Result, Warning};
use crate::results::import::LARGEST_REPORT_BYTES;
use crate::sys::buffer::Reuse;
use crate::sys::process::unix_ms;

/// The most that one raw time takes in a saved report.
const SAMPLE_FILE_BYTES: u64 = 24;
/// Rank 0 and its parent each hold it, and it is copied and written as text to be saved.
const SAMPLE_MEMORY_BYTES: u64 = 96;

/// Measures every experiment on every backend that can run all of it. On rank 0, `finished` is
/// called with each result once it is recorded.
pub fn drive<E: Experiment>(
    session: &Session,
    backends: &mut [OpenBackend],
    method: &Method,
    experiments: &[E],
    monitor: &mut Monitor,
    mut finished: impl FnMut(&CaseResult) -> Result<()>,
) -> Result<()> {
    let runnable = runnable(session, backends, experiments)?;
    let method_of = |experiment: &E| method.for_case(experiment.collectives().first().map(|&(case, _)| case));
    let (mut needs, mut largest, mut samples) = (Vec::new(), vec![0; backends.len()], 0);
    for (experiment, able) in &runnable {
        let method = method_of(experiment);
        let mut need = Need::of(session, *experiment, &method, able.iter().map(|&index| &backends[index]));
        if let (Some(iterations), true) =
            (method.length.most_samples(), method.samples && session.place.rank == 0)
        {
            samples += iterations * (able.len() * session.place.world_size) as u64;
            need.purpose += ", with the --samples so far,";
            need.host_bytes += samples * SAMPLE_MEMORY_BYTES;
        }
        needs.push(need);
        for &index in able {
            largest[index] =
                buffer_bytes(session, *experiment, &method, &backends[index]).max(largest[index]);
        }
    }
    check_memory(session, backends, &needs)?;
    if samples * SAMPLE_FILE_BYTES > LARGEST_REPORT_BYTES {
        console::tell(format_args!(
            "warning: these --samples may make a report of over {} GiB, which is more than collbench reads; use fewer --iters or cases",
            LARGEST_REPORT_BYTES >> 30
        ));
    }
    backends.iter_mut().zip(largest).try_for_each(|(open, bytes)| open.backend.reserve(bytes))?;
    // Memory that is kept between cases was not counted beside a backend that runs only some of them.
    let most_host_bytes = needs.iter().map(|need| need.host_bytes as usize).max().unwrap_or(0);
    let _reuse =
        runnable.iter().all(|(_, able)| *able == runnable[0].1).then(|| Reuse::begin(most_host_bytes));
    if session.place.rank == 0 {
        let cost = harness_cost_us()?;
        session.record(|report| report.harness_cost_us = Some(cost))?;
    }
    if let Some((listener, report)) =
        monitor.listener.as_ref().and_then(|listener| Some((listener, session.read(Report::clone)?)))
    {
        let planned = runnable.iter().flat_map(|(experiment, able)| {
            able.iter().map(|&index| blank(*experiment, &method_of(experiment), &backends[index], &[]))
        });
        listener.begun(report, &Vec::from_iter(planned))?;
    }
    for (index, (experiment, able)) in runnable.iter().enumerate() {
        monitor.begin_case(index, runnable.len(), experiment);
        let able = backends.iter_mut().enumerate().filter(|(index, _)| able.contains(index));
        let results =
            measure(session, able.map(|(_, open)| open), &method_of(experiment), *experiment, monitor);
        monitor.clear();
        let results = results?;
        session.record(|report| {
            report.unfinished.clear();
            report.results.extend_from_slice(&results);
        })?;
        // A slow path is told above the first row, and a sweep that breaks off has the path of its first case.
        if index == 0 || index + 1 == runnable.len() {
            backends.iter_mut().try_for_each(|open| open.record_path(session))?;
            monitor.listener.iter().for_each(|listener| listener.found_path(session));
        }
        results.iter().try_for_each(|result| monitor.finished(result).and_then(|()| finished(result)))?;
    }
    Ok(())
}

/// Records what is skipped, and returns the other experiments with the backends that can run them.
fn runnable<'a, E: Experiment>(
    session: &Session,
    backends: &[OpenBackend],
    experiments: &'a [E],
) -> Result<Vec<(&'a E, Vec<usize>)>> {
    let (mut runnable, mut skipped, mut first_declined) = (Vec::new(), Vec::new(), None);
    // Rank 0 decides, so that ranks with unlike libraries cannot fall out of step.
    for (index, experiment) in experiments.iter().enumerate().filter(|_| session.place.rank == 0) {
        let mut able = Vec::new();
        for (number, open) in backends.iter().enumerate() {
            let declined = experiment
                .whole_collectives()
                .into_iter()
                .find_map(|case| Some((case, open.declines(case)?)));
            let declined = declined.as_ref().map(|(case, reason)| (*case, reason.as_str()));
            if declined.is_none() {
                able.push(number);
            } else {
                first_declined.get_or_insert(skipped.len());
            }
            skipped.extend(experiment.skipped(&open.info.name, declined));
        }
        runnable.extend((!able.is_empty()).then_some((index, able)));
    }
    let failure = first_declined.filter(|_| runnable.is_empty()).map(|first| {
        let skip = &skipped[first];
        format!("no case can run: {} {}: {}", skip.backend, skip.collective, skip.reason)
    });
    if !skipped.is_empty() {
        session.record(|report| report.skipped = skipped)?;
    }
    let decision = (session.place.rank == 0).then(|| failure.map_or(Ok(runnable), Err));
    let runnable = session.control.broadcast(decision)?.map_err(Error::failure)?;
    Ok(runnable.into_iter().map(|(index, able)| (&experiments[index], able)).collect())
}

/// Names the usual reasons why a user's own collective fails its first check.
fn with_plugin_advice(mut error: Error) -> Error {
    if error.kind == ErrorKind::WrongData {
        error.message +=
            "; the result must go into the tensor that was passed, and a lossy one needs --tolerance";
    }
    error
}

/// Returns one result per backend on rank 0, and none elsewhere.
fn measure<'a>(
    session: &Session,
    backends: impl Iterator<Item = &'a mut OpenBackend>,
    method: &Method,
    experiment: &impl Experiment,
    monitor: &mut Monitor,
) -> Result<Vec<CaseResult>> {
    let (control, is_rank_0) = (&session.control, session.place.rank == 0);
    let (mut runners, mut totals) = (Vec::new(), Vec::new());
    // A rank may enter another backend only once no peer needs it to poll the last one.
    let take_turn = |index: usize| if index > 0 { control.all_gather(()).map(drop) } else { Ok(()) };
    for (index, open) in backends.enumerate() {
        take_turn(index)?;
        let needs_advice = open.kind.source().is_some() && method.tolerance.is_none();
        let (mut runner, blank) = Runner::prepare(session, method, experiment, open)?;
        runner.validate().map_err(|error| if needs_advice { with_plugin_advice(error) } else { error })?;
        session.progress.enter(Phase::Prepare, Some(experiment.to_string()));
        runner.load_timed_data()?;
        if is_rank_0 {
            let whole =
                Tally::new(method, runner.pass(1).timers(), session.place.world_size, session.any_crowded);
            totals.push(Totals {
                blank,
                interval: (whole.clone(), Instant::now()),
                whole,
                timeline: Timeline::default(),
            });
        }
        runners.push(runner);
    }

    // Between blocks, untimed, rank 0 merges the ranks' times and decides whether to go on.
    let mut pacer = is_rank_0.then(|| Pacer::new(method, runners.len(), runners[0].safe_iterations()));
    let mut last_ended = Instant::now();
    let mut turns = Turns::new(runners.len());
    let shares =
        experiment.collectives().into_iter().map(|(case, _)| case.bytes() as f64 / case.ranks as f64);
    let share = shares.fold(0.0, f64::max);
    while let Some(block) = control.broadcast(pacer.as_mut().map(Pacer::next_block))? {
        turns.give(session, block.backend, &mut runners)?;
        runners[block.backend].open.meter.expect(share * (block.passes * block.burst) as f64);
        let (runner, began) = (&mut runners[block.backend], Instant::now());
        if block.checks > 0 {
            (0..block.checks).try_for_each(|_| runner.validate())?;
            runner.load_timed_data()?;
        }
        let started = Instant::now();
        let (lead_in_each, times) = runner.run(block)?;
        let running = started.elapsed();
        let gathered = control.gather_bytes(bytemuck::cast_slice(&times))?;
        let Some((pacer, gathered)) = pacer.as_mut().zip(gathered) else { continue };
        let decode =
            |bytes: &Vec<u8>| bytes.as_chunks().0.iter().map(|&time| u64::from_ne_bytes(time)).collect();
        let times_by_rank: Vec<Vec<u64>> = gathered.iter().map(decode).collect();
        pacer.checked(block, started - began);
        pacer.warmed(block, running, lead_in_each);
        pacer.finished(block, running, std::mem::replace(&mut last_ended, Instant::now()).elapsed());
        monitor.show_remaining(pacer.remaining());

        let own = &mut totals[block.backend];
        own.whole.add(&times_by_rank, block);
        own.whole.add_launches(runner.open.backend.launch_time(), block);
        pacer.reached(block, own.whole.precision_percent());
        let Length::Duration { interval, .. } = method.length else { continue };
        if block.passes == 0 {
            // The first interval begins when the warm-up is over.
            own.interval.1 = Instant::now();
        }
        own.interval.0.add(&times_by_rank, block);
        if own.interval.1.elapsed() >= interval {
            own.end_interval(experiment, monitor)?;
            let so_far = totals.iter().filter_map(|each| each.so_far(experiment));
            session.record(|report| report.unfinished = so_far.collect())?;
            monitor.listener.iter().try_for_each(|listener| listener.progressed(session))?;
        }
    }
    runners.iter_mut().for_each(|runner| runner.open.end_counting());
    totals.iter_mut().try_for_each(|each| each.end_interval(experiment, monitor))?;

    for (index, runner) in runners.iter_mut().enumerate() {
        take_turn(index)?;
        runner.validate()?;
    }
    // A result counts only once every rank has found its own data right.
    let observed =
        control.gather(runners.iter_mut().map(Runner::observations).collect::<Result<Vec<_>>>()?)?;
    let errors = match method.tolerance {
        Some(_) => control.gather(Vec::from_iter(runners.iter().map(Runner::largest_error)))?,
        None => None,
    };
    control.broadcast(is_rank_0.then_some(()))?;
    let validated = runners.into_iter().map(Runner::release).collect::<Result<Vec<_>>>()?;

    let host_of = |rank: usize| session.read(|report| report.ranks[rank].host.clone()).unwrap_or_default();
    let finish = |(index, totals): (usize, &Totals)| {
        let mut result = CaseResult { validated: validated[index], ..totals.so_far(experiment)? };
        let (losses, warnings): (Vec<_>, Vec<_>) =
            observed.iter().flatten().map(|of_rank| of_rank[index].clone()).unzip();
        result.largest_error =
            result.tolerance.and(errors.iter().flatten().map(|of_rank| of_rank[index]).reduce(f64::max));
        if let Some(tolerance) = result.tolerance.filter(|_| result.largest_error > Some(0.0)) {
            result.warnings.push(lossy_warning(&experiment.whole_collectives(), tolerance));
        }
        let causes = disturbance::causes(&losses, host_of);
        result.disturbed = !causes.is_empty();
        let all = causes
            .into_iter()
            .chain(result.warnings)
            .chain(warnings.into_iter().flatten().map(Warning::from));
        result.warnings = all.unique_by(Warning::topic).collect();
        Some(result)
    };
    Ok(totals.iter().enumerate().filter_map(finish).collect())
}

/// What rank 0 keeps of one backend's blocks.
struct Totals<'a> {
    blank: CaseResult,
    whole: Tally<'a>,
    /// In a soak run, the times since the last line, and when that was.
    interval: (Tally<'a>, Instant),
    timeline: Timeline,
}

impl Totals<'_> {
    fn result(&self, experiment: &impl Experiment, tally: &Tally) -> Option<CaseResult> {
        (tally.iterations() > 0).then(|| {
            let mut result = CaseResult { finished_unix_ms: Some(unix_ms()), ..self.blank.clone() };
            tally.fill(&mut result);
            experiment.summarise(tally, &mut result);
            result
        })
    }

    fn so_far(&self, experiment: &impl Experiment) -> Option<CaseResult> {
        let mut result = self.result(experiment, &self.whole)?;
        self.timeline.fill(&mut result);
        Some(result)
    }

    fn end_interval(&mut self, experiment: &impl Experiment, monitor: &mut Monitor) -> Result<()> {
        let (ended, began) = std::mem::replace(&mut self.interval, (self.whole.emptied(), Instant::now()));
        let Some(result) = self.result(experiment, &ended) else { return Ok(()) };
        self.timeline.add(unix_ms() - began.elapsed().as_secs_f64() * 1e3, &result);
        monitor.interval(&result)
    }
}
