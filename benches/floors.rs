//! The least that two ranks can do for one collective, with no schedule, protocol or harness.
//! Prints each size and the median of the slower rank's time in microseconds.
//!
//! `cargo bench --features unstable-internals --bench floors -- KIND COLLECTIVE ITERS BYTES...`
//!
//! | KIND | A rank gets its peer's data |
//! |---|---|
//! | `shm` | Straight from the peer's buffer, which has huge pages |
//! | `shared` | The same, from buffers with the pages that shared memory gets |
//! | `private` | As one process must from another's, in the fastest of three ways; only for all_to_all |
//! | `tcp` | Over loopback |

use std::cell::UnsafeCell;
use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use collbench::internals::{
    BufferLocator, DType, HostBuffer, Pages, ReduceOp, Reducer, copy_past_cache, read_process,
};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

const STAGE_BYTES: usize = 128 << 10;

#[derive(Clone, Copy)]
enum Way<'a> {
    Direct {
        is_shared: bool,
    },
    Kernel,
    /// Through a small stage, which the sender writes with this function.
    Staged(fn(&mut [u8], &[u8])),
    Sockets(&'a [TcpStream; 2]),
}

#[derive(Default)]
#[repr(align(128))]
struct Flag(AtomicUsize);

/// Has no lock, because a lock's cache line would raise the floor.
struct Mailbox(UnsafeCell<HostBuffer>);

// SAFETY: a meeting lies between one rank's write to a mailbox and any use of it by the other.
#[allow(unsafe_code)]
unsafe impl Sync for Mailbox {}

#[allow(unsafe_code)]
impl Mailbox {
    fn read(&self) -> &[u8] {
        // SAFETY: see `Sync` above.
        unsafe { &*self.0.get() }
    }

    fn write(&self, change: impl FnOnce(&mut [u8])) {
        // SAFETY: see `Sync` above.
        change(unsafe { &mut *self.0.get() });
    }
}

/// The ranks are two threads, each pinned to a core.
struct Pair {
    flags: [Flag; 2],
    mailboxes: [Mailbox; 2],
    /// Each rank writes the stage that it last read, whose lines its cache already holds.
    stages: [Mailbox; 2],
}

impl Pair {
    fn meet(&self, rank: usize, meetings: &mut usize) {
        *meetings += 1;
        self.flags[rank].0.store(*meetings, Ordering::Release);
        while self.flags[1 - rank].0.load(Ordering::Acquire) < *meetings {
            std::hint::spin_loop();
        }
    }
}

fn touched(bytes: usize, way: Way) -> HostBuffer {
    let mut buffer = match way {
        Way::Direct { is_shared: true } => BufferLocator::create(bytes, Pages::Huge).unwrap().0,
        _ => HostBuffer::new(bytes).unwrap(),
    };
    buffer.fill(1);
    buffer
}

/// Sends and receives at once, spinning on a non-blocking socket.
fn exchange(mut socket: &TcpStream, mut outgoing: &[u8], mut incoming: &mut [u8]) {
    let moved = |outcome: std::io::Result<usize>| match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
        outcome => outcome.unwrap(),
    };
    while !outgoing.is_empty() || !incoming.is_empty() {
        if !outgoing.is_empty() {
            outgoing = &outgoing[moved(socket.write(outgoing))..];
        }
        if !incoming.is_empty() {
            let count = moved(socket.read(incoming));
            incoming = &mut incoming[count..];
        }
    }
}

fn run_rank(pair: &Pair, rank: usize, way: Way, reduces: bool, iterations: usize) -> Vec<f64> {
    let allowed = sched_getaffinity(None).unwrap();
    let mut core = CpuSet::new();
    core.set((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).nth(rank).expect("two cores"));
    sched_setaffinity(None, &core).unwrap();

    let (own, theirs) = (&pair.mailboxes[rank], &pair.mailboxes[1 - rank]);
    let bytes = own.read().len();
    let (mut data, half) = (touched(bytes, way), bytes / 2);
    let sum = Reducer::new(DType::Float32, ReduceOp::Sum).unwrap();
    let mut meetings = 0;
    let time_one = |iteration: usize| {
        if reduces && iteration.is_multiple_of(64) {
            data.fill(1);
        }
        pair.meet(rank, &mut meetings);
        let started = Instant::now();
        match (way, reduces) {
            (Way::Direct { .. }, true) => {
                // Each writes the mailbox that it last read, whose lines its cache already holds.
                let (own, theirs) = if iteration.is_multiple_of(2) { (own, theirs) } else { (theirs, own) };
                own.write(|mailbox| mailbox.copy_from_slice(&data));
                pair.meet(rank, &mut meetings);
                sum.combine(&mut data, theirs.read());
            }
            (Way::Direct { .. }, false) => {
                copy_past_cache(&mut data[..half], &own.read()[..half]);
                copy_past_cache(&mut data[half..], &theirs.read()[half..]);
            }
            (Way::Kernel | Way::Staged(_), true) => panic!("the private floor is only for all_to_all"),
            (Way::Kernel, false) => {
                copy_past_cache(&mut data[..half], &own.read()[..half]);
                let address = theirs.read()[half..].as_ptr().expose_provenance();
                read_process(std::process::id(), address, &mut data[half..]).unwrap();
            }
            (Way::Staged(write), false) => {
                copy_past_cache(&mut data[..half], &own.read()[..half]);
                let pieces = own.read()[half..].chunks(STAGE_BYTES).zip(data[half..].chunks_mut(STAGE_BYTES));
                for (turn, (sent, received)) in (rank..).zip(pieces) {
                    pair.stages[turn % 2].write(|stage| write(&mut stage[..sent.len()], sent));
                    pair.meet(rank, &mut meetings);
                    copy_past_cache(received, &pair.stages[1 - turn % 2].read()[..sent.len()]);
                }
            }
            (Way::Sockets(sockets), true) => {
                own.write(|mailbox| exchange(&sockets[rank], &data, mailbox));
                sum.combine(&mut data, own.read());
            }
            (Way::Sockets(sockets), false) => {
                let input = own.read();
                copy_past_cache(&mut data[..half], &input[..half]);
                exchange(&sockets[rank], &input[half..], &mut data[half..]);
            }
        }
        started.elapsed().as_secs_f64() * 1e6
    };
    let warmup = (iterations / 10).max(2);
    (0..warmup + iterations).map(time_one).collect::<Vec<_>>().split_off(warmup)
}

fn connected() -> [TcpStream; 2] {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let sockets = [TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0];
    for socket in &sockets {
        socket.set_nodelay(true).and_then(|()| socket.set_nonblocking(true)).unwrap();
    }
    sockets
}

fn median_us(way: Way, bytes: usize, reduces: bool, iterations: usize) -> f64 {
    let mailboxes = |bytes| [(); 2].map(|()| Mailbox(UnsafeCell::new(touched(bytes, way))));
    let pair =
        &Pair { flags: Default::default(), mailboxes: mailboxes(bytes), stages: mailboxes(STAGE_BYTES) };
    let [first, second] = std::thread::scope(|scope| {
        let start = |rank: usize| scope.spawn(move || run_rank(pair, rank, way, reduces, iterations));
        [0, 1].map(start).map(|thread| thread.join().unwrap())
    });
    let mut slower: Vec<f64> = first.into_iter().zip(second).map(|(a, b)| a.max(b)).collect();
    slower.sort_by(f64::total_cmp);
    slower[(iterations - 1) / 2]
}

fn main() {
    let given: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let example = ["shm", "all_reduce", "2000", "2200", "9944", "22372"].map(String::from);
    let arguments = if given.len() > 3 { &given[..] } else { &example };
    let (reduces, iterations) = (arguments[1] == "all_reduce", arguments[2].parse().unwrap());
    let sockets = (arguments[0] == "tcp").then(connected);
    let ways = match (&sockets, arguments[0].as_str()) {
        (Some(sockets), _) => vec![Way::Sockets(sockets)],
        (_, "private") => {
            vec![Way::Kernel, Way::Staged(<[u8]>::copy_from_slice), Way::Staged(copy_past_cache)]
        }
        (_, kind) => vec![Way::Direct { is_shared: kind == "shared" }],
    };
    for bytes in arguments[3..].iter().map(|size| size.parse::<usize>().unwrap()) {
        let times = ways.iter().map(|&way| median_us(way, bytes, reduces, iterations));
        println!("{bytes} {:.3}", times.fold(f64::INFINITY, f64::min));
    }
}
