//! Completion queues and their channels.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::os::fd::RawFd;
use std::ptr;
use std::sync::Mutex;

use verbsim_abi as c;

use super::device::Ibverbs;
use super::failure::{check, explain, explain_pinning, object, status};
use super::library::{Ptr, library, provided};
use super::table::{Table, user_context};
use super::{convert, events, os, stamped};
use crate::raw::{ChannelHandle, CqHandle};
use crate::safe::lock;
use crate::{Element, Errno, Error, Notify, Result, WorkCompletion};

pub static CHANNELS: Table<Channel> = Table::new("completion channel");
pub static CQS: Table<Cq> = Table::new("CQ");

const BATCH: usize = 32;
/// The usual size of an adapter's completion entry.
const ENTRY_BYTES: u64 = 64;

thread_local! {
    /// Providers leave some fields unwritten. Keeping this spares each poll from clearing it.
    static ENTRIES: RefCell<[c::ibv_wc; BATCH]> = RefCell::new([Default::default(); BATCH]);
}

pub struct Cq {
    raw: Ptr<c::ibv_cq>,
    /// Present if it has timestamps. Such a queue has one current entry, so polls take turns.
    clock: Option<Mutex<stamped::Clock>>,
}

impl Cq {
    #[inline]
    pub fn get(&self) -> *mut c::ibv_cq {
        self.raw.get()
    }
}

pub struct Channel {
    raw: Ptr<c::ibv_comp_channel>,
    fd: RawFd,
}

pub fn channel_fd(channel: ChannelHandle) -> Option<RawFd> {
    CHANNELS.inspect(channel.0, |_, channel| channel.fd)
}

pub fn create_channel(device: &Ibverbs) -> Result<ChannelHandle> {
    let make = |_| {
        // SAFETY: the context is open.
        let raw = unsafe { (library()?.ibv_create_comp_channel)(device.adapter.context.get()) };
        let raw = object(raw).map_err(|errno| explain(errno, "create_channel", &[]))?;
        // SAFETY: the channel is new.
        let fd = unsafe { (*raw.get()).fd };
        os::set_nonblocking(fd).map(|()| Channel { raw, fd })
    };
    CHANNELS.create(device.owner, make).map(ChannelHandle)
}

pub fn destroy_channel(device: &Ibverbs, channel: ChannelHandle) -> Result<()> {
    CHANNELS.destroy("destroy_channel", device.owner, channel.0, |channel| {
        // SAFETY: no other call is using it, and the table forgets it on success.
        let code = unsafe { (library()?.ibv_destroy_comp_channel)(channel.raw.get()) };
        check(code, "destroy_channel", &[(Errno::EBUSY, "a CQ still uses it")])
    })
}

fn refused_size(errno: Errno, call: &str, entries: u32, cause: &str) -> Error {
    let (call, bytes) = (format!("{call} for {entries} entries"), u64::from(entries) * ENTRY_BYTES);
    explain_pinning(errno, call, bytes, &[(Errno::EINVAL, cause)])
}

pub fn create_cq(
    device: &Ibverbs,
    entries: u32,
    channel: Option<ChannelHandle>,
) -> Result<(CqHandle, u32)> {
    create(device, entries, channel, false)
}

pub fn create_timestamped_cq(
    device: &Ibverbs,
    entries: u32,
    channel: Option<ChannelHandle>,
) -> Result<(CqHandle, u32)> {
    create(device, entries, channel, true)
}

fn create(
    device: &Ibverbs,
    entries: u32,
    channel: Option<ChannelHandle>,
    is_stamped: bool,
) -> Result<(CqHandle, u32)> {
    let channel = channel.map(|it| CHANNELS.get("create_cq", device.owner, it.0)).transpose()?;
    let raw_channel = channel.as_ref().map_or(ptr::null_mut(), |channel| channel.raw.get());
    let (context, create) = (device.adapter.context.get(), library()?.ibv_create_cq);
    let (handle, granted) = CQS.create_with(device.owner, |handle| {
        let (count, user) = (convert::count(entries), user_context(handle));
        let (made, clock) = if is_stamped {
            let (cqe, cq_context, channel) = (entries, user, raw_channel);
            let attr = c::ibv_cq_init_attr_ex { cqe, cq_context, channel, ..Default::default() };
            // SAFETY: the channel is held.
            let (made, clock) = unsafe { stamped::create(&device.adapter, attr) }?;
            (made, Some(Mutex::new(clock)))
        } else {
            // SAFETY: the context is open, and the channel is held.
            (object(unsafe { create(context, count, user, raw_channel, 0) }), None)
        };
        let cause = "that is 0, or above max_cqe";
        let raw = made.map_err(|errno| refused_size(errno, "create_cq", entries, cause))?;
        // SAFETY: the queue is new.
        let granted = unsafe { (*raw.get()).cqe };
        Ok((Cq { raw, clock }, granted as u32))
    })?;
    Ok((CqHandle(handle), granted))
}

pub fn resize_cq(device: &Ibverbs, cq: CqHandle, entries: u32) -> Result<u32> {
    let cq = CQS.get_mut("resize_cq", device.owner, cq.0)?;
    // SAFETY: the queue is held, by this call alone.
    let code = unsafe { (library()?.ibv_resize_cq)(cq.get(), convert::count(entries)) };
    let cause = "that is 0, above max_cqe, or fewer than it holds";
    status(code).map_err(|errno| refused_size(errno, "resize_cq", entries, cause))?;
    // SAFETY: as above.
    Ok(unsafe { (*cq.get()).cqe } as u32)
}

pub fn destroy_cq(device: &Ibverbs, handle: CqHandle) -> Result<()> {
    CQS.destroy("destroy_cq", device.owner, handle.0, |cq| {
        // SAFETY: no other call is using it, and the table forgets it on success.
        let code = unsafe { (library()?.ibv_destroy_cq)(cq.get()) };
        check(code, "destroy_cq", &[(Errno::EBUSY, "a QP still uses it")])
    })?;
    events::retire(device, Element::Cq(handle));
    device.cq_events.wait_for(|cq| *cq == handle);
    Ok(())
}

#[inline]
pub fn poll_cq(device: &Ibverbs, cq: CqHandle, into: &mut [WorkCompletion]) -> Result<usize> {
    let cq = CQS.get("poll_cq", device.owner, cq.0)?;
    if let Some(clock) = cq.clock.as_ref().map(lock) {
        // SAFETY: the queue is held and has timestamps, and the lock keeps other polls out.
        return unsafe { stamped::poll(cq.get(), *clock, into) };
    }
    let poll = provided(device.adapter.ops().poll_cq)?;
    ENTRIES.with_borrow_mut(|entries| {
        let mut total = 0;
        for batch in into.chunks_mut(BATCH) {
            // SAFETY: the queue is held, and there is room for this many entries.
            let count = unsafe { poll(cq.get(), batch.len() as _, entries.as_mut_ptr()) };
            let count = match usize::try_from(count) {
                Ok(count) => count,
                // What was taken must not be lost. The next poll meets the failure again.
                Err(_) if total > 0 => 0,
                Err(_) => return Err(Error::new(Errno::EIO, "poll_cq: the CQ has failed")),
            };
            for (wc, entry) in batch.iter_mut().zip(&entries[..count]) {
                *wc = convert::completion(entry);
            }
            total += count;
            if count < batch.len() {
                break;
            }
        }
        Ok(total)
    })
}

pub fn req_notify_cq(device: &Ibverbs, cq: CqHandle, notify: Notify) -> Result<()> {
    let cq = CQS.get("req_notify_cq", device.owner, cq.0)?;
    let arm = provided(device.adapter.ops().req_notify_cq)?;
    // SAFETY: the queue is held.
    check(unsafe { arm(cq.get(), (notify == Notify::Solicited).into()) }, "req_notify_cq", &[])
}

pub fn get_cq_event(device: &Ibverbs, channel: ChannelHandle) -> Result<Option<CqHandle>> {
    let (channel, lib) = (CHANNELS.get("get_cq_event", device.owner, channel.0)?, library()?);
    let (mut cq, mut user) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: the channel is held.
    match status(unsafe { (lib.ibv_get_cq_event)(channel.raw.get(), &mut cq, &mut user) }) {
        Err(Errno::EAGAIN) => return Ok(None),
        result => result.map_err(|errno| explain(errno, "get_cq_event", &[]))?,
    }
    // Counted first, so that a destruction that the next line releases finds it.
    let handle = CqHandle(user.addr() as u64);
    device.cq_events.fetched(handle);
    // SAFETY: the library keeps a queue until its events are acknowledged.
    unsafe { (lib.ibv_ack_cq_events)(cq, 1) };
    Ok(Some(handle))
}

pub fn ack_cq_events(device: &Ibverbs, cq: CqHandle, count: u32) -> Result<()> {
    match count {
        0 => CQS.get("ack_cq_events", device.owner, cq.0).map(drop),
        _ => device.cq_events.acknowledge("ack_cq_events", &cq, count.into()),
    }
}
