//! The buffers being measured: private, or shared so that peers can read them in place.

use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use crate::job::control::Control;
use crate::model::Result;
use crate::sys::buffer::HostBuffer;
use crate::sys::shared::{Mapping, SharedFile};

pub enum Buffer {
    Private(HostBuffer),
    /// With every rank's buffer for the same operation, which the transport borrows.
    Shared {
        own: Mapping,
        _everyone: Rc<Vec<Mapping>>,
    },
}

/// All ranks call this together. Returns this rank's buffer, and every rank's.
pub fn share(control: &Control, bytes: usize) -> Result<(Mapping, Vec<Mapping>)> {
    let (file, handle) = SharedFile::create(bytes)?;
    let handles = control.all_gather(handle)?;
    let everyone = handles.iter().map(|handle| SharedFile::open(handle)?.map()).collect::<Result<_>>()?;
    // The file stays open until every rank has found it.
    control.all_gather(())?;
    Ok((file.map()?, everyone))
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Private(buffer) => buffer,
            Self::Shared { own, .. } => own,
        }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Private(buffer) => buffer,
            Self::Shared { own, .. } => own,
        }
    }
}
