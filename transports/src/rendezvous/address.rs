//! What two ends exchange in order to connect.

use std::str::FromStr;

use verbsim_verbs::{Gid, Lid, Mtu, Psn, QpAddress, Qpn};

use crate::wire::Reader;
use crate::{Error, Result};

const MAGIC: [u8; 2] = [b'V', 1];

/// All that a peer needs to connect to one queue pair of an [`Endpoint`](super::Endpoint).
///
/// It travels as [bytes](Self::to_bytes), or as the hexadecimal text that it prints and parses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Address {
    pub(super) qp: QpAddress,
    /// The first PSN that it sends.
    pub(super) psn: Psn,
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
        crate::wire::join(&[
            &MAGIC,
            &[self.qp.mtu.to_raw() as u8, self.max_transfers],
            &self.qp.qpn.get().to_be_bytes(),
            &self.psn.get().to_be_bytes(),
            &self.qp.lid.0.to_be_bytes(),
            &self.window.to_be_bytes(),
            &self.eager_limit.to_be_bytes(),
            &self.qp.gid.0,
        ])
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::decode(bytes).ok_or(Error::Protocol("a malformed address"))
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        reader.constant(MAGIC)?;
        let mtu = Mtu::from_raw(reader.u8()?.into())?;
        let max_transfers = reader.u8().filter(|count| *count > 0)?;
        let qpn = Qpn::new(reader.u32().filter(|qpn| *qpn < Qpn::MULTICAST.get())?);
        let psn = Psn::new(reader.u32().filter(|psn| *psn <= Psn::MAX.get())?);
        let lid = Lid(reader.u16()?);
        let window = reader.u16().filter(|credits| *credits > 0)?;
        let eager_limit = reader.u32()?;
        let qp = QpAddress { qpn, lid, gid: Gid(reader.array()?), mtu };
        reader.0.is_empty().then_some(Self { qp, psn, window, eager_limit, max_transfers })
    }
}

verbsim_abi::prints!(Display for Address: |it, f| {
    it.to_bytes().iter().try_for_each(|byte| write!(f, "{byte:02x}"))
});

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let digit = |byte: &u8| char::from(*byte).to_digit(16);
        let byte = |pair: &[u8]| Some((digit(pair.first()?)? << 4 | digit(pair.get(1)?)?) as u8);
        let bytes: Option<Vec<u8>> = text.as_bytes().chunks(2).map(byte).collect();
        Self::from_bytes(&bytes.unwrap_or_default())
    }
}
