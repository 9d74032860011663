//! One end on the raw layer, where every mistake can be made.

use verbsim_sim::{Sim, SimBuilder};
use verbsim_verbs::raw::*;
use verbsim_verbs::*;

use crate::fixture::{QKEY, ms};

pub const MEMORY: usize = 1 << 14;
pub const SEND: SendOp = SendOp::Send { imm: None };

pub struct Node {
    pub ctx: Context,
    pub pd: PdHandle,
    pub channel: ChannelHandle,
    pub cq: CqHandle,
    pub qp: QpInfo,
    pub mr: MrInfo,
    qp_type: QpType,
    memory: *mut u8,
}

/// What connecting sets, for a test to spoil.
pub struct Plan {
    pub init: QpAttr,
    pub rtr: QpAttr,
    pub rts: QpAttr,
}

impl Node {
    /// It has 8 slots in each queue, and is in RESET.
    pub fn new(ctx: Context, qp_type: QpType, cq_size: u32) -> Self {
        // SAFETY: its objects are apart from those of any safe handle.
        let device = unsafe { ctx.raw() };
        let (pd, channel) = (device.alloc_pd().unwrap(), device.create_channel().unwrap());
        let (cq, _) = device.create_cq(cq_size, Some(channel)).unwrap();
        let mut init = QpInitAttr::new(qp_type, cq, cq);
        (init.caps.max_send_wr, init.caps.max_recv_wr, init.caps.max_recv_sge) = (8, 8, 2);
        let qp = device.create_qp(pd, &init).unwrap();
        let memory = Vec::leak(vec![0_u64; MEMORY / 8]).as_mut_ptr().cast();
        // SAFETY: the memory is never freed, and no reference covers it.
        let mr = unsafe { device.reg_mr(pd, memory, MEMORY, Access::LOCAL_WRITE | Access::REMOTE) };
        Self { pd, channel, cq, qp, mr: mr.unwrap(), qp_type, memory, ctx }
    }

    pub fn device(&self) -> &dyn Device {
        // SAFETY: its objects are apart from those of any safe handle.
        unsafe { self.ctx.raw() }
    }

    /// Registers its memory once more.
    pub fn register(&self, pd: PdHandle, access: Access) -> MrInfo {
        // SAFETY: the memory is never freed, and no reference covers it.
        unsafe { self.device().reg_mr(pd, self.memory, MEMORY, access) }.unwrap()
    }

    pub fn poke(&self, offset: usize) {
        assert!(offset < MEMORY);
        // SAFETY: the byte is its own, and the simulator's DMA happens on this thread.
        unsafe { *self.memory.add(offset) += 1 }
    }

    pub fn path_to(&self, peer: &Self) -> AhAttr {
        let lid = peer.ctx.query_port(1).unwrap().lid;
        let gid = peer.ctx.gid().unwrap();
        self.ctx.path_to(&QpAddress { lid, gid, ..Default::default() }).unwrap()
    }

    pub fn plan(&self, peer: &Self) -> Plan {
        let to = |state| QpAttr::new().state(state);
        let init = to(QpState::Init).port(1).pkey_index(0);
        let (mut rtr, mut rts) = (to(QpState::Rtr), to(QpState::Rts).sq_psn(Psn::new(100)));
        if self.qp_type == QpType::Ud {
            return Plan { init: init.qkey(QKEY), rtr, rts };
        }
        rtr = rtr.av(self.path_to(peer)).path_mtu(Mtu::Mtu1024);
        rtr = rtr.dest_qpn(peer.qp.qpn).rq_psn(Psn::new(100));
        if self.qp_type == QpType::Rc {
            rtr = rtr.max_dest_rd_atomic(4).min_rnr_timer(RnrTimer(1));
            rts = rts.timeout(AckTimeout(4)).retry_count(7).rnr_retry(7).max_rd_atomic(4);
        }
        Plan { init: init.access(Access::REMOTE), rtr, rts }
    }

    #[track_caller]
    pub fn modify(&self, attr: QpAttr) -> Result<()> {
        self.device().modify_qp(self.qp.handle, &attr)
    }

    pub fn follow(&self, plan: Plan) -> Result<()> {
        [plan.init, plan.rtr, plan.rts].into_iter().try_for_each(|attr| self.modify(attr))
    }

    pub fn sge(&self, offset: u64, len: u32) -> Sge {
        Sge { addr: self.mr.iova + offset, len, lkey: self.mr.lkey }
    }

    pub fn remote(&self) -> RemoteAddr {
        RemoteAddr { addr: self.mr.iova, rkey: self.mr.rkey }
    }

    #[track_caller]
    pub fn try_post(&self, op: SendOp, sge: Sge, flags: SendFlags, dest: Option<UdDest>) -> bool {
        let sges = [sge];
        let wr = SendWr { wr_id: 0, op, data: SendData::Sges(&sges), flags, dest };
        // SAFETY: the simulator's DMA happens on this thread, so nothing races with it.
        unsafe { self.device().post_send(self.qp.handle, &[wr]) }.is_ok()
    }

    #[track_caller]
    pub fn post(&self, op: SendOp, sge: Sge) {
        assert!(self.try_post(op, sge, SendFlags::SIGNALED, None));
    }

    #[track_caller]
    pub fn send_to(&self, path: &AhAttr, qpn: Qpn, qkey: QKey, len: u32) {
        let dest = UdDest { ah: self.device().create_ah(self.pd, path).unwrap(), qpn, qkey };
        assert!(self.try_post(SEND, self.sge(0, len), SendFlags::SIGNALED, Some(dest)));
    }

    #[track_caller]
    pub fn receive(&self, sges: &[Sge]) -> bool {
        // SAFETY: as for `try_post`.
        unsafe { self.device().post_recv(self.qp.handle, &[RecvWr { wr_id: 0, sges }]) }.is_ok()
    }

    /// What has completed after 2 ms, which outlasts all retries.
    pub fn statuses(&self) -> Vec<WcStatus> {
        self.ctx.sleep(ms(2)).unwrap();
        self.poll()
    }

    /// Waits for what will never come, as a program does that has ignored a refusal.
    pub fn hang(&self) {
        assert!(self.device().wait(&[], None).is_err());
    }

    pub fn poll(&self) -> Vec<WcStatus> {
        let mut wc = [WorkCompletion::default()];
        let next = || (self.device().poll_cq(self.cq, &mut wc).unwrap() > 0).then(|| wc[0].status);
        std::iter::from_fn(next).collect()
    }
}

/// Hosts `a` and `b`, each with a queue pair in RESET.
pub fn apart(builder: SimBuilder, qp_type: QpType) -> (Sim, Node, Node) {
    let sim = builder.build().unwrap();
    let [a, b] = ["a", "b"].map(|host| sim.context(host).unwrap());
    (sim, Node::new(a, qp_type, 16), Node::new(b, qp_type, 16))
}

pub fn connect(a: &Node, b: &Node) {
    a.follow(a.plan(b)).unwrap();
    b.follow(b.plan(a)).unwrap();
}

pub fn joined(builder: SimBuilder, qp_type: QpType) -> (Sim, Node, Node) {
    let (sim, a, b) = apart(builder, qp_type);
    connect(&a, &b);
    (sim, a, b)
}

pub fn rc() -> (Sim, Node, Node) {
    joined(Sim::builder(), QpType::Rc)
}

pub fn write_to(remote: RemoteAddr) -> SendOp {
    SendOp::Write { remote, imm: None }
}
