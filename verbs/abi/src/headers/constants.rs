//! The enumerators, flags and macros that code names. The enums of `verbs` carry their own numbers.

declare! {
    constants {
        // ibv_atomic_cap
        IBV_ATOMIC_NONE: u32 = 0;
        IBV_ATOMIC_HCA: u32 = 1;

        // ibv_mtu
        IBV_MTU_1024: u32 = 3;

        // ibv_gid_type
        IBV_GID_TYPE_ROCE_V2: u32 = 2;

        // ibv_event_type
        IBV_EVENT_CQ_ERR: u32 = 0;
        IBV_EVENT_QP_FATAL: u32 = 1;
        IBV_EVENT_COMM_EST: u32 = 4;
        IBV_EVENT_PATH_MIG_ERR: u32 = 7;
        IBV_EVENT_SRQ_ERR: u32 = 14;
        IBV_EVENT_SRQ_LIMIT_REACHED: u32 = 15;
        IBV_EVENT_QP_LAST_WQE_REACHED: u32 = 16;

        // ibv_mw_type
        IBV_MW_TYPE_2: u32 = 2;

        // ibv_qp_type
        IBV_QPT_RC: u32 = 2;
        IBV_QPT_UC: u32 = 3;
        IBV_QPT_UD: u32 = 4;
        IBV_QPT_XRC_SEND: u32 = 9;
        IBV_QPT_XRC_RECV: u32 = 10;

        // ibv_qp_state
        IBV_QPS_RESET: u32 = 0;
        IBV_QPS_INIT: u32 = 1;
        IBV_QPS_RTS: u32 = 3;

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
        IBV_WR_ATOMIC_WRITE: u32 = 15;

        // ibv_wc_status
        IBV_WC_SUCCESS: u32 = 0;

        // ibv_device_cap_flags
        IBV_DEVICE_SYS_IMAGE_GUID: u32 = 1 << 11;

        // ibv_access_flags
        IBV_ACCESS_LOCAL_WRITE: u32 = 1;
        IBV_ACCESS_REMOTE_WRITE: u32 = 1 << 1;
        IBV_ACCESS_ZERO_BASED: u32 = 1 << 5;
        IBV_ACCESS_ON_DEMAND: u32 = 1 << 6;
        IBV_ACCESS_HUGETLB: u32 = 1 << 7;

        // ibv_qp_attr_mask
        IBV_QP_STATE: u32 = 1;
        IBV_QP_QKEY: u32 = 1 << 6;
        IBV_QP_PATH_MTU: u32 = 1 << 8;
        IBV_QP_CAP: u32 = 1 << 19;

        // ibv_send_flags
        IBV_SEND_INLINE: u32 = 1 << 3;

        // ibv_wc_flags
        IBV_WC_GRH: u32 = 1;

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
    }
}
