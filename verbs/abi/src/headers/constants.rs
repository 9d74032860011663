//! Enumerators, flags and macros.

declare! {
    constants {
        // ibv_atomic_cap
        IBV_ATOMIC_NONE: u32 = 0;
        IBV_ATOMIC_HCA: u32 = 1;
        IBV_ATOMIC_GLOB: u32 = 2;

        // ibv_port_state
        IBV_PORT_NOP: u32 = 0;
        IBV_PORT_DOWN: u32 = 1;
        IBV_PORT_INIT: u32 = 2;
        IBV_PORT_ARMED: u32 = 3;
        IBV_PORT_ACTIVE: u32 = 4;
        IBV_PORT_ACTIVE_DEFER: u32 = 5;

        // ibv_mtu
        IBV_MTU_256: u32 = 1;
        IBV_MTU_512: u32 = 2;
        IBV_MTU_1024: u32 = 3;
        IBV_MTU_2048: u32 = 4;
        IBV_MTU_4096: u32 = 5;

        // ibv_gid_type
        IBV_GID_TYPE_IB: u32 = 0;
        IBV_GID_TYPE_ROCE_V1: u32 = 1;
        IBV_GID_TYPE_ROCE_V2: u32 = 2;

        // ibv_event_type
        IBV_EVENT_CQ_ERR: u32 = 0;
        IBV_EVENT_QP_FATAL: u32 = 1;
        IBV_EVENT_QP_REQ_ERR: u32 = 2;
        IBV_EVENT_QP_ACCESS_ERR: u32 = 3;
        IBV_EVENT_COMM_EST: u32 = 4;
        IBV_EVENT_SQ_DRAINED: u32 = 5;
        IBV_EVENT_PATH_MIG: u32 = 6;
        IBV_EVENT_PATH_MIG_ERR: u32 = 7;
        IBV_EVENT_DEVICE_FATAL: u32 = 8;
        IBV_EVENT_PORT_ACTIVE: u32 = 9;
        IBV_EVENT_PORT_ERR: u32 = 10;
        IBV_EVENT_LID_CHANGE: u32 = 11;
        IBV_EVENT_PKEY_CHANGE: u32 = 12;
        IBV_EVENT_SM_CHANGE: u32 = 13;
        IBV_EVENT_SRQ_ERR: u32 = 14;
        IBV_EVENT_SRQ_LIMIT_REACHED: u32 = 15;
        IBV_EVENT_QP_LAST_WQE_REACHED: u32 = 16;
        IBV_EVENT_CLIENT_REREGISTER: u32 = 17;
        IBV_EVENT_GID_CHANGE: u32 = 18;
        IBV_EVENT_WQ_FATAL: u32 = 19;

        // ibv_mw_type
        IBV_MW_TYPE_1: u32 = 1;
        IBV_MW_TYPE_2: u32 = 2;

        // ibv_qp_type
        IBV_QPT_RC: u32 = 2;
        IBV_QPT_UC: u32 = 3;
        IBV_QPT_UD: u32 = 4;
        IBV_QPT_RAW_PACKET: u32 = 8;
        IBV_QPT_XRC_SEND: u32 = 9;
        IBV_QPT_XRC_RECV: u32 = 10;
        IBV_QPT_DRIVER: u32 = 255;

        // ibv_qp_state
        IBV_QPS_RESET: u32 = 0;
        IBV_QPS_INIT: u32 = 1;
        IBV_QPS_RTR: u32 = 2;
        IBV_QPS_RTS: u32 = 3;
        IBV_QPS_SQD: u32 = 4;
        IBV_QPS_SQE: u32 = 5;
        IBV_QPS_ERR: u32 = 6;
        IBV_QPS_UNKNOWN: u32 = 7;

        // ibv_mig_state
        IBV_MIG_MIGRATED: u32 = 0;
        IBV_MIG_REARM: u32 = 1;
        IBV_MIG_ARMED: u32 = 2;

        // ibv_wr_opcode
        IBV_WR_RDMA_WRITE: u32 = 0;
        IBV_WR_RDMA_WRITE_WITH_IMM: u32 = 1;
        IBV_WR_SEND: u32 = 2;
        IBV_WR_SEND_WITH_IMM: u32 = 3;
        IBV_WR_RDMA_READ: u32 = 4;
        IBV_WR_ATOMIC_CMP_AND_SWP: u32 = 5;
        IBV_WR_ATOMIC_FETCH_AND_ADD: u32 = 6;
        IBV_WR_LOCAL_INV: u32 = 7;
        IBV_WR_BIND_MW: u32 = 8;
        IBV_WR_SEND_WITH_INV: u32 = 9;
        IBV_WR_TSO: u32 = 10;
        IBV_WR_DRIVER1: u32 = 11;
        IBV_WR_ATOMIC_WRITE: u32 = 15;

        // ibv_wc_status
        IBV_WC_SUCCESS: u32 = 0;
        IBV_WC_LOC_LEN_ERR: u32 = 1;
        IBV_WC_LOC_QP_OP_ERR: u32 = 2;
        IBV_WC_LOC_EEC_OP_ERR: u32 = 3;
        IBV_WC_LOC_PROT_ERR: u32 = 4;
        IBV_WC_WR_FLUSH_ERR: u32 = 5;
        IBV_WC_MW_BIND_ERR: u32 = 6;
        IBV_WC_BAD_RESP_ERR: u32 = 7;
        IBV_WC_LOC_ACCESS_ERR: u32 = 8;
        IBV_WC_REM_INV_REQ_ERR: u32 = 9;
        IBV_WC_REM_ACCESS_ERR: u32 = 10;
        IBV_WC_REM_OP_ERR: u32 = 11;
        IBV_WC_RETRY_EXC_ERR: u32 = 12;
        IBV_WC_RNR_RETRY_EXC_ERR: u32 = 13;
        IBV_WC_LOC_RDD_VIOL_ERR: u32 = 14;
        IBV_WC_REM_INV_RD_REQ_ERR: u32 = 15;
        IBV_WC_REM_ABORT_ERR: u32 = 16;
        IBV_WC_INV_EECN_ERR: u32 = 17;
        IBV_WC_INV_EEC_STATE_ERR: u32 = 18;
        IBV_WC_FATAL_ERR: u32 = 19;
        IBV_WC_RESP_TIMEOUT_ERR: u32 = 20;
        IBV_WC_GENERAL_ERR: u32 = 21;
        IBV_WC_TM_ERR: u32 = 22;
        IBV_WC_TM_RNDV_INCOMPLETE: u32 = 23;

        // ibv_wc_opcode
        IBV_WC_SEND: u32 = 0;
        IBV_WC_RDMA_WRITE: u32 = 1;
        IBV_WC_RDMA_READ: u32 = 2;
        IBV_WC_COMP_SWAP: u32 = 3;
        IBV_WC_FETCH_ADD: u32 = 4;
        IBV_WC_BIND_MW: u32 = 5;
        IBV_WC_LOCAL_INV: u32 = 6;
        IBV_WC_TSO: u32 = 7;
        IBV_WC_ATOMIC_WRITE: u32 = 9;
        IBV_WC_RECV: u32 = 128;
        IBV_WC_RECV_RDMA_WITH_IMM: u32 = 129;

        // ibv_device_cap_flags
        IBV_DEVICE_RESIZE_MAX_WR: u32 = 1;
        IBV_DEVICE_BAD_PKEY_CNTR: u32 = 1 << 1;
        IBV_DEVICE_BAD_QKEY_CNTR: u32 = 1 << 2;
        IBV_DEVICE_RAW_MULTI: u32 = 1 << 3;
        IBV_DEVICE_AUTO_PATH_MIG: u32 = 1 << 4;
        IBV_DEVICE_CHANGE_PHY_PORT: u32 = 1 << 5;
        IBV_DEVICE_UD_AV_PORT_ENFORCE: u32 = 1 << 6;
        IBV_DEVICE_CURR_QP_STATE_MOD: u32 = 1 << 7;
        IBV_DEVICE_SHUTDOWN_PORT: u32 = 1 << 8;
        IBV_DEVICE_INIT_TYPE: u32 = 1 << 9;
        IBV_DEVICE_PORT_ACTIVE_EVENT: u32 = 1 << 10;
        IBV_DEVICE_SYS_IMAGE_GUID: u32 = 1 << 11;
        IBV_DEVICE_RC_RNR_NAK_GEN: u32 = 1 << 12;
        IBV_DEVICE_SRQ_RESIZE: u32 = 1 << 13;
        IBV_DEVICE_N_NOTIFY_CQ: u32 = 1 << 14;
        IBV_DEVICE_MEM_WINDOW: u32 = 1 << 17;
        IBV_DEVICE_UD_IP_CSUM: u32 = 1 << 18;
        IBV_DEVICE_XRC: u32 = 1 << 20;
        IBV_DEVICE_MEM_MGT_EXTENSIONS: u32 = 1 << 21;
        IBV_DEVICE_MEM_WINDOW_TYPE_2A: u32 = 1 << 23;
        IBV_DEVICE_MEM_WINDOW_TYPE_2B: u32 = 1 << 24;
        IBV_DEVICE_RC_IP_CSUM: u32 = 1 << 25;
        IBV_DEVICE_RAW_IP_CSUM: u32 = 1 << 26;
        IBV_DEVICE_MANAGED_FLOW_STEERING: u32 = 1 << 29;

        // ibv_access_flags
        IBV_ACCESS_LOCAL_WRITE: u32 = 1;
        IBV_ACCESS_REMOTE_WRITE: u32 = 1 << 1;
        IBV_ACCESS_REMOTE_READ: u32 = 1 << 2;
        IBV_ACCESS_REMOTE_ATOMIC: u32 = 1 << 3;
        IBV_ACCESS_MW_BIND: u32 = 1 << 4;
        IBV_ACCESS_ZERO_BASED: u32 = 1 << 5;
        IBV_ACCESS_ON_DEMAND: u32 = 1 << 6;
        IBV_ACCESS_HUGETLB: u32 = 1 << 7;
        IBV_ACCESS_RELAXED_ORDERING: u32 = 1 << 20;

        // ibv_qp_attr_mask
        IBV_QP_STATE: u32 = 1;
        IBV_QP_CUR_STATE: u32 = 1 << 1;
        IBV_QP_EN_SQD_ASYNC_NOTIFY: u32 = 1 << 2;
        IBV_QP_ACCESS_FLAGS: u32 = 1 << 3;
        IBV_QP_PKEY_INDEX: u32 = 1 << 4;
        IBV_QP_PORT: u32 = 1 << 5;
        IBV_QP_QKEY: u32 = 1 << 6;
        IBV_QP_AV: u32 = 1 << 7;
        IBV_QP_PATH_MTU: u32 = 1 << 8;
        IBV_QP_TIMEOUT: u32 = 1 << 9;
        IBV_QP_RETRY_CNT: u32 = 1 << 10;
        IBV_QP_RNR_RETRY: u32 = 1 << 11;
        IBV_QP_RQ_PSN: u32 = 1 << 12;
        IBV_QP_MAX_QP_RD_ATOMIC: u32 = 1 << 13;
        IBV_QP_ALT_PATH: u32 = 1 << 14;
        IBV_QP_MIN_RNR_TIMER: u32 = 1 << 15;
        IBV_QP_SQ_PSN: u32 = 1 << 16;
        IBV_QP_MAX_DEST_RD_ATOMIC: u32 = 1 << 17;
        IBV_QP_PATH_MIG_STATE: u32 = 1 << 18;
        IBV_QP_CAP: u32 = 1 << 19;
        IBV_QP_DEST_QPN: u32 = 1 << 20;
        IBV_QP_RATE_LIMIT: u32 = 1 << 25;

        // ibv_send_flags
        IBV_SEND_FENCE: u32 = 1;
        IBV_SEND_SIGNALED: u32 = 1 << 1;
        IBV_SEND_SOLICITED: u32 = 1 << 2;
        IBV_SEND_INLINE: u32 = 1 << 3;
        IBV_SEND_IP_CSUM: u32 = 1 << 4;

        // ibv_wc_flags
        IBV_WC_GRH: u32 = 1;
        IBV_WC_WITH_IMM: u32 = 1 << 1;
        IBV_WC_IP_CSUM_OK: u32 = 1 << 2;
        IBV_WC_WITH_INV: u32 = 1 << 3;
        IBV_WC_TM_SYNC_REQ: u32 = 1 << 4;
        IBV_WC_TM_MATCH: u32 = 1 << 5;
        IBV_WC_TM_DATA_VALID: u32 = 1 << 6;

        // ibv_qp_init_attr_mask
        IBV_QP_INIT_ATTR_PD: u32 = 1;
        IBV_QP_INIT_ATTR_CREATE_FLAGS: u32 = 1 << 2;

        // ibv_qp_create_flags
        IBV_QP_CREATE_BLOCK_SELF_MCAST_LB: u32 = 1 << 1;

        // ibv_srq_attr_mask
        IBV_SRQ_MAX_WR: c_int = 1;
        IBV_SRQ_LIMIT: c_int = 1 << 1;

        // ibv_rereg_mr_flags
        IBV_REREG_MR_CHANGE_TRANSLATION: c_int = 1;
        IBV_REREG_MR_CHANGE_PD: c_int = 1 << 1;
        IBV_REREG_MR_CHANGE_ACCESS: c_int = 1 << 2;

        // Link layers
        IBV_LINK_LAYER_UNSPECIFIED: u8 = 0;
        IBV_LINK_LAYER_INFINIBAND: u8 = 1;
        IBV_LINK_LAYER_ETHERNET: u8 = 2;

        // rdma_cm_event_type
        RDMA_CM_EVENT_ADDR_RESOLVED: u32 = 0;
        RDMA_CM_EVENT_ADDR_ERROR: u32 = 1;
        RDMA_CM_EVENT_ROUTE_RESOLVED: u32 = 2;
        RDMA_CM_EVENT_ROUTE_ERROR: u32 = 3;
        RDMA_CM_EVENT_CONNECT_REQUEST: u32 = 4;
        RDMA_CM_EVENT_CONNECT_RESPONSE: u32 = 5;
        RDMA_CM_EVENT_CONNECT_ERROR: u32 = 6;
        RDMA_CM_EVENT_UNREACHABLE: u32 = 7;
        RDMA_CM_EVENT_REJECTED: u32 = 8;
        RDMA_CM_EVENT_ESTABLISHED: u32 = 9;
        RDMA_CM_EVENT_DISCONNECTED: u32 = 10;
        RDMA_CM_EVENT_DEVICE_REMOVAL: u32 = 11;
        RDMA_CM_EVENT_MULTICAST_JOIN: u32 = 12;
        RDMA_CM_EVENT_MULTICAST_ERROR: u32 = 13;
        RDMA_CM_EVENT_ADDR_CHANGE: u32 = 14;
        RDMA_CM_EVENT_TIMEWAIT_EXIT: u32 = 15;

        // rdma_port_space
        RDMA_PS_IPOIB: u32 = 0x2;
        RDMA_PS_TCP: u32 = 0x106;
        RDMA_PS_UDP: u32 = 0x111;
        RDMA_PS_IB: u32 = 0x13F;

        // rdma_cm_join_mc_attr_mask
        RDMA_CM_JOIN_MC_ATTR_ADDRESS: u32 = 1;
        RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS: u32 = 1 << 1;

        // rdma_cm_mc_join_flags
        RDMA_MC_JOIN_FLAG_FULLMEMBER: u32 = 0;
        RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER: u32 = 1;

        // Options of an id
        RDMA_OPTION_ID: c_int = 0;
        RDMA_OPTION_ID_TOS: c_int = 0;
        RDMA_OPTION_ID_REUSEADDR: c_int = 1;
        RDMA_OPTION_ID_AFONLY: c_int = 2;
        RDMA_OPTION_ID_ACK_TIMEOUT: c_int = 3;

        // The greatest depths
        RDMA_MAX_RESP_RES: u8 = 0xFF;
        RDMA_MAX_INIT_DEPTH: u8 = 0xFF;

        // The Q_Key of RDMA_PS_UDP
        RDMA_UDP_QKEY: u32 = 0x1234567;
    }
}
