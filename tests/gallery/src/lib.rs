//! Small RDMA programs, each broken and fixed. `README.md` lists them, with those in C.

mod programs;
mod setup;

pub use programs::{PROGRAMS, Program};
