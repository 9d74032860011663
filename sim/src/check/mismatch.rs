//! Ends that disagree: a warning when they connect, and an error when traffic fails for it.

use verbsim_verbs::raw::{QpHandle, SendOp};
use verbsim_verbs::{Mtu, QpAttr, QpState, Qpn};

use super::ends::End;
use super::failure::operation_name;
use super::log::Way;
use super::{Origin, POST_SEND, Rule};
use crate::adapter::{Discard, Qp, discard};
use crate::host::{Caller, ProcessId};
use crate::net::{PortId, Target};
use crate::wire::{Packet, Traits, Transport};
use crate::world::Core;

/// A setting on which a requester and its responder must agree.
#[derive(Clone, Copy)]
pub(super) enum Setting {
    PathMtu,
    Psn,
    ReadDepth,
}

impl Setting {
    fn way(self) -> Way {
        match self {
            Self::PathMtu => "path MTU",
            Self::Psn => "PSN",
            Self::ReadDepth => "READ depth",
        }
    }

    /// What the requester and the responder have, if those do not fit.
    fn conflict(self, own: &QpAttr, peer: &QpAttr) -> Option<[(&'static str, String); 2]> {
        let bytes = |mtu: Mtu| ("a path MTU of", mtu.bytes().to_string());
        match self {
            Self::PathMtu => {
                let (own, peer) = (own.path_mtu?, peer.path_mtu?);
                (own != peer).then(|| [bytes(own), bytes(peer)])
            }
            Self::Psn => {
                let (own, peer) = (own.sq_psn?, peer.rq_psn?);
                (own != peer).then(|| [("sq_psn", own.to_string()), ("rq_psn", peer.to_string())])
            }
            Self::ReadDepth => {
                let (own, peer) = (own.max_rd_atomic?, peer.max_dest_rd_atomic?);
                let both = || {
                    [("max_rd_atomic", own.to_string()), ("max_dest_rd_atomic", peer.to_string())]
                };
                (own > peer).then(both)
            }
        }
    }
}

impl Core {
    /// Reports a setting that the requester and its partner disagree on, and gives the text.
    pub(super) fn check_setting(
        &mut self,
        rule: Rule,
        requester: QpHandle,
        setting: Setting,
    ) -> Option<String> {
        let end = self.checker.ends.get(requester)?;
        let (link, peer) = (end.link.as_ref()?, self.partner_of(end)?);
        // UC starts afresh at each message, whatever its PSN.
        if link.transport == Transport::Uc && matches!(setting, Setting::Psn) {
            return None;
        }
        let [(own, value), (other, other_value)] =
            setting.conflict(&link.attr, &peer.link.as_ref()?.attr)?;
        let (name, peer) = (self.name_of(end), self.name_of(peer));
        let text =
            format!("{name} has {own} {value}, and its peer, {peer}, has {other} {other_value}");
        self.report(rule, link.made, setting.way(), |_| text.clone());
        Some(text)
    }

    /// Compares each setting once: what receives is fixed at RTR, and what sends at RTS.
    pub(super) fn compare_ends(&mut self, qp: QpHandle) {
        let Some(end) = self.checker.ends.get(qp) else { return };
        let Some(peer) = self.partner_of(end).map(|peer| peer.handle) else { return };
        let sends = end.link.as_ref().is_some_and(|link| link.attr.sq_psn.is_some());
        if !sends {
            self.check_setting(Rule::EndsDisagree, qp, Setting::PathMtu);
        }
        for setting in [Setting::Psn, Setting::ReadDepth] {
            self.check_setting(Rule::EndsDisagree, if sends { qp } else { peer }, setting);
        }
    }

    /// The connection manager gives a process the attributes for a queue pair.
    pub fn note_cm_attributes(&mut self, process: ProcessId, attr: &QpAttr) {
        self.checker.cm_mtus.extend(attr.path_mtu.map(|mtu| (process, mtu.to_raw())));
    }

    /// A program is not to blame for a path MTU that it was given, even if it sets it by hand.
    fn cm_chose_mtu(&self, owner: Caller, attr: &QpAttr) -> bool {
        let given = |mtu: Mtu| self.checker.cm_mtus.contains(&(owner.process, mtu.to_raw()));
        attr.path_mtu.is_some_and(given)
    }

    pub(super) fn check_path_mtu(&mut self, qp: &Qp, origin: Origin) {
        if self.cm_chose_mtu(qp.owner, &qp.attr) {
            return;
        }
        let most = self.ports[qp.port].link.mtu.bytes();
        if let Some(mtu) = qp.attr.path_mtu.map(Mtu::bytes).filter(|mtu| *mtu > most) {
            self.report(Rule::PathMtuTooLarge, origin, "own port", |_| {
                format!("QP {} has a path MTU of {mtu}, and its port's MTU is {most}", qp.qpn)
            });
        }
    }

    /// A request is posted to a queue pair whose `max_rd_atomic` is 0.
    pub(super) fn check_fetch_depth(&mut self, qp: &Qp, op: &SendOp) {
        let what = operation_name(op);
        if qp.state == QpState::Rts && matches!(what, "READ" | "atomic") {
            let origin = self.checker.origin(qp.owner.process, POST_SEND);
            self.report(Rule::MismatchedEnds, origin, "no READ depth", |_| {
                format!(
                    "QP {} has max_rd_atomic 0 (rdma_cm's initiator_depth), so this {what} never starts",
                    qp.qpn
                )
            });
        }
    }

    /// Looks for a mistake behind a port's refusal of a packet, and gives its text.
    pub(super) fn blame_refusal(
        &mut self,
        port: PortId,
        packet: &Packet,
        reason: Discard,
    ) -> Option<String> {
        let sender = self.end_at(packet.from, packet.src_qpn)?;
        let (handle, qpn, origin) = (sender.handle, sender.qpn, sender.addressed(packet));
        let device = &self.devices[self.ports[port].device];
        let (numbers_hold, host) = (!device.qpns.restarted, &self.hosts[device.host].name);
        let (to, is_request) = (packet.dest_qpn, !packet.operation.has(Traits::RESPONSE));
        let (rule, detail) = match reason {
            discard::MTUS_DIFFER => return self.blame_setting(handle, Setting::PathMtu),
            discard::TOO_DEEP => return self.blame_setting(handle, Setting::ReadDepth),
            discard::PSN_AHEAD | discard::DUPLICATE | discard::FORGOTTEN_FETCH if is_request => {
                return self.blame_setting(handle, Setting::Psn);
            }
            discard::NO_SUCH_QP if numbers_hold && device.qpns.find(to).is_none() => {
                (Rule::MismatchedEnds, format!("QP {qpn} sends to QP {to}, which {host} never had"))
            }
            discard::OTHER_TYPE if numbers_hold => (
                Rule::MismatchedEnds,
                format!("QP {qpn} sends to {host}'s QP {to}, which is of another type"),
            ),
            discard::WRONG_QKEY if numbers_hold => {
                let theirs = self.end_at(port, to).and_then(|end| end.link.as_ref()?.attr.qkey);
                let theirs = theirs.map_or("another".into(), |qkey| qkey.to_string());
                let sent = packet.ext.qkey;
                let detail =
                    format!("QP {qpn} sends with Q_Key {sent}, and {host}'s QP {to} has {theirs}");
                (Rule::MismatchedEnds, detail)
            }
            discard::OTHER_GID => {
                let gid = packet.route.grh?.dgid;
                let detail =
                    format!("QP {qpn} sends to {host}'s LID, and the GID {gid} is not {host}'s");
                (Rule::BadAddress, detail)
            }
            // One member of a group cannot know the MTUs of all the others.
            discard::ABOVE_PORT_MTU if to != Qpn::MULTICAST => {
                let (len, most) = (packet.payload.len(), self.ports[port].link.mtu.bytes());
                let detail =
                    format!("QP {qpn} sent a packet of {len} bytes, and {host}'s MTU is {most}");
                let link = sender.link.as_ref();
                if link.is_some_and(|link| self.cm_chose_mtu(sender.owner, &link.attr)) {
                    return Some(format!("{detail}; rdma_cm chose the path MTU"));
                }
                let datagram = packet.transport == Transport::Ud;
                (if datagram { Rule::DatagramTooLarge } else { Rule::PathMtuTooLarge }, detail)
            }
            _ => return None,
        };
        self.report(rule, origin, reason, |_| detail.clone());
        Some(detail)
    }

    pub(super) fn blame_setting(
        &mut self,
        requester: QpHandle,
        setting: Setting,
    ) -> Option<String> {
        self.check_setting(Rule::MismatchedEnds, requester, setting)
    }

    /// A requester got no answer. Perhaps its peer has the right QPN for it, and the wrong address.
    pub(super) fn blame_return_path(&mut self, requester: QpHandle) -> Option<String> {
        let end = self.checker.ends.get(requester)?;
        let peer = self.peer_of(end)?;
        let link = peer.link.as_ref().filter(|link| link.attr.dest_qpn == Some(end.qpn))?;
        let Target::Port(port) = link.target else { return None };
        let qpns = &self.devices[self.ports[port].device].qpns;
        if link.by_cm || qpns.restarted || qpns.find(end.qpn).is_some() {
            return None;
        }
        let (name, peer) = (self.name_of(end), self.name_of(peer));
        let there = self.port_name(&self.ports[port]);
        let text = format!("{peer} has the number of {name}, but its path leads to {there}");
        self.report(Rule::BadAddress, link.made, "other port", |_| text.clone());
        Some(text)
    }

    /// A requester got no answer. Perhaps its peer is connected to a third queue pair.
    pub(super) fn blame_triangle(&mut self, requester: QpHandle) -> Option<String> {
        let end = self.checker.ends.get(requester)?;
        let peer = self.peer_of(end)?;
        let third = self.peer_of(peer).filter(|third| third.handle != requester)?;
        let text = format!(
            "{} sends to {}, which is connected to {}",
            self.name_of(end),
            self.name_of(peer),
            self.name_of(third)
        );
        let set_up_once_by_hand = |end: &&End| {
            let by_hand = end.link.as_ref().is_some_and(|link| !link.by_cm);
            by_hand && end.connections == 1 && !self.numbers_were_reused(end.owner)
        };
        if [end, peer].iter().all(set_up_once_by_hand) {
            self.report(Rule::MismatchedEnds, end.link.as_ref()?.made, "QPN", |_| text.clone());
        }
        Some(text)
    }
}

impl End {
    /// The call that posted a packet's request.
    pub fn posted(&self, packet: &Packet) -> Origin {
        Origin { process: self.owner.process, call: POST_SEND, site: packet.site }
    }

    /// The call that said where one of its packets goes.
    pub fn addressed(&self, packet: &Packet) -> Origin {
        let connection = self.link.as_ref().filter(|link| link.transport != Transport::Ud);
        connection.map_or(self.posted(packet), |link| link.made)
    }
}
