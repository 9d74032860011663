//! The body of the frames that arrange a transfer.

use verbsim_verbs::{RKey, RemoteAddr};

use super::SendId;
use crate::link::Control;
use crate::wire::{Reader, join};

/// Which message, how long, and in a `Clear` frame where it goes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Terms {
    id: u64,
    len: u32,
    pub target: RemoteAddr,
}

impl Terms {
    /// `len` is that of a buffer, and so at most 2 GiB.
    pub fn new(id: SendId, len: usize) -> Self {
        Self { id: id.0, len: len as u32, target: RemoteAddr::default() }
    }

    pub fn id(&self) -> SendId {
        SendId(self.id)
    }

    pub fn len(&self) -> usize {
        self.len as usize
    }

    pub fn encode(&self) -> Control {
        let RemoteAddr { addr, rkey } = self.target;
        let (id, len) = (self.id.to_be_bytes(), self.len.to_be_bytes());
        join(&[&id, &len, &rkey.0.to_be_bytes(), &addr.to_be_bytes()])
    }

    pub fn decode(body: &Control) -> Self {
        let read = |mut reader: Reader<'_>| {
            let (id, len, rkey) = (reader.u64()?, reader.u32()?, RKey(reader.u32()?));
            Some(Self { id, len, target: RemoteAddr { addr: reader.u64()?, rkey } })
        };
        // The fields fill a body exactly, so none can be missing.
        read(Reader(body)).unwrap_or_default()
    }
}
