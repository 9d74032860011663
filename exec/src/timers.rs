//! A process's timers, on simulated time.

use std::ffi::c_int;
use std::fs::File;
use std::io::Write;
use std::rc::Rc;
use std::time::Duration;

use verbsim_verbs::Instant;

use crate::os::{self, Notice, procfs};
use crate::process::Process;
use crate::run::Run;
use crate::signals::bit;

/// One of a process's timers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TimerId {
    /// One of `setitimer`'s three.
    Interval(c_int),
    Posix(c_int),
    /// A timerfd, by the inode of the pipe that stands in for it.
    Fd(u64),
}

/// What a timer counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Base {
    /// The run's time, on a clock that showed this at its start.
    Elapsed { origin: u64 },
    /// Its process's processor time.
    Processor,
}

impl Base {
    /// In nanoseconds, from the start of the run or the process.
    pub fn read(self, now: Instant, process: &Process) -> u64 {
        match self {
            Self::Elapsed { .. } => now.as_nanos(),
            Self::Processor => process.task.processor_time.get().as_nanos() as u64,
        }
    }
}

/// When a timer expires, as its base is [read](Base::read).
#[derive(Debug, Clone, Copy)]
pub(crate) struct Schedule {
    pub first: u64,
    /// 0 for only once.
    pub interval: u64,
}

#[derive(Clone)]
pub(crate) enum Effect {
    Nothing,
    Signal(Notice),
    /// The count of expiries goes into a timerfd's pipe.
    Count(Rc<File>),
}

pub(crate) struct Timer {
    pub id: TimerId,
    pub base: Base,
    pub effect: Effect,
    pub schedule: Option<Schedule>,
    /// How many expiries its last signal stood for, beyond the first.
    pub overrun: u64,
    has_signalled: bool,
}

impl Timer {
    pub fn new(id: TimerId, base: Base, effect: Effect) -> Self {
        Self { id, base, effect, schedule: None, overrun: 0, has_signalled: false }
    }

    fn is_closed(&self) -> bool {
        matches!(&self.effect, Effect::Count(pipe) if os::has_hung_up(&**pipe))
    }
}

/// In order of creation, since inodes differ from run to run.
#[derive(Default)]
pub(crate) struct Timers {
    all: Vec<Timer>,
    next_posix: c_int,
}

pub(crate) struct Expiry {
    id: TimerId,
    effect: Effect,
    count: u64,
}

impl Timers {
    pub fn add(&mut self, timer: Timer) {
        self.all.retain(|timer| !timer.is_closed());
        self.all.push(timer);
    }

    pub fn next_posix_id(&mut self) -> c_int {
        self.next_posix = self.next_posix.wrapping_add(1) & c_int::MAX;
        self.next_posix - 1
    }

    pub fn get(&mut self, id: TimerId) -> Option<&mut Timer> {
        self.all.iter_mut().find(|timer| timer.id == id)
    }

    pub fn remove(&mut self, id: TimerId) -> Option<Timer> {
        self.all.iter().position(|timer| timer.id == id).map(|index| self.all.remove(index))
    }

    /// An `exec` deletes those of `timer_create`.
    pub fn forget_posix(&mut self) {
        self.all.retain(|timer| !matches!(timer.id, TimerId::Posix(_)));
    }

    /// Hands a dead process's timerfds on, if they are still open in another.
    pub fn bequeath(mut self, run: &Run) {
        self.all.retain(|timer| matches!(timer.id, TimerId::Fd(_)) && !timer.is_closed());
        if let Some(heir) = (!self.all.is_empty()).then(|| run.processes().pop()).flatten() {
            heir.task.timers.borrow_mut().all.append(&mut self.all);
            heir.reschedule(run);
        }
    }

    /// When to look again. Processor time is taken to pass no faster than the run's.
    pub fn next(&self, now: Instant, process: &Process) -> Instant {
        const PROCESSOR_TICK: u64 = 1_000_000;
        let left = |timer: &Timer| {
            let left = timer.schedule?.first.saturating_sub(timer.base.read(now, process));
            Some(if timer.base == Base::Processor { left.max(PROCESSOR_TICK) } else { left })
        };
        self.all
            .iter()
            .filter_map(left)
            .min()
            .map_or(Instant::MAX, |it| now + Duration::from_nanos(it))
    }

    pub fn take_due(&mut self, now: Instant, process: &Process) -> Vec<Expiry> {
        let expire = |timer: &mut Timer| {
            let now = timer.base.read(now, process);
            let Schedule { first, interval } = timer.schedule.take_if(|it| it.first <= now)?;
            let count = (now - first).checked_div(interval).unwrap_or(0) + 1;
            if interval > 0 && !timer.is_closed() {
                let first = first.saturating_add(count.saturating_mul(interval));
                timer.schedule = Some(Schedule { first, interval });
            }
            Some(Expiry { id: timer.id, effect: timer.effect.clone(), count })
        };
        self.all.iter_mut().filter_map(expire).collect()
    }
}

impl Expiry {
    pub fn deliver(self, run: &Rc<Run>, process: &Process) {
        run.lull.note_timeout(&run.machine);
        match self.effect {
            Effect::Nothing => return,
            Effect::Signal(notice) => self.signal(run, process, notice),
            Effect::Count(pipe) => {
                let unread = os::drain_pipe(&pipe).try_into().map_or(0, u64::from_ne_bytes);
                let _ = (&*pipe).write(&unread.saturating_add(self.count).to_ne_bytes());
            }
        }
        run.notice_own_changes();
    }

    /// A timer has one signal pending at most.
    fn signal(&self, run: &Rc<Run>, process: &Process, notice: Notice) {
        let status = procfs::status(notice.tid.unwrap_or(process.task.pid));
        let pending = status.map_or(0, |status| status.pending | status.shared_pending);
        let timers = &process.task.timers;
        let mut is_pending = pending & bit(notice.signal) != 0;
        if let Some(timer) = timers.borrow_mut().get(self.id) {
            // The signal may be another timer's.
            is_pending &= timer.schedule.is_some() && timer.has_signalled;
            timer.has_signalled = true;
            timer.overrun = if is_pending { timer.overrun + self.count } else { self.count - 1 };
        }
        if !is_pending && !process.guest.has_ended() {
            os::signal_expiry(process.task.pid, notice);
            process.route_signals(run, notice.tid.and_then(|tid| run.thread(tid)));
        }
    }
}
