//! Runs unmodified RDMA programs on the simulator.
//!
//! **This crate is internal to verbsim, and any release may change it.** The library is `verbsim`.
//!
//! ```text
//! program -> drop-in library -> mailbox  -> simulated thread -> request -> serve -> Device
//! program -> seccomp filter  -> listener -> simulated thread -> syscall -> an answer, or the kernel
//! ```
//!
//! The modules are listed from the lowest layer to the highest. Those below `run` each own one kind
//! of state, and return what happened. `run` holds them, and carries that from one to another.
//! `thread` is the only layer that gives way, `request`, `syscall` and `spin` say what a call means,
//! and `driver` is the loop that asks them.
//!
//! - **One simulator.** A simulated thread stands in for each real one, and calls the ordinary
//!   `Device`, so faults and the checker treat both kinds of program alike. The library holds no
//!   protocol, and makes up no error. `verbsim_sim::guest` is the simulator's side of this seam.
//! - **One turn.** One real thread runs at once, until its next caught system call. All others wait
//!   for the answer to theirs, so the scheduler knows why each waits, and a run replays from its seed.
//! - **The scheduler owns the waits.** Futexes, sleeps, timers and clocks are emulated. A new program
//!   loses its vDSO, and gets a handler for `rdtsc`, `cpuid` and `rdrand` (`image`, `os::agent`).
//! - **Descriptors and signals stay real.** A call that may block is made with an interruption
//!   pending, so the kernel judges whether it would (`tracee`). Its thread then sleeps until a copy
//!   of the descriptor is ready (`readiness`). Where `pidfd_getfd` is refused only pipes can be
//!   copied, and other waits try again after any other thread has run.
//! - **`ptrace` is brief.** A thread is held only while its registers are needed, or once it has
//!   slept long: the kernel walks all pending notifications for each new one.
//! - **Hosts' own files need no namespace.** A call whose path leads into one of a few folders is
//!   made with a path into that host's tree instead (`host`, `syscall::host`).
//! - **Spins.** A turn that lasts is single-stepped for a while (`spin`). A loop that comes back to
//!   the same state is parked until its memory changes, which is the same whenever it is found. Any
//!   other preemption depends on the wall clock, and gives up the claim to replay.
//! - **The log.** A hand-off costs microseconds, so posts within credits and polls of a mirrored CQ
//!   are only logged with their time, and replayed at the next one. A call that could fail, or that
//!   a fault may touch, hands off at once. Both ways give one trace hash. A mailbox is untrusted.
//! - **Stacks.** The simulator numbers calls, and a replay is told which to unwind (`stack`). Those
//!   are not logged, so that the thread is still in them. A debugger never traces a thread: the
//!   scheduler does, for one turn at a time, and serves gdb's remote protocol (`driver::watch`).
//! - **DMA** uses `process_vm_readv` and `process_vm_writev`, in batches (`os::memory`). A busy region
//!   is mapped here instead (`pins::remap`). Calls that unmap memory are caught, and end no turn
//!   unless a region has pages there (`pins`).
//! - **Nothing to clean up.** The library and the mailboxes have no names. The scheduler answers the
//!   loader's look at `/etc/ld.so.preload`. A reaper adopts each command's orphans, and kills them
//!   all when its pipe from verbsim closes. A shell then removes the hosts' trees.
//! - **One binary.** The drop-in's `build.rs` compiles its own crate again with bare `rustc`, so that
//!   depends on `verbsim-abi` alone. Three empty objects give the library its other names.

mod file_use;
mod need;

mod error;

mod types;

cfg_if::cfg_if! {
    if #[cfg(supported)] {
        mod os;

        mod elf;
        mod library;
        mod pins;
        mod report;
        mod signals;
        mod timekeeper;
        mod tracee;
        mod wait;

        mod command;
        mod ip;
        mod outside;
        mod overruns;
        mod readiness;
        mod serve;
        mod timers;
        mod tree;

        mod host;
        mod task;

        mod futex;
        mod process;
        mod scheduler;

        mod stack;
        mod terminals;

        mod debugger;

        mod run;

        mod thread;

        mod image;
        mod request;

        mod spin;
        mod syscall;

        mod driver;

        mod program;
        mod real_clock;

        mod coordinator;
        mod doctor;
        pub mod fuzzing;
        pub mod inside;

        pub use {coordinator::Coordinator, doctor::examine, program::Program};
    } else {
        mod unsupported;

        pub use unsupported::{Coordinator, Program, examine, inside};
    }
}

pub use error::ExecError;
pub use file_use::{FileUse, Stamp};
pub use need::{Need, Probed};
pub use types::{
    Clock, Command, Crash, Debuggee, Debugging, GdbOptions, Inspection, Options, Output,
    ProcessKey, Status, Stream, Summary,
};

verbsim_abi::prints! {
    Debug for Coordinator: |_, f| f.debug_struct("Coordinator").finish_non_exhaustive();
    Debug for Program: |_, f| f.debug_struct("Program").finish_non_exhaustive();
    Debug for Options: |_, f| f.debug_struct("Options").finish_non_exhaustive();
    Debug for Output: |_, f| f.debug_struct("Output").finish_non_exhaustive();
}
