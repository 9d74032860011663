//! An outsider that sends `multicast`, `token` and `ring` any datagrams.

use std::net::IpAddr;

use verbsim_transports::{Transport, multicast, ring, token};
use verbsim_verbs::{Context, Gid};

use super::{MOMENT, MOST_STEPS, events, garble, number};
use crate::input::Input;
use crate::programs::GROUP;

const PORT: u16 = 5405;
const MAX_MESSAGE: usize = 40;
const WINDOW: u32 = 4;

fn config(largest: usize) -> token::Config {
    let multicast = multicast::Config::default().max_message(largest).send_depth(8).recv_depth(16);
    token::Config::default().multicast(multicast).max_token(largest)
}

/// A node that has joined the victim's group, and has the victim as its successor.
fn outsider<T: Transport>(context: &Context, victim: &mut T) -> token::Node {
    let mut node = token::Node::join(context, GROUP, &config(1024)).unwrap();
    node.set_successor((victim.context().ip().unwrap(), PORT)).unwrap();
    for _ in 0..4 {
        events(&mut node, 5 * MOMENT);
        events(victim, 5 * MOMENT);
    }
    node
}

/// A token node is also a multicast member. It delivers each datagram that fits as it was sent, and
/// counts the others.
pub fn against_token(own: &Context, other: &Context, input: &mut Input<'_>) {
    let mut victim = token::Node::join(other, GROUP, &config(MAX_MESSAGE)).unwrap();
    let (mut outsider, mut oversized) = (outsider(own, &mut victim), 0);
    for _ in 0..input.below(24) {
        let (is_token, mut datagram) = (input.flag(), input.bytes().to_vec());
        datagram.resize(input.pick(&[datagram.len(), MAX_MESSAGE, MAX_MESSAGE + 1, 1024]), 0);
        if is_token { outsider.send_token(&datagram) } else { outsider.send(&datagram) }.unwrap();
        events(&mut outsider, MOMENT);
        let heard = events(&mut victim, MOMENT).into_iter().map(|event| match event {
            token::Event::Token(token) => (true, token.to_vec()),
            token::Event::Group(multicast::Event::Message(message)) => (false, message.to_vec()),
            event => panic!("{event:?}"),
        });
        let expected = (datagram.len() <= MAX_MESSAGE).then_some((is_token, datagram));
        oversized += u64::from(expected.is_none());
        assert_eq!(heard.collect::<Vec<_>>(), Vec::from_iter(expected));
        assert_eq!(victim.malformed(), oversized);
    }
}

/// The other member of a ring of two. It answers what it last heard, nearly as it should.
struct HostileMember {
    node: token::Node,
    ring: [u8; 4],
    rank: u16,
    /// The epoch, hop, sequence number, low and stable of the last token.
    token: [u64; 5],
    nonce: u64,
    /// The payloads that it has multicast.
    sent: Vec<Vec<u8>>,
}

impl HostileMember {
    fn datagram(&self, kind: u8, field: u16, fields: &[u64], input: &mut Input<'_>) -> Vec<u8> {
        let fields: Vec<_> = fields.iter().flat_map(|it| input.nearly(*it).to_be_bytes()).collect();
        garble([&[kind, 1], &field.to_be_bytes(), &self.ring[..], &fields].concat(), input)
    }

    fn speak(&mut self, input: &mut Input<'_>) {
        let [epoch, hop, seq, low, stable] = self.token;
        let _ = match input.below(6) {
            0..2 => {
                let requests =
                    (0..input.pick(&[0, 0, 1, 2, 26])).map(|back| seq.wrapping_sub(back));
                let (low, stable) = input.pick(&[(low, stable), (seq, low), (seq, stable)]);
                let fields: Vec<_> = [epoch, hop.wrapping_add(1), seq, low, stable]
                    .into_iter()
                    .chain(requests)
                    .collect();
                let token = self.datagram(b'T', fields.len() as u16 - 5, &fields, input);
                self.node.send_token(&token)
            }
            2 => self.node.send_token(&self.datagram(b'W', 0, &[epoch, self.nonce], input)),
            3 => self.node.send(&self.datagram(b'K', self.rank, &[1], input)),
            _ => {
                self.token[2] = seq.wrapping_add(input.pick(&[1, 1, 2, 0]));
                let mut message = self.datagram(b'M', self.rank, &[epoch, self.token[2]], input);
                message.extend(vec![self.sent.len() as u8; input.pick(&[4, 0, 40, 41])]);
                self.sent.extend(message.get(ring::HEADER_LEN..).map(Vec::from));
                self.node.send(&message)
            }
        };
    }

    fn listen(&mut self) {
        for event in events(&mut self.node, MOMENT / 10) {
            match event {
                token::Event::Token(token) if token[0] == b'T' => {
                    self.token = std::array::from_fn(|field| number(&token[8 + 8 * field..][..8]));
                }
                token::Event::Group(multicast::Event::Message(request))
                    if request.len() == 16 && request[3] != self.rank as u8 =>
                {
                    self.nonce = number(&request[8..]);
                }
                _ => {}
            }
        }
    }
}

fn ring_id(members: &[IpAddr]) -> [u8; 4] {
    let sizes = [WINDOW, MAX_MESSAGE as u32].map(u32::to_be_bytes).concat();
    let addresses = [&GROUP].into_iter().chain(members).flat_map(|ip| Gid::from(*ip).0);
    let bytes = PORT.to_be_bytes().into_iter().chain(sizes).chain(addresses);
    let fnv = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(16_777_619);
    bytes.fold(2_166_136_261, fnv).to_be_bytes()
}

/// A member delivers nothing before `Ready`, nothing that was not sent, and its own messages in
/// order. What it keeps is bounded, and nothing is stable that it has not delivered.
pub fn against_ring(own: &Context, other: &Context, input: &mut Input<'_>) {
    let (rank, mut members) = (input.below(2), [own, other].map(|it| it.ip().unwrap()));
    members.rotate_left(rank);
    let config = ring::Config::default().max_message(MAX_MESSAGE).window(WINDOW).burst(2);
    let mut victim = ring::Member::join(other, GROUP, &members, &config.send_depth(4)).unwrap();
    let (node, ring) = (outsider(own, &mut victim), ring_id(&members));
    let (token, sent) = ([7, 0, 0, 0, 0], Vec::new());
    let mut hostile = HostileMember { node, ring, rank: rank as u16, token, nonce: 0, sent };
    let (mut ready, mut delivered, mut own_sent, mut own_delivered) = (false, 0, 0u8, None);
    for _ in 0..MOST_STEPS {
        if input.is_empty() {
            break;
        }
        let choice = input.below(8);
        match choice {
            6 => own_sent += u8::from(victim.send(&[own_sent]).is_ok()),
            _ => hostile.speak(input),
        }
        for event in events(&mut victim, if choice == 7 { 40 * MOMENT } else { MOMENT }) {
            match event {
                ring::Event::Ready => assert!(!std::mem::replace(&mut ready, true)),
                ring::Event::Message { sender, message, .. } => {
                    if sender == rank {
                        assert!(hostile.sent.contains(&message.to_vec()), "{message:?}");
                    } else {
                        assert!(sender < 2 && message.len() == 1 && message[0] < own_sent);
                        assert!(own_delivered.replace(message[0]) < own_delivered);
                    }
                    assert!(ready);
                    delivered += 1;
                }
                _ => {}
            }
        }
        assert!(victim.counters().retained <= 2 * WINDOW as usize && victim.stable() <= delivered);
        hostile.listen();
    }
}
