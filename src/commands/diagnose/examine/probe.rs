//! The measurements of `diagnose`, each as a program.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Options;
use super::hosts::Inspector;
use crate::commands::diagnose::search::Pair;
use crate::job::Session;
use crate::measure::validate::{TimedData, Validator};
use crate::measure::{Need, OpenBackend};
use crate::model::Lane::{Main, Side};
use crate::model::{
    Case, ClockKind, Collective, Kernel, OperationId, Pattern, Phase, Placement, Program, Result, Step,
};

const TINY_BYTES: u64 = 8;

/// All ranks make the calls of every probe; a rank that it does not name has nothing to do in them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Probe {
    /// Timed at the source.
    RoundTrip(Vec<Pair>),
    /// Timed at the destination.
    Transfer(Vec<Pair>),
    /// Likewise, but not validated, and with all pairs starting together.
    Stream {
        pairs: Vec<Pair>,
        passes: usize,
    },
    AllReduce,
    Matmul(Vec<usize>),
    /// Between two ranks, or else among all.
    Arrival(Option<Pair>),
}

impl Probe {
    fn passes(&self) -> usize {
        match self {
            Self::RoundTrip(_) => 30,
            Self::Transfer(_) | Self::AllReduce => 5,
            Self::Stream { passes, .. } => *passes,
            Self::Matmul(_) => 10,
            Self::Arrival(_) => 21,
        }
    }

    fn name(&self) -> &'static str {
        match self {
            Self::RoundTrip(_) => "latency",
            Self::Transfer(_) => "bandwidth",
            Self::Stream { .. } => "stream",
            Self::AllReduce => "all_reduce",
            Self::Matmul(_) => "matmul",
            Self::Arrival(_) => "lateness",
        }
    }
}

/// What one rank measured in one probe.
#[derive(Serialize, Deserialize)]
pub struct Reading {
    /// Between each two marks, pass after pass.
    pub nanoseconds: Vec<u64>,
    /// Of its whole host, if it sent a transfer to another.
    pub retransmissions: Option<u64>,
}

pub struct Prober<'a> {
    pub session: &'a Session,
    pub options: &'a Options,
    pub open: &'a mut OpenBackend,
    pub inspector: Inspector,
    /// The backend uses TCP even where there is an RDMA adapter.
    pub sockets_only: bool,
    /// What the backend has said about this rank's measurements.
    pub warnings: BTreeSet<String>,
}

impl Prober<'_> {
    fn between(&self, collective: Collective, pairs: &[Pair], bytes: u64) -> Case {
        let case = Case::new(collective, self.session.place.world_size, 0).with_bytes(bytes);
        Case { pattern: Pattern::Pairs(pairs.into()), ..case }
    }

    /// Out of place, so that the sums never grow.
    fn among_all(&self, bytes: u64) -> Case {
        let case = Case::new(Collective::AllReduce, self.session.place.world_size, 0);
        Case { placement: Placement::Out, ..case.with_bytes(bytes) }
    }

    /// Why the backend cannot take the measurements.
    pub fn obstacle(&self) -> Option<String> {
        let pair = |collective| self.between(collective, &[(0, 1)], self.options.size);
        [pair(Collective::PingPong), pair(Collective::SendRecv), self.among_all(self.options.size)]
            .iter()
            .find_map(|case| {
                Some(format!("{} cannot run {case}: {}", self.open.kind, self.open.declines(case)?))
            })
    }

    pub fn need(&self) -> Need {
        let cases = [
            self.between(Collective::SendRecv, &[(0, 1), (1, 0)], self.options.size),
            self.among_all(self.options.size),
        ];
        let [pair, all] = cases.map(|case| case.share_bytes() + self.open.backend.scratch_bytes(&case));
        let message = pair.max(all);
        let mut need = Need { purpose: "diagnose".to_owned(), ..Need::default() };
        need.add(self.open.info.device, message.max(self.options.matmul().bytes()));
        need
    }

    fn retransmissions(&self, probe: &Probe) -> Option<u64> {
        let Probe::Transfer(pairs) = probe else { return None };
        let (rank, hosts) = (self.session.place.rank, &self.session.host_of_rank);
        pairs.iter().find(|&&(from, to)| from == rank && hosts[from] != hosts[to])?;
        self.inspector.host.retransmissions(!self.sockets_only)
    }

    pub fn measure(&mut self, probe: &Probe) -> Result<Reading> {
        let before = self.retransmissions(probe);
        let stage = Some(format!("{} {} probe", self.open.kind, probe.name()));
        self.session.progress.enter(Phase::Prepare, stage.clone());
        let program = self.program(probe)?;
        self.session.progress.enter(Phase::Measure, stage);
        let marks = self.open.backend.execute(&program, probe.passes())?;
        self.warnings.extend(self.open.backend.take_warnings()?);
        self.open.backend.release()?;
        // An odd mark at the start of a pass only forks the lanes.
        let spans = marks.chunks(program.marks()).flat_map(|pass| pass.as_rchunks().1);
        Ok(Reading {
            nanoseconds: spans.map(|&[start, end]| end.saturating_sub(start)).collect(),
            retransmissions: self
                .retransmissions(probe)
                .zip(before)
                .map(|(after, before)| after.saturating_sub(before)),
        })
    }

    fn program(&mut self, probe: &Probe) -> Result<Program> {
        let rank = self.session.place.rank;
        let mut program = Program::default();
        // A stream would time its waits for the host, unless the steps are queued behind a barrier's
        // gate. An untimed call must follow it, as a slow link lets its two ends leave at different times.
        let on_stream = self.open.info.clock == ClockKind::CudaEvent;
        if on_stream && !matches!(probe, Probe::Matmul(_)) {
            program.push(Main, Step::Align);
        }
        match probe {
            Probe::RoundTrip(pairs) => {
                let operation = self.checked(&self.between(Collective::PingPong, pairs, TINY_BYTES))?;
                if on_stream {
                    program.push(Main, Step::Call { operation });
                }
                timed(&mut program, &[Step::Call { operation }]);
            }
            Probe::Transfer(pairs) | Probe::Stream { pairs, .. } => {
                // The receiver asks for each message, so no byte can be on its way before the start mark.
                let back: Vec<Pair> = pairs.iter().map(|&(from, to)| (to, from)).collect();
                let request = self.prepared(&self.between(Collective::SendRecv, &back, TINY_BYTES))?;
                let message = self.between(Collective::SendRecv, pairs, self.options.size);
                let message = match probe {
                    Probe::Transfer(_) => self.checked(&message)?,
                    // These paths have been validated, and a watch must spend its time between the marks.
                    _ => self.touched(&message)?,
                };
                let calls = [request, message].map(|operation| Step::Call { operation });
                // On a stream the request is the untimed call, and the start mark follows it at once.
                let (untimed, calls) = calls.split_at(on_stream.into());
                for &call in untimed {
                    program.push(Main, call);
                }
                timed(&mut program, calls);
            }
            Probe::AllReduce => {
                let meeting = self.prepared(&self.among_all(TINY_BYTES))?;
                let operation = self.checked(&self.among_all(self.options.size))?;
                program.push(Main, Step::Call { operation: meeting });
                timed(&mut program, &[Step::Call { operation }]);
            }
            Probe::Matmul(ranks) => {
                let matmul = self.open.backend.prepare_kernel(&Kernel::Matmul(self.options.matmul()))?;
                // Setting up is work too, and must be over everywhere before a rank is timed alone.
                self.session.control.all_gather(())?;
                if !ranks.contains(&rank) {
                    timed(&mut program, &[]);
                    return Ok(program);
                }
                // On a CPU the side lane is a new thread each time, so a test alone does not inherit
                // the survey's stack and work space, whose placement can sway the rate.
                let fork = program.mark(Main);
                program.push(Side, Step::Await { slot: fork });
                program.mark(Side);
                program.push(Side, Step::Compute { kernel: matmul, count: 1 });
                let end = program.mark(Side);
                program.push(Main, Step::Await { slot: end });
            }
            Probe::Arrival(pair) => {
                let case = match *pair {
                    Some((a, b)) => self.between(Collective::SendRecv, &[(a, b), (b, a)], TINY_BYTES),
                    None => self.among_all(TINY_BYTES),
                };
                let meet = Step::Call { operation: self.checked(&case)? };
                program.push(Main, meet);
                timed(&mut program, &[meet]);
                let takes_part = pair.is_none_or(|(a, b)| rank == a || rank == b);
                if let Some(delay) =
                    self.options.inject_delay.filter(|delay| delay.rank == rank && takes_part)
                {
                    program.push(Main, Step::Delay { nanoseconds: delay.duration.as_nanos() as u64 });
                }
                timed(&mut program, &[meet]);
            }
        }
        Ok(program)
    }

    fn prepared(&mut self, case: &Case) -> Result<OperationId> {
        Ok(self.open.backend.prepare(case, &TimedData::new(case, 1).tile)?.operation)
    }

    /// Fills the input, and waits until every rank has, so that all pairs start together.
    fn touched(&mut self, case: &Case) -> Result<OperationId> {
        let (operation, mut program) = (self.prepared(case)?, Program::default());
        program.push(Main, Step::Refill { operation, every: 1 });
        self.open.backend.execute(&program, 1)?;
        self.session.control.all_gather(()).map(|_| operation)
    }

    /// Validating also warms the path up and lines the ranks up.
    fn checked(&mut self, case: &Case) -> Result<OperationId> {
        let operation = self.prepared(case)?;
        let (world_rank, progress) = (self.session.place.rank, &*self.session.progress);
        Validator { case, operation, world_rank, progress }.validate(&mut *self.open.backend, 0)?;
        Ok(operation)
    }
}

fn timed(program: &mut Program, steps: &[Step]) {
    program.mark(Main);
    steps.iter().for_each(|&step| program.push(Main, step));
    program.mark(Main);
}
