//! The types, states and attributes of queue pairs.

use crate::{Access, AckTimeout, AhAttr, Mtu, Psn, QKey, Qpn, RnrTimer};

c_enum! {
    /// A queue pair's transport service.
    #[doc(alias = "ibv_qp_type")]
    #[non_exhaustive]
    pub enum QpType {
        /// Reliable connection.
        Rc = 2 => "RC",
        /// Unreliable connection.
        Uc = 3 => "UC",
        /// Unreliable datagram.
        Ud = 4 => "UD",
        /// Raw Ethernet frames. Neither backend creates one.
        RawPacket = 8 => "RAW_PACKET",
        /// The sending half of XRC. Only unmodified programs create one.
        XrcSend = 9 => "XRC_SEND",
        /// The receiving half of XRC. Only unmodified programs create one.
        XrcRecv = 10 => "XRC_RECV",
    }
}

c_enum! {
    /// The states of a queue pair.
    #[doc(alias = "ibv_qp_state")]
    pub enum QpState {
        /// New or reset: it takes no work.
        Reset = 0 => "RESET",
        /// It queues receives.
        Init = 1 => "INIT",
        /// Ready to receive.
        Rtr = 2 => "RTR",
        /// Ready to send.
        Rts = 3 => "RTS",
        /// Send queue drained: it finishes what it started, and holds further sends.
        Sqd = 4 => "SQD",
        /// Send queue error, on UC and UD: it flushes sends and goes on receiving.
        Sqe = 5 => "SQE",
        /// Failed: it flushes all work.
        Error = 6 => "ERR",
    }
}

/// The sizes of a queue pair's queues. A device may grant more than was asked.
#[doc(alias = "ibv_qp_cap")]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct QpCaps {
    /// Sends that are posted and not yet polled.
    pub max_send_wr: u32,
    /// Receives that are posted and not yet polled.
    pub max_recv_wr: u32,
    /// Gather entries in a send.
    pub max_send_sge: u32,
    /// Scatter entries in a receive.
    pub max_recv_sge: u32,
    /// Bytes in an inline send.
    pub max_inline_data: u32,
}

impl Default for QpCaps {
    /// 64 requests each way, of one buffer each, and no inline data.
    fn default() -> Self {
        Self {
            max_send_wr: 64,
            max_recv_wr: 64,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 0,
        }
    }
}

/// The size and limit of a shared receive queue.
#[doc(alias = "ibv_srq_attr")]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SrqAttr {
    /// Receives that it holds.
    pub max_wr: u32,
    /// Scatter entries in each.
    pub max_sge: u32,
    /// It raises an event when fewer receives than this remain. 0 when it is not armed.
    pub limit: u32,
}

/// Declares each attribute once: its field, its setter and its bit in the mask.
macro_rules! qp_attributes {
    ($($(#[doc = $doc:literal])* $field:ident: $type:ty, $flag:ident = $bit:literal;)*) => {
        /// Attributes of a queue pair. Those that are set make up the [mask](Self::mask).
        ///
        /// ```
        /// # use verbsim_verbs::*;
        /// let init = QpAttr::new().state(QpState::Init).port(1).pkey_index(0).qkey(QKey(7));
        /// assert!(init.mask().contains(QpAttrMask::QKEY));
        /// ```
        #[doc(alias = "ibv_qp_attr")]
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct QpAttr {
            $($(#[doc = $doc])* pub $field: Option<$type>,)*
        }

        bitflags::bitflags! {
            /// Which attributes a [`QpAttr`] sets.
            #[doc(alias = "ibv_qp_attr_mask")]
            #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
            pub struct QpAttrMask: u32 {
                $($(#[doc = $doc])* const $flag = 1 << $bit;)*
            }
        }

        impl QpAttr {
            /// No attributes.
            pub fn new() -> Self {
                Self::default()
            }

            verbsim_abi::setters! { self:
                $($(#[doc = $doc])* $field($field: $type) => self.$field = Some($field);)*
            }

            /// The attributes that are set.
            pub fn mask(&self) -> QpAttrMask {
                let mut mask = QpAttrMask::empty();
                $(mask.set(QpAttrMask::$flag, self.$field.is_some());)*
                mask
            }

            /// These attributes, less those in `mask`.
            #[must_use]
            #[inline]
            pub fn without(mut self, mask: QpAttrMask) -> Self {
                $(if mask.contains(QpAttrMask::$flag) { self.$field = None; })*
                self
            }

            /// These attributes, with those that `other` sets laid over them.
            #[must_use]
            #[inline]
            pub fn with(mut self, other: &Self) -> Self {
                $(if other.$field.is_some() { self.$field = other.$field; })*
                self
            }
        }
    };
}

qp_attributes! {
    /// The state to move to.
    state: QpState, STATE = 0;
    /// The state that the caller believes the queue pair to be in.
    cur_state: QpState, CUR_STATE = 1;
    /// Whether draining in SQD raises an event.
    sqd_notify: bool, EN_SQD_ASYNC_NOTIFY = 2;
    /// What peers may do through this queue pair.
    access: Access, ACCESS_FLAGS = 3;
    /// The entry of the port's P_Key table.
    pkey_index: u16, PKEY_INDEX = 4;
    /// The local port, from 1.
    port: u8, PORT = 5;
    /// The Q_Key that datagrams must carry.
    qkey: QKey, QKEY = 6;
    /// The path to the peer.
    av: AhAttr, AV = 7;
    /// The size at which messages are cut into packets. Both ends must agree.
    path_mtu: Mtu, PATH_MTU = 8;
    /// How long to wait for an acknowledgement.
    timeout: AckTimeout, TIMEOUT = 9;
    /// Resends after timeouts and sequence errors, from 0 to 7. Seven is finite.
    retry_count: u8, RETRY_CNT = 10;
    /// Resends after RNR NAKs, from 0 to 7. Seven is without end.
    rnr_retry: u8, RNR_RETRY = 11;
    /// The first PSN to expect.
    rq_psn: Psn, RQ_PSN = 12;
    /// READs and atomics outstanding at once.
    max_rd_atomic: u8, MAX_QP_RD_ATOMIC = 13;
    /// An alternate path. The simulator refuses it.
    alt_path: AhAttr, ALT_PATH = 14;
    /// The wait that this end's RNR NAKs ask for.
    min_rnr_timer: RnrTimer, MIN_RNR_TIMER = 15;
    /// The first PSN to send.
    sq_psn: Psn, SQ_PSN = 16;
    /// The peer's READs and atomics served at once.
    max_dest_rd_atomic: u8, MAX_DEST_RD_ATOMIC = 17;
    /// The state of migration to the alternate path. The simulator refuses all but `Migrated`.
    path_mig_state: MigrationState, PATH_MIG_STATE = 18;
    /// The peer's queue pair.
    dest_qpn: Qpn, DEST_QPN = 20;
}

c_enum! {
    /// The states of automatic path migration.
    #[doc(alias = "ibv_mig_state")]
    pub enum MigrationState {
        /// No alternate path is in readiness.
        Migrated = 0 => "MIGRATED",
        /// An alternate path is loaded.
        Rearm = 1 => "REARM",
        /// Both ends are ready to migrate.
        Armed = 2 => "ARMED",
    }
}
