//! Starts a program under the filter, and under a small process that adopts its orphans. That
//! kills them all when told to, or when verbsim dies by any cause.
//!
//! These processes are forks of this one, which may have threads, so they make only system calls.

use std::ffi::{CString, c_char, c_int, c_void};
use std::fs::File;
use std::io::{self, IoSliceMut, Read, Write};
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::ptr;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use verbsim_dropin::protocol::doorbell::UNFILTERED;

use super::{Listener, Namespace, Pid, check};

/// Linux's usual limit. Where mappings lie follows from it.
const STACK_LIMIT: u64 = 8 << 20;

/// How to start a program.
pub(crate) struct Launch<'a> {
    pub path: CString,
    pub arguments: Vec<CString>,
    pub environment: Vec<CString>,
    /// An absolute path.
    pub folder: CString,
    /// Standard input, output and error, where they are not this process's.
    pub streams: [Option<File>; 3],
    pub filter: &'a [libc::sock_filter],
    pub namespace: Option<&'a Namespace>,
    pub fixes_addresses: bool,
}

pub(crate) struct Reaper {
    child: Option<(Pid, OwnedFd)>,
    /// Its closing, or a byte, is the order to kill.
    lifeline: io::PipeWriter,
    /// Brings the program's status.
    news: io::PipeReader,
}

/// What the new processes need, none of which they could allocate.
struct Plan<'a> {
    launch: &'a Launch<'a>,
    lists: [Vec<*const c_char>; 2],
    files: libc::rlimit,
    orders: c_int,
    reports: c_int,
    /// Takes the listener, or an errno, to the scheduler.
    socket: c_int,
    /// The signals that this thread blocks.
    mask: libc::sigset_t,
    /// The reaper's id, or an errno's negative.
    reaper: AtomicI32,
}

impl Launch<'_> {
    /// Once this returns, the listener's first call is the program's `execve`. The new processes take a
    /// while to get there, and `meanwhile` is called in that time.
    pub fn spawn(&self, meanwhile: impl FnOnce()) -> io::Result<(Reaper, Listener)> {
        let ((orders, lifeline), (news, reports)) = (io::pipe()?, io::pipe()?);
        let (ours, theirs) = UnixStream::pair()?;
        let list =
            |all: &[CString]| all.iter().map(|it| it.as_ptr()).chain([ptr::null()]).collect();
        let plan = Plan {
            launch: self,
            lists: [list(&self.arguments), list(&self.environment)],
            files: super::allow_many_files(),
            orders: orders.as_raw_fd(),
            reports: reports.as_raw_fd(),
            socket: theirs.as_raw_fd(),
            mask: block_signals(),
            reaper: AtomicI32::new(-libc::EIO),
        };
        let child = plan.start_reaper();
        // SAFETY: the mask is valid.
        unsafe { libc::sigprocmask(libc::SIG_SETMASK, &plan.mask, ptr::null_mut()) };
        let child = child?;
        drop((orders, reports, theirs));
        let reaper = Reaper { child: Some((child, super::pidfd_of(child)?)), lifeline, news };
        meanwhile();
        Ok((reaper, receive_listener(&ours)?))
    }
}

fn receive_listener(socket: &UnixStream) -> io::Result<Listener> {
    let (mut errno, mut room) =
        ([0; 4], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = RecvAncillaryBuffer::new(&mut room);
    let into = &mut [IoSliceMut::new(&mut errno)];
    rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(socket, into, &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    let fd = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    });
    // With no errno either, the descriptor did not fit.
    let errno =
        Some(c_int::from_ne_bytes(errno)).filter(|errno| *errno != 0).unwrap_or(libc::EMFILE);
    fd.map(Listener::new).ok_or_else(|| io::Error::from_raw_os_error(errno))
}

/// Gives the mask before.
pub(super) fn block_signals() -> libc::sigset_t {
    // SAFETY: both sets are locals.
    unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::sigprocmask(libc::SIG_SETMASK, &all, &mut before);
        before
    }
}

pub(super) fn close_all_from(first: c_int) {
    // SAFETY: only a process that will use none of them calls this.
    unsafe { libc::syscall(libc::SYS_close_range, first, c_int::MAX, 0) };
}

pub(super) fn await_child(child: Pid) {
    // SAFETY: it touches no memory.
    let wait = || check(unsafe { libc::waitpid(child, ptr::null_mut(), 0) });
    while wait().is_err_and(|error| error.kind() == io::ErrorKind::Interrupted) {}
}

/// A fork that takes none of libc's locks, which another thread may have held at an earlier one.
pub(super) fn fork(flags: c_int) -> io::Result<Pid> {
    // SAFETY: each child makes only system calls, and never returns.
    check(unsafe { libc::syscall(libc::SYS_clone, flags | libc::SIGCHLD, 0) } as c_int)
}

impl Plan<'_> {
    /// Only the children of a process that enters a namespace get ids there. So a go-between, which
    /// borrows this one's memory for a moment, starts the reaper as its own sibling.
    fn start_reaper(&self) -> io::Result<Pid> {
        extern "C" fn go_between(plan: *mut c_void) -> c_int {
            // SAFETY: its owner is suspended until this ends.
            let plan = unsafe { &*plan.cast::<Plan<'_>>() };
            // SAFETY: it touches no memory.
            let enter =
                |it: &Namespace| check(unsafe { libc::setns(it.pidfd.as_raw_fd(), it.kinds) });
            let errno = |error: io::Error| error.raw_os_error().unwrap_or(libc::EIO);
            match plan.launch.namespace.map_or(Ok(0), enter).and_then(|_| fork(libc::CLONE_PARENT))
            {
                Ok(0) => {
                    let Err(error) = plan.carry_out();
                    plan.send(errno(error), None);
                }
                forked => plan.reaper.store(forked.unwrap_or_else(|error| -errno(error)), Relaxed),
            }
            0
        }
        let mut stack = Vec::<u128>::with_capacity(4096);
        let top = stack.spare_capacity_mut().as_mut_ptr_range().end.cast();
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: the stack and the plan outlast it, and it changes nothing else but errno.
        await_child(check(unsafe {
            libc::clone(go_between, top, flags, ptr::from_ref(self).cast_mut().cast())
        })?);
        match self.reaper.load(Relaxed) {
            reaper @ 0.. => Ok(reaper),
            errno => Err(io::Error::from_raw_os_error(-errno)),
        }
    }

    fn carry_out(&self) -> io::Result<std::convert::Infallible> {
        // SAFETY: every pointer is to a local of the right type, or a C string.
        unsafe {
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            check(libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1))?;
            if let program @ 1.. = fork(0)? {
                reap(program, self.orders, self.reports);
            }
            self.prepare_program()?;
            libc::sigprocmask(libc::SIG_SETMASK, &self.mask, ptr::null_mut());
            self.send(0, Some(self.install_filter()?));
            libc::execve(self.launch.path.as_ptr(), self.lists[0].as_ptr(), self.lists[1].as_ptr());
            // The scheduler has seen why that failed.
            libc::_exit(127)
        }
    }

    fn prepare_program(&self) -> io::Result<()> {
        // SAFETY: every pointer is to a local of the right type, or a C string.
        unsafe {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
            check(libc::chdir(self.launch.folder.as_ptr()))?;
            for (file, fd) in self.launch.streams.iter().zip(0..) {
                file.as_ref().map_or(Ok(0), |file| check(libc::dup2(file.as_raw_fd(), fd)))?;
            }
            if self.launch.fixes_addresses {
                // If this is refused, the program's first stack shows it.
                libc::personality(libc::ADDR_NO_RANDOMIZE as u64);
                let mut stack = mem::zeroed();
                libc::getrlimit(libc::RLIMIT_STACK, &mut stack);
                stack.rlim_cur = STACK_LIMIT.min(stack.rlim_max);
                libc::setrlimit(libc::RLIMIT_STACK, &stack);
            }
        }
        Ok(())
    }

    fn install_filter(&self) -> io::Result<c_int> {
        let filter = self.launch.filter;
        let program =
            libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
        // The last keeps an older kernel from slowing the program against speculation.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER
            | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
            | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        // SAFETY: the filter has the length that is given.
        unsafe {
            check(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))?;
            let mode = libc::SECCOMP_SET_MODE_FILTER;
            let listener = check(libc::syscall(libc::SYS_seccomp, mode, flags, &program) as c_int)?;
            // This comes last, since this process holds more files than the program may.
            libc::setrlimit(libc::RLIMIT_NOFILE, &self.files);
            Ok(listener)
        }
    }

    fn send(&self, errno: c_int, fd: Option<c_int>) {
        #[repr(C)]
        struct Rights(libc::cmsghdr, c_int);
        let header = libc::cmsghdr {
            cmsg_len: size_of::<libc::cmsghdr>() + size_of::<c_int>(),
            cmsg_level: libc::SOL_SOCKET,
            cmsg_type: libc::SCM_RIGHTS,
        };
        let mut rights = Rights(header, fd.unwrap_or(-1));
        let mut data = libc::iovec { iov_base: (&raw const errno).cast_mut().cast(), iov_len: 4 };
        // SAFETY: the message points to these locals, and has their lengths.
        unsafe {
            let mut message: libc::msghdr = mem::zeroed();
            (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
            if fd.is_some() {
                (message.msg_control, message.msg_controllen) =
                    ((&raw mut rights).cast(), size_of::<Rights>());
            }
            libc::syscall(libc::SYS_sendmsg, self.socket as u64 | UNFILTERED, &message, 0);
        }
    }
}

fn reap(program: Pid, orders: c_int, reports: c_int) -> ! {
    // SAFETY: every pointer is to a local of the right type.
    unsafe {
        // Out of reach of whatever is aimed at verbsim's name or group.
        libc::prctl(libc::PR_SET_NAME, c"reaper".as_ptr());
        libc::setpgid(0, 0);
        libc::dup2(orders, 0);
        libc::dup2(reports, 1);
        close_all_from(2);
        let mut deaths = mem::zeroed();
        libc::sigaddset(&mut deaths, libc::SIGCHLD);
        let deaths = libc::signalfd(-1, &deaths, libc::SFD_NONBLOCK);
        let mut fds = [0, deaths].map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
        let mut status: c_int = 0;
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
                dead if dead == program => _ = libc::write(1, (&raw const status).cast(), 4),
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

impl Reaper {
    /// What becomes readable when the program has ended.
    pub fn news(&self) -> BorrowedFd<'_> {
        self.news.as_fd()
    }

    /// Waits for the program's status. It comes once.
    pub fn await_status(&self) -> ExitStatus {
        let mut status = [0; 4];
        // If the reaper was killed, so was the program.
        let read = (&self.news).read_exact(&mut status);
        ExitStatus::from_raw(read.map_or(libc::SIGKILL, |()| c_int::from_ne_bytes(status)))
    }

    /// Returns once every process of the tree is gone.
    pub fn kill_all(&mut self) {
        if let Some((child, pidfd)) = self.child.take() {
            if !super::is_readable(&pidfd) {
                let _ = self.lifeline.write(&[0]);
            }
            super::await_end(&pidfd);
            await_child(child);
        }
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        self.kill_all();
    }
}
