//! The buffer pool: registered once, used again and again, and never above its limit.

use verbsim_verbs::{Buffer, ProtectionDomain};

use crate::{Error, Result};

/// Registering is slow, so the pool at least doubles when it grows, and starts at about this size.
const FIRST_BYTES: usize = 256 << 10;

/// Up to `limit` buffers of one size, registered as they are first needed.
#[derive(Debug)]
pub(crate) struct Pool {
    pd: ProtectionDomain,
    size: usize,
    limit: usize,
    registered: usize,
    free: Vec<Buffer>,
    /// A caller was turned away, and has not been told of room since.
    wanted: bool,
}

impl Pool {
    /// Registers the first buffers at once, so that a first send is as quick as the rest.
    pub fn new(pd: &ProtectionDomain, limit: u32, size: usize) -> Result<Self> {
        let (pd, limit) = (pd.clone(), limit as usize);
        let mut pool = Self { pd, size, limit, registered: 0, free: Vec::new(), wanted: false };
        pool.grow()?;
        Ok(pool)
    }

    /// How many more buffers it will give.
    pub fn available(&self) -> usize {
        self.free.len() + self.limit - self.registered
    }

    /// How many buffers are out.
    pub fn in_use(&self) -> usize {
        self.limit - self.available()
    }

    /// Gives a buffer of `len` bytes, which hold whatever they last held.
    pub fn take(&mut self, len: usize) -> Result<Buffer> {
        Error::check_size(len, self.size)?;
        if self.free.is_empty() && self.registered < self.limit {
            self.grow()?;
        }
        self.wanted |= self.free.is_empty();
        let mut buffer = self.free.pop().ok_or(Error::WouldBlock)?;
        buffer.set_len(len);
        Ok(buffer)
    }

    pub fn put(&mut self, buffers: impl IntoIterator<Item = Buffer>) {
        self.free.extend(buffers);
    }

    /// Says, once, that a caller who was turned away would now get a buffer.
    pub fn became_writable(&mut self) -> bool {
        self.available() > 0 && std::mem::take(&mut self.wanted)
    }

    fn grow(&mut self) -> Result<()> {
        let step = self.registered.max(FIRST_BYTES / self.size.max(1)).max(1);
        let count = step.min(self.limit - self.registered);
        self.free.extend(self.pd.alloc_buffers(count, self.size)?);
        self.registered += count;
        Ok(())
    }
}
