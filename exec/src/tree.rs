//! All the processes that one command starts: their listener, their output, and the first one's status.

use std::cell::{Cell, OnceCell, RefCell};
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::rc::Rc;

use crate::os::{Listener, Pid, Reaper};
use crate::{Output, Status, Stream};

/// The reading ends of the pipes that a command prints to, with their inodes.
pub(crate) type Streams = Vec<(Stream, File, u64)>;

pub(crate) struct ProcessTree {
    /// Its place among the run's commands.
    pub index: u64,
    pub host: Rc<str>,
    pub listener: Rc<Listener>,
    /// The process that the command started.
    first: Pid,
    reaper: RefCell<Reaper>,
    output: Output,
    on_exit: Cell<Option<Box<dyn FnOnce()>>>,
    /// Those that are still open.
    streams: RefCell<Streams>,
    may_have_output: Cell<bool>,
    processes: Cell<u64>,
    status: OnceCell<Status>,
    complaint: OnceCell<String>,
}

impl ProcessTree {
    pub fn new(
        (index, host): (u64, &str),
        (first, reaper, listener): (Pid, Reaper, Rc<Listener>),
        (output, streams): (Output, Streams),
        on_exit: Box<dyn FnOnce()>,
    ) -> Self {
        Self {
            index,
            host: host.into(),
            listener,
            first,
            reaper: reaper.into(),
            output,
            on_exit: Some(on_exit).into(),
            streams: streams.into(),
            may_have_output: Cell::default(),
            processes: Cell::default(),
            status: OnceCell::new(),
            complaint: OnceCell::new(),
        }
    }

    /// The first process's id while it runs, and then how it ended.
    pub fn state(&self) -> Result<Pid, Status> {
        self.status.get().map_or(Ok(self.first), |status| Err(*status))
    }

    /// Notes why verbsim kills one of its processes. The first reason stands.
    pub fn complain(&self, complaint: String) {
        self.complaint.get_or_init(|| complaint);
    }

    pub fn complaint(&self) -> Option<String> {
        self.complaint.get().cloned()
    }

    /// Kills all that is left of it, without telling its owner. `kill_known` comes first.
    pub fn kill_all(&self, kill_known: impl FnOnce()) {
        self.on_exit.take();
        kill_known();
        self.reaper.borrow_mut().kill_all();
        while self.pass_on_output() {}
    }

    /// Numbers its processes.
    pub fn next_process(&self) -> u64 {
        self.processes.replace(self.processes.get() + 1)
    }

    /// Whether this is the inode of its standard output or error.
    pub fn is_output(&self, inode: u64) -> bool {
        self.streams.borrow().iter().any(|stream| stream.2 == inode)
    }

    /// Notes that one of its threads may be about to print.
    pub fn expect_output(&self) {
        self.may_have_output.set(true);
    }

    /// As [`pass_on_output`](Self::pass_on_output), if any was expected. While a thread is still
    /// `writing`, more is.
    #[inline]
    pub fn pass_on_new_output(&self, writing: bool) -> bool {
        self.may_have_output.get() && {
            self.may_have_output.set(writing);
            self.pass_on_output()
        }
    }

    /// Empties its pipes, and says whether they held anything.
    pub fn pass_on_output(&self) -> bool {
        /// What a pipe holds. Reading no more than that ends even if a process writes for ever.
        const PIPE_SIZE: u64 = 1 << 20;
        let Output::Sink(sink) = &self.output else { return false };
        let (mut bytes, mut any) = (Vec::new(), false);
        self.streams.borrow_mut().retain_mut(|(stream, pipe, _)| {
            bytes.clear();
            // It ends in `WouldBlock` unless the pipe has closed, and keeps what came before.
            let has_closed = pipe.take(PIPE_SIZE).read_to_end(&mut bytes).is_ok_and(|len| len == 0);
            any |= !bytes.is_empty();
            !has_closed && (bytes.is_empty() || sink(*stream, &bytes).is_continue())
        });
        any
    }

    /// Tells its owner, and gives the status, if this is the process that the command started.
    /// `on_failure` comes first, if it gave up or crashed of itself.
    pub fn notice_end_of(&self, pid: Pid, on_failure: impl FnOnce()) -> Option<Status> {
        use libc::{SIGABRT, SIGBUS, SIGILL, SIGSEGV};
        self.pass_on_output();
        if self.state() != Ok(pid) {
            return None;
        }
        let status = self.reaper.borrow().await_status();
        let crashed = matches!(status.signal(), Some(SIGABRT | SIGBUS | SIGILL | SIGSEGV));
        if crashed || status.code().is_some_and(|code| code != 0) {
            on_failure();
        }
        let exited = Status::Exited(status.code().unwrap_or_default());
        let status = *self.status.get_or_init(|| status.signal().map_or(exited, Status::Signalled));
        if let Some(on_exit) = self.on_exit.take() {
            on_exit();
        }
        Some(status)
    }

    /// Copies of what becomes readable when it has output.
    pub fn outputs(&self) -> Vec<OwnedFd> {
        self.streams.borrow().iter().flat_map(|it| it.1.as_fd().try_clone_to_owned()).collect()
    }
}
