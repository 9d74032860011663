//! Searching a scenario for failures, and making them small.
