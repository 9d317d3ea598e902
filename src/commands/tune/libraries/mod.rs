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

use indexmap::IndexMap;
pub use nccl::objection as nccls_objection;
use serde::{Deserialize, Serialize};

use crate::model::{Collective, Error, Promise, Promises, Report, Result};

/// An empty value unsets its variable.
pub type Variables = Vec<(String, String)>;

/// One setting to try.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Candidate {
    /// The name that people know it by.
    pub name: String,
    /// The library's own word for it, which its writer uses.
    pub id: String,
    /// These force it at every size.
    pub variables: Variables,
    /// These turn off the components that would take the calls first, and so act on other collectives too.
    pub switches: Variables,
}

/// Use a candidate for one collective on this many ranks, at these sizes as collbench counts them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    pub collective: Collective,
    pub ranks: usize,
    /// It holds on up to this many more.
    #[serde(default)]
    pub more_ranks: usize,
    pub bytes: RangeInclusive<u64>,
    /// If not, it holds at every other size and rank count too.
    pub is_confined: bool,
    pub candidate: Candidate,
}

/// What makes a library follow some settings.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Written {
    pub variables: Variables,
    /// The text of Open MPI's rules file.
    pub rules_file: Option<String>,
}

pub trait Library {
    /// The algorithms of one collective.
    fn candidates(&self, collective: Collective) -> Vec<Candidate>;

    /// The settings that act on every collective at once.
    fn shared_candidates(&self) -> Vec<Candidate> {
        Vec::new()
    }

    /// Whether this collective's rules can be confined to sizes and rank counts. If not, they all have the same
    /// candidate.
    fn confines(&self, _: Collective) -> bool {
        false
    }

    /// The promise under which they could be, where they cannot.
    fn promise_to_confine(&self, _: Collective) -> Option<Promise> {
        None
    }

    /// Sizes outside a confined rule's own at which some calls follow it.
    fn other_sizes_under(&self, _: &Rule) -> Vec<u64> {
        Vec::new()
    }

    /// The rules of a collective and rank count are in ascending order of size.
    fn write(&self, rules: &[Rule]) -> Written {
        Written::of(rules.iter().flat_map(|rule| rule.candidate.all_variables()).collect())
    }

    /// The same algorithms for the safety check, whose buffers are on the host.
    fn write_for_host_memory(&self, rules: &[Rule]) -> Written {
        self.write(rules)
    }

    /// What limits the search for these collectives, for the user to know.
    fn notes(&self, _: &[Collective]) -> Vec<String> {
        Vec::new()
    }
}

/// What the ranks see of their hosts.
#[derive(Default, Serialize, Deserialize)]
pub struct Survey {
    /// The hosts that cannot see the folder.
    pub blind_hosts: Vec<String>,
    /// The names of NCCL's variables that any rank has. NCCL and its plugins set some as they start.
    pub nccl_variables: Vec<String>,
    /// The names of the expected variables that some rank has another value for, or lacks.
    pub lost_variables: Vec<String>,
}

/// What the first launch found, and what the user asked for.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub report: &'a Report,
    pub survey: &'a Survey,
    /// Whether the launcher can be made to end a job in which a host lacks Open MPI's rules file.
    pub can_guard_files: bool,
    pub assumed: &'a Promises,
    /// The collectives that are measured in place.
    pub in_place: &'a [Collective],
}

/// Finds the library that ran in a launch. It is `None` for one whose settings collbench does not know.
pub fn of(site: Site) -> Result<Option<Box<dyn Library>>> {
    let Some(backend) = site.report.backends.first() else { return Ok(None) };
    let file = Path::new(backend.details.get("library").map_or("", String::as_str));
    let mut numbers = backend.library.version.iter().flat_map(|version| version.split('.'));
    let version = [(); 2].map(|()| numbers.next().and_then(|number| number.parse().ok()).unwrap_or(0));
    Ok(Some(match backend.library.name.as_str() {
        "Open MPI" => Box::new(open_mpi::OpenMpi::ask(file, version[0], site)?),
        "Intel MPI" => Box::new(intel_mpi::IntelMpi::ask(file)?),
        "MPICH" => Box::new(mpich::Mpich::ask(file)?),
        "UCC" => {
            Box::new(ucc::Ucc::ask(file, backend.device, site.in_place.contains(&Collective::ReduceScatter))?)
        }
        "NCCL" => Box::new(nccl::Nccl { version, in_force: site.survey.nccl_variables.clone() }),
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
    let program = command.get_program().display().to_string();
    let ran = command.stdin(Stdio::null()).output();
    let ran = ran.map_err(|error| Error::failure(format!("cannot run {program}: {error}")))?;
    match ran.status.success() {
        true => Ok(String::from_utf8_lossy(&ran.stdout).into_owned()),
        false => {
            Err(Error::failure(format!("{program} failed: {}", String::from_utf8_lossy(&ran.stderr).trim())))
        }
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

pub fn variables<const N: usize>(pairs: [(&str, &str); N]) -> Variables {
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
}

impl Candidate {
    fn new(name: &str, id: &str, variables: Variables) -> Self {
        Self { name: name.to_owned(), id: id.to_owned(), variables, switches: Vec::new() }
    }

    pub fn all_variables(&self) -> Variables {
        [&self.switches[..], &self.variables].concat()
    }

    /// Whether it acts on collectives other than its own.
    pub fn is_wide(&self) -> bool {
        !self.switches.is_empty()
    }
}

impl Rule {
    /// Whether it can slow other collectives, as by turning a component off, or by holding for the parts that they are
    /// built from.
    pub fn is_wide(&self) -> bool {
        self.candidate.is_wide() || !self.is_confined
    }

    pub fn rank_counts(&self) -> RangeInclusive<usize> {
        self.ranks..=self.ranks + self.more_ranks
    }

    pub fn holds_at(&self, collective: Collective, ranks: usize, bytes: u64) -> bool {
        collective == self.collective
            && (!self.is_confined || self.rank_counts().contains(&ranks) && self.bytes.contains(&bytes))
    }
}

impl Written {
    /// A later value of a variable replaces an earlier one.
    pub fn of(variables: Variables) -> Self {
        Self { variables: IndexMap::<_, _>::from_iter(variables).into_iter().collect(), rules_file: None }
    }

    pub fn on_top_of(self, base: &Variables) -> Self {
        Self { rules_file: self.rules_file, ..Self::of([&base[..], &self.variables].concat()) }
    }
}
