//! Packets. They travel as structs, and become bytes only for a capture or a fuzzer.

mod decode;
mod discard;
mod encode;
mod kind;
pub(crate) mod mad;
mod payload;

pub(crate) use discard::Discard;
pub(crate) use kind::{CmKind, Kind, Operation, Traits, Transport};
pub use kind::{PacketKind, Packets};
pub(crate) use payload::{Lender, Payload};

use std::net::Ipv6Addr;

use verbsim_verbs::{Gid, Lid, LinkLayer, PKey, Psn, QKey, Qpn, RemoteAddr, RnrTimer};

use crate::id::{PortId, Site};

/// The queue pair to which connection manager messages go.
pub(crate) const GSI_QPN: Qpn = Qpn::new(1);
pub(crate) const GSI_QKEY: QKey = QKey(0x8001_0000);

/// How many packets may travel as one. Only the last of so many asks for an ACK.
pub(crate) const COALESCED: u32 = 16;

/// The addresses in a packet's link and network headers.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Route {
    pub slid: Lid,
    pub dlid: Lid,
    pub sl: u8,
    /// On RoCE there always is one, and it becomes the IP header.
    pub grh: Option<Grh>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Grh {
    pub sgid: Gid,
    /// Where `sgid` was in its port's table when the path was made.
    pub sgid_index: u8,
    /// Whether that entry is RoCE v1, which keeps this header and has no IP or UDP.
    pub is_v1: bool,
    pub dgid: Gid,
    pub flow_label: u32,
    pub hop_limit: u8,
    pub traffic_class: u8,
}

impl Route {
    /// Which of a link's eight queues it takes.
    #[inline]
    pub fn priority(&self, link_layer: LinkLayer) -> u8 {
        match &self.grh {
            Some(grh) if link_layer == LinkLayer::Roce => grh.traffic_class >> 5,
            _ => self.sl & 7,
        }
    }
}

impl Grh {
    pub fn is_link_local(&self) -> bool {
        [self.sgid, self.dgid].iter().any(|gid| Ipv6Addr::from(gid.0).is_unicast_link_local())
    }
}

/// The low two bits of a traffic class.
pub(crate) mod ecn {
    pub const MASK: u8 = 3;
    pub const CAPABLE: u8 = 2;
    pub const EXPERIENCED: u8 = 3;
}

/// A packet's part in congestion control.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Congestion {
    None,
    /// A switch has marked it.
    Marked,
    /// It is a CNP, which has an opcode of its own.
    Notification,
}

/// What an AETH says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Syndrome {
    Ack,
    ReceiverNotReady(RnrTimer),
    SequenceError,
    InvalidRequest,
    AccessError,
    OperationalError,
}

impl Syndrome {
    pub fn code(self) -> u8 {
        match self {
            // Credit code 31: this responder advertises none.
            Self::Ack => 0x1F,
            Self::ReceiverNotReady(timer) => 0x20 | timer.0,
            Self::SequenceError => 0x60,
            Self::InvalidRequest => 0x61,
            Self::AccessError => 0x62,
            Self::OperationalError => 0x63,
        }
    }
}

/// The fields of all the extended headers. The opcode says which of them exist, and the rest are 0.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Extensions {
    /// In an XRC request, the number of the shared receive queue.
    pub qkey: QKey,
    pub remote: RemoteAddr,
    pub dma_len: u32,
    pub msn: u32,
    /// Immediate data, or the key to invalidate.
    pub imm: u32,
    /// What an atomic swaps in or adds; in its ACK, the old value.
    pub operand: u64,
    pub compare: u64,
}

/// The part of a decision's key that a packet carries. An answer takes the label of what it answers.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Label {
    pub connection: u32,
    pub message: u64,
    pub segment: u32,
    pub attempt: u32,
    /// No part of the key.
    pub slack: Slack,
}

/// What a reliable requester had in hand to mend a loss with, when it sent a packet.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Slack {
    pub retries: u8,
    pub timeout: verbsim_verbs::AckTimeout,
}

impl Default for Slack {
    fn default() -> Self {
        Self { retries: 0, timeout: verbsim_verbs::AckTimeout(0) }
    }
}

impl Label {
    /// The bit of an attempt that marks the answer to a duplicate.
    pub const OF_DUPLICATE: u32 = 1 << 31;

    pub fn resends(self) -> u32 {
        self.attempt & !Self::OF_DUPLICATE
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Packet {
    pub route: Route,
    pub transport: Transport,
    pub operation: Operation,
    pub solicited: bool,
    pub ack_request: bool,
    pub pkey: PKey,
    pub dest_qpn: Qpn,
    /// On the wire only in a datagram.
    pub src_qpn: Qpn,
    pub psn: Psn,
    pub syndrome: Syndrome,
    pub congestion: Congestion,
    pub ext: Extensions,
    pub payload: Payload,

    // The simulator's own notes.
    pub from: PortId,
    pub label: Label,
    /// Its place among all that were transmitted, from 1; until then, 0.
    pub number: u64,
    /// Its bytes on the link, once it is on one.
    pub wire_len: u32,
    /// The line that posted its request.
    pub site: Site,
    /// Its request was posted in a list with another, which may be close behind.
    pub has_follower: bool,
    /// It stands for [`COALESCED`] middle packets, and has the last one's headers.
    pub is_coalesced: bool,
    pub corrupted: bool,
    /// It was injected, and no program sent it.
    pub forged: bool,
    /// The copy of a multicast for the sender's own port.
    pub looped_back: bool,
}

impl Packet {
    /// A SEND with no addresses.
    #[inline]
    pub fn blank(payload: Payload) -> Self {
        Self {
            route: Route::default(),
            transport: Transport::Rc,
            operation: Operation::SendOnly,
            solicited: false,
            ack_request: false,
            pkey: PKey::DEFAULT,
            dest_qpn: Qpn::new(0),
            src_qpn: Qpn::new(0),
            psn: Psn::new(0),
            syndrome: Syndrome::Ack,
            congestion: Congestion::None,
            ext: Extensions::default(),
            payload,
            from: PortId(0),
            label: Label::default(),
            number: 0,
            wire_len: 0,
            site: None,
            has_follower: false,
            is_coalesced: false,
            corrupted: false,
            forged: false,
            looped_back: false,
        }
    }

    /// The shared receive queue that it names, if it has an XRCETH.
    #[inline]
    pub fn srq_number(&self) -> Option<u32> {
        let has_one = self.transport == Transport::Xrc && !self.operation.has(Traits::RESPONSE);
        has_one.then_some(self.ext.qkey.0)
    }

    #[inline]
    pub fn is_management(&self) -> bool {
        self.transport == Transport::Ud && self.dest_qpn == GSI_QPN
    }

    #[inline]
    pub fn kind(&self) -> PacketKind {
        let cm = self.is_management().then(|| mad::kind_of(&self.payload)).flatten();
        PacketKind(match (cm, self.syndrome) {
            (Some(kind), _) => Kind::Cm(kind),
            _ if self.congestion == Congestion::Notification => Kind::Cnp,
            (None, Syndrome::Ack) => Kind::Opcode(self.transport, self.operation),
            (None, Syndrome::ReceiverNotReady(_)) => Kind::RnrNak,
            (None, _) => Kind::Nak,
        })
    }

    /// RoCE v2's UDP source port, as Linux picks it: from the flow label, or else from both QPNs.
    pub fn source_port(&self) -> u16 {
        let label = match self.route.grh {
            Some(Grh { flow_label: label @ 1.., .. }) => label,
            _ => {
                let product = u64::from(self.src_qpn.get()) * u64::from(self.dest_qpn.get());
                let folded = product ^ product >> 20;
                (folded ^ folded >> 40) as u32
            }
        };
        0xC000 | (label & 0x3FFF ^ (label & 0xF_C000) >> 14) as u16
    }

    /// The transport headers, for the trace hash. Fields that no opcode has together share a word.
    #[inline(always)]
    pub fn digest(&self) -> [u64; 4] {
        let Extensions { qkey, remote, dma_len, msn, imm, operand, compare } = self.ext;
        let pack = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        let opcode = u32::from(self.transport as u8 | self.operation as u8);
        let flags = u32::from(self.solicited) << 1 | u32::from(self.ack_request);
        let size = flags << 30 | u32::from(self.pkey.0) << 13 | self.payload.len() as u32;
        let syndrome = u32::from(self.syndrome.code());
        [
            pack(opcode << 24 | self.dest_qpn.get(), syndrome << 24 | self.psn.get()),
            pack(size, imm | msn) ^ compare,
            pack(remote.rkey.0 | qkey.0, dma_len ^ self.src_qpn.get()),
            remote.addr ^ operand.rotate_left(32),
        ]
    }
}

/// Keeps delivered packets and their payload buffers, so that the steady state allocates nothing.
#[derive(Default)]
#[expect(clippy::vec_box, reason = "the boxes are what is recycled")]
pub(crate) struct PacketPool(Vec<Box<Packet>>);

impl PacketPool {
    #[inline(always)]
    pub fn take(&mut self, route: &Route) -> Box<Packet> {
        let fresh = || crate::seldom(|| Box::new(Packet::blank(Payload::default())));
        let mut packet = self.0.pop().unwrap_or_else(fresh);
        *packet = Packet { route: *route, ..Packet::blank(packet.payload) };
        packet
    }

    pub fn copy(&mut self, original: &Packet) -> Box<Packet> {
        let mut copy = self.take(&original.route);
        copy.payload.copy_from(&original.payload);
        *copy = Packet { payload: copy.payload, ..*original };
        copy
    }

    #[inline(always)]
    pub fn give(&mut self, mut packet: Box<Packet>) {
        packet.payload.clear();
        self.0.push(packet);
    }
}
