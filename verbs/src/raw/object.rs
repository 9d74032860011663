//! What creating a backend's objects takes and gives, and which of them can be waited for.

use crate::handle::*;
use crate::{Access, LKey, QpCaps, QpType, Qpn, RKey};

/// Something that [`Device::wait`](super::Device::wait) can wait for. It stays ready until the
/// events in it have been fetched.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum WaitSource {
    /// Ready when it holds a completion event.
    Channel(ChannelHandle),
    /// Ready when it holds a connection manager event.
    CmChannel(CmChannelHandle),
    /// Ready when it holds an asynchronous event.
    AsyncEvents(AsyncQueueHandle),
    /// Ready when a member is, or its alarm is due.
    WaitSet(WaitSetHandle),
    /// Ready when a read or an accept would not give `None`.
    Readable(SocketHandle),
    /// Ready when a write would not give `None`.
    Writable(SocketHandle),
}

/// A registered memory region.
#[doc(alias = "ibv_mr")]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MrInfo {
    /// Its handle.
    pub handle: MrHandle,
    /// Its key in local requests.
    pub lkey: LKey,
    /// Its key in a peer's requests.
    pub rkey: RKey,
    /// The address of its first byte in all requests, local and remote. Hardware uses the memory's
    /// own address. The simulator makes one up, so that no real address reaches the wire.
    pub iova: u64,
}

/// What to change when registering a region anew.
#[doc(alias = "ibv_rereg_mr_flags")]
#[derive(Debug, Clone, Copy, Default)]
pub struct MrChange {
    /// Other memory: its start and length.
    pub memory: Option<(*mut u8, usize)>,
    /// Another protection domain.
    pub pd: Option<PdHandle>,
    /// Other permissions.
    pub access: Option<Access>,
}

/// What to create a queue pair from.
#[doc(alias = "ibv_qp_init_attr")]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct QpInitAttr {
    /// Its transport service.
    pub qp_type: QpType,
    /// Where sends complete.
    pub send_cq: CqHandle,
    /// Where receives complete.
    pub recv_cq: CqHandle,
    /// Where its receives come from, in place of a queue of its own.
    pub srq: Option<SrqHandle>,
    /// The sizes to ask for.
    pub caps: QpCaps,
    /// Whether every send completes, signaled or not.
    pub signal_all: bool,
    /// Whether it is spared the copies of its own multicast datagrams.
    pub block_self_multicast: bool,
    /// The id whose connection will drive its state, as after `rdma_create_qp`: it starts in INIT
    /// if it is connected, and in RTS if it is UD.
    pub cm_id: Option<CmIdHandle>,
}

impl QpInitAttr {
    /// A plain queue pair of the default size.
    pub fn new(qp_type: QpType, send_cq: CqHandle, recv_cq: CqHandle) -> Self {
        Self {
            qp_type,
            send_cq,
            recv_cq,
            srq: None,
            caps: QpCaps::default(),
            signal_all: false,
            block_self_multicast: false,
            cm_id: None,
        }
    }
}

/// A new queue pair.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct QpInfo {
    /// Its handle.
    pub handle: QpHandle,
    /// Its number.
    pub qpn: Qpn,
    /// The sizes that the device granted.
    pub caps: QpCaps,
}
