//! Builds the C programs, and runs a command on a host of its own.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::Path;
use std::process;
use std::rc::Rc;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use verbsim_exec::{Clock, Command, Coordinator, Options, Output, Status, Summary};
use verbsim_sim::{Sim, SimBuilder, SimError};
use verbsim_verbs::Instant;

#[derive(Debug)]
pub struct Outcome {
    pub result: Result<(), SimError>,
    pub status: Option<Status>,
    pub output: String,
    pub time: Duration,
    pub hash: u64,
    pub summary: Summary,
}

/// Rust needs `cc` to link, so every machine that runs these tests has it.
pub fn compile(source: &str, option: &str) -> String {
    static BUILT: Mutex<BTreeMap<String, ()>> = Mutex::new(BTreeMap::new());
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("scheduler{option}"));
    let binary = folder.join(source).to_str().unwrap().to_owned();
    BUILT.lock().unwrap().entry(binary.clone()).or_insert_with(|| {
        std::fs::create_dir_all(folder).unwrap();
        let source = format!("tests/scheduler/{source}.c");
        let args = [option, "-pthread", &source, "-ldl", "-lrt", "-o", &binary];
        assert!(process::Command::new("cc").args(args).status().unwrap().success());
    });
    binary
}

pub fn program(source: &str) -> String {
    compile(source, "-O1")
}

/// Whether this machine grants what replay needs. A container does not, and runs must then say so.
pub fn machine_allows_replay() -> bool {
    static ALLOWS: OnceLock<bool> = OnceLock::new();
    let script =
        "setarch -R true && { unshare -pf --mount-proc true || unshare -rpf --mount-proc true; }";
    let probe = || process::Command::new("sh").args(["-c", script]).output();
    *ALLOWS.get_or_init(|| probe().unwrap().status.success())
}

pub fn seeded(seed: u64) -> SimBuilder {
    Sim::builder().seed(seed).host("a")
}

pub fn run_in(sim: SimBuilder, clock: Clock, argv: &[&str]) -> Outcome {
    let mut sim = sim.build().unwrap();
    let parse_fault = Box::new(|_: &str| Err("no faults here".into()));
    let coordinator = Coordinator::new(
        &sim,
        Options {
            clock,
            name: argv.concat(),
            parse_fault,
            stop: Default::default(),
            inspection: Default::default(),
        },
    )
    .unwrap();
    let command = Command { argv: argv.iter().map(Into::into).collect(), ..Command::default() };
    let (output, status) = (Rc::new(RefCell::new(Vec::new())), Rc::new(RefCell::new(None)));
    let (starter, bytes, ended) = (coordinator.clone(), Rc::clone(&output), Rc::clone(&status));
    sim.host("a", move |context| {
        let sink = Output::Sink(Box::new(move |_, more| {
            bytes.borrow_mut().extend(more);
            ControlFlow::Continue(())
        }));
        let bell = context.create_wait_set(&[]).unwrap();
        let ringer = bell.clone();
        let ring = move || ringer.set_alarm(Some(Instant::ZERO)).unwrap();
        let program = starter.start("a", &command, sink, ring).unwrap();
        context.wait(&[&bell], None).unwrap();
        *ended.borrow_mut() = program.status();
    });
    let result = coordinator.run_until(&mut sim, || false);
    let (time, summary) = (sim.stats().now - Instant::ZERO, coordinator.summary());
    let output = String::from_utf8(output.take()).unwrap();
    Outcome { result, status: status.take(), output, time, hash: sim.stats().trace_hash, summary }
}

pub fn run(argv: &[&str]) -> Outcome {
    run_in(seeded(1), Clock::Virtual, argv)
}

impl Outcome {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        let is_clean = self.result.is_ok() && self.summary.failure.is_none();
        assert!(is_clean && self.status == Some(Status::Exited(0)), "{self:#?}");
        self
    }

    /// It succeeds and claims to replay, or else names what would let it.
    #[track_caller]
    pub fn passes(self) -> Self {
        match &self.summary.not_replayable_because {
            None => assert!(machine_allows_replay(), "{self:#?}"),
            Some(reason) => {
                assert!(!machine_allows_replay() && reason.contains("--security-opt"), "{self:#?}");
            }
        }
        self.succeeds()
    }
}

/// Both runs pass. If they claim to replay, they are the same to the nanosecond.
#[track_caller]
pub fn alike(first: Outcome, second: Outcome) -> Outcome {
    let (first, second) = (first.passes(), second.passes());
    if machine_allows_replay() {
        assert_eq!(
            (&first.output, first.time, first.hash),
            (&second.output, second.time, second.hash)
        );
    }
    first
}

/// Makes a test of each of a program's cases.
macro_rules! replays {
    ($source:literal: $($name:ident),* $(,)?) => {$(
        #[test]
        fn $name() {
            let once = || $crate::rig::run(&[&$crate::rig::program($source), stringify!($name)]);
            $crate::rig::alike(once(), once());
        }
    )*};
}
