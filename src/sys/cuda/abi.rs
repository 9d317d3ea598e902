//! Checks the hand-written declarations against NVIDIA's own headers, libraries and assembler.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::cublas;
use super::library::open;
use super::nccl::{Nccl, Version, api};
use crate::model::{DType, MatmulType, ReduceOp};

/// A function's name, parameter types and result type, as written in Rust.
pub type Declaration = (&'static str, &'static [&'static str], &'static str);

fn peer(path: &str) -> PathBuf {
    Path::new(&std::env::var_os("COLLBENCH_PEERS").expect("source scripts/peers-env first")).join(path)
}

fn c_type(rust: &str) -> String {
    let rust = rust.trim_start_matches(['*', ' ']);
    match (rust.split_once(' '), rust) {
        (Some(("const", target)), _) => format!("{} const *", c_type(target)),
        (Some(("mut", target)), _) => format!("{} *", c_type(target)),
        (_, "usize") => "size_t".to_owned(),
        _ => rust.trim_start_matches("c_").to_owned(),
    }
}

fn signatures(declarations: &[Declaration]) -> impl Iterator<Item = String> {
    declarations.iter().map(|(name, parameters, result)| {
        let parameters: Vec<_> = parameters.iter().map(|each| c_type(each)).collect();
        let parameters = if parameters.is_empty() { "void".to_owned() } else { parameters.join(", ") };
        format!("__builtin_types_compatible_p(__typeof__(&{name}), {} (*)({parameters}))", c_type(result))
    })
}

fn sizes(names: &[&str], size: usize) -> Vec<String> {
    names.iter().map(|name| format!("sizeof({name}) == {size}")).collect()
}

/// Has the C compiler prove each claim about a header.
fn prove(header: &Path, claims: &[String]) {
    let folder = tempfile::tempdir().unwrap();
    // The CUDA headers include this file from another package, but use it only in C++.
    std::fs::create_dir(folder.path().join("nv")).unwrap();
    std::fs::write(folder.path().join("nv/target"), "").unwrap();
    let asserts: Vec<_> = claims.iter().map(|claim| format!("_Static_assert({claim}, {claim:?});")).collect();
    let source = format!("#include <cuda.h>\n#include {header:?}\n{}\n", asserts.join("\n"));
    std::fs::write(folder.path().join("claims.c"), source).unwrap();
    let mut cc = Command::new("cc");
    cc.current_dir(&folder).args(["-fsyntax-only", "claims.c", "-I.", "-I"]);
    let output = cc.arg(peer("nvidia-cu13/nvidia/cu13/include")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

fn nccl_claims(version: Version) -> Vec<String> {
    let mut claims =
        sizes(&["ncclResult_t", "ncclDataType_t", "ncclRedOp_t"], size_of::<api::ncclResult_t>());
    claims.extend(sizes(&["ncclComm_t"], size_of::<api::ncclComm_t>()));
    claims.extend(sizes(&["ncclUniqueId"], size_of::<api::ncclUniqueId>()));
    claims.push(format!("_Alignof(ncclUniqueId) == {}", align_of::<api::ncclUniqueId>()));
    claims.push(format!("ncclSuccess == {} && ncclInProgress == {}", api::SUCCESS, api::IN_PROGRESS));
    claims.push(format!("ncclRemoteError == {}", api::REMOTE_ERROR));
    let c_name = |name: &str| format!("nccl{}{}", name[..1].to_uppercase(), name[1..].replace('_', ""));
    // The old header declares bfloat16 only for C++.
    let in_header =
        |dtype: DType| version >= Version::FLOAT8 || !(dtype.is_float8() || dtype == DType::BFloat16);
    for &dtype in DType::ALL.iter().filter(|&&dtype| in_header(dtype)) {
        claims.push(format!("{} == {}", c_name(dtype.name()), api::data_type(dtype)));
    }
    claims.extend(ReduceOp::ALL.iter().map(|&op| format!("{} == {}", c_name(op.name()), api::operator(op))));
    claims.extend(signatures(api::Version::DECLARATIONS).chain(signatures(api::Since218::DECLARATIONS)));
    if version >= Version::ALL_TO_ALL {
        claims.extend(signatures(api::Since228::DECLARATIONS));
    }
    claims
}

#[test]
#[ignore = "needs NVIDIA's wheels and a C compiler"]
fn nccl_is_declared_as_in_the_oldest_and_a_recent_release() {
    for (folder, version) in [("nvidia-cu12", "2.18.1"), ("nvidia-cu13", "2.28.9")] {
        let folder = peer(folder).join("nvidia/nccl");
        let nccl = Nccl::bind(&open(&folder.join("lib/libnccl.so.2")).unwrap()).unwrap();
        assert_eq!(nccl.version.to_string(), version);
        assert!(Path::new(&nccl.file).starts_with(folder.canonicalize().unwrap()), "{}", nccl.file);
        prove(&folder.join("include/nccl.h"), &nccl_claims(nccl.version));
    }
}

#[test]
#[ignore = "needs NVIDIA's wheels and a C compiler"]
fn cublas_is_declared_as_in_its_header() {
    let folder = peer("nvidia-cu13/nvidia/cu13");
    cublas::Api::bind(&open(&folder.join("lib/libcublas.so.13")).unwrap()).unwrap();
    let enums =
        ["cublasStatus_t", "cublasOperation_t", "cudaDataType", "cublasComputeType_t", "cublasGemmAlgo_t"];
    let mut claims = sizes(&enums, size_of::<std::ffi::c_int>());
    claims.extend(signatures(cublas::Api::DECLARATIONS));
    claims.push(format!("CUBLAS_STATUS_SUCCESS == {}", cublas::SUCCESS));
    claims.push(format!("CUBLAS_OP_N == {}", cublas::NOT_TRANSPOSED));
    claims.push(format!("CUBLAS_GEMM_DEFAULT == {}", cublas::DEFAULT_ALGORITHM));
    for (dtype, stored, computed) in [
        (MatmulType::Float32, "32F", "32F"),
        (MatmulType::Tf32, "32F", "32F_FAST_TF32"),
        (MatmulType::Float16, "16F", "32F"),
        (MatmulType::BFloat16, "16BF", "32F"),
    ] {
        let ours = cublas::formats(dtype);
        claims.push(format!("CUDA_R_{stored} == {} && CUBLAS_COMPUTE_{computed} == {}", ours.0, ours.1));
    }
    prove(&folder.join("include/cublas_v2.h"), &claims);
}

#[test]
#[ignore = "needs NVIDIA's ptxas"]
fn the_spin_kernel_assembles_from_turing_to_blackwell() {
    for architecture in ["sm_75", "sm_80", "sm_90", "sm_100", "sm_120"] {
        let binary = tempfile::NamedTempFile::new().unwrap();
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/src/sys/cuda/spin.ptx");
        let mut ptxas = Command::new(peer("nvidia-nvcc/nvidia/cu13/bin/ptxas"));
        let output = ptxas.args([source, "-arch", architecture, "-o"]).arg(binary.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
