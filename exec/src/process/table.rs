//! Finds a run's processes and threads by their ids, and knows their family and who has yet to start.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::rc::Rc;

use verbsim_sim::guest::Machine;
use verbsim_verbs::raw::ThreadHandle;

use super::group::Rank;
use super::{Parts, Process, ThreadGroup};
use crate::os::{self, Pid, procfs};
use crate::pins::Pins;
use crate::report::Report;
use crate::task::Task;
use crate::tracee::Tracee;
use crate::tree::ProcessTree;
use crate::wait::Waker;

/// A thread, with its process.
pub(crate) type Member = (Rc<Process>, Rc<Task>);

pub(crate) struct ProcessTable {
    machine: Machine,
    processes: RefCell<BTreeMap<Pid, Rc<Process>>>,
    tasks: RefCell<BTreeMap<Pid, Member>>,
    /// The same, by the ids that programs see.
    own_tids: RefCell<BTreeMap<Pid, Member>>,
    /// The processes whose threads have never all waited at once.
    starting: RefCell<BTreeSet<Rank>>,
    ordinals: Cell<u64>,
    pins: Rc<Pins>,
}

impl ProcessTable {
    pub fn new(machine: Machine) -> Self {
        let (processes, tasks, own_tids, starting, ordinals, pins) = Default::default();
        Self { machine, processes, tasks, own_tids, starting, ordinals, pins }
    }

    /// Numbers threads and address spaces in the order that they come.
    pub fn next_ordinal(&self) -> u64 {
        self.ordinals.set(self.ordinals.get() + 1);
        self.ordinals.get()
    }

    pub fn get(&self, pid: Pid) -> Option<Rc<Process>> {
        self.processes.borrow().get(&pid).cloned()
    }

    /// In the run's own order, since that of real ids varies.
    pub fn all(&self) -> Vec<Rc<Process>> {
        let mut all: Vec<_> = self.processes.borrow().values().cloned().collect();
        all.sort_by_key(|process| process.group.rank);
        all
    }

    /// An `exec` hands the id on, so its entry may be a successor's.
    pub fn contains(&self, process: &Process) -> bool {
        self.get(process.group.pid).is_some_and(|listed| std::ptr::eq(&*listed, process))
    }

    pub fn parent_of(&self, group: &ThreadGroup) -> Option<Rc<Process>> {
        self.get(group.parent.get())
    }

    pub fn task(&self, tid: Pid) -> Option<Member> {
        self.tasks.borrow().get(&tid).cloned()
    }

    /// The real thread of a simulated one. It looks at them all.
    pub fn stood_in_for_by(&self, thread: ThreadHandle) -> Option<Member> {
        self.tasks.borrow().values().find(|it| it.1.waker.handle() == Some(thread)).cloned()
    }

    /// The live thread that programs know by this id.
    pub fn find(&self, own_tid: Pid) -> Option<Member> {
        self.own_tids.borrow().get(&own_tid).filter(|it| !it.0.guest.has_ended()).cloned()
    }

    pub fn new_group(
        &self,
        pid: Pid,
        tree: &Rc<ProcessTree>,
        host: Rc<str>,
    ) -> io::Result<Rc<ThreadGroup>> {
        let group = ThreadGroup::new(&self.machine, pid, tree, host)?;
        self.tell_parent_of(&group);
        Ok(Rc::new(group))
    }

    fn tell_parent_of(&self, child: &ThreadGroup) {
        self.parent_of(child).map(|parent| parent.group.children.borrow_mut().insert(child.pid));
    }

    /// Takes a dead process's children from it, oldest first.
    pub fn take_orphans(&self, dead: &ThreadGroup) -> Vec<Rc<Process>> {
        let mut orphans: Vec<_> =
            dead.children.take().into_iter().filter_map(|pid| self.get(pid)).collect();
        orphans.sort_by_key(|orphan| orphan.group.rank);
        orphans
    }

    /// Gives an orphan the parent that the kernel has.
    pub fn reparent(&self, orphan: &ThreadGroup) {
        orphan.parent.set(procfs::status(orphan.pid).map_or(0, |status| status.parent));
        self.tell_parent_of(orphan);
    }

    /// Starts a program, or with a `parent` a fork of one. It fails if its host has crashed.
    pub fn start(&self, parts: Parts, parent: Option<&Process>) -> Option<Rc<Process>> {
        let process = Rc::new(Process::new(&self.machine, parts, parent, &self.pins)?);
        self.get(process.group.pid).map(|before_exec| self.end(&before_exec));
        self.processes.borrow_mut().insert(process.group.pid, Rc::clone(&process));
        if parent.is_none_or(|parent| self.starting.borrow().contains(&parent.group.rank)) {
            self.starting.borrow_mut().insert(process.group.rank);
        }
        Some(process)
    }

    /// Ends the simulated process, and says whether it was still the real one's.
    pub fn end(&self, process: &Process) -> bool {
        self.mark_started(process);
        let was_listed = self.contains(process)
            && self.processes.borrow_mut().remove(&process.group.pid).is_some();
        process.guest.end(process.is_exiting.get());
        process.memory.end(self.machine.fabric_time());
        if let Some(parent) = was_listed.then(|| process.group.vfork_parent.take()).flatten() {
            process.tasks().next().inspect(|it| parent.requests.share_mailbox_of(&it.requests));
            parent.waker.wake();
        }
        was_listed
    }

    pub fn add_task(&self, process: &Rc<Process>, tracee: Tracee, own_tid: Pid) -> Rc<Task> {
        let waker =
            Waker::new(self.machine.clone(), self.next_ordinal(), Rc::clone(&process.title));
        let entry = (Rc::clone(process), Rc::new(Task::new(tracee, waker, own_tid)));
        self.tasks.borrow_mut().insert(entry.1.tracee.tid(), entry.clone());
        self.own_tids.borrow_mut().insert(own_tid, entry.clone());
        process.tasks.borrow_mut().insert(entry.1.waker.ordinal, Rc::clone(&entry.1));
        entry.1
    }

    pub fn remove_task(&self, process: &Process, task: &Rc<Task>) {
        process.takers.borrow_mut().retain(|it| !Rc::ptr_eq(it, &task.waker));
        for (map, id) in [(&self.tasks, task.tracee.tid()), (&self.own_tids, task.own_tid)] {
            // An `exec` hands ids on, so an entry may be a successor's.
            if map.borrow().get(&id).is_some_and(|entry| Rc::ptr_eq(&entry.1, task)) {
                map.borrow_mut().remove(&id);
            }
        }
        process.tasks.borrow_mut().remove(&task.waker.ordinal);
        process
            .tasks()
            .next()
            .inspect(|it| process.memory.remote.get().reach_through(it.tracee.tid()));
    }

    /// Notes that one of a process's threads waits, until the result is dropped. Once all do, the
    /// process has started.
    #[must_use]
    pub fn note_wait<'a>(&self, process: &'a Process) -> impl Drop + use<'a> {
        process.waiting.set(process.waiting.get() + 1);
        if process.waiting.get() >= process.task_count() {
            self.mark_started(process);
        }
        scopeguard::guard(&process.waiting, |waiting| waiting.set(waiting.get() - 1))
    }

    pub fn mark_started(&self, process: &Process) {
        self.starting.borrow_mut().remove(&process.group.rank);
    }

    /// Whether a process that came before this one has yet to start.
    pub fn has_starter_before(&self, process: &Process) -> bool {
        self.starting.borrow().first().is_some_and(|first| *first < process.group.rank)
    }

    /// On the real clock no wait is seen, so this asks the kernel which earlier processes are idle.
    pub fn find_started_before(&self, later: &Process) {
        let is_at_work = |process: &Process| {
            let is_running = |tid| matches!(procfs::state(tid), 'R' | 'D');
            os::is_readable(&*process.group.tree.listener)
                || process.tasks().any(|task| !task.tracee.is_running())
                || procfs::threads_of(process.group.pid).any(is_running)
        };
        for process in self.all().iter().take_while(|it| it.group.rank < later.group.rank) {
            if self.starting.borrow().contains(&process.group.rank) && !is_at_work(process) {
                self.mark_started(process);
            }
        }
    }

    /// A process, and pages of its that the adapter uses much.
    #[inline]
    pub fn take_busy_pages(&self) -> Option<(Option<Rc<Process>>, Range<u64>)> {
        self.pins.take_busy().map(|(pid, pages)| (self.get(pid), pages))
    }

    /// Call this before any real thread may run. Processes can share memory, so it is for all.
    #[inline]
    pub fn synchronise_memory(&self, report: &Report) {
        while let Some(pid) = { self.pins.touched.borrow_mut().pop() } {
            self.pins.forget_routes();
            self.get(pid).inspect(|process| process.synchronise_memory(report));
        }
    }
}
