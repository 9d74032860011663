//! Starts a program under a small process that adopts its orphans, and kills them all when told
//! to, or when verbsim dies by any cause.
//!
//! That process is a fork of this one, which may have threads, so it makes only system calls.

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::{mem, ptr};

use super::{Pid, check, pipe};

pub(crate) struct Reaper {
    child: Child,
    /// Its closing, or a byte, is the order to kill.
    lifeline: File,
    /// Brings the program's id, and then its status.
    news: File,
    pub program: Pid,
}

impl Reaper {
    pub fn spawn(mut command: Command, fix_addresses: bool) -> io::Result<Self> {
        let ((orders, lifeline), (mut news, reports)) = (pipe()?, pipe()?);
        let ends = [orders.as_raw_fd(), reports.as_raw_fd()];
        let files = super::allow_many_files();
        // SAFETY: the closure makes only system calls.
        let child =
            unsafe { command.pre_exec(move || split(ends, files, fix_addresses)) }.spawn()?;
        let mut program = [0; 4];
        news.read_exact(&mut program)?;
        Ok(Self { child, lifeline, news, program: Pid::from_ne_bytes(program) })
    }

    pub fn pid(&self) -> Pid {
        self.child.id() as Pid
    }

    pub fn news(&self) -> BorrowedFd<'_> {
        self.news.as_fd()
    }

    /// How the program ended, the first time that this is asked after it has.
    pub fn take_status(&self) -> Option<ExitStatus> {
        let mut status = [0; 4];
        match (&self.news).read(&mut status).ok()? {
            // The reaper was killed, and the program with it.
            0 => Some(ExitStatus::from_raw(libc::SIGKILL)),
            _ => Some(ExitStatus::from_raw(c_int::from_ne_bytes(status))),
        }
    }

    /// Returns once every process of the tree is gone.
    pub fn kill_all(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = self.lifeline.write(&[0]);
            let _ = self.child.wait();
        }
    }
}

/// Returns only in the program's process.
fn split(
    [orders, reports]: [c_int; 2],
    files: libc::rlimit,
    fix_addresses: bool,
) -> io::Result<()> {
    // SAFETY: every pointer is to a local of the right type.
    unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::sigprocmask(libc::SIG_SETMASK, &all, &mut before);
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        check(libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1))?;
        let program = check(libc::fork())?;
        if program != 0 {
            reap(program, orders, reports);
        }
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        libc::setrlimit(libc::RLIMIT_NOFILE, &files);
        if fix_addresses {
            libc::personality(libc::ADDR_NO_RANDOMIZE as u64);
        }
        libc::sigprocmask(libc::SIG_SETMASK, &before, ptr::null_mut());
    }
    Ok(())
}

fn reap(program: Pid, orders: c_int, reports: c_int) -> ! {
    // SAFETY: every pointer is to a local of the right type.
    unsafe {
        let report = |value: c_int| libc::write(1, (&raw const value).cast(), 4);
        // Out of reach of whatever is aimed at verbsim's name or group.
        libc::prctl(libc::PR_SET_NAME, c"reaper".as_ptr());
        libc::setpgid(0, 0);
        libc::dup2(orders, 0);
        libc::dup2(reports, 1);
        report(program);
        if libc::syscall(libc::SYS_close_range, 2, c_int::MAX, 0) < 0 {
            for fd in 2..libc::sysconf(libc::_SC_OPEN_MAX).min(1 << 16) {
                libc::close(fd as c_int);
            }
        }
        let mut deaths = mem::zeroed();
        libc::sigaddset(&mut deaths, libc::SIGCHLD);
        let deaths = libc::signalfd(-1, &deaths, libc::SFD_NONBLOCK);
        let mut fds = [0, deaths].map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
        let mut status = 0;
        loop {
            let killing = fds[0].revents != 0;
            if killing {
                kill_children();
            }
            match libc::waitpid(-1, &mut status, libc::WNOHANG | libc::__WALL) {
                -1 => libc::_exit(0),
                // A child's death hands its own children over, who are then killed in turn.
                0 if killing => _ = libc::poll(&mut fds[1], 1, 10),
                0 => _ = libc::poll(fds.as_mut_ptr(), 2, -1),
                dead if dead == program => _ = report(status),
                _ => {}
            }
            libc::read(deaths, [0u8; 128].as_mut_ptr().cast(), 128);
        }
    }
}

fn kill_children() {
    let mut list = [0u8; 4096];
    // SAFETY: the path is a C string, and the buffer has the length that is given.
    let len = unsafe {
        let fd = libc::open(c"/proc/thread-self/children".as_ptr(), libc::O_RDONLY);
        let len = libc::read(fd, list.as_mut_ptr().cast(), list.len());
        libc::close(fd);
        len.max(0) as usize
    };
    // Each id ends in a space, unless the buffer cut it short.
    let ids =
        list[..len].split_inclusive(|byte| *byte == b' ').filter_map(|id| id.strip_suffix(b" "));
    for child in ids.filter_map(|id| str::from_utf8(id).ok()?.parse().ok()) {
        super::signal_process(child, libc::SIGKILL);
    }
}
