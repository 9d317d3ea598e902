//! Memory shared between the ranks of one host.

mod file;
mod remote;
mod ring;
mod slots;

pub use file::{BufferLocator, PeerBuffer};
pub use remote::read_process;
pub use ring::{Offer, RingEnd};
pub use slots::{Geometry, SharedSlots};
