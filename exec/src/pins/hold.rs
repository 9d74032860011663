//! Taking hold of a new region's pages, with the kernel's checks.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use verbsim_sim::guest::Span;
use verbsim_verbs::{Errno, Error, Result};

use super::shared::SharedFiles;
use super::table::Kind;
use crate::os::maps::{self, Area};
use crate::os::{self, DmaBuf, Memory, PAGE, Pid, procfs};

/// The areas that cover some pages, cut to those, if the kernel could fault them all in.
pub(super) fn usable_areas(tid: Pid, pages: &Range<u64>, writes: bool) -> Result<Vec<Area>> {
    let fault =
        |at: u64, problem| Error::new(Errno::EFAULT, format!("the memory at {at:#x} {problem}"));
    let (mut areas, mut next) = (maps::overlapping(tid, pages), pages.start);
    for area in &mut areas {
        if area.range.start > next {
            break;
        }
        *area = area.within(pages);
        let last = area.range.end - PAGE;
        if writes && !area.is_writable {
            return Err(fault(next, "cannot be written, and the access flags need that"));
        } else if !writes && !area.is_readable {
            return Err(fault(next, "cannot be read"));
        } else if area.device != 0 && area.is_readable && Memory(tid).read::<u8>(last).is_err() {
            return Err(fault(last, "lies past the end of its file"));
        }
        next = area.range.end;
    }
    if next < pages.end { Err(fault(next, "is not mapped")) } else { Ok(areas) }
}

pub(super) fn kind_of(tid: Pid, area: &Area, shared: &SharedFiles) -> Kind {
    match area {
        Area { is_shared: true, .. } => Kind::Shared(shared.hold(tid, area), area.offset),
        Area { device: 0, .. } => Kind::Anonymous,
        Area { is_writable, device, inode, offset, name, .. } => {
            // A layered file system gives a mapping and its file different devices.
            let named = name.metadata().ok().filter(|file| file.ino() == *inode);
            let file = (named.map_or(*device, |file| file.dev()), *inode);
            Kind::Private { is_writable: *is_writable, file, offset: *offset }
        }
    }
}

/// Maps those pages of a thread's descriptor that cover a span of it.
pub(super) fn dma_buf(
    tid: Pid,
    fd: i32,
    (span, pages): (Span, Range<u64>),
    writes: bool,
) -> Result<DmaBuf> {
    let Some(flags) = procfs::descriptor_flags(tid, fd) else {
        return Err(Error::new(Errno(libc::EBADF), format!("the descriptor {fd} is not open")));
    };
    // A real dma-buf cannot be opened anew, and a container may refuse to copy a descriptor.
    let pidfd = procfs::status(tid).and_then(|status| os::pidfd_of(status.pid).ok());
    let copy = pidfd.and_then(|pidfd| os::copy_descriptor(&pidfd, fd).ok());
    let reopen = || {
        let (mut options, writes) = (File::options(), flags & libc::O_ACCMODE != libc::O_RDONLY);
        let options = options.read(true).write(writes).custom_flags(libc::O_NONBLOCK);
        options.open(format!("/proc/{tid}/fd/{fd}"))
    };
    let file = copy.map_or_else(reopen, |copy| Ok(copy.into()));
    let mapped = file.and_then(|it| DmaBuf::map(&it, pages, span.addr + span.len as u64, writes));
    mapped.map_err(|why| {
        Error::new(Errno::EINVAL, format!("the descriptor {fd} cannot serve as a dma-buf: {why}"))
    })
}
