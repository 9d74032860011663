//! What librdmacm shows of an id, beyond the `Device` trait.
