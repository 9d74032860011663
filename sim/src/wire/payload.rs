//! A packet's bytes. Those that cannot change on their way stay where their sender has them, and so
//! are copied only once, into the receiver's memory.
#![allow(unsafe_code)]

use std::cell::{Cell, OnceCell};
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::rc::Rc;

use crate::cache::prefetch;

/// It has bytes of its own, or else a part of a loan.
#[derive(Debug, Clone, Default)]
pub(crate) struct Payload {
    own: Vec<u8>,
    loan: Option<Rc<Loan>>,
    offset: u32,
    lent_len: u32,
}

/// The bytes of one message.
#[derive(Debug)]
struct Loan {
    /// Where they are, until they are recalled.
    start: Cell<Option<NonNull<u8>>>,
    /// How far packets have come in them.
    len: Cell<usize>,
    copy: OnceCell<Box<[u8]>>,
}

/// Lends a request's bytes to its packets. It is kept for the next request, with its allocation.
#[derive(Default)]
pub(crate) struct Lender(Option<Rc<Loan>>);

impl Payload {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.own.len() + self.lent_len as usize
    }

    /// Where to append to one that has no loan.
    #[inline(always)]
    pub fn own(&mut self) -> &mut Vec<u8> {
        &mut self.own
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.own.clear();
        if self.lent_len > 0 {
            crate::seldom(|| (self.loan, self.lent_len) = (None, 0));
        }
    }

    /// Becomes the same as `other`, in its own allocation.
    pub fn copy_from(&mut self, other: &Self) {
        self.own.clone_from(&other.own);
        (self.loan, self.offset, self.lent_len) =
            (other.loan.clone(), other.offset, other.lent_len);
    }

    #[inline]
    pub fn prefetch_loan(&self) {
        self.loan.iter().for_each(|loan| prefetch(Rc::as_ptr(loan)));
    }

    /// The processor follows on by itself from the first kilobyte.
    #[inline]
    pub fn prefetch_bytes(&self) {
        self.iter().step_by(64).take(16).for_each(|byte| prefetch(byte));
    }

    #[inline(never)]
    fn borrowed<'a>(&self, loan: &'a Loan) -> &'a [u8] {
        let all = loan.copy.get().map_or_else(|| loan.in_place(), Box::as_ref);
        &all[self.offset as usize..][..self.lent_len as usize]
    }
}

impl Deref for Payload {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        self.loan.as_ref().map_or(&self.own, |loan| self.borrowed(loan))
    }
}

impl Loan {
    fn in_place(&self) -> &[u8] {
        let start = self.start.get().expect("a loan is recalled before its lender goes");
        // SAFETY: the caller of `lend` keeps these bytes until `start` is taken.
        unsafe { std::slice::from_raw_parts(start.as_ptr(), self.len.get()) }
    }
}

impl Lender {
    /// Gives an empty payload `len` bytes, from `offset` on, of the message at the address `start`.
    ///
    /// # Safety
    ///
    /// The message must have those bytes, and be the same in all calls between two recalls. It must
    /// stay allocated and unchanged for as long as a packet can be read, or until this is recalled or
    /// dropped.
    #[inline]
    pub unsafe fn lend(&mut self, start: u64, offset: u32, len: u32, to: &mut Payload) {
        let loan = self.0.get_or_insert_with(|| {
            Rc::new(Loan { start: Cell::new(None), len: Cell::new(0), copy: OnceCell::new() })
        });
        loan.start.set(NonNull::new(ptr::with_exposed_provenance_mut(start as usize)));
        loan.len.update(|far| far.max(offset as usize + len as usize));
        (to.loan, to.offset, to.lent_len) = (Some(Rc::clone(loan)), offset, len);
    }

    /// Ends the loan. Packets that are still on their way keep a copy.
    #[inline(always)]
    pub fn recall(&mut self) {
        if self.0.is_some() {
            self.end_loan();
        }
    }

    #[inline(never)]
    fn end_loan(&mut self) {
        if let Some(loan) = self.0.take_if(|loan| Rc::strong_count(loan) > 1) {
            loan.copy.get_or_init(|| loan.in_place().into());
        }
        self.0.iter().for_each(|loan| loan.len.set(0));
    }
}

impl Drop for Lender {
    /// The memory may be gone already, when a whole simulation is dropped.
    fn drop(&mut self) {
        self.0.iter().for_each(|loan| loan.start.set(None));
    }
}
