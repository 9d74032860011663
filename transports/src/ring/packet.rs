//! The ring's datagrams: the message, the token, the two that admit a member, and a restart's.

use std::sync::Arc;

use crate::wire::Reader;

const MESSAGE: [u8; 2] = [b'M', 1];
const TOKEN: [u8; 2] = [b'T', 1];
const JOIN_REQUEST: [u8; 2] = [b'K', 1];
const JOIN_REPLY: [u8; 2] = [b'W', 1];
const RESTARTED: [u8; 2] = [b'S', 1];

/// The bytes that the ring puts before each message.
pub const HEADER_LEN: usize = 24;
/// As many requests as keep the token within the smallest MTU.
pub(super) const MAX_MISSING: usize = 26;
pub(super) const MAX_TOKEN_LEN: usize = 48 + 8 * MAX_MISSING;

/// Tells one ring's datagrams from those of a ring with another group, members or settings.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(super) struct RingId([u8; 4]);

impl RingId {
    /// The 32-bit FNV-1a hash of `settings`.
    pub fn new(settings: &[u8]) -> Self {
        let step = |hash: u32, byte: &u8| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193);
        Self(settings.iter().fold(0x811C_9DC5, step).to_be_bytes())
    }
}

/// Tells one life of a ring from the others. It is the first member's nonce.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Epoch(pub u64);

/// A member's request that its predecessor admit it.
#[derive(Debug, Clone, Copy)]
pub(super) struct JoinRequest {
    pub rank: u16,
    pub nonce: u64,
}

impl JoinRequest {
    pub fn encode(self, ring: RingId) -> Vec<u8> {
        [&JOIN_REQUEST[..], &self.rank.to_be_bytes(), &ring.0, &self.nonce.to_be_bytes()].concat()
    }

    pub fn decode(ring: RingId, datagram: &[u8]) -> Option<Self> {
        let (rank, mut reader) = open(JOIN_REQUEST, ring, datagram)?;
        let nonce = reader.u64()?;
        reader.0.is_empty().then_some(Self { rank, nonce })
    }
}

/// The answer to the join request with this nonce.
#[derive(Debug, Clone, Copy)]
pub(super) struct JoinReply {
    pub epoch: Epoch,
    pub nonce: u64,
}

impl JoinReply {
    pub fn encode(self, ring: RingId) -> Vec<u8> {
        let (epoch, nonce) = (self.epoch.0.to_be_bytes(), self.nonce.to_be_bytes());
        [&JOIN_REPLY[..], &[0; 2], &ring.0, &epoch, &nonce].concat()
    }

    pub fn decode(ring: RingId, datagram: &[u8]) -> Option<Self> {
        let (zero, mut reader) = open(JOIN_REPLY, ring, datagram)?;
        let (epoch, nonce) = (Epoch(reader.u64()?), reader.u64()?);
        (zero == 0 && reader.0.is_empty()).then_some(Self { epoch, nonce })
    }
}

/// A member's word that it got the token of a ring that has formed, and is no longer in that.
#[derive(Debug, Clone, Copy)]
pub(super) struct Restarted {
    pub rank: u16,
    pub epoch: Epoch,
}

impl Restarted {
    pub fn encode(self, ring: RingId) -> Vec<u8> {
        [&RESTARTED[..], &self.rank.to_be_bytes(), &ring.0, &self.epoch.0.to_be_bytes()].concat()
    }

    pub fn decode(ring: RingId, datagram: &[u8]) -> Option<Self> {
        let (rank, mut reader) = open(RESTARTED, ring, datagram)?;
        let epoch = Epoch(reader.u64()?);
        reader.0.is_empty().then_some(Self { rank, epoch })
    }
}

/// Checks the first 8 bytes of a datagram, and gives the field among them and the rest.
fn open(kind: [u8; 2], ring: RingId, datagram: &[u8]) -> Option<(u16, Reader<'_>)> {
    let mut reader = Reader(datagram);
    reader.constant(kind)?;
    let field = reader.u16()?;
    reader.constant(ring.0)?;
    Some((field, reader))
}

/// A message with its header, as it goes on the wire. It converts to the message alone.
#[derive(Debug, Clone)]
pub(super) struct Numbered {
    pub epoch: Epoch,
    pub sender: u16,
    pub seq: u64,
    pub datagram: Arc<[u8]>,
}

impl Numbered {
    pub fn new(ring: RingId, epoch: Epoch, sender: u16, seq: u64, message: &[u8]) -> Self {
        let place = [epoch.0, seq].map(u64::to_be_bytes);
        let parts = [&MESSAGE[..], &sender.to_be_bytes(), &ring.0, place.as_flattened(), message];
        Self { epoch, sender, seq, datagram: parts.concat().into() }
    }

    pub fn decode(ring: RingId, datagram: &[u8]) -> Option<Self> {
        let (sender, mut reader) = open(MESSAGE, ring, datagram)?;
        let (epoch, seq) = (Epoch(reader.u64()?), reader.u64()?);
        Some(Self { epoch, sender, seq, datagram: datagram.into() })
    }
}

impl AsRef<[u8]> for Numbered {
    fn as_ref(&self) -> &[u8] {
        &self.datagram[HEADER_LEN..]
    }
}

/// The right to send. Messages count from 1.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Token {
    pub epoch: Epoch,
    /// How often it has been passed on.
    pub hop: u64,
    /// The last message that was numbered.
    pub seq: u64,
    /// The members so far in this rotation have every message up to here.
    pub low: u64,
    /// All members have every message up to here: the `low` of the last whole rotation.
    pub stable: u64,
    /// Messages that some member asks for.
    pub missing: Vec<u64>,
}

impl Token {
    /// The token as it comes to `rank` for the first time.
    pub fn first(epoch: Epoch, rank: u16) -> Self {
        Self { epoch, hop: rank.into(), seq: 0, low: 0, stable: 0, missing: Vec::new() }
    }

    pub fn encode(&self, ring: RingId) -> Vec<u8> {
        let mut bytes = [&TOKEN[..], &(self.missing.len() as u16).to_be_bytes(), &ring.0].concat();
        let fixed = [self.epoch.0, self.hop, self.seq, self.low, self.stable];
        bytes.extend(fixed.iter().chain(&self.missing).flat_map(|field| field.to_be_bytes()));
        bytes
    }

    /// Refuses a token that contradicts itself, too.
    pub fn decode(ring: RingId, datagram: &[u8]) -> Option<Self> {
        let (count, mut reader) =
            open(TOKEN, ring, datagram).filter(|(count, _)| usize::from(*count) <= MAX_MISSING)?;
        let epoch = Epoch(reader.u64()?);
        let [hop, seq, low, stable] = [reader.u64()?, reader.u64()?, reader.u64()?, reader.u64()?];
        let missing: Vec<_> = (0..count).map(|_| reader.u64()).collect::<Option<_>>()?;
        let sound = (stable..=seq).contains(&low) && missing.iter().all(|wanted| *wanted <= seq);
        (sound && reader.0.is_empty()).then_some(Self { epoch, hop, seq, low, stable, missing })
    }
}
