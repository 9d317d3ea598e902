//! Reads any bytes as a control connection, and as the body of one notice.

use super::protocol::{Decoder, HELLO_LIMIT, Message, Notice};

pub fn control(bytes: &[u8]) {
    let mut decoder = Decoder::new(HELLO_LIMIT);
    for piece in bytes.chunks(37) {
        decoder.feed(piece);
        while let Ok(Some(_)) = decoder.take() {}
    }
    if let Ok(notice) = serde_json::from_slice::<Notice>(bytes) {
        let mut decoder = Decoder::new(usize::MAX);
        decoder.feed(&notice.frame());
        assert_eq!(decoder.take(), Ok(Some(Message::Notice(notice))));
    }
}
