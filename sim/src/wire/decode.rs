//! Reading a packet from its bytes, which may be anything.
//!
//! Checksums and length fields are passed over, so that a fuzzer's mutations reach the protocol.

use std::net::Ipv4Addr;

use verbsim_verbs::{Gid, Lid, LinkLayer, PKey, Psn, QKey, Qpn, RKey, RnrTimer};

use super::encode::{
    ICRC_LEN, PROTOCOL_IBA, PROTOCOL_UDP, ROCE_UDP_PORT, ROCE_V1_ETHERTYPE, VCRC_LEN,
};
use super::{Congestion, Grh, Kind, Packet, PacketKind, Syndrome, Traits, Transport};

/// The error ends a sentence about the packet.
type Result<T> = std::result::Result<T, &'static str>;

const TRUNCATED: &str = "it ends inside a header";

/// The bytes that are not yet read.
struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk().ok_or(TRUNCATED)?;
        self.0 = rest;
        Ok(*first)
    }

    fn u16(&mut self) -> Result<u16> {
        self.bytes().map(u16::from_be_bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_be_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_be_bytes)
    }

    fn drop_last(&mut self, count: usize) -> Result<()> {
        self.0 = &self.0[..self.0.len().checked_sub(count).ok_or(TRUNCATED)?];
        Ok(())
    }

    fn ipv6(&mut self, next_header: u8, is_v1: bool) -> Result<Grh> {
        let (first, [_, _, next, hop_limit]) = (self.u32()?, self.bytes()?);
        let (sgid, dgid) = (Gid(self.bytes()?), Gid(self.bytes()?));
        if first >> 28 != 6 || next != next_header || sgid.to_ipv4().is_some() && !is_v1 {
            return Err("its GRH or IPv6 header is not one that RDMA uses");
        }
        let (traffic_class, flow_label) = ((first >> 20) as u8, first & 0xF_FFFF);
        Ok(Grh { sgid, sgid_index: 0, is_v1, dgid, flow_label, hop_limit, traffic_class })
    }

    fn ipv4(&mut self) -> Result<Grh> {
        let [0x45, traffic_class, .., hop_limit, PROTOCOL_UDP, _, _] = self.bytes::<12>()? else {
            return Err("its IPv4 header is not one that RDMA uses");
        };
        let gid = |octets: [u8; 4]| Gid(Ipv4Addr::from(octets).to_ipv6_mapped().octets());
        let (sgid, dgid) = (gid(self.bytes()?), gid(self.bytes()?));
        Ok(Grh { sgid, sgid_index: 0, is_v1: false, dgid, flow_label: 0, hop_limit, traffic_class })
    }
}

impl Packet {
    /// The reverse of [`encode`](Self::encode). The simulator's own notes are left blank.
    pub fn decode(link_layer: LinkLayer, bytes: &[u8]) -> Result<Self> {
        let (mut packet, mut reader) = (Self::blank(Default::default()), Reader(bytes));
        match link_layer {
            LinkLayer::InfiniBand => packet.decode_infiniband(&mut reader),
            LinkLayer::Roce | LinkLayer::Iwarp => packet.decode_roce(&mut reader),
        }?;
        Ok(packet)
    }

    fn decode_infiniband(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        let ([_, second], dlid, _, slid) =
            (reader.bytes()?, reader.u16()?, reader.u16()?, reader.u16()?);
        (self.route.sl, self.route.dlid, self.route.slid) = (second >> 4, Lid(dlid), Lid(slid));
        self.route.grh = match second & 3 {
            2 => None,
            3 => Some(reader.ipv6(PROTOCOL_IBA, false)?),
            _ => return Err("it is a raw packet, with no transport header"),
        };
        reader.drop_last(VCRC_LEN)?;
        self.decode_transport(reader)
    }

    fn decode_roce(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        let grh = self.route.grh.insert(match reader.bytes::<14>()? {
            [.., 0x08, 0x00] => reader.ipv4()?,
            [.., 0x86, 0xDD] => reader.ipv6(PROTOCOL_UDP, false)?,
            header if header.ends_with(&ROCE_V1_ETHERTYPE) => reader.ipv6(PROTOCOL_IBA, true)?,
            _ => return Err("it is not IP"),
        });
        if !grh.is_v1 && (reader.u16()?, reader.u16()?, reader.u32()?).1 != ROCE_UDP_PORT {
            return Err("its UDP port is not 4791");
        }
        self.decode_transport(reader)
    }

    fn decode_transport(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        reader.drop_last(ICRC_LEN)?;
        let [opcode, flags] = reader.bytes()?;
        let (transport, operation) = match PacketKind::all().find(|kind| kind.code() == opcode) {
            Some(PacketKind(Kind::Opcode(transport, operation))) => (transport, operation),
            Some(PacketKind(Kind::Cnp)) => {
                self.congestion = Congestion::Notification;
                (self.transport, self.operation)
            }
            _ => return Err("its opcode is not one that the adapter has"),
        };
        (self.transport, self.operation, self.solicited) = (transport, operation, flags >> 7 == 1);
        (self.pkey, self.dest_qpn) = (PKey(reader.u16()?), Qpn::new(reader.u32()?));
        let psn = reader.u32()?;
        (self.ack_request, self.psn) = (psn >> 31 == 1, Psn::new(psn));

        let (traits, ext) = (operation.traits(), &mut self.ext);
        if transport == Transport::Ud {
            (ext.qkey, self.src_qpn) = (QKey(reader.u32()?), Qpn::new(reader.u32()?));
        }
        if transport == Transport::Xrc && !traits.contains(Traits::RESPONSE) {
            ext.qkey = QKey(reader.u32()?);
        }
        if traits.intersects(Traits::RETH | Traits::ATOMIC_ETH) {
            (ext.remote.addr, ext.remote.rkey) = (reader.u64()?, RKey(reader.u32()?));
        }
        if traits.contains(Traits::RETH) {
            ext.dma_len = reader.u32()?;
        }
        if traits.contains(Traits::AETH) {
            let aeth = reader.u32()?;
            (self.syndrome, ext.msn) = (syndrome((aeth >> 24) as u8)?, aeth & 0xFF_FFFF);
        }
        if traits.intersects(Traits::ATOMIC_ETH | Traits::ATOMIC_ACK_ETH) {
            ext.operand = reader.u64()?;
        }
        if traits.contains(Traits::ATOMIC_ETH) {
            ext.compare = reader.u64()?;
        }
        if traits.intersects(Traits::IMM | Traits::IETH) {
            ext.imm = reader.u32()?;
        }
        reader.drop_last(usize::from(flags >> 4 & 3))?;
        self.payload.own().extend(reader.0);
        Ok(())
    }
}

fn syndrome(code: u8) -> Result<Syndrome> {
    Ok(match code {
        0x00..=0x1F => Syndrome::Ack,
        0x20..=0x3F => Syndrome::ReceiverNotReady(RnrTimer(code & 0x1F)),
        0x60 => Syndrome::SequenceError,
        0x61 => Syndrome::InvalidRequest,
        0x62 => Syndrome::AccessError,
        0x63 => Syndrome::OperationalError,
        _ => return Err("its AETH has a reserved syndrome"),
    })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::decision::Draw;

    /// A packet of any opcode, with noise in just the fields that it has on the wire.
    fn packet(link_layer: LinkLayer, kind: Index, noise: u64, payload: Vec<u8>) -> Packet {
        let opcodes = PacketKind::all().filter_map(|kind| match kind.0 {
            Kind::Opcode(transport, operation) => Some((transport, operation)),
            _ => None,
        });
        let (mut packet, mut draw) = (Packet::blank(Default::default()), Draw::new(noise, ""));
        let mut next = || {
            draw = draw.and(1);
            draw.bits()
        };
        (packet.transport, packet.operation) = *kind.get(&opcodes.collect::<Vec<_>>());
        (packet.solicited, packet.ack_request) = (next() & 1 == 0, next() & 1 == 0);
        (packet.dest_qpn, packet.psn) = (Qpn::new(next() as u32), Psn::new(next() as u32));
        (packet.pkey, *packet.payload.own()) = (PKey(next() as u16), payload);
        let (roce, plain) = (link_layer == LinkLayer::Roce, next() & 1 == 0);
        let prefix = if plain { (0, 0xFFFF << 32) } else { (0xFE80 << 48, 0) };
        let [sgid, dgid] = [next(), next()].map(|id| Gid::new(prefix.0, prefix.1 | id >> 32));
        let flow_label = if plain { 0 } else { next() as u32 & 0xF_FFFF };
        let (hop_limit, traffic_class) = (next() as u8, next() as u8);
        let is_v1 = roce && next() & 3 == 0;
        let grh = Grh { sgid, sgid_index: 0, is_v1, dgid, flow_label, hop_limit, traffic_class };
        packet.route.grh = (roce || !plain).then_some(grh);
        if !roce {
            (packet.route.slid, packet.route.dlid) = (Lid(next() as u16), Lid(next() as u16));
            packet.route.sl = next() as u8 & 15;
        }
        let (traits, ud) = (packet.operation.traits(), packet.transport == Transport::Ud);
        let mut field = |present: bool| if present { next() } else { 0 };
        let names_srq = packet.srq_number().is_some();
        let ext = &mut packet.ext;
        ext.qkey = QKey(field(ud || names_srq) as u32);
        packet.src_qpn = Qpn::new(field(ud) as u32);
        ext.remote.addr = field(traits.intersects(Traits::RETH | Traits::ATOMIC_ETH));
        ext.remote.rkey = RKey(field(ext.remote.addr != 0) as u32);
        ext.dma_len = field(traits.contains(Traits::RETH)) as u32;
        ext.msn = field(traits.contains(Traits::AETH)) as u32 & 0xFF_FFFF;
        ext.operand = field(traits.intersects(Traits::ATOMIC_ETH | Traits::ATOMIC_ACK_ETH));
        ext.compare = field(traits.contains(Traits::ATOMIC_ETH));
        ext.imm = field(traits.intersects(Traits::IMM | Traits::IETH)) as u32;
        use Syndrome::*;
        let not_ready = ReceiverNotReady(RnrTimer(field(true) as u8 & 31));
        let all = [Ack, not_ready, SequenceError, InvalidRequest, AccessError, OperationalError];
        packet.syndrome = all[(field(traits.contains(Traits::AETH)) % 6) as usize];
        packet
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_packet_survives_its_bytes_and_no_damage_to_them_panics(
            link_layer in select(&[LinkLayer::InfiniBand, LinkLayer::Roce][..]),
            (kind, noise, payload) in (any::<Index>(), any::<u64>(), vec(any::<u8>(), 0..20)),
            (at, byte) in any::<(Index, u8)>(),
        ) {
            let (original, mut bytes) = (packet(link_layer, kind, noise, payload), Vec::new());
            original.encode(link_layer, &mut bytes);
            let decoded = Packet::decode(link_layer, &bytes).unwrap();
            prop_assert_eq!(format!("{decoded:?}"), format!("{original:?}"));

            let headers = bytes.len() - original.payload.len();
            prop_assert!((0..headers).all(|len| Packet::decode(link_layer, &bytes[..len]).is_err()));
            *at.get_mut(&mut bytes) = byte;
            if let Ok(damaged) = Packet::decode(link_layer, &bytes) {
                damaged.encode(link_layer, &mut Vec::new());
            }
        }
    }
}
