//! Finds the MPI library that belongs to the launcher.

use std::path::{Path, PathBuf};

use libloading::os::unix::{RTLD_GLOBAL, RTLD_LAZY};
use procfs::process::Process;

use crate::model::Result;
use crate::sys::vendor::{Search, SharedLibrary};

const OPEN_MPI: &[&str] = &["libmpi.so.40"];
const MPICH: &[&str] = &["libmpi.so.12", "libmpich.so.12"];
const STANDARD: &[&str] = &["libmpi_abi.so.1"];

pub fn load<T>(bind: impl Fn(SharedLibrary) -> Result<T>) -> Result<T> {
    let launcher = launching_ancestor().or_else(launcher_on_path);
    let names = library_names(launcher.as_deref(), |variable| std::env::var_os(variable).is_some());
    // No other library may stand in for the launcher's own, even if that one fails to load.
    let (candidates, remedy) = match launcher.and_then(|launcher| installed_with(&launcher, &names)) {
        Some(file) => (vec![file], "load the environment of the launcher's MPI"),
        None => (
            names.iter().map(PathBuf::from).collect(),
            "install Open MPI or MPICH (on Debian: apt install openmpi-bin)",
        ),
    };
    // Open MPI's plug-ins look for its symbols in the global scope.
    let flags = RTLD_LAZY | RTLD_GLOBAL;
    Search { title: "MPI library", setting: "COLLBENCH_MPI_LIB", flags, remedy }.find(candidates, bind)
}

/// The libraries that go with one of the programs of an MPI launcher.
fn family_of(program: &Path) -> Option<&'static [&'static str]> {
    match program.file_name()?.to_str()? {
        "orted" | "orterun" | "prte" | "prted" | "prterun" => Some(OPEN_MPI),
        "hydra_pmi_proxy" | "mpiexec.hydra" | "mpiexec.gforker" => Some(MPICH),
        _ => None,
    }
}

fn library_names(launcher: Option<&Path>, is_set: impl Fn(&str) -> bool) -> Vec<&'static str> {
    let family = if is_set("OMPI_COMM_WORLD_SIZE") {
        Some(OPEN_MPI)
    } else if is_set("PMI_SIZE") {
        Some(MPICH)
    } else {
        launcher.and_then(family_of)
    };
    family.map_or_else(|| [OPEN_MPI, MPICH, STANDARD].concat(), |family| [family, STANDARD].concat())
}

/// Looks past wrappers such as a shell or `numactl`.
fn launching_ancestor() -> Option<PathBuf> {
    let parent_of = |process: &Process| Process::new(process.stat().ok()?.ppid).ok();
    std::iter::successors(Process::myself().ok(), parent_of)
        .filter_map(|process| process.exe().ok())
        .find(|program| family_of(program).is_some())
}

fn launcher_on_path() -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    let find = |name| std::env::split_paths(&path).find_map(|folder| folder.join(name).canonicalize().ok());
    find("mpirun").or_else(|| find("mpiexec"))
}

fn installed_with(launcher: &Path, names: &[&str]) -> Option<PathBuf> {
    let prefix = launcher.parent()?.parent()?;
    let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    let folders = ["lib", "lib64", "lib/release", &multiarch].map(|folder| prefix.join(folder));
    names
        .iter()
        .flat_map(|name| folders.iter().map(move |folder| folder.join(name)))
        .find(|file| file.exists())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_launchers_variables_choose_among_libraries_in_one_prefix() {
        let prefix = tempfile::tempdir().unwrap();
        let (launcher, lib) = (prefix.path().join("bin/orterun"), prefix.path().join("lib64"));
        std::fs::create_dir(&lib).unwrap();
        for name in ["libmpi.so.40", "libmpich.so.12", "libmpi_abi.so.1"] {
            std::fs::write(lib.join(name), "").unwrap();
        }
        let found = |set| installed_with(&launcher, &library_names(Some(&launcher), |name| name == set));
        assert_eq!(found("PMI_SIZE"), Some(lib.join("libmpich.so.12")));
        assert_eq!(found("OMPI_COMM_WORLD_SIZE"), Some(lib.join("libmpi.so.40")));
        assert_eq!(found("SLURM_NTASKS"), Some(lib.join("libmpi.so.40")));
    }
}
