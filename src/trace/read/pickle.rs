//! Reads a pickle as data only. An opcode that would name a class or call a function is refused.

use serde_json::{Map, Value};

const DEEPEST_NESTING: usize = 32;
const MOST_OBJECTS: usize = 1 << 23;
/// A pickle can refer to one object many times, and each reference becomes a copy here. These bound the
/// copies: by the size of the file, and outright.
const MOST_GROWTH: usize = 256;
const LARGEST_VALUE_BYTES: usize = 1 << 30;

/// Containers hold the numbers of other objects. A dictionary's are its keys and values in turn.
enum Object<'a> {
    Plain(Value),
    Text(&'a [u8]),
    List(Vec<usize>),
    Dictionary(Vec<usize>),
}

struct Machine<'a> {
    rest: &'a [u8],
    objects: Vec<Object<'a>>,
    stack: Vec<usize>,
    marks: Vec<usize>,
    memo: std::collections::HashMap<u64, usize>,
}

const BROKEN: &str = "the pickle is damaged";

/// Of a list that a dictionary holds under this key, only the first dictionary with a text that passes is kept.
#[derive(Clone, Copy)]
pub struct Thinning(pub &'static str, pub fn(&str) -> bool);

pub fn read(bytes: &[u8], thinning: Thinning) -> Result<Value, String> {
    let mut machine = Machine {
        rest: bytes,
        objects: Vec::new(),
        stack: Vec::new(),
        marks: Vec::new(),
        memo: Default::default(),
    };
    loop {
        match machine.take(1)?[0] {
            b'.' => break,
            opcode => machine.step(opcode)?,
        }
        if machine.objects.len() + machine.stack.len() + machine.marks.len() + machine.memo.len()
            > MOST_OBJECTS
        {
            return Err(format!("the pickle has over {MOST_OBJECTS} objects, which is the limit"));
        }
    }
    let mut allowance = bytes.len().saturating_mul(MOST_GROWTH).min(LARGEST_VALUE_BYTES);
    machine.value(machine.top()?, thinning, 0, &mut allowance)
}

impl<'a> Machine<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8], String> {
        let cut = "the pickle is cut short; let the job finish writing it";
        let (taken, rest) = self.rest.split_at_checked(length).ok_or(cut)?;
        self.rest = rest;
        Ok(taken)
    }

    fn unsigned(&mut self, length: usize) -> Result<u64, String> {
        Ok(self.take(length)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// An integer too long for 64 bits is of no use here, and becomes null.
    fn signed(&mut self, length: usize) -> Result<Object<'a>, String> {
        let bytes = self.take(length)?;
        let sign = -i128::from(bytes.last().is_some_and(|&byte| byte >= 0x80));
        let number = (length <= 16)
            .then(|| bytes.iter().rev().fold(sign, |number, &byte| number << 8 | i128::from(byte)));
        Ok(Object::Plain(number.and_then(serde_json::Number::from_i128).map_or(Value::Null, Value::Number)))
    }

    fn text(&mut self, length_bytes: usize) -> Result<Object<'a>, String> {
        let length = self.unsigned(length_bytes)?;
        self.take(length as usize).map(Object::Text)
    }

    fn top(&self) -> Result<usize, String> {
        Ok(*self.stack.last().ok_or(BROKEN)?)
    }

    /// The top `count` objects, or else those above the last mark.
    fn pop(&mut self, count: Option<usize>) -> Result<Vec<usize>, String> {
        let first = count.map_or_else(|| self.marks.pop(), |count| self.stack.len().checked_sub(count));
        Ok(self.stack.split_off(first.filter(|&first| first <= self.stack.len()).ok_or(BROKEN)?))
    }

    fn extend(&mut self, count: Option<usize>) -> Result<(), String> {
        let (added, container) = (self.pop(count)?, self.top()?);
        match &mut self.objects[container] {
            Object::List(items) | Object::Dictionary(items) => items.extend(added),
            _ => return Err(BROKEN.to_owned()),
        }
        Ok(())
    }

    fn remember(&mut self, key: u64) -> Result<(), String> {
        self.memo.insert(key, self.top()?);
        Ok(())
    }

    fn step(&mut self, opcode: u8) -> Result<(), String> {
        let object = match opcode {
            // The protocol's number and the lengths of frames do not matter.
            0x80 => return self.take(1).map(drop),
            0x95 => return self.take(8).map(drop),
            b'(' => {
                self.marks.push(self.stack.len());
                return Ok(());
            }
            b'a' => return self.extend(Some(1)),
            b's' => return self.extend(Some(2)),
            b'e' | b'u' => return self.extend(None),
            b'q' | b'r' => {
                return self.unsigned(if opcode == b'q' { 1 } else { 4 }).and_then(|key| self.remember(key));
            }
            0x94 => return self.remember(self.memo.len() as u64),
            b'h' | b'j' => {
                let key = self.unsigned(if opcode == b'h' { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&key).ok_or(BROKEN)?);
                return Ok(());
            }
            b'N' => Object::Plain(Value::Null),
            0x88 | 0x89 => Object::Plain((opcode == 0x88).into()),
            b'K' => Object::Plain(self.unsigned(1)?.into()),
            b'M' => Object::Plain(self.unsigned(2)?.into()),
            b'J' => self.signed(4)?,
            0x8a => self.unsigned(1).and_then(|length| self.signed(length as usize))?,
            b'G' => Object::Plain(f64::from_bits(self.unsigned(8)?.swap_bytes()).into()),
            0x8c | b'U' | b'C' => self.text(1)?,
            b'X' | b'T' | b'B' => self.text(4)?,
            0x8d | 0x8e => self.text(8)?,
            b']' | b')' => Object::List(Vec::new()),
            b'}' => Object::Dictionary(Vec::new()),
            b't' | b'l' => Object::List(self.pop(None)?),
            0x85..=0x87 => Object::List(self.pop(Some(usize::from(opcode - 0x84)))?),
            _ => {
                return Err(format!(
                    "the pickle holds more than plain data (opcode {opcode:#04x}), and is read only as data; \
                     give the dump as PyTorch wrote it"
                ));
            }
        };
        self.stack.push(self.objects.len());
        self.objects.push(object);
        Ok(())
    }

    /// The search is bounded, since one long list may be named many times.
    fn first_passing(&self, list: usize, passes: fn(&str) -> bool) -> Option<usize> {
        let is_passing = |&object: &usize| match self.objects[object] {
            Object::Text(text) => text.len() <= 1024 && std::str::from_utf8(text).is_ok_and(passes),
            _ => false,
        };
        let Object::List(items) = &self.objects[list] else { return None };
        items.iter().copied().take(256).find(|&item| match &self.objects[item] {
            Object::Dictionary(parts) => parts.iter().take(8).any(is_passing),
            _ => false,
        })
    }

    fn value(
        &self,
        object: usize,
        thinning: Thinning,
        depth: usize,
        allowance: &mut usize,
    ) -> Result<Value, String> {
        if depth > DEEPEST_NESTING {
            return Err(format!("the pickle is nested over {DEEPEST_NESTING} deep, which is the limit"));
        }
        let object = &self.objects[object];
        let bytes = size_of::<Value>() + if let Object::Text(text) = object { text.len() } else { 0 };
        *allowance = allowance.checked_sub(bytes).ok_or_else(|| {
            format!(
                "the pickle unfolds to over {MOST_GROWTH} times its size or over 1 GiB, which is the limit"
            )
        })?;
        let mut inner = |object: usize| self.value(object, thinning, depth + 1, allowance);
        Ok(match object {
            Object::Plain(value) => value.clone(),
            Object::Text(text) => String::from_utf8_lossy(text).into(),
            Object::List(items) => items.iter().map(|&item| inner(item)).collect::<Result<Value, _>>()?,
            Object::Dictionary(items) => {
                let mut map = Map::new();
                for pair in items.chunks_exact(2) {
                    let key = super::json::name(&inner(pair[0])?).unwrap_or_default();
                    let value = match key == thinning.0 {
                        true => self.first_passing(pair[1], thinning.1).into_iter().map(&mut inner).collect(),
                        false => inner(pair[1]),
                    };
                    map.insert(key, value?);
                }
                map.into()
            }
        })
    }
}
