//! The requests of libibverbs, and the news that lets it post and poll without asking.
//!
//! A handle is the simulator's. Its low half is a small number that no other live object of its
//! kind has, and 0 names nothing.

use verbsim_abi as c;

/// How many completion vectors each device has.
pub const COMP_VECTORS: u32 = 4;
/// The most completions that one request takes.
pub const MOST_POLLED: u32 = 32;

/// Marks the number of a context that its program has closed.
pub const CLOSED: u64 = 1 << 63;

/// An object, and the context that its call goes through.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Id {
    /// Counts the contexts that the process has opened, from 0.
    pub context: u64,
    /// The object.
    pub handle: u64,
}

/// The members of an `ibv_send_wr` that are no pointers, with its unions laid side by side.
#[derive(Debug, Clone, Copy, Default)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Work {
    pub wr_id: u64,
    pub remote_addr: u64,
    pub compare_add: u64,
    pub swap: u64,
    pub ah: u64,
    pub opcode: u32,
    pub send_flags: u32,
    /// Or the key to invalidate.
    pub imm_data: u32,
    /// Or a window's new key.
    pub rkey: u32,
    /// Or the number of an XRC request's shared queue.
    pub remote_qpn: u32,
    pub remote_qkey: u32,
}

#[allow(unsafe_code)]
fn gid_bytes(gid: &c::ibv_gid) -> [u8; 16] {
    // SAFETY: every member of the union is plain bytes that fill it.
    unsafe { gid.raw }
}

sent_as!(c::ibv_gid => [u8; 16], gid_bytes, |raw| Self { raw };);

plain! {
    Id { context handle }
    Work {
        wr_id remote_addr compare_add swap ah opcode send_flags imm_data rkey remote_qpn remote_qkey
    }
    c::ibv_wc {
        wr_id status opcode vendor_err byte_len imm_data qp_num src_qp wc_flags pkey_index slid sl
        dlid_path_bits
    }
    c::ibv_qp_cap { max_send_wr max_recv_wr max_send_sge max_recv_sge max_inline_data }
    c::ibv_srq_attr { max_wr max_sge srq_limit }
    c::ibv_gid_entry { gid gid_index port_num gid_type ndev_ifindex }
    c::ibv_global_route { dgid flow_label sgid_index hop_limit traffic_class }
    c::ibv_ah_attr { grh dlid sl src_path_bits static_rate is_global port_num }
    c::ibv_qp_attr {
        qp_state cur_qp_state path_mtu path_mig_state qkey rq_psn sq_psn dest_qp_num qp_access_flags
        cap ah_attr alt_ah_attr pkey_index alt_pkey_index en_sqd_async_notify sq_draining
        max_rd_atomic max_dest_rd_atomic min_rnr_timer port_num timeout retry_cnt rnr_retry
        alt_port_num alt_timeout rate_limit
    }
    c::ibv_port_attr {
        state max_mtu active_mtu gid_tbl_len port_cap_flags max_msg_sz bad_pkey_cntr qkey_viol_cntr
        pkey_tbl_len lid sm_lid lmc max_vl_num sm_sl subnet_timeout init_type_reply active_width
        active_speed phys_state link_layer flags port_cap_flags2
    }
    c::ibv_device_attr {
        fw_ver node_guid sys_image_guid max_mr_size page_size_cap vendor_id vendor_part_id hw_ver
        max_qp max_qp_wr device_cap_flags max_sge max_sge_rd max_cq max_cqe max_mr max_pd
        max_qp_rd_atom max_ee_rd_atom max_res_rd_atom max_qp_init_rd_atom max_ee_init_rd_atom
        atomic_cap max_ee max_rdd max_mw max_raw_ipv6_qp max_raw_ethy_qp max_mcast_grp
        max_mcast_qp_attach max_total_mcast_qp_attach max_ah max_fmr max_map_per_fmr max_srq
        max_srq_wr max_srq_sge max_pkeys local_ca_ack_delay phys_port_cnt
    }
}

records! {
    /// What a window is bound to.
    #[derive(Debug, Clone, Copy)]
    Bind { mw: u64, mr: u64, addr: u64, length: u64, access: u32 }

    /// A region that has been registered.
    Registered { handle: u64, lkey: u32, rkey: u32, iova: u64, wants_digests: bool }

    /// How full a work queue is.
    #[derive(Debug, Clone, Copy, Default)]
    Room {
        /// Whether a post does no more than take a slot.
        open: bool,
        slots: u32,
        used: u32,
    }

    /// An entry of a completion queue, and the slots that polling it frees.
    Completion { wc: c::ibv_wc, queue: Queue, slots: u32 }
}

choices! {
    /// A work queue.
    #[derive(Debug, Clone, Copy)]
    Queue { Send(qp: u64), Receive(qp: u64), Shared(srq: u64) }

    /// Where a region's memory is. In a dma-buf, its address is an offset.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    Origin { Process, DmaBuf(fd: i32), Device(dm: u64) }

    /// What an asynchronous event is about.
    #[derive(Debug, Clone, Copy)]
    Element { Device, Port(number: u8), Cq(handle: u64), Qp(handle: u64), Srq(handle: u64) }

    /// One item of news.
    #[allow(missing_debug_implementations)]
    News {
        /// A completion queue has a new entry.
        Completed(entry: (u64, Completion)),
        /// The library's copy of this completion queue is void. What it still holds follows.
        Forget(cq: u64),
        /// It is void, and nothing follows until the queue has been polled.
        Withhold(cq: u64),
        Room(room: (Queue, Room)),
    }
}

requests! {
    family 1;

    /// Gives the name and GUID of each of the host's devices.
    ListDevices {} -> Vec<(String, u64)>;
    /// Gives the new context, and its queue of asynchronous events.
    OpenDevice<'a> { name: &'a str } -> Id;
    CloseDevice { context: u64 } -> ();
    QueryDevice { context: u64 } -> c::ibv_device_attr;
    /// Gives the general and the per-transport capabilities of on-demand paging, with XRC's last,
    /// and the size of the device's memory.
    QueryExtended { context: u64 } -> (u64, [u32; 4], u64);
    /// Whether the device writes a message's bytes in order.
    PlacesInOrder { context: u64 } -> bool;
    QueryPort { context: u64, port: u8 } -> c::ibv_port_attr;
    /// In units of 100 Mb/s.
    QueryPortSpeed { context: u64, port: u32 } -> u64;
    QueryGid { context: u64, port: u32, index: u32 } -> Option<c::ibv_gid_entry>;
    QueryPkey { context: u64, port: u8, index: u32 } -> u16;
    GetAsyncEvent { context: u64 } -> Option<(u32, Element)>;
    AckAsyncEvent { context: u64, element: Element } -> ();

    AllocPd { context: u64 } -> u64;
    DeallocPd { pd: Id } -> ();
    RegMr { pd: Id, addr: u64, length: usize, iova: u64, access: u32, source: Origin } -> Registered;
    ReregMr { mr: Id, memory: Option<(u64, usize)>, pd: Option<u64>, access: Option<u32> }
        -> Registered;
    DeregMr { mr: Id } -> ();
    /// `sges` has the bytes of the `ibv_sge`s.
    AdviseMr<'a> { pd: Id, advice: u32, flags: u32, sges: &'a [u8] } -> ();
    AllocDm { context: u64, length: u64 } -> u64;
    FreeDm { dm: Id } -> ();
    /// Gives the window, its first key, and whether each bind is to store the next in it.
    AllocMw { pd: Id, mw_type: u32 } -> (u64, u32, bool);
    DeallocMw { mw: Id } -> ();
    CreateAh { pd: Id, attr: c::ibv_ah_attr } -> u64;
    DestroyAh { ah: Id } -> ();

    CreateChannel { context: u64 } -> u64;
    DestroyChannel { channel: Id } -> ();
    /// Gives the queue and its size.
    CreateCq { context: u64, entries: u32, channel: Option<u64>, vector: u32, is_extended: bool }
        -> (u64, u32);
    ResizeCq { cq: Id, entries: u32 } -> u32;
    DestroyCq { cq: Id } -> ();
    ReqNotifyCq { cq: Id, solicited_only: bool } -> ();
    GetCqEvent { channel: Id } -> Option<u64>;
    AckCqEvents { cq: Id, count: u32 } -> ();
    /// Gives how many of the completions count.
    PollCq { cq: Id, most: u32 } -> (u32, [c::ibv_wc; MOST_POLLED as usize]);
    /// The library has answered a poll from its copy of the queue.
    Polled { cq: Id, count: u32 } -> ();

    /// Gives the queue pair, its number, its sizes, and whether it has atomics.
    CreateQp {
        pd: Id,
        qp_type: u32,
        send_cq: u64,
        recv_cq: u64,
        srq: Option<u64>,
        cap: c::ibv_qp_cap,
        signal_all: bool,
        block_self_multicast: bool,
        cm_id: Option<u64>,
        send_ops_flags: Option<u64>,
        xrcd: Option<u64>,
    } -> (u64, u32, c::ibv_qp_cap, bool);
    OpenQp { xrcd: Id, qpn: u32 } -> u64;
    /// A file is its device, its inode and that's generation.
    OpenXrcd { context: u64, file: Option<[u64; 3]>, may_create: bool, must_create: bool } -> u64;
    CloseXrcd { xrcd: Id } -> ();
    ModifyQp { qp: Id, attr: c::ibv_qp_attr, mask: u32 } -> ();
    QueryQp { qp: Id } -> c::ibv_qp_attr;
    DestroyQp { qp: Id } -> ();
    AttachMcast { qp: Id, gid: [u8; 16], lid: u16 } -> ();
    DetachMcast { qp: Id, gid: [u8; 16], lid: u16 } -> ();
    /// One of XRC has a domain and a completion queue. Gives the queue, its sizes and its number.
    CreateSrq { pd: Id, max_wr: u32, max_sge: u32, xrc: Option<(u64, u64)> }
        -> (u64, c::ibv_srq_attr, u32);
    ModifySrq { srq: Id, max_wr: Option<u32>, limit: Option<u32> } -> ();
    QuerySrq { srq: Id } -> c::ibv_srq_attr;
    DestroySrq { srq: Id } -> ();

    PostSend<'a> {
        qp: Id,
        work: Work,
        bind: Option<Bind>,
        /// Inline bytes, or else those of the `ibv_sge`s.
        data: &'a [u8],
        /// Of its memory, as that was at the post. Without one, the simulator takes its own.
        digest: Option<u64>,
        /// It is refused unless the queue has room for this many more.
        followers: u32,
    } -> ();
    /// `sges` has the bytes of the `ibv_sge`s, and `digest` is as for a send.
    PostRecv<'a> { context: u64, queue: Queue, wr_id: u64, sges: &'a [u8], digest: Option<u64> } -> ();
}
