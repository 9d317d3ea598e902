//! Schedules carried out through shared memory.
//!
//! A message crosses in pieces through its pair's ring, and the receiver reduces or copies each
//! piece straight from there. A long one may instead be read from the sender's buffer.

mod direct;
mod route_trial;
mod routes;
mod store_trial;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use direct::Direct;
use routes::{Peer, Routes, Stage};

use super::{Copies, Transport};
use crate::backend::Context;
use crate::backend::native::schedule::{Chooser, Round, Schedule, ScheduleKind};
use crate::job::control::Control;
use crate::model::{Case, Collective, Error, Pages, Progress, Result};
use crate::sys::buffer::HostBuffer;
use crate::sys::cache::last_level_cache_bytes;
use crate::sys::shared::Geometry;

/// A rank's rings to all its peers may take this much memory.
const RING_BUDGET_BYTES: usize = 8 << 20;
const SLOTS: usize = 8;
const LEAST_PIECE_BYTES: usize = 2 << 10;
/// A piece of this size is still in the nearest caches when it is written again.
const PIECE_BYTES: usize = 32 << 10;
/// Ranks that share cores need fewer turns on them if the rings hold more.
const CROWDED_PIECE_BYTES: usize = 128 << 10;

/// After this many idle polls, a rank that has a core of its own starts to yield it.
const SPINS: u32 = 1 << 14;
/// After this many yields, a waiting rank naps between polls, leaving the core to matmuls.
const YIELDS: u32 = 1 << 12;
const NAP: Duration = Duration::from_micros(50);

pub struct SharedMemory {
    rank: usize,
    routes: Routes,
    /// The senders and receivers whose stores have been tried since the last release.
    tried: HashSet<(usize, usize)>,
    runs_trials: bool,
    rewrites_inputs: bool,
    control: Arc<Control>,
    /// It aligns the ranks in a trial.
    barrier: Arc<Schedule>,
    /// The stage of each send and each receive of the round.
    sends: Vec<Stage>,
    receives: Vec<Stage>,
    sweep: u64,
    spins: u32,
    progress: Arc<Progress>,
}

impl SharedMemory {
    /// All ranks call this together, on one host.
    pub fn connect(context: &Context) -> Result<Self> {
        let Context { place, control, progress, crowded, tuning, .. } = context;
        let ranks = place.world_size;
        let share = RING_BUDGET_BYTES / SLOTS / ranks.next_power_of_two();
        let is_any_crowded = control.all_gather(*crowded)?.contains(&true);
        let slot_bytes =
            share.clamp(LEAST_PIECE_BYTES, if is_any_crowded { CROWDED_PIECE_BYTES } else { PIECE_BYTES });
        let geometry = Geometry { ranks, slots: SLOTS, slot_bytes };
        let created = (place.rank == 0).then(|| geometry.create()).transpose().map_err(suggest_tcp)?;
        let rings = control.broadcast(created.as_ref().map(|(_, rings)| rings.clone()))?;
        let ends = rings.ends(place.rank).map_err(suggest_tcp)?;
        // The file stays open until every rank has found it.
        control.all_gather(())?;
        let peer =
            |ring| Peer { ring, is_far: false, sent: Stage::Done, send_stalled: 0, receive_stalled: 0 };
        let direct = Direct::connect(control, place.rank, tuning.shared_buffers)?;
        let routes = Routes {
            peers: ends.into_iter().map(peer).collect(),
            direct,
            slot_bytes,
            // Both ends of a message must choose the same route for it.
            cache_bytes: control.broadcast((place.rank == 0).then(last_level_cache_bytes))?,
        };
        let spins = if *crowded { 0 } else { SPINS };
        Ok(Self {
            rank: place.rank,
            tried: HashSet::new(),
            // Ranks that share cores would only time each other's turns.
            runs_trials: !is_any_crowded,
            rewrites_inputs: tuning.rewrites_inputs,
            control: Arc::clone(control),
            barrier: Chooser::Forced(ScheduleKind::Dissemination)
                .schedule(&Case::new(Collective::Barrier, ranks, 0), place.rank)?
                .into(),
            routes,
            sends: Vec::new(),
            receives: Vec::new(),
            sweep: 0,
            spins,
            progress: Arc::clone(progress),
        })
    }

    /// How long messages are read in place.
    pub fn single_copy(&self) -> &'static str {
        self.routes.direct.name()
    }

    #[inline]
    fn wait(&self, idle_polls: u32) -> Result<()> {
        if idle_polls < self.spins {
            std::hint::spin_loop();
        } else if self.progress.is_cancelled() {
            return Err(Error::failure("stopped because the job has failed"));
        } else if idle_polls < self.spins + YIELDS {
            std::thread::yield_now();
        } else {
            std::thread::sleep(NAP);
        }
        Ok(())
    }
}

impl Transport for SharedMemory {
    fn prepare(&mut self, schedule: &mut Schedule, pages: Pages) -> Result<HostBuffer> {
        self.sends.reserve(schedule.sends.len());
        self.receives.reserve(schedule.receives.len());
        let mut buffer = self.routes.direct.allocate(schedule.bytes, pages)?;
        let mut tried = None;
        if self.runs_trials {
            self.try_both_stores(schedule)?;
            tried = self.try_both_routes(schedule, &mut buffer)?;
        }
        schedule.read_in_place =
            tried.unwrap_or_else(|| self.routes.usually_read(schedule, self.rewrites_inputs));
        Ok(buffer)
    }

    fn release(&mut self, buffer: HostBuffer) {
        self.tried.clear();
        self.routes.direct.release(buffer);
    }

    #[inline]
    fn exchange(&mut self, schedule: &Schedule, round: Round, memory: &mut [u8]) -> Result<()> {
        let first = |bytes| Stage::first(schedule.read_in_place.contains(&bytes));
        self.sends.clear();
        self.sends.extend(round.sends.iter().map(|send| first(send.range.len())));
        self.receives.clear();
        self.receives.extend(round.receives.iter().map(|receive| first(receive.range.len())));
        let (mut copies, mut idle_polls) = (Copies::new(round, self.routes.streams(schedule)), 0u32);
        loop {
            self.sweep += 1;
            let (routes, sweep, mut moved, mut finished) = (&mut self.routes, self.sweep, false, true);
            for (send, stage) in round.sends.iter().zip(&mut self.sends) {
                if *stage != Stage::Done && routes.peers[send.peer].send_stalled != sweep {
                    let before = std::mem::replace(stage, routes.send(schedule, send, *stage, round, memory));
                    moved |= before != *stage;
                    if *stage != Stage::Done {
                        (routes.peers[send.peer].send_stalled, finished) = (sweep, false);
                    }
                }
            }
            // A local copy keeps pace with the sends, so that an input which both read is fetched once.
            moved |= copies.advance(memory, routes.slot_bytes.max(PIECE_BYTES));
            for (receive, stage) in round.receives.iter().zip(&mut self.receives) {
                if *stage != Stage::Done && routes.peers[receive.peer].receive_stalled != sweep {
                    let before = std::mem::replace(stage, routes.receive(schedule, receive, *stage, memory)?);
                    moved |= before != *stage;
                    if *stage != Stage::Done {
                        (routes.peers[receive.peer].receive_stalled, finished) = (sweep, false);
                    }
                }
            }
            if finished {
                while copies.advance(memory, usize::MAX) {}
                return Ok(());
            } else if moved {
                self.progress.tick();
                idle_polls = 0;
            } else {
                self.wait(idle_polls)?;
                idle_polls = idle_polls.saturating_add(1);
            }
        }
    }
}

/// Adds the remedy to a failure to share memory.
pub fn suggest_tcp(error: Error) -> Error {
    Error::failure(format!("{error}. Otherwise use --backend tcp"))
}
