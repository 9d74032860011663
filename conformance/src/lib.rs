//! What RDMA hardware does, as cases that run on any verbsim backend.
