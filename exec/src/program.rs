//! A command that has been started, with all the processes that it starts.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;
use std::{env, path};

use crate::os::{self, Launch, Listener, Pid, Reaper};
use crate::process::Task;
use crate::run::Run;
use crate::tracee::{Abort, Tracee};
use crate::{Command, ExecError, Output, Status, Stream, image};

/// A running program. Dropping it kills all that is left of its processes.
pub struct Program {
    run: Rc<Run>,
    tree: Rc<Tree>,
}

pub(crate) struct Tree {
    pub index: u64,
    pub host: Rc<str>,
    pub listener: Rc<Listener>,
    /// The process that the command started.
    first: Cell<Pid>,
    processes: Cell<u64>,
    reaper: RefCell<Reaper>,
    output: Output,
    /// Those that are still open, with their inodes.
    streams: RefCell<Vec<(Stream, File, u64)>>,
    may_have_output: Cell<bool>,
    status: Cell<Option<Status>>,
    on_exit: Cell<Option<Box<dyn FnOnce()>>>,
    /// What verbsim has to say of how it ended.
    pub complaint: RefCell<Option<String>>,
}

impl Program {
    pub(crate) fn start(
        run: &Rc<Run>,
        host: &str,
        command: &Command,
        output: Output,
        on_exit: Box<dyn FnOnce()>,
    ) -> Result<Self, ExecError> {
        let path = command.check()?;
        let (streams, (reaper, listener)) =
            spawn(run, &path, command, &output).map_err(|error| explain(&path, &error))?;
        if run.is_virtual() {
            listener.take_turns();
        }
        let tree = Rc::new(Tree {
            index: run.next_program(),
            host: host.into(),
            listener: Rc::new(listener),
            first: Cell::default(),
            processes: Cell::default(),
            reaper: RefCell::new(reaper),
            output,
            streams: RefCell::new(streams),
            may_have_output: Cell::new(false),
            status: Cell::new(None),
            on_exit: Cell::new(Some(on_exit)),
            complaint: RefCell::new(None),
        });
        run.trees.borrow_mut().push(Rc::clone(&tree));
        let program = Self { run: Rc::clone(run), tree };
        program.load().map(|()| program).map_err(|abort| match abort {
            Abort::Errno(errno) => explain(&path, &io::Error::from_raw_os_error(errno)),
            Abort::Untraceable => ExecError::untraceable(&path.to_string_lossy()),
            Abort::Gone | Abort::Diverted => {
                run.summary.borrow().failure.clone().unwrap_or_else(|| {
                    ExecError::Environment(format!("{} was killed as it started", path.display()))
                })
            }
        })
    }

    /// Sees its first `execve` through.
    fn load(&self) -> Result<(), Abort> {
        let Self { run, tree } = self;
        let errno = |error: io::Error| Abort::Errno(error.raw_os_error().unwrap_or(libc::ESRCH));
        let ending = tree.reaper.borrow().news().try_clone_to_owned().map_err(errno)?;
        let tracee = Tracee::new(0, Rc::clone(&tree.listener), Rc::new(ending));
        while !tracee.await_call(Duration::from_millis(10))? {}
        tree.first.set(tracee.tid());
        let task = Task::new(run, tracee.tid(), tree, Rc::clone(&tree.host)).map_err(errno)?;
        match tracee.execute(task.pid)? {
            Some(result) => Err(Abort::Errno(-result as i32)),
            None => image::start(run, &tracee, &task, tree),
        }
    }

    /// How it ended, if it has. Processes that it started may outlast it.
    pub fn status(&self) -> Option<Status> {
        self.tree.status.get()
    }

    /// Why verbsim killed one of its processes, if it did.
    pub fn complaint(&self) -> Option<String> {
        self.tree.complaint.borrow().clone()
    }

    /// Sends it `SIGTERM`.
    pub fn terminate(&self) {
        let process = self.run.process(self.tree.first.get()).filter(|_| self.status().is_none());
        if let Some(process) = process {
            os::signal_process(process.task.pid, libc::SIGTERM);
            process.route_signals(&self.run, None);
            self.run.notice_own_changes();
        }
    }
}

type Streams = Vec<(Stream, File, u64)>;

fn spawn(
    run: &Run,
    path: &Path,
    command: &Command,
    output: &Output,
) -> io::Result<(Streams, (Reaper, Listener))> {
    let mut captured = Vec::new();
    let mut capture = |stream| -> io::Result<_> {
        let Output::Sink(_) = output else { return Ok(None) };
        let (reader, writer) = os::pipe()?;
        captured.push((stream, reader, writer.metadata()?.ino()));
        Ok(Some(writer))
    };
    let input = (!command.stdin).then(|| File::open("/dev/null")).transpose()?;
    let streams = [input, capture(Stream::Stdout)?, capture(Stream::Stderr)?];
    if command.stdin {
        run.readiness.note_standard_input();
    }
    let text = |text: &OsStr| CString::new(text.as_bytes()).map_err(io::Error::from);
    let folder = path::absolute(command.cwd.as_deref().unwrap_or(Path::new(".")))?;
    let launch = Launch {
        path: text(path.as_os_str())?,
        arguments: command.argv.iter().map(|word| text(word)).collect::<Result<_, _>>()?,
        environment: environment(command).map(|it| text(&it)).collect::<Result<_, _>>()?,
        folder: text(folder.as_os_str())?,
        filter: run.filter.clone(),
        fixes_addresses: run.is_virtual(),
    };
    launch.spawn(streams, run.namespace.as_ref()).map(|spawned| (captured, spawned))
}

/// This process's variables, with the command's.
fn environment(command: &Command) -> impl Iterator<Item = OsString> {
    let inherited = env::vars_os().filter(|(name, _)| !command.unset.contains(name));
    let all: BTreeMap<_, _> = inherited.chain(command.env.iter().cloned()).collect();
    all.into_iter().map(|(key, value)| [key, value].join(OsStr::new("=")))
}

fn explain(path: &Path, error: &io::Error) -> ExecError {
    let program = path.display();
    match error.raw_os_error() {
        Some(libc::ENOENT) => {
            ExecError::Usage(format!("cannot run {program}: its interpreter or loader is missing"))
        }
        Some(libc::EACCES | libc::ENOEXEC | libc::E2BIG) | None => {
            ExecError::Usage(format!("cannot run {program}: {error}"))
        }
        Some(libc::EBUSY | libc::EINVAL | libc::ENOSYS | libc::EPERM) => {
            ExecError::Environment(format!(
                "cannot run {program} under a seccomp listener: {error}; run verbsim outside any sandbox \
             that forbids one or has its own"
            ))
        }
        Some(_) => ExecError::cannot(&format!("run {program}"), error),
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let Self { run, tree } = self;
        tree.on_exit.take();
        let own = run.processes().into_iter().filter(|process| process.rank.0 == tree.index);
        own.rev().for_each(|process| process.kill(run));
        tree.reaper.borrow_mut().kill_all();
        while tree.pass_on_output() {}
        run.trees.borrow_mut().retain(|other| other.index != tree.index);
    }
}

impl Tree {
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

    /// Tells its owner, if this is the process that the command started.
    pub fn notice_end_of(&self, pid: Pid) {
        self.pass_on_output();
        if pid != self.first.get() || self.status.get().is_some() {
            return;
        }
        let status = self.reaper.borrow().await_status();
        let exited = Status::Exited(status.code().unwrap_or_default());
        self.status.set(Some(status.signal().map_or(exited, Status::Signalled)));
        if let Some(on_exit) = self.on_exit.take() {
            on_exit();
        }
    }

    /// Copies of what becomes readable when it has output.
    pub fn outputs(&self) -> Vec<OwnedFd> {
        self.streams.borrow().iter().flat_map(|it| it.1.as_fd().try_clone_to_owned()).collect()
    }
}
