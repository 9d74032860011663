//! Protection domains, and the parent and thread domains that only steer a driver's own memory
//! and locks. The library has none to steer, so a parent domain is another name for its PD.

use super::context;
use super::object::{Object, only};
use crate::prelude::*;
use crate::protocol::verbs::{AllocPd, DeallocPd};

pub type Pd = Object<c::ibv_pd, Kind>;

#[derive(PartialEq)]
pub enum Kind {
    Protection,
    Parent,
}

exports! {
    pub unsafe extern "C" fn ibv_alloc_pd(context: *mut c::ibv_context) -> *mut c::ibv_pd {
        // SAFETY: the context is open.
        let id = unsafe { context::open(context) }.id;
        or_null(|| {
            let handle = ask(&AllocPd { context: id.context })?;
            let pd = c::ibv_pd { context, handle: handle as u32 };
            Ok(Pd::give(pd, id.sibling(handle), Kind::Protection))
        })
    }

    pub unsafe extern "C" fn ibv_dealloc_pd(pd: *mut c::ibv_pd) -> c_int {
        // SAFETY: the domain is live, and the program gives it up.
        unsafe {
            if Pd::of(pd).own == Kind::Parent {
                drop(Box::from_raw(pd.cast::<Pd>()));
                return 0;
            }
            or_errno(Pd::destroy(pd, |pd| DeallocPd { pd }))
        }
    }
}

pub unsafe extern "C" fn alloc_parent_domain(
    _context: *mut c::ibv_context,
    attr: *mut c::ibv_parent_domain_init_attr,
) -> *mut c::ibv_pd {
    const KNOWN: u32 =
        c::IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | c::IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
    // SAFETY: the attributes are valid.
    let attr = unsafe { &*attr };
    or_null(|| {
        only(attr.comp_mask, KNOWN, "ibv_alloc_parent_domain with an unknown comp_mask")?;
        // SAFETY: the domain is live, if there is one.
        let pd = unsafe { attr.pd.cast::<Pd>().as_ref() }.ok_or(sys::EINVAL)?;
        Ok(Pd::give(pd.c, pd.id, Kind::Parent))
    })
}

pub unsafe extern "C" fn alloc_td(
    context: *mut c::ibv_context,
    _attr: *mut c::ibv_td_init_attr,
) -> *mut c::ibv_td {
    Box::into_raw(Box::new(c::ibv_td { context }))
}

pub unsafe extern "C" fn dealloc_td(td: *mut c::ibv_td) -> c_int {
    // SAFETY: `alloc_td` made the box, and the program gives it up.
    drop(unsafe { Box::from_raw(td) });
    0
}
