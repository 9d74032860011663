//! Fetching and acknowledging events, by the program or for a synchronous id.

use super::id::{self, Channel, Id, rdma_destroy_id, rdma_migrate_id};
use super::{given, queues};
use crate::prelude::*;
use crate::protocol::cm::{self, AckEvent, Fetched, GetEvent, Receipt, WriteEvent};

// Kinds of event that older headers lack.
pub const ADDRINFO_RESOLVED: u32 = 16;
const ADDRINFO_ERROR: u32 = 17;
const USER: u32 = 18;

#[repr(C)]
struct Event {
    public: c::rdma_cm_event,
    receipt: Receipt,
    private_data: Vec<u8>,
}

fn take(turn: &mut link::Turn, channel: u64) -> Result<Option<cm::Event>, Errno> {
    let mut checked = None;
    loop {
        match turn.call(&GetEvent { channel, checked })? {
            Fetched::Nothing => return Ok(None),
            Fetched::Event(event) => return Ok(Some(event)),
            Fetched::Check(handle) => checked = Some(handle),
        }
        if let Some(id) = checked.and_then(id::find) {
            // SAFETY: an id that is listed is live.
            unsafe { queues::follow_qp(turn, id) }?;
        }
    }
}

/// Waits for the channel's next event.
///
/// # Safety
///
/// The channel must be live.
pub unsafe fn fetch(channel: *mut c::rdma_event_channel) -> Result<*mut c::rdma_cm_event, Errno> {
    // SAFETY: the caller vouches for it.
    let &Channel { handle, fd, .. } = unsafe { Channel::of(channel) }?;
    loop {
        let event = fd.fetch(|turn| take(turn, handle))?;
        let receipt = event.receipt;
        // SAFETY: an id outlives its events that are not acknowledged.
        match unsafe { deliver(channel, event) } {
            Some(event) => return Ok(event),
            None => ask(&AckEvent { receipt })?,
        }
    }
}

/// Brings the event's id up to date, and gives the event its C form. A request that cannot be
/// given an id is refused, and the program never hears of it.
///
/// # Safety
///
/// The event must be from this channel, and not be acknowledged.
unsafe fn deliver(
    channel: *mut c::rdma_event_channel,
    event: cm::Event,
) -> Option<*mut c::rdma_cm_event> {
    let Receipt { id: handle, listener, kind, .. } = event.receipt;
    let mut public = c::rdma_cm_event { event: kind, status: event.status, ..Default::default() };
    // SAFETY: the ids are live.
    unsafe {
        let id = match listener {
            None => id::find(handle)?,
            Some(listener) => {
                public.listen_id = id::find(listener)?.cast();
                id::adopt(handle, channel, (*public.listen_id).context, (*public.listen_id).ps)
            }
        };
        public.id = id.cast();
        let shown = event.route.as_ref().map_or(Ok(()), |route| id::show_route(id, route));
        if let Some(listener) = public.listen_id.cast::<Id>().as_ref() {
            // The requests of a synchronous listener are synchronous too.
            let is_synchronous = listener.is_synchronous;
            if shown.is_err() || is_synchronous && rdma_migrate_id(id.cast(), ptr::null_mut()) != 0
            {
                rdma_destroy_id(id.cast());
                return None;
            }
        } else if let Err(errno) = shown {
            (public.event, public.status) = (c::RDMA_CM_EVENT_ADDR_ERROR, -errno);
        }
        // Where a step of the library's own fails, the status is what that call returned.
        if kind == c::RDMA_CM_EVENT_CONNECT_ERROR
            || kind == c::RDMA_CM_EVENT_MULTICAST_ERROR && event.ud.is_some()
        {
            public.status = sys::fail(-event.status);
        }
        (*id).peer_ece = event.ece;
        queues::show_state(id, event.qp_state);
        fill_param(&mut public.param, &event, id);
    }
    let cm::Event { receipt, private_data, .. } = event;
    Some(Box::into_raw(Box::new(Event { public, receipt, private_data })).cast())
}

/// # Safety
///
/// `param` must be zeros, and the id live.
unsafe fn fill_param(param: &mut c::rdma_event_param, event: &cm::Event, id: *mut Id) {
    // SAFETY: both members of the union are plain data, and start with the private data.
    unsafe {
        if let Some(peer) = &event.conn {
            let conn = &mut param.conn;
            conn.responder_resources = peer.responder_resources;
            conn.initiator_depth = peer.initiator_depth;
            (conn.retry_count, conn.rnr_retry_count) = (peer.retry_count, peer.rnr_retry_count);
            conn.qp_num = peer.qpn;
            (conn.srq, conn.flow_control) = (peer.srq.into(), peer.flow_control.into());
        }
        if let Some(found) = event.ud {
            (param.ud.ah_attr, param.ud.qp_num, param.ud.qkey) = found;
        }
        if let Some(group) = event.receipt.group {
            let join =
                (*id).joins.with(|joins| joins.iter().rfind(|it| it.0 == group).map(|it| it.1.0));
            param.ud.private_data = join.unwrap_or(ptr::null_mut());
        } else if let (USER, Some(arg)) = (event.receipt.kind, event.private_data.first_chunk()) {
            ptr::from_mut(param).cast::<u64>().write(u64::from_ne_bytes(*arg));
        } else if !event.private_data.is_empty() {
            param.conn.private_data = event.private_data.as_ptr().cast();
            param.conn.private_data_len = event.private_data.len() as u8;
        }
    }
}

/// Acknowledges the event that a synchronous id kept from its last call.
///
/// # Safety
///
/// The id must be live.
pub unsafe fn drop_held(id: *mut Id) {
    // SAFETY: the caller vouches for the id, which owns that event.
    unsafe {
        let held = std::mem::replace(&mut (*id).public.event, ptr::null_mut());
        if !held.is_null() {
            rdma_ack_cm_event(held);
        }
    }
}

/// Waits for a synchronous id's next event, which it keeps, and gives that event's error.
///
/// # Safety
///
/// The id must be live.
pub unsafe fn await_next(id: *mut Id) -> Result<(), Errno> {
    // SAFETY: the caller vouches for the id, which owns its channel.
    let event = unsafe {
        drop_held(id);
        (*id).public.event = fetch((*id).public.channel)?;
        *(*id).public.event
    };
    match event.status {
        0 => Ok(()),
        _ if event.event == c::RDMA_CM_EVENT_REJECTED => {
            Err(link::because(sys::ECONNREFUSED, "the peer rejected it"))
        }
        // SAFETY: each name is a static C string.
        status => Err(link::because(
            status.abs(),
            unsafe { CStr::from_ptr(rdma_event_str(event.event)) }.to_str().unwrap_or_default(),
        )),
    }
}

/// Ends a call that an event will answer. Only a synchronous id waits for that.
///
/// # Safety
///
/// The id must be live.
pub unsafe fn complete(id: *mut Id) -> Result<(), Errno> {
    // SAFETY: the caller vouches for it.
    unsafe { if (*id).is_synchronous { await_next(id) } else { Ok(()) } }
}

calls! {
    unsafe fn rdma_get_cm_event(
        channel: *mut c::rdma_event_channel,
        event: *mut *mut c::rdma_cm_event,
    ) {
        given(event)?.write(fetch(channel)?);
        Ok(())
    }

    unsafe fn rdma_ack_cm_event(event: *mut c::rdma_cm_event) {
        // librdmacm only counts, so it cannot fail for an id that has gone with its channel.
        let _ = ask(&AckEvent { receipt: Box::from_raw(given(event)?.cast::<Event>()).receipt });
        Ok(())
    }

    unsafe fn rdma_write_cm_event(id: *mut c::rdma_cm_id, kind: u32, status: c_int, arg: u64) {
        let (id, private_data) = ((*id::id_of(id)?).handle, &arg.to_ne_bytes());
        match kind {
            USER => ask(&WriteEvent { id, kind, status, private_data }),
            _ => Err(link::because(sys::EINVAL, "a program can write only RDMA_CM_EVENT_USER")),
        }
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
extern "C" fn rdma_event_str(event: u32) -> *const c_char {
    macro_rules! names {
        ($($name:ident)*) => {
            match event {
                $(c::$name => concat!(stringify!($name), "\0"),)*
                ADDRINFO_RESOLVED => "RDMA_CM_EVENT_ADDRINFO_RESOLVED\0",
                ADDRINFO_ERROR => "RDMA_CM_EVENT_ADDRINFO_ERROR\0",
                _ => "UNKNOWN EVENT\0",
            }
        };
    }
    let name = names!(
        RDMA_CM_EVENT_ADDR_RESOLVED RDMA_CM_EVENT_ADDR_ERROR
        RDMA_CM_EVENT_ROUTE_RESOLVED RDMA_CM_EVENT_ROUTE_ERROR
        RDMA_CM_EVENT_CONNECT_REQUEST RDMA_CM_EVENT_CONNECT_RESPONSE RDMA_CM_EVENT_CONNECT_ERROR
        RDMA_CM_EVENT_UNREACHABLE RDMA_CM_EVENT_REJECTED
        RDMA_CM_EVENT_ESTABLISHED RDMA_CM_EVENT_DISCONNECTED RDMA_CM_EVENT_DEVICE_REMOVAL
        RDMA_CM_EVENT_MULTICAST_JOIN RDMA_CM_EVENT_MULTICAST_ERROR
        RDMA_CM_EVENT_ADDR_CHANGE RDMA_CM_EVENT_TIMEWAIT_EXIT
    );
    name.as_ptr().cast()
}
