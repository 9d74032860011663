//! Two ends that one function drives, and a tap on the wire.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use verbsim_sim::{Decision, Event, Fate, Fault, PacketKey, Sim, SimBuilder};
use verbsim_verbs::*;

pub const QKEY: QKey = QKey(0x1111);
pub const LINK_LAYERS: [LinkLayer; 2] = [LinkLayer::InfiniBand, LinkLayer::Roce];

pub const fn us(micros: u64) -> Duration {
    Duration::from_micros(micros)
}

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub struct End {
    pub ctx: Context,
    pub pd: ProtectionDomain,
    pub cq: CompletionQueue,
    pub qp: QueuePair,
}

impl End {
    pub fn new(ctx: Context, qp_type: QpType) -> Self {
        let (pd, cq) = (ctx.alloc_pd().unwrap(), ctx.create_cq(4096).unwrap());
        let init = QpInit::new(qp_type, &cq).depth(2048, 2048).max_sge(3, 3).max_inline(64);
        Self { qp: pd.create_qp(init).unwrap(), ctx, pd, cq }
    }

    pub fn buffer(&self, bytes: &[u8]) -> Buffer {
        self.pd.buffer_from(bytes).unwrap()
    }

    pub fn post(&self, request: SendRequest<'_>) {
        self.qp.post_send(request).unwrap();
    }

    pub fn send(&self, bytes: &[u8]) {
        self.post(SendRequest::send(self.buffer(bytes)));
    }

    pub fn expect_messages(&self, count: usize, len: usize) {
        for (tag, buffer) in (0..).zip(self.pd.alloc_buffers(count, len).unwrap()) {
            self.qp.post_recv(buffer, tag).unwrap();
        }
    }

    pub fn next(&self) -> Completion {
        self.cq.wait().unwrap()
    }

    /// All that completes within this time.
    pub fn drain(&self, time: Duration) -> Vec<Completion> {
        self.ctx.sleep(time).unwrap();
        std::iter::from_fn(|| self.cq.poll_one().unwrap()).collect()
    }
}

/// Hosts `a` and `b`, each with a queue pair in RTS. Connected ones use the same options.
pub fn pair(builder: SimBuilder, qp_type: QpType, options: ConnectOptions) -> (Sim, End, End) {
    let sim = builder.build().unwrap();
    let [a, b] = ["a", "b"].map(|host| End::new(sim.context(host).unwrap(), qp_type));
    for (end, peer) in [(&a, &b), (&b, &a)] {
        match qp_type {
            QpType::Ud => end.qp.activate(QKEY).unwrap(),
            _ => end.qp.connect_with(&peer.qp.address().unwrap(), &options).unwrap(),
        }
    }
    (sim, a, b)
}

pub fn rc_pair(builder: SimBuilder) -> (Sim, End, End) {
    pair(builder, QpType::Rc, ConnectOptions::default())
}

/// Sends `count` datagrams that hold their numbers from `a` to `b`, back to back.
pub fn send_numbers(a: &End, b: &End, count: usize) {
    let peer = b.qp.address().unwrap();
    let path = a.pd.create_ah(&a.ctx.path_to(&peer).unwrap()).unwrap();
    b.expect_messages(2048, GRH_LEN + 8);
    for number in 0..count as u64 {
        let bytes = number.to_le_bytes();
        a.post(SendRequest::send(Payload::Inline(&bytes)).to(&path, peer.qpn, QKEY));
    }
}

pub fn number_in(datagram: &Completion) -> u64 {
    u64::from_le_bytes(datagram.bytes()[GRH_LEN..].try_into().unwrap())
}

/// Bytes that differ with `salt` and along their length.
pub fn pattern(salt: usize, len: usize) -> Vec<u8> {
    (0..len).map(|i| (i * 31 + i / 251 + salt * 101 + 1) as u8).collect()
}

/// Picks the packets of one kind, or of one class.
pub fn lose(packets: &str, nth: impl IntoIterator<Item = u64>) -> Fault {
    Fault::loss(1.0).packets(packets.parse().unwrap()).nth(nth)
}

#[derive(Debug, Clone)]
pub struct Seen {
    pub at: Instant,
    pub kind: String,
    pub bytes: Vec<u8>,
}

impl Seen {
    /// A big-endian field of an InfiniBand packet with no GRH, by its offset from the BTH.
    pub fn field(&self, offset: usize, len: usize) -> u64 {
        self.bytes[8 + offset..][..len].iter().fold(0, |value, byte| value << 8 | u64::from(*byte))
    }

    pub fn slid(&self) -> u16 {
        u16::from_be_bytes([self.bytes[6], self.bytes[7]])
    }

    pub fn psn(&self) -> u64 {
        self.field(9, 3)
    }
}

#[derive(Clone, Default)]
pub struct Tap {
    pub packets: Rc<RefCell<Vec<Seen>>>,
    pub fates: Rc<RefCell<Vec<(PacketKey, Fate)>>>,
    /// Each with its fault, and whether it was taken.
    pub offers: Rc<RefCell<Vec<(String, Decision, bool)>>>,
    pub discards: Rc<RefCell<Vec<String>>>,
}

impl Tap {
    pub fn on(&self, builder: SimBuilder) -> SimBuilder {
        let tap = self.clone();
        builder.observer(move |at, event: &Event<'_>| match event {
            Event::Transmitted(packet) => {
                let mut bytes = Vec::new();
                packet.encode(&mut bytes);
                tap.packets.borrow_mut().push(Seen { at, kind: packet.kind().to_string(), bytes });
            }
            Event::Decided { key, fate, .. } => tap.fates.borrow_mut().push((*key, *fate)),
            Event::Offered { fault, decision, taken, .. } => {
                tap.offers.borrow_mut().push(((*fault).into(), (*decision).clone(), *taken));
            }
            Event::Discarded { reason, .. } => tap.discards.borrow_mut().push((*reason).into()),
            _ => {}
        })
    }

    /// Packets that shared a key would share a fate, and a retry could never get through.
    pub fn assert_keys_distinct(&self) {
        let mut seen = std::collections::BTreeSet::new();
        for (key, _) in self.fates.borrow().iter() {
            assert!(seen.insert(*key), "two packets have {key:?}");
        }
    }

    pub fn taken_by(&self, fault: &str) -> Vec<Decision> {
        let offers = self.offers.borrow();
        let taken = offers.iter().filter(|(id, _, taken)| id == fault && *taken);
        taken.map(|(_, decision, _)| decision.clone()).collect()
    }

    pub fn kinds(&self) -> Vec<String> {
        self.packets.borrow().iter().map(|seen| seen.kind.clone()).collect()
    }

    pub fn of_kind(&self, prefix: &str) -> Vec<Seen> {
        self.packets.borrow().iter().filter(|seen| seen.kind.starts_with(prefix)).cloned().collect()
    }
}

/// The same cases every time. `PROPTEST_CASES` asks for more.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// A fabric whose every link loses, duplicates, reorders, delays and corrupts.
#[derive(Debug, Clone)]
pub struct Weather {
    pub seed: u64,
    pub link_layer: LinkLayer,
    pub mtu: Mtu,
    pub rates: [f64; 5],
    pub first_psn: Psn,
}

impl Weather {
    pub fn builder(&self) -> SimBuilder {
        let [loss, duplicate, reorder, delay, corrupt] = self.rates;
        Sim::builder()
            .seed(self.seed)
            .link_layer(self.link_layer)
            .mtu(self.mtu)
            .fault(Fault::loss(loss))
            .fault(Fault::duplicate(duplicate))
            .fault(Fault::reorder(reorder, us(10)))
            .fault(Fault::delay(delay, us(2), us(5)))
            .fault(Fault::corrupt(corrupt / 2.0))
    }

    pub fn options(&self) -> ConnectOptions {
        let (sq_psn, rq_psn) = (self.first_psn, self.first_psn);
        ConnectOptions::default().sq_psn(sq_psn).rq_psn(rq_psn).timeout(AckTimeout(8))
    }
}

/// Each fault is off in a third of the cases. Half start just short of the PSN's wrap.
pub fn weather(worst_rate: f64) -> impl Strategy<Value = Weather> {
    let rate = move || prop_oneof![1 => Just(0.0), 2 => 0.0..worst_rate];
    let psn = prop_oneof![0..=0xFF_FFFF_u32, 0xFF_FFC0..=0xFF_FFFF_u32].prop_map(Psn::new);
    let (link_layer, mtu) = (prop::sample::select(&LINK_LAYERS), prop::sample::select(&Mtu::ALL));
    (any::<u64>(), link_layer, mtu, [rate(), rate(), rate(), rate(), rate()], psn).prop_map(
        |(seed, link_layer, mtu, rates, first_psn)| Weather {
            seed,
            link_layer,
            mtu,
            rates,
            first_psn,
        },
    )
}

/// Sizes at and around the edges of packets, and between them.
pub fn size() -> impl Strategy<Value = usize> {
    let edge =
        (0..5_u32, 1..4_usize, 0..3_usize).prop_map(|(mtu, n, by)| (256 << mtu) * n + by - 1);
    prop_oneof![0..70_usize, edge, 0..12_000_usize]
}
