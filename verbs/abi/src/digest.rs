//! The digest by which the checker sees that a buffer changed after it was posted. It is here
//! because the drop-in library takes it at the post, and the simulator at the completion.

/// A buffer up to this size is read whole. Of a larger one, this many bytes are.
pub const MOST_SAMPLED: usize = WINDOWS * WINDOW;
const WINDOWS: usize = 8;
const WINDOW: usize = 64;

/// The parts of a buffer of `len` bytes that count, as offsets and lengths: all of a small one, or
/// else evenly spaced windows, of which the first starts it and the last ends it.
#[inline]
pub fn samples(len: usize) -> impl Iterator<Item = (usize, usize)> {
    let whole = len <= MOST_SAMPLED;
    let count = if whole { usize::from(len > 0) } else { WINDOWS };
    (0..count)
        .map(move |n| if whole { (0, len) } else { ((len - WINDOW) * n / (WINDOWS - 1), WINDOW) })
}

/// Adds one sample to a digest. A request's digest starts at 0, and takes each of the [`samples`]
/// of each gather entry, in order.
#[inline]
pub fn add(digest: u64, sample: &[u8]) -> u64 {
    // Each step is one-to-one, so a change within one word is never lost.
    let mix =
        |hash: u64, word: u64| (hash.rotate_left(29) ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let (words, rest) = sample.as_chunks::<8>();
    let digest = words.iter().fold(digest, |hash, word| mix(hash, u64::from_le_bytes(*word)));
    rest.iter().fold(digest, |hash, byte| mix(hash, u64::from(*byte)))
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec;

    use super::*;

    fn digest(bytes: &[u8]) -> u64 {
        samples(bytes.len()).fold(0, |digest, (at, len)| add(digest, &bytes[at..at + len]))
    }

    #[test]
    fn it_sees_every_byte_of_a_small_buffer_and_both_ends_of_a_large_one() {
        for len in [1, 7, 8, 9, MOST_SAMPLED, MOST_SAMPLED + 1, 1 << 20] {
            let counts = |at: &usize| len <= MOST_SAMPLED || *at < WINDOW || *at >= len - WINDOW;
            let mut bytes = vec![0; len];
            let before = digest(&bytes);
            for at in (0..len).filter(counts) {
                bytes[at] = 1;
                assert_ne!(digest(&bytes), before, "byte {at} of {len}");
                bytes[at] = 0;
            }
        }
    }
}
