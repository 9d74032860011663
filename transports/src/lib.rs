//! Message transports over RDMA verbs, for the simulator and for real devices alike.
