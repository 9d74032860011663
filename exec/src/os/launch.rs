//! Starts a program under the filter, and under a small [child] that adopts its
//! orphans. That kills them all when told to, or when verbsim dies by any cause.

use std::ffi::{CString, c_char, c_int};
use std::fs::File;
use std::io::{self, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::ptr;
use std::rc::Rc;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};
use rustix::{stdio, thread};
use verbsim_dropin::protocol::doorbell::UNFILTERED;

use super::child::{self, Stack, address, syscall};
use super::{Listener, Namespace};

/// Linux's usual limit. Where mappings lie follows from it.
const STACK_LIMIT: u64 = 8 << 20;

/// How to start a program.
pub(crate) struct Launch {
    pub path: CString,
    pub arguments: Vec<CString>,
    pub environment: Vec<CString>,
    /// An absolute path.
    pub folder: CString,
    pub filter: Vec<libc::sock_filter>,
    pub fixes_addresses: bool,
}

pub(crate) struct Reaper {
    child: Option<(Pid, OwnedFd)>,
    /// Its closing, or a byte, is the order to kill.
    lifeline: io::PipeWriter,
    /// Brings the program's status.
    news: io::PipeReader,
    /// The reaper runs on it.
    _plan: Rc<Plan>,
}

/// What the new processes need, none of which they could allocate. The descriptors are their copies.
struct Plan {
    launch: Launch,
    lists: [Vec<*const c_char>; 2],
    streams: [Option<RawFd>; 3],
    /// Its pidfd and its kinds.
    namespace: Option<(RawFd, c_int)>,
    files: Rlimit,
    orders: RawFd,
    lifeline: RawFd,
    reports: RawFd,
    /// Takes the listener, or an errno, to the scheduler.
    socket: RawFd,
    /// The signals that this thread blocks.
    mask: u64,

    /// The reaper's id, or an errno's negative.
    reaper: AtomicI32,
    /// The go-between's, the reaper's and the program's.
    stacks: [Stack; 3],
}

impl Launch {
    /// `streams` are its standard input, output and error, where they are not this process's. Once
    /// this returns, the listener's first call is the program's `execve`.
    pub fn spawn(
        self,
        streams: [Option<File>; 3],
        namespace: Option<&Namespace>,
    ) -> io::Result<(Reaper, Listener)> {
        let ((orders, lifeline), (news, reports)) = (io::pipe()?, io::pipe()?);
        let (ours, theirs) = UnixStream::pair()?;
        let list =
            |all: &[CString]| all.iter().map(|it| it.as_ptr()).chain([ptr::null()]).collect();
        let mask = child::set_signal_mask(u64::MAX);
        child::set_signal_mask(mask);

        let plan = Rc::new(Plan {
            lists: [list(&self.arguments), list(&self.environment)],
            launch: self,
            streams: streams.each_ref().map(|file| file.as_ref().map(File::as_raw_fd)),
            namespace: namespace.map(|it| (it.pidfd.as_raw_fd(), it.kinds)),
            files: super::allow_many_files(),
            orders: orders.as_raw_fd(),
            lifeline: lifeline.as_raw_fd(),
            reports: reports.as_raw_fd(),
            socket: theirs.as_raw_fd(),
            mask,

            reaper: AtomicI32::new(-libc::EIO),
            stacks: Default::default(),
        });
        let flags = libc::CLONE_VM | libc::CLONE_VFORK;
        super::traps::lift();
        // SAFETY: this thread is suspended until it ends.
        child::await_child(unsafe { child::start(flags, &plan.stacks[0], go_between, &*plan) }?);
        let id = plan.reaper.load(Relaxed);
        let child = Pid::from_raw(id.max(0)).ok_or_else(|| io::Error::from_raw_os_error(-id))?;
        drop((orders, reports, theirs, streams));
        // Without its reaper's end to wait for, the plan could never be freed.
        let pidfd = super::pidfd_of(id).inspect_err(|_| std::mem::forget(Rc::clone(&plan)))?;
        let reaper = Reaper { child: Some((child, pidfd)), lifeline, news, _plan: plan };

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

/// One of a child's own descriptors.
fn borrow(fd: RawFd) -> BorrowedFd<'static> {
    // SAFETY: a child closes none that it goes on to use.
    unsafe { BorrowedFd::borrow_raw(fd) }
}

/// Only the children of a process that enters a namespace get ids there. So this one starts the reaper
/// as its own sibling.
extern "C" fn go_between(plan: &Plan) {
    let enter = |(fd, kinds): (RawFd, c_int)| {
        let kinds = thread::ThreadNameSpaceType::from_bits_retain(kinds as u32);
        // A kill for want of memory takes all who share it. The namespace's end then sweeps up.
        thread::move_into_thread_name_spaces(borrow(fd), kinds).map(|()| libc::CLONE_VM)
    };
    // SAFETY: the `Reaper` keeps the plan until this has ended.
    let start =
        |flags| unsafe { child::start(flags | libc::CLONE_PARENT, &plan.stacks[1], reaper, plan) };
    let started = plan.namespace.map_or(Ok(0), enter).and_then(start);
    plan.reaper.store(started.map_or_else(|it| -it.raw_os_error(), Pid::as_raw_pid), Relaxed);
}

extern "C" fn reaper(plan: &Plan) {
    child::set_disposition(libc::SIGCHLD, Some(libc::SIG_DFL));
    // SAFETY: the plan outlasts the reaper, whose end kills this.
    let start = |()| unsafe { child::start(libc::CLONE_VM, &plan.stacks[2], program, plan) };
    match process::set_child_subreaper(Some(Pid::INIT)).and_then(start) {
        Ok(program) => reap(program, plan),
        Err(errno) => plan.send(Err(errno)),
    }
}

extern "C" fn program(plan: &Plan) {
    plan.send(plan.prepare_program().and_then(|()| plan.install_filter()));
}

impl Plan {
    fn prepare_program(&self) -> Result<()> {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        // If verbsim is killed before the `execve`, this copy would hide that from the reaper.
        // SAFETY: it is this process's own, and nothing here uses it.
        unsafe { rustix::io::close(self.lifeline) };
        // A handler would act on verbsim's own memory.
        for signal in 1..=64 {
            if signal == libc::SIGPIPE || child::set_disposition(signal, None) > libc::SIG_IGN {
                child::set_disposition(signal, Some(libc::SIG_DFL));
            }
        }
        process::chdir(self.launch.folder.as_c_str())?;
        let places = [stdio::dup2_stdin, stdio::dup2_stdout, stdio::dup2_stderr];
        for (fd, place) in self.streams.into_iter().zip(places) {
            fd.map(borrow).map_or(Ok(()), place)?;
        }
        if self.launch.fixes_addresses {
            let fixed = libc::ADDR_NO_RANDOMIZE as usize;
            // SAFETY: it touches no memory. If it is refused, the program's first stack shows that.
            let _ = unsafe { syscall(libc::SYS_personality, [fixed, 0, 0, 0]) };
            let maximum = process::getrlimit(Resource::Stack).maximum;
            let current = Some(STACK_LIMIT.min(maximum.unwrap_or(u64::MAX)));
            let _ = process::setrlimit(Resource::Stack, Rlimit { current, maximum });
        }
        child::set_signal_mask(self.mask);
        Ok(())
    }

    /// Gives the listener.
    fn install_filter(&self) -> Result<RawFd> {
        let filter = &self.launch.filter;
        let program =
            libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
        // The last keeps an older kernel from slowing the program against speculation.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER
            | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
            | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        thread::set_no_new_privs(true)?;
        let args = [libc::SECCOMP_SET_MODE_FILTER as usize, flags as usize, address(&program), 0];
        // SAFETY: the filter has the length that is given.
        let listener = unsafe { syscall(libc::SYS_seccomp, args) }?;
        // This comes last, since this process holds more files than the program may.
        let _ = process::setrlimit(Resource::Nofile, self.files);
        Ok(listener)
    }

    /// Tells the scheduler why there is no listener; or sends it, and becomes the program.
    fn send(&self, listener: Result<RawFd>) {
        #[repr(C)]
        struct Rights(libc::cmsghdr, RawFd);
        let header = libc::cmsghdr {
            cmsg_len: size_of::<libc::cmsghdr>() + size_of::<RawFd>(),
            cmsg_level: libc::SOL_SOCKET,
            cmsg_type: libc::SCM_RIGHTS,
        };
        let errno = listener.err().map_or(0, Errno::raw_os_error);
        let (rights, data) = (Rights(header, listener.unwrap_or(-1)), [address(&errno), 4]);
        let control = if listener.is_ok() { size_of::<Rights>() } else { 0 };
        // A `msghdr`.
        let message = [0, 0, address(&data), 1, address(&rights), control, 0];
        let socket = self.socket as usize | UNFILTERED as usize;
        let [arguments, environment] = self.lists.each_ref().map(|list| address(list.as_ptr()));
        let path = address(self.launch.path.as_ptr());
        // SAFETY: the message points to these locals, and the lists end in nulls.
        unsafe {
            let _ = syscall(libc::SYS_sendmsg, [socket, address(&message), 0, 0]);
            // The scheduler sees why, if it fails.
            let _ =
                listener.and_then(|_| syscall(libc::SYS_execve, [path, arguments, environment, 0]));
        }
    }
}

/// Returns when it has no child left.
fn reap(program: Pid, plan: &Plan) {
    // Out of reach of whatever is aimed at verbsim's name or group.
    let _ = (thread::set_name(c"reaper"), process::setpgid(None, None));
    let _ = (stdio::dup2_stdin(borrow(plan.orders)), stdio::dup2_stdout(borrow(plan.reports)));
    child::close_all_from(2);

    let sigchld: u64 = 1 << (libc::SIGCHLD - 1);
    let args = [usize::MAX, address(&sigchld), 8, libc::SFD_NONBLOCK as usize];
    // SAFETY: the set has the size that is given.
    let deaths = unsafe { syscall(libc::SYS_signalfd4, args) }.map_or(stdio::stdin(), borrow);
    let mut fds = [stdio::stdin(), deaths].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    let any = WaitOptions::NOHANG | WaitOptions::from_bits_retain(libc::__WALL as u32);
    loop {
        let killing = !fds[0].revents().is_empty();
        if killing {
            let _ = kill_children();
        }
        let _ = match process::wait(any) {
            Err(_) => return,
            // A child's death hands its own children over, who are then killed in turn.
            Ok(None) if killing => {
                poll(&mut fds[1..], Some(&Timespec { tv_sec: 0, tv_nsec: 10_000_000 }))
            }
            Ok(None) => poll(&mut fds, None),
            Ok(Some((dead, status))) if dead == program => {
                rustix::io::write(stdio::stdout(), &status.as_raw().to_ne_bytes())
            }
            Ok(Some(_)) => continue,
        };
        if fds[1].revents().contains(PollFlags::IN) {
            let _ = rustix::io::read(deaths, &mut [0; 128]);
        }
    }
}

fn kill_children() -> Result<()> {
    let mut list = [0u8; 4096];
    let file = rustix::fs::open(c"/proc/thread-self/children", OFlags::RDONLY, Mode::empty())?;
    let len = rustix::io::read(&file, &mut list);
    child::close(file);
    // Each id ends in a space, unless the buffer cut it short.
    let ids =
        list[..len?].split_inclusive(|byte| *byte == b' ').filter_map(|id| id.strip_suffix(b" "));
    for child in ids.filter_map(|id| str::from_utf8(id).ok()?.parse().ok()) {
        super::signal_process(child, libc::SIGKILL);
    }
    Ok(())
}

impl Reaper {
    pub fn pid(&self) -> Option<super::Pid> {
        self.child.as_ref().map(|(pid, _)| pid.as_raw_pid())
    }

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
            child::await_child(child);
        }
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        self.kill_all();
    }
}
