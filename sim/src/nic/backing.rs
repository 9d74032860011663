//! What stands behind a region: whose pages, and how it holds them.

use std::rc::Rc;

use verbsim_verbs::{Access, Error, Result};

use super::locked::{Charge, Locked};
use super::memory::{AddressSpace, Hold, Pages, Span};
use super::page_table::PAGE;
use crate::id::ProcessId;

/// A process's memory.
pub(super) struct Space {
    pub memory: AddressSpace,
    /// A Rust program cannot lower its limit, so without one it needs no count.
    pub locked: Option<Rc<Locked>>,
    /// Where its next region starts in the addresses that requests use.
    pub next_iova: u64,
}

/// Memory that a program offers to an adapter.
#[derive(Debug, Clone)]
pub(crate) struct Offer {
    /// Whose it is. A forked child offers its own to its parent's context.
    pub process: ProcessId,
    pub span: Span,
    pub hold: Hold,
}

pub(super) struct Backing {
    pub offer: Offer,
    pub is_writable: bool,
    /// How far into a page it starts.
    pub skew: u64,
    pub pages: Option<Box<dyn Pages>>,
    _charge: Option<Charge>,
}

impl Offer {
    pub fn pinned(process: ProcessId, span: Span) -> Self {
        Self { process, span, hold: Hold::Pinned }
    }

    /// Whether it stands for all the memory of its process.
    pub(super) fn is_implicit(&self) -> bool {
        matches!(
            self,
            Self { hold: Hold::OnDemand(_), span: Span { addr: 0, len: usize::MAX }, .. }
        )
    }
}

/// Whether pages must be writable for this access. A window could grant writing.
pub(super) fn needs_writing(access: Access) -> bool {
    let writes = Access::LOCAL_WRITE | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
    access.intersects(writes | Access::MW_BIND)
}

impl Backing {
    pub fn new(space: &Space, offer: Offer, access: Access, call: &str) -> Result<Self> {
        let span = offer.span;
        let guest = match &space.memory {
            AddressSpace::Guest(memory) => Some(memory),
            AddressSpace::Own => None,
        };
        let is_known = guest.is_some() || !offer.is_implicit();
        ensure!(is_known, EINVAL, "{call}: only an unmodified program can register all its memory");
        // Where a Rust program's memory lies differs from run to run.
        let skew = guest.map_or(0, |_| span.addr % PAGE);
        let charge =
            |locked: &Rc<Locked>| locked.charge((skew + span.len as u64).div_ceil(PAGE), call);
        let locked = space.locked.as_ref().filter(|_| matches!(offer.hold, Hold::Pinned));
        let _charge = locked.map(charge).transpose()?;
        let is_writable = needs_writing(access);
        let pages = guest.map_or(Ok(None), |memory| memory.hold(span, &offer.hold, is_writable));
        let pages =
            pages.map_err(|it| Error::new(it.errno(), format!("{call}: {}", it.message())))?;
        Ok(Self { offer, is_writable, skew, pages, _charge })
    }

    /// Where the adapter finds its first byte.
    pub fn addr(&self) -> u64 {
        self.pages.as_ref().map_or(self.offer.span.addr, |pages| pages.addr())
    }

    pub fn set_key(&self, key: u32) {
        self.pages.iter().for_each(|pages| pages.set_key(key));
    }
}
