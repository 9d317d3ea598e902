//! What passes between a parent and the ranks that it starts: a brief down, and notes back up.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::Job;
use crate::job::control::{Seat, Verdict};
use crate::job::launcher::{self, Launcher};
use crate::model::{Error, Report, Result};

pub const BRIEF_VARIABLE: &str = "COLLBENCH_INTERNAL_BRIEF";
/// Neither side waits longer than this for the other, which may be frozen.
const PATIENCE: Duration = Duration::from_millis(500);
const CHECKPOINT: u8 = b'C';
const NOTE: u8 = b'N';
const STARTED: u8 = b'S';

/// What a rank inherits from the collbench that started it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Brief {
    pub seat: Seat,
    /// The rank in `seat` is a placeholder for the one that mpirun gives.
    pub through_mpirun: bool,
    pub launcher: Launcher,
    pub settings_digest: u64,
    pub parent: Parent,
    pub launch_id: Option<String>,
    pub started_at: Option<String>,
    /// The CPUs to run on: one share, or through mpirun one for each rank. Empty if not pinned.
    pub shares: Vec<Vec<usize>>,
}

impl Brief {
    pub fn inherited() -> Result<Option<Self>> {
        let Ok(text) = std::env::var(BRIEF_VARIABLE) else { return Ok(None) };
        let brief = serde_json::from_str(&text);
        brief.map(Some).map_err(|_| Error::usage(format!("{BRIEF_VARIABLE} is not for users; unset it")))
    }

    pub fn seat(&self) -> Result<Seat> {
        if !self.through_mpirun {
            return Ok(self.seat.clone());
        }
        let rank = launcher::mpi_rank()?.ok_or_else(|| {
            Error::failure(
                "the mpirun on PATH set no rank variable that collbench knows; see docs/launching.md",
            )
        })?;
        Ok(Seat { rank, ..self.seat.clone() })
    }

    /// Each rank reads the input files again, and must find what the parent found.
    pub fn check_settings(&self, job: &Job) -> Result<()> {
        if settings_digest(job) == self.settings_digest {
            return Ok(());
        }
        Err(Error::usage("an input file changed as the ranks started; it must be a regular file, not a pipe"))
    }

    pub fn share(&self, rank: usize) -> Option<&Vec<usize>> {
        self.shares.get(if self.through_mpirun { rank } else { 0 })
    }
}

pub fn settings_digest(job: &Job) -> u64 {
    let mut hasher = DefaultHasher::new();
    job.config.hash(&mut hasher);
    hasher.finish()
}

#[derive(Serialize, Deserialize)]
pub enum Note {
    /// Rank 0 has saved this verdict, and will print it.
    Closed(Verdict),
    /// Another rank's verdict.
    Ended(Verdict),
}

/// How many of a report's results and skipped cases the parent has.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Known {
    results: usize,
    skipped: usize,
}

impl Known {
    /// Takes those out of the report.
    fn split(self, report: &mut Report) -> Report {
        let mut known = Report::new("", 0);
        std::mem::swap(&mut known.results, &mut report.results);
        std::mem::swap(&mut known.skipped, &mut report.skipped);
        report.results = known.results.split_off(self.results.min(known.results.len()));
        report.skipped = known.skipped.split_off(self.skipped.min(known.skipped.len()));
        known
    }

    /// Puts them back in front, from an `earlier` report that has them.
    pub fn join(self, mut earlier: Report, report: &mut Report) {
        earlier.results.truncate(self.results);
        earlier.skipped.truncate(self.skipped);
        earlier.results.append(&mut report.results);
        earlier.skipped.append(&mut report.skipped);
        (report.results, report.skipped) = (earlier.results, earlier.skipped);
    }
}

pub enum Letter {
    /// Rank 0's report so far, less what it has sent before.
    Checkpoint(Known, Box<Report>),
    Note(Note),
    /// A rank that mpirun started, which the parent does not otherwise know. The line closes as it ends.
    Started {
        rank: usize,
        pid: Pid,
        line: UnixStream,
    },
}

/// The name of the parent's abstract Unix socket.
#[derive(Clone, Serialize, Deserialize)]
pub struct Parent(String);

impl Parent {
    /// Passes each letter to `deliver` on a thread of its own, before its sender goes on.
    pub fn listen(deliver: impl Fn(Letter) + Send + 'static) -> std::io::Result<Self> {
        let parent = Self(format!("collbench-parent-{:016x}", fastrand::u64(..)));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&parent.0)?)?;
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                read_letter(&mut stream).into_iter().for_each(&deliver);
                let _ = stream.write_all(&[0]);
            }
        });
        Ok(parent)
    }

    /// Sends the report without what is `known`. Returns what the parent now has.
    pub fn checkpoint(&self, report: &mut Report, known: Known) -> Known {
        let earlier = known.split(report);
        let sent = self.send(CHECKPOINT, &(known, &report));
        known.join(earlier, report);
        if sent.is_ok() {
            Known { results: report.results.len(), skipped: report.skipped.len() }
        } else {
            known
        }
    }

    pub fn tell(&self, note: &Note) {
        let _ = self.send(NOTE, note);
    }

    pub fn hold_line(&self, rank: usize) {
        std::mem::forget(self.send(STARTED, &rank));
    }

    fn send(&self, kind: u8, value: &impl Serialize) -> std::io::Result<UnixStream> {
        let mut bytes = serde_json::to_vec(value)?;
        // JSON has no zero byte, so the trailer shows that the letter is whole.
        bytes.extend([0, kind]);
        let mut stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(&self.0)?)?;
        stream.set_write_timeout(Some(PATIENCE))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(&bytes)?;
        stream.shutdown(std::net::Shutdown::Write)?;
        stream.read_exact(&mut [0]).map(|()| stream)
    }
}

fn read_letter(stream: &mut UnixStream) -> Option<Letter> {
    let sender = rustix::net::sockopt::socket_peercred(&*stream).ok()?;
    if sender.uid != rustix::process::geteuid() {
        return None;
    }
    let mut bytes = Vec::new();
    stream.set_read_timeout(Some(PATIENCE)).and_then(|()| stream.read_to_end(&mut bytes)).ok()?;
    match (bytes.pop()?, bytes.pop()?) {
        (CHECKPOINT, 0) => {
            serde_json::from_slice(&bytes).ok().map(|(known, report)| Letter::Checkpoint(known, report))
        }
        (NOTE, 0) => serde_json::from_slice(&bytes).ok().map(Letter::Note),
        (STARTED, 0) => {
            let rank = serde_json::from_slice(&bytes).ok()?;
            Some(Letter::Started { rank, pid: sender.pid, line: stream.try_clone().ok()? })
        }
        _ => None,
    }
}
