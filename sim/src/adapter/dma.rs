//! Moving bytes between a packet and the memory that a request lists.

use smallvec::SmallVec;
use verbsim_verbs::Access;
use verbsim_verbs::raw::{PdHandle, Sge};

use super::Keys;
use crate::host::{Caller, Span};
use crate::world::Core;

/// A place in a scatter/gather list that is long enough for what is moved.
#[derive(Clone, Copy)]
pub(super) struct Local<'a> {
    pub pd: PdHandle,
    pub sges: &'a [Sge],
    pub offset: u64,
}

impl Core {
    /// Appends `len` bytes to `into`, if the keys allow it.
    #[inline(always)]
    pub(super) fn gather(
        &self,
        owner: Caller,
        from: Local<'_>,
        len: usize,
        into: &mut Vec<u8>,
    ) -> Option<()> {
        let memory = &self.processes[owner.process].memory;
        self.keys.with_spans(from, len, Access::empty(), |spans| memory.gather(spans, into))
    }

    /// Stores all of `bytes` if the keys allow it, and otherwise none.
    #[inline(always)]
    pub(super) fn scatter(&self, owner: Caller, into: Local<'_>, bytes: &[u8]) -> Option<()> {
        let (memory, len) = (&self.processes[owner.process].memory, bytes.len());
        self.keys.with_spans(into, len, Access::LOCAL_WRITE, |spans| memory.scatter(spans, bytes))
    }
}

impl Keys {
    /// Gives `using` the memory of `len` bytes. Every entry that they touch must be valid as a whole.
    #[inline(always)]
    fn with_spans(
        &self,
        at: Local<'_>,
        len: usize,
        access: Access,
        using: impl FnOnce(&[Span]),
    ) -> Option<()> {
        match at.sges {
            [only] if len > 0 && at.offset + len as u64 <= only.len.into() => {
                using(&[Span { addr: self.locate(at.pd, only, access)? + at.offset, len }]);
            }
            _ => using(&self.spans(at, len, access)?),
        }
        Some(())
    }

    #[inline(never)]
    fn spans(&self, at: Local<'_>, mut len: usize, access: Access) -> Option<SmallVec<[Span; 4]>> {
        let (mut spans, mut offset) = (SmallVec::new(), at.offset);
        for sge in at.sges {
            let available = u64::from(sge.len).saturating_sub(offset);
            let taken = len.min(available as usize);
            if taken > 0 {
                spans.push(Span { addr: self.locate(at.pd, sge, access)? + offset, len: taken });
                len -= taken;
            }
            offset = offset.saturating_sub(sge.len.into());
        }
        Some(spans)
    }
}
