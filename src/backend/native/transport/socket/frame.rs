//! Gloo's frames as bytes. A message is three of them: the receiver and the sender each say that
//! they are ready, and the data follows once the receiver has.

use crate::model::Collective;

pub const HEADER_BYTES: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    Data = 1,
    SendReady = 2,
    ReceiveReady = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub opcode: Opcode,
    /// Tells one collective's messages from another's.
    pub slot: u64,
    /// The length of the message, whichever of its frames this is.
    pub length: usize,
}

impl Header {
    #[inline]
    pub fn encode(self) -> [u8; HEADER_BYTES] {
        let length = self.length as u64;
        let payload = if self.opcode == Opcode::Data { length } else { 0 };
        let total = payload.wrapping_add(HEADER_BYTES as u64);
        bytemuck::cast([total, self.opcode as u64, self.slot, 0, length, 0].map(u64::to_le))
    }

    #[inline]
    pub fn decode(bytes: &[u8; HEADER_BYTES]) -> Option<Self> {
        let [_, opcode, slot, _, length, _] = bytemuck::cast::<_, [u64; 6]>(*bytes).map(u64::from_le);
        let opcode = match opcode {
            1 => Opcode::Data,
            2 => Opcode::SendReady,
            3 => Opcode::ReceiveReady,
            _ => return None,
        };
        let header = Self { opcode, slot, length: usize::try_from(length).ok()? };
        (header.encode() == *bytes).then_some(header)
    }
}

/// The slot of the next call. Each collective uses up one tag; send and recv use none.
pub fn next_slot(collective: Collective, tag: &mut u32) -> u64 {
    let kind: u64 = match collective {
        Collective::Gather => 1,
        Collective::AllGather => 2,
        Collective::Reduce => 3,
        Collective::AllReduce | Collective::ReduceScatter => 4,
        Collective::Scatter => 5,
        Collective::Broadcast => 6,
        Collective::Barrier => 7,
        Collective::AllToAll | Collective::AllToAllV => 8,
        Collective::SendRecv
        | Collective::PingPong
        | Collective::Incast
        | Collective::Multicast
        | Collective::Stream => return 0,
    };
    let used = std::mem::replace(tag, tag.wrapping_add(1));
    kind << 56 | u64::from(used) << 24
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_header_is_refused_or_means_what_it_says() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let opcode = random.choice([Opcode::Data, Opcode::SendReady, Opcode::ReceiveReady]).unwrap();
            let header = Header { opcode, slot: random.u64(..), length: random.usize(1..) };
            let mut bytes = header.encode();
            assert_eq!(Header::decode(&bytes), Some(header));
            let index = random.usize(..HEADER_BYTES);
            bytes[index] ^= random.u8(1..);
            assert_ne!(Header::decode(&bytes), Some(header), "byte {index}");
        }
    }

    #[test]
    fn tags_count_collectives_and_wrap() {
        let mut tag = u32::MAX;
        let calls = [Collective::Barrier, Collective::SendRecv, Collective::AllReduce];
        assert_eq!(calls.map(|each| next_slot(each, &mut tag)), [0x07FF_FFFF_FF00_0000, 0, 4 << 56]);
    }
}
