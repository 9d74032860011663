//! Sending signals, waiting for them, and keeping `SIGSEGV` for the agent.

use std::rc::Rc;

use bytemuck::{Pod, Zeroable};
use libc::*;
use verbsim_sim::guest::SyncPoint;
use verbsim_verbs::Instant;

use super::block::{self, Cause, Wait};
use super::clock::Timespec;
use super::{Args, DONE, INVALID, Outcome, label};
use crate::os::{agent, procfs};
use crate::process::Process;
use crate::signals::{Accepts, bit};
use crate::thread::{Reply, Thread};
use crate::tracee::Abort;

/// As the kernel has it.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Sigaction {
    pub handler: u64,
    pub flags: u64,
    restorer: u64,
    pub mask: u64,
}

impl Sigaction {
    /// That of the agent at this address.
    pub fn of_agent(start: u64) -> Self {
        const SA_RESTORER: c_int = 0x0400_0000;
        let flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER | SA_RESTART | SA_RESTORER;
        Self {
            handler: start + agent::HANDLER,
            flags: flags as u64,
            restorer: start + agent::RESTORER,
            mask: 0,
        }
    }
}

/// The processes that a call signals, and the thread if it names one.
#[allow(non_upper_case_globals)]
fn targets(thread: &Thread, args: Args) -> (Vec<Rc<Process>>, Option<Rc<Thread>>) {
    let run = &thread.run;
    let one = |id: u64| run.thread_called(id as c_int);
    let group_of =
        |process: &Process| procfs::status(process.task.pid).map(|status| status.own_group);
    let all = |is_meant: &dyn Fn(&Process) -> bool| {
        (run.processes().into_iter().filter(|process| is_meant(process)).collect(), None)
    };
    let target = match (thread.tracee.call().number, args[0] as c_int) {
        (SYS_tkill, _) => one(args[0]),
        (SYS_tgkill | SYS_rt_tgsigqueueinfo, _) => one(args[1]),
        (SYS_pidfd_send_signal, fd) => {
            // A process's folder in `/proc` serves too, and does not say whose it is.
            let pid = procfs::pidfd_target(thread.tid(), fd);
            return all(&|process| pid.is_none_or(|pid| pid == process.task.pid));
        }
        (_, -1) => return all(&|process| process.task.pid != thread.process.task.pid),
        (_, 0) => return all(&|process| group_of(process) == group_of(&thread.process)),
        (_, group @ ..0) => return all(&|process| group_of(process) == group.checked_neg()),
        // A process outlives its first thread.
        (_, id) => match one(args[0]) {
            Some(target) => return (vec![Rc::clone(&target.process)], None),
            None => return all(&|process| process.task.own_pid == id),
        },
    };
    (target.iter().map(|target| Rc::clone(&target.process)).collect(), target)
}

/// The kernel sends it. Whoever is to take it then runs before the sender goes on.
pub(super) fn send(thread: &Rc<Thread>, args: Args) -> Outcome {
    let (run, number) = (&thread.run, thread.tracee.call().number);
    let names_thread = number == SYS_tgkill || number == SYS_rt_tgsigqueueinfo;
    let signal = if names_thread { args[2] } else { args[1] } as c_int;
    if signal == 0 {
        thread.look(label(thread, args[0]), || None);
        return Ok(Reply::Resume);
    }
    thread.catch_up();
    thread.sync_point(SyncPoint::Signal);
    let (mut processes, target) = targets(thread, args);
    // The sender may not live to see its own turn.
    processes.sort_by_key(|process| Rc::ptr_eq(process, &thread.process));
    let (sent, mut any) = (thread.tracee.attempt(), false);
    for process in processes.iter().filter(|_| sent.is_err() || sent == Ok(0)) {
        if signal == SIGCONT {
            process.carry_on(run);
        }
        any |= process.route_signals(run, target.clone());
    }
    if thread.process.guest.has_ended() {
        return Ok(Reply::Ended);
    }
    sent?;
    thread.pace.progress();
    if any {
        thread.hand_over();
    }
    Ok(Reply::Resume)
}

/// Makes a call that may block with the mask at `address` in place, if that is not null.
pub(super) fn with_mask<T>(
    thread: &Thread,
    address: u64,
    call: impl FnOnce(Accepts) -> Result<T, Abort>,
) -> Result<T, Abort> {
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

#[allow(non_upper_case_globals)]
pub(super) fn wait(thread: &Rc<Thread>, [set, _, timeout, ..]: Args) -> Outcome {
    let (wait, memory) = (Wait::for_ever(&|| Ok(Cause::Signal)), thread.memory());
    thread.catch_up();
    match thread.tracee.call().number {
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

/// The program's action for `SIGSEGV` is only kept, for the agent to go on to.
pub(super) fn sigaction(thread: &Rc<Thread>, [signal, new_at, old_at, size, ..]: Args) -> Outcome {
    let (memory, kept) = (thread.memory(), &thread.process.fault_action);
    let new = memory.read_optional::<Sigaction>(new_at)?;
    if signal as c_int == SIGSEGV {
        if size != 8 {
            return Err(INVALID);
        }
        memory.write_optional(old_at, &kept.replace(new.unwrap_or(kept.get())))?;
        return DONE;
    }
    if let Some(Sigaction { mask, .. }) = new.filter(|new| new.mask & bit(SIGSEGV) != 0) {
        let at = new_at + std::mem::offset_of!(Sigaction, mask) as u64;
        sparing_fault(thread, at, mask, || thread.tracee.attempt())?;
    }
    Ok(Reply::Resume)
}

/// A trap while `SIGSEGV` is blocked would be fatal, so it never is.
pub(super) fn sigprocmask(thread: &Rc<Thread>, [how, new, old_at, size, ..]: Args) -> Outcome {
    let (tracee, memory) = (&thread.tracee, thread.memory());
    let set = memory.read_optional::<u64>(new)?.filter(|set| set & bit(SIGSEGV) != 0 && size == 8);
    // A signal that the thread has been chosen for comes first.
    let Some(set) = set.filter(|_| !thread.is_signalled()) else { return Ok(Reply::Resume) };
    tracee.hold()?;
    let old = tracee.signal_mask()?;
    tracee
        .set_signal_mask(if how as c_int == SIG_BLOCK { old | set } else { set } & !bit(SIGSEGV))?;
    memory.write_optional(old_at, &old)?;
    DONE
}
