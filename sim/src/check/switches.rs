//! Putting into words what befalls packets among the switches.

use super::failure::Reason;
use super::log::{Findings, Topic};
use super::view::View;
use crate::id::{HostId, PortId, SwitchId};
use crate::nic::Qp;
use crate::outbox::{Jam, Loss};

/// What became of packets from one port to another, as the predicate of a sentence.
pub(super) fn describe_loss(
    view: View<'_>,
    [from, to]: [PortId; 2],
    at: SwitchId,
    loss: Loss,
) -> String {
    let (topology, peer) = (&view.env.topology, view.host_at(to));
    let unroutable = |index: u8, what: &str| {
        let routable = topology[from].ip_gid_index;
        format!(
            "GID index {index} is {what}, which is not routed, and {peer} is in another subnet; \
             index {routable} is RoCE v2 over IPv4"
        )
    };
    let why = match loss {
        Loss::HopLimit { limit, hops } => {
            format!("hop limit {limit}, and {peer} is {hops} hops away")
        }
        Loss::RoceV1 { sgid_index, is_link_local: true } => {
            unroutable(sgid_index, "a link-local GID of RoCE v1")
        }
        Loss::RoceV1 { sgid_index, .. } => unroutable(sgid_index, "RoCE v1"),
        Loss::LinkLocal { sgid_index } => unroutable(sgid_index, "a link-local GID"),
        Loss::Overflow { toward, priority } => {
            let toward = topology.end_name(toward);
            format!(
                "the buffer was full on the way to {toward}, and {}",
                why_lossy(view, at, priority)
            )
        }
        Loss::LinkDown(link, fault) => {
            let link = topology.graph().map(|graph| graph.link_name(link)).unwrap_or_default();
            format!("the fault {} had taken the link {link} down", view.env.faults.id(fault))
        }
        Loss::NoRoute => {
            format!(
                "no working path leads to {}, where {peer} is",
                topology.switch_name(topology[to].leaf)
            )
        }
    };
    format!("died at {}: {why}", topology.switch_name(at))
}

fn why_lossy(view: View<'_>, at: SwitchId, priority: u8) -> String {
    let mask = view.env.topology.graph().map_or(0, |graph| graph.config.lossless_mask());
    match (0..8u8).find(|it| mask >> it & 1 != 0) {
        None => "no priority is lossless".into(),
        Some(_) if mask >> priority & 1 != 0 => {
            let headroom = view.fabric.network().map_or(0, |network| network.headroom(at));
            format!("too small for PFC, which needs {headroom} bytes of headroom there")
        }
        Some(other) => format!(
            "priority {priority} is not lossless; traffic classes {} to {} are",
            other << 5,
            other << 5 | 31
        ),
    }
}

pub(super) fn describe_jam(view: View<'_>, jam: &Jam) -> String {
    match jam {
        Jam::Storm(port, fault) => {
            let (host, fault) = (view.host_at(*port), view.env.faults.id(*fault));
            format!(
                "{host}'s port pauses its link without end (the fault {fault}), and so all that feed it"
            )
        }
        Jam::Deadlock { priority, cycle } => {
            let names =
                cycle.iter().chain(cycle.first()).map(|it| view.env.topology.switch_name(*it));
            format!(
                "flow control is in deadlock on priority {priority}, with each switch waiting for \
                 room in the next: {}",
                names.collect::<Vec<_>>().join(" -> ")
            )
        }
    }
}

pub(super) fn on_jam(to: &mut Findings<'_>, jam: &Jam) {
    let (view, topology) = (to.view, &to.view.env.topology);
    let (port, topic) = match jam {
        Jam::Storm(port, _) => (Some(*port), Topic::Jam(None)),
        Jam::Deadlock { cycle, priority } => {
            let port = topology.port_ids().find(|port| cycle.contains(&topology[*port].leaf));
            (port, Topic::Jam(Some(*priority)))
        }
    };
    to.cause(port.map_or(HostId(0), |port| topology[port].host), topic, || describe_jam(view, jam));
}

/// Why a requester has had no answer, if flow control holds its packets or its peer's.
pub(super) fn explain_holdup(view: View<'_>, qp: &Qp) -> Option<Reason> {
    let priority = qp.path.route.priority(view.env.topology.link_layer());
    let jam =
        view.fabric.network()?.jam_between([qp.port, qp.path.target.port()?], qp.qpn, priority)?;
    Some(Reason::new(
        "flow control",
        format!("its packets or their answers are held up: {}", describe_jam(view, &jam)),
    ))
}
