//! The `mpirun` command through which collbench starts itself for the mpi backend.

use std::path::Path;
use std::process::Command;

use crate::model::{Error, Result};
use crate::sys::environment;

/// Each MPI ignores the others' settings. Binding is off because the ranks pin themselves, as they do
/// without mpirun, and Open MPI would put both of a rank's busy threads on one core.
const SETTINGS: &[(&str, &str)] = &[
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("OMPI_MCA_orte_execute_quiet", "1"),
    ("OMPI_MCA_odls_base_sigkill_timeout", "0"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
    ("PRTE_MCA_hwloc_default_binding_policy", "none"),
    ("I_MPI_PIN", "0"),
];

/// Variables from which mpirun would learn of an allocation, and spread the ranks over it.
const ALLOCATIONS: &[&str] = &[
    "SLURM_JOBID",
    "SLURM_JOB_ID",
    "SLURM_NODELIST",
    "PBS_JOBID",
    "PBS_NODEFILE",
    "LSB_JOBID",
    "LSB_MCPU_HOSTS",
];

/// Starts `ranks` processes on this host. The program and its arguments are still to be added.
pub fn command(ranks: usize) -> Result<Command> {
    let mpirun = environment::mpirun().ok_or_else(|| {
        Error::failure(
            "backend mpi is unavailable: no mpirun is on PATH; install Open MPI or MPICH \
             (pip install mpich), or start collbench under your own MPI launcher",
        )
    })?;
    let mut command = Command::new(&mpirun);
    // Intel's mpirun is a script that looks for its helpers on PATH.
    let (home, path) = (mpirun.parent().map(Path::to_owned), environment::folders("PATH"));
    if let Some(home) = home.filter(|home| !path.contains(home))
        && let Ok(path) = std::env::join_paths([home].into_iter().chain(path))
    {
        command.env("PATH", path);
    }
    command.envs(SETTINGS.iter().copied().filter(|(name, _)| std::env::var_os(name).is_none()));
    for name in ALLOCATIONS {
        command.env_remove(name);
    }
    command.arg("-n").arg(ranks.to_string());
    Ok(command)
}
