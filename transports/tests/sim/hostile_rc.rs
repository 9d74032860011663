//! Peers that break the `rc` protocol. Their bytes are written out from the documented format.

use verbsim_transports::Error;
use verbsim_transports::rc::{ConnId, Endpoint, Event};
use verbsim_verbs::{
    CmAddr, CmChannel, CmEventKind, CmId, CompletionQueue, ConnParam, Context, PortSpace,
    ProtectionDomain, QpInit, QpType, QueuePair, RemoteAddr, SendRequest, WcStatus,
};

use crate::bench::*;
use crate::rc::{End, connect, listening, messages, request, small};

/// Takes messages of up to 4,096 bytes, grants 4 credits, and carries no message.
const HELLO: [u8; 12] = [0, 0, b'C', 1, 0, 0, 0x10, 0, 0, 4, 0, 0];

pub const DATA: u32 = 1 << 24;
pub const UPDATE: u32 = 2 << 24;
pub const FINISH: u32 = 3 << 24;
pub const READY: u32 = 4 << 24;
pub const CLEAR: u32 = 5 << 24;
pub const REFUSE: u32 = 6 << 24;
pub const WRITTEN: u32 = 7 << 24;
const UNPAID_FINISH: u32 = 8 << 24;
const NUDGE: u32 = 9 << 24;
const ACK: u32 = 1 << 16;

/// A bare queue pair that sends whatever it is told to.
pub struct Rogue {
    pub pd: ProtectionDomain,
    pub cq: CompletionQueue,
    pub qp: QueuePair,
}

impl Rogue {
    pub fn new(context: &Context, id: Option<&CmId>) -> Self {
        let (pd, cq) = (context.alloc_pd().unwrap(), context.create_cq(128).unwrap());
        let init = QpInit::new(QpType::Rc, &cq);
        let qp = id.map_or_else(|| pd.create_qp(init), |id| id.create_qp(&pd, init)).unwrap();
        Self { pd, cq, qp }
    }

    pub fn post_receives(&self) {
        for buffer in self.pd.alloc_buffers(16, 4096).unwrap() {
            self.qp.post_recv(buffer, 0).unwrap();
        }
    }

    pub fn send(&self, header: u32, body: &[u8]) {
        let body = self.pd.buffer_from(body).unwrap();
        self.qp.post_send(SendRequest::send_with_imm(body, header)).unwrap();
    }

    pub fn write(&self, header: u32, len: usize, to: RemoteAddr) {
        let body = self.pd.alloc_buffer(len).unwrap();
        self.qp.post_send(SendRequest::write_with_imm(body, to, header)).unwrap();
    }
}

fn dial(context: &Context, to: CmAddr, hello: &[u8], retries: u8) -> (CmChannel, Rogue) {
    let cm = context.create_cm_channel().unwrap();
    let id = cm.create_id(PortSpace::Tcp).unwrap();
    id.resolve_addr(to, ms(100)).and(cm.expect(CmEventKind::AddrResolved)).unwrap();
    id.resolve_route(ms(100)).and(cm.expect(CmEventKind::RouteResolved)).unwrap();
    let rogue = Rogue::new(context, Some(&id));
    id.connect(&ConnParam { rnr_retry_count: retries, ..ConnParam::default() }, hello).unwrap();
    (cm, rogue)
}

fn admit(context: &Context, server: &mut End, at: CmAddr, retries: u8) -> (Rogue, ConnId) {
    let (cm, rogue) = dial(context, at, &HELLO, retries);
    let conn = request(&mut watch(Endpoint::new(context, &small())), server);
    server.accept(conn).unwrap();
    cm.expect(CmEventKind::Established).unwrap();
    run(&mut [server], ms(1));
    assert_events!(server, [Event::Connected { .. }]);
    (rogue, conn)
}

fn changed(at: usize, bytes: &[u8]) -> Vec<u8> {
    [&HELLO[..at], bytes, &HELLO[at + bytes.len()..]].concat()
}

#[test]
fn a_malformed_request_is_rejected_unseen() {
    let (_sim, [a, b, _]) = start(fabric());
    let (mut server, address) = listening(&b, &small().max_message(20));
    for hello in [
        vec![],
        HELLO[..8].to_vec(),
        changed(3, &[2]),
        changed(10, &[0, 5]),
        changed(10, &[2, 0]),
        changed(10, &[1, 21]),
        changed(10, &[1, 255]),
    ] {
        let (cm, _rogue) = dial(&a, address, &hello, 7);
        run(&mut [&mut server], ms(1));
        assert_eq!(cm.wait_event().unwrap().kind, CmEventKind::Rejected, "{hello:?}");
        assert_events!(server, []);
    }
}

#[test]
fn a_malformed_reply_closes_the_connection() {
    let (_sim, [a, b, _]) = start(fabric());
    let cm = b.create_cm_channel().unwrap();
    let listener = cm.create_id(PortSpace::Tcp).unwrap();
    listener.bind((b.ip().unwrap(), 7)).and(listener.listen(0)).unwrap();
    let mut client = watch(Endpoint::new(&a, &small().max_message(20)));
    for hello in [vec![], changed(8, &[0, 0]), changed(10, &[1, 21]), changed(10, &[1, 185])] {
        client.connect((b.ip().unwrap(), 7)).unwrap();
        run(&mut [&mut client], ms(2));
        let id =
            std::iter::repeat_with(|| cm.wait_event().unwrap()).find_map(|n| n.request).unwrap();
        let _rogue = Rogue::new(&b, Some(&id));
        id.accept(&ConnParam::default(), &hello).unwrap();
        run(&mut [&mut client], ms(2));
        assert_events!(client, [Event::Closed { reason: Err(Error::Protocol(_)), .. }]);
    }
}

#[test]
fn a_bad_frame_closes_that_connection_alone() {
    let bare =
        |r: &Rogue| r.qp.post_send(SendRequest::send(r.pd.alloc_buffer(1).unwrap())).unwrap();
    type Misdeed = fn(&Rogue);
    let cases: [(&str, Misdeed); 16] = [
        ("without a header", bare),
        ("unknown kind", |r| r.send(0, b"x")),
        ("unknown kind", |r| r.send(DATA | 1 << 17, b"x")),
        ("more credits", |r| r.send(DATA | 1, b"x")),
        ("acknowledgement of no update", |r| r.send(DATA | ACK, b"x")),
        ("update that is empty", |r| r.send(UPDATE, b"")),
        ("without a credit", |r| (0..8).for_each(|_| r.send(DATA, b"x"))),
        ("wrong length", |r| r.send(FINISH, b"x")),
        ("wrong length", |r| r.send(READY, &[0; 23])),
        ("after its last", |r| [FINISH, DATA].into_iter().for_each(|kind| r.send(kind, b""))),
        ("after its last", |r| (0..2).for_each(|_| r.send(UNPAID_FINISH, b""))),
        ("wrong length", |r| r.send(UNPAID_FINISH, b"x")),
        ("wrong length", |r| r.send(NUDGE, b"x")),
        ("contradicts the operation", |r| r.write(DATA, 0, RemoteAddr::default())),
        ("rendezvous", |r| r.send(READY, &[0; 24])),
        ("LOC_LEN_ERR", |r| r.send(DATA, &[0; 4097])),
    ];
    let (sim, [a, b, c]) = start(fabric());
    let (mut server, address) = listening(&b, &small());
    let mut honest = watch(Endpoint::new(&c, &small()));
    let (out, _) = connect(&mut honest, &mut server, address);
    for (expected, attack) in cases {
        let (rogue, conn) = admit(&a, &mut server, address, 7);
        rogue.post_receives();
        attack(&rogue);
        a.sleep(ms(1)).unwrap();
        run(&mut [&mut server], ms(1));
        assert_events!(
            server,
            [.., Event::Closed { conn: closed, reason: Err(why), .. }]
                if *closed == conn && why.to_string().contains(expected),
        );
        honest.send(out, b"still here").unwrap();
        run(&mut [&mut server, &mut honest], ms(1));
        assert_eq!(messages(&mut server), [b"still here"]);
    }
    drop((server, honest));
    assert_eq!(sim.stats().live_objects, 0);
}

#[test]
fn credits_with_no_receives_behind_them_end_in_rnr_retry_exceeded() {
    let (_sim, [a, b, _]) = start(fabric());
    let (mut server, address) = listening(&b, &small());
    let (_rogue, conn) = admit(&a, &mut server, address, 1);
    server.send(conn, b"nowhere to go").unwrap();
    run(&mut [&mut server], ms(2000));
    let expected = Err(Error::Completion(WcStatus::RnrRetryExceeded));
    assert_events!(server, [Event::Closed { reason, .. }] if *reason == expected);
}
