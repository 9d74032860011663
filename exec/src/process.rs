//! A real process, as a process of the simulation.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use verbsim_sim::guest::{Guest, Pause};
use verbsim_verbs::raw::ThreadHandle;

use crate::ExecError;
use crate::channels::Channels;
use crate::os::{self, Pid, SharedMemory};
use crate::run::Run;
use crate::serve::verbs;
use crate::timers::Timers;
use crate::watcher::Rank;

pub(crate) struct Process {
    pub pid: Pid,
    pub name: String,
    pub host: Rc<str>,
    pub rank: Rank,
    pub seed: u64,
    pub guest: Guest,
    pub memory: SharedMemory,
    pub verbs: verbs::State,
    pub channels: RefCell<Channels>,
    pub timers: RefCell<Timers>,
    /// It has not yet come to rest, so later programs wait for it.
    pub is_starting: Cell<bool>,
    pub is_forked: bool,
    pub is_exiting: Cell<bool>,
    kernel: Cell<Option<ThreadHandle>>,
}

/// Kills the real process if the simulated one ends first, as in a crash of its host.
struct Mortal(Rc<Run>, Rc<Process>);

impl Process {
    /// `start_thread` gives it its first thread.
    pub fn start(
        run: &Rc<Run>,
        pid: Pid,
        parent: Option<&Self>,
        start_thread: impl FnOnce(&Rc<Self>) -> Option<()>,
    ) -> Option<()> {
        let node = run.watcher.borrow_mut().trace(pid)?.clone();
        let (name, memory) = (os::name_of(pid), SharedMemory::new(pid));
        let guest = run.machine.start(&node.host, &name, Box::new(memory.clone())).ok()?;
        let ordinal = run.joined.replace(run.joined.get() + 1);
        let process = Rc::new(Self {
            verbs: parent.map(|parent| parent.verbs.fork(&guest)).unwrap_or_default(),
            is_starting: Cell::new(parent.is_none_or(|parent| parent.is_starting.get())),
            seed: run.machine.draw("program", ordinal),
            host: node.host,
            rank: node.rank,
            pid,
            name,
            guest,
            memory,
            channels: RefCell::default(),
            timers: RefCell::default(),
            is_forked: parent.is_some(),
            is_exiting: Cell::new(false),
            kernel: Cell::new(None),
        });
        run.processes.borrow_mut().push(Rc::clone(&process));
        let mortal = Mortal(Rc::clone(run), Rc::clone(&process));
        start_thread(&process)?;
        process.kernel.set(process.guest.spawn(move || mortal.play_kernel()).ok());
        process.kernel.get().map(drop)
    }

    /// Takes it off the run's list, and says whether it was there.
    fn retire(&self, run: &Run) -> bool {
        let mut processes = run.processes.borrow_mut();
        let index = processes.iter().position(|other| std::ptr::eq(&**other, self));
        index.map(|index| processes.remove(index)).is_some()
    }

    /// For when the real process has ended, or become another program.
    pub fn end(&self, run: &Run) {
        self.retire(run);
        self.guest.end(self.is_exiting.get());
    }

    /// Kills it, and gives its workload the reason.
    pub fn kill(&self, run: &Rc<Run>, because: &str) {
        if let Some(tree) = run.trees.borrow().iter().find(|tree| tree.index == self.rank.0) {
            tree.complaint.borrow_mut().get_or_insert(format!("{} {because}", self.name));
        }
        os::signal_process(self.pid, libc::SIGKILL);
        self.end(run);
        run.watcher.borrow_mut().detach(self.pid);
        run.settle(true);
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
    pub fn announce_events(&self, run: &Rc<Run>) {
        if self.channels.borrow_mut().refresh(&self.guest, || run.synchronise_memory()) {
            run.settle(false);
        }
    }
}

impl Mortal {
    /// Does for the process what the kernel would while it sleeps.
    fn play_kernel(self) {
        let Self(run, process) = &self;
        while !process.guest.has_ended() {
            process.announce_events(run);
            let due = process.timers.borrow_mut().take_due(run.machine.now());
            due.into_iter().for_each(|expiry| expiry.deliver(run, process));
            let next = run.lull.stretch(run, process.timers.borrow().next());
            process.guest.pause(Pause::Serves, next);
        }
    }
}

impl Drop for Mortal {
    fn drop(&mut self) {
        let Self(run, process) = self;
        if process.retire(run) {
            os::signal_process(process.pid, libc::SIGKILL);
            run.needs_thorough.set(true);
        }
    }
}
