//! Sorts a device's asynchronous events among the contexts that share it.
//!
//! The event of a queue goes to the context that owns the queue. That of a port or of the device
//! goes to them all. Whichever context looks first does the sorting.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Mutex;

use verbsim_abi as c;

use super::adapter::Adapter;
use super::device::Ibverbs;
use super::failure::{explain, status};
use super::library::library;
use super::os::{self, Flag};
use super::table::{Owner, Table};
use super::{cq, qp, srq};
use crate::raw::{AsyncQueueHandle, CqHandle, QpHandle, SrqHandle};
use crate::safe::lock;

use crate::{AsyncEvent, AsyncEventKind, Element, Errno, Result};

/// For each context, a descriptor that covers its inbox and the device's unsorted events. The
/// handle also names the context as an [`Owner`].
static QUEUES: Table<OwnedFd> = Table::new("event queue");

#[derive(Default)]
pub struct Inboxes(Mutex<Vec<Inbox>>);

struct Inbox {
    owner: Owner,
    events: VecDeque<AsyncEvent>,
    occupied: Flag,
}

impl Inbox {
    fn change<R>(&mut self, change: impl FnOnce(&mut VecDeque<AsyncEvent>) -> R) -> R {
        let result = change(&mut self.events);
        self.occupied.set(!self.events.is_empty());
        result
    }
}

fn inbox_of(inboxes: &mut [Inbox], owner: Owner) -> &mut Inbox {
    inboxes.iter_mut().find(|inbox| inbox.owner == owner).expect("a context has an inbox")
}

pub fn queue_fd(queue: AsyncQueueHandle) -> Option<RawFd> {
    QUEUES.inspect(queue.0, |_, fd| fd.as_raw_fd())
}

impl Adapter {
    /// Admits a new context, which hears nothing of what happened before.
    pub fn subscribe(&self) -> Result<Owner> {
        let mut inboxes = lock(&self.inboxes.0);
        self.sort_events(&mut inboxes)?;
        let occupied = Flag::new()?;
        let fd = os::bundle([self.async_fd(), occupied.fd()])?;
        let owner = Owner(QUEUES.create(Owner::PROCESS, |_| Ok(fd))?);
        inboxes.push(Inbox { owner, events: VecDeque::new(), occupied });
        Ok(owner)
    }

    pub fn unsubscribe(&self, owner: Owner) {
        lock(&self.inboxes.0).retain(|inbox| inbox.owner != owner);
        let _ = QUEUES.destroy("close", Owner::PROCESS, owner.0, |_| Ok(()));
    }

    pub fn sort_events_if_shared(&self) -> bool {
        let mut inboxes = lock(&self.inboxes.0);
        inboxes.len() > 1 && self.sort_events(&mut inboxes).is_ok()
    }

    fn sort_events(&self, inboxes: &mut [Inbox]) -> Result<()> {
        let lib = library()?;
        loop {
            let mut raw = c::ibv_async_event::default();
            // SAFETY: the context is open.
            match status(unsafe { (lib.ibv_get_async_event)(self.context.get(), &mut raw) }) {
                Err(Errno::EAGAIN) => return Ok(()),
                result => result.map_err(|errno| {
                    explain(errno, "get_async_event", &[(Errno::EIO, "the device is gone")])
                })?,
            }
            // SAFETY: the event is fetched, and acknowledged once, after its last use.
            let event = unsafe {
                let event = translate(&raw);
                (lib.ibv_ack_async_event)(&mut raw);
                event
            };
            // Not before the acknowledgement: a destruction waits for it, and holds the slot.
            let Some(event) = event else { continue };
            let owner = owner_of(event.element);
            for inbox in &mut *inboxes {
                if owner == Some(Owner::PROCESS) || owner == Some(inbox.owner) {
                    inbox.change(|events| events.push_back(event));
                }
            }
        }
    }
}

/// # Safety
///
/// The event must not be acknowledged yet, so that its subject is live.
unsafe fn translate(raw: &c::ibv_async_event) -> Option<AsyncEvent> {
    use AsyncEventKind::*;

    let kind = AsyncEventKind::from_raw(raw.event_type)?;
    // SAFETY: the kind says which member is set. Each queue's user context is its handle.
    let element = unsafe {
        match kind {
            DeviceFatal => Element::Device,
            CqError => Element::Cq(CqHandle((*raw.element.cq).cq_context.addr() as u64)),
            SrqError | SrqLimitReached => {
                Element::Srq(SrqHandle((*raw.element.srq).srq_context.addr() as u64))
            }
            QpFatal | QpRequestError | QpAccessError | CommEstablished | SqDrained
            | PathMigrated | PathMigrationError | QpLastWqeReached => {
                Element::Qp(QpHandle((*raw.element.qp).qp_context.addr() as u64))
            }
            PortActive | PortError | LidChange | PKeyChange | SmChange | ClientReregister
            | GidChange => Element::Port(raw.element.port_num as u8),
        }
    };
    Some(AsyncEvent { kind, element })
}

/// `None` if the element has been destroyed.
fn owner_of(element: Element) -> Option<Owner> {
    match element {
        Element::Device | Element::Port(_) => Some(Owner::PROCESS),
        Element::Cq(handle) => cq::CQS.inspect(handle.0, |owner, _| owner),
        Element::Qp(handle) => qp::QPS.inspect(handle.0, |owner, _| owner),
        Element::Srq(handle) => srq::SRQS.inspect(handle.0, |owner, _| owner),
    }
}

pub fn get_async_event(device: &Ibverbs) -> Result<Option<AsyncEvent>> {
    let mut inboxes = lock(&device.adapter.inboxes.0);
    let sorted = device.adapter.sort_events(&mut inboxes);
    let Some(event) = inbox_of(&mut inboxes, device.owner).change(VecDeque::pop_front) else {
        return sorted.map(|()| None);
    };
    device.async_events.fetched(event);
    Ok(Some(event))
}

pub fn ack_async_event(device: &Ibverbs, event: AsyncEvent) -> Result<()> {
    device.async_events.acknowledge("ack_async_event", &event, 1)
}

/// Drops a destroyed queue's unfetched events, and waits for its fetched ones to be acknowledged.
pub fn retire(device: &Ibverbs, element: Element) {
    inbox_of(&mut lock(&device.adapter.inboxes.0), device.owner)
        .change(|events| events.retain(|event| event.element != element));
    device.async_events.wait_for(|event| event.element == element);
}
