//! What a library says about itself.

use std::ffi::{CStr, c_char, c_int, c_void};

use crate::sys::vendor::functions;

functions! {
    /// This may be called before `MPI_Init`.
    VersionQuery { fn MPI_Get_library_version(*mut c_char, *mut c_int) -> c_int; }
}

/// This is more than any library's `MPI_MAX_LIBRARY_VERSION_STRING` and `MPI_MAX_ERROR_STRING`.
pub const TEXT_BYTES: usize = 1 << 16;

/// The text that `write` puts in a buffer of `TEXT_BYTES`, if it returns success.
pub fn text_from(write: impl FnOnce(*mut c_char, *mut c_int) -> c_int) -> Option<String> {
    let mut text = vec![0_u8; TEXT_BYTES];
    let code = write(text.as_mut_ptr().cast(), &mut 0);
    let text = text.split(|&byte| byte == 0).next()?;
    (code == 0).then(|| String::from_utf8_lossy(text).into_owned())
}

pub(super) fn library_version(find: impl Fn(&str) -> Option<*mut c_void>) -> Option<String> {
    let query = VersionQuery::bind(find).ok()?;
    // SAFETY: the signature is the same in every ABI, the buffer is large enough, and the call is
    // allowed before `MPI_Init`.
    text_from(|text, length| unsafe { (query.MPI_Get_library_version)(text, length) })
}

/// The vendor and version, from a version string that may run to pages.
pub fn headline(version: &str) -> String {
    let first = version.trim_start().split(['\n', ',']).next().unwrap_or_default();
    first.split_whitespace().filter(|&word| word != "Version:").collect::<Vec<_>>().join(" ")
}

/// The device of an MPICH, as in `ch4:ofi`, from its version string.
pub fn mpich_device(version: &str) -> Option<String> {
    Some(version.lines().find_map(|line| line.strip_prefix("MPICH Device:"))?.trim().to_owned())
}

/// The start of every component of Open MPI, unchanged since version 2.
#[repr(C)]
struct Component {
    _mca_version: [c_int; 3],
    _project: [u8; 16],
    _project_version: [c_int; 3],
    framework: [u8; 32],
    _framework_version: [c_int; 3],
    name: [u8; 64],
}

pub const OPEN_MPI_LAYER: &str = "mca_pml_base_selected_component";

/// The layer that Open MPI has chosen for its messages, as in `pml ucx`.
///
/// # Safety
/// `address` must be that of [`OPEN_MPI_LAYER`], in a library that has been initialised.
pub(super) unsafe fn open_mpi_layer(address: *mut c_void) -> Option<String> {
    // SAFETY: the symbol is a structure that starts with a component, and only `MPI_Init` writes to it.
    let chosen = unsafe { &*address.cast::<Component>() };
    let word = |bytes| CStr::from_bytes_until_nul(bytes).ok()?.to_str().ok();
    (word(&chosen.framework[..])? == "pml").then_some(format!("pml {}", word(&chosen.name[..])?))
}

pub fn mpich_major(headline: &str) -> Option<u32> {
    headline.strip_prefix("MPICH ")?.split('.').next()?.parse().ok()
}

/// The variable and value that make a waiting rank give up its CPU, where the library has one.
pub fn yield_setting(headline: &str) -> Option<(&'static str, &'static str)> {
    if headline.starts_with("Open MPI") {
        Some(("OMPI_MCA_mpi_yield_when_idle", "1"))
    } else if headline.starts_with("Intel(R) MPI") {
        Some(("I_MPI_WAIT_MODE", "1"))
    } else {
        (mpich_major(headline) >= Some(5)).then_some(("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_headline_is_the_vendor_and_version() {
        assert_eq!(headline("Open MPI v4.1.4, package: Debian OpenMPI, ident: 4.1.4"), "Open MPI v4.1.4");
        assert_eq!(headline("MPICH Version:\t4.0.2\nMPICH Device:\tch4:ucx\n"), "MPICH 4.0.2");
    }

    #[test]
    fn only_newer_mpich_can_be_told_to_yield() {
        assert!(yield_setting("MPICH 4.0.2").is_none());
        assert!(yield_setting("MPICH 5.0.2").is_some());
    }
}
