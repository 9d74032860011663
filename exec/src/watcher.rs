//! Keeps track of every real process and thread of a run, and tells whether all are at rest.

use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use crate::channels::Wakes;
use crate::os::{self, Activity, Blockage, Mailbox, Pid, Task};

/// A process's place in the order of a run: its program's, then its own.
pub(crate) type Rank = (usize, u64);

#[derive(Default)]
pub(crate) struct Watcher {
    processes: BTreeMap<Pid, Node>,
    tasks: BTreeMap<Pid, Watched>,
    found: u64,
    scans: u64,
    pub wakes: Wakes,
    /// Threads that have ended since this was last emptied, after their processes.
    pub ended: Vec<(Pid, Pid)>,
    /// A process in which a wait on the real clock has ended.
    pub woken_by_real_time: Option<Pid>,
    /// Why a thread cannot be watched.
    pub failure: Option<io::Error>,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub rank: Rank,
    /// Where its next program runs.
    pub host: Rc<str>,
    is_reaper: bool,
}

struct Watched {
    pid: Pid,
    task: Task,
    mailbox: Option<Rc<Mailbox>>,
    state: State,
    last_scan: u64,
    /// The count of channels' wakes when it was last looked at.
    last_wake: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Awake,
    /// It has handed off, and does nothing until it is answered.
    Parked,
    Asleep {
        runs: u64,
        on: Blockage,
    },
    /// It has run for so long that nobody waits for it.
    Runaway,
}

/// What one look at every thread found.
#[derive(Default)]
pub(crate) struct Scan {
    /// A thread that is running, after its process.
    pub running: Option<(Pid, Pid)>,
    /// Something has run, and may have woken a thread that the scan had passed.
    pub changed: bool,
    /// Processes may have begun, ended or been signalled.
    pub needs_thorough: bool,
}

impl Watcher {
    pub fn add_reaper(&mut self, pid: Pid, program: usize, host: &str) {
        self.add_process(pid, Node { rank: (program, 0), host: host.into(), is_reaper: true });
    }

    fn add_process(&mut self, pid: Pid, node: Node) {
        self.found += 1;
        if self.add_task(pid, pid) {
            self.processes.insert(pid, Node { rank: (node.rank.0, self.found), ..node });
        }
    }

    fn add_child(&mut self, pid: Pid, parent: Pid) {
        if let Some(parent) = self.processes.get(&parent).cloned() {
            self.add_process(pid, Node { is_reaper: false, ..parent });
        }
    }

    /// Says whether it is new, and alive.
    fn add_task(&mut self, pid: Pid, tid: Pid) -> bool {
        if self.tasks.contains_key(&tid) {
            return false;
        }
        match Task::open(pid, tid) {
            Ok(task) if task.activity() != Activity::Gone => {
                let (mailbox, state, last_scan, last_wake) = (None, State::Awake, 0, 0);
                self.tasks.insert(tid, Watched { pid, task, mailbox, state, last_scan, last_wake });
                return true;
            }
            Err(error) if !matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => {
                self.failure = Some(error);
            }
            _ => {}
        }
        false
    }

    /// Finds new threads and processes, and says whether there were any.
    pub fn discover(&mut self) -> bool {
        let mut parents: Vec<Pid> = self.processes.keys().copied().collect();
        parents.sort_by_key(|pid| self.processes[pid].rank);
        let before = self.tasks.len();
        for pid in parents {
            for tid in os::threads_of(pid) {
                self.add_task(pid, tid);
                for child in os::children_of(pid, tid).unwrap_or_default() {
                    if !self.processes.contains_key(&child) {
                        self.add_child(child, pid);
                    }
                }
            }
        }
        self.tasks.len() > before
    }

    /// A process's entry, if it descends from one of the run's.
    pub fn trace(&mut self, pid: Pid) -> Option<&mut Node> {
        if !self.processes.contains_key(&pid) {
            let mut ancestors =
                std::iter::successors(os::parent_of(pid), |pid| os::parent_of(*pid));
            let known = ancestors.find(|pid| self.processes.contains_key(pid))?;
            self.add_child(pid, known);
        }
        self.processes.get_mut(&pid)
    }

    /// Notes that a thread has joined, and says whether it is one of that process's.
    pub fn attach(&mut self, pid: Pid, tid: Pid, mailbox: &Rc<Mailbox>) -> bool {
        self.add_task(pid, tid);
        let watched = self.tasks.get_mut(&tid).filter(|watched| watched.pid == pid);
        watched
            .map(|it| (it.mailbox, it.state) = (Some(Rc::clone(mailbox)), State::Parked))
            .is_some()
    }

    /// Stops trusting a process's mailboxes.
    pub fn detach(&mut self, pid: Pid) {
        self.tasks.values_mut().filter(|it| it.pid == pid).for_each(|it| it.mailbox = None);
    }

    /// Notes that a thread has been answered or signalled.
    #[inline]
    pub fn wake(&mut self, tid: Pid) {
        if let Some(watched) = self.tasks.get_mut(&tid) {
            watched.state = State::Awake;
        }
    }

    pub fn give_up_on(&mut self, tid: Pid) {
        if let Some(watched) = self.tasks.get_mut(&tid) {
            watched.state = State::Runaway;
        }
    }

    /// A process with a thread that was given up on, and still runs.
    pub fn runaway(&self) -> Option<Pid> {
        self.tasks.values().find(|it| it.state == State::Runaway).map(|it| it.pid)
    }

    /// A process with a thread that waits on the real clock.
    pub fn timed_sleeper(&self) -> Option<Pid> {
        let is_timed =
            |it: &&Watched| matches!(it.state, State::Asleep { on: Blockage::Timed, .. });
        self.tasks.values().find(is_timed).map(|it| it.pid)
    }

    pub fn processor_time(&self, tid: Pid) -> Duration {
        self.tasks.get(&tid).map(|it| it.task.processor_time()).unwrap_or_default()
    }

    /// Whether the thread has the library's handlers, and is not about to sleep.
    pub fn may_probe(&self, tid: Pid) -> bool {
        let mailbox = self.tasks.get(&tid).and_then(|it| it.mailbox.as_ref());
        mailbox.is_some_and(|mailbox| !mailbox.has_announced_sleep())
    }

    pub fn thread_of(&self, pid: Pid) -> Option<Pid> {
        self.tasks.iter().find(|(_, it)| it.pid == pid).map(|(tid, _)| *tid)
    }

    pub fn forget(&mut self, pid: Pid) {
        self.processes.remove(&pid);
    }

    /// Whether a thread of the process was at work when last seen.
    pub fn is_running(&self, pid: Pid) -> bool {
        self.tasks.values().any(|it| it.pid == pid && it.state == State::Awake)
    }

    /// What each sleeping thread of the programs' own sleeps on.
    pub fn sleepers(&self) -> impl Iterator<Item = (Pid, Blockage)> {
        self.tasks.iter().filter_map(|(tid, it)| match it.state {
            State::Asleep { on, .. } => Some((*tid, on)),
            _ => None,
        })
    }

    /// Looks at the threads that were awake and, if they have all come to rest, at the others. Unless
    /// `thorough`, it passes over those that only a signal or a death could have woken.
    pub fn scan(&mut self, thorough: bool) -> Scan {
        self.scans += 1;
        // One of two could wake the other after that was looked at.
        let several = self.tasks.values().filter(|it| it.state == State::Awake).count() > 1;
        let first = self.scan_some(thorough, |state| state == State::Awake);
        if first.running.is_some() && !thorough {
            return first;
        }
        let rest = self.scan_some(thorough, |_| true);
        Scan {
            running: first.running.or(rest.running),
            changed: several || first.needs_thorough || rest.changed,
            needs_thorough: first.needs_thorough || rest.needs_thorough,
        }
    }

    fn scan_some(&mut self, thorough: bool, picks: impl Fn(State) -> bool) -> Scan {
        let mut scan = Scan::default();
        let Self { tasks, processes, ended, woken_by_real_time, scans, wakes, .. } = self;
        tasks.retain(|tid, watched| {
            let before = watched.state;
            if !picks(before) || std::mem::replace(&mut watched.last_scan, *scans) == *scans {
                return true;
            }
            let Some(mut after) = watched.look(thorough, wakes.count()) else {
                ended.push((watched.pid, *tid));
                (scan.changed, scan.needs_thorough) = (true, true);
                return false;
            };
            if let State::Asleep { on, .. } = &mut after
                && thorough
                && processes.get(&watched.pid).is_some_and(|node| node.is_reaper)
            {
                *on = Blockage::Dormant;
            }
            if after != before {
                scan.changed = true;
                scan.needs_thorough |= watched.mailbox.is_none();
                if matches!(before, State::Asleep { on: Blockage::Timed, .. }) {
                    *woken_by_real_time = Some(watched.pid);
                }
            }
            if after == State::Awake {
                scan.running.get_or_insert((watched.pid, *tid));
            }
            watched.state = after;
            true
        });
        scan
    }
}

impl Watched {
    /// `None` if it has ended.
    #[inline]
    fn look(&mut self, thorough: bool, wakes: u64) -> Option<State> {
        let is_quiet = std::mem::replace(&mut self.last_wake, wakes) == wakes;
        let is_asking = self.mailbox.as_ref().is_some_and(|mailbox| mailbox.is_asking());
        match self.state {
            _ if thorough => {}
            _ if is_asking => return Some(State::Parked),
            State::Asleep { on: Blockage::Dormant, .. } => return Some(self.state),
            State::Asleep { on: Blockage::Channel, .. } if is_quiet => return Some(self.state),
            _ => {}
        }
        let awake = if self.state == State::Runaway { State::Runaway } else { State::Awake };
        Some(match (self.task.activity(), self.state) {
            (Activity::Gone, _) => return None,
            // One that has overwritten its mailbox may run on, and is about to be killed.
            _ if self.mailbox.as_ref().is_some_and(|mailbox| !mailbox.is_intact()) => State::Parked,
            (Activity::Running, _) => awake,
            (Activity::Uninterruptible, _) => match self.task.blockage() {
                Some(on @ Blockage::Vfork) => State::Asleep { runs: 0, on },
                _ => awake,
            },
            (Activity::Asleep(_), _) if is_asking => State::Parked,
            (Activity::Asleep(now), State::Asleep { runs, .. }) if now == runs => self.state,
            (Activity::Asleep(runs), _) => {
                self.blockage().map_or(awake, |on| State::Asleep { runs, on })
            }
        })
    }

    fn blockage(&self) -> Option<Blockage> {
        let awaits_channel = || self.mailbox.as_ref().is_some_and(|it| it.awaits_channel());
        match self.task.blockage()? {
            Blockage::Read if awaits_channel() => Some(Blockage::Channel),
            on => Some(on),
        }
    }
}
