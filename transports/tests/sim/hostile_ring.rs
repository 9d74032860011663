//! An outsider that sends a ring bad datagrams, written out from the documented format.

use std::net::IpAddr;

use verbsim_sim::Sim;
use verbsim_transports::ring::{Config, Event, Member};
use verbsim_transports::{multicast, token};
use verbsim_verbs::Gid;

use crate::bench::*;
use crate::programs::GROUP;
use crate::ring::{addresses, delivered, spin};
use crate::token::node;

const EPOCH: u64 = 7;

fn datagram(kind: u8, field: u16, ring: &[u8], fields: &[u64]) -> Vec<u8> {
    let fields: Vec<_> = fields.iter().flat_map(|field| field.to_be_bytes()).collect();
    [&[kind, 1], &field.to_be_bytes(), ring, &fields].concat()
}

fn message(ring: &[u8], sender: u16, seq: u64) -> Vec<u8> {
    [&datagram(b'M', sender, ring, &[EPOCH, seq])[..], b"text"].concat()
}

/// `fields` are hop, seq, low, stable and the requests.
fn token(ring: &[u8], requests: u16, fields: &[u64]) -> Vec<u8> {
    datagram(b'T', requests, ring, &[&[EPOCH], fields].concat())
}

fn ring_id(members: &[IpAddr]) -> [u8; 4] {
    let mut bytes =
        [&5405u16.to_be_bytes()[..], &256u32.to_be_bytes(), &1000u32.to_be_bytes()].concat();
    bytes.extend([&GROUP].into_iter().chain(members).flat_map(|ip| Gid::from(*ip).0));
    let fnv = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(16_777_619);
    bytes.into_iter().fold(2_166_136_261, fnv).to_be_bytes()
}

/// A ring of two, in which the outsider plays the first member.
struct Duet {
    _sim: Sim,
    outsider: Watched<token::Node>,
    member: Watched<Member>,
    id: [u8; 4],
}

impl Duet {
    fn new() -> Self {
        let (_sim, contexts) = start(fabric());
        let members = addresses(&contexts[..2]);
        let multicast = multicast::Config::default().max_message(4096);
        let config = token::Config::default().multicast(multicast).max_token(4096);
        let mut outsider = node(&contexts[0], &config);
        outsider.set_successor((members[1], 5405)).unwrap();
        let member = watch(Member::join(&contexts[1], GROUP, &members, &Config::default()));
        let mut duet = Self { _sim, outsider, member, id: ring_id(&members) };
        (0..5).for_each(|_| duet.run());
        duet
    }

    fn run(&mut self) {
        run(&mut [&mut self.member, &mut self.outsider], ms(1));
    }

    fn pass(&mut self, epoch: u64, hop: u64, seq: u64) {
        self.outsider.send_token(&datagram(b'T', 0, &self.id, &[epoch, hop, seq, 0, 0])).unwrap();
        self.run();
    }

    /// Passes the first token, and gives the nonce of the join request that answers it.
    fn invite(&mut self, epoch: u64) -> u64 {
        self.outsider.take();
        self.pass(epoch, 1, 0);
        let request = self.outsider.take().into_iter().find_map(|event| match event {
            token::Event::Group(multicast::Event::Message(request)) if request[0] == b'K' => {
                Some(request.to_vec())
            }
            _ => None,
        });
        let request = request.expect("a join request");
        assert_eq!(request[..8], datagram(b'K', 1, &self.id, &[]));
        u64::from_be_bytes(request[8..].try_into().unwrap())
    }

    fn admit(&mut self, epoch: u64, nonce: u64) {
        self.outsider.send_token(&datagram(b'W', 0, &self.id, &[epoch, nonce])).unwrap();
        self.run();
    }

    /// Sends a message and the second token of `EPOCH`, and says whether the member delivers it.
    fn delivers(&mut self) -> bool {
        self.outsider.send(&message(&self.id, 0, 1)).unwrap();
        self.pass(EPOCH, 3, 1);
        delivered(&mut self.member) == [(0, b"text".to_vec())]
    }
}

#[test]
fn bad_messages_and_tokens_are_counted_and_change_nothing() {
    let mut duet = Duet::new();
    let (id, nonce) = (duet.id, duet.invite(EPOCH));
    duet.admit(EPOCH, nonce);
    let messages = [
        vec![],
        message(&id, 0, 1)[..23].to_vec(),
        [message(&id, 0, 1), vec![0; 1000]].concat(),
        message(b"else", 0, 1),
        message(&id, 2, 1),
        message(&id, 0, 0),
        message(&id, 0, 257),
        message(&id, 0, u64::MAX),
        token(&id, 0, &[3, 0, 0, 0]),
        datagram(b'K', 2, &id, &[1]),
        datagram(b'K', 1, &id, &[1, 1]),
    ];
    let tokens = [
        vec![],
        token(&id, 0, &[3, 0, 0]),
        token(&id, 0, &[3, 0, 0, 0, 0]),
        token(&id, 0, &[3; 100]),
        token(&id, 1, &[3, 0, 0, 0]),
        token(&id, u16::MAX, &[3, 0, 0, 0]),
        token(b"else", 0, &[3, 0, 0, 0]),
        token(&id, 0, &[5, 0, 0, 0]),
        token(&id, 0, &[u64::MAX; 4]),
        token(&id, 0, &[3, 257, 0, 0]),
        token(&id, 0, &[3, u64::MAX, u64::MAX, u64::MAX]),
        token(&id, 0, &[3, 5, 6, 0]),
        token(&id, 0, &[3, 5, 5, 5]),
        token(&id, 1, &[3, 5, 0, 0, 6]),
        datagram(b'W', 0, &id, &[EPOCH]),
        datagram(b'W', 1, &id, &[EPOCH, nonce]),
    ];
    messages.iter().for_each(|bad| duet.outsider.send(bad).unwrap());
    tokens.iter().for_each(|bad| duet.outsider.send_token(bad).unwrap());
    duet.run();
    let counters = duet.member.counters();
    assert_eq!(
        (counters.malformed, counters.retained),
        ((messages.len() + tokens.len()) as u64, 0)
    );
    assert!(duet.delivers());
}

#[test]
fn only_a_reply_to_its_latest_nonce_moves_a_member_and_only_until_the_ring_forms() {
    let mut duet = Duet::new();
    let first = duet.invite(EPOCH);
    duet.admit(EPOCH, first ^ 1);
    assert!(!duet.delivers());

    duet.admit(5, first);
    duet.outsider.send(&datagram(b'M', 0, &duet.id, &[5, 1])).unwrap();
    let second = duet.invite(EPOCH);
    duet.admit(EPOCH, second);
    duet.admit(5, first);
    duet.admit(5, second);
    assert!(duet.delivers());

    let foreign = duet.member.counters().foreign;
    duet.pass(8, 1, 0);
    assert_eq!(duet.member.counters().foreign, foreign + 1);
}

#[test]
fn members_with_different_settings_or_groups_never_form_a_ring() {
    for (group, window) in [(GROUP, 9), ([239, 9, 9, 9].into(), 8)] {
        let (_sim, contexts) = start(fabric());
        let join = |at: usize, group, window| {
            let config = Config::default().window(window);
            watch(Member::join(&contexts[at], group, &addresses(&contexts[..2]), &config))
        };
        let mut members = [join(0, GROUP, 8), join(1, group, window)];
        members[0].send(b"unheard").unwrap();
        spin(&mut members, 10);
        assert!(members[1].counters().malformed > 0);
        for member in &mut members {
            assert_events!(member, [Event::Joined]);
        }
    }
}
