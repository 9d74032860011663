//! Packets that never had their effect: why, and which requester went without an answer for it.

use verbsim_verbs::Psn;

use super::ends::{End, Ends, Link};
use super::failure::Reason;
use super::log::{Findings, Topic, Way};
use super::switches::describe_loss;
use super::view::View;
use crate::PacketKind;
use crate::id::{FaultId, PortId};
use crate::outbox::{Header, Why};
use crate::topology::Target;
use crate::wire::{Discard, Kind, Traits};

/// The most ways of losing its packets that a queue pair remembers.
const MOST_TROUBLES: usize = 4;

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

impl Ends {
    /// A packet for the port `port` had no effect. `detail` says more than the bare reason does.
    pub fn on_drop(
        &mut self,
        to: &mut Findings<'_>,
        packet: &Header,
        port: Option<PortId>,
        why: Why,
        detail: Option<String>,
    ) {
        use Discard::{Duplicate, ForgottenFetch, MissingResponse, OldAnswer, PsnAhead};
        // RC discards these as it recovers from an earlier drop, which is the cause.
        let routine = [PsnAhead, Duplicate, ForgottenFetch, OldAnswer, MissingResponse];
        if detail.is_none() && routine.map(Why::Refused).contains(&why) {
            return;
        }
        let (view, host) = (to.view, |port: PortId| to.view.env.topology[port].host);
        let fate = || describe_fate(view, packet, port, why, detail.as_deref());
        let (from, topic) = (host(packet.from), Topic::Drop { to: port.map(host), why });
        let is_request = !packet.is_management && !packet.traits.contains(Traits::RESPONSE);
        to.cause_of(packet.site.filter(|_| is_request), from, topic, || {
            let qp = (!packet.is_management).then(|| format!("'s QP {}", packet.src_qpn));
            let to = port.map(|port| format!(" to {}", view.host_at(port)));
            let (qp, to) = (qp.unwrap_or_default(), to.unwrap_or_default());
            format!(
                "{} from {}{qp}{to} {}{}",
                packet.kind,
                view.host_at(packet.from),
                passive(why, "was "),
                fate()
            )
        });

        let (is_answer, psn) = (packet.traits.contains(Traits::RESPONSE), packet.psn);
        let requester = match port {
            _ if !packet.transport.is_reliable() || packet.kind.0 == Kind::Cnp => None,
            _ if !is_answer => self.sender_of(view, packet),
            port => port.and_then(|port| self.requester_of(view, packet, port)),
        };
        let requester = requester.map(|end| end.handle).and_then(|qp| self.all.get_mut(qp));
        let Some(End { troubles, .. }) = requester else { return };
        match troubles.iter_mut().find(|it| (it.why, it.is_answer) == (why, is_answer)) {
            Some(trouble) if psn.since(trouble.psn) > 0 => (trouble.psn, trouble.hits) = (psn, 1),
            Some(trouble) => trouble.hits += u32::from(psn == trouble.psn),
            None => {
                if troubles.len() == MOST_TROUBLES {
                    troubles.remove(0);
                }
                troubles.push(Trouble { why, is_answer, psn, hits: 1, fate: fate() });
            }
        }
    }

    /// The queue pair that an answer is for. Its responder may have the wrong number for it.
    fn requester_of(&self, view: View<'_>, answer: &Header, to: PortId) -> Option<&End> {
        let asked = |link: &Link| link.attr.dest_qpn == Some(answer.src_qpn);
        let addressee = self.at(view, to, answer.dest_qpn);
        addressee.filter(|end| end.link.as_ref().is_some_and(asked)).or_else(|| {
            let asked_there = |link: &Link| asked(link) && link.target == Target::Port(answer.from);
            self.all.values().find(|end| {
                end.owner.device == view.env.topology[to].device
                    && end.failure.is_none()
                    && end.link.as_ref().is_some_and(asked_there)
            })
        })
    }
}

/// The verb that goes before a fate. A switch's comes with its own.
fn passive(why: Why, verb: &'static str) -> &'static str {
    if matches!(why, Why::InSwitch(..)) { "" } else { verb }
}

fn lost_to(view: View<'_>, fault: FaultId) -> String {
    let link = view.env.faults.link_of(fault).zip(view.env.topology.graph());
    let link = link.map(|(link, graph)| format!(" on the link {}", graph.link_name(link)));
    format!("lost to the fault {}{}", view.env.faults.id(fault), link.unwrap_or_default())
}

fn describe_fate(
    view: View<'_>,
    packet: &Header,
    to: Option<PortId>,
    why: Why,
    detail: Option<&str>,
) -> String {
    let port = |port| format!("{}'s port", view.host_at(port));
    let (dropper, reason) = match (why, to) {
        (Why::Lost(fault), _) => return lost_to(view, fault),
        (Why::InSwitch(at, loss), to) => {
            return describe_loss(view, [packet.from, to.unwrap_or(packet.from)], at, loss);
        }
        (Why::Undelivered(reason @ Discard::NoSuchLid), _) => ("the switch".into(), reason),
        (Why::Refused(reason), Some(to)) => (port(to), reason),
        (Why::Undelivered(reason) | Why::Refused(reason), _) => (port(packet.from), reason),
    };
    let about_qp = reason.about_qp().or((reason == Discard::NoSuchQp).then_some("is gone"));
    let because = match (detail, about_qp) {
        (Some(detail), _) => detail.into(),
        (None, Some(predicate)) => format!("QP {} there {predicate}", packet.dest_qpn),
        (None, None) => reason.to_string(),
    };
    format!("dropped by {dropper}, because {because}")
}

/// TCP or UDP between two ports got no further than `at`.
pub(super) fn on_ip_drop(
    to: &mut Findings<'_>,
    kind: PacketKind,
    ends: [PortId; 2],
    at: PortId,
    why: Why,
) {
    let view = to.view;
    let [from, peer] = ends.map(|port| view.env.topology[port].host);
    to.cause(from, Topic::IpDrop { kind, to: peer, why }, || {
        let fate = match why {
            Why::Lost(fault) => lost_to(view, fault),
            Why::InSwitch(at, loss) => describe_loss(view, ends, at, loss),
            Why::Undelivered(reason) | Why::Refused(reason) => {
                format!("dropped by {}'s port, because {reason}", view.host_at(at))
            }
        };
        let [from, to] = ends.map(|port| view.host_at(port));
        format!("{kind} from {from} to {to} {}{fate}", passive(why, "was "))
    });
}

/// Why `tries` attempts at the packets from `unacked` on got no answer, if any was dropped.
pub(super) fn explain_silence(troubles: &[Trouble], unacked: Psn, tries: u32) -> Option<Reason> {
    let troubles: Vec<_> = troubles.iter().filter(|it| it.psn.since(unacked) >= 0).collect();
    let text = match troubles[..] {
        [] => return None,
        [Trouble { why, is_answer, hits, fate, .. }] if *hits >= tries => {
            let [was, were] = ["was ", "were "].map(|verb| passive(*why, verb));
            match (is_answer, tries) {
                (false, 1) => format!("its only try {was}{fate}"),
                (false, _) => format!("all {tries} tries {were}{fate}"),
                (true, 1) => format!("the answer to its only try {was}{fate}"),
                (true, _) => format!("the answers to all {tries} tries {were}{fate}"),
            }
        }
        _ => {
            let each = troubles.iter().map(|Trouble { why, is_answer, fate, .. }| {
                let what = if *is_answer { "answers" } else { "packets" };
                format!("{what} {}{fate}", passive(*why, "were "))
            });
            let each = each.collect::<Vec<_>>().join("; ");
            format!("its retry count of {} was spent: {each}", tries - 1)
        }
    };
    let way: Way = match troubles.last()?.why {
        Why::Lost(_) => "lost",
        Why::InSwitch(_, loss) => loss.text(),
        Why::Undelivered(reason) | Why::Refused(reason) => reason.text(),
    };
    Some(Reason { way, text })
}
