//! Errors that say why, and keep the errno that the C call would give.

/// The result of a verbs call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed call: a sentence that names the cause, and the errno.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    errno: Errno,
    message: String,
    cause: Cause,
}

/// The causes that callers tell apart, and that no errno names.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    Environment,
    ForeignObject,
    DestroyedObject(&'static str, u64),
    Other,
}

impl Error {
    /// An error whose `message` names the call, the object and the cause.
    #[cold]
    pub fn new(errno: Errno, message: impl Into<String>) -> Self {
        Self(Box::new(Details { errno, message: message.into(), cause: Cause::Other }))
    }

    /// An error in how the machine is set up. Its `message` says what to do about it.
    #[cold]
    pub fn environment(errno: Errno, message: impl Into<String>) -> Self {
        Self(Box::new(Details { errno, message: message.into(), cause: Cause::Environment }))
    }

    /// The refusal of an `object`, such as a "CQ", that another context made.
    #[cold]
    pub fn foreign_object(call: &str, object: &str) -> Self {
        let message = format!("{call}: the {object} belongs to another context");
        Self(Box::new(Details { errno: Errno::EINVAL, message, cause: Cause::ForeignObject }))
    }

    /// The refusal of a handle that names no live `object`.
    #[cold]
    #[doc(hidden)]
    pub fn destroyed_object(call: &str, object: &'static str, handle: u64) -> Self {
        let message = format!("{call}: the {object} is destroyed, or never existed");
        let cause = Cause::DestroyedObject(object, handle);
        Self(Box::new(Details { errno: Errno::EINVAL, message, cause }))
    }

    /// The kind of object and the handle, if it is such a refusal.
    #[doc(hidden)]
    pub fn as_destroyed_object(&self) -> Option<(&'static str, u64)> {
        let Cause::DestroyedObject(object, handle) = self.0.cause else { return None };
        Some((object, handle))
    }

    /// What the C call would return, or leave in `errno`.
    pub fn errno(&self) -> Errno {
        self.0.errno
    }

    /// The cause, without the errno.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Whether the machine is at fault rather than the program: no library, no device, a port that
    /// is down or a low limit on locked memory.
    pub fn is_environment(&self) -> bool {
        self.0.cause == Cause::Environment
    }

    /// Whether the call was given an object of another context.
    pub fn is_foreign_object(&self) -> bool {
        self.0.cause == Cause::ForeignObject
    }
}

verbsim_abi::prints!(Display for Error: |it, f| write!(f, "{} ({})", it.0.message, it.0.errno));

// `unwrap` and a test that returns `Err` print this form, so it is the sentence too.
verbsim_abi::prints!(Debug for Error as Display);

impl std::error::Error for Error {}

impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        use std::io::ErrorKind::*;
        let kind = match error.errno() {
            Errno::EPIPE => BrokenPipe,
            Errno::EINVAL => InvalidInput,
            Errno::EADDRINUSE => AddrInUse,
            Errno::EADDRNOTAVAIL => AddrNotAvailable,
            Errno::ECONNRESET => ConnectionReset,
            Errno::ENOTCONN => NotConnected,
            Errno::ETIMEDOUT => TimedOut,
            Errno::ECONNREFUSED => ConnectionRefused,
            Errno::EHOSTUNREACH => HostUnreachable,
            _ => Other,
        };
        Self::new(kind, error)
    }
}

/// A Linux error number. The values are Linux's on every platform, so that runs replay anywhere.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Errno(pub i32);

macro_rules! errnos {
    ($($name:ident = $value:literal, $meaning:literal;)*) => {
        impl Errno {
            $(#[doc = $meaning] pub const $name: Self = Self($value);)*

            fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($value => Some(stringify!($name)),)*
                    _ => None,
                }
            }
        }
    };
}

errnos! {
    EPERM = 1, "The caller lacks a privilege.";
    ENOENT = 2, "There is no such entry.";
    EINTR = 4, "A signal interrupted the call.";
    EIO = 5, "The device failed.";
    EBADF = 9, "The descriptor is not open, or is of the wrong kind.";
    EAGAIN = 11, "Nothing is ready yet.";
    ENOMEM = 12, "A queue is full, or a resource is used up.";
    EACCES = 13, "Permission was refused.";
    EFAULT = 14, "An address is not mapped.";
    EBUSY = 16, "Another object still uses this one.";
    EXDEV = 18, "The call came from a thread that the device does not serve.";
    ENODEV = 19, "There is no such device.";
    EINVAL = 22, "An argument is wrong, or the object is in the wrong state.";
    EPIPE = 32, "The stream has been shut down.";
    EDEADLK = 35, "Nothing can ever end the wait.";
    ENOSYS = 38, "The call does not exist.";
    ENODATA = 61, "The table entry is empty.";
    EMSGSIZE = 90, "The message is too large.";
    EOPNOTSUPP = 95, "The device does not support the operation.";
    EAFNOSUPPORT = 97, "The address family is not supported.";
    EADDRINUSE = 98, "The address is taken.";
    EADDRNOTAVAIL = 99, "The address is not one of this host's.";
    ENETDOWN = 100, "The port is down.";
    ENETUNREACH = 101, "There is no route to the network.";
    ENETRESET = 102, "The fabric dropped the state that the operation relied on.";
    ECONNRESET = 104, "The peer closed the connection.";
    EISCONN = 106, "The connection is already established.";
    ENOTCONN = 107, "The socket is not connected.";
    ETIMEDOUT = 110, "No answer came in time.";
    ECONNREFUSED = 111, "The peer refused the connection.";
    EHOSTUNREACH = 113, "There is no route to the host.";
    ECANCELED = 125, "The program is being stopped.";
}

verbsim_abi::prints!(Display for Errno: |it, f| match it.name() {
    Some(name) => f.write_str(name),
    None => write!(f, "errno {}", it.0),
});

verbsim_abi::prints!(Debug for Errno as Display);
