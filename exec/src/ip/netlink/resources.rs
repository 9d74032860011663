//! `NETLINK_RDMA`: the objects on a device. The numbers are those of `rdma/rdma_netlink.h`.

use std::ffi::c_int;
use std::net::IpAddr;

use libc::{AF_IB, AF_INET, AF_INET6, EINVAL, ENOENT, EOPNOTSUPP, sockaddr_storage};
use verbsim_sim::guest::{Object, PortStatus, Resource};
use verbsim_verbs::{CmAddr, Psn, QpAttr, QpState, QpType, Qpn};

use super::rdma::{NLDEV, PORT_INDEX, about};
use super::{Answer, Message, Request};

pub(super) const SUMMARISE: u16 = NLDEV + 9;

const SUMMARY: u16 = 15;
const SUMMARY_ENTRY: u16 = 16;
const SUMMARY_NAME: u16 = 17;
const SUMMARY_COUNT: u16 = 18;
const QP: u16 = 19;
const QP_ENTRY: u16 = 20;
const LQPN: u16 = 21;
const RQPN: u16 = 22;
const RQ_PSN: u16 = 23;
const SQ_PSN: u16 = 24;
const TYPE: u16 = 26;
const STATE: u16 = 27;
const PID: u16 = 28;
const KERN_NAME: u16 = 29;
const PS: u16 = 32;
const SRC_ADDR: u16 = 33;
const DST_ADDR: u16 = 34;
const CQE: u16 = 37;
const USECNT: u16 = 38;
const RKEY: u16 = 42;
const LKEY: u16 = 43;
const MRLEN: u16 = 45;
const PDN: u16 = 60;

const BASIC_SRQ: u8 = 0;
/// An attribute has a length of 16 bits, and a message should fit a page.
const MOST_QPS_OF_SRQ: usize = 256;

/// How one kind of object is asked for and listed.
pub(super) struct Listing {
    name: &'static str,
    command: u16,
    /// The attribute that holds the list. The one after it holds each entry.
    table: u16,
    /// The attribute that holds an object's number.
    number: u16,
    has: fn(&Object) -> bool,
}

/// In the order of Linux's summary.
const LISTINGS: [Listing; 7] = [
    Listing::new("pd", [14, 46, PDN], |it| matches!(it, Object::Pd { .. })),
    Listing::new("cq", [12, 35, 61], |it| matches!(it, Object::Cq { .. })),
    Listing::new("qp", [10, QP, LQPN], |it| matches!(it, Object::Qp { .. })),
    Listing::new("cm_id", [11, 30, 63], |it| matches!(it, Object::CmId { .. })),
    Listing::new("mr", [13, 40, 62], |it| matches!(it, Object::Mr { .. })),
    Listing::new("ctx", [22, 86, 64], |it| matches!(it, Object::Context)),
    Listing::new("srq", [23, 88, 90], |it| matches!(it, Object::Srq { .. })),
];

pub(super) fn summary(device: &PortStatus, all: &[Resource]) -> Message {
    let entry = |table: Message, listing: &Listing| {
        let count = all.iter().filter(|it| (listing.has)(&it.object)).count() as u64;
        table.with_nested(SUMMARY_ENTRY, |it| {
            it.with_text(SUMMARY_NAME, listing.name).with(SUMMARY_COUNT, &count.to_ne_bytes())
        })
    };
    about(SUMMARISE, device).with_nested(SUMMARY, |table| LISTINGS.iter().fold(table, entry))
}

impl Listing {
    const fn new(
        name: &'static str,
        [command, table, number]: [u16; 3],
        has: fn(&Object) -> bool,
    ) -> Self {
        Self { name, command: NLDEV + command, table, number, has }
    }

    pub fn asked_by(command: u16) -> Result<Self, c_int> {
        LISTINGS.into_iter().find(|it| it.command == command).ok_or(EOPNOTSUPP)
    }

    /// Lists a device's objects of this kind, or describes the one that is asked for.
    pub fn answer(&self, device: &PortStatus, all: Vec<Resource>, request: &Request<'_>) -> Answer {
        let port = request.number(0, PORT_INDEX);
        let is_meant = |it: &Resource| {
            let has_ports = matches!(it.object, Object::Qp { .. } | Object::CmId { .. });
            (self.has)(&it.object)
                && (!has_ports || port.is_none() || port == it.port.map(u32::from))
        };
        let (mut meant, head) = (all.into_iter().filter(is_meant), || about(self.command, device));
        if !request.is_dump {
            let number = request.number(0, self.number).ok_or(EINVAL)?;
            let found = meant.find(|it| it.number == number).ok_or(ENOENT)?;
            return Ok(vec![self.describe(head(), found)]);
        }
        let entry = |resource| {
            |table: Message| table.with_nested(self.table + 1, |it| self.describe(it, resource))
        };
        Ok(meant.map(|resource| head().with_nested(self.table, entry(resource))).collect())
    }

    fn describe(&self, message: Message, resource: Resource) -> Message {
        let message = message
            .with_number(self.number, resource.number)
            .and(resource.port, |it, port| it.with_number(PORT_INDEX, port.into()))
            .and(resource.pd, |it, pd| it.with_number(PDN, pd));
        // A scenario's own workloads are no processes, and so are shown as the kernel's users are.
        let message = match resource.pid {
            Some(pid) => message.with_number(PID, pid),
            None => message.with_text(KERN_NAME, "verbsim"),
        };
        let used_by = |it: Message, users: u32| it.with(USECNT, &u64::from(users).to_ne_bytes());
        match resource.object {
            Object::Context => message,
            Object::Pd { users } => used_by(message, users),
            Object::Cq { entries, users } => used_by(message.with_number(CQE, entries), users),
            Object::Mr { key, len } => message
                .with_number(RKEY, key)
                .with_number(LKEY, key)
                .with(MRLEN, &len.to_ne_bytes()),
            Object::Srq { qps } => message.with(TYPE, &[BASIC_SRQ]).with_nested(QP, |table| {
                qps.iter().take(MOST_QPS_OF_SRQ).fold(table, |table, qpn| {
                    table.with_nested(QP_ENTRY, |it| it.with_number(LQPN, qpn.get()))
                })
            }),
            Object::Qp { kind, attr } => describe_qp(message, kind, &attr),
            Object::CmId { state, space, qp, ends: [own, peer] } => message
                .with(STATE, &[state])
                .with_number(PS, space.to_raw())
                .and(qp, |it, (qpn, kind)| {
                    it.with_number(LQPN, qpn.get()).with(TYPE, &[kind.to_raw() as u8])
                })
                .and(own, |it, address| it.with(SRC_ADDR, &sockaddr(address)))
                .and(peer, |it, address| it.with(DST_ADDR, &sockaddr(address))),
        }
    }
}

fn describe_qp(message: Message, kind: QpType, attr: &QpAttr) -> Message {
    let psn = |psn: Option<Psn>| psn.map_or(0, Psn::get);
    let peer = (kind != QpType::Ud).then(|| attr.dest_qpn.map_or(0, Qpn::get));
    message
        .and(peer, |it, peer| it.with_number(RQPN, peer).with_number(RQ_PSN, psn(attr.rq_psn)))
        .with_number(SQ_PSN, psn(attr.sq_psn))
        .with(TYPE, &[kind.to_raw() as u8])
        .with(STATE, &[attr.state.unwrap_or(QpState::Reset).to_raw() as u8])
}

/// A `sockaddr_storage`. In `sockaddr_in6` and `sockaddr_ib`, a flow label comes before the address.
fn sockaddr(address: CmAddr) -> Vec<u8> {
    let port = address.port().to_be_bytes();
    let (family, rest) = match (address, address.ip()) {
        (CmAddr::Ib { gid, service_id }, _) => {
            (AF_IB, [&[0xFF, 0xFF, 0, 0, 0, 0][..], &gid.0, &service_id.to_be_bytes()].concat())
        }
        (_, Some(IpAddr::V6(ip))) => (AF_INET6, [&port[..], &[0; 4], &ip.octets()].concat()),
        (_, Some(IpAddr::V4(ip))) => (AF_INET, [&port[..], &ip.octets()].concat()),
        (_, None) => (0, Vec::new()),
    };
    let mut bytes = [&(family as u16).to_ne_bytes()[..], &rest].concat();
    bytes.resize(size_of::<sockaddr_storage>(), 0);
    bytes
}
