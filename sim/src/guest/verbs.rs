//! The calls of unmodified programs that the `Device` trait has no place for, and those that are
//! safe for them: a guest's addresses are only ever given to its own `Memory`.

use verbsim_verbs::raw::*;
use verbsim_verbs::{Access, Result};

use super::{Guest, Span};
use crate::Call;
pub use crate::nic::{Room, Unpolled, Watched};
pub use crate::outbox::WorkQueue;

const PAGE: u64 = 4096;

impl Guest {
    /// Registers memory, which requests will know by `iova`.
    pub fn reg_mr(&self, pd: PdHandle, memory: Span, iova: u64, access: Access) -> Result<MrInfo> {
        ensure!(
            memory.addr == 0 || iova % PAGE == memory.addr % PAGE,
            EINVAL,
            "reg_mr: the iova {iova:#x} and the memory differ in their offset within a page"
        );
        self.0.control(Call::RegMr, |world, caller| {
            let info = world.verbs(caller).reg_mr(pd, memory, access)?;
            Ok(world.verbs(caller).set_iova(info.handle, iova))
        })
    }

    /// Changes a region. New memory is known by its own address.
    pub fn rereg_mr(
        &self,
        mr: MrHandle,
        memory: Option<Span>,
        pd: Option<PdHandle>,
        access: Option<Access>,
    ) -> Result<MrInfo> {
        self.0.control(Call::ReregMr, |world, caller| {
            let info = world.verbs(caller).rereg_mr(mr, memory, pd, access)?;
            Ok(world.verbs(caller).set_iova(mr, memory.map_or(info.iova, |span| span.addr)))
        })
    }

    /// Posts one send. The digest is of the memory that it sends, as that was at the post.
    #[inline]
    pub fn post_send(&self, qp: QpHandle, wr: SendWr<'_>, digest: Option<u64>) -> Result<()> {
        Ok(self
            .0
            .post(Call::PostSend, |world, caller| world.post_send(caller, qp, &[wr], &[digest]))?)
    }

    /// Posts one receive to a queue pair.
    #[inline]
    pub fn post_recv(&self, qp: QpHandle, wr: RecvWr<'_>) -> Result<()> {
        Ok(self.0.post(Call::PostRecv, |world, caller| world.verbs(caller).post_recv(qp, &[wr]))?)
    }

    /// Posts one receive to a shared queue.
    #[inline]
    pub fn post_srq_recv(&self, srq: SrqHandle, wr: RecvWr<'_>) -> Result<()> {
        Ok(self.0.post(Call::PostSrqRecv, |world, caller| {
            world.verbs(caller).post_srq_recv(srq, &[wr])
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

    /// Closes the context.
    pub fn close(&self) -> Result<()> {
        self.0.destroy(None, None, |world, caller| {
            world.verbs(caller).stop();
            Ok(())
        })
    }
}
