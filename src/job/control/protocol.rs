//! What ranks tell each other, and its framing: a length, a tag, then bytes or JSON.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::io::console;
use crate::job::signals;
use crate::model::{Error, Fault, Phase, SentError, Snapshot, Status, exit};

/// The longest frame of a connection that has not yet said which rank it is.
pub const HELLO_LIMIT: usize = 4096;
pub const FRAME_LIMIT: usize = 1 << 30;
const HEADER: usize = 5;
const DATA: u8 = 0;
const NOTICE: u8 = 1;

#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    /// One part of a gather or a broadcast.
    Data(Vec<u8>),
    Notice(Notice),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Notice {
    Hello(Hello),
    /// A rank's heartbeat.
    State(State),
    /// Rank 0's heartbeat.
    Alive,
    /// Asks for a heartbeat at once.
    Probe,
    Ending(Ending),
    /// Rank 0 is waiting for the reader of its output.
    Paused,
    /// Rank 0 has saved and printed, so a launcher that reacts to an exit can do no more harm.
    Exit(u8),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    pub token: u64,
    pub rank: usize,
    pub world_size: usize,
    pub host: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub snapshot: Snapshot,
    /// It is apart from the snapshot, because a loop that never ends changes it too.
    pub location: Option<String>,
    /// The longest that the job may now go without progress, which is longer during start-up.
    pub allowance: Duration,
    /// The rank is asleep in a control exchange, and so is held up by another.
    pub waiting: bool,
    pub outcome: Option<Outcome>,
}

/// How one rank's own work ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Done(u8),
    Failed(#[serde(with = "SentError")] Error),
    Interrupted(i32),
}

/// How the job ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub code: u8,
    pub fault: Option<Fault>,
}

impl Ending {
    /// A failed run for which no one rank is blamed.
    pub fn failure(phase: Phase, case: Option<String>, cause: String) -> Self {
        Self { code: exit::RUN_FAILED, fault: Some(Fault::unattributed(phase, case, cause)) }
    }

    /// The job could not form.
    pub fn unformed(error: Error) -> Self {
        Self { code: error.exit_code(), ..Self::failure(Phase::Rendezvous, None, error.message) }
    }

    pub fn interrupted(signal: i32, phase: Phase, case: Option<String>) -> Self {
        let cause = format!("interrupted by {}", signals::name(signal));
        Self { code: 128 + signal as u8, ..Self::failure(phase, case, cause) }
    }

    pub fn blaming(mut self, rank: usize, host: Option<&str>) -> Self {
        if let Some(fault) = &mut self.fault {
            (fault.rank, fault.host) = (Some(rank), host.map(str::to_owned));
        }
        self
    }

    pub fn blamed(&self) -> Option<usize> {
        self.fault.as_ref()?.rank
    }

    /// Prints the fault, if there is one.
    pub fn announce(&self) {
        let Some(Fault { phase, case, cause, .. }) = &self.fault else { return };
        match case {
            Some(case) => console::tell(format_args!("error: {cause} (phase {phase}, {case})")),
            None if *phase == Phase::Rendezvous => console::tell(format_args!("error: {cause}")),
            None => console::tell(format_args!("error: {cause} (phase {phase})")),
        }
    }

    pub fn status(&self) -> Status {
        match self.fault {
            None => Status::Complete,
            Some(_) if self.code > 128 => Status::Interrupted,
            Some(_) => Status::Failed,
        }
    }
}

fn frame(tag: u8, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_le_bytes()[..], &[tag], body].concat()
}

/// `bytes` must not be longer than [`FRAME_LIMIT`].
pub fn data_frame(bytes: &[u8]) -> Vec<u8> {
    frame(DATA, bytes)
}

impl Notice {
    pub fn frame(&self) -> Vec<u8> {
        frame(NOTICE, &serde_json::to_vec(self).expect("a notice is plain data"))
    }
}

/// The peer does not speak this protocol.
#[derive(Debug, PartialEq)]
pub struct Garbled;

/// Cuts a byte stream into messages. It holds only what has arrived, whatever a header promises.
pub struct Decoder {
    buffer: Vec<u8>,
    pub limit: usize,
}

impl Decoder {
    pub fn new(limit: usize) -> Self {
        Self { buffer: Vec::new(), limit }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    pub fn take(&mut self) -> Result<Option<Message>, Garbled> {
        let Some(&[a, b, c, d, tag]) = self.buffer.first_chunk::<HEADER>() else { return Ok(None) };
        let length = u32::from_le_bytes([a, b, c, d]) as usize;
        if length > self.limit || tag > NOTICE {
            return Err(Garbled);
        }
        if self.buffer.len() < HEADER + length {
            return Ok(None);
        }
        let rest = self.buffer.split_off(HEADER + length);
        let mut body = std::mem::replace(&mut self.buffer, rest);
        body.drain(..HEADER);
        Ok(Some(match tag {
            DATA => Message::Data(body),
            _ => Message::Notice(serde_json::from_slice(&body).map_err(|_| Garbled)?),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_survive_being_cut_anywhere() {
        let stream = [data_frame(b"abc"), Notice::Exit(4).frame(), data_frame(b"")].concat();
        for piece in 1..=stream.len() {
            let mut decoder = Decoder::new(HELLO_LIMIT);
            let mut messages = Vec::new();
            for bytes in stream.chunks(piece) {
                decoder.feed(bytes);
                messages.extend(std::iter::from_fn(|| decoder.take().unwrap()));
            }
            let expected =
                [Message::Data(b"abc".into()), Message::Notice(Notice::Exit(4)), Message::Data(vec![])];
            assert_eq!(messages, expected);
        }
    }

    #[test]
    fn absurd_lengths_unknown_tags_and_bad_json_are_garbled() {
        for bytes in [vec![0xff, 0xff, 0xff, 0xff, DATA], frame(7, b""), frame(NOTICE, b"{")] {
            let mut decoder = Decoder::new(HELLO_LIMIT);
            decoder.feed(&bytes);
            assert_eq!(decoder.take(), Err(Garbled));
        }
    }
}
