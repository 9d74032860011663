//! The calls of unmodified programs that the `Device` trait has no place for.
