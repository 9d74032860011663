//! The memory of requests in flight: changed or freed too soon, filled twice over, or unmapped.

use std::collections::BTreeMap;

use verbsim_verbs::raw::Sge;

use super::ends::Ends;
use super::failure::{operation_name, receive_origin};
use super::log::Findings;
use super::view::{Blame, Origin};
use crate::id::ProcessId;
use crate::outbox::{Release, Request, Stale, Trespass, WorkQueue};
use crate::{Call, Rule};

/// So many buffers may stay listed after their requests have ended.
const MOST_IDLE: usize = 4096;

/// The buffers that receives and READs fill, by lkey and start. None overlaps another. One stays
/// when its request has ended, since programs post the same ones again, and then nothing is allocated.
#[derive(Default)]
pub(super) struct Destinations {
    buffers: BTreeMap<(u32, u64), Claim>,
    /// How many were in use when the idle ones were last dropped.
    kept: usize,
}

/// A buffer's length, and the last request that was to fill it.
#[derive(Clone, Copy)]
struct Claim {
    len: u32,
    queue: WorkQueue,
    serial: u64,
}

impl Destinations {
    pub fn on_post(&mut self, to: &mut Findings<'_>, queue: WorkQueue, sge: Sge, serial: u64) {
        let (view, lkey, claim) = (to.view, sge.lkey.0, Claim { len: sge.len, queue, serial });
        let is_in_use = |claim: &Claim| view.nic.is_outstanding(claim.queue, claim.serial);
        let same = self.buffers.get_mut(&(lkey, sge.addr));
        if let Some(same) = same.filter(|same| same.len == sge.len && !is_in_use(same)) {
            return *same = claim;
        }
        let before_its_end = (lkey, 0)..(lkey, sge.addr.saturating_add(sge.len.into()));
        while let Some((&(_, addr), &other)) =
            self.buffers.range(before_its_end.clone()).next_back()
            && addr.saturating_add(other.len.into()) > sge.addr
        {
            if is_in_use(&other) {
                return report_overlap(to, queue, sge, (addr, other.len));
            }
            self.buffers.remove(&(lkey, addr));
        }
        if self.buffers.len() > 2 * self.kept + MOST_IDLE {
            self.buffers.retain(|_, claim| is_in_use(claim));
            self.kept = self.buffers.len();
        }
        self.buffers.insert((lkey, sge.addr), claim);
    }
}

fn report_overlap(to: &mut Findings<'_>, queue: WorkQueue, sge: Sge, (addr, len): (u64, u32)) {
    let (nic, site) = (to.view.nic, to.view.env.site);
    let origin = match queue {
        WorkQueue::Send(qp) => Origin::new(nic.qps().owner(qp), Call::PostSend, site),
        WorkQueue::Receive(qp) => Origin::new(nic.qps().owner(qp), Call::PostRecv, site),
        WorkQueue::Shared(srq) => Origin::new(nic.srqs().owner(srq), Call::PostSrqRecv, site),
    };
    to.report(Rule::BuffersOverlap, origin, "", || {
        format!(
            "the {} bytes at {:#x} overlap the {len} at {addr:#x}, which a receive or READ in \
             flight will fill",
            sge.len, sge.addr
        )
    });
}

pub(super) fn on_change(to: &mut Findings<'_>, ends: &Ends, request: &Request, is_late: bool) {
    // A program that has seen its queue pair fail may take the buffer back.
    let Some(end) = ends.get(request.qp).filter(|end| !is_late || end.failure.is_none()) else {
        return;
    };
    let (origin, what) =
        (Origin::new(end.owner, Call::PostSend, request.site), operation_name(request.op));
    to.report(Rule::BufferChanged, origin, what, || {
        let (len, addr, qpn) =
            (request.len, request.sges.first().map_or(0, |sge| sge.addr), end.qpn);
        format!("the {len} bytes at {addr:#x} changed before their {what} on QP {qpn} completed")
    });
}

pub(super) fn on_source_freed(to: &mut Findings<'_>, request: &Request, release: Release) {
    let (qp, what) = (&to.view.nic.qps()[request.qp], operation_name(request.op));
    to.report(Rule::BufferChanged, freeing(qp.owner.process, release, request), what, || {
        let (len, addr) = (request.len, request.sges.first().map_or(0, |sge| sge.addr));
        format!(
            "the {len} bytes at {addr:#x} were freed before their {what} on QP {} completed",
            qp.qpn
        )
    });
}

fn freeing(process: ProcessId, Release { call, site, .. }: Release, request: &Request) -> Blame {
    Origin { process, call, site }.and("posted", request.site)
}

pub(super) fn on_trespass(to: &mut Findings<'_>, request: &Request, trespass: Trespass) {
    let (Some(qp), [Sge { addr, len, .. }]) =
        (to.view.nic.qps().get(request.qp), &request.sges[..])
    else {
        return;
    };
    let (what, qpn) = (operation_name(request.op), qp.qpn);
    let posted = match request.op {
        Some(_) => Origin::new(qp.owner, Call::PostSend, request.site),
        None => receive_origin(qp, request.site),
    };
    let buffer = || format!("the buffer of {len} bytes at {addr:#x}");
    match trespass {
        Trespass::Written => to.report(Rule::DestinationChanged, posted, what, || {
            format!(
                "{} was written by the CPU before the {what} on QP {qpn} that fills it completed",
                buffer()
            )
        }),
        Trespass::Freed(release) => {
            to.report(Rule::BufferFreed, freeing(posted.process, release, request), what, || {
                let at = release.at;
                format!(
                    "{} was freed at {at}, and its pending {what} on QP {qpn} then filled it",
                    buffer()
                )
            })
        }
    }
}

pub(super) fn on_missed_page(
    to: &mut Findings<'_>,
    process: ProcessId,
    addr: u64,
    (start, len): (u64, usize),
) {
    to.report(Rule::WithheldPage, Origin { process, call: "fork", site: None }, "", || {
        format!(
            "the child got SIGSEGV at {addr:#x}: fork left that page out, because it holds a part \
             of the parent's registered region of {len} bytes at {start:#x}"
        )
    });
}

pub(super) fn on_unmapped(
    to: &mut Findings<'_>,
    process: ProcessId,
    (addr, len): (u64, usize),
    stale: Option<&Stale>,
) {
    let call = stale.map_or("munmap", |stale| stale.call);
    let keys = to.view.nic.keys();
    let region = stale.and_then(|stale| keys.region_with(stale.key));
    let origin = Origin { process, call, site: stale.and_then(|stale| stale.site) };
    let blame = origin.and("registered", region.and_then(|(mr, _)| keys.regions().site(mr)));
    to.report(Rule::MemoryUnmapped, blame, "", || match stale {
        Some(Stale { key, addr: start, len: size, at, .. }) => format!(
            "the adapter used {len} bytes at {addr:#x} through a stale registration: the region of \
             {size} bytes at {start:#x}, with key {key:#x}, holds old pages that are no longer \
             mapped since {at}"
        ),
        None => format!(
            "the adapter needed {len} bytes at {addr:#x}, which are registered and no longer \
             mapped, or no longer accessible"
        ),
    });
}
