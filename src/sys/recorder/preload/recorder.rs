//! What happens before and after each call.

use core::cell::UnsafeCell;
use core::ffi::{CStr, c_int};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};

use super::arguments::Arguments;
use super::layout::{About, MAGIC, Routine, VARIABLE, inside};
use super::library::{Library, Word};
use super::store::Store;
use super::tally::{Tally, mix};
use super::{c, symbols};

/// A program may poll every few nanoseconds. After this many polls, one in `POLL_WEIGHT` is timed, and stands for the rest.
const EXACT_POLLS: u64 = 1 << 14;
const POLL_WEIGHT: u64 = 32;
const REMEMBERED_COMMUNICATORS: usize = 1 << 10;

#[derive(Clone, Copy)]
pub enum Role {
    Init,
    Finalize,
    Collective {
        routine: Routine,
        is_nonblocking: bool,
        is_large: bool,
    },
    PointToPoint,
    /// It returns at once, as `MPI_Test` does.
    Poll,
    /// Its argument points to a communicator, whose handle may then be given to another.
    Free,
    FileOpen,
    Other,
}

/// A call that is being timed. With a weight of 0, it is not.
#[derive(Clone, Copy, Default)]
pub struct Begun {
    at_ns: u64,
    weight: u64,
}

#[derive(Clone, Copy)]
struct Communicator {
    handle: Word,
    /// Its entry, or 0 if it has none.
    offset: u32,
    place: usize,
    ranks: usize,
}

struct Recorder {
    library: Library,
    tally: Tally,
    /// By a digest of the handle. A free slot has the handle 0.
    communicators: &'static mut [Communicator],
    shares: &'static mut [u64],
    /// What reading the clock adds to a time.
    clock_ns: u64,
}

struct Shared {
    is_locked: AtomicBool,
    recorder: UnsafeCell<Option<Recorder>>,
}

// SAFETY: the recorder is used only under the lock.
unsafe impl Sync for Shared {}

static SHARED: Shared = Shared { is_locked: AtomicBool::new(false), recorder: UnsafeCell::new(None) };
static HAS_STARTED: AtomicBool = AtomicBool::new(false);
/// The file's `inside`. It is null before `MPI_Init` and after `MPI_Finalize`.
static INSIDE: AtomicPtr<AtomicU64> = AtomicPtr::new(core::ptr::null_mut());
/// Under this key, a thread notes where on its stack it is in a call. A call within that one is the library's or a profiler's.
static KEY: AtomicU32 = AtomicU32::new(0);
static POLLS: AtomicU64 = AtomicU64::new(0);
/// A profiler stands between, so each poll comes by twice, and all must be timed to count it once.
static HAS_PROFILER: AtomicBool = AtomicBool::new(false);

fn locked(work: impl FnOnce(&mut Option<Recorder>)) {
    while SHARED.is_locked.swap(true, Acquire) {
        c::sched_yield();
    }
    // SAFETY: this thread has the lock.
    work(unsafe { &mut *SHARED.recorder.get() });
    SHARED.is_locked.store(false, Release);
}

fn inside() -> Option<&'static AtomicU64> {
    // SAFETY: it is null, or from a reference that lasts for ever.
    unsafe { INSIDE.load(Acquire).as_ref() }
}

/// # Safety
/// `words` must be the arguments of a function that has this role.
#[inline]
pub unsafe fn begin(role: Role, words: &[Word]) -> Begun {
    let mut weight = 1;
    if let Role::Poll = role {
        // Threads may lose each other's counts, which only changes the polls that are picked.
        let number = POLLS.load(Relaxed);
        POLLS.store(number + 1, Relaxed);
        if number >= EXACT_POLLS && !HAS_PROFILER.load(Relaxed) {
            if number.wrapping_mul(0x9e37_79b9_7f4a_7c15) > u64::MAX / POLL_WEIGHT {
                return Begun::default();
            }
            weight = POLL_WEIGHT;
        }
    }
    // SAFETY: the caller vouches for the arguments.
    unsafe { enter(role, words, weight) }
}

/// # Safety
/// As for [`begin`].
#[inline(never)]
unsafe fn enter(role: Role, words: &[Word], weight: u64) -> Begun {
    let Some(now_inside) = inside() else { return Begun::default() };
    let doing = match role {
        Role::Init => return Begun::default(),
        Role::Finalize => {
            finish(now_inside);
            return Begun::default();
        }
        Role::Collective { routine, .. } => inside::COLLECTIVE + routine as u64,
        Role::PointToPoint | Role::Poll => inside::POINT_TO_POINT,
        Role::Other | Role::FileOpen => inside::OTHER,
        Role::Free => {
            locked(|recorder| {
                if let Some(own) = recorder.as_mut().filter(|_| words[0] != 0) {
                    // SAFETY: the argument points to a handle, since it is not null.
                    unsafe { own.forget(words[0]) }
                }
            });
            inside::OTHER
        }
    };
    // An exception may have left a call without its end, so only a call deeper in the stack counts as within it.
    let depth = words.as_ptr() as usize;
    // SAFETY: the key was made before `INSIDE` was set.
    unsafe {
        if depth < c::pthread_getspecific(KEY.load(Relaxed)) {
            return Begun::default();
        }
        c::pthread_setspecific(KEY.load(Relaxed), depth);
    }
    now_inside.store(doing, Relaxed);
    Begun { at_ns: c::now_ns(c::MONOTONIC), weight }
}

/// # Safety
/// `words` must be the arguments of a function that has this role, and that has just returned `code`.
#[inline]
pub unsafe fn end(role: Role, words: &[Word], begun: Begun, code: c_int) {
    // SAFETY: the caller vouches for the call.
    unsafe {
        match role {
            Role::Init if code == 0 && !HAS_STARTED.swap(true, Relaxed) => start(),
            _ if begun.weight > 0 => leave(role, words, begun, code),
            _ => {}
        }
    }
}

/// # Safety
/// As for [`end`].
#[inline(never)]
unsafe fn leave(role: Role, words: &[Word], begun: Begun, code: c_int) {
    let now = c::now_ns(c::MONOTONIC);
    let ns = now - begun.at_ns;
    locked(|recorder| {
        let Some(own) = recorder else { return };
        own.tally.store.inside().store(inside::PROGRAM, Relaxed);
        let progress = own.tally.store.progress();
        progress.last_ns = now;
        match role {
            Role::Collective { routine, is_nonblocking, is_large } if code == 0 => {
                let words = &words[..words.len() - usize::from(is_nonblocking)];
                // SAFETY: the library has accepted these arguments, of which the last is the communicator.
                unsafe {
                    let Communicator { offset, place, ranks, .. } = own.communicator(words[words.len() - 1]);
                    if offset == 0 {
                        return own.tally.add_unlisted(ns);
                    }
                    let mut call = Arguments { routine, is_large, words, place, ranks }
                        .read(&mut own.library, own.shares);
                    call.is_nonblocking = is_nonblocking;
                    own.tally.add(offset, &call, begun.at_ns, ns);
                }
            }
            Role::PointToPoint => progress.point_to_point_ns += ns,
            Role::Poll => {
                progress.point_to_point_ns += ns + ns.saturating_sub(own.clock_ns) * (begun.weight - 1);
                progress.untimed_polls += begun.weight - 1;
            }
            _ => {
                progress.other_ns += ns;
                progress.files_opened += u64::from(matches!(role, Role::FileOpen));
            }
        }
    });
    // SAFETY: `enter` has used the key.
    unsafe { c::pthread_setspecific(KEY.load(Relaxed), 0) };
}

impl Recorder {
    fn slot(handle: Word) -> usize {
        mix(0, handle as u64) as usize % REMEMBERED_COMMUNICATORS
    }

    /// # Safety
    /// It must be a communicator.
    unsafe fn communicator(&mut self, argument: Word) -> Communicator {
        let handle = self.library.handle(argument);
        let slot = &mut self.communicators[Self::slot(handle)];
        if slot.handle != handle {
            // SAFETY: the caller vouches for the handle.
            let (place, members) = unsafe { self.library.members(handle) }.unwrap_or_default();
            let offset = if members.is_empty() { None } else { self.tally.communicator(members) };
            *slot = Communicator { handle, offset: offset.unwrap_or(0), place, ranks: members.len() };
        }
        *slot
    }

    /// # Safety
    /// It must point to a handle.
    unsafe fn forget(&mut self, pointer: Word) {
        // SAFETY: the caller vouches for it.
        self.communicators[Self::slot(unsafe { self.library.handle_in(pointer, 0) })].handle = 0;
    }

    /// # Safety
    /// MPI must be running.
    unsafe fn new(mut library: Library, folder: &[u8]) -> Option<Self> {
        let (mut host, world_size) = ([0; 256], library.world_size());
        // SAFETY: the world is a communicator, the host's name has room, the program's is a C string, and zeros are
        // free slots and numbers.
        let (rank, program, communicators, shares) = unsafe {
            c::gethostname(host.as_mut_ptr(), host.len());
            let program = CStr::from_ptr(c::program_invocation_short_name);
            (
                library.members(library.world)?.0,
                program,
                c::zeros(REMEMBERED_COMMUNICATORS)?,
                c::zeros(2 * world_size)?,
            )
        };
        let about = About {
            magic: MAGIC,
            rank: rank as u64,
            world_size: world_size as u64,
            started_unix_ns: c::now_ns(c::CALENDAR),
            started_ns: c::now_ns(c::MONOTONIC),
            host: c::cut(&host),
            program: c::cut(program.to_bytes()),
            library_version: library.version,
            library_file: c::cut(library.file),
        };
        let tick = |_| c::now_ns(c::MONOTONIC).abs_diff(c::now_ns(c::MONOTONIC));
        let clock_ns = (0..64).map(tick).min()?;
        Some(Self {
            tally: Tally::new(Store::create(folder, about)?)?,
            library,
            communicators,
            shares,
            clock_ns,
        })
    }
}

/// # Safety
/// MPI must have just been started.
#[cold]
unsafe fn start() {
    let Some(marker) = c::Text::<4096>::of_variable(VARIABLE) else { return };
    marker.remove_file();
    let path = marker.as_bytes();
    let folder = &path[..path.iter().rposition(|&byte| byte == b'/').map_or(0, |last| last + 1)];
    // SAFETY: MPI is running, and `finish` drops the value before it stops.
    let Some(library) = (unsafe { Library::find() }) else {
        return c::tell(format_args!(
            "nothing is recorded, because this MPI has neither Open MPI's interface, MPICH's nor the standard one"
        ));
    };
    if library.is_spawned() {
        return;
    }
    let mut key = 0;
    // SAFETY: MPI is running.
    let Some(recorder) =
        unsafe { Recorder::new(library, folder) }.filter(|_| c::pthread_key_create(&mut key, 0) == 0)
    else {
        let folder = core::str::from_utf8(folder).unwrap_or("--out");
        return c::tell(format_args!(
            "this rank is not recorded, because it cannot write and map a file in {folder:.300}"
        ));
    };
    KEY.store(key, Relaxed);
    HAS_PROFILER.store(symbols::function(c"MPI_Test") != symbols::function(c"PMPI_Test"), Relaxed);
    let inside = core::ptr::from_ref(recorder.tally.store.inside());
    locked(|shared| *shared = Some(recorder));
    INSIDE.store(inside.cast_mut(), Release);
}

#[cold]
fn finish(now_inside: &AtomicU64) {
    INSIDE.store(core::ptr::null_mut(), Release);
    locked(|recorder| {
        let Some(mut own) = recorder.take() else { return };
        own.tally.store.progress().last_ns = c::now_ns(c::MONOTONIC);
        now_inside.store(inside::FINALIZE, Relaxed);
        own.tally.store.flush();
    });
}
