//! The recorder: a shared library that stands between a program and its MPI.
//!
//! It has no standard library, so it starts no thread, installs no handler, and asks for no version of the C library.
//! It never communicates, so a rank that is not recorded cannot make the others hang.
#![no_std]
#![deny(clippy::undocumented_unsafe_blocks)]

mod arguments;
mod c;
mod exports;
#[path = "../layout.rs"]
mod layout;
mod library;
mod narrow;
mod recorder;
mod store;
mod symbols;
mod tally;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    c::tell(format_args!("the recorder has failed; run the program without collbench record"));
    c::abort()
}
