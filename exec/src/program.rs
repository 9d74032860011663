//! Starts a command, and gives its owner a handle of it.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;
use std::{env, io, path};

use crate::file_use::Access;
use crate::os::{self, Launch, Listener, Reaper, filter};
use crate::run::Run;
use crate::signals::bit;
use crate::tracee::{Abort, Tracee};
use crate::tree::{ProcessTree, Streams};
use crate::{Command, ExecError, Output, Status, Stream, driver, syscall};

/// A running program. Dropping it kills all that is left of its processes.
pub struct Program {
    run: Rc<Run>,
    pub(crate) tree: Rc<ProcessTree>,
}

impl Program {
    /// `place` is its index among the run's commands, and its host.
    pub(crate) fn start(
        run: &Rc<Run>,
        place: (u64, &str),
        command: &Command,
        output: Output,
        on_exit: Box<dyn FnOnce()>,
    ) -> Result<Self, ExecError> {
        let (path, pinned) = (command.check()?, os::Pinned::new());
        if run.options.inspection.lists_files {
            note_files(run, &path, command);
        }
        let (streams, (reaper, listener)) =
            spawn(run, &path, command, &output).map_err(|error| explain(&path, &error))?;
        let start = || {
            if run.is_virtual() {
                listener.take_turns();
            }
            let (listener, ending) = (Rc::new(listener), reaper.news().try_clone_to_owned()?);
            let tracee = Tracee::new(0, Rc::clone(&listener), ending.into());
            while !tracee.await_call(Duration::from_millis(10))? {}
            // It is held in its `execve`. Any later, and it could see that it was pinned.
            pinned.release(tracee.tid()).or(Err(Abort::Gone))?;
            reaper.pid().map(|reaper| pinned.release(reaper));
            drop(pinned);
            let processes = (tracee.tid(), reaper, listener);
            let tree = Rc::new(ProcessTree::new(place, processes, (output, streams), on_exit));
            let program = Self { run: Rc::clone(run), tree };
            let group = run.processes.new_group(tracee.tid(), &program.tree, place.1.into())?;
            if let Some(result) = tracee.execute(group.pid)? {
                return Err(Abort::Errno(-result as i32));
            }
            driver::start_program(run, &tracee, &group).map(|()| program)
        };
        start().map_err(|abort| match abort {
            Abort::Errno(errno) => explain(&path, &io::Error::from_raw_os_error(errno)),
            Abort::Untraceable => ExecError::untraceable(&path.to_string_lossy()),
            Abort::Gone | Abort::Diverted => run.report.failure().unwrap_or_else(|| {
                ExecError::Environment(format!("{} was killed as it started", path.display()))
            }),
        })
    }

    /// How it ended, if it has. Processes that it started may outlast it.
    pub fn status(&self) -> Option<Status> {
        self.tree.state().err()
    }

    /// Why verbsim killed one of its processes, if it did.
    pub fn complaint(&self) -> Option<String> {
        self.tree.complaint()
    }

    /// Sends it `SIGTERM`.
    pub fn terminate(&self) {
        if let Some(process) = self.tree.state().ok().and_then(|pid| self.run.processes.get(pid)) {
            process.group.note_sent(bit(libc::SIGTERM));
            os::signal_process(process.group.pid, libc::SIGTERM);
            self.run.route_signals(&process, None);
            self.run.notice_own_changes();
        }
    }
}

/// On the real clock no `open` is caught, so any word of the command may be an input or an output.
fn note_files(run: &Run, program: &Path, command: &Command) {
    run.report.note_file(program, Access::READ);
    let folder = command.cwd.clone().unwrap_or_default();
    let words = command.argv.iter().skip(1).filter(|_| !run.is_virtual());
    let paths = words.flat_map(|word| path::absolute(folder.join(word)));
    paths
        .filter(|path| !path.is_dir())
        .for_each(|path| run.report.note_file(&path, Access { changes: true, ..Access::READ }));
}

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
        run.outside.note_standard_input();
    }
    let text = |text: &OsStr| CString::new(text.as_bytes()).map_err(io::Error::from);
    let folder = path::absolute(command.cwd.as_deref().unwrap_or(Path::new(".")))?;
    let launch = Launch {
        path: text(path.as_os_str())?,
        arguments: command.argv.iter().map(|word| text(word)).collect::<Result<_, _>>()?,
        environment: environment(command).map(|it| text(&it)).collect::<Result<_, _>>()?,
        folder: text(folder.as_os_str())?,
        filter: filter::compile(syscall::rules(run.options.clock)),
        fixes_addresses: run.is_virtual(),
    };
    launch.spawn(streams, run.namespace.as_ref()).map(|spawned| (captured, spawned))
}

/// This process's variables, with the command's.
fn environment(command: &Command) -> impl Iterator<Item = OsString> {
    // These differ between a run and its replay in one shell, and would move a program's heap.
    let tells_how_reached = |name: &OsString| ["_", "OLDPWD", "SHLVL"].iter().any(|it| name == it);
    let inherited = env::vars_os()
        .filter(|(name, _)| !command.unset.contains(name) && !tells_how_reached(name));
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
        let own = run.processes.all().into_iter().filter(|it| Rc::ptr_eq(&it.group.tree, tree));
        tree.kill_all(|| own.rev().for_each(|process| run.kill(&process)));
    }
}
