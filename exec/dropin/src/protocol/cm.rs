//! Requests of librdmacm. Channels and ids go by the simulator's handles.

use std::net::{IpAddr, SocketAddr};

use verbsim_abi as c;

plain! {
    c::rdma_ib_addr { sgid dgid pkey }
    c::ibv_sa_path_rec {
        dgid sgid dlid slid raw_traffic flow_label hop_limit traffic_class reversible numb_path pkey
        sl mtu_selector mtu rate_selector rate packet_life_time_selector packet_life_time preference
    }
}

choices! {
    /// Where an id listens or connects.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    Address {
        Ip(addr: SocketAddr),
        /// A GID and a service ID.
        Ib(native: ([u8; 16], u64)),
    }

    /// An option of an id.
    #[derive(Debug, Clone, Copy)]
    IdOption {
        TypeOfService(tos: u8),
        ReuseAddr(on: bool),
        AckTimeout(timeout: u8),
        AfOnly(on: bool),
    }

    /// What an attempt to fetch an event comes to.
    #[allow(missing_debug_implementations, clippy::large_enum_variant)]
    Fetched {
        Nothing,
        Event(event: Event),
        /// The next event acts on this id's queue pair, so the library must say which that is.
        Check(id: u64),
    }
}

records! {
    /// The numbers in an `rdma_conn_param`.
    Param {
        responder_resources: u8,
        initiator_depth: u8,
        retry_count: u8,
        rnr_retry_count: u8,
        qpn: u32,
        srq: bool,
        flow_control: bool,
    }

    /// What an id is bound and connected to, so far.
    Route {
        /// The device's name, and the port.
        device: Option<(String, u8)>,
        local: Option<Address>,
        peer: Option<Address>,
        addr: c::rdma_ib_addr,
        path: Option<c::ibv_sa_path_rec>,
    }

    /// Enough of an event to acknowledge it.
    #[derive(Clone, Copy)]
    Receipt {
        id: u64,
        listener: Option<u64>,
        kind: u32,
        group: Option<IpAddr>,
    }

    /// A fetched event.
    Event {
        receipt: Receipt,
        status: i32,
        private_data: Vec<u8>,
        conn: Option<Param>,
        /// The path, the QPN and the Q_Key.
        ud: Option<(c::ibv_ah_attr, u32, u32)>,
        /// The id's route, if the event changes it.
        route: Option<Route>,
        /// The state of the id's queue pair, if the event changes it.
        qp_state: Option<u32>,
        /// The vendor and the options that the id's peer has offered.
        ece: (u32, u32),
    }
}

requests! {
    family 2;

    /// `rdma_create_event_channel`.
    CreateChannel {} -> u64;
    /// `rdma_destroy_event_channel`.
    DestroyChannel { channel: u64 } -> ();
    /// `rdma_get_cm_event`, without the wait.
    GetEvent { channel: u64, checked: Option<u64> } -> Fetched;
    /// `rdma_ack_cm_event`.
    AckEvent { receipt: Receipt } -> ();
    /// Queues an event of the library's or the program's own making.
    WriteEvent<'a> { id: u64, kind: u32, status: i32, private_data: &'a [u8] } -> ();
    /// `rdma_create_id`.
    CreateId { channel: u64, space: u32 } -> u64;
    /// `rdma_destroy_id`.
    DestroyId { id: u64 } -> ();
    /// `rdma_migrate_id`.
    MigrateId { id: u64, channel: u64 } -> ();
    /// Its wait for acknowledgements.
    FinishMigration { id: u64 } -> ();
    /// The program has changed `id->qp`.
    SetQp { id: u64, qp: Option<u64> } -> ();
    /// `rdma_set_option`.
    SetOption { id: u64, option: IdOption } -> ();
    /// `rdma_bind_addr`.
    BindAddr { id: u64, addr: Address } -> Route;
    /// `rdma_listen`.
    Listen { id: u64, backlog: i32 } -> Route;
    /// `rdma_resolve_addr`.
    ResolveAddr { id: u64, src: Option<Address>, dst: Address, timeout_ms: i32 } -> ();
    /// `rdma_resolve_route`.
    ResolveRoute { id: u64, timeout_ms: i32 } -> ();
    /// `rdma_connect`.
    Connect<'a> { id: u64, param: Option<Param>, ece: (u32, u32), private_data: &'a [u8] } -> ();
    /// `rdma_accept`.
    Accept<'a> { id: u64, param: Option<Param>, ece: (u32, u32), private_data: &'a [u8] } -> ();
    /// `rdma_reject`, or `rdma_reject_ece`.
    Reject<'a> { id: u64, for_ece: bool, private_data: &'a [u8] } -> ();
    /// `rdma_init_qp_attr`. The reply ends with the mask.
    InitQpAttr { id: u64, state: u32 } -> (c::ibv_qp_attr, u32);
    /// `rdma_establish`.
    Establish { id: u64 } -> ();
    /// `rdma_notify`.
    Notify { id: u64, event: u32 } -> ();
    /// `rdma_disconnect`.
    Disconnect { id: u64 } -> ();
    /// The state of the id's queue pair, which accepting and disconnecting may change even if they fail.
    QpStateOf { id: u64 } -> Option<u32>;
    /// `rdma_destroy_qp` on an id that the library no longer has, for the checker to see.
    DestroyQpOf { id: u64 } -> ();
    /// `rdma_join_multicast_ex`.
    Join { id: u64, group: IpAddr, flags: u32 } -> ();
    /// `rdma_leave_multicast`.
    Leave { id: u64, group: IpAddr } -> ();
}
