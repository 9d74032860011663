//! XRC domains, which processes share by naming one file.

use super::context;
use super::object::Object;
use crate::prelude::*;
use crate::protocol::verbs::{CloseXrcd, OpenXrcd};

pub type Xrcd = Object<c::ibv_xrcd>;

/// The generation tells a file from a deleted one that had its inode.
fn identify(fd: c_int) -> Result<[u64; 3], Errno> {
    const FS_IOC_GETVERSION: usize = 0x8008_7601;
    let (mut status, mut generation) = ([0u64; 18], 0u64);
    // SAFETY: there is room for a `struct stat`, which starts with the two numbers, and for a `long`.
    unsafe {
        syscall!(FSTAT, fd, status.as_mut_ptr())?;
        let _ = syscall!(IOCTL, fd, FS_IOC_GETVERSION, &raw mut generation);
    }
    Ok([status[0], status[1], generation])
}

pub unsafe extern "C" fn open_xrcd(
    context: *mut c::ibv_context,
    attr: *mut c::ibv_xrcd_init_attr,
) -> *mut c::ibv_xrcd {
    const O_CREAT: c_int = 0o100;
    const O_EXCL: c_int = 0o200;
    // SAFETY: the context is open, and the attributes are valid.
    let (id, c::ibv_xrcd_init_attr { comp_mask, fd, oflags }) =
        unsafe { (context::open(context).id, *attr) };
    or_null(|| {
        if comp_mask != c::IBV_XRCD_INIT_ATTR_FD | c::IBV_XRCD_INIT_ATTR_OFLAGS {
            return Err(refuse("ibv_open_xrcd", sys::EINVAL, "comp_mask needs just FD and OFLAGS"));
        }
        let file = (fd != -1).then(|| identify(fd)).transpose()?;
        let (may_create, must_create) = (oflags & O_CREAT != 0, oflags & O_EXCL != 0);
        let handle = ask(&OpenXrcd { context: id.context, file, may_create, must_create })?;
        Ok(Xrcd::give(c::ibv_xrcd { context }, id.sibling(handle), ()))
    })
}

pub unsafe extern "C" fn close_xrcd(xrcd: *mut c::ibv_xrcd) -> c_int {
    // SAFETY: the domain is live.
    or_errno(unsafe { Xrcd::destroy(xrcd, |xrcd| CloseXrcd { xrcd }) })
}
