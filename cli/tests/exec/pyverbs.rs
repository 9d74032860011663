//! rdma-core's pyverbs suite, through the drop-in libraries.
