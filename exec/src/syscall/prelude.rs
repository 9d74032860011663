//! What every handler of a call is written with.

pub use std::fs::Metadata;
pub use std::os::fd::AsFd;
pub use std::os::unix::fs::{FileTypeExt, MetadataExt};
pub use std::rc::Rc;
pub use std::time::Duration;

pub use bytemuck::{Pod, Zeroable};
pub use libc::*;
pub use verbsim_sim::guest::{Pause, SyncPoint};
pub use verbsim_verbs::Instant;

pub(crate) use crate::os::{self, procfs};
pub(crate) use crate::thread::Thread;
pub(crate) use crate::tracee::{Abort, Result};
pub(crate) use crate::wait::Wake;

/// How a call ends.
pub(crate) enum Reply {
    /// With this result.
    Value(i64),
    /// As the kernel has it: the thread makes the call, or has made it.
    Resume,
    /// With the answer to the last request in its mailbox.
    Answer(verbsim_verbs::Result<()>),
    /// It starts a thread or a process, or else a program, which the caller is to take into the run.
    Clone,
    Exec,
    /// It does not: the thread is no more.
    Ended,
}

pub(crate) type Args = [u64; 6];
pub(crate) type Outcome = Result<Reply>;

pub(crate) const DONE: Outcome = Ok(Reply::Value(0));
pub(crate) const RESUME: Outcome = Ok(Reply::Resume);
pub(crate) const INVALID: Abort = Abort::Errno(EINVAL);
