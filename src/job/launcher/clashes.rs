//! Variables that contradict the launcher that was detected, and would give a job of the wrong size.

use super::per_rank;
use super::table::Launcher;
use super::task::{Task, Unit};
use super::variables::Variables;
use crate::model::{Error, Result};

const USE_FLAGS: &str = "set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT from its variables";

/// Each launcher that collbench cannot read, by the variable that shows it, with the remedy.
const UNSUPPORTED: &[(&str, &str, &str)] = &[
    ("PMI_ID", "mpiexec -pmi-port", "leave out -pmi-port"),
    ("PMIX_RANK", "prterun or another PMIx launcher", "use mpirun, or prterun --personality ompi"),
    ("ALPS_APP_PE", "aprun", USE_FLAGS),
    ("MPIRUN_RANK", "mpirun_rsh of an old MVAPICH", USE_FLAGS),
    ("MP_CHILD", "IBM's poe", USE_FLAGS),
    ("PET_RDZV_ENDPOINT", "an elastic PyTorchJob", "run torchrun --no-python collbench"),
];

/// Refuses a process that a launcher which collbench cannot read may have started many times over.
pub fn refuse_unsupported(variables: &Variables, launcher: Launcher, task: &Task) -> Result<()> {
    // These launchers set such variables themselves, or else run inside the one that did.
    let is_inner = task.unit == Unit::Rank && launcher != Launcher::Slurm;
    if is_inner && !((launcher.is_guess() || launcher == Launcher::Flux) && task.is_lone_task()) {
        return Ok(());
    }
    let is_harmless = |name| match name {
        "PMIX_RANK" if launcher == Launcher::Flux => {
            variables.peek("PMIX_NAMESPACE").is_none_or(|space| !space.starts_with("prte"))
        }
        "PMIX_RANK" => variables.peek("PMIX_NAMESPACE").is_some_and(|space| space.starts_with("slurm.pmix")),
        "PET_RDZV_ENDPOINT" => task.count != Some(1) || variables.peek("PET_NNODES").is_none_or(|n| n == "1"),
        _ => false,
    };
    match UNSUPPORTED.iter().find(|(name, ..)| variables.has(name) && !is_harmless(name)) {
        Some((name, what, remedy)) => Err(Error::usage(format!(
            "{name} is set, as by {what}, from which collbench cannot learn the job's size; {remedy}, \
             or add --launcher {launcher} to ignore it"
        ))),
        None => Ok(()),
    }
}

/// Refuses PyTorch's variables where they were exported around `srun`, and so are alike in every task.
pub fn refuse_leftovers(variables: &Variables, launcher: Launcher, task: &Task) -> Result<()> {
    let Some(step) = slurm_step(variables).filter(|_| launcher.is_guess()) else { return Ok(()) };
    let (tasks, task_id) = (step.count.unwrap_or(1), step.index);
    if task.is_lone_task() {
        return Err(Error::usage(format!(
            "WORLD_SIZE is 1, but slurm started {tasks} tasks; add --launcher slurm for one job of \
             {tasks} ranks, or --launcher {launcher} for separate jobs of one"
        )));
    }
    // A task may also run a job of its own that happens to be as large as the step.
    let is_local = task.local_count == task.count
        || variables.peek("MASTER_ADDR").is_some_and(super::is_loopback) && step.local_count != step.count;
    if task.index == 0 && task_id > 0 && task.count == step.count && !is_local {
        let name = if launcher == Launcher::Env { "RANK" } else { "LOCAL_RANK" };
        return Err(Error::usage(format!(
            "{name} makes this process rank 0 of {tasks}, but SLURM_PROCID is {task_id}; if {name} and \
             WORLD_SIZE were exported around srun, add --launcher slurm, and if not, --launcher {launcher}"
        )));
    }
    Ok(())
}

/// The Slurm step around this process, if it has several tasks.
fn slurm_step(variables: &Variables) -> Option<Task> {
    let step = Launcher::Slurm.is_present(variables).then(|| per_rank::slurm(variables))?;
    step.ok().filter(|step| !step.is_lone_task())
}
