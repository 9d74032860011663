//! Requests straight to the serving side, with no process behind them.

use std::collections::BTreeMap;
use std::mem::take;

use verbsim_abi as c;
use verbsim_dropin::protocol::verbs::*;
use verbsim_dropin::protocol::{Put, Reader, Request};
use verbsim_sim::Sim;
use verbsim_sim::guest::verbs::Watched;
use verbsim_sim::guest::{Machine, Memory, Span};
use verbsim_verbs::QpAttrMask;
use verbsim_verbs::raw::{CqHandle, QpHandle, SrqHandle};

use super::*;

struct Zeros;

impl Memory for Zeros {
    fn gather(&self, spans: &[Span], into: &mut Vec<u8>) {
        into.resize(into.len() + spans.iter().map(|span| span.len).sum::<usize>(), 0);
    }

    fn scatter(&self, _: &[Span], _: &[u8]) {}
}

/// A process, and every request that it has made.
struct Session {
    process: Guest,
    state: State,
    made: Vec<(u16, Vec<u8>)>,
    _sim: Sim,
}

/// An RC queue pair of `DEPTH` slots each way that is connected to itself.
struct Loop {
    pd: Id,
    cq: Id,
    qp: Id,
    mr: Registered,
}

const DEPTH: u32 = 4;
const BUFFER: u64 = 0x7000_0000;

impl Session {
    fn new() -> Self {
        let sim = Sim::builder().host("host").build().unwrap();
        let process = Machine::of(&sim).start("host", "program", Box::new(Zeros)).unwrap();
        Self { process, state: State::default(), made: Vec::new(), _sim: sim }
    }

    fn try_ask<R: Request>(&mut self, request: R) -> Result<R::Reply> {
        let (mut body, mut reply) = (Vec::new(), Vec::new());
        request.put(&mut body);
        let served =
            self.state.serve(&self.process, R::CODE, &body, &mut reply).expect("it is well formed");
        self.made.push((R::CODE, body));
        served.map(|()| Reader(&reply).get().unwrap())
    }

    #[track_caller]
    fn ask<R: Request>(&mut self, request: R) -> R::Reply {
        self.try_ask(request).unwrap()
    }

    fn connect(&mut self) -> Loop {
        let context = self.ask(OpenDevice { name: "verbsim0" }).context;
        let id = |handle| Id { context, handle };
        let pd = id(self.ask(AllocPd { context }));
        let cq = id(self
            .ask(CreateCq { context, entries: 16, channel: None, vector: 0, is_extended: false })
            .0);
        let mr = self.ask(RegMr {
            pd,
            addr: BUFFER,
            length: 4096,
            iova: BUFFER,
            access: 0x1F,
            source: Origin::Process,
        });
        let (max_send_wr, max_recv_wr, max_inline_data) = (DEPTH, DEPTH, 64);
        let cap = c::ibv_qp_cap {
            max_send_wr,
            max_recv_wr,
            max_send_sge: 2,
            max_recv_sge: 2,
            max_inline_data,
        };
        let (qp, dest_qp_num, ..) = self.ask(CreateQp {
            pd,
            qp_type: c::IBV_QPT_RC,
            send_cq: cq.handle,
            recv_cq: cq.handle,
            srq: None,
            cap,
            signal_all: true,
            block_self_multicast: false,
            cm_id: None,
            send_ops_flags: None,
            xrcd: None,
        });
        let dlid = self.ask(QueryPort { context, port: 1 }).lid;
        let attr = c::ibv_qp_attr {
            ah_attr: c::ibv_ah_attr { dlid, port_num: 1, ..Default::default() },
            dest_qp_num,
            path_mtu: c::IBV_MTU_1024,
            port_num: 1,
            qp_access_flags: 0xE,
            max_rd_atomic: 1,
            max_dest_rd_atomic: 1,
            ..Default::default()
        };
        let masks = [
            "PKEY_INDEX | PORT | ACCESS_FLAGS",
            "AV | PATH_MTU | DEST_QPN | RQ_PSN | MAX_DEST_RD_ATOMIC | MIN_RNR_TIMER",
            "SQ_PSN | TIMEOUT | RETRY_CNT | RNR_RETRY | MAX_QP_RD_ATOMIC",
        ];
        for (qp_state, names) in (c::IBV_QPS_INIT..).zip(masks) {
            let bits = names.split(" | ").map(|name| QpAttrMask::from_name(name).unwrap().bits());
            let mask = c::IBV_QP_STATE + bits.sum::<u32>();
            self.ask(ModifyQp { qp: id(qp), attr: c::ibv_qp_attr { qp_state, ..attr }, mask });
        }
        self.ask(CreateAh { pd, attr: attr.ah_attr });
        Loop { pd, cq, qp: id(qp), mr }
    }

    fn post(&mut self, on: &Loop, opcode: u32, bind: Option<Bind>, followers: u32) -> Result<()> {
        let work = Work { opcode, remote_addr: BUFFER, rkey: on.mr.rkey, ..Work::default() };
        self.try_ask(PostSend { qp: on.qp, work, bind, data: &on.sge(), digest: None, followers })
    }

    /// Makes a call that is slow enough for all posted work to complete.
    fn settle(&mut self, on: &Loop) {
        self.ask(ResizeCq { cq: on.cq, entries: 16 });
    }

    /// How many completions the news has, and whether it voids the copy of a queue.
    fn news(&mut self, limit: usize) -> (usize, bool) {
        let mut bytes = Vec::new();
        self.state.mirror.borrow_mut().news(&self.process, &mut bytes, limit);
        let mut reader = Reader(&bytes);
        let news: Vec<News> = std::iter::from_fn(|| reader.get()).collect();
        let completions = news.iter().filter(|news| matches!(news, News::Completed(_)));
        (
            completions.count(),
            news.iter().any(|news| matches!(news, News::Forget(_) | News::Withhold(_))),
        )
    }

    /// The objects that the next news would look at.
    fn changes(&self) -> Vec<Watched> {
        let mut changes = Vec::new();
        self.process.take_changes(|object| changes.push(object));
        changes
    }

    /// Makes a request of nearly every kind.
    fn use_everything(&mut self) {
        let on = self.connect();
        let (Loop { pd, cq, qp, .. }, context) = (&on, on.pd.context);
        let (pd, cq, qp, mr) = (*pd, *cq, *qp, Id { context, handle: on.mr.handle });
        let srq =
            Id { context, handle: self.ask(CreateSrq { xrc: None, pd, max_wr: 4, max_sge: 1 }).0 };
        for queue in [Queue::Receive(qp.handle), Queue::Shared(srq.handle)] {
            self.ask(PostRecv { context, queue, wr_id: 0, sges: &on.sge(), digest: None });
        }
        let mw = Id { context, handle: self.ask(AllocMw { pd, mw_type: c::IBV_MW_TYPE_2 }).0 };
        let bind = Bind { mw: mw.handle, mr: mr.handle, addr: BUFFER, length: 8, access: 0xE };
        for opcode in [c::IBV_WR_SEND, c::IBV_WR_ATOMIC_FETCH_AND_ADD, c::IBV_WR_BIND_MW] {
            self.post(&on, opcode, Some(bind), 1).unwrap();
        }
        self.ask(ReqNotifyCq { cq, solicited_only: false });
        self.settle(&on);
        self.ask(Polled { cq, count: 1 });
        assert_eq!(self.ask(PollCq { cq, most: 8 }).0, 3);
        let channel = Id { context, handle: self.ask(CreateChannel { context }) };
        self.ask(GetCqEvent { channel });
        self.ask(AckCqEvents { cq, count: 0 });
        self.ask(GetAsyncEvent { context });
        self.ask(AckAsyncEvent { context, element: Element::Port(1) });
        self.ask(QueryGid { context, port: 1, index: 0 });
        self.ask(QueryPkey { context, port: 1, index: 0 });
        self.ask(ModifySrq { srq, max_wr: Some(2), limit: Some(1) });
        self.try_ask(AttachMcast { qp, gid: [0xFF; 16], lid: 0xC000 }).unwrap_err();
        self.ask(QueryQp { qp });
        self.ask(DeallocMw { mw });
        self.ask(ReregMr { mr, memory: Some((BUFFER, 8)), pd: Some(pd.handle), access: Some(1) });
        self.ask(DestroyQp { qp });
        self.ask(DestroySrq { srq });
        self.ask(DestroyCq { cq });
        self.ask(DeregMr { mr });
        self.ask(CloseDevice { context });
    }
}

impl Loop {
    fn sge(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        (BUFFER, 8u32, self.mr.lkey).put(&mut bytes);
        bytes
    }
}

#[test]
fn no_damage_to_a_sessions_requests_makes_it_panic() {
    let mut original = Session::new();
    original.use_everything();
    let requests = take(&mut original.made);
    let (mut state, mut outcomes) = (1u64, [0; 3]);
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % bound
    };
    for _ in 0..1500 {
        let mut session = Session::new();
        for (code, body) in &requests {
            let (mut code, mut body) = (*code, body.clone());
            let (at, byte) = (below(body.len()), [0, 1, 0x80, 0xFF, below(256) as u8][below(5)]);
            match below(100) {
                0 => code = code & 0xFF00 | below(64) as u16,
                1 => body.truncate(at),
                2..5 => body[at..].iter_mut().take(8).for_each(|it| *it = byte),
                5..10 => body[at] = byte,
                _ => {}
            }
            let served = session.state.serve(&session.process, code, &body, &mut Vec::new());
            outcomes[served.map_or(0, |result| 1 + usize::from(result.is_ok()))] += 1;
            session.news(usize::MAX);
        }
    }
    assert!(outcomes.iter().all(|count| *count > 100), "malformed, refused, done: {outcomes:?}");
}

#[test]
fn each_completion_is_news_once_until_the_copy_is_void() {
    let mut session = Session::new();
    let (on, other) = (session.connect(), session.connect());
    (0..3).for_each(|_| session.post(&on, c::IBV_WR_RDMA_WRITE, None, 0).unwrap());
    assert_eq!(session.news(usize::MAX), (0, false));
    session.settle(&on);
    assert_eq!([1, usize::MAX, usize::MAX].map(|limit| session.news(limit).0), [1, 2, 0]);
    session.ask(Polled { cq: on.cq, count: 1 });
    session.ask(DestroyQp { qp: other.qp });
    assert_eq!(session.news(usize::MAX), (0, false));
    session.ask(PollCq { cq: on.cq, most: 1 });
    assert_eq!(session.news(usize::MAX), (1, true));
    session.ask(DestroyQp { qp: on.qp });
    assert_eq!(session.news(usize::MAX), (0, true));
}

#[test]
fn news_looks_only_at_the_queues_that_changed() {
    let mut session = Session::new();
    let on = [(); 20].map(|()| session.connect());
    session.news(usize::MAX);
    assert_eq!(session.changes(), []);
    (0..3).for_each(|_| session.post(&on[7], c::IBV_WR_RDMA_WRITE, None, 0).unwrap());
    session.settle(&on[7]);
    let (cq, qp) = (CqHandle(on[7].cq.handle), QpHandle(on[7].qp.handle));
    assert_eq!(session.changes(), [Watched::Cq(cq), Watched::Qp(qp)]);
}

/// Each queue's room, as the news has had it.
#[derive(Default)]
struct Told(BTreeMap<WorkQueue, (bool, u32, u32)>);

impl Told {
    /// Takes in the news an item at a time, and compares the result with the simulator's state.
    #[track_caller]
    fn check(&mut self, session: &Session) {
        let mut bytes = Vec::new();
        let mut more = true;
        while more {
            let limit = bytes.len() + 1;
            more = session.state.mirror.borrow_mut().news(&session.process, &mut bytes, limit);
        }
        let mut reader = Reader(&bytes);
        while let Some(news) = reader.get() {
            let News::Room((queue, room)) = news else { continue };
            let queue = match queue {
                Queue::Send(qp) => WorkQueue::Send(QpHandle(qp)),
                Queue::Receive(qp) => WorkQueue::Receive(QpHandle(qp)),
                Queue::Shared(srq) => WorkQueue::Shared(SrqHandle(srq)),
            };
            self.0.insert(queue, (room.open, room.slots, room.used));
        }
        for (queue, told) in &self.0 {
            let room = session.process.room(*queue).map(|it| (it.open, it.slots, it.used));
            assert!(room.is_none_or(|room| room == *told), "{queue:?}: {room:?}, not {told:?}");
        }
    }
}

#[test]
fn every_change_of_room_is_news() {
    let mut original = Session::new();
    original.use_everything();
    // A bad key fails a queue pair with no call on it.
    let mut on = original.connect();
    on.mr.rkey ^= 1;
    original.post(&on, c::IBV_WR_RDMA_WRITE, None, 0).unwrap();
    original.settle(&on);
    assert!(!original.process.room(WorkQueue::Send(QpHandle(on.qp.handle))).unwrap().open);
    original.ask(CloseDevice { context: on.qp.context });

    let (session, mut told) = (Session::new(), Told::default());
    for (code, body) in &original.made {
        session.state.serve(&session.process, *code, body, &mut Vec::new());
        told.check(&session);
    }
    assert_eq!(told.0.len(), 5);
}

#[test]
fn a_batch_that_does_not_fit_is_refused_whole() {
    let mut session = Session::new();
    let on = session.connect();
    let refusal = session.post(&on, c::IBV_WR_RDMA_WRITE, None, DEPTH).unwrap_err();
    assert_eq!(refusal.errno(), Errno::ENOMEM);
    for followers in (0..DEPTH).rev() {
        session.post(&on, c::IBV_WR_RDMA_WRITE, None, followers).unwrap();
    }
}

#[test]
fn a_region_has_the_address_that_its_program_gave() {
    let mut session = Session::new();
    let pd = session.connect().pd;
    let mut register = |iova, access| {
        let region = session.try_ask(RegMr {
            source: Origin::Process,
            pd,
            addr: BUFFER + 8,
            length: 8,
            iova,
            access,
        });
        region.map(|region| region.iova).map_err(|error| error.errno())
    };
    assert_eq!(register(0x5008, 0), Ok(0x5008));
    assert_eq!(register(BUFFER + 8, c::IBV_ACCESS_ZERO_BASED), Ok(0));
    assert_eq!(register(0x5000, 0), Err(Errno::EINVAL));
}
