//! What the tests share.

use std::fmt::Debug;
use std::process::Command;
use std::time::Duration;

use verbsim_verbs::*;

/// Long enough for anything that must happen, on an emulated machine under load.
pub const PATIENCE: Duration = Duration::from_secs(20);
/// How long to watch for something that must not happen.
pub const A_WHILE: Duration = Duration::from_millis(200);

pub fn open(name: &str) -> Context {
    ibverbs::Options::new().device(name).open().unwrap()
}

#[track_caller]
pub fn errno<T: Debug, E: Into<Error>>(result: Result<T, E>) -> Errno {
    result.map_err(Into::into).unwrap_err().errno()
}

#[track_caller]
pub fn shell(script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success(), "{script}");
}

/// A protection domain, and one completion queue with its channel.
pub struct End {
    pub context: Context,
    pub pd: ProtectionDomain,
    pub channel: CompletionChannel,
    pub cq: CompletionQueue,
}

impl End {
    pub fn new(device: &str) -> Self {
        let context = open(device);
        let channel = context.create_completion_channel().unwrap();
        let cq = channel.create_cq(256).unwrap();
        Self { pd: context.alloc_pd().unwrap(), context, channel, cq }
    }

    pub fn both() -> (Self, Self) {
        (Self::new("rxe0"), Self::new("rxe1"))
    }

    pub fn init(&self, qp_type: QpType) -> QpInit<'_> {
        QpInit::new(qp_type, &self.cq).max_sge(2, 2).max_inline(64)
    }

    pub fn qp(&self, qp_type: QpType) -> QueuePair {
        self.pd.create_qp(self.init(qp_type)).unwrap()
    }

    pub fn buffer(&self, bytes: &[u8]) -> Buffer {
        self.pd.buffer_from(bytes).unwrap()
    }

    #[track_caller]
    pub fn completion(&self) -> Completion {
        self.cq.wait_until(self.context.now() + PATIENCE).unwrap().expect("no completion came")
    }

    #[track_caller]
    pub fn success(&self) -> Completion {
        self.completion().ok().unwrap()
    }
}

pub fn connect(a: &QueuePair, b: &QueuePair) {
    a.connect(&b.address().unwrap()).unwrap();
    b.connect(&a.address().unwrap()).unwrap();
}

pub fn rc_pair(a: &End, b: &End) -> (QueuePair, QueuePair) {
    let pair = (a.qp(QpType::Rc), b.qp(QpType::Rc));
    connect(&pair.0, &pair.1);
    pair
}

pub fn becomes_ready(source: &dyn Waitable, within: Duration) -> bool {
    let context = source.context();
    context.wait(&[source], Some(context.now() + within)).unwrap().is_some()
}

#[track_caller]
pub fn expect(channel: &CmChannel, kind: CmEventKind) -> CmNotice {
    assert!(becomes_ready(channel, PATIENCE), "no {kind} came");
    let notice = channel.wait_event().unwrap();
    assert_eq!(notice.kind, kind, "{notice:?}");
    notice
}

/// An id on the channel's own device, with a route to `peer`.
pub fn routed_id(channel: &CmChannel, space: PortSpace, peer: impl Into<CmAddr>) -> CmId {
    let id = channel.create_id(space).unwrap();
    id.bind((channel.context().ip().unwrap(), 0)).unwrap();
    id.resolve_addr(peer, PATIENCE).unwrap();
    expect(channel, CmEventKind::AddrResolved);
    id.resolve_route(PATIENCE).unwrap();
    expect(channel, CmEventKind::RouteResolved);
    id
}

/// A member of a multicast group.
pub struct Member {
    pub id: CmId,
    pub qp: QueuePair,
    pub path: AddressHandle,
    pub group: UdParam,
}

impl Member {
    pub fn join(end: &End, group: &str) -> Self {
        let channel = end.context.create_cm_channel().unwrap();
        let id = channel.create_id(PortSpace::Udp).unwrap();
        id.bind((end.context.ip().unwrap(), 0)).unwrap();
        let qp = id.create_qp(&end.pd, end.init(QpType::Ud)).unwrap();
        id.join_multicast(group.parse().unwrap(), JoinMode::Full).unwrap();
        let joined = expect(&channel, CmEventKind::MulticastJoin);
        assert_eq!(joined.group, group.parse().ok());
        let group = joined.ud.unwrap();
        Self { id, qp, path: end.pd.create_ah(&group.ah_attr).unwrap(), group }
    }

    pub fn post(&self, request: SendRequest<'_>) {
        self.qp.post_send(request.to(&self.path, self.group.qpn, self.group.qkey)).unwrap();
    }
}
