//! Calls that take pages from their addresses, and the limit on pinning them.

use super::prelude::*;
use super::{block, fault};
use crate::process::Memlock;
use crate::signals::Accepts;

pub(super) fn map(thread: &Thread, args: Args) -> Outcome {
    let is_code = args[2] == (PROT_READ | PROT_EXEC) as u64;
    match thread.process.memory.foresee(&thread.tracee.call()) {
        None if is_code => fault::map_code(thread, args),
        _ => change(thread, args),
    }
}

pub(super) fn change(thread: &Thread, [first, ..]: Args) -> Outcome {
    let (call, memory) = (thread.tracee.call(), &thread.process.memory);
    let Some(change) = memory.foresee(&call) else { return RESUME };
    let lost = memory.prepare(&change, thread.run.machine.now());
    // A debugger may have the thread on the real clock, and there its arguments must tell.
    let result = if thread.run.is_virtual() { thread.tracee.attempt()? } else { 0 };
    let took_effect = match call.number {
        SYS_brk => result as u64 == first,
        // It skips what is not mapped, and says so.
        SYS_madvise => result == 0 || result == -i64::from(ENOMEM),
        _ => result >= 0,
    };
    if took_effect {
        memory.follow(&change, &lost, result as u64);
        await_monitors(thread);
    }
    RESUME
}

/// As in the kernel, the call ends only once its events have been read, whatever signals come.
fn await_monitors(thread: &Thread) {
    let _accepting = thread.task.accept(Accepts::Nothing);
    let has_unread = || thread.process.memory.monitors().iter().any(|it| it.has_unread());
    while has_unread() {
        thread.run.notice_own_changes();
        let why = Pause::Outside("waits for its event to be read from a userfaultfd".into());
        if block::sleep_unwatched(thread, why.clone(), Instant::MAX) == Wake::Signalled {
            let _joined = thread.run.scheduler.unwatched.join(&thread.task.waker);
            thread.process.guest.pause(why, Instant::MAX);
        }
    }
    thread.after_pause();
}

/// `RLIMIT_MEMLOCK` is the run's own, since a user cannot raise the real one. No program has the
/// privilege to pass it.
pub(super) fn limit(thread: &Thread, args: Args) -> Outcome {
    let (pid, new, old) = match thread.number() {
        SYS_getrlimit | SYS_setrlimit if args[1] == 0 => return Err(Abort::Errno(EFAULT)),
        SYS_getrlimit => (0, 0, args[1]),
        SYS_setrlimit => (0, args[1], 0),
        _ => (args[0] as pid_t, args[2], args[3]),
    };
    let process = match thread.run.processes.find(pid) {
        _ if pid == 0 => Rc::clone(&thread.process),
        Some((process, _)) => process,
        None => return RESUME,
    };
    let before = process.memlock();
    match thread.memory().read_optional::<Memlock>(new)? {
        Some(new) if new.soft > new.hard => return Err(INVALID),
        Some(new) if new.hard > before.hard => return Err(Abort::Errno(EPERM)),
        Some(new) => process.set_memlock(new),
        None => {}
    }
    thread.memory().write_optional(old, &before)?;
    DONE
}
