//! How ports and queue pairs are named on a fabric.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The bytes that every UD receive reserves for the global route header, present or not.
pub const GRH_LEN: usize = 40;

/// A queue pair number: 24 bits.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Qpn(u32);

impl Qpn {
    /// The destination of every multicast datagram.
    pub const MULTICAST: Self = Self(0xFF_FFFF);

    /// Keeps the low 24 bits.
    pub const fn new(value: u32) -> Self {
        Self(value & 0xFF_FFFF)
    }

    /// The number.
    pub const fn get(self) -> u32 {
        self.0
    }
}

verbsim_abi::prints!(Display for Qpn: |it, f| write!(f, "{:#x}", it.0));
verbsim_abi::prints!(Debug for Qpn: |it, f| write!(f, "Qpn({it})"));

/// A port's address within an InfiniBand subnet. It is 0 on RoCE.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lid(pub u16);

impl Lid {
    /// Whether it names a multicast group.
    pub const fn is_multicast(self) -> bool {
        matches!(self.0, 0xC000..=0xFFFE)
    }
}

verbsim_abi::prints!(Display for Lid: |it, f| it.0.fmt(f));

/// The unique number of an adapter or port.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Guid(pub u64);

verbsim_abi::prints!(Display for Guid: |it, f| {
    let [a, b, c, d] = [48, 32, 16, 0].map(|shift| (it.0 >> shift) as u16);
    write!(f, "{a:04x}:{b:04x}:{c:04x}:{d:04x}")
});

/// The global address of a port or multicast group. On RoCEv2 it is an IP address.
///
/// ```
/// # use verbsim_verbs::*;
/// assert_eq!("fe80::7".parse(), Ok(Gid::new(0xFE80 << 48, 7)));
/// ```
#[doc(alias = "ibv_gid")]
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// Joins a subnet prefix and a port's GUID.
    pub const fn new(subnet_prefix: u64, interface_id: u64) -> Self {
        Self(((subnet_prefix as u128) << 64 | interface_id as u128).to_be_bytes())
    }

    /// The upper half.
    pub const fn subnet_prefix(self) -> u64 {
        (u128::from_be_bytes(self.0) >> 64) as u64
    }

    /// The lower half.
    pub const fn interface_id(self) -> u64 {
        u128::from_be_bytes(self.0) as u64
    }

    /// The IPv4 address in a GID of the form `::ffff:a.b.c.d`.
    pub fn to_ipv4(self) -> Option<Ipv4Addr> {
        Ipv6Addr::from(self.0).to_ipv4_mapped()
    }

    /// Whether it names a multicast group, in IPv6 or in IPv4 form.
    pub fn is_multicast(self) -> bool {
        self.0[0] == 0xFF || self.to_ipv4().is_some_and(|ip| ip.is_multicast())
    }
}

impl From<IpAddr> for Gid {
    fn from(ip: IpAddr) -> Self {
        match ip {
            IpAddr::V4(ip) => Self(ip.to_ipv6_mapped().octets()),
            IpAddr::V6(ip) => Self(ip.octets()),
        }
    }
}

verbsim_abi::prints!(Display for Gid: |it, f| Ipv6Addr::from(it.0).fmt(f));
verbsim_abi::prints!(Debug for Gid: |it, f| write!(f, "Gid({it})"));

c_enum! {
    /// The most payload that one packet carries.
    #[doc(alias = "ibv_mtu")]
    #[derive(Default)]
    pub enum Mtu {
        /// 256 bytes.
        #[default]
        Mtu256 = 1 => "256",
        /// 512 bytes.
        Mtu512 = 2 => "512",
        /// 1,024 bytes.
        Mtu1024 = 3 => "1024",
        /// 2,048 bytes.
        Mtu2048 = 4 => "2048",
        /// 4,096 bytes.
        Mtu4096 = 5 => "4096",
    }
}

impl Mtu {
    /// Every MTU, smallest first.
    pub const ALL: [Self; 5] =
        [Self::Mtu256, Self::Mtu512, Self::Mtu1024, Self::Mtu2048, Self::Mtu4096];

    /// The size in bytes.
    pub const fn bytes(self) -> usize {
        128 << self as usize
    }

    /// The MTU of exactly this size.
    pub fn from_bytes(bytes: usize) -> Option<Self> {
        Self::ALL.into_iter().find(|mtu| mtu.bytes() == bytes)
    }
}

/// The path to a remote port or group.
///
/// ```
/// # use verbsim_verbs::*;
/// # fn example(pd: &ProtectionDomain, peer: QpAddress) -> Result<()> {
/// let grh = Some(GlobalRoute::new(peer.gid, 0));
/// let path = pd.create_ah(&AhAttr { port: 1, dlid: peer.lid, sl: 0, grh })?;
/// # Ok(()) }
/// ```
#[doc(alias = "ibv_ah_attr")]
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct AhAttr {
    /// The local port, from 1.
    pub port: u8,
    /// The destination on InfiniBand.
    pub dlid: Lid,
    /// The service level.
    pub sl: u8,
    /// The global route. RoCE and multicast need one.
    pub grh: Option<GlobalRoute>,
}

/// What goes into a packet's global route header, or its IP header on RoCEv2.
///
/// ```
/// # use verbsim_verbs::*;
/// let route = GlobalRoute { traffic_class: 96, ..GlobalRoute::new("fe80::1".parse()?, 0) };
/// # Ok::<(), Error>(())
/// ```
#[doc(alias = "ibv_global_route")]
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct GlobalRoute {
    /// The destination.
    pub dgid: Gid,
    /// Which of the local port's GIDs is the source.
    pub sgid_index: u8,
    /// How many routers the packet may pass.
    pub hop_limit: u8,
    /// The traffic class, or IPv4's type of service.
    pub traffic_class: u8,
    /// The flow label: 20 bits.
    pub flow_label: u32,
}

impl GlobalRoute {
    /// A route with a hop limit of 64 and no class or label.
    pub const fn new(dgid: Gid, sgid_index: u8) -> Self {
        Self { dgid, sgid_index, hop_limit: 64, traffic_class: 0, flow_label: 0 }
    }
}

/// All that a peer needs to reach a queue pair without the connection manager.
///
/// ```
/// # use verbsim_verbs::*;
/// let address: QpAddress = "qpn=0x11 lid=1 gid=fe80::1 mtu=4096".parse()?;
/// assert_eq!(QpAddress::from_bytes(&address.to_bytes())?, address);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct QpAddress {
    /// The queue pair.
    pub qpn: Qpn,
    /// Its port's LID.
    pub lid: Lid,
    /// Its port's GID.
    pub gid: Gid,
    /// Its port's active MTU.
    pub mtu: Mtu,
}
