//! The memory that one thread shares with the coordinator.
//!
//! The thread appends timestamped [`Entry`]s to its log. To hand off, it ends the log with a
//! request and rings the [doorbell](super::doorbell). The coordinator replays the log, serves the
//! request and writes an [`Answer`].

use std::sync::atomic::{AtomicU32, AtomicU64};

/// The first word of a mailbox that nothing has overwritten.
pub const MAGIC: u64 = u64::from_le_bytes(*b"verbsim!");

/// A part of the mailbox, as offsets from its start.
pub type Area = std::ops::Range<usize>;

/// Holds entries.
pub const LOG: Area = 64..256 << 10;
/// Holds an [`Answer`].
pub const ANSWER: Area = 256 << 10..512 << 10;
/// The whole mailbox. Pages cost nothing until they are touched.
pub const SIZE: usize = ANSWER.end;

/// The start of a mailbox.
#[derive(Debug)]
#[repr(C)]
pub struct Header {
    /// [`MAGIC`].
    pub magic: AtomicU64,
    /// Set with an answer, and cleared when the fabric may have moved since.
    pub is_current: AtomicU32,
    /// The bytes in use in [`LOG`].
    pub log_len: AtomicU32,
    /// The bytes in use in [`ANSWER`].
    pub answer_len: AtomicU32,
}

const _: () = assert!(size_of::<Header>() <= LOG.start);

records! {
    /// One request in a log.
    Entry<'a> {
        code: u16,
        /// The thread's time when it made it.
        at: u64,
        body: &'a [u8],
    }

    /// Ends a hand-off.
    Answer<'a> {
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
}
