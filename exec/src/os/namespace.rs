//! A run's own ids of processes, terminals and System V's objects, which then follow from its seed.
//!
//! The namespace's first process is a [child] that only keeps it alive.

use std::ffi::{CStr, c_int};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::mount::{self, MountFlags, MountPropagationFlags};
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::stdio;

use super::child::{self, Stack};

/// What the keeper needs. The descriptors are its copies.
struct Plan {
    /// Those of users and of groups, if it has users of its own.
    maps: Option<[String; 2]>,
    last_id: String,
    orders: RawFd,
    reports: RawFd,

    stack: Stack,
}

pub(crate) struct Namespace {
    keeper: (Pid, Arc<Plan>),
    pub(super) pidfd: OwnedFd,
    /// The kinds of namespace that it has.
    pub(super) kinds: c_int,

    /// When this closes, the keeper ends, and the kernel kills all that is left.
    _lifeline: io::PipeWriter,
}

impl Namespace {
    /// Processes in it are numbered on from `last_id`. A container may forbid it.
    pub fn new(last_id: u32) -> io::Result<Self> {
        // With the privilege, users and groups can stay as they are.
        let kinds = libc::CLONE_NEWPID | libc::CLONE_NEWNS | libc::CLONE_NEWIPC;
        Self::with(kinds, last_id).or_else(|_| Self::with(kinds | libc::CLONE_NEWUSER, last_id))
    }

    fn with(kinds: c_int, last_id: u32) -> io::Result<Self> {
        let ((orders, lifeline), (mut news, reports)) = (io::pipe()?, io::pipe()?);
        let pinned = super::Pinned::new();
        let maps = own_ids().map(|id| format!("{id} {id} 1"));
        let plan = Arc::new(Plan {
            maps: (kinds & libc::CLONE_NEWUSER != 0).then_some(maps),
            last_id: last_id.to_string(),
            orders: orders.as_raw_fd(),
            reports: reports.as_raw_fd(),

            stack: Stack::default(),
        });
        // SAFETY: the plan is kept until the keeper has been reaped.
        let keeper = unsafe { child::start(kinds | libc::CLONE_VM, &plan.stack, keep, &*plan) }?;
        let pidfd = super::pidfd_of(keeper.as_raw_pid()).inspect_err(|_| {
            let _ = process::kill_process(keeper, Signal::KILL);
            child::await_child(keeper);
        })?;
        let (namespace, mut errno) =
            (Self { keeper: (keeper, plan), pidfd, kinds, _lifeline: lifeline }, [0; 4]);
        drop(reports);
        news.read_exact(&mut errno)?;
        let _ = pinned.release(keeper.as_raw_pid());
        match c_int::from_ne_bytes(errno) {
            0 => Ok(namespace),
            errno => Err(io::Error::from_raw_os_error(errno)),
        }
    }

    pub fn has_own_users(&self) -> bool {
        self.kinds & libc::CLONE_NEWUSER != 0
    }

    /// A file's user and group, as its programs see them.
    pub fn show_owners(&self, owners: [u32; 2]) -> [u32; 2] {
        const NOBODY: u32 = 65_534;
        let own = if self.has_own_users() { own_ids() } else { owners };
        [0, 1].map(|index| if owners[index] == own[index] { own[index] } else { NOBODY })
    }
}

fn own_ids() -> [u32; 2] {
    [super::user(), process::getegid().as_raw()]
}

fn write_file(path: &CStr, text: &str) -> Result<()> {
    let file = rustix::fs::open(path, OFlags::WRONLY, Mode::empty())?;
    let written = rustix::io::write(&file, text.as_bytes());
    child::close(file);
    written.map(drop)
}

fn set_up(plan: &Plan) -> Result<()> {
    if let Some([users, groups]) = &plan.maps {
        write_file(c"/proc/self/setgroups", "deny")?;
        write_file(c"/proc/self/uid_map", users)?;
        write_file(c"/proc/self/gid_map", groups)?;
    }
    mount::mount_change(c"/", MountPropagationFlags::REC | MountPropagationFlags::DOWNSTREAM)?;
    let safe = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount::mount(c"proc", c"/proc", c"proc", safe, None)?;
    // The run then numbers its own pseudo-terminals. A machine without that folder has none.
    let terminals = MountFlags::NOSUID | MountFlags::NOEXEC;
    let _ = mount::mount(c"devpts", c"/dev/pts", c"devpts", terminals, c"ptmxmode=0666")
        .and_then(|()| mount::mount_bind(c"/dev/pts/ptmx", c"/dev/ptmx"));
    // Without this file the ids start at 2, which is as steady.
    let _ = write_file(c"/proc/sys/kernel/ns_last_pid", &plan.last_id);
    Ok(())
}

extern "C" fn keep(plan: &Plan) {
    let errno = set_up(plan).err().map_or(0, Errno::raw_os_error);
    // SAFETY: both are open until the keeper has done with them.
    let [orders, reports] =
        [plan.orders, plan.reports].map(|fd| unsafe { BorrowedFd::borrow_raw(fd) });
    let _ = rustix::thread::set_name(c"init");
    child::set_disposition(libc::SIGCHLD, Some(libc::SIG_IGN));
    let _ = (rustix::io::write(reports, &errno.to_ne_bytes()), stdio::dup2_stdin(orders));
    child::close_all_from(1);
    // Its slow end then does not preempt the thread that has killed it.
    let args = [0, libc::SCHED_BATCH as usize, child::address(&0), 0];
    // SAFETY: the parameter is a priority.
    let _ = unsafe { child::syscall(libc::SYS_sched_setscheduler, args) };

    let _ = rustix::io::read(stdio::stdin(), &mut [0]);
}

impl Drop for Namespace {
    fn drop(&mut self) {
        /// Taking namespaces apart is slow, so each keeper is reaped after a later run.
        static DYING: Mutex<Vec<(Pid, Arc<Plan>)>> = Mutex::new(Vec::new());
        let _ = process::kill_process(self.keeper.0, Signal::KILL);
        // What this thread still traces there must be reaped, or the keeper could not end.
        super::ptrace::reap();
        let mut dying = DYING.lock().unwrap_or_else(PoisonError::into_inner);
        dying.retain(|it| matches!(process::waitpid(Some(it.0), WaitOptions::NOHANG), Ok(None)));
        dying.push(self.keeper.clone());
    }
}
