//! The table of Soft-RoCE's known differences, taken on Linux 6.12 with rdma-core 44.
//!
//! Each reason names the function that causes it: in the kernel's `rdma_rxe` driver, or where it
//! says "provider", in rdma-core.

/// What a quirk looks like: a difference's `what: seen`, and the cases that show it. The text must
/// match exactly, but a final `*` stands for a tail that varies, such as an error's message.
type Sign = (&'static str, &'static [&'static str]);

macro_rules! quirks {
    ($($(#[doc = $doc:literal])+ $name:ident { $($seen:literal => $cases:expr,)* })*) => {
        /// A known difference between Soft-RoCE and hardware.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
        pub enum Quirk {
            $($(#[doc = $doc])+ $name,)*
        }

        impl Quirk {
            /// The whole table.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// What Soft-RoCE does, and why.
            pub fn reason(self) -> &'static str {
                match self {
                    $(Self::$name => concat!($($doc),+).trim_start(),)*
                }
            }

            pub(super) fn signs(self) -> &'static [Sign] {
                match self {
                    $(Self::$name => &[$(($seen, &$cases)),*],)*
                }
            }
        }
    };
}

quirks! {
    /// It does not hold max_dest_rd_atomic or a P_Key index to their limits (`rxe_qp_chk_attr`).
    UncheckedLimits {
        "INIT to RTR: success" => ["device.max_dest_rd_atomic"],
        "RESET to INIT: success" => ["device.pkey_index_out_of_range"],
    }
    /// It checks a mask only if STATE is in it (`rxe_qp_from_attr`).
    UncheckedWithoutState {
        "a mask without STATE: success" => ["transition.mask_without_state_is_checked"],
    }
    /// It never raises COMM_EST: the driver has no code for it.
    NoCommEstablished {
        "b's asynchronous events: none" => ["state.rtr_raises_comm_est"],
    }
    /// Returning from SQD to RTS does not restart the send queue, so held sends wait for the next
    /// post (`rxe_qp_from_attr`).
    HeldSendsStall {
        "a's send: nothing" => ["state.sqd_holds_sends"],
    }
    /// A message that is due for retransmission counts as not started, so SQD holds it and calls
    /// the queue drained (`req_retry`, `req_check_sq_drain_done`).
    DrainsEarly {
        "a's asynchronous events: SQ_DRAINED" => ["state.sqd_finishes_started_message"],
        "a's send: nothing" => ["state.sqd_finishes_started_message"],
    }
    /// It raises SQ_DRAINED whether or not that was asked for (`req_check_sq_drain_done`).
    AlwaysNotifiesOfDrain {
        "a's asynchronous events: SQ_DRAINED" => ["state.sqd_without_notification"],
    }
    /// It has no SQE state: a failed UC or UD send leads to ERR (`rxe_requester`).
    NoSqe {
        "a's state: ERR" => [
            "state.sqe_flushes_sends",
            "state.sqe_receives",
            "state.sqe_recovers",
            "uc.bad_source",
            "uc.unsupported_opcodes",
            "ud.address_in_other_domain",
            "ud.bad_source",
            "ud.unsupported_opcode",
        ],
    }
    /// A request that fails before it is sent moves the queue pair to ERR first, so it and all
    /// unacknowledged requests before it are flushed (`rxe_requester`, `flush_send_queue`).
    LocalErrorsAreFlushes {
        "a's send: WR_FLUSH_ERR" => [
            "memory.deregistered_source",
            "rc_error.order_around_local_error",
            "rc_error.source_in_other_domain",
            "rc_error.source_out_of_range",
            "rc_error.source_with_bad_lkey",
            "rc_error.write_with_both_keys_bad",
            "state.sqe_flushes_sends",
            "state.sqe_receives",
            "state.sqe_recovers",
            "uc.bad_source",
            "uc.unsupported_opcodes",
            "ud.address_in_other_domain",
            "ud.bad_source",
            "ud.unsupported_opcode",
        ],
        "b's send: WR_FLUSH_ERR" => [
            "window.bind_in_other_domain",
            "window.bind_needs_local_write",
            "window.bind_needs_permission",
            "window.bind_out_of_range",
            "window.type2_refuses_rebinding",
        ],
    }
    /// Posting a receive does not enter the kernel, so nothing flushes one that is posted in ERR
    /// (the provider's `rxe_post_recv`).
    NoFlushOfNewReceives {
        "the receive: None" => ["state.error_flushes_new_receives"],
    }
    /// Too many gather entries or inline bytes give EINVAL (the provider's `validate_send_wr`).
    ExcessGivesEinval {
        "post_send: EINVAL (*" => ["post.excess_inline_data", "post.excess_send_sges"],
    }
    /// A slot comes free when its request completes, polled or not (both `do_complete`s).
    SlotsFreeOnCompletion {
        "post_send: success" => [
            "post.send_slot_needs_polling",
            "post.unsignaled_sends_fill_the_queue",
        ],
        "post_recv: success" => ["post.receive_slot_needs_polling"],
    }
    /// An overrun raises CQ_ERR alone: the driver never raises QP_FATAL (`rxe_cq_post`).
    NoQpFatal {
        "a's asynchronous events: none" => ["cq.overrun"],
    }
    /// A flush does not count as solicited (`flush_recv_wqe`).
    FlushIsNotSolicited {
        "a completion event: false" => ["cq.solicited_error"],
    }
    /// Completions outlive their queue pair: neither `rxe_qp_reset` nor the provider cleans the CQ.
    NoPurge {
        "b's receive: SUCCESS" => ["teardown.unpolled_completions_are_purged"],
    }
    /// A receive with a bad key, range or permission gives LOC_QP_OP_ERR (`send_data_in`).
    BadReceiveKey {
        "b's receive: LOC_QP_OP_ERR" => [
            "memory.deregistered_receive",
            "rc_error.receive_in_other_domain",
            "rc_error.receive_out_of_range",
            "rc_error.receive_read_only",
            "rc_error.receive_with_bad_lkey",
            "uc.bad_receive",
            "ud.bad_receive",
        ],
    }
    /// An RC or UC receive that is too short counts as malformed, because `copy_data` gives EINVAL
    /// where `send_data_in` looks for ENOSPC.
    ShortReceive {
        "a's send: REM_OP_ERR" => ["rc_error.send_exceeds_receive"],
        "b's receive: LOC_QP_OP_ERR" => ["rc_error.send_exceeds_receive", "uc.short_receive"],
        "b's state: ERR" => ["uc.short_receive"],
    }
    /// A responder that refuses a request raises no event (`do_class_ac_error`).
    NoResponderEvents {
        "b's asynchronous events: none" => [
            "rc_error.illegal_opcode_sequence",
            "rc_error.no_responder_resources",
            "rc_error.qp_forbids_atomic",
            "rc_error.qp_forbids_read",
            "rc_error.qp_forbids_write",
            "rc_error.read_out_of_range",
            "rc_error.read_with_bad_rkey",
            "rc_error.region_forbids_atomic",
            "rc_error.region_forbids_read",
            "rc_error.region_forbids_write",
            "rc_error.target_in_other_domain",
            "rc_error.write_out_of_range",
            "rc_error.write_with_bad_rkey",
        ],
    }
    /// The receive of a refused WRITE with immediate gets the requester's status (`rxe_receiver`).
    WriteWithImmediateStatus {
        "b's receive: REM_ACCESS_ERR" => ["rc_error.write_with_immediate_and_bad_rkey"],
    }
    /// A responder reuses the slots of READs and atomics that it has served, and never runs out
    /// (`check_resource`).
    EndlessResponderResources {
        "the first failure: None" => ["rc_error.too_many_atomics", "rc_error.too_many_reads"],
    }
    /// A retry_cnt of 7 is never counted down (`rxe_completer`).
    EndlessRetries {
        "a's send: nothing" => ["retry.retry_seven_is_finite"],
    }
    /// A fence waits for every READ and atomic that has been started, its own and later ones too,
    /// so a fenced request may never be retransmitted (`rxe_wqe_is_fenced`).
    FenceBlocksResending {
        "a's send: nothing" => ["retry.fenced_request_is_resent"],
    }
    /// Posting refuses an atomic that is misaligned or has a short buffer, and lets a long buffer
    /// through (the provider's `validate_send_wr`).
    AtomicsCheckedAtPost {
        "a valid call: EINVAL (*" => [
            "atomic.alignment_before_key",
            "atomic.buffer_of_wrong_length",
            "atomic.misaligned",
        ],
        "a's send: SUCCESS" => ["atomic.buffer_of_wrong_length"],
        "a's state: RTS" => ["atomic.buffer_of_wrong_length"],
    }
    /// When a UC WRITE with immediate finds no receive at its last packet, the responder goes on
    /// expecting that packet, and drops new messages (`check_op_seq`, `do_class_d1e_error`).
    UcStuckInWrite {
        "the next message lands: false" => ["uc.write_without_receive"],
    }
    /// A datagram above the MTU is not sent, and completes with SUCCESS (`rxe_requester`).
    OversizedDatagram {
        "a's send: SUCCESS" => ["ud.above_mtu"],
        "a's state: RTS" => ["ud.above_mtu"],
    }
    /// A request's Q_Key is sent as it is, bit 31 or not (`init_req_packet`).
    LiteralQKey {
        "the receive: None" => ["ud.controlled_qkey"],
    }
    /// A shared receive's key is checked against the queue pair's protection domain
    /// (`send_data_in`).
    SrqKeysOfQueuePair {
        "a's send: REM_OP_ERR" => ["srq.keys_of_its_domain"],
        "b's receive: LOC_QP_OP_ERR" => ["srq.keys_of_its_domain"],
        "a's send: SUCCESS" => ["srq.keys_of_another_domain"],
        "b's receive: SUCCESS" => ["srq.keys_of_another_domain"],
    }
    /// Access through a window is held to the region's range, and not the window's (`check_rkey`).
    WindowsHaveNoBounds {
        "a's send: SUCCESS" => ["window.bounds"],
        "b's memory: another byte, *" => ["window.bounds"],
    }
    /// Any queue pair can invalidate a type 2 window (`rxe_check_invalidate_mw`).
    InvalidateIgnoresQueuePair {
        "b's state: RTS" => [
            "window.invalidate_through_other_queue_pair",
            "window.local_invalidate_on_other_queue_pair",
        ],
        "a's send: REM_ACCESS_ERR" => [
            "window.invalidate_through_other_queue_pair",
            "window.local_invalidate_on_other_queue_pair",
        ],
        "b's memory: the old byte, *" => [
            "window.invalidate_through_other_queue_pair",
            "window.local_invalidate_on_other_queue_pair",
        ],
    }
    /// A bind must name the window's current key (`rxe_bind_mw`). The `ibverbs` backend takes the
    /// new key for current once a bind is posted, so after one that fails, all later ones do.
    FailedBindLosesKey {
        "b's send: WR_FLUSH_ERR" => ["window.flushed_bind_changes_nothing"],
    }
    /// A local invalidate fails on UC: the driver's table has it for RC alone (`wr_opcode_mask`).
    NoInvalidateOnUc {
        "b's send: WR_FLUSH_ERR" => ["window.on_uc"],
    }
    /// Posting refuses a bind on UD (the provider's `validate_send_wr`).
    BindCheckedAtPost {
        "a valid call: EINVAL (*" => ["window.on_ud"],
    }
    /// Deregistering a region under a bound window gives EINVAL (`rxe_dereg_mr`).
    BusyRegionGivesEinval {
        "dereg_mr: EINVAL (*" => ["window.region_is_busy"],
    }
    /// A receive that invalidated a key lacks WC_WITH_INV: the responder's `do_complete` sets the
    /// kernel's flag, which is another bit than user space's.
    NoInvalidateFlag {
        "the invalidated key: None" => ["window.send_with_invalidate"],
    }
    /// Invalidating a type 2 window that is not bound would follow a null pointer in the kernel
    /// (`rxe_do_invalidate_mw`). This was read in the source, and nothing here tries it.
    InvalidateCrashes {}
}
