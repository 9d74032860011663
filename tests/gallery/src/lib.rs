//! Small RDMA programs, each broken and fixed. `README.md` lists them, with those in C.

mod setup;

mod programs;

pub use programs::{PROGRAMS, Program};
