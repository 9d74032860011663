//! The calls of unmodified programs that the `Device` trait has no place for, and those that are
//! safe for them: a guest's addresses are only ever given to its own `Memory`.
#![allow(unsafe_code)]

use std::ptr;

use verbsim_verbs::raw::*;
use verbsim_verbs::{Access, Result};

use super::{Guest, Span};
pub use crate::adapter::mirror::{Room, Unpolled, WorkQueue};
pub use crate::adapter::watch::Watched;

const PAGE: u64 = 4096;

fn pointer(span: Span) -> *mut u8 {
    ptr::without_provenance_mut(span.addr as usize)
}

impl Guest {
    /// Registers memory, which requests will know by `iova`.
    pub fn reg_mr(&self, pd: PdHandle, memory: Span, iova: u64, access: Access) -> Result<MrInfo> {
        ensure!(
            memory.addr == 0 || iova % PAGE == memory.addr % PAGE,
            EINVAL,
            "reg_mr: the iova {iova:#x} and the memory differ in their offset within a page"
        );
        // SAFETY: the address is never followed in this process.
        let info = unsafe { self.0.reg_mr(pd, pointer(memory), memory.len, access) }?;
        Ok(MrInfo { iova: self.0.runtime()?.world().set_iova(info.handle, iova), ..info })
    }

    /// Changes a region. New memory is known by its own address.
    pub fn rereg_mr(
        &self,
        mr: MrHandle,
        memory: Option<Span>,
        pd: Option<PdHandle>,
        access: Option<Access>,
    ) -> Result<MrInfo> {
        let change = MrChange { memory: memory.map(|span| (pointer(span), span.len)), pd, access };
        // SAFETY: the address is never followed in this process.
        let info = unsafe { self.0.rereg_mr(mr, change) }?;
        let iova = memory.map_or(info.iova, |span| span.addr);
        Ok(MrInfo { iova: self.0.runtime()?.world().set_iova(mr, iova), ..info })
    }

    /// Posts one send. The digest is of the memory that it sends, as that was at the post.
    #[inline]
    pub fn post_send(&self, qp: QpHandle, wr: SendWr<'_>, digest: Option<u64>) -> Result<()> {
        self.0.runtime()?.world().core.digests_at_post([digest]);
        self.note_post(Watched::Qp(qp))?;
        // SAFETY: the request names no memory of this process.
        Ok(unsafe { self.0.post_send(qp, &[wr]) }?)
    }

    /// Posts one receive to a queue pair.
    #[inline]
    pub fn post_recv(&self, qp: QpHandle, wr: RecvWr<'_>) -> Result<()> {
        self.note_post(Watched::Qp(qp))?;
        // SAFETY: the request names no memory of this process.
        Ok(unsafe { self.0.post_recv(qp, &[wr]) }?)
    }

    /// Posts one receive to a shared queue.
    #[inline]
    pub fn post_srq_recv(&self, srq: SrqHandle, wr: RecvWr<'_>) -> Result<()> {
        self.note_post(Watched::Srq(srq))?;
        // SAFETY: the request names no memory of this process.
        Ok(unsafe { self.0.post_srq_recv(srq, &[wr]) }?)
    }

    /// Posts are noted here, so that those of Rust programs pay nothing. A post never switches
    /// threads, so none can take the change before it is made.
    #[inline]
    fn note_post(&self, to: Watched) -> Result<()> {
        self.0.runtime()?.world().note_change(to);
        Ok(())
    }

    /// Starts to list the changes of an object that the process has just made.
    pub fn watch(&self, object: Watched) {
        self.0.shared.runtime().world().watch(self.0.caller.process, object);
    }

    /// Shows `each` the watched objects that may have changed since it last saw them. It must not
    /// call the simulator. It takes no time.
    #[inline]
    pub fn take_changes(&self, each: impl FnMut(Watched)) {
        self.0.shared.runtime().world().take_changes(self.0.caller.process, each);
    }

    /// Whether a queue pair's reset or end has taken entries out of a completion queue since this
    /// was last asked. It takes no time.
    #[inline]
    pub fn take_purge(&self, cq: CqHandle) -> bool {
        self.0.shared.runtime().world().take_purge(cq)
    }

    /// How full a queue is, unless it is gone. It takes no time.
    #[inline]
    pub fn room(&self, queue: WorkQueue) -> Option<Room> {
        self.0.shared.runtime().world().room(queue)
    }

    /// Shows `each` the entries of a completion queue, less the oldest `skip`, for as long as it
    /// asks for more. It takes no time.
    #[inline]
    pub fn unpolled(&self, cq: CqHandle, skip: usize, each: impl FnMut(Unpolled) -> bool) {
        self.0.shared.runtime().world().unpolled(cq, skip).all(each);
    }

    /// Closes the context.
    pub fn close(&self) -> Result<()> {
        self.0.destroy(None, None, |world, caller| {
            world.stop_context(caller);
            world.core.devices[caller.device].contexts.unclosed.retain(|(it, _)| *it != caller);
            Ok(())
        })
    }
}
