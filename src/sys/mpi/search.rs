//! Finds the MPI library that a program linked with the launcher's MPI would get.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use libloading::os::unix::{RTLD_GLOBAL, RTLD_LAZY};
use procfs::process::Process;

use crate::model::Result;
use crate::sys::environment::{mpirun, variable};
use crate::sys::vendor::{Search, SharedLibrary};

/// The file names of the libraries that share one binary interface.
type Family = &'static [&'static str];
const OPEN_MPI: Family = &["libmpi.so.40", "libmpi_ibm.so.3"];
const MPICH: Family = &["libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12"];
const STANDARD: Family = &["libmpi_abi.so.1"];

/// The variables that only the launchers of one family set.
const STATED: [(&str, Family); 5] = [
    ("OMPI_COMM_WORLD_SIZE", OPEN_MPI),
    ("MPI_LOCALRANKID", MPICH),
    ("MV2_COMM_WORLD_SIZE", MPICH),
    ("MVP_COMM_WORLD_SIZE", MPICH),
    ("PALS_RANKID", MPICH),
];

const SETTING: &str = "COLLBENCH_MPI_LIB";

/// Returns the library, and a warning for each other MPI that the user may have meant.
pub fn load<T>(bind: impl Fn(SharedLibrary) -> Result<T>) -> Result<(T, Vec<String>)> {
    let choice = choose(launching_ancestor(), mpirun(), variable);
    let (candidates, remedy) = match choice.file {
        // No other library may stand in for this one, even if it fails to load.
        Some(file) => (vec![file], "load that MPI's environment"),
        None => (
            choice.names.iter().map(PathBuf::from).collect(),
            "install Open MPI or MPICH (pip install mpich, or on Debian: apt install openmpi-bin)",
        ),
    };
    // Open MPI's plug-ins look for its symbols in the global scope.
    let search = Search { title: "MPI library", setting: SETTING, flags: RTLD_LAZY | RTLD_GLOBAL, remedy };
    let found = search.find_unless_preloaded(super::UNWRAPPED, candidates, bind)?;
    Ok((found, if variable(SETTING).is_some() { Vec::new() } else { choice.warnings }))
}

struct Choice {
    file: Option<PathBuf>,
    /// The names to give the dynamic loader if there is no such file.
    names: Vec<&'static str>,
    warnings: Vec<String>,
}

fn choose(
    ancestor: Option<PathBuf>,
    mpirun: Option<PathBuf>,
    variable: impl Fn(&str) -> Option<OsString>,
) -> Choice {
    let folders = |name| Vec::from_iter(std::env::split_paths(&variable(name).unwrap_or_default()));
    // Cray's launchers are no part of its MPI, so any mpirun on PATH belongs to something else.
    let has_ancestor = ancestor.is_some();
    let cray = variable("CRAY_MPICH_DIR").filter(|_| !has_ancestor).map(PathBuf::from);
    let launcher = ancestor.or_else(|| mpirun?.canonicalize().ok().filter(|_| cray.is_none()));
    let launchers_family = launcher.as_deref().and_then(family_of);
    let is_set = |name: &str| variable(name).is_some();
    // Flux and srun set PALS's variables on a Cray, and PMI's anywhere, for whichever MPI the program has.
    let is_scheduled = is_set("FLUX_TASK_RANK") || is_set("SLURM_PROCID");
    let stated =
        STATED.into_iter().find(|&(name, _)| is_set(name) && !(name == "PALS_RANKID" && is_scheduled));
    let (either, library_path) = ([OPEN_MPI, MPICH].concat(), folders("LD_LIBRARY_PATH"));
    let first_on_path = first_of(&library_path, &either);
    let of_module = first_on_path
        .as_ref()
        .filter(|_| is_scheduled && !has_ancestor && is_set("PMI_SIZE"))
        .and_then(|file| {
            [OPEN_MPI, MPICH].into_iter().find(|family| family.iter().any(|name| file.ends_with(name)))
        });
    let family = stated.map(|(_, family)| family).or(of_module).or(launchers_family);
    let family = family.or(cray.as_ref().map(|_| MPICH)).unwrap_or(&either);
    let names = [family, STANDARD].concat();

    let homes = match cray {
        Some(prefix) => vec![prefix.join("lib-abi-mpich"), prefix.join("lib")],
        None => launcher.as_deref().and_then(library_folders).unwrap_or_default(),
    };
    let installed = names.iter().find_map(|name| first_of(&homes, &[name]));
    // A program linked with Intel's libmpi.so.12 would never pick up Debian's libmpich.so.12.
    let last = family.iter().position(|name| installed.as_ref().is_some_and(|file| file.ends_with(name)));
    let preferred = first_of(&library_path, last.map_or(family, |last| &family[..=last]));

    let mut warnings = Vec::new();
    let mut passed_over = |what| warnings.push(format!("{what}; to measure it, name its file in {SETTING}"));
    if let Some(other) = first_on_path.filter(|other| Some(other) != preferred.as_ref()) {
        passed_over(format!(
            "{} is first on LD_LIBRARY_PATH, but is not the launcher's kind of MPI",
            other.display()
        ));
    } else if let (Some((name, family)), Some(launcher)) = (stated, launcher)
        && preferred.is_none()
        && launchers_family.is_some_and(|other| other != family)
    {
        passed_over(format!("{name} is set, which rules out the MPI of {}", launcher.display()));
    }
    Choice { file: preferred.or(installed), names, warnings }
}

/// The first file with one of the names, in the first folder that has any.
fn first_of(folders: &[PathBuf], names: &[&str]) -> Option<PathBuf> {
    let folders = folders.iter().filter(|folder| !folder.as_os_str().is_empty());
    folders.flat_map(|folder| names.iter().map(|name| folder.join(name))).find(|file| file.exists())
}

/// The libraries that go with one of the programs of an MPI launcher.
fn family_of(program: &Path) -> Option<Family> {
    match program.file_name()?.to_str()? {
        "orted" | "orterun" | "prte" | "prted" | "prterun" => Some(OPEN_MPI),
        "hydra_pmi_proxy" | "mpiexec.hydra" | "mpiexec.gforker" => Some(MPICH),
        _ => None,
    }
}

/// Looks past wrappers such as a shell or `numactl`.
fn launching_ancestor() -> Option<PathBuf> {
    let parent_of = |process: &Process| Process::new(process.stat().ok()?.ppid).ok();
    std::iter::successors(Process::myself().ok(), parent_of)
        .filter_map(|process| process.exe().ok())
        .find(|program| family_of(program).is_some())
}

fn library_folders(launcher: &Path) -> Option<Vec<PathBuf>> {
    let prefix = launcher.parent()?.parent()?;
    let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    Some(["lib", "lib64", "lib/release", &multiarch].map(|folder| prefix.join(folder)).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILES: [&str; 9] = [
        "usr/bin/orterun",
        "usr/lib64/libmpi.so.40",
        "usr/lib64/libmpich.so.12",
        "usr/lib64/libmpi_abi.so.1",
        "mpich/lib/libmpi.so.12",
        "mpich/lib/libmpi_abi.so.1",
        "intel/lib/release/libmpi.so.12",
        "ompi/lib/libmpi.so.40",
        "cray/lib-abi-mpich/libmpi.so.12",
    ];

    /// Paths are within a folder of `FILES`, where the mpirun on PATH is Open MPI's.
    #[track_caller]
    fn check(ancestor: Option<&str>, variables: &str, file: &str, warning: Option<&str>) {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for file in FILES.map(|file| root.join(file)) {
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, "").unwrap();
        }
        std::os::unix::fs::symlink("orterun", root.join("usr/bin/mpirun")).unwrap();
        let choice =
            choose(ancestor.map(|path| root.join(path)), Some(root.join("usr/bin/mpirun")), |name| {
                let settings = variables.split(' ');
                let (_, value) =
                    settings.filter_map(|each| each.split_once('=')).find(|each| each.0 == name)?;
                std::env::join_paths(value.split(':').map(|path| root.join(path))).ok()
            });
        assert_eq!(choice.file, Some(root.join(file)));
        assert_eq!(choice.warnings.len(), warning.iter().count(), "{:?}", choice.warnings);
        assert!(warning.is_none_or(|text| choice.warnings[0].contains(text)), "{:?}", choice.warnings);
    }

    const HYDRA: Option<&str> = Some("usr/bin/hydra_pmi_proxy");

    #[test]
    fn the_launcher_chooses_among_libraries_in_one_prefix() {
        check(HYDRA, "PMI_SIZE=2", "usr/lib64/libmpich.so.12", None);
        check(None, "OMPI_COMM_WORLD_SIZE=2", "usr/lib64/libmpi.so.40", None);
        check(None, "SLURM_NTASKS=2", "usr/lib64/libmpi.so.40", None);
        check(None, "PALS_RANKID=1", "usr/lib64/libmpich.so.12", Some("PALS_RANKID is set"));
    }

    #[test]
    fn under_flux_or_srun_the_users_environment_chooses() {
        for task in ["FLUX_TASK_RANK=1 PMI_SIZE=2", "SLURM_PROCID=1 PMI_SIZE=2 PALS_RANKID=1"] {
            check(None, task, "usr/lib64/libmpi.so.40", None);
            check(None, &format!("{task} LD_LIBRARY_PATH=ompi/lib"), "ompi/lib/libmpi.so.40", None);
            check(None, &format!("{task} LD_LIBRARY_PATH=mpich/lib"), "mpich/lib/libmpi.so.12", None);
        }
    }

    #[test]
    fn the_library_path_comes_before_the_launchers_prefix() {
        check(HYDRA, "LD_LIBRARY_PATH=none:mpich/lib:usr/lib64", "mpich/lib/libmpi.so.12", None);
        check(None, "LD_LIBRARY_PATH=ompi/lib", "ompi/lib/libmpi.so.40", None);
        check(None, "MPI_LOCALRANKID=1 LD_LIBRARY_PATH=mpich/lib", "mpich/lib/libmpi.so.12", None);
    }

    #[test]
    fn another_kind_of_mpi_on_the_library_path_is_passed_over_with_a_warning() {
        let warning = Some("is first on LD_LIBRARY_PATH");
        check(None, "LD_LIBRARY_PATH=mpich/lib", "usr/lib64/libmpi.so.40", warning);
        check(None, "MPI_LOCALRANKID=1 LD_LIBRARY_PATH=ompi/lib", "usr/lib64/libmpich.so.12", warning);
        let intel = Some("intel/bin/hydra_pmi_proxy");
        check(intel, "LD_LIBRARY_PATH=usr/lib64", "intel/lib/release/libmpi.so.12", warning);
    }

    #[test]
    fn crays_module_comes_before_an_mpirun_that_did_not_launch_the_job() {
        check(None, "CRAY_MPICH_DIR=cray", "cray/lib-abi-mpich/libmpi.so.12", None);
        check(None, "CRAY_MPICH_DIR=cray PMI_SIZE=2", "cray/lib-abi-mpich/libmpi.so.12", None);
        check(HYDRA, "CRAY_MPICH_DIR=cray", "usr/lib64/libmpich.so.12", None);
    }
}
