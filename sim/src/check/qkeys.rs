//! Datagrams with the wrong Q_Key. A receiver may change its own so as to shut out the senders of
//! another epoch, so a key that it has had, or comes to have, is no mistake.

use std::collections::{BTreeMap, BTreeSet};

use verbsim_verbs::{QKey, Qpn};

use super::ends::Ends;
use super::log::{Findings, Log};
use super::view::{BySlot, View};
use crate::Rule;
use crate::id::{DeviceId, PortId};
use crate::outbox::{Header, Modification};
use crate::wire::Discard;

/// What a datagram is addressed to. Any queue pair of the device may be meant by a multicast.
type Address = (DeviceId, Qpn, QKey);

#[derive(Default)]
pub(super) struct QKeys {
    /// Each queue pair's latest, which outlasts a reset.
    latest: BySlot<QKey>,
    given_up: BTreeSet<Address>,
    /// How often each address has led to the finding at each place.
    blamed: BTreeMap<Address, BTreeMap<usize, u64>>,
}

impl QKeys {
    pub fn on_modified(&mut self, log: &mut Log, view: View<'_>, change: &Modification) {
        let (Some(new), Some(qp)) = (change.attr.qkey, view.nic.qps().get(change.qp)) else {
            return;
        };
        let old = self.latest.get(change.qp).copied().filter(|old| *old != new);
        self.latest.set(change.qp, new);
        let Some(old) = old else { return };
        for qpn in [qp.qpn, Qpn::MULTICAST] {
            self.given_up.insert((qp.owner.device, qpn, old));
            let early = self.blamed.remove(&(qp.owner.device, qpn, new)).unwrap_or_default();
            early.into_iter().for_each(|(place, times)| log.withdraw(place, times));
        }
    }

    /// Says why a port refused a datagram, and blames its sender if that is due.
    pub fn blame(
        &mut self,
        to: &mut Findings<'_>,
        ends: &Ends,
        port: PortId,
        packet: &Header,
    ) -> Option<String> {
        let (view, Header { dest_qpn: dest, qkey: sent, .. }) = (to.view, *packet);
        let device = view.env.topology[port].device;
        let sender = ends.sender_of(view, packet).filter(|_| !view.nic.reuses_numbers(device))?;
        let theirs = ends.at(view, port, dest).and_then(|end| self.latest.get(end.handle));
        let theirs = theirs.map_or("another".into(), QKey::to_string);
        let (qpn, host) = (sender.qpn, view.host_at(port));
        let detail =
            format!("QP {qpn} sends with Q_Key {sent}, and {host}'s QP {dest} has {theirs}");
        let (origin, way) = (sender.addressed(packet), Discard::WrongQkey.text());
        if !self.given_up.contains(&(device, dest, sent))
            && let Some(place) =
                to.report_for_now(Rule::MismatchedEnds, origin, way, || detail.clone())
        {
            *self.blamed.entry((device, dest, sent)).or_default().entry(place).or_default() += 1;
        }
        Some(detail)
    }
}
