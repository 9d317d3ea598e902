//! Finds the functions that the program would have called.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::{null, null_mut};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use super::c;

/// The definition that the recorder's own hides.
pub struct Next {
    /// It ends with a zero.
    name: &'static str,
    address: AtomicUsize,
    /// The library lacks the function with large counts, so the address is of the one without.
    pub is_narrow: AtomicBool,
}

impl Next {
    pub const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicUsize::new(0), is_narrow: AtomicBool::new(false) }
    }

    #[inline]
    pub fn address(&self) -> usize {
        match self.address.load(Acquire) {
            0 => self.find(),
            known => known,
        }
    }

    #[cold]
    #[inline(never)]
    fn find(&self) -> usize {
        let name = self.name.trim_end_matches('\0');
        let named = |name: &str| function(c::Text::<64>::of(name.as_bytes(), format_args!(""))?.as_c_str());
        let narrow = || named(name.strip_suffix("_c")?).inspect(|_| self.is_narrow.store(true, Relaxed));
        let Some(address) = named(name).or_else(narrow) else {
            c::tell(format_args!("the program calls {name}, which none of its libraries has"));
            c::abort()
        };
        self.address.store(address, Release);
        address
    }
}

pub fn function(name: &CStr) -> Option<usize> {
    look_up(c::RTLD_NEXT, name).or_else(|| look_up(private_library()?, name))
}

/// A program has its own copy of each variable that it names, and the library then uses that one.
pub fn variable(name: &CStr) -> Option<usize> {
    look_up(c::RTLD_DEFAULT, name).or_else(|| look_up(private_library()?, name))
}

pub fn file_of(address: usize) -> &'static [u8] {
    let mut info = [null(); 4];
    c::dladdr(address, &mut info);
    // SAFETY: a name is a C string that lasts while its library is loaded.
    unsafe { info[0].as_ref().map_or(&[], |name| CStr::from_ptr(name).to_bytes()) }
}

fn look_up(handle: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: the handle is one of the two special ones, or is from `dlopen` and never closed.
    Some(unsafe { c::dlsym(handle, name.as_ptr()) } as usize).filter(|&address| address != 0)
}

/// An MPI that came with a module which was loaded privately, as Python's are.
fn private_library() -> Option<*mut c_void> {
    static FOUND: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
    if FOUND.load(Relaxed).is_null() {
        let own = file_of(&raw const FOUND as usize);
        // The first object is the program.
        let others = (1..).map_while(loaded).filter(|name| name.to_bytes() != own && !name.is_empty());
        // SAFETY: the name is a C string, and nothing new is loaded.
        let handles = others.map(|name| unsafe { c::dlopen(name.as_ptr(), c::RTLD_LAZY_NOLOAD) });
        let found =
            handles.filter(|handle| !handle.is_null()).find(|&handle| look_up(handle, c"MPI_Init").is_some());
        FOUND.store(found?, Relaxed);
    }
    Some(FOUND.load(Relaxed))
}

/// The name of a loaded object. Opening one in the loader's own loop could deadlock.
fn loaded(number: usize) -> Option<&'static CStr> {
    unsafe extern "C" fn visit(object: &c::Object, _: usize, wanted: *mut c_void) -> c_int {
        // SAFETY: this is the pair below, which outlives the loop.
        let (left, name) = unsafe { &mut *wanted.cast::<(usize, *const c_char)>() };
        if *left == 0 {
            *name = object.name;
            return 1;
        }
        *left -= 1;
        0
    }
    let mut wanted = (number, null::<c_char>());
    // SAFETY: `visit` expects this pair, and a name is a C string that lasts while its library is loaded.
    unsafe {
        c::dl_iterate_phdr(visit, (&raw mut wanted).cast());
        wanted.1.as_ref().map(|name| CStr::from_ptr(name))
    }
}
