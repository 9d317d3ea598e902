//! The job around a measurement: starting its ranks, keeping its report, and ending it.

pub mod control;
pub mod deadlines;
pub mod environment;
pub mod launcher;
mod orphan;
mod outputs;
pub mod ranges;
mod rank;
pub mod relay;
mod report_writer;
pub mod signals;
mod supervisor;
mod topology;

use std::sync::Arc;
use std::time::Duration;

use control::{Control, JoinConfig};
use launcher::{Assignment, LaunchFlags, Role};
pub use outputs::Outputs;
use relay::Relay;
use report_writer::{ReportWriter, new_report};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use supervisor::ChildConfig;

use crate::io::console;
use crate::model::{Error, Place, Progress, Report, Result, exit};

type Presenter = Box<dyn Fn(&Report) -> Result<()> + Send + Sync>;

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
    pub timeout: Duration,
    /// The user chose `timeout`, so it holds during start-up too.
    pub timeout_given: bool,
    /// The resolved settings. All ranks must agree on them, and the report keeps them.
    pub config: serde_json::Map<String, serde_json::Value>,
    pub outputs: Outputs,
    /// Called once on rank 0 with the last report, however the run ended and from whichever
    /// thread ended it. Prints the results. Its error fails the job. If rank 0 is lost, the process
    /// that started it makes the call.
    pub present: Presenter,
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
    /// At least one host of the job is crowded.
    pub any_crowded: bool,
    writer: Option<Arc<ReportWriter>>,
}

impl Session {
    /// On rank 0, changes the report, which is saved within a second. Elsewhere it does nothing.
    pub fn record(&self, change: impl FnOnce(&mut Report)) -> Result<()> {
        let saved = self.writer.as_ref().map_or(Ok(()), |writer| writer.record(change));
        self.progress.tick();
        saved
    }

    /// On rank 0, looks at the report without saving it. Elsewhere it returns `None`.
    pub fn read<T>(&self, look: impl FnOnce(&Report) -> T) -> Option<T> {
        self.writer.as_ref().map(|writer| writer.read(look))
    }
}

/// Starts the ranks, or becomes one and runs `body`. Returns the exit code: that of the fault, which
/// has been printed, or else the one that `body` returned on rank 0. An `Err` has not been printed.
pub fn execute(mut job: Job, body: impl FnOnce(&Session) -> Result<u8>) -> Result<u8> {
    job.timeout = job.timeout.min(deadlines::LONGEST_TIMEOUT);
    let relay = Relay::inherited();
    if let Some(relay) = relay {
        job.outputs = Outputs::default();
        job.launch.ranks = job.launch.ranks.filter(|_| !relay.launcher_takes_ranks);
    }
    if let Some(child) = ChildConfig::inherited()? {
        let report = Report {
            launch_id: child.launch_id.clone(),
            started_at: child.started_at.clone(),
            ..new_report(&job, child.launcher, child.join.world_size, child.warnings.clone())
        };
        return rank::run(job, child.join.clone(), report, child.launcher, Some(child), body);
    }
    let mut assignment = match launcher::role(&job.launch, job.default_ranks, job.ranks_per_process)? {
        Role::Join(assignment) => assignment,
        Role::Idle(reason) => {
            console::tell(reason);
            return Ok(exit::DONE);
        }
    };
    check(&job, &assignment)?;
    if let Some(relay) = relay {
        // A host that is one launch ahead must not join the job before.
        assignment.rendezvous.key += &format!(" launch {}", relay.launch);
    }
    orphan::end_with_launcher();
    if job.needs(|needs| needs.mpi_launcher) && assignment.is_rank {
        assignment.warnings.extend(launcher::mpi_warning(assignment.launcher));
    }
    for warning in assignment.warnings.iter().filter(|_| assignment.ranks.start == 0) {
        console::tell(format_args!("warning: {warning}"));
    }
    assignment.locate_rank_0(job.timeout)?;
    if !assignment.is_rank {
        return supervisor::run(&job, &assignment);
    }
    let Assignment { launcher, ranks, world_size, rendezvous, warnings, .. } = assignment;
    let join = JoinConfig { rank: ranks.start, world_size, rendezvous, timeout: job.timeout };
    let report = new_report(&job, launcher, world_size, warnings);
    rank::run(job, join, report, launcher, None, body)
}

/// Whether the reader of standard output or error has stopped reading, as after Ctrl-S or in a pager.
/// A write may then block, in our code or in a library's, and that is no fault of the job's.
pub fn output_is_paused() -> bool {
    let (stdout, stderr) = (std::io::stdout(), std::io::stderr());
    let mut streams = [PollFd::new(&stdout, PollFlags::OUT), PollFd::new(&stderr, PollFlags::OUT)];
    poll(&mut streams, Some(&Timespec::default())).is_ok_and(|ready| ready < streams.len())
}

fn check(job: &Job, assignment: &Assignment) -> Result<()> {
    if job.needs(|needs| needs.mpi_launcher)
        && !assignment.is_rank
        && assignment.ranks.len() < assignment.world_size
    {
        return Err(Error::usage("backend mpi needs mpirun or srun to start each of its ranks"));
    }
    // Only rank 0's host has the folders to look at.
    if assignment.ranks.start == 0 && !assignment.is_rank {
        job.outputs.prepare()?;
    }
    Ok(())
}
