//! Spot checks, which show at next to no cost that a timed call did something.

use crate::model::{Error, OperationId, Result, Side};

/// One element of a buffer, which is given a marker before a call. A call that works replaces it.
#[derive(Clone, Debug, PartialEq)]
pub struct Spot {
    pub operation: OperationId,
    pub side: Side,
    pub offset: usize,
    /// At most 8 bytes.
    pub marker: Vec<u8>,
    /// The message for a marker that is still there. Without one, this rank's marker only makes
    /// sure that another rank's changes.
    pub failure: Option<String>,
    /// Whether a second call could bring the marker back.
    pub needs_single_call: bool,
}

impl Spot {
    /// `read` fetches the element.
    pub fn check(&self, read: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
        let Some(failure) = &self.failure else { return Ok(()) };
        let found = &mut [0; 8][..self.marker.len()];
        read(found)?;
        if *found == self.marker { Err(Error::wrong_data(failure)) } else { Ok(()) }
    }
}
