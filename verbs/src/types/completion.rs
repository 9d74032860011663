//! What a completion queue reports.

use std::num::NonZeroU64;

use crate::{Lid, Qpn, RKey};

/// One entry of a completion queue, as the device wrote it.
///
/// Unless `status` is [`WcStatus::Success`], only `wr_id`, `status`, `qpn` and `vendor_err` are
/// defined. The rest is garbage, `opcode` included.
#[doc(alias = "ibv_wc")]
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkCompletion {
    /// The request's id.
    pub wr_id: u64,
    /// How the request ended.
    pub status: WcStatus,
    /// What kind of request it was.
    pub opcode: WcOpcode,
    /// The maker's own code for a failure.
    pub vendor_err: u32,
    /// Bytes received, a datagram's 40 included; or bytes fetched by a READ or atomic.
    pub byte_len: u32,
    /// Immediate data in host byte order, or the key that was invalidated, as `flags` says.
    pub imm_or_rkey: u32,
    /// The local queue pair.
    pub qpn: Qpn,
    /// The queue pair that sent a datagram.
    pub src_qpn: Qpn,
    /// Which optional parts are present.
    pub flags: WcFlags,
    /// The port that sent a datagram, on InfiniBand.
    pub slid: Lid,
    /// A datagram's service level. On RoCE, mlx5 and the simulator give 1 for IPv6 and 2 for IPv4.
    pub sl: u8,
    /// Nanoseconds on the adapter's clock, if its queue was made with timestamps.
    pub timestamp: Option<NonZeroU64>,
}

impl WorkCompletion {
    /// An entry whose other fields are 0, for a backend to fill.
    #[inline]
    pub fn new(status: WcStatus, opcode: WcOpcode, byte_len: u32) -> Self {
        Self { status, opcode, byte_len, ..Self::default() }
    }

    /// The immediate data, if the message carried any.
    pub fn imm(&self) -> Option<u32> {
        self.optional(WcFlags::WITH_IMM)
    }

    /// The key that the message invalidated, if any.
    pub fn invalidated(&self) -> Option<RKey> {
        self.optional(WcFlags::WITH_INV).map(RKey)
    }

    fn optional(&self, flag: WcFlags) -> Option<u32> {
        (self.status == WcStatus::Success && self.flags.contains(flag)).then_some(self.imm_or_rkey)
    }
}

bitflags::bitflags! {
    /// The optional parts of a [`WorkCompletion`].
    #[doc(alias = "ibv_wc_flags")]
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
    pub struct WcFlags: u8 {
        /// The first 40 bytes of the buffer hold the datagram's route header.
        const GRH = 1;
        /// The message carried immediate data.
        const WITH_IMM = 1 << 1;
        /// The message invalidated a key.
        const WITH_INV = 1 << 3;
    }
}

c_enum! {
    /// How a work request ended.
    #[doc(alias = "ibv_wc_status")]
    #[derive(Default)]
    #[non_exhaustive]
    pub enum WcStatus {
        /// It was carried out.
        #[default]
        Success = 0 => "SUCCESS",
        /// The message did not fit the receive buffer, or was too long to send.
        LocalLengthError = 1 => "LOC_LEN_ERR",
        /// The queue pair cannot carry out such a request.
        LocalQpOperationError = 2 => "LOC_QP_OP_ERR",
        /// A local key, range or permission was wrong.
        LocalProtectionError = 4 => "LOC_PROT_ERR",
        /// The queue pair had already failed. The request may have been executed all the same.
        Flushed = 5 => "WR_FLUSH_ERR",
        /// A memory window could not be bound or invalidated.
        MwBindError = 6 => "MW_BIND_ERR",
        /// The responder's answer did not suit the request.
        BadResponse = 7 => "BAD_RESP_ERR",
        /// An incoming WRITE with immediate was refused access.
        LocalAccessError = 8 => "LOC_ACCESS_ERR",
        /// The responder found the request invalid.
        RemoteInvalidRequest = 9 => "REM_INV_REQ_ERR",
        /// The responder refused the key, range or permission.
        RemoteAccessError = 10 => "REM_ACCESS_ERR",
        /// The responder could not carry out a valid request.
        RemoteOperationError = 11 => "REM_OP_ERR",
        /// No acknowledgement came, after every retry.
        RetryExceeded = 12 => "RETRY_EXC_ERR",
        /// The responder had no receive posted, after every retry.
        RnrRetryExceeded = 13 => "RNR_RETRY_EXC_ERR",
        /// The responder abandoned the operation.
        RemoteAborted = 16 => "REM_ABORT_ERR",
        /// The device failed.
        Fatal = 19 => "FATAL_ERR",
        /// A response timed out.
        ResponseTimeout = 20 => "RESP_TIMEOUT_ERR",
        /// Any other failure.
        GeneralError = 21 => "GENERAL_ERR",
    }
}

c_enum! {
    /// What kind of request succeeded.
    #[doc(alias = "ibv_wc_opcode")]
    #[derive(Default)]
    #[non_exhaustive]
    pub enum WcOpcode {
        /// A SEND of any kind.
        #[default]
        Send = 0 => "SEND",
        /// A WRITE, with immediate or without.
        Write = 1 => "RDMA_WRITE",
        /// A READ.
        Read = 2 => "RDMA_READ",
        /// A compare-and-swap.
        CompareSwap = 3 => "COMP_SWAP",
        /// A fetch-and-add.
        FetchAdd = 4 => "FETCH_ADD",
        /// The bind of a memory window.
        BindMw = 5 => "BIND_MW",
        /// A local invalidate.
        LocalInvalidate = 6 => "LOCAL_INV",
        /// A receive that a SEND filled.
        Recv = 128 => "RECV",
        /// A receive that a WRITE with immediate consumed, leaving its buffer untouched.
        RecvWriteWithImm = 129 => "RECV_RDMA_WITH_IMM",
    }
}

/// Which completions an armed queue announces.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Notify {
    /// The next error, or receive of a message sent as solicited.
    Solicited,
    /// The next completion.
    Any,
}
