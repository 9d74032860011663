//! What the checker may look at besides events, and where it keeps notes on objects.

use smallvec::SmallVec;
use verbsim_verbs::Instant;

use crate::arena::{Arena, Handle};
use crate::cm::Cm;
use crate::env::Env;
use crate::fabric::Fabric;
use crate::host::Hosts;
use crate::id::{Caller, FaultId, HostId, PortId, ProcessId, Site};
use crate::nic::Nic;
use crate::{Call, Finding, Rule, Stack};

/// The layers as a step has left them.
pub(crate) struct Layers<'a> {
    pub env: &'a Env,
    pub fabric: &'a Fabric,
    pub nic: &'a Nic,
    pub cm: &'a Cm,
    pub hosts: &'a Hosts,
    pub actor: Actor,
}

pub(crate) type View<'a> = &'a Layers<'a>;

/// What set the step off.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Actor {
    Call(Call),
    Fault(FaultId),
    /// A packet that no program sent, so that what goes wrong is no program's mistake.
    Forgery,
    Other,
}

/// A call that a finding may come to blame.
#[derive(Debug, Clone, Copy)]
pub(super) struct Origin {
    pub process: ProcessId,
    pub call: &'static str,
    pub site: Site,
}

/// Such a call, and others that have a part in the mistake.
pub(super) struct Blame {
    pub origin: Origin,
    related: SmallVec<[(&'static str, Site); 2]>,
}

impl From<Origin> for Blame {
    fn from(origin: Origin) -> Self {
        Self { origin, related: SmallVec::new() }
    }
}

impl Blame {
    /// Adds a call, with a word for it such as `destroyed`.
    pub fn and(mut self, what: &'static str, site: Site) -> Self {
        self.related.extend(site.map(|_| (what, site)));
        self
    }
}

/// What stands for a call's stack until a run takes that.
pub(super) fn stack_at(site: Site) -> Stack {
    Stack::of_call(site.map(|site| site.number))
}

impl Origin {
    /// See [`Blame::and`].
    pub fn and(self, what: &'static str, site: Site) -> Blame {
        Blame::from(self).and(what, site)
    }

    pub fn new(owner: Caller, call: Call, site: Site) -> Self {
        Self { process: owner.process, call: call.name(), site }
    }

    /// The call that made an object.
    pub fn birth<H: Handle, T>(arena: &Arena<H, T>, handle: H, call: Call) -> Self {
        Self::new(arena.owner(handle), call, arena.site(handle))
    }
}

impl Layers<'_> {
    pub fn now(&self) -> Instant {
        self.env.now()
    }

    /// The call in hand, taken to be `call`.
    pub(super) fn origin(&self, process: ProcessId, call: Call) -> Origin {
        Origin { process, call: call.name(), site: self.env.site }
    }

    /// The call in hand, which may be one of the connection manager's. With none, a process ends.
    pub(super) fn current_call(&self, process: ProcessId) -> Origin {
        let call = if let Actor::Call(call) = self.actor { call.name() } else { "exit" };
        Origin { process, call, site: self.env.site }
    }

    pub(super) fn host_of(&self, owner: Caller) -> HostId {
        self.env.topology[owner.device].host
    }

    pub(super) fn host_name(&self, owner: Caller) -> &str {
        self.env.topology.host_name(owner.device)
    }

    /// A process, as a sentence begins with it.
    pub(super) fn program_name(&self, process: ProcessId) -> String {
        let process = self.hosts.process(process);
        let host = &self.env.topology[process.host].name;
        format!("{host}'s {}", process.program.as_deref().unwrap_or("program"))
    }

    pub(super) fn host_at(&self, port: PortId) -> &str {
        self.env.topology.host_name(self.env.topology[port].device)
    }

    /// A finding, whether or not it is a repeat.
    pub(super) fn finding(&self, rule: Rule, blame: impl Into<Blame>, detail: String) -> Finding {
        let Blame { origin, related } = blame.into();
        let process = self.hosts.process(origin.process);
        Finding {
            rule,
            host: self.env.topology[process.host].name.to_string(),
            program: process.program.clone(),
            call: origin.call,
            location: origin.site.filter(|_| process.program.is_none()).map(|site| site.line),
            stack: stack_at(origin.site),
            related: related.into_iter().map(|(what, site)| (what, stack_at(site))).collect(),
            at: self.now(),
            detail,
            count: 1,
        }
    }
}

/// Notes on the objects of one arena. A newer object in a slot displaces the older one's.
pub(super) struct BySlot<T>(Vec<Option<(u64, T)>>);

impl<T> Default for BySlot<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> BySlot<T> {
    pub fn set(&mut self, handle: impl Handle, notes: T) {
        if self.0.len() <= handle.slot() {
            self.0.resize_with(handle.slot() + 1, || None);
        }
        self.0[handle.slot()] = Some((handle.bits(), notes));
    }

    pub fn get(&self, handle: impl Handle) -> Option<&T> {
        let (bits, notes) = self.0.get(handle.slot())?.as_ref()?;
        (*bits == handle.bits()).then_some(notes)
    }

    #[inline]
    pub fn get_mut(&mut self, handle: impl Handle) -> Option<&mut T> {
        let (bits, notes) = self.0.get_mut(handle.slot())?.as_mut()?;
        (*bits == handle.bits()).then_some(notes)
    }

    /// An object's notes, which start out blank.
    pub fn entry(&mut self, handle: impl Handle) -> &mut T
    where
        T: Default,
    {
        if self.get(handle).is_none() {
            self.set(handle, T::default());
        }
        self.get_mut(handle).expect("they were just set")
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flatten().map(|(_, notes)| notes)
    }

    pub fn remove(&mut self, handle: impl Handle) {
        if let Some(slot) = self.0.get_mut(handle.slot()) {
            slot.take_if(|(bits, _)| *bits == handle.bits());
        }
    }
}
