//! Launchers that start one process for each rank.

use super::hostlist::first_host;
use super::task::Task;
use super::variables::{Variables, endpoint};
use crate::model::{Error, Result};
use crate::sys::pmi::LauncherStore;

fn counted(variables: &Variables, rank: &[&str], size: &[&str], local_size: &[&str]) -> Result<Task> {
    Ok(Task::per_rank(
        variables.number(rank)?,
        variables.number(size)?,
        variables.optional_number(local_size)?,
    ))
}

fn with_master(variables: &Variables, task: Task) -> Result<Task> {
    let hosts = variables.get("MASTER_ADDR").map(str::to_owned).into_iter().collect();
    Ok(Task { hosts, port: variables.optional_number(&["MASTER_PORT"])?, ..task })
}

/// Names a one-host job after its launcher: the nearest ancestor that was not itself given a rank.
fn local_job(variables: &Variables, task: &Task, rank_variable: &str) -> Option<String> {
    if task.local_count != task.count {
        return None;
    }
    let mut ancestors = (variables.ancestors)().into_iter();
    let launcher = ancestors.find(|each| !each.variables.iter().any(|name| name == rank_variable))?;
    Some(format!("pid {}", launcher.pid))
}

pub fn env(variables: &Variables) -> Result<Task> {
    with_master(variables, counted(variables, &["RANK"], &["WORLD_SIZE"], &["LOCAL_WORLD_SIZE"])?)
}

pub fn torchrun(variables: &Variables) -> Result<Task> {
    let task = env(variables)?;
    // The restart count is no part of the name, because each host's agent keeps a count of its own.
    let job = variables.get("TORCHELASTIC_RUN_ID").map(str::to_owned);
    Ok(Task { job, port_is_taken: variables.get("TORCHELASTIC_USE_AGENT_STORE") == Some("True"), ..task })
}

/// Lightning sets no RANK, and does not say how many processes each host has.
pub fn lightning(variables: &Variables) -> Result<Task> {
    let (local_rank, size) = (variables.number(&["LOCAL_RANK"])?, variables.number(&["WORLD_SIZE"])?);
    let node: usize = variables.optional_number(&["NODE_RANK", "GROUP_RANK"])?.unwrap_or(0);
    let local_size: Option<usize> = variables.optional_number(&["LOCAL_WORLD_SIZE"])?;
    if node > 0 && local_size.is_none() {
        return Err(Error::usage("on several hosts, set LOCAL_WORLD_SIZE to the devices on each"));
    }
    let rank = node.saturating_mul(local_size.unwrap_or(0)).saturating_add(local_rank);
    let mut task = with_master(variables, Task::per_rank(rank, size, local_size))?;
    if task.hosts.is_empty() {
        task.hosts.push("localhost".to_owned());
    }
    Ok(Task { port_is_taken: true, ..task })
}

pub fn paddle(variables: &Variables) -> Result<Task> {
    let rank = ["PADDLE_GLOBAL_RANK", "PADDLE_TRAINER_ID"];
    let task =
        counted(variables, &rank, &["PADDLE_GLOBAL_SIZE", "PADDLE_TRAINERS_NUM"], &["PADDLE_LOCAL_SIZE"])?;
    let names = ["PADDLE_MASTER", "PADDLE_TRAINER_ENDPOINTS"];
    let Some((name, list)) = names.iter().find_map(|name| Some((name, variables.get(name)?))) else {
        return Ok(task);
    };
    let (host, port) = endpoint(name, list.split(',').next().unwrap_or(list))?;
    Ok(Task { hosts: vec![host], port: Some(port), port_is_taken: true, ..task })
}

pub fn open_mpi(variables: &Variables) -> Result<Task> {
    let rank = "OMPI_COMM_WORLD_RANK";
    let task = counted(variables, &[rank], &["OMPI_COMM_WORLD_SIZE"], &["OMPI_COMM_WORLD_LOCAL_SIZE"])?;
    let (uri, namespace) = (variables.get("OMPI_MCA_orte_hnp_uri"), variables.get("PMIX_NAMESPACE"));
    let hosts = match uri {
        Some(uri) => mpirun_addresses(uri),
        None => namespace.and_then(mpirun_host).into_iter().collect(),
    };
    let job = uri.or(namespace).map(str::to_owned).or_else(|| local_job(variables, &task, rank));
    let store = namespace.map(|_| LauncherStore::Pmix);
    Ok(Task { job, hosts, hosts_are_a_guess: true, store, ..task })
}

/// Version 4 gives `JOB.0;tcp://ADDRESS,ADDRESS:PORT;tcp6://[ADDRESS]:PORT`.
fn mpirun_addresses(uri: &str) -> Vec<String> {
    let lists =
        uri.split(';').filter_map(|assignment| Some(assignment.split_once("://")?.1.rsplit_once(':')?.0));
    lists.flat_map(|list| list.split(',')).map(|host| host.trim_matches(['[', ']']).to_owned()).collect()
}

/// Version 5 names its jobs `prterun-HOST-PID@N`.
fn mpirun_host(namespace: &str) -> Option<String> {
    Some(namespace.split_once('-')?.1.rsplit_once('-')?.0.to_owned())
}

pub fn hydra(variables: &Variables) -> Result<Task> {
    let task = counted(variables, &["PMI_RANK"], &["PMI_SIZE"], &["MPI_LOCALNRANKS"])?;
    // MPICH's proxy is told on its command line where mpiexec listens. Intel's is not.
    let mpiexec = (variables.ancestors)().into_iter().find_map(|ancestor| {
        ancestor.arguments.into_iter().skip_while(|each| each != "--control-port").nth(1)
    });
    let hosts = mpiexec.iter().filter_map(|text| Some(text.rsplit_once(':')?.0.to_owned())).collect();
    let job = variables.get("I_MPI_HYDRA_UUID").map(str::to_owned).or(mpiexec);
    let job = job.or_else(|| local_job(variables, &task, "PMI_RANK"));
    Ok(Task { job, hosts, hosts_are_a_guess: true, store: pmi_socket(variables), ..task })
}

fn pmi_socket(variables: &Variables) -> Option<LauncherStore> {
    variables.get("PMI_FD")?.parse().ok().map(LauncherStore::Pmi)
}

pub fn flux(variables: &Variables) -> Result<Task> {
    let task = counted(variables, &["FLUX_TASK_RANK"], &["FLUX_JOB_SIZE"], &[])?;
    Ok(Task {
        local_count: tasks_per_host(task.count, variables.optional_number(&["FLUX_JOB_NNODES"])?),
        job: variables.get("FLUX_JOB_ID").map(|job| format!("flux {job}")),
        hosts_are_a_guess: true,
        store: pmi_socket(variables),
        ..task
    })
}

/// Gives a number only where the tasks can be spread evenly.
fn tasks_per_host(tasks: Option<usize>, hosts: Option<usize>) -> Option<usize> {
    let (tasks, hosts) = (tasks?, hosts?);
    (tasks.checked_rem(hosts)? == 0).then(|| tasks / hosts)
}

pub fn mvapich(variables: &Variables) -> Result<Task> {
    let prefix = if variables.has("MVP_COMM_WORLD_RANK") { "MVP" } else { "MV2" };
    let [rank, size, local] =
        ["RANK", "SIZE", "LOCAL_SIZE"].map(|name| format!("{prefix}_COMM_WORLD_{name}"));
    let task = counted(variables, &[&rank], &[&size], &[&local])?;
    // Only Hydra's socket is known to accept a second `init`, which MPI will send. Slurm's does not.
    let store = pmi_socket(variables).filter(|_| variables.has("MPI_LOCALRANKID"));
    Ok(Task { job: local_job(variables, &task, &rank), hosts_are_a_guess: true, store, ..task })
}

pub fn pals(variables: &Variables) -> Result<Task> {
    let task = counted(variables, &["PALS_RANKID"], &["PMI_SIZE", "WORLD_SIZE"], &["PALS_LOCAL_SIZE"])?;
    let job = variables.get("PALS_APID").map(str::to_owned);
    let job = job.or_else(|| local_job(variables, &task, "PALS_RANKID"));
    Ok(Task { job, hosts_are_a_guess: true, ..task })
}

pub fn jsrun(variables: &Variables) -> Result<Task> {
    let task =
        counted(variables, &["JSM_NAMESPACE_RANK"], &["JSM_NAMESPACE_SIZE"], &["JSM_NAMESPACE_LOCAL_SIZE"])?;
    let step = variables.get("PMIX_NAMESPACE").unwrap_or_default();
    let job = variables.get("LSB_JOBID").map(|job| format!("lsf {job} {step}"));
    Ok(Task { job, hosts_are_a_guess: true, ..task })
}

pub fn slurm(variables: &Variables) -> Result<Task> {
    let task = counted(variables, &["SLURM_PROCID"], &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"], &[])?;
    let nodes = variables.get("SLURM_STEP_NODELIST").or_else(|| variables.get("SLURM_JOB_NODELIST"));
    let first = nodes.map(first_host).transpose()?;
    let one_host = first.is_some() && first.as_deref() == nodes;
    let hosts = if one_host { Some(1) } else { variables.optional_number(&["SLURM_STEP_NUM_NODES"])? };
    let step = variables.get("SLURM_STEP_ID").unwrap_or_default();
    Ok(Task {
        local_count: tasks_per_host(task.count, hosts),
        job: variables.get("SLURM_JOB_ID").map(|job| format!("slurm {job}.{step}")),
        hosts: first.into_iter().collect(),
        // A node's name need not resolve, and --distribution can put rank 0 elsewhere.
        hosts_are_a_guess: true,
        ..task
    })
}
