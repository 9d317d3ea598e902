//! One rank's part in `diagnose`. Rank 0 leads the inquiry, and tells the others what to measure.

mod probe;

use std::collections::BTreeSet;

use crate::job::Session;
use crate::measure::Delay;
use crate::measure::{OpenBackend, check_memory};
use crate::model::{Error, Matmul, MatmulType, Result};
use crate::results::analysis::stragglers::{self, Arrival, Cluster, Pair, Setup};
use probe::{Probe, Prober};

/// What `diagnose` adds to the spec.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Options {
    /// The bytes of the message that bandwidths come from.
    pub size: u64,
    pub mm_dim: usize,
    pub inject_delay: Option<Delay>,
    pub rounds: usize,
    pub link_factor: f64,
    pub matmul_factor: f64,
}

impl Options {
    fn matmul(&self) -> Matmul {
        Matmul::square(self.mm_dim, MatmulType::Float32)
    }
}

/// Returns, on rank 0, whether a suspect was found.
pub fn run(session: &Session, options: &Options, open: &mut OpenBackend) -> Result<bool> {
    let mut prober = Prober { session, options, open, warnings: BTreeSet::new() };
    if let Some(reason) = session.control.all_gather(prober.obstacle())?.into_iter().flatten().next() {
        return Err(Error::failure(format!("{reason}; choose another --backend")));
    }
    let need = prober.need();
    check_memory(session, std::slice::from_mut(prober.open), &[need])?;
    if session.place.rank > 0 {
        while let Some(probe) = session.control.broadcast::<Option<Probe>>(None)? {
            session.control.gather(prober.measure(&probe)?)?;
        }
        session.control.gather(prober.warnings)?;
        return Ok(false);
    }

    let host_names = session
        .read(|report| report.ranks.iter().map(|rank| rank.host.clone()).collect())
        .unwrap_or_default();
    let setup = Setup {
        host_of_rank: session.host_of_rank.clone(),
        host_names,
        crowded: session.any_crowded,
        message_bytes: options.size,
        matmul_flops: options.matmul().flops(),
        most_rounds: options.rounds,
        link_factor: options.link_factor,
        matmul_factor: options.matmul_factor,
    };
    let mut leader = Leader(prober);
    let mut survey = stragglers::survey(&setup, &mut leader)?;
    session.record(|report| report.diagnosis = Some(survey.clone()))?;
    let findings = stragglers::investigate(&setup, &survey, &mut leader)?;
    session.control.broadcast(Some(None::<Probe>))?;
    let warnings: BTreeSet<String> =
        session.control.gather(leader.0.warnings)?.into_iter().flatten().flatten().collect();

    let found = !findings.suspects.is_empty();
    survey.cleared = findings.cleared;
    session.record(|report| {
        report.diagnosis = Some(survey);
        report.suspects = findings.suspects;
        report.warnings.extend(findings.warnings.into_iter().chain(warnings));
    })?;
    Ok(found)
}

/// The real cluster, as rank 0 sees it.
struct Leader<'a>(Prober<'a>);

impl Leader<'_> {
    /// The microseconds that each of `ranks` measured.
    fn ask(&mut self, probe: Probe, ranks: impl Iterator<Item = usize>) -> Result<Vec<Vec<f64>>> {
        let control = &self.0.session.control;
        control.broadcast(Some(Some(probe.clone())))?;
        let mut times = control.gather(self.0.measure(&probe)?)?.unwrap_or_default();
        // A clock that is too coarse must not make a rate infinite.
        let microseconds = |nanoseconds: u64| nanoseconds.max(1) as f64 / 1e3;
        Ok(ranks.map(|rank| times[rank].drain(..).map(microseconds).collect()).collect())
    }

    /// Other work can only add to a time, so the shortest is the most repeatable.
    fn best(&mut self, probe: Probe, ranks: impl Iterator<Item = usize>) -> Result<Vec<f64>> {
        let shortest = |times: Vec<f64>| times.into_iter().fold(f64::INFINITY, f64::min);
        Ok(self.ask(probe, ranks)?.into_iter().map(shortest).collect())
    }
}

impl Cluster for Leader<'_> {
    fn latency_us(&mut self, pairs: &[Pair]) -> Result<Vec<f64>> {
        let round_trips = self.best(Probe::RoundTrip(pairs.to_vec()), pairs.iter().map(|&(from, _)| from))?;
        Ok(round_trips.into_iter().map(|us| us / 2.0).collect())
    }

    fn transfer_us(&mut self, pairs: &[Pair]) -> Result<Vec<f64>> {
        self.best(Probe::Transfer(pairs.to_vec()), pairs.iter().map(|&(_, to)| to))
    }

    fn matmul_us(&mut self, ranks: &[usize]) -> Result<Vec<f64>> {
        self.best(Probe::Matmul(ranks.to_vec()), ranks.iter().copied())
    }

    fn arrivals(&mut self, ranks: &[usize]) -> Result<Vec<Vec<Arrival>>> {
        let pair = <[usize; 2]>::try_from(ranks).ok().map(Pair::from);
        let times = self.ask(Probe::Arrival(pair), ranks.iter().copied())?;
        let arrival = |&[settled_us, inside_us]: &[f64; 2]| Arrival { settled_us, inside_us };
        Ok(times.iter().map(|times| times.as_chunks().0.iter().map(arrival).collect()).collect())
    }
}
