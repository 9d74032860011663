//! Choices from a fuzzer's bytes.

use std::time::Duration;

use verbsim_sim::{Sim, SimBuilder};
use verbsim_verbs::{LinkLayer, Mtu};

/// Most choices take one byte, so that one mutation changes one choice. Zero is the ordinary
/// answer to each, and zeros follow the last byte.
pub struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn rest(self) -> &'a [u8] {
        self.0
    }

    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    /// Up to 255 bytes, behind their count.
    pub fn bytes(&mut self) -> &'a [u8] {
        let len = usize::from(self.byte()).min(self.0.len());
        self.0.split_off(..len).unwrap_or_default()
    }

    pub fn u32(&mut self) -> u32 {
        u32::from_be_bytes(std::array::from_fn(|_| self.byte()))
    }

    pub fn u64(&mut self) -> u64 {
        u64::from_be_bytes(std::array::from_fn(|_| self.byte()))
    }

    pub fn flag(&mut self) -> bool {
        self.byte() % 2 == 1
    }

    pub fn rarely(&mut self) -> bool {
        self.byte() >= 0xF0
    }

    pub fn below(&mut self, bound: usize) -> usize {
        usize::from(self.byte()) % bound
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// One of the usual values or, rarely, any.
    pub fn number(&mut self, usual: &[u32]) -> u32 {
        match self.byte() {
            0xF8.. => self.u32(),
            byte => usual[usize::from(byte) % usual.len()],
        }
    }

    /// The right value or, rarely, one near it or any.
    pub fn nearly(&mut self, right: u64) -> u64 {
        match self.byte() {
            ..0xF0 => right,
            0xF0..0xFC => right.wrapping_add_signed((self.byte() as i8).into()),
            0xFC.. => self.u64(),
        }
    }

    pub fn micros(&mut self, choices: &[u64]) -> Duration {
        Duration::from_micros(self.pick(choices))
    }

    /// A fabric with the hosts a and b, which never runs out of time.
    pub fn fabric(&mut self) -> SimBuilder {
        let link_layer = self.pick(&[LinkLayer::InfiniBand, LinkLayer::Roce]);
        let fabric = Sim::builder().link_layer(link_layer).mtu(self.pick(&Mtu::ALL));
        fabric.seed(self.byte().into()).timeout(Duration::from_secs(1 << 24)).host("a").host("b")
    }
}
