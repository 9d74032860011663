//! XRC domains, in which one receiving queue pair serves the shared queues of many processes.

use verbsim_verbs::raw::{CqHandle, QpHandle, SrqHandle};
use verbsim_verbs::{Element, QpType, Qpn, Result};

use super::{Nic, Qp, Srq};
use crate::arena::{Arena, Handle};
use crate::id::{Caller, XrcdHandle};

/// What tells one file from another: its device, its inode and that's generation.
pub type FileId = [u64; 3];

/// The first number of a shared queue, so that none has 0.
const FIRST_SRQ: u32 = 0x40;

/// One opening of a domain.
pub(super) struct Xrcd {
    /// The first opening, which names the domain for good.
    pub domain: XrcdHandle,
    file: Option<FileId>,
    /// The queues that were made or opened through it.
    pub users: u32,
}

/// What makes a shared receive queue one of XRC.
#[derive(Debug, Clone, Copy)]
pub struct XrcQueue {
    /// Its domain.
    pub xrcd: XrcdHandle,
    /// Where its receives complete.
    pub cq: CqHandle,
}

/// Which domain `ibv_open_xrcd` is to open.
#[derive(Debug, Clone, Copy)]
pub struct XrcdName {
    /// Without one, the domain is new and cannot be shared.
    pub file: Option<FileId>,
    /// `O_CREAT`.
    pub may_create: bool,
    /// `O_EXCL`.
    pub must_create: bool,
}

impl Xrcd {
    /// As in `ib_uverbs_open_xrcd`.
    pub fn open(all: &Arena<XrcdHandle, Self>, caller: Caller, name: XrcdName) -> Result<Self> {
        let XrcdName { file, may_create, must_create } = name;
        let same = all.on(caller.device).find(|(.., it)| file.is_some() && it.file == file);
        let domain = same.map(|(.., it)| it.domain);
        let is_there = domain.is_some() || file.is_none() || may_create;
        ensure!(is_there, EAGAIN, "open_xrcd: the file has no domain, and O_CREAT is not set");
        let is_new = domain.is_none() || !must_create;
        ensure!(is_new, EINVAL, "open_xrcd: the file has a domain, and O_EXCL is set");
        Ok(Self { domain: domain.unwrap_or(all.next_handle()), file, users: 0 })
    }
}

/// The number by which requests name a shared queue.
pub fn srq_number(srq: SrqHandle) -> u32 {
    FIRST_SRQ + srq.slot() as u32
}

/// The shared queue of a domain that has this number.
pub(super) fn find_srq(
    (srqs, xrcds): (&Arena<SrqHandle, Srq>, &Arena<XrcdHandle, Xrcd>),
    domain: XrcdHandle,
    number: u32,
) -> Option<(SrqHandle, CqHandle)> {
    let (handle, srq) = srqs.at_slot(number.checked_sub(FIRST_SRQ)? as usize)?;
    srq.xrc.filter(|it| xrcds[it.xrcd].domain == domain).map(|it| (handle, it.cq))
}

impl Nic {
    /// Gives a context one more hold on a receiving queue pair of its domain.
    pub(super) fn hold_target(
        &mut self,
        caller: Caller,
        xrcd: XrcdHandle,
        qpn: Qpn,
    ) -> Result<&Qp> {
        let found = self.qp_numbered(caller.device, qpn).and_then(|it| self.qps.get_mut(it));
        let opening = self.tables.xrcds.check(caller, xrcd, "open_qp")?;
        let qp = found.filter(|qp| qp.domain == Some(opening.domain));
        let qp =
            qp.ok_or_else(|| error!(EINVAL, "open_qp: the domain has no XRC_RECV QP {qpn}"))?;
        opening.users += 1;
        qp.holders.push((caller, xrcd));
        Ok(qp)
    }

    /// Makes a context the owner of a queue pair that it holds. The last to use one gets its events.
    #[inline]
    pub(super) fn take_target(&mut self, caller: Caller, handle: QpHandle) {
        if self.tables.xrcds.count(caller.process) == 0 {
            return;
        }
        let holds = |qp: &&mut Qp| qp.holders.iter().any(|(holder, _)| *holder == caller);
        if let Some(qp) = self.qps.get_mut(handle).filter(holds) {
            qp.context.owner = caller;
            self.qps.hand_over(handle, caller);
        }
    }

    /// Ends one of the owner's holds on a queue pair, and says whether any other keeps it alive.
    pub(super) fn release_target(&mut self, handle: QpHandle) -> bool {
        let qp = &mut self.qps[handle];
        debug_assert_eq!(qp.qp_type == QpType::XrcRecv, !qp.holders.is_empty());
        let owner = qp.owner;
        let Some(own) = qp.holders.iter().rposition(|it| it.0 == owner) else { return false };
        self.tables.xrcds[qp.holders.remove(own).1].users -= 1;
        let Some(&(heir, _)) = qp.holders.first() else { return false };
        self.tables.events.forget(owner, Element::Qp(handle));
        self.take_target(heir, handle);
        true
    }
}
