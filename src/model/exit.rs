//! Exit codes. An interrupted run exits with 128 plus its signal.

pub const DONE: u8 = 0;
/// A gate or a configured limit failed, or a suspect was found.
pub const CHECK_FAILED: u8 = 1;
pub const USAGE: u8 = 2;
pub const RUN_FAILED: u8 = 3;
pub const WRONG_DATA: u8 = 4;
/// `gate` has too few launches or nights, or cannot see a change of the size that matters.
pub const NO_VERDICT: u8 = 5;
