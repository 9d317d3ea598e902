//! NCCL: the library and its communicators.

pub(super) mod api;
mod communicator;

use std::ffi::c_int;

pub use communicator::{AsyncError, CollectiveArguments, Communicator};

use super::driver::text;
use super::library::{OPEN_FLAGS, candidates};
use crate::model::{Error, Result};
use crate::sys::vendor::{Search, SharedLibrary, file_of};

/// NCCL's version code, as in 22809 for 2.28.9.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Version(c_int);

impl Version {
    pub const OLDEST: Self = Self(21800);
    pub const FLOAT8: Self = Self(22400);
    /// Added all-to-all, gather and scatter.
    pub const ALL_TO_ALL: Self = Self(22800);
}

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // Up to 2.8 the minor version had one digit.
        let major = if self.0 < 10000 { 1000 } else { 10000 };
        write!(f, "{}.{}.{}", self.0 / major, self.0 % major / 100, self.0 % 100)
    }
}

pub struct Nccl {
    pub version: Version,
    pub file: String,
    api: api::Since218,
    newer_api: Option<api::Since228>,
}

impl Nccl {
    pub fn load() -> Result<Self> {
        let search = Search {
            title: "NCCL",
            setting: "COLLBENCH_NCCL_LIB",
            flags: OPEN_FLAGS,
            remedy: "install libnccl2, or nvidia-nccl-cu12 or nvidia-nccl-cu13 with pip",
        };
        search.find(candidates(&["nvidia/nccl/lib/libnccl.so.2"]), Self::bind)
    }

    pub(super) fn bind(library: SharedLibrary) -> Result<Self> {
        let find = |name: &str| library.address(name);
        let get_version = api::Version::bind(find)?.ncclGetVersion;
        let mut version = Version(0);
        // SAFETY: the call writes one integer, and needs no GPU.
        let status = unsafe { get_version(&mut version.0) };
        if status != api::SUCCESS || version < Version::OLDEST {
            return Err(Error::failure(format!(
                "it is version {version}, and {} is needed",
                Version::OLDEST
            )));
        }
        let newer_api = (version >= Version::ALL_TO_ALL).then(|| api::Since228::bind(find)).transpose()?;
        let file = file_of(get_version as _).unwrap_or_default().display().to_string();
        Ok(Self { version, file, api: api::Since218::bind(find)?, newer_api })
    }

    /// What every rank needs to join one communicator. The caller starts listening for them.
    pub fn unique_id(&self) -> Result<Vec<u8>> {
        let mut id = api::ncclUniqueId([0; _]);
        // SAFETY: the call writes one id.
        self.check("ncclGetUniqueId", unsafe { (self.api.ncclGetUniqueId)(&mut id) })?;
        Ok(id.0.to_vec())
    }

    fn check(&self, call: &str, status: api::ncclResult_t) -> Result<()> {
        if status == api::SUCCESS {
            return Ok(());
        }
        // SAFETY: both return static strings, and the second ignores its communicator.
        let (kind, detail) = unsafe {
            let detail = (self.api.ncclGetLastError)(std::ptr::null_mut());
            (text((self.api.ncclGetErrorString)(status)), text(detail))
        };
        let detail = if detail.trim().is_empty() { "NCCL_DEBUG=WARN shows more" } else { detail.trim() };
        Err(Error::failure(format!("{call} failed: {kind} ({detail})")))
    }
}
