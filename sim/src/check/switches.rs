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
            format!(
                "hop limit {limit}, and {peer} is {hops} hops away, which takes a limit of {}",
                u32::from(hops) + 1
            )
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
                "{host}'s port keeps pausing its link (the fault {fault}), and so all that feed it"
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

/// Why a requester has had no answer, if flow control holds its packets or its peer's for good.
pub(super) fn explain_holdup(view: View<'_>, qp: &Qp) -> Option<Reason> {
    let (ports, priority) = path_of(view, qp)?;
    let jam = describe_jam(view, &view.fabric.network()?.jam_between(ports, qp.qpn, priority)?);
    Some(Reason::new("flow control", format!("its packets or their answers are held up: {jam}")))
}

/// What makes its packets or their answers late, if that can be seen.
pub(super) fn explain_lateness(view: View<'_>, qp: &Qp) -> Option<String> {
    let ((ports, priority), topology) = (path_of(view, qp)?, &view.env.topology);
    let slowed = |link| {
        let (fault, rate) = view.fabric.degraded_by(link)?;
        Some(format!(
            ", which the fault {} has slowed to {rate} bits a second",
            view.env.faults.id(fault)
        ))
    };
    let found = view.fabric.network().and_then(|it| it.bottleneck(ports, qp.qpn, priority));
    let Some((link, ends, is_paused)) = found else {
        let own = |port| {
            Some(format!(
                "they cross {}'s link{}",
                view.host_at(port),
                slowed(topology.link_of(port))?
            ))
        };
        return ports.into_iter().find_map(own);
    };
    let [from, to] = ends.map(|end| topology.end_name(end));
    let how = if is_paused { "flow control holds them behind" } else { "they wait for" };
    Some(format!("{how} the link from {from} to {to}{}", slowed(link).unwrap_or_default()))
}

fn path_of(view: View<'_>, qp: &Qp) -> Option<([PortId; 2], u8)> {
    Some((
        [qp.port, qp.path.target.port()?],
        qp.path.route.priority(view.env.topology.link_layer()),
    ))
}
