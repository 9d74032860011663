//! The verbs of queue pairs, other than posts.

use verbsim_verbs::raw::{PdHandle, QpHandle, QpInfo, QpInitAttr};
use verbsim_verbs::{Element, Gid, Lid, LinkLayer, QpAttr, QpCaps, QpState, Result};

use super::Verbs;
use crate::nic::device::{Resource, check_limit};
use crate::nic::qp::{Qp, QpContext};
use crate::nic::{Nic, Tables};
use crate::outbox::Event;
use crate::wire::Transport;

impl Verbs<'_> {
    fn check_caps(&self, init: &QpInitAttr) -> Result<QpCaps> {
        let (call, config) = ("create_qp", &self.env.topology[self.caller.device].config);
        let (mut caps, limits) = (init.caps, &config.limits);
        if init.srq.is_some() {
            (caps.max_recv_wr, caps.max_recv_sge) = (0, 0);
        }
        check_limit(call, "max_send_wr", caps.max_send_wr, limits.max_qp_wr)?;
        check_limit(call, "max_recv_wr", caps.max_recv_wr, limits.max_qp_wr)?;
        check_limit(call, "max_send_sge", caps.max_send_sge, limits.max_sge)?;
        check_limit(call, "max_recv_sge", caps.max_recv_sge, limits.max_sge)?;
        check_limit(call, "max_inline_data", caps.max_inline_data, config.max_inline)?;
        Ok(caps)
    }

    /// The queues hold exactly what was asked for, which is all that a program may count on.
    pub fn create_qp(&mut self, pd: PdHandle, init: &QpInitAttr) -> Result<QpInfo> {
        let (call, caller, tables) = ("create_qp", self.caller, &mut self.nic.tables);
        let transport = Transport::of(init.qp_type)
            .ok_or_else(|| error!(EOPNOTSUPP, "{call}: the device has no {} QPs", init.qp_type))?;
        tables.cqs.queues.check(caller, init.send_cq, call)?;
        tables.cqs.queues.check(caller, init.recv_cq, call)?;
        init.srq.map(|srq| tables.srqs.check(caller, srq, call)).transpose()?;
        let caps = self.check_caps(init)?;
        self.claim(Resource::Qp, Some(pd), call)?;
        let Nic { qps, devices, tables, .. } = self.nic;
        let (handle, qpns) = (qps.next_handle(), &mut devices[caller.device].qpns);
        let Some(qpn) = qpns.assign(handle, |other| qps.get(other).is_some()) else {
            self.release(Resource::Qp, Some(pd));
            return Err(error!(ENOMEM, "{call}: the device has no QP numbers left"));
        };
        let info = QpInfo { handle, qpn, caps };
        let qp = Qp::new(QpContext::new(self.env, (caller, pd), transport, init, info));
        count_users(tables, &qp, 1);
        self.env.emit(Event::QpCreated(qps.insert(caller, self.env.site, qp)));
        Ok(info)
    }

    pub fn modify_qp(&mut self, handle: QpHandle, attr: &QpAttr) -> Result<()> {
        let (caller, mut arbiter) = (self.caller, self.arbiter());
        let qp = arbiter.qps.check(caller, handle, "modify_qp")?;
        if let Some(av) = attr.av {
            arbiter.io.env.emit(Event::PathGiven(caller, av));
        }
        qp.modify(&mut arbiter.io, attr)?;
        arbiter.ring_doorbell(handle);
        Ok(())
    }

    pub fn query_qp(&mut self, handle: QpHandle) -> Result<QpAttr> {
        self.check_present("query_qp")?;
        Ok(self.nic.qps.check(self.caller, handle, "query_qp")?.current_attr())
    }

    pub fn destroy_qp(&mut self, handle: QpHandle) -> Result<()> {
        let (caller, mut arbiter) = (self.caller, self.arbiter());
        let qp = arbiter.qps.check(caller, handle, "destroy_qp")?;
        if let Some((group, _)) = qp.groups.first() {
            return Err(error!(EBUSY, "destroy_qp: QP {} is still attached to {group}", qp.qpn));
        }
        qp.reset(&mut arbiter.io);
        let qp = self.nic.qps.remove(handle);
        count_users(&mut self.nic.tables, &qp, -1);
        self.nic.tables.events.forget(caller, Element::Qp(handle));
        self.release(Resource::Qp, Some(qp.pd));
        self.env.emit(Event::QpDestroyed(handle));
        Ok(())
    }

    /// Stops the queue pairs of a context that is being closed, so that no DMA outlasts it. What
    /// the context leaves behind goes with its process.
    pub fn stop(&mut self) {
        self.nic.devices[self.caller.device].tracked.retain(|(it, _)| *it != self.caller);
        for qp in self.nic.qps.select(|owner, _| owner == self.caller) {
            // Only a device that is gone refuses, and that has stopped already.
            let _ = self.modify_qp(qp, &QpAttr::new().state(QpState::Reset));
        }
    }

    pub fn attach_mcast(&mut self, handle: QpHandle, group: Gid, lid: Lid) -> Result<()> {
        let call = "attach_mcast";
        self.check_present(call)?;
        let qp = self.nic.qps.check(self.caller, handle, call)?;
        ensure!(
            qp.transport == Transport::Ud,
            EINVAL,
            "{call} on QP {}: only UD has multicast",
            qp.qpn
        );
        ensure!(group.is_multicast(), EINVAL, "{call}: {group} is not a multicast GID");
        let routable = lid.is_multicast() || self.env.topology.link_layer() == LinkLayer::Roce;
        ensure!(routable, EINVAL, "{call}: LID {:#x} is not from 0xc000 to 0xfffe", lid.0);
        if qp.groups.contains(&(group, lid)) {
            return Ok(());
        }
        let device = &mut self.nic.devices[self.caller.device];
        let limits = &self.env.topology[self.caller.device].config.limits;
        let (groups, each) = (limits.max_mcast_grp, limits.max_mcast_qp_attach);
        let attached = device.attached.get(&group).map_or(&[][..], Vec::as_slice);
        if !attached.contains(&handle) {
            let room = !attached.is_empty() || device.attached.len() < groups as usize;
            ensure!(room, ENOMEM, "{call}: the device's max_mcast_grp of {groups} is used up");
            let room = attached.len() < each as usize;
            ensure!(room, ENOMEM, "{call}: the device's max_mcast_qp_attach of {each} is used up");
            device.attached.entry(group).or_default().push(handle);
        }
        qp.groups.push((group, lid));
        self.env.emit(Event::Attached { by: self.caller.process, group, port: qp.port });
        Ok(())
    }

    pub fn detach_mcast(&mut self, handle: QpHandle, group: Gid, lid: Lid) -> Result<()> {
        let qp = self.nic.qps.check(self.caller, handle, "detach_mcast")?;
        let attached = qp.groups.contains(&(group, lid));
        ensure!(attached, EINVAL, "detach_mcast: QP {} is not attached to {group}", qp.qpn);
        self.detach_where(handle, |attachment| attachment == (group, lid));
        Ok(())
    }

    pub(in crate::nic) fn detach_all(&mut self, handle: QpHandle) -> Result<()> {
        self.detach_where(handle, |_| true);
        Ok(())
    }

    fn detach_where(&mut self, handle: QpHandle, pick: impl Fn((Gid, Lid)) -> bool) {
        let qp = &mut self.nic.qps[handle];
        let attached = &mut self.nic.devices[qp.owner.device].attached;
        let removed: Vec<_> = qp.groups.extract_if(.., |attachment| pick(*attachment)).collect();
        // It may be attached to one GID under two LIDs, after the subnet manager changed it.
        for (group, _) in
            removed.iter().filter(|(gone, _)| qp.groups.iter().all(|(gid, _)| gid != gone))
        {
            if let Some(qps) = attached.get_mut(group) {
                qps.retain(|other| *other != handle);
                if qps.is_empty() {
                    attached.remove(group);
                    self.env.emit(Event::Left { group: *group, port: qp.port });
                }
            }
        }
    }
}

/// Counts a queue pair in, or out, among the users of its queues.
fn count_users(Tables { cqs, srqs, .. }: &mut Tables, qp: &Qp, change: i32) {
    let count = |users: &mut u32| *users = users.wrapping_add_signed(change);
    count(&mut cqs.queues[qp.send_cq].users);
    count(&mut cqs.queues[qp.recv_cq].users);
    qp.srq.into_iter().for_each(|srq| count(&mut srqs[srq].users));
}
