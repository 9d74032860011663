//! Runs a real program under the scheduler, which makes the calls that a [`Script`] lists.

pub mod arguments;
pub mod calls;
pub mod script;

use std::cell::{Cell, RefCell};
use std::fs;
use std::ops::ControlFlow;
use std::path::Path;
use std::rc::Rc;
use std::sync::Mutex;
use std::time::Duration;

use verbsim_exec::{Clock, Command, Coordinator, Options, Output, Status};
use verbsim_sim::{Fault, SimBuilder, SimError};
use verbsim_verbs::Instant;

use self::script::{Actor, Script};

/// A timer of a nanosecond would keep a run going for hours.
const MOST_EVENTS: u32 = 1500;

/// What a run shows, if it claims to replay.
#[derive(Debug, PartialEq)]
struct Trace {
    output: String,
    statuses: Vec<Option<Status>>,
    hash: u64,
}

/// Nothing that a program does may panic, or be taken for a fault of the machine. With `twice`, two
/// runs that claim to replay must be the same.
pub fn play(fabric: impl Fn() -> SimBuilder, script: Script, twice: bool) {
    // Programs of another test could inherit a descriptor that this one has just made.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    if cfg!(fuzzing) {
        let routes = fs::read_to_string("/proc/self/net/fib_trie").unwrap();
        assert!(routes.is_empty(), "run this target with no network, under `unshare -rn`");
        // The scheduler relies on this, which a Rust `main` does and libFuzzer's does not.
        #[allow(unsafe_code)]
        // SAFETY: it installs no handler.
        let _ = unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    }
    let folder = tempfile::tempdir().unwrap();
    let actors = [("a", Actor::Main), ("b", Actor::Peer)];
    let actors = &actors[..1 + usize::from(script.has_peer())];
    script.save(&folder.path().join("script")).unwrap();
    let first = run(fabric(), folder.path(), actors);
    if twice && first.is_some() {
        fs::rename(folder.path().join("work"), folder.path().join("first")).unwrap();
        if let second @ Some(_) = run(fabric(), folder.path(), actors) {
            assert_eq!(first, second, "it claims to replay");
        }
    }
}

fn run(fabric: SimBuilder, folder: &Path, actors: &[(&'static str, Actor)]) -> Option<Trace> {
    let mut sim = fabric.build().unwrap();
    let options = Options {
        clock: Clock::Virtual,
        name: "puppet".into(),
        parse_fault: Box::new(parse_fault),
        stop: Default::default(),
        inspection: Default::default(),
    };
    let coordinator = Coordinator::new(&sim, options).unwrap();
    let (output, statuses) = (Rc::new(RefCell::new(Vec::new())), Rc::new(RefCell::new(Vec::new())));
    fs::create_dir(folder.join("work")).unwrap();
    for &(host, actor) in actors {
        let argv = [concat!(env!("OUT_DIR"), "/puppet"), "../script", &(actor as u8).to_string()];
        let (argv, cwd) = (argv.map(Into::into).into(), Some(folder.join("work")));
        let command = Command { argv, cwd, ..Command::default() };
        let (starter, bytes, ended) = (coordinator.clone(), output.clone(), statuses.clone());
        sim.host(host, move |context| {
            let sink = Output::Sink(Box::new(move |_, more| {
                bytes.borrow_mut().extend(more);
                ControlFlow::Continue(())
            }));
            let bell = context.create_wait_set(&[]).unwrap();
            let ringer = bell.clone();
            let ring = move || _ = ringer.set_alarm(Some(Instant::ZERO));
            let program = starter.start(host, &command, sink, ring).unwrap();
            // With a timeout, a hang is not given real time to end.
            context.wait(&[&bell], Some(Instant::ZERO + Duration::from_secs(1 << 23))).unwrap();
            ended.borrow_mut().push(program.status());
        });
    }
    let events = Cell::new(0);
    match coordinator.run_until(&mut sim, || events.replace(events.get() + 1) > MOST_EVENTS) {
        Ok(()) | Err(SimError::Deadlock(_) | SimError::Timeout(_)) => {}
        Err(error) => panic!("{error}"),
    }
    let (summary, output) = (coordinator.summary(), output.take());
    let output = String::from_utf8_lossy(&output).into_owned();
    assert_eq!(summary.failure, None);
    assert!(!output.starts_with("puppet: "), "{output}");
    let trace = Trace { output, statuses: statuses.take(), hash: sim.stats().trace_hash };
    summary.not_replayable_because.is_none().then_some(trace)
}

/// The faults that a script can inject.
pub const FAULTS: [&str; 5] = ["link_down", "device_remove", "device_fatal", "pause", "crash"];

fn parse_fault(text: &str) -> Result<Fault, String> {
    Ok(match text {
        "link_down" => Fault::link_down("a"),
        "device_remove" => Fault::device_remove("a"),
        "device_fatal" => Fault::device_fatal("a"),
        "pause" => Fault::pause("a").lasting(Duration::from_millis(1)),
        "crash" => Fault::crash("a"),
        _ => return Err("there is no such fault".into()),
    })
}
