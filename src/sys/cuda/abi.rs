//! Checks the hand-written declarations against NVIDIA's own headers, libraries and assembler.

use std::path::Path;
use std::process::Command;

use super::library::OPEN_FLAGS;
use super::nccl::{Nccl, Version, api};
use super::{api as driver, cublas};
use crate::model::{DType, MatmulType, ReduceOp};
use crate::sys::vendor::SharedLibrary;
use crate::sys::vendor::header_check::{assert_in_c, peer, signatures};

fn open(file: &Path) -> SharedLibrary {
    SharedLibrary::open(file, OPEN_FLAGS).unwrap()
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
    let mut cc = Command::new("cc");
    cc.arg("-I").arg(folder.path()).arg("-I").arg(peer("nvidia-cu13/nvidia/cu13/include"));
    cc.args(["-Duchar=unsigned char", "-Dulonglong=unsigned long long"]);
    assert_in_c(&mut cc, &["cuda.h", header.to_str().unwrap()], claims);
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
        claims.extend(
            [api::Since219::DECLARATIONS, api::Since227::DECLARATIONS, api::Since228::DECLARATIONS]
                .into_iter()
                .flat_map(signatures),
        );
        claims.extend(sizes(&["ncclWindow_t"], size_of::<api::ncclWindow_t>()));
        claims.push(format!("NCCL_WIN_COLL_SYMMETRIC == {}", api::SYMMETRIC_WINDOW));
    }
    claims
}

#[test]
#[ignore = "needs NVIDIA's wheels and a C compiler"]
fn the_driver_is_declared_as_in_its_header() {
    let mut claims = sizes(
        &["CUresult", "CUdevice", "CUdevice_attribute", "CUstreamCaptureMode"],
        size_of::<driver::CUresult>(),
    );
    let handles = ["CUcontext", "CUevent", "CUfunction", "CUgraph", "CUgraphExec", "CUmodule", "CUstream"];
    claims.extend(sizes(&handles, size_of::<driver::CUstream>()));
    claims.extend(sizes(&["CUdeviceptr"], size_of::<driver::CUdeviceptr>()));
    claims.extend(sizes(&["CUuuid"], size_of::<driver::CUuuid>()));
    claims.extend(driver::CONSTANTS.iter().map(|claim| claim.to_string()));
    claims.extend(signatures(driver::Basics::DECLARATIONS).chain(signatures(driver::Api::DECLARATIONS)));
    prove(Path::new("cuda.h"), &claims);
}

#[test]
#[ignore = "needs NVIDIA's wheels and a C compiler"]
fn nccl_is_declared_as_in_the_oldest_and_a_recent_release() {
    for (folder, version) in [("nvidia-cu12", "2.18.1"), ("nvidia-cu13", "2.28.9")] {
        let folder = peer(folder).join("nvidia/nccl");
        let nccl = Nccl::bind(open(&folder.join("lib/libnccl.so.2"))).unwrap();
        assert_eq!(nccl.version.to_string(), version);
        assert!(Path::new(&nccl.file).starts_with(folder.canonicalize().unwrap()), "{}", nccl.file);
        prove(&folder.join("include/nccl.h"), &nccl_claims(nccl.version));
    }
}

#[test]
#[ignore = "needs NVIDIA's wheels and a C compiler"]
fn cublas_is_declared_as_in_its_header() {
    let folder = peer("nvidia-cu13/nvidia/cu13");
    let library = open(&folder.join("lib/libcublas.so.13"));
    cublas::Api::bind(|name| library.address(name)).unwrap();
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
fn the_kernels_assemble_from_turing_to_blackwell() {
    let architectures = ["sm_75", "sm_80", "sm_90", "sm_100", "sm_120"];
    for (architecture, kernel) in
        architectures.into_iter().flat_map(|each| [(each, "spin"), (each, "compare")])
    {
        let binary = tempfile::NamedTempFile::new().unwrap();
        let source = format!("{}/src/sys/cuda/{kernel}.ptx", env!("CARGO_MANIFEST_DIR"));
        let mut ptxas = Command::new(peer("nvidia-nvcc/nvidia/cu13/bin/ptxas"));
        let output = ptxas.args([&source, "-arch", architecture, "-o"]).arg(binary.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
