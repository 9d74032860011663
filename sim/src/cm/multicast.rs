//! Joining and leaving multicast groups.

use std::net::IpAddr;

use verbsim_verbs::{
    AhAttr, CmEvent, CmEventKind, Errno, Error, Gid, GlobalRoute, Instant, JoinMode, Lid,
    LinkLayer, PKey, PortSpace, Qpn, Result, UdParam,
};

use super::event::failure;
use super::qp::qkey_of;
use super::resolve::LOOKUP_TIME;
use super::{Id, Io, State};
use crate::clock::Timer;
use crate::id::PortId;
use crate::outbox::Event;

/// An error number of the kernel's own, which leaks to programs.
const KERNEL_ENOTSUPP: Errno = Errno(524);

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

impl Id {
    pub fn join_multicast(&mut self, io: &mut Io<'_>, group: IpAddr, mode: JoinMode) -> Result<()> {
        let (call, topology) = ("rdma_join_multicast", &io.env.topology);
        self.expect(&[State::Bound, State::AddrResolved], call)?;
        let port = self.port.ok_or_else(|| {
            error!(EINVAL, "{call}: the id is bound to a wildcard, so it has no device")
        })?;
        ensure!(self.space.is_datagram(), EINVAL, "{call}: only a UD id has multicast");
        ensure!(group.is_multicast(), EINVAL, "{call}: {group} is not a multicast address");
        if group.is_ipv6() && topology.link_layer() == LinkLayer::Roce {
            let cause = format!("{call}: Linux joins no IPv6 group over RoCE v2");
            return Err(Error::new(KERNEL_ENOTSUPP, cause));
        }
        let gid = match topology.link_layer() {
            LinkLayer::InfiniBand => {
                infiniband_mgid(group, self.space, topology.default_pkey(port))
            }
            LinkLayer::Roce | LinkLayer::Iwarp => group.into(),
        };
        let due = io.env.now() + LOOKUP_TIME;
        self.joins.push(Join { group, gid, mode, progress: Progress::DueAt(due), attached: None });
        io.env.emit(Event::Joined { by: self.owner.process, group: gid, port, mode });
        io.env.clock.schedule(due, Timer::CmJoin(self.handle));
        Ok(())
    }

    pub(super) fn on_joined(&mut self, io: &mut Io<'_>) {
        let join =
            self.joins.iter_mut().find(|join| join.progress == Progress::DueAt(io.env.now()));
        let (Some(id), Some(join)) = (self.port, join) else { return };
        let port = &io.env.topology[id];
        let event = if port.link_layer == LinkLayer::InfiniBand && port.outage.is_some() {
            join.progress = Progress::Lost;
            failure(self.handle, CmEventKind::MulticastError, Errno::ENETDOWN)
        } else {
            join.progress = Progress::Member;
            let dlid = io.fabric.groups().join(port.link_layer, join.gid, id, join.mode);
            let route = GlobalRoute::new(
                join.gid,
                join.gid.to_ipv4().map_or(port.ipv6_gid_index(), |_| port.ip_gid_index),
            );
            let grh = Some(GlobalRoute { traffic_class: self.options.type_of_service, ..route });
            let ah_attr = AhAttr { port: port.number, dlid, sl: 0, grh };
            let mut event = CmEvent::new(self.handle, CmEventKind::MulticastJoin);
            event.ud = Some(UdParam { ah_attr, qpn: Qpn::MULTICAST, qkey: qkey_of(self.space) });
            event
        };
        let event = group_event(event, join.group);
        self.raise(io, event);
    }

    /// What librdmacm does on fetching a join.
    pub(super) fn attach_on_join(&mut self, io: &mut Io<'_>, event: &mut CmEvent) {
        let (Some((qp, mut verbs)), Some(ud)) = (self.verbs(io), event.ud) else { return };
        let wanted =
            |join: &&mut Join| Some(join.group) == event.group && join.mode == JoinMode::Full;
        let Some(join) = self.joins.iter_mut().rfind(wanted) else { return };
        if let Err(error) = verbs.attach_mcast(qp, join.gid, *join.attached.insert(ud.ah_attr.dlid))
        {
            (event.kind, event.status) = (CmEventKind::MulticastError, -error.errno().0);
            io.env.emit(Event::Refused(self.owner, crate::Call::AttachMcast, error));
        }
    }

    pub fn leave_multicast(&mut self, io: &mut Io<'_>, group: IpAddr) -> Result<()> {
        let index = self.joins.iter().position(|join| join.group == group).ok_or_else(|| {
            error!(EADDRNOTAVAIL, "rdma_leave_multicast: the id has not joined {group}")
        })?;
        let mut join = self.joins.remove(index);
        self.port.into_iter().for_each(|port| join.leave(io, port));
        let events = &mut io.events.channels[self.channel].events;
        events
            .withdraw(self.handle.0, |event| event.id == self.handle && event.group == Some(group));
        if let (Some((qp, mut verbs)), Some(lid)) = (self.verbs(io), join.attached) {
            // The program may have detached it by hand.
            let _ = verbs.detach_mcast(qp, join.gid, lid);
        }
        Ok(())
    }

    /// Leaves the fabric's groups. Its queue pair stays attached.
    pub(super) fn leave_fabric_groups(&mut self, io: &mut Io<'_>) {
        let Some(port) = self.port else { return };
        self.joins.iter_mut().for_each(|join| join.leave(io, port));
    }

    pub(super) fn void_joins(&mut self, io: &mut Io<'_>) {
        let live = self.joins.iter().filter(|join| join.progress != Progress::Lost);
        let live: Vec<_> = live.map(|join| join.group).collect();
        self.leave_fabric_groups(io);
        for group in live {
            let event = failure(self.handle, CmEventKind::MulticastError, Errno::ENETRESET);
            self.raise(io, group_event(event, group));
        }
        for (join, port) in self.joins.iter().filter_map(|join| Some((join, self.port?))) {
            io.env.emit(Event::JoinLost { group: join.gid, port });
        }
    }
}

impl Join {
    fn leave(&mut self, io: &mut Io<'_>, port: PortId) {
        io.env.emit(Event::Left { group: self.gid, port });
        if std::mem::replace(&mut self.progress, Progress::Lost) == Progress::Member {
            io.fabric.groups().leave(self.gid, port, self.mode);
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
