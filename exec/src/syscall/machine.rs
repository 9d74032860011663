//! What a machine would tell of itself and of a program's use of it, in a form that the seed fixes.

use verbsim_dropin::protocol::pace::{EPOCH, SECOND, UPTIME};

use super::clock::Timeval;
use super::prelude::*;
use super::transfer;

/// The unit of `times` and of `/proc`.
pub(super) const TICK: u64 = SECOND / 100;

pub(super) fn getrandom(thread: &Thread, [into, len, flags, ..]: Args) -> Outcome {
    if flags as c_uint & !(GRND_NONBLOCK | GRND_RANDOM | GRND_INSECURE) != 0 {
        return Err(INVALID);
    }
    transfer::fill(thread, &[[into, len]], true)
}

/// The processor that a thread seems to run on: the first that it may.
pub(super) fn processor(thread: &Thread) -> u32 {
    let allowed = rustix::thread::sched_getaffinity(rustix::process::Pid::from_raw(thread.tid()));
    let first = allowed
        .ok()
        .and_then(|set| (0..rustix::thread::CpuSet::MAX_CPU).find(|cpu| set.is_set(*cpu)));
    first.unwrap_or(0) as u32
}

pub(super) fn getcpu(thread: &Thread, [cpu, node, ..]: Args) -> Outcome {
    thread.memory().write_optional(cpu, &processor(thread))?;
    thread.memory().write_optional(node, &0u32)?;
    DONE
}

/// A `rusage` with this much user time, and nothing else.
pub(super) fn usage(time: Duration) -> [Timeval; 9] {
    std::array::from_fn(|index| if index == 0 { Timeval::of(time) } else { Timeval::default() })
}

pub(super) fn getrusage(thread: &Thread, [who, into, ..]: Args) -> Outcome {
    thread.read_clock();
    thread.account_processor_time();
    let used = match who as c_int {
        RUSAGE_SELF => thread.process.group.times().own,
        RUSAGE_CHILDREN => thread.process.group.times().children,
        RUSAGE_THREAD => thread.task.processor_time(),
        _ => return Err(INVALID),
    };
    thread.memory().write(into, &usage(used))?;
    DONE
}

pub(super) fn times(thread: &Thread, [into, ..]: Args) -> Outcome {
    let now = thread.read_clock();
    thread.account_processor_time();
    let times = thread.process.group.times();
    thread.memory().write_optional(into, &[ticks(times.own), 0, ticks(times.children), 0])?;
    Ok(Reply::Value(((UPTIME + now) / TICK) as i64))
}

pub(super) fn ticks(time: Duration) -> u64 {
    time.as_nanos() as u64 / TICK
}

/// The machine is idle, and all its memory is free.
pub(super) fn sysinfo(thread: &Thread, [into, ..]: Args) -> Outcome {
    let (real, uptime) = (rustix::system::sysinfo(), (UPTIME + thread.read_clock()) / SECOND);
    let (memory, swap, unit) = (real.totalram, real.totalswap, u64::from(real.mem_unit));
    let info = [uptime, 0, 0, 0, memory, memory, 0, 0, swap, swap, 1, 0, 0, unit];
    thread.memory().write(into, &info)?;
    DONE
}

pub(super) fn io_setup(thread: &Thread, _: Args) -> Outcome {
    thread.cannot_replay("uses the kernel's asynchronous I/O, which takes real time");
    thread.process.memory.forbid_moves(&thread.tracee)?;
    RESUME
}

/// `adjtimex` and `clock_adjtime` also tell the time.
pub(super) fn adjtimex(thread: &Thread, [a, b, ..]: Args) -> Outcome {
    const TIME: u64 = std::mem::offset_of!(timex, time) as u64;
    let at = if thread.number() == SYS_adjtimex { a } else { b };
    if thread.memory().read::<u32>(at)? != 0 {
        return Err(Abort::Errno(EPERM));
    }
    thread.memory().write_bytes(at, &[0; size_of::<timex>()])?;
    thread.memory().write(at + TIME, &Timeval::new(EPOCH + thread.read_clock()))?;
    DONE
}
