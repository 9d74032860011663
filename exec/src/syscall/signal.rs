//! Sending signals, waiting for them, and keeping `SIGSEGV` for the agent.

use super::block::{self, Cause, Wait};
use super::clock::Timespec;
use super::prelude::*;
use crate::process::Process;
use crate::signals::{Accepts, Sigaction, bit, crash_name};
use crate::stack::Trace;
use crate::task::Task;

/// The processes that a call signals, and the thread if it names one.
fn targets(thread: &Thread, args: Args) -> (Vec<Rc<Process>>, Option<Rc<Task>>) {
    let run = &thread.run;
    let one = |id: u64| run.processes.find(id as c_int);
    let group_of =
        |process: &Process| procfs::status(process.group.pid).map(|status| status.own_group);
    let all = |is_meant: &dyn Fn(&Process) -> bool| {
        (run.processes.all().into_iter().filter(|process| is_meant(process)).collect(), None)
    };
    let target = match (thread.number(), args[0] as c_int) {
        (SYS_tkill, _) => one(args[0]),
        (SYS_tgkill | SYS_rt_tgsigqueueinfo, _) => one(args[1]),
        (SYS_pidfd_send_signal, fd) => {
            // A process's folder in `/proc` serves too, and does not say whose it is.
            let pid = procfs::pidfd_target(thread.tid(), fd);
            return all(&|process| pid.is_none_or(|pid| pid == process.group.pid));
        }
        (_, -1) => return all(&|process| process.group.pid != thread.process.group.pid),
        (_, 0) => return all(&|process| group_of(process) == group_of(&thread.process)),
        (_, group @ ..0) => return all(&|process| group_of(process) == group.checked_neg()),
        // A process outlives its first thread.
        (_, id) => match one(args[0]) {
            Some((process, _)) => return (vec![process], None),
            None => return all(&|process| process.group.own_pid == id),
        },
    };
    let (process, task) = target.unzip();
    (Vec::from_iter(process), task)
}

/// Whether it is a signal that a bug brings, and that the thread does nothing about.
pub(crate) fn is_crash(thread: &Thread, signal: c_int) -> bool {
    let spared = |status: procfs::Status| status.caught | status.ignored | status.blocked;
    crash_name(signal).is_some()
        && procfs::status(thread.tid()).is_some_and(|status| spared(status) & bit(signal) == 0)
}

/// The kernel sends it. Whoever is to take it then runs before the sender goes on.
pub(super) fn send(thread: &Thread, args: Args) -> Outcome {
    let (run, number) = (&thread.run, thread.number());
    let names_thread = number == SYS_tgkill || number == SYS_rt_tgsigqueueinfo;
    let signal = if names_thread { args[2] } else { args[1] } as c_int;
    if signal == 0 {
        thread.note_poll(args[0]);
        return RESUME;
    }
    thread.catch_up();
    thread.sync_point(SyncPoint::Signal);
    let (mut processes, target) = targets(thread, args);
    // The sender may not live to see its own turn.
    processes.sort_by_key(|process| Rc::ptr_eq(process, &thread.process));
    if (1..=64).contains(&signal) {
        processes.iter().for_each(|process| process.group.note_sent(bit(signal)));
    }
    let (sent, mut any) = (thread.tracee.attempt(), false);
    let is_own = processes.last().is_some_and(|it| Rc::ptr_eq(it, &thread.process));
    if is_own && sent == Ok(0) && is_crash(thread, signal) {
        let trace = Trace::take(&thread.process, &thread.tracee);
        trace.into_iter().for_each(|trace| run.note_crash(&thread.process, signal, trace));
    }
    for process in processes.iter().filter(|_| sent.is_err() || sent == Ok(0)) {
        if signal == SIGCONT {
            run.continue_process(process);
        }
        any |= run.route_signals(process, target.clone());
    }
    if thread.process.guest.has_ended() {
        return Ok(Reply::Ended);
    }
    sent?;
    thread.pace.progress();
    if any {
        thread.hand_over();
    }
    RESUME
}

/// Makes a call that may block with the mask at `address` in place, if that is not null.
pub(super) fn with_mask<T>(
    thread: &Thread,
    address: u64,
    call: impl FnOnce(Accepts) -> Result<T>,
) -> Result<T> {
    let Some(mask) = thread.memory().read_optional::<u64>(address)? else {
        return call(Accepts::Unblocked);
    };
    sparing_fault(thread, address, mask, || call(Accepts::Mask(mask & !bit(SIGSEGV))))
}

/// Makes a call with `SIGSEGV` taken out of the `set` that it reads at `address`.
fn sparing_fault<T>(thread: &Thread, address: u64, set: u64, call: impl FnOnce() -> T) -> T {
    let (memory, spared) = (thread.memory(), set & !bit(SIGSEGV));
    if spared == set || memory.write(address, &spared).is_err() {
        return call();
    }
    let result = call();
    // The call may have put its answer there.
    if memory.read(address).is_ok_and(|now: u64| now == spared) {
        let _ = memory.write(address, &set);
    }
    result
}

pub(super) fn wait(thread: &Thread, [set, _, timeout, ..]: Args) -> Outcome {
    let (wait, memory) = (Wait::for_ever(&|| Ok(Cause::Signal)), thread.memory());
    thread.catch_up();
    match thread.number() {
        SYS_pause => block::call(thread, &wait),
        SYS_rt_sigsuspend => {
            with_mask(thread, set, |accepts| block::call(thread, &Wait { accepts, ..wait }))
        }
        _ => {
            let timeout =
                memory.read_optional::<Timespec>(timeout)?.map(Timespec::duration).transpose()?;
            let deadline = timeout.map_or(Instant::MAX, |timeout| thread.time() + timeout);
            let (accepts, on_timeout) =
                (Accepts::Also(memory.read(set)?), Some(-i64::from(EAGAIN)));
            block::call(thread, &Wait { deadline, accepts, on_timeout, ..wait })
        }
    }
    .map(|_| Reply::Resume)
}

pub(super) fn signalfd(thread: &Thread, _: Args) -> Outcome {
    thread.run.scheduler.note_signalfd();
    RESUME
}

/// The program's action for `SIGSEGV` is only kept, for the agent to go on to.
pub(super) fn sigaction(thread: &Thread, [signal, new_at, old_at, size, ..]: Args) -> Outcome {
    let memory = thread.memory();
    let new = memory.read_optional::<Sigaction>(new_at)?;
    if signal as c_int == SIGSEGV {
        if size != 8 {
            return Err(INVALID);
        }
        memory.write_optional(old_at, &thread.process.exchange_fault_action(new))?;
        return DONE;
    }
    if let Some(Sigaction { mask, .. }) = new.filter(|new| new.mask & bit(SIGSEGV) != 0) {
        let at = new_at + std::mem::offset_of!(Sigaction, mask) as u64;
        sparing_fault(thread, at, mask, || thread.tracee.attempt())?;
    }
    RESUME
}

/// A trap while `SIGSEGV` is blocked would be fatal, so it never is.
pub(super) fn sigprocmask(thread: &Thread, [how, new, old_at, size, ..]: Args) -> Outcome {
    let (tracee, memory) = (&thread.tracee, thread.memory());
    let set = memory.read_optional::<u64>(new)?.filter(|set| set & bit(SIGSEGV) != 0 && size == 8);
    // A signal that the thread has been chosen for comes first.
    let Some(set) = set.filter(|_| !thread.is_signalled()) else { return RESUME };
    tracee.hold()?;
    let old = tracee.signal_mask()?;
    let mask = if how as c_int == SIG_BLOCK { old | set } else { set };
    tracee.set_signal_mask(mask & !bit(SIGSEGV))?;
    memory.write_optional(old_at, &old)?;
    DONE
}
