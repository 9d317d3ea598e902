//! Spot checks, which show at next to no cost that a timed call did something.

use super::Backend;
use crate::model::{Error, OperationId, Program, Result, Side};

/// One element of a buffer, which is given a marker before a call. A call that works replaces it.
#[derive(Clone, Debug, PartialEq)]
pub struct Spot {
    pub operation: OperationId,
    pub side: Side,
    pub offset: usize,
    /// It has at most 8 bytes.
    pub marker: Vec<u8>,
    /// The message for a marker that is still there. Without one, this rank's marker only makes
    /// sure that another rank's changes.
    pub failure: Option<String>,
    /// For a sum that grows with every call, the largest bits that show that one did nothing.
    pub too_small: Option<u64>,
    /// Whether a second call could bring the marker back.
    pub needs_single_call: bool,
    /// The marker is placed before each call and looked at after it, which only a plugin's worker can do.
    pub each_call: bool,
}

impl Spot {
    /// `read` fetches the element.
    pub fn check(&self, read: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
        let Some(failure) = &self.failure else { return Ok(()) };
        let mut found = [0; 8];
        read(&mut found[..self.marker.len()])?;
        if found.starts_with(&self.marker)
            || self.too_small.is_some_and(|bits| u64::from_le_bytes(found) <= bits)
        {
            Err(Error::wrong_data(failure))
        } else {
            Ok(())
        }
    }
}

/// Executes the program between one placing of the markers and one check.
pub(super) fn around_all_passes(
    backend: &mut (impl Backend + ?Sized),
    program: &Program,
    passes: usize,
    spots: &[Spot],
) -> Result<Vec<u64>> {
    let spots = || spots.iter().filter(|spot| !spot.needs_single_call);
    spots().try_for_each(|spot| backend.write(spot.operation, spot.side, spot.offset, &spot.marker))?;
    let marks = backend.execute(program, passes)?;
    spots().try_for_each(|spot| {
        spot.check(|bytes| backend.read(spot.operation, spot.side, spot.offset, bytes))
    })?;
    Ok(marks)
}
