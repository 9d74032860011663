//! Packets that never had their effect: why, and which requester went without an answer for it.

use verbsim_verbs::Psn;

use super::ends::{End, Link};
use super::failure::Reason;
use super::log::{Topic, Way};
use crate::adapter::{Discard, discard};
use crate::net::{PortId, Target};
use crate::wire::{Packet, Traits, Transport};
use crate::world::Core;

/// The most ways of losing its packets that a queue pair remembers.
const MOST_TROUBLES: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Why {
    /// To the fault with this index.
    Lost(usize),
    /// It got no further than its own port, or than the switch.
    Undelivered(Discard),
    Refused(Discard),
}

/// One way in which an RC requester's packets, or the answers to them, have been dropped.
pub(super) struct Trouble {
    why: Why,
    is_answer: bool,
    /// The latest PSN that it hit, and how often it has hit that or an earlier one since.
    psn: Psn,
    hits: u32,
    /// What became of them, as the end of a sentence.
    fate: String,
}

impl Why {
    fn way(self) -> Way {
        match self {
            Self::Lost(_) => "lost",
            Self::Undelivered(reason) | Self::Refused(reason) => reason,
        }
    }
}

impl Core {
    /// A fault dropped or corrupted the copy of a packet for the port `to`.
    #[cold]
    pub fn note_loss(&mut self, packet: &Packet, to: PortId, fault: usize) {
        self.note_drop(packet, Some(to), Why::Lost(fault), None);
    }

    #[cold]
    pub fn note_undelivered(&mut self, packet: &Packet, target: Target, reason: Discard) {
        if !self.checker.checks.on || self.hosts[self.ports[packet.from].host].crashed {
            return;
        }
        let to = if let Target::Port(to) = target { Some(to) } else { None };
        let detail = (reason == discard::NO_SUCH_LID).then(|| self.blame_lid(packet));
        self.note_drop(packet, to, Why::Undelivered(reason), detail);
    }

    #[cold]
    pub fn note_refusal(&mut self, port: PortId, packet: &Packet, reason: Discard) {
        // The fault that corrupted a packet has already been named.
        if !self.checker.checks.on || packet.corrupted {
            return;
        }
        let detail = self.blame_refusal(port, packet, reason);
        // RC discards these as it recovers from an earlier drop, which is the cause.
        let routine = matches!(
            reason,
            discard::PSN_AHEAD
                | discard::DUPLICATE
                | discard::FORGOTTEN_FETCH
                | discard::OLD_ANSWER
                | discard::MISSING_RESPONSE
        );
        if !routine || detail.is_some() {
            self.note_drop(packet, Some(port), Why::Refused(reason), detail);
        }
    }

    /// `detail` says more than the bare reason does.
    fn note_drop(&mut self, packet: &Packet, to: Option<PortId>, why: Why, detail: Option<String>) {
        if !self.checker.checks.on {
            return;
        }
        let fate = |core: &Self| core.describe_fate(packet, to, why, detail.as_deref());
        let (from, host) = (self.ports[packet.from].host, to.map(|to| self.ports[to].host));
        self.record_cause(from, Topic::Drop { to: host, why }, |core| {
            let (kind, from) = (packet.kind(), &core.hosts[from].name);
            let qp = (!packet.is_management()).then(|| format!("'s QP {}", packet.src_qpn));
            let to = host.map(|host| format!(" to {}", core.hosts[host].name));
            let (qp, to) = (qp.unwrap_or_default(), to.unwrap_or_default());
            format!("{kind} from {from}{qp}{to} was {}", fate(core))
        });
        if packet.transport != Transport::Rc {
            return;
        }

        let is_answer = packet.operation.has(Traits::RESPONSE);
        let requester = match to {
            _ if !is_answer => self.end_at(packet.from, packet.src_qpn),
            to => to.and_then(|to| self.requester_of(packet, to)),
        };
        let Some(requester) = requester else { return };
        let same = |trouble: &Trouble| (trouble.why, trouble.is_answer) == (why, is_answer);
        let (handle, known) = (requester.handle, requester.troubles.iter().position(same));
        let fate = if known.is_none() { fate(self) } else { String::new() };
        let Some(requester) = self.checker.ends.get_mut(handle) else { return };
        let (troubles, psn) = (&mut requester.troubles, packet.psn);
        match known.map(|index| &mut troubles[index]) {
            Some(trouble) if psn.since(trouble.psn) > 0 => (trouble.psn, trouble.hits) = (psn, 1),
            Some(trouble) => trouble.hits += u32::from(psn == trouble.psn),
            None => {
                if troubles.len() == MOST_TROUBLES {
                    troubles.remove(0);
                }
                troubles.push(Trouble { why, is_answer, psn, hits: 1, fate });
            }
        }
    }

    /// The queue pair that an answer is for. Its responder may have the wrong number for it.
    fn requester_of(&self, answer: &Packet, to: PortId) -> Option<&End> {
        let asked = |link: &Link| link.attr.dest_qpn == Some(answer.src_qpn);
        let addressee = self.end_at(to, answer.dest_qpn);
        addressee.filter(|end| end.link.as_ref().is_some_and(asked)).or_else(|| {
            let asked_there = |link: &Link| asked(link) && link.target == Target::Port(answer.from);
            self.checker.ends.values().find(|end| {
                end.owner.device == self.ports[to].device
                    && end.failure.is_none()
                    && end.link.as_ref().is_some_and(asked_there)
            })
        })
    }

    fn describe_fate(
        &self,
        packet: &Packet,
        to: Option<PortId>,
        why: Why,
        detail: Option<&str>,
    ) -> String {
        let host = |port: PortId| &self.hosts[self.ports[port].host].name;
        let (dropper, reason) = match (why, to) {
            (Why::Lost(fault), _) => return format!("lost to the fault {}", self.faults.id(fault)),
            (Why::Undelivered(reason @ discard::NO_SUCH_LID), _) => ("the switch".into(), reason),
            (Why::Refused(reason), Some(to)) => (format!("{}'s port", host(to)), reason),
            (Why::Undelivered(reason) | Why::Refused(reason), _) => {
                (format!("{}'s port", host(packet.from)), reason)
            }
        };
        let qpn = packet.dest_qpn;
        let because = match (detail, reason.strip_prefix("its QP ")) {
            (Some(detail), _) => detail.into(),
            (None, Some(rest)) => format!("QP {qpn} there {rest}"),
            (None, None) if reason == discard::NO_SUCH_QP => format!("QP {qpn} there is gone"),
            (None, None) => reason.into(),
        };
        format!("dropped by {dropper}, because {because}")
    }
}

/// Why `tries` attempts at the packets from `unacked` on got no answer, if any was dropped.
pub(super) fn explain_silence(troubles: &[Trouble], unacked: Psn, tries: u32) -> Option<Reason> {
    let troubles: Vec<_> = troubles.iter().filter(|it| it.psn.since(unacked) >= 0).collect();
    let text = match troubles[..] {
        [] => return None,
        [Trouble { is_answer, hits, fate, .. }] if *hits >= tries => match (is_answer, tries) {
            (false, 1) => format!("its only try was {fate}"),
            (false, _) => format!("all {tries} tries were {fate}"),
            (true, 1) => format!("the answer to its only try was {fate}"),
            (true, _) => format!("the answers to all {tries} tries were {fate}"),
        },
        _ => {
            let each = troubles.iter().map(|Trouble { is_answer, fate, .. }| {
                format!("{} were {fate}", if *is_answer { "answers" } else { "packets" })
            });
            let each = each.collect::<Vec<_>>().join("; ");
            format!("its retry count of {} was spent: {each}", tries - 1)
        }
    };
    Some(Reason { way: troubles.last()?.why.way(), text })
}
