//! Schedules carried out through shared memory.
//!
//! A message crosses in pieces through its pair's ring, and the receiver reduces or copies each
//! piece straight from there. A long one may instead be read from the sender's buffer, but only if
//! the receiver cannot have it in its own cache from the last iteration.

mod direct;

use std::sync::Arc;
use std::time::Duration;

use super::Transport;
use crate::backend::Context;
use crate::backend::native::schedule::{Receive, Round, Schedule};
use crate::backend::native::shm::suggest_tcp;
use crate::model::{Error, Pages, Part, Progress, Result};
use crate::sys::buffer::HostBuffer;
use crate::sys::cache::{copy_past_cache, last_level_cache_bytes};
use crate::sys::shared::{Geometry, RingEnd, SharedSlots};
use direct::Direct;

/// A rank's rings to all its peers may take this much memory.
const RING_BUDGET_BYTES: usize = 8 << 20;
const SLOTS: usize = 8;
const PIECE_BYTES: std::ops::RangeInclusive<usize> = 2 << 10..=128 << 10;
/// A message this long starts with an offer that says where to read it, or that pieces follow.
const LONG_BYTES: usize = 128 << 10;
/// Below this the ring is faster than the kernel, for data that is still in the sender's cache.
const KERNEL_COPY_BYTES: usize = 512 << 10;

/// After this many idle polls, a rank that has a core of its own starts to yield it.
const SPINS: u32 = 1 << 14;
/// After this many yields, a waiting rank naps between polls, leaving the core to matmuls.
const YIELDS: u32 = 1 << 12;
const NAP: Duration = Duration::from_micros(50);

/// How far a message has come.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    /// The message is long, and its offer is still to cross.
    Unannounced,
    /// The receiver is to read it, and the sender waits for that.
    Offered,
    Moved(usize),
    Done,
}

impl Stage {
    fn first(bytes: usize) -> Self {
        if bytes >= LONG_BYTES { Self::Unannounced } else { Self::Moved(0) }
    }

    fn after(moved: usize, bytes: usize) -> Self {
        if moved == bytes { Self::Done } else { Self::Moved(moved) }
    }
}

struct Peer {
    ring: RingEnd<SharedSlots>,
    /// The stage of the latest send, which a swap may not overtake.
    sent: Stage,
    /// The last sweeps that left a send or a receive unfinished. Later ones wait behind it.
    send_stalled: u64,
    receive_stalled: u64,
}

pub struct SharedMemory {
    routes: Routes,
    /// The stage of each send and each receive of the round.
    sends: Vec<Stage>,
    receives: Vec<Stage>,
    sweep: u64,
    spins: u32,
    progress: Arc<Progress>,
}

/// The ways to each peer: its ring, and direct reads of its buffers.
struct Routes {
    peers: Vec<Peer>,
    direct: Direct,
    piece_bytes: usize,
    cache_bytes: usize,
    rewrites_inputs: bool,
}

impl SharedMemory {
    /// All ranks call this together, on one host.
    pub fn connect(context: &Context) -> Result<Self> {
        let Context { place, control, progress, crowded, tuning, .. } = context;
        let ranks = place.world_size;
        let share = RING_BUDGET_BYTES / SLOTS / ranks.next_power_of_two();
        let piece_bytes = share.clamp(*PIECE_BYTES.start(), *PIECE_BYTES.end());
        let geometry = Geometry { ranks, slots: SLOTS, slot_bytes: piece_bytes };
        let created = (place.rank == 0).then(|| geometry.create()).transpose().map_err(suggest_tcp)?;
        let rings = control.broadcast(created.as_ref().map(|(_, rings)| rings.clone()))?;
        let ends = rings.ends(place.rank).map_err(suggest_tcp)?;
        // The file stays open until every rank has found it.
        control.all_gather(())?;
        let peer = |ring| Peer { ring, sent: Stage::Done, send_stalled: 0, receive_stalled: 0 };
        let routes = Routes {
            peers: ends.into_iter().map(peer).collect(),
            direct: Direct::connect(control, place.rank, tuning.shared_buffers)?,
            piece_bytes,
            cache_bytes: last_level_cache_bytes(),
            rewrites_inputs: tuning.rewrites_inputs,
        };
        let spins = if *crowded { 0 } else { SPINS };
        Ok(Self {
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

impl Routes {
    /// Whether the ranks' buffers together fill the cache, so that stores should bypass it.
    #[inline]
    fn streams(&self, schedule: &Schedule) -> bool {
        schedule.bytes * self.peers.len() >= self.cache_bytes
    }

    /// Whether the receiver may read a long message in place. It must have been written since the
    /// last iteration, or be too large to have stayed in a cache.
    fn offers(&self, schedule: &Schedule, send: &Part, round: Round) -> bool {
        let is_swap = round.receives.iter().any(|receive| receive.swap && receive.peer == send.peer);
        let is_rewritten = self.rewrites_inputs || schedule.rewrites(&send.range);
        // What the kernel fetches for a reduction is staged, which is a second copy like the ring's.
        let beats_ring = matches!(self.direct, Direct::Mapped { .. })
            || (schedule.reducer.is_none() && send.range.len() >= KERNEL_COPY_BYTES);
        let is_cold = send.range.len() >= self.cache_bytes || (is_rewritten && beats_ring);
        is_cold && !is_swap && !matches!(self.direct, Direct::Forbidden)
    }

    /// Takes a send one step further, if the ring allows.
    #[inline]
    fn send(&mut self, schedule: &Schedule, send: &Part, stage: Stage, round: Round, memory: &[u8]) -> Stage {
        let next = match stage {
            Stage::Moved(sent) => {
                let message = &memory[send.range.clone()];
                let end = message.len().min(sent + self.piece_bytes);
                self.peers[send.peer]
                    .ring
                    .try_send(&message[sent..end])
                    .then(|| Stage::after(end, message.len()))
            }
            Stage::Unannounced => {
                let offer = self.offers(schedule, send, round).then(|| &memory[send.range.clone()]);
                let is_sent = self.peers[send.peer].ring.try_offer(offer);
                is_sent.then_some(if offer.is_some() { Stage::Offered } else { Stage::Moved(0) })
            }
            Stage::Offered | Stage::Done => self.peers[send.peer].ring.is_drained().then_some(Stage::Done),
        };
        self.peers[send.peer].sent = next.unwrap_or(stage);
        next.unwrap_or(stage)
    }

    /// Takes a receive one step further, if something has come.
    #[inline]
    fn receive(
        &mut self,
        schedule: &Schedule,
        receive: &Receive,
        stage: Stage,
        memory: &mut [u8],
    ) -> Result<Stage> {
        let bytes = receive.range.len();
        let streams = receive.operand.is_none() && !receive.swap && self.streams(schedule);
        let peer = &mut self.peers[receive.peer];
        let may_land = |end| !receive.swap || peer.sent >= Stage::Moved(end);
        let mut next = Ok(stage);
        if let Stage::Moved(received) = stage {
            let end = bytes.min(received + self.piece_bytes);
            let deliver = |piece: &[u8]| match streams {
                true => copy_past_cache(&mut memory[receive.range.clone()][received..end], piece),
                false => schedule.deliver(receive, received, piece, memory),
            };
            if may_land(end) && peer.ring.try_receive(end - received, deliver) {
                next = Ok(Stage::after(end, bytes));
            }
        } else {
            let is_free = may_land(bytes);
            // Releasing the offer tells the sender that its message has been read.
            peer.ring.try_accept(|offer| {
                next = match offer {
                    None => Ok(Stage::Moved(0)),
                    _ if !is_free => return false,
                    Some(offer) => {
                        self.direct.fetch(schedule, receive, offer, streams, memory).map(|()| Stage::Done)
                    }
                };
                true
            });
        }
        next
    }

    fn copy_locally(&self, schedule: &Schedule, round: Round, memory: &mut [u8]) {
        for copy in round.copies {
            super::copy_within(memory, copy.from.clone(), copy.to, self.streams(schedule));
        }
    }
}

impl Transport for SharedMemory {
    fn prepare(&mut self, schedule: &Schedule, pages: Pages) -> Result<HostBuffer> {
        self.sends.reserve(schedule.sends.len());
        self.receives.reserve(schedule.receives.len());
        self.routes.direct.allocate(schedule.bytes, pages)
    }

    fn release(&mut self, buffer: HostBuffer) {
        self.routes.direct.release(buffer);
    }

    #[inline]
    fn exchange(&mut self, schedule: &Schedule, round: Round, memory: &mut [u8]) -> Result<()> {
        self.sends.clear();
        self.sends.extend(round.sends.iter().map(|send| Stage::first(send.range.len())));
        self.receives.clear();
        self.receives.extend(round.receives.iter().map(|receive| Stage::first(receive.range.len())));
        let (mut is_first_sweep, mut idle_polls) = (true, 0u32);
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
            // Local copies are made while the first pieces are on their way.
            if std::mem::take(&mut is_first_sweep) {
                routes.copy_locally(schedule, round, memory);
            }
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
