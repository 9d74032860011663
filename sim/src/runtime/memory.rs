//! DMA into the memory of programs that run inside this process.
#![allow(unsafe_code)]

use std::ptr;

use crate::host::{Memory, Span};

pub(super) struct OwnMemory;

impl Span {
    pub(super) fn of(start: *mut u8, len: usize) -> Self {
        Self { addr: start.expose_provenance() as u64, len }
    }
}

impl Memory for OwnMemory {
    fn gather(&self, spans: &[Span], into: &mut Vec<u8>) {
        for span in spans {
            let start = ptr::with_exposed_provenance(span.addr as usize);
            // SAFETY: the span lies in a registered region, which the caller of `reg_mr` keeps
            // allocated, and the caller of `post_send` keeps from being written.
            into.extend_from_slice(unsafe { std::slice::from_raw_parts(start, span.len) });
        }
    }

    fn scatter(&self, spans: &[Span], mut bytes: &[u8]) {
        for span in spans {
            let (part, rest) = bytes.split_at(span.len);
            let start = ptr::with_exposed_provenance_mut(span.addr as usize);
            // SAFETY: the span lies in a registered region, which the caller of `reg_mr` keeps
            // allocated and free of references. `part` is the simulator's own memory.
            unsafe { ptr::copy_nonoverlapping(part.as_ptr(), start, part.len()) };
            bytes = rest;
        }
    }
}
