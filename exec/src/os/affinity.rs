//! Chooses processors for the work of a start, which the kernel places badly: it wakes an idle one for
//! each process of a chain that runs in turn, and leaves a new thread queued behind its parent.

use std::os::unix::thread::JoinHandleExt;

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use super::Pid;

/// Keeps this thread, and the processes that it starts, on its processor until it is dropped.
pub(crate) struct Pinned(Option<CpuSet>);

impl Pinned {
    pub fn new() -> Self {
        let mut here = CpuSet::new();
        let before = sched_getaffinity(None).ok().inspect(|_| here.set(sched_getcpu()));
        Self(before.filter(|_| sched_setaffinity(None, &here).is_ok()))
    }

    /// Gives such a process, or with 0 this thread, the processors that this thread had before.
    pub fn release(&self, pid: Pid) -> rustix::io::Result<()> {
        self.0.map_or(Ok(()), |all| sched_setaffinity(rustix::process::Pid::from_raw(pid), &all))
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let _ = self.release(0);
    }
}

/// Starts a thread on another processor than this one, if there is any. It may fail to start at all.
pub(crate) fn spawn_elsewhere(work: fn()) {
    // It must outlast this call: glibc would move the caller in place of a thread that has ended.
    let (_keeps_it, kept) = std::sync::mpsc::channel::<()>();
    let work = move || (work(), kept.recv());
    let Ok(thread) = std::thread::Builder::new().spawn(work) else { return };
    let Ok(mut others) = sched_getaffinity(None) else { return };
    others.unset(sched_getcpu());
    let (size, set) = (size_of::<CpuSet>(), (&raw const others).cast());
    // SAFETY: the thread has not ended, and the set is the kernel's, of that size.
    unsafe { libc::pthread_setaffinity_np(thread.as_pthread_t(), size, set) };
}
