//! The words in which endpoints are described and asked for.

/// Declares an enum that prints as, and parses from, one word for each variant.
macro_rules! named {
    ($(#[$about:meta])* pub enum $name:ident $variants:tt) => {
        verbsim_abi::named!($(#[$about])* #[non_exhaustive] pub enum $name $variants);

        impl std::str::FromStr for $name {
            type Err = $crate::Error;

            fn from_str(word: &str) -> $crate::Result<Self> {
                Self::ALL.iter().copied().find(|it| it.name() == word).ok_or_else(|| {
                    let known = Vec::from_iter(Self::ALL.iter().map(|it| it.name())).join(", ");
                    $crate::Error::Invalid(format!("{word:?} is not one of {known}"))
                })
            }
        }
    };
}
pub(super) use named;

named! {
    /// The kinds of endpoint that the transports use.
    pub enum EndpointKind {
        /// Reliable and connected, as under `rc` and `rendezvous`.
        Rc = "rc",
        /// Unreliable datagrams, as under `multicast`, `token` and `ring`.
        Ud = "ud",
    }
}

named! {
    /// Something that an endpoint can do.
    pub enum Capability {
        /// Send and receive messages.
        Send = "send",
        /// Read a peer's memory.
        Read = "read",
        /// Write a peer's memory.
        Write = "write",
        /// Compare-and-swap and fetch-and-add on a peer's memory.
        Atomic = "atomic",
        /// Join multicast groups.
        Multicast = "multicast",
    }
}

named! {
    /// A promise that one operation takes effect after an earlier one, with no fence between them.
    pub enum Order {
        /// A SEND after a SEND.
        SendAfterSend = "sas",
        /// A SEND after a WRITE.
        SendAfterWrite = "saw",
        /// A SEND after a READ.
        SendAfterRead = "sar",
        /// A WRITE after a SEND.
        WriteAfterSend = "was",
        /// A WRITE after a WRITE.
        WriteAfterWrite = "waw",
        /// A WRITE after a READ.
        WriteAfterRead = "war",
        /// A READ after a SEND.
        ReadAfterSend = "ras",
        /// A READ after a WRITE.
        ReadAfterWrite = "raw",
        /// A READ after a READ.
        ReadAfterRead = "rar",
    }
}
