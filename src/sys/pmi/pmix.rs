//! PMIx's publish and lookup. Unlike put and get, they leave alone the data that MPI exchanges later.
#![allow(non_camel_case_types)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use libloading::os::unix::{RTLD_GLOBAL, RTLD_LAZY};
use procfs::process::{MMapPath, Process};

use crate::model::{Error, Result};
use crate::sys::vendor::{SharedLibrary, functions};

const PMIX_STRING: u16 = 3;
const PMIX_ERR_NOT_FOUND: c_int = -46;
const PMIX_RANK_INVALID: u32 = u32::MAX - 3;
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub struct pmix_proc_t {
    nspace: [u8; 256],
    rank: u32,
}

#[repr(C)]
pub struct pmix_value_t {
    kind: u16,
    /// This is the only member of the union that is used.
    string: *const c_char,
    rest: [usize; 2],
}

#[repr(C)]
pub struct pmix_info_t {
    key: [u8; 512],
    flags: u32,
    value: pmix_value_t,
}

#[repr(C)]
pub struct pmix_pdata_t {
    proc: pmix_proc_t,
    key: [u8; 512],
    value: pmix_value_t,
}

functions! {
    Pmix {
        fn PMIx_Init(*mut pmix_proc_t, *mut pmix_info_t, usize) -> c_int;
        fn PMIx_Publish(*const pmix_info_t, usize) -> c_int;
        fn PMIx_Lookup(*mut pmix_pdata_t, usize, *const pmix_info_t, usize) -> c_int;
        fn PMIx_Finalize(*const pmix_info_t, usize) -> c_int;
    }
}

const NO_PROC: pmix_proc_t = pmix_proc_t { nspace: [0; 256], rank: 0 };
const NO_VALUE: pmix_value_t = pmix_value_t { kind: 0, string: null(), rest: [0; 2] };

/// This process's name in PMIx, once it has connected.
static OWN_NAME: OnceLock<pmix_proc_t> = OnceLock::new();

pub fn share(name: &str, value: Option<&str>, deadline: Instant) -> Result<String> {
    let (pmix, mut own_name) = (load()?, NO_PROC);
    // SAFETY: the process's name has room to be written, and an empty list of options may be null.
    check("PMIx_Init", unsafe { (pmix.PMIx_Init)(&mut own_name, null_mut(), 0) })?;
    let _ = OWN_NAME.set(own_name);
    // SAFETY: the library is never unloaded, and only returns an error if MPI has finalized it already.
    super::at_exit(move || _ = unsafe { (pmix.PMIx_Finalize)(null(), 0) });
    publish_or_look_up(&pmix, name, value, deadline)
}

/// Must be called after the MPI library is loaded and before `MPI_Init`.
///
/// Open MPI 5 learns its name from its own call of `PMIx_Init`, but skips that call if PMIx has started.
/// Disconnecting first, or connecting from another process, makes some versions of PMIx crash or hang. So
/// the name is put where that call would have put it, if the library is of version 5, the variable
/// is large enough, and it holds exactly its initial value.
pub fn hand_over_to_mpi() -> Result<()> {
    #[repr(C)]
    #[derive(PartialEq)]
    struct ProcessInfoStart {
        my_name: [u32; 2],
        myprocid: pmix_proc_t,
    }
    let unset = ProcessInfoStart {
        my_name: [u32::MAX; 2],
        myprocid: pmix_proc_t { rank: PMIX_RANK_INVALID, ..NO_PROC },
    };
    // Only version 5's launcher puts an `@` in a job's name.
    let Some(&own_name) = OWN_NAME.get().filter(|name| name.nspace.contains(&b'@')) else { return Ok(()) };
    let info = symbol(c"opal_process_info");
    if info.is_null() {
        return Ok(());
    }
    let refusal =
        || Error::failure("this Open MPI cannot share the launcher's connection; add --master-ip HOST");
    if !is_open_mpi_5() || symbol_bytes(info) < size_of::<ProcessInfoStart>() {
        return Err(refusal());
    }
    // SAFETY: the variable has room for this struct of integers, holds pointers and so is aligned for it,
    // and is used by nothing else before MPI starts.
    let info = unsafe { &mut *info.cast::<ProcessInfoStart>() };
    if *info != unset {
        return Err(refusal());
    }
    info.myprocid = own_name;
    Ok(())
}

fn symbol(name: &CStr) -> *mut c_void {
    // SAFETY: the name is a C string, and the symbol is only looked up.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }
}

/// The size that a library's symbol table gives the symbol that starts at this address, or else 0.
fn symbol_bytes(address: *mut c_void) -> usize {
    const RTLD_DL_SYMENT: c_int = 1;
    let mut place =
        libc::Dl_info { dli_fname: null(), dli_fbase: null_mut(), dli_sname: null(), dli_saddr: null_mut() };
    let mut entry: *mut c_void = null_mut();
    // SAFETY: both outputs have room to be written, and the address is only looked up.
    let found = unsafe { libc::dladdr1(address, &mut place, &mut entry, RTLD_DL_SYMENT) };
    // SAFETY: with that flag, the entry is null or lies in the symbol table of a library that stays loaded.
    let entry = unsafe { entry.cast::<libc::Elf64_Sym>().as_ref() };
    entry.filter(|_| found != 0 && place.dli_saddr == address).map_or(0, |entry| entry.st_size as usize)
}

fn is_open_mpi_5() -> bool {
    type GetVersion = unsafe extern "C" fn(*mut u8, *mut c_int) -> c_int;
    // SAFETY: the address is null, or that of a function to which the MPI standard gives this signature.
    let get = unsafe {
        std::mem::transmute::<*mut c_void, Option<GetVersion>>(symbol(c"PMPI_Get_library_version"))
    };
    let (mut text, mut length) = ([0; 8192], 0);
    // SAFETY: the call is allowed before MPI starts, and no library's text is longer than this buffer.
    get.is_some_and(|get| unsafe { get(text.as_mut_ptr(), &mut length) } == 0)
        && text.starts_with(b"Open MPI v5.")
}

fn check(call: &str, status: c_int) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(Error::failure(format!("{call} returned {status}"))) }
}

fn publish_or_look_up(pmix: &Pmix, name: &str, value: Option<&str>, deadline: Instant) -> Result<String> {
    let mut key = [0; 512];
    key[..511].iter_mut().zip(name.bytes()).for_each(|(slot, byte)| *slot = byte);
    if let Some(value) = value {
        let text = CString::new(value).unwrap_or_default();
        let string = pmix_value_t { kind: PMIX_STRING, string: text.as_ptr(), ..NO_VALUE };
        // SAFETY: the key and the value end in a zero byte, and the call returns only once it has copied them.
        check("PMIx_Publish", unsafe {
            (pmix.PMIx_Publish)(&pmix_info_t { key, flags: 0, value: string }, 1)
        })?;
        return Ok(value.to_owned());
    }
    let started = Instant::now();
    loop {
        let mut found = pmix_pdata_t { proc: NO_PROC, key, value: NO_VALUE };
        // SAFETY: `found` is one entry whose key ends in a zero byte.
        let status = unsafe { (pmix.PMIx_Lookup)(&mut found, 1, null(), 0) };
        if status == 0 && found.value.kind == PMIX_STRING && !found.value.string.is_null() {
            // SAFETY: a value of this kind is a C string that the library allocated for us. It is never freed.
            return Ok(unsafe { CStr::from_ptr(found.value.string) }.to_string_lossy().into_owned());
        } else if Instant::now() > deadline {
            return Err(Error::failure("rank 0 published nothing"));
        } else if status != PMIX_ERR_NOT_FOUND {
            check("PMIx_Lookup", status)?;
        }
        std::thread::sleep((started.elapsed() / 4).clamp(Duration::from_millis(5), LONGEST_PAUSE));
    }
}

/// Open MPI's own library will use the same PMIx as its daemon, and will share our connection.
fn load() -> Result<Pmix> {
    let parent_of = |process: &Process| Process::new(process.stat().ok()?.ppid).ok();
    let of_daemon = std::iter::successors(Process::myself().ok(), parent_of).skip(1).find_map(mapped_pmix);
    let file = of_daemon.unwrap_or_else(|| "libpmix.so.2".into());
    // PMIx's plug-ins look for its symbols in the global scope.
    let library = SharedLibrary::open(file, RTLD_LAZY | RTLD_GLOBAL).map_err(Error::failure)?;
    // Some builds of Open MPI rename the functions of the copy that they carry.
    let prefixes = ["", "OPAL_MCA_PMIX3X_", "OPAL_MCA_PMIX2X_"];
    Pmix::bind(|name| prefixes.iter().find_map(|prefix| library.address(&format!("{prefix}{name}"))))
}

fn mapped_pmix(process: Process) -> Option<PathBuf> {
    let is_pmix = |file: &Path| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with("libpmix.so") || name.starts_with("mca_pmix_pmix")
    };
    process.maps().ok()?.into_iter().find_map(|map| match map.pathname {
        MMapPath::Path(file) if is_pmix(&file) && file.exists() => Some(file),
        _ => None,
    })
}

#[test]
fn a_symbol_has_the_size_that_its_library_gives_it() {
    let address = symbol(c"in6addr_loopback");
    assert_eq!([address, address.wrapping_byte_add(1), null_mut()].map(symbol_bytes), [16, 0, 0]);
    assert!(!is_open_mpi_5());
}

#[test]
#[ignore = "needs PMIx's headers"]
fn the_declarations_match_the_header() {
    use std::mem::offset_of;

    use crate::sys::vendor::header_check::{assert_in_c, signatures};
    let values = [
        ("PMIX_STRING", PMIX_STRING.into()),
        ("-PMIX_ERR_NOT_FOUND", -PMIX_ERR_NOT_FOUND as usize),
        ("(PMIX_RANK_INVALID)", PMIX_RANK_INVALID as usize),
        ("sizeof(pmix_proc_t)", size_of::<pmix_proc_t>()),
        ("sizeof(pmix_info_t)", size_of::<pmix_info_t>()),
        ("sizeof(pmix_pdata_t)", size_of::<pmix_pdata_t>()),
        ("offsetof(pmix_value_t, data.string)", offset_of!(pmix_value_t, string)),
        ("offsetof(pmix_info_t, value)", offset_of!(pmix_info_t, value)),
        ("offsetof(pmix_pdata_t, key)", offset_of!(pmix_pdata_t, key)),
        ("offsetof(pmix_pdata_t, value)", offset_of!(pmix_pdata_t, value)),
    ];
    let values = values.iter().map(|(name, value)| format!("{name} == {value}"));
    let conditions: Vec<_> = values.chain(signatures(Pmix::DECLARATIONS)).collect();
    let headers = format!("-I/usr/lib/{}-linux-gnu/pmix2/include", std::env::consts::ARCH);
    assert_in_c(std::process::Command::new("cc").arg(headers), &["pmix.h"], &conditions);
}
