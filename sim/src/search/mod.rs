//! Searching for failures, and making them small.
