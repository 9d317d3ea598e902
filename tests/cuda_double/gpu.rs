//! The state of the one GPU that a process uses, and the work waiting on its streams.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard};

use super::cublas::Gemm;
use super::fabric::Fabric;
use super::memory::Memory;
use super::transfer::Transfer;
use super::{Outcome, require, setting, variable_is};

const COPY_NS: u64 = 1_000;
const GEMM_NS: u64 = 5_000;
/// What a stream loses waiting for the host before each launch that is not behind a closed gate.
const LAUNCH_GAP_NS: u64 = 3_000;
const QUEUE_DEPTH: usize = 512;
/// A host that polls once and assumes the rest finds its work unfinished.
const WORK_PER_POLL: usize = 32;

thread_local!(pub static CONTEXT: Cell<Option<usize>> = const { Cell::new(None) });

pub fn current() -> Outcome<MutexGuard<'static, Gpu>> {
    static GPU: LazyLock<Mutex<Gpu>> = LazyLock::new(Mutex::default);
    require(CONTEXT.get().is_some(), "this thread has no current context")?;
    Ok(GPU.lock().unwrap())
}

#[derive(Clone)]
pub enum Work {
    Record {
        event: usize,
        recording: u64,
    },
    Wait {
        event: usize,
        recording: u64,
    },
    /// Comes before the work of each launch.
    Launch {
        gap_ns: u64,
    },
    Gate {
        opened: &'static AtomicU64,
        ticket: u64,
    },
    Idle {
        nanoseconds: u64,
    },
    Write {
        address: usize,
        bytes: Vec<u8>,
    },
    Read {
        address: usize,
        host: usize,
        bytes: usize,
    },
    Copy {
        from: usize,
        to: usize,
        bytes: usize,
    },
    Compare {
        first: usize,
        second: usize,
        bytes: usize,
        differs: &'static AtomicU64,
    },
    Gemm(Gemm),
    Transfer(Transfer),
}

#[derive(Default)]
pub struct Stream {
    pub queue: VecDeque<Work>,
    pub capture: Option<Vec<Work>>,
    launches: usize,
    clock: u64,
}

#[derive(Default)]
pub struct Event {
    pub timed: bool,
    pub recorded: u64,
    pub reached: u64,
    pub time: u64,
}

/// Objects by handle. No handle is used twice, even for another kind of object.
pub struct Table<T>(pub BTreeMap<usize, T>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Table<T> {
    pub fn add(&mut self, object: T) -> usize {
        static NEXT: AtomicU64 = AtomicU64::new(0x1000);
        let handle = NEXT.fetch_add(8, Ordering::Relaxed) as usize;
        self.0.insert(handle, object);
        handle
    }

    pub fn get(&mut self, handle: usize) -> Outcome<&mut T> {
        self.0.get_mut(&handle).ok_or_else(|| format!("{handle:#x} is no {}", std::any::type_name::<T>()))
    }

    pub fn take(&mut self, handle: usize) -> Outcome<T> {
        self.get(handle)?;
        Ok(self.0.remove(&handle).unwrap())
    }
}

#[derive(Default)]
pub struct Gpu {
    pub memory: Memory,
    pub streams: Table<Stream>,
    pub events: Table<Event>,
    pub graphs: Table<Vec<Work>>,
    /// The stream of each cuBLAS handle.
    pub blas: Table<usize>,
    pub communicators: Table<Fabric>,
    pub last_gate: Option<(&'static AtomicU64, u64)>,
    /// The latest recording of a timed event, on any stream.
    last_timed: Option<Work>,
    pub group: Group,
}

/// The NCCL calls between the outermost `ncclGroupStart` and its end.
#[derive(Default)]
pub struct Group {
    pub depth: usize,
    pub stream: Option<usize>,
    /// The messages of the innermost group.
    pub messages: Option<Transfer>,
    pub work: Vec<Work>,
}

impl Gpu {
    pub fn enqueue(&mut self, stream: usize, work: Work) -> Outcome {
        self.launch(stream, vec![work])
    }

    /// One launch by the host: a kernel, an NCCL group or a graph.
    pub fn launch(&mut self, stream: usize, work: Vec<Work>) -> Outcome {
        require(self.group.depth == 0, "a stream was used inside an NCCL group")?;
        let gate_is_closed =
            self.last_gate.is_some_and(|(opened, ticket)| opened.load(Ordering::SeqCst) < ticket);
        let stream = self.streams.get(stream)?;
        if let Some(captured) = &mut stream.capture {
            captured.extend(work);
            return Ok(());
        }
        require(stream.launches < QUEUE_DEPTH, "a launch would block on a full queue")?;
        let has_gap = !gate_is_closed && matches!(work[..], [Work::Gemm(_) | Work::Transfer(_), ..]);
        stream.launches += 1;
        stream.queue.push_back(Work::Launch { gap_ns: if has_gap { LAUNCH_GAP_NS } else { 0 } });
        match work[..] {
            [Work::Record { event, recording }] if self.events.get(event)?.timed => {
                self.last_timed = Some(Work::Wait { event, recording });
            }
            // In a single hardware queue, a time stamp holds up the kernels of every stream.
            [Work::Gemm(_)] if variable_is("CUDA_DEVICE_MAX_CONNECTIONS", "1") => {
                stream.queue.extend(self.last_timed.clone());
            }
            _ => {}
        }
        stream.queue.extend(work);
        Ok(())
    }

    pub fn is_idle(&self) -> bool {
        self.streams.0.values().all(|stream| stream.queue.is_empty())
    }

    /// Runs some of the work that can run.
    pub fn poll(&mut self) -> Outcome {
        require(self.group.depth == 0, "the host waited inside an NCCL group")?;
        for handle in self.streams.0.keys().copied().collect::<Vec<_>>() {
            require(self.streams.get(handle)?.capture.is_none(), "the host waited during a capture")?;
            for _ in 0..WORK_PER_POLL {
                let stream = self.streams.get(handle)?;
                let (Some(mut work), clock) = (stream.queue.pop_front(), stream.clock) else { break };
                let Some(end) = self.run(&mut work, clock)? else {
                    self.streams.get(handle)?.queue.push_front(work);
                    break;
                };
                self.log(handle, &work, clock);
                let stream = self.streams.get(handle)?;
                stream.clock = end;
                stream.launches -= usize::from(matches!(work, Work::Launch { .. }));
            }
        }
        Ok(())
    }

    fn log(&self, stream: usize, work: &Work, start: u64) {
        let Some(path) = std::env::var_os("CUDA_DOUBLE_LOG") else { return };
        let (kind, bytes) = match work {
            Work::Record { event, .. } if self.events.0[event].timed => ("mark", 0),
            Work::Gate { .. } => ("gate", 0),
            Work::Copy { bytes, .. } => ("copy", *bytes),
            Work::Gemm(_) => ("matmul", 0),
            Work::Transfer(transfer) => ("transfer", transfer.sends.first().map_or(0, |part| part.bytes)),
            _ => return,
        };
        let mut file = std::fs::File::options().append(true).open(path).unwrap();
        file.write_all(format!("{stream} {kind} {bytes} {start}\n").as_bytes()).unwrap();
    }

    /// When the work ends, or `None` if it has to wait.
    fn run(&mut self, work: &mut Work, start: u64) -> Outcome<Option<u64>> {
        let mut end = start;
        match *work {
            Work::Record { event, recording } => {
                let event = self.events.get(event)?;
                (event.reached, event.time) = (recording, start);
            }
            Work::Wait { event, recording } => {
                let event = self.events.get(event)?;
                return Ok((event.reached >= recording).then_some(start.max(event.time)));
            }
            Work::Gate { opened, ticket } => {
                require(
                    opened.load(Ordering::SeqCst) >= ticket,
                    "the host waited behind its own closed gate",
                )?;
            }
            Work::Idle { nanoseconds } | Work::Launch { gap_ns: nanoseconds } => end += nanoseconds,
            Work::Write { address, ref bytes } => {
                self.memory.at(address, bytes.len())?.copy_from_slice(bytes)
            }
            Work::Read { address, host, bytes } => {
                let source = self.memory.at(address, bytes)?;
                // SAFETY: the caller of the copy keeps its buffer until it has synchronised.
                unsafe { std::ptr::copy_nonoverlapping(source.as_ptr(), host as *mut u8, bytes) };
            }
            Work::Copy { from, to, bytes } => {
                let data = self.memory.at(from, bytes)?.to_vec();
                self.memory.at(to, bytes)?.copy_from_slice(&data);
                end += COPY_NS;
            }
            Work::Compare { first, second, bytes, differs } => {
                let first = self.memory.at(first, bytes)?.to_vec();
                if first != self.memory.at(second, bytes)? && setting("COMPARES", 1) == 1 {
                    differs.store(1, Ordering::SeqCst);
                }
            }
            Work::Gemm(ref gemm) => {
                gemm.run(&mut self.memory)?;
                end += GEMM_NS;
            }
            Work::Transfer(ref mut transfer) => {
                // An aborted communicator's kernels end at once.
                if let Ok(fabric) = self.communicators.get(transfer.communicator) {
                    return transfer.advance(fabric, &mut self.memory, start);
                }
            }
        }
        Ok(Some(end))
    }
}
