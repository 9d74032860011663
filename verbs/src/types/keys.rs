//! Keys, and the access that they grant.

macro_rules! keys {
    ($($(#[$doc:meta])* $name:ident($int:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(transparent)]
        pub struct $name(pub $int);

        verbsim_abi::prints! {
            Display for $name: |it, f| write!(f, "{:#x}", it.0);
            Debug for $name: |it, f| write!(f, "{}({it})", stringify!($name));
        }
    )*};
}

keys! {
    /// Names a memory region in a local work request.
    LKey(u32);
    /// Names a memory region or window to a peer: a 24-bit index and an 8-bit tag.
    RKey(u32);
    /// Admits datagrams to a UD queue pair.
    QKey(u32);
    /// Names a partition. The top bit marks a full member.
    PKey(u16);
}

impl RKey {
    /// The same index with another tag.
    pub const fn with_tag(self, tag: u8) -> Self {
        Self(self.0 & !0xFF | tag as u32)
    }

    /// The key that a window gets at its next bind.
    #[doc(alias = "ibv_inc_rkey")]
    pub const fn next(self) -> Self {
        self.with_tag((self.0 as u8).wrapping_add(1))
    }
}

impl QKey {
    /// The Q_Key of ids and groups in [`PortSpace::Udp`](crate::PortSpace::Udp).
    #[doc(alias = "RDMA_UDP_QKEY")]
    pub const CM_UDP: Self = Self(0x0123_4567);

    /// Whether bit 31 is set. In a work request, that asks for the sending QP's own Q_Key.
    pub const fn is_controlled(self) -> bool {
        self.0 >> 31 == 1
    }
}

impl PKey {
    /// Full membership of the default partition.
    pub const DEFAULT: Self = Self(0xFFFF);

    /// Whether holders of the two keys may talk: one partition, and at least one full member.
    pub const fn admits(self, other: Self) -> bool {
        let partition = self.0 & 0x7FFF;
        partition != 0 && partition == other.0 & 0x7FFF && (self.0 | other.0) & 0x8000 != 0
    }
}

bitflags::bitflags! {
    /// What a memory region, window or queue pair permits. Local reads are always permitted.
    ///
    /// ```
    /// # use verbsim_verbs::*;
    /// # fn example(pd: &ProtectionDomain) -> Result<()> {
    /// let counters = pd.alloc_region(64, Access::REMOTE_READ | Access::REMOTE_ATOMIC)?;
    /// # Ok(()) }
    /// ```
    #[doc(alias = "ibv_access_flags")]
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
    pub struct Access: u32 {
        /// Receives, READs and atomics may store their results here.
        const LOCAL_WRITE = 1;
        /// Peers may WRITE.
        const REMOTE_WRITE = 1 << 1;
        /// Peers may READ.
        const REMOTE_READ = 1 << 2;
        /// Peers may use atomics.
        const REMOTE_ATOMIC = 1 << 3;
        /// Memory windows may be bound to the region.
        const MW_BIND = 1 << 4;
        /// Addresses count from the start of the region or window.
        const ZERO_BASED = 1 << 5;
        /// Pages are not pinned. The simulator refuses it.
        const ON_DEMAND = 1 << 6;
        /// The adapter may reorder its writes to memory. A device is free to ignore it.
        const RELAXED_ORDERING = 1 << 20;
    }
}

impl Access {
    /// Every kind of access by a peer.
    pub const REMOTE: Self = Self::REMOTE_WRITE.union(Self::REMOTE_READ).union(Self::REMOTE_ATOMIC);
}

/// A place in a peer's memory: the target of a WRITE, READ or atomic.
///
/// ```
/// # use verbsim_verbs::*;
/// let table = RemoteAddr::from_bytes(&RemoteAddr { addr: 4096, rkey: RKey(7) }.to_bytes())?;
/// assert_eq!(table.offset(64).to_string(), "addr=0x1040 rkey=0x7");
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct RemoteAddr {
    /// The address, as the peer's adapter counts it.
    pub addr: u64,
    /// The key of the region or window.
    pub rkey: RKey,
}

impl RemoteAddr {
    /// The place `bytes` further on.
    pub const fn offset(self, bytes: u64) -> Self {
        Self { addr: self.addr.wrapping_add(bytes), rkey: self.rkey }
    }
}

c_enum! {
    /// The two kinds of memory window.
    #[doc(alias = "ibv_mw_type")]
    pub enum MwType {
        /// Belongs to the protection domain. A bind replaces the last, and an empty bind revokes it.
        Type1 = 1 => "TYPE_1",
        /// Belongs to the queue pair that binds it, and must be invalidated before the next bind.
        Type2 = 2 => "TYPE_2",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_limited_members_cannot_talk() {
        assert!(PKey(0x8001).admits(PKey(0x0001)));
        assert!(!PKey(0x0001).admits(PKey(0x0001)));
        assert!(!PKey(0x8001).admits(PKey(0x8002)));
        assert!(!PKey(0x8000).admits(PKey(0x8000)));
    }

    #[test]
    fn the_next_rkey_keeps_its_index() {
        assert_eq!(RKey(0x12FF).next(), RKey(0x1200));
    }
}
