//! Why a call was refused, a connection closed, or a transport stopped.

use verbsim_verbs::{AsyncEventKind, CmEvent, CmEventKind, Mtu, WcStatus};

/// The result of a transport's call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call was refused, a connection closed, or a transport stopped.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// There is no room to send now. A `Writable` event follows when there is.
    WouldBlock,
    /// The connection, group or successor is not ready. An event follows when it is.
    NotConnected,
    /// The connection is closing or closed. Its `Closed` event has the reason.
    Closed,
    /// A setting or argument is wrong.
    Invalid(String),
    /// The message is above this end's limit, the peer's, or the room in a handshake.
    MessageTooLarge {
        /// The message's size.
        size: usize,
        /// The most that fits.
        limit: usize,
    },
    /// The port cannot carry datagrams of the configured size.
    MtuTooSmall {
        /// The largest datagram, with the transport's header.
        needed: usize,
        /// The port's MTU.
        mtu: Mtu,
    },
    /// The peer refused the connection, or nobody listens there.
    Rejected {
        /// The connection manager's reason, such as [`CmEvent::REJECT_NO_LISTENER`].
        reason: i32,
    },
    /// There is no path to the peer or group, or no answer came.
    Unreachable(verbsim_verbs::Error),
    /// The peer ended the connection without an orderly close.
    Disconnected,
    /// The member of a ring at this place in the list has restarted, and has lost its messages.
    MemberRestarted(usize),
    /// The peer sent something that the protocol forbids.
    Protocol(&'static str),
    /// A work request failed. A dead peer shows as [`WcStatus::RetryExceeded`].
    Completion(WcStatus),
    /// The device reported that it, a queue or the port failed or changed.
    Async(AsyncEventKind),
    /// The device was removed.
    DeviceRemoved,
    /// A verbs or connection manager call failed.
    Call(verbsim_verbs::Error),
}

impl Error {
    /// What an event that ends a connection, lookup or join means.
    pub(crate) fn from_cm(event: &CmEvent) -> Self {
        match event.kind {
            CmEventKind::Rejected => Self::Rejected { reason: event.status },
            CmEventKind::Disconnected => Self::Disconnected,
            _ => Self::Unreachable(event.to_error()),
        }
    }

    pub(crate) fn check_size(size: usize, limit: usize) -> Result<()> {
        if size <= limit { Ok(()) } else { Err(Self::MessageTooLarge { size, limit }) }
    }
}

verbsim_abi::prints!(Display for Error: |it, f| match it {
    Self::WouldBlock => f.write_str("there is no room to send until a Writable event"),
    Self::NotConnected => f.write_str("not connected yet: the send window is zero"),
    Self::Closed => f.write_str("the connection is closing or closed"),
    Self::Invalid(problem) => f.write_str(problem),
    Self::MessageTooLarge { size, limit } => {
        write!(f, "a message of {size} bytes is above the limit of {limit}")
    }
    Self::MtuTooSmall { needed, mtu } => {
        write!(f, "datagrams of {needed} bytes do not fit the port's MTU of {mtu}")
    }
    Self::Rejected { reason } => {
        let why = match *reason {
            CmEvent::REJECT_NO_LISTENER => ": nobody listens there",
            CmEvent::REJECT_CONSUMER => ": the peer's application refused",
            _ => "",
        };
        write!(f, "the connection was rejected with reason {reason}{why}")
    }
    Self::Unreachable(error) => write!(f, "unreachable: {error}"),
    Self::Disconnected => f.write_str("the peer disconnected without an orderly close"),
    Self::MemberRestarted(member) => {
        write!(f, "member {member} has restarted; every member must join again, to form a new ring")
    }
    Self::Protocol(what) => write!(f, "the peer broke the protocol: {what}"),
    Self::Completion(status) => {
        write!(f, "a work request failed with status {}, {status}", status.to_raw())
    }
    Self::Async(kind) => write!(f, "the device reported {kind}"),
    Self::DeviceRemoved => f.write_str("the device was removed"),
    Self::Call(error) => error.fmt(f),
});

// `unwrap` and a test that returns `Err` print this form, so it is the sentence too.
verbsim_abi::prints!(Debug for Error as Display);

impl std::error::Error for Error {}

impl From<verbsim_verbs::Error> for Error {
    fn from(error: verbsim_verbs::Error) -> Self {
        Self::Call(error)
    }
}

impl<T> From<verbsim_verbs::Unregistered<T>> for Error {
    fn from(refused: verbsim_verbs::Unregistered<T>) -> Self {
        Self::Call(refused.error)
    }
}

impl From<verbsim_verbs::Refused> for Error {
    fn from(refused: verbsim_verbs::Refused) -> Self {
        Self::Call(refused.error)
    }
}
