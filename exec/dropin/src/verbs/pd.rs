//! Protection domains, and the parent and thread domains that only steer a driver's own memory
//! and locks. The library has none to steer, so a parent domain is another name for its PD.

use std::sync::Arc;

use super::context;
use super::object::{Object, only};
use crate::prelude::*;
use crate::protocol::verbs::{AllocPd, DeallocPd};

pub type Pd = Object<c::ibv_pd, Domain>;
type Td = Object<c::ibv_td, Hold>;

/// Keeps a domain from being deallocated, as mlx5's counts of references do.
pub type Hold = Arc<()>;

#[derive(Default)]
pub struct Domain {
    holders: Hold,
    /// What a parent domain rests on. A protection domain has none.
    beneath: Vec<Hold>,
}

impl Domain {
    /// The simulator knows what rests on a protection domain, but nothing of parent domains.
    pub fn hold_if_parent(&self) -> Option<Hold> {
        (!self.beneath.is_empty()).then(|| self.holders.clone())
    }
}

exports! {
    pub unsafe extern "C" fn ibv_alloc_pd(context: *mut c::ibv_context) -> *mut c::ibv_pd {
        // SAFETY: the context is open.
        let id = unsafe { context::open(context) }.id;
        or_null(|| {
            let handle = ask(&AllocPd { context: id.context })?;
            let pd = c::ibv_pd { context, handle: handle as u32 };
            Ok(Pd::give(pd, id.sibling(handle), Domain::default()))
        })
    }

    pub unsafe extern "C" fn ibv_dealloc_pd(pd: *mut c::ibv_pd) -> c_int {
        // SAFETY: the domain is live, and the program gives it up.
        unsafe {
            if Arc::strong_count(&Pd::of(pd).own.holders) > 1 {
                let why = "a parent domain rests on it, or a queue was made with this one";
                return refuse("ibv_dealloc_pd", sys::EBUSY, why);
            }
            if !Pd::of(pd).own.beneath.is_empty() {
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
        let pd = unsafe { attr.pd.cast::<Pd>().as_ref() };
        let pd =
            pd.ok_or_else(|| refuse("ibv_alloc_parent_domain", sys::EINVAL, "the PD is null"))?;
        // SAFETY: so is the thread domain.
        let td = unsafe { attr.td.cast::<Td>().as_ref() }.map(|td| td.own.clone());
        let beneath = td.into_iter().chain([pd.own.holders.clone()]).collect();
        Ok(Pd::give(pd.c, pd.id, Domain { beneath, ..Domain::default() }))
    })
}

pub unsafe extern "C" fn alloc_td(
    context: *mut c::ibv_context,
    _attr: *mut c::ibv_td_init_attr,
) -> *mut c::ibv_td {
    Td::give(c::ibv_td { context }, Default::default(), Hold::default())
}

pub unsafe extern "C" fn dealloc_td(td: *mut c::ibv_td) -> c_int {
    // SAFETY: `alloc_td` made the box, and the program gives it up.
    unsafe {
        if Arc::strong_count(&Td::of(td).own) > 1 {
            return refuse("ibv_dealloc_td", sys::EBUSY, "a parent domain rests on it");
        }
        drop(Box::from_raw(td.cast::<Td>()));
    }
    0
}
