//! What the recorder needs of the C library, on 64-bit Linux.

use core::ffi::{CStr, c_char, c_int, c_uint, c_void};
use core::fmt::{Arguments, Write};

pub const RTLD_DEFAULT: *mut c_void = core::ptr::null_mut();
pub const RTLD_NEXT: *mut c_void = usize::MAX as *mut c_void;
pub const RTLD_LAZY_NOLOAD: c_int = 1 | 4;
pub const CALENDAR: c_int = 0;
pub const MONOTONIC: c_int = 1;
const O_RDWR_CLOEXEC: c_int = 2 | 0o2_000_000;
const O_CREAT_EXCL: c_int = 0o100 | 0o200;
const PROT_READ_WRITE: c_int = 3;
const MAP_SHARED: c_int = 1;

/// The start of `dl_phdr_info`.
#[repr(C)]
pub struct Object {
    pub base: usize,
    pub name: *const c_char,
}

unsafe extern "C" {
    pub safe fn abort() -> !;
    pub safe fn sched_yield() -> c_int;
    pub safe fn getpid() -> c_int;
    pub safe fn pthread_key_create(key: &mut c_uint, destructor: usize) -> c_int;
    pub fn pthread_getspecific(key: c_uint) -> usize;
    pub fn pthread_setspecific(key: c_uint, value: usize) -> c_int;
    pub fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    pub fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    pub safe fn dladdr(address: usize, info: &mut [*const c_char; 4]) -> c_int;
    pub fn dl_iterate_phdr(
        visit: unsafe extern "C" fn(&Object, usize, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    pub static program_invocation_short_name: *const c_char;
    pub fn gethostname(name: *mut u8, bytes: usize) -> c_int;
    safe fn clock_gettime(clock: c_int, time: &mut [i64; 2]) -> c_int;
    safe fn calloc(count: usize, bytes: usize) -> *mut c_void;
    pub fn free(memory: *mut c_void);
    fn getenv(name: *const c_char) -> *const c_char;
    fn open(path: *const c_char, flags: c_int, ...) -> c_int;
    fn close(file: c_int) -> c_int;
    fn write(file: c_int, from: *const u8, bytes: usize) -> isize;
    fn pwrite(file: c_int, from: *const u8, bytes: usize, offset: i64) -> isize;
    fn pread(file: c_int, to: *mut u8, bytes: usize, offset: i64) -> isize;
    fn mmap(at: usize, bytes: usize, access: c_int, flags: c_int, file: c_int, offset: i64) -> *mut u8;
    fn rename(old: *const c_char, new: *const c_char) -> c_int;
    fn unlink(path: *const c_char) -> c_int;
}

pub fn now_ns(clock: c_int) -> u64 {
    let mut time = [0; 2];
    clock_gettime(clock, &mut time);
    time[0] as u64 * 1_000_000_000 + time[1] as u64
}

/// Zeros from `calloc`.
///
/// # Safety
/// Zeros must be a valid `T`, which needs no more alignment than a word.
pub unsafe fn zeros<T>(count: usize) -> Option<&'static mut [T]> {
    let start = calloc(count, size_of::<T>()).cast::<T>();
    // SAFETY: the memory is new, and holds `count` valid values.
    (!start.is_null()).then(|| unsafe { core::slice::from_raw_parts_mut(start, count) })
}

/// A path or a message. What does not fit is an error.
pub struct Text<const N: usize = 4096> {
    pub bytes: [u8; N],
    length: usize,
}

impl<const N: usize> Text<N> {
    pub fn of(start: &[u8], rest: Arguments) -> Option<Self> {
        let mut text = Self { bytes: [0; N], length: 0 };
        text.push(start).and_then(|()| text.write_fmt(rest)).ok().map(|()| text)
    }

    pub fn of_variable(name: &CStr) -> Option<Self> {
        // SAFETY: the name is a C string, and so is a value, which is copied at once.
        let value = unsafe { getenv(name.as_ptr()).as_ref().map(|value| CStr::from_ptr(value)) };
        Self::of(value?.to_bytes(), format_args!(""))
    }

    fn push(&mut self, more: &[u8]) -> core::fmt::Result {
        // The last byte stays zero.
        let room =
            self.bytes[..N - 1].get_mut(self.length..self.length + more.len()).ok_or(core::fmt::Error)?;
        room.copy_from_slice(more);
        self.length += more.len();
        Ok(())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    pub fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.bytes).unwrap_or_default()
    }

    pub fn remove_file(&self) -> bool {
        // SAFETY: it is a C string.
        unsafe { unlink(self.as_c_str().as_ptr()) == 0 }
    }

    pub fn rename_file(&self, new: &Self) -> bool {
        // SAFETY: both are C strings.
        unsafe { rename(self.as_c_str().as_ptr(), new.as_c_str().as_ptr()) == 0 }
    }
}

impl<const N: usize> Write for Text<N> {
    fn write_str(&mut self, text: &str) -> core::fmt::Result {
        self.push(text.as_bytes())
    }
}

/// As much of a text as fits before a zero.
pub fn cut<const N: usize>(text: &[u8]) -> [u8; N] {
    let mut field = [0; N];
    field
        .iter_mut()
        .zip(text.iter().take_while(|&&byte| byte != 0))
        .take(N - 1)
        .for_each(|(to, from)| *to = *from);
    field
}

pub fn tell(message: Arguments) {
    if let Some(line) = Text::<512>::of(b"collbench: error: ", format_args!("{message}\n")) {
        // SAFETY: the line has that many bytes.
        unsafe { write(2, line.bytes.as_ptr(), line.length) };
    }
}

pub struct File(c_int);

impl File {
    pub fn open(path: &Text, is_new: bool) -> Option<Self> {
        let flags = O_RDWR_CLOEXEC | if is_new { O_CREAT_EXCL } else { 0 };
        // SAFETY: the path is a C string, and the mode is the one further argument.
        let file = unsafe { open(path.as_c_str().as_ptr(), flags, 0o666 as c_uint) };
        (file >= 0).then(|| Self(file))
    }

    pub fn write_at(&self, bytes: &[u8], offset: usize) -> bool {
        // SAFETY: the slice has that many bytes.
        unsafe { pwrite(self.0, bytes.as_ptr(), bytes.len(), offset as i64) == bytes.len() as isize }
    }

    pub fn read_at(&self, bytes: &mut [u8], offset: usize) -> bool {
        // SAFETY: the slice has room for that many bytes.
        unsafe { pread(self.0, bytes.as_mut_ptr(), bytes.len(), offset as i64) == bytes.len() as isize }
    }

    /// The mapping lasts as long as the process, and may reach beyond the file's end.
    pub fn map(&self, bytes: usize) -> Option<*mut u8> {
        // SAFETY: the kernel chooses the address, so no memory is replaced.
        Some(unsafe { mmap(0, bytes, PROT_READ_WRITE, MAP_SHARED, self.0, 0) })
            .filter(|&start| start as isize != -1)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: this value owns the descriptor.
        unsafe { close(self.0) };
    }
}
