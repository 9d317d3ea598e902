//! The library that `collbench record` preloads into an MPI program, and the file that it writes.

pub mod layout;
// `build.rs` compiles this as a crate of its own. It is named here so that `cargo fmt` finds it.
#[cfg(any())]
mod preload;

use layout::{About, Entry, Header, Progress, Run, Sample, Series, Shape, Total};

pub const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/recorder.so"));

macro_rules! plain_data {
    ($($name:ty),*) => {$(
        // SAFETY: it is `repr(C)`, and holds only integers in whole words of 8 bytes, so it has no padding.
        unsafe impl bytemuck::Zeroable for $name {}
        // SAFETY: as above.
        unsafe impl bytemuck::Pod for $name {}
    )*};
}

plain_data!(About, Entry, Header, Progress, Run, Sample, Series, Shape, Total);
