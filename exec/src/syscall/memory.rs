//! Calls that take pages from their addresses, and the limit on pinning them.

use super::prelude::*;
use super::{block, fault};
use crate::pins::Cut;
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
    let Some(mut change) = memory.foresee(&call) else { return RESUME };
    memory.secure(&change, thread.run.is_virtual().then_some(&thread.tracee))?;
    let copies = memory.prepare(&change, thread.run.machine.now());
    // A debugger may have the thread on the real clock, and there its arguments must tell.
    let result = if thread.run.is_virtual() { thread.tracee.attempt()? } else { 0 };
    let took_effect = match call.number {
        SYS_brk => result as u64 == first,
        // It skips what is not mapped, and says so.
        SYS_madvise => result == 0 || result == -i64::from(ENOMEM),
        // It may have protected a part before it failed.
        SYS_mprotect | SYS_pkey_mprotect => true,
        SYS_process_madvise => {
            change.stop_after(result.max(0) as u64);
            true
        }
        _ => result >= 0,
    };
    if took_effect {
        copies.blame(thread.run.is_virtual().then(|| thread.process.guest.note_call()).flatten());
        memory.follow(&change, copies, result as u64);
        await_monitors(thread);
    }
    RESUME
}

/// Copies the pinned pages that the thread's call would cut out of a file, if there are any.
pub(super) fn prepare_cut(thread: &Thread, file: impl FnOnce() -> Option<Metadata>) -> Option<Cut> {
    let (number, [_, b, c, d, ..]) = (thread.number(), thread.tracee.call().args);
    let has = |flags: u64, flag: c_int| flags as c_int & flag != 0;
    let truncates = |flags| has(flags, O_TRUNC) && !has(flags, O_PATH);
    let (call, bytes) = match number {
        SYS_truncate => ("truncate", b..u64::MAX),
        SYS_ftruncate => ("ftruncate", b..u64::MAX),
        SYS_fallocate if has(b, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE) => {
            ("fallocate", c..c.checked_add(d)?)
        }
        SYS_fallocate if has(b, FALLOC_FL_COLLAPSE_RANGE | FALLOC_FL_INSERT_RANGE) => {
            ("fallocate", c..u64::MAX)
        }
        SYS_creat => ("creat", 0..u64::MAX),
        SYS_open if truncates(b) => ("open", 0..u64::MAX),
        SYS_openat if truncates(c) => ("open", 0..u64::MAX),
        _ => return None,
    };
    thread.process.memory.prepare_cut(file, bytes, (call, thread.run.machine.now()))
}

/// Makes a call that may cut pinned pages out of a file, if it does.
pub(super) fn cut(thread: &Thread, file: Option<Metadata>) -> Result<()> {
    if let Some(cut) = prepare_cut(thread, || file)
        && let Some(0..) = thread.tracee.attempt_quick()?
    {
        thread.process.memory.follow_cut(cut);
    }
    Ok(())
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
