//! What `--backend auto` means.

use crate::backend::BackendKind;
use crate::backend::device::cuda::gpu_count;
use crate::job::launcher::{self, LaunchFlags};
use crate::model::{DeviceKind, Error, Result};

/// Variables by which a scheduler or a container's runtime gives a job GPUs, and the values that give none.
/// CUDA's images set `NVIDIA_VISIBLE_DEVICES=all` on any host.
const GRANTS: &[(&str, &[&str])] = &[
    ("CUDA_VISIBLE_DEVICES", &["NoDevFiles"]),
    ("ROCR_VISIBLE_DEVICES", &["NoDevFiles"]),
    ("HIP_VISIBLE_DEVICES", &[]),
    ("ZE_AFFINITY_MASK", &[]),
    ("NVIDIA_VISIBLE_DEVICES", &["all", "none", "void"]),
    ("SLURM_GPUS_ON_NODE", &["0"]),
    ("SLURM_STEP_GPUS", &[]),
];

/// The backend, and a note that says why. A GPU that the job should have and cannot use is an error.
pub fn automatic_backend(device: Option<DeviceKind>, launch: &LaunchFlags) -> Result<(BackendKind, String)> {
    let (device, reason) = match device {
        Some(device) => (device, format!("--device is {device}")),
        None if gpu_count()? > 0 => (DeviceKind::Cuda, "this host has a GPU".to_owned()),
        None => match grant(|name| std::env::var(name).ok()) {
            None => (DeviceKind::Cpu, "no GPU was found".to_owned()),
            Some(grant) => {
                return Err(Error::failure(format!(
                    "{grant} gives this job GPUs, but no NVIDIA GPU was found; check `nvidia-smi`. For another \
                     vendor's GPUs give --backend torch:NAME, and for the CPUs --device cpu"
                )));
            }
        },
    };
    let (name, reason) = match (device, launcher::mpi_launcher(launch)) {
        (DeviceKind::Cuda, _) => ("nccl", reason),
        (DeviceKind::Cpu, Some(launcher)) => ("mpi", format!("{reason} and the launcher is {launcher}")),
        (DeviceKind::Cpu, None) => ("gloo", reason),
        _ => {
            return Err(Error::usage(format!(
                "{device} devices are reached through PyTorch; give --backend torch:NAME"
            )));
        }
    };
    Ok((name.parse().map_err(Error::usage)?, format!("backend auto chose {name}, because {reason}")))
}

/// The setting that gives this job GPUs, unless the user has hidden them.
fn grant(variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    let hides = |list: &String| list.is_empty() || list.starts_with('-');
    if variable("CUDA_VISIBLE_DEVICES").as_ref().is_some_and(hides) {
        return None;
    }
    GRANTS.iter().find_map(|(name, none)| {
        let value = variable(name).filter(|value| !hides(value) && !none.contains(&value.as_str()))?;
        Some(format!("{name}={value}"))
    })
}
