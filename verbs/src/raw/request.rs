//! Work requests, as a device takes them.

use super::{AhHandle, MrHandle, MwHandle};
use crate::{Access, Error, LKey, QKey, Qpn, RKey, RemoteAddr, WcOpcode};

/// A piece of registered memory.
#[doc(alias = "ibv_sge")]
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Sge {
    /// Its start, counted from the region's [`iova`](super::MrInfo::iova).
    pub addr: u64,
    /// Its length in bytes.
    pub len: u32,
    /// The region's key.
    pub lkey: LKey,
}

/// A request for a receive queue.
#[doc(alias = "ibv_recv_wr")]
#[derive(Debug, Clone, Copy)]
pub struct RecvWr<'a> {
    /// Comes back in the completion.
    pub wr_id: u64,
    /// Where the message goes.
    pub sges: &'a [Sge],
}

/// A request for a send queue.
#[doc(alias = "ibv_send_wr")]
#[derive(Debug, Clone, Copy)]
pub struct SendWr<'a> {
    /// Comes back in the completion.
    pub wr_id: u64,
    /// What to do.
    pub op: SendOp,
    /// The local memory to do it with.
    pub data: SendData<'a>,
    /// How to do it.
    pub flags: SendFlags,
    /// Where a datagram goes. UD needs it, and the other transports ignore it.
    pub dest: Option<UdDest>,
}

/// The local side of a [`SendWr`].
#[derive(Debug, Clone, Copy)]
pub enum SendData<'a> {
    /// Registered memory, which the adapter uses until the request completes.
    Sges(&'a [Sge]),
    /// Bytes that are copied while posting. Only for SEND and WRITE.
    #[doc(alias = "IBV_SEND_INLINE")]
    Inline(&'a [u8]),
}

/// The operations of a send queue. Immediate data is in host byte order.
#[doc(alias = "ibv_wr_opcode")]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum SendOp {
    /// Fills a receive at the peer.
    Send {
        /// Appears in the peer's completion.
        imm: Option<u32>,
    },
    /// Fills a receive at the peer, and revokes one of its type 2 windows.
    SendWithInvalidate {
        /// The window's key.
        rkey: RKey,
    },
    /// Stores into the peer's memory.
    Write {
        /// Where.
        remote: RemoteAddr,
        /// Consumes a receive at the peer, and appears in its completion.
        imm: Option<u32>,
    },
    /// Fetches from the peer's memory.
    Read {
        /// From where.
        remote: RemoteAddr,
    },
    /// Replaces 8 aligned bytes if they hold a given value, and fetches what they held.
    CompareSwap {
        /// Where.
        remote: RemoteAddr,
        /// The value that they must hold.
        compare: u64,
        /// The value to store.
        swap: u64,
    },
    /// Adds to 8 aligned bytes, and fetches what they held.
    FetchAdd {
        /// Where.
        remote: RemoteAddr,
        /// How much.
        add: u64,
    },
    /// Revokes a local type 2 window.
    LocalInvalidate {
        /// The window's key.
        rkey: RKey,
    },
    /// Binds a memory window of either type.
    #[doc(alias = "ibv_bind_mw")]
    BindMw(MwBind),
}

impl SendOp {
    /// The opcode of its successful completion.
    #[inline]
    pub const fn opcode(&self) -> WcOpcode {
        match self {
            Self::Send { .. } | Self::SendWithInvalidate { .. } => WcOpcode::Send,
            Self::Write { .. } => WcOpcode::Write,
            Self::Read { .. } => WcOpcode::Read,
            Self::CompareSwap { .. } => WcOpcode::CompareSwap,
            Self::FetchAdd { .. } => WcOpcode::FetchAdd,
            Self::LocalInvalidate { .. } => WcOpcode::LocalInvalidate,
            Self::BindMw(_) => WcOpcode::BindMw,
        }
    }
}

/// Opens part of a region through a memory window.
#[doc(alias = "ibv_mw_bind_info")]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MwBind {
    /// The window.
    pub mw: MwHandle,
    /// Its new key. For type 1 that must be [`RKey::next`] of the last; type 2 takes any tag.
    pub rkey: RKey,
    /// The region.
    pub mr: MrHandle,
    /// The start of the part, counted from the region's [`iova`](super::MrInfo::iova).
    pub addr: u64,
    /// Its length. 0 revokes a window of type 1.
    pub len: u64,
    /// What peers may do there.
    pub access: Access,
}

bitflags::bitflags! {
    /// How a send is carried out.
    #[doc(alias = "ibv_send_flags")]
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
    pub struct SendFlags: u8 {
        /// It starts only when earlier READs and atomics have completed.
        const FENCE = 1;
        /// Its success makes a completion. A failure always does.
        const SIGNALED = 1 << 1;
        /// It wakes a receiver that is armed for solicited completions.
        const SOLICITED = 1 << 2;
    }
}

/// The destination of a datagram.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct UdDest {
    /// The path.
    pub ah: AhHandle,
    /// The queue pair.
    pub qpn: Qpn,
    /// Its Q_Key.
    pub qkey: QKey,
}

/// A refused post. Requests before `index` were taken; the rest were not.
#[doc(alias = "bad_wr")]
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PostError {
    /// The first request that was refused.
    pub index: usize,
    /// Why.
    pub error: Error,
}

impl From<PostError> for Error {
    fn from(refusal: PostError) -> Self {
        refusal.error
    }
}

verbsim_abi::prints!(Display for PostError: |it, f| {
    write!(f, "request {} of the list was refused: {}", it.index, it.error)
});

impl std::error::Error for PostError {}
