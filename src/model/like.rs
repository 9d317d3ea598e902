//! The tools whose methods can be followed.

use super::{Collective, DType, Placement, Timing, named_enum};

named_enum! {
    /// A tool whose method `--like` follows.
    Like as "tool" { Imb = "imb", Osu = "osu", Param = "param" }
}

impl Like {
    pub fn placement(self, collective: Collective) -> Placement {
        match self {
            Self::Imb | Self::Osu if collective != Collective::Broadcast => Placement::Out,
            _ => collective.default_placement(),
        }
    }

    pub fn dtype(self, collective: Collective) -> DType {
        match self {
            Self::Imb if !collective.reduces() => DType::UInt8,
            Self::Osu => DType::Int8,
            _ => DType::Float32,
        }
    }

    /// Whether the size that the tool prints is one rank's share, where ours is that of all ranks together.
    pub fn prints_share(self, collective: Collective) -> bool {
        match self {
            Self::Imb => collective.divides_size(),
            Self::Osu => collective.divides_size() && collective != Collective::ReduceScatter,
            Self::Param => false,
        }
    }

    /// How far past the start of a page its buffers lie. IMB's come from `malloc`, and OSU aligns its own.
    pub fn buffer_offset(self) -> usize {
        if self == Self::Imb { 16 } else { 0 }
    }

    pub fn window(self) -> usize {
        match self {
            // Before 2021.2, IMB's was 64.
            Self::Imb => 256,
            Self::Osu => super::Case::USUAL_WINDOW,
            Self::Param => 100,
        }
    }

    pub fn timing(self, collective: Collective) -> Timing {
        match (self, collective) {
            (Self::Param, _) | (_, Collective::PingPong | Collective::Barrier | Collective::Stream) => {
                Timing::Pipelined
            }
            (Self::Imb, Collective::SendRecv) => Timing::Pipelined,
            _ => Timing::Isolated,
        }
    }
}
