//! Peers that break the `rendezvous` protocol. Their bytes are written out from the documented
//! format.

use verbsim_sim::Sim;
use verbsim_transports::rendezvous::{Address, Event, PeerId};
use verbsim_verbs::{
    ConnectOptions, Gid, Lid, Psn, QpAddress, Qpn, RKey, RemoteAddr, SendRequest, WcStatus,
};

use crate::bench::*;
use crate::hostile_rc::{CLEAR, DATA, FINISH, READY, REFUSE, Rogue, WRITTEN};
use crate::rendezvous::{End, end, messages, small};

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

fn terms(id: u64, len: u32) -> Vec<u8> {
    [&id.to_be_bytes()[..], &len.to_be_bytes(), &[0; 12]].concat()
}

struct Duel {
    rogue: Rogue,
    victim: End,
    peer: PeerId,
    sim: Sim,
}

impl Duel {
    /// The rogue claims 2 transfers, 8 credits and an eager limit of 50.
    fn new() -> Self {
        let (sim, [a, b, _]) = start(fabric());
        let (rogue, mut victim) = (Rogue::new(&a, None), end(&b, &small().room(10_000)));
        let own = rogue.qp.address().unwrap();
        let (qpn, lid) = (own.qpn.get().to_be_bytes(), own.lid.0.to_be_bytes());
        let claim = [&[b'V', 1, 5, 2][..], &qpn, &[0; 4], &lid, &[0, 8, 0, 0, 0, 50], &own.gid.0];
        let (peer, address) = victim.open().unwrap();
        victim.connect(peer, &Address::from_bytes(&claim.concat()).unwrap()).unwrap();

        let bytes = address.to_bytes();
        let (qpn, lid) =
            (Qpn::new(number(&bytes[4..8]) as u32), Lid(number(&bytes[12..14]) as u16));
        let remote =
            QpAddress { qpn, lid, gid: Gid(bytes[20..].try_into().unwrap()), mtu: own.mtu };
        let rq_psn = Psn::new(number(&bytes[8..12]) as u32);
        rogue.qp.connect_with(&remote, &ConnectOptions::default().rq_psn(rq_psn)).unwrap();
        rogue.post_receives();
        Self { rogue, victim, peer, sim }
    }

    fn run(&mut self) {
        run(&mut [&mut self.victim], ms(1));
    }

    /// Offers `len` bytes, and gives the kind of the answer and its target.
    fn offer(&mut self, len: u32) -> (u32, RemoteAddr) {
        self.rogue.send(READY, &terms(0, len));
        self.run();
        let answer = std::iter::repeat_with(|| self.rogue.cq.wait().unwrap()).find(|c| c.is_recv());
        let answer = answer.unwrap();
        let (rkey, addr) = (number(&answer.bytes()[12..16]), number(&answer.bytes()[16..]));
        (answer.wc.imm().unwrap() & 0xFF << 24, RemoteAddr { addr, rkey: RKey(rkey as u32) })
    }

    /// Makes the victim offer 1,000 bytes as its message 0, and answers.
    fn answer(&mut self, kind: u32, terms: &[u8]) {
        self.victim.send(self.peer, &[0; 1000]).unwrap();
        self.run();
        self.rogue.send(kind, terms);
    }

    fn write_instead(&mut self, len: usize) {
        let (_, target) = self.offer(1000);
        self.rogue.write(WRITTEN, len, target);
    }
}

#[test]
fn a_bad_frame_closes_the_connection_and_delivers_nothing() {
    type Misdeed = fn(&mut Duel);
    let cases: [(&str, Misdeed); 14] = [
        ("wrong length", |d| d.rogue.send(READY, &[0; 23])),
        ("wrong length", |d| d.rogue.send(CLEAR, &[0; 25])),
        ("eager message above the limit", |d| d.rogue.send(DATA, &[0; 51])),
        ("more than one WRITE can carry", |d| d.rogue.send(READY, &terms(0, u32::MAX))),
        ("more transfers at once", |d| (0..3).for_each(|id| d.rogue.send(READY, &terms(id, 99)))),
        ("matches no offer", |d| d.rogue.send(CLEAR, &terms(0, 1000))),
        ("matches no offer", |d| d.answer(REFUSE, &terms(1, 1000))),
        ("matches no offer", |d| d.answer(CLEAR, &terms(0, 2000))),
        ("REM_ACCESS_ERR", |d| d.answer(CLEAR, &terms(0, 1000))),
        ("was not cleared", |d| d.rogue.write(WRITTEN, 0, RemoteAddr::default())),
        ("contradicts the operation", |d| d.rogue.send(WRITTEN, b"")),
        ("another length", |d| d.write_instead(999)),
        ("ACCESS_ERR", |d| d.write_instead(100_000)),
        ("middle of a transfer", |d| {
            d.offer(1000);
            d.rogue.send(FINISH, b"");
        }),
    ];
    for (expected, attack) in cases {
        let mut duel = Duel::new();
        attack(&mut duel);
        duel.run();
        assert_events!(duel.victim, [Event::Closed { reason: Err(why), .. }] if why.to_string().contains(expected));
        drop((duel.rogue, duel.victim));
        assert_eq!(duel.sim.stats().live_objects, 0);
    }
}

#[test]
fn a_huge_offer_is_refused_with_nothing_allocated() {
    let mut duel = Duel::new();
    assert_eq!(duel.offer(1 << 31), (REFUSE, RemoteAddr::default()));
    assert_eq!(duel.offer(10_000).0, CLEAR);
}

#[test]
fn the_key_of_a_delivered_message_is_void() {
    let mut duel = Duel::new();
    let (_, target) = duel.offer(1000);
    duel.rogue.write(WRITTEN, 1000, target);
    duel.run();
    let scribble = duel.rogue.pd.buffer_from(&[9; 1000]).unwrap();
    duel.rogue.qp.post_send(SendRequest::write(scribble, target).tag(1)).unwrap();
    let done = std::iter::repeat_with(|| duel.rogue.cq.wait().unwrap()).find(|done| done.tag == 1);
    assert_eq!(done.unwrap().status(), WcStatus::RemoteAccessError);
    duel.run();
    assert_eq!(messages(&mut duel.victim), [(vec![0; 1000], false)]);
    assert_events!(duel.victim, [Event::Closed { reason: Err(why), .. }] if why.to_string().contains("QP_ACCESS_ERR"));
}
