//! A packet, as observers see it.

use verbsim_verbs::{Gid, PKey, Psn, QKey, QpType, Qpn, RKey, RemoteAddr, RnrTimer};

use super::Adapter;
use crate::PacketKind;
use crate::id::PortId;
use crate::topology::{Target, Topology};
use crate::wire::mad::{self, Mad};
use crate::wire::{CmKind, Congestion, Packet, Syndrome, Traits, Transport};

/// A packet on the wire.
#[derive(Clone, Copy)]
pub struct PacketView<'a> {
    pub(crate) packet: &'a Packet,
    pub(crate) target: Target,
    pub(crate) topology: &'a Topology,
}

/// A packet's transport headers. A field that its opcode does not have is `None`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Headers {
    /// RC, UC or UD.
    pub transport: QpType,
    /// The sender's queue pair, though only a datagram carries it.
    pub src_qpn: Qpn,
    /// The queue pair that it is for.
    pub dest_qpn: Qpn,
    /// Its sequence number.
    pub psn: Psn,
    /// Its partition key.
    pub pkey: PKey,
    /// The SE bit.
    pub solicited: bool,
    /// The AckReq bit.
    pub ack_request: bool,
    /// The multicast group that it is for.
    pub group: Option<Gid>,
    /// A datagram's key.
    pub qkey: Option<QKey>,
    /// The memory that a WRITE, a READ or an atomic is about.
    pub remote: Option<RemoteAddr>,
    /// The length of the whole WRITE or READ.
    pub dma_len: Option<u32>,
    /// Immediate data.
    pub imm: Option<u32>,
    /// The key to invalidate.
    pub invalidate: Option<RKey>,
    /// How many messages the responder has completed.
    pub msn: Option<u32>,
    /// Why the responder refuses a request.
    pub nak: Option<Nak>,
    /// What a connection manager's message says.
    pub cm: Option<CmHeaders>,
}

/// The kinds of negative acknowledgement.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Nak {
    /// No receive is posted, and the requester should wait this long.
    ReceiverNotReady(RnrTimer),
    /// There is a gap in the PSNs.
    SequenceError,
    /// The request is malformed, or too long for its receive.
    InvalidRequest,
    /// The key does not allow it.
    AccessError,
    /// The responder could not carry it out.
    OperationalError,
}

/// The fields that tie a connection manager's message to its connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct CmHeaders {
    /// The sender's communication ID. In a service lookup and its reply, the asker's.
    pub local_id: u32,
    /// The receiver's, once the sender knows it.
    pub remote_id: Option<u32>,
    /// In a REQ or REP, the sender's queue pair and its starting PSN.
    pub offer: Option<(Qpn, Psn)>,
    /// A REJ's reason.
    pub reason: Option<u16>,
}

impl PacketView<'_> {
    /// Its kind.
    pub fn kind(&self) -> PacketKind {
        self.packet.kind()
    }

    /// Its place among all that were transmitted, from 1. One that no port transmitted has none.
    pub fn number(&self) -> Option<u64> {
        Some(self.packet.number).filter(|number| *number > 0)
    }

    /// How often it was sent before. An answer has the count of the request that it answers.
    pub fn attempt(&self) -> u32 {
        if self.packet.congestion == Congestion::Notification {
            0
        } else {
            self.packet.label.resends()
        }
    }

    /// The adapter that sent it, and the number of the port.
    pub fn sender(&self) -> (Adapter, u8) {
        self.port(self.packet.from)
    }

    /// The port that it is for. There is none if no port has its address, or if it is a multicast
    /// that has yet to arrive.
    pub fn receiver(&self) -> Option<(Adapter, u8)> {
        match self.target {
            Target::Port(port) => Some(self.port(port)),
            Target::Nowhere | Target::Group => None,
        }
    }

    fn port(&self, id: PortId) -> (Adapter, u8) {
        let port = &self.topology[id];
        (Adapter::of(self.topology, port.device), port.number)
    }

    /// Its transport headers.
    pub fn headers(&self) -> Headers {
        let Packet { transport, src_qpn, dest_qpn, psn, pkey, ext, route, .. } = *self.packet;
        let has = |traits| self.packet.operation.traits().intersects(traits);
        Headers {
            transport: transport.qp_type(),
            src_qpn,
            dest_qpn,
            psn,
            pkey,
            solicited: self.packet.solicited,
            ack_request: self.packet.ack_request,
            group: route.grh.map(|grh| grh.dgid).filter(|gid| gid.is_multicast()),
            qkey: (transport == Transport::Ud).then_some(ext.qkey),
            remote: has(Traits::RETH | Traits::ATOMIC_ETH).then_some(ext.remote),
            dma_len: has(Traits::RETH).then_some(ext.dma_len),
            imm: has(Traits::IMM).then_some(ext.imm),
            invalidate: has(Traits::IETH).then_some(RKey(ext.imm)),
            msn: has(Traits::AETH).then_some(ext.msn),
            nak: match self.packet.syndrome {
                Syndrome::Ack => None,
                Syndrome::ReceiverNotReady(timer) => Some(Nak::ReceiverNotReady(timer)),
                Syndrome::SequenceError => Some(Nak::SequenceError),
                Syndrome::InvalidRequest => Some(Nak::InvalidRequest),
                Syndrome::AccessError => Some(Nak::AccessError),
                Syndrome::OperationalError => Some(Nak::OperationalError),
            },
            cm: self.packet.is_management().then(|| CmHeaders::parse(self.payload())).flatten(),
        }
    }

    /// Whether the switches may yet mark it.
    pub fn can_be_marked(&self) -> bool {
        self.topology.dcqcn().is_some() && self.packet.congestion == Congestion::None
    }

    /// Whether a switch has marked it as having met congestion.
    pub fn is_marked(&self) -> bool {
        self.packet.congestion == Congestion::Marked
    }

    /// Its payload, without padding.
    pub fn payload(&self) -> &[u8] {
        &self.packet.payload
    }

    /// Appends its bytes to `out`: from the LRH to the VCRC on InfiniBand, and the Ethernet frame
    /// without its FCS on RoCE.
    pub fn encode(&self, out: &mut Vec<u8>) {
        self.packet.encode(self.topology.link_layer(), out);
    }
}

verbsim_abi::prints!(Debug for PacketView<'_>: |it, f| {
    let Packet { dest_qpn, psn, payload, .. } = it.packet;
    write!(f, "{} to QP {dest_qpn}, PSN {psn}, {} bytes", it.kind(), payload.len())
});

impl CmHeaders {
    fn parse(payload: &[u8]) -> Option<Self> {
        let mad = Mad::parse(payload)?;
        let offer = |qpn, psn| Some((Qpn::new(mad.get(qpn)), Psn::new(mad.get(psn))));
        let is_lookup = matches!(mad.kind, CmKind::SidrReq | CmKind::SidrRep);
        Some(Self {
            local_id: mad.get(mad::LOCAL_COMM_ID),
            remote_id: Some(mad.get(mad::REMOTE_COMM_ID)).filter(|id| *id != 0 && !is_lookup),
            offer: match mad.kind {
                CmKind::Req => offer(mad::req::QPN, mad::req::STARTING_PSN),
                CmKind::Rep => offer(mad::rep::QPN, mad::rep::STARTING_PSN),
                _ => None,
            },
            reason: (mad.kind == CmKind::Rej).then(|| mad.get(mad::rej::REASON)),
        })
    }
}
