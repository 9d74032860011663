//! A process's timers, on virtual time.

use std::cell::Cell;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

use verbsim_dropin::protocol::system::{Notice, Schedule, Timer};
use verbsim_verbs::Instant;

use crate::os;
use crate::process::Process;
use crate::run::Run;

/// In order of creation: inodes differ from run to run.
pub(crate) struct Timers(Vec<Entry>);

struct Entry {
    timer: Timer,
    schedule: Option<Schedule>,
    effect: Effect,
}

#[derive(Clone)]
enum Effect {
    Signal(Notice),
    /// The count of expiries goes into a timerfd's pipe.
    Count(Rc<File>),
}

impl Effect {
    fn is_void(&self) -> bool {
        matches!(self, Self::Count(pipe) if os::has_no_reader(pipe))
    }
}

pub(crate) struct Expiry {
    effect: Effect,
    count: u64,
}

impl Default for Timers {
    fn default() -> Self {
        let effect = Effect::Signal(Notice { signal: libc::SIGALRM, value: 0, tid: None });
        Self(vec![Entry { timer: Timer::Alarm, schedule: None, effect }])
    }
}

impl Timers {
    pub fn add_fd(&mut self, pipe: File) -> std::io::Result<()> {
        self.0.retain(|entry| !entry.effect.is_void());
        let timer = Timer::Fd(pipe.metadata()?.ino());
        self.0.push(Entry { timer, schedule: None, effect: Effect::Count(Rc::new(pipe)) });
        Ok(())
    }

    pub fn define(&mut self, timer: Timer, notice: Option<Notice>) {
        self.0.retain(|entry| entry.timer != timer);
        self.0.extend(notice.map(|it| Entry { timer, schedule: None, effect: Effect::Signal(it) }));
    }

    pub fn get(&self, timer: Timer) -> Option<Schedule> {
        self.0.iter().find(|entry| entry.timer == timer)?.schedule
    }

    /// Says whether there is such a timer. Expiries that were not read are forgotten.
    pub fn set(&mut self, timer: Timer, schedule: Option<Schedule>) -> bool {
        let Some(entry) = self.0.iter_mut().find(|entry| entry.timer == timer) else {
            return false;
        };
        entry.schedule = schedule;
        if let Effect::Count(pipe) = &entry.effect {
            os::drain_pipe(pipe);
        }
        true
    }

    pub fn next(&self) -> Instant {
        let times = self.0.iter().filter_map(|entry| entry.schedule).map(|it| it.first);
        times.min().map_or(Instant::MAX, Instant::from_nanos)
    }

    pub fn take_due(&mut self, now: Instant) -> Vec<Expiry> {
        let expire = |entry: &mut Entry| {
            let Schedule { first, interval } =
                entry.schedule.take_if(|it| it.first <= now.as_nanos())?;
            let count = (now.as_nanos() - first).checked_div(interval).unwrap_or(0) + 1;
            if interval > 0 && !entry.effect.is_void() {
                let first = first.saturating_add(count.saturating_mul(interval));
                entry.schedule = Some(Schedule { first, interval });
            }
            Some(Expiry { effect: entry.effect.clone(), count })
        };
        self.0.iter_mut().filter_map(expire).collect()
    }
}

impl Expiry {
    pub fn deliver(self, run: &Rc<Run>, process: &Process) {
        run.lull.note_timeout(run);
        match self.effect {
            Effect::Signal(notice) => run.signal(|| os::signal_expiry(process.pid, notice)),
            Effect::Count(pipe) => {
                let unread = os::drain_pipe(&pipe).try_into().map_or(0, u64::from_ne_bytes);
                run.synchronise_memory();
                let _ = (&*pipe).write(&unread.saturating_add(self.count).to_ne_bytes());
                run.settle(false);
            }
        }
    }
}

/// A stretch of time in which timeouts end, and nothing happens on the fabric.
///
/// A program that hangs in a loop of short sleeps would take hours to reach the run's timeout. So
/// in a long lull timeouts come later and later, as they may on a busy machine.
#[derive(Default)]
pub(crate) struct Lull {
    trace_hash: Cell<u64>,
    since: Cell<Instant>,
    timeouts: Cell<u32>,
}

const TIMEOUTS_ON_TIME: u32 = 10_000;
const LATENESS_DIVISOR: u32 = 256;

impl Lull {
    pub fn note_timeout(&self, run: &Run) {
        let hash = run.machine.trace_hash();
        if self.trace_hash.replace(hash) != hash {
            self.timeouts.set(0);
        }
        self.timeouts.set(self.timeouts.get().saturating_add(1));
        if self.timeouts.get() <= TIMEOUTS_ON_TIME {
            self.since.set(run.machine.now());
        }
    }

    /// When a timeout that is due at `deadline` ends.
    pub fn stretch(&self, run: &Run, deadline: Instant) -> Instant {
        if self.timeouts.get() <= TIMEOUTS_ON_TIME
            || self.trace_hash.get() != run.machine.trace_hash()
        {
            return deadline;
        }
        let now = run.machine.now();
        deadline.max(now + (now - self.since.get()) / LATENESS_DIVISOR)
    }
}
