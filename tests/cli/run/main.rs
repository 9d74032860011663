//! Every command but `exec` and its kin, as users call them.

mod browser;
mod capture;
mod command;
mod conformance;
mod determinism;
mod habits;
mod info;
mod interruption;
mod limits;
mod network;
mod outputs;
mod perf;
mod profiles;
mod schema;
mod search;
mod seeing;
mod slips;
mod spellings;
mod stored;
mod trace;
mod tshark;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

const VERBSIM: &str = env!("CARGO_BIN_EXE_verbsim");

/// A folder to run commands in.
struct Folder(TempDir);

#[derive(Debug, PartialEq)]
struct Output {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: impl ToString) {
        fs::write(self.path(name), text.to_string()).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn execute(&self, program: impl AsRef<Path>, args: &[&str]) -> Output {
        let output = Command::new(program.as_ref()).args(args).current_dir(&self.0).output();
        let output = output.unwrap_or_else(|why| panic!("{:?}: {why}", program.as_ref()));
        Output {
            code: output.status.code().unwrap(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// Runs verbsim with arguments that have no spaces.
    fn verbsim(&self, args: &str) -> Output {
        self.execute(VERBSIM, &args.split(' ').collect::<Vec<_>>())
    }
}

impl Output {
    #[track_caller]
    fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.stdout, self.stderr);
        self
    }

    /// It printed no result, and only this complaint.
    #[track_caller]
    fn refuses(self, complaint: &str) {
        assert!(self.stderr.contains(complaint), "{}", self.stderr);
        assert_eq!(self.exits(2).stdout, "");
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}
