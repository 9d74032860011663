//! Requests of librdmacm. Their family is 2.
