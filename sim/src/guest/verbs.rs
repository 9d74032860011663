//! The calls of unmodified programs that the `Device` trait has no place for, and those that are
//! safe for them: a guest's addresses are only ever given to its own `Memory`.

use verbsim_verbs::raw::*;
use verbsim_verbs::{Access, Element, Notify, Qpn, Result, SrqAttr};

use super::{Guest, Hold, Span};
use crate::Call;
use crate::host::Probe;
pub use crate::id::{DmHandle, XrcdHandle};
pub use crate::nic::{
    Abilities, DeviceMemory, FileId, QpExtras, Room, Unpolled, Watched, XrcQueue, XrcdName,
    srq_number,
};
use crate::nic::{Nic, Offer};
pub use crate::outbox::WorkQueue;
use crate::profile::Feature;

const PAGE: u64 = 4096;

/// Memory that a process [offers](Guest::offer), through any context.
#[derive(Debug)]
pub struct Offered(Offer);

impl Guest {
    /// Offers some of the process's memory to an adapter.
    pub fn offer(&self, span: Span, hold: Hold) -> Offered {
        Offered(Offer { process: self.0.caller.process, span, hold })
    }

    /// Registers memory, which requests will know by `iova`.
    pub fn reg_mr(
        &self,
        pd: PdHandle,
        memory: Offered,
        iova: u64,
        access: Access,
    ) -> Result<MrInfo> {
        let Offered(offer) = memory;
        self.0.control(Call::RegMr, |world, caller| {
            ensure!(
                iova % PAGE == offer.span.addr % PAGE,
                EINVAL,
                "reg_mr: the iova {iova:#x} and the memory differ in their offset within a page"
            );
            let info = world.verbs(caller).reg_mr(pd, offer, access)?;
            Ok(world.verbs(caller).set_iova(info.handle, iova))
        })
    }

    /// Changes a region. New memory is known by its own address.
    pub fn rereg_mr(
        &self,
        mr: MrHandle,
        memory: Option<Offered>,
        pd: Option<PdHandle>,
        access: Option<Access>,
    ) -> Result<MrInfo> {
        let iova = memory.as_ref().map(|it| it.0.span.addr);
        self.0.control(Call::ReregMr, |world, caller| {
            let info = world.verbs(caller).rereg_mr(mr, memory.map(|it| it.0), pd, access)?;
            Ok(world.verbs(caller).set_iova(mr, iova.unwrap_or(info.iova)))
        })
    }

    /// Faults in pages of on-demand regions. With `waits`, they are there when it returns.
    pub fn prefetch(&self, pd: PdHandle, sges: &[Sge], writes: bool, waits: bool) -> Result<()> {
        let ready_at = self.0.control(Call::AdviseMr, |world, caller| {
            world.verbs(caller).prefetch(pd, sges, writes, waits)
        })?;
        if waits { self.0.wait_for(&[], ready_at).map(drop) } else { Ok(()) }
    }

    /// Takes so many bytes of the adapter's own memory.
    pub fn alloc_dm(&self, len: u64) -> Result<DmHandle> {
        self.0.control(Call::AllocDm, |world, caller| world.verbs(caller).alloc_dm(len))
    }

    /// The hold of a region in that memory. It takes no time.
    pub fn hold_dm(&self, dm: DmHandle) -> Result<Hold> {
        self.world().verbs(self.0.caller).hold_dm(dm)
    }

    /// Gives that memory back.
    pub fn free_dm(&self, dm: DmHandle) -> Result<()> {
        self.0.destroy(Call::FreeDm, None, |world, caller| world.verbs(caller).free_dm(dm))
    }

    /// What the device has that its attributes do not show. It takes no time.
    pub fn abilities(&self) -> Abilities {
        Nic::abilities(&self.world().env.topology, self.0.caller.device)
    }

    /// Makes a completion queue as `ibv_create_cq_ex` does.
    pub fn create_cq_ex(
        &self,
        entries: u32,
        channel: Option<ChannelHandle>,
    ) -> Result<(CqHandle, u32)> {
        self.0.control(Call::CreateCq, |world, caller| {
            world.env.topology[caller.device]
                .config
                .model()
                .require(Feature::ExtendedCq, "create_cq_ex")?;
            world.verbs(caller).create_cq(entries, channel)
        })
    }

    /// Makes a queue pair as `ibv_create_qp_ex` does.
    pub fn create_qp(&self, pd: PdHandle, init: &QpInitAttr, extras: QpExtras) -> Result<QpInfo> {
        self.0.create_qp_with(pd, init, extras)
    }

    /// Makes a shared receive queue as `ibv_create_srq_ex` does.
    pub fn create_srq(
        &self,
        pd: PdHandle,
        max_wr: u32,
        max_sge: u32,
        xrc: Option<XrcQueue>,
    ) -> Result<(SrqHandle, SrqAttr)> {
        self.0.control(Call::CreateSrq, |world, caller| {
            world.verbs(caller).create_srq_ex(pd, max_wr, max_sge, xrc)
        })
    }

    /// Opens an XRC domain.
    pub fn open_xrcd(&self, name: XrcdName) -> Result<XrcdHandle> {
        self.0.control(Call::OpenXrcd, |world, caller| world.verbs(caller).open_xrcd(name))
    }

    /// Closes it.
    pub fn close_xrcd(&self, xrcd: XrcdHandle) -> Result<()> {
        self.0.destroy(Call::CloseXrcd, None, |world, caller| world.verbs(caller).close_xrcd(xrcd))
    }

    /// Shares the receiving queue pair of a domain that has this number.
    pub fn open_qp(&self, xrcd: XrcdHandle, qpn: Qpn) -> Result<QpInfo> {
        self.0.control(Call::OpenQp, |world, caller| world.verbs(caller).open_qp(xrcd, qpn))
    }

    /// The locked-memory limit that the process's host gives it, in bytes.
    pub fn host_memlock(&self) -> Option<u64> {
        let topology = &self.world().env.topology;
        topology[topology[self.0.caller.device].host].memlock
    }

    /// Gives the process another.
    pub fn set_memlock(&self, limit: Option<u64>) {
        self.world().nic.keys().locked(self.0.caller.process).inspect(|it| it.set_limit(limit));
    }

    /// Posts one send. The digest is of its memory, as that was at the post.
    #[inline]
    pub fn post_send(&self, qp: QpHandle, wr: SendWr<'_>, digest: Option<u64>) -> Result<()> {
        Ok(self
            .0
            .post(Call::PostSend, |world, caller| world.post_send(caller, qp, &[wr], &[digest]))?)
    }

    /// Posts one receive to a queue pair, with the same.
    #[inline]
    pub fn post_recv(&self, qp: QpHandle, wr: RecvWr<'_>, digest: Option<u64>) -> Result<()> {
        Ok(self.0.post(Call::PostRecv, |world, caller| {
            world.verbs(caller).post_recv(qp, &[wr], digest)
        })?)
    }

    /// Posts one receive to a shared queue.
    #[inline]
    pub fn post_srq_recv(&self, srq: SrqHandle, wr: RecvWr<'_>, digest: Option<u64>) -> Result<()> {
        Ok(self.0.post(Call::PostSrqRecv, |world, caller| {
            world.verbs(caller).post_srq_recv(srq, &[wr], digest)
        })?)
    }

    /// Starts to list the changes of an object that the process has just made.
    pub fn watch(&self, object: Watched) {
        self.world().nic.watch(self.0.caller.process, object);
    }

    /// Shows `each` the watched objects that may have changed since it last saw them. It must not
    /// call the simulator. It takes no time.
    #[inline]
    pub fn take_changes(&self, each: impl FnMut(Watched)) {
        self.world().nic.take_changes(self.0.caller.process, each);
    }

    /// Whether a queue pair's reset or end has taken entries out of a completion queue since this
    /// was last asked. It takes no time.
    #[inline]
    pub fn take_purge(&self, cq: CqHandle) -> bool {
        self.world().nic.take_purge(cq)
    }

    /// How full a queue is, unless it is gone. It takes no time.
    #[inline]
    pub fn room(&self, queue: WorkQueue) -> Option<Room> {
        self.world().nic.room(queue)
    }

    /// Shows `each` the entries of a completion queue, less the oldest `skip`, for as long as it
    /// asks for more. It takes no time.
    #[inline]
    pub fn unpolled(&self, cq: CqHandle, skip: usize, each: impl FnMut(Unpolled) -> bool) {
        self.world().nic.unpolled(cq, skip).all(each);
    }

    /// Arms a completion queue. It gives way only if a fault has it arm late.
    pub fn req_notify_cq(&self, cq: CqHandle, notify: Notify) -> Result<()> {
        self.0.await_arming()?;
        self.0.at_once(Call::ReqNotifyCq, |world, caller| {
            (world.req_notify_cq(caller, cq, notify), Some(Probe::Other))
        })
    }

    /// Counts acknowledgements of completion events, whether or not so many were fetched.
    pub fn ack_cq_events(&self, cq: CqHandle, count: u32) -> Result<()> {
        self.0.at_once(Call::AckCqEvents, |world, caller| {
            (world.verbs(caller).count_cq_acks(cq, count), Some(Probe::Other))
        })
    }

    /// The same for an asynchronous event.
    pub fn ack_async_event(&self, of: Element) -> Result<()> {
        self.0.light(Call::AckAsyncEvent, |world, caller| world.verbs(caller).count_async_ack(of))
    }

    /// Closes the context, and destroys what is left in it.
    pub fn close(&self) -> Result<()> {
        self.0.destroy(None, None, |world, caller| {
            world.close_context(caller);
            Ok(())
        })
    }
}
