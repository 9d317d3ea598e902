//! One rank's life inside a job: open the backends, check the plan, measure each case, save.

mod backends;
mod case;
mod memory;
mod monitor;

pub use backends::{Open, with_backends};
pub use memory::{Need, check_memory};
pub use monitor::Monitor;

use crate::experiment::spec::{Plan, PlannedCase};
use crate::job::Session;
use crate::measure::harness_cost_us;
use crate::model::{Case, CaseResult, Error, Result, Skipped};

/// Measures every case of the plan on every backend that can run it. `finished` is called on
/// rank 0 with each result, once it is saved.
pub fn run_plan(
    session: &Session,
    plan: &Plan,
    backends: &mut [Open],
    monitor: &mut Monitor,
    mut finished: impl FnMut(&CaseResult) -> Result<()>,
) -> Result<()> {
    let runnable = sort_out(session, plan, backends)?;
    let needs = runnable.iter().map(|(planned, takers)| {
        let takers = takers.iter().map(|&index| &backends[index]);
        Need::of(session, &planned.case, &plan.method, takers)
    });
    let needs: Vec<Need> = needs.collect();
    check_memory(session, backends, &needs)?;
    if session.place.rank == 0 {
        let cost = harness_cost_us()?;
        session.record(|report| report.harness_cost_us = Some(cost))?;
    }
    for (index, (planned, takers)) in runnable.iter().enumerate() {
        monitor.begin_case(index, runnable.len(), &planned.case);
        let takers = backends.iter_mut().enumerate().filter(|(index, _)| takers.contains(index));
        let results = case::measure(session, plan, planned, takers.map(|(_, open)| open).collect(), monitor);
        monitor.clear();
        let results = results?;
        session.record(|report| {
            report.unfinished.clear();
            report.results.extend_from_slice(&results);
        })?;
        results.iter().try_for_each(&mut finished)?;
    }
    Ok(())
}

/// Records what is skipped, and returns the other cases with the backends that take them.
fn sort_out<'a>(
    session: &Session,
    plan: &'a Plan,
    backends: &[Open],
) -> Result<Vec<(&'a PlannedCase, Vec<usize>)>> {
    let reasons = |planned: &PlannedCase| {
        let reason = |open: &Open| open.declines(&planned.case).filter(|_| plan.method.communicates());
        backends.iter().map(reason).collect::<Vec<_>>()
    };
    // Rank 0 decides, so that ranks with unlike libraries cannot fall out of step.
    let is_leader = session.place.rank == 0;
    let reasons: Vec<Vec<Option<String>>> =
        session.control.broadcast(is_leader.then(|| plan.cases.iter().map(reasons).collect()))?;
    let (mut runnable, mut skips) = (Vec::new(), Vec::new());
    for (planned, reasons) in plan.cases.iter().zip(reasons) {
        let takers: Vec<usize> = (0..backends.len()).filter(|&index| reasons[index].is_none()).collect();
        let declined = backends.iter().zip(reasons).filter_map(|(open, reason)| Some((open, reason?)));
        skips.extend(declined.map(|(open, reason)| skipped(open, &planned.case, reason)));
        runnable.extend((!takers.is_empty()).then_some((planned, takers)));
    }
    let nothing_ran = skips.first().filter(|_| runnable.is_empty()).map(|skip| {
        Error::failure(format!("no case can run: {} {}: {}", skip.backend, skip.collective, skip.reason))
    });
    if !skips.is_empty() {
        session.record(|report| report.skipped = skips)?;
    }
    nothing_ran.map_or(Ok(runnable), Err)
}

fn skipped(open: &Open, case: &Case, reason: String) -> Skipped {
    let has_data = case.collective.has_data();
    Skipped {
        backend: open.info.name.clone(),
        collective: case.collective.to_string(),
        dtype: has_data.then_some(case.dtype),
        op: case.reduction(),
        placement: has_data.then_some(case.placement),
        bytes: Some(case.bytes()),
        reason,
    }
}
