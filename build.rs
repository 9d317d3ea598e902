//! Compiles the library that `collbench record` preloads, and the C shim of the `linked-mpi` feature.

use std::env::{var, var_os};
use std::path::PathBuf;
use std::process::Command;

fn main() {
    build_recorder();
    println!("cargo::rerun-if-changed=src/sys/mpi/shim.c");
    #[cfg(feature = "linked-mpi")]
    {
        println!("cargo::rerun-if-env-changed=MPICC");
        let wrapper = var_os("MPICC").unwrap_or_else(|| "mpicc".into());
        cc::Build::new().compiler(wrapper).file("src/sys/mpi/shim.c").compile("collbench_mpi_shim");
    }
}

/// Cargo cannot put one crate's shared library into another's binary, so this calls the compiler itself.
fn build_recorder() {
    println!("cargo::rerun-if-changed=src/sys/recorder");
    let output = PathBuf::from(var_os("OUT_DIR").expect("Cargo sets it")).join("recorder.so");
    // The recorder reads MPI's arguments as 64-bit words. Elsewhere, `record` says that it has none.
    let is =
        |name: &str, value: &str| var(format!("CARGO_CFG_TARGET_{name}")).is_ok_and(|found| found == value);
    if !(is("POINTER_WIDTH", "64") && is("ENDIAN", "little") && is("ENV", "gnu")) {
        return std::fs::write(output, []).expect("OUT_DIR can be written");
    }
    // Under `cargo clippy` the wrapper is Clippy, which then checks the recorder too.
    let mut words =
        ["RUSTC_WORKSPACE_WRAPPER", "RUSTC"].into_iter().filter_map(var_os).filter(|word| !word.is_empty());
    let mut rustc = Command::new(words.next().expect("Cargo sets RUSTC"));
    rustc.args(words).args([
        "src/sys/recorder/preload/mod.rs",
        "--crate-name=recorder",
        "--crate-type=cdylib",
    ]);
    rustc.args(["--edition=2024", "--target", &var("TARGET").expect("Cargo sets it"), "-o"]).arg(output);
    for option in
        ["opt-level=2", "lto", "codegen-units=1", "panic=abort", "force-unwind-tables", "strip=symbols"]
    {
        rustc.args(["-C", option]);
    }
    // The C library is not linked, so no version of it is asked for. Before 2.34, these two were apart from it.
    rustc.arg("-Clink-arg=-Wl,--no-as-needed,-l:libdl.so.2,-l:libpthread.so.0,--as-needed");
    rustc.args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    assert!(rustc.status().expect("the compiler runs").success(), "the recorder did not compile");
}
