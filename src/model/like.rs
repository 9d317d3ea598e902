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
