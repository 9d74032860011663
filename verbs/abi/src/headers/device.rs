//! Devices, their ports and addresses, and the tables that inline functions dispatch through.

declare! {
    records {
        struct ibv_device {
            _ops: [*mut c_void; 2],
            node_type: c_int,
            transport_type: c_int,
            name: [c_char; 64],
            dev_name: [c_char; 64],
            dev_path: [c_char; 256],
            ibdev_path: [c_char; 256],
        }
        struct ibv_context {
            device: *mut ibv_device,
            ops: ibv_context_ops,
            cmd_fd: c_int,
            async_fd: c_int,
            num_comp_vectors: c_int,
            mutex: pthread_mutex_t,
            abi_compat: *mut c_void,
        }
        struct ibv_context_ops {
            _compat_query_device: *mut c_void,
            _compat_query_port: *mut c_void,
            _compat_alloc_pd: *mut c_void,
            _compat_dealloc_pd: *mut c_void,
            _compat_reg_mr: *mut c_void,
            _compat_rereg_mr: *mut c_void,
            _compat_dereg_mr: *mut c_void,
            alloc_mw: Option<unsafe extern "C" fn(*mut ibv_pd, u32) -> *mut ibv_mw>,
            bind_mw: Option<
                unsafe extern "C" fn(*mut ibv_qp, *mut ibv_mw, *mut ibv_mw_bind) -> c_int,
            >,
            dealloc_mw: Option<unsafe extern "C" fn(*mut ibv_mw) -> c_int>,
            _compat_create_cq: *mut c_void,
            poll_cq: Option<unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int>,
            req_notify_cq: Option<unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int>,
            _compat_cq_event: *mut c_void,
            _compat_resize_cq: *mut c_void,
            _compat_destroy_cq: *mut c_void,
            _compat_create_srq: *mut c_void,
            _compat_modify_srq: *mut c_void,
            _compat_query_srq: *mut c_void,
            _compat_destroy_srq: *mut c_void,
            post_srq_recv: Option<
                unsafe extern "C" fn(*mut ibv_srq, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int,
            >,
            _compat_create_qp: *mut c_void,
            _compat_query_qp: *mut c_void,
            _compat_modify_qp: *mut c_void,
            _compat_destroy_qp: *mut c_void,
            post_send: Option<
                unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int,
            >,
            post_recv: Option<
                unsafe extern "C" fn(*mut ibv_qp, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int,
            >,
            _compat_create_ah: *mut c_void,
            _compat_destroy_ah: *mut c_void,
            _compat_attach_mcast: *mut c_void,
            _compat_detach_mcast: *mut c_void,
            _compat_async_event: *mut c_void,
        }
        // It grows at the front: only its last `sz` bytes exist.
        struct verbs_context {
            query_port: Option<
                unsafe extern "C" fn(*mut ibv_context, u8, *mut ibv_port_attr, usize) -> c_int,
            >,
            advise_mr: Option<unsafe extern "C" fn(*mut ibv_pd, u32, u32, *mut ibv_sge, u32) -> c_int>,
            alloc_null_mr: *mut c_void,
            read_counters: *mut c_void,
            attach_counters_point_flow: *mut c_void,
            create_counters: *mut c_void,
            destroy_counters: *mut c_void,
            reg_dm_mr: Option<
                unsafe extern "C" fn(*mut ibv_pd, *mut ibv_dm, u64, usize, u32) -> *mut ibv_mr,
            >,
            alloc_dm: Option<
                unsafe extern "C" fn(*mut ibv_context, *mut ibv_alloc_dm_attr) -> *mut ibv_dm,
            >,
            free_dm: Option<unsafe extern "C" fn(*mut ibv_dm) -> c_int>,
            modify_flow_action_esp: *mut c_void,
            destroy_flow_action: *mut c_void,
            create_flow_action_esp: *mut c_void,
            modify_qp_rate_limit: *mut c_void,
            alloc_parent_domain: Option<
                unsafe extern "C" fn(
                    *mut ibv_context,
                    *mut ibv_parent_domain_init_attr
                ) -> *mut ibv_pd,
            >,
            dealloc_td: Option<unsafe extern "C" fn(*mut ibv_td) -> c_int>,
            alloc_td: Option<
                unsafe extern "C" fn(*mut ibv_context, *mut ibv_td_init_attr) -> *mut ibv_td,
            >,
            modify_cq: *mut c_void,
            post_srq_ops: *mut c_void,
            destroy_rwq_ind_table: *mut c_void,
            create_rwq_ind_table: *mut c_void,
            destroy_wq: *mut c_void,
            modify_wq: *mut c_void,
            create_wq: *mut c_void,
            query_rt_values: *mut c_void,
            create_cq_ex: Option<
                unsafe extern "C" fn(*mut ibv_context, *mut ibv_cq_init_attr_ex) -> *mut ibv_cq_ex,
            >,
            r#priv: *mut c_void,
            query_device_ex: Option<
                unsafe extern "C" fn(
                    *mut ibv_context,
                    *const ibv_query_device_ex_input,
                    *mut ibv_device_attr_ex,
                    usize
                ) -> c_int,
            >,
            ibv_destroy_flow: *mut c_void,
            ABI_placeholder2: *mut c_void,
            ibv_create_flow: *mut c_void,
            ABI_placeholder1: *mut c_void,
            open_qp: Option<
                unsafe extern "C" fn(*mut ibv_context, *mut ibv_qp_open_attr) -> *mut ibv_qp,
            >,
            create_qp_ex: Option<
                unsafe extern "C" fn(*mut ibv_context, *mut ibv_qp_init_attr_ex) -> *mut ibv_qp,
            >,
            get_srq_num: Option<unsafe extern "C" fn(*mut ibv_srq, *mut u32) -> c_int>,
            create_srq_ex: Option<
                unsafe extern "C" fn(*mut ibv_context, *mut ibv_srq_init_attr_ex) -> *mut ibv_srq,
            >,
            open_xrcd: Option<
                unsafe extern "C" fn(*mut ibv_context, *mut ibv_xrcd_init_attr) -> *mut ibv_xrcd,
            >,
            close_xrcd: Option<unsafe extern "C" fn(*mut ibv_xrcd) -> c_int>,
            _ABI_placeholder3: u64,
            sz: usize,
            context: ibv_context,
        }
        struct ibv_device_attr {
            fw_ver: [c_char; 64],
            node_guid: u64,
            sys_image_guid: u64,
            max_mr_size: u64,
            page_size_cap: u64,
            vendor_id: u32,
            vendor_part_id: u32,
            hw_ver: u32,
            max_qp: c_int,
            max_qp_wr: c_int,
            device_cap_flags: u32,
            max_sge: c_int,
            max_sge_rd: c_int,
            max_cq: c_int,
            max_cqe: c_int,
            max_mr: c_int,
            max_pd: c_int,
            max_qp_rd_atom: c_int,
            max_ee_rd_atom: c_int,
            max_res_rd_atom: c_int,
            max_qp_init_rd_atom: c_int,
            max_ee_init_rd_atom: c_int,
            atomic_cap: u32,
            max_ee: c_int,
            max_rdd: c_int,
            max_mw: c_int,
            max_raw_ipv6_qp: c_int,
            max_raw_ethy_qp: c_int,
            max_mcast_grp: c_int,
            max_mcast_qp_attach: c_int,
            max_total_mcast_qp_attach: c_int,
            max_ah: c_int,
            max_fmr: c_int,
            max_map_per_fmr: c_int,
            max_srq: c_int,
            max_srq_wr: c_int,
            max_srq_sge: c_int,
            max_pkeys: u16,
            local_ca_ack_delay: u8,
            phys_port_cnt: u8,
        }
        struct ibv_port_attr {
            state: u32,
            max_mtu: u32,
            active_mtu: u32,
            gid_tbl_len: c_int,
            port_cap_flags: u32,
            max_msg_sz: u32,
            bad_pkey_cntr: u32,
            qkey_viol_cntr: u32,
            pkey_tbl_len: u16,
            lid: u16,
            sm_lid: u16,
            lmc: u8,
            max_vl_num: u8,
            sm_sl: u8,
            subnet_timeout: u8,
            init_type_reply: u8,
            active_width: u8,
            active_speed: u8,
            phys_state: u8,
            link_layer: u8,
            flags: u8,
            port_cap_flags2: u16,
        }
        union ibv_gid {
            raw: [u8; 16],
            global: [u64; 2],
        }
        struct ibv_gid_entry {
            gid: ibv_gid,
            gid_index: u32,
            port_num: u32,
            gid_type: u32,
            ndev_ifindex: u32,
        }
        struct ibv_global_route {
            dgid: ibv_gid,
            flow_label: u32,
            sgid_index: u8,
            hop_limit: u8,
            traffic_class: u8,
        }
        struct ibv_ah_attr {
            grh: ibv_global_route,
            dlid: u16,
            sl: u8,
            src_path_bits: u8,
            static_rate: u8,
            is_global: u8,
            port_num: u8,
        }
        struct ibv_ah {
            context: *mut ibv_context,
            pd: *mut ibv_pd,
            handle: u32,
        }
        struct ibv_pd {
            context: *mut ibv_context,
            handle: u32,
        }
        struct ibv_mr {
            context: *mut ibv_context,
            pd: *mut ibv_pd,
            addr: *mut c_void,
            length: usize,
            handle: u32,
            lkey: u32,
            rkey: u32,
        }
        struct ibv_mw {
            context: *mut ibv_context,
            pd: *mut ibv_pd,
            rkey: u32,
            handle: u32,
            r#type: u32,
        }
        struct ibv_async_event {
            element: ibv_async_element,
            event_type: u32,
        }
        union ibv_async_element in ibv_async_event.element {
            cq: *mut ibv_cq,
            qp: *mut ibv_qp,
            srq: *mut ibv_srq,
            wq: *mut c_void,
            port_num: c_int,
        }
    }
}
