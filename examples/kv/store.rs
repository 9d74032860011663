//! What replicas and clients agree on.

use std::net::SocketAddr;

use verbsim::AckTimeout;
use verbsim::aio::rc::Config;

pub type Result<T = ()> = verbsim::transports::Result<T>;

/// Keys are the numbers below this. Each has a slot in every replica's table.
pub const KEYS: u8 = 4;
pub const SLOT: usize = 512;
/// A slot also has the version (8), the value's length (2) and a checksum (4).
pub const MAX_VALUE: usize = SLOT - 14;

/// A mistake to make on purpose, to see the test find it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bug {
    /// A client believes whatever it READs, though the replica may have been writing the slot.
    Unchecked,
    /// A get returns a value that only a minority has, so the next get may miss it.
    NoWriteBack,
    /// A replica that has restarted serves its empty table.
    NoRecovery,
}

#[derive(Debug, Clone)]
pub struct Cluster {
    pub replicas: Vec<SocketAddr>,
    pub bug: Option<Bug>,
}

impl Cluster {
    pub fn majority(&self) -> usize {
        self.replicas.len() / 2 + 1
    }
}

pub fn config() -> Config {
    let small = Config::default().max_message(1 + SLOT).send_depth(8).recv_depth(8);
    small.ack_timeout(Some(AckTimeout(14)))
}

/// A key's value. Of two, the one with the higher version is the newer.
#[derive(Debug, Clone, Default)]
pub struct Record {
    pub version: u64,
    pub value: Vec<u8>,
}

impl Record {
    pub fn to_slot(&self) -> Vec<u8> {
        let mut slot = [
            &self.version.to_be_bytes()[..],
            &(self.value.len() as u16).to_be_bytes(),
            &self.value,
        ]
        .concat();
        slot.resize(SLOT - 4, 0);
        slot.extend(crc32fast::hash(&slot).to_be_bytes());
        slot
    }

    /// Whether a slot is one record, and not the parts of two.
    pub fn is_whole(slot: &[u8]) -> bool {
        slot.split_last_chunk()
            .is_some_and(|(body, sum)| crc32fast::hash(body).to_be_bytes() == *sum)
    }

    pub fn from_slot(slot: &[u8]) -> Option<Self> {
        let (version, rest) = slot.split_first_chunk()?;
        let (len, rest) = rest.split_first_chunk()?;
        Some(Self {
            version: u64::from_be_bytes(*version),
            value: rest.get(..u16::from_be_bytes(*len).into())?.into(),
        })
    }
}
