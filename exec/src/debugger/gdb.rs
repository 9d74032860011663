//! The gdb process, and the files that tell it what to do.

use std::fs;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tempfile::TempDir;

use crate::{Debugging, os};

pub(super) struct Gdb {
    folder: TempDir,
    listener: UnixListener,
    /// A thread from before the run starts it, so that it inherits nothing of the scheduler's.
    starter: Option<(Sender<Command>, JoinHandle<io::Result<()>>)>,
}

impl Gdb {
    pub fn prepare() -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix("verbsim-gdb").tempdir()?;
        // No program has these under a name that gdb could open.
        for (name, image) in verbsim_dropin::IMAGES {
            fs::write(folder.path().join(name), image)?;
        }
        let listener = UnixListener::bind(folder.path().join("socket"))?;
        let (orders, order) = mpsc::channel();
        let starter = thread::Builder::new().spawn(move || order.recv().map_or(Ok(()), run))?;
        Ok(Self { folder, listener, starter: Some((orders, starter)) })
    }

    /// Starts it on an executable, and waits for it to connect.
    pub fn start(&mut self, program: &Path, plan: &Debugging) -> io::Result<UnixStream> {
        let (folder, script) = (self.folder.path().display(), self.folder.path().join("start"));
        // Only verbsim can start the program, and it has.
        fs::write(self.folder.path().join("run"), "define run\ncontinue\nend\n")?;
        let commands = [
            "set sysroot /",
            &format!("set solib-search-path {folder}"),
            "set can-use-hw-watchpoints 0",
            "set breakpoint pending on",
            &format!("with confirm off -- source {folder}/run"),
            &format!("define hook-stop\nsource {folder}/stop\nend"),
            &format!("target remote {folder}/socket\n"),
        ];
        fs::write(&script, commands.join("\n"))?;
        let mut command = Command::new("gdb");
        command.arg("-q").arg("-x").arg(script).arg("-se").arg(program).args(&plan.gdb.arguments);
        if plan.gdb.prints_to_stderr {
            command.stdout(io::stderr());
        }
        let (orders, starter) = self.starter.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
        let _ = orders.send(command);
        while !os::await_readable([self.listener.as_fd()], Duration::from_millis(20))[0] {
            if starter.is_finished() {
                return self.wait().and(Err(io::Error::other("it ended before it had connected")));
            }
        }
        Ok(self.listener.accept()?.0)
    }

    /// Has it say this at its next stop, and select a frame: the one with this address, or one that
    /// so many inlined functions come before.
    pub fn at_next_stop(&self, text: &str, frame: Option<(u64, usize)>) {
        let say = text.lines().map(|line| {
            let line = line.replace('\\', "\\\\").replace(char::is_control, " ");
            format!("echo {line}\\n\n")
        });
        let select = frame.map(|(ip, inlined)| {
            format!("while $pc != {ip:#x}\nup-silently\nend\nup-silently {inlined}\n")
        });
        // Without it, gdb stops all the same.
        let _ = fs::write(self.folder.path().join("stop"), String::from_iter(say.chain(select)));
    }

    /// Waits until its user has done, if it was started.
    pub fn wait(&mut self) -> io::Result<()> {
        let Some((orders, starter)) = self.starter.take() else { return Ok(()) };
        drop(orders);
        starter.join().unwrap_or(Ok(()))
    }
}

/// It gets the terminal to itself, so that Ctrl-C reaches neither verbsim nor the programs.
fn run(mut command: Command) -> io::Result<()> {
    if !io::stdin().is_terminal() || !os::terminal::is_ours() {
        return command.status().map(drop);
    }
    let mut child = command.process_group(0).spawn()?;
    let _lent = os::terminal::lend_to(child.id() as os::Pid);
    child.wait().map(drop)
}
