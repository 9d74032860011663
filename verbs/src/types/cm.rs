//! The connection manager's addresses, parameters and events.

use std::net::{IpAddr, SocketAddr};

use crate::handle::CmIdHandle;
use crate::{AckTimeout, AhAttr, Errno, Error, Gid, Mtu, QKey, Qpn};

c_enum! {
    /// The space in which an id's port number counts. It also sets the type of its queue pair.
    #[doc(alias = "rdma_port_space")]
    #[non_exhaustive]
    pub enum PortSpace {
        /// UD, sharing IP over InfiniBand's multicast groups.
        Ipoib = 0x0002 => "IPOIB",
        /// RC.
        Tcp = 0x0106 => "TCP",
        /// UD.
        Udp = 0x0111 => "UDP",
        /// RC, for native InfiniBand addresses.
        Ib = 0x013F => "IB",
    }
}

impl PortSpace {
    /// The service ID of a port number in this space.
    pub const fn service_id(self, port: u16) -> u64 {
        (self as u64) << 16 | port as u64
    }

    /// Whether its ids use UD queue pairs.
    pub const fn is_datagram(self) -> bool {
        matches!(self, Self::Udp | Self::Ipoib)
    }
}

/// Where a connection manager id listens or connects.
///
/// ```
/// # use verbsim_verbs::*;
/// let by_ip = CmAddr::from(([10, 0, 0, 1], 7471));
/// let native = CmAddr::Ib { gid: "fe80::1".parse()?, service_id: PortSpace::Ib.service_id(7471) };
/// assert_eq!(by_ip.port(), native.port());
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum CmAddr {
    /// An IP address and port.
    Ip(SocketAddr),
    /// A native address, which needs no IP.
    #[doc(alias = "AF_IB")]
    Ib {
        /// The port's GID, or zeros for any.
        gid: Gid,
        /// The service: see [`PortSpace::service_id`].
        service_id: u64,
    },
}

impl CmAddr {
    /// The port number: the low 16 bits of a service ID.
    pub const fn port(&self) -> u16 {
        match self {
            Self::Ip(addr) => addr.port(),
            Self::Ib { service_id, .. } => *service_id as u16,
        }
    }

    /// The IP address, unless this is a native one.
    pub const fn ip(&self) -> Option<IpAddr> {
        match self {
            Self::Ip(addr) => Some(addr.ip()),
            Self::Ib { .. } => None,
        }
    }
}

impl From<SocketAddr> for CmAddr {
    fn from(addr: SocketAddr) -> Self {
        Self::Ip(addr)
    }
}

impl<Ip: Into<IpAddr>> From<(Ip, u16)> for CmAddr {
    fn from(addr: (Ip, u16)) -> Self {
        Self::Ip(addr.into())
    }
}

verbsim_abi::prints!(Display for CmAddr: |it, f| match it {
    Self::Ip(addr) => std::fmt::Display::fmt(addr, f),
    Self::Ib { gid, service_id } => write!(f, "[{gid}]:{service_id:#x}"),
});

/// What one end asks of a connection.
///
/// ```
/// # use verbsim_verbs::*;
/// # fn example(id: &CmId) -> Result<()> {
/// id.connect(&ConnParam { retry_count: 3, ..ConnParam::default() }, b"hello")?;
/// # Ok(()) }
/// ```
#[doc(alias = "rdma_conn_param")]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ConnParam {
    /// The peer's READs and atomics that this end serves at once.
    pub responder_resources: u8,
    /// READs and atomics that this end has outstanding at once.
    pub initiator_depth: u8,
    /// Resends after timeouts, for both ends. Ignored when accepting.
    pub retry_count: u8,
    /// How often the *peer* resends after this end's RNR NAKs. Seven is without end.
    pub rnr_retry_count: u8,
    /// The queue pair of an id that was not given one by `create_qp`; in an event, the peer's.
    pub qpn: Qpn,
    /// Whether that queue pair receives from a shared queue.
    pub srq: bool,
    /// Tells the peer that this end has end-to-end flow control. It changes nothing by itself.
    pub flow_control: bool,
}

impl ConnParam {
    /// As a depth, asks for the most that the device, or the peer's request, allows.
    #[doc(alias = "RDMA_MAX_RESP_RES", alias = "RDMA_MAX_INIT_DEPTH")]
    pub const MAX_DEPTH: u8 = 0xFF;
}

impl Default for ConnParam {
    /// What a null `rdma_conn_param` means: the greatest depths and the most retries.
    fn default() -> Self {
        Self {
            responder_resources: Self::MAX_DEPTH,
            initiator_depth: Self::MAX_DEPTH,
            retry_count: 7,
            rnr_retry_count: 7,
            qpn: Qpn::new(0),
            srq: false,
            flow_control: false,
        }
    }
}

/// How to address datagrams to a service or a multicast group.
#[doc(alias = "rdma_ud_param")]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct UdParam {
    /// The path.
    pub ah_attr: AhAttr,
    /// The destination queue pair.
    pub qpn: Qpn,
    /// Its Q_Key.
    pub qkey: QKey,
}

/// An option of a connection manager id.
///
/// ```
/// # use verbsim_verbs::*;
/// # fn example(id: &CmId) -> Result<()> {
/// id.set_option(CmOption::AckTimeout(AckTimeout(14)))?;
/// # Ok(()) }
/// ```
#[doc(alias = "rdma_set_option")]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum CmOption {
    /// The type of service of its packets.
    TypeOfService(u8),
    /// Whether it may bind a port that other such ids, none of them listening, have bound.
    ReuseAddr(bool),
    /// Its queue pair's timeout, in place of the one that follows from the path.
    AckTimeout(AckTimeout),
    /// Whether a wildcard address stands for its own family alone. IPv4's does by default.
    AfOnly(bool),
}

/// How an id takes part in a multicast group.
#[doc(alias = "rdma_cm_mc_join_flags")]
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum JoinMode {
    /// It sends and receives.
    #[default]
    Full,
    /// It only sends.
    SendOnly,
}

/// What an id is bound and connected to, so far.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CmIdInfo {
    /// The name of its device, and the port.
    pub device: Option<(String, u8)>,
    /// Its own address.
    pub local: Option<CmAddr>,
    /// Its peer's address.
    pub peer: Option<CmAddr>,
    /// The path's MTU, once the route is known.
    pub path_mtu: Option<Mtu>,
}

/// One step in the life of a connection manager id.
#[doc(alias = "rdma_cm_event")]
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CmEvent {
    /// The id concerned. For a connection request, that is a new one.
    pub id: CmIdHandle,
    /// The listener that a connection request came to.
    pub listener: Option<CmIdHandle>,
    /// What happened.
    pub kind: CmEventKind,
    /// 0, a negative errno, or the peer's positive reason for a refusal.
    pub status: i32,
    /// The peer's private data, padded with zeros to the full size of its field.
    pub private_data: Vec<u8>,
    /// The peer's parameters, with the two depths already swapped to this end's view.
    pub conn: Option<ConnParam>,
    /// The address that a service lookup or a multicast join found.
    pub ud: Option<UdParam>,
    /// The group of a multicast event.
    pub group: Option<IpAddr>,
}

impl CmEvent {
    /// The reject reason when the peer gave up waiting for an answer.
    pub const REJECT_TIMEOUT: i32 = 4;
    /// The reject reason when nobody listens on the port.
    pub const REJECT_NO_LISTENER: i32 = 8;
    /// The reject reason when the peer still has a connection to the same queue pair.
    pub const REJECT_STALE: i32 = 10;
    /// The reject reason when the peer's application refused.
    pub const REJECT_CONSUMER: i32 = 28;
    /// The reject reason when the peer's application refused the vendor's options.
    pub const REJECT_VENDOR_OPTION: i32 = 35;

    /// An event with status 0 and no further parts.
    pub fn new(id: CmIdHandle, kind: CmEventKind) -> Self {
        Self {
            id,
            listener: None,
            kind,
            status: 0,
            private_data: Vec::new(),
            conn: None,
            ud: None,
            group: None,
        }
    }

    /// The event as an error, for a caller that was waiting for another.
    pub fn to_error(&self) -> Error {
        let (errno, reason) = match (self.kind, self.status) {
            (CmEventKind::Rejected, Self::REJECT_TIMEOUT) => (Errno::ECONNREFUSED, ": it gave up"),
            (CmEventKind::Rejected, Self::REJECT_NO_LISTENER) | (CmEventKind::Unreachable, 1) => {
                (Errno::ECONNREFUSED, ": nobody listens on that port")
            }
            (CmEventKind::Rejected, Self::REJECT_STALE) => {
                (Errno::ECONNREFUSED, ": the peer holds a stale connection to this QP")
            }
            (CmEventKind::Rejected, Self::REJECT_CONSUMER) | (CmEventKind::Unreachable, 2) => {
                (Errno::ECONNREFUSED, ": the peer's application refused")
            }
            (_, 1..) => (Errno::ECONNREFUSED, ""),
            (_, ..0) => (Errno(self.status.saturating_neg()), ""),
            (CmEventKind::Disconnected, 0) => (Errno::ECONNRESET, ""),
            (CmEventKind::DeviceRemoval, 0) => (Errno::ENODEV, ""),
            (_, 0) => (Errno::EINVAL, ", which was not expected"),
        };
        Error::new(errno, format!("CM event {} with status {}{reason}", self.kind, self.status))
    }
}

c_enum! {
    /// The kinds of [`CmEvent`].
    #[doc(alias = "rdma_cm_event_type")]
    #[non_exhaustive]
    pub enum CmEventKind {
        /// The id is bound to the device that reaches the address.
        AddrResolved = 0 => "ADDR_RESOLVED",
        /// The address could not be resolved.
        AddrError = 1 => "ADDR_ERROR",
        /// The path is known.
        RouteResolved = 2 => "ROUTE_RESOLVED",
        /// No path was found.
        RouteError = 3 => "ROUTE_ERROR",
        /// A peer asks to connect, or looks up a UD service.
        ConnectRequest = 4 => "CONNECT_REQUEST",
        /// The peer accepted, and this id has no queue pair of the connection manager's making.
        ConnectResponse = 5 => "CONNECT_RESPONSE",
        /// The connection could not be completed.
        ConnectError = 6 => "CONNECT_ERROR",
        /// The peer did not answer, or refused a UD lookup.
        Unreachable = 7 => "UNREACHABLE",
        /// The peer refused the connection.
        Rejected = 8 => "REJECTED",
        /// The connection is up, or the UD lookup succeeded.
        Established = 9 => "ESTABLISHED",
        /// The connection has ended.
        Disconnected = 10 => "DISCONNECTED",
        /// The device is going away, and the id must be destroyed.
        DeviceRemoval = 11 => "DEVICE_REMOVAL",
        /// The group is joined.
        MulticastJoin = 12 => "MULTICAST_JOIN",
        /// The join failed or was lost. Nothing rejoins by itself.
        MulticastError = 13 => "MULTICAST_ERROR",
        /// The local address moved to other hardware.
        AddrChange = 14 => "ADDR_CHANGE",
        /// The queue pair's old packets have left the fabric, and it may be used again.
        TimewaitExit = 15 => "TIMEWAIT_EXIT",
        /// `rdma_resolve_addrinfo` has found its addresses.
        AddrinfoResolved = 16 => "ADDRINFO_RESOLVED",
        /// It has found none.
        AddrinfoError = 17 => "ADDRINFO_ERROR",
        /// The program queued it with `rdma_write_cm_event`.
        User = 18 => "USER",
    }
}
