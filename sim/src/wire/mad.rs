//! Management datagrams: the connection manager's messages, in their 256 bytes.

use std::net::{IpAddr, SocketAddr};

use super::CmKind;

const MAD_LEN: usize = 256;
const HEADER_LEN: usize = 24;
/// Base version 1, the CM's class and class version, and the method Send.
const PREAMBLE: [u8; 4] = [1, 7, 2, 3];

/// A big-endian field of up to 128 bits.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Field {
    first_bit: usize,
    width: usize,
}

/// The field that starts `bit` bits into this byte after the header.
const fn field(byte: usize, bit: usize, width: usize) -> Field {
    Field { first_bit: (HEADER_LEN + byte) * 8 + bit, width }
}

pub(crate) const TRANSACTION: Field = Field { first_bit: 8 * 8, width: 64 };
const ATTRIBUTE: Field = Field { first_bit: 16 * 8, width: 16 };
/// In a REQ or REP, the vendor's options of enhanced connection establishment.
pub(crate) const MODIFIER: Field = Field { first_bit: 20 * 8, width: 32 };
/// The sender's number for the connection. In a service lookup and its reply, the asker's.
pub(crate) const LOCAL_COMM_ID: Field = field(0, 0, 32);
pub(crate) const REMOTE_COMM_ID: Field = field(4, 0, 32);

macro_rules! messages {
    ($($message:ident { $($name:ident = $byte:literal, $bit:literal, $width:literal;)* })*) => {$(
        pub(crate) mod $message {
            $(pub const $name: super::Field = super::field($byte, $bit, $width);)*
        }
    )*};
}

messages! {
    req {
        VENDOR_ID = 5, 0, 24;
        SERVICE_ID = 8, 0, 64;
        CA_GUID = 16, 0, 64;
        QPN = 32, 0, 24;
        RESPONDER_RESOURCES = 35, 0, 8;
        INITIATOR_DEPTH = 39, 0, 8;
        REMOTE_RESPONSE_TIMEOUT = 43, 0, 5;
        FLOW_CONTROL = 43, 7, 1;
        STARTING_PSN = 44, 0, 24;
        LOCAL_RESPONSE_TIMEOUT = 47, 0, 5;
        RETRY_COUNT = 47, 5, 3;
        PKEY = 48, 0, 16;
        PATH_MTU = 50, 0, 4;
        RNR_RETRY_COUNT = 50, 5, 3;
        MAX_CM_RETRIES = 51, 0, 4;
        SRQ = 51, 4, 1;
        LOCAL_LID = 52, 0, 16;
        REMOTE_LID = 54, 0, 16;
        LOCAL_GID = 56, 0, 128;
        REMOTE_GID = 72, 0, 128;
        TRAFFIC_CLASS = 92, 0, 8;
        HOP_LIMIT = 93, 0, 8;
        SUBNET_LOCAL = 94, 4, 1;
        ACK_TIMEOUT = 95, 0, 5;
    }
    mra {
        MESSAGE = 8, 0, 2;
        SERVICE_TIMEOUT = 9, 0, 5;
    }
    rej {
        MESSAGE = 8, 0, 2;
        INFO_LEN = 9, 0, 7;
        REASON = 10, 0, 16;
        INFO_CA_GUID = 12, 0, 64;
    }
    rep {
        QPN = 12, 0, 24;
        VENDOR_ID_HIGH = 15, 0, 8;
        VENDOR_ID_MIDDLE = 19, 0, 8;
        STARTING_PSN = 20, 0, 24;
        VENDOR_ID_LOW = 23, 0, 8;
        RESPONDER_RESOURCES = 24, 0, 8;
        INITIATOR_DEPTH = 25, 0, 8;
        FLOW_CONTROL = 26, 7, 1;
        RNR_RETRY_COUNT = 27, 0, 3;
        SRQ = 27, 3, 1;
        CA_GUID = 28, 0, 64;
    }
    dreq {
        REMOTE_QPN = 8, 0, 24;
    }
    sidr_req {
        PKEY = 4, 0, 16;
        SERVICE_ID = 8, 0, 64;
    }
    sidr_rep {
        STATUS = 4, 0, 8;
        QPN = 8, 0, 24;
        SERVICE_ID = 12, 0, 64;
        QKEY = 20, 0, 32;
    }
}

/// Which message these bytes are, if they are one.
pub(crate) fn kind_of(bytes: &[u8]) -> Option<CmKind> {
    if bytes.len() != MAD_LEN || !bytes.starts_with(&PREAMBLE) {
        return None;
    }
    let attribute = ATTRIBUTE.read(bytes);
    CmKind::ALL.into_iter().find(|kind| *kind as u128 == attribute)
}

impl Field {
    /// The bytes that it touches, and how far it sits above their low end.
    fn place(self) -> (std::ops::Range<usize>, usize) {
        let end = (self.first_bit + self.width).div_ceil(8);
        (self.first_bit / 8..end, end * 8 - self.first_bit - self.width)
    }

    fn mask(self) -> u128 {
        u128::MAX >> (128 - self.width)
    }

    fn read(self, mad: &[u8]) -> u128 {
        let (bytes, shift) = self.place();
        mad[bytes].iter().fold(0, |value, byte| value << 8 | u128::from(*byte)) >> shift
            & self.mask()
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Mad {
    pub kind: CmKind,
    bytes: Box<[u8; MAD_LEN]>,
}

impl Mad {
    pub fn new(kind: CmKind) -> Self {
        let mut bytes = Box::new([0; MAD_LEN]);
        bytes[..PREAMBLE.len()].copy_from_slice(&PREAMBLE);
        Self { kind, bytes }.with(ATTRIBUTE, kind as u8)
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        Some(Self { kind: kind_of(bytes)?, bytes: Box::new(bytes.try_into().ok()?) })
    }

    pub fn bytes(&self) -> &[u8] {
        &*self.bytes
    }

    /// A field, as a type that is wide enough for it.
    pub fn get<T: TryFrom<u128> + Default>(&self, field: Field) -> T {
        debug_assert!(field.width <= size_of::<T>() * 8);
        field.read(self.bytes()).try_into().unwrap_or_default()
    }

    /// Sets a field that is still 0.
    pub fn with(mut self, field: Field, value: impl Into<u128>) -> Self {
        let (bytes, shift) = field.place();
        let value = ((value.into() & field.mask()) << shift).to_le_bytes();
        self.bytes[bytes].iter_mut().rev().zip(value).for_each(|(byte, part)| *byte |= part);
        self
    }

    /// The whole field, padding included.
    pub fn private_data(&self) -> &[u8] {
        &self.bytes[MAD_LEN - self.kind.private_len()..]
    }

    /// Sets private data that is known to fit.
    pub fn with_private_data(mut self, data: &[u8]) -> Self {
        self.bytes[MAD_LEN - self.kind.private_len()..][..data.len()].copy_from_slice(data);
        self
    }
}

/// What leads the private data of a request between IP addresses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct IpHeader {
    pub source: SocketAddr,
    pub destination: IpAddr,
}

impl IpHeader {
    pub const LEN: usize = 36;

    pub fn encode(&self) -> Vec<u8> {
        let wide = |ip| match ip {
            IpAddr::V4(ip) => u128::from(ip.to_bits()).to_be_bytes(),
            IpAddr::V6(ip) => ip.octets(),
        };
        let version = if self.destination.is_ipv4() { 0x40 } else { 0x60 };
        let port = self.source.port().to_be_bytes();
        [&[0, version][..], &port, &wide(self.source.ip()), &wide(self.destination)].concat()
    }

    pub fn parse(data: &[u8]) -> Option<Self> {
        let data: &[u8; Self::LEN] = data.first_chunk()?;
        let ip = |at: usize| match (data[0], data[1] >> 4) {
            (0, 4) => data[at + 12..].first_chunk::<4>().copied().map(IpAddr::from),
            (0, 6) => data[at..].first_chunk::<16>().copied().map(IpAddr::from),
            _ => None,
        };
        let source = SocketAddr::new(ip(4)?, u16::from_be_bytes([data[2], data[3]]));
        Some(Self { source, destination: ip(20)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_that_share_a_byte_keep_to_their_bits() {
        let mad = Mad::new(CmKind::Req)
            .with(req::STARTING_PSN, 0xABCDEF_u32)
            .with(req::LOCAL_RESPONSE_TIMEOUT, 20_u8)
            .with(req::RETRY_COUNT, 7_u8);
        assert_eq!(mad.bytes()[24 + 44..24 + 48], [0xAB, 0xCD, 0xEF, 20 << 3 | 7]);
        assert_eq!(mad.get::<u8>(req::LOCAL_RESPONSE_TIMEOUT), 20);
        assert_eq!(mad.bytes()[16..18], [0, 0x10]);
    }
}
