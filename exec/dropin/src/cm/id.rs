//! Event channels and ids.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::{address, addrinfo, because, devices, event, given, require};
use crate::channel::Fd;
use crate::lock::{Lock, Shared};
use crate::prelude::*;
use crate::protocol::cm::*;
use crate::protocol::system::Source;
use crate::quarantine::Remains;

static IDS: Lock<BTreeMap<u64, Shared<Id>>> = Lock::new(BTreeMap::new());

#[repr(C)]
pub struct Channel {
    public: c::rdma_event_channel,
    pub handle: u64,
    pub fd: Fd,
    generation: usize,
}

/// The kernel takes commands only from the process that opened their channel.
fn check_opener(generation: usize) -> Result<(), Errno> {
    require(generation == link::generation(), sys::EACCES, "its channel was opened before a fork")
}

impl Channel {
    /// The channel behind a program's pointer.
    ///
    /// # Safety
    ///
    /// It must be null or live.
    pub unsafe fn of<'a>(channel: *mut c::rdma_event_channel) -> Result<&'a Self, Errno> {
        // SAFETY: the caller vouches for it.
        let channel: &Self = unsafe { &*given(channel)?.cast() };
        check_opener(channel.generation).map(|()| channel)
    }

    fn create() -> Result<*mut c::rdma_event_channel, Errno> {
        let mut turn = link::enter()?;
        let handle = turn.call(&CreateChannel {})?;
        let fd = Fd::new(&mut turn, Source::CmChannel(handle)).inspect_err(|_| {
            let _ = turn.call(&DestroyChannel { channel: handle });
        })?;
        let public = c::rdma_event_channel { fd: fd.raw };
        Ok(Box::into_raw(Box::new(Self { public, handle, fd, generation: link::generation() }))
            .cast())
    }
}

/// An id. The program and its other threads share it, so no reference to it outlasts a hand-off.
#[repr(C)]
pub struct Id {
    pub public: c::rdma_cm_id,
    pub handle: u64,
    /// It has a channel to itself, and its calls wait for their events.
    pub is_synchronous: bool,
    /// The default protection domain of its device, once it has one.
    domain: *mut c::ibv_pd,
    path: c::ibv_sa_path_rec,
    generation: usize,
    /// The queue pair that the simulator takes it to have.
    pub driven_qp: Option<u64>,
    /// The vendor and the options that it offers, and that its peer does.
    pub own_ece: (u32, u32),
    pub peer_ece: (u32, u32),
    /// Each group that it has joined, with the program's context for that.
    pub joins: Lock<Vec<(IpAddr, Shared<c_void>)>>,
    /// What a passive endpoint makes each request's queue pair from.
    pub template: Option<c::ibv_qp_init_attr>,
    /// What `rdma_resolve_addrinfo` found, until the program takes it.
    pub resolved: *mut c::rdma_addrinfo,
}

pub fn qp_type_of(space: u32) -> u32 {
    if matches!(space, c::RDMA_PS_UDP | c::RDMA_PS_IPOIB) { c::IBV_QPT_UD } else { c::IBV_QPT_RC }
}

/// The id behind a program's pointer.
///
/// # Safety
///
/// It must be null or live.
pub unsafe fn id_of(id: *mut c::rdma_cm_id) -> Result<*mut Id, Errno> {
    let id: *mut Id = given(id.cast())?;
    // SAFETY: the caller vouches for it.
    check_opener(unsafe { (*id).generation }).map(|()| id)
}

pub fn find(handle: u64) -> Option<*mut Id> {
    IDS.with(|ids| ids.get(&handle).map(|id| id.0))
}

/// Gives the simulator's new id its C object.
pub fn adopt(
    handle: u64,
    channel: *mut c::rdma_event_channel,
    context: *mut c_void,
    ps: u32,
) -> *mut Id {
    let qp_type = qp_type_of(ps);
    let id = Box::into_raw(Box::new(Id {
        public: c::rdma_cm_id { channel, context, ps, qp_type, ..Default::default() },
        handle,
        is_synchronous: false,
        domain: ptr::null_mut(),
        path: c::ibv_sa_path_rec::default(),
        generation: link::generation(),
        driven_qp: None,
        own_ece: (0, 0),
        peer_ece: (0, 0),
        joins: Lock::new(Vec::new()),
        template: None,
        resolved: ptr::null_mut(),
    }));
    IDS.with(|ids| ids.insert(handle, Shared(id)));
    id
}

/// Shows the program an id's addresses and path, and its device once it has one.
///
/// # Safety
///
/// The id must be live.
pub unsafe fn show_route(id: *mut Id, route: &Route) -> Result<(), Errno> {
    // SAFETY: the caller vouches for it.
    unsafe {
        if let (Some((device, port)), true) = (&route.device, (*id).domain.is_null()) {
            let context = devices::context(device)?;
            let pd = devices::share_domain(context)?;
            let Id { public, domain, .. } = &mut *id;
            (public.verbs, public.port_num, public.pd, *domain) = (context, *port, pd, pd);
        }
        let Id { public: c::rdma_cm_id { route: shown, .. }, path, .. } = &mut *id;
        let [src_storage, dst_storage] = [route.local, route.peer]
            .map(|addr| addr.map(|addr| address::encode(addr).storage).unwrap_or_default());
        shown.addr = c::rdma_addr { src_storage, dst_storage, addr: route.addr };
        if let Some(found) = route.path {
            *path = found;
            (shown.path_rec, shown.num_paths) = (path, 1);
        }
    }
    Ok(())
}

/// Calls `use_it` with the handle of `channel`, or that of a new channel if it is null. The new
/// one is destroyed again if that fails.
///
/// # Safety
///
/// `channel` must be null or live.
unsafe fn on_channel<T>(
    channel: *mut c::rdma_event_channel,
    use_it: impl FnOnce(u64) -> Result<T, Errno>,
) -> Result<(*mut c::rdma_event_channel, T), Errno> {
    let used = if channel.is_null() { Channel::create()? } else { channel };
    // SAFETY: it is live, and a new one has no other user.
    unsafe {
        let result = use_it(Channel::of(used)?.handle);
        if result.is_err() && channel.is_null() {
            rdma_destroy_event_channel(used);
        }
        Ok((used, result?))
    }
}

calls! {
    unsafe fn rdma_create_id(
        channel: *mut c::rdma_event_channel,
        created: *mut *mut c::rdma_cm_id,
        context: *mut c_void,
        space: u32,
    ) {
        let created = given(created)?;
        let (used, handle) = on_channel(channel, |channel| ask(&CreateId { channel, space }))?;
        let id = adopt(handle, used, context, space);
        (*id).is_synchronous = channel.is_null();
        *created = id.cast();
        Ok(())
    }

    /// No event refers to it once it is destroyed.
    unsafe fn rdma_destroy_id(id: *mut c::rdma_cm_id) {
        let id = id_of(id)?;
        event::drop_held(id);
        ask(&DestroyId { id: (*id).handle })?;
        let id = Remains::from(Box::from_raw(id));
        IDS.with(|ids| ids.remove(&id.handle));
        devices::release_domain(id.domain);
        addrinfo::rdma_freeaddrinfo(id.resolved);
        if id.is_synchronous {
            rdma_destroy_event_channel(id.public.channel);
        }
        Ok(())
    }

    /// A null channel makes the id synchronous.
    unsafe fn rdma_migrate_id(id: *mut c::rdma_cm_id, channel: *mut c::rdma_event_channel) {
        let id = id_of(id)?;
        require(!(*id).is_synchronous || !channel.is_null(), sys::EINVAL, "the id is already synchronous")?;
        let handle = (*id).handle;
        let (used, ()) = on_channel(channel, |channel| ask(&MigrateId { id: handle, channel }))?;
        let old = std::mem::replace(&mut (*id).public.channel, used);
        if std::mem::replace(&mut (*id).is_synchronous, channel.is_null()) {
            event::drop_held(id);
            rdma_destroy_event_channel(old);
        }
        ask(&FinishMigration { id: handle })
    }

    unsafe fn rdma_set_option(
        id: *mut c::rdma_cm_id,
        level: c_int,
        name: c_int,
        value: *mut c_void,
        len: usize,
    ) {
        let (id, value) = (id_of(id)?, given(value)?);
        let sized = |size, why| require(len == size, sys::EINVAL, why);
        let byte = || sized(1, "the option has 1 byte").map(|()| value.cast::<u8>().read());
        let flag = || sized(4, "the option has 4 bytes").map(|()| value.cast::<c_int>().read_unaligned() != 0);
        let option = match (level, name) {
            (c::RDMA_OPTION_ID, c::RDMA_OPTION_ID_TOS) => IdOption::TypeOfService(byte()?),
            (c::RDMA_OPTION_ID, c::RDMA_OPTION_ID_REUSEADDR) => IdOption::ReuseAddr(flag()?),
            (c::RDMA_OPTION_ID, c::RDMA_OPTION_ID_ACK_TIMEOUT) => IdOption::AckTimeout(byte()?),
            (c::RDMA_OPTION_ID, c::RDMA_OPTION_ID_AFONLY) => IdOption::AfOnly(flag()?),
            (c::RDMA_OPTION_IB, c::RDMA_OPTION_IB_PATH) => {
                return Err(link::unsupported("rdma_set_option with RDMA_OPTION_IB_PATH"));
            }
            _ => return Err(because(sys::ENOSYS, "there is no such option")),
        };
        ask(&SetOption { id: (*id).handle, option })
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
pub extern "C" fn rdma_create_event_channel() -> *mut c::rdma_event_channel {
    or_null(Channel::create)
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_destroy_event_channel(channel: *mut c::rdma_event_channel) {
    let Ok(channel) = given(channel.cast::<Channel>()) else { return };
    // SAFETY: it is from `Channel::create`, and the program is done with it.
    let &Channel { handle, fd, generation, .. } = unsafe { &*channel };
    if check_opener(generation).is_err() {
        sys::close(fd.raw);
    } else if let Ok(mut turn) = link::enter() {
        fd.close(&mut turn);
        if turn.call(&DestroyChannel { channel: handle }).is_ok() {
            // SAFETY: as above, and the simulator grants that only once.
            drop(Remains::from(unsafe { Box::from_raw(channel) }));
        }
    }
}
