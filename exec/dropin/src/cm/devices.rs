//! The context that all ids on a device share, and their default protection domain.

use crate::lock::{Lock, Shared};
use crate::prelude::*;
use crate::{ffi, verbs};

/// They stay open as long as the process lives.
static CONTEXTS: Lock<Vec<(String, Shared<c::ibv_context>)>> = Lock::new(Vec::new());
static DOMAINS: Lock<Vec<Domain>> = Lock::new(Vec::new());

/// A default protection domain, which lasts while an id is on its device.
struct Domain {
    /// A forked child cannot use its parent's.
    pid: i32,
    context: *mut c::ibv_context,
    pd: *mut c::ibv_pd,
    ids: usize,
}

// SAFETY: as for `Shared`.
unsafe impl Send for Domain {}

/// Calls `use_them` with this host's devices.
fn with_devices<T>(
    use_them: impl FnOnce(&[*mut c::ibv_device]) -> Result<T, Errno>,
) -> Result<T, Errno> {
    let mut count = 0;
    // SAFETY: the list has that many devices until it is freed.
    unsafe {
        let list = made(verbs::ibv_get_device_list(&mut count))?;
        let result = use_them(slice::from_raw_parts(list, count as usize));
        verbs::ibv_free_device_list(list);
        result
    }
}

fn name_of(device: *mut c::ibv_device) -> String {
    // SAFETY: it is from the list, and its name is a C string.
    unsafe { CStr::from_ptr((*device).name.as_ptr().cast()) }.to_string_lossy().into()
}

pub fn context(name: &str) -> Result<*mut c::ibv_context, Errno> {
    let find = |all: &[(String, Shared<_>)]| all.iter().find(|it| it.0 == name).map(|it| it.1.0);
    if let Some(context) = CONTEXTS.with(|contexts| find(contexts)) {
        return Ok(context);
    }
    let opened = with_devices(|devices| {
        let device = devices.iter().find(|device| name_of(**device) == name).ok_or(sys::ENODEV)?;
        // SAFETY: it is from the list.
        made(unsafe { verbs::ibv_open_device(*device) })
    })?;
    // Another thread may have been quicker.
    let first = CONTEXTS.with(|contexts| {
        find(contexts).unwrap_or_else(|| {
            contexts.push((name.into(), Shared(opened)));
            opened
        })
    });
    if first != opened {
        // SAFETY: nobody else has seen it.
        unsafe { verbs::ibv_close_device(opened) };
    }
    Ok(first)
}

/// The context's default protection domain, for one more id.
pub fn share_domain(context: *mut c::ibv_context) -> Result<*mut c::ibv_pd, Errno> {
    let pid = std::process::id() as i32;
    let share = |domains: &mut Vec<Domain>| {
        let domain = domains.iter_mut().find(|it| (it.pid, it.context) == (pid, context))?;
        domain.ids += 1;
        Some(domain.pd)
    };
    if let Some(pd) = DOMAINS.with(share) {
        return Ok(pd);
    }
    // SAFETY: the context stays open.
    let pd = made(unsafe { verbs::ibv_alloc_pd(context) })?;
    let first = DOMAINS.with(|domains| {
        share(domains).unwrap_or_else(|| {
            domains.push(Domain { pid, context, pd, ids: 1 });
            pd
        })
    });
    if first != pd {
        // SAFETY: nobody else has seen it.
        unsafe { verbs::ibv_dealloc_pd(pd) };
    }
    Ok(first)
}

pub fn release_domain(pd: *mut c::ibv_pd) {
    let unused = DOMAINS.with(|domains| {
        let index = domains.iter().position(|domain| domain.pd == pd)?;
        domains[index].ids -= 1;
        (domains[index].ids == 0).then(|| domains.remove(index))
    });
    if unused.is_some() {
        // SAFETY: no id has it. If the program still has something in it, it stays.
        unsafe { verbs::ibv_dealloc_pd(pd) };
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn rdma_get_devices(count: *mut c_int) -> *mut *mut c::ibv_context {
    let contexts: Result<Vec<_>, _> = with_devices(|devices| match devices {
        [] => Err(refuse("rdma_get_devices", sys::ENODEV, "the host has no device")),
        devices => devices.iter().map(|device| context(&name_of(*device))).collect(),
    });
    // SAFETY: the program vouches for it.
    if let Some(count) = unsafe { count.as_mut() } {
        *count = contexts.as_ref().map_or(0, Vec::len) as c_int;
    }
    or_null(|| made(ffi::allocate(&contexts?, 1)))
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn rdma_free_devices(list: *mut *mut c::ibv_context) {
    // SAFETY: it is from `rdma_get_devices`, or null.
    unsafe { ffi::free(list.cast()) }
}
