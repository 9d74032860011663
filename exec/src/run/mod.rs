//! Holds the owners of one run's state, and carries what one of them reports to the others.
//!
//! Nothing here gives way, and no cell of theirs stays borrowed while a simulated thread does.

mod exit;
mod inspect;
mod signal;
mod timer;

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use verbsim_sim::guest::Machine;

use crate::debugger::Debugger;
use crate::futex::Futexes;
use crate::host::{AbstractNames, Claims, FileTimes, Hosts, IdLock, Inodes, Keys, Listings};
use crate::ip::Ip;
use crate::library::Library;
use crate::os::Namespace;
use crate::os::agent::Agent;
use crate::outside::Outside;
use crate::overruns::Overruns;
use crate::process::{Process, ProcessTable};
use crate::readiness::Readiness;
use crate::report::Report;
use crate::scheduler::Scheduler;
use crate::terminals::Terminals;
use crate::timekeeper::Timekeeper;
use crate::{Clock, ExecError, Need, Options};

const REAL_IDS: &str = "does not let a run have process ids of its own";

pub(crate) struct Run {
    pub machine: Machine,
    pub options: Options,
    pub report: Report,
    pub library: Arc<Library>,
    pub agent: Agent,
    pub clock: Rc<Timekeeper>,
    pub scheduler: Scheduler,
    pub processes: ProcessTable,
    pub futexes: Futexes,
    pub readiness: Readiness,
    pub outside: Outside,
    pub terminals: Terminals,
    pub overruns: Overruns,
    pub ip: Ip,
    pub hosts: Hosts,
    pub keys: Keys,
    pub abstract_names: AbstractNames,
    pub file_times: FileTimes,
    pub inodes: Rc<Inodes>,
    pub listings: Listings,
    pub debugger: Option<Debugger>,
    pub namespace: Option<Namespace>,
    pub id_lock: IdLock,
    pub claims: Claims,
}

impl Run {
    pub fn new(machine: Machine, options: Options) -> Result<Self, ExecError> {
        let debugger = options.inspection.debug.clone().map(Debugger::new).transpose();
        let debugger = debugger.map_err(|error| ExecError::cannot("prepare for gdb", &error))?;
        // Different runs then seldom name their files alike.
        let last_id = 1000 + (machine.draw(&options.name, 0) % 20_000) as u32;
        let (report, clock) = (Report::default(), Rc::new(Timekeeper::new(machine.clone())));
        let namespace = (options.clock == Clock::Virtual).then(|| Namespace::new(last_id).ok());
        match namespace {
            Some(Some(_)) => {}
            Some(None) => report
                .cannot_replay("this machine", &format!("{REAL_IDS}; {}", Need::Namespaces.mend())),
            None => report.cannot_replay("it", "ran on the real clock"),
        }
        let (namespace, inodes) = (namespace.flatten(), Rc::default());
        let cannot = |what| move |error| ExecError::cannot(what, &error);
        Ok(Self {
            readiness: Readiness::new().map_err(cannot("watch programs' descriptors"))?,
            ip: Ip::new(&machine).map_err(cannot("watch programs' sockets"))?,
            library: Library::get().map_err(cannot("load the drop-in library"))?,
            agent: Agent::new().map_err(cannot("share memory with programs"))?,
            id_lock: IdLock::new(namespace.is_some().then_some(last_id)),
            claims: Claims::default(),
            keys: Keys::new(namespace.is_some()),
            file_times: FileTimes::new(Rc::clone(&clock)),
            processes: ProcessTable::new(machine.clone()),
            hosts: Hosts::new(machine.clone(), Rc::clone(&inodes)),
            inodes,
            listings: Listings::default(),
            debugger,
            machine,
            options,
            report,
            clock,
            namespace,
            scheduler: Scheduler::default(),
            futexes: Futexes::default(),
            outside: Outside::default(),
            terminals: Terminals::default(),
            overruns: Overruns::default(),
            abstract_names: AbstractNames::default(),
        })
    }

    #[inline]
    pub fn is_virtual(&self) -> bool {
        self.options.clock == Clock::Virtual
    }

    /// Whether the run is to end now, with whatever it has.
    pub fn is_interrupted(&self) -> bool {
        self.options.stop.load(Ordering::Relaxed)
    }

    /// Has the run's clock drive the hosts' TCP and UDP, from the first socket on.
    pub fn start_network(self: &Rc<Self>) {
        if self.ip.begin_use() {
            let weak = Rc::downgrade(self);
            self.machine.on_alarm(move || {
                if let Some(run) = weak.upgrade() {
                    run.ip.stack().note_alarm();
                    run.notice_changes();
                }
            });
        }
    }

    /// Moves those on.
    #[inline]
    pub fn relay(&self) {
        if self.ip.pump() {
            self.scheduler.note_change();
        }
    }

    /// Wakes the threads whose waits may have ended since this was last done.
    #[inline]
    pub fn notice_changes(&self) {
        self.relay();
        self.readiness.wake_ready(&self.report);
        self.scheduler.retry_waits();
    }

    /// The same, after a change that no thread's turn made.
    pub fn notice_own_changes(&self) {
        self.scheduler.note_change();
        self.notice_changes();
    }

    #[inline]
    pub fn synchronise_memory(&self) {
        self.processes.synchronise_memory(&self.report);
    }

    /// Makes each channel's descriptor show whether it holds an event, and wakes who waits on it.
    #[inline]
    pub fn announce_events(&self, process: &Process) {
        if process.channels.refresh(&process.guest, || self.synchronise_memory()) {
            self.notice_own_changes();
        }
    }
}
