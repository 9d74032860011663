//! Address handles, and the path back to a datagram's sender.

use std::net::Ipv4Addr;

use super::object::Object;
use super::pd::Pd;
use super::query::Queries;
use crate::prelude::*;
use crate::protocol::verbs::{CreateAh, DestroyAh};

pub type Ah = Object<c::ibv_ah>;

type RouteHeader = [u8; size_of::<c::ibv_grh>()];

/// The next header of a GRH that is no IPv6 header.
const NEXT_IS_BTH: u8 = 0x1B;

/// What the first bytes of a UD receive say of the datagram.
#[derive(Debug, PartialEq)]
struct Arrival {
    from: [u8; 16],
    to: [u8; 16],
    traffic_class: u8,
    flow_label: u32,
}

impl Arrival {
    /// They hold a GRH or an IPv6 header, or else end with an IPv4 header whose checksum holds.
    fn parse(header: &RouteHeader) -> Option<Self> {
        let bytes = |at: usize| -> [u8; 4] { std::array::from_fn(|n| header[at + n]) };
        let words =
            header[20..].as_chunks().0.iter().map(|word| u32::from(u16::from_be_bytes(*word)));
        if header[20] == 0x45 && words.sum::<u32>() % 0xFFFF == 0 {
            let gid = |at| Ipv4Addr::from(bytes(at)).to_ipv6_mapped().octets();
            let (from, to) = (gid(32), gid(36));
            return Some(Self { from, to, traffic_class: header[21], flow_label: 0 });
        }
        let (first, gid) =
            (u32::from_be_bytes(bytes(0)), |at| std::array::from_fn(|n| header[at + n]));
        let (traffic_class, flow_label) = ((first >> 20) as u8, first & 0xF_FFFF);
        (first >> 28 == 6).then(|| Self { from: gid(8), to: gid(24), traffic_class, flow_label })
    }
}

fn route_back(
    queries: Queries,
    port: u8,
    header: &RouteHeader,
) -> Result<c::ibv_global_route, Errno> {
    const CALL: &str = "ibv_init_ah_from_wc";
    let Arrival { from, to, traffic_class, flow_label } = Arrival::parse(header)
        .ok_or_else(|| refuse(CALL, sys::EINVAL, "the 40 bytes are no GRH or IP header"))?;
    // A port may have the GID as both versions of RoCE, and the reply takes the datagram's.
    let is_v2 = header[6] != NEXT_IS_BTH || to != header[24..];
    let own = queries.gids(port)?.into_iter().find(|entry| {
        // SAFETY: every member of the union is plain bytes that fill it.
        to == unsafe { entry.gid.raw } && is_v2 == (entry.gid_type == c::IBV_GID_TYPE_ROCE_V2)
    });
    let own =
        own.ok_or_else(|| refuse(CALL, sys::ENOENT, "the datagram was for no GID of that port"))?;
    let (dgid, sgid_index) = (c::ibv_gid { raw: from }, own.gid_index as u8);
    Ok(c::ibv_global_route { dgid, flow_label, sgid_index, hop_limit: 0xFF, traffic_class })
}

exports! {
    pub unsafe extern "C" fn ibv_create_ah(
        pd: *mut c::ibv_pd,
        attr: *mut c::ibv_ah_attr,
    ) -> *mut c::ibv_ah {
        // SAFETY: the domain is live, and the attributes are valid.
        let (domain, attr) = unsafe { (Pd::of(pd), *attr) };
        or_null(|| {
            let handle = ask(&CreateAh { pd: domain.id, attr })?;
            let ah = c::ibv_ah { context: domain.c.context, pd, handle: handle as u32 };
            Ok(Ah::give(ah, domain.id.sibling(handle), ()))
        })
    }

    pub unsafe extern "C" fn ibv_destroy_ah(ah: *mut c::ibv_ah) -> c_int {
        // SAFETY: the address handle is live.
        or_errno(unsafe { Ah::destroy(ah, |ah| DestroyAh { ah }) })
    }

    pub unsafe extern "C" fn ibv_init_ah_from_wc(
        context: *mut c::ibv_context,
        port_num: u8,
        wc: *mut c::ibv_wc,
        grh: *mut c::ibv_grh,
        attr: *mut c::ibv_ah_attr,
    ) -> c_int {
        // SAFETY: the context is open, and the completion is valid.
        let (queries, wc) = unsafe { (Queries::of(context), *wc) };
        let global = wc.wc_flags & c::IBV_WC_GRH != 0;
        // SAFETY: the completion says that the header is there.
        let route = global.then(|| route_back(queries, port_num, unsafe { &*grh.cast() }));
        or_minus_one(route.transpose().map(|route| {
            let back = c::ibv_ah_attr {
                grh: route.unwrap_or_default(),
                dlid: wc.slid,
                sl: wc.sl,
                src_path_bits: wc.dlid_path_bits,
                static_rate: 0,
                is_global: global.into(),
                port_num,
            };
            // SAFETY: there is room for the attributes.
            unsafe { attr.write(back) }
        }))
    }

    pub unsafe extern "C" fn ibv_create_ah_from_wc(
        pd: *mut c::ibv_pd,
        wc: *mut c::ibv_wc,
        grh: *mut c::ibv_grh,
        port: u8,
    ) -> *mut c::ibv_ah {
        let mut attr = c::ibv_ah_attr::default();
        // SAFETY: the two calls ask the same of their caller.
        unsafe {
            match ibv_init_ah_from_wc((*pd).context, port, wc, grh, &mut attr) {
                0 => ibv_create_ah(pd, &mut attr),
                _ => std::ptr::null_mut(),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use super::*;

    fn gid(text: &str) -> [u8; 16] {
        text.parse::<Ipv6Addr>().unwrap().octets()
    }

    #[test]
    fn an_ipv4_header_is_found_behind_bytes_that_look_like_a_grh() {
        let mut header = [0x60; 40];
        header[20..].copy_from_slice(&[
            0x45, 0, 0, 0x73, 0, 0, 0x40, 0, 0x40, 0x11, 0xB8, 0x61, 192, 168, 0, 1, 192, 168, 0,
            199,
        ]);
        let (from, to) = (gid("::ffff:192.168.0.1"), gid("::ffff:192.168.0.199"));
        let arrival = Arrival { from, to, traffic_class: 0, flow_label: 0 };
        assert_eq!(Arrival::parse(&header), Some(arrival));
    }

    #[test]
    fn a_grh_gives_its_addresses_class_and_label() {
        let (from, to) = (gid("fe80::4500:1"), gid("fe80::2"));
        let header = [&[0x6A, 0xB1, 0x23, 0x45, 0, 0, 0x1B, 1][..], &from, &to].concat();
        let arrival = Arrival { from, to, traffic_class: 0xAB, flow_label: 0x1_2345 };
        assert_eq!(Arrival::parse(&header.try_into().unwrap()), Some(arrival));
        assert_eq!(Arrival::parse(&[0; 40]), None);
    }
}
