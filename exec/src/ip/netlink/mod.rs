//! What a host's kernel answers over netlink. It takes questions only, and announces no changes.

mod rdma;
mod resources;
mod route;

use std::ffi::c_int;

use bytemuck::{Pod, Zeroable};
use libc::*;
use verbsim_sim::guest::Machine;

use super::Link;

/// Some readers have no more room than a page.
const LONGEST_DATAGRAM: usize = 3776;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    len: u32,
    kind: u16,
    flags: u16,
    sequence: u32,
    port: u32,
}

struct Request<'a> {
    kind: u16,
    is_dump: bool,
    body: &'a [u8],
}

/// A message in the making, without its header.
struct Message {
    kind: u16,
    body: Vec<u8>,
}

/// The messages that answer a request, or an errno.
type Answer = Result<Vec<Message>, c_int>;

fn aligned(len: usize) -> usize {
    len.next_multiple_of(4)
}

impl Request<'_> {
    /// An attribute among those that follow a fixed part of this size.
    fn attribute(&self, fixed: usize, wanted: u16) -> Option<&[u8]> {
        let mut rest = self.body.get(fixed..)?;
        loop {
            let [len, kind]: [u16; 2] = bytemuck::pod_read_unaligned(rest.get(..4)?);
            let value = rest.get(4..len.into())?;
            if kind == wanted {
                return Some(value);
            }
            rest = rest.get(aligned(len.into())..)?;
        }
    }

    fn number(&self, fixed: usize, wanted: u16) -> Option<u32> {
        self.attribute(fixed, wanted)?.first_chunk().copied().map(u32::from_ne_bytes)
    }
}

impl Message {
    fn new(kind: u16, fixed: &[&[u8]]) -> Self {
        Self { kind, body: fixed.concat() }
    }

    fn with(mut self, kind: u16, value: &[u8]) -> Self {
        self.body.extend(bytemuck::bytes_of(&[4 + value.len() as u16, kind]));
        self.body.extend(value);
        self.body.resize(aligned(self.body.len()), 0);
        self
    }

    fn with_number(self, kind: u16, value: u32) -> Self {
        self.with(kind, &value.to_ne_bytes())
    }

    fn with_text(self, kind: u16, text: &str) -> Self {
        let text = &text.as_bytes()[..text.len().min(u8::MAX.into())];
        self.with(kind, &[text, &[0]].concat())
    }

    /// Adds an attribute that holds those which `fill` adds.
    fn with_nested(self, kind: u16, fill: impl FnOnce(Self) -> Self) -> Self {
        self.with(kind, &fill(Self::new(kind, &[])).body)
    }

    /// Adds to it if there is a value.
    fn and<T>(self, value: Option<T>, add: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => add(self, value),
            None => self,
        }
    }

    fn encode(&self, flags: c_int, like: Header) -> Vec<u8> {
        let len = (size_of::<Header>() + self.body.len()) as u32;
        let header = Header { len, kind: self.kind, flags: flags as u16, ..like };
        [bytemuck::bytes_of(&header), &self.body].concat()
    }
}

/// The datagrams that answer one from the socket with this `port`.
pub(crate) fn answer(
    protocol: c_int,
    (machine, host): (&Machine, &str),
    port: u32,
    mut asked: &[u8],
) -> Vec<Vec<u8>> {
    let links = &Link::all(machine, host);
    let mut datagrams = Vec::new();
    while let Some(header) = asked.get(..size_of::<Header>()).map(bytemuck::pod_read_unaligned)
        && let Header { len, kind, flags, .. } = header
        && let Some(body) = asked.get(size_of::<Header>()..len as usize)
    {
        asked = asked.get(aligned(len as usize)..).unwrap_or_default();
        let (flags, like) = (c_int::from(flags), Header { port, ..header });
        let request = Request { kind, is_dump: flags & NLM_F_DUMP != 0, body };
        let status = |errno: c_int| {
            let parts = [&(-errno).to_ne_bytes(), bytemuck::bytes_of(&header)];
            Message::new(NLMSG_ERROR as u16, &parts).encode(0, like)
        };
        let answer = match protocol {
            _ if flags & NLM_F_REQUEST == 0 || c_int::from(kind) < NLMSG_MIN_TYPE => continue,
            NETLINK_ROUTE => route::answer(links, &request),
            _ => rdma::answer(links, &|device| machine.resources(host, device), &request),
        };
        match answer {
            Ok(messages) if request.is_dump => {
                datagrams.extend(pack(messages.iter().map(|it| it.encode(NLM_F_MULTI, like))));
                datagrams
                    .push(Message::new(NLMSG_DONE as u16, &[&[0; 4]]).encode(NLM_F_MULTI, like));
            }
            Ok(messages) => {
                datagrams.extend(messages.iter().map(|it| it.encode(0, like)));
                datagrams.extend((flags & NLM_F_ACK != 0).then(|| status(0)));
            }
            Err(errno) => datagrams.push(status(errno)),
        }
    }
    datagrams
}

/// Whether a datagram asks which file opens an RDMA device. Only rdma-core's own libraries do.
pub(crate) fn asks_for_device_file(protocol: c_int, asked: &[u8]) -> bool {
    let header = asked.get(..size_of::<Header>()).map(bytemuck::pod_read_unaligned::<Header>);
    protocol == NETLINK_RDMA && header.is_some_and(|header| header.kind == rdma::GET_CHARDEV)
}

fn pack(messages: impl Iterator<Item = Vec<u8>>) -> Vec<Vec<u8>> {
    let mut datagrams: Vec<Vec<u8>> = Vec::new();
    for message in messages {
        match datagrams.last_mut() {
            Some(last) if last.len() + message.len() <= LONGEST_DATAGRAM => last.extend(message),
            _ => datagrams.push(message),
        }
    }
    datagrams
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use verbsim_sim::{HostConfig, Sim};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn any_request_gets_whole_messages_for_its_own_socket(
            protocol in prop_oneof![Just(NETLINK_ROUTE), Just(NETLINK_RDMA)],
            kind in prop_oneof![16..32u16, 0x1400..0x141Au16],
            flags in any::<u16>(),
            body in prop::collection::vec(0..12u8, 0..40),
        ) {
            let sim = Sim::builder().host(HostConfig::new("a")).build().unwrap();
            let like = Header { sequence: 9, ..Header::zeroed() };
            let asked = Message { kind, body }.encode(c_int::from(flags) | NLM_F_REQUEST, like);
            let answers = answer(protocol, (&Machine::of(&sim), "a"), 7, &asked).concat();
            let mut rest = &answers[..];
            prop_assert!(!rest.is_empty());
            while !rest.is_empty() {
                let header: Header = bytemuck::pod_read_unaligned(&rest[..size_of::<Header>()]);
                prop_assert_eq!((header.sequence, header.port), (9, 7));
                rest = &rest[header.len as usize..];
            }
        }
    }
}
