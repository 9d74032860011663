//! Queues, the requests that they take and the completions that they give.

declare! {
    records {
        struct ibv_comp_channel {
            context: *mut ibv_context,
            fd: c_int,
            refcnt: c_int,
        }
        struct ibv_cq {
            context: *mut ibv_context,
            channel: *mut ibv_comp_channel,
            cq_context: *mut c_void,
            handle: u32,
            cqe: c_int,
            mutex: pthread_mutex_t,
            cond: pthread_cond_t,
            comp_events_completed: u32,
            async_events_completed: u32,
        }
        // `imm_data` doubles as `invalidated_rkey`.
        struct ibv_wc {
            wr_id: u64,
            status: u32,
            opcode: u32,
            vendor_err: u32,
            byte_len: u32,
            imm_data: u32,
            qp_num: u32,
            src_qp: u32,
            wc_flags: u32,
            pkey_index: u16,
            slid: u16,
            sl: u8,
            dlid_path_bits: u8,
        }
        struct ibv_srq {
            context: *mut ibv_context,
            srq_context: *mut c_void,
            pd: *mut ibv_pd,
            handle: u32,
            mutex: pthread_mutex_t,
            cond: pthread_cond_t,
            events_completed: u32,
        }
        struct ibv_srq_attr {
            max_wr: u32,
            max_sge: u32,
            srq_limit: u32,
        }
        struct ibv_srq_init_attr {
            srq_context: *mut c_void,
            attr: ibv_srq_attr,
        }
        struct ibv_qp {
            context: *mut ibv_context,
            qp_context: *mut c_void,
            pd: *mut ibv_pd,
            send_cq: *mut ibv_cq,
            recv_cq: *mut ibv_cq,
            srq: *mut ibv_srq,
            handle: u32,
            qp_num: u32,
            state: u32,
            qp_type: u32,
            mutex: pthread_mutex_t,
            cond: pthread_cond_t,
            events_completed: u32,
        }
        struct ibv_qp_cap {
            max_send_wr: u32,
            max_recv_wr: u32,
            max_send_sge: u32,
            max_recv_sge: u32,
            max_inline_data: u32,
        }
        struct ibv_qp_init_attr {
            qp_context: *mut c_void,
            send_cq: *mut ibv_cq,
            recv_cq: *mut ibv_cq,
            srq: *mut ibv_srq,
            cap: ibv_qp_cap,
            qp_type: u32,
            sq_sig_all: c_int,
        }
        struct ibv_qp_init_attr_ex {
            qp_context: *mut c_void,
            send_cq: *mut ibv_cq,
            recv_cq: *mut ibv_cq,
            srq: *mut ibv_srq,
            cap: ibv_qp_cap,
            qp_type: u32,
            sq_sig_all: c_int,
            comp_mask: u32,
            pd: *mut ibv_pd,
            xrcd: *mut ibv_xrcd,
            create_flags: u32,
            max_tso_header: u16,
            rwq_ind_tbl: *mut c_void,
            rx_hash_conf: ibv_rx_hash_conf,
            source_qpn: u32,
            send_ops_flags: u64,
        }
        struct ibv_rx_hash_conf {
            rx_hash_function: u8,
            rx_hash_key_len: u8,
            rx_hash_key: *mut u8,
            rx_hash_fields_mask: u64,
        }
        struct ibv_qp_attr {
            qp_state: u32,
            cur_qp_state: u32,
            path_mtu: u32,
            path_mig_state: u32,
            qkey: u32,
            rq_psn: u32,
            sq_psn: u32,
            dest_qp_num: u32,
            qp_access_flags: u32,
            cap: ibv_qp_cap,
            ah_attr: ibv_ah_attr,
            alt_ah_attr: ibv_ah_attr,
            pkey_index: u16,
            alt_pkey_index: u16,
            en_sqd_async_notify: u8,
            sq_draining: u8,
            max_rd_atomic: u8,
            max_dest_rd_atomic: u8,
            min_rnr_timer: u8,
            port_num: u8,
            timeout: u8,
            retry_cnt: u8,
            rnr_retry: u8,
            alt_port_num: u8,
            alt_timeout: u8,
            rate_limit: u32,
        }
        struct ibv_sge {
            addr: u64,
            length: u32,
            lkey: u32,
        }
        struct ibv_recv_wr {
            wr_id: u64,
            next: *mut ibv_recv_wr,
            sg_list: *mut ibv_sge,
            num_sge: c_int,
        }
        // `imm_data` doubles as `invalidate_rkey`.
        struct ibv_send_wr {
            wr_id: u64,
            next: *mut ibv_send_wr,
            sg_list: *mut ibv_sge,
            num_sge: c_int,
            opcode: u32,
            send_flags: u32,
            imm_data: u32,
            wr: ibv_wr_target,
            qp_type: u32,
            bind_mw: ibv_wr_bind,
        }
        union ibv_wr_target in ibv_send_wr.wr {
            rdma: ibv_wr_rdma,
            atomic: ibv_wr_atomic,
            ud: ibv_wr_ud,
        }
        struct ibv_wr_rdma in ibv_send_wr.wr.rdma {
            remote_addr: u64,
            rkey: u32,
        }
        struct ibv_wr_atomic in ibv_send_wr.wr.atomic {
            remote_addr: u64,
            compare_add: u64,
            swap: u64,
            rkey: u32,
        }
        struct ibv_wr_ud in ibv_send_wr.wr.ud {
            ah: *mut ibv_ah,
            remote_qpn: u32,
            remote_qkey: u32,
        }
        struct ibv_wr_bind in ibv_send_wr.bind_mw {
            mw: *mut ibv_mw,
            rkey: u32,
            bind_info: ibv_mw_bind_info,
        }
        struct ibv_mw_bind {
            wr_id: u64,
            send_flags: u32,
            bind_info: ibv_mw_bind_info,
        }
        struct ibv_mw_bind_info {
            mr: *mut ibv_mr,
            addr: u64,
            length: u64,
            mw_access_flags: u32,
        }
    }
}
