//! The out-of-band all-gather that UCC bootstraps with.

use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use super::ffi::{self, OobColl, Pointer, Status};
use crate::model::{Error, Grouping, Result};

/// Every world rank's bytes, by rank. All ranks call it together.
pub type AllGather = Arc<dyn Fn(Vec<u8>) -> Result<Vec<Vec<u8>>> + Send + Sync>;

const POLL_PAUSE: Duration = Duration::from_micros(100);

/// One group's side of the exchange. All groups are set up at once, so each picks its part of a world exchange.
pub struct Bootstrap {
    all_gather: AllGather,
    /// The world ranks of the group, and this rank's position among them.
    members: Vec<usize>,
    position: usize,
    /// UCC sees only a status, so the cause is kept here.
    failure: Mutex<Option<Error>>,
}

/// An exchange runs on a thread of its own, because UCC goes on serving its peers while it waits.
struct Pending {
    bootstrap: &'static Bootstrap,
    thread: Option<JoinHandle<Result<Vec<u8>>>>,
    target: Pointer,
    status: Status,
}

impl Bootstrap {
    /// The value is leaked, since UCC may use it until the process ends. There is one for each grouping.
    pub fn new(all_gather: &AllGather, grouping: Grouping, world_rank: usize, ranks: usize) -> &'static Self {
        let group = grouping.group_of(world_rank);
        Box::leak(Box::new(Self {
            all_gather: Arc::clone(all_gather),
            members: (0..ranks).map(|rank| grouping.world_rank(group, rank)).collect(),
            position: grouping.rank_in_group(world_rank),
            failure: Mutex::new(None),
        }))
    }

    pub fn callbacks(&'static self) -> OobColl {
        OobColl {
            allgather: Some(start),
            req_test: Some(test),
            req_free: Some(free),
            coll_info: std::ptr::from_ref(self).cast_mut().cast(),
            n_oob_eps: self.members.len() as u32,
            oob_ep: self.position as u32,
        }
    }

    /// The bootstrap's own error where it has one, since that is why UCC failed.
    pub fn explain(&self, error: Error) -> Error {
        self.failure.lock().ok().and_then(|mut failure| failure.take()).unwrap_or(error)
    }

    /// The members' bytes end to end: exactly `bytes.len()` from each.
    fn exchange(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        // The extra byte tells a part from the empty answer of a rank that only serves.
        let (size, world) = (bytes.len(), (self.all_gather)([&bytes[..], &[0]].concat())?);
        let mut joined = Vec::with_capacity(size * self.members.len());
        for &member in &self.members {
            let part = world.get(member).filter(|part| part.len() == size + 1).map(|part| &part[..size]);
            joined.extend(part.ok_or_else(|| Error::from_peer(member, "UCC's bootstrap is out of step"))?);
        }
        Ok(joined)
    }

    fn fail(&self, error: Error) -> Status {
        if let Ok(mut failure) = self.failure.lock() {
            *failure = Some(error);
        }
        ffi::ERR_NO_MESSAGE
    }
}

/// Takes part in the world's exchanges, with nothing to say, until every rank has its team.
pub fn serve_until_done(all_gather: &AllGather) -> Result<()> {
    while !all_gather(Vec::new())?.iter().all(Vec::is_empty) {}
    Ok(())
}

unsafe extern "C" fn start(
    source: Pointer,
    target: Pointer,
    size: usize,
    info: Pointer,
    request: *mut Pointer,
) -> Status {
    // SAFETY: `info` is the leaked bootstrap of `callbacks`.
    let bootstrap: &'static Bootstrap = unsafe { &*info.cast() };
    let bytes = match size {
        0 => Vec::new(),
        // SAFETY: UCC passes `size` readable bytes.
        _ => unsafe { std::slice::from_raw_parts(source.cast::<u8>(), size) }.to_vec(),
    };
    match std::thread::Builder::new().spawn(move || bootstrap.exchange(bytes)) {
        Ok(thread) => {
            let pending =
                Box::new(Pending { bootstrap, thread: Some(thread), target, status: ffi::INPROGRESS });
            // SAFETY: UCC passes room for one pointer.
            unsafe { request.write(Box::into_raw(pending).cast()) };
            ffi::OK
        }
        Err(error) => {
            bootstrap.fail(Error::failure(format!("cannot start a thread for UCC's bootstrap: {error}")))
        }
    }
}

unsafe extern "C" fn test(request: Pointer) -> Status {
    // SAFETY: the request is the box made by `start`, and UCC uses it from one thread.
    let pending = unsafe { &mut *request.cast::<Pending>() };
    if let Some(thread) = pending.thread.take_if(|thread| thread.is_finished()) {
        pending.status = match thread
            .join()
            .unwrap_or_else(|_| Err(Error::failure("UCC's bootstrap panicked")))
        {
            Ok(bytes) => {
                // SAFETY: UCC's target has room for one part from each member, which is what `exchange` gives.
                unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), pending.target.cast(), bytes.len()) };
                ffi::OK
            }
            Err(error) => pending.bootstrap.fail(error),
        };
    } else if pending.status == ffi::INPROGRESS {
        std::thread::sleep(POLL_PAUSE);
    }
    pending.status
}

unsafe extern "C" fn free(request: Pointer) -> Status {
    // SAFETY: the request is the box made by `start`, and UCC frees it once.
    drop(unsafe { Box::from_raw(request.cast::<Pending>()) });
    ffi::OK
}
