//! Device memory. The simulator counts it, and the library keeps its bytes.

use std::cell::UnsafeCell;

use super::object::Object;
use super::{context, memory};
use crate::prelude::*;
use crate::protocol::verbs::{AllocDm, FreeDm, Origin};

type Dm = Object<c::ibv_dm, Bytes>;

struct Bytes {
    words: Box<[UnsafeCell<u64>]>,
    len: usize,
}

impl Bytes {
    fn part(&self, offset: u64, len: usize) -> Result<*mut u8, Errno> {
        const EFAULT: Errno = 14;
        let fits = (offset as usize).checked_add(len).is_some_and(|end| end <= self.len);
        let start = UnsafeCell::raw_get(self.words.as_ptr()).cast::<u8>();
        fits.then(|| start.wrapping_add(offset as usize)).ok_or(EFAULT)
    }

    /// A program reaches it in words of four bytes.
    fn aligned_part(&self, offset: u64, len: usize) -> Result<*mut u8, Errno> {
        let is_aligned = offset.is_multiple_of(4) && len.is_multiple_of(4);
        self.part(offset, len).and_then(|start| is_aligned.then_some(start).ok_or(sys::EINVAL))
    }
}

pub unsafe extern "C" fn alloc_dm(
    context: *mut c::ibv_context,
    attr: *mut c::ibv_alloc_dm_attr,
) -> *mut c::ibv_dm {
    // SAFETY: the context is open, and the attributes are valid.
    let (id, c::ibv_alloc_dm_attr { length, comp_mask, .. }) =
        unsafe { (context::open(context).id, *attr) };
    or_null(|| {
        if comp_mask != 0 {
            return Err(refuse("ibv_alloc_dm", sys::EINVAL, "comp_mask is not 0"));
        }
        let handle = ask(&AllocDm { context: id.context, length: length as u64 })?;
        let dm = c::ibv_dm {
            context,
            memcpy_to_dm: Some(copy_to),
            memcpy_from_dm: Some(copy_from),
            comp_mask: c::IBV_DM_MASK_HANDLE,
            handle: handle as u32,
        };
        let words = (0..length.div_ceil(8)).map(|_| UnsafeCell::new(0)).collect();
        Ok(Dm::give(dm, id.sibling(handle), Bytes { words, len: length }))
    })
}

pub unsafe extern "C" fn free_dm(dm: *mut c::ibv_dm) -> c_int {
    // SAFETY: the memory is live.
    let gone = unsafe { Dm::destroy(dm, |dm| FreeDm { dm }) };
    or_errno(gone.map(|mut dm| dm.own = Bytes { words: Box::default(), len: 0 }))
}

pub unsafe extern "C" fn reg_dm_mr(
    pd: *mut c::ibv_pd,
    dm: *mut c::ibv_dm,
    offset: u64,
    length: usize,
    access: u32,
) -> *mut c::ibv_mr {
    // SAFETY: the domain and the memory are live.
    or_null(|| unsafe {
        let Dm { id, own, .. } = Dm::of(dm);
        let start = own.part(offset, length);
        let start = start
            .map_err(|_| refuse("ibv_reg_dm_mr", sys::EINVAL, "the range is out of bounds"))?;
        let source = (Origin::Device(id.handle), start.cast(), length);
        let mr = memory::register(pd, source, start.addr() as u64, access);
        mr.as_mut().into_iter().for_each(|mr| mr.addr = ptr::null_mut());
        Ok(mr)
    })
}

unsafe extern "C" fn copy_to(
    dm: *mut c::ibv_dm,
    offset: u64,
    from: *const c_void,
    len: usize,
) -> c_int {
    // SAFETY: the memory is live, and the program has so many bytes.
    or_errno(unsafe {
        Dm::of(dm).own.aligned_part(offset, len).map(|to| to.copy_from(from.cast(), len))
    })
}

unsafe extern "C" fn copy_from(
    to: *mut c_void,
    dm: *mut c::ibv_dm,
    offset: u64,
    len: usize,
) -> c_int {
    // SAFETY: the memory is live, and the program has room for so many bytes.
    or_errno(unsafe {
        Dm::of(dm).own.aligned_part(offset, len).map(|from| from.copy_to(to.cast(), len))
    })
}
