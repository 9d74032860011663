//! Queue pairs: their making, state and end.

mod post;

use std::sync::Mutex;

use super::ledger::{Posted, Slot};
use super::lock;
use super::owned::{Object, Owned};
use crate::raw::{QpHandle, QpInfo, QpInitAttr};
use crate::{
    Buffer, CmId, CompletionQueue, Context, Gid, Lid, ProtectionDomain, QpAttr, QpCaps, QpState,
    QpType, Qpn, Result, SharedReceiveQueue,
};

/// What to create a [`QueuePair`] from.
///
/// ```
/// # use verbsim_verbs::*;
/// # fn example(pd: &ProtectionDomain, cq: &CompletionQueue) -> Result<()> {
/// let qp = pd.create_qp(QpInit::new(QpType::Rc, cq).depth(16, 64).max_inline(32))?;
/// # Ok(()) }
/// ```
#[doc(alias = "ibv_qp_init_attr")]
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct QpInit<'a> {
    qp_type: QpType,
    send_cq: &'a CompletionQueue,
    recv_cq: &'a CompletionQueue,
    srq: Option<&'a SharedReceiveQueue>,
    caps: QpCaps,
    block_self_multicast: bool,
}

impl<'a> QpInit<'a> {
    /// A queue pair of the [default size](QpCaps::default) whose work all completes on `cq`.
    pub fn new(qp_type: QpType, cq: &'a CompletionQueue) -> Self {
        let caps = QpCaps::default();
        Self { qp_type, send_cq: cq, recv_cq: cq, srq: None, caps, block_self_multicast: false }
    }

    verbsim_abi::setters! {
        self:
        /// Completes receives on a queue of their own.
        recv_cq(cq: &'a CompletionQueue) => self.recv_cq = cq;
        /// Takes receives from a shared queue.
        srq(srq: &'a SharedReceiveQueue) => self.srq = Some(srq);
        /// How many sends and receives may be outstanding.
        depth(send: u32, recv: u32)
            => (self.caps.max_send_wr, self.caps.max_recv_wr) = (send, recv);
        /// How many buffers a send and a receive may have.
        max_sge(send: u32, recv: u32)
            => (self.caps.max_send_sge, self.caps.max_recv_sge) = (send, recv);
        /// How many bytes an inline send may have.
        max_inline(bytes: u32) => self.caps.max_inline_data = bytes;
        /// Spares it the copies of its own multicast datagrams.
        #[doc(alias = "IBV_QP_CREATE_BLOCK_SELF_MCAST_LB")]
        block_self_multicast() => self.block_self_multicast = true;
    }
}

/// A send queue and a receive queue. Dropping it discards their work, and frees its buffers.
///
/// ```
/// # use verbsim_verbs::*;
/// # fn example(pd: &ProtectionDomain, cq: &CompletionQueue, peer: QpAddress) -> Result<()> {
/// let qp = pd.create_qp(QpInit::new(QpType::Rc, cq))?;
/// qp.connect(&peer)?; // and the peer connects to `qp.address()?`
/// let mut list = Vec::from_iter(pd.alloc_buffers(8, 64)?.into_iter().map(SendRequest::send));
/// qp.post_sends(&mut list)?;
/// # Ok(()) }
/// ```
#[doc(alias = "ibv_qp")]
#[derive(Debug)]
pub struct QueuePair(Owned<Qp>);

#[derive(Debug)]
struct Qp {
    info: QpInfo,
    qp_type: QpType,
    sends: WorkQueue,
    receives: WorkQueue,
    groups: Mutex<Vec<(Gid, Lid)>>,
    cm_id: Option<CmId>,
    _srq: Option<SharedReceiveQueue>,
    pd: ProtectionDomain,
}

#[derive(Debug)]
struct WorkQueue {
    cq: CompletionQueue,
    slot: Slot,
}

impl WorkQueue {
    fn open(cq: &CompletionQueue) -> Self {
        Self { cq: cq.clone(), slot: cq.state().ledger.open_queue() }
    }
}

fn into_buffers(requests: [Vec<Posted>; 2]) -> Vec<Buffer> {
    requests.into_iter().flatten().flat_map(|request| request.buffers).collect()
}

impl Qp {
    fn close(&self) -> Result<Vec<Buffer>> {
        // A queue pair cannot be destroyed while it is attached. If that cannot be undone,
        // `destroy_qp` says so.
        let device = self.context().device();
        if let Some(id) = &self.cm_id {
            id.leave_all_groups();
        }
        let groups = std::mem::take(&mut *lock(&self.groups));
        for (gid, lid) in groups {
            let _ = device.detach_mcast(self.info.handle, gid, lid);
        }
        device.destroy_qp(self.info.handle)?;
        let queues = [&self.sends, &self.receives];
        Ok(into_buffers(queues.map(|queue| queue.cq.state().ledger.close_queue(queue.slot))))
    }
}

impl Object for Qp {
    #[inline]
    fn context(&self) -> &Context {
        self.pd.context()
    }

    fn destroy(&self) -> Result<()> {
        self.close().map(drop)
    }
}

impl QueuePair {
    #[track_caller]
    pub(super) fn new(pd: &ProtectionDomain, init: QpInit<'_>, id: Option<CmId>) -> Result<Self> {
        let context = pd.context();
        context.check_owns(init.send_cq.context(), "create_qp", "send CQ")?;
        context.check_owns(init.recv_cq.context(), "create_qp", "receive CQ")?;
        if let Some(srq) = init.srq {
            context.check_owns(srq.context(), "create_qp", "SRQ")?;
            init.recv_cq.state().ledger.link(srq.ledger());
        }
        let attr = QpInitAttr {
            srq: init.srq.map(SharedReceiveQueue::handle),
            caps: init.caps,
            block_self_multicast: init.block_self_multicast,
            cm_id: id.as_ref().map(CmId::handle),
            ..QpInitAttr::new(init.qp_type, init.send_cq.handle(), init.recv_cq.handle())
        };
        Ok(Self(Owned::new(Qp {
            info: context.device().create_qp(pd.handle(), &attr)?,
            qp_type: init.qp_type,
            sends: WorkQueue::open(init.send_cq),
            receives: WorkQueue::open(init.recv_cq),
            groups: Mutex::default(),
            cm_id: id,
            _srq: init.srq.cloned(),
            pd: pd.clone(),
        })))
    }

    /// The context that it belongs to.
    #[inline]
    pub fn context(&self) -> &Context {
        self.0.context()
    }

    /// The name by which events refer to it.
    pub fn handle(&self) -> QpHandle {
        self.0.info.handle
    }

    /// Its number.
    pub fn qpn(&self) -> Qpn {
        self.0.info.qpn
    }

    /// Its transport service.
    pub fn qp_type(&self) -> QpType {
        self.0.qp_type
    }

    /// The sizes that the device granted.
    pub fn caps(&self) -> QpCaps {
        self.0.info.caps
    }

    /// Its attributes.
    #[doc(alias = "ibv_query_qp")]
    pub fn query(&self) -> Result<QpAttr> {
        self.context().device().query_qp(self.handle())
    }

    /// Its state.
    pub fn state(&self) -> Result<QpState> {
        Ok(self.query()?.state.unwrap_or(QpState::Error))
    }

    /// Changes its state and attributes. Moving to RESET frees the buffers of its work;
    /// [`reset`](Self::reset) returns them.
    #[doc(alias = "ibv_modify_qp")]
    #[track_caller]
    pub fn modify(&self, attr: &QpAttr) -> Result<()> {
        if attr.state == Some(QpState::Reset) {
            return self.discard_work(attr).map(drop);
        }
        self.context().device().modify_qp(self.handle(), attr)
    }

    /// Moves it to RESET, and gives the buffers of all work that was not yet polled.
    pub fn reset(&self) -> Result<Vec<Buffer>> {
        self.discard_work(&QpAttr::new().state(QpState::Reset))
    }

    fn discard_work(&self, reset: &QpAttr) -> Result<Vec<Buffer>> {
        let queues = [&self.0.sends, &self.0.receives];
        queues.iter().for_each(|queue| queue.cq.state().ledger.begin_reset(queue.slot));
        let result = self.context().device().modify_qp(self.handle(), reset);
        let work =
            queues.map(|queue| queue.cq.state().ledger.end_reset(queue.slot, result.is_ok()));
        result.map(|()| into_buffers(work))
    }

    /// Destroys it, and gives the buffers of all work that was not yet polled.
    #[doc(alias = "ibv_destroy_qp")]
    pub fn close(self) -> Result<Vec<Buffer>> {
        let buffers = self.0.close()?;
        self.0.disarm();
        Ok(buffers)
    }

    /// Makes the port deliver a group's datagrams to this UD queue pair. The fabric brings remote
    /// ones to the port only if it has [joined](CmId::join_multicast) the group too.
    #[doc(alias = "ibv_attach_mcast")]
    #[track_caller]
    pub fn attach_multicast(&self, group: Gid, lid: Lid) -> Result<()> {
        self.context().device().attach_mcast(self.handle(), group, lid)?;
        lock(&self.0.groups).push((group, lid));
        Ok(())
    }

    /// Undoes [`attach_multicast`](Self::attach_multicast).
    #[doc(alias = "ibv_detach_mcast")]
    pub fn detach_multicast(&self, group: Gid, lid: Lid) -> Result<()> {
        self.context().device().detach_mcast(self.handle(), group, lid)?;
        lock(&self.0.groups).retain(|attached| *attached != (group, lid));
        Ok(())
    }
}
