//! Address handles: the paths that datagrams take.

use std::sync::Arc;

use super::owned::{Object, Owned, object};
use crate::raw::AhHandle;
use crate::{AhAttr, Context, ProtectionDomain, Result};

/// A path to a remote port or group. Clones share it, and requests keep it alive.
///
/// ```
/// # use verbsim_verbs::*;
/// # fn example(ctx: &Context, pd: &ProtectionDomain, qp: &QueuePair, peer: QpAddress) -> Result<()> {
/// let path = pd.create_ah(&ctx.path_to(&peer)?)?;
/// qp.post_send(SendRequest::send(pd.buffer_from(b"hello")?).to(&path, peer.qpn, QKey(7)))?;
/// # Ok(()) }
/// ```
#[doc(alias = "ibv_ah")]
#[derive(Debug, Clone)]
pub struct AddressHandle(Arc<Owned<Ah>>);

#[derive(Debug)]
struct Ah {
    pd: ProtectionDomain,
    handle: AhHandle,
}

object!(Ah, pd, destroy_ah);

impl AddressHandle {
    #[inline]
    pub(super) fn keep_alive(&self) -> super::ledger::KeepAlive {
        Some(self.0.clone())
    }

    pub(super) fn handle(&self) -> AhHandle {
        self.0.handle
    }

    pub(super) fn context(&self) -> &Context {
        self.0.context()
    }
}

impl ProtectionDomain {
    /// Creates an address handle.
    #[doc(alias = "ibv_create_ah")]
    #[track_caller]
    pub fn create_ah(&self, attr: &AhAttr) -> Result<AddressHandle> {
        let handle = self.context().device().create_ah(self.handle(), attr)?;
        Ok(AddressHandle(Arc::new(Owned::new(Ah { pd: self.clone(), handle }))))
    }
}
