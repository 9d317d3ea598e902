//! Gathers and broadcasts. They have no deadline of their own: the watchdog ends a stuck one.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Control;
use super::protocol::{FRAME_LIMIT, data_frame};
use crate::job::deadlines::{FIRST_LIBRARY_POLL, SEND_CHECK, SLOWEST_LIBRARY_POLL};
use crate::model::{Error, Result, lock};
use crate::sys::polls::poll_libraries;

impl Control {
    /// Every rank's bytes, by rank, on rank 0; `None` elsewhere.
    pub fn gather_bytes(&self, bytes: &[u8]) -> Result<Option<Vec<Vec<u8>>>> {
        if self.rank > 0 {
            return self.send_to_all(bytes).map(|()| None);
        }
        let others = (0..self.connections.len()).map(|index| self.receive(index));
        std::iter::once(Ok(bytes.to_vec())).chain(others).collect::<Result<_>>().map(Some)
    }

    /// Rank 0's value, on every rank. The others pass `None`.
    pub fn broadcast<T: Serialize + DeserializeOwned>(&self, value: Option<T>) -> Result<T> {
        if self.rank > 0 {
            return decode(&self.receive(0)?);
        }
        let value = value.ok_or_else(|| Error::failure("rank 0 had nothing to broadcast"))?;
        self.send_to_all(&encode(&value)?)?;
        Ok(value)
    }

    /// Every rank's value, by rank, on rank 0; `None` elsewhere.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, value: T) -> Result<Option<Vec<T>>> {
        let gathered = self.gather_bytes(&encode(&value)?)?;
        gathered.map(|all| all.into_iter().map(|bytes| decode(&bytes)).collect()).transpose()
    }

    /// Every rank's value, by rank.
    pub fn all_gather<T: Serialize + DeserializeOwned>(&self, value: T) -> Result<Vec<T>> {
        self.broadcast(self.gather(value)?)
    }

    fn send_to_all(&self, bytes: &[u8]) -> Result<()> {
        if bytes.len() > FRAME_LIMIT {
            return Err(Error::failure("a control message is over the limit of 1 GiB"));
        }
        let frame = data_frame(bytes);
        for connection in &self.connections {
            if !connection.send_waiting(&frame, SEND_CHECK, || !lock(&self.mailbox).ended) {
                return Err(ended());
            }
        }
        self.progress.tick();
        Ok(())
    }

    fn receive(&self, index: usize) -> Result<Vec<u8>> {
        let mut pause = FIRST_LIBRARY_POLL;
        loop {
            let has_libraries = poll_libraries();
            let mut mailbox = lock(&self.mailbox);
            if let Some(bytes) = mailbox.inboxes[index].pop_front() {
                self.progress.tick();
                return Ok(bytes);
            }
            if mailbox.ended {
                return Err(ended());
            }
            mailbox.awaited = Some(index);
            if has_libraries {
                drop(self.delivered.wait_timeout(mailbox, pause));
                pause = SLOWEST_LIBRARY_POLL.min(2 * pause);
            } else {
                drop(self.delivered.wait(mailbox));
            }
        }
    }

    pub(super) fn deliver(&self, index: usize, bytes: Vec<u8>) {
        let mut mailbox = lock(&self.mailbox);
        mailbox.inboxes[index].push_back(bytes);
        if mailbox.awaited.take_if(|awaited| *awaited == index).is_some() {
            drop(mailbox);
            self.delivered.notify_all();
        }
    }

    pub(super) fn end_exchanges(&self) {
        lock(&self.mailbox).ended = true;
        self.delivered.notify_all();
    }
}

fn ended() -> Error {
    Error::failure("the job has ended")
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(|error| Error::failure(format!("cannot encode a message: {error}")))
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|error| {
        Error::failure(format!("the ranks are out of step; do all run the same build? ({error})"))
    })
}
