//! The C layouts and constants of libibverbs and librdmacm.
