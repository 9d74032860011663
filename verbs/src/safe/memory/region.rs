//! Memory that peers can reach.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

use super::lease::Leases;
use super::registration::{Deregistered, Registration, SharedRegistration, Unregistered};
use crate::raw::Sge;
use crate::safe::owned::Object;
use crate::{Access, Buffers, Errno, Error, ProtectionDomain, RemoteAddr, Result};

/// Registered memory that peers may read or write at any moment. So it offers copies and atomic
/// words, and never a reference. Dropping it revokes their access, once no window is bound to it.
///
/// A simulator copies to and from it without atomics, so there its accessors panic on any OS thread
/// but the simulation's.
///
/// ```
/// # use verbsim_verbs::*;
/// # fn example(pd: &ProtectionDomain, qp: &QueuePair) -> Result<()> {
/// let table = pd.register_region(vec![0_u8; 4096], Access::REMOTE_READ)?;
/// table.write(64, b"a record");
/// let for_the_peer = table.remote().to_bytes();
/// qp.post_send(SendRequest::send(table.slice(64..72)))?;
/// # Ok(()) }
/// ```
#[doc(alias = "ibv_mr")]
#[derive(Debug)]
pub struct MemoryRegion {
    pub(super) registration: SharedRegistration,
    pub(super) leases: Leases,
    len: usize,
}

/// A region that could not be deregistered, and is as it was.
#[derive(Debug)]
#[non_exhaustive]
pub struct StillRegistered {
    /// Why: usually, a window is bound to it.
    pub error: Error,
    /// The region.
    pub region: MemoryRegion,
}

verbsim_abi::prints!(Display for StillRegistered: |it, f| it.error.fmt(f));

impl std::error::Error for StillRegistered {}

impl From<StillRegistered> for Error {
    fn from(refused: StillRegistered) -> Self {
        refused.error
    }
}

/// Little else can hold the registration once leases are recalled.
fn in_use(call: &str) -> Error {
    let why = "a request or completion has a slice of it, or a window is still being released";
    Error::new(Errno::EBUSY, format!("{call}: {why}"))
}

impl ProtectionDomain {
    /// Allocates `len` zeros, aligned for atomics, and opens them to peers as `access` says.
    /// `LOCAL_WRITE` is implied.
    #[doc(alias = "ibv_reg_mr")]
    #[track_caller]
    pub fn alloc_region(&self, len: usize, access: Access) -> Result<MemoryRegion> {
        let registration = Registration::new(self, len, access | Access::LOCAL_WRITE)?;
        Ok(MemoryRegion { registration, leases: Leases::default(), len })
    }

    /// As [`alloc_region`](Self::alloc_region), for memory of the caller's own: a `Vec<u8>`, a
    /// `Box<[u8]>`, a writable mapping. It must start at a multiple of 8. It is dropped with the
    /// region, or comes back through [`MemoryRegion::deregister`].
    #[track_caller]
    pub fn register_region<T>(
        &self,
        memory: T,
        access: Access,
    ) -> Result<MemoryRegion, Unregistered<T>>
    where
        T: AsMut<[u8]> + Send + 'static,
    {
        let check = |start: usize, _| match start.is_multiple_of(8) {
            true => Ok(()),
            false => {
                Err(Error::new(Errno::EINVAL, "reg_mr: a region must start at a multiple of 8"))
            }
        };
        let registration = Registration::of(self, memory, access | Access::LOCAL_WRITE, check)?;
        Ok(MemoryRegion { len: registration.size(), registration, leases: Leases::default() })
    }
}

impl MemoryRegion {
    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether its size is 0.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// What a peer needs to reach its first byte.
    pub fn remote(&self) -> RemoteAddr {
        RemoteAddr { addr: self.registration.info.iova, rkey: self.registration.info.rkey }
    }

    /// Part of it, in place of a request's buffers: to SEND or WRITE from, or to READ or receive
    /// into. The region stays registered, and open to peers, until the completion is dropped.
    ///
    /// # Panics
    ///
    /// If the range is out of bounds, or longer than the largest message, 2 GiB.
    #[track_caller]
    pub fn slice(&self, range: Range<usize>) -> Buffers {
        let (len, info) = (range.len(), &self.registration.info);
        assert!(range.start <= range.end && len <= 1 << 31, "{range:?} cannot be one message");
        self.check_access(range.start, len);
        let part = Sge { addr: info.iova + range.start as u64, len: len as u32, lkey: info.lkey };
        Buffers::of_region(Arc::clone(&self.registration), part)
    }

    /// Changes what peers may do. The key may change too, so hand out [`remote`](Self::remote) anew.
    /// If a real device fails to, the error says whether the region must be dropped.
    #[doc(alias = "ibv_rereg_mr")]
    pub fn set_access(&mut self, access: Access) -> Result<()> {
        self.leases.fill(None);
        let changed = Arc::get_mut(&mut self.registration)
            .ok_or_else(|| in_use("rereg_mr"))
            .and_then(|registration| registration.set_access(access | Access::LOCAL_WRITE));
        self.leases.fill(Some(&self.registration));
        changed
    }

    /// Revokes the peers' access, and hands over the bytes without a copy.
    #[doc(alias = "ibv_dereg_mr")]
    pub fn deregister(self) -> Result<Deregistered, StillRegistered> {
        let Self { registration, leases, len } = self;
        leases.fill(None);
        let (error, registration) = match Arc::try_unwrap(registration) {
            Ok(only) => match Registration::end(only, len) {
                Ok(bytes) => return Ok(bytes),
                Err(refused) => refused,
            },
            Err(shared) => (in_use("dereg_mr"), shared),
        };
        leases.fill(Some(&registration));
        Err(StillRegistered { error, region: Self { registration, leases, len } })
    }

    /// Copies bytes out. A WRITE that is in progress may be seen in part.
    ///
    /// # Panics
    ///
    /// If the range is out of bounds.
    #[track_caller]
    pub fn read(&self, offset: usize, mut into: &mut [u8]) {
        self.before_reading(offset);
        for (word, part) in self.words(offset, into.len()) {
            let (chunk, rest) = into.split_at_mut(part.len());
            chunk.copy_from_slice(&word.load(Ordering::Acquire).to_ne_bytes()[part]);
            into = rest;
        }
        let tail = self.tail(offset).iter().zip(into);
        tail.for_each(|(cell, byte)| *byte = cell.load(Ordering::Acquire));
    }

    /// A copy of all of it.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.len];
        self.read(0, &mut bytes);
        bytes
    }

    /// Copies bytes in.
    ///
    /// # Panics
    ///
    /// If the range is out of bounds.
    #[track_caller]
    pub fn write(&self, offset: usize, mut bytes: &[u8]) {
        for (word, part) in self.words(offset, bytes.len()) {
            let (chunk, rest) = bytes.split_at(part.len());
            bytes = rest;
            if let Ok(whole) = chunk.try_into() {
                word.store(u64::from_ne_bytes(whole), Ordering::Release);
                continue;
            }
            // The word's other bytes may be a peer's to write, so they must survive a race.
            let _ = word.fetch_update(Ordering::Release, Ordering::Relaxed, |old| {
                let mut merged = old.to_ne_bytes();
                merged[part.clone()].copy_from_slice(chunk);
                Some(u64::from_ne_bytes(merged))
            });
        }
        let tail = self.tail(offset).iter().zip(bytes);
        tail.for_each(|(cell, byte)| cell.store(*byte, Ordering::Release));
    }

    /// Reads the word at `offset` in one piece. A loop on this call is a fair way to wait for a
    /// peer's WRITE, on the simulator too.
    ///
    /// # Panics
    ///
    /// If the word is out of bounds, or `offset` is not a multiple of 8.
    #[track_caller]
    pub fn load(&self, offset: usize) -> u64 {
        self.before_reading(offset);
        self.word(offset).load(Ordering::Acquire)
    }

    /// Writes the word at `offset` in one piece.
    ///
    /// # Panics
    ///
    /// If the word is out of bounds, or `offset` is not a multiple of 8.
    #[track_caller]
    pub fn store(&self, offset: usize, value: u64) {
        self.word(offset).store(value, Ordering::Release);
    }

    fn before_reading(&self, offset: usize) {
        let addr = self.registration.start().addr().wrapping_add(offset);
        self.registration.context().device().yield_to_dma(addr);
    }

    #[track_caller]
    fn check_access(&self, offset: usize, len: usize) {
        assert!(
            self.registration.context().device().serves_this_thread(),
            "a simulated region belongs to its simulation's OS thread; use Context::spawn"
        );
        assert!(
            offset.checked_add(len).is_some_and(|end| end <= self.len),
            "{len} bytes at {offset} are outside a region of {}",
            self.len
        );
    }

    #[track_caller]
    fn word(&self, offset: usize) -> &AtomicU64 {
        self.check_access(offset, 8);
        assert!(offset.is_multiple_of(8), "offset {offset} is not aligned to 8 bytes");
        &self.registration.cells().0[offset / 8]
    }

    /// The bytes from `offset` on that are in no whole word.
    fn tail(&self, offset: usize) -> &[AtomicU8] {
        let (words, tail) = self.registration.cells();
        &tail[offset.saturating_sub(words.len() * 8)..]
    }

    /// The whole words that a range touches, each with the part of it that the range covers.
    #[track_caller]
    fn words(&self, offset: usize, len: usize) -> impl Iterator<Item = (&AtomicU64, Range<usize>)> {
        self.check_access(offset, len);
        let (words, end) = (self.registration.cells().0, offset + len);
        (offset / 8..end.div_ceil(8).min(words.len()))
            .map(move |i| (&words[i], offset.saturating_sub(i * 8)..(end - i * 8).min(8)))
    }
}
