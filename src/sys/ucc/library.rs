//! Finds and loads libucc.

use std::ffi::{CStr, c_uint};
use std::path::PathBuf;

use libloading::os::unix::{RTLD_LOCAL, RTLD_NOW};

use super::ffi::{self, Functions, GenericTypes, MemoryQuery, Status};
use crate::model::{Error, Result};
use crate::sys::environment::{own_prefix, variable};
use crate::sys::vendor::{self, Search, SharedLibrary};

const SONAME: &str = "libucc.so.1";
const SEARCH: Search = Search {
    title: "UCC",
    setting: "COLLBENCH_UCC_LIB",
    // Binding every symbol now turns a clash with an older UCX into an error and not a crash.
    flags: RTLD_NOW | RTLD_LOCAL,
    remedy: "install it (conda install -c conda-forge ucc)",
};

/// A library that is loaded but not yet initialised.
pub struct Installation {
    pub(super) functions: Functions,
    memory_query: Option<MemoryQuery>,
    generic_types: Result<GenericTypes>,
    pub version: [c_uint; 3],
    pub file: Option<PathBuf>,
}

impl Installation {
    pub fn find() -> Result<Self> {
        let named = |name| variable(name).map(PathBuf::from);
        let prefixes = [named("HPCX_UCC_DIR"), own_prefix(), named("CONDA_PREFIX")].into_iter().flatten();
        let installed = prefixes.map(|prefix| prefix.join("lib").join(SONAME)).find(|file| file.exists());
        SEARCH.find_unless_preloaded(
            "ucc_status_string",
            [installed.unwrap_or_else(|| SONAME.into())],
            Self::bind,
        )
    }

    fn bind(library: SharedLibrary) -> Result<Self> {
        let functions = Functions::bind(|name| library.address(name))?;
        let [mut major, mut minor, mut patch] = [0; 3];
        // SAFETY: this is the signature in `ucc.h`, and the call needs no initialisation.
        unsafe { (functions.ucc_get_version)(&mut major, &mut minor, &mut patch) };
        if major != 1 {
            return Err(Error::failure(format!("it is version {major}.{minor}, and 1.x is needed")));
        }
        Ok(Self {
            functions,
            memory_query: MemoryQuery::bind(|name| library.address(name)).ok(),
            generic_types: GenericTypes::bind(|name| library.address(name)),
            version: [major, minor, patch],
            file: vendor::file_of(functions.ucc_status_string as _),
        })
    }

    /// The files that take some of the calls in place of the library.
    pub fn wrappers(&self) -> Vec<PathBuf> {
        vendor::wrappers(self.functions.addresses(), self.file.as_deref())
    }

    pub fn name(&self) -> String {
        let [major, minor, patch] = self.version;
        format!("UCC {major}.{minor}.{patch}")
    }

    pub(super) fn generic_types(&self) -> Result<GenericTypes> {
        self.generic_types.clone()
    }

    /// Whether the CUDA memory component was loaded when the library was initialised.
    pub(super) fn supports_cuda(&self) -> bool {
        // SAFETY: the function has this signature, and only reads a table.
        self.memory_query
            .is_some_and(|query| unsafe { (query.ucc_mc_available)(ffi::MEMORY_TYPE_CUDA) } == ffi::OK)
    }

    #[inline]
    pub(super) fn check(&self, function: &str, status: Status) -> Result<()> {
        if status >= ffi::OK {
            return Ok(());
        }
        // SAFETY: UCC returns a static string for every status.
        let text = unsafe { CStr::from_ptr((self.functions.ucc_status_string)(status)) };
        Err(Error::failure(format!("UCC's {function} failed: {}", text.to_string_lossy())))
    }
}
