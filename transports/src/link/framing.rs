//! Where a frame's header travels: in the immediate data, or on iWARP, which has none, after the body.

use verbsim_verbs::{Buffer, Buffers, Payload, SendRequest, WorkCompletion};

const HEADER_LEN: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Framing {
    Immediate,
    Trailer,
}

impl Framing {
    /// The bytes that it adds to a frame.
    pub fn overhead(self) -> usize {
        if self == Self::Trailer { HEADER_LEN } else { 0 }
    }

    /// The SEND of a frame. `header` is in network order.
    pub fn send(self, body: Option<Buffer>, header: &[u8; HEADER_LEN]) -> SendRequest<'_> {
        match (self, body) {
            (Self::Immediate, body) => {
                let body = body.map_or_else(Buffers::new, Buffers::from);
                SendRequest::send_with_imm(body, u32::from_be_bytes(*header))
            }
            (Self::Trailer, None) => SendRequest::send(Payload::Inline(header)),
            (Self::Trailer, Some(mut body)) => {
                let len = body.len();
                body.set_len(len + HEADER_LEN);
                body[len..].copy_from_slice(header);
                SendRequest::send(body)
            }
        }
    }

    /// The SEND of a frame whose body goes inline. `scratch` holds it until it is posted.
    pub fn send_inline<'a>(
        self,
        body: &'a [u8],
        header: u32,
        scratch: &'a mut Vec<u8>,
    ) -> SendRequest<'a> {
        if self == Self::Immediate {
            return SendRequest::send_with_imm(Payload::Inline(body), header);
        }
        *scratch = [body, &header.to_be_bytes()].concat();
        SendRequest::send(Payload::Inline(scratch))
    }

    /// Takes the header off a frame that has arrived.
    pub fn header(self, wc: &WorkCompletion, frame: &mut Buffer) -> Option<u32> {
        if self == Self::Immediate {
            return wc.imm();
        }
        let header = u32::from_be_bytes(*frame.last_chunk()?);
        frame.set_len(frame.len() - HEADER_LEN);
        Some(header)
    }
}
