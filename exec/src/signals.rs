//! Acts on signals that have been sent. The kernel keeps and delivers them; this finds the thread
//! that must run to take each, or else the death or the stop that it causes.

use std::ffi::c_int;
use std::rc::Rc;

use crate::os::procfs::{self, Status};
use crate::os::ptrace::{Stop, Until};
use crate::process::Process;
use crate::run::Run;
use crate::thread::Thread;
use crate::tracee::Abort;

pub(crate) const fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// What these do unless they are caught.
const HARMLESS: u64 =
    bit(libc::SIGCHLD) | bit(libc::SIGCONT) | bit(libc::SIGURG) | bit(libc::SIGWINCH);
const STOPPING: u64 =
    bit(libc::SIGSTOP) | bit(libc::SIGTSTP) | bit(libc::SIGTTIN) | bit(libc::SIGTTOU);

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
    fn blocked(self, status: &Status) -> u64 {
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
}

impl Process {
    /// Acts on its pending signals, or only on those of one thread, and says whether anything came
    /// of that. It never gives way.
    pub fn route_signals(&self, run: &Rc<Run>, only: Option<Rc<Thread>>) -> bool {
        if self.guest.has_ended() || !run.is_virtual() {
            return false;
        }
        let (mut unclaimed, mut any) = (None, false);
        let others = only.is_none().then(|| self.threads()).into_iter().flatten();
        for thread in only.into_iter().chain(others) {
            thread.tracee.absorb_signal();
            let is_spared =
                |it: &Status| it.pending & bit(libc::SIGKILL) == 0 && !thread.tracee.is_dying();
            let Some(status) = procfs::status(thread.tid()).filter(is_spared) else {
                self.bury(run);
                return true;
            };
            let shared = unclaimed.get_or_insert(status.shared_pending);
            let (taken, stops) = thread.accepts.get().sort(status.pending | *shared, &status);
            // One that is ignored stays pending only because a thread is held.
            *shared &= !taken & thread.accepts.get().blocked(&status);
            if stops != 0 && !self.is_stopped.get() && self.stop(run, &thread).is_err() {
                self.kill(run);
                return true;
            }
            if taken & !stops != 0 {
                thread.interrupt();
            }
            any |= taken != 0;
            if (status.pending & !taken) | *shared != 0 {
                // A thread that is parked in the library holds signals off until it next runs.
                self.space.pollers.for_each(|poller| poller.unpark());
            }
            if *shared == 0 {
                break;
            }
        }
        any
    }

    /// Has `taker` take the signal that stops the process. No thread runs its own code meanwhile.
    fn stop(&self, run: &Rc<Run>, taker: &Thread) -> Result<(), Abort> {
        self.threads().try_for_each(|thread| thread.tracee.hold().map(drop))?;
        let mask = taker.tracee.signal_mask()?;
        taker.tracee.set_signal_mask(!STOPPING)?;
        taker.tracee.run_to(Until::Event)?;
        let stop = taker.tracee.run_to_exit_from_kernel()?;
        taker.tracee.set_signal_mask(mask)?;
        // The kernel ignores a terminal's stop for a group that has no shell.
        if stop == Stop::Group { self.complete_stop(run, taker) } else { Ok(()) }
    }

    /// Has its other threads join the stop that `taker` has begun.
    pub fn complete_stop(&self, run: &Rc<Run>, taker: &Thread) -> Result<(), Abort> {
        let may_join =
            |it: &Rc<Thread>| it.ordinal != taker.ordinal && it.accepts.get() != Accepts::Nothing;
        for thread in self.threads().filter(may_join) {
            thread.tracee.hold()?;
            thread.tracee.run_to_exit_from_kernel()?;
        }
        self.is_stopped.set(true);
        run.starting.borrow_mut().remove(&self.rank);
        self.tell_parent(run);
        Ok(())
    }

    /// For when it has been sent `SIGCONT`.
    pub fn carry_on(&self, run: &Rc<Run>) {
        if self.is_stopped.take() {
            self.threads().for_each(|thread| thread.unpark());
            self.tell_parent(run);
        }
    }
}
