//! Sets of signals, their actions, and which of them end a wait.

use std::ffi::c_int;

use bytemuck::{Pod, Zeroable};
use libc::{SA_NODEFER, SA_ONSTACK, SA_RESTART, SA_SIGINFO};

use crate::os::agent;
use crate::os::procfs::Status;

pub(crate) const fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// What these do unless they are caught.
const HARMLESS: u64 =
    bit(libc::SIGCHLD) | bit(libc::SIGCONT) | bit(libc::SIGURG) | bit(libc::SIGWINCH);
pub(crate) const STOPPING: u64 =
    bit(libc::SIGSTOP) | bit(libc::SIGTSTP) | bit(libc::SIGTTIN) | bit(libc::SIGTTOU);

/// These kill only once a thread has taken them, since it may dump core.
const DUMPING: u64 = bit(libc::SIGQUIT)
    | bit(libc::SIGILL)
    | bit(libc::SIGTRAP)
    | bit(libc::SIGABRT)
    | bit(libc::SIGBUS)
    | bit(libc::SIGFPE)
    | bit(libc::SIGSEGV)
    | bit(libc::SIGXCPU)
    | bit(libc::SIGXFSZ)
    | bit(libc::SIGSYS);

/// Those of a set that would have killed a process as they were sent, had its thread not been traced.
pub(crate) fn deadly(signals: u64, status: &Status) -> u64 {
    signals & !(status.blocked | status.ignored | status.caught | HARMLESS | STOPPING | DUMPING)
}

/// Which signals end a thread's wait.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Accepts {
    /// Those that its mask lets through.
    #[default]
    Unblocked,
    /// Those that this mask does, which its call puts in the place of its own.
    Mask(u64),
    /// These too, which its call would take for itself.
    Also(u64),
    /// None: it waits in `vfork`.
    Nothing,
}

impl Accepts {
    pub fn blocked(self, status: &Status) -> u64 {
        match self {
            Self::Unblocked | Self::Also(_) => status.blocked,
            Self::Mask(mask) => mask & !bit(libc::SIGSTOP),
            Self::Nothing => u64::MAX,
        }
    }

    /// Which of the `pending` signals make the thread act, and which of those stop its process.
    pub fn sort(self, pending: u64, status: &Status) -> (u64, u64) {
        let awaited = if let Self::Also(set) = self { set & !bit(libc::SIGSTOP) } else { 0 };
        let blocked = self.blocked(status);
        let delivered = pending & !blocked & !status.ignored & !(HARMLESS & !status.caught);
        (delivered | pending & awaited, delivered & STOPPING & !status.caught & !awaited)
    }

    /// Whether any signal that is pending makes the thread act.
    pub fn takes_any(self, status: &Status) -> bool {
        self.sort(status.pending | status.shared_pending, status).0 != 0
    }
}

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

/// The name of a signal that no orderly end gives.
pub(crate) fn crash_name(signal: std::ffi::c_int) -> Option<&'static str> {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};
    Some(match signal {
        SIGSEGV => "SIGSEGV",
        SIGABRT => "SIGABRT",
        SIGBUS => "SIGBUS",
        SIGFPE => "SIGFPE",
        SIGILL => "SIGILL",
        SIGTRAP => "SIGTRAP",
        _ => return None,
    })
}
