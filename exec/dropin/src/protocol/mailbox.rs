//! The memory that one thread shares with the coordinator.
//!
//! The thread appends timestamped [`Entry`]s to its log. To hand off, it ends the log with a
//! request, raises `asked` and sleeps until `answered` follows. The coordinator replays the log,
//! serves the request and writes an [`Answer`].

use std::sync::atomic::{AtomicU32, AtomicU64};

use super::system::Source;

/// The first word of a mailbox that nothing has overwritten.
pub const MAGIC: u64 = u64::from_le_bytes(*b"verbsim!");

/// A part of the mailbox, as offsets from its start.
pub type Area = std::ops::Range<usize>;

/// Holds a [`Sleep`] while the thread is in a call that may block.
pub const SLEEP: Area = 64..256;
/// Holds entries.
pub const LOG: Area = 256..256 << 10;
/// Holds an [`Answer`].
pub const ANSWER: Area = 256 << 10..512 << 10;
/// The whole mailbox. Pages cost nothing until they are touched.
pub const SIZE: usize = ANSWER.end;

/// What a post, a poll or a reading of the clock takes, in nanoseconds. The simulator agrees.
pub const QUICK_CALL: u64 = 25;

/// Ends a timed wait. Programs count their own real-time signals up from the other end.
pub const WAKE_SIGNAL: i32 = 62;
/// Has a running thread find out whether it is spinning on memory. It is `SIGURG`, which does no
/// harm to a thread that has just become another program.
pub const PROBE_SIGNAL: i32 = 23;

/// The start of a mailbox.
#[derive(Debug)]
#[repr(C)]
pub struct Header {
    /// [`MAGIC`].
    pub magic: AtomicU64,
    /// The thread's own time.
    pub now: AtomicU64,
    /// Counts hand-offs.
    pub asked: AtomicU32,
    /// Counts answers. The thread sleeps on it.
    pub answered: AtomicU32,
    /// Changes when the coordinator should look at the thread. It sleeps on this.
    pub bell: AtomicU32,
    /// Set with an answer, and cleared once the thread is seen asleep.
    pub has_turn: AtomicU32,
    /// The bytes in use in [`LOG`].
    pub log_len: AtomicU32,
    /// The bytes in use in [`SLEEP`].
    pub sleep_len: AtomicU32,
    /// The bytes in use in [`ANSWER`].
    pub answer_len: AtomicU32,
}

const _: () = assert!(size_of::<Header>() <= SLEEP.start);

choices! {
    /// Why a thread knocks.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    Birth {
        /// It is the first of a new program.
        Exec,
        /// It is the child of this process.
        Fork(parent: i32),
        /// It is a further thread.
        Thread,
        /// It is known, and has handed off. Only on the real clock, where nobody watches it.
        None,
    }
}

records! {
    /// What a thread writes to the door, padded to [`KNOCK_SIZE`].
    #[derive(Debug, Clone, Copy)]
    Knock {
        pid: i32,
        tid: i32,
        /// Its mailbox, among its own file descriptors.
        fd: i32,
        birth: Birth,
    }

    /// One request in a log.
    Entry<'a> {
        code: u16,
        /// The thread's time when it made it.
        at: u64,
        body: &'a [u8],
    }

    /// Ends a hand-off.
    Answer<'a> {
        now: u64,
        /// The thread must let the fabric catch up once its time passes this.
        horizon: u64,
        /// Whether posts and polls may be logged.
        may_log: bool,
        /// 0, or why there is no reply.
        errno: i32,
        reply: &'a [u8],
        /// What the verbs have to tell the process.
        news: &'a [u8],
        /// Whether some did not fit.
        more_news: bool,
    }

    /// What a thread is about to block in.
    #[derive(Debug, Clone, Copy)]
    Sleep<'a> {
        call: &'a str,
        /// Whether the call is one that usually sleeps. Such a call starts no process or thread.
        is_likely: bool,
        /// When to send it [`WAKE_SIGNAL`].
        deadline: Option<u64>,
        /// The first few channels that it waits for, to explain a hang.
        sources: [Option<Source>; 4],
    }
}

/// A pipe never splits a write of this size.
pub const KNOCK_SIZE: usize = 32;

impl super::Put for [Option<Source>; 4] {
    fn put(&self, sink: &mut impl super::Sink) {
        self.iter().for_each(|source| source.put(sink));
    }
}

impl super::Get<'_> for [Option<Source>; 4] {
    fn get(reader: &mut super::Reader<'_>) -> Option<Self> {
        Some([reader.get()?, reader.get()?, reader.get()?, reader.get()?])
    }
}
