//! Paths that lead nowhere, or to where a port used to be.

use std::collections::BTreeMap;
use std::time::Duration;

use verbsim_verbs::{AhAttr, Instant, Lid, LinkLayer};

use super::ends::Ends;
use super::log::Findings;
use super::view::{Actor, View};
use crate::id::{Caller, PortId};
use crate::outbox::Header;
use crate::{Call, Rule};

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

impl Moves {
    pub fn on_change(&mut self, view: View<'_>, port: PortId, lid: Lid, gid_index: u8) {
        match view.env.topology.link_layer() {
            LinkLayer::InfiniBand => {
                self.lids.insert(lid, (port, view.now()));
                self.queried.entry(port).or_default();
            }
            LinkLayer::Roce | LinkLayer::Iwarp => {
                self.gid_indices.insert((port, gid_index), view.now());
            }
        }
    }

    pub fn on_query(&mut self, view: View<'_>, port: PortId) {
        self.queried.entry(port).and_modify(|queried| *queried = view.now());
    }

    /// A path that the connection manager gives is not the program's doing.
    pub fn on_path(&self, to: &mut Findings<'_>, caller: Caller, attr: &AhAttr) {
        let (view, topology) = (to.view, &to.view.env.topology);
        let Actor::Call(call @ (Call::CreateAh | Call::ModifyQp)) = view.actor else { return };
        let (Ok(port), ..=15) = (topology.port(caller.device, attr.port, ""), attr.sl) else {
            return;
        };
        let origin = view.origin(caller.process, call);
        let refusal = topology.resolve_path(caller.device, attr, "").err();
        if refusal.is_none() {
            to.acquit(caller.process);
        }
        let moved = attr.grh.and_then(|grh| self.gid_indices.get(&(port, grh.sgid_index)));
        match (refusal, moved.copied(), self.lids.get(&attr.dlid).copied()) {
            (Some(_), Some(at), _) if had_time_to_hear(view, port, at) => {
                to.suspect(Rule::StaleAddress, origin, "GID index", || {
                    let index = attr.grh.unwrap_or_default().sgid_index;
                    format!("sgid_index {index} has been empty since the GID_CHANGE at {at}")
                });
            }
            (Some(error), None, _) => to.suspect(Rule::BadAddress, origin, "refused", || {
                format!("the path was refused with {}{}", error.errno(), error.message())
            }),
            // If the port's own programs have read its new LID, they may be about to pass it on.
            (None, _, Some((peer, at)))
                if had_time_to_hear(view, peer, at) && self.queried[&peer] < at =>
            {
                to.report(Rule::StaleAddress, origin, "LID", || {
                    let (lid, host) = (attr.dlid, view.host_at(peer));
                    format!(
                        "DLID {lid} was {host}'s until the LID_CHANGE at {at}, and no program there \
                         has queried the port since"
                    )
                });
            }
            _ => {}
        }
    }

    /// Says why no port has a packet's destination LID.
    pub fn blame_lid(&self, to: &mut Findings<'_>, ends: &Ends, packet: &Header) -> String {
        let lid = packet.dlid;
        if let Some((port, at)) = self.lids.get(&lid) {
            return format!("LID {lid} was {}'s only until {at}", to.view.host_at(*port));
        }
        let (way, text) = match lid {
            Lid(0) => ("0", "DLID 0 is no address, and InfiniBand routes by LID alone".into()),
            _ if lid.is_multicast() => {
                ("multicast", format!("the multicast DLID {:#x} comes without a GRH", lid.0))
            }
            _ => ("unknown", format!("no port has the DLID {lid}")),
        };
        if let Some(sender) = ends.sender_of(to.view, packet) {
            to.report(Rule::BadAddress, sender.addressed(packet), way, || {
                format!("the packets of QP {} go nowhere: {text}", packet.src_qpn)
            });
        }
        text
    }
}

/// Whether the programs of a port's host have been free to run for the grace time since `at`.
fn had_time_to_hear(view: View<'_>, port: PortId, at: Instant) -> bool {
    let id = view.env.topology[port].host;
    // A host that has crashed may have lost the event, and the program that would pass it on.
    let (host, crashed) = (view.hosts.host(id), view.env.topology[id].crashed);
    let is_running = host.pauses == 0 && !crashed && host.incarnation == 0;
    is_running && view.now() > at.max(host.stalled_until) + GRACE
}
