//! PyTorch's key-value stores, through which the ranks of a process group find each other.

pub mod file;
#[cfg(feature = "unstable-internals")]
pub mod fuzz;
pub mod tcp;

use std::time::{Duration, Instant};

use crate::model::{Error, Result};

const MAX_KEY_BYTES: usize = 8 << 10;
const MAX_VALUE_BYTES: usize = 8 << 20;
const RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// Keys are named as a PyTorch program names them: the store adds its own leading slash.
pub trait Store: Send {
    fn set(&mut self, key: &str, value: &[u8]) -> Result<()>;
    /// `None` while nobody has set the key.
    fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>>;
    /// Adds to a counter that starts at 0, and returns its new value.
    fn add(&mut self, key: &str, amount: i64) -> Result<i64>;

    /// The value of whichever key is set first.
    fn wait(&mut self, keys: &[&str], timeout: Duration) -> Result<Vec<u8>> {
        let started = Instant::now();
        loop {
            for key in keys {
                if let Some(value) = self.get(key)? {
                    return Ok(value);
                }
            }
            if started.elapsed() >= timeout {
                let (keys, timeout) = (keys.join(" or "), humantime::format_duration(timeout));
                return Err(Error::failure(format!("nobody set {keys} in the store within {timeout}")));
            }
            std::thread::sleep(RETRY_INTERVAL);
        }
    }
}

fn stored_key(key: &str) -> Vec<u8> {
    format!("/{key}").into_bytes()
}

/// Counters are kept as decimal text. `None` if the value is no counter, or overflows.
fn add_to_counter(value: Option<&[u8]>, amount: i64) -> Option<i64> {
    let before = value.map_or(Some(0), |text| str::from_utf8(text).ok()?.parse::<i64>().ok())?;
    before.checked_add(amount)
}
