//! How an adapter reaches a process's memory, which may be in this OS process or another.
#![allow(unsafe_code)]

use std::rc::Rc;
use std::{ptr, slice};

use verbsim_verbs::Result;

use super::locked::DeviceMemory;
use super::page_table::PageTable;

/// The most that is copied at once. Above this glibc uses `rep movsb`, which on AMD's processors
/// takes up to three times as long, depending on where the two buffers happen to lie.
const PIECE: usize = 2048;

/// Bytes in a process's own address space.
#[derive(Debug, Clone, Copy)]
pub struct Span {
    /// The first byte's address.
    pub addr: u64,
    /// How many bytes.
    pub len: usize,
}

impl Span {
    pub(crate) fn of(start: *mut u8, len: usize) -> Self {
        Self { addr: start.expose_provenance() as u64, len }
    }
}

/// The memory of another OS process. The adapter passes only spans of regions that are registered.
pub trait Memory {
    /// Appends the spans' bytes to `into`.
    fn gather(&self, spans: &[Span], into: &mut Vec<u8>);
    /// Fills the spans from `bytes`, which is as long as all of them.
    fn scatter(&self, spans: &[Span], bytes: &[u8]);
    /// As `gather`, for the checker's own look. It leaves no trace, and says whether it could read all.
    fn peek(&self, spans: &[Span], into: &mut Vec<u8>) -> bool {
        self.gather(spans, into);
        true
    }
    /// Takes hold of the pages of a new region, which the adapter may have to write. With `None`,
    /// it goes by the span's own addresses.
    fn hold(&self, _span: Span, _hold: &Hold, _writes: bool) -> Result<Option<Box<dyn Pages>>> {
        Ok(None)
    }
}

/// How a region has its pages.
#[derive(Debug, Clone)]
pub enum Hold {
    /// It keeps those that are there now, and they count as locked memory.
    Pinned,
    /// It follows the process's mappings, which must tell the table of their changes.
    OnDemand(Rc<PageTable>),
    /// It keeps those of what the process has open as this descriptor. Addresses are offsets there.
    DmaBuf(i32),
    /// They stand in for memory on the adapter, which is in use until this is dropped.
    Device(Rc<DeviceMemory>),
}

/// The pages of one region. Dropping it lets them go.
pub trait Pages {
    /// The address by which every [`Memory`] of the run finds the region's first byte.
    fn addr(&self) -> u64;
    /// Whether the process has some of those bytes mapped now, and for writing if need be.
    fn is_mapped(&self, span: Span, writes: bool) -> bool;
    /// Gives it the key to name the region by.
    fn set_key(&self, key: u32);
}

/// Every span given to it must come from the key table, and so lie in a registered region.
pub(crate) enum AddressSpace {
    /// That of a Rust program, which runs inside this OS process.
    Own,
    Guest(Box<dyn Memory>),
}

impl AddressSpace {
    #[inline(always)]
    pub fn gather(&self, spans: &[Span], into: &mut Vec<u8>) {
        match self {
            Self::Own => spans.iter().for_each(|span| {
                in_pieces(self.own(*span), |_, piece| into.extend_from_slice(piece));
            }),
            Self::Guest(memory) => memory.gather(spans, into),
        }
    }

    #[inline(always)]
    pub fn scatter(&self, spans: &[Span], mut bytes: &[u8]) {
        if let Self::Guest(memory) = self {
            return memory.scatter(spans, bytes);
        }
        for span in spans {
            let (part, rest) = bytes.split_at(span.len);
            in_pieces(part, |offset, piece| {
                let start = ptr::with_exposed_provenance_mut(span.addr as usize + offset);
                // SAFETY: the span lies in a registered region, which the caller of `reg_mr` keeps
                // allocated and free of references. `piece` is the simulator's own memory.
                unsafe { ptr::copy_nonoverlapping(piece.as_ptr(), start, piece.len()) };
            });
            bytes = rest;
        }
    }

    /// As `gather`, for bytes that nobody may want any more, so that their loss is no finding.
    #[cold]
    pub fn gather_quietly(&self, spans: &[Span], into: &mut Vec<u8>) {
        match self {
            Self::Own => self.gather(spans, into),
            Self::Guest(memory) => _ = memory.peek(spans, into),
        }
    }

    /// Shows the checker a span, if it can be read. A guest's is copied to `scratch`.
    #[inline(always)]
    pub fn peek<'a>(&'a self, span: Span, scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        let Self::Guest(memory) = self else { return Some(self.own(span)) };
        scratch.clear();
        memory.peek(&[span], scratch).then_some(scratch)
    }

    #[inline(always)]
    fn own(&self, span: Span) -> &[u8] {
        // SAFETY: the span lies in a registered region, which the caller of `reg_mr` keeps
        // allocated, and the caller of `post_send` keeps from being written.
        unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(span.addr as usize), span.len) }
    }
}

#[inline(always)]
fn in_pieces(bytes: &[u8], mut copy: impl FnMut(usize, &[u8])) {
    if bytes.len() <= PIECE {
        return copy(0, bytes);
    }
    bytes.chunks(PIECE).enumerate().for_each(|(index, piece)| copy(index * PIECE, piece));
}
