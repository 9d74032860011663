//! The coordinator's reading of a thread's log, which a program can overwrite with anything.
//!
//! An honest program connects to itself, and then its requests come again, damaged. The adapter
//! touches only memory that was offered for registration, news is well formed and fits its room,
//! another process's objects are unharmed, and the process's end releases all of its own.

use std::cell::RefCell;
use std::mem::take;
use std::net::SocketAddr;
use std::ops::Range;
use std::rc::Rc;
use std::sync::mpsc;
use std::time::Duration;

use verbsim_abi as c;
use verbsim_dropin::protocol::mailbox::Entry;
use verbsim_dropin::protocol::system::{Source, What};
use verbsim_dropin::protocol::verbs::*;
use verbsim_dropin::protocol::{Put, Reader, Request, cm, system};
use verbsim_exec::fuzzing::SimulatedProcess;
use verbsim_sim::guest::{Machine, Memory, Span};
use verbsim_sim::{Sim, SimBuilder, SimError};
use verbsim_verbs::{QpInit, QpState, QpType};

use crate::input::Input;
use crate::puppet::arguments::PAGES as BUFFER;

const MOST_LOGS: usize = 60;

/// Takes the bytes as a fabric, and then as logs.
pub fn run(bytes: &[u8]) {
    let mut input = Input::new(bytes);
    let (fabric, rest) = (fabric(&mut input), input.rest().to_vec());
    after_connecting(fabric, move |program| program.misbehave(&mut Input::new(&rest)));
}

/// A slow link and an early end keep the largest message short.
pub(crate) fn fabric(input: &mut Input<'_>) -> SimBuilder {
    input.fabric().bandwidth(100_000_000).timeout(Duration::from_millis(30))
}

/// The logs by which the first process on such a fabric connects to itself, and what it may then ask.
pub(crate) fn rehearse(fabric: SimBuilder) -> (Vec<Vec<u8>>, Repertoire) {
    let (sender, result) = mpsc::channel();
    let sim = fabric.build().unwrap();
    act(sim, move |it| sender.send((take(&mut it.logs), take(&mut it.repertoire))).unwrap());
    result.try_recv().unwrap()
}

fn after_connecting(fabric: SimBuilder, then: impl FnOnce(&mut Program) + 'static) {
    let sim = fabric.build().unwrap();
    let neighbour = sim.context("a").unwrap();
    let (pd, cq) = (neighbour.alloc_pd().unwrap(), neighbour.create_cq(1).unwrap());
    let qp = pd.create_qp(QpInit::new(QpType::Rc, &cq)).unwrap();
    let before = sim.stats().live_objects;
    let sim = act(sim, then);
    assert_eq!(sim.stats().live_objects, before);
    assert_eq!(qp.state(), Ok(QpState::Reset));
}

fn act(mut sim: Sim, then: impl FnOnce(&mut Program) + 'static) -> Sim {
    let (machine, offered) = (Machine::of(&sim), Offered::default());
    let process = Rc::new(SimulatedProcess::start(&sim, "a", Box::new(offered.clone())).unwrap());
    let (logs, repertoire) = Default::default();
    let mut program = Program { process: Rc::clone(&process), machine, offered, logs, repertoire };
    let body = move || {
        program.converse();
        then(&mut program);
        program.process.guest().end(true);
    };
    process.guest().spawn(body).unwrap();
    match sim.run_until(|| false) {
        // A program may wait for ever, as for an acknowledgement that it never gives.
        Ok(()) | Err(SimError::Deadlock(_) | SimError::Timeout(_)) => process.guest().end(false),
        Err(error) => panic!("{error}"),
    }
    sim
}

/// The memory that the program has asked to register. It reads as zeros.
#[derive(Clone, Default)]
struct Offered(Rc<RefCell<Vec<Range<u128>>>>);

impl Offered {
    fn note(&self, log: &[u8]) {
        let mut entries = Reader(log);
        while let Some(Entry { code, body, .. }) = entries.get() {
            let memory = match code {
                RegMr::CODE => Reader(body).get().map(|it: RegMr| (it.addr, it.length)),
                ReregMr::CODE => Reader(body).get().and_then(|it: ReregMr| it.memory),
                _ => None,
            };
            self.0.borrow_mut().extend(memory.map(|(addr, len)| range(&Span { addr, len })));
        }
    }

    /// Gives their length.
    fn check(&self, spans: &[Span]) -> usize {
        for span in spans.iter().map(range) {
            let covers =
                |region: &Range<u128>| region.start <= span.start && span.end <= region.end;
            assert!(self.0.borrow().iter().any(covers), "{span:x?} was never registered");
        }
        spans.iter().map(|span| span.len).sum()
    }
}

fn range(span: &Span) -> Range<u128> {
    span.addr.into()..u128::from(span.addr) + span.len as u128
}

impl Memory for Offered {
    fn gather(&self, spans: &[Span], into: &mut Vec<u8>) {
        into.resize(into.len() + self.check(spans), 0);
    }

    fn scatter(&self, spans: &[Span], bytes: &[u8]) {
        assert_eq!(self.check(spans), bytes.len());
    }
}

struct Program {
    process: Rc<SimulatedProcess>,
    machine: Machine,
    offered: Offered,
    /// Those of its honest requests.
    logs: Vec<Vec<u8>>,
    repertoire: Repertoire,
}

/// What damaged requests are made from.
#[derive(Default)]
pub(crate) struct Repertoire {
    /// The honest requests' codes and bodies.
    made: Vec<(u16, Vec<u8>)>,
    /// The first eight bytes of replies, which are mostly handles.
    words: Vec<[u8; 8]>,
    /// The handles of what can be waited for.
    pub waitable: Vec<What>,
}

impl Program {
    /// Hands a log over, and gives the reply if its last request succeeded.
    fn hand_off(&mut self, log: &[u8], room: usize) -> Option<Vec<u8>> {
        let (mut reply, mut news) = (Vec::new(), Vec::new());
        self.offered.note(log);
        let outcome = self.process.replay(log, &mut reply)?;
        self.process.news(&mut news, room);
        assert!(news.len() <= room, "{} bytes of news, and room for {room}", news.len());
        let mut items = Reader(&news);
        while !items.0.is_empty() {
            items.get::<News>().expect("an item of news");
        }
        let words = &mut self.repertoire.words;
        words.extend(reply.first_chunk().filter(|word| !words.contains(word)));
        outcome.ok().map(|()| reply)
    }

    fn now(&self) -> u64 {
        self.machine.now().as_nanos()
    }

    /// Keeps a request for later.
    fn learn<R: Request>(&mut self, request: R) {
        self.repertoire.learn(request);
    }

    #[track_caller]
    fn ask<R: Request>(&mut self, request: R) -> R::Reply {
        self.learn(request);
        let ((code, body), mut log) = (self.repertoire.made.last().unwrap(), Vec::new());
        // Each step of a connection takes some time.
        let lead = if R::CODE == cm::GetEvent::CODE { 1_000_000 } else { 0 };
        Entry { code: system::Yield::CODE, at: self.now() + lead, body: &[] }.put(&mut log);
        Entry { code: *code, at: 0, body }.put(&mut log);
        self.logs.push(log.clone());
        Reader(&self.hand_off(&log, 4096).expect("an honest request")).get().unwrap()
    }

    fn event(&mut self, channel: u64) -> u64 {
        let mut checked = None;
        let receipt = loop {
            match self.ask(cm::GetEvent { channel, checked }) {
                cm::Fetched::Check(id) => checked = Some(id),
                cm::Fetched::Event(event) => break event.receipt,
                _ => panic!("there is no event"),
            }
        };
        self.ask(cm::AckEvent { receipt });
        receipt.id
    }

    fn converse(&mut self) {
        let context = self.ask(OpenDevice { name: "verbsim0" }).context;
        let id = |handle| Id { context, handle };
        let (pd, events) = (id(self.ask(AllocPd { context })), self.ask(CreateChannel { context }));
        let cq = id(self
            .ask(CreateCq {
                context,
                entries: 16,
                channel: Some(events),
                vector: 0,
                is_extended: false,
            })
            .0);
        let mr = self.ask(RegMr {
            pd,
            addr: BUFFER,
            length: 4096,
            iova: BUFFER,
            access: 0x1F,
            source: Origin::Process,
        });
        let (mw, rkey, _) = self.ask(AllocMw { pd, mw_type: 2 });
        let srq = self.ask(CreateSrq { pd, max_wr: 4, max_sge: 1, xrc: None }).0;
        let create_qp = |cm_id, srq| CreateQp {
            pd,
            qp_type: c::IBV_QPT_RC,
            send_cq: cq.handle,
            recv_cq: cq.handle,
            srq,
            cap: c::ibv_qp_cap {
                max_send_wr: 8,
                max_recv_wr: 8,
                max_send_sge: 2,
                max_recv_sge: 2,
                max_inline_data: 64,
            },
            signal_all: true,
            block_self_multicast: false,
            cm_id: Some(cm_id),
            send_ops_flags: None,
            xrcd: None,
        };

        let channel = self.ask(cm::CreateChannel {});
        let sources =
            [Source::Channel(events), Source::CmChannel(channel), Source::AsyncEvents(context)];
        self.repertoire.waitable =
            [&sources.map(What::Events)[..], &[What::Cq(cq.handle)]].concat();
        let [listener, client] =
            [c::RDMA_PS_TCP; 2].map(|space| self.ask(cm::CreateId { channel, space }));
        let addr = cm::Address::Ip(SocketAddr::from(([127, 1, 0, 1], 7)));
        self.ask(cm::BindAddr { id: listener, addr });
        self.ask(cm::Listen { id: listener, backlog: 1 });
        self.ask(cm::ResolveAddr { id: client, src: None, dst: addr, timeout_ms: 10 });
        self.event(channel);
        self.ask(cm::ResolveRoute { id: client, timeout_ms: 10 });
        self.event(channel);
        let qp = id(self.ask(create_qp(client, None)).0);
        self.ask(cm::Connect { id: client, param: None, ece: (0, 0), private_data: b"hello" });
        let server = self.event(channel);
        self.ask(create_qp(server, Some(srq)));
        self.ask(cm::Accept { id: server, param: None, ece: (0, 0), private_data: &[] });
        self.event(channel);

        let (attr, mut sge) = (self.ask(QueryQp { qp }), Vec::new());
        (BUFFER, 8u32, mr.lkey).put(&mut sge);
        let window = Bind { mw, mr: mr.handle, addr: BUFFER, length: 64, access: 0xE };
        for opcode in 0..10 {
            let (bind, data) = ((opcode == c::IBV_WR_BIND_MW).then_some(window), &sge[..]);
            let (rkey, imm_data) = (if bind.is_some() { rkey + 1 } else { mr.rkey }, rkey + 1);
            let work = Work { opcode, remote_addr: BUFFER, rkey, imm_data, ..Work::default() };
            self.learn(PostSend { qp, work, bind, data, digest: Some(0), followers: 0 });
        }
        for queue in [Queue::Shared(srq), Queue::Receive(qp.handle)] {
            self.learn(PostRecv { context, queue, wr_id: 1, sges: &sge, digest: None });
        }
        self.learn(Polled { cq, count: 1 });
        self.learn(PollCq { cq, most: 4 });
        self.learn(ModifyQp { qp, attr, mask: c::IBV_QP_STATE });
        self.learn(CreateAh { pd, attr: attr.ah_attr });
        self.learn(ReregMr {
            mr: id(mr.handle),
            memory: Some((BUFFER, 64)),
            pd: None,
            access: Some(1),
        });
        self.learn(cm::Join { id: listener, group: [239, 1, 1, 1].into(), flags: 0 });
    }

    fn misbehave(&mut self, input: &mut Input<'_>) {
        for _ in 0..MOST_LOGS {
            if input.is_empty() {
                break;
            }
            let mut log = Vec::new();
            for _ in 0..input.pick(&[1, 1, 2, 4]) {
                let (code, body) = self.repertoire.request(input);
                let at = self.now() + input.pick(&[0, 25, 20_000]);
                Entry { code, at: input.nearly(at), body: &body }.put(&mut log);
            }
            if input.rarely() {
                self.repertoire.damage(&mut log, input);
            }
            self.hand_off(&log, input.pick(&[4096, 400, 0]));
        }
    }
}

impl Repertoire {
    pub fn learn<R: Request>(&mut self, request: R) {
        let mut body = Vec::new();
        request.put(&mut body);
        self.made.push((R::CODE, body));
    }

    /// An honest request's body, perhaps damaged, or under another's code.
    pub fn request(&self, input: &mut Input<'_>) -> (u16, Vec<u8>) {
        let (mut code, mut body) = self.made[input.below(self.made.len())].clone();
        if input.below(4) == 3 {
            code = code & 0xFF00 | input.below(64) as u16;
            body.extend([0; 32]);
        }
        (0..input.pick(&[0, 1, 1, 2, 4])).for_each(|_| self.damage(&mut body, input));
        (code, body)
    }

    fn damage(&self, bytes: &mut Vec<u8>, input: &mut Input<'_>) {
        let (choice, at) = (input.below(5), input.below(bytes.len() + 1));
        let (at, patch) = match choice {
            0 => (at, vec![input.byte()]),
            1 => (at / 8 * 8, input.pick(&self.words).into()),
            2 => (at, input.number(&[0, 1, 1 << 31, (1 << 31) - 1, u32::MAX]).to_ne_bytes().into()),
            3 => (at, input.pick(&[u64::MAX, u64::MAX - 7, 1 << 63, 1 << 46]).to_ne_bytes().into()),
            _ => return bytes.truncate(at),
        };
        bytes.splice(at..bytes.len().min(at + patch.len()), patch);
    }
}
