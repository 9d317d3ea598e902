//! The real cluster, as rank 0 sees it, and the other ranks' side of that.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::probe::{Probe, Prober, Reading};
use crate::commands::diagnose::search::{Arrival, Cluster, Pair, Transfer};
use crate::model::{HostFacts, Result, median};
use crate::sys::process::unix_ms;

#[derive(Serialize, Deserialize)]
enum Order {
    Measure(Probe),
    Inspect,
    RecordPath,
    Finish,
}

/// Does as rank 0 says, until it has finished.
pub fn follow(mut prober: Prober) -> Result<()> {
    let control = &prober.session.control;
    loop {
        match control.broadcast(None)? {
            Order::Measure(probe) => drop(control.gather(prober.measure(&probe)?)?),
            Order::Inspect => drop(control.gather(prober.inspector.read(prober.session))?),
            Order::RecordPath => prober.open.record_path(prober.session)?,
            Order::Finish => return control.gather(prober.warnings).map(drop),
        }
    }
}

pub struct Leader<'a> {
    prober: Prober<'a>,
    started: (Instant, f64),
}

/// A clock that is too coarse must not make a rate infinite.
fn microseconds(reading: &Reading) -> Vec<f64> {
    reading.nanoseconds.iter().map(|&nanoseconds| nanoseconds.max(1) as f64 / 1e3).collect()
}

impl<'a> Leader<'a> {
    pub fn new(prober: Prober<'a>) -> Self {
        Self { prober, started: (Instant::now(), unix_ms()) }
    }

    /// What each rank reads about its host.
    pub fn inspect(&mut self) -> Result<Vec<HostFacts>> {
        let session = self.prober.session;
        session.control.broadcast(Some(Order::Inspect))?;
        Ok(session.control.gather(self.prober.inspector.read(session))?.unwrap_or_default())
    }

    pub fn record_path(&mut self) -> Result<()> {
        self.prober.session.control.broadcast(Some(Order::RecordPath))?;
        self.prober.open.record_path(self.prober.session)
    }

    /// Lets the other ranks go, and returns the warnings of every rank's backend.
    pub fn finish(self) -> Result<Vec<String>> {
        let control = &self.prober.session.control;
        control.broadcast(Some(Order::Finish))?;
        let all = control.gather(self.prober.warnings)?.into_iter().flatten().flatten();
        Ok(std::collections::BTreeSet::from_iter(all).into_iter().collect())
    }

    /// By world rank.
    fn ask(&mut self, probe: Probe) -> Result<Vec<Reading>> {
        let control = &self.prober.session.control;
        control.broadcast(Some(Order::Measure(probe.clone())))?;
        Ok(control.gather(self.prober.measure(&probe)?)?.unwrap_or_default())
    }

    /// Other work can only add to a time, so the shortest is the most repeatable.
    fn best(&mut self, probe: Probe, ranks: impl Iterator<Item = usize>) -> Result<Vec<f64>> {
        let readings = self.ask(probe)?;
        Ok(ranks
            .map(|rank| microseconds(&readings[rank]).into_iter().fold(f64::INFINITY, f64::min))
            .collect())
    }
}

impl Cluster for Leader<'_> {
    fn latency_us(&mut self, pairs: &[Pair]) -> Result<Vec<f64>> {
        let round_trips = self.best(Probe::RoundTrip(pairs.to_vec()), pairs.iter().map(|&(from, _)| from))?;
        Ok(round_trips.into_iter().map(|us| us / 2.0).collect())
    }

    fn transfers(&mut self, pairs: &[Pair]) -> Result<Vec<Transfer>> {
        let readings = self.ask(Probe::Transfer(pairs.to_vec()))?;
        Ok(pairs
            .iter()
            .map(|&(from, to)| Transfer::of(microseconds(&readings[to]), readings[from].retransmissions))
            .collect())
    }

    fn streams(&mut self, pairs: &[Pair], passes: usize) -> Result<Vec<Transfer>> {
        let readings = self.ask(Probe::Stream { pairs: pairs.to_vec(), passes })?;
        Ok(pairs.iter().map(|&(_, to)| Transfer::of(microseconds(&readings[to]), None)).collect())
    }

    fn all_reduce_us(&mut self) -> Result<f64> {
        let by_rank = self.ask(Probe::AllReduce)?.iter().map(microseconds).collect::<Vec<_>>();
        let slowest = |pass: usize| by_rank.iter().map(|times| times[pass]).fold(0.0, f64::max);
        Ok(median((0..by_rank[0].len()).map(slowest)).unwrap_or(f64::NAN))
    }

    fn unix_ms(&mut self) -> f64 {
        self.started.1 + self.started.0.elapsed().as_secs_f64() * 1e3
    }

    fn matmul_us(&mut self, ranks: &[usize]) -> Result<Vec<f64>> {
        self.best(Probe::Matmul(ranks.to_vec()), ranks.iter().copied())
    }

    fn arrivals(&mut self, ranks: &[usize]) -> Result<Vec<Vec<Arrival>>> {
        let readings = self.ask(Probe::Arrival(<[usize; 2]>::try_from(ranks).ok().map(Pair::from)))?;
        let arrival = |&[settled_us, inside_us]: &[f64; 2]| Arrival { settled_us, inside_us };
        Ok(ranks
            .iter()
            .map(|&rank| microseconds(&readings[rank]).as_chunks().0.iter().map(arrival).collect())
            .collect())
    }
}
