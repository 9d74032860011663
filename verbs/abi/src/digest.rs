//! The digest by which the checker sees that a buffer changed after it was posted. It is here
//! because the drop-in library takes it at the post, and the simulator later.

const LANES: usize = 4;
const BLOCK: usize = 8 * LANES;

/// The digest of some bytes so far. How they were cut into pieces makes no difference.
#[derive(Debug, Clone, Copy, Default)]
pub struct Digest {
    /// Each takes every fourth word, so that the multiplications overlap.
    lanes: [u64; LANES],
    /// The bytes that do not yet fill a block, and zeros.
    rest: [u8; BLOCK],
    held: usize,
}

/// It is one-to-one in each argument, so a change within one word is never lost.
#[inline(always)]
fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(29) ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

fn absorb(mut lanes: [u64; LANES], blocks: &[[u8; BLOCK]]) -> [u64; LANES] {
    for block in blocks {
        for (lane, word) in lanes.iter_mut().zip(block.as_chunks().0) {
            *lane = mix(*lane, u64::from_le_bytes(*word));
        }
    }
    lanes
}

impl Digest {
    /// That of these bytes alone.
    pub fn of(bytes: &[u8]) -> u64 {
        let mut digest = Self::default();
        digest.add(bytes);
        digest.finish()
    }

    /// Takes in the bytes that come next.
    #[inline(never)]
    pub fn add(&mut self, mut bytes: &[u8]) {
        if self.held > 0 {
            let head;
            (head, bytes) = bytes.split_at(bytes.len().min(BLOCK - self.held));
            self.rest[self.held..][..head.len()].copy_from_slice(head);
            self.held += head.len();
            if self.held < BLOCK {
                return;
            }
            (self.lanes, self.rest) = (absorb(self.lanes, &[self.rest]), [0; BLOCK]);
        }
        let (blocks, rest) = bytes.as_chunks();
        (self.lanes, self.held) = (absorb(self.lanes, blocks), rest.len());
        if !rest.is_empty() {
            self.rest[..rest.len()].copy_from_slice(rest);
        }
    }

    /// The result.
    pub fn finish(&self) -> u64 {
        absorb(self.lanes, &[self.rest]).into_iter().fold(self.held as u64, mix)
    }
}

/// The digests of a buffer that the adapter is to fill: of its head, and of all of it.
///
/// Some libraries post receives a little longer than any message, which reach into a header of
/// their own. So the end of a long buffer counts only if a message fills all of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Destination(pub u64);

impl Destination {
    /// The length of the head.
    pub fn head(len: usize) -> usize {
        if len >= 1024 { len - 256 } else { len }
    }

    /// From the digests of the head and of the whole, of each of which it keeps the better half.
    pub fn new(head: &Digest, whole: &Digest) -> Self {
        Self(head.finish() >> 32 | whole.finish() >> 32 << 32)
    }

    /// That of these bytes.
    pub fn of(bytes: &[u8]) -> Self {
        let ((start, end), mut head) = (bytes.split_at(Self::head(bytes.len())), Digest::default());
        head.add(start);
        let mut whole = head;
        whole.add(end);
        Self::new(&head, &whole)
    }

    /// Whether this is the digest of the head, or else of the whole.
    pub fn has(self, digest: &Digest, is_whole: bool) -> bool {
        (self.0 >> if is_whole { 32 } else { 0 }) as u32 == (digest.finish() >> 32) as u32
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec::Vec;

    use super::*;

    #[test]
    fn it_sees_every_byte() {
        for len in [1, 7, 8, 9, 31, 32, 33, 2000] {
            let mut bytes = std::vec![0; len];
            let before = Digest::of(&bytes);
            for at in 0..len {
                bytes[at] = 0x80;
                assert_ne!(Digest::of(&bytes), before, "byte {at} of {len}");
                bytes[at] = 0;
            }
        }
    }

    #[test]
    fn the_end_of_a_destination_counts_only_for_the_whole() {
        let mut bytes = [0; 2000];
        let posted = Destination::of(&bytes);
        bytes[1999] = 1;
        let mut digest = Digest::default();
        digest.add(&bytes[..Destination::head(2000)]);
        assert!(posted.has(&digest, false));
        digest.add(&bytes[Destination::head(2000)..]);
        assert!(!posted.has(&digest, true));
    }

    #[test]
    fn the_cuts_make_no_difference() {
        let bytes: Vec<u8> = (1..200).collect();
        for size in 1..100 {
            let mut digest = Digest::default();
            bytes.chunks(size).for_each(|piece| digest.add(piece));
            assert_eq!(digest.finish(), Digest::of(&bytes), "pieces of {size}");
        }
    }
}
