//! Protection domains.

use std::sync::Arc;

use super::owned::{Owned, object};
use crate::raw::PdHandle;
use crate::{Context, QpInit, QueuePair, Result, Waitable};

/// Groups the memory, queue pairs and address handles that may be used together. Clones share it.
///
/// ```
/// # use verbsim_verbs::*;
/// # fn example(ctx: &Context) -> Result<()> {
/// let pd = ctx.alloc_pd()?;
/// let (buffer, region) = (pd.alloc_buffer(64)?, pd.alloc_region(4096, Access::REMOTE_READ)?);
/// # Ok(()) }
/// ```
#[doc(alias = "ibv_pd")]
#[derive(Debug, Clone)]
pub struct ProtectionDomain(Arc<Owned<Pd>>);

#[derive(Debug)]
struct Pd {
    context: Context,
    handle: PdHandle,
}

object!(Pd, context, dealloc_pd);

impl Context {
    /// Allocates a protection domain.
    #[doc(alias = "ibv_alloc_pd")]
    #[track_caller]
    pub fn alloc_pd(&self) -> Result<ProtectionDomain> {
        let handle = self.device().alloc_pd()?;
        Ok(ProtectionDomain(Arc::new(Owned::new(Pd { context: self.clone(), handle }))))
    }
}

impl ProtectionDomain {
    /// The context that it belongs to.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// Creates a queue pair in RESET.
    #[doc(alias = "ibv_create_qp")]
    #[track_caller]
    pub fn create_qp(&self, init: QpInit<'_>) -> Result<QueuePair> {
        QueuePair::new(self, init, None)
    }

    pub(super) fn handle(&self) -> PdHandle {
        self.0.handle
    }
}
