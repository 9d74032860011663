//! A run's own ids of processes and of System V's objects, which then follow from its seed.
//!
//! The namespace's first process only keeps it alive. That is a fork of this one, which may have
//! threads, so it makes only system calls.

use std::ffi::{CStr, c_int};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr;
use std::sync::{Mutex, PoisonError};

use super::launch::{block_signals, close_all_from, fork};
use super::{Pid, check};

pub(crate) struct Namespace {
    keeper: Pid,
    pub(super) pidfd: OwnedFd,
    /// The kinds of namespace that it has.
    pub(super) kinds: c_int,
    news: io::PipeReader,
    /// When this closes, the keeper ends, and the kernel kills all that is left.
    _lifeline: io::PipeWriter,
}

impl Namespace {
    /// Processes in it are numbered on from `last_id`. It is ready once it is [settled](Self::settle).
    pub fn begin(last_id: u32) -> io::Result<Self> {
        // With the privilege, users and groups can stay as they are.
        let kinds = libc::CLONE_NEWPID | libc::CLONE_NEWNS | libc::CLONE_NEWIPC;
        Self::with(kinds, last_id).or_else(|_| Self::with(kinds | libc::CLONE_NEWUSER, last_id))
    }

    fn with(kinds: c_int, last_id: u32) -> io::Result<Self> {
        let ((orders, lifeline), (news, reports)) = (io::pipe()?, io::pipe()?);
        let (user, group) = (super::user(), rustix::process::getegid().as_raw());
        let maps = [user, group].map(|id| format!("{id} {id} 1"));
        let (last_id, keeper) = (last_id.to_string(), fork(kinds)?);
        if keeper == 0 {
            let maps = (kinds & libc::CLONE_NEWUSER != 0).then_some(&maps);
            keep(set_up(maps, &last_id), orders.as_raw_fd(), reports.as_raw_fd());
        }
        let pidfd = super::pidfd_of(keeper).inspect_err(|_| end(keeper))?;
        Ok(Self { keeper, pidfd, kinds, news, _lifeline: lifeline })
    }

    pub fn has_own_users(&self) -> bool {
        self.kinds & libc::CLONE_NEWUSER != 0
    }

    /// A file's user and group, as its programs see them.
    pub fn show_owners(&self, owners: [u32; 2]) -> [u32; 2] {
        const NOBODY: u32 = 65_534;
        let own = || [super::user(), rustix::process::getegid().as_raw()];
        let own = if self.has_own_users() { own() } else { owners };
        [0, 1].map(|index| if owners[index] == own[index] { own[index] } else { NOBODY })
    }

    /// Waits until its keeper has set it up, which a container may forbid.
    pub fn settle(mut self) -> io::Result<Self> {
        let mut errno = [0; 4];
        self.news.read_exact(&mut errno)?;
        match c_int::from_ne_bytes(errno) {
            0 => Ok(self),
            errno => Err(io::Error::from_raw_os_error(errno)),
        }
    }
}

fn write_file(path: &CStr, text: &str) -> io::Result<()> {
    use rustix::fs::{Mode, OFlags};
    rustix::io::write(rustix::fs::open(path, OFlags::WRONLY, Mode::empty())?, text.as_bytes())?;
    Ok(())
}

fn set_up(maps: Option<&[String; 2]>, last_id: &str) -> io::Result<()> {
    block_signals();
    if let Some([users, groups]) = maps {
        write_file(c"/proc/self/setgroups", "deny")?;
        write_file(c"/proc/self/uid_map", users)?;
        write_file(c"/proc/self/gid_map", groups)?;
    }
    let (proc, safe) = (c"proc".as_ptr(), libc::MS_NOSUID | libc::MS_NODEV | libc::MS_NOEXEC);
    // SAFETY: the names are C strings.
    unsafe {
        let unseen = libc::MS_REC | libc::MS_SLAVE;
        check(libc::mount(ptr::null(), c"/".as_ptr(), ptr::null(), unseen, ptr::null()))?;
        check(libc::mount(proc, c"/proc".as_ptr(), proc, safe, ptr::null()))?;
    }
    // Without this file the ids start at 2, which is as steady.
    let _ = write_file(c"/proc/sys/kernel/ns_last_pid", last_id);
    Ok(())
}

fn keep(outcome: io::Result<()>, orders: c_int, reports: c_int) -> ! {
    let errno = outcome.map_or_else(|error| error.raw_os_error().unwrap_or(libc::EIO), |()| 0);
    // SAFETY: every pointer is to a local of the right type, or a C string.
    unsafe {
        libc::prctl(libc::PR_SET_NAME, c"init".as_ptr());
        libc::signal(libc::SIGCHLD, libc::SIG_IGN);
        libc::write(reports, (&raw const errno).cast(), 4);
        libc::dup2(orders, 0);
        close_all_from(1);
        libc::read(0, [0u8].as_mut_ptr().cast(), 1);
        libc::_exit(0)
    }
}

fn end(keeper: Pid) {
    super::signal_process(keeper, libc::SIGKILL);
    super::launch::await_child(keeper);
}

impl Drop for Namespace {
    fn drop(&mut self) {
        /// Taking namespaces apart is slow, so each keeper is reaped after a later run.
        static DYING: Mutex<Vec<Pid>> = Mutex::new(Vec::new());
        super::signal_process(self.keeper, libc::SIGKILL);
        // What this thread still traces there must be reaped, or the keeper could not end.
        super::ptrace::reap();
        let mut dying = DYING.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: it touches no memory.
        dying.retain(
            |keeper| unsafe { libc::waitpid(*keeper, ptr::null_mut(), libc::WNOHANG) } == 0,
        );
        dying.push(self.keeper);
    }
}
