//! Shared receive queues.

use verbsim_verbs::raw::{PdHandle, PostError, RecvWr, SrqHandle};
use verbsim_verbs::{AsyncEventKind, Element, Result, SrqAttr};

use super::device::{Resource, check_limit};
use super::post_each;
use super::receive::{RecvQueue, RecvWqe};
use super::ring::Ring;
use super::watch::Watch;
use crate::check::RequestNotes;
use crate::host::Caller;
use crate::world::Core;

pub(crate) struct Srq {
    pub pd: PdHandle,
    pub queue: RecvQueue,
    limit: u32,
    pub users: u32,
    pub unacked_events: u32,
    pub(super) watch: Watch,
}

impl Srq {
    fn attr(&self) -> SrqAttr {
        SrqAttr { max_wr: self.queue.max_wr, max_sge: self.queue.max_sge, limit: self.limit }
    }
}

impl Core {
    fn check_srq_size(&self, caller: Caller, max_wr: u32, call: &str) -> Result<()> {
        ensure!(max_wr > 0, EINVAL, "{call}: max_wr is 0");
        check_limit(call, "max_wr", max_wr, self.limits(caller).max_srq_wr)
    }

    pub fn create_srq(
        &mut self,
        caller: Caller,
        pd: PdHandle,
        max_wr: u32,
        max_sge: u32,
    ) -> Result<(SrqHandle, SrqAttr)> {
        self.check_srq_size(caller, max_wr, "create_srq")?;
        check_limit("create_srq", "max_sge", max_sge, self.limits(caller).max_srq_sge)?;
        self.claim(caller, Resource::Srq, Some(pd), "create_srq")?;
        let srq = Srq {
            pd,
            queue: RecvQueue::new(max_wr, max_sge),
            limit: 0,
            users: 0,
            unacked_events: 0,
            watch: Watch::Off,
        };
        let attr = srq.attr();
        let handle = self.srqs.insert(caller, srq);
        Ok((self.srqs.note_birth(handle, &self.checker), attr))
    }

    pub fn modify_srq(
        &mut self,
        caller: Caller,
        handle: SrqHandle,
        max_wr: Option<u32>,
        limit: Option<u32>,
    ) -> Result<()> {
        let call = "modify_srq";
        self.check_present(caller.device, call)?;
        max_wr.map(|max_wr| self.check_srq_size(caller, max_wr, call)).transpose()?;
        let srq = self.srqs.check(caller, handle, call)?;
        let (max_wr, limit) = (max_wr.unwrap_or(srq.queue.max_wr), limit.unwrap_or(srq.limit));
        let used = srq.queue.used;
        ensure!(
            max_wr >= used,
            EINVAL,
            "{call}: max_wr {max_wr} is below the {used} receives in it"
        );
        ensure!(limit <= max_wr, EINVAL, "{call}: the limit {limit} is above max_wr {max_wr}");
        (srq.queue.max_wr, srq.limit) = (max_wr, limit);
        self.note_srq_change(handle);
        Ok(())
    }

    pub fn query_srq(&mut self, caller: Caller, srq: SrqHandle) -> Result<SrqAttr> {
        Ok(self.srqs.check(caller, srq, "query_srq")?.attr())
    }

    pub fn destroy_srq(&mut self, caller: Caller, handle: SrqHandle) -> Result<()> {
        let users = self.srqs.check(caller, handle, "destroy_srq")?.users;
        ensure!(users == 0, EBUSY, "destroy_srq: {users} QP(s) still use it");
        let pd = self.srqs.remove(handle).pd;
        self.forget_events(caller, Element::Srq(handle));
        self.release(caller, Resource::Srq, Some(pd));
        Ok(())
    }

    pub fn post_srq_recv(
        &mut self,
        caller: Caller,
        srq: SrqHandle,
        wrs: &[RecvWr<'_>],
    ) -> Result<(), PostError> {
        post_each(wrs, |wr| {
            self.srqs.check(caller, srq, "post_srq_recv")?.queue.admit(wr, "post_srq_recv")?;
            let mut notes = RequestNotes::default();
            self.note_receive(caller, "ibv_post_srq_recv", wr.sges, &mut notes);
            *self.srqs[srq].queue.push(wr) = notes;
            Ok(())
        })
    }

    /// Moves the next receive to a queue pair's own queue, and says whether there was one.
    pub(super) fn take_shared_receive(
        &mut self,
        handle: SrqHandle,
        into: &mut Ring<RecvWqe>,
    ) -> bool {
        let srq = &mut self.srqs[handle];
        let Some(wqe) = srq.queue.waiting.pop() else { return false };
        std::mem::swap(wqe, into.push());
        if srq.queue.waiting.len() < srq.limit as usize {
            srq.limit = 0;
            self.raise(
                self.srqs.owner(handle),
                AsyncEventKind::SrqLimitReached,
                Element::Srq(handle),
            );
        }
        true
    }
}
