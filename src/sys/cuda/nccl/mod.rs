//! NCCL: the library and its communicators.

pub(super) mod api;
mod communicator;

use std::ffi::c_int;
use std::path::PathBuf;

pub use communicator::{AsyncError, CollectiveArguments, Communicator};

use super::driver::text;
use super::library::{OPEN_FLAGS, candidates};
use super::{Buffer, Gpu};
use crate::model::{Error, Register, Result};
use crate::sys::vendor::{Search, SharedLibrary, file_of, wrappers};

/// NCCL's version code, as in 22809 for 2.28.9.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Version(c_int);

impl Version {
    pub const OLDEST: Self = Self(21800);
    /// Writes nothing but to the file of its log.
    pub const QUIET_LOG: Self = Self(22200);
    /// Returns no window where it declines a symmetric registration.
    pub const DECLINES_WINDOWS: Self = Self(22900);
    pub const FLOAT8: Self = Self(22400);
    /// Added all-to-all, gather and scatter.
    pub const ALL_TO_ALL: Self = Self(22800);

    /// The first version that has this value of `NCCL_CTA_POLICY`.
    pub fn first_with_policy(policy: u8) -> Self {
        Self(if policy < 2 { 22700 } else { 22800 })
    }

    /// The first version that can register buffers in this way.
    pub fn first_with(register: Register) -> Self {
        match register {
            Register::Local => Self(21900),
            Register::Symmetric => Self(22700),
        }
    }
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
    /// The preloaded files that take some of its calls.
    pub wrappers: Vec<PathBuf>,
    api: api::Since218,
    memory_api: Option<api::Since219>,
    window_api: Option<api::Since227>,
    all_to_all_api: Option<api::Since228>,
}

impl Nccl {
    pub fn load() -> Result<Self> {
        let search = Search {
            title: "NCCL",
            setting: "COLLBENCH_NCCL_LIB",
            flags: OPEN_FLAGS,
            remedy: "install libnccl2, or nvidia-nccl-cu12 or nvidia-nccl-cu13 with pip",
        };
        // A profiler may wrap any call that does work, but has no reason to wrap this one.
        search.find_unless_preloaded(
            "ncclGetErrorString",
            candidates(&["nvidia/nccl/lib/libnccl.so.2"]),
            Self::bind,
        )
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
        let has = |register| version >= Version::first_with(register);
        let base = api::Since218::bind(find)?;
        let file = file_of(base.ncclGetErrorString as _);
        Ok(Self {
            version,
            wrappers: wrappers(base.addresses(), file.as_deref()),
            file: file.unwrap_or_default().display().to_string(),
            api: base,
            memory_api: has(Register::Local).then(|| api::Since219::bind(find)).transpose()?,
            window_api: has(Register::Symmetric).then(|| api::Since227::bind(find)).transpose()?,
            all_to_all_api: (version >= Version::ALL_TO_ALL)
                .then(|| api::Since228::bind(find))
                .transpose()?,
        })
    }

    /// Allocates the kind of memory that NCCL can register, if this version has one.
    pub fn allocate(&self, gpu: Gpu, size: usize) -> Result<Buffer> {
        let Some(api) = &self.memory_api else { return Buffer::new(gpu, size) };
        gpu.make_current()?;
        let mut start = std::ptr::null_mut();
        // SAFETY: the call writes one address.
        self.check("ncclMemAlloc", unsafe { (api.ncclMemAlloc)(&mut start, size) })
            .map_err(|error| error.context(format_args!("cannot take {size} bytes of GPU memory")))?;
        // SAFETY: NCCL has just allocated that many bytes.
        Ok(unsafe { Buffer::adopt(start, size, api.ncclMemFree) })
    }

    /// Makes one launch of all the calls that `enqueue` makes, so that they progress together.
    pub fn group(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<()> {
        // SAFETY: the call takes no arguments.
        self.check("ncclGroupStart", unsafe { (self.api.ncclGroupStart)() })?;
        // SAFETY: this ends the group begun above, which must happen even after an error.
        enqueue().and(self.check("ncclGroupEnd", unsafe { (self.api.ncclGroupEnd)() }))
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
        if status == api::IN_PROGRESS {
            return Err(Error::failure(format!(
                "{call} did not wait for its result; unset NCCL_COMM_BLOCKING"
            )));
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
