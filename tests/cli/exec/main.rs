//! `verbsim exec`, `on` and `fault`, and the `exec` workload, as users call them.

#![cfg(all(target_os = "linux", target_arch = "x86_64", feature = "ibverbs"))]

mod clusters;
mod cm;
mod command;
mod conformance;
mod doctor;
mod environment;
mod fabric;
mod fixture;
mod guest;
mod hosts;
mod interruption;
mod manual;
mod memory;
mod net;
mod network;
mod pyverbs;
mod replay;
mod resume;
mod robustness;
mod routed;
mod rsh;
mod runtimes;
mod scripts;
mod search;
mod stacks;
mod symbols;
mod tools;
mod workload;
