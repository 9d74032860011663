//! Requests about polling, channels' descriptors and the run itself.

choices! {
    /// Something that holds events, by the simulator's handle.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
    Source {
        Channel(handle: u64),
        CmChannel(handle: u64),
        AsyncEvents(handle: u64),
    }

    /// What a thread looked at in vain.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    What {
        Cq(handle: u64),
        Events(source: Source),
        FullQueue,
        Lock,
        Clock,
        /// Anything else, by a number that tells it from others.
        Other(name: u64),
    }
}

impl What {
    /// A number that tells it from others.
    #[inline]
    pub fn key(self) -> u64 {
        let (kind, name) = match self {
            Self::Cq(handle) => (0, handle),
            Self::Events(Source::Channel(handle)) => (1, handle),
            Self::Events(Source::CmChannel(handle)) => (2, handle),
            Self::Events(Source::AsyncEvents(handle)) => (3, handle),
            Self::FullQueue => (4, 0),
            Self::Lock => (5, 0),
            Self::Clock => (6, 0),
            Self::Other(name) => (7, name),
        };
        name << 3 | kind
    }

    /// What has this key, if it is none of the simulator's objects.
    pub fn from_key(key: u64) -> Self {
        let plain = [Self::Lock, Self::Clock].into_iter().find(|what| what.key() == key);
        plain.unwrap_or(Self::Other(key >> 3))
    }
}

requests! {
    family 0;

    /// Only hands off: to empty the log or fetch more news.
    Flush {} -> ();
    /// Lets the fabric catch up.
    Yield {} -> ();
    /// Parks a thread that gets nowhere.
    Idle { what: What } -> ();
    /// Keeps a byte in the pipe `fd` for each event that `source` holds.
    Watch { source: Source, fd: i32 } -> ();
    /// Undoes that.
    Unwatch { source: Source } -> ();
    /// The program has read such a byte, and then failed to fetch its event.
    PutBack { source: Source } -> ();
    /// Names a call that the library does not support.
    Unsupported<'a> { call: &'a str } -> ();
    /// Names a call that the library has refused by itself.
    Refused<'a> { call: &'a str, errno: i32, why: &'a str } -> ();
    /// The program gives back a block of its heap, in which memory may be registered.
    Freed { addr: u64, len: usize, is_realloc: bool } -> ();
    /// Where an absolute path really is, if it is one of those that describe the host.
    Locate<'a> { path: &'a str } -> Option<String>;
    /// Puts the process's next program on another host. The reply is what went wrong.
    MoveToHost<'a> { host: &'a str } -> Option<String>;
    /// Injects a fault, written as on the command line. The reply is what went wrong.
    InjectFault<'a> { text: &'a str } -> Option<String>;
}
