//! Paths that lead nowhere, or to where a port used to be.

use std::collections::BTreeMap;
use std::time::Duration;

use verbsim_verbs::{AhAttr, Error, Instant, Lid, LinkLayer};

use super::Rule;
use crate::host::Caller;
use crate::net::PortId;
use crate::wire::Packet;
use crate::world::Core;

/// For this long after an address changes, a correct program may not have heard of it.
const GRACE: Duration = Duration::from_millis(10);

/// The addresses that ports have given up, and when.
#[derive(Default)]
pub(super) struct Moves {
    lids: BTreeMap<Lid, (PortId, Instant)>,
    gid_indices: BTreeMap<(PortId, u8), Instant>,
    /// When a program last read the LID of a port that has moved.
    queried: BTreeMap<PortId, Instant>,
}

impl Core {
    /// A port is about to get another LID, or its GID another index.
    pub fn note_address_change(&mut self, id: PortId) {
        let (port, now) = (&self.ports[id], self.clock.now());
        let moves = &mut self.checker.moves;
        match self.config.link_layer {
            LinkLayer::InfiniBand => {
                moves.lids.insert(port.lid, (id, now));
                moves.queried.entry(id).or_default();
            }
            LinkLayer::Roce => drop(moves.gid_indices.insert((id, port.ip_gid_index), now)),
        }
    }

    pub fn note_port_query(&mut self, caller: Caller, number: u8) {
        let port = self.port(caller.device, number, "").ok();
        if let Some(queried) = port.and_then(|port| self.checker.moves.queried.get_mut(&port)) {
            *queried = self.clock.now();
        }
    }

    /// A call gives an address vector, which the kernel's checks refuse or accept.
    pub fn note_path(&mut self, caller: Caller, call: &'static str, attr: &AhAttr) {
        let origin = self.current_call(caller, call);
        let Ok(port) = self.port(caller.device, attr.port, call) else { return };
        if origin.call != call || attr.sl > 15 {
            return;
        }
        let moves = &self.checker.moves;
        let refusal = self.resolve_path(caller.device, attr, "").err();
        let moved = attr.grh.and_then(|grh| moves.gid_indices.get(&(port, grh.sgid_index)));
        match (refusal, moved.copied(), moves.lids.get(&attr.dlid).copied()) {
            (Some(_), Some(at), _) if self.had_time_to_hear(port, at) => {
                self.report(Rule::StaleAddress, origin, "GID index", |_| {
                    let index = attr.grh.unwrap_or_default().sgid_index;
                    format!("sgid_index {index} has been empty since the GID_CHANGE at {at}")
                });
            }
            (Some(error), None, _) => {
                self.report(Rule::BadAddress, origin, "refused", |_| refusal_text(&error));
            }
            // If the port's own programs have read its new LID, they may be about to pass it on.
            (None, _, Some((peer, at)))
                if self.had_time_to_hear(peer, at) && moves.queried[&peer] < at =>
            {
                self.report(Rule::StaleAddress, origin, "LID", |core| {
                    let (lid, host) = (attr.dlid, &core.hosts[core.ports[peer].host].name);
                    format!(
                        "DLID {lid} was {host}'s until the LID_CHANGE at {at}, and no program there \
                         has queried the port since"
                    )
                });
            }
            _ => {}
        }
    }

    /// Whether the programs of a port's host have been free to run for the grace time since `at`.
    fn had_time_to_hear(&self, port: PortId, at: Instant) -> bool {
        let host = &self.hosts[self.ports[port].host];
        // A host that has crashed may have lost the event, and the program that would pass it on.
        let is_running = host.pauses == 0 && !host.crashed && host.incarnation == 0;
        is_running && self.clock.now() > at.max(host.stalled_until) + GRACE
    }

    /// Says why no port has a packet's destination LID.
    pub(super) fn blame_lid(&mut self, packet: &Packet) -> String {
        let lid = packet.route.dlid;
        if let Some((port, at)) = self.checker.moves.lids.get(&lid) {
            let host = &self.hosts[self.ports[*port].host].name;
            return format!("LID {lid} was {host}'s only until {at}");
        }
        let (way, text) = match lid {
            Lid(0) => ("0", "DLID 0 is no address, and InfiniBand routes by LID alone".into()),
            _ if lid.is_multicast() => {
                ("multicast", format!("the multicast DLID {:#x} comes without a GRH", lid.0))
            }
            _ => ("unknown", format!("no port has the DLID {lid}")),
        };
        if let Some(sender) = self.end_at(packet.from, packet.src_qpn) {
            self.report(Rule::BadAddress, sender.addressed(packet), way, |_| {
                format!("the packets of QP {} go nowhere: {text}", packet.src_qpn)
            });
        }
        text
    }
}

fn refusal_text(error: &Error) -> String {
    format!("the path was refused with {}{}", error.errno(), error.message())
}
