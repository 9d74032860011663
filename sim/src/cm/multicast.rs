//! Joining and leaving multicast groups.

use std::net::IpAddr;

use verbsim_verbs::raw::CmIdHandle;
use verbsim_verbs::{
    AhAttr, CmEvent, CmEventKind, Errno, Gid, GlobalRoute, Instant, JoinMode, Lid, LinkLayer, PKey,
    PortSpace, Qpn, Result, UdParam,
};

use super::State;
use super::address::LOOKUP_TIME;
use super::event::failure;
use super::qp::qkey_of;
use crate::clock::Timer;
use crate::host::Caller;
use crate::net::PortId;
use crate::world::World;

pub(super) struct Join {
    group: IpAddr,
    gid: Gid,
    mode: JoinMode,
    progress: Progress,
    /// The LID under which the id's queue pair was attached.
    attached: Option<Lid>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Progress {
    DueAt(Instant),
    Member,
    /// It failed, or the fabric forgot it. The id keeps it until the program leaves.
    Lost,
}

/// The group's GID on InfiniBand: IP over InfiniBand's mapping, with link-local scope.
fn infiniband_mgid(group: IpAddr, space: PortSpace, pkey: PKey) -> Gid {
    let (family, low_bits) = match group {
        IpAddr::V4(ip) => (0x40, u128::from(ip.to_bits() & 0x0FFF_FFFF)),
        IpAddr::V6(ip) => (0x60, ip.to_bits() & ((1 << 80) - 1)),
    };
    let signature = family << 8 | if space == PortSpace::Udp { 0x01 } else { 0x1B };
    Gid((0xFF12 << 112 | signature << 96 | u128::from(pkey.0 | 0x8000) << 80 | low_bits)
        .to_be_bytes())
}

fn group_event(mut event: CmEvent, group: IpAddr) -> CmEvent {
    event.group = Some(group);
    event
}

impl World {
    pub fn cm_join_multicast(
        &mut self,
        caller: Caller,
        handle: CmIdHandle,
        group: IpAddr,
        mode: JoinMode,
    ) -> Result<()> {
        let call = "rdma_join_multicast";
        let id = self.cm.ids.check(caller, handle, call)?;
        id.expect(&[State::Bound, State::AddrResolved], call)?;
        let port = id.port.ok_or_else(|| {
            error!(EINVAL, "{call}: the id is bound to a wildcard, so it has no device")
        })?;
        ensure!(id.space.is_datagram(), EINVAL, "{call}: only a UD id has multicast");
        ensure!(group.is_multicast(), EINVAL, "{call}: {group} is not a multicast address");
        let gid = match self.core.link_layer() {
            LinkLayer::InfiniBand => infiniband_mgid(group, id.space, self.core.default_pkey(port)),
            LinkLayer::Roce => group.into(),
        };
        let due = self.core.clock.now() + LOOKUP_TIME;
        id.joins.push(Join { group, gid, mode, progress: Progress::DueAt(due), attached: None });
        self.core.note_join(caller, gid, port, mode);
        self.core.clock.schedule(due, Timer::CmJoin(handle));
        Ok(())
    }

    pub fn on_joined(&mut self, handle: CmIdHandle) {
        let (due, core) = (Progress::DueAt(self.core.clock.now()), &mut self.core);
        let Some(id) = self.cm.ids.get_mut(handle) else { return };
        let (Some(port), Some(join)) =
            (id.port, id.joins.iter_mut().find(|join| join.progress == due))
        else {
            return;
        };
        let link_layer = core.link_layer();
        let event = if link_layer == LinkLayer::InfiniBand && core.outage(port).is_some() {
            join.progress = Progress::Lost;
            failure(handle, CmEventKind::MulticastError, Errno::ENETDOWN)
        } else {
            join.progress = Progress::Member;
            let dlid = core.groups.join(link_layer, join.gid, port, join.mode);
            let sgid_index = join.gid.to_ipv4().map_or(0, |_| core.ports[port].ip_gid_index);
            let route = GlobalRoute::new(join.gid, sgid_index);
            let grh = Some(GlobalRoute { traffic_class: id.options.type_of_service, ..route });
            let ah_attr = AhAttr { port: core.ports[port].number, dlid, sl: 0, grh };
            let mut event = CmEvent::new(handle, CmEventKind::MulticastJoin);
            event.ud = Some(UdParam { ah_attr, qpn: Qpn::MULTICAST, qkey: qkey_of(id.space) });
            event
        };
        let event = group_event(event, join.group);
        self.raise_cm(event);
    }

    /// What librdmacm does on fetching a join.
    pub(super) fn attach_on_join(&mut self, event: &mut CmEvent) {
        let (Some(qp), Some(ud)) = (self.qp_of(event.id), event.ud) else { return };
        let wanted =
            |join: &&mut Join| Some(join.group) == event.group && join.mode == JoinMode::Full;
        let Some(join) = self.cm.ids[event.id].joins.iter_mut().rfind(wanted) else { return };
        let (gid, lid) = (join.gid, ud.ah_attr.dlid);
        join.attached = Some(lid);
        if let Err(error) = self.attach_mcast(self.qps.owner(qp), qp, gid, lid) {
            (event.kind, event.status) = (CmEventKind::MulticastError, -error.errno().0);
        }
    }

    pub fn cm_leave_multicast(
        &mut self,
        caller: Caller,
        handle: CmIdHandle,
        group: IpAddr,
    ) -> Result<()> {
        let call = "rdma_leave_multicast";
        let id = self.cm.ids.check(caller, handle, call)?;
        let index = id.joins.iter().position(|join| join.group == group);
        let join = id.joins.remove(
            index.ok_or_else(|| error!(EADDRNOTAVAIL, "{call}: the id has not joined {group}"))?,
        );
        if let Some(port) = id.port {
            self.core.checker.note_left(join.gid, port);
            if join.progress == Progress::Member {
                self.core.groups.leave(join.gid, port, join.mode);
            }
        }
        self.cm.channels[id.channel]
            .events
            .retain(|event| event.id != handle || event.group != Some(group));
        if let (Some(qp), Some(lid)) = (self.qp_of(handle), join.attached) {
            // The program may have detached it by hand.
            let _ = self.detach_mcast(self.qps.owner(qp), qp, join.gid, lid);
        }
        Ok(())
    }

    /// Takes an id out of the fabric's groups, and gives those that it was in or on its way into.
    /// Its queue pair stays attached.
    pub(super) fn leave_fabric_groups(&mut self, handle: CmIdHandle) -> Vec<IpAddr> {
        let id = &mut self.cm.ids[handle];
        if let Some(port) = id.port {
            id.joins.iter().for_each(|join| self.core.checker.note_left(join.gid, port));
        }
        let live = id.joins.iter_mut().filter(|join| join.progress != Progress::Lost);
        let leave = |join: &mut Join| {
            if let (Progress::Member, Some(port)) = (join.progress, id.port) {
                self.core.groups.leave(join.gid, port, join.mode);
            }
            join.progress = Progress::Lost;
            join.group
        };
        live.map(leave).collect()
    }

    /// The subnet administrator has forgotten these ports' joins. Nothing joins again by itself.
    pub fn void_joins(&mut self, pick: impl Fn(PortId) -> bool) {
        for handle in self.cm.ids.select(|_, id| !id.joins.is_empty() && id.port.is_some_and(&pick))
        {
            for group in self.leave_fabric_groups(handle) {
                self.raise_cm(group_event(
                    failure(handle, CmEventKind::MulticastError, Errno::ENETRESET),
                    group,
                ));
            }
            let id = &self.cm.ids[handle];
            for (join, port) in id.joins.iter().filter_map(|join| Some((join, id.port?))) {
                self.core.note_join_lost(join.gid, port);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ipv4_group_maps_to_its_mgid() {
        let mgid = |space| infiniband_mgid([239, 1, 2, 3].into(), space, PKey::DEFAULT).to_string();
        assert_eq!(mgid(PortSpace::Udp), "ff12:4001:ffff::f01:203");
        assert_eq!(mgid(PortSpace::Ipoib), "ff12:401b:ffff::f01:203");
    }
}
