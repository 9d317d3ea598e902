//! Works out this process's role in the job, from the flags and the launcher's variables.

mod clashes;
pub mod cpus;
mod detect;
#[cfg(feature = "unstable-internals")]
pub mod fuzz;
mod hostlist;
mod locate;
pub mod mpirun;
mod per_node;
mod per_rank;
mod table;
mod task;
#[cfg(test)]
mod tests;
mod variables;

use std::ops::Range;

pub use table::Launcher;
use task::{Found, Task, Unit};
use variables::Variables;

use super::control::Rendezvous;
use crate::model::{Error, Result};
use crate::sys::pmi::LauncherStore;

pub const MOST_LOCAL_RANKS: usize = 1024;
pub const MOST_RANKS: usize = 1 << 20;
/// PyTorch's and PARAM's usual port.
const DEFAULT_PORT: u16 = 29500;

#[derive(Clone, Debug, Default, clap::Args, serde::Serialize, serde::Deserialize)]
#[command(next_help_heading = "Launch")]
pub struct LaunchFlags {
    /// Processes to start on this host, where no launcher has started one per rank [default: one per GPU, else 2]
    #[arg(long, value_name = "N")]
    pub ranks: Option<usize>,
    /// Ranks that each process of a launcher starts, as under `srun --ntasks-per-node 1` [default: 1]
    #[arg(long, value_name = "N")]
    pub ranks_per_task: Option<usize>,
    /// Hosts in the job, each of which runs this command [default: from the launcher]
    #[arg(long, value_name = "N")]
    pub nodes: Option<usize>,
    /// This host's number, from 0 [default: from the launcher]
    #[arg(long, value_name = "N")]
    pub node_rank: Option<usize>,
    /// Name or address of rank 0's host [default: from the launcher]
    #[arg(long, value_name = "HOST", visible_alias = "master-addr")]
    pub master_ip: Option<String>,
    /// Port on which rank 0 waits for the others [default: from the launcher]
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    pub master_port: Option<u16>,
    /// Whose variables to read; `none` ignores them all [default: the innermost launcher's]
    #[arg(long, value_name = "NAME")]
    pub launcher: Option<Launcher>,
    /// Do not give each rank that collbench starts its own share of the CPUs
    #[arg(long)]
    pub no_pin: bool,
    /// Ignored. DeepSpeed's launcher passes it, and sets LOCAL_RANK as well
    #[arg(long, alias = "local_rank", hide = true, value_name = "N")]
    pub local_rank: Option<usize>,
}

impl LaunchFlags {
    /// Takes from `fallback` each flag that was not given.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            ranks: self.ranks.or(fallback.ranks),
            ranks_per_task: self.ranks_per_task.or(fallback.ranks_per_task),
            local_rank: self.local_rank.or(fallback.local_rank),
            nodes: self.nodes.or(fallback.nodes),
            node_rank: self.node_rank.or(fallback.node_rank),
            master_ip: self.master_ip.or(fallback.master_ip),
            master_port: self.master_port.or(fallback.master_port),
            launcher: self.launcher.or(fallback.launcher),
            no_pin: self.no_pin || fallback.no_pin,
        }
    }
}

/// What this process is to do for the job.
#[derive(Debug, PartialEq)]
pub enum Role {
    /// This host has no role in the job, for this reason.
    Idle(String),
    Join(Assignment),
}

/// The ranks that this process is, or must start.
#[derive(Debug, PartialEq)]
pub struct Assignment {
    pub launcher: Launcher,
    pub ranks: Range<usize>,
    pub world_size: usize,
    pub rendezvous: Rendezvous,
    /// A launcher started this process as the one rank in `ranks`.
    pub is_rank: bool,
    /// No other process of this job starts ranks on this host.
    pub owns_host: bool,
    /// The launcher can be asked where rank 0 is, and the rendezvous holds only guesses until then.
    pub store: Option<LauncherStore>,
    /// Reasons why the job may not have the size that the user expects.
    pub warnings: Vec<String>,
}

pub fn role(flags: &LaunchFlags, default_ranks: usize, ranks_per_process: usize) -> Result<Role> {
    role_from(&Variables::of_this_process(), flags, default_ranks, ranks_per_process)
}

fn role_from(variables: &Variables, flags: &LaunchFlags, default_ranks: usize, each: usize) -> Result<Role> {
    let (launcher, task) = match detect::detect(variables, flags)? {
        (_, Found::Idle(reason)) => return Ok(Role::Idle(reason)),
        // A shell under `srun --pty` is one task, and the flags say what is wanted inside it.
        (launcher, Found::Task(task))
            if task.is_lone_task() && !launcher.is_mpi() && flags.ranks.or(flags.nodes).is_some() =>
        {
            (Launcher::None, Task::per_node(0, Some(1)))
        }
        (launcher, Found::Task(task)) => (launcher, task),
    };
    let (index, count, local) = match task.unit {
        Unit::Rank if flags.nodes.or(flags.node_rank).is_some() => {
            let ranks = flags.ranks.map_or("N".to_owned(), |ranks| ranks.to_string());
            return Err(Error::usage(format!(
                "{launcher} has already started and numbered the processes, so --nodes and --node-rank do not \
                 apply; leave them out, and to start {ranks} ranks from each process use --ranks-per-task \
                 {ranks}. To number the hosts yourself, give all of --launcher none --nodes COUNT \
                 --node-rank NUMBER --master-ip HOST"
            )));
        }
        Unit::Rank => (task.index, task.count, flags.ranks_per_task.unwrap_or(each)),
        Unit::Node => {
            if launcher == Launcher::None && flags.nodes > Some(1) && flags.node_rank.is_none() {
                return Err(Error::usage("--nodes needs --node-rank, from 0 on rank 0's host"));
            }
            let local =
                flags.ranks_per_task.or(flags.ranks).or(task.ranks).unwrap_or(default_ranks.max(each));
            (flags.node_rank.unwrap_or(task.index), flags.nodes.or(task.count), local)
        }
    };
    let count =
        count.ok_or_else(|| Error::usage(format!("{launcher} does not give the size; add --nodes")))?;
    if !(1..=MOST_LOCAL_RANKS).contains(&local) {
        let flag = if flags.ranks_per_task.is_some() { "--ranks-per-task" } else { "--ranks" };
        return Err(Error::usage(format!("{flag} must be from 1 to {MOST_LOCAL_RANKS}, not {local}")));
    }
    let world_size = checked_world_size(task.unit, index, count, local)?;
    let store =
        task.store.filter(|_| count > 1 && task.local_count != Some(count) && flags.master_ip.is_none());
    let rendezvous = rendezvous(variables, flags, launcher, &task, count)?;
    let (ranks, is_rank) = (index * local..(index + 1) * local, task.unit == Unit::Rank && local == 1);
    let is_alone = task.unit == Unit::Node || task.local_count == Some(1);
    let owns_host = count == 1 || (is_alone && !rendezvous.hosts.iter().any(|host| is_loopback(host)));
    let ranks_on_host =
        if task.unit == Unit::Node { Some(local) } else { task.local_count.map(|n| n.saturating_mul(local)) };
    // `--ranks` may also repeat the job's size, unless it could mean more ranks on hosts that have one.
    let is_obeyed = |asked| Some(asked) == ranks_on_host || (asked == world_size && ranks_on_host != Some(1));
    if let Some(asked) = flags.ranks.filter(|&asked| !is_obeyed(asked)) {
        let by = flags.ranks_per_task.map_or(launcher.to_string(), |each| format!("--ranks-per-task {each}"));
        let here = ranks_on_host.map_or(String::new(), |ranks| format!(", {ranks} on this host"));
        return Err(Error::usage(format!(
            "--ranks or the config asks for {asked} ranks, but {by} started {world_size}{here}; make them agree, \
             or start {asked} from each process with --ranks-per-task {asked}"
        )));
    }
    let warnings = Vec::from_iter(ignored_launcher(variables, flags));
    Ok(Role::Join(Assignment {
        launcher,
        ranks,
        world_size,
        rendezvous,
        is_rank,
        owns_host,
        store,
        warnings,
    }))
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host == "::1" || host.starts_with("127.")
}

/// `--launcher none` is obeyed, but without `--nodes` it makes a separate job of each of a launcher's processes.
fn ignored_launcher(variables: &Variables, flags: &LaunchFlags) -> Option<String> {
    if flags.launcher != Some(Launcher::None) || flags.nodes.is_some() {
        return None;
    }
    let (launcher, task) = match detect::detect(variables, &LaunchFlags::default()) {
        Ok((launcher, Found::Task(task))) => (launcher, task),
        Ok(_) => return None,
        Err(_) => return Some("a launcher's variables are set, and with --launcher none each process that it started runs a separate job".to_owned()),
    };
    let count = task.count.filter(|&count| count > 1)?;
    Some(format!(
        "{launcher} started {count} processes, and with --launcher none each runs a separate job; \
         for one job, use --ranks-per-task in its place"
    ))
}

/// An MPI library aborts the process, leaving no fault in the report, if Slurm gives it no way to connect.
pub fn mpi_warning(launcher: Launcher) -> Option<String> {
    let variables = Variables::of_this_process();
    let can_connect = ["PMI_", "PMIX_", "PALS_"].iter().any(|prefix| variables.has_prefix(prefix));
    (launcher == Launcher::Slurm && !can_connect).then(|| {
        "this Slurm step sets no PMI or PMIx variable, so MPI may abort as it starts; \
         add --mpi=pmix or --mpi=pmi2 to srun"
            .to_owned()
    })
}

fn checked_world_size(unit: Unit, index: usize, count: usize, local: usize) -> Result<usize> {
    if index >= count {
        return Err(Error::usage(match unit {
            Unit::Rank => format!("the launcher's rank, {index}, is not below its world size, {count}"),
            Unit::Node => format!("the node rank, {index}, is not below --nodes, {count}"),
        }));
    }
    let world_size = count.checked_mul(local).filter(|&ranks| ranks <= MOST_RANKS);
    world_size.ok_or_else(|| Error::usage(format!("a job can have at most {MOST_RANKS} ranks")))
}

fn rendezvous(
    variables: &Variables,
    flags: &LaunchFlags,
    launcher: Launcher,
    task: &Task,
    processes: usize,
) -> Result<Rendezvous> {
    if processes == 1 {
        return Ok(Rendezvous::on_this_host(format!("{:032x}", fastrand::u128(..))));
    }
    let one_host = task.local_count == Some(processes);
    let named_port = flags.master_port.or(task.port);
    let port = named_port.or(task.job.is_none().then_some(DEFAULT_PORT));
    let job = task.job.clone().unwrap_or_default();
    let key = format!("{job} {port:?} {}", variables.get("COLLBENCH_JOB_ID").unwrap_or_default());
    let port = port.filter(|&port| !(task.port_is_taken && task.port == Some(port)));
    // Without a job's name, two jobs would write the same file.
    let home = variables.peek("HOME").filter(|_| task.hosts_are_a_guess && task.job.is_some());
    let master = variables.peek("MASTER_ADDR").filter(|_| task.hosts_are_a_guess);
    let guesses: Vec<_> = task.hosts.iter().cloned().chain(master.map(str::to_owned)).collect();
    let (hosts, shared_folder) = match &flags.master_ip {
        Some(host) => (vec![host.clone()], None),
        None if one_host && task.job.is_some() => return Ok(Rendezvous::on_this_host(key)),
        None if one_host => (vec!["localhost".to_owned()], None),
        None if guesses.is_empty() && home.is_none() && task.store.is_none() => {
            let by = if launcher == Launcher::None { "--nodes" } else { launcher.name() };
            return Err(Error::usage(format!("{by} does not say where rank 0 runs; add --master-ip HOST")));
        }
        None => (guesses, home.map(Into::into)),
    };
    Ok(Rendezvous { key, hosts, port, shared_folder })
}

/// For `doctor`: the launcher that was detected, and from which variables.
pub fn describe(flags: &LaunchFlags) -> Result<String> {
    let variables = Variables::of_this_process();
    Ok(match detect::detect(&variables, flags)? {
        (Launcher::None, _) => "none; collbench starts its own ranks".to_owned(),
        (launcher, Found::Idle(reason)) => format!("{launcher}: {reason}"),
        (launcher, Found::Task(task)) => {
            let unit = if task.unit == Unit::Rank { "rank" } else { "node" };
            let count = task.count.map_or(String::new(), |count| format!(" of {count}"));
            format!("{launcher}: {unit} {}{count}, from {}", task.index, variables.consulted().join(", "))
        }
    })
}

/// This process's rank under an MPI launcher, whatever other launchers lie around that one.
pub fn mpi_rank() -> Result<Option<usize>> {
    let variables = Variables::of_this_process();
    let inner = if variables.has("MPI_LOCALRANKID") { "PMI_RANK" } else { "PALS_RANKID" };
    variables.optional_number(&[
        "OMPI_COMM_WORLD_RANK",
        "MV2_COMM_WORLD_RANK",
        "MVP_COMM_WORLD_RANK",
        inner,
        "PMI_RANK",
    ])
}

/// The MPI's own launcher that started this process, if one did.
pub fn mpi_launcher(flags: &LaunchFlags) -> Option<Launcher> {
    let (launcher, _) = detect::detect(&Variables::of_this_process(), flags).ok()?;
    launcher.is_mpi().then_some(launcher)
}
