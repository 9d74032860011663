//! The row of a packet, or of several.

use std::fmt::Write;

use verbsim_sim::Nak;
use verbsim_verbs::{Instant, Psn};

use super::{Row, Shape, Tone, reject_reason};
use crate::Setup;
use crate::recording::{Delivery, Packet};
use crate::words::{fate_words, nak_word};

impl Row {
    pub(super) fn of_packet(at: Instant, packet: &Packet, setup: &Setup) -> Self {
        let headers = &packet.headers;
        let kind = packet.kind.to_string().to_uppercase();
        let name = kind.split_once('_').map_or(&*kind, |(_, name)| name);
        let (tone, label) = match (headers.nak, headers.cm) {
            (Some(Nak::ReceiverNotReady(timer)), _) => {
                (Tone::Nak, format!("RNR NAK, wait {:?}", timer.duration()))
            }
            (Some(nak), _) => {
                (Tone::Nak, format!("NAK {}", nak_word(nak).replace("psn_", "").replace('_', " ")))
            }
            (None, Some(_)) => (Tone::Cm, format!("CM {name}")),
            _ if packet.is_data() => (Tone::Data, name.into()),
            _ => (Tone::Ack, name.into()),
        };
        let detail = match headers.cm {
            Some(cm) => (cm.offer.map(|(qpn, psn)| format!("QP {qpn}, first PSN {psn}")))
                .or(cm.reason.map(|reason| reject_reason(reason.into())))
                .unwrap_or_default(),
            None => match headers.dma_len.filter(|len| *len as usize != packet.bytes) {
                Some(len) if packet.bytes == 0 => format!("PSN {}, for {len} B", headers.psn),
                Some(len) => format!("PSN {}, {} of {len} B", headers.psn, packet.bytes),
                None if packet.bytes > 0 => format!("PSN {}, {} B", headers.psn, packet.bytes),
                None => format!("PSN {}", headers.psn),
            },
        };
        let resent = packet.is_resent().then(|| format!("resend {}", packet.attempt));
        let remarks: Vec<_> = resent.into_iter().chain(harms(packet, setup)).collect();
        let tone = if packet.is_resent() { Tone::Resent } else { tone };
        let row = Self {
            detail,
            remark: remarks.join("; "),
            more: more_of(at, packet),
            psns: headers.cm.is_none().then_some((headers.psn, headers.psn)),
            ..Self::new(at, Shape::Packet, tone, label)
        };
        let Some(followers) = &packet.followers else { return row };
        let more = format!("over {:?}; the first is {}", followers.last_at - at, row.more);
        Self { more, ..row }.joined(followers.count, followers.last_psn, followers.are_of_its_kind)
    }

    /// Makes a packet's row stand for `count` more, which have the same opcode or not.
    pub fn joined(self, count: u64, last: Psn, are_alike: bool) -> Self {
        let (events, first) = (self.events + count, self.psns.map_or(last, |(first, _)| first));
        let label = match are_alike && self.opcode().is_some() {
            true => format!("{} ×{events}", self.opcode().unwrap_or_default()),
            false => format!("{events} packets"),
        };
        let detail = format!("PSN {first}..{last}");
        Self { label, detail, events, psns: Some((first, last)), ..self }
    }

    /// Of a row of packets, if they all have the same.
    pub fn opcode(&self) -> Option<&str> {
        self.label.split(" ×").next().filter(|name| !name.ends_with("packets"))
    }
}

/// What befell its copies. For a multicast, each harm names the hosts that it came to.
fn harms(packet: &Packet, setup: &Setup) -> Vec<String> {
    const MOST_NAMED: usize = 3;
    let mut harms: Vec<(String, Vec<&str>)> = Vec::new();
    for delivery in &packet.deliveries {
        let fate = delivery.fault.as_ref().map(|fault| {
            let others = packet.followers.iter().flat_map(|it| &it.other_faults);
            let fault = others.fold(fault.to_string(), |all, other| all + ", " + other);
            format!("{} by {fault}", fate_words(delivery.fate).collect::<Vec<_>>().join(" and "))
        });
        let refusal = delivery.reason.as_ref().map(|reason| match packet.number {
            Some(_) => format!("discarded: {reason}"),
            None => format!("not sent: {reason}"),
        });
        let text = fate.into_iter().chain(refusal).collect::<Vec<_>>().join("; ");
        let host = delivery.host.filter(|_| packet.headers.group.is_some());
        let host = host.map(|host| setup.host(host));
        match harms.iter_mut().find(|(other, _)| *other == text) {
            Some((_, hosts)) => hosts.extend(host),
            None if text.is_empty() => {}
            None => harms.push((text, host.into_iter().collect())),
        }
    }
    let told = harms.into_iter().map(|(text, hosts)| match hosts.len() {
        0 => text,
        1..=MOST_NAMED => format!("{}: {text}", hosts.join(", ")),
        _ => format!("{} and others: {text}", hosts[..MOST_NAMED].join(", ")),
    });
    told.collect()
}

fn more_of(at: Instant, packet: &Packet) -> String {
    let it = &packet.headers;
    let mut text = packet.number.map(|number| format!("packet {number}, ")).unwrap_or_default();
    let _ = write!(text, "{}, QP {} → {}", packet.kind, it.src_qpn, it.dest_qpn);
    let is_looped_back =
        |copy: &&Delivery| it.group.is_some() && copy.host == Some(packet.from.0.host);
    let first_arrival = packet
        .deliveries
        .iter()
        .filter(|copy| !is_looped_back(copy))
        .filter_map(|copy| copy.arrived)
        .min();
    let (copies, lost) = packet.copies;
    let fields = [
        it.ack_request.then(|| "AckReq".into()),
        it.solicited.then(|| "solicited".into()),
        it.msn.map(|msn| format!("MSN {msn}")),
        it.remote.map(|remote| format!("VA {:#x}, R_Key {}", remote.addr, remote.rkey)),
        it.imm.map(|imm| format!("immediate {imm:#x}")),
        it.invalidate.map(|key| format!("invalidates {key}")),
        it.qkey.map(|key| format!("Q_Key {key}")),
        it.cm.map(|cm| format!("communication ID {}", cm.local_id)),
        it.group.map(|_| format!("{lost} of {copies} copies lost")),
        first_arrival.map(|then| format!("arrived after {:?}", then - at)),
    ];
    fields.into_iter().flatten().fold(text, |text, field: String| text + ", " + &field)
}
