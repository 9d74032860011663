//! The checker's own picture of each queue pair, with the history that a diagnosis needs.

use std::collections::BTreeSet;

use smallvec::SmallVec;
use verbsim_verbs::raw::QpHandle;
use verbsim_verbs::{Mtu, QpAttr, QpState, Qpn};

use super::drops::Trouble;
use super::failure::Reason;
use super::log::Findings;
use super::view::{Actor, BySlot, Origin, View};
use crate::Call;
use crate::id::{Caller, PortId, ProcessId};
use crate::outbox::{Header, Modification};
use crate::topology::Target;
use crate::wire::Transport;

#[derive(Default)]
pub(super) struct Ends {
    pub all: BySlot<End>,
    /// The path MTUs, by their codes, that the connection manager has given each process.
    cm_mtus: BTreeSet<(ProcessId, u32)>,
    /// What is wrong with the request that an RC responder is refusing.
    pub refusal: Option<Reason>,
}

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
    /// Whether its last RNR NAK was for a page fault.
    awaits_pages: bool,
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

impl End {
    /// Why it sent its last RNR NAK.
    pub fn why_not_ready(&self) -> &'static str {
        if self.awaits_pages { "had a page fault" } else { "had no receive posted" }
    }

    pub fn name(&self, view: View<'_>) -> String {
        format!("{}'s QP {}", view.host_name(self.owner), self.qpn)
    }

    /// The call that posted a packet's request.
    pub fn posted(&self, packet: &Header) -> Origin {
        Origin::new(self.owner, Call::PostSend, packet.site)
    }

    /// The call that said where one of its packets goes.
    pub fn addressed(&self, packet: &Header) -> Origin {
        let connection = self.link.as_ref().filter(|link| link.transport != Transport::Ud);
        connection.map_or(self.posted(packet), |link| link.made)
    }
}

impl Ends {
    pub fn on_created(&mut self, view: View<'_>, handle: QpHandle) {
        let (owner, qpn) = (view.nic.qps()[handle].owner, view.nic.qps()[handle].qpn);
        let (connections, streak, link, troubles, refused, failure, awaits_pages) =
            Default::default();
        self.all.set(
            handle,
            End {
                handle,
                owner,
                qpn,
                connections,
                streak,
                link,
                troubles,
                refused,
                failure,
                awaits_pages,
            },
        );
    }

    pub fn on_modified(&mut self, to: &mut Findings<'_>, change: &Modification) {
        let (&Modification { qp, states, attr, target }, view) = (change, to.view);
        let Some(end) = self.all.get_mut(qp) else { return };
        if let Some(link) = &mut end.link {
            (link.attr, link.target) = (attr, target);
        }
        match states {
            (QpState::Init, QpState::Rtr) => {
                let (transport, made) =
                    (view.nic.qps()[qp].transport, view.current_call(end.owner.process));
                let by_cm = matches!(view.actor, Actor::Call(Call::Accept | Call::GetCmEvent));
                end.link = Some(Link { transport, attr, target, made, by_cm });
                end.connections += 1;
                let peer = (target, attr.dest_qpn);
                let earlier = end.streak.filter(|(last, _)| *last == peer).map_or(0, |(_, n)| n);
                end.streak = Some((peer, earlier + 1));
                self.check_path_mtu(to, qp, &attr, made);
                self.compare(to, qp);
            }
            (QpState::Rtr, QpState::Rts) => self.compare(to, qp),
            (QpState::Sqe, QpState::Rts) => end.failure = None,
            _ => {}
        }
    }

    pub fn on_reset(&mut self, qp: QpHandle) {
        if let Some(end) = self.all.get_mut(qp) {
            (end.link, end.troubles, end.refused, end.failure) = Default::default();
        }
    }

    pub fn on_not_ready(&mut self, qp: QpHandle, awaits_pages: bool) {
        self.all.get_mut(qp).into_iter().for_each(|end| end.awaits_pages = awaits_pages);
    }

    pub fn on_destroyed(&mut self, qp: QpHandle) {
        self.all.remove(qp);
    }

    pub fn on_cm_mtu(&mut self, process: ProcessId, mtu: Mtu) {
        self.cm_mtus.insert((process, mtu.to_raw()));
    }

    /// A program is not to blame for a path MTU that it was given, even if it sets it by hand.
    pub fn cm_chose_mtu(&self, owner: Caller, attr: &QpAttr) -> bool {
        attr.path_mtu.is_some_and(|mtu| self.cm_mtus.contains(&(owner.process, mtu.to_raw())))
    }

    pub fn get(&self, qp: QpHandle) -> Option<&End> {
        self.all.get(qp)
    }

    /// The live queue pair with this number on a port's device.
    pub fn at(&self, view: View<'_>, port: PortId, qpn: Qpn) -> Option<&End> {
        self.get(view.nic.qp_numbered(view.env.topology[port].device, qpn)?)
    }

    pub fn sender_of(&self, view: View<'_>, packet: &Header) -> Option<&End> {
        self.at(view, packet.from, packet.src_qpn)
    }

    /// The queue pair that a connected one sends to.
    pub fn peer_of(&self, view: View<'_>, qp: QpHandle) -> Option<&End> {
        let link = self.get(qp)?.link.as_ref()?;
        self.at(view, link.target.port()?, link.attr.dest_qpn?)
    }

    /// The peer, if the two are the ends of one connection, and neither is left over from an
    /// earlier one.
    pub fn partner_of(&self, view: View<'_>, end: &End) -> Option<&End> {
        let peer = self.peer_of(view, end.handle)?;
        let mutual = self.peer_of(view, peer.handle)?.handle == end.handle;
        let age = |end: &End| (end.connections, end.streak.map(|(_, length)| length));
        let is_doubtful = [end, peer].iter().any(|end| view.nic.reuses_numbers(end.owner.device));
        (mutual && age(peer) == age(end) && !is_doubtful).then_some(peer)
    }
}
