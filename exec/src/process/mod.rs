//! A real process, from one `exec` to the next, as a process of the simulation.

mod group;
mod space;
mod table;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use verbsim_sim::guest::{Guest, Machine, Span};

pub(crate) use self::group::{Memlock, ThreadGroup};
pub(crate) use self::space::AddressSpace;
pub(crate) use self::table::{Member, ProcessTable};
use crate::ProcessKey;
use crate::os::{Syscall, procfs};
use crate::pins::{self, Pins, ProcessMemory};
use crate::report::Report;
use crate::serve::{Channels, verbs};
use crate::signals::Sigaction;
use crate::task::Task;
use crate::wait::{WaitQueue, Waker};

/// What a new process may have from an older one.
pub(crate) type Parts = (Rc<ThreadGroup>, Rc<AddressSpace>);

pub(crate) struct Process {
    pub group: Rc<ThreadGroup>,
    pub space: Rc<AddressSpace>,
    pub name: String,
    pub host: Rc<str>,
    /// Its host and its name, as a report gives them.
    pub title: Rc<str>,
    pub is_forked: bool,
    pub guest: Guest,
    pub memory: ProcessMemory,
    pub verbs: verbs::State,
    pub channels: Channels,
    /// Its threads that wait for a child.
    pub child_waiters: WaitQueue,
    /// Wakes the simulated thread that runs its timers.
    pub timer_thread: Waker,
    /// What its ancestors had pinned when they forked.
    pinned_at_fork: Vec<Span>,
    fault_action: Cell<Sigaction>,
    awaits_library: Cell<bool>,
    is_stopped: Cell<bool>,
    is_exiting: Cell<bool>,
    has_crashed: Cell<bool>,
    tasks: RefCell<BTreeMap<u64, Rc<Task>>>,
    /// Those that were chosen for a signal to the whole process, and may have yet to take it.
    takers: RefCell<Vec<Rc<Waker>>>,
    /// How many tasks wait for something.
    waiting: Cell<usize>,
}

impl Process {
    fn new(
        machine: &Machine,
        (group, space): Parts,
        parent: Option<&Self>,
        pins: &Rc<Pins>,
    ) -> Option<Self> {
        let name = parent.map_or_else(|| procfs::name_of(group.pid), |parent| parent.name.clone());
        let (host, memory) = (group.next_host(), ProcessMemory::new(group.pid, pins));
        let guest = machine.start(&host, &name, Box::new(memory.clone()));
        let guest = guest.inspect_err(|_| memory.end(machine.now())).ok()?;
        parent.inspect(|parent| group.memlock.set(parent.group.memlock.get()));
        group.memlock.get().inspect(|limits| guest.set_memlock(limits.enforced()));
        guest.set_pid(group.own_pid as u32);
        let title: Rc<str> = format!("{host}'s {name}").into();
        Some(Self {
            verbs: parent.map(|parent| parent.verbs.fork(&guest)).unwrap_or_default(),
            fault_action: parent.map(|parent| parent.fault_action.clone()).unwrap_or_default(),
            is_forked: parent.is_some(),
            pinned_at_fork: parent
                .map(|it| [it.guest.pinned(), it.pinned_at_fork.clone()].concat())
                .unwrap_or_default(),
            awaits_library: Cell::new(parent.is_none()),
            timer_thread: Waker::new(machine.clone(), 0, Rc::clone(&title)),
            group,
            space,
            name,
            host,
            title,
            guest,
            memory,
            channels: Channels::default(),
            child_waiters: WaitQueue::default(),
            is_stopped: Cell::default(),
            is_exiting: Cell::default(),
            has_crashed: Cell::default(),
            tasks: RefCell::default(),
            takers: RefCell::default(),
            waiting: Cell::default(),
        })
    }

    pub fn note_taker(&self, waker: &Rc<Waker>) {
        self.takers.borrow_mut().push(Rc::clone(waker));
    }

    /// Whether a signal to the whole process waits for the thread that was chosen for it.
    #[inline]
    pub fn has_taker(&self) -> bool {
        let mut takers = self.takers.borrow_mut();
        takers.retain(|waker| waker.is_signalled());
        !takers.is_empty()
    }

    pub fn forget_takers(&self) {
        self.takers.take();
    }

    /// Oldest first.
    pub fn tasks(&self) -> impl Iterator<Item = Rc<Task>> {
        let after =
            |ordinal: u64| self.tasks.borrow().range(ordinal + 1..).next().map(|it| it.1.clone());
        std::iter::successors(after(0), move |task| after(task.waker.ordinal))
    }

    pub fn task_count(&self) -> usize {
        self.tasks.borrow().len()
    }

    /// What the program believes that `SIGSEGV` does. It becomes `new`, if there is one.
    pub fn exchange_fault_action(&self, new: Option<Sigaction>) -> Sigaction {
        self.fault_action.replace(new.unwrap_or(self.fault_action.get()))
    }

    /// It has touched an address where nothing is mapped, perhaps since a fork left the page out.
    pub fn note_missing_page(&self, addr: u64) {
        let region = self.pinned_at_fork.iter().find(|it| pins::pages_of(**it).contains(&addr));
        region.inspect(|region| self.guest.note_missed_page(addr, **region));
    }

    /// Whether a call was caught only in case it took pages from a region, and takes none.
    pub fn is_harmless(&self, call: &Syscall) -> bool {
        pins::only_changes_memory(call) && self.memory.foresee(call).is_none()
    }

    pub fn memlock(&self) -> Memlock {
        let of_host = self.guest.host_memlock().unwrap_or(libc::RLIM_INFINITY);
        self.group.memlock.get().unwrap_or(Memlock { soft: of_host, hard: of_host })
    }

    pub fn set_memlock(&self, limits: Memlock) {
        self.group.memlock.set(Some(limits));
        self.guest.set_memlock(limits.enforced());
    }

    /// Whether its loader has yet to ask what to preload.
    pub fn awaits_library(&self) -> bool {
        self.awaits_library.get()
    }

    pub fn note_library_given(&self) {
        self.awaits_library.set(false);
    }

    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.is_stopped.get()
    }

    pub fn set_stopped(&self, is_stopped: bool) {
        self.is_stopped.set(is_stopped);
    }

    /// The child of a `vfork` has its parent's.
    pub fn key(&self) -> ProcessKey {
        ProcessKey(self.space.ordinal)
    }

    pub fn has_crashed(&self) -> bool {
        self.has_crashed.get()
    }

    /// Says whether that is news.
    pub fn note_crash(&self) -> bool {
        !self.has_crashed.replace(true)
    }

    pub fn begin_exit(&self) {
        self.is_exiting.set(true);
    }

    #[inline]
    fn synchronise_memory(&self, report: &Report) {
        let (refusal, unmapped) = self.memory.remote.get().synchronise();
        refusal.inspect(|it| report.cannot(&format!("reach the memory of {}", self.name), it));
        let unmapped = unmapped.filter(|_| !self.is_exiting.get());
        unmapped.inspect(|(span, stale)| self.guest.report_unmapped(*span, *stale));
    }
}
