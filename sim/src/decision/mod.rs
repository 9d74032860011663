//! Keyed decisions: every random choice is a hash of the seed, its purpose and a key.
//!
//! No choice depends on how many were made before it, and a key holds no time, QPN or PSN. So
//! removing one loss from a run leaves the other packets' fates in place, which is what lets a
//! failure shrink.

mod key;
mod ordinal;
mod quirk;
mod sync_point;
mod text;

pub use key::Decision;
pub(crate) use key::{Key, Point, Subject};
pub(crate) use ordinal::{Ordinals, Series};
pub use quirk::Quirk;
pub use sync_point::SyncPoint;

use crate::PacketKind;

/// Names one receiver's copy of one transmission, in terms that survive changes elsewhere in a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct PacketKey {
    /// The sending host's number, from 1.
    pub from: u16,
    /// The receiving host's number.
    pub to: u16,
    /// Which of that host's ports receives it, from 0.
    pub receiver: u8,
    /// Which of the requester's connections to that peer it belongs to, from 0. For a datagram,
    /// which of the sender's UD queue pairs.
    pub connection: u32,
    /// Its kind.
    pub kind: PacketKind,
    /// Which of the connection's messages it carries or answers, from 0.
    pub message: u64,
    /// Which packet of that message, from 0.
    pub segment: u32,
    /// How often that packet was sent before. The top bit marks the answer to a duplicate.
    pub attempt: u32,
}

/// A hash in the making, which is also a random number. It is the same on every platform.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Draw(u64);

impl Draw {
    pub fn new(seed: u64, purpose: &str) -> Self {
        purpose.bytes().fold(Self(0).and(seed), |draw, byte| draw.and(byte.into()))
    }

    /// Mixes in a word, by the SplitMix64 finaliser: no two words give the same result.
    #[inline]
    pub fn and(self, word: u64) -> Self {
        let x = (self.0 ^ word).wrapping_add(0x9E37_79B9_7F4A_7C15);
        let x = (x ^ (x >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let x = (x ^ (x >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        Self(x ^ (x >> 31))
    }

    pub fn for_packet(self, key: &PacketKey) -> Self {
        let ends = u64::from(key.from) << 48 | u64::from(key.to) << 32 | u64::from(key.connection);
        self.and(ends)
            .and(u64::from(key.receiver) << 8 | u64::from(key.kind.code()))
            .and(key.message)
            .and(u64::from(key.segment) << 32 | u64::from(key.attempt))
    }

    #[inline]
    pub fn bits(self) -> u64 {
        self.0
    }

    /// True with this probability. Integers of 53 bits are exact as floats, so every platform agrees.
    pub fn chance(self, probability: f64) -> bool {
        ((self.0 >> 11) as f64) < probability * (1u64 << 53) as f64
    }

    /// A number from 0 to `most`.
    pub fn up_to(self, most: u64) -> u64 {
        ((u128::from(self.0) * (u128::from(most) + 1)) >> 64) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mixer_is_splitmix64() {
        // The generator's first output from the state 0.
        assert_eq!(Draw(0).and(0).bits(), 0xE220_A839_7B1D_CDAF);
    }

    #[test]
    fn certain_chances_hold_for_extreme_draws() {
        assert!(Draw(u64::MAX).chance(1.0));
        assert!(!Draw(0).chance(0.0));
        assert_eq!(Draw(u64::MAX).up_to(9), 9);
    }
}
