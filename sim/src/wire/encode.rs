//! A packet's bytes on each link layer.

use verbsim_verbs::{GRH_LEN, Gid, LinkLayer};

use super::{Congestion, Grh, Kind, Operation, Packet, PacketKind, Traits, Transport};

const LRH_LEN: usize = 8;
const ETHERNET_LEN: usize = 14;
const IPV4_LEN: usize = 20;
const UDP_LEN: usize = 8;
const BTH_LEN: usize = 12;
pub(super) const ICRC_LEN: usize = 4;
pub(super) const VCRC_LEN: usize = 2;
/// Ethernet's preamble, FCS and gap between frames, which take time but are not captured.
const ETHERNET_FRAMING: usize = 24;

pub(super) const ROCE_V1_ETHERTYPE: [u8; 2] = [0x89, 0x15];
pub(super) const ROCE_UDP_PORT: u16 = 4791;
pub(super) const PROTOCOL_UDP: u8 = 17;
pub(super) const PROTOCOL_IBA: u8 = 0x1B;

/// The extended headers, each with the trait that calls for it and its length.
const EXTENSIONS: [(Traits, u8); 6] = [
    (Traits::RETH, 16),
    (Traits::ATOMIC_ETH, 28),
    (Traits::AETH, 4),
    (Traits::ATOMIC_ACK_ETH, 8),
    (Traits::IMM, 4),
    (Traits::IETH, 4),
];

/// Their total length for each opcode, with a datagram's DETH and an XRC request's XRCETH.
const EXTENSIONS_LEN: [u8; 256] = {
    let (mut lens, mut pair) = ([0; 256], 0);
    while pair < Operation::ALL.len() * EXTENSIONS.len() {
        let operation = Operation::ALL[pair / EXTENSIONS.len()];
        let (header, len) = EXTENSIONS[pair % EXTENSIONS.len()];
        if operation.traits().contains(header) {
            lens[operation as usize] += len;
        }
        pair += 1;
    }
    let mut index = 0;
    while index < Operation::ALL.len() {
        let operation = Operation::ALL[index];
        let (code, is_response) =
            (operation as usize, operation.traits().contains(Traits::RESPONSE));
        lens[Transport::Uc as usize | code] = lens[code];
        lens[Transport::Ud as usize | code] = lens[code] + 8;
        lens[Transport::Xrc as usize | code] = lens[code] + if is_response { 0 } else { 4 };
        index += 1;
    }
    lens
};

impl Packet {
    /// Bytes from the BTH to the ICRC.
    #[inline]
    fn transport_len(&self) -> usize {
        let extensions =
            usize::from(EXTENSIONS_LEN[usize::from(self.transport as u8 | self.operation as u8)]);
        BTH_LEN + extensions + ((self.payload.len() + 3) & !3) + ICRC_LEN
    }

    /// Bytes that it occupies the link for.
    #[inline]
    pub fn encoded_len(&self, link_layer: LinkLayer) -> usize {
        self.transport_len()
            + match link_layer {
                LinkLayer::InfiniBand => LRH_LEN + self.network_len() + VCRC_LEN,
                LinkLayer::Roce if self.route.grh.as_ref().is_some_and(|grh| grh.is_v1) => {
                    ETHERNET_FRAMING + ETHERNET_LEN + GRH_LEN
                }
                _ => ETHERNET_FRAMING + ETHERNET_LEN + self.network_len() + UDP_LEN,
            }
    }

    #[inline]
    fn network_len(&self) -> usize {
        self.route.grh.as_ref().map_or(0, |grh| if grh.is_ipv4() { IPV4_LEN } else { GRH_LEN })
    }

    /// Writes the network header over the end of a datagram's 40 bytes, as far as it has one.
    pub fn fill_grh_area(&self, link_layer: LinkLayer, area: &mut [u8; GRH_LEN]) {
        let Some(grh) = self.route.grh else { return };
        match link_layer {
            LinkLayer::Roce if grh.is_ipv4() => {
                area[GRH_LEN - IPV4_LEN..]
                    .copy_from_slice(&grh.ipv4(UDP_LEN + self.transport_len()));
            }
            LinkLayer::Roce if !grh.is_v1 => {
                *area = grh.ipv6(PROTOCOL_UDP, UDP_LEN + self.transport_len());
            }
            _ => *area = grh.ipv6(PROTOCOL_IBA, self.transport_len()),
        }
    }

    pub fn encode(&self, link_layer: LinkLayer, out: &mut Vec<u8>) {
        let mut area = [0; GRH_LEN];
        self.fill_grh_area(link_layer, &mut area);
        let network = &area[GRH_LEN - self.network_len()..];
        match (link_layer, self.route.grh) {
            (LinkLayer::Roce, Some(grh)) => self.encode_roce(&grh, network, out),
            _ => self.encode_infiniband(network, out),
        }
    }

    fn encode_infiniband(&self, grh: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        let next_header = if grh.is_empty() { 2 } else { 3 };
        let words = (LRH_LEN + grh.len() + self.transport_len()) / 4;
        out.extend([0, self.route.sl << 4 | next_header]);
        for field in [self.route.dlid.0, words as u16, self.route.slid.0] {
            out.extend(field.to_be_bytes());
        }
        out.extend(grh);
        self.encode_transport(out);

        let mut masked = out[start..].to_vec();
        if grh.is_empty() {
            masked[0] |= 0xF0;
        } else {
            masked[..LRH_LEN].fill(0xFF);
            mask_ipv6(&mut masked[LRH_LEN..]);
        }
        out.extend(icrc(masked, LRH_LEN + grh.len()));
        out.extend(vcrc(&out[start..]));
    }

    fn encode_roce(&self, grh: &Grh, ip: &[u8], out: &mut Vec<u8>) {
        out.extend(mac_address(grh.dgid));
        out.extend(mac_address(grh.sgid));
        let ethertype = if grh.is_ipv4() { [0x08, 0x00] } else { [0x86, 0xDD] };
        out.extend(if grh.is_v1 { ROCE_V1_ETHERTYPE } else { ethertype });
        let start = out.len();
        out.extend(ip);
        if !grh.is_v1 {
            let len = (UDP_LEN + self.transport_len()) as u16;
            out.extend([self.source_port(), ROCE_UDP_PORT, len, 0].map(u16::to_be_bytes).concat());
        }
        let bth = LRH_LEN + out.len() - start;
        self.encode_transport(out);

        // Eight bytes of ones stand in for the LRH.
        let mut masked = [&[0xFF; LRH_LEN], &out[start..]].concat();
        let header = &mut masked[LRH_LEN..];
        if grh.is_ipv4() {
            [1, 8, 10, 11].into_iter().for_each(|byte| header[byte] = 0xFF);
        } else {
            mask_ipv6(header);
        }
        if !grh.is_v1 {
            header[ip.len() + 6..ip.len() + UDP_LEN].fill(0xFF);
        }
        out.extend(icrc(masked, bth));
    }

    /// From the BTH to the payload's padding.
    fn encode_transport(&self, out: &mut Vec<u8>) {
        const MIGRATED: u8 = 0x40;
        let (traits, ext) = (self.operation.traits(), &self.ext);
        let pad = self.payload.len().next_multiple_of(4) - self.payload.len();
        const BECN: u32 = 1 << 30;
        let (opcode, flags) = match self.congestion {
            Congestion::Notification => (PacketKind(Kind::Cnp).code(), BECN),
            _ => (self.transport as u8 | self.operation as u8, 0),
        };
        out.extend([opcode, u8::from(self.solicited) << 7 | MIGRATED | (pad as u8) << 4]);
        out.extend(self.pkey.0.to_be_bytes());
        out.extend((flags | self.dest_qpn.get()).to_be_bytes());
        out.extend((u32::from(self.ack_request) << 31 | self.psn.get()).to_be_bytes());
        if self.transport == Transport::Ud {
            out.extend(ext.qkey.0.to_be_bytes());
            out.extend(self.src_qpn.get().to_be_bytes());
        }
        out.extend(self.srq_number().into_iter().flat_map(u32::to_be_bytes));
        if traits.intersects(Traits::RETH | Traits::ATOMIC_ETH) {
            out.extend(ext.remote.addr.to_be_bytes());
            out.extend(ext.remote.rkey.0.to_be_bytes());
        }
        if traits.contains(Traits::RETH) {
            out.extend(ext.dma_len.to_be_bytes());
        }
        if traits.contains(Traits::AETH) {
            out.extend((u32::from(self.syndrome.code()) << 24 | ext.msn & 0xFF_FFFF).to_be_bytes());
        }
        if traits.intersects(Traits::ATOMIC_ETH | Traits::ATOMIC_ACK_ETH) {
            out.extend(ext.operand.to_be_bytes());
        }
        if traits.contains(Traits::ATOMIC_ETH) {
            out.extend(ext.compare.to_be_bytes());
        }
        if traits.intersects(Traits::IMM | Traits::IETH) {
            out.extend(ext.imm.to_be_bytes());
        }
        out.extend_from_slice(&self.payload);
        out.extend(&[0; 3][..pad]);
    }
}

impl Grh {
    /// Only RoCE ports have a GID of this form.
    #[inline]
    fn is_ipv4(&self) -> bool {
        !self.is_v1 && self.sgid.to_ipv4().is_some()
    }

    fn ipv6(&self, next_header: u8, payload_len: usize) -> [u8; GRH_LEN] {
        let first = 6 << 28 | u32::from(self.traffic_class) << 20 | self.flow_label & 0xF_FFFF;
        let mut header = [0; GRH_LEN];
        header[..4].copy_from_slice(&first.to_be_bytes());
        header[4..6].copy_from_slice(&(payload_len as u16).to_be_bytes());
        header[6..8].copy_from_slice(&[next_header, self.hop_limit]);
        header[8..24].copy_from_slice(&self.sgid.0);
        header[24..].copy_from_slice(&self.dgid.0);
        header
    }

    fn ipv4(&self, payload_len: usize) -> [u8; IPV4_LEN] {
        const DONT_FRAGMENT: u8 = 0x40;
        let mut header = [0; IPV4_LEN];
        header[..2].copy_from_slice(&[0x45, self.traffic_class]);
        header[2..4].copy_from_slice(&((IPV4_LEN + payload_len) as u16).to_be_bytes());
        header[6..10].copy_from_slice(&[DONT_FRAGMENT, 0, self.hop_limit, PROTOCOL_UDP]);
        header[12..16].copy_from_slice(&self.sgid.0[12..]);
        header[16..].copy_from_slice(&self.dgid.0[12..]);
        let sum: u32 =
            header.chunks(2).map(|word| u32::from(word[0]) << 8 | u32::from(word[1])).sum();
        let folded = (sum & 0xFFFF) + (sum >> 16);
        header[10..12].copy_from_slice(&(!((folded + (folded >> 16)) as u16)).to_be_bytes());
        header
    }
}

/// The Ethernet address of a port or group. Both of a port's GIDs end in the same three bytes.
fn mac_address(gid: Gid) -> [u8; 6] {
    let [.., a, b, c, d] = gid.0;
    match (gid.is_multicast(), gid.to_ipv4()) {
        (true, Some(_)) => [0x01, 0x00, 0x5E, b & 0x7F, c, d],
        (true, None) => [0x33, 0x33, a, b, c, d],
        (false, _) => [0x02, 0, 0, b, c, d],
    }
}

/// Sets the fields that a router may change to ones: class, flow label and hop limit.
fn mask_ipv6(header: &mut [u8]) {
    header[0] |= 0x0F;
    header[1..4].fill(0xFF);
    header[7] = 0xFF;
}

/// The invariant CRC of a packet whose link and network headers are already masked.
fn icrc(mut masked: Vec<u8>, bth: usize) -> [u8; ICRC_LEN] {
    masked[bth + 4] = 0xFF;
    crc32fast::hash(&masked).to_le_bytes()
}

/// The variant CRC: polynomial 0x100B, with the ICRC's conventions for bit order and complement.
fn vcrc(packet: &[u8]) -> [u8; VCRC_LEN] {
    const REFLECTED: u16 = 0x100B_u16.reverse_bits();
    let shift = |crc: u16, _| (crc >> 1) ^ ((crc & 1) * REFLECTED);
    let crc = packet.iter().fold(0xFFFF, |crc, byte| (0..8).fold(crc ^ u16::from(*byte), shift));
    (!crc).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use verbsim_verbs::{Psn, Qpn};

    use super::*;

    fn ping(hop_limit: u8, traffic_class: u8) -> Packet {
        let gid = |last| Gid::from(IpAddr::from([10, 0, 0, last]));
        let mut packet = Packet::blank(Default::default());
        packet.route.grh = Some(Grh {
            sgid: gid(1),
            sgid_index: 0,
            dgid: gid(2),
            is_v1: false,
            // It folds to the vector's UDP source port.
            flow_label: 0x4001,
            hop_limit,
            traffic_class,
        });
        (packet.src_qpn, packet.dest_qpn) = (Qpn::new(0x11), Qpn::new(0x11));
        (packet.ack_request, packet.psn) = (true, Psn::new(1));
        packet.payload.own().extend(b"ping");
        packet
    }

    fn hex_from_ip_header(packet: &Packet) -> String {
        let mut frame = Vec::new();
        packet.encode(LinkLayer::Roce, &mut frame);
        assert_eq!(frame.len() + ETHERNET_FRAMING, packet.encoded_len(LinkLayer::Roce));
        frame[ETHERNET_LEN..].iter().map(|byte| format!("{byte:02x}")).collect()
    }

    #[test]
    fn a_roce_packet_and_its_icrc_match_the_reference_vector() {
        let headers = "4500003000004000401126bb0a0000010a000002c00012b7001c0000";
        let (transport, icrc) = ("0440ffff000000118000000170696e67", "b6ad6c73");
        assert_eq!(hex_from_ip_header(&ping(64, 0)), [headers, transport, icrc].concat());
    }

    #[test]
    fn the_icrc_ignores_what_routers_change() {
        assert!(hex_from_ip_header(&ping(3, 0x68)).ends_with("b6ad6c73"));
    }

    #[test]
    fn a_multicast_mac_keeps_the_low_23_bits() {
        let group = Gid::from(IpAddr::from([239, 129, 2, 3]));
        assert_eq!(mac_address(group), [0x01, 0x00, 0x5E, 1, 2, 3]);
    }
}
