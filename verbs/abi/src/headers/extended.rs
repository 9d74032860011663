//! The extended interfaces: attributes that grew, and queues that carry their own functions.

declare! {
    records {
        struct ibv_query_device_ex_input {
            comp_mask: u32,
        }
        // The capabilities that no user of this crate looks into are declared by their size.
        struct ibv_device_attr_ex {
            orig_attr: ibv_device_attr,
            comp_mask: u32,
            odp_caps: ibv_odp_caps,
            completion_timestamp_mask: u64,
            hca_core_clock: u64,
            device_cap_flags_ex: u64,
            tso_caps: [u32; 2],
            rss_caps: [u64; 4],
            max_wq_type_rq: u32,
            packet_pacing_caps: [u32; 3],
            raw_packet_caps: u32,
            tm_caps: [u32; 5],
            cq_mod_caps: [u16; 2],
            max_dm_size: u64,
            pci_atomic_caps: [u16; 3],
            xrc_odp_caps: u32,
            phys_port_cnt_ex: u32,
        }
        // Its second member has the capabilities of RC, UC and UD.
        struct ibv_odp_caps {
            general_caps: u64,
            per_transport_caps: [u32; 3],
        }
        struct ibv_alloc_dm_attr {
            length: usize,
            log_align_req: u32,
            comp_mask: u32,
        }
        struct ibv_dm {
            context: *mut ibv_context,
            memcpy_to_dm: Option<unsafe extern "C" fn(*mut ibv_dm, u64, *const c_void, usize) -> c_int>,
            memcpy_from_dm: Option<unsafe extern "C" fn(*mut c_void, *mut ibv_dm, u64, usize) -> c_int>,
            comp_mask: u32,
            handle: u32,
        }
        struct ibv_xrcd_init_attr {
            comp_mask: u32,
            fd: c_int,
            oflags: c_int,
        }
        struct ibv_xrcd {
            context: *mut ibv_context,
        }
        struct ibv_qp_open_attr {
            comp_mask: u32,
            qp_num: u32,
            xrcd: *mut ibv_xrcd,
            qp_context: *mut c_void,
            qp_type: u32,
        }
        struct ibv_td_init_attr {
            comp_mask: u32,
        }
        struct ibv_td {
            context: *mut ibv_context,
        }
        struct ibv_parent_domain_init_attr {
            pd: *mut ibv_pd,
            td: *mut ibv_td,
            comp_mask: u32,
            alloc: *mut c_void,
            free: *mut c_void,
            pd_context: *mut c_void,
        }
        struct ibv_srq_init_attr_ex {
            srq_context: *mut c_void,
            attr: ibv_srq_attr,
            comp_mask: u32,
            srq_type: u32,
            pd: *mut ibv_pd,
            xrcd: *mut ibv_xrcd,
            cq: *mut ibv_cq,
            tm_cap: [u32; 2],
        }
        struct ibv_cq_init_attr_ex {
            cqe: u32,
            cq_context: *mut c_void,
            channel: *mut ibv_comp_channel,
            comp_vector: u32,
            wc_flags: u64,
            comp_mask: u32,
            flags: u32,
            parent_domain: *mut ibv_pd,
        }
        struct ibv_poll_cq_attr {
            comp_mask: u32,
        }
        struct ibv_wc_tm_info {
            tag: u64,
            r#priv: u32,
        }
        // It starts as an `ibv_cq` does.
        struct ibv_cq_ex {
            context: *mut ibv_context,
            channel: *mut ibv_comp_channel,
            cq_context: *mut c_void,
            handle: u32,
            cqe: c_int,
            mutex: pthread_mutex_t,
            cond: pthread_cond_t,
            comp_events_completed: u32,
            async_events_completed: u32,
            comp_mask: u32,
            status: u32,
            wr_id: u64,
            start_poll: Option<unsafe extern "C" fn(*mut ibv_cq_ex, *mut ibv_poll_cq_attr) -> c_int>,
            next_poll: Option<unsafe extern "C" fn(*mut ibv_cq_ex) -> c_int>,
            end_poll: Option<unsafe extern "C" fn(*mut ibv_cq_ex)>,
            read_opcode: Option<unsafe extern "C" fn(*mut ibv_cq_ex) -> u32>,
            read_vendor_err: Option<unsafe extern "C" fn(*mut ibv_cq_ex) -> u32>,
            read_byte_len: Option<unsafe extern "C" fn(*mut ibv_cq_ex) -> u32>,
            read_imm_data: Option<unsafe extern "C" fn(*mut ibv_cq_ex) -> u32>,
            read_qp_num: Option<unsafe extern "C" fn(*mut ibv_cq_ex) -> u32>,
            read_src_qp: Option<unsafe extern "C" fn(*mut ibv_cq_ex) -> u32>,
            read_wc_flags: Option<unsafe extern "C" fn(*mut ibv_cq_ex) -> u32>,
            read_slid: Option<unsafe extern "C" fn(*mut ibv_cq_ex) -> u32>,
            read_sl: Option<unsafe extern "C" fn(*mut ibv_cq_ex) -> u8>,
            read_dlid_path_bits: Option<unsafe extern "C" fn(*mut ibv_cq_ex) -> u8>,
            read_completion_ts: Option<unsafe extern "C" fn(*mut ibv_cq_ex) -> u64>,
            read_cvlan: Option<unsafe extern "C" fn(*mut ibv_cq_ex) -> u16>,
            read_flow_tag: Option<unsafe extern "C" fn(*mut ibv_cq_ex) -> u32>,
            read_tm_info: Option<unsafe extern "C" fn(*mut ibv_cq_ex, *mut ibv_wc_tm_info)>,
            read_completion_wallclock_ns: Option<unsafe extern "C" fn(*mut ibv_cq_ex) -> u64>,
        }
        struct ibv_data_buf {
            addr: *mut c_void,
            length: usize,
        }
        struct ibv_qp_ex {
            qp_base: ibv_qp,
            comp_mask: u64,
            wr_id: u64,
            wr_flags: u32,
            wr_atomic_cmp_swp: Option<unsafe extern "C" fn(*mut ibv_qp_ex, u32, u64, u64, u64)>,
            wr_atomic_fetch_add: Option<unsafe extern "C" fn(*mut ibv_qp_ex, u32, u64, u64)>,
            wr_bind_mw: Option<
                unsafe extern "C" fn(*mut ibv_qp_ex, *mut ibv_mw, u32, *const ibv_mw_bind_info),
            >,
            wr_local_inv: Option<unsafe extern "C" fn(*mut ibv_qp_ex, u32)>,
            wr_rdma_read: Option<unsafe extern "C" fn(*mut ibv_qp_ex, u32, u64)>,
            wr_rdma_write: Option<unsafe extern "C" fn(*mut ibv_qp_ex, u32, u64)>,
            wr_rdma_write_imm: Option<unsafe extern "C" fn(*mut ibv_qp_ex, u32, u64, u32)>,
            wr_send: Option<unsafe extern "C" fn(*mut ibv_qp_ex)>,
            wr_send_imm: Option<unsafe extern "C" fn(*mut ibv_qp_ex, u32)>,
            wr_send_inv: Option<unsafe extern "C" fn(*mut ibv_qp_ex, u32)>,
            wr_send_tso: Option<unsafe extern "C" fn(*mut ibv_qp_ex, *mut c_void, u16, u16)>,
            wr_set_ud_addr: Option<unsafe extern "C" fn(*mut ibv_qp_ex, *mut ibv_ah, u32, u32)>,
            wr_set_xrc_srqn: Option<unsafe extern "C" fn(*mut ibv_qp_ex, u32)>,
            wr_set_inline_data: Option<unsafe extern "C" fn(*mut ibv_qp_ex, *mut c_void, usize)>,
            wr_set_inline_data_list: Option<
                unsafe extern "C" fn(*mut ibv_qp_ex, usize, *const ibv_data_buf),
            >,
            wr_set_sge: Option<unsafe extern "C" fn(*mut ibv_qp_ex, u32, u64, u32)>,
            wr_set_sge_list: Option<unsafe extern "C" fn(*mut ibv_qp_ex, usize, *const ibv_sge)>,
            wr_start: Option<unsafe extern "C" fn(*mut ibv_qp_ex)>,
            wr_complete: Option<unsafe extern "C" fn(*mut ibv_qp_ex) -> c_int>,
            wr_abort: Option<unsafe extern "C" fn(*mut ibv_qp_ex)>,
            wr_atomic_write: Option<unsafe extern "C" fn(*mut ibv_qp_ex, u32, u64, *const c_void)>,
        }
        struct ibv_ece {
            vendor_id: u32,
            options: u32,
            comp_mask: u32,
        }
        struct ibv_grh {
            version_tclass_flow: u32,
            paylen: u16,
            next_hdr: u8,
            hop_limit: u8,
            sgid: ibv_gid,
            dgid: ibv_gid,
        }
    }
    constants {
        IBV_NODE_CA: c_int = 1;
        IBV_TRANSPORT_IB: c_int = 0;
        IBV_TRANSPORT_IWARP: c_int = 1;
        IBV_TRANSPORT_UNSPECIFIED: c_int = 4;
        IBV_FORK_UNNEEDED: u32 = 2;
        IBV_ACCESS_OPTIONAL_RANGE: u32 = 0x3FF0_0000;
        IBV_QPF_GRH_REQUIRED: u8 = 1;

        // ibv_port_cap_flags
        IBV_PORT_CM_SUP: u32 = 1 << 16;
        IBV_PORT_CLIENT_REG_SUP: u32 = 1 << 25;
        IBV_PORT_IP_BASED_GIDS: u32 = 1 << 26;

        // ibv_rereg_mr_err_code
        IBV_REREG_MR_ERR_INPUT: c_int = -1;
        IBV_REREG_MR_ERR_DO_FORK_OLD: c_int = -3;
        IBV_REREG_MR_ERR_CMD: c_int = -4;
        IBV_REREG_MR_ERR_CMD_AND_DO_FORK_NEW: c_int = -5;

        // ibv_parent_domain_init_attr_mask
        IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS: u32 = 1;
        IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT: u32 = 1 << 1;

        // ibv_srq_init_attr_mask, and ibv_srq_type
        IBV_SRQ_INIT_ATTR_TYPE: u32 = 1;
        IBV_SRQ_INIT_ATTR_PD: u32 = 1 << 1;
        IBV_SRQ_INIT_ATTR_XRCD: u32 = 1 << 2;
        IBV_SRQ_INIT_ATTR_CQ: u32 = 1 << 3;
        IBV_SRQT_BASIC: u32 = 0;
        IBV_SRQT_XRC: u32 = 1;

        // ibv_xrcd_init_attr_mask, and ibv_qp_open_attr_mask
        IBV_XRCD_INIT_ATTR_FD: u32 = 1;
        IBV_XRCD_INIT_ATTR_OFLAGS: u32 = 1 << 1;
        IBV_QP_OPEN_ATTR_NUM: u32 = 1;
        IBV_QP_OPEN_ATTR_XRCD: u32 = 1 << 1;
        IBV_QP_OPEN_ATTR_CONTEXT: u32 = 1 << 2;
        IBV_QP_OPEN_ATTR_TYPE: u32 = 1 << 3;

        // ibv_odp_general_caps, ibv_odp_transport_cap_bits, and what ibv_advise_mr takes
        IBV_ODP_SUPPORT: u64 = 1;
        IBV_ODP_SUPPORT_IMPLICIT: u64 = 1 << 1;
        IBV_ODP_SUPPORT_SEND: u32 = 1;
        IBV_ODP_SUPPORT_RECV: u32 = 1 << 1;
        IBV_ODP_SUPPORT_WRITE: u32 = 1 << 2;
        IBV_ODP_SUPPORT_READ: u32 = 1 << 3;
        IBV_ODP_SUPPORT_ATOMIC: u32 = 1 << 4;
        IBV_ODP_SUPPORT_SRQ_RECV: u32 = 1 << 5;
        IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE: u32 = 1;
        IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT: u32 = 2;
        IBV_ADVISE_MR_FLAG_FLUSH: u32 = 1;
        IBV_DM_MASK_HANDLE: u32 = 1;

        // ibv_cq_init_attr_mask, ibv_create_cq_attr_flags and ibv_create_cq_wc_flags
        IBV_CQ_INIT_ATTR_MASK_FLAGS: u32 = 1;
        IBV_CQ_INIT_ATTR_MASK_PD: u32 = 1 << 1;
        IBV_CREATE_CQ_ATTR_SINGLE_THREADED: u32 = 1;
        IBV_WC_STANDARD_FLAGS: u64 = 0x7F;
        IBV_WC_EX_WITH_COMPLETION_TIMESTAMP: u64 = 1 << 7;

        // ibv_qp_init_attr_mask, and ibv_qp_create_send_ops_flags
        IBV_QP_INIT_ATTR_XRCD: u32 = 1 << 1;
        IBV_QP_INIT_ATTR_SEND_OPS_FLAGS: u32 = 1 << 6;
        IBV_QP_EX_WITH_RDMA_WRITE: u64 = 1;
        IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM: u64 = 1 << 1;
        IBV_QP_EX_WITH_SEND: u64 = 1 << 2;
        IBV_QP_EX_WITH_SEND_WITH_IMM: u64 = 1 << 3;
        IBV_QP_EX_WITH_RDMA_READ: u64 = 1 << 4;
        IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP: u64 = 1 << 5;
        IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD: u64 = 1 << 6;
        IBV_QP_EX_WITH_LOCAL_INV: u64 = 1 << 7;
        IBV_QP_EX_WITH_BIND_MW: u64 = 1 << 8;
        IBV_QP_EX_WITH_SEND_WITH_INV: u64 = 1 << 9;
    }
}
