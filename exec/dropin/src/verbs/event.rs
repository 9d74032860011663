//! Completion channels, and asynchronous events.

use super::context;
use super::cq::{self, Cq};
use super::object::Object;
use super::qp::Qp;
use super::srq::Srq;
use crate::channel::Fd;
use crate::prelude::*;
use crate::protocol::system::Source;
use crate::protocol::verbs::*;

pub type Channel = Object<c::ibv_comp_channel, Fd>;

/// The program's own name for what an event is about.
fn pointer_to(element: Element) -> Option<c::ibv_async_element> {
    let object = mirror::with(|mirror| match element {
        Element::Device => Some(std::ptr::null_mut()),
        Element::Port(number) => Some(std::ptr::without_provenance_mut(number.into())),
        Element::Cq(cq) => Some(mirror.cqs.get(cq)?.object),
        Element::Qp(qp) => Some(mirror.qps.get(qp)?.object),
        Element::Srq(srq) => Some(mirror.srqs.get(srq)?.object),
    });
    // The union's members all start at its start, and the machine is little-endian.
    object.map(|wq| c::ibv_async_element { wq })
}

exports! {
    pub unsafe extern "C" fn ibv_create_comp_channel(
        context: *mut c::ibv_context,
    ) -> *mut c::ibv_comp_channel {
        // SAFETY: the context is open.
        let id = unsafe { context::open(context) }.id;
        or_null(|| {
            let mut turn = link::enter()?;
            let channel = id.sibling(turn.call(&CreateChannel { context: id.context })?);
            let fd = Fd::new(&mut turn, Source::Channel(channel.handle));
            let fd = fd.inspect_err(|_| _ = turn.call(&DestroyChannel { channel }))?;
            Ok(Channel::give(c::ibv_comp_channel { context, fd: fd.raw, refcnt: 0 }, channel, fd))
        })
    }

    pub unsafe extern "C" fn ibv_destroy_comp_channel(channel: *mut c::ibv_comp_channel) -> c_int {
        // SAFETY: the channel is live.
        let gone = unsafe { Channel::destroy(channel, |channel| DestroyChannel { channel }) };
        or_errno(gone.and_then(|channel| link::enter().map(|mut turn| channel.own.close(&mut turn))))
    }

    pub unsafe extern "C" fn ibv_get_cq_event(
        channel: *mut c::ibv_comp_channel,
        cq: *mut *mut c::ibv_cq,
        cq_context: *mut *mut c_void,
    ) -> c_int {
        // SAFETY: the channel is live.
        let Channel { id: channel, own: fd, .. } = *unsafe { Channel::of(channel) };
        let event = fd.fetch(|turn| turn.call(&GetCqEvent { channel }));
        let element = event.and_then(|handle| pointer_to(Element::Cq(handle)).ok_or(sys::EIO));
        // SAFETY: a queue outlives its fetched events, and there is room for both results.
        or_minus_one(element.map(|element| unsafe {
            cq.write(element.cq);
            cq_context.write((*element.cq).cq_context);
        }))
    }

    pub unsafe extern "C" fn ibv_ack_cq_events(cq: *mut c::ibv_cq, count: u32) {
        // SAFETY: the queue is live.
        let id = unsafe {
            (*cq).comp_events_completed = (*cq).comp_events_completed.wrapping_add(count);
            Cq::of(cq).id
        };
        let _ = cq::tell(id, &AckCqEvents { cq: id, count });
    }

    pub unsafe extern "C" fn ibv_get_async_event(
        context: *mut c::ibv_context,
        event: *mut c::ibv_async_event,
    ) -> c_int {
        // SAFETY: the context is open.
        let Object { id: Id { context, .. }, own: fd, .. } = *unsafe { context::open(context) };
        let fetched = fd.fetch(|turn| turn.call(&GetAsyncEvent { context }));
        or_minus_one(fetched.and_then(|(event_type, element)| {
            let element = pointer_to(element).ok_or(sys::EIO)?;
            // SAFETY: there is room for the event.
            unsafe { event.write(c::ibv_async_event { element, event_type }) };
            Ok(())
        }))
    }

    /// Only a queue waits for its events to be acknowledged.
    pub unsafe extern "C" fn ibv_ack_async_event(event: *mut c::ibv_async_event) {
        // SAFETY: the event is valid.
        let c::ibv_async_event { element, event_type: kind } = unsafe { *event };
        // SAFETY: the kind says which member it has, and a queue outlives its fetched events.
        let (id, name): (_, fn(u64) -> Element) = unsafe {
            match kind {
                c::IBV_EVENT_CQ_ERR => (Cq::of(element.cq).id, Element::Cq),
                c::IBV_EVENT_QP_FATAL..=c::IBV_EVENT_PATH_MIG_ERR
                | c::IBV_EVENT_QP_LAST_WQE_REACHED => (Qp::of(element.qp).id, Element::Qp),
                c::IBV_EVENT_SRQ_ERR | c::IBV_EVENT_SRQ_LIMIT_REACHED => {
                    (Srq::of(element.srq).id, Element::Srq)
                }
                _ => return,
            }
        };
        let _ = ask(&AckAsyncEvent { context: id.context, element: name(id.handle) });
    }
}
