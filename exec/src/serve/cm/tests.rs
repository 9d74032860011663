//! A conversation, whole and with its bytes damaged.

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use verbsim_dropin::protocol::{Reader, Request};
use verbsim_sim::guest::{Machine, Memory, Span};
use verbsim_sim::{Sim, SimError};

use super::*;

/// The connection manager touches none.
struct NoMemory;

impl Memory for NoMemory {
    fn gather(&self, _: &[Span], _: &mut Vec<u8>) {}
    fn scatter(&self, _: &[Span], _: &[u8]) {}
}

/// Which request to damage, where, and with what. The last byte's place is that of the code.
type Damage = (usize, usize, u8);

struct Program {
    guest: Guest,
    damage: Vec<Damage>,
    requests: Cell<usize>,
    events: RefCell<Vec<u32>>,
}

impl Program {
    fn ask<R: Request>(&self, request: R) -> Option<R::Reply> {
        let (mut bytes, mut reply) = (Vec::new(), Vec::new());
        request.put(&mut bytes);
        bytes.push(R::CODE as u8);
        let (nth, len) = (self.requests.replace(self.requests.get() + 1), bytes.len());
        for (_, at, byte) in self.damage.iter().filter(|damage| damage.0 == nth) {
            bytes[at % len] = *byte;
        }
        let code = u16::from_be_bytes([FAMILY, bytes.pop()?]);
        serve(&self.guest, code, &bytes, &mut reply)?.ok()?;
        Reader(&reply).get()
    }

    /// Gives the id of the next event.
    fn event(&self, channel: u64) -> u64 {
        let device = self.guest.device();
        device.wait(&[], Some(device.now() + Duration::from_millis(1))).unwrap();
        let mut fetched = self.ask(GetEvent { channel, checked: None });
        if let Some(Fetched::Check(id)) = fetched {
            self.ask(SetQp { id, qp: None });
            fetched = self.ask(GetEvent { channel, checked: Some(id) });
        }
        let Some(Fetched::Event(Event { receipt, .. })) = fetched else { return 0 };
        self.events.borrow_mut().push(receipt.kind);
        self.ask(AckEvent { receipt });
        receipt.id
    }

    fn converse(&self) {
        let channel = self.ask(CreateChannel {}).unwrap_or(0);
        let [listener, id, member] = [c::RDMA_PS_TCP, c::RDMA_PS_TCP, c::RDMA_PS_UDP]
            .map(|space| self.ask(CreateId { channel, space }).unwrap_or(0));
        let addr = Address::Ip(SocketAddr::from(([127, 1, 0, 1], 7)));
        let param = |qpn| {
            let (responder_resources, initiator_depth) = (1, 1);
            Some(Param {
                responder_resources,
                initiator_depth,
                retry_count: 7,
                rnr_retry_count: 7,
                qpn,
                srq: false,
                flow_control: true,
            })
        };
        self.ask(BindAddr { id: listener, addr });
        self.ask(Listen { id: listener, backlog: 1 });
        self.ask(SetOption { id, option: IdOption::AckTimeout(14) });
        self.ask(ResolveAddr { id, src: None, dst: addr, timeout_ms: 1 });
        self.event(channel);
        self.ask(ResolveRoute { id, timeout_ms: 1 });
        self.event(channel);
        self.ask(Connect { id, param: param(20), ece: (1, 2), private_data: b"hello" });
        let request = self.event(channel);
        self.ask(InitQpAttr { id: request, state: c::IBV_QPS_RTS });
        self.ask(Accept { id: request, param: param(21), ece: (1, 3), private_data: b"welcome" });
        self.event(channel);
        self.ask(Establish { id });
        self.event(channel);
        self.ask(Notify { id: request, event: c::IBV_EVENT_COMM_EST });
        self.ask(Reject { id: request, for_ece: true, private_data: b"too late" });
        self.ask(MigrateId { id, channel });
        self.ask(FinishMigration { id });
        self.ask(Disconnect { id });
        self.ask(QpStateOf { id });
        self.ask(DestroyQpOf { id });
        self.event(channel);
        let group = IpAddr::from([239, 0, 0, 1]);
        self.ask(BindAddr { id: member, addr });
        self.ask(Join { id: member, group, flags: 0 });
        self.event(channel);
        self.ask(Leave { id: member, group });
        for id in [request, listener, id, member] {
            self.ask(DestroyId { id });
        }
        self.ask(DestroyChannel { channel });
    }
}

/// How the run ended, and the kinds of the events that the program got.
fn run(damage: Vec<Damage>) -> (Result<(), SimError>, Vec<u32>) {
    let mut sim = Sim::builder().host("a").build().unwrap();
    let guest = Machine::of(&sim).start("a", "program", Box::new(NoMemory)).unwrap();
    let program = Rc::new(Program { guest, damage, requests: 0.into(), events: vec![].into() });
    let running = Rc::clone(&program);
    program.guest.spawn(move || running.converse()).unwrap();
    (sim.run().map(drop), program.events.take())
}

#[test]
fn a_whole_conversation_gives_the_events_of_a_connection_and_a_join() {
    let (ending, events) = run(Vec::new());
    ending.unwrap();
    let expected = [
        c::RDMA_CM_EVENT_ADDR_RESOLVED,
        c::RDMA_CM_EVENT_ROUTE_RESOLVED,
        c::RDMA_CM_EVENT_CONNECT_REQUEST,
        c::RDMA_CM_EVENT_CONNECT_RESPONSE,
        c::RDMA_CM_EVENT_ESTABLISHED,
        c::RDMA_CM_EVENT_DISCONNECTED,
        c::RDMA_CM_EVENT_MULTICAST_JOIN,
    ];
    assert_eq!(events, expected);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 1000, ..Config::default() })]

    #[test]
    fn damaged_requests_never_panic(
        damage in prop::collection::vec(
            (0..47usize, any::<usize>(), prop_oneof![0..24u8, any::<u8>()]),
            1..4,
        ),
    ) {
        // A program may well hang, or break a rule.
        let (ending, _) = run(damage);
        prop_assert!(!matches!(ending, Err(SimError::Panicked(_))), "{ending:?}");
    }
}
