//! Brief use of ptrace, for what a seccomp notification cannot do: stop a thread, and reach its
//! registers. Only the OS thread that seized a thread may act on it.

use std::ffi::{c_int, c_uint};
use std::io;

use rustix::process::{self, WaitOptions};

use super::Pid;

pub(crate) type Registers = libc::user_regs_struct;
/// The x87 and SSE state.
pub(crate) type Vectors = [u64; 64];

/// Why a traced thread has stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    /// On its way back to its program, because it was interrupted or is new.
    Interrupted,
    /// With the rest of its process, for a signal such as `SIGSTOP`.
    Group,
    /// It is about to take this signal.
    Signal(c_int),
    /// At the start or the end of a system call.
    Syscall,
    /// It has started a thread or a process.
    Cloned,
    /// It has become another program, and taken its process's id.
    Executed,
    Ended,
}

/// How far a stopped thread is to run.
#[derive(Debug, Clone, Copy)]
#[repr(u32)]
pub(crate) enum Until {
    Event = libc::PTRACE_CONT,
    Syscall = libc::PTRACE_SYSCALL,
    Step = libc::PTRACE_SINGLESTEP,
    /// For good: it is no longer traced.
    Detached = libc::PTRACE_DETACH,
}

/// Makes a request that follows neither argument.
fn plain(request: c_uint, tid: Pid, address: u64, data: u64) -> io::Result<()> {
    // SAFETY: the request touches no memory of this process.
    super::check(unsafe { libc::ptrace(request, tid, address, data) } as c_int).map(drop)
}

/// Makes a request that reads or writes the value that `data` points to.
fn with<T>(request: c_uint, tid: Pid, address: usize, mut data: T) -> io::Result<T> {
    // SAFETY: each caller gives the type that its request takes.
    super::check(unsafe { libc::ptrace(request, tid, address, &raw mut data) } as c_int)?;
    Ok(data)
}

/// Starts tracing a thread, which does not stop it.
pub(crate) fn seize(tid: Pid) -> io::Result<()> {
    let births = libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK;
    let options = births | libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACESYSGOOD;
    plain(libc::PTRACE_SEIZE, tid, 0, options as u64)
}

/// Has it stop before it next runs its own code. Until then, to the kernel a signal is pending.
pub(crate) fn interrupt(tid: Pid) -> io::Result<()> {
    plain(libc::PTRACE_INTERRUPT, tid, 0, 0)
}

pub(crate) fn resume(tid: Pid, until: Until, signal: c_int) -> io::Result<()> {
    plain(until as c_uint, tid, 0, signal as u64)
}

pub(crate) fn registers(tid: Pid) -> io::Result<Registers> {
    // SAFETY: it is all integers.
    with(libc::PTRACE_GETREGS, tid, 0, unsafe { std::mem::zeroed() })
}

pub(crate) fn set_registers(tid: Pid, registers: &Registers) -> io::Result<()> {
    with(libc::PTRACE_SETREGS, tid, 0, *registers).map(drop)
}

pub(crate) fn vectors(tid: Pid) -> io::Result<Vectors> {
    with(libc::PTRACE_GETFPREGS, tid, 0, [0; 64])
}

pub(crate) fn set_vectors(tid: Pid, vectors: &Vectors) -> io::Result<()> {
    with(libc::PTRACE_SETFPREGS, tid, 0, *vectors).map(drop)
}

/// One of the sets of registers that `PTRACE_GETREGSET` knows, cut to `most` bytes.
pub(crate) fn register_set(tid: Pid, kind: usize, most: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0u8; most.min(64 << 10)];
    let room = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    let len = with(libc::PTRACE_GETREGSET, tid, kind, room)?.iov_len;
    bytes.truncate(len);
    Ok(bytes)
}

pub(crate) fn signal_mask(tid: Pid) -> io::Result<u64> {
    with(libc::PTRACE_GETSIGMASK, tid, 8, 0)
}

pub(crate) fn set_signal_mask(tid: Pid, mask: u64) -> io::Result<()> {
    with(libc::PTRACE_SETSIGMASK, tid, 8, mask).map(drop)
}

/// The id of the child, after [`Stop::Cloned`].
pub(crate) fn child(tid: Pid) -> io::Result<Pid> {
    with(libc::PTRACE_GETEVENTMSG, tid, 0, 0u64).map(|id| id as Pid)
}

/// Writes a word, even of code.
pub(crate) fn poke(tid: Pid, address: u64, word: u64) -> io::Result<()> {
    plain(libc::PTRACE_POKETEXT, tid, address, word)
}

/// The next report from a thread that this one traces, or from any. Ordinary children are left alone.
fn report(from: Option<Pid>, options: WaitOptions) -> Option<(Pid, Stop)> {
    let options =
        options | WaitOptions::from_bits_retain((libc::__WCLONE | libc::__WNOTHREAD) as u32);
    let wait = || match from.and_then(process::Pid::from_raw) {
        None => process::wait(options),
        tid => process::waitpid(tid, options),
    };
    let (tid, status) = rustix::io::retry_on_intr(wait).ok()??;
    let (tid, status) = (tid.as_raw_pid(), status.as_raw());
    let stop = match (status >> 16, libc::WSTOPSIG(status)) {
        _ if !libc::WIFSTOPPED(status) => Stop::Ended,
        (0, signal) if signal & 0x80 != 0 => Stop::Syscall,
        (0, signal) => Stop::Signal(signal),
        (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Interrupted,
        (libc::PTRACE_EVENT_STOP, _) => Stop::Group,
        (libc::PTRACE_EVENT_EXEC, _) => Stop::Executed,
        _ => Stop::Cloned,
    };
    Some((tid, stop))
}

/// Waits for a traced thread to stop or end. A process's end, and its `exec`, wait until its other
/// traced threads are reaped. So if it `may_end_others`, that is done meanwhile, at a cost that grows
/// with their number.
pub(crate) fn wait(tid: Pid, may_end_others: bool) -> Stop {
    loop {
        match report((!may_end_others).then_some(tid), WaitOptions::empty()) {
            Some((from, stop)) if from == tid || stop == Stop::Executed => return stop,
            Some(_) => {}
            None => return Stop::Ended,
        }
    }
}

/// Whether a traced thread has stopped or ended. Others that have ended are reaped.
pub(crate) fn poll(tid: Pid) -> Option<Stop> {
    std::iter::from_fn(|| report(None, WaitOptions::NOHANG)).find(|it| it.0 == tid).map(|it| it.1)
}

/// Reaps the traced threads that have ended. It takes the kernel's list of tasks, so a process that
/// was seen to have ended before this has signalled its parent after it.
pub(crate) fn reap() {
    while report(None, WaitOptions::NOHANG).is_some() {}
}
