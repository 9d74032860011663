//! Requests of libibverbs. Their family is 1.
