//! What messages hold, so that a receiver can check every byte with no copy of what was sent.
//!
//! A workload's messages are numbered. Each starts with its number, masked so that none is all
//! zeros, and goes on with a cycle of random bytes from a place that follows from the number.

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{RngCore, SeedableRng};

use crate::Counter;

const TAG_LEN: usize = 8;
/// Prime, so that neither a misplaced packet nor a stale buffer lines up with the right bytes.
const CYCLE_LEN: usize = 4093;
const STRIDE: u64 = 1571;

/// Folds a word into a running digest.
pub(crate) fn digest(state: u64, word: u64) -> u64 {
    SplitMix64::seed_from_u64(state ^ word).next_u64()
}

/// Messages 0 to `count`, of one size.
#[derive(Debug, Clone, Default)]
pub(super) struct Payloads {
    key: u64,
    size: usize,
    count: u64,
    /// The cycle twice over, so that one turn from any place is a slice.
    cycle: Vec<u8>,
}

/// A message that should not have arrived, and the counter that it goes to.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Breach(pub Counter, pub String);

impl Payloads {
    pub fn new(key: u64, size: usize, count: u64) -> Self {
        let words = (0..CYCLE_LEN.div_ceil(8) as u64).map(|index| digest(key, index).to_le_bytes());
        let cycle = words.collect::<Vec<_>>().as_flattened()[..CYCLE_LEN].repeat(2);
        Self { key, size, count, cycle }
    }

    fn tag_len(&self) -> usize {
        self.size.min(TAG_LEN)
    }

    fn tag(&self, number: u64) -> [u8; TAG_LEN] {
        (number ^ self.key).to_le_bytes()
    }

    fn turn(&self, number: u64) -> &[u8] {
        let start = number % CYCLE_LEN as u64 * STRIDE % CYCLE_LEN as u64;
        &self.cycle[start as usize..][..CYCLE_LEN]
    }

    /// Fills `message`, which has the messages' size, with the one of this number.
    pub fn write(&self, number: u64, message: &mut [u8]) {
        let (tag, body) = message.split_at_mut(self.tag_len());
        tag.copy_from_slice(&self.tag(number)[..tag.len()]);
        let turn = self.turn(number);
        body.chunks_mut(CYCLE_LEN).for_each(|chunk| chunk.copy_from_slice(&turn[..chunk.len()]));
    }

    fn is(&self, number: u64, message: &[u8]) -> bool {
        let Some((tag, body)) = message.split_at_checked(self.tag_len()) else { return false };
        let turn = self.turn(number);
        number < self.count
            && message.len() == self.size
            && self.tag(number).starts_with(tag)
            && body.chunks(CYCLE_LEN).all(|chunk| turn.starts_with(chunk))
    }

    /// Whether no two messages are alike. Those of a few bytes may be too short for their numbers.
    pub fn are_distinct(&self) -> bool {
        u128::from(self.count) <= 1 << (8 * self.tag_len())
    }

    /// The lowest number of a message with exactly these bytes.
    pub fn identify(&self, message: &[u8]) -> Result<u64, Breach> {
        let mut tag = self.tag(0);
        tag.iter_mut().zip(message).for_each(|(byte, sent)| *byte = *sent);
        let number = u64::from_le_bytes(tag) ^ self.key;
        if self.is(number, message) {
            return Ok(number);
        }
        let cause = format!("{} bytes arrived that are no message that was sent", message.len());
        Err(Breach(Counter::Corrupted, cause))
    }

    /// Checks that `message` is the one that is due.
    pub fn check(&self, due: u64, message: &[u8]) -> Result<(), Breach> {
        if self.is(due, message) {
            return Ok(());
        }
        Err(match self.identify(message)? {
            got if got < due => Breach(Counter::Duplicates, format!("message {got} arrived again")),
            got => Breach(Counter::OutOfOrder, format!("message {got} arrived in place of {due}")),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(payloads: &Payloads, number: u64) -> Vec<u8> {
        let mut message = vec![0; payloads.size];
        payloads.write(number, &mut message);
        message
    }

    fn verdict(payloads: &Payloads, due: u64, message: &[u8]) -> Option<Counter> {
        payloads.check(due, message).err().map(|Breach(counter, _)| counter)
    }

    #[test]
    fn a_change_to_any_byte_or_to_the_length_is_corruption() {
        for size in [9, 64, CYCLE_LEN + TAG_LEN, 2 * CYCLE_LEN + 100] {
            let payloads = Payloads::new(digest(1, 2), size, 10);
            let good = message(&payloads, 3);
            assert_eq!((good.len(), verdict(&payloads, 3, &good)), (size, None));
            for index in 0..size {
                let mut bad = good.clone();
                bad[index] ^= 1;
                assert_eq!(verdict(&payloads, 3, &bad), Some(Counter::Corrupted), "byte {index}");
            }
            for bad in [&good[..size - 1], &[&good[..], &[0]].concat(), &vec![0; size], &[]] {
                assert_eq!(verdict(&payloads, 3, bad), Some(Counter::Corrupted));
            }
        }
    }

    #[test]
    fn packets_in_the_wrong_place_or_message_are_corruption() {
        let payloads = Payloads::new(7, 4 * 4096, 2000);
        let mut swapped = message(&payloads, 0);
        swapped[4096..3 * 4096].rotate_left(4096);
        assert_eq!(verdict(&payloads, 0, &swapped), Some(Counter::Corrupted));
        for other in 1..2000 {
            let spliced = [&message(&payloads, 0)[..4096], &message(&payloads, other)[4096..]];
            assert_eq!(verdict(&payloads, 0, &spliced.concat()), Some(Counter::Corrupted));
        }
    }

    #[test]
    fn an_intact_message_out_of_turn_is_told_apart() {
        let payloads = Payloads::new(7, 16, 10);
        assert_eq!(verdict(&payloads, 5, &message(&payloads, 4)), Some(Counter::Duplicates));
        assert_eq!(verdict(&payloads, 5, &message(&payloads, 6)), Some(Counter::OutOfOrder));
        assert_eq!(verdict(&payloads, 10, &message(&payloads, 10)), Some(Counter::Corrupted));
        let foreign = message(&Payloads::new(digest(7, 1), 16, 10), 5);
        assert_eq!(verdict(&payloads, 5, &foreign), Some(Counter::Corrupted));
    }

    #[test]
    fn messages_too_short_for_their_numbers_are_still_checked_in_order() {
        let payloads = Payloads::new(7, 1, 1000);
        assert!(!payloads.are_distinct() && Payloads::new(7, 1, 256).are_distinct());
        assert_eq!(verdict(&payloads, 700, &message(&payloads, 700)), None);
        assert!(verdict(&payloads, 700, &message(&payloads, 701)).is_some());
        assert_eq!(verdict(&Payloads::new(7, 0, 3), 3, &[]), Some(Counter::Duplicates));
    }
}
