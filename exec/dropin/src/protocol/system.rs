//! Requests about threads, time and file descriptors.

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
        Memory,
        Lock,
        Clock,
        Other,
    }

    /// One of a process's timers.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
    Timer {
        /// The one that sends `SIGALRM`.
        Alarm,
        /// One of `timer_create`'s, by its `timer_t`.
        Posix(id: u64),
        /// A timerfd, by the inode of the pipe that stands in for it.
        Fd(inode: u64),
    }
}

records! {
    /// When a timer expires, in nanoseconds.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    Schedule {
        first: u64,
        /// 0 for only once.
        interval: u64,
    }

    /// The signal that a timer sends.
    #[derive(Debug, Clone, Copy)]
    Notice {
        /// 0 for none.
        signal: i32,
        value: u64,
        /// The thread to send it to, if not the process.
        tid: Option<i32>,
    }

    /// What a process is told when it joins.
    Welcome {
        /// The seed of all its randomness.
        seed: u64,
        real_clock: bool,
    }
}

requests! {
    family 0;

    /// A thread's first request.
    Hello { is_new_program: bool } -> Welcome;
    /// Only hands off: to take the turn, empty the log or fetch more news.
    Flush {} -> ();
    /// Has the coordinator look at every thread: one may have been started, signalled or killed.
    Survey {} -> ();
    /// Lets the fabric catch up.
    Yield {} -> ();
    /// Lets a thread that waits for a lock, which this one has released, take it.
    Unlocked {} -> ();
    /// Parks a thread that has got nowhere since `since`, for that time over `divisor`.
    Idle { what: What, since: u64, divisor: u32 } -> ();
    /// The process is about to end.
    Exiting {} -> ();
    /// Keeps the pipe `fd` readable exactly while `source` holds an event.
    Watch { source: Source, fd: i32 } -> ();
    /// Undoes that.
    Unwatch { source: Source } -> ();
    /// The program has read the byte in that pipe.
    Consumed { source: Source } -> ();
    /// Makes the pipe `fd` a timerfd.
    CreateTimer { fd: i32 } -> ();
    /// Creates one of `timer_create`'s timers, or with no notice deletes it.
    DefineTimer { id: u64, notice: Option<Notice> } -> ();
    /// Gives a timer's schedule.
    GetTimer { timer: Timer } -> Option<Schedule>;
    /// Replaces it.
    SetTimer { timer: Timer, schedule: Option<Schedule> } -> ();
    /// Registered memory has been unmapped; or memory has been registered, perhaps in its place.
    Remap { addr: u64, len: usize, is_gone: bool } -> ();
    /// Names a call that the library does not support.
    Unsupported<'a> { call: &'a str } -> ();
    /// Says why the run may not replay. The text follows the program's name.
    Unreplayable<'a> { because: &'a str } -> ();
    /// Puts the process's next program on another host. The reply is what went wrong.
    MoveToHost<'a> { host: &'a str } -> Option<String>;
    /// Injects a fault, written as on the command line. The reply is what went wrong.
    InjectFault<'a> { text: &'a str } -> Option<String>;
}
