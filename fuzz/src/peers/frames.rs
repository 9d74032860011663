//! A bare queue pair that sends `rc` and `rendezvous` any frames.
//!
//! The victim delivers only what was sent, in order; holds no more than its settings allow; keeps
//! delivered messages intact; notices that the peer has gone; and then serves an honest one.

use std::collections::VecDeque;
use std::time::Duration;

use verbsim_transports::rendezvous::Address;
use verbsim_transports::{Error, Message};
use verbsim_verbs::*;

use super::victim::{MAX_EAGER, PeerEvent, RECV_DEPTH, ROOM, Rc, Rendezvous, Victim};
use super::{MOMENT, MOST_STEPS, garble, number};
use crate::input::Input;

const DATA: u32 = 1;
const READY: u32 = 4;
const CLEAR: u32 = 5;
const REFUSE: u32 = 6;
const WRITTEN: u32 = 7;
const LENS: &[u32] = &[8, 0, 1000, 64, 65, 2000, 3001];

struct HostilePeer {
    qp: QueuePair,
    pd: ProtectionDomain,
    cq: CompletionQueue,
    /// Where it lets the victim write.
    region: MemoryRegion,
    /// The terms that the victim has sent, with the kinds of their frames.
    terms: Vec<(u32, Vec<u8>)>,
    /// The messages that it has sent or offered and the victim has not delivered: their lengths,
    /// and their bytes if they went in a frame.
    sent: VecDeque<(usize, Option<Vec<u8>>)>,
    frames: u8,
    offers: u64,
}

impl HostilePeer {
    fn new(context: &Context, id: Option<&CmId>) -> Self {
        let (pd, cq) = (context.alloc_pd().unwrap(), context.create_cq(256).unwrap());
        let init = QpInit::new(QpType::Rc, &cq);
        let qp = id.map_or_else(|| pd.create_qp(init), |id| id.create_qp(&pd, init)).unwrap();
        let region = pd.alloc_region(2000, Access::LOCAL_WRITE | Access::REMOTE_WRITE).unwrap();
        Self { qp, pd, cq, region, terms: Vec::new(), sent: VecDeque::new(), frames: 0, offers: 0 }
    }

    fn post_receives(&self, count: usize) {
        for buffer in self.pd.alloc_buffers(count, MAX_EAGER).unwrap() {
            let _ = self.qp.post_recv(buffer, 0);
        }
    }

    fn listen(&mut self) {
        while let Some(done) = self.cq.poll_one().unwrap() {
            if let Some(kind @ (READY | CLEAR)) = done.wc.imm().map(|header| header >> 24) {
                self.terms.push((kind, done.bytes().to_vec()));
            }
        }
    }

    /// Terms that the victim sent in a frame of this kind: by default the oldest not yet used.
    fn heard(&mut self, kind: u32, input: &mut Input<'_>) -> Vec<u8> {
        match self.terms.iter().position(|(other, _)| *other == kind) {
            Some(at) if input.rarely() => self.terms[at].1.clone(),
            Some(at) => self.terms.remove(at).1,
            None => vec![0; 24],
        }
    }

    fn send_frame(&mut self, input: &mut Input<'_>) {
        let kind = input.number(&[DATA, 2, 3, READY, CLEAR, REFUSE, WRITTEN, 8, 9, DATA]) & 0xFF;
        let header = kind << 24 | input.number(&[0, 0, 0, 1, 2, 1 << 16, 1 << 16 | 1]) & 0xFF_FFFF;
        self.frames = self.frames.wrapping_add(1);
        let body = match kind {
            DATA => vec![self.frames; input.pick(&[8, 0, 50, 64, 65])],
            READY => {
                self.offers += 1;
                let (id, len) = (input.nearly(self.offers - 1), input.number(LENS));
                [&id.to_be_bytes()[..], &len.to_be_bytes(), &[0; 12]].concat()
            }
            CLEAR => {
                let RemoteAddr { addr, rkey } = self.region.remote();
                [&self.heard(READY, input)[..12], &rkey.0.to_be_bytes(), &addr.to_be_bytes()]
                    .concat()
            }
            REFUSE => self.heard(READY, input),
            WRITTEN => self.heard(CLEAR, input),
            _ => Vec::new(),
        };
        let body = garble(body, input);
        let request = if body.len() == 24 && (kind == WRITTEN) != input.rarely() {
            let to =
                RemoteAddr { addr: number(&body[16..]), rkey: RKey(number(&body[12..16]) as u32) };
            let len = input.nearly(number(&body[8..12])).min(4000) as usize;
            let bytes = self.pd.buffer_from(&vec![self.frames; len]).unwrap();
            if input.rarely() {
                SendRequest::write(bytes, to)
            } else {
                SendRequest::write_with_imm(bytes, to, header)
            }
        } else {
            SendRequest::send_with_imm(self.pd.buffer_from(&body).unwrap(), header)
        };
        match (self.qp.post_send(request), kind) {
            (Ok(()), DATA) => self.sent.push_back((body.len(), Some(body))),
            (Ok(()), READY) if body.len() == 24 => {
                self.sent.push_back((number(&body[8..12]) as usize, None))
            }
            _ => {}
        }
    }
}

/// What the victim's application has seen.
#[derive(Default)]
struct Received {
    /// Each message, a copy of it, and whether it came in a frame.
    held: VecDeque<(Message, Vec<u8>, bool)>,
    closed: bool,
}

impl Received {
    fn take(&mut self, events: Vec<PeerEvent>, sent: &mut VecDeque<(usize, Option<Vec<u8>>)>) {
        for event in events {
            assert!(!self.closed, "an event came after Closed");
            self.closed = matches!(event, PeerEvent::Closed);
            let PeerEvent::Message(message, eager) = event else { continue };
            let (copy, len) = (message.to_vec(), message.len());
            let next = (len, eager.then(|| copy.clone()));
            // An offer may have been refused, but no frame may be passed over.
            let place = sent.iter().position(|it| *it == next || it.1.is_some());
            assert_eq!(place.and_then(|place| sent.drain(..=place).next_back()), Some(next));
            self.held.push_back((message, copy, eager));
        }
        let large = self.held.iter().filter(|(.., eager)| !eager).map(|(_, copy, _)| copy.len());
        assert!(self.held.len() < RECV_DEPTH as usize && large.sum::<usize>() <= ROOM);
        assert!(
            self.held.iter().all(|(message, copy, _)| **message == **copy),
            "a message changed"
        );
    }
}

fn attack(mut peer: HostilePeer, victim: &mut dyn Victim, input: &mut Input<'_>) {
    let mut received = Received::default();
    peer.post_receives(input.pick(&[32, 2, 1]));
    for _ in 0..MOST_STEPS {
        if input.is_empty() || received.closed {
            break;
        }
        let choice = input.byte();
        match choice % 8 {
            0..4 => peer.send_frame(input),
            4 => drop(received.held.pop_front()),
            5 | 6 => drop(victim.send(input.pick(LENS) as usize)),
            _ if input.flag() => drop(victim.disconnect()),
            _ => peer.post_receives(2),
        }
        if choice < 0xC0 {
            received.take(victim.events(MOMENT), &mut peer.sent);
            peer.listen();
        }
    }
    received.take(victim.events(MOMENT), &mut peer.sent);
    // It vanishes without a word.
    let (context, mut sent) = (peer.qp.context().clone(), std::mem::take(&mut peer.sent));
    peer.qp.reset().unwrap();
    let was_open = victim.disconnect() != Err(Error::Closed);
    received.take(victim.events(Duration::from_secs(300)), &mut sent);
    assert!(received.closed || !was_open, "the connection outlived its peer");
    drop(peer);

    let mut events = victim.hear_from(&context, b"honest").into_iter();
    assert!(
        events.any(|it| matches!(it, PeerEvent::Message(message, _) if *message == *b"honest"))
    );
    received.take(Vec::new(), &mut sent);
}

/// Takes messages of up to 64 bytes, grants 3 credits, and carries no message.
fn hello(input: &mut Input<'_>) -> Vec<u8> {
    let mut hello = garble(vec![0, 0, b'C', 1, 0, 0, 0, 64, 0, 3, 0, 0], input);
    hello.truncate(56);
    hello
}

fn param(input: &mut Input<'_>) -> ConnParam {
    ConnParam { rnr_retry_count: input.pick(&[1, 0, 7]), ..ConnParam::default() }
}

pub fn dial_rc(own: &Context, other: &Context, input: &mut Input<'_>) {
    let (mut victim, cm) = (Rc::new(other), own.create_cm_channel().unwrap());
    let id = cm.create_id(PortSpace::Tcp).unwrap();
    id.resolve_addr((other.ip().unwrap(), Rc::PORT), 100 * MOMENT).unwrap();
    cm.expect(CmEventKind::AddrResolved).and(id.resolve_route(100 * MOMENT)).unwrap();
    cm.expect(CmEventKind::RouteResolved).unwrap();
    let peer = HostilePeer::new(own, Some(&id));
    id.connect(&param(input), &hello(input)).unwrap();
    victim.events(10 * MOMENT);
    cm.wait_event().unwrap();
    attack(peer, &mut victim, input);
}

pub fn answer_rc(own: &Context, other: &Context, input: &mut Input<'_>) {
    let (mut victim, cm) = (Rc::new(other), own.create_cm_channel().unwrap());
    let (listener, address) = (cm.create_id(PortSpace::Tcp).unwrap(), (own.ip().unwrap(), 9));
    listener.bind(address).and(listener.listen(0)).unwrap();
    victim.conn = Some(victim.endpoint.connect(address).unwrap());
    victim.events(20 * MOMENT);
    let id = cm.wait_event().unwrap().request.unwrap();
    let (mut peer, hello) = (HostilePeer::new(own, Some(&id)), hello(input));
    id.accept(&param(input), &hello).unwrap();
    let padded = [hello, vec![0; 300]].concat();
    if padded[10] == 1 {
        let first = padded[12..][..padded[11].into()].to_vec();
        peer.sent.push_back((first.len(), Some(first)));
    }
    attack(peer, &mut victim, input);
}

pub fn meet_rendezvous(own: &Context, other: &Context, input: &mut Input<'_>) {
    let (peer, mut victim) = (HostilePeer::new(own, None), Rendezvous::new(other));
    let at = peer.qp.address().unwrap();
    let (qpn, lid) = (at.qpn.get().to_be_bytes(), at.lid.0.to_be_bytes());
    // It claims 2 transfers, 3 credits and an eager limit of 50.
    let claim = [&[b'V', 1, 3, 2][..], &qpn, &[0; 4], &lid, &[0, 3, 0, 0, 0, 50], &at.gid.0];
    let Ok(claim) = Address::from_bytes(&garble(claim.concat(), input)) else { return };
    assert_eq!(claim.to_string().parse(), Ok(claim));
    if victim.endpoint.connect(victim.peer, &claim).is_err() {
        return;
    }
    let bytes = victim.address.to_bytes();
    let (qpn, lid) = (Qpn::new(number(&bytes[4..8]) as u32), Lid(number(&bytes[12..14]) as u16));
    let remote = QpAddress { qpn, lid, gid: Gid(bytes[20..].try_into().unwrap()), mtu: at.mtu };
    let rq_psn = Psn::new(number(&bytes[8..12]) as u32);
    // Frames before the PSN that it claimed would pass for duplicates, and rightly never arrive.
    let sq_psn = Psn::new(number(&claim.to_bytes()[8..12]) as u32);
    let options = ConnectOptions::default().rq_psn(rq_psn).sq_psn(sq_psn);
    peer.qp.connect_with(&remote, &options).unwrap();
    attack(peer, &mut victim, input);
}
