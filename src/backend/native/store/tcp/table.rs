//! What a TCPStore server holds, and its answer to each request. Nothing here does I/O.

use std::collections::HashMap;

use super::request::{Request, Unparsed, blob};
use crate::backend::native::store::{MAX_VALUE_BYTES, add_to_counter};

const MAX_TABLE_BYTES: usize = 256 << 20;
/// What an entry costs beyond its key and value, roughly.
const ENTRY_OVERHEAD: usize = 64;
/// The most that one client may have sent ahead, or left unread.
const MAX_PENDING_BYTES: usize = 4 * MAX_VALUE_BYTES;

const READY: u8 = 0;
const NOT_READY: u8 = 1;

/// The client broke the protocol or a limit. The protocol has no way to say so but to hang up.
#[derive(Debug, PartialEq, Eq)]
pub struct Refused;

#[derive(Default)]
pub struct Table {
    entries: HashMap<Vec<u8>, Vec<u8>>,
    bytes: usize,
}

/// One client's side of the protocol.
#[derive(Default)]
pub struct ClientState {
    pub input: Vec<u8>,
    pub output: Vec<u8>,
    pub validated: bool,
    waiting: Option<Condition>,
}

enum Condition {
    Present(Vec<Vec<u8>>),
    Reached { key: Vec<u8>, count: i64 },
}

impl Table {
    /// Answers every complete request in the client's input.
    pub fn serve(&mut self, client: &mut ClientState) -> Result<(), Refused> {
        let input = std::mem::take(&mut client.input);
        let mut rest = &input[..];
        loop {
            match Request::parse(rest) {
                Ok((request, after)) => {
                    self.answer(request, client)?;
                    self.release(client);
                    rest = after;
                }
                Err(Unparsed::Incomplete) if rest.len() <= MAX_PENDING_BYTES => break,
                Err(_) => return Err(Refused),
            }
        }
        let used = input.len() - rest.len();
        client.input = input;
        client.input.drain(..used);
        Ok(())
    }

    /// Ends the client's wait, if what it waits for has happened.
    pub fn release(&self, client: &mut ClientState) {
        let holds = |condition: &mut Condition| match condition {
            Condition::Present(keys) => keys.iter().all(|key| self.entries.contains_key(key)),
            Condition::Reached { key, count } => add_to_counter(self.get(key), 0) >= Some(*count),
        };
        if client.waiting.take_if(holds).is_some() {
            client.output.push(READY);
        }
    }

    fn answer(&mut self, request: Request, client: &mut ClientState) -> Result<(), Refused> {
        let mut reply = |bytes: &[u8]| {
            client.output.extend(bytes);
            if client.output.len() > MAX_PENDING_BYTES { Err(Refused) } else { Ok(()) }
        };
        match request {
            Request::Validate => client.validated = true,
            _ if !client.validated => return Err(Refused),
            Request::Set(entries) => entries.iter().try_for_each(|(key, value)| self.set(key, value))?,
            Request::CompareSet { key, expected, desired } => {
                if self.get(key).unwrap_or_default() == expected {
                    self.set(key, desired)?;
                }
                reply(&blob(self.get(key).unwrap_or(expected)))?;
            }
            Request::Get(keys) => {
                keys.iter().try_for_each(|key| reply(&blob(self.get(key).unwrap_or_default())))?;
            }
            Request::Add { key, amount } => reply(&self.add(key, amount)?.to_le_bytes())?,
            Request::Check(keys) => {
                reply(&[if keys.iter().all(|key| self.get(key).is_some()) { READY } else { NOT_READY }])?;
            }
            Request::Wait(keys) => {
                client.waiting = Some(Condition::Present(keys.into_iter().map(Vec::from).collect()));
            }
            Request::CountKeys => reply(&(self.entries.len() as i64).to_le_bytes())?,
            Request::Delete(key) => reply(&i64::from(self.remove(key)).to_le_bytes())?,
            Request::Append { key, value } => {
                self.set(key, &[self.get(key).unwrap_or_default(), value].concat())?;
            }
            Request::CancelWait => {
                client.waiting = None;
                reply(&[NOT_READY])?;
            }
            Request::Ping(nonce) => reply(&nonce)?,
            Request::Barrier { key, count } => {
                self.add(key, 1)?;
                client.waiting = Some(Condition::Reached { key: key.to_vec(), count });
            }
        }
        Ok(())
    }

    fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.entries.get(key).map(Vec::as_slice)
    }

    fn set(&mut self, key: &[u8], value: &[u8]) -> Result<(), Refused> {
        if value.len() > MAX_VALUE_BYTES || self.bytes + cost(key, value) > MAX_TABLE_BYTES {
            return Err(Refused);
        }
        self.remove(key);
        self.bytes += cost(key, value);
        self.entries.insert(key.to_vec(), value.to_vec());
        Ok(())
    }

    fn remove(&mut self, key: &[u8]) -> bool {
        self.entries.remove(key).inspect(|value| self.bytes -= cost(key, value)).is_some()
    }

    fn add(&mut self, key: &[u8], amount: i64) -> Result<i64, Refused> {
        let sum = add_to_counter(self.get(key), amount).ok_or(Refused)?;
        self.set(key, sum.to_string().as_bytes())?;
        Ok(sum)
    }
}

fn cost(key: &[u8], value: &[u8]) -> usize {
    key.len() + value.len() + ENTRY_OVERHEAD
}

#[cfg(test)]
mod tests {
    use super::*;

    fn validated() -> ClientState {
        ClientState { validated: true, ..ClientState::default() }
    }

    #[test]
    fn a_wait_ends_when_another_client_sets_the_key() {
        let (mut table, mut waiter, mut writer) = (Table::default(), validated(), validated());
        table.answer(Request::Wait(vec![b"a", b"b"]), &mut waiter).unwrap();
        for (key, output) in [(b"a", &[][..]), (b"b", &[READY])] {
            table.answer(Request::Set(vec![(key, b"")]), &mut writer).unwrap();
            table.release(&mut waiter);
            assert_eq!(waiter.output, output);
        }
    }

    #[test]
    fn nothing_is_served_before_validation() {
        assert_eq!(Table::default().answer(Request::CountKeys, &mut ClientState::default()), Err(Refused));
    }

    #[test]
    fn random_requests_never_panic_or_miscount() {
        let (mut random, mut table) = (fastrand::Rng::with_seed(1), Table::default());
        for _ in 0..5000 {
            let mut client = validated();
            client.input.push(random.u8(..20));
            for _ in 0..random.usize(..6) {
                client.input.extend(match random.u8(..4) {
                    0 => random.i64(..).to_le_bytes().to_vec(),
                    1 => random.u64(..3).to_le_bytes().to_vec(),
                    _ => blob(random.u8(..4).to_string().as_bytes()),
                });
            }
            let _ = table.serve(&mut client);
            assert_eq!(table.bytes, table.entries.iter().map(|(key, value)| cost(key, value)).sum::<usize>());
        }
        assert!(!table.entries.is_empty());
    }
}
