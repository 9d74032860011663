//! The verbs of shared receive queues, and of the XRC domains that they can be in.

use verbsim_verbs::raw::{PdHandle, SrqHandle};
use verbsim_verbs::{Element, Result, SrqAttr};

use super::Verbs;
use crate::id::XrcdHandle;
use crate::nic::Srq;
use crate::nic::device::{Resource, check_limit};
use crate::nic::responder::RecvQueue;
use crate::nic::watch::{Watch, Watched};
use crate::nic::xrc::{XrcQueue, Xrcd, XrcdName};
use crate::profile::Feature;

impl Verbs<'_> {
    fn check_srq_size(&self, max_wr: u32, call: &str) -> Result<()> {
        ensure!(max_wr > 0, EINVAL, "{call}: max_wr is 0");
        check_limit(call, "max_wr", max_wr, self.limits().max_srq_wr)
    }

    pub fn create_srq(
        &mut self,
        pd: PdHandle,
        max_wr: u32,
        max_sge: u32,
    ) -> Result<(SrqHandle, SrqAttr)> {
        self.create_srq_ex(pd, max_wr, max_sge, None)
    }

    pub fn create_srq_ex(
        &mut self,
        pd: PdHandle,
        max_wr: u32,
        max_sge: u32,
        xrc: Option<XrcQueue>,
    ) -> Result<(SrqHandle, SrqAttr)> {
        self.model().require(Feature::Srq, "create_srq")?;
        self.check_srq_size(max_wr, "create_srq")?;
        check_limit("create_srq", "max_sge", max_sge, self.limits().max_srq_sge)?;
        if let Some(XrcQueue { xrcd, cq }) = xrc {
            self.nic.tables.xrcds.check(self.caller, xrcd, "create_srq")?;
            self.nic.tables.cqs.queues.check(self.caller, cq, "create_srq")?;
        }
        self.claim(Resource::Srq, Some(pd), "create_srq")?;
        if let Some(XrcQueue { xrcd, cq }) = xrc {
            self.nic.tables.xrcds[xrcd].users += 1;
            self.nic.tables.cqs.queues[cq].users += 1;
        }
        let (asked, max_wr) = (max_wr, (self.model().size_queue)(max_wr));
        let srq = Srq {
            pd,
            asked,
            xrc,
            queue: RecvQueue::new(max_wr, max_sge),
            claimed: Vec::new(),
            limit: 0,
            users: 0,
            unacked_events: 0,
            watch: Watch::Off,
        };
        let attr = SrqAttr { max_wr, max_sge, limit: 0 };
        Ok((self.nic.tables.srqs.insert(self.caller, self.env.site, srq), attr))
    }

    pub fn modify_srq(
        &mut self,
        handle: SrqHandle,
        max_wr: Option<u32>,
        limit: Option<u32>,
    ) -> Result<()> {
        let call = "modify_srq";
        self.check_present(call)?;
        max_wr.map(|_| self.model().require(Feature::SrqResize, call)).transpose()?;
        max_wr.map(|max_wr| self.check_srq_size(max_wr, call)).transpose()?;
        let (asked, max_wr) = (max_wr, max_wr.map(self.model().size_queue));
        let srq = self.nic.tables.srqs.check(self.caller, handle, call)?;
        let (max_wr, limit) = (max_wr.unwrap_or(srq.queue.max_wr), limit.unwrap_or(srq.limit));
        let used = srq.queue.used();
        ensure!(
            max_wr >= used,
            EINVAL,
            "{call}: max_wr {max_wr} is below the {used} receives in it"
        );
        ensure!(limit <= max_wr, EINVAL, "{call}: the limit {limit} is above max_wr {max_wr}");
        (srq.queue.max_wr, srq.limit, srq.asked) = (max_wr, limit, asked.unwrap_or(srq.asked));
        self.nic.tables.changes.note(&mut srq.watch, self.caller.process, Watched::Srq(handle));
        Ok(())
    }

    pub fn query_srq(&mut self, srq: SrqHandle) -> Result<SrqAttr> {
        let Srq { queue, limit, .. } = self.nic.tables.srqs.check(self.caller, srq, "query_srq")?;
        Ok(SrqAttr { max_wr: queue.max_wr, max_sge: queue.max_sge, limit: *limit })
    }

    pub fn destroy_srq(&mut self, handle: SrqHandle) -> Result<()> {
        let users = self.nic.tables.srqs.check(self.caller, handle, "destroy_srq")?.users;
        ensure!(users == 0, EBUSY, "destroy_srq: {users} QP(s) still use it");
        if let Some(XrcQueue { xrcd, cq }) = self.nic.tables.srqs[handle].xrc {
            for qp in self.nic.qps.select(|_, qp| qp.srq == Some(handle)) {
                self.nic.qps[qp].lose_srq();
            }
            let caller = self.caller;
            self.arbiter().io.purge_shared(caller, cq, handle);
            self.nic.tables.xrcds[xrcd].users -= 1;
            self.nic.tables.cqs.queues[cq].users -= 1;
        }
        let pd = self.env.destroy(&mut self.nic.tables.srqs, handle, None).pd;
        self.nic.tables.events.forget(self.caller, Element::Srq(handle));
        self.release(Resource::Srq, Some(pd));
        Ok(())
    }

    pub fn open_xrcd(&mut self, name: XrcdName) -> Result<XrcdHandle> {
        self.check_present("open_xrcd")?;
        self.model().require(Feature::Xrc, "open_xrcd")?;
        let xrcds = &mut self.nic.tables.xrcds;
        Ok(xrcds.insert(self.caller, self.env.site, Xrcd::open(xrcds, self.caller, name)?))
    }

    pub fn close_xrcd(&mut self, handle: XrcdHandle) -> Result<()> {
        let users = self.nic.tables.xrcds.check(self.caller, handle, "close_xrcd")?.users;
        ensure!(users == 0, EBUSY, "close_xrcd: {users} QP(s) or SRQ(s) still use it");
        self.env.destroy(&mut self.nic.tables.xrcds, handle, None);
        Ok(())
    }
}
