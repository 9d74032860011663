//! All that the coordinator knows of one run.
//!
//! No cell here stays borrowed while a simulated thread gives way.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::atomic::Ordering;

use verbsim_sim::guest::Machine;
use verbsim_verbs::Instant;

use crate::host::{Hosts, Keys, Twins};
use crate::ip::Ip;
use crate::library::Library;
use crate::os::agent::Agent;
use crate::os::{self, Namespace, Pid, Touched, filter};
use crate::process::{Process, Rank};
use crate::program::Tree;
use crate::readiness::Readiness;
use crate::syscall::{self, AbstractNames, FileTimes, Futexes, Terminals};
use crate::thread::{Lull, Sleepers, Thread, Waiters};
use crate::{Clock, ExecError, Options, Summary};

/// The first whose seccomp notifications a signal cannot cut short.
const OLDEST_KERNEL: (u32, u32) = (5, 19);

const REAL_IDS: &str = "this machine does not let a run have process ids of its own; in Docker add \
    `--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt \
    systempaths=unconfined`, and on Ubuntu run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`";

pub(crate) struct Run {
    pub machine: Machine,
    pub options: Options,
    pub library: std::sync::Arc<Library>,
    pub agent: Agent,
    pub filter: Vec<libc::sock_filter>,
    pub hosts: Hosts,
    pub keys: Keys,
    twins: Twins,
    pub ip: Ip,
    pub abstract_names: AbstractNames,
    pub trees: RefCell<Vec<Rc<Tree>>>,
    pub summary: RefCell<Summary>,

    pub futexes: Futexes,
    pub readiness: Readiness,
    pub file_times: FileTimes,
    pub terminals: Terminals,
    pub lull: Lull,
    pub sleepers: Sleepers,
    /// The threads that spin on a lock of libc's, and on other memory.
    pub lock_waiters: Waiters,
    pub spinners: Waiters,
    /// The latest time that any thread has read.
    pub latest_reading: Cell<Instant>,
    pub touched: Touched,
    /// Whether time has had to go on while a thread computed.
    pub has_preempted: Cell<bool>,

    processes: RefCell<BTreeMap<Pid, Rc<Process>>>,
    threads: RefCell<BTreeMap<Pid, Rc<Thread>>>,
    /// Threads by the ids that programs see.
    own_tids: RefCell<BTreeMap<Pid, Rc<Thread>>>,
    /// The processes that have not yet come to rest.
    pub starting: RefCell<BTreeSet<Rank>>,
    ordinals: Cell<u64>,
    programs: Cell<u64>,
    turns: Cell<u64>,
    /// The thread that ran last, and how often that has changed.
    running: Cell<(u64, u64)>,
    /// Whether a thread has run since the waiters were last told of changes.
    has_changes: Cell<bool>,
    pub namespace: Option<Namespace>,
}

impl Run {
    pub fn new(machine: Machine, options: Options) -> Result<Rc<Self>, ExecError> {
        if os::is_inside_a_run() {
            let advice = "use `verbsim on` to start a program on another host";
            return Err(ExecError::Usage(format!("this is already inside a run; {advice}")));
        }
        let ((major, minor), (oldest_major, oldest_minor)) = (os::kernel_version(), OLDEST_KERNEL);
        if (major, minor) < OLDEST_KERNEL {
            return Err(ExecError::Environment(format!(
                "unmodified programs need Linux {oldest_major}.{oldest_minor} or later, and this is {major}.{minor}"
            )));
        }
        crate::image::read_ahead();
        os::sharpen_timers();
        os::allow_many_files();
        // Different runs then seldom name their files alike.
        let last_id = 1000 + (machine.draw(&options.name, 0) % 20_000) as u32;
        let is_virtual = options.clock == Clock::Virtual;
        let cannot = |what| move |error| ExecError::cannot(what, &error);
        let namespace = is_virtual.then(|| Namespace::begin(last_id));

        let namespace = namespace.and_then(|begun| begun.and_then(Namespace::settle).ok());
        let not_replayable_because = match &namespace {
            Some(_) => None,
            None if is_virtual => Some(REAL_IDS.into()),
            None => Some("it ran on the real clock".into()),
        };
        Ok(Rc::new(Self {
            agent: Agent::new().map_err(cannot("share memory with programs"))?,
            readiness: Readiness::new().map_err(cannot("watch programs' descriptors"))?,
            ip: Ip::new(&machine).map_err(cannot("watch programs' sockets"))?,
            filter: filter::compile(syscall::rules(options.clock)),
            summary: RefCell::new(Summary { not_replayable_because, ..Summary::default() }),
            hosts: Hosts::default(),
            twins: Twins::new(namespace.is_some().then_some(last_id)),
            keys: Keys::new(namespace.is_some()),
            machine,
            options,
            namespace,
            abstract_names: AbstractNames::default(),
            trees: RefCell::default(),
            futexes: Futexes::default(),
            file_times: FileTimes::new(),
            terminals: Terminals::default(),
            library: Library::get().map_err(cannot("load the drop-in library"))?,
            lull: Lull::default(),
            sleepers: Sleepers::default(),
            lock_waiters: Waiters::default(),
            spinners: Waiters::default(),
            latest_reading: Cell::default(),
            touched: Touched::default(),
            has_preempted: Cell::default(),
            processes: RefCell::default(),
            threads: RefCell::default(),
            own_tids: RefCell::default(),
            starting: RefCell::default(),
            ordinals: Cell::default(),
            programs: Cell::default(),
            turns: Cell::default(),
            running: Cell::default(),
            has_changes: Cell::default(),
        }))
    }

    #[inline]
    pub fn is_virtual(&self) -> bool {
        self.options.clock == Clock::Virtual
    }

    /// Whether the run is to end now, with whatever it has.
    pub fn is_interrupted(&self) -> bool {
        self.options.stop.load(Ordering::Relaxed)
    }

    /// Call this before a program makes a file among the machine's own.
    pub fn prepare_to_name_file(&self) {
        self.twins.await_turn(|| self.is_interrupted());
    }

    /// Numbers threads and address spaces in the order that they come.
    pub fn next_ordinal(&self) -> u64 {
        self.ordinals.set(self.ordinals.get() + 1);
        self.ordinals.get()
    }

    pub fn next_program(&self) -> u64 {
        self.programs.replace(self.programs.get() + 1)
    }

    pub fn process(&self, pid: Pid) -> Option<Rc<Process>> {
        self.processes.borrow().get(&pid).cloned()
    }

    /// In the run's own order, since that of real ids varies.
    pub fn processes(&self) -> Vec<Rc<Process>> {
        let mut all: Vec<_> = self.processes.borrow().values().cloned().collect();
        all.sort_by_key(|process| process.rank);
        all
    }

    pub fn add_process(&self, process: &Rc<Process>) {
        self.processes.borrow_mut().insert(process.task.pid, Rc::clone(process));
    }

    /// Says whether it was there.
    pub fn remove_process(&self, process: &Process) -> bool {
        self.starting.borrow_mut().remove(&process.rank);
        remove_if_same(&self.processes, process.task.pid, process)
    }

    pub fn thread(&self, tid: Pid) -> Option<Rc<Thread>> {
        self.threads.borrow().get(&tid).cloned()
    }

    /// The thread that programs know by this id.
    pub fn thread_called(&self, own_tid: Pid) -> Option<Rc<Thread>> {
        let thread = self.own_tids.borrow().get(&own_tid).cloned();
        thread.filter(|thread| !thread.process.guest.has_ended())
    }

    pub fn add_thread(&self, thread: &Rc<Thread>) {
        self.threads.borrow_mut().insert(thread.tid(), Rc::clone(thread));
        self.own_tids.borrow_mut().insert(thread.own_tid, Rc::clone(thread));
    }

    pub fn remove_thread(&self, thread: &Thread) {
        remove_if_same(&self.threads, thread.tid(), thread);
        remove_if_same(&self.own_tids, thread.own_tid, thread);
    }

    /// Whether a process that was started before this one has yet to come to rest.
    pub fn has_starter_before(&self, process: &Process) -> bool {
        if !self.is_virtual() {
            crate::real_clock::notice_rest(self, process.rank);
        }
        self.starting.borrow().first().is_some_and(|first| *first < process.rank)
    }

    /// Notes that a thread is about to run its own code. The trace's hash covers each switch.
    #[inline]
    pub fn begin_turn(&self, thread: &Thread) {
        self.has_changes.set(true);
        self.turns.set(self.turns.get() + 1);
        if self.readiness.is_hoping.take() {
            thread.process.cannot_replay(self, "was woken from outside the run");
        }
        let (last, switches) = self.running.get();
        if last != thread.ordinal {
            self.running.set((thread.ordinal, switches + 1));
            self.machine.record(thread.ordinal);
        }
    }

    /// How often a thread has been let go.
    pub fn turns(&self) -> u64 {
        self.turns.get()
    }

    #[inline]
    pub fn switches(&self) -> u64 {
        self.running.get().1
    }

    /// Has the threads that wait for something which only a look shows take that look.
    #[inline]
    pub fn notice_changes(&self) {
        self.relay();
        self.readiness.wake_ready(self);
        if self.has_changes.take() {
            self.readiness.wake_unwatched();
            self.spinners.for_each(|spinner| spinner.unpark());
        }
    }

    /// Notes that something has changed between turns.
    pub fn note_change(&self) {
        self.has_changes.set(true);
    }

    /// Notes that, and has it [noticed](Self::notice_changes).
    pub fn notice_own_changes(&self) {
        self.note_change();
        self.notice_changes();
    }

    /// Moves the hosts' TCP and UDP on.
    #[inline]
    pub fn relay(&self) {
        if self.ip.pump() {
            self.has_changes.set(true);
        }
    }

    /// Call this before any real thread may run. Processes can share memory, so it is for all.
    #[inline]
    pub fn synchronise_memory(&self) {
        while let Some(pid) = { self.touched.borrow_mut().pop() } {
            self.process(pid).inspect(|process| process.synchronise_memory(self));
        }
    }

    /// The first reason stands.
    pub fn cannot_replay(&self, reason: impl FnOnce() -> String) {
        self.summary.borrow_mut().not_replayable_because.get_or_insert_with(reason);
    }

    pub fn name_unsupported(&self, call: &str) {
        const MOST: usize = 1024;
        let named = &mut self.summary.borrow_mut().unsupported;
        if named.len() < MOST && !named.iter().any(|name| name == call) {
            named.push(call.into());
        }
    }

    pub fn fail(&self, failure: ExecError) {
        self.summary.borrow_mut().failure.get_or_insert(failure);
    }
}

/// An `exec` hands ids on, so an entry may be a successor's.
fn remove_if_same<T>(map: &RefCell<BTreeMap<Pid, Rc<T>>>, id: Pid, value: &T) -> bool {
    let is_same = map.borrow().get(&id).is_some_and(|entry| std::ptr::eq(&**entry, value));
    is_same && map.borrow_mut().remove(&id).is_some()
}
