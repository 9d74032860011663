//! Memory for local work requests.
#![allow(unsafe_code)]

use std::any::Any;
use std::ops::{Deref, DerefMut};

use super::registration::{Registration, SharedRegistration, Unregistered};
use crate::raw::Sge;
use crate::safe::owned::Object;
use crate::{Access, Context, Errno, Error, ProtectionDomain, Result};

/// The most that one message, and so one buffer, holds.
const MAX_CAPACITY: usize = 1 << 31;

/// Registered memory that only its holder and local work requests can reach.
///
/// It dereferences to its first [`len`](slice::len) bytes. A send or WRITE transmits those, and a
/// READ fills them. A receive may fill the whole capacity, and sets the length to what arrived.
///
/// ```
/// # fn example(pd: &verbsim_verbs::ProtectionDomain) -> verbsim_verbs::Result<()> {
/// let mut fresh = pd.alloc_buffer(4096)?;
/// fresh.set(b"hello");
/// let own = pd.register(vec![7_u8; 1 << 20])?; // with no copy
/// let bytes: Vec<u8> = own.into_inner().expect("it was a Vec");
/// # Ok(()) }
/// ```
pub struct Buffer {
    registration: SharedRegistration,
    offset: usize,
    capacity: u32,
    len: u32,
}

impl ProtectionDomain {
    /// Allocates and registers a buffer of `len` zeros.
    #[doc(alias = "ibv_reg_mr")]
    #[track_caller]
    pub fn alloc_buffer(&self, len: usize) -> Result<Buffer> {
        let capacity = checked_capacity(len)?;
        let registration = register(self, len)?;
        Ok(Buffer { registration, offset: 0, capacity, len: capacity })
    }

    /// Allocates and registers a buffer that holds a copy of `bytes`.
    #[track_caller]
    pub fn buffer_from(&self, bytes: &[u8]) -> Result<Buffer> {
        let mut buffer = self.alloc_buffer(bytes.len())?;
        buffer.copy_from_slice(bytes);
        Ok(buffer)
    }

    /// Registers memory of the caller's own as a buffer, with no copy: a `Vec<u8>`, a `Box<[u8]>`,
    /// a writable mapping. It is dropped with the buffer, or comes back from [`Buffer::into_inner`].
    #[track_caller]
    pub fn register<T>(&self, memory: T) -> Result<Buffer, Unregistered<T>>
    where
        T: AsMut<[u8]> + Send + 'static,
    {
        let check = |_, len| checked_capacity(len).map(drop);
        let registration = Registration::of(self, memory, Access::LOCAL_WRITE, check)?;
        // SAFETY: as in `register` below. The memory's owner is out of reach meanwhile.
        unsafe { self.context().device().mark_exclusive(registration.info.handle) };
        let capacity = registration.size() as u32;
        Ok(Buffer { registration, offset: 0, capacity, len: capacity })
    }

    /// Allocates `count` buffers of `len` zeros in one registration, which lasts until all are
    /// dropped.
    #[track_caller]
    pub fn alloc_buffers(&self, count: usize, len: usize) -> Result<Vec<Buffer>> {
        let capacity = checked_capacity(len)?;
        let stride = len.next_multiple_of(8).max(8);
        let registration = register(self, stride.saturating_mul(count))?;
        let buffer = |index| Buffer {
            registration: registration.clone(),
            offset: index * stride,
            capacity,
            len: capacity,
        };
        Ok((0..count).map(buffer).collect())
    }
}

#[track_caller]
fn register(pd: &ProtectionDomain, len: usize) -> Result<SharedRegistration> {
    let registration = Registration::new(pd, len, Access::LOCAL_WRITE)?;
    // SAFETY: a buffer moves into its request with its hold on the region, which has no remote access.
    unsafe { pd.context().device().mark_exclusive(registration.info.handle) };
    Ok(registration)
}

fn checked_capacity(len: usize) -> Result<u32> {
    if len > MAX_CAPACITY {
        let message = format!("a buffer of {len} bytes is larger than the largest message, 2 GiB");
        return Err(Error::new(Errno::EINVAL, message));
    }
    Ok(len as u32)
}

impl Buffer {
    /// The most that it holds.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.capacity as usize
    }

    /// Changes the length. The bytes keep whatever values they had.
    ///
    /// # Panics
    ///
    /// If `len` is above the capacity.
    #[inline]
    #[track_caller]
    pub fn set_len(&mut self, len: usize) {
        assert!(len <= self.capacity(), "{len} bytes do not fit a buffer of {}", self.capacity);
        self.len = len as u32;
    }

    /// Replaces the contents with `bytes`.
    ///
    /// # Panics
    ///
    /// If they do not fit the capacity.
    #[inline]
    #[track_caller]
    pub fn set(&mut self, bytes: &[u8]) {
        self.set_len(bytes.len());
        self.copy_from_slice(bytes);
    }

    /// Deregisters it, and gives back the whole of the `T` that was
    /// [registered](ProtectionDomain::register). Gives itself if none was, or the device refuses.
    pub fn into_inner<T: Any>(self) -> Result<T, Self> {
        let Self { registration, offset, capacity, len } = self;
        let unchanged = |registration| Self { registration, offset, capacity, len };
        Registration::into_inner(registration).map_err(unchanged)
    }

    /// The entry that a device takes: of the whole capacity for a receive, or else of the length.
    #[inline(always)]
    pub(super) fn sge(&self, context: &Context, whole: bool) -> Result<Sge> {
        // Another device's key could happen to name some other memory on this one.
        context.check_owns(self.registration.context(), "post", "buffer")?;
        let (info, len) = (&self.registration.info, if whole { self.capacity } else { self.len });
        Ok(Sge { addr: info.iova + self.offset as u64, len, lkey: info.lkey })
    }

    /// Takes as its length as much of a message of `len` bytes as it holds, and gives the rest.
    #[inline(always)]
    pub(super) fn receive(&mut self, len: u32) -> u32 {
        self.len = len.min(self.capacity);
        len - self.len
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let start = self.registration.start().wrapping_add(self.offset);
        // SAFETY: these initialised bytes lie in the registration and in no other buffer. Peers
        // have no access, and a posted buffer is in a ledger, which never dereferences it.
        unsafe { std::slice::from_raw_parts(start, self.len as usize) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        let start = self.registration.start().wrapping_add(self.offset);
        // SAFETY: as for `deref`, and `&mut self` excludes every other reference.
        unsafe { std::slice::from_raw_parts_mut(start, self.len as usize) }
    }
}

verbsim_abi::prints! {
    Debug for Buffer: |it, f| write!(f, "Buffer({} of {} bytes)", it.len, it.capacity);
}
