//! The points of an unmodified program at which another thread may get to run first.

verbsim_abi::named! {
    /// Where a thread of an unmodified program may be preempted.
    pub enum SyncPoint {
        /// It is about to run for the first time.
        Start = "start",
        /// It starts a thread or a process.
        Spawn = "spawn",
        /// It is about to take a lock.
        Lock = "lock",
        /// It has released a lock.
        Unlock = "unlock",
        /// It is about to wait for another thread.
        Wait = "wait",
        /// It wakes another thread.
        Wake = "wake",
        /// It is about to send a signal.
        Signal = "signal",
        /// It uses a descriptor.
        Io = "io",
        /// It offers the processor.
        Yield = "yield",
        /// It is about to end.
        Exit = "exit",
    }
}
