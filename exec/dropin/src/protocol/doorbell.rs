//! The system call by which code inside a process reaches the scheduler.
//!
//! It is `ioctl(-1, REQUEST, ring, a, b)`. A number of its own would not pass a container's filter,
//! and outside a run this one fails harmlessly, with `EBADF`.

/// The `ioctl` request. Its upper half says that it reads and writes no memory, for tools that check.
pub const REQUEST: u32 = u16::from_be_bytes(*b"vs") as u32;

/// In the upper half of a call's first argument, it takes the call past the filter. The kernel
/// ignores that half of an `int`, and no pointer has these bits.
pub const UNFILTERED: u64 = (u32::from_be_bytes(*b"vsim") as u64) << 32;

/// See [`Ring::Join`].
pub const PACE_OFFSET: u64 = 4096;

macro_rules! rings {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Why the doorbell is rung.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Ring {
            $($(#[$doc])* $name,)*
        }

        impl Ring {
            /// The ring with this number.
            pub fn from_raw(number: u64) -> Option<Self> {
                [$(Self::$name),*].into_iter().find(|ring| *ring as u64 == number)
            }
        }
    };
}

rings! {
    /// Does nothing, and so tells a process that it is in a run.
    Ping,
    /// The library has been loaded, and may fault at the address `a`. Gives a descriptor of the file
    /// that holds the [`Pace`](super::pace::Pace) at [`PACE_OFFSET`]. It fails on the real clock.
    Join,
    /// The library has mapped that at `a`.
    Joined,
    /// The descriptor `a` is the thread's [mailbox](super::mailbox).
    OpenMailbox,
    /// The thread has done with its mailbox.
    CloseMailbox,
    /// The mailbox's log ends in a request.
    HandOff,
    /// Parks a thread that polls what has the [key](super::system::What::key) `a`.
    Idle,
    /// Lets the fabric and other threads catch up.
    Yield,
    /// The thread is about to take the lock at `a`.
    Lock,
    /// The thread has released the lock at `a`.
    Unlock,
    /// `SIGSEGV` has come, with its information at `a` and its context at `b`. Gives the handler to
    /// go on to, or 0.
    Fault,
}

/// As the timeout of a `poll`: it has none, and goes on after a signal whenever a `read` would.
pub const RESTARTABLE: i32 = i32::from_be_bytes(*b"\x80vsr");
