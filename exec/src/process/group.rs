//! What a real process keeps through `exec`, which Linux calls its thread group.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeSet;
use std::ffi::c_int;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{RngCore, SeedableRng};
use verbsim_sim::guest::Machine;
use verbsim_verbs::Instant;

use crate::os::{self, Pid, procfs};
use crate::signals::bit;
use crate::task::Task;
use crate::timers::{Clocks, Timers};
use crate::tracee::Tracee;
use crate::tree::ProcessTree;

/// A process's place in the order of a run: its program's, then its own.
pub(crate) type Rank = (u64, u64);

pub(crate) struct ThreadGroup {
    pub pid: Pid,
    /// Its id as programs see it.
    pub own_pid: Pid,
    pub pidfd: Rc<OwnedFd>,
    pub rank: Rank,
    pub tree: Rc<ProcessTree>,
    pub(super) parent: Cell<Pid>,
    pub(super) children: RefCell<BTreeSet<Pid>>,
    /// The thread that waits in `vfork` for it to start a program or end.
    pub(super) vfork_parent: RefCell<Option<Rc<Task>>>,
    next_host: RefCell<Rc<str>>,
    /// Its limits on locked memory, if they are no longer those of its host.
    pub memlock: Cell<Option<Memlock>>,
    timers: RefCell<Timers>,
    times: Cell<Times>,
    random: RefCell<Xoshiro256PlusPlus>,
    /// The signals that the run has sent it.
    sent: Cell<u64>,
}

/// The simulated time for which a process's threads have been awake, and its dead children's.
#[derive(Clone, Copy, Default)]
pub(crate) struct Times {
    pub own: Duration,
    pub children: Duration,
    /// That of the child which ended last.
    pub last_child: Duration,
}

/// An `rlimit`, in bytes.
#[derive(Debug, Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Memlock {
    pub soft: u64,
    pub hard: u64,
}

impl Memlock {
    pub fn enforced(self) -> Option<u64> {
        Some(self.soft).filter(|soft| *soft != libc::RLIM_INFINITY)
    }
}

impl ThreadGroup {
    pub(super) fn new(
        machine: &Machine,
        pid: Pid,
        tree: &Rc<ProcessTree>,
        host: Rc<str>,
    ) -> io::Result<Self> {
        let status = procfs::status(pid).ok_or(io::ErrorKind::NotFound)?;
        let rank = (tree.index, tree.next_process());
        let seed = machine.draw("program", rank.0 << 32 | rank.1);
        Ok(Self {
            pid,
            own_pid: status.own_tid,
            pidfd: Rc::new(os::pidfd_of(pid)?),
            rank,
            tree: Rc::clone(tree),
            parent: Cell::new(status.parent),
            children: RefCell::default(),
            vfork_parent: RefCell::default(),
            next_host: RefCell::new(host),
            memlock: Cell::default(),
            timers: RefCell::default(),
            times: Cell::default(),
            random: RefCell::new(Xoshiro256PlusPlus::seed_from_u64(seed)),
            sent: Cell::default(),
        })
    }

    /// A handle of one of its threads, which is running.
    pub fn tracee(&self, tid: Pid) -> Tracee {
        Tracee::new(tid, Rc::clone(&self.tree.listener), Rc::clone(&self.pidfd))
    }

    /// Where its next program, and its children, run.
    pub fn next_host(&self) -> Rc<str> {
        self.next_host.borrow().clone()
    }

    pub fn move_to(&self, host: &str) {
        if *self.next_host.replace(host.into()) != *host {
            self.memlock.set(None);
        }
    }

    pub fn set_vfork_parent(&self, parent: &Rc<Task>) {
        self.vfork_parent.replace(Some(Rc::clone(parent)));
    }

    pub fn has_vfork_parent(&self) -> bool {
        self.vfork_parent.borrow().is_some()
    }

    /// No thread may give way while it has them.
    pub fn timers(&self) -> RefMut<'_, Timers> {
        self.timers.borrow_mut()
    }

    /// What its timers count, at this time of the run.
    pub fn clocks(&self, now: Instant) -> Clocks {
        Clocks { now, processor: self.times().own }
    }

    pub fn times(&self) -> Times {
        self.times.get()
    }

    #[inline]
    pub fn charge(&self, used: Duration) {
        self.times.set(Times { own: self.times().own + used, ..self.times() });
    }

    pub fn note_end_of_child(&self, child: &Self) {
        self.children.borrow_mut().remove(&child.pid);
        let (times, used) = (self.times(), child.times().own + child.times().children);
        self.times.set(Times { children: times.children + used, last_child: used, ..times });
    }

    /// Notes that the run is sending it this set of signals.
    pub fn note_sent(&self, signals: u64) {
        self.sent.update(|sent| sent | signals);
    }

    /// Whether a signal that ended it is one that only a sender gives, and the run was not that.
    pub fn is_from_outside(&self, signal: c_int) -> bool {
        use libc::{SIGINT, SIGKILL, SIGQUIT, SIGTERM};
        matches!(signal, SIGINT | SIGKILL | SIGQUIT | SIGTERM) && self.sent.get() & bit(signal) == 0
    }

    /// Gives its randomness, which follows from the seed.
    pub fn fill_random(&self, bytes: &mut [u8]) {
        self.random.borrow_mut().fill_bytes(bytes);
    }
}
