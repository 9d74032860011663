//! The one `ibv_context` of each device, and what it reports.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex, Weak};
use std::{iter, ptr};

use verbsim_abi as c;

use super::events::Inboxes;
use super::failure::{check, explain, object, status};
use super::library::{Ptr, library};
use super::{convert, os};
use crate::safe::lock;

use crate::{DeviceAttr, Errno, Error, GidEntry, PKey, PortAttr, Result};

static OPEN: Mutex<Vec<Weak<Adapter>>> = Mutex::new(Vec::new());

const NO_SUCH_PORT: (Errno, &str) = (Errno::EINVAL, "there is no such port");
const NO_SUCH_ENTRY: (Errno, &str) = (Errno::EINVAL, "there is no such port or table entry");

/// A device, as librdmacm has it open.
pub struct Adapter {
    pub name: String,
    pub context: Ptr<c::ibv_context>,
    pub inboxes: Inboxes,
    _list: ContextList,
}

/// While it lives, librdmacm closes none of these contexts.
struct ContextList(Ptr<*mut c::ibv_context>);

impl Drop for ContextList {
    fn drop(&mut self) {
        if let Ok(lib) = library() {
            // SAFETY: the list came from `rdma_get_devices`, and is freed once.
            unsafe { (lib.rdma_free_devices)(self.0.get()) }
        }
    }
}

/// # Safety
///
/// `list` must end with a null pointer, and outlive the iterator.
unsafe fn entries<T>(list: &Ptr<*mut T>) -> impl Iterator<Item = Ptr<T>> {
    // SAFETY: reading stops at the null.
    iter::successors(Some(list.get()), |at| Some(at.wrapping_add(1)))
        .map_while(|at| Ptr::new(unsafe { *at }))
}

/// # Safety
///
/// `device` must be live.
pub unsafe fn name_of(device: *const c::ibv_device) -> String {
    // SAFETY: the library ends the name with a zero.
    unsafe { os::text((&raw const (*device).name).cast()) }
}

pub fn names() -> Result<Vec<String>> {
    let lib = library()?;
    // SAFETY: the list ends with a null, and keeps its devices until it is freed.
    unsafe {
        let list = match object((lib.ibv_get_device_list)(ptr::null_mut())) {
            Err(Errno::ENOSYS) => return Ok(Vec::new()),
            list => list.map_err(|errno| {
                Error::environment(errno, explain(errno, "get_device_list", &[]).message())
            })?,
        };
        let names = entries(&list).map(|device| name_of(device.get())).collect();
        (lib.ibv_free_device_list)(list.get());
        Ok(names)
    }
}

/// Sorts the waiting events of each device that has several contexts. Says whether there is one.
pub fn sort_shared_events() -> bool {
    let adapters: Vec<_> = lock(&OPEN).iter().filter_map(Weak::upgrade).collect();
    adapters.iter().filter(|adapter| adapter.sort_events_if_shared()).count() > 0
}

impl Adapter {
    /// Opens the device of this name, or gives `None` if librdmacm could not.
    pub fn open(name: &str) -> Result<Option<Arc<Self>>> {
        let lib = library()?;
        let mut open = lock(&OPEN);
        // SAFETY: it takes no argument but an optional count.
        let list = Ptr::new(unsafe { (lib.rdma_get_devices)(ptr::null_mut()) });
        let Some(list) = list.map(ContextList) else { return Ok(None) };
        // SAFETY: the list ends with a null, and keeps its contexts open.
        let context = unsafe { entries(&list.0).find(|it| name_of((*it.get()).device) == name) };
        let Some(context) = context else { return Ok(None) };

        open.retain(|adapter| adapter.strong_count() > 0);
        let same = |adapter: &Arc<Self>| adapter.context.get() == context.get();
        if let Some(adapter) = open.iter().filter_map(Weak::upgrade).find(same) {
            return Ok(Some(adapter));
        }
        let adapter = Self { name: name.into(), context, inboxes: Inboxes::default(), _list: list };
        os::set_nonblocking(adapter.async_fd())?;
        let adapter = Arc::new(adapter);
        open.push(Arc::downgrade(&adapter));
        Ok(Some(adapter))
    }

    pub fn async_fd(&self) -> i32 {
        // SAFETY: the context is open, and this field never changes.
        unsafe { (*self.context.get()).async_fd }
    }

    pub fn transport(&self) -> i32 {
        // SAFETY: the context is open and keeps its device, and this field never changes.
        unsafe { (*(*self.context.get()).device).transport_type }
    }

    /// The provider's own functions.
    #[inline]
    pub fn ops(&self) -> &c::ibv_context_ops {
        // SAFETY: the context is open, and this table never changes.
        unsafe { &(*self.context.get()).ops }
    }

    pub fn query_device(&self) -> Result<DeviceAttr> {
        let mut attr = c::ibv_device_attr::default();
        // SAFETY: the context is open.
        let code = unsafe { (library()?.ibv_query_device)(self.context.get(), &mut attr) };
        check(code, format_args!("query_device on {}", self.name), &[])?;
        Ok(convert::device_attr(&attr))
    }

    pub fn query_port(&self, port: u8) -> Result<PortAttr> {
        let mut attr = c::ibv_port_attr::default();
        // SAFETY: the context is open.
        let code = unsafe { (library()?.ibv_query_port)(self.context.get(), port, &mut attr) };
        check(code, format_args!("query_port on {}:{port}", self.name), &[NO_SUCH_PORT])?;
        Ok(convert::port_attr(&attr, self.transport()))
    }

    pub fn query_gid(&self, port: u8, index: u8) -> Result<Option<GidEntry>> {
        Ok(self.raw_gid(port, index)?.as_ref().and_then(convert::gid_entry))
    }

    /// The network interface behind a GID. Only RoCE's have one.
    pub fn gid_interface(&self, port: u8, index: u8) -> Result<Option<String>> {
        Ok(self.raw_gid(port, index)?.and_then(|entry| os::interface_name(entry.ndev_ifindex)))
    }

    fn raw_gid(&self, port: u8, index: u8) -> Result<Option<c::ibv_gid_entry>> {
        let (mut entry, query) = (c::ibv_gid_entry::default(), library()?._ibv_query_gid_ex);
        let size = size_of_val(&entry);
        // SAFETY: the context is open, and the entry has the size given.
        let code =
            unsafe { query(self.context.get(), port.into(), index.into(), &mut entry, 0, size) };
        match status(code) {
            Ok(()) => Ok(Some(entry)),
            Err(Errno::ENODATA) => Ok(None),
            Err(errno) => {
                let call = format!("query_gid {index} on {}:{port}", self.name);
                Err(explain(errno, call, &[NO_SUCH_ENTRY]))
            }
        }
    }

    pub fn query_pkey(&self, port: u8, index: u16) -> Result<PKey> {
        let (mut pkey, query) = (0, library()?.ibv_query_pkey);
        // SAFETY: the context is open.
        let code = unsafe { query(self.context.get(), port, index.into(), &mut pkey) };
        status(code).map_err(|errno| {
            // The library reads sysfs, where an entry that does not exist is a missing file.
            let errno = if errno == Errno::ENOENT { Errno::EINVAL } else { errno };
            let call = format!("query_pkey {index} on {}:{port}", self.name);
            explain(errno, call, &[NO_SUCH_ENTRY])
        })?;
        Ok(PKey(u16::from_be(pkey)))
    }
}
