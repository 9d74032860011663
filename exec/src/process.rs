//! A real process, from one `exec` to the next, as a process of the simulation.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{RngCore, SeedableRng};
use verbsim_sim::guest::{Guest, Pause};
use verbsim_verbs::raw::ThreadHandle;

use crate::ExecError;
use crate::channels::Channels;
use crate::os::{self, Pid, SharedMemory, procfs};
use crate::program::Tree;
use crate::run::Run;
use crate::serve::verbs;
use crate::syscall::Sigaction;
use crate::thread::{Birth, Thread, Waiters};
use crate::timers::Timers;
use crate::tracee::Tracee;

/// A process's place in the order of a run: its program's, then its own.
pub(crate) type Rank = (u64, u64);

/// What a real process keeps through `exec`.
pub(crate) struct Task {
    pub pid: Pid,
    /// Its id as programs see it.
    pub own_pid: Pid,
    pub pidfd: Rc<OwnedFd>,
    pub rank: Rank,
    pub parent: Cell<Pid>,
    pub children: RefCell<BTreeSet<Pid>>,
    /// Where its next program, and its children, run.
    pub next_host: RefCell<Rc<str>>,
    /// The thread that waits in `vfork` for it to start a program or end.
    pub vfork_parent: RefCell<Option<Rc<Thread>>>,
    pub timers: RefCell<Timers>,
    /// The simulated time for which its threads have been awake, and its dead children's.
    pub processor_time: Cell<Duration>,
    pub children_time: Cell<Duration>,
    /// That of the child which ended last.
    pub last_child_time: Cell<Duration>,
    random: RefCell<Xoshiro256PlusPlus>,
}

impl Task {
    pub fn new(run: &Run, pid: Pid, tree: &Tree, host: Rc<str>) -> std::io::Result<Rc<Self>> {
        let status = procfs::status(pid).ok_or(std::io::ErrorKind::NotFound)?;
        let rank = (tree.index, tree.next_process());
        let seed = run.machine.draw("program", rank.0 << 32 | rank.1);
        let task = Rc::new(Self {
            pid,
            own_pid: status.own_tid,
            pidfd: Rc::new(os::pidfd_of(pid)?),
            rank,
            parent: Cell::new(status.parent),
            children: RefCell::default(),
            next_host: RefCell::new(host),
            vfork_parent: RefCell::default(),
            timers: RefCell::default(),
            processor_time: Cell::default(),
            children_time: Cell::default(),
            last_child_time: Cell::default(),
            random: RefCell::new(Xoshiro256PlusPlus::seed_from_u64(seed)),
        });
        run.process(status.parent).map(|parent| parent.task.children.borrow_mut().insert(pid));
        Ok(task)
    }

    /// Its randomness, which follows from the seed.
    pub fn fill_random(&self, bytes: &mut [u8]) {
        self.random.borrow_mut().fill_bytes(bytes);
    }
}

/// An address space, which several processes may share.
#[derive(Default)]
pub(crate) struct Space {
    /// Tells it from all others.
    pub ordinal: u64,
    /// Where the [agent](os::agent) is.
    pub agent: u64,
    /// Where the library has the pace. A memory checker knows of no mapping from before its start.
    pub library_pace: Cell<u64>,
    /// Where the library copies memory that may not be mapped.
    pub copy_site: Cell<u64>,
    /// The threads that are parked in a loop of polls.
    pub pollers: Waiters,
}

impl Space {
    pub fn new(run: &Run, agent: u64) -> Rc<Self> {
        Rc::new(Self { ordinal: run.next_ordinal(), agent, ..Self::default() })
    }

    /// The copy that a fork makes.
    pub fn fork(&self, run: &Run) -> Rc<Self> {
        let copy = Self::new(run, self.agent);
        copy.library_pace.set(self.library_pace.get());
        copy.copy_site.set(self.copy_site.get());
        copy
    }
}

pub(crate) struct Process {
    pub task: Rc<Task>,
    pub space: Rc<Space>,
    pub tree: Rc<Tree>,
    pub rank: Rank,
    pub name: String,
    pub host: Rc<str>,
    pub guest: Guest,
    pub memory: SharedMemory,
    pub verbs: verbs::State,
    pub channels: RefCell<Channels>,
    /// What the program believes that `SIGSEGV` does.
    pub fault_action: Cell<Sigaction>,
    /// Its threads that wait for a child.
    pub child_waiters: Waiters,
    pub is_forked: bool,
    /// Whether its loader has yet to ask what to preload.
    pub awaits_library: Cell<bool>,
    pub is_stopped: Cell<bool>,
    pub is_exiting: Cell<bool>,
    threads: RefCell<BTreeMap<u64, Rc<Thread>>>,
    resting: Cell<usize>,
    kernel: Cell<Option<ThreadHandle>>,
}

/// Kills the real process if the simulated one ends first, as in a crash of its host.
struct Mortal(Rc<Run>, Rc<Process>);

/// A thread's wait, for as long as it lasts.
pub(crate) struct Rest<'a>(&'a Process);

impl Process {
    /// Starts a program, or with a `parent` a fork of one. It fails if its host has crashed.
    pub fn start(
        run: &Rc<Run>,
        (task, space, tree): (Rc<Task>, Rc<Space>, Rc<Tree>),
        parent: Option<&Self>,
        tracee: Tracee,
        birth: Birth,
    ) -> Option<Rc<Thread>> {
        let name = parent.map_or_else(|| procfs::name_of(task.pid), |parent| parent.name.clone());
        let (host, rank) = (task.next_host.borrow().clone(), task.rank);
        let memory = SharedMemory::new(task.pid, Rc::clone(&run.touched));
        let guest = run.machine.start(&host, &name, Box::new(memory.clone())).ok()?;
        guest.set_pid(task.own_pid as u32);
        let process = Rc::new(Self {
            verbs: parent.map(|parent| parent.verbs.fork(&guest)).unwrap_or_default(),
            fault_action: parent.map(|parent| parent.fault_action.clone()).unwrap_or_default(),
            is_forked: parent.is_some(),
            awaits_library: Cell::new(parent.is_none()),
            task,
            space,
            tree,
            rank,
            name,
            host,
            guest,
            memory,
            channels: RefCell::default(),
            child_waiters: Waiters::default(),
            is_stopped: Cell::new(false),
            is_exiting: Cell::new(false),
            threads: RefCell::default(),
            resting: Cell::new(0),
            kernel: Cell::new(None),
        });
        if let Some(before_exec) = run.process(process.task.pid) {
            before_exec.end(run);
        }
        run.add_process(&process);
        if parent.is_none_or(|parent| run.starting.borrow().contains(&parent.rank)) {
            run.starting.borrow_mut().insert(rank);
        }
        let mortal = Mortal(Rc::clone(run), Rc::clone(&process));
        let thread = Thread::start(run, &process, tracee, process.task.own_pid, birth)?;
        process.kernel.set(Some(process.guest.spawn(move || mortal.play_kernel()).ok()?));
        Some(thread)
    }

    /// Oldest first.
    pub fn threads(&self) -> impl Iterator<Item = Rc<Thread>> {
        let after =
            |ordinal: u64| self.threads.borrow().range(ordinal + 1..).next().map(|it| it.1.clone());
        std::iter::successors(after(0), move |thread| after(thread.ordinal))
    }

    pub fn thread_count(&self) -> usize {
        self.threads.borrow().len()
    }

    pub fn add_thread(&self, thread: &Rc<Thread>) {
        self.threads.borrow_mut().insert(thread.ordinal, Rc::clone(thread));
    }

    pub fn remove_thread(&self, thread: &Thread) {
        self.threads.borrow_mut().remove(&thread.ordinal);
        if let Some(survivor) = self.threads().next() {
            self.memory.get().thread = survivor.tid();
        }
    }

    /// Notes that one of its threads waits for something. Once all do, it has started.
    #[must_use]
    pub fn rest(&self, run: &Run) -> Rest<'_> {
        self.resting.set(self.resting.get() + 1);
        if self.resting.get() >= self.thread_count() {
            run.starting.borrow_mut().remove(&self.rank);
        }
        Rest(self)
    }

    /// `because` follows its name.
    pub fn cannot_replay(&self, run: &Run, because: &str) {
        run.cannot_replay(|| format!("{}'s {} {because}", self.host, self.name));
    }

    /// Gives its workload the reason why it is killed.
    pub fn complain(&self, because: &str) {
        self.tree.complaint.borrow_mut().get_or_insert(format!("{} {because}", self.name));
    }

    /// Ends the simulated process, and says whether it was still the real one's.
    fn end(&self, run: &Run) -> bool {
        let was_listed = run.remove_process(self);
        self.guest.end(self.is_exiting.get());
        if let Some(parent) = was_listed.then(|| self.task.vfork_parent.take()).flatten() {
            self.threads().next().inspect(|it| parent.requests.share_mailbox_of(&it.requests));
            parent.wake();
        }
        was_listed
    }

    pub fn kill(&self, run: &Rc<Run>) {
        if run.process(self.task.pid).is_some_and(|listed| std::ptr::eq(&*listed, self)) {
            os::signal_process(self.task.pid, libc::SIGKILL);
            self.bury(run);
        }
    }

    /// Waits for the real process to end, as it is about to, and acts on that. It never gives way.
    pub fn bury(&self, run: &Rc<Run>) {
        let task = &self.task;
        if !self.end(run) {
            return;
        }
        os::await_end(&task.pidfd);
        self.tree.notice_end_of(task.pid);
        if let Some(parent) = run.process(task.parent.get()) {
            let family = &parent.task;
            family.children.borrow_mut().remove(&task.pid);
            let used = task.processor_time.get() + task.children_time.get();
            family.last_child_time.set(used);
            family.children_time.set(family.children_time.get() + used);
        } else if run.is_virtual() {
            os::await_reaping(&task.pidfd);
        }
        if !run.is_virtual() {
            return;
        }
        self.tell_parent(run);
        self.leave_orphans(run);
        task.timers.take().bequeath(run);
        run.futexes.wake_heirs();
        run.notice_own_changes();
    }

    /// For when it has ended, stopped or continued.
    pub fn tell_parent(&self, run: &Rc<Run>) {
        if let Some(parent) = run.process(self.task.parent.get()) {
            parent.child_waiters.for_each(|waiter| waiter.wake());
            parent.route_signals(run, None);
        }
    }

    fn leave_orphans(&self, run: &Rc<Run>) {
        let children = self.task.children.take().into_iter();
        let mut orphans: Vec<_> = children.filter_map(|pid| run.process(pid)).collect();
        orphans.sort_by_key(|orphan| orphan.rank);
        for orphan in orphans {
            let (pid, task) = (orphan.task.pid, &orphan.task);
            task.parent.set(procfs::status(pid).map_or(0, |status| status.parent));
            run.process(task.parent.get()).map(|it| it.task.children.borrow_mut().insert(pid));
            // It may have asked for a signal at its parent's death.
            orphan.route_signals(run, None);
        }
    }

    #[inline]
    pub fn synchronise_memory(&self, run: &Run) {
        let mut memory = self.memory.get();
        memory.synchronise();
        if let Some(error) = memory.refusal.take() {
            run.fail(ExecError::cannot(&format!("reach the memory of {}", self.name), &error));
        }
        let unmapped = memory.unmapped.take();
        drop(memory);
        if let Some(span) = unmapped.filter(|_| !self.is_exiting.get()) {
            self.guest.report_unmapped(span);
        }
    }

    /// Has its timers looked at again.
    pub fn reschedule(&self, run: &Run) {
        if let Some(kernel) = self.kernel.get() {
            run.machine.unpark(kernel);
        }
    }

    /// Makes each channel's descriptor show whether it holds an event, and wakes who waits on it.
    #[inline]
    pub fn announce_events(&self, run: &Run) {
        if self.channels.borrow_mut().refresh(&self.guest, || run.synchronise_memory()) {
            run.notice_own_changes();
        }
    }
}

impl Drop for Rest<'_> {
    fn drop(&mut self) {
        self.0.resting.set(self.0.resting.get() - 1);
    }
}

impl Mortal {
    /// Does for the process what the kernel would while it sleeps.
    fn play_kernel(self) {
        let Self(run, process) = &self;
        while !process.guest.has_ended() {
            process.announce_events(run);
            let timers = &process.task.timers;
            let due = timers.borrow_mut().take_due(run.machine.now(), process);
            due.into_iter().for_each(|expiry| expiry.deliver(run, process));
            let next = timers.borrow().next(run.machine.now(), process);
            process.guest.pause(Pause::Serves, run.lull.stretch(&run.machine, next));
        }
    }
}

impl Drop for Mortal {
    fn drop(&mut self) {
        self.1.kill(&self.0);
    }
}
