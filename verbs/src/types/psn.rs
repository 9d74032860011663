//! Packet sequence numbers.

use std::ops::{Add, AddAssign, Sub};

/// A packet sequence number: 24 bits that wrap. It has no order, only a [distance](Self::since).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Psn(u32);

impl Psn {
    /// The last number before the wrap.
    pub const MAX: Self = Self(0xFF_FFFF);

    /// Keeps the low 24 bits, as adapters do.
    pub const fn new(value: u32) -> Self {
        Self(value & Self::MAX.0)
    }

    /// The number.
    pub const fn get(self) -> u32 {
        self.0
    }

    /// How many packets this one comes after `other`; negative if it comes before.
    pub const fn since(self, other: Self) -> i32 {
        (self.0.wrapping_sub(other.0) << 8) as i32 >> 8
    }
}

impl Add<u32> for Psn {
    type Output = Self;

    fn add(self, packets: u32) -> Self {
        Self::new(self.0.wrapping_add(packets))
    }
}

impl AddAssign<u32> for Psn {
    fn add_assign(&mut self, packets: u32) {
        *self = *self + packets;
    }
}

impl Sub<u32> for Psn {
    type Output = Self;

    fn sub(self, packets: u32) -> Self {
        Self::new(self.0.wrapping_sub(packets))
    }
}

verbsim_abi::prints!(Display for Psn: |it, f| write!(f, "{:#08x}", it.0));

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distance_is_signed_across_the_wrap() {
        assert_eq!(Psn::MAX + 1, Psn::new(0));
        assert_eq!(Psn::new(0) - 1, Psn::MAX);
        assert_eq!(Psn::new(2).since(Psn::MAX), 3);
        assert_eq!(Psn::MAX.since(Psn::new(2)), -3);
        assert_eq!(Psn::new(0x7F_FFFF).since(Psn::new(0)), 0x7F_FFFF);
        assert_eq!(Psn::new(0x80_0000).since(Psn::new(0)), -0x80_0000);
    }
}
