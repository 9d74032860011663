//! The checker's own picture of each queue pair. The adapter works on one at a time, and a
//! diagnosis needs both ends.

use smallvec::SmallVec;
use verbsim_verbs::raw::QpHandle;
use verbsim_verbs::{QpAttr, QpState, Qpn};

use super::Origin;
use super::drops::Trouble;
use super::failure::Reason;
use crate::adapter::Qp;
use crate::host::{Caller, HostId};
use crate::net::{PortId, Target};
use crate::wire::Transport;
use crate::world::Core;

pub(super) struct End {
    pub handle: QpHandle,
    pub owner: Caller,
    pub qpn: Qpn,
    /// How often it has reached RTR.
    pub connections: u32,
    /// Its latest peer, and how many connections in a row it has made to that one.
    streak: Option<((Target, Option<Qpn>), u32)>,
    /// From RTR until RESET.
    pub link: Option<Link>,
    /// What has lately become of its requests and their answers.
    pub troubles: SmallVec<[Trouble; 2]>,
    /// Why its peer refused a request for good.
    pub refused: Option<Reason>,
    /// Why it flushes its work.
    pub failure: Option<Reason>,
}

pub(super) struct Link {
    pub transport: Transport,
    pub attr: QpAttr,
    pub target: Target,
    /// The call that took it to RTR.
    pub made: Origin,
    /// The connection manager chose its attributes.
    pub by_cm: bool,
}

impl Core {
    pub fn note_new_qp(&mut self, handle: QpHandle, owner: Caller, qpn: Qpn) {
        if self.checker.checks.on {
            let (troubles, refused, failure) = Default::default();
            let end = End {
                handle,
                owner,
                qpn,
                connections: 0,
                streak: None,
                link: None,
                troubles,
                refused,
                failure,
            };
            self.checker.ends.set(handle, end);
        }
    }

    /// `qp` has taken the attributes of a modification, which found it in the state `from`.
    pub fn note_modified(&mut self, qp: &mut Qp, from: QpState) {
        let origin = self.current_call(qp.owner, "ibv_modify_qp");
        let Some(end) = self.checker.ends.get_mut(qp.handle) else { return };
        if let Some(link) = &mut end.link {
            (link.attr, link.target) = (qp.attr, qp.path.target);
        }
        match (from, qp.state) {
            (QpState::Init, QpState::Rtr) => {
                let (transport, attr, target) = (qp.transport, qp.attr, qp.path.target);
                let by_cm = origin.call.starts_with("rdma_");
                end.link = Some(Link { transport, attr, target, made: origin, by_cm });
                end.connections += 1;
                let peer = (target, attr.dest_qpn);
                let earlier = end.streak.filter(|(last, _)| *last == peer).map_or(0, |(_, n)| n);
                end.streak = Some((peer, earlier + 1));
                self.add_demand(qp);
                self.check_path_mtu(qp, origin);
                self.compare_ends(qp.handle);
            }
            (QpState::Rtr, QpState::Rts) => self.compare_ends(qp.handle),
            (QpState::Sqe, QpState::Rts) => end.failure = None,
            _ => {}
        }
    }

    pub fn note_reset(&mut self, qp: &Qp) {
        let Some(end) = self.checker.ends.get_mut(qp.handle) else { return };
        (end.troubles, end.refused, end.failure) = Default::default();
        if end.link.take().is_some() {
            self.remove_demand(qp);
        }
    }

    pub fn note_destroyed(&mut self, qp: QpHandle) {
        self.checker.ends.remove(qp);
    }

    /// The call that is taking effect, which may be one of the connection manager's.
    pub(super) fn current_call(&self, caller: Caller, otherwise: &'static str) -> Origin {
        let call = self.calls.current.map_or(otherwise, |(_, call)| call.name());
        self.checker.origin(caller.process, call)
    }

    /// The live queue pair with this number on a port's device.
    pub(super) fn end_at(&self, port: PortId, qpn: Qpn) -> Option<&End> {
        self.checker.ends.get(self.devices[self.ports[port].device].qpns.find(qpn)?)
    }

    /// The queue pair that a connected one sends to.
    pub(super) fn peer_of(&self, end: &End) -> Option<&End> {
        let link = end.link.as_ref()?;
        let Target::Port(port) = link.target else { return None };
        self.end_at(port, link.attr.dest_qpn?)
    }

    /// The peer, if the two are the ends of one connection, and neither is left over from an
    /// earlier one.
    pub(super) fn partner_of(&self, end: &End) -> Option<&End> {
        let peer = self.peer_of(end)?;
        let mutual = self.peer_of(peer)?.handle == end.handle;
        let age = |end: &End| (end.connections, end.streak.map(|(_, length)| length));
        let current = age(peer) == age(end)
            && !self.numbers_were_reused(end.owner)
            && !self.numbers_were_reused(peer.owner);
        (mutual && current).then_some(peer)
    }

    /// After a crash, a number that a peer remembers may be that of another queue pair.
    pub(super) fn numbers_were_reused(&self, owner: Caller) -> bool {
        self.devices[owner.device].qpns.restarted
    }

    pub(super) fn host_of(&self, owner: Caller) -> HostId {
        self.processes[owner.process].host
    }

    pub(super) fn name_of(&self, end: &End) -> String {
        format!("{}'s QP {}", self.host_name(end.owner), end.qpn)
    }
}
