//! Compiles the program that the `syscalls` and `mailbox` targets run.

use std::process::Command;

fn main() {
    let source = "src/puppet/puppet.c";
    println!("cargo::rerun-if-changed={source}");
    let binary = format!("{}/puppet", std::env::var("OUT_DIR").unwrap());
    let args = ["-O1", "-Wall", "-Werror", "-pthread", source, "-o", &binary];
    assert!(Command::new("cc").args(args).status().expect("a C compiler").success());
}
