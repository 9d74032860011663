//! Small C programs that use no RDMA, on virtual time. Each checks libc's contract for itself.
#![cfg(supported)]

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::OnceLock;
use std::time::Duration;

use verbsim_exec::{Clock, Command, Coordinator, Options, Output, Status, Summary};
use verbsim_sim::{Sim, SimError};
use verbsim_verbs::Instant;

#[derive(Debug)]
struct Outcome {
    result: Result<(), SimError>,
    status: Option<Status>,
    output: String,
    time: Duration,
    summary: Summary,
}

/// Rust needs `cc` to link, so every machine that runs these tests has it.
fn cases() -> &'static Path {
    static BINARY: OnceLock<PathBuf> = OnceLock::new();
    BINARY.get_or_init(|| compile("hook-cases", "-O1"))
}

fn compile(name: &str, option: &str) -> PathBuf {
    let binary = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let mut cc = std::process::Command::new("cc");
    cc.args([option, "-pthread", "tests/programs/hooks.c", "-ldl", "-o"]).arg(&binary);
    assert!(cc.status().unwrap().success());
    binary
}

fn run(clock: Clock, seed: u64, argv: &[&str]) -> Outcome {
    let mut sim = Sim::builder().seed(seed).host("a").build().unwrap();
    let options = Options {
        clock,
        parse_fault: Box::new(|_| Err("no faults here".into())),
        stop: Default::default(),
    };
    let coordinator = Coordinator::new(&sim, options).unwrap();
    let command = Command { argv: argv.iter().map(Into::into).collect(), ..Command::default() };
    let (output, status) = (Rc::new(RefCell::new(Vec::new())), Rc::new(RefCell::new(None)));
    let (starter, bytes, ended) = (coordinator.clone(), Rc::clone(&output), Rc::clone(&status));
    sim.host("a", move |context| {
        let sink = Output::Sink(Box::new(move |_, more| {
            bytes.borrow_mut().extend(more);
            std::ops::ControlFlow::Continue(())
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
    Outcome { result, status: status.take(), output, time, summary }
}

fn case(name: &str, seed: u64) -> Outcome {
    run(Clock::Virtual, seed, &[cases().to_str().unwrap(), name])
}

#[track_caller]
fn passes(outcome: Outcome) -> Outcome {
    let clean = outcome.result.is_ok() && outcome.summary == Summary::default();
    assert!(clean && outcome.status == Some(Status::Exited(0)), "{outcome:#?}");
    outcome
}

/// Each passes, and does the same twice, to the nanosecond.
macro_rules! replays {
    ($($name:ident),* $(,)?) => {$(
        #[test]
        fn $name() {
            let [first, second] = [1, 1].map(|seed| passes(case(stringify!($name), seed)));
            assert_eq!((first.output, first.time), (second.output, second.time));
        }
    )*};
}

replays!(
    clocks_move_with_each_reading,
    timeouts_are_virtual,
    alarms_interrupt_sleeps,
    timerfds_count_expiries,
    posix_timers_bring_their_value,
    c11_threads_keep_virtual_time,
    racing_threads_take_turns,
    a_lock_that_is_held_across_every_pause_starves_nobody,
    threads_that_spin_on_memory_park,
    cancellation_runs_cleanups,
    children_start_in_every_way,
    the_programs_own_fault_handler_runs,
    signals_by_number_take_effect_at_once,
);

#[test]
fn randomness_follows_the_seed() {
    let [one, again, other] = [1, 1, 2].map(|seed| passes(case("randomness", seed)).output);
    assert_eq!(one, again);
    assert!(one.lines().zip(other.lines()).all(|(a, b)| a != b), "{one}\n{other}");
}

#[test]
fn a_script_sleeps_in_virtual_time() {
    let script = "(sleep 200; echo late) & sleep 100; echo early | cat; wait";
    let outcome = passes(run(Clock::Virtual, 1, &["sh", "-c", script]));
    assert_eq!((&*outcome.output, outcome.time.as_secs()), ("early\nlate\n", 200));
}

#[test]
fn a_scripts_timeout_ends_any_wait() {
    for hang in ["hang_on_semaphore", "hang_on_mutex", "hang_on_memory"] {
        let outcome = run(Clock::Virtual, 1, &["timeout", "90", cases().to_str().unwrap(), hang]);
        assert_eq!((outcome.status, outcome.time.as_secs()), (Some(Status::Exited(124)), 90));
    }
}

#[test]
fn a_stopped_process_sees_its_timeout_when_it_continues() {
    let script = "sleep 1 & sleep 0.1; kill -STOP $!; sleep 20; kill -CONT $!; wait";
    assert_eq!(passes(run(Clock::Virtual, 1, &["sh", "-c", script])).time.as_secs(), 20);
}

#[test]
#[ignore = "needs gcc's sanitizers"]
fn sanitized_programs_make_calls() {
    for sanitizer in ["address", "thread"] {
        let binary = compile(sanitizer, &format!("-fsanitize={sanitizer}"));
        let outcome = run(Clock::Virtual, 1, &[binary.to_str().unwrap(), "list_devices"]);
        assert_eq!(outcome.status, Some(Status::Exited(0)), "{outcome:#?}");
    }
}

#[test]
fn a_crash_is_the_programs_own() {
    assert_eq!(case("crash", 1).status, Some(Status::Signalled(libc::SIGSEGV)));
}

#[test]
fn hangs_say_what_is_waited_for() {
    let hangs = [
        ("hang_on_semaphore", "waits in sem_wait"),
        ("hang_on_mutex", "waits for a lock"),
        ("hang_on_memory", "spins on memory"),
        ("hang_in_short_sleeps", "waits in a sleep"),
    ];
    for (name, expected) in hangs {
        let error = case(name, 1).result.unwrap_err().to_string();
        assert!(error.contains(&format!("a's hook-cases {expected}")), "{error}");
    }
}

#[test]
fn a_run_that_may_not_replay_says_why() {
    for (name, expected) in [("raw_sleep", "real clock"), ("unseen_wake", "two threads")] {
        let outcome = case(name, 1);
        assert_eq!(outcome.status, Some(Status::Exited(0)), "{outcome:#?}");
        let reason = outcome.summary.not_replayable_because.unwrap();
        assert!(reason.contains(expected), "{reason}");
    }
}

#[test]
fn programs_run_freely_on_the_real_clock() {
    for name in ["racing_threads_take_turns", "cancellation_runs_cleanups"] {
        let outcome = run(Clock::Real, 1, &[cases().to_str().unwrap(), name]);
        assert_eq!(outcome.status, Some(Status::Exited(0)), "{outcome:#?}");
        assert!(outcome.summary.not_replayable_because.is_some());
    }
}
