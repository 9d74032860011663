//! Moving bytes between a packet and the memory that a request lists.
#![allow(unsafe_code)]

use smallvec::SmallVec;
use verbsim_abi::digest::Digest;
use verbsim_verbs::Access;
use verbsim_verbs::raw::{PdHandle, Sge};

use super::Keys;
use super::memory::{AddressSpace, Span};
use crate::id::{Caller, ProcessId};
use crate::wire::{Lender, Payload};

/// A request's scatter/gather list.
#[derive(Debug, Default)]
pub(crate) struct SgeList {
    /// The entry, unless there are `many`. One of no bytes stands for none.
    only: Sge,
    many: Vec<Sge>,
    pub len: u64,
}

impl SgeList {
    #[inline(always)]
    pub(super) fn set(&mut self, sges: &[Sge]) {
        self.many.clear();
        match sges {
            [only] => (self.only, self.len) = (*only, only.len.into()),
            _ => self.set_many(sges),
        }
    }

    #[inline(never)]
    fn set_many(&mut self, sges: &[Sge]) {
        self.many.reserve_exact(sges.len());
        self.many.extend_from_slice(sges);
        (self.only, self.len) = (Sge::default(), sges.iter().map(|sge| u64::from(sge.len)).sum());
    }

    #[inline(always)]
    pub fn entries(&self) -> &[Sge] {
        if self.many.is_empty() { std::slice::from_ref(&self.only) } else { &self.many }
    }
}

/// A place in a scatter/gather list that is long enough for what is moved.
#[derive(Clone, Copy)]
pub(super) struct Local<'a> {
    pub pd: PdHandle,
    pub sges: &'a SgeList,
    pub offset: u64,
}

impl Local<'_> {
    #[inline(always)]
    fn is_one_span(&self, len: usize) -> bool {
        self.sges.many.is_empty() && len > 0
    }
}

impl Keys {
    /// Appends `len` bytes to `into`, if the keys allow it.
    #[inline(always)]
    pub(super) fn gather(
        &self,
        owner: Caller,
        from: Local<'_>,
        len: usize,
        into: &mut Vec<u8>,
    ) -> Option<()> {
        let (memory, access) = (self.memory(owner), Access::empty());
        if from.is_one_span(len) {
            memory.gather(&[self.span(from, len, access)?], into);
        } else {
            memory.gather(&self.spans(from, len, access)?, into);
        }
        Some(())
    }

    /// As `gather`, without a copy, if the bytes cannot change. Says whether it did.
    #[inline(never)]
    pub(super) fn lend(
        &self,
        owner: Caller,
        from: Local<'_>,
        len: usize,
        lender: &mut Lender,
        into: &mut Payload,
    ) -> bool {
        let sge = &from.sges.only;
        let is_steady = matches!(self.memory(owner), AddressSpace::Own)
            && from.is_one_span(len)
            && self.region_with(sge.lkey.0).is_some_and(|(_, region)| region.is_exclusive);
        let span = is_steady.then(|| self.span(from, len, Access::empty())).flatten();
        // SAFETY: the span lies in a region of this process, whose owner has promised to keep it as it
        // is until the request has completed or its queue is reset. Both recall the loan.
        span.map(|at| unsafe {
            lender.lend(at.addr - from.offset, from.offset as u32, len as u32, into);
        })
        .is_some()
    }

    /// Stores all of `bytes` if the keys allow it, and otherwise none.
    #[inline(always)]
    pub(super) fn scatter(&self, owner: Caller, into: Local<'_>, bytes: &[u8]) -> Option<()> {
        let (memory, access) = (self.memory(owner), Access::LOCAL_WRITE);
        if into.is_one_span(bytes.len()) {
            memory.scatter(&[self.span(into, bytes.len(), access)?], bytes);
        } else {
            memory.scatter(&self.spans(into, bytes.len(), access)?, bytes);
        }
        Some(())
    }

    /// A digest of what a request sends. There is none if that cannot be read.
    pub(super) fn checksum(&mut self, owner: Caller, pd: PdHandle, sges: &[Sge]) -> Option<u64> {
        let mut digest = Digest::default();
        for sge in sges.iter().filter(|sge| sge.len > 0) {
            let span = Span { addr: self.locate(pd, sge, Access::empty())?, len: sge.len as usize };
            self.add_to_digest(&mut digest, owner.process, span)?;
        }
        Some(digest.finish())
    }

    pub(super) fn digest_of(&mut self, process: ProcessId, span: Span) -> Option<u64> {
        let mut digest = Digest::default();
        self.add_to_digest(&mut digest, process, span).map(|()| digest.finish())
    }

    /// Looks at registered memory, unless it cannot be read.
    pub(super) fn add_to_digest(
        &mut self,
        digest: &mut Digest,
        process: ProcessId,
        span: Span,
    ) -> Option<()> {
        /// What is copied from another process stays in the processor's cache.
        const PIECE: usize = 64 << 10;
        (0..span.len).step_by(PIECE).try_for_each(|offset| {
            let piece = Span { addr: span.addr + offset as u64, len: PIECE.min(span.len - offset) };
            self.spaces[process].memory.peek(piece, &mut self.scratch).map(|it| digest.add(it))
        })
    }

    /// As `spans`, for a list of one entry.
    #[inline(always)]
    fn span(&self, at: Local<'_>, len: usize, access: Access) -> Option<Span> {
        assert!(at.offset + len as u64 <= at.sges.only.len.into(), "the list is long enough");
        Some(Span { addr: self.locate(at.pd, &at.sges.only, access)? + at.offset, len })
    }

    /// Finds `len` bytes. Every entry that they touch must be valid as a whole.
    #[inline(never)]
    fn spans(&self, at: Local<'_>, mut len: usize, access: Access) -> Option<SmallVec<[Span; 4]>> {
        let (mut spans, mut offset) = (SmallVec::new(), at.offset);
        for sge in at.sges.entries() {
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
