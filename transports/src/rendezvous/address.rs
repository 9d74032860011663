//! What two ends exchange in order to connect.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use verbsim_verbs::{Gid, Lid, Mtu, Psn, QpAddress, Qpn};

use crate::wire::Reader;
use crate::{Error, Result};

const MAGIC: [u8; 2] = [b'V', 1];
const IWARP_MAGIC: [u8; 2] = [b'W', 1];

/// How a queue pair is reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// Directly. The PSN is the first that it sends.
    Qp(QpAddress, Psn),
    /// On iWARP, through the connection manager.
    Listener(SocketAddr),
}

/// All that a peer needs to connect to one queue pair of an [`Endpoint`](super::Endpoint).
///
/// It travels as [bytes](Self::to_bytes), or as the hexadecimal text that it prints and parses.
///
/// ```
/// # use verbsim_transports::{Result, rendezvous::Address};
/// fn relay(address: &Address) -> Result<Address> {
///     let text = Address::from_bytes(&address.to_bytes())?.to_string();
///     text.parse()
/// }
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Address {
    pub(super) place: Place,
    /// The credits that it grants.
    pub(super) window: u16,
    pub(super) eager_limit: u32,
    pub(super) max_transfers: u8,
}

impl Address {
    /// Its size in bytes.
    pub const LEN: usize = 36;

    /// Its form on the wire.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        let (magic, mtu, qpn, psn, lid_or_port, gid_or_ip) = match self.place {
            Place::Qp(qp, psn) => {
                (MAGIC, qp.mtu.to_raw() as u8, qp.qpn.get(), psn.get(), qp.lid.0, qp.gid.0)
            }
            Place::Listener(socket) => {
                let ip = match socket.ip() {
                    IpAddr::V4(ip) => ip.to_ipv6_mapped(),
                    IpAddr::V6(ip) => ip,
                };
                (IWARP_MAGIC, 0, 0, 0, socket.port(), ip.octets())
            }
        };
        crate::wire::join(&[
            &magic,
            &[mtu, self.max_transfers],
            &qpn.to_be_bytes(),
            &psn.to_be_bytes(),
            &lid_or_port.to_be_bytes(),
            &self.window.to_be_bytes(),
            &self.eager_limit.to_be_bytes(),
            &gid_or_ip,
        ])
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::decode(bytes).ok_or(Error::Protocol("a malformed address"))
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let (magic, mtu) = (reader.array()?, reader.u8()?);
        let max_transfers = reader.u8().filter(|count| *count > 0)?;
        let qpn = Qpn::new(reader.u32().filter(|qpn| *qpn < Qpn::MULTICAST.get())?);
        let psn = Psn::new(reader.u32().filter(|psn| *psn <= Psn::MAX.get())?);
        let lid_or_port = reader.u16()?;
        let window = reader.u16().filter(|credits| *credits > 0)?;
        let eager_limit = reader.u32()?;
        let gid_or_ip = reader.array()?;
        let place = match magic {
            MAGIC => {
                let (lid, gid, mtu) =
                    (Lid(lid_or_port), Gid(gid_or_ip), Mtu::from_raw(mtu.into())?);
                Place::Qp(QpAddress { qpn, lid, gid, mtu }, psn)
            }
            IWARP_MAGIC if (mtu, qpn.get(), psn.get()) == (0, 0, 0) && lid_or_port != 0 => {
                Place::Listener((Ipv6Addr::from(gid_or_ip).to_canonical(), lid_or_port).into())
            }
            _ => return None,
        };
        reader.0.is_empty().then_some(Self { place, window, eager_limit, max_transfers })
    }
}

verbsim_abi::prints!(Display for Address: |it, f| {
    it.to_bytes().iter().try_for_each(|byte| write!(f, "{byte:02x}"))
});

#[cfg(feature = "serde")]
impl serde::Serialize for Address {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Address {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let digit = |byte: &u8| char::from(*byte).to_digit(16);
        let byte = |pair: &[u8]| Some((digit(pair.first()?)? << 4 | digit(pair.get(1)?)?) as u8);
        let bytes: Option<Vec<u8>> = text.as_bytes().chunks(2).map(byte).collect();
        Self::from_bytes(&bytes.unwrap_or_default())
    }
}
