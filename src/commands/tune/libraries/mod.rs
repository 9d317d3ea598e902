//! What each library lets its users choose, and how a choice is written down.

mod intel_mpi;
mod mpich;
mod nccl;
mod open_mpi;
#[cfg(test)]
mod tests;
mod ucc;

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::model::{Collective, Error, Report, Result};

pub type Variables = Vec<(String, String)>;

/// One setting to try.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Candidate {
    /// The name that people know it by.
    pub name: String,
    /// The library's own word for it, which its writer uses.
    pub id: String,
    /// These force it at every size.
    pub variables: Variables,
}

/// Use a candidate for one collective on this many ranks, at these sizes as collbench counts them.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub collective: Collective,
    pub ranks: usize,
    pub bytes: RangeInclusive<u64>,
    pub candidate: Candidate,
}

/// What makes a library follow some rules.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Written {
    pub variables: Variables,
    pub file: Option<RulesFile>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RulesFile {
    pub name: &'static str,
    /// The variable that takes its path.
    pub variable: &'static str,
    pub text: String,
}

pub trait Library {
    /// The algorithms of one collective.
    fn candidates(&self, collective: Collective) -> Vec<Candidate>;

    /// The settings that act on every collective at once.
    fn shared_candidates(&self) -> Vec<Candidate> {
        Vec::new()
    }

    /// Whether a rule can be confined to sizes and rank counts. If not, the rules of one collective
    /// all have the same candidate.
    fn has_ranges(&self) -> bool;

    /// The rules of a collective and rank count are in ascending order of size. Without ranges, the
    /// variables that force each candidate are all that there is to write.
    fn write(&self, rules: &[Rule]) -> Written {
        let forced = rules.iter().flat_map(|rule| rule.candidate.variables.iter().cloned());
        Written { variables: indexmap::IndexSet::<_>::from_iter(forced).into_iter().collect(), file: None }
    }

    /// What a user of these rules must know.
    fn caveats(&self, _rules: &[Rule]) -> Vec<&'static str> {
        Vec::new()
    }
}

/// Finds the library that ran in a launch. It is `None` for one whose settings collbench does not know.
pub fn of(report: &Report) -> Result<Option<Box<dyn Library>>> {
    let Some(backend) = report.backends.first() else { return Ok(None) };
    let (name, file) = (
        backend.implementation.as_str(),
        Path::new(backend.details.get("library").map_or("", String::as_str)),
    );
    let mut numbers =
        name.split(|each: char| !each.is_ascii_digit()).filter_map(|number| number.parse().ok());
    let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    let hosts = std::collections::BTreeSet::from_iter(report.ranks.iter().map(|rank| &rank.host)).len();
    Ok(Some(match name.split(' ').next().unwrap_or_default() {
        "Open" => {
            Box::new(open_mpi::OpenMpi::ask(file, version.0 >= 5 && 1 < hosts && hosts < report.world_size)?)
        }
        "Intel(R)" => Box::new(intel_mpi::IntelMpi::ask(file)?),
        "MPICH" => Box::new(mpich::Mpich::ask(file)?),
        "UCC" => Box::new(ucc::Ucc::ask(file)?),
        "NCCL" => Box::new(nccl::Nccl { version }),
        _ => return Ok(None),
    }))
}

/// The program of that name in the installation that a library's file belongs to.
fn tool(library: &Path, name: &str) -> Result<PathBuf> {
    library.ancestors().map(|prefix| prefix.join("bin").join(name)).find(|path| path.is_file()).ok_or_else(
        || {
            let library = library.display();
            Error::failure(format!(
                "{name}, which lists the algorithms of {library}, is not installed beside it on this host"
            ))
        },
    )
}

fn output(command: &mut Command) -> Result<String> {
    let ran = command
        .stdin(Stdio::null())
        .output()
        .map_err(|error| Error::failure(format!("cannot run {command:?}: {error}")))?;
    match ran.status.success() {
        true => Ok(String::from_utf8_lossy(&ran.stdout).into_owned()),
        false => Err(Error::failure(format!(
            "{command:?} failed: {}",
            String::from_utf8_lossy(&ran.stderr).trim()
        ))),
    }
}

/// The name in MPI of the call that collbench makes, for the collectives whose size picks an algorithm.
fn mpi_name(collective: Collective) -> Option<&'static str> {
    Some(match collective {
        Collective::AllReduce => "allreduce",
        Collective::Reduce => "reduce",
        Collective::Broadcast => "bcast",
        Collective::AllGather => "allgather",
        Collective::ReduceScatter => "reduce_scatter_block",
        Collective::Gather => "gather",
        Collective::Scatter => "scatter",
        Collective::AllToAll => "alltoall",
        Collective::Barrier => "barrier",
        _ => return None,
    })
}

/// A rule overrides the library's own check that an algorithm suits the operator.
fn commutative_only(rules: &[Rule]) -> Option<&'static str> {
    rules.iter().any(|rule| rule.collective.reduces()).then_some(
        "Do not use these rules in a program that reduces with its own non-commutative operator, from MPI_Op_create: \
         a forced algorithm can then give wrong results. MPI's built-in operators are safe.",
    )
}

fn variables<const N: usize>(pairs: [(&str, &str); N]) -> Variables {
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
}

impl Rule {
    /// The sizes of one rank's share, by which some libraries choose.
    fn share_bytes(&self) -> RangeInclusive<u64> {
        let shares = if self.collective.divides_size() { self.ranks as u64 } else { 1 };
        self.bytes.start().div_ceil(shares)..=self.bytes.end() / shares
    }
}
