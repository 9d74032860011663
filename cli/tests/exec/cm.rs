//! The rest of rdma_cm, from C.
