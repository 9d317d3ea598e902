//! Refuses a series that varies what none of its backends would notice, since it could only report a tie.

use std::collections::BTreeSet;
use std::path::Path;

use super::{JobSettings, Vary};
use crate::backend::{BackendKind, Switch};
use crate::io::text;
use crate::job::relay::Relay;
use crate::measure::BackendSetup;
use crate::model::{DeviceKind, Error, Result};

const MPI: &[&str] = &["mpi"];
/// The backends that can read the variables with each prefix, their owner first. The first match counts.
const READERS: &[(&str, &[&str])] = &[
    ("NCCL_SOCKET_", &["nccl", "torch-nccl", "gloo", "tcp", "torch-gloo", "xla"]),
    ("NCCL_", &["nccl", "torch-nccl"]),
    ("TORCH_NCCL_", &["torch-nccl"]),
    ("GLOO_DEVICE_TRANSPORT", &["torch-gloo"]),
    ("GLOO_", &["gloo", "tcp", "torch-gloo", "xla"]),
    ("XLA_", &["xla"]),
    ("UCC_", &["ucc", "mpi"]),
    ("UCX_", &["mpi", "ucc", "nccl", "torch-nccl"]),
    ("FI_", &["mpi", "ucc", "nccl", "torch-nccl"]),
    ("OMPI_MCA_", MPI),
    ("MPIR_CVAR_", MPI),
    ("MPICH_", MPI),
    ("I_MPI_", MPI),
    ("MV2_", MPI),
    ("MVP_", MPI),
    ("COLLBENCH_MPI_LIB", MPI),
    ("COLLBENCH_UCC_LIB", &["ucc"]),
    ("COLLBENCH_NCCL_LIB", &["nccl"]),
];

/// Behind a `--via`, only the ranks know what `auto` is, so the check is left to them.
pub fn check(job: &JobSettings, vias: &[String], varies: &[Vary], setup: &BackendSetup) -> Result<()> {
    let varied = |name: &str| varies.iter().find(|vary| vary.name == name);
    let backends = match varied("backend") {
        _ if varied("config").or(varied("device")).is_some() => None,
        Some(vary) => {
            let names = vary.values.iter().flat_map(|list| list.split(','));
            let on_device = |backend: BackendKind| (backend, job.device.unwrap_or(backend.devices[0]));
            names.map(|name| name.parse().ok().map(on_device)).collect()
        }
        None if job.is_automatic() && !vias.is_empty() && Relay::inherited().is_none() => None,
        None => Some(Vec::from_iter(setup.backend.iter().copied().zip(setup.device.iter().copied()))),
    };
    backends.map_or(Ok(()), |backends| refuse_idle_variants(vias, varies, &backends))
}

/// `backends` are all that the series measures.
fn refuse_idle_variants(
    vias: &[String],
    varies: &[Vary],
    backends: &[(BackendKind, DeviceKind)],
) -> Result<()> {
    let by_via = Vec::from_iter(vias.iter().map(|via| settings_of(via)));
    let differing =
        by_via.iter().flatten().filter(|setting| !by_via.iter().all(|other| other.contains(setting)));
    // One MPI's launcher beside `srun` compares ways to launch, and not two MPIs.
    let all_have_mpirun = by_via.iter().all(|settings| settings.iter().any(|(name, _)| name == LAUNCHER));
    let differing =
        differing.map(|(name, _)| name.as_str()).filter(|&name| name != LAUNCHER || all_have_mpirun);
    for name in varies.iter().map(|vary| vary.name.as_str()).chain(differing) {
        let readers = match (name, READERS.iter().find(|(prefix, _)| name.starts_with(prefix))) {
            (LAUNCHER, _) => MPI.to_vec(),
            ("pages", _) => BackendKind::names(|entry| entry.switches.contains(&Switch::Pages)),
            (_, Some((_, readers))) => readers.to_vec(),
            (_, None) => continue,
        };
        // A plugin may call any library, and on a GPU any backend may call NCCL.
        let reads = |&(backend, device): &(BackendKind, DeviceKind)| {
            readers.contains(&backend.name)
                || (backend.source().is_some() && name != "pages")
                || (device != DeviceKind::Cpu && name.starts_with("NCCL_"))
        };
        if !backends.iter().any(reads) {
            return Err(Error::usage(format!(
                "the launches differ in {name}, which has no effect on {}; give --backend {}",
                text::list(text::distinct(backends.iter().map(|(backend, _)| backend.name))),
                readers[0]
            )));
        }
    }
    Ok(())
}

const LAUNCHER: &str = "their MPI launcher";

/// The MPI launcher and the variables that a command names, with their values.
fn settings_of(via: &str) -> BTreeSet<(String, &str)> {
    let words = Vec::from_iter(via.split_whitespace().map(|word| word.trim_matches(['"', '\''])));
    let setting = |at: usize| match words[at..] {
        ["--mca" | "-mca", name, value, ..] => Some((format!("OMPI_MCA_{name}"), value)),
        ["-genv" | "-env", name, value, ..] if !name.contains('=') => Some((name.to_owned(), value)),
        _ => match words[at].split_once('=') {
            Some((name, value)) => Some((name.to_owned(), value)),
            None => {
                let program = Path::new(words[at]).file_name()?.to_str()?;
                let is_mpi = ["mpirun", "mpiexec", "orterun"].iter().any(|name| program.starts_with(name));
                is_mpi.then(|| (LAUNCHER.to_owned(), words[at]))
            }
        },
    };
    (0..words.len()).filter_map(setting).collect()
}

#[test]
fn only_what_a_backend_reads_may_differ() {
    let is_accepted = |vias: &[&str], vary: &str, backend: &str| {
        let vias = Vec::from_iter(vias.iter().map(|&via| via.to_owned()));
        let backend: BackendKind = backend.parse().unwrap();
        let backends = [(backend, backend.devices[0])];
        refuse_idle_variants(&vias, &[vary.parse().unwrap()], &backends).is_ok()
    };
    for (vias, vary, reader, other) in [
        (&[][..], "NCCL_ALGO=Ring,Tree", "nccl", "gloo"),
        (&[], "NCCL_SOCKET_IFNAME=a,b", "tcp", "shm"),
        (&[], "UCX_TLS=sm,tcp", "python:mine.py", "tcp"),
        (&[], "pages=huge,normal", "shm", "torch-gloo"),
        (&["/a/mpirun -np 2", "/b/mpirun -np 2"], "X=1", "mpi", "nccl"),
        (&["mpirun --mca btl tcp", "mpirun --mca btl vader"], "X=1", "mpi", "tcp"),
        (&["env NCCL_ALGO=Ring", "env"], "X=1", "nccl", "mpi"),
    ] {
        assert!(is_accepted(vias, vary, reader) && !is_accepted(vias, vary, other), "{vias:?} {vary}");
    }
    for vias in [["mpirun --mca btl tcp -np 2", "mpirun --mca btl tcp -np 4"], ["mpirun -np 2", "srun -n 2"]]
    {
        assert!(is_accepted(&vias, "X=1,2", "tcp"), "{vias:?}");
    }
}
