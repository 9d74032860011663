//! Clocks and sleeps.

use verbsim_dropin::protocol::pace::{self, EPOCH, SECOND};

use super::prelude::*;
use crate::timers::Base;
use crate::tracee::ERESTARTNOHAND;

/// A `timespec`, or with a thousand nanoseconds to its unit, a `timeval`.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Time<const UNIT: u64>([i64; 2]);

pub(super) type Timespec = Time<1>;
pub(super) type Timeval = Time<1000>;

impl<const UNIT: u64> Time<UNIT> {
    pub fn new(nanos: u64) -> Self {
        Self([(nanos / SECOND) as i64, (nanos % SECOND / UNIT) as i64])
    }

    pub fn of(time: Duration) -> Self {
        Self::new(time.as_nanos() as u64)
    }

    pub fn nanos(self) -> Result<u64> {
        let [Ok(seconds), Ok(fraction)] = self.0.map(u64::try_from) else { return Err(INVALID) };
        let fraction =
            Some(fraction).filter(|fraction| *fraction < SECOND / UNIT).ok_or(INVALID)?;
        Ok(seconds.saturating_mul(SECOND).saturating_add(fraction * UNIT))
    }

    pub fn duration(self) -> Result<Duration> {
        self.nanos().map(Duration::from_nanos)
    }

    /// As a time of the run, on a clock that showed `origin` at its start.
    pub fn instant(self, origin: u64) -> Result<Instant> {
        self.nanos().map(|nanos| Instant::from_nanos(nanos.saturating_sub(origin)))
    }
}

/// What a clock counts. For a timer, a process's processor time stands in for a thread's.
pub(super) fn base_of(clock: i32) -> Result<Base> {
    match pace::origin(clock) {
        Some(origin) => Ok(Base::Elapsed { origin }),
        None if processor_clock(clock).is_some() => Ok(Base::Processor),
        None => Err(INVALID),
    }
}

/// Whether a clock of processor time is a thread's, and whose it is if not the caller's.
fn processor_clock(clock: i32) -> Option<(bool, i32)> {
    const PER_THREAD: i32 = 4;
    const DESCRIPTOR: i32 = 3;
    match clock {
        CLOCK_PROCESS_CPUTIME_ID => Some((false, 0)),
        CLOCK_THREAD_CPUTIME_ID => Some((true, 0)),
        ..0 if clock & 7 != DESCRIPTOR => Some((clock & PER_THREAD != 0, !(clock >> 3))),
        _ => None,
    }
}

pub(super) fn clock_gettime(thread: &Thread, [clock, into, ..]: Args) -> Outcome {
    let now = thread.read_clock();
    let nanos = match (pace::origin(clock as i32), processor_clock(clock as i32)) {
        (Some(origin), _) => origin + now,
        (None, Some((is_thread, id))) => {
            thread.account_processor_time();
            let own = (Rc::clone(&thread.process), Rc::clone(&thread.task));
            let (process, task) =
                if id == 0 { own } else { thread.run.processes.find(id).ok_or(INVALID)? };
            let used = if is_thread { task.processor_time() } else { process.group.times().own };
            used.as_nanos() as u64
        }
        (None, None) => return Err(INVALID),
    };
    thread.memory().write(into, &Timespec::new(nanos))?;
    DONE
}

pub(super) fn gettimeofday(thread: &Thread, [time, zone, ..]: Args) -> Outcome {
    thread.memory().write_optional(time, &Timeval::new(EPOCH + thread.read_clock()))?;
    thread.memory().write_optional(zone, &[0i32; 2])?;
    DONE
}

pub(super) fn time(thread: &Thread, [copy, ..]: Args) -> Outcome {
    let seconds = (EPOCH + thread.read_clock()) / SECOND;
    thread.memory().write_optional(copy, &seconds)?;
    Ok(Reply::Value(seconds as i64))
}

pub(super) fn sleep(thread: &Thread, args: Args) -> Outcome {
    let [clock, flags, time, left] = match thread.number() {
        SYS_nanosleep => [CLOCK_MONOTONIC as u64, 0, args[0], args[1]],
        _ => [args[0], args[1], args[2], args[3]],
    };
    let Base::Elapsed { origin } = base_of(clock as i32)? else {
        return Err(Abort::Errno(EOPNOTSUPP));
    };
    let (time, is_absolute): (Timespec, _) =
        (thread.memory().read(time)?, flags as i32 & TIMER_ABSTIME != 0);
    let deadline =
        if is_absolute { time.instant(origin)? } else { thread.time() + time.duration()? };
    if deadline <= thread.time() {
        return sched_yield(thread, args);
    }
    if thread.sleep(Pause::Outside("waits in a sleep".into()), deadline) != Wake::Signalled {
        return DONE;
    }
    if !is_absolute {
        thread.memory().write_optional(left, &Timespec::of(deadline - thread.time()))?;
    }
    Ok(Reply::Value(-ERESTARTNOHAND))
}

pub(super) fn sched_yield(thread: &Thread, _: Args) -> Outcome {
    if thread.pace.credit.get() == 0 {
        thread.sync_point(SyncPoint::Yield);
    }
    thread.note_empty_poll(0, || None);
    thread.yield_for(Duration::ZERO);
    DONE
}
