//! Small C programs that use no RDMA, on virtual time. Each checks libc's contract for itself.
#![cfg(supported)]

#[macro_use]
mod rig;

mod locks;
mod processes;
mod variation;
mod waits;
