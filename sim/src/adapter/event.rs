//! Asynchronous events.

use std::collections::VecDeque;
use std::time::Duration;

use verbsim_verbs::{AsyncEvent, AsyncEventKind, Element, Instant, Qpn, Result};

use super::Qp;
use crate::clock::Timer;
use crate::decision::Subject;
use crate::host::{Caller, DeviceId, Stir};
use crate::world::{Core, World};
use crate::{Adapter, Event};

impl Core {
    pub fn async_events(&mut self, caller: Caller) -> Option<&mut VecDeque<AsyncEvent>> {
        let queues = &mut self.processes[caller.process].async_events;
        queues.get_mut(caller.context as usize).map(|(_, events)| events)
    }

    pub(super) fn raise(&mut self, owner: Caller, kind: AsyncEventKind, element: Element) {
        self.raise_about(owner, AsyncEvent { kind, element }, None);
    }

    /// An observer is told a queue pair's number, since it knows nothing of handles.
    pub(super) fn raise_about(&mut self, owner: Caller, event: AsyncEvent, qpn: Option<Qpn>) {
        match self.faults.has_timing.then(|| self.async_event_due(owner, event)).flatten() {
            Some(due) => {
                self.late.async_events.push((due, owner, qpn, event));
                self.clock.schedule(due, Timer::LateEvent);
            }
            None => self.post_async_event(owner, event, qpn),
        }
    }

    /// When an event surfaces, if that is not at once. Those of one object keep their order, and
    /// one that says a queue is finished follows that queue's completions.
    fn async_event_due(&mut self, owner: Caller, event: AsyncEvent) -> Option<Instant> {
        use AsyncEventKind::{QpLastWqeReached, SqDrained};
        let own = self.event_due(owner, Subject::AsyncEvent(event.kind));
        let mut late = self.late.async_events.iter();
        let earlier =
            late.rfind(|(_, of, _, other)| *of == owner && other.element == event.element);
        let completions = match (event.kind, event.element) {
            (QpLastWqeReached | SqDrained, Element::Qp(qp)) => self.late.completions_due(qp),
            _ => None,
        };
        let after = completions.filter(|due| *due >= self.clock.now());
        own.max(earlier.map(|(due, ..)| *due)).max(after.map(|due| due + Duration::from_nanos(1)))
    }

    pub fn surface_async_events(&mut self) {
        let now = self.clock.now();
        let due: Vec<_> = self.late.async_events.extract_if(.., |(due, ..)| *due <= now).collect();
        for (_, owner, qpn, event) in due {
            if self.processes[owner.process].ended.is_none() {
                self.post_async_event(owner, event, qpn);
            }
        }
    }

    fn post_async_event(&mut self, owner: Caller, event: AsyncEvent, qpn: Option<Qpn>) {
        let (now, kind) = (self.clock.now(), event.kind);
        let Some(events) = self.async_events(owner) else { return };
        events.push_back(event);
        self.trace.record(now, [owner.device.0.into(), kind.to_raw().into()]);
        let host = self.processes[owner.process].host;
        self.trace.emit(now, || Event::Async {
            host: &self.hosts[host].name,
            adapter: Adapter::of(&self.hosts, host, owner.device),
            qpn,
            event,
        });
        self.stir(owner.process, Stir::Event);
    }

    /// Tells every context of the device.
    pub fn raise_on_device(&mut self, device: DeviceId, kind: AsyncEventKind, element: Element) {
        if self.devices[device].failed {
            return;
        }
        let contexts =
            self.hosts[self.devices[device].host].processes.iter().flat_map(|&process| {
                let opened = (0..).zip(&self.processes[process].async_events);
                opened.map(move |(context, (device, _))| Caller {
                    process,
                    device: *device,
                    context,
                })
            });
        for caller in contexts.filter(|caller| caller.device == device).collect::<Vec<_>>() {
            self.raise(caller, kind, element);
        }
    }

    /// Drops the unfetched events of an object that is going away.
    pub(super) fn forget_events(&mut self, owner: Caller, element: Element) {
        self.late.async_events.retain(|(.., event)| event.element != element);
        if let Some(events) = self.async_events(owner) {
            events.retain(|event| event.element != element);
        }
    }
}

impl Qp {
    /// Fails it for a reason that no completion can report.
    pub fn fail_fatally(&mut self, core: &mut Core) {
        self.raise(core, AsyncEventKind::QpFatal);
        self.fail(core);
    }
}

impl World {
    pub fn get_async_event(&mut self, caller: Caller) -> Result<Option<AsyncEvent>> {
        let event = self.core.async_events(caller).and_then(VecDeque::pop_front);
        if let Some(event) = event
            && let Some(unacked) = self.unacked_async_events(caller, event.element)?
        {
            *unacked += 1;
        }
        Ok(event)
    }

    pub fn ack_async_event(&mut self, caller: Caller, event: AsyncEvent) -> Result<()> {
        if let Some(unacked) = self.unacked_async_events(caller, event.element)? {
            ensure!(*unacked > 0, EINVAL, "ack_async_event: no such event is unacknowledged");
            *unacked -= 1;
            self.core.rouse_waiters(caller.process);
        }
        Ok(())
    }

    fn unacked_async_events(&mut self, caller: Caller, of: Element) -> Result<Option<&mut u32>> {
        let call = "ack_async_event";
        Ok(match of {
            Element::Cq(cq) => {
                Some(&mut self.core.cqs.check(caller, cq, call)?.unacked_async_events)
            }
            Element::Qp(qp) => Some(&mut self.qps.check(caller, qp, call)?.unacked_events),
            Element::Srq(srq) => Some(&mut self.core.srqs.check(caller, srq, call)?.unacked_events),
            _ => None,
        })
    }
}
