//! The record of a run: its hash, its counters, and the observers.

use std::collections::VecDeque;

use verbsim_verbs::Instant;

use super::{Event, Observer};
use crate::{FabricCounters, Met};

#[derive(Default)]
pub(crate) struct Trace {
    pub counters: FabricCounters,
    pub met: Met,
    observers: Vec<Box<dyn Observer>>,
    first_mishap: Option<Instant>,
    hash: u64,
    /// Packets that have been handled ahead of their time: when each leaves, its digest and its fate.
    ahead: VecDeque<(Instant, [u64; 4], u64)>,
}

impl Trace {
    pub fn new(observers: Vec<Box<dyn Observer>>) -> Self {
        Self { observers, ..Self::default() }
    }

    #[inline(always)]
    pub fn is_observed(&self) -> bool {
        !self.observers.is_empty()
    }

    pub fn take_observers(&mut self) -> Vec<Box<dyn Observer>> {
        std::mem::take(&mut self.observers)
    }

    pub fn first_mishap(&self) -> Option<Instant> {
        self.first_mishap
    }

    pub fn hash(&self) -> u64 {
        self.hash
    }

    /// A fault has done what healthy hardware would not. Awkward timing is no such thing.
    #[inline]
    pub fn note_mishap(&mut self, at: Instant) {
        self.first_mishap.get_or_insert(at);
    }

    /// Adds to the hash. Each step is one-to-one, so a difference in one word is never lost.
    #[inline(always)]
    pub fn record<const N: usize>(&mut self, at: Instant, words: [u64; N]) {
        if !self.ahead.is_empty() {
            self.catch_up(at);
        }
        self.mix(at, words);
    }

    /// Has a packet enter the hash in its place, which is before the first record of a later time.
    pub fn record_ahead(&mut self, at: Instant, digest: [u64; 4], fate: u64) {
        self.ahead.push_back((at, digest, fate));
    }

    #[cold]
    fn catch_up(&mut self, now: Instant) {
        while let Some(&(at, digest, fate)) = self.ahead.front().filter(|(at, ..)| *at < now) {
            self.ahead.pop_front();
            self.mix(at, digest);
            self.mix(at, [fate]);
        }
    }

    #[inline(always)]
    fn mix<const N: usize>(&mut self, at: Instant, words: [u64; N]) {
        let mix = |hash: u64, word: u64| {
            (hash.rotate_left(27) ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15)
        };
        self.hash = words.into_iter().fold(mix(self.hash, at.as_nanos()), mix);
    }

    /// Tells the observers. With none, this costs one branch.
    #[inline(always)]
    pub fn emit<'a>(&mut self, at: Instant, event: impl FnOnce() -> Event<'a>) {
        if self.is_observed() {
            self.tell(at, &event());
        }
    }

    #[cold]
    fn tell(&mut self, at: Instant, event: &Event<'_>) {
        self.observers.iter_mut().for_each(|observer| observer.observe(at, event));
    }
}
