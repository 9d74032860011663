//! The verbs: each call's checks, and its effect on an adapter's tables.

mod cq;
mod memory;
mod post;
mod qp;
mod srq;

pub use qp::QpExtras;
use verbsim_verbs::raw::{AhHandle, PdHandle};
use verbsim_verbs::{
    AhAttr, AsyncEvent, DeviceInfo, DeviceLimits, Element, PortAttr, QpState, Result,
};

use super::device::Resource;
use super::dispatch::Arbiter;
use super::{Ah, Nic, Pd};
use crate::env::Env;
use crate::fabric::Fabric;
use crate::id::Caller;
use crate::outbox::{Audience, Event};
use crate::profile::Model;

/// An adapter, lent to one of its contexts for a call.
pub(crate) struct Verbs<'a> {
    nic: &'a mut Nic,
    env: &'a mut Env,
    fabric: &'a mut Fabric,
    caller: Caller,
}

impl<'a> Verbs<'a> {
    #[inline(always)]
    pub(super) fn new(
        nic: &'a mut Nic,
        env: &'a mut Env,
        fabric: &'a mut Fabric,
        caller: Caller,
    ) -> Self {
        Self { nic, env, fabric, caller }
    }

    #[inline(always)]
    fn arbiter(&mut self) -> Arbiter<'_> {
        self.nic.arbiter(self.env, self.fabric)
    }

    fn limits(&self) -> &DeviceLimits {
        &self.env.topology[self.caller.device].config.limits
    }

    fn model(&self) -> &'static Model {
        self.env.topology[self.caller.device].config.model()
    }

    fn check_present(&self, call: &str) -> Result<()> {
        self.env.topology.check_present(self.caller.device, call)
    }

    /// Counts a new object, of `pd` if it has one. It is the last step of a creation that can fail.
    fn claim(&mut self, resource: Resource, pd: Option<PdHandle>, call: &str) -> Result<()> {
        self.check_present(call)?;
        let (name, limit) = resource.limit(self.limits());
        let pd = pd.map(|pd| self.nic.pds.check(self.caller, pd, call)).transpose()?;
        let used = &mut self.nic.devices[self.caller.device].usage[resource as usize];
        ensure!(*used < limit, ENOMEM, "{call}: the device's {name} of {limit} is used up");
        *used += 1;
        pd.into_iter().for_each(|pd| pd.children += 1);
        Ok(())
    }

    fn release(&mut self, resource: Resource, pd: Option<PdHandle>) {
        self.nic.devices[self.caller.device].usage[resource as usize] -= 1;
        pd.into_iter().for_each(|pd| self.nic.pds[pd].children -= 1);
    }

    /// Opens a device for the caller's process.
    pub fn open(&mut self, name: &str, port: Option<u8>) -> Result<(Caller, DeviceInfo)> {
        let (topology, own) = (&self.env.topology, self.caller.device);
        let found = topology.device_named(topology[own].host, name);
        let device = found.filter(|device| !topology[*device].removed).ok_or_else(|| {
            let (host, names) =
                (topology.host_name(own), Nic::device_names(topology, own).join(", "));
            error!(ENODEV, "open: {host} has no device \"{name}\"; it has: {names}")
        })?;
        port.map(|port| topology.port(device, port, "open")).transpose()?;
        let opened = self.nic.tables.events.open(self.caller.process, device);
        Ok((opened, Nic::device_info(topology, device, port)))
    }

    /// Lists the context among its device's, as one that an unmodified program knows of.
    pub fn track(&mut self) {
        let device = &mut self.nic.devices[self.caller.device];
        device.tracked.push((self.caller, device.tracked_so_far));
        device.tracked_so_far = device.tracked_so_far.wrapping_add(1);
    }

    pub fn query_port(&mut self, number: u8) -> Result<PortAttr> {
        self.check_present("query_port")?;
        let port = self.env.topology.port(self.caller.device, number, "query_port")?;
        self.env.emit(Event::PortQueried(port));
        Ok(self.nic.port_attr(&self.env.topology, port))
    }

    pub fn alloc_pd(&mut self) -> Result<PdHandle> {
        self.claim(Resource::Pd, None, "alloc_pd")?;
        Ok(self.nic.pds.insert(self.caller, self.env.site, Pd { children: 0 }))
    }

    pub fn dealloc_pd(&mut self, pd: PdHandle) -> Result<()> {
        let children = self.nic.pds.check(self.caller, pd, "dealloc_pd")?.children;
        ensure!(children == 0, EBUSY, "dealloc_pd: the PD still owns {children} object(s)");
        self.env.destroy(&mut self.nic.pds, pd, None);
        self.release(Resource::Pd, None);
        Ok(())
    }

    pub fn create_ah(&mut self, pd: PdHandle, attr: &AhAttr) -> Result<AhHandle> {
        self.env.emit(Event::PathGiven(self.caller, *attr));
        let path = self.env.topology.resolve_path(self.caller.device, attr, "create_ah")?;
        self.claim(Resource::Ah, Some(pd), "create_ah")?;
        Ok(self.nic.ahs.insert(self.caller, self.env.site, Ah { pd, path, last_use: None }))
    }

    pub fn destroy_ah(&mut self, ah: AhHandle) -> Result<()> {
        self.nic.ahs.check(self.caller, ah, "destroy_ah")?;
        let Ah { pd, last_use, .. } = self.env.destroy(&mut self.nic.ahs, ah, None);
        if let Some(used) = last_use
            && let Some(qp) = self.nic.qps.get(used.qp).filter(|qp| qp.state != QpState::Error)
            && qp.requester.may_need(qp, &used, self.env.now())
        {
            self.env.emit(Event::AhInUse(ah, used.qp, used.site));
        }
        self.release(Resource::Ah, Some(pd));
        Ok(())
    }

    pub fn get_async_event(&mut self) -> Result<Option<AsyncEvent>> {
        let Some(event) = self.nic.tables.events.fetch(self.caller) else { return Ok(None) };
        self.unacked_events(event.element)?.into_iter().for_each(|unacked| *unacked += 1);
        Ok(Some(event))
    }

    pub fn ack_async_event(&mut self, event: AsyncEvent) -> Result<()> {
        let is_due = self.unacked_events(event.element)?.is_none_or(|unacked| *unacked > 0);
        ensure!(is_due, EINVAL, "ack_async_event: no such event is unacknowledged");
        self.count_async_ack(event.element)
    }

    /// As [`count_cq_acks`](Self::count_cq_acks).
    pub fn count_async_ack(&mut self, of: Element) -> Result<()> {
        if let Some(unacked) = self.unacked_events(of)? {
            *unacked -= 1;
            self.env.wake(self.caller.process, Audience::Waiters);
        }
        Ok(())
    }

    fn unacked_events(&mut self, of: Element) -> Result<Option<&mut i64>> {
        if let Element::Qp(qp) = of {
            self.nic.take_target(self.caller, qp);
        }
        let (Nic { qps, tables, .. }, caller, call) =
            (&mut *self.nic, self.caller, "ack_async_event");
        Ok(Some(match of {
            Element::Cq(cq) => &mut tables.cqs.queues.check(caller, cq, call)?.unacked_async_events,
            Element::Qp(qp) => &mut qps.check(caller, qp, call)?.unacked_events,
            Element::Srq(srq) => &mut tables.srqs.check(caller, srq, call)?.unacked_events,
            _ => return Ok(None),
        }))
    }
}
