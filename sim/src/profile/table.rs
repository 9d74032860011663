//! The profiles, from a reading of Linux 6.12 and rdma-core 65.
//!
//! Each line names its source: a function or constant of the driver or its provider. A limit that
//! comes from firmware stays the default device's, which has those of a ConnectX-5.

use verbsim_verbs::Errno;

use super::{Feature, Habits, Model, sizes};

const UNSUPPORTED: Errno = Errno::EOPNOTSUPP;

pub(super) static MLX5: Model = Model {
    name: "mlx5",
    limits: |_| {},
    max_inline: Some(sizes::MLX5_REQUEST), // mlx5_calc_send_wqe, which takes the headers from it
    lacks: &[
        (Feature::Sqd, Errno::EINVAL), // __mlx5_ib_modify_qp has no command for RTS to SQD
        (Feature::SrqResize, Errno::EINVAL), // mlx5_ib_modify_srq
    ],
    habits: Habits::NO_ROOM_BEFORE_RTS // set_qp_operational_state, _mlx5_post_send
        .union(Habits::REREG_CHANGES_KEYS) // can_use_umr_rereg_access
        .union(Habits::INVALIDATES_AFTER_ACK), // not in the driver: reported of the hardware
    passes_max_qp_wr: false,
    size_qp: sizes::mlx5,
    size_queue: sizes::ring_with_a_gap, // create_cq, mlx5_alloc_srq_buf
};

pub(super) static IRDMA: Model = Model {
    name: "irdma",
    limits: |it| {
        it.max_mr_size = 1 << 45; // IRDMA_MAX_MR_SIZE
        it.max_pd = 1 << 18; // IRDMA_MAX_PDS
        it.max_cqe = (1 << 20) - 2; // irdma_query_device, IRDMA_MAX_CQ_SIZE
        it.max_qp_wr = 4063; // IRDMA_MAX_QP_WRS
        it.max_sge = 13; // IRDMA_MAX_WQ_FRAGMENT_COUNT
        it.max_qp_rd_atom = 127; // ICRDMA_MAX_IRD_SIZE
        it.max_qp_init_rd_atom = 255; // ICRDMA_MAX_ORD_SIZE
        it.max_mcast_qp_attach = 8; // IRDMA_MAX_MGS_PER_CTX
        (it.max_srq, it.max_srq_wr, it.max_srq_sge) = (0, 0, 0); // irdma_query_device
    },
    max_inline: Some(101), // IRDMA_MAX_INLINE_DATA_SIZE
    lacks: &[
        (Feature::InfiniBand, UNSUPPORTED),   // irdma_get_link_layer
        (Feature::RoceV1, UNSUPPORTED),       // irdma_roce_port_immutable
        (Feature::Uc, UNSUPPORTED),           // irdma_validate_qp_attrs
        (Feature::Xrc, UNSUPPORTED),          // irdma_validate_qp_attrs
        (Feature::Atomics, Errno::EINVAL),    // irdma_query_device, irdma_upost_send
        (Feature::Srq, UNSUPPORTED),          // irdma_dev_ops
        (Feature::OnDemand, UNSUPPORTED),     // irdma_query_device
        (Feature::DeviceMemory, UNSUPPORTED), // irdma_dev_ops
        (Feature::ExtendedQp, UNSUPPORTED),   // irdma_uctx_ops
    ],
    habits: Habits::BIND_UPDATES_RKEY // irdma_upost_send
        .union(Habits::PLACES_IN_ANY_ORDER) // irdma_uctx_ops has no query_qp_data_in_order
        .union(Habits::EXCESS_IS_INVALID), // irdma_uk_send, irdma_uk_inline_send
    passes_max_qp_wr: true, // irdma_ucreate_qp
    size_qp: sizes::irdma,
    size_queue: Model::DEFAULT.size_queue, // ucreate_cq reports what was asked for
};

pub(super) static BNXT_RE: Model = Model {
    name: "bnxt_re",
    limits: |it| {
        it.max_mr_size = 1 << 39; // BNXT_RE_MAX_MR_SIZE
        it.max_pd = 1 << 16; // bnxt_qplib_get_dev_attr
        it.max_qp = 1 << 16; // BNXT_RE_MAX_QPC_COUNT
        it.max_cq = 1 << 16; // BNXT_RE_MAX_CQ_COUNT
        it.max_mr = 1 << 18; // BNXT_RE_MAX_MRW_COUNT_256K
        it.max_cqe = (1 << 20) - 1; // BNXT_QPLIB_MAX_CQ_WQES
        (it.max_sge, it.max_srq_sge) = (6, 6); // BNXT_STATIC_MAX_SGE
        (it.max_qp_rd_atom, it.max_qp_init_rd_atom) = (126, 126); // BNXT_QPLIB_MAX_OUT_RD_ATOM
        (it.max_mcast_grp, it.max_mcast_qp_attach) = (0, 0); // bnxt_re_query_device
    },
    max_inline: Some(96), // bnxt_qplib_get_dev_attr: the room of six gather entries
    lacks: &[
        (Feature::InfiniBand, UNSUPPORTED),   // bnxt_re_get_link_layer
        (Feature::Uc, Errno::EINVAL),         // bnxt_re_check_qp_limits
        (Feature::Xrc, UNSUPPORTED),          // bnxt_re_dev_ops
        (Feature::SrqResize, Errno::EINVAL),  // bnxt_re_modify_srq
        (Feature::Windows, UNSUPPORTED),      // bnxt_re_cntx_ops
        (Feature::Multicast, UNSUPPORTED),    // bnxt_re_cntx_ops
        (Feature::Rereg, UNSUPPORTED),        // bnxt_re_cntx_ops
        (Feature::OnDemand, UNSUPPORTED),     // bnxt_re_query_device
        (Feature::DeviceMemory, UNSUPPORTED), // bnxt_re_dev_ops
        (Feature::ExtendedCq, UNSUPPORTED),   // bnxt_re_cntx_ops
        (Feature::Timestamps, UNSUPPORTED),   // bnxt_re_cntx_ops
    ],
    habits: Habits::PLACES_IN_ANY_ORDER, // bnxt_re_cntx_ops has no query_qp_data_in_order
    ..Model::DEFAULT                     // bnxt_re_init_depth no longer rounds
};

pub(super) static RXE: Model = Model {
    name: "rxe",
    limits: |it| {
        (it.max_pd, it.max_cq) = (1 << 20, 1 << 20); // RXE_MAX_PD, RXE_MAX_CQ
        (it.max_mr, it.max_mw) = ((1 << 19) - 1, (1 << 19) - 1); // RXE_MAX_MR, RXE_MAX_MW
        it.max_cqe = (1 << 15) - 1; // RXE_MAX_LOG_CQE
        it.max_qp = (1 << 20) - 16; // RXE_MAX_QP
        (it.max_qp_wr, it.max_srq_wr) = (1 << 20, 1 << 20); // RXE_MAX_QP_WR, RXE_MAX_SRQ_WR
        (it.max_sge, it.max_srq_sge) = (32, 27); // RXE_MAX_SGE, RXE_MAX_SRQ_SGE
        (it.max_qp_rd_atom, it.max_qp_init_rd_atom) = (128, 128); // RXE_MAX_QP_RD_ATOM
        it.max_ah = (1 << 15) - 1; // RXE_MAX_AH
        it.max_srq = (1 << 20) - 0x2_0001; // RXE_MAX_SRQ
        it.max_mcast_qp_attach = 56; // RXE_MAX_MCAST_QP_ATTACH
    },
    max_inline: Some(512), // RXE_MAX_INLINE_DATA
    lacks: &[
        (Feature::InfiniBand, UNSUPPORTED),   // rxe_get_link_layer
        (Feature::RoceV1, UNSUPPORTED),       // rxe_port_immutable
        (Feature::Xrc, UNSUPPORTED),          // rxe_qp_chk_init
        (Feature::Rereg, UNSUPPORTED),        // rxe_ctx_ops, although the driver has some
        (Feature::OnDemand, UNSUPPORTED),     // rxe_init_device_param
        (Feature::DmaBuf, UNSUPPORTED),       // rxe_ctx_ops
        (Feature::DeviceMemory, UNSUPPORTED), // rxe_ctx_ops
        (Feature::Timestamps, UNSUPPORTED),   // rxe_init_device_param
    ],
    habits: Habits::EXCESS_IS_INVALID // validate_send_wr
        .union(Habits::CHECKS_ALIGNMENT) // validate_send_wr
        .union(Habits::RETRIES_FOR_EVER) // rxe_completer
        .union(Habits::NO_SQE) // rxe_requester
        .union(Habits::PLACES_IN_ANY_ORDER) // rxe_ctx_ops has no query_qp_data_in_order
        .union(Habits::REFUSES_QUIETLY) // rxe_receiver
        .union(Habits::KEEPS_LATE_RECEIVES), // the provider's rxe_post_recv
    passes_max_qp_wr: false,
    size_qp: sizes::rxe,
    size_queue: sizes::ring_with_a_gap, // rxe_queue_init
};
