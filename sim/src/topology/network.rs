//! Which IP address each port has.

use std::net::Ipv4Addr;
use std::str::FromStr;

/// The network of the hosts' first ports. Their second ports are on the next network of the same
/// size, and so on. On each, a host's number is its place.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Network {
    /// Its first address.
    pub base: Ipv4Addr,
    /// How many bits of that name it.
    pub prefix_len: u8,
}

/// Ranges in which no host can be, each with the reason.
const RESERVED: [(Ipv4Addr, Ipv4Addr, &str); 3] = [
    (Ipv4Addr::UNSPECIFIED, Ipv4Addr::new(0, 255, 255, 255), "0.0.0.0/8, which names no host"),
    (Ipv4Addr::LOCALHOST, Ipv4Addr::LOCALHOST, "127.0.0.1, which is each host's localhost"),
    (Ipv4Addr::new(224, 0, 0, 0), Ipv4Addr::BROADCAST, "multicast or reserved addresses"),
];

impl Default for Network {
    fn default() -> Self {
        Self { base: Ipv4Addr::new(127, 1, 0, 0), prefix_len: 16 }
    }
}

impl Network {
    /// The one of this size that has an address.
    pub fn around(ip: Ipv4Addr, prefix_len: u8) -> Self {
        let places = u32::MAX.checked_shr(prefix_len.into()).unwrap_or(0);
        Self { base: Ipv4Addr::from_bits(ip.to_bits() & !places), prefix_len }
    }

    /// Where its router is, if it has one: the last address before that for broadcasts.
    pub(crate) fn gateway(self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.base.to_bits() + (self.size() - 2) as u32)
    }

    fn size(self) -> u64 {
        1 << 32u8.saturating_sub(self.prefix_len)
    }

    /// Whether it has room for this many hosts with this many ports, and perhaps for a management
    /// network after theirs. The complaint follows its name.
    pub fn check(self, hosts: usize, ports: usize, has_management: bool) -> Result<(), String> {
        let (base, size) = (u64::from(self.base.to_bits()), self.size());
        if self.prefix_len > 32 {
            return Err("has a prefix of more than 32 bits".into());
        }
        if base % size != 0 {
            let meant = Self { base: Ipv4Addr::from_bits((base - base % size) as u32), ..self };
            return Err(format!("has bits set after its prefix; did you mean {meant}?"));
        }
        let reserved_in = |networks: usize| {
            let overlaps = |(first, last, _): &&(Ipv4Addr, Ipv4Addr, &str)| {
                base <= last.to_bits().into()
                    && base + networks as u64 * size > first.to_bits().into()
            };
            RESERVED.iter().find(overlaps).map(|(.., what)| what)
        };
        if let Some(what) = reserved_in(1) {
            return Err(format!("overlaps {what}"));
        }
        if let Some(what) = reserved_in(ports) {
            let needs = format!("a host's {ports} ports need that many networks of its size");
            return Err(format!("is too high: {needs}, and those reach {what}"));
        }
        if let Some(what) = reserved_in(ports + usize::from(has_management)) {
            return Err(format!("is too high: the management network after it overlaps {what}"));
        }
        // The first address names the network, and the last is for broadcasts.
        let room = size.saturating_sub(2);
        if hosts as u64 > room {
            let fits = 32 - (hosts as u64 + 2).next_power_of_two().ilog2();
            let hosts = if hosts == 1 { "a host".into() } else { format!("{hosts} hosts") };
            return Err(format!("has room for {room}, not for {hosts}; use /{fits} or shorter"));
        }
        Ok(())
    }

    /// The address of a port that passed the [check](Self::check), by its place on its host.
    pub(crate) fn address(self, host: u16, ordinal: u8) -> Ipv4Addr {
        let offset = u64::from(ordinal) * self.size() + u64::from(host);
        Ipv4Addr::from_bits(self.base.to_bits() + offset as u32)
    }

    /// The inverse of [`address`](Self::address).
    pub(crate) fn place_of(self, ip: Ipv4Addr) -> Option<(u16, u8)> {
        let offset = u64::from(ip.to_bits().checked_sub(self.base.to_bits())?);
        Some(((offset % self.size()).try_into().ok()?, (offset / self.size()).try_into().ok()?))
    }
}

impl FromStr for Network {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = |(base, prefix_len): (&str, &str)| {
            Some(Self { base: base.parse().ok()?, prefix_len: prefix_len.parse().ok()? })
        };
        let network = text.trim().split_once('/').and_then(read);
        network.ok_or("should be an IPv4 network and its prefix length, such as 198.18.0.0/16")
    }
}

verbsim_abi::prints!(Display for Network: |it, f| write!(f, "{}/{}", it.base, it.prefix_len));
