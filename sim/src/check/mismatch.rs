//! Ends that disagree: a warning when they connect, and an error when traffic fails for it.

use verbsim_verbs::raw::{QpHandle, SendOp};
use verbsim_verbs::{Mtu, QpAttr, QpState, Qpn};

use super::ends::{End, Ends};
use super::failure::operation_name;
use super::log::{Findings, Way};
use super::view::Origin;
use crate::id::PortId;
use crate::outbox::Header;
use crate::wire::{Discard, Traits, Transport};
use crate::{Call, Rule};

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

impl Ends {
    /// Reports a setting that the requester and its partner disagree on, and gives the text.
    pub fn check_setting(
        &self,
        to: &mut Findings<'_>,
        rule: Rule,
        requester: QpHandle,
        setting: Setting,
    ) -> Option<String> {
        let end = self.get(requester)?;
        let (link, peer) = (end.link.as_ref()?, self.partner_of(to.view, end)?);
        // UC starts afresh at each message, whatever its PSN. One half of XRC sends no request.
        let only_answers = to.view.nic.qps().get(requester).is_some_and(|qp| qp.domain.is_some());
        if (link.transport == Transport::Uc || only_answers) && matches!(setting, Setting::Psn) {
            return None;
        }
        let [(own, value), (other, other_value)] =
            setting.conflict(&link.attr, &peer.link.as_ref()?.attr)?;
        let (name, peer) = (end.name(to.view), peer.name(to.view));
        let text =
            format!("{name} has {own} {value}, and its peer, {peer}, has {other} {other_value}");
        to.report(rule, link.made, setting.way(), || text.clone());
        Some(text)
    }

    /// Compares each setting once: what receives is fixed at RTR, and what sends at RTS.
    pub fn compare(&self, to: &mut Findings<'_>, qp: QpHandle) {
        let Some(end) = self.get(qp) else { return };
        let Some(peer) = self.partner_of(to.view, end).map(|peer| peer.handle) else { return };
        let sends = end.link.as_ref().is_some_and(|link| link.attr.sq_psn.is_some());
        if !sends {
            self.check_setting(to, Rule::EndsDisagree, qp, Setting::PathMtu);
        }
        for setting in [Setting::Psn, Setting::ReadDepth] {
            self.check_setting(to, Rule::EndsDisagree, if sends { qp } else { peer }, setting);
        }
    }

    pub fn check_path_mtu(
        &self,
        to: &mut Findings<'_>,
        qp: QpHandle,
        attr: &QpAttr,
        origin: Origin,
    ) {
        let qp = &to.view.nic.qps()[qp];
        let most = to.view.env.topology[qp.port].link.mtu.bytes();
        let mtu = attr.path_mtu.map(Mtu::bytes).filter(|mtu| *mtu > most);
        if let Some(mtu) = mtu.filter(|_| !self.cm_chose_mtu(qp.owner, attr)) {
            to.report(Rule::PathMtuTooLarge, origin, "own port", || {
                format!("QP {} has a path MTU of {mtu}, and its port's MTU is {most}", qp.qpn)
            });
        }
    }

    /// Looks for a mistake behind a port's refusal of a packet, and gives its text.
    pub fn blame_refusal(
        &self,
        to: &mut Findings<'_>,
        port: PortId,
        packet: &Header,
        reason: Discard,
    ) -> Option<String> {
        let sender = self.sender_of(to.view, packet)?;
        let (handle, qpn, origin) = (sender.handle, sender.qpn, sender.addressed(packet));
        let (nic, device) = (to.view.nic, to.view.env.topology[port].device);
        let (numbers_hold, host) = (!nic.reuses_numbers(device), to.view.host_at(port));
        let (dest, is_request) = (packet.dest_qpn, !packet.traits.contains(Traits::RESPONSE));
        let (rule, detail) = match reason {
            Discard::MtusDiffer => return self.blame_setting(to, handle, Setting::PathMtu),
            Discard::TooDeep => return self.blame_setting(to, handle, Setting::ReadDepth),
            Discard::PsnAhead | Discard::Duplicate | Discard::ForgottenFetch if is_request => {
                return self.blame_setting(to, handle, Setting::Psn);
            }
            Discard::NoSuchQp if numbers_hold && nic.qp_numbered(device, dest).is_none() => (
                Rule::MismatchedEnds,
                format!("QP {qpn} sends to QP {dest}, which {host} never had"),
            ),
            Discard::OtherType if numbers_hold => (
                Rule::MismatchedEnds,
                format!("QP {qpn} sends to {host}'s QP {dest}, which is of another type"),
            ),
            Discard::OtherGid => {
                let gid = packet.dgid?;
                let detail =
                    format!("QP {qpn} sends to {host}'s LID, and the GID {gid} is not {host}'s");
                (Rule::BadAddress, detail)
            }
            // One member of a group cannot know the MTUs of all the others.
            Discard::AbovePortMtu if dest != Qpn::MULTICAST => {
                let (len, most) = (packet.len, to.view.env.topology[port].link.mtu.bytes());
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
        to.report(rule, origin, reason.text(), || detail.clone());
        Some(detail)
    }

    pub fn blame_setting(
        &self,
        to: &mut Findings<'_>,
        requester: QpHandle,
        setting: Setting,
    ) -> Option<String> {
        self.check_setting(to, Rule::MismatchedEnds, requester, setting)
    }

    /// A requester got no answer. Perhaps its peer has the right QPN for it, and the wrong address.
    pub fn blame_return_path(&self, to: &mut Findings<'_>, requester: QpHandle) -> Option<String> {
        let end = self.get(requester)?;
        let peer = self.peer_of(to.view, end.handle)?;
        let link = peer.link.as_ref().filter(|link| link.attr.dest_qpn == Some(end.qpn))?;
        let (port, nic) = (link.target.port()?, to.view.nic);
        let device = to.view.env.topology[port].device;
        if link.by_cm || nic.reuses_numbers(device) || nic.qp_numbered(device, end.qpn).is_some() {
            return None;
        }
        let (name, peer) = (end.name(to.view), peer.name(to.view));
        let there = to.view.env.topology.port_name(port);
        let text = format!("{peer} has the number of {name}, but its path leads to {there}");
        to.report(Rule::BadAddress, link.made, "other port", || text.clone());
        Some(text)
    }

    /// A requester got no answer. Perhaps its peer is connected to a third queue pair.
    pub fn blame_triangle(&self, to: &mut Findings<'_>, requester: QpHandle) -> Option<String> {
        let end = self.get(requester)?;
        let peer = self.peer_of(to.view, end.handle)?;
        let third = self.peer_of(to.view, peer.handle).filter(|third| third.handle != requester)?;
        let text = format!(
            "{} sends to {}, which is connected to {}",
            end.name(to.view),
            peer.name(to.view),
            third.name(to.view)
        );
        let set_up_once_by_hand = |end: &&End| {
            let by_hand = end.link.as_ref().is_some_and(|link| !link.by_cm);
            by_hand && end.connections == 1 && !to.view.nic.reuses_numbers(end.owner.device)
        };
        if [end, peer].iter().all(set_up_once_by_hand) {
            to.report(Rule::MismatchedEnds, end.link.as_ref()?.made, "QPN", || text.clone());
        }
        Some(text)
    }
}

pub(super) fn on_fetch_without_depth(to: &mut Findings<'_>, qp: QpHandle, op: &SendOp) {
    let (qp, what) = (&to.view.nic.qps()[qp], operation_name(Some(*op)));
    if qp.state == QpState::Rts {
        let (origin, qpn) = (to.view.origin(qp.owner.process, Call::PostSend), qp.qpn);
        to.report(Rule::MismatchedEnds, origin, "no READ depth", || {
            format!("QP {qpn} has max_rd_atomic 0 (rdma_cm's initiator_depth), so this {what} never starts")
        });
    }
}
