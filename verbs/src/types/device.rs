//! What a device and its ports report about themselves.

use crate::{Gid, Guid, Lid, Mtu};

/// Which device a context has open, and the port and GID that it uses unless told otherwise.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The device's name, such as `mlx5_0`.
    pub name: String,
    /// The default port, from 1.
    pub port: u8,
    /// The default entry in that port's GID table.
    pub gid_index: u8,
    /// Whether the device is iWARP.
    pub is_iwarp: bool,
}

/// A device's identity and abilities.
#[doc(alias = "ibv_device_attr")]
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceAttr {
    /// The firmware's version.
    pub firmware: String,
    /// The node GUID.
    pub guid: Guid,
    /// The maker's IEEE number.
    pub vendor_id: u32,
    /// The maker's number for the model.
    pub vendor_part_id: u32,
    /// How many ports it has. They count from 1.
    pub ports: u8,
    /// Optional features.
    pub caps: DeviceCaps,
    /// Whether it executes atomics.
    pub atomics: bool,
    /// How many objects it holds, and how large.
    pub limits: DeviceLimits,
}

/// The most that a device allows of each thing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceLimits {
    /// Bytes in a memory region.
    pub max_mr_size: u64,
    /// Protection domains.
    pub max_pd: u32,
    /// Memory regions.
    pub max_mr: u32,
    /// Memory windows.
    pub max_mw: u32,
    /// Completion queues.
    pub max_cq: u32,
    /// Entries in a completion queue.
    pub max_cqe: u32,
    /// Queue pairs.
    pub max_qp: u32,
    /// Requests in a send or receive queue.
    pub max_qp_wr: u32,
    /// Scatter/gather entries in a request.
    pub max_sge: u32,
    /// READs and atomics that a queue pair serves at once.
    pub max_qp_rd_atom: u32,
    /// READs and atomics that a queue pair has outstanding at once.
    pub max_qp_init_rd_atom: u32,
    /// Address handles.
    pub max_ah: u32,
    /// Shared receive queues.
    pub max_srq: u32,
    /// Requests in a shared receive queue.
    pub max_srq_wr: u32,
    /// Scatter entries in a shared receive queue's request.
    pub max_srq_sge: u32,
    /// Multicast groups with a queue pair attached.
    pub max_mcast_grp: u32,
    /// Queue pairs attached to one group.
    pub max_mcast_qp_attach: u32,
}

bitflags::bitflags! {
    /// A device's optional features.
    #[doc(alias = "ibv_device_cap_flags")]
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
    pub struct DeviceCaps: u32 {
        /// Ports count packets with a wrong P_Key.
        const BAD_PKEY_CNTR = 1 << 1;
        /// Ports count packets with a wrong Q_Key.
        const BAD_QKEY_CNTR = 1 << 2;
        /// Queue pairs can migrate to an alternate path.
        const AUTO_PATH_MIG = 1 << 4;
        /// A queue pair can change its port in SQD.
        const CHANGE_PHY_PORT = 1 << 5;
        /// A modification may state the queue pair's current state.
        const CURR_QP_STATE_MOD = 1 << 7;
        /// Ports announce that they became active.
        const PORT_ACTIVE_EVENT = 1 << 10;
        /// RC responders send RNR NAKs.
        const RC_RNR_NAK_GEN = 1 << 12;
        /// Shared receive queues can be resized.
        const SRQ_RESIZE = 1 << 13;
        /// Memory windows of type 1.
        const MEM_WINDOW = 1 << 17;
        /// The XRC transport.
        const XRC = 1 << 20;
        /// Local invalidate, and send with invalidate.
        const MEM_MGT_EXTENSIONS = 1 << 21;
        /// Memory windows of type 2, tied to a queue pair's number.
        const MEM_WINDOW_TYPE_2A = 1 << 23;
        /// Memory windows of type 2, tied to a queue pair's number and protection domain.
        const MEM_WINDOW_TYPE_2B = 1 << 24;
    }
}

c_enum! {
    /// What carries a port's packets.
    #[derive(Default)]
    pub enum LinkLayer {
        /// InfiniBand: LIDs, and a subnet manager.
        #[default]
        InfiniBand = 1 => "infiniband",
        /// RoCE: Ethernet, with IP addresses for GIDs.
        Roce = 2 => "roce",
        /// iWARP: RDMA over TCP, which only the connection manager connects. It is not simulated.
        Iwarp = 3 => "iwarp",
    }
}

c_enum! {
    /// The logical state of a port.
    #[doc(alias = "ibv_port_state")]
    #[derive(Default)]
    #[non_exhaustive]
    pub enum PortState {
        /// No link.
        #[default]
        Down = 1 => "DOWN",
        /// A link, which no subnet manager has configured.
        Init = 2 => "INIT",
        /// Configured, and not yet sending.
        Armed = 3 => "ARMED",
        /// Carrying traffic.
        Active = 4 => "ACTIVE",
        /// Active, and recovering from a link error.
        ActiveDefer = 5 => "ACTIVE_DEFER",
    }
}

/// A port's state and addresses.
#[doc(alias = "ibv_port_attr")]
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortAttr {
    /// Whether it carries traffic.
    pub state: PortState,
    /// InfiniBand, RoCE or iWARP.
    pub link_layer: LinkLayer,
    /// Whether every path needs a global route: on RoCE, on EFA, and on some InfiniBand ports, such
    /// as those of virtual functions.
    pub grh_required: bool,
    /// The largest MTU that the hardware supports.
    pub max_mtu: Mtu,
    /// The MTU in force.
    pub active_mtu: Mtu,
    /// The port's LID.
    pub lid: Lid,
    /// The subnet manager's LID.
    pub sm_lid: Lid,
    /// Entries in the GID table, empty ones included.
    pub gid_table_len: u32,
    /// Entries in the P_Key table.
    pub pkey_table_len: u16,
    /// Bytes in the largest message.
    pub max_message: u32,
    /// The link's rate in bits a second.
    pub bandwidth: u64,
    /// Packets dropped for their P_Key.
    pub bad_pkeys: u32,
    /// Packets dropped for their Q_Key.
    pub bad_qkeys: u32,
}

c_enum! {
    /// Which protocol a GID speaks.
    #[doc(alias = "ibv_gid_type")]
    #[non_exhaustive]
    pub enum GidType {
        /// InfiniBand.
        InfiniBand = 0 => "IB",
        /// RoCE directly over Ethernet.
        RoceV1 = 1 => "ROCE_V1",
        /// RoCE over UDP.
        RoceV2 = 2 => "ROCE_V2",
    }
}

/// An entry of a port's GID table.
#[doc(alias = "ibv_gid_entry")]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct GidEntry {
    /// The address.
    pub gid: Gid,
    /// Its protocol.
    pub gid_type: GidType,
}

impl GidEntry {
    /// An entry, as a backend reports it.
    pub fn new(gid: Gid, gid_type: GidType) -> Self {
        Self { gid, gid_type }
    }
}
