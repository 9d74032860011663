//! `alarm`, `setitimer`, `timer_create` and timerfds.

use rustix::pipe::PipeFlags;
use verbsim_dropin::protocol::pace::SECOND;

use super::clock::{Time, base_of};
use super::prelude::*;
use crate::os::Notice;
use crate::timers::{Base, Effect, Schedule, Timer, TimerId};

/// An `itimerspec` or an `itimerval`: the interval, then the first expiry.
type Setting<const UNIT: u64> = [Time<UNIT>; 2];

/// The start of a `sigevent`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Event {
    value: u64,
    signal: i32,
    how: i32,
    tid: i32,
    padding: i32,
}

/// Gives a timer's interval and what is left of it, in nanoseconds. With a `new` pair, also sets it.
fn exchange(
    thread: &Thread,
    id: TimerId,
    new: Option<[u64; 2]>,
    is_absolute: bool,
) -> Result<[u64; 2]> {
    thread.catch_up();
    let process = &thread.process;
    let mut timers = process.group.timers();
    let timer = timers.get(id).ok_or(INVALID)?;
    let now = timer.base.read(process.group.clocks(thread.time()));
    // An armed timer never shows that nothing is left.
    let old =
        timer.schedule().map_or([0; 2], |it| [it.interval, it.first.saturating_sub(now).max(1000)]);
    let Some([interval, value]) = new else { return Ok(old) };
    let first = match timer.base {
        _ if !is_absolute => now.saturating_add(value),
        Base::Elapsed { origin } => value.saturating_sub(origin),
        Base::Processor => value,
    };
    if let Effect::Count(pipe) = &timer.effect {
        thread.run.overruns.reset(pipe);
    }
    timers.set(id, (value > 0).then_some(Schedule { first, interval }));
    process.timer_thread.unpark();
    Ok(old)
}

/// The same, with the settings in the thread's memory.
fn exchange_at<const UNIT: u64>(
    thread: &Thread,
    id: TimerId,
    [new, old]: [u64; 2],
    is_absolute: bool,
) -> Outcome {
    let new = thread.memory().read_optional::<Setting<UNIT>>(new)?;
    let nanos =
        |[interval, value]: Setting<UNIT>| Ok::<_, Abort>([interval.nanos()?, value.nanos()?]);
    let was = exchange(thread, id, new.map(nanos).transpose()?, is_absolute)?;
    thread.memory().write_optional(old, &was.map(Time::<UNIT>::new))?;
    DONE
}

/// One of `setitimer`'s three, which is made when it is first named.
fn interval_id(thread: &Thread, which: c_int) -> Result<TimerId> {
    let (base, signal) = match which {
        ITIMER_REAL => (Base::Elapsed { origin: 0 }, SIGALRM),
        ITIMER_VIRTUAL => (Base::Processor, SIGVTALRM),
        ITIMER_PROF => (Base::Processor, SIGPROF),
        _ => return Err(INVALID),
    };
    let (id, mut timers) = (TimerId::Interval(which), thread.process.group.timers());
    if timers.get(id).is_none() {
        timers.add(Timer::new(id, base, Effect::Signal(Notice { signal, value: 0, tid: None })));
    }
    Ok(id)
}

pub(super) fn alarm(thread: &Thread, [seconds, ..]: Args) -> Outcome {
    let new = [0, u64::from(seconds as u32) * SECOND];
    let [_, left] = exchange(thread, interval_id(thread, ITIMER_REAL)?, Some(new), false)?;
    let seconds = left.saturating_add(SECOND / 2) / SECOND;
    Ok(Reply::Value(seconds.max(left.min(1)) as i64))
}

pub(super) fn interval_timer(thread: &Thread, [which, first, second, ..]: Args) -> Outcome {
    let is_set = thread.number() == SYS_setitimer;
    let settings = if is_set { [first, second] } else { [0, first] };
    exchange_at::<1000>(thread, interval_id(thread, which as c_int)?, settings, false)
}

pub(super) fn timer_create(thread: &Thread, [clock, event, into, ..]: Args) -> Outcome {
    let (base, group) = (base_of(clock as i32)?, &thread.process.group);
    let id = group.timers().next_posix_id();
    let effect = match thread.memory().read_optional::<Event>(event)? {
        None => Effect::Signal(Notice { signal: SIGALRM, value: id as u64, tid: None }),
        Some(Event { how: SIGEV_NONE, .. }) => Effect::Nothing,
        Some(Event { signal: ..1 | 65.., .. }) => return Err(INVALID),
        Some(Event { value, signal, how: SIGEV_THREAD_ID, tid, .. }) => {
            let target =
                thread.run.processes.find(tid).filter(|it| Rc::ptr_eq(&it.0, &thread.process));
            Effect::Signal(Notice {
                signal,
                value,
                tid: Some(target.ok_or(INVALID)?.1.tracee.tid()),
            })
        }
        Some(Event { value, signal, how: SIGEV_SIGNAL | SIGEV_THREAD, .. }) => {
            Effect::Signal(Notice { signal, value, tid: None })
        }
        Some(_) => return Err(INVALID),
    };
    thread.memory().write(into, &id)?;
    group.timers().add(Timer::new(TimerId::Posix(id), base, effect));
    DONE
}

pub(super) fn timer_delete(thread: &Thread, [id, ..]: Args) -> Outcome {
    thread.catch_up();
    thread.process.group.timers().remove(TimerId::Posix(id as c_int)).ok_or(INVALID).and(DONE)
}

pub(super) fn timer_getoverrun(thread: &Thread, [id, ..]: Args) -> Outcome {
    let mut timers = thread.process.group.timers();
    let overrun = timers.get(TimerId::Posix(id as c_int)).ok_or(INVALID)?.overrun;
    Ok(Reply::Value(overrun.min(c_int::MAX as u64) as i64))
}

/// It is a pipe, into which the count of expiries is written.
pub(super) fn timerfd_create(thread: &Thread, [clock, flags, ..]: Args) -> Outcome {
    let (base, flags) = (base_of(clock as i32)?, flags as c_int);
    if base == Base::Processor || flags & !(TFD_CLOEXEC | TFD_NONBLOCK) != 0 {
        return Err(INVALID);
    }
    let pipe_flags = PipeFlags::from_bits_retain((flags | O_CLOEXEC) as u32);
    let (reader, writer) = rustix::pipe::pipe_with(pipe_flags).map_err(|_| Abort::Errno(ENFILE))?;
    let writer = std::fs::File::from(writer);
    let id = TimerId::Fd(writer.metadata().map_err(|_| Abort::Errno(ENFILE))?.ino());
    let fd = thread.tracee.give(reader.as_fd(), flags & TFD_CLOEXEC != 0)?;
    thread.process.group.timers().add(Timer::new(id, base, Effect::Count(Rc::new(writer))));
    Ok(Reply::Value(fd))
}

/// The timer that a call's first argument names. A timerfd passes to the process that uses it.
fn named(thread: &Thread, handle: u64) -> Result<TimerId> {
    if matches!(thread.number(), SYS_timer_gettime | SYS_timer_settime) {
        return Ok(TimerId::Posix(handle as c_int));
    }
    let file = thread.descriptor(handle).map_err(|_| Abort::Errno(EBADF))?;
    let (id, group) = (TimerId::Fd(file.ino()), &thread.process.group);
    if group.timers().get(id).is_none() {
        let timer = thread.run.processes.all().iter().find_map(|it| it.group.timers().remove(id));
        group.timers().add(timer.ok_or(INVALID)?);
        thread.process.timer_thread.unpark();
    }
    Ok(id)
}

pub(super) fn get_time(thread: &Thread, [handle, old, ..]: Args) -> Outcome {
    exchange_at::<1>(thread, named(thread, handle)?, [0, old], false)
}

pub(super) fn set_time(thread: &Thread, [handle, flags, new, old, ..]: Args) -> Outcome {
    let is_absolute = flags as c_int & TIMER_ABSTIME != 0;
    exchange_at::<1>(thread, named(thread, handle)?, [new, old], is_absolute)
}
