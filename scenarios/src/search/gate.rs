//! Keeps the runs of programs that share files from going on at once.
//!
//! The first run goes alone. From the first that turns out to share any, they all do.

use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{PoisonError, RwLock};

// It is 0 until a run has ended.
const APART: u8 = 1;
const SHARING: u8 = 2;

#[derive(Debug, Default)]
pub(super) struct Gate {
    turns: RwLock<()>,
    known: AtomicU8,
}

impl Gate {
    /// `shares` says of the result whether the run shared files.
    pub fn pass<T>(&self, run: impl FnOnce() -> T, shares: impl FnOnce(&T) -> bool) -> T {
        let is_apart = || self.known.load(Ordering::Relaxed) == APART;
        let _turn = loop {
            // What is known may change during the wait.
            let wants_company = is_apart();
            let turn = (
                wants_company.then(|| self.turns.read().unwrap_or_else(PoisonError::into_inner)),
                (!wants_company)
                    .then(|| self.turns.write().unwrap_or_else(PoisonError::into_inner)),
            );
            if wants_company == is_apart() {
                break turn;
            }
        };
        let result = run();
        self.known.fetch_max(if shares(&result) { SHARING } else { APART }, Ordering::Relaxed);
        result
    }
}
