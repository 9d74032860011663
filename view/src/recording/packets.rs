//! Following each packet to its end, so that one entry tells all of it.

use verbsim_sim::{Fate, PacketView};
use verbsim_verbs::Instant;

use super::End;
use super::throughput::Bin;
use super::{Delivery, Entry, MOST_IN_FLIGHT, Packet, Recording, Subject, What};
use crate::words::nak_word;

impl Recording {
    /// A packet's lane, and the low bits of its index there.
    fn place_of(&self, packet: u64) -> (usize, u16) {
        let (lane, index) = self.place_of_packet[packet as usize % MOST_IN_FLIGHT];
        (lane as usize, index)
    }

    pub(super) fn transmitted(&mut self, at: Instant, view: &PacketView<'_>) {
        let packet = Packet::new(view);
        let (index, is_resent) = (self.lanes.of_packet(&packet, at), packet.is_resent());
        self.packets = packet.number.unwrap_or(self.packets);
        let place = (index as u32, self.lanes.list[index].len as u16);
        self.place_of_packet[self.packets as usize % MOST_IN_FLIGHT] = place;
        if packet.is_data() {
            let bytes = packet.bytes as u64;
            let (fresh, resent) = if is_resent { (0, bytes) } else { (bytes, 0) };
            self.throughput.add(at, index, Bin { fresh, resent, lost: 0, packets: 1 });
        }
        let (nak, sender) = (packet.headers.nak, packet.from.0.host);
        let lane = self.push(index, at, What::Packet(packet));
        lane.hosts.insert(sender);
        lane.counts.packets += 1;
        lane.counts.resent += u64::from(is_resent);
        if let Some(nak) = nak {
            lane.counts.naks += 1;
            lane.note_trouble(nak_word(nak), at);
        }
    }

    pub(super) fn unsent(&mut self, at: Instant, view: &PacketView<'_>, reason: &str) {
        let mut packet = Packet::new(view);
        let index = self.lanes.of_packet(&packet, at);
        let (host, reason_kept) = (packet.to.map(|to| to.0.host), Some(reason.into()));
        packet.deliveries.push(Delivery { host, reason: reason_kept, ..Delivery::default() });
        if packet.is_data() {
            self.throughput.add(at, index, Bin { lost: 1, ..Bin::default() });
        }
        let is_resent = packet.is_resent();
        let lane = self.push(index, at, What::Packet(packet));
        lane.counts.resent += u64::from(is_resent);
        lane.counts.lost += 1;
        lane.fold(None);
        lane.note_trouble(reason, at);
    }

    pub(super) fn decided(&mut self, at: Instant, host: u16, fate: Fate, lost_to: Option<&str>) {
        let (index, _) = self.place_of(self.packets);
        let lane = &mut self.lanes.list[index];
        if !matches!(lane.subject, Subject::Pair { .. }) {
            lane.hosts.insert(host);
        }
        let fault = (!fate.is_empty()).then(|| lost_to.unwrap_or(&self.chooser));
        fault.into_iter().for_each(|fault| lane.note_trouble(fault, at));
        lane.counts.lost += u64::from(lost_to.is_some());
        let Some(Entry { what: What::Packet(packet), .. }) = lane.last_mut() else { return };
        packet.copies = (packet.copies.0 + 1, packet.copies.1 + u32::from(lost_to.is_some()));
        if lost_to.is_some() && packet.is_data() {
            self.throughput.add(at, index, Bin { lost: 1, ..Bin::default() });
        }
        if let Some(delivery) = packet.delivery(Some(host), fault.is_some()) {
            (delivery.fate, delivery.fault) = (fate, fault.map(Into::into));
        } else if fate.contains(Fate::DROPPED) {
            packet.note_other(host, End::Lost);
        }
        if lost_to.is_some() {
            lane.fold(Some(self.packets));
        }
    }

    pub(super) fn arrived(&mut self, at: Instant, view: &PacketView<'_>) {
        let number = view.number().filter(|number| *number <= self.packets);
        let (Some(number), Some((adapter, _))) = (number, view.receiver()) else { return };
        let (index, hint) = self.place_of(number);
        let lane = &mut self.lanes.list[index];
        let has_datagrams = lane.has_datagrams();
        if let Some(packet) = lane.packet_mut(number, hint) {
            match packet.delivery(Some(adapter.host), false) {
                Some(delivery) => {
                    delivery.arrived.get_or_insert(at);
                    delivery.arrivals = delivery.arrivals.saturating_add(1);
                }
                None => packet.note_other(adapter.host, End::Arrives),
            }
        }
        if has_datagrams {
            self.lanes.note_datagram(adapter, index);
        }
    }

    pub(super) fn discarded(&mut self, at: Instant, view: &PacketView<'_>, reason: &str) {
        let Some(number) = view.number().filter(|number| *number <= self.packets) else { return };
        let ((index, hint), host) = (self.place_of(number), view.receiver().map(|to| to.0.host));
        let lane = &mut self.lanes.list[index];
        lane.counts.discarded += 1;
        lane.note_trouble(reason, at);
        let Some(packet) = lane.packet_mut(number, hint) else { return };
        if let Some(delivery) = packet.delivery(host, true) {
            delivery.reason = Some(reason.into());
            delivery.discards = delivery.discards.saturating_add(1);
            lane.fold(Some(number));
        } else if let Some(host) = host {
            let end = if packet.has_reached_other(host) { End::Discarded } else { End::Lost };
            packet.note_other(host, end);
        }
    }
}
