//! Locks that outlive a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning, because a panic on another thread must not stop the fault from being reported.
#[inline]
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
