//! The objects that programs hold, and the ways in which C functions report failure.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::prelude::*;
use crate::protocol::Request;
use crate::protocol::system::What;
use crate::protocol::verbs::Id;
use crate::quarantine::Remains;

/// A C structure, followed by what only the library knows of it. Programs get a pointer to it.
#[repr(C)]
pub struct Object<C, Own = ()> {
    pub c: C,
    pub id: Id,
    pub own: Own,
}

impl<C, Own> Object<C, Own> {
    pub fn give(c: C, id: Id, own: Own) -> *mut C {
        Box::into_raw(Box::new(Self { c, id, own })).cast()
    }

    /// # Safety
    ///
    /// `pointer` must have come from [`give`](Self::give), and not have left quarantine.
    #[inline]
    pub unsafe fn of<'a, Start>(pointer: *mut Start) -> &'a Self {
        // SAFETY: as the caller promises.
        unsafe { &*pointer.cast() }
    }

    /// The handle of an object that may be left out.
    ///
    /// # Safety
    ///
    /// As for [`of`](Self::of), unless `pointer` is null.
    #[inline]
    pub unsafe fn handle<Start>(pointer: *mut Start) -> Option<u64> {
        // SAFETY: as the caller promises.
        unsafe { pointer.cast::<Self>().as_ref() }.map(|object| object.id.handle)
    }

    /// Gives what is left of the object, if the simulator grants the request.
    ///
    /// # Safety
    ///
    /// As for [`of`](Self::of).
    pub unsafe fn destroy<Start, R: Request>(
        pointer: *mut Start,
        request: impl FnOnce(Id) -> R,
    ) -> Result<Remains<Self>, Errno>
    where
        Self: 'static,
    {
        // SAFETY: as the caller promises.
        ask(&request(unsafe { Self::of(pointer) }.id))?;
        // SAFETY: `give` made the box, and the program has given it up.
        Ok(unsafe { Box::from_raw(pointer.cast::<Self>()) }.into())
    }
}

impl Id {
    /// Another object of the same context.
    pub(super) fn sibling(self, handle: u64) -> Self {
        Self { handle, ..self }
    }
}

/// Fails unless the device has all that `flags` asks for.
pub fn only<T: Into<u64>>(flags: T, supported: T, what: &str) -> Result<(), Errno> {
    if flags.into() & !supported.into() == 0 { Ok(()) } else { Err(link::unsupported(what)) }
}

/// Writes a structure for a caller whose headers may be older or newer than these.
///
/// # Safety
///
/// `to` must have room for `size` bytes.
pub unsafe fn write_sized<T>(value: T, to: *mut T, size: usize) {
    // SAFETY: no more than `size` bytes are written, and no more than the value's are read.
    unsafe {
        to.cast::<u8>().write_bytes(0, size);
        to.cast::<u8>().copy_from((&raw const value).cast(), size.min(size_of::<T>()));
    }
}

/// Keeps other threads off an extended queue from the start of a batch to its end.
#[derive(Default)]
pub struct Section(AtomicUsize);

impl Section {
    #[inline]
    pub fn begin(&self) {
        thread_local!(static MARK: u8 = const { 0 });
        let me = MARK.with(|mark| ptr::from_ref(mark).addr());
        let claim = || self.0.compare_exchange(0, me, Ordering::Acquire, Ordering::Relaxed);
        while claim().is_err_and(|holder| holder != me) {
            link::spin(What::Lock);
        }
    }

    #[inline]
    pub fn end(&self) {
        self.0.store(0, Ordering::Release);
    }
}
