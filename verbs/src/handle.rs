//! Names for a backend's objects, which `raw` exports and events carry.

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl From<u64> for $name {
            #[inline]
            fn from(number: u64) -> Self {
                Self(number)
            }
        }
    )*};
}

handles! {
    /// Names a protection domain.
    PdHandle;
    /// Names a memory region.
    MrHandle;
    /// Names a memory window.
    MwHandle;
    /// Names a completion channel.
    ChannelHandle;
    /// Names a completion queue.
    CqHandle;
    /// Names a queue pair.
    QpHandle;
    /// Names a shared receive queue.
    SrqHandle;
    /// Names an address handle.
    AhHandle;
    /// Names an open device's queue of asynchronous events.
    AsyncQueueHandle;
    /// Names a connection manager's event channel.
    CmChannelHandle;
    /// Names a connection manager id.
    CmIdHandle;
    /// Names a TCP socket.
    SocketHandle;
    /// Names a wait set.
    WaitSetHandle;
    /// Names a spawned thread.
    ThreadHandle;
}
