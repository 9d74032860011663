//! Runs verbsim as an unprivileged user, in a folder of its own.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{env, thread};

use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

pub const LINK_LAYERS: [&str; 2] = ["infiniband", "roce"];
const NOBODY: u32 = 65534;
/// Only so that a hang fails its test.
const PATIENCE: Duration = Duration::from_secs(300);

/// The working directory. It has `bin`, which leads the PATH and holds verbsim, and `tmp`.
pub struct Sandbox(TempDir);

#[derive(Debug)]
pub struct Output {
    /// `None` after a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub struct Running {
    child: Child,
    streams: [NamedTempFile; 2],
}

pub fn is_root() -> bool {
    fs::metadata("/proc/self").unwrap().uid() == 0
}

/// Whether a report claims to replay. It must, unless this machine refuses what that needs, as a
/// container does. It must then name the mend.
#[track_caller]
pub fn claims_replay(report: &Value) -> bool {
    static ALLOWED: OnceLock<bool> = OnceLock::new();
    let probe = ["-c", "setarch -R true && unshare -rpf --mount-proc true"];
    let probe = || Sandbox::new().command("sh").args(probe).output().unwrap().status.success();
    let allowed = *ALLOWED.get_or_init(probe);
    assert_eq!(report["replayable"], allowed, "{report:#}");
    let reason = report["not_replayable_because"].to_string();
    assert!(allowed || reason.contains("--security-opt"), "{reason}");
    allowed
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self(TempDir::new().unwrap());
        for folder in ["", "bin", "tmp"].map(|name| sandbox.path(name)) {
            fs::create_dir_all(&folder).unwrap();
            fs::set_permissions(folder, Permissions::from_mode(0o777)).unwrap();
        }
        let release = env::var_os("VERBSIM_RELEASE");
        sandbox.install(release.unwrap_or(env!("CARGO_BIN_EXE_verbsim").into()), "verbsim");
        sandbox
    }

    /// Puts a program on the PATH. Where it was built, another user may be unable to reach it.
    pub fn install(&self, program: impl AsRef<Path>, name: &str) {
        let (from, to) = (program.as_ref(), self.path("bin").join(name));
        if fs::hard_link(from, &to).is_err() {
            // Were it open for writing here, another test's child could inherit that and make it busy.
            assert!(Command::new("cp").arg(from).arg(to).status().unwrap().success());
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: impl ToString) {
        fs::write(self.path(name), text.to_string()).unwrap();
        fs::set_permissions(self.path(name), Permissions::from_mode(0o644)).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// A command that runs here, without privilege, and with only PATH, HOME and TMPDIR set.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.0).stdin(Stdio::null()).env_clear();
        command.env("PATH", format!("{}:/usr/bin:/bin", self.path("bin").display()));
        command.env("HOME", self.0.path()).env("TMPDIR", self.path("tmp"));
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub fn verbsim(&self, args: &[&str]) -> Output {
        Running::start(self.command("verbsim").args(args)).finish()
    }

    /// `verbsim exec --json`, with more arguments.
    pub fn exec(&self, args: &[&str]) -> Output {
        self.verbsim(&[&["exec", "--json"], args].concat())
    }

    /// `verbsim run --json`.
    pub fn run(&self, scenario: Value) -> Output {
        self.write("scenario.json", scenario);
        self.verbsim(&["run", "--json", "scenario.json"])
    }
}

impl Running {
    /// Its output goes to files, since a child that it leaked would hold a pipe open.
    pub fn start(command: &mut Command) -> Self {
        let streams = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let [stdout, stderr]: [File; 2] = streams.each_ref().map(|file| file.reopen().unwrap());
        let child = command.stdout(stdout).stderr(stderr).spawn();
        Self { child: child.unwrap_or_else(|why| panic!("{command:?}: {why}")), streams }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn finish(mut self) -> Output {
        let mut status: Option<ExitStatus> = None;
        wait_until("the command ends", || {
            status = self.child.try_wait().unwrap();
            status.is_some()
        });
        let text = |file| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
        let [stdout, stderr] = self.streams.each_ref().map(text);
        Output { code: status.unwrap().code(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stderr, self.stdout);
        self
    }

    /// It printed no result, and only this complaint.
    #[track_caller]
    pub fn refuses(self, complaint: &str) {
        assert!(self.stderr.contains(complaint), "{}", self.stderr);
        assert_eq!(self.exits(2).stdout, "");
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|why| panic!("{why}: {self:?}"))
    }

    /// The report of a run that passed, and so had no finding that is an error.
    #[track_caller]
    pub fn passes(self) -> Value {
        self.exits(0).json()
    }

    #[track_caller]
    pub fn fails(self) -> Value {
        self.exits(1).json()
    }
}
