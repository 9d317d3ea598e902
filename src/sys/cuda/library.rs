//! Where NVIDIA's libraries may be: on the loader's path, or among Python's packages.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use libloading::os::unix::{RTLD_LOCAL, RTLD_NOW};

use crate::sys::environment;

pub const OPEN_FLAGS: i32 = RTLD_NOW | RTLD_LOCAL;

/// Takes paths inside Python's `site-packages`, best first, whose last parts are the loader's names.
/// The environment that collbench is installed in comes before the system, and after `LD_LIBRARY_PATH`.
/// Python is asked only once everything before it has been tried.
pub fn candidates(wheel_files: &[&str]) -> impl Iterator<Item = PathBuf> {
    let names = || wheel_files.iter().filter_map(|file| Path::new(file).file_name()).map(PathBuf::from);
    let in_folder = move |folder: PathBuf| names().map(move |name| folder.join(name));
    let in_wheels = move || {
        let in_folder = |folder: PathBuf| wheel_files.iter().map(move |file| folder.join(file));
        std::iter::once_with(python_path).flatten().flat_map(in_folder)
    };
    let own = environment::own_prefix().into_iter().flat_map(move |prefix| {
        let asked_for = environment::folders("LD_LIBRARY_PATH").into_iter().flat_map(in_folder);
        asked_for.chain(in_wheels()).chain(in_folder(prefix.join("lib")))
    });
    own.filter(|file| file.exists()).chain(names()).chain(in_wheels().filter(|file| file.exists()))
}

/// Lists the folders that Python imports from, or none if there is no Python.
fn python_path() -> Vec<PathBuf> {
    let script = r"import sys; print(*sys.path, sep='\n')";
    let asked = Command::new(environment::python()).args(["-c", script]).stdin(Stdio::null()).output();
    let listing = asked.map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&listing).lines().map(PathBuf::from).filter(|path| path.is_absolute()).collect()
}
