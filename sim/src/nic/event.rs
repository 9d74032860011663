//! Asynchronous events, from their raising to their fetching.

use std::collections::BTreeSet;
use std::time::Duration;

use smallvec::SmallVec;
use verbsim_verbs::{AsyncEvent, AsyncEventKind, Element, Instant, Qpn};

use crate::clock::Timer;
use crate::decision::Subject;
use crate::env::Env;
use crate::id::{Caller, DeviceId, ProcessId};
use crate::inbox::{Backlog, Concerning, Inbox, Watcher};
use crate::outbox::Audience;
use crate::{Adapter, observe};

/// A context's device, and its unfetched events.
type Queue = (DeviceId, Inbox<AsyncEvent>);

#[derive(Default)]
pub(super) struct AsyncEvents {
    /// By process, and then by context.
    queues: Vec<SmallVec<[Queue; 1]>>,
    /// The contexts that are open.
    by_device: BTreeSet<(DeviceId, Caller)>,
    /// Events that a timing fault keeps back, with their times, in the order that they were raised.
    late: Vec<(Instant, Raised)>,
}

/// An observer is told a queue pair's number, since it knows nothing of handles.
#[derive(Clone, Copy)]
pub(super) struct Raised {
    pub owner: Caller,
    pub event: AsyncEvent,
    pub qpn: Option<Qpn>,
}

impl AsyncEvents {
    /// Opens another context.
    pub fn open(&mut self, process: ProcessId, device: DeviceId) -> Caller {
        self.queues.resize_with(self.queues.len().max(process.0 as usize + 1), SmallVec::new);
        let caller = Caller { process, device, context: self.queues[process].len() as u32 };
        self.queues[process].push((device, Inbox::default()));
        self.by_device.insert((device, caller));
        caller
    }

    /// Closes a process's contexts, and gives their devices.
    pub fn close(&mut self, process: ProcessId) -> impl Iterator<Item = DeviceId> + use<> {
        let queues = std::mem::take(&mut self.queues[process]);
        for (context, &(device, _)) in (0..).zip(&queues) {
            self.by_device.remove(&(device, Caller { process, context, device }));
        }
        queues.into_iter().map(|(device, _)| device)
    }

    fn queue(&mut self, caller: Caller) -> Option<&mut Inbox<AsyncEvent>> {
        self.queues[caller.process].get_mut(caller.context as usize).map(|(_, events)| events)
    }

    pub fn backlog(&self, caller: Caller, watcher: Watcher) -> Option<Backlog> {
        self.queues[caller.process].get(caller.context as usize).map(|(_, it)| it.backlog(watcher))
    }

    pub fn fetch(&mut self, caller: Caller) -> Option<AsyncEvent> {
        self.queue(caller)?.pop_front()
    }

    pub fn raise(&mut self, env: &mut Env, owner: Caller, kind: AsyncEventKind, element: Element) {
        self.raise_after(
            env,
            Raised { owner, event: AsyncEvent { kind, element }, qpn: None },
            None,
        );
    }

    /// Raises an event that must follow the completions which are due by `after`. Those of one
    /// object keep their order.
    pub fn raise_after(&mut self, env: &mut Env, raised: Raised, after: Option<Instant>) {
        if !env.faults.has_timing() {
            return self.post(env, raised);
        }
        let own = env.event_due(raised.owner.device, Subject::AsyncEvent(raised.event.kind));
        let subject = |it: &Raised| (it.owner, it.event.element);
        let earlier = self.late.iter().rfind(|(_, other)| subject(other) == subject(&raised));
        let after = after.filter(|due| *due >= env.now()).map(|due| due + Duration::from_nanos(1));
        let Some(due) = own.max(earlier.map(|(due, _)| *due)).max(after) else {
            return self.post(env, raised);
        };
        self.late.push((due, raised));
        env.clock.schedule(due, Timer::LateEvent);
    }

    /// Tells every context of a device that has not failed.
    pub fn announce(&mut self, env: &mut Env, device: DeviceId, event: AsyncEvent) {
        let contexts = self.by_device.range((device, Caller::default())..);
        let contexts = contexts.take_while(|(of, _)| *of == device && !env.topology[device].failed);
        for owner in Vec::from_iter(contexts.map(|(_, owner)| *owner)) {
            self.raise(env, owner, event.kind, event.element);
        }
    }

    /// Posts the late events that are due.
    pub fn surface(&mut self, env: &mut Env) {
        let due: Vec<_> = self.late.extract_if(.., |(due, _)| *due <= env.now()).collect();
        due.into_iter().for_each(|(_, raised)| self.post(env, raised));
    }

    fn post(&mut self, env: &mut Env, Raised { owner, event, qpn }: Raised) {
        let Some(events) = self.queue(owner) else { return };
        events.push_back(event);
        env.record([owner.device.0.into(), event.kind.to_raw().into()]);
        env.show(|topology| {
            let (host, adapter) =
                (topology.host_name(owner.device), Adapter::of(topology, owner.device));
            observe::Event::Async { host, adapter, qpn, event }
        });
        env.wake(owner.process, Audience::All);
    }

    /// Drops the unfetched events of an object that is going away.
    pub fn forget(&mut self, owner: Caller, element: Element) {
        self.late.retain(|(_, raised)| raised.event.element != element);
        if let Some(events) = self.queue(owner) {
            events.withdraw(number_of(element), |event| event.element == element);
        }
    }
}

fn number_of(element: Element) -> u64 {
    match element {
        Element::Cq(cq) => cq.0,
        Element::Qp(qp) => qp.0,
        Element::Srq(srq) => srq.0,
        _ => 0,
    }
}

impl Concerning for AsyncEvent {
    fn subjects(&self) -> impl Iterator<Item = u64> {
        std::iter::once(number_of(self.element))
    }
}
