//! TCPStore requests as bytes: an opcode, then little-endian numbers and length-prefixed strings.

use crate::backend::native::store::{MAX_KEY_BYTES, MAX_VALUE_BYTES};

pub const VALIDATE: u8 = 0;
pub const SET: u8 = 1;
const COMPARE_SET: u8 = 2;
pub const GET: u8 = 3;
pub const ADD: u8 = 4;
pub const CHECK: u8 = 5;
const WAIT: u8 = 6;
const COUNT_KEYS: u8 = 7;
const DELETE: u8 = 8;
const APPEND: u8 = 9;
const MULTI_GET: u8 = 10;
const MULTI_SET: u8 = 11;
const CANCEL_WAIT: u8 = 12;
const PING: u8 = 13;
const BARRIER: u8 = 18;

pub const MAGIC: [u8; 4] = 0x3C85_F7CE_u32.to_le_bytes();
const MAX_KEYS: usize = 1 << 17;

#[derive(Debug, PartialEq, Eq)]
pub enum Request<'a> {
    Validate,
    Set(Vec<(&'a [u8], &'a [u8])>),
    CompareSet { key: &'a [u8], expected: &'a [u8], desired: &'a [u8] },
    Get(Vec<&'a [u8]>),
    Add { key: &'a [u8], amount: i64 },
    Check(Vec<&'a [u8]>),
    Wait(Vec<&'a [u8]>),
    CountKeys,
    Delete(&'a [u8]),
    Append { key: &'a [u8], value: &'a [u8] },
    CancelWait,
    Ping([u8; 4]),
    Barrier { key: &'a [u8], count: i64 },
}

#[derive(Debug, PartialEq, Eq)]
pub enum Unparsed {
    Incomplete,
    Invalid,
}

impl<'a> Request<'a> {
    /// The first request, and the bytes after it.
    pub fn parse(bytes: &'a [u8]) -> Result<(Self, &'a [u8]), Unparsed> {
        let mut input = Input(bytes);
        let [opcode] = input.array()?;
        let request = match opcode {
            VALIDATE if input.array()? == MAGIC => Self::Validate,
            SET => Self::Set(vec![input.entry()?]),
            MULTI_SET => Self::Set(input.list(Input::entry)?),
            COMPARE_SET => {
                Self::CompareSet { key: input.key()?, expected: input.value()?, desired: input.value()? }
            }
            GET => Self::Get(vec![input.key()?]),
            MULTI_GET => Self::Get(input.list(Input::key)?),
            ADD => Self::Add { key: input.key()?, amount: i64::from_le_bytes(input.array()?) },
            CHECK => Self::Check(input.list(Input::key)?),
            WAIT => Self::Wait(input.list(Input::key)?),
            COUNT_KEYS => Self::CountKeys,
            DELETE => Self::Delete(input.key()?),
            APPEND => Self::Append { key: input.key()?, value: input.value()? },
            CANCEL_WAIT => Self::CancelWait,
            PING => Self::Ping(input.array()?),
            BARRIER => Self::Barrier { key: input.key()?, count: i64::from_le_bytes(input.array()?) },
            _ => return Err(Unparsed::Invalid),
        };
        Ok((request, input.0))
    }
}

pub fn blob(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u64).to_le_bytes(), bytes].concat()
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Unparsed> {
        let (array, rest) = self.0.split_first_chunk().ok_or(Unparsed::Incomplete)?;
        self.0 = rest;
        Ok(*array)
    }

    fn length(&mut self, limit: usize) -> Result<usize, Unparsed> {
        let length = usize::try_from(u64::from_le_bytes(self.array()?)).ok();
        length.filter(|&length| length <= limit).ok_or(Unparsed::Invalid)
    }

    fn blob(&mut self, limit: usize) -> Result<&'a [u8], Unparsed> {
        let length = self.length(limit)?;
        self.0.split_off(..length).ok_or(Unparsed::Incomplete)
    }

    fn key(&mut self) -> Result<&'a [u8], Unparsed> {
        self.blob(MAX_KEY_BYTES)
    }

    fn value(&mut self) -> Result<&'a [u8], Unparsed> {
        self.blob(MAX_VALUE_BYTES)
    }

    fn entry(&mut self) -> Result<(&'a [u8], &'a [u8]), Unparsed> {
        Ok((self.key()?, self.value()?))
    }

    fn list<T>(&mut self, item: fn(&mut Self) -> Result<T, Unparsed>) -> Result<Vec<T>, Unparsed> {
        (0..self.length(MAX_KEYS)?).map(|_| item(self)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_incomplete_until_its_last_byte() {
        let bytes = [&[ADD][..], &blob(b"key"), &(-2_i64).to_le_bytes()].concat();
        for end in 0..bytes.len() {
            assert_eq!(Request::parse(&bytes[..end]), Err(Unparsed::Incomplete));
        }
        assert_eq!(Request::parse(&bytes), Ok((Request::Add { key: b"key", amount: -2 }, &[][..])));
    }

    #[test]
    fn an_absurd_length_is_refused_before_its_bytes_arrive() {
        for opcode in [SET, GET, WAIT, MULTI_SET] {
            let bytes = [&[opcode][..], &u64::MAX.to_le_bytes()].concat();
            assert_eq!(Request::parse(&bytes), Err(Unparsed::Invalid));
        }
    }
}
