//! libibverbs.

/// Takes in what came with an answer. It runs in whichever thread handed off.
pub fn apply_news(_news: &[u8]) {}

/// Runs in the child of a fork, which is a new simulated process, before it joins.
pub fn forget_parent() {}
