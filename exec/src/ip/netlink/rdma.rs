//! `NETLINK_RDMA`: devices and their ports. The numbers are those of `rdma/rdma_netlink.h`.

use libc::EINVAL;
use verbsim_sim::guest::{PortStatus, Resource};
use verbsim_verbs::LinkLayer;

use super::{Answer, Link, Message, Request, resources};

pub(super) const NLDEV: u16 = 5 << 10;
const GET: u16 = NLDEV + 1;
const PORT_GET: u16 = NLDEV + 5;
pub(super) const GET_CHARDEV: u16 = NLDEV + 15;

const DEV_INDEX: u16 = 1;
const DEV_NAME: u16 = 2;
pub(super) const PORT_INDEX: u16 = 3;
const FW_VERSION: u16 = 5;
const NODE_GUID: u16 = 6;
const SYS_IMAGE_GUID: u16 = 7;
const SUBNET_PREFIX: u16 = 8;
const LID: u16 = 9;
const SM_LID: u16 = 10;
const LMC: u16 = 11;
const PORT_STATE: u16 = 12;
const PORT_PHYS_STATE: u16 = 13;
const DEV_NODE_TYPE: u16 = 14;
const NDEV_INDEX: u16 = 50;
const NDEV_NAME: u16 = 51;
const DEV_PROTOCOL: u16 = 67;

const CHANNEL_ADAPTER: u8 = 1;
/// Logical and physical states.
const ACTIVE: (u8, u8) = (4, 5);
const DOWN: (u8, u8) = (1, 3);

/// `objects` gives those on the device with an index.
pub(super) fn answer(
    links: &[Link],
    objects: &dyn Fn(u32) -> Vec<Resource>,
    request: &Request<'_>,
) -> Answer {
    let (device, number) = (request.number(0, DEV_INDEX), request.number(0, PORT_INDEX));
    let all = || links.iter().filter_map(|link| Some((link, link.port.as_ref()?)));
    let asked =
        all().filter(|(_, port)| device.map_or(request.is_dump, |it| it == port.device_index));
    let messages: Vec<_> = match request.kind {
        GET => {
            let count =
                |of: &PortStatus| all().filter(|it| it.1.device_index == of.device_index).count();
            let firsts = asked.filter(|(_, port)| port.number == 1);
            firsts.map(|(_, first)| describe_device(first, count(first) as u32)).collect()
        }
        PORT_GET => {
            let is_meant =
                |port: &PortStatus| request.is_dump || number == Some(port.number.into());
            asked
                .filter(|it| is_meant(it.1))
                .map(|(link, port)| describe_port(link, port))
                .collect()
        }
        resources::SUMMARISE => {
            let firsts = asked.filter(|(_, port)| port.number == 1);
            firsts.map(|(_, port)| resources::summary(port, &objects(port.device_index))).collect()
        }
        command => {
            let listing = resources::Listing::asked_by(command)?;
            let is_meant = |port: &PortStatus| {
                device == Some(port.device_index) && port.number as u32 == number.unwrap_or(1)
            };
            let (_, port) = all().find(|it| is_meant(it.1)).ok_or(EINVAL)?;
            listing.answer(port, objects(port.device_index), request)?
        }
    };
    if messages.is_empty() && !request.is_dump { Err(EINVAL) } else { Ok(messages) }
}

pub(super) fn about(kind: u16, port: &PortStatus) -> Message {
    Message::new(kind, &[])
        .with_number(DEV_INDEX, port.device_index)
        .with_text(DEV_NAME, &port.device)
}

fn describe_device(first: &PortStatus, ports: u32) -> Message {
    let guid = first.gid.interface_id().to_ne_bytes();
    about(GET, first)
        .with_number(PORT_INDEX, ports)
        .with_text(FW_VERSION, env!("CARGO_PKG_VERSION"))
        .with(NODE_GUID, &guid)
        .with(SYS_IMAGE_GUID, &guid)
        .with(DEV_NODE_TYPE, &[CHANNEL_ADAPTER])
        .with_text(
            DEV_PROTOCOL,
            if first.attr.link_layer == LinkLayer::Roce { "roce" } else { "ib" },
        )
}

fn describe_port(link: &Link, port: &PortStatus) -> Message {
    let (state, physical) = if link.is_running() { ACTIVE } else { DOWN };
    let subnet = port.gid.0.first_chunk().filter(|_| port.attr.link_layer == LinkLayer::InfiniBand);
    about(PORT_GET, port)
        .with_number(PORT_INDEX, port.number.into())
        .and(subnet, |it, prefix| {
            it.with(SUBNET_PREFIX, &u64::from_be_bytes(*prefix).to_ne_bytes())
                .with_number(LID, port.attr.lid.0.into())
                .with_number(SM_LID, port.attr.sm_lid.0.into())
                .with(LMC, &[0])
        })
        .with(PORT_STATE, &[state])
        .with(PORT_PHYS_STATE, &[physical])
        .with_number(NDEV_INDEX, link.index)
        .with_text(NDEV_NAME, &link.name)
}
