//! The commands on Soft-RoCE. `.ci/guest` runs these tests.

mod conformance;
mod info;
mod perf;
mod pins;
mod programs;
mod run;
