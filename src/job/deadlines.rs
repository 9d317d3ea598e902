//! Every fixed wait in forming, saving and ending a job, and the order that they must keep.

use std::time::Duration;

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// A longer `--timeout` is cut to this, so that a clock can hold every deadline.
pub const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// A rank 0 that finds its port taken listens there this long for a second rank 0.
pub const DUPLICATE_SEARCH: Duration = ms(50);
/// Rank 0's name is looked up this often until it answers.
pub const LOOKUP_PERIOD: Duration = ms(200);
/// Where both are known, rank 0's name is tried for this long before its addresses.
pub const NAME_HEAD_START: Duration = ms(300);
/// A silent connection is dialled afresh after this, because the kernel's own retries slow down.
pub const REDIAL_AFTER: Duration = ms(5000);
/// After refusing the job, rank 0 still admits ranks for this long, so that they hear why.
pub const ADMISSION_AFTER_REFUSAL: Duration = ms(1000);

/// A change to the report is saved at once if the last checkpoint is older than this.
pub const CHECKPOINT_PERIOD: Duration = ms(500);
/// A change that has waited this long is saved even though a case is running.
pub const CHECKPOINT_OVERDUE: Duration = ms(1000);
/// Rank 0 waits this long for a parent that is not reading its checkpoints.
pub const PARENT_PATIENCE: Duration = ms(500);

/// Unless `--timeout` is given, opening a backend and a case's first calls may show no progress for this
/// long. NCCL takes minutes over both on thousands of GPUs.
pub const STARTUP_TIMEOUT: Duration = Duration::from_secs(600);
/// While rank 0's output is paused at the end of a job, it tells the others so this often.
pub const PAUSE_CHECK: Duration = ms(100);
/// A blocked sender checks this often whether the job has ended.
pub const SEND_CHECK: Duration = ms(50);
/// A library's own timeout may fire after this share of ours. Its error is then a symptom of a stall.
pub const STALL_SHARE: f64 = 0.7;
/// After the first sign of trouble, the other ranks get this long to tell rank 0 their own errors.
pub const INQUIRY: Duration = ms(700);
/// A failed rank waits this long for rank 0 to save, because its exit makes a launcher kill the rest.
pub const SAVE_GRACE: Duration = ms(700);
/// A rank that waits on the control channel polls MPI and UCC this often at first, and then ever less often.
pub const FIRST_LIBRARY_POLL: Duration = Duration::from_micros(200);
pub const SLOWEST_LIBRARY_POLL: Duration = ms(20);
/// After a fault, the main thread gets this long to abort its backend and stop its workers.
pub const ABORT_GRACE: Duration = ms(500);
/// After a signal, a rank gets this long for an orderly end.
pub const SIGNAL_GRACE: Duration = ms(2000);
/// The parent looks for stopped ranks at least this often.
pub const STOPPED_CHECK: Duration = ms(1000);
/// After a fault, the parent gives the ranks this long to end by themselves.
pub const PARENT_GRACE: Duration = ms(1000);
/// Once that time is up, the parent checks this often whether rank 0 has finished printing.
pub const PRINTING_CHECK: Duration = ms(100);
/// Once its ranks are dead, mpirun gets this long to remove its files.
pub const MPIRUN_GRACE: Duration = ms(500);
/// After SIGTERM, a command that collbench ran gets this long to stop its ranks before it is killed.
pub const COMMAND_GRACE: Duration = ms(5000);

const fn is_before(earlier: Duration, later: Duration) -> bool {
    earlier.as_millis() < later.as_millis()
}

const _: () = {
    assert!(is_before(CHECKPOINT_PERIOD, CHECKPOINT_OVERDUE), "steady cases are saved between cases");
    assert!(is_before(PAUSE_CHECK, SAVE_GRACE), "the others hear of a pause before they give up");
    assert!(is_before(SEND_CHECK, ABORT_GRACE), "a blocked sender has time to abort its backend");
    assert!(is_before(INQUIRY, PARENT_GRACE), "the parent does not kill rank 0 during its inquiry");
    assert!(is_before(SAVE_GRACE, PARENT_GRACE), "the parent does not kill a rank that awaits the save");
    assert!(is_before(ABORT_GRACE, PARENT_GRACE), "the parent does not kill a rank that is aborting");
    assert!(is_before(SAVE_GRACE.saturating_add(ABORT_GRACE), SIGNAL_GRACE), "a signal allows a whole end");
    assert!(is_before(SIGNAL_GRACE.saturating_add(MPIRUN_GRACE), COMMAND_GRACE), "a job ends by itself");
};
