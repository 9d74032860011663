//! The adapter: verbs objects, and the transport protocols that move their work.

mod ah;
mod channel;
mod cq;
mod device;
pub(crate) mod discard;
mod dispatch;
mod dma;
mod event;
mod garbage;
mod keys;
pub(crate) mod mirror;
mod multicast;
mod qp;
mod receive;
mod requester;
mod responder;
mod ring;
mod srq;
pub(crate) mod watch;
mod window;

pub(crate) use ah::Ah;
pub(crate) use channel::Channel;
pub(crate) use cq::Cq;
pub(crate) use device::{GID_TABLE_LEN, Pd, Usage};
pub(crate) use discard::Discard;
pub(crate) use dma::SgeList;
pub(crate) use keys::{Extent, Keys};
pub(crate) use qp::{Qp, QpnTable};
pub(crate) use receive::RecvWqe;
pub(crate) use requester::SendWqe;
pub(crate) use srq::Srq;
use verbsim_verbs::Result;
use verbsim_verbs::raw::PostError;
pub(crate) use watch::Changes;

use crate::host::ProcessId;
use crate::world::World;

/// Posts requests in order, up to the first that is refused.
#[inline(always)]
fn post_each<T>(wrs: &[T], mut post: impl FnMut(&T) -> Result<()>) -> Result<(), PostError> {
    for (index, wr) in wrs.iter().enumerate() {
        post(wr).map_err(|error| PostError { index, error })?;
    }
    Ok(())
}

impl World {
    /// Destroys what a process left, children before parents.
    pub fn close_verbs_objects(&mut self, process: ProcessId) {
        macro_rules! close {
            ($($($arena:ident).+ => $($destroy:ident).+;)*) => {$(
                for handle in self.$($arena).+.owned_by(process) {
                    let owner = self.$($arena).+.owner(handle);
                    let destroyed = self.$($destroy).+(owner, handle);
                    debug_assert!(destroyed.is_ok(), "{destroyed:?}");
                }
            )*};
        }
        for qp in self.qps.owned_by(process) {
            self.detach_all(qp);
        }
        close! {
            qps => destroy_qp;
            core.srqs => core.destroy_srq;
            core.cqs => core.destroy_cq;
            core.channels => core.destroy_channel;
            core.ahs => core.destroy_ah;
            core.keys.windows => core.dealloc_mw;
            core.keys.regions => core.dereg_mr;
            core.pds => core.dealloc_pd;
        }
    }
}
