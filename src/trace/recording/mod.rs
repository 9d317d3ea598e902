//! What `collbench record` saved of an MPI program, for `explain`, `replay` and `tune`.
//!
//! `file` reads one rank. A [`Profile`] says where the time went, `promises` what the calls were like, and `replay`
//! gives the calls as a trace.

mod clocks;
mod file;
mod profile;
mod promises;
mod replay;
mod routines;
#[cfg(test)]
mod tests;
mod waits;

use std::path::{Path, PathBuf};

pub use file::{Doing, Rank, is_recorded};
pub use profile::{Profile, RankTimes, Row};
pub use promises::Conduct;
pub use routines::name;

use crate::io::files::cannot_read;
use crate::model::{Error, Finding, FindingKind, Library, Result, Severity};
use crate::sys::recorder::layout::NAME;

/// The recorder's own file starts with this, and lies in the folder.
pub const RECORDER_PREFIX: &str = ".recorder-";
/// A run of which nothing was recorded leaves this file, which holds the nanoseconds since 1970 of its start.
pub const UNSEEN_FILE: &str = ".unseen";
pub const UNSEEN: &str = "it ended without an MPI_Init that could be seen. record sees only a dynamically linked MPI; \
    for any other program, give tune its calls with --workload";
/// Of all the files together.
const LARGEST_BYTES: u64 = 8 << 30;
/// The ranks of one job leave `MPI_Init` within this of each other, even by clocks that are badly set.
const LONGEST_START_S: f64 = 600.0;

/// One run of a program.
pub struct Run {
    pub program: String,
    pub library: Library,
    pub library_file: String,
    pub world_size: usize,
    /// Those that have a file, in order. There is at least one.
    pub ranks: Vec<Rank>,
    /// The world ranks of each, in its own order.
    pub communicators: Vec<Vec<usize>>,
}

fn names_in(folder: &Path) -> impl Iterator<Item = String> {
    folder.read_dir().into_iter().flatten().flatten().filter_map(|entry| entry.file_name().into_string().ok())
}

pub fn is_rank_file(name: &str) -> bool {
    let number = name.strip_prefix(NAME[0]).and_then(|rest| rest.strip_suffix(NAME[1]));
    number.is_some_and(|number| number.parse::<usize>().is_ok())
}

/// The ranks' files in a folder.
pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    names_in(folder).filter(|name| is_rank_file(name)).map(|name| folder.join(name)).collect()
}

/// Whether `record` has written to this folder, or this is a rank's file.
pub fn is_recording(path: &Path) -> bool {
    path.file_name().and_then(|name| name.to_str()).is_some_and(is_rank_file)
        || names_in(path).any(|name| is_rank_file(&name) || name.starts_with(RECORDER_PREFIX))
}

impl Run {
    pub fn alone(&self) -> Option<Finding> {
        let message = format!(
            "{} ran as a job of one rank, which communicates nothing. Under the launcher of another MPI, each process \
             runs so: start it with that of {}.",
            self.program, self.library
        );
        (self.world_size == 1).then(|| Finding::new(Severity::Warning, FindingKind::OneRank, message))
    }

    /// From a folder, or from one rank's file.
    pub fn load(path: &Path) -> Result<Self> {
        let files = if path.is_dir() { files_in(path) } else { vec![path.to_owned()] };
        if files.is_empty() {
            return Err(Error::usage(format!("{} holds no rank's file, as when {UNSEEN}", path.display())));
        }
        Self::read(&files)
    }

    /// There is at least one file.
    pub fn read(files: &[PathBuf]) -> Result<Self> {
        let (mut communicators, mut ranks, mut left) =
            (file::Communicators::default(), Vec::new(), LARGEST_BYTES);
        for path in files {
            let bytes = file::bytes_of(path).map_err(|error| cannot_read(path, &error))?;
            left = left.checked_sub(bytes.len() as u64).ok_or_else(|| {
                Error::usage(format!(
                    "the recording is over {} GiB, which is the limit; give fewer ranks' files",
                    LARGEST_BYTES >> 30
                ))
            })?;
            ranks.push(
                Rank::read(path, &bytes, &mut communicators)
                    .map_err(|cause| Error::usage(cause).context(path.display()))?,
            );
        }
        ranks.sort_by_key(|rank| rank.rank);
        let first = &ranks[0];
        let is_stranger = |pair: &&[Rank]| {
            pair[0].rank == pair[1].rank
                || (pair[0].world_size, &pair[0].library) != (pair[1].world_size, &pair[1].library)
                || (pair[0].started_unix_ns.abs_diff(pair[1].started_unix_ns)) as f64 > LONGEST_START_S * 1e9
        };
        if let Some(pair) = ranks.windows(2).find(is_stranger) {
            let [one, other] = [0, 1].map(|side| pair[side].file.display());
            return Err(Error::usage(format!(
                "{one} and {other} are not two ranks of one run, or their hosts' clocks are over ten minutes apart; record into an empty folder"
            )));
        }
        let unseen = std::fs::read_to_string(first.file.with_file_name(UNSEEN_FILE))
            .ok()
            .and_then(|ns| ns.parse().ok());
        if unseen.is_some_and(|ns: u64| ranks.iter().all(|rank| rank.started_unix_ns < ns)) {
            let (file, marker) = (first.file.display(), first.file.with_file_name(UNSEEN_FILE));
            return Err(Error::usage(format!(
                "{file} is from an earlier run, and nothing was recorded of the last; to read it anyway, remove {}",
                marker.display()
            )));
        }
        Ok(Self {
            program: first.program.clone(),
            library: first.library.clone(),
            library_file: first.library_file.clone(),
            world_size: first.world_size,
            communicators: communicators.members,
            ranks,
        })
    }

    /// The ranks that have no file.
    pub fn missing(&self) -> Vec<usize> {
        (0..self.world_size)
            .filter(|rank| self.ranks.binary_search_by_key(rank, |each| each.rank).is_err())
            .collect()
    }

    pub fn is_finished(&self) -> bool {
        self.ranks.iter().all(|rank| rank.doing == Doing::Finished)
    }

    /// The most collectives of any rank of which only the time is known.
    pub fn unlisted_calls(&self) -> u64 {
        self.ranks.iter().map(|rank| rank.progress.unlisted.calls).max().unwrap_or(0)
    }

    pub fn profile(&self) -> Profile {
        Profile::of(&self.ranks, &self.communicators)
    }

    /// It is `None` unless every call of the whole run is known.
    pub fn conduct(&self) -> Option<Conduct> {
        let is_whole =
            self.is_finished() && self.ranks.len() == self.world_size && self.unlisted_calls() == 0;
        is_whole.then(|| Conduct::of(&self.ranks, &self.communicators))
    }

    pub fn traces(&self) -> Vec<super::call::Trace> {
        replay::traces(&self.ranks, &self.communicators)
    }
}
