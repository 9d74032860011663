//! Each broken program is caught, for its own mistake, and each fixed one passes.

mod c;
mod coverage;
mod expected;
mod rust;

/// A broken program must be caught within so many seeds.
const SEEDS_TO_CATCH: u64 = 200;
