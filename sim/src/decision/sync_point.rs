//! The points of an unmodified program at which another thread may get to run first.

use std::fmt;

/// Where a thread of an unmodified program may be preempted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SyncPoint {
    /// It is about to run for the first time.
    Start,
    /// It starts a thread or a process.
    Spawn,
    /// It is about to take a lock.
    Lock,
    /// It has released a lock.
    Unlock,
    /// It is about to wait for another thread.
    Wait,
    /// It wakes another thread.
    Wake,
    /// It is about to send a signal.
    Signal,
    /// It uses a descriptor.
    Io,
    /// It offers the processor.
    Yield,
    /// It is about to end.
    Exit,
}

impl SyncPoint {
    /// Every kind.
    pub const ALL: &[Self] = &[
        Self::Start,
        Self::Spawn,
        Self::Lock,
        Self::Unlock,
        Self::Wait,
        Self::Wake,
        Self::Signal,
        Self::Io,
        Self::Yield,
        Self::Exit,
    ];
}

impl fmt::Display for SyncPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Start => "start",
            Self::Spawn => "spawn",
            Self::Lock => "lock",
            Self::Unlock => "unlock",
            Self::Wait => "wait",
            Self::Wake => "wake",
            Self::Signal => "signal",
            Self::Io => "io",
            Self::Yield => "yield",
            Self::Exit => "exit",
        })
    }
}
