//! Buffers that the library allocates, and the form of registration that can name one.

use super::memory::{ibv_reg_dmabuf_mr, ibv_reg_mr_iova2};
use super::object::only;
use crate::prelude::*;

const PAGE: usize = 4096;

// `ibv_mr_init_attr_mask`.
const IOVA: u64 = 1 << 0;
const ADDR: u64 = 1 << 1;
const FD: u64 = 1 << 2;
const FD_OFFSET: u64 = 1 << 3;
const BUF: u64 = 1 << 5;

// The program's allocator, so that its registration cache hears of a buffer's end.
unsafe extern "C" {
    fn posix_memalign(memory: *mut *mut c_void, alignment: usize, size: usize) -> c_int;

}

/// `ibv_buf`, which programs cannot see into.
pub struct Buffer {
    pd: *mut c::ibv_pd,
    start: *mut c_void,
    size: usize,
}

/// `ibv_mr_init_attr`. An older program's ends sooner, so a member is read only if the mask has it.
#[repr(C)]
pub struct Registration {
    length: usize,
    access: c_int,
    comp_mask: u64,
    iova: u64,
    addr: *mut c_void,
    fd: c_int,
    fd_offset: u64,
    dmah: *mut c_void,
    buf: *mut Buffer,
}

impl Buffer {
    fn admits(&self, pd: *mut c::ibv_pd, addr: *mut c_void, length: usize) -> bool {
        let offset = addr.addr().checked_sub(self.start.addr());
        let end = offset.and_then(|offset| offset.checked_add(length));
        pd == self.pd && end.is_some_and(|end| end <= self.size)
    }
}

exports! {
    pub unsafe extern "C" fn ibv_alloc_buf(
        pd: *mut c::ibv_pd,
        size: usize,
        buffer: *mut *mut Buffer,
    ) -> *mut c_void {
        let mut start = ptr::null_mut();
        // SAFETY: there is room for both pointers.
        or_null(|| unsafe {
            match posix_memalign(&mut start, PAGE, size) {
                0 => buffer.write(Box::into_raw(Box::new(Buffer { pd, start, size }))),
                errno => return Err(errno),
            }
            Ok(start)
        })
    }

    pub unsafe extern "C" fn ibv_free_buf(buffer: *mut Buffer) {
        // SAFETY: `ibv_alloc_buf` made both, and the program gives them up.
        unsafe { free(Box::from_raw(buffer).start) }
    }

    /// Every buffer is ordinary memory.
    pub extern "C" fn ibv_export_buf_dmabuf_fd(_buffer: *mut Buffer) -> c_int {
        sys::fail(sys::ENODATA)
    }

    pub unsafe extern "C" fn ibv_reg_buf_mr(
        pd: *mut c::ibv_pd,
        buf: *mut Buffer,
        addr: *mut c_void,
        length: usize,
        access: c_int,
    ) -> *mut c::ibv_mr {
        let (comp_mask, dmah) = (BUF | ADDR, ptr::null_mut());
        let attr =
            Registration { length, access, comp_mask, iova: 0, addr, fd: -1, fd_offset: 0, dmah, buf };
        // SAFETY: it asks the same of its caller.
        unsafe { ibv_reg_mr_ex(pd, &attr) }
    }

    pub unsafe extern "C" fn ibv_reg_mr_ex(
        pd: *mut c::ibv_pd,
        attr: *const Registration,
    ) -> *mut c::ibv_mr {
        // SAFETY: the domain is live, and the attributes have each member that their mask names.
        or_null(|| unsafe {
            let (mask, length) = ((*attr).comp_mask, (*attr).length);
            let known = IOVA | ADDR | FD | FD_OFFSET | BUF;
            only(mask, known, "ibv_reg_mr_ex with a DMA handle or an unknown comp_mask")?;
            if mask == FD | FD_OFFSET | IOVA {
                let Registration { fd, fd_offset, iova, access, .. } = *attr;
                return Ok(ibv_reg_dmabuf_mr(pd, fd_offset, length, iova, fd, access));
            }
            if mask & (ADDR | FD | FD_OFFSET) != ADDR {
                return Err(refuse("ibv_reg_mr_ex", sys::EINVAL, "it needs an address or a descriptor, and not both"));
            }
            let addr = (*attr).addr;
            let admits = |buffer: &Buffer| buffer.admits(pd, addr, length);
            if mask & BUF != 0 && !(*attr).buf.as_ref().is_some_and(admits) {
                return Err(refuse("ibv_reg_mr_ex", sys::EINVAL, "the range or the PD is not the buffer's"));
            }
            let iova = if mask & IOVA != 0 { (*attr).iova } else { addr.addr() as u64 };
            Ok(ibv_reg_mr_iova2(pd, addr, length, iova, (*attr).access as u32))
        })
    }
}
