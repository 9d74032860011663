//! Shared receive queues.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::ledger::{Posted, SHARED};
use super::lock;
use super::memory::SgeRoom;
use super::owned::{Object, Owned};
use crate::raw::{RecvWr, SrqHandle};
use crate::{Buffer, Buffers, Context, ProtectionDomain, Refused, Result, SrqAttr};

/// A pool of receives that many queue pairs draw on. Clones share it.
///
/// A buffer comes back through the completion queue of whichever queue pair filled it. The rest stay
/// here when a queue pair fails or is dropped.
///
/// ```
/// # use verbsim_verbs::*;
/// # fn example(pd: &ProtectionDomain, cq: &CompletionQueue) -> Result<()> {
/// let srq = pd.create_srq(64, 1)?;
/// srq.post_recv(pd.alloc_buffer(4096)?, 0)?;
/// let qp = pd.create_qp(QpInit::new(QpType::Rc, cq).srq(&srq))?;
/// # Ok(()) }
/// ```
#[doc(alias = "ibv_srq")]
#[derive(Debug, Clone)]
pub struct SharedReceiveQueue(Arc<Owned<Srq>>);

#[derive(Debug)]
struct Srq {
    pd: ProtectionDomain,
    handle: SrqHandle,
    ledger: Arc<SrqLedger>,
    sges: Mutex<SgeRoom>,
}

/// The posted receives by `wr_id`, since they complete in any order; `None` once the queue is gone.
#[derive(Debug)]
pub(super) struct SrqLedger(Mutex<Option<Receives>>);

type Receives = HashMap<u64, Posted, BuildHasherDefault<DefaultHasher>>;

/// Makes the `wr_id`s of all shared queues distinct. Only equality is ever asked of them.
static NEXT_SERIAL: AtomicU64 = AtomicU64::new(0);

impl SrqLedger {
    pub fn is_open(&self) -> bool {
        lock(&self.0).is_some()
    }

    pub fn take(&self, wr_id: u64) -> Option<Posted> {
        lock(&self.0).as_mut()?.remove(&wr_id)
    }
}

impl Srq {
    fn close(&self) -> Result<Vec<Buffer>> {
        self.context().device().destroy_srq(self.handle)?;
        let mut left: Vec<_> = lock(&self.ledger.0).take().into_iter().flatten().collect();
        // Dropping them may deregister memory, and a replay needs that to happen in one order.
        left.sort_unstable_by_key(|(wr_id, _)| *wr_id);
        Ok(left.into_iter().flat_map(|(_, receive)| receive.buffers).collect())
    }
}

impl Object for Srq {
    fn context(&self) -> &Context {
        self.pd.context()
    }

    fn destroy(&self) -> Result<()> {
        self.close().map(drop)
    }
}

impl ProtectionDomain {
    /// Creates a shared receive queue for at least `max_wr` receives of `max_sge` buffers.
    #[doc(alias = "ibv_create_srq")]
    #[track_caller]
    pub fn create_srq(&self, max_wr: u32, max_sge: u32) -> Result<SharedReceiveQueue> {
        let (handle, _) = self.context().device().create_srq(self.handle(), max_wr, max_sge)?;
        let ledger = Arc::new(SrqLedger(Mutex::new(Some(Receives::default()))));
        Ok(SharedReceiveQueue(Arc::new(Owned::new(Srq {
            pd: self.clone(),
            handle,
            ledger,
            sges: Mutex::default(),
        }))))
    }
}

impl SharedReceiveQueue {
    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        self.0.context()
    }

    /// The name by which events refer to it.
    pub fn handle(&self) -> SrqHandle {
        self.0.handle
    }

    /// Its sizes and limit.
    #[doc(alias = "ibv_query_srq")]
    pub fn query(&self) -> Result<SrqAttr> {
        self.context().device().query_srq(self.0.handle)
    }

    /// Asks for one asynchronous event when fewer than `limit` receives remain.
    #[doc(alias = "ibv_modify_srq")]
    pub fn set_limit(&self, limit: u32) -> Result<()> {
        self.context().device().modify_srq(self.0.handle, None, Some(limit))
    }

    /// Makes it hold at least `max_wr` receives.
    pub fn resize(&self, max_wr: u32) -> Result<()> {
        self.context().device().modify_srq(self.0.handle, Some(max_wr), None)
    }

    /// Posts a receive. `tag` comes back in its completion.
    #[doc(alias = "ibv_post_srq_recv")]
    #[allow(unsafe_code)]
    #[track_caller]
    pub fn post_recv(&self, buffers: impl Into<Buffers>, tag: u64) -> Result<(), Refused> {
        let (buffers, device) = (buffers.into(), self.context().device());
        let wr_id = SHARED | NEXT_SERIAL.fetch_add(1, Ordering::Relaxed);
        let (mut ledger, mut sges) = (lock(&self.0.ledger.0), lock(&self.0.sges));
        let mut room = sges.with_room_for(buffers.len());
        let posted = buffers.list(self.context(), true, &mut room).and_then(|sges| {
            // SAFETY: the ledger keeps the buffers until their completion, or the queue's end.
            Ok(unsafe { device.post_srq_recv(self.0.handle, &[RecvWr { wr_id, sges }]) }?)
        });
        let result = match posted {
            Ok(()) => {
                ledger.get_or_insert_default().insert(wr_id, Posted::receive(tag, buffers));
                Ok(())
            }
            Err(error) => Err(Refused { error, buffers }),
        };
        drop((ledger, sges));
        let _ = device.yield_now();
        result
    }

    /// Destroys it, and gives the buffers that it still held. If a queue pair or a clone still uses
    /// it, gives `None` and leaves the destruction to the last of them.
    #[doc(alias = "ibv_destroy_srq")]
    pub fn close(self) -> Result<Option<Vec<Buffer>>> {
        let Some(srq) = Arc::into_inner(self.0) else { return Ok(None) };
        let buffers = srq.close()?;
        srq.disarm();
        Ok(Some(buffers))
    }

    pub(super) fn ledger(&self) -> &Arc<SrqLedger> {
        &self.0.ledger
    }
}
