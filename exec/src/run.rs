//! All that the coordinator knows of one run, and how it takes in what real threads have done.
//!
//! No cell here stays borrowed while a simulated thread gives way.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::{env, process};

use verbsim_dropin::protocol::mailbox::{Birth, Knock};
use verbsim_sim::guest::Machine;

use crate::library::{Library, door_variable};
use crate::os::{self, Mailbox, Pid, Task};
use crate::process::Process;
use crate::program::Tree;
use crate::serve::net::Network;
use crate::thread::{State, Thread};
use crate::timers::Lull;
use crate::watcher::Watcher;
use crate::{Clock, ExecError, Options, Summary};

pub(crate) const REAL_WAIT: &str =
    "waited on the real clock, through a call that verbsim cannot see";

pub(crate) struct Run {
    pub machine: Machine,
    pub options: Options,
    pub library: Library,
    pub network: Network,
    pub watcher: RefCell<Watcher>,
    pub trees: RefCell<Vec<Rc<Tree>>>,
    /// Those that have joined, oldest first.
    pub processes: RefCell<Vec<Rc<Process>>>,
    pub threads: RefCell<Vec<Rc<Thread>>>,
    pub summary: RefCell<Summary>,
    pub lull: Lull,
    /// How many programs have been started, and how many processes have joined.
    pub started: Cell<usize>,
    pub joined: Cell<u64>,
    /// Processes were killed at a moment when nothing more could be done about it.
    pub needs_thorough: Cell<bool>,
    /// Every process has been looked at, and what was found has not been taken in.
    pub has_surveyed: Cell<bool>,
    /// The process and the thread that were let go last.
    pub has_turn: Cell<(Pid, Pid)>,
    /// How often a thread has been let go.
    pub turns: Cell<u64>,
    /// The turn in which a thread was last found spinning on memory.
    pub last_spin: Cell<Option<u64>>,
    pub had_runaway: Cell<bool>,
    /// Whether time follows the wall clock while a thread waits on that. It ends if one keeps on.
    pub awaits_real_timers: Cell<bool>,
}

impl Run {
    pub fn new(machine: Machine, options: Options) -> Result<Rc<Self>, ExecError> {
        if env::var_os(door_variable()).is_some() {
            let advice = "use `verbsim on` to start a program on another host";
            return Err(ExecError::Usage(format!("this is already inside a run; {advice}")));
        }
        let own = process::id() as Pid;
        Task::open(own, own).and_then(|_| os::children_of(own, own)).map_err(|error| {
            ExecError::cannot(
                "watch programs through /proc/PID/task/TID/{schedstat,children}",
                &error,
            )
        })?;
        let not_replayable_because = match options.clock {
            Clock::Real => Some("it ran on the real clock"),
            Clock::Virtual if os::may_fix_addresses() => None,
            Clock::Virtual => {
                Some("this machine does not let address randomisation be switched off")
            }
        };
        let not_replayable_because = not_replayable_because.map(Into::into);
        os::sharpen_timers();
        os::allow_many_files();
        Ok(Rc::new(Self {
            library: Library::new()
                .map_err(|it| ExecError::cannot("load the drop-in library", &it))?,
            summary: RefCell::new(Summary { not_replayable_because, ..Summary::default() }),
            machine,
            options,
            network: Network::default(),
            watcher: RefCell::default(),
            trees: RefCell::default(),
            processes: RefCell::default(),
            threads: RefCell::default(),
            lull: Lull::default(),
            started: Cell::default(),
            joined: Cell::default(),
            needs_thorough: Cell::default(),
            has_surveyed: Cell::default(),
            has_turn: Cell::default(),
            turns: Cell::default(),
            last_spin: Cell::default(),
            had_runaway: Cell::default(),
            awaits_real_timers: Cell::new(true),
        }))
    }

    #[inline]
    pub fn is_virtual(&self) -> bool {
        self.options.clock == Clock::Virtual
    }

    fn process(&self, pid: Pid) -> Option<Rc<Process>> {
        self.processes.borrow().iter().find(|process| process.pid == pid).cloned()
    }

    pub fn describe(&self, pid: Pid) -> String {
        self.process(pid)
            .map_or_else(|| os::name_of(pid), |it| format!("{}'s {}", it.host, it.name))
    }

    /// `because` follows the process's name. The first reason stands.
    pub fn cannot_replay(&self, pid: Pid, because: &str) {
        let reason = || format!("{} {because}", self.describe(pid));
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

    /// Says whether there was any.
    pub fn pass_on_output(&self) -> bool {
        self.trees.borrow().iter().fold(false, |any, tree| tree.pass_on_output() | any)
    }

    /// Call this before any real thread may run. Processes can share memory, so it is for all.
    #[inline]
    pub fn synchronise_memory(&self) {
        self.processes.borrow().iter().for_each(|process| process.synchronise_memory(self));
    }

    /// Sends a signal, and lets its target act on that.
    pub fn signal(self: &Rc<Self>, send: impl FnOnce()) {
        self.synchronise_memory();
        send();
        self.settle(true);
        // Parked threads hold signals off until they next run.
        for thread in self.threads.borrow().iter() {
            if matches!(thread.state.get(), State::Idle(_)) {
                thread.unpark();
            }
        }
    }

    /// Lets whatever has been woken come to rest, and takes in what it did.
    pub fn settle(self: &Rc<Self>, thorough: bool) {
        self.await_rest(None, thorough);
        if !self.is_virtual() {
            self.pass_on_output();
            self.has_surveyed.set(true);
        }
        self.take_in();
    }

    /// Acts on what real threads have done: which have ended, which are new, and which ask.
    #[inline]
    pub fn take_in(self: &Rc<Self>) {
        if self.has_surveyed.take() {
            self.bury_dead();
            self.answer_door();
            self.trees.borrow().clone().iter().for_each(|tree| tree.notice_exit());
        }
        for thread in self.threads.borrow().iter() {
            if thread.state.get() == State::Asleep && thread.mailbox.is_asking() {
                thread.unpark();
            }
        }
        let woken = self.watcher.borrow_mut().woken_by_real_time.take();
        if let Some(pid) = woken {
            self.cannot_replay(pid, REAL_WAIT);
        }
    }

    fn bury_dead(&self) {
        let (ended, failure) = {
            let watcher = &mut *self.watcher.borrow_mut();
            (std::mem::take(&mut watcher.ended), watcher.failure.take())
        };
        if let Some(error) = failure {
            self.fail(ExecError::cannot("watch a program's thread", &error));
        }
        for thread in self.threads.borrow().iter() {
            if ended.contains(&(thread.process.pid, thread.tid)) {
                thread.bury();
            }
        }
        // In the run's own order, since the order of real deaths is a race.
        let bereaved = |process: &&Rc<Process>| ended.iter().any(|(pid, _)| *pid == process.pid);
        let bereaved: Vec<_> = self.processes.borrow().iter().filter(bereaved).cloned().collect();
        for process in bereaved {
            let survivor = self.watcher.borrow().thread_of(process.pid);
            match survivor {
                Some(tid) => process.memory.get().thread = tid,
                None => process.end(self),
            }
        }
        let mut watcher = self.watcher.borrow_mut();
        for (pid, _) in ended {
            if watcher.thread_of(pid).is_none() {
                watcher.forget(pid);
            }
        }
    }

    fn answer_door(self: &Rc<Self>) {
        let ranked = |knock: Knock| {
            let rank = self.watcher.borrow_mut().trace(knock.pid)?.rank;
            Some(((rank, knock.tid.wrapping_sub(knock.pid) as u32), knock))
        };
        let knocks = self.library.knocks().into_iter().filter(|knock| knock.birth != Birth::None);
        let mut knocks: Vec<_> = knocks.filter_map(ranked).collect();
        knocks.sort_by_key(|(order, _)| *order);
        for (_, knock) in knocks {
            if self.admit(knock).is_none() {
                // It would wait for ever. Its host has crashed, or this machine is out of something.
                os::signal_process(knock.pid, libc::SIGKILL);
                self.needs_thorough.set(true);
            }
        }
    }

    fn admit(self: &Rc<Self>, Knock { pid, tid, fd, birth }: Knock) -> Option<()> {
        let mailbox = Mailbox::open(tid, fd).inspect_err(|error| {
            if error
                .raw_os_error()
                .is_some_and(|errno| !matches!(errno, libc::ENOENT | libc::ESRCH))
            {
                self.fail(ExecError::cannot(
                    &format!("share memory with {}", self.describe(pid)),
                    error,
                ));
            }
        });
        let mailbox = Rc::new(mailbox.ok()?);
        self.watcher.borrow_mut().attach(pid, tid, &mailbox).then_some(())?;
        let parent = match (birth, self.process(pid)) {
            (Birth::Thread, process) => return Thread::start(self, &process?, tid, mailbox),
            (_, Some(before_exec)) => {
                before_exec.end(self);
                None
            }
            (Birth::Fork(parent), None) => self.process(parent),
            _ => None,
        };
        Process::start(self, pid, parent.as_deref(), |process| {
            Thread::start(self, process, tid, mailbox)
        })
    }
}
