//! Shows one process to gdb, through its remote protocol.
//!
//! gdb never touches the process. Its breakpoints are in memory only while one of the process's
//! threads has its turn, and its threads take their turns in the run's own order.
//!
//! gdb gets the process up to its next `exec`, and its watchpoints are gdb's slow ones. Two silent
//! rehearsals find the call that a finding blames. If they would have effects, gdb instead stops
//! after each finding is made. When gdb quits, the run goes on.

mod gdb;
mod laps;
mod link;
mod target;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use gdbstub::common::{Signal, Tid};
use verbsim_sim::guest::Machine;

use self::gdb::Gdb;
use self::laps::Laps;
use self::link::{Link, Reason};
use self::target::{Inferior, tid_of};
use crate::process::Process;
use crate::report::Report;
use crate::stack::Trace;
use crate::task::Task;
use crate::tracee::Tracee;
use crate::{Debuggee, Debugging, ExecError};

const INT3: u8 = 0xCC;

/// Why a thread has stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Event {
    /// It is at the instruction where it was [wanted](Debugger::wants_stop).
    Arrived,
    /// It is at this trap.
    Trapped(u64),
    Signalled(c_int),
}

pub(crate) struct Debugger {
    plan: Debugging,
    state: RefCell<State>,
}

struct State {
    gdb: Gdb,
    /// From the choice of the process until gdb leaves.
    session: Option<Session>,
    has_chosen: bool,
}

struct Session {
    inferior: Inferior,
    /// `None` until its first stop.
    link: Option<Link>,
    /// What to say when a thread next runs: this one, or any.
    news: BTreeMap<Option<Tid>, String>,
    told: BTreeSet<String>,
    /// The memory, and the bytes that traps have taken the place of.
    traps: Option<(File, BTreeMap<u64, u8>)>,
    laps: Laps,
    /// The running thread spins, so nothing stops it for the rest of its turn.
    is_spinning: bool,
    last_signal: Option<(c_int, u64)>,
    /// How the process ended, as far as is known.
    end: Reason,
}

impl Debugger {
    pub fn new(plan: Debugging) -> io::Result<Self> {
        let state = State { gdb: Gdb::prepare()?, session: None, has_chosen: false };
        Ok(Self { plan, state: state.into() })
    }

    fn with<T>(&self, act: impl FnOnce(&mut Session) -> T) -> Option<T> {
        self.state.borrow_mut().session.as_mut().map(act)
    }

    /// Whether gdb has this process, or may come to.
    pub fn may_want(&self, process: &Process) -> bool {
        let state = self.state.borrow();
        match (&state.session, self.plan.process) {
            (Some(session), _) => std::ptr::eq(&*session.inferior.process, process),
            _ if state.has_chosen => false,
            (None, Debuggee::Known(key)) => process.key() == key,
            (None, _) => *process.host == self.plan.host,
        }
    }

    fn choose(&self, process: &Rc<Process>) {
        let (breakpoints, orders, news, told, laps) = Default::default();
        let (process, end) = (Rc::clone(process), Reason::Terminated(Signal::SIGKILL));
        let inferior =
            Inferior { process, breakpoints, orders, is_changed: false, current: Tid::MAX };
        let (link, traps, last_signal, is_spinning) = Default::default();
        let session =
            Session { inferior, link, news, told, traps, laps, is_spinning, last_signal, end };
        let mut state = self.state.borrow_mut();
        (state.session, state.has_chosen) = (Some(session), true);
    }

    pub fn note_use_of_verbs(&self, process: &Rc<Process>) {
        if !self.state.borrow().has_chosen && self.may_want(process) {
            self.choose(process);
        }
    }

    /// Says whether gdb has the process, whose thread is about to run.
    pub fn begin_turn(&self, process: &Rc<Process>, machine: &Machine) -> bool {
        let is_meant = || self.plan.process != Debuggee::FirstWithVerbs || links_verbs(process);
        if !self.state.borrow().has_chosen && self.may_want(process) && is_meant() {
            self.choose(process);
        }
        let has_it = self.with(|it| Rc::ptr_eq(&it.inferior.process, process)) == Some(true);
        if has_it && self.plan.stops.is_none() {
            for mut found in machine.findings().into_iter().filter(|it| it.host == self.plan.host) {
                found.count = 1;
                let text = format!("{found}\n");
                self.with(|it| {
                    it.told.insert(text.clone()).then(|| *it.news.entry(None).or_default() += &text)
                });
            }
        }
        has_it
    }

    pub fn end_turn(&self, tracee: &Tracee) {
        self.with(|session| {
            (session.laps, session.is_spinning) = Default::default();
            if [libc::SYS_exit_group, libc::SYS_exit].contains(&tracee.call().number) {
                session.end = Reason::Exited(tracee.call().args[0] as u8);
            }
        });
    }

    /// Whether the running thread is to heed gdb.
    pub fn is_wanted(&self) -> bool {
        self.with(|session| !session.is_spinning) == Some(true)
    }

    /// What has input when gdb interrupts.
    pub fn connection(&self) -> Option<Rc<OwnedFd>> {
        self.with(|session| Some(Rc::clone(&session.link.as_ref()?.socket)))?
    }

    /// Notes that a thread is in the call with this number.
    pub fn note_call(&self, task: &Rc<Task>, call: u64) {
        let Some(text) = self.plan.stops.as_ref().and_then(|stops| stops.get(&call)) else {
            return;
        };
        self.with(|session| {
            let is_own = session.inferior.process.tasks().any(|own| Rc::ptr_eq(&own, task));
            session.news.extend(is_own.then(|| (Some(tid_of(task)), text.clone())));
        });
    }

    /// Whether a thread is to stop as soon as it can, whatever gdb has asked.
    pub fn has_news(&self, task: &Task) -> bool {
        let tid = tid_of(task);
        let ask = |it: &mut Session| {
            let has_text = it.news.contains_key(&Some(tid)) || it.news.contains_key(&None);
            it.link.as_ref().is_none_or(Link::is_called)
                || has_text && it.inferior.orders.may_stop(tid)
        };
        self.with(ask) == Some(true)
    }

    pub fn is_stepping(&self, task: &Task) -> bool {
        self.with(|session| session.inferior.orders.stepped.contains(&tid_of(task))) == Some(true)
    }

    /// Whether a thread is to stop at its next instruction.
    pub fn wants_stop(&self, task: &Task) -> bool {
        self.is_wanted() && (self.has_news(task) || self.is_stepping(task))
    }

    /// Puts traps at the breakpoints, and at one more address, for a thread that is about to run.
    pub fn set_traps(&self, task: &Task, more: Option<u64>) {
        self.with(|session| {
            session.lift_traps();
            let Inferior { breakpoints, orders, .. } = &session.inferior;
            let heeds = orders.may_stop(tid_of(task)) && !session.is_spinning;
            let all: BTreeSet<_> =
                breakpoints.iter().copied().filter(|_| heeds).chain(more).collect();
            let Ok(memory) = task.tracee.memory().by_force() else { return };
            let set = |address| {
                let mut byte = [0];
                memory.read_exact_at(&mut byte, address).ok()?;
                memory.write_all_at(&[INT3], address).ok().map(|()| (address, byte[0]))
            };
            let replaced = all.into_iter().filter_map(set).collect();
            session.traps = Some((memory, replaced));
        });
    }

    /// Takes them away. Gives the one just before the thread's next instruction, if it is held.
    pub fn lift_traps(&self, tracee: &Tracee) -> Option<u64> {
        let lifted = self.with(Session::lift_traps)?;
        let before = tracee.is_held().then(|| tracee.registers().ok())??.rip.wrapping_sub(1);
        lifted.contains_key(&before).then_some(before)
    }

    /// Serves gdb until it lets a held thread go on.
    pub fn stop(&self, task: &Task, event: Event, report: &Report) {
        let State { gdb, session: slot, .. } = &mut *self.state.borrow_mut();
        let (Some(session), Some(snapshot)) = (slot.as_mut(), task.tracee.snapshot()) else {
            return;
        };
        let (tid, memory, process) =
            (tid_of(task), task.tracee.memory(), Rc::clone(&session.inferior.process));
        let own = [session.news.remove(&Some(tid)), session.news.remove(&None)];
        let mut text = String::from_iter(own.into_iter().flatten());
        let is_called = session.link.as_ref().is_some_and(Link::is_called);
        let signal = |signal| Reason::SignalWithThread { tid, signal };
        let reason = match event {
            Event::Signalled(number) => {
                session.end = Reason::Terminated(gdb_signal(number));
                // A fault that no handler wants comes twice: to the agent, and then to kill.
                let place = Some((number, snapshot.0.rip));
                if std::mem::replace(&mut session.last_signal, place) == place
                    && process.has_crashed()
                {
                    return;
                }
                signal(gdb_signal(number))
            }
            // gdb would take SIGTRAP for the end of its step, and go on.
            _ if !text.is_empty() => signal(Signal::SIGZERO),
            Event::Trapped(at) if session.inferior.breakpoints.contains(&at) => {
                Reason::SwBreak(tid)
            }
            _ if is_called => signal(Signal::SIGINT),
            _ => signal(Signal::SIGTRAP),
        };
        let is_news = !text.is_empty() || matches!(event, Event::Signalled(_));
        let frame = is_news.then(|| Trace::at(&process, memory, &snapshot.0).own_frame()).flatten();
        if session.link.is_none() {
            text += &format!(
                "verbsim: {} is stopped, and `continue` lets the run go on.",
                process.title
            );
        }
        gdb.at_next_stop(&text, frame);
        session.inferior.current = tid;
        session.link = match session.link.take() {
            Some(link) => link.report(&mut session.inferior, reason),
            None => fs::read_link(format!("/proc/{}/exe", task.tracee.tid()))
                .and_then(|program| gdb.start(&program, &self.plan))
                .map_err(|error| report.cannot("start gdb", &error))
                .ok()
                .and_then(|socket| Link::open(socket, &mut session.inferior)),
        };
        if session.inferior.is_changed {
            report.cannot_replay(&process.title, "was changed by gdb");
        }
        if session.link.is_none() {
            return *slot = None;
        }
        match event {
            Event::Signalled(_) if session.inferior.orders.signalled.contains(&tid) => {}
            Event::Signalled(_) => task.tracee.discard_signal(),
            _ if is_news => {}
            _ => session.is_spinning = session.laps.has_come_round(memory, &snapshot),
        }
    }

    /// Shows gdb a process that will never run again.
    pub fn stop_at_hang(&self, report: &Report) {
        let first = self.with(|session| {
            let process = &session.inferior.process;
            let first = process.tasks().next().filter(|_| !process.guest.has_ended())?;
            *session.news.entry(None).or_default() += "verbsim: the run hangs, or is out of time.";
            Some(first)
        });
        first.flatten().inspect(|task| self.stop(task, Event::Arrived, report));
    }

    /// Tells gdb how the process ended, and waits until its user has done.
    pub fn finish(&self, report: &Report) {
        let State { gdb, session, has_chosen } = &mut *self.state.borrow_mut();
        if let Some(Session { link: Some(link), mut inferior, end, .. }) = session.take() {
            gdb.at_next_stop("", None);
            link.report(&mut inferior, end);
        }
        let _ = gdb.wait().map_err(|error| report.cannot("run gdb", &error));
        if !*has_chosen {
            let host = &self.plan.host;
            report.fail(ExecError::Usage(format!(
                "--debug found no program on {host} that uses RDMA"
            )));
        }
    }
}

impl Session {
    fn lift_traps(&mut self) -> BTreeMap<u64, u8> {
        let Some((memory, replaced)) = self.traps.take() else { return BTreeMap::new() };
        for (address, byte) in &replaced {
            // The thread may have unmapped it, or used it for something else.
            let mut now = [0];
            if memory.read_exact_at(&mut now, *address).is_ok() && now == [INT3] {
                let _ = memory.write_all_at(&[*byte], *address);
            }
        }
        replaced
    }
}

/// It is asked only at a program's start, when nothing but the loader is mapped beside it.
fn links_verbs(process: &Process) -> bool {
    let names = |bytes: Vec<u8>| {
        let has = |name: &str| memchr::memmem::find(&bytes, name.as_bytes()).is_some();
        has("\0libibverbs.so.1\0") || has("\0librdmacm.so.1\0")
    };
    process.awaits_library()
        && fs::read(format!("/proc/{}/exe", process.group.pid)).is_ok_and(names)
}

/// gdb has numbers of its own.
fn gdb_signal(signal: c_int) -> Signal {
    if signal == libc::SIGBUS { Signal::SIGBUS } else { Signal(signal as u8) }
}
