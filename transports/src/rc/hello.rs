//! The private data of a connection's request and reply.

use crate::wire::Reader;

/// Linux reads a native request's private data as an IP header unless it starts with two zeros.
/// Then come this protocol's letter and version.
const MAGIC: [u8; 4] = [0, 0, b'C', 1];
const HEADER_LEN: usize = 12;

/// The largest first message that fits a request to an IP address.
pub const MAX_FIRST_MESSAGE_IP: usize = 56 - HEADER_LEN;
/// The largest first message that fits a request to a GID.
pub const MAX_FIRST_MESSAGE_GID: usize = 92 - HEADER_LEN;
/// The largest answer that fits a reply.
pub const MAX_FIRST_ANSWER: usize = 196 - HEADER_LEN;

/// What each end tells the other about itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Hello {
    /// The credits that it grants.
    pub window: u16,
    pub max_message: u32,
}

impl Hello {
    /// `message` is within one of the limits above.
    pub fn encode(self, message: Option<&[u8]>) -> Vec<u8> {
        let body = message.unwrap_or_default();
        let (window, limit) = (self.window.to_be_bytes(), self.max_message.to_be_bytes());
        [&MAGIC[..], &limit, &window, &[message.is_some().into(), body.len() as u8], body].concat()
    }

    /// Private data arrives padded with zeros, so the message has a length of its own.
    pub fn decode(bytes: &[u8]) -> Option<(Self, Option<&[u8]>)> {
        let mut reader = Reader(bytes);
        reader.constant(MAGIC)?;
        let hello = Self { max_message: reader.u32()?, window: reader.u16()? };
        let message = match (reader.u8()?, reader.u8()?) {
            (0, 0) => None,
            (1, len) => Some(reader.0.get(..len.into())?),
            _ => return None,
        };
        (hello.window > 0).then_some((hello, message))
    }
}
