//! Bandwidth, message rate and latency of RDMA operations, on any verbsim backend.
