//! A command that has been started, with all the processes that it starts.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Stdio};
use std::rc::Rc;

use crate::os::{self, Reaper};
use crate::run::Run;
use crate::{Command, ExecError, Output, Status, Stream};

/// A running program. Dropping it kills all that is left of its processes.
pub struct Program {
    run: Rc<Run>,
    tree: Rc<Tree>,
}

pub(crate) struct Tree {
    pub index: usize,
    reaper: RefCell<Reaper>,
    output: Output,
    /// Those that are still open.
    streams: RefCell<Vec<(Stream, File)>>,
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
        let mut launch = process::Command::new(&path);
        launch.arg0(&command.argv[0]).args(&command.argv[1..]);
        launch.env_clear().envs(run.library.environment(&command.env));
        launch.stdin(if command.stdin { Stdio::inherit() } else { Stdio::null() });
        if let Some(cwd) = &command.cwd {
            launch.current_dir(cwd);
        }
        let mut streams = Vec::new();
        if let Output::Sink(_) = output {
            let mut capture = |stream| {
                let (reader, writer) =
                    os::pipe().map_err(|it| ExecError::cannot("make a pipe", &it))?;
                streams.push((stream, reader));
                Ok(writer)
            };
            launch.stdout(capture(Stream::Stdout)?).stderr(capture(Stream::Stderr)?);
        }
        let reaper =
            Reaper::spawn(launch, run.is_virtual()).map_err(|error| explain(&path, &error))?;
        let index = run.started.replace(run.started.get() + 1);
        run.watcher.borrow_mut().add_reaper(reaper.pid(), index, host);
        let tree = Rc::new(Tree {
            index,
            reaper: RefCell::new(reaper),
            output,
            streams: RefCell::new(streams),
            status: Cell::new(None),
            on_exit: Cell::new(Some(on_exit)),
            complaint: RefCell::new(None),
        });
        run.trees.borrow_mut().push(Rc::clone(&tree));
        run.settle(true);
        Ok(Self { run: Rc::clone(run), tree })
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
        if self.status().is_none() {
            let pid = self.tree.reaper.borrow().program;
            self.run.signal(|| os::signal_process(pid, libc::SIGTERM));
        }
    }
}

fn explain(path: &std::path::Path, error: &io::Error) -> ExecError {
    let program = path.display();
    match error.raw_os_error() {
        Some(libc::ENOENT) => {
            ExecError::Usage(format!("cannot run {program}: its interpreter or loader is missing"))
        }
        Some(libc::EACCES | libc::ENOEXEC | libc::E2BIG) | None => {
            ExecError::Usage(format!("cannot run {program}: {error}"))
        }
        Some(_) => ExecError::cannot(&format!("run {program}"), error),
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.tree.reaper.borrow_mut().kill_all();
        while self.tree.pass_on_output() {}
        self.run.trees.borrow_mut().retain(|tree| tree.index != self.tree.index);
        // This may be the unwinding of a crashed host, where nothing else can be done.
        self.run.needs_thorough.set(true);
    }
}

impl Tree {
    /// Says whether there was any.
    pub fn pass_on_output(&self) -> bool {
        let Output::Sink(sink) = &self.output else { return false };
        let (mut buffer, mut any) = ([0; 16 << 10], false);
        self.streams.borrow_mut().retain_mut(|(stream, pipe)| match pipe.read(&mut buffer) {
            Ok(0) => false,
            Ok(len) => {
                any = true;
                sink(*stream, &buffer[..len]).is_continue()
            }
            Err(_) => true,
        });
        any
    }

    /// Tells its owner, if the program has just ended.
    pub fn notice_exit(&self) {
        let news = self.status.get().is_none().then(|| self.reaper.borrow().take_status());
        let Some(status) = news.flatten() else { return };
        // No more than a pipe holds, since a process that it left may write for ever.
        for _ in (0..64).take_while(|_| self.pass_on_output()) {}
        let exited = Status::Exited(status.code().unwrap_or_default());
        self.status.set(Some(status.signal().map_or(exited, Status::Signalled)));
        if let Some(on_exit) = self.on_exit.take() {
            on_exit();
        }
    }

    /// What becomes readable when it has output, or has ended.
    pub fn descriptors(&self) -> Vec<RawFd> {
        let (streams, reaper) = (self.streams.borrow(), self.reaper.borrow());
        let news = self.status.get().is_none().then(|| reaper.news());
        let all = streams.iter().map(|(_, pipe)| pipe.as_fd()).chain(news);
        all.map(|fd| fd.as_raw_fd()).collect()
    }
}
