//! Tells whether some bytes of a thread's memory have changed.

use super::{Memory, procfs};

pub(crate) struct Watchpoint {
    memory: Memory,
    pieces: Vec<(u64, usize)>,
    bytes: Vec<u8>,
}

impl Watchpoint {
    /// Watches the bytes at these addresses, which are in order.
    pub fn new(memory: Memory, addresses: impl Iterator<Item = u64>) -> Self {
        let mut watch = Self { memory, pieces: Vec::new(), bytes: Vec::new() };
        for address in addresses {
            match watch.pieces.last_mut() {
                Some((start, len)) if *start + *len as u64 == address => *len += 1,
                _ => watch.pieces.push((address, 1)),
            }
        }
        Self { bytes: watch.read(), ..watch }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn read(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.pieces.iter().map(|(_, len)| len).sum()];
        self.memory.gather(&self.pieces, &mut bytes);
        bytes
    }

    pub fn has_changed(&self) -> bool {
        self.read() != self.bytes
    }

    /// Whether it is as small as a lock, and a thread in the same address space, or in another, may
    /// reach it.
    pub fn may_be_lock(&self, is_same_space: bool) -> bool {
        const MOST_PIECES: usize = 8;
        let is_shared = |it: &(u64, usize)| procfs::shared_place(self.memory.0, it.0).is_some();
        self.pieces.len() <= MOST_PIECES && (is_same_space || self.pieces.iter().any(is_shared))
    }
}
