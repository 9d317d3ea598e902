//! Builds the double as a shared library. This file is part of the tests, and not of the library.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// A folder with the double under the names of the four libraries, built once per version.
pub static DOUBLE: LazyLock<PathBuf> = LazyLock::new(|| {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cuda_double");
    let mut hasher = DefaultHasher::new();
    let mut files: Vec<_> = source.read_dir().unwrap().map(|file| file.unwrap().path()).collect();
    files.sort();
    files.iter().for_each(|file| std::fs::read(file).unwrap().hash(&mut hasher));
    let folder =
        std::env::current_exe().unwrap().with_file_name(format!("cuda-double-{:x}", hasher.finish()));
    if !folder.exists() {
        let draft = tempfile::tempdir_in(folder.parent().unwrap()).unwrap();
        let mut rustc = Command::new("rustc");
        rustc.args(["--edition=2024", "--crate-type=cdylib", "-Copt-level=1"]).arg(source.join("lib.rs"));
        assert!(rustc.arg("-o").arg(draft.path().join("libcuda.so.1")).status().unwrap().success());
        for name in ["libnccl.so.2", "libcublas.so.13", "libnvidia-ml.so.1"] {
            symlink("libcuda.so.1", draft.path().join(name)).unwrap();
        }
        // This fails only if another test process has just built it.
        let _ = std::fs::rename(draft.path(), &folder);
    }
    folder
});

/// Makes the command load the double, whatever GPUs and libraries this host has.
pub fn use_double(command: &mut Command) -> &mut Command {
    for (name, _) in std::env::vars_os() {
        let prefixes = ["CUDA_", "NCCL_", "COLLBENCH_NCCL_", "COLLBENCH_CUBLAS_"];
        if prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command.env("LD_LIBRARY_PATH", &*DOUBLE)
}
