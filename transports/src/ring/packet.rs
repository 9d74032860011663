//! The ring's two datagrams: the message and the token.

use std::sync::Arc;

use crate::wire::Reader;

const MESSAGE: [u8; 2] = [b'M', 1];
const TOKEN: [u8; 2] = [b'T', 1];

/// The bytes that the ring puts before each message.
pub const HEADER_LEN: usize = 16;
/// As many requests as keep the token within the smallest MTU.
pub(super) const MAX_MISSING: usize = 27;
pub(super) const MAX_TOKEN_LEN: usize = 40 + 8 * MAX_MISSING;

/// Tells one ring's datagrams from those of a ring with other members or settings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct RingId([u8; 4]);

impl RingId {
    /// The 32-bit FNV-1a hash of `settings`.
    pub fn new(settings: &[u8]) -> Self {
        let step = |hash: u32, byte: &u8| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193);
        Self(settings.iter().fold(0x811C_9DC5, step).to_be_bytes())
    }
}

/// A message with its header, as it goes on the wire. It converts to the message alone.
#[derive(Debug, Clone)]
pub(super) struct Numbered {
    pub sender: u16,
    pub seq: u64,
    pub datagram: Arc<[u8]>,
}

impl Numbered {
    pub fn new(ring: RingId, sender: u16, seq: u64, message: &[u8]) -> Self {
        let parts = [&MESSAGE[..], &sender.to_be_bytes(), &ring.0, &seq.to_be_bytes(), message];
        Self { sender, seq, datagram: parts.concat().into() }
    }

    pub fn decode(ring: RingId, datagram: &[u8]) -> Option<Self> {
        let mut reader = Reader(datagram);
        reader.constant(MESSAGE)?;
        let sender = reader.u16()?;
        reader.constant(ring.0)?;
        Some(Self { sender, seq: reader.u64()?, datagram: datagram.into() })
    }
}

impl AsRef<[u8]> for Numbered {
    fn as_ref(&self) -> &[u8] {
        &self.datagram[HEADER_LEN..]
    }
}

/// The right to send. Messages count from 1.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Token {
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
    pub fn encode(&self, ring: RingId) -> Vec<u8> {
        let mut bytes = [&TOKEN[..], &(self.missing.len() as u16).to_be_bytes(), &ring.0].concat();
        let fixed = [self.hop, self.seq, self.low, self.stable];
        bytes.extend(fixed.iter().chain(&self.missing).flat_map(|field| field.to_be_bytes()));
        bytes
    }

    /// Refuses a token that contradicts itself, too.
    pub fn decode(ring: RingId, datagram: &[u8]) -> Option<Self> {
        let mut reader = Reader(datagram);
        reader.constant(TOKEN)?;
        let count = reader.u16().filter(|count| usize::from(*count) <= MAX_MISSING)?;
        reader.constant(ring.0)?;
        let [hop, seq, low, stable] = [reader.u64()?, reader.u64()?, reader.u64()?, reader.u64()?];
        let missing: Vec<_> = (0..count).map(|_| reader.u64()).collect::<Option<_>>()?;
        let sound = (stable..=seq).contains(&low) && missing.iter().all(|wanted| *wanted <= seq);
        (sound && reader.0.is_empty()).then_some(Self { hop, seq, low, stable, missing })
    }
}
