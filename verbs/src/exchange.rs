//! Addresses as bytes, as text and through serde, for programs that swap them.

use std::net::Ipv6Addr;
use std::str::FromStr;

use crate::{CmAddr, Errno, Error, Gid, Lid, Mtu, QpAddress, Qpn, RKey, RemoteAddr, Result};

fn malformed(what: &str, found: impl std::fmt::Debug, form: &str) -> Error {
    Error::new(Errno::EINVAL, format!("{found:?} is no {what}; it should be {form}"))
}

fn hex<T: TryFrom<u64>>(text: &str) -> Option<T> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()?.try_into().ok()
}

/// The values of `key=value` words with just these keys, in this order.
fn fields<'a, const N: usize>(text: &'a str, keys: [&str; N]) -> Option<[&'a str; N]> {
    let words: [_; N] = Vec::from_iter(text.split_whitespace()).try_into().ok()?;
    let values =
        words.iter().zip(keys).map(|(word, key)| word.strip_prefix(key)?.strip_prefix('='));
    values.collect::<Option<Vec<_>>>()?.try_into().ok()
}

impl QpAddress {
    /// The size of its [bytes](Self::to_bytes).
    pub const LEN: usize = 22;

    /// The MTU's code (1), the QPN (3), the LID (2) and the GID (16), big-endian.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        bytes[..4].copy_from_slice(&(self.mtu.to_raw() << 24 | self.qpn.get()).to_be_bytes());
        bytes[4..6].copy_from_slice(&self.lid.0.to_be_bytes());
        bytes[6..].copy_from_slice(&self.gid.0);
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let read = || {
            let [mtu, a, b, c, high, low, gid @ ..] = <[u8; Self::LEN]>::try_from(bytes).ok()?;
            let (qpn, lid) = (u32::from_be_bytes([0, a, b, c]), u16::from_be_bytes([high, low]));
            let mtu = Mtu::from_raw(mtu.into())?;
            Some(Self { qpn: Qpn::new(qpn), lid: Lid(lid), gid: Gid(gid), mtu })
        };
        read().ok_or_else(|| malformed("QP address", bytes, "22 bytes, the first from 1 to 5"))
    }
}

impl RemoteAddr {
    /// The size of its [bytes](Self::to_bytes).
    pub const LEN: usize = 12;

    /// The address (8) and the key (4), big-endian.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        let [_, _, _, _, bytes @ ..] =
            (u128::from(self.addr) << 32 | u128::from(self.rkey.0)).to_be_bytes();
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let [addr @ .., a, b, c, d] = <[u8; Self::LEN]>::try_from(bytes)
            .map_err(|_| malformed("remote address", bytes, "12 bytes"))?;
        Ok(Self { addr: u64::from_be_bytes(addr), rkey: RKey(u32::from_be_bytes([a, b, c, d])) })
    }
}

verbsim_abi::prints! {
    Display for QpAddress: |it, f| {
        write!(f, "qpn={} lid={} gid={} mtu={}", it.qpn, it.lid, it.gid, it.mtu)
    };
    Display for RemoteAddr: |it, f| write!(f, "addr={:#x} rkey={}", it.addr, it.rkey);
}

/// Reads each type as it prints, and with the feature `serde` has it serialise as that text.
macro_rules! texts {
    ($($type:ident, $what:literal, like $example:literal: |$text:ident| $parse:expr;)*) => {$(
        impl FromStr for $type {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                fn parse($text: &str) -> Option<$type> {
                    $parse
                }
                parse(text.trim()).ok_or_else(|| malformed($what, text, concat!("like ", $example)))
            }
        }

        #[cfg(feature = "serde")]
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }

        #[cfg(feature = "serde")]
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}

texts! {
    Gid, "GID", like "fe80::1": |text| Some(Gid(text.parse::<Ipv6Addr>().ok()?.octets()));
    QpAddress, "QP address", like "qpn=0x11 lid=1 gid=fe80::1 mtu=4096": |text| {
        let [qpn, lid, gid, mtu] = fields(text, ["qpn", "lid", "gid", "mtu"])?;
        let qpn = hex(qpn).filter(|qpn| Qpn::new(*qpn).get() == *qpn).map(Qpn::new)?;
        let mtu = Mtu::from_bytes(mtu.parse().ok()?)?;
        Some(QpAddress { qpn, lid: Lid(lid.parse().ok()?), gid: gid.parse().ok()?, mtu })
    };
    RemoteAddr, "remote address", like "addr=0x1000 rkey=0x2a": |text| {
        let [addr, rkey] = fields(text, ["addr", "rkey"])?;
        Some(RemoteAddr { addr: hex(addr)?, rkey: RKey(hex(rkey)?) })
    };
    CmAddr, "CM address", like "10.0.0.1:7471 or [fe80::1]:0x13f1d2f": |text| {
        text.parse().ok().map(CmAddr::Ip).or_else(|| {
            let (gid, service_id) = text.strip_prefix('[')?.split_once("]:")?;
            Some(CmAddr::Ib { gid: gid.parse().ok()?, service_id: hex(service_id)? })
        })
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_have_their_documented_bytes_and_read_as_they_print() {
        let text = "qpn=0x10203 lid=1029 gid=fe80::7 mtu=1024";
        let qp: QpAddress = text.parse().unwrap();
        assert_eq!(qp.to_bytes()[..8], [3, 1, 2, 3, 4, 5, 0xFE, 0x80]);
        assert_eq!(QpAddress::from_bytes(&qp.to_bytes()).unwrap().to_string(), text);
        let text = "addr=0x102030405060708 rkey=0x90a0b0c";
        let remote: RemoteAddr = text.parse().unwrap();
        assert_eq!(remote.to_bytes(), [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]);
        assert_eq!(RemoteAddr::from_bytes(&remote.to_bytes()).unwrap().to_string(), text);
        for text in ["10.0.0.1:7471", "[::1]:7", "[fe80::1]:0x13f1d2f"] {
            assert_eq!(text.parse::<CmAddr>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_malformed_address_is_refused() {
        assert!(QpAddress::from_bytes(&[0; 22]).is_err() && RemoteAddr::from_bytes(&[0]).is_err());
        let error = "qpn=0x1000000 lid=1 gid=::1 mtu=256".parse::<QpAddress>().unwrap_err();
        assert!(error.message().contains("should be like qpn=0x11"), "{error}");
    }
}
