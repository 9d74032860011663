//! Completion queues.

use std::cell::Cell;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use super::event::Channel;
use super::object::{Object, Section};
use super::{context, cq_ex};
use crate::link::Turn;
use crate::prelude::*;
use crate::protocol::Request;
use crate::protocol::system::What;
use crate::protocol::verbs::*;

/// Every queue is an extended one, which starts as a plain one does.
pub type Cq = Object<c::ibv_cq_ex, Batch>;

/// The state of polling it. The first two are for the extended interface.
#[derive(Default)]
pub struct Batch {
    pub section: Section,
    pub current: Cell<c::ibv_wc>,
    /// The horizon when it was last found empty. While that stays, the fabric has not moved.
    empty_at: Cell<u64>,
    pub parent_domain: Cell<Option<super::pd::Hold>>,
}

/// Passes on at most `most` completions, and gives their number.
#[inline]
pub fn poll(queue: &Cq, most: u32, mut each: impl FnMut(c::ibv_wc)) -> Result<u32, Errno> {
    let (cq, empty_at, pace) = (queue.id, &queue.own.empty_at, link::pace());
    if pace.is_some_and(|pace| empty_at.get() == pace.horizon.get() && pace.take_credit(1)) {
        return Ok(0);
    }
    let (mut turn, mut total) = (link::enter()?, 0);
    while total < most {
        let count = poll_once(&mut turn, cq, MOST_POLLED.min(most - total), &mut each)?;
        total += count;
        if count < MOST_POLLED {
            break;
        }
    }
    match total {
        0 => {
            pace.filter(|_| most > 0).inspect(|pace| empty_at.set(pace.horizon.get()));
            turn.idle(What::Cq(cq.handle));
        }
        _ => turn.progress(),
    }
    Ok(total)
}

#[inline]
fn poll_once(
    turn: &mut Turn,
    cq: Id,
    most: u32,
    each: &mut impl FnMut(c::ibv_wc),
) -> Result<u32, Errno> {
    if turn.may_log()
        && let Some(count) = mirror::with(|mirror| mirror.poll(cq.handle, most, &mut *each))
    {
        turn.log(&Polled { cq, count });
        return Ok(count);
    }
    let (count, polled) = turn.call(&PollCq { cq, most })?;
    Ok(polled.into_iter().take(count.min(most) as usize).map(each).count() as u32)
}

pub unsafe extern "C" fn poll_cq(
    cq: *mut c::ibv_cq,
    most: c_int,
    mut into: *mut c::ibv_wc,
) -> c_int {
    // SAFETY: the queue is live.
    let polled = poll(unsafe { Cq::of(cq) }, most.max(0) as u32, |wc| {
        // SAFETY: there is room for `most` completions.
        unsafe { into.write(wc) };
        into = into.wrapping_add(1);
    });
    polled.map_or_else(sys::fail, |count| count as c_int)
}

pub unsafe extern "C" fn req_notify_cq(cq: *mut c::ibv_cq, solicited_only: c_int) -> c_int {
    // SAFETY: the queue is live.
    let cq = unsafe { Cq::of(cq) }.id;
    or_errno(tell(cq, &ReqNotifyCq { cq, solicited_only: solicited_only != 0 }))
}

/// Makes a request that a live queue never refuses. A loop of them gets nowhere.
pub fn tell<R: Request<Reply = ()>>(cq: Id, request: &R) -> Result<(), Errno> {
    let mut turn = link::enter()?;
    let told = if turn.may_log() && mirror::with(|mirror| mirror.cqs.get(cq.handle).is_some()) {
        turn.log(request);
        Ok(())
    } else {
        turn.call(request)
    };
    turn.idle(What::Other(cq.handle << 16 | u64::from(R::CODE)));
    told
}

/// It reads only those attributes that `ibv_create_cq` takes.
///
/// # Safety
///
/// The context must be open, and the channel live if there is one.
pub unsafe fn create(
    context: *mut c::ibv_context,
    attr: &c::ibv_cq_init_attr_ex,
    is_extended: bool,
) -> *mut c::ibv_cq_ex {
    let c::ibv_cq_init_attr_ex { cqe: entries, cq_context, channel, comp_vector: vector, .. } =
        *attr;
    // SAFETY: as the caller promises.
    let (id, events) = unsafe { (context::open(context).id, Channel::handle(channel)) };
    or_null(|| {
        let (handle, size) =
            ask(&CreateCq { context: id.context, entries, channel: events, vector, is_extended })?;
        mirror::with(|mirror| mirror.size_cq(handle, size));
        // SAFETY: the channel is live, if there is one.
        unsafe { count_user(channel, 1) };
        let (cqe, low) = (size as c_int, handle as u32);
        let cq = c::ibv_cq_ex { context, channel, cq_context, handle: low, cqe, ..cq_ex::table() };
        let cq = Cq::give(cq, id.sibling(handle), Batch::default());
        mirror::with(|mirror| mirror.cqs.entry(handle).object = cq.cast());
        Ok(cq)
    })
}

/// # Safety
///
/// The channel must be null or live.
unsafe fn count_user(channel: *mut c::ibv_comp_channel, change: c_int) {
    if !channel.is_null() {
        // SAFETY: as the caller promises, and the library reaches the count only in this way.
        unsafe { AtomicI32::from_ptr(&raw mut (*channel).refcnt) }.fetch_add(change, Relaxed);
    }
}

exports! {
    pub unsafe extern "C" fn ibv_create_cq(
        context: *mut c::ibv_context,
        entries: c_int,
        cq_context: *mut c_void,
        channel: *mut c::ibv_comp_channel,
        vector: c_int,
    ) -> *mut c::ibv_cq {
        let (cqe, comp_vector) = (entries as u32, vector as u32);
        let attr = c::ibv_cq_init_attr_ex { cqe, cq_context, channel, comp_vector, ..Default::default() };
        // SAFETY: the context is open, and the channel is live if there is one.
        unsafe { create(context, &attr, false) }.cast()
    }

    pub unsafe extern "C" fn ibv_resize_cq(cq: *mut c::ibv_cq, entries: c_int) -> c_int {
        // SAFETY: the queue is live.
        let id = unsafe { Cq::of(cq) }.id;
        or_errno(ask(&ResizeCq { cq: id, entries: entries as u32 }).map(|size| {
            mirror::with(|mirror| mirror.size_cq(id.handle, size));
            // SAFETY: the queue is live.
            unsafe { (*cq).cqe = size as c_int }
        }))
    }

    pub unsafe extern "C" fn ibv_destroy_cq(cq: *mut c::ibv_cq) -> c_int {
        // SAFETY: the queue is live.
        let gone = unsafe { Cq::destroy(cq, |cq| DestroyCq { cq }) };
        or_errno(gone.map(|cq| {
            // SAFETY: a channel outlives its queues.
            unsafe { count_user(cq.c.channel, -1) };
            cq.own.parent_domain.take();
            cq.own.empty_at.take();
            mirror::with(|mirror| mirror.cqs.remove(cq.id.handle))
        }))
    }
}
