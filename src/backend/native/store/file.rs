//! PyTorch's FileStore: an append-only log of keys and values, guarded by `flock`.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::{MAX_KEY_BYTES, MAX_VALUE_BYTES, RETRY_INTERVAL, Store, add_to_counter, stored_key};
use crate::model::{Error, Result};

const MAX_FILE_BYTES: u64 = 256 << 20;
const USERS: &[u8] = b"refcount/";
const FINISHED: &[u8] = b"cleanup/";

/// The last rank to drop its store removes the file.
pub struct FileStore {
    log: Log,
    world_size: usize,
}

impl FileStore {
    /// `timeout` bounds each wait for the file's lock.
    pub fn open(path: &Path, world_size: usize, timeout: Duration) -> Result<Self> {
        let file = File::options().read(true).append(true).create(true).open(path);
        let file = file.map_err(|error| unusable(path, &error))?;
        let mut log = Log { file, path: path.into(), timeout, entries: HashMap::new(), parsed: 0 };
        log.locked(|log| log.add(USERS, 1))?;
        Ok(Self { log, world_size })
    }
}

impl Store for FileStore {
    fn set(&mut self, key: &str, value: &[u8]) -> Result<()> {
        self.log.locked(|log| log.append(&stored_key(key), value))
    }

    fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        self.log.locked(|log| Ok(log.entries.get(&stored_key(key)).cloned()))
    }

    fn add(&mut self, key: &str, amount: i64) -> Result<i64> {
        self.log.locked(|log| log.add(&stored_key(key), amount))
    }
}

impl Drop for FileStore {
    fn drop(&mut self) {
        let _ = self.log.locked(|log| {
            let (finished, users) = (log.add(FINISHED, 1)?, log.add(USERS, -1)?);
            if users == 0 && finished >= self.world_size as i64 {
                std::fs::remove_file(&log.path)?;
            }
            Ok(())
        });
    }
}

type Entries = HashMap<Vec<u8>, Vec<u8>>;

struct Log {
    file: File,
    path: PathBuf,
    timeout: Duration,
    /// What the first `parsed` bytes of the file say.
    entries: Entries,
    parsed: u64,
}

impl Log {
    /// Runs `action` with the file locked and `entries` up to date.
    fn locked<T>(&mut self, action: impl FnOnce(&mut Self) -> io::Result<T>) -> Result<T> {
        let outcome = self.lock().and_then(|()| {
            let outcome = self.catch_up().and_then(|()| action(self));
            self.file.unlock().and(outcome)
        });
        outcome.map_err(|error| unusable(&self.path, &error))
    }

    fn lock(&self) -> io::Result<()> {
        let started = Instant::now();
        loop {
            match self.file.try_lock() {
                Err(TryLockError::WouldBlock) if started.elapsed() < self.timeout => {
                    std::thread::sleep(RETRY_INTERVAL);
                }
                outcome => return Ok(outcome?),
            }
        }
    }

    fn catch_up(&mut self) -> io::Result<()> {
        let foreign =
            || io::Error::other("it is damaged or not a store; name a file that does not exist yet");
        let metadata = self.file.metadata()?;
        if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
            return Err(foreign());
        }
        let mut bytes = Vec::new();
        self.file.seek(SeekFrom::Start(self.parsed))?;
        self.file.read_to_end(&mut bytes)?;
        replay(&bytes, &mut self.entries).ok_or_else(foreign)?;
        self.parsed += bytes.len() as u64;
        Ok(())
    }

    fn append(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        let length = |field: &[u8]| (field.len() as u32).to_le_bytes();
        self.file.write_all(&[&length(key), key, &length(value), value].concat())
    }

    fn add(&mut self, key: &[u8], amount: i64) -> io::Result<i64> {
        let sum = add_to_counter(self.entries.get(key).map(Vec::as_slice), amount);
        let sum = sum.ok_or_else(|| io::Error::other("a counter in it is not a number"))?;
        self.append(key, sum.to_string().as_bytes())?;
        Ok(sum)
    }
}

/// Applies records in order. `None` unless the bytes are whole records.
pub(super) fn replay(mut bytes: &[u8], entries: &mut Entries) -> Option<()> {
    fn field<'a>(bytes: &mut &'a [u8], limit: usize) -> Option<&'a [u8]> {
        let length = u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?) as usize;
        bytes.split_off(..length).filter(|_| length <= limit)
    }
    while !bytes.is_empty() {
        match (field(&mut bytes, MAX_KEY_BYTES)?, field(&mut bytes, MAX_VALUE_BYTES)?) {
            ([], _) => return None,
            ([b'-', deleted @ ..], []) => entries.remove(deleted),
            (key, value) => entries.insert(key.to_vec(), value.to_vec()),
        };
    }
    Some(())
}

fn unusable(path: &Path, error: &io::Error) -> Error {
    Error::failure(format!("cannot use {} as a store: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENCE: Duration = Duration::from_secs(60);

    #[test]
    fn ranks_share_the_file_and_the_last_removes_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store");
        let [mut first, mut second] = [(); 2].map(|()| FileStore::open(&path, 2, PATIENCE).unwrap());
        assert_eq!(second.get("key").unwrap(), None);
        first.set("key", b"old").unwrap();
        first.set("key", b"new").unwrap();
        assert_eq!(second.get("key").unwrap().unwrap(), b"new");
        assert_eq!((first.add("n", 2).unwrap(), second.add("n", 3).unwrap()), (2, 5));
        drop(first);
        assert!(path.exists());
        drop(second);
        assert!(!path.exists());
    }

    #[test]
    fn a_file_of_another_kind_is_left_as_it_was() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "my notes").unwrap();
        assert!(FileStore::open(file.path(), 1, PATIENCE).err().unwrap().message.contains("not a store"));
        assert_eq!(std::fs::read(&file).unwrap(), b"my notes");
    }

    #[test]
    fn damaged_logs_never_panic() {
        let log = b"\x02\0\0\0/a\x01\0\0\0x\x02\0\0\0/b\x01\0\0\0y\x03\0\0\0-/a\0\0\0\0";
        let mut entries = Entries::new();
        assert_eq!(replay(log, &mut entries), Some(()));
        assert_eq!(entries, Entries::from([(b"/b".to_vec(), b"y".to_vec())]));
        let mut random = fastrand::Rng::with_seed(1);
        let refused = (0..5000).filter(|_| {
            let mut damaged = log.to_vec();
            damaged[random.usize(..log.len())] = random.u8(..);
            replay(&damaged[..random.usize(..=log.len())], &mut entries).is_none()
        });
        assert!(refused.count() > 2500);
    }
}
