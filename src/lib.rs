//! Test RDMA software with no RDMA hardware, then run the same code on a real NIC.

pub use verbsim_verbs::*;
