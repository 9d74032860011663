//! A System V segment of a program's, as this process reaches it.
//!
//! A process that has threads cannot enter another user namespace. So a [child] does, and what it
//! attaches is in the memory that both share.

use std::ffi::c_int;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::ptr;
use std::sync::atomic::{AtomicI32, Ordering};

use rustix::io::{Errno, Result};

use super::child::{self, Stack};
use super::{PAGE, Pid};

pub(crate) struct Segment {
    id: c_int,
    /// Those that the id belongs to and this process is not in, in the order in which to enter them.
    namespaces: Vec<File>,
}

/// The segment is attached to this process, until this is dropped.
pub(crate) struct Attached {
    pub addresses: Range<u64>,
    room: Range<u64>,
}

/// A call for the child to make, and its errno.
struct Plan<'a> {
    namespaces: &'a [File],
    call: (libc::c_long, [usize; 4]),
    errno: AtomicI32,
}

extern "C" fn enter_and_call(plan: &Plan<'_>) {
    // SAFETY: it touches no memory.
    let enter =
        |it: &File| unsafe { child::syscall(libc::SYS_setns, [it.as_raw_fd() as usize, 0, 0, 0]) };
    let entered = plan.namespaces.iter().try_for_each(|it| enter(it).map(drop));
    // SAFETY: the caller of `Segment::call` answers for it.
    let result = entered.and_then(|()| unsafe { child::syscall(plan.call.0, plan.call.1) });
    plan.errno.store(result.err().map_or(0, Errno::raw_os_error), Ordering::Release);
}

impl Segment {
    /// The one that a thread knows by this id.
    pub fn of(tid: Pid, id: c_int) -> io::Result<Self> {
        let mut namespaces = Vec::new();
        for kind in ["user", "ipc"] {
            let theirs = File::open(format!("/proc/{tid}/ns/{kind}"))?;
            if theirs.metadata()?.ino() != fs::metadata(format!("/proc/self/ns/{kind}"))?.ino() {
                namespaces.push(theirs);
            }
        }
        Ok(Self { id, namespaces })
    }

    /// # Safety
    ///
    /// As the system call requires.
    unsafe fn call(&self, number: libc::c_long, [b, c]: [usize; 2]) -> Result<()> {
        let (call, stack) = ((number, [self.id as usize, b, c, 0]), Stack::default());
        let plan = Plan { namespaces: &self.namespaces, call, errno: libc::EINTR.into() };
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES;
        // SAFETY: this thread goes on only once the child has ended.
        child::await_child(unsafe { child::start(flags, &stack, enter_and_call, &plan) }?);
        match plan.errno.load(Ordering::Acquire) {
            0 => Ok(()),
            errno => Err(Errno::from_raw_os_error(errno)),
        }
    }

    /// The bytes in its pages, or `None` if it is no more.
    pub fn size(&self) -> Result<Option<u64>> {
        // SAFETY: it has only numbers.
        let mut status: libc::shmid_ds = unsafe { std::mem::zeroed() };
        let args = [libc::IPC_STAT as usize, child::address(&raw mut status)];
        // SAFETY: it writes only the status.
        match unsafe { self.call(libc::SYS_shmctl, args) } {
            Err(Errno::INVAL | Errno::IDRM) => Ok(None),
            result => result.map(|()| Some((status.shm_segsz as u64).next_multiple_of(PAGE))),
        }
    }

    /// Gives `None` if it is no more. Programs can count attachments, so none may run meanwhile.
    pub fn attach(&self) -> Result<Option<Attached>> {
        /// Huge pages need their own alignment, and round the size up.
        const LARGEST_PAGE: u64 = 1 << 30;
        use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
        let Some(size) = self.size()? else { return Ok(None) };
        let (len, flags) = (size + 2 * LARGEST_PAGE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel picks the address.
        let room =
            unsafe { mmap_anonymous(ptr::null_mut(), len as usize, ProtFlags::empty(), flags) }?;
        let room = room.expose_provenance() as u64;
        let start = room.next_multiple_of(LARGEST_PAGE);
        let attached = Attached { addresses: start..start + size, room: room..room + len };
        // SAFETY: it replaces only a part of the room that has just been taken.
        unsafe { self.call(libc::SYS_shmat, [start as usize, libc::SHM_REMAP as usize]) }?;
        Ok(Some(attached))
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        let Range { start, end } = self.room;
        let at = ptr::with_exposed_provenance_mut(start as usize);
        // SAFETY: `attach` mapped this, and no reference covers it.
        let _ = unsafe { rustix::mm::munmap(at, (end - start) as usize) };
    }
}
