//! Walks a JSON document that is too large to hold, and gives each value in it to serde.

use std::io::Read;

use serde::de::{Deserialize, DeserializeOwned};

use super::json;

/// So much text lies ahead of each value, so that a number is never taken for whole when it is cut.
const AHEAD_BYTES: usize = 1 << 16;
const CHUNK_BYTES: usize = 1 << 20;
const LARGEST_VALUE_BYTES: usize = 1 << 26;

pub struct Stream<R> {
    source: R,
    /// The kind of file, with its article.
    what: &'static str,
    decoder: encoding_rs::Decoder,
    chunk: Vec<u8>,
    text: String,
    /// Where the unread part of `text` starts.
    at: usize,
    /// Those that ended before `text`.
    lines: usize,
    is_whole: bool,
}

/// The value at the start of a text, and its length.
pub fn first<'a, T: Deserialize<'a>>(text: &'a str) -> serde_json::Result<(T, usize)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let value = values.next().unwrap_or_else(|| serde_json::from_str(""))?;
    Ok((value, values.byte_offset()))
}

fn count_lines(text: &str) -> usize {
    text.as_bytes()
        .chunks(255)
        .map(|chunk| chunk.iter().map(|&byte| u8::from(byte == b'\n')).sum::<u8>() as usize)
        .sum()
}

impl<R: Read> Stream<R> {
    pub fn new(source: R, what: &'static str) -> Self {
        let (chunk, text, decoder) = (Vec::new(), String::new(), encoding_rs::UTF_8.new_decoder());
        Self { source, what, decoder, chunk, text, at: 0, lines: 0, is_whole: false }
    }

    /// Reads until this much is unread, or the file ends.
    fn fill(&mut self, wanted: usize) -> Result<(), String> {
        while self.text.len() - self.at < wanted && !self.is_whole {
            self.lines += count_lines(&self.text[..self.at]);
            self.text.drain(..std::mem::take(&mut self.at));
            self.chunk.clear();
            let read = self.source.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut self.chunk);
            self.is_whole = read.map_err(|error| format!("cannot read it: {error}"))? < CHUNK_BYTES;
            self.text.reserve(self.decoder.max_utf8_buffer_length(self.chunk.len()).unwrap_or(0));
            _ = self.decoder.decode_to_string(&self.chunk, &mut self.text, self.is_whole);
        }
        Ok(())
    }

    fn line(&self) -> usize {
        self.lines + count_lines(&self.text[..self.at]) + 1
    }

    /// The next sign that is not a space. It stays unread.
    pub fn peek(&mut self) -> Result<Option<u8>, String> {
        loop {
            self.fill(AHEAD_BYTES)?;
            match self.text.as_bytes().get(self.at) {
                Some(sign) if sign.is_ascii_whitespace() => self.at += 1,
                sign => return Ok(sign.copied()),
            }
        }
    }

    /// Reads one of these signs.
    fn expect(&mut self, signs: &str) -> Result<u8, String> {
        match self.peek()? {
            Some(sign) if signs.as_bytes().contains(&sign) => {
                self.at += 1;
                Ok(sign)
            }
            Some(_) => Err(format!(
                "it cannot be read as {}: expected one of {signs} at line {}",
                self.what,
                self.line()
            )),
            None => Err(json::cut_short(self.what, self.line())),
        }
    }

    /// `parse` is given the unread text and returns how much it used. If it fails, it is given more.
    pub fn next<T>(
        &mut self,
        mut parse: impl FnMut(&str) -> serde_json::Result<(T, usize)>,
    ) -> Result<T, String> {
        self.peek()?;
        loop {
            let rest = &self.text[self.at..];
            let error = match parse(rest) {
                Ok((value, length)) => {
                    self.at += length;
                    return Ok(value);
                }
                Err(_) if !self.is_whole && rest.len() < LARGEST_VALUE_BYTES => {
                    self.fill(2 * rest.len())?;
                    continue;
                }
                Err(error) => error,
            };
            let (line, cause) = (self.line() + error.line().saturating_sub(1), error.to_string());
            return Err(match error.is_eof() {
                true if self.is_whole => json::cut_short(self.what, line),
                true => format!(
                    "the value at line {} is over {} MiB, which is the limit",
                    self.line(),
                    LARGEST_VALUE_BYTES >> 20
                ),
                false => {
                    let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
                    format!("it cannot be read as {}: {cause} at line {line}", self.what)
                }
            });
        }
    }

    pub fn value<T: DeserializeOwned>(&mut self) -> Result<T, String> {
        self.next(|text| first(text))
    }

    /// `read` must read one element. It is given its number, from 1.
    pub fn list(&mut self, read: impl FnMut(&mut Self, usize) -> Result<(), String>) -> Result<(), String> {
        self.items("[", ",]", read)
    }

    /// `read` must read the value of the key that it is given.
    pub fn object(
        &mut self,
        mut read: impl FnMut(&mut Self, &str) -> Result<(), String>,
    ) -> Result<(), String> {
        self.items("{", ",}", |stream, _| {
            let key: String = stream.value()?;
            stream.expect(":")?;
            read(stream, &key)
        })
    }

    fn items(
        &mut self,
        opening: &str,
        after: &str,
        mut read: impl FnMut(&mut Self, usize) -> Result<(), String>,
    ) -> Result<(), String> {
        self.expect(opening)?;
        if self.peek()? == after.bytes().last() {
            return self.expect(after).map(drop);
        }
        for number in 1.. {
            read(self, number)?;
            if self.expect(after)? != b',' {
                break;
            }
        }
        Ok(())
    }

    pub fn end(&mut self) -> Result<(), String> {
        match self.peek()? {
            Some(_) => Err(format!(
                "it cannot be read as {}: more follows its end, at line {}",
                self.what,
                self.line()
            )),
            None => Ok(()),
        }
    }
}

#[test]
fn values_may_lie_across_chunks() {
    let values = Vec::from_iter((0..40).map(|index| format!("{index}é").repeat(index * index * 30)));
    let text = format!("\u{feff}{:#}", serde_json::json!({"list": values}));
    let read = |text: &str| {
        let (mut stream, mut found) = (Stream::new(text.as_bytes(), "a list"), Vec::<String>::new());
        stream.object(|stream, _| stream.list(|stream, _| stream.value().map(|value| found.push(value))))?;
        stream.end().map(|()| found)
    };
    assert!(text.len() > 2 * CHUNK_BYTES && read(&text) == Ok(values));
    assert!(read(&text[..text.len() - 1]).unwrap_err().contains("cut short at line 44"));
    assert!(read(&text.replace("\"39é", "39é")).unwrap_err().ends_with("at line 42"));
}
