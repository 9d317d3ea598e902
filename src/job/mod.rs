//! The job around a measurement: starting its ranks, keeping its report, and ending it.

mod children;
pub mod control;
pub mod launcher;
mod ledger;
mod notes;
mod outputs;
mod parent;
mod rank;
mod roster;

use std::sync::Arc;
use std::time::Duration;

use ledger::Ledger;
use notes::Brief;
pub use outputs::Outputs;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::job::control::{Control, Seat};
use crate::job::launcher::{LaunchFlags, Launcher, Part, Plan};
use crate::model::{Error, Place, Progress, Report, Result, exit};
use crate::results::console;
use crate::sys::process::is_ignored;

/// Keeps deadlines within what a clock can hold.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

type Present = Box<dyn Fn(&Report) -> Result<()> + Send + Sync>;

/// Everything that a measuring command asks of the job around it.
pub struct Job {
    pub command: &'static str,
    pub label: Option<String>,
    pub launch: LaunchFlags,
    /// Processes to start on this host when neither a launcher nor `--ranks` says.
    pub default_ranks: usize,
    /// Ranks that each launched process starts, even under a per-rank launcher (nccl-tests' `-g`).
    pub ranks_per_process: usize,
    /// Each chosen backend's name and needs.
    pub backends: Vec<(&'static str, Needs)>,
    /// The prefixes of the environment variables that the report records.
    pub variables: Vec<&'static str>,
    /// Threads that each rank keeps busy, for pinning and for `Session::crowded`.
    pub threads_per_rank: usize,
    pub repeat: usize,
    pub timeout: Duration,
    /// The resolved settings. All ranks must agree on them, and the report keeps them.
    pub config: serde_json::Map<String, serde_json::Value>,
    pub outputs: Outputs,
    /// Called once on rank 0 with the last report, however the run ended and from whichever
    /// thread ended it. Prints the results. Its error fails the job. If rank 0 is lost, the process
    /// that started it makes the call.
    pub present: Present,
}

/// What a backend asks of the job around it.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    /// Its ranks must be started by an MPI launcher.
    pub mpi_launcher: bool,
    /// Its ranks must not be pinned to cores.
    pub unpinned: bool,
    /// The threads that its library keeps busy beside the rank's own.
    pub library_threads: usize,
}

impl Needs {
    pub const NONE: Self = Self { mpi_launcher: false, unpinned: false, library_threads: 0 };
}

impl Job {
    fn needs(&self, need: fn(&Needs) -> bool) -> bool {
        self.backends.iter().any(|(_, needs)| need(needs))
    }

    fn most_threads_per_rank(&self) -> usize {
        let library = self.backends.iter().map(|(_, needs)| needs.library_threads).max();
        self.threads_per_rank.max(1) + library.unwrap_or(0)
    }
}

/// One rank of a job that has formed and agreed on its settings.
pub struct Session {
    pub place: Place,
    pub control: Arc<Control>,
    pub progress: Arc<Progress>,
    /// Each world rank's host, numbered from 0 in order of appearance.
    pub host_of_rank: Vec<usize>,
    /// This host has more busy threads than cores to run them on.
    pub crowded: bool,
    /// Some host of the job has.
    pub any_crowded: bool,
    ledger: Option<Arc<Ledger>>,
}

impl Session {
    /// On rank 0, changes the report and saves it. Elsewhere it does nothing.
    pub fn record(&self, change: impl FnOnce(&mut Report)) -> Result<()> {
        let saved = self.ledger.as_ref().map_or(Ok(()), |ledger| ledger.record(change));
        self.progress.tick();
        saved
    }

    /// On rank 0, looks at the report without saving it. Elsewhere it returns `None`.
    #[allow(dead_code)]
    pub fn read<T>(&self, look: impl FnOnce(&Report) -> T) -> Option<T> {
        self.ledger.as_ref().map(|ledger| ledger.read(look))
    }
}

/// Starts the ranks, or becomes one and runs `body`. Returns the exit code: that of the fault, which
/// has been printed, or else the one that `body` returned on rank 0. An `Err` has not been printed.
pub fn execute(mut job: Job, body: impl FnOnce(&Session) -> Result<u8>) -> Result<u8> {
    job.timeout = job.timeout.min(LONGEST_TIMEOUT);
    if let Some(brief) = Brief::inherited()? {
        let seat = brief.seat()?;
        return rank::run(job, seat, brief.launcher, Some(brief), body);
    }
    let part = match launcher::plan(&job.launch, job.default_ranks, job.ranks_per_process)? {
        Plan::Join(part) => part,
        Plan::Idle(reason) => {
            console::tell(reason);
            return Ok(exit::DONE);
        }
    };
    check(&job, &part)?;
    if !part.is_rank {
        return parent::run(&job, &part);
    }
    let Part { launcher, ranks, world_size, meeting, .. } = part;
    if let Some(asked) = job.launch.ranks.filter(|&asked| ranks.start == 0 && asked != world_size) {
        console::tell(format_args!(
            "{launcher} started {world_size} ranks, so --ranks {asked} does not apply"
        ));
    }
    let seat = Seat { rank: ranks.start, world_size, meeting, timeout: job.timeout };
    rank::run(job, seat, launcher, None, body)
}

fn check(job: &Job, part: &Part) -> Result<()> {
    if job.repeat > 1 && part.launcher != Launcher::None {
        return Err(Error::usage(format!(
            "--repeat needs fresh launches, which collbench cannot make under {}; run the launcher in a loop",
            part.launcher
        )));
    }
    if job.needs(|needs| needs.mpi_launcher) && !part.is_rank && part.ranks.len() < part.world_size {
        return Err(Error::usage("backend mpi needs mpirun or srun to start each of its ranks"));
    }
    // Only rank 0's host has the folders to look at.
    if part.ranks.start == 0 && !part.is_rank {
        job.outputs.check(job.repeat)?;
    }
    Ok(())
}

/// The signals that end a job, and any `others`.
fn catch_signals(others: &[i32]) -> Result<Signals> {
    let hangup = Some(SIGHUP).filter(|&signal| !is_ignored(signal));
    Signals::new([SIGINT, SIGTERM].into_iter().chain(hangup).chain(others.iter().copied()))
        .map_err(|error| Error::failure(format!("cannot catch signals: {error}")))
}
