//! The verbs of queue pairs, other than posts.

use verbsim_verbs::raw::{CqHandle, PdHandle, QpHandle, QpInfo, QpInitAttr};
use verbsim_verbs::{Element, Gid, Lid, LinkLayer, QpAttr, QpCaps, QpType, Qpn, Result};

use super::Verbs;
use crate::id::XrcdHandle;
use crate::nic::device::{Resource, check_limit};
use crate::nic::qp::{Qp, QpContext};
use crate::nic::{Nic, Tables};
use crate::outbox::Event;
use crate::profile::{Feature, QpOrder};
use crate::wire::Transport;

/// What only an unmodified program can ask of a new queue pair.
#[derive(Debug, Clone, Copy, Default)]
pub struct QpExtras {
    /// Its `send_ops_flags`.
    pub operations: Option<u64>,
    /// The domain of the receiving half of XRC, which has no PD and no queues.
    pub xrcd: Option<XrcdHandle>,
}

impl Verbs<'_> {
    /// What the queues will hold.
    fn check_caps(&self, init: &QpInitAttr, operations: Option<u64>) -> Result<QpCaps> {
        let (call, config) = ("create_qp", &self.env.topology[self.caller.device].config);
        let (mut caps, limits, model) = (init.caps, &config.limits, config.model());
        if init.srq.is_some() || init.qp_type == QpType::XrcSend {
            (caps.max_recv_wr, caps.max_recv_sge) = (0, 0);
        }
        if !model.passes_max_qp_wr {
            check_limit(call, "max_send_wr", caps.max_send_wr, limits.max_qp_wr)?;
            check_limit(call, "max_recv_wr", caps.max_recv_wr, limits.max_qp_wr)?;
        }
        check_limit(call, "max_send_sge", caps.max_send_sge, limits.max_sge)?;
        check_limit(call, "max_recv_sge", caps.max_recv_sge, limits.max_sge)?;
        check_limit(call, "max_inline_data", caps.max_inline_data, config.max_inline)?;
        let order =
            QpOrder { qp_type: init.qp_type, caps, operations, max_qp_wr: limits.max_qp_wr };
        (model.size_qp)(&order).map_err(|why| error!(EINVAL, "{call}: {} {why}", model.name))
    }

    pub fn create_qp(
        &mut self,
        pd: PdHandle,
        init: &QpInitAttr,
        extras: QpExtras,
    ) -> Result<QpInfo> {
        let (call, caller, model) = ("create_qp", self.caller, self.model());
        let transport = Transport::of(init.qp_type)
            .ok_or_else(|| error!(EOPNOTSUPP, "{call}: the device has no {} QPs", init.qp_type))?;
        match transport {
            Transport::Uc => model.require(Feature::Uc, call)?,
            Transport::Xrc => model.require(Feature::Xrc, call)?,
            _ => {}
        }
        extras.operations.map(|_| model.require(Feature::ExtendedQp, call)).transpose()?;
        let (mut init, tables) = (*init, &mut self.nic.tables);
        if init.qp_type == QpType::XrcRecv {
            return self.create_target(extras.xrcd.unwrap_or(XrcdHandle(0)));
        }
        if transport == Transport::Xrc {
            (init.recv_cq, init.srq) = (init.send_cq, None);
        }
        tables.cqs.queues.check(caller, init.send_cq, call)?;
        tables.cqs.queues.check(caller, init.recv_cq, call)?;
        let srq = init.srq.map(|srq| tables.srqs.check(caller, srq, call)).transpose()?;
        ensure!(srq.is_none_or(|srq| srq.xrc.is_none()), EINVAL, "{call}: the SRQ is one of XRC");
        let caps = self.check_caps(&init, extras.operations)?;
        let info = self.add_qp(Some(pd), transport, &init, caps)?;
        count_users(&mut self.nic.tables, &self.nic.qps[info.handle], 1);
        Ok(info)
    }

    fn create_target(&mut self, xrcd: XrcdHandle) -> Result<QpInfo> {
        let domain = self.nic.tables.xrcds.check(self.caller, xrcd, "create_qp")?.domain;
        let mut init = QpInitAttr::new(QpType::XrcRecv, CqHandle(0), CqHandle(0));
        init.caps = QpCaps {
            max_send_wr: 0,
            max_recv_wr: 0,
            max_send_sge: 0,
            max_recv_sge: 0,
            max_inline_data: 0,
        };
        let info = self.add_qp(None, Transport::Xrc, &init, init.caps)?;
        self.nic.qps[info.handle].context.domain = Some(domain);
        self.open_qp(xrcd, info.qpn)
    }

    fn add_qp(
        &mut self,
        pd: Option<PdHandle>,
        transport: Transport,
        init: &QpInitAttr,
        caps: QpCaps,
    ) -> Result<QpInfo> {
        let (call, caller) = ("create_qp", self.caller);
        self.claim(Resource::Qp, pd, call)?;
        let Nic { qps, devices, .. } = self.nic;
        let (handle, qpns) = (qps.next_handle(), &mut devices[caller.device].qpns);
        let Some(qpn) = qpns.assign(handle, |other| qps.get(other).is_some()) else {
            self.release(Resource::Qp, pd);
            return Err(error!(ENOMEM, "{call}: the device has no QP numbers left"));
        };
        let (info, pd) = (QpInfo { handle, qpn, caps }, pd.unwrap_or(PdHandle(0)));
        let qp = Qp::new(QpContext::new(self.env, (caller, pd), transport, init, info));
        self.env.emit(Event::QpCreated(qps.insert(caller, self.env.site, qp)));
        Ok(info)
    }

    /// Shares the receiving half of XRC, which lives until all who have it have destroyed it.
    pub fn open_qp(&mut self, xrcd: XrcdHandle, qpn: Qpn) -> Result<QpInfo> {
        self.check_present("open_qp")?;
        let qp = self.nic.hold_target(self.caller, xrcd, qpn)?;
        Ok(QpInfo { handle: qp.handle, qpn, caps: qp.caps })
    }

    pub fn modify_qp(&mut self, handle: QpHandle, attr: &QpAttr) -> Result<()> {
        self.nic.take_target(self.caller, handle);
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
        self.nic.take_target(self.caller, handle);
        Ok(self.nic.qps.check(self.caller, handle, "query_qp")?.current_attr())
    }

    pub fn destroy_qp(&mut self, handle: QpHandle) -> Result<()> {
        self.nic.take_target(self.caller, handle);
        let qp = self.nic.qps.check(self.caller, handle, "destroy_qp")?;
        if let Some((group, _)) = qp.groups.first() {
            return Err(error!(EBUSY, "destroy_qp: QP {} is still attached to {group}", qp.qpn));
        }
        if self.nic.release_target(handle) {
            return Ok(());
        }
        let (caller, mut arbiter) = (self.caller, self.arbiter());
        arbiter.qps[handle].note_orphans(&mut arbiter.io);
        arbiter.qps[handle].reset(&mut arbiter.io);
        let qpn = self.nic.qps[handle].qpn;
        let qp = self.env.destroy(&mut self.nic.qps, handle, Some(qpn.get()));
        if qp.domain.is_none() {
            count_users(&mut self.nic.tables, &qp, -1);
        }
        self.nic.tables.events.forget(caller, Element::Qp(handle));
        self.release(Resource::Qp, qp.domain.is_none().then_some(qp.pd));
        self.env.emit(Event::QpDestroyed(handle));
        Ok(())
    }

    pub fn attach_mcast(&mut self, handle: QpHandle, group: Gid, lid: Lid) -> Result<()> {
        let call = "attach_mcast";
        self.check_present(call)?;
        self.model().require(Feature::Multicast, call)?;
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
