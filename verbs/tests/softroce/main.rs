//! The libibverbs backend against the kernel's Soft-RoCE driver.

mod allocation;
mod cm;
mod data;
mod handles;
mod outside;
mod setup;
mod support;
mod waiting;
