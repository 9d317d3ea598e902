//! Reads any bytes as a FileStore's log, and as a TCPStore client's requests.

use super::file::replay;
use super::tcp::table::{ClientState, Table};

pub fn stores(bytes: &[u8]) {
    let _ = replay(bytes, &mut Default::default());
    let (mut table, mut client) = (Table::default(), ClientState::default());
    client.validated = true;
    let _ = bytes.chunks(37).try_for_each(|piece| {
        client.input.extend(piece);
        table.serve(&mut client)
    });
}
