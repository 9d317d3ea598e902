//! Helpers for large and loosely typed JSON.

use std::borrow::Cow;
use std::marker::PhantomData;

use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, SeqAccess};
use serde_json::Value;

pub fn text(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// PyTorch writes some numbers and lists as they are, and others as text.
pub fn loose<T: DeserializeOwned>(value: &Value) -> Option<T> {
    match value {
        Value::String(text) => serde_json::from_str(text).ok(),
        other => T::deserialize(other).ok(),
    }
}

/// A name, which may have been written as a number.
pub fn name(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => (!text.is_empty()).then(|| text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

/// `what` is the kind of file, with its article.
pub fn refusal(what: &str, error: &serde_json::Error) -> String {
    if error.is_eof() {
        cut_short(what, error.line())
    } else {
        format!("it cannot be read as {what}: {error}")
    }
}

pub fn cut_short(what: &str, line: usize) -> String {
    format!("it is {what} that is cut short at line {line}; let the job finish writing it")
}

/// Passes each element of a list, with its number from 1, to `take`, and holds only one at a time.
pub fn each_element<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    list: D,
    take: impl FnMut(usize, T) -> Result<(), String>,
) -> Result<(), D::Error> {
    struct Visitor<T, F>(F, PhantomData<T>);

    impl<'de, T: Deserialize<'de>, F: FnMut(usize, T) -> Result<(), String>> de::Visitor<'de> for Visitor<T, F> {
        type Value = ();

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("a list of entries")
        }

        fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<(), A::Error> {
            let mut number = 0;
            while let Some(element) = list.next_element()? {
                number += 1;
                self.0(number, element).map_err(de::Error::custom)?;
            }
            Ok(())
        }
    }

    list.deserialize_seq(Visitor(take, PhantomData))
}
