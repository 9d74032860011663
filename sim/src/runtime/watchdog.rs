//! Notices that a program has blocked its simulation's OS thread on a `std` lock.
//!
//! The lock's holder is then a coroutine of the same thread, and never runs again. Nothing can be
//! unwound from there, so a thread of its own says what happened and ends the process. It learns
//! from Linux's /proc what each thread waits in, and elsewhere it does nothing.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, Weak};
use std::time::Duration;

use crate::id::HostId;

const INTERVAL: Duration = Duration::from_millis(500);
/// After so many looks at the same wait it speaks, and after twice as many it may end the process.
const PATIENCE: u32 = 3;
const FUTEX: &str = if cfg!(target_arch = "x86_64") { "202" } else { "98" };
/// What the word of a `Mutex` holds while a thread waits for it.
const CONTENDED: &str = "0x2";
/// That of a failed Rust test.
const EXIT_STATUS: i32 = 101;
const NO_HOST: u32 = u32::MAX;

static WATCHED: Mutex<Vec<Weak<Watch>>> = Mutex::new(Vec::new());

thread_local! {
    /// Absent until this thread first starts a program, and if there is no /proc.
    static OWN: Option<Arc<Watch>> = Watch::start();
}

/// One OS thread that runs simulations.
pub(super) struct Watch {
    tid: String,
    thread: String,
    running: AtomicU32,
    /// The seed and the hosts' names of its latest simulation, unless that is gone.
    run: Mutex<Option<(u64, Vec<String>)>>,
    /// Its last wait, and how often in a row that was seen.
    seen: Mutex<(String, u32)>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Watch {
    /// That of the calling thread, which is about to run a simulation with this seed.
    pub fn begin(seed: u64) -> Option<Arc<Self>> {
        let watch = OWN.try_with(Clone::clone).ok()??;
        *lock(&watch.run) = Some((seed, Vec::new()));
        Some(watch)
    }

    pub fn name(&self, host: HostId, name: &str) {
        if let Some((_, names)) = &mut *lock(&self.run) {
            names.resize(names.len().max(host.0 as usize + 1), String::new());
            names[host].replace_range(.., name);
        }
    }

    #[inline]
    pub fn set_running(&self, host: Option<HostId>) {
        self.running.store(host.map_or(NO_HOST, |host| host.0), Relaxed);
    }

    pub fn end(&self) {
        *lock(&self.run) = None;
    }

    fn start() -> Option<Arc<Self>> {
        static WATCHDOG: Once = Once::new();
        let tid = own_tid().filter(|_| !cfg!(miri))?;
        let thread = std::thread::current().name().unwrap_or("a thread").into();
        let (run, seen) = Default::default();
        let watch = Arc::new(Self { tid, thread, running: NO_HOST.into(), run, seen });
        lock(&WATCHED).push(Arc::downgrade(&watch));
        // Without the thread, such a run only hangs.
        WATCHDOG.call_once(|| _ = std::thread::Builder::new().name("verbsim".into()).spawn(patrol));
        Some(watch)
    }

    /// Who is blocked, and in what, if that can be the mistake.
    fn suspect(&self) -> Option<(String, Wait)> {
        let wait = Wait::of(&self.tid).filter(|wait| !wait.has_timeout)?;
        let (seed, names) = lock(&self.run).clone()?;
        let who = match names.get(self.running.load(Relaxed) as usize) {
            Some(host) => format!("the program on {host}"),
            // The test may well wait for other OS threads, in a join or on a channel.
            None if wait.is_mutex => "the test's own thread".into(),
            None => return None,
        };
        Some((format!("{}, seed {seed}: {who}", self.thread), wait))
    }

    fn look(&self) {
        let (suspect, seen) = (self.suspect(), &mut *lock(&self.seen));
        let Some((who, wait)) = suspect else { return seen.1 = 0 };
        seen.1 = if seen.0 == wait.fingerprint { seen.1 + 1 } else { 1 };
        seen.0 = wait.fingerprint;
        // `eprintln!` would go to the captured output of a test that never ends.
        let say = |text: &str| _ = writeln!(std::io::stderr(), "verbsim: {text}");
        if seen.1 == PATIENCE {
            let what = if wait.is_mutex { "Mutex" } else { "lock, Condvar, channel or join" };
            say(&format!(
                "{who} blocks on a std {what}. All hosts share one OS thread, so none runs \
                 meanwhile, and one that holds a lock cannot release it. Do not hold a lock \
                 across a verbs call or a sleep if another program needs it."
            ));
        } else if seen.1 >= 2 * PATIENCE && no_thread_can_run() {
            say("deadlock: no other thread can end that wait, so the process exits");
            std::process::exit(EXIT_STATUS);
        }
    }
}

fn patrol() {
    loop {
        std::thread::sleep(INTERVAL);
        lock(&WATCHED).retain(|watch| watch.strong_count() > 0);
        let watched = lock(&WATCHED).clone();
        watched.iter().filter_map(Weak::upgrade).for_each(|watch| watch.look());
    }
}

fn own_tid() -> Option<String> {
    Some(fs::read_link("/proc/thread-self").ok()?.file_name()?.to_str()?.into())
}

/// A wait on a futex.
struct Wait {
    has_timeout: bool,
    is_mutex: bool,
    /// Changes if the thread has run.
    fingerprint: String,
}

impl Wait {
    fn of(tid: &str) -> Option<Self> {
        let read =
            |file| fs::read_to_string(Path::new("/proc/self/task").join(tid).join(file)).ok();
        let call = read("syscall")?;
        let [FUTEX, _, _, value, timeout, ..] = call.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let status = read("status")?;
        let switches = status.lines().filter(|line| line.contains("ctxt_switches"));
        Some(Self {
            has_timeout: timeout != "0x0",
            is_mutex: value == CONTENDED,
            fingerprint: switches.chain([&*call]).collect(),
        })
    }
}

/// The harness's main thread waits for its tests with a timeout, only to say that they are slow.
fn no_thread_can_run() -> bool {
    let (own, main) = (own_tid(), std::process::id().to_string());
    let is_stuck = |tid: &str| {
        own.as_deref() == Some(tid)
            || Wait::of(tid).is_some_and(|it| !it.has_timeout || tid == main)
    };
    fs::read_dir("/proc/self/task").is_ok_and(|mut all| {
        all.all(|task| task.is_ok_and(|task| task.file_name().to_str().is_some_and(is_stuck)))
    })
}
