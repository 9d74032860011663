//! The connection manager's channels and ids.
//!
//! One lock covers them all, because fetching an event changes its id and that id's queue pair. No
//! call under it waits for a peer or for a caller.
#![allow(unsafe_code)]

mod address;
mod calls;
mod event;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::os::fd::RawFd;
use std::ptr;
use std::sync::Mutex;

use verbsim_abi as c;

pub use self::calls::*;
pub use self::event::{cm_ack_event, cm_get_event};
use super::adapter::{self, Adapter};
use super::failure::{check, explain, invalid, object, status};
use super::library::{Ptr, library};
use super::os;
use super::qp::Made;
use super::table::user_context;
use crate::raw::{CmChannelHandle, CmIdHandle};
use crate::safe::lock;

use crate::{CmIdInfo, Errno, Error, Mtu, PortSpace, Result};
use address::SockAddr;

static CM: Mutex<Cm> =
    Mutex::new(Cm { channels: BTreeMap::new(), ids: BTreeMap::new(), last_number: 0 });

struct Cm {
    channels: BTreeMap<CmChannelHandle, Channel>,
    ids: BTreeMap<CmIdHandle, Id>,
    last_number: u64,
}

struct Channel {
    raw: Ptr<c::rdma_event_channel>,
    fd: RawFd,
}

/// Its user context is its handle.
struct Id {
    raw: Ptr<c::rdma_cm_id>,
    /// Each joined group, under the number that the join's events carry.
    joins: Vec<(u64, IpAddr)>,
}

impl Cm {
    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn channel(&self, call: &str, handle: CmChannelHandle) -> Result<*mut c::rdma_event_channel> {
        let channel = self.channels.get(&handle).map(|channel| channel.raw.get());
        channel.ok_or_else(|| invalid(call, "the CM channel is unknown or destroyed"))
    }

    fn id(&mut self, call: &str, handle: CmIdHandle) -> Result<&mut Id> {
        self.ids.get_mut(&handle).ok_or_else(|| invalid(call, "the id is unknown or destroyed"))
    }

    /// # Safety
    ///
    /// `raw` must be a live id that has no handle yet.
    unsafe fn adopt(&mut self, raw: *mut c::rdma_cm_id) -> CmIdHandle {
        let handle = CmIdHandle(self.next_number());
        // SAFETY: the caller vouches for it.
        unsafe { (*raw).context = user_context(handle.0) };
        let raw = Ptr::new(raw).expect("a live id is not null");
        self.ids.insert(handle, Id { raw, joins: Vec::new() });
        handle
    }
}

impl Id {
    fn fields(&self) -> &c::rdma_cm_id {
        // SAFETY: the id is live, and changes only under the lock that `&self` came from.
        unsafe { &*self.raw.get() }
    }

    /// librdmacm follows the id's device in several calls without checking that it has one.
    fn with_device(&self, call: &str) -> Result<*mut c::rdma_cm_id> {
        if self.fields().verbs.is_null() {
            return Err(invalid(call, "the id has no device yet; resolve an address first"));
        }
        Ok(self.raw.get())
    }

    fn leave_all(&mut self) {
        while let Some(&(_, group)) = self.joins.last() {
            let _ = self.leave(group);
        }
    }

    fn info(&self) -> CmIdInfo {
        let id = self.fields();
        // SAFETY: the id keeps its context open, and owns its path records.
        let (device, path) = unsafe {
            let name = (!id.verbs.is_null()).then(|| adapter::name_of((*id.verbs).device));
            (name.map(|name| (name, id.port_num)), id.route.path_rec.as_ref())
        };
        CmIdInfo {
            device,
            local: SockAddr::parse(id.route.addr.src_storage),
            peer: SockAddr::parse(id.route.addr.dst_storage),
            path_mtu: path.and_then(|path| Mtu::from_raw(path.mtu.into())),
        }
    }
}

pub fn channel_fd(channel: CmChannelHandle) -> Option<RawFd> {
    Some(lock(&CM).channels.get(&channel)?.fd)
}

pub fn cm_create_channel() -> Result<CmChannelHandle> {
    // SAFETY: it takes no arguments.
    let raw = object(unsafe { (library()?.rdma_create_event_channel)() }).map_err(|errno| {
        let advice = match errno {
            Errno::ENOENT | Errno::ENODEV => "run `modprobe rdma_ucm`",
            Errno::EACCES | Errno::EPERM => "let this user read and write it",
            _ => return explain(errno, "cm_create_channel", &[]),
        };
        Error::environment(errno, format!("cannot open /dev/infiniband/rdma_cm; {advice}"))
    })?;
    // SAFETY: the channel is new.
    let fd = unsafe { (*raw.get()).fd };
    os::set_nonblocking(fd)?;
    let mut cm = lock(&CM);
    let handle = CmChannelHandle(cm.next_number());
    cm.channels.insert(handle, Channel { raw, fd });
    Ok(handle)
}

pub fn cm_destroy_channel(handle: CmChannelHandle) -> Result<()> {
    let mut cm = lock(&CM);
    let channel = cm.channel("cm_destroy_channel", handle)?;
    if cm.ids.values().any(|id| id.fields().channel == channel) {
        return Err(Error::new(Errno::EBUSY, "cm_destroy_channel: an id still uses it"));
    }
    // SAFETY: no id uses it, and it is forgotten.
    unsafe { (library()?.rdma_destroy_event_channel)(channel) };
    cm.channels.remove(&handle);
    Ok(())
}

pub fn cm_create_id(channel: CmChannelHandle, space: PortSpace) -> Result<CmIdHandle> {
    let mut cm = lock(&CM);
    let (channel, create) = (cm.channel("cm_create_id", channel)?, library()?.rdma_create_id);
    let mut raw = ptr::null_mut();
    // SAFETY: the channel is live, and on success so is the new id.
    unsafe {
        check(create(channel, &mut raw, ptr::null_mut(), space.to_raw()), "cm_create_id", &[])?;
        Ok(cm.adopt(raw))
    }
}

pub fn cm_destroy_id(handle: CmIdHandle) -> Result<()> {
    let mut cm = lock(&CM);
    let id = cm.id("cm_destroy_id", handle)?;
    // librdmacm would leave the queue pair attached.
    id.leave_all();
    // SAFETY: all of its events are acknowledged, and it is forgotten on success.
    check(unsafe { (library()?.rdma_destroy_id)(id.raw.get()) }, "cm_destroy_id", &[])?;
    cm.ids.remove(&handle);
    drop(cm);
    event::wait_for_acks(handle, None);
    Ok(())
}

pub fn cm_migrate_id(id: CmIdHandle, channel: CmChannelHandle) -> Result<()> {
    const CALL: &str = "cm_migrate_id";
    let mut cm = lock(&CM);
    let (channel, id) = (cm.channel(CALL, channel)?, cm.id(CALL, id)?.raw.get());
    // SAFETY: both are live.
    check(unsafe { (library()?.rdma_migrate_id)(id, channel) }, CALL, &[])
}

pub fn cm_query_id(id: CmIdHandle) -> Result<CmIdInfo> {
    Ok(lock(&CM).id("cm_query_id", id)?.info())
}

/// # Safety
///
/// All that `attr` points to must be live, and of `adapter`. The queue pair must be destroyed
/// through [`destroy_qp`].
pub unsafe fn create_qp(
    id: CmIdHandle,
    adapter: &Adapter,
    attr: &mut c::ibv_qp_init_attr_ex,
) -> Result<Made> {
    const CALL: &str = "create_qp";
    let mut cm = lock(&CM);
    let id = cm.id(CALL, id)?;
    let raw = id.with_device(CALL)?;
    if id.fields().verbs != adapter.context.get() {
        let (theirs, ours) = (id.info().device.unwrap_or_default().0, &adapter.name);
        return Err(invalid(CALL, format_args!("the id is on {theirs}, and the PD on {ours}")));
    }
    if !id.fields().qp.is_null() {
        return Err(invalid(CALL, "the id already has a QP"));
    }
    // SAFETY: the id is live, and the caller vouches for the rest.
    let code = unsafe { (library()?.rdma_create_qp_ex)(raw, attr) };
    Ok(status(code).and_then(|()| object(id.fields().qp)))
}

/// Runs `destroy` while no event can reach the id's queue pair. Unlike `rdma_destroy_qp`, this
/// keeps the queue pair, and reports it, when that fails.
pub fn destroy_qp(id: CmIdHandle, destroy: impl FnOnce() -> Result<()>) -> Result<()> {
    let cm = lock(&CM);
    destroy()?;
    if let Some(id) = cm.ids.get(&id) {
        // SAFETY: the id is live, and the lock is held.
        unsafe { (*id.raw.get()).qp = ptr::null_mut() };
    }
    Ok(())
}

/// Detaches the id's queue pair from the groups that the id joined.
pub fn leave_all(id: CmIdHandle) {
    if let Some(id) = lock(&CM).ids.get_mut(&id) {
        id.leave_all();
    }
}

/// The first of `addresses` that binds an id to this port.
pub fn first_bound_to(
    device: &str,
    port: u8,
    mut addresses: impl Iterator<Item = IpAddr>,
) -> Result<Option<IpAddr>> {
    let channel = cm_create_channel()?;
    let binds = |ip: IpAddr| {
        let id = cm_create_id(channel, PortSpace::Udp)?;
        let bound = cm_bind_addr(id, (ip, 0).into()).and_then(|()| cm_query_id(id));
        cm_destroy_id(id)?;
        let bound = bound.ok().and_then(|info| info.device);
        Ok(bound.is_some_and(|bound| (&*bound.0, bound.1) == (device, port)).then_some(ip))
    };
    let found = addresses.find_map(|ip| binds(ip).transpose()).transpose();
    cm_destroy_channel(channel)?;
    found
}
