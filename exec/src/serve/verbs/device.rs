//! Devices: listing, opening and querying them, and their asynchronous events.

use verbsim_abi as c;
use verbsim_dropin::protocol::verbs::*;
use verbsim_verbs::raw::{CqHandle, Device, QpHandle, SrqHandle};
use verbsim_verbs::{self as verbs, DeviceCaps, GidType, Result};

use super::convert::{device_attr_to_c, port_attr_to_c};
use super::{Verbs, invalid};

/// What on-demand paging is promised for, as by a ConnectX-5: in general, and on RC, UC, UD and XRC.
const PAGING: (u64, [u32; 4]) = {
    let remote = c::IBV_ODP_SUPPORT_WRITE | c::IBV_ODP_SUPPORT_READ | c::IBV_ODP_SUPPORT_ATOMIC;
    let xrc = c::IBV_ODP_SUPPORT_SEND | c::IBV_ODP_SUPPORT_SRQ_RECV | remote;
    let each = [xrc | c::IBV_ODP_SUPPORT_RECV, 0, c::IBV_ODP_SUPPORT_SEND, xrc];
    (c::IBV_ODP_SUPPORT | c::IBV_ODP_SUPPORT_IMPLICIT, each)
};

handlers! { |verbs|
    ListDevices {} => {
        let guid = |name: &str| verbs.query(name, |device| Ok(device.query_device()?.guid.0));
        let names = verbs.process.device().devices()?;
        names.into_iter().map(|name| guid(&name).map(|guid| (name, guid))).collect()
    },
    OpenDevice { name } => {
        let id = verbs.open(name)?;
        verbs.process.note_opened();
        verbs.context(id.context)?.track_context();
        Ok(id)
    },
    CloseDevice { context } => verbs.context(context)?.close(),
    QueryDevice { context } => {
        let context = verbs.context(context)?;
        let pkeys = context.device().query_port(1)?.pkey_table_len;
        let mut attr = context.device().query_device()?;
        attr.caps.set(DeviceCaps::XRC, context.abilities().has_xrc);
        Ok(device_attr_to_c(&attr, pkeys))
    },
    QueryExtended { context } => {
        let abilities = verbs.context(context)?.abilities();
        let (general, each) = if abilities.pages_on_demand { PAGING } else { Default::default() };
        Ok((general, each, abilities.device_memory))
    },
    PlacesInOrder { context } => Ok(verbs.context(context)?.abilities().places_in_order),
    QueryPort { context, port } => {
        Ok(port_attr_to_c(&verbs.context(context)?.device().query_port(port)?))
    },
    QueryPortSpeed { context, port } => {
        let port = verbs.context(context)?.device().query_port(narrow("port", port)?)?;
        Ok(port.bandwidth / 100_000_000)
    },
    QueryGid { context, port, index } => query_gid(verbs.context(context)?.device(), port, index),
    QueryPkey { context, port, index } => {
        Ok(verbs.context(context)?.device().query_pkey(port, narrow("P_Key", index)?)?.0)
    },
    GetAsyncEvent { context } => {
        let event = verbs.context(context)?.device().get_async_event()?;
        Ok(event.map(|event| (event.kind.to_raw(), element_to_c(event.element))))
    },
    AckAsyncEvent { context, element } => {
        verbs.context(context)?.ack_async_event(element_from_c(element))
    },
}

fn narrow<T: TryFrom<u32>>(what: &str, number: u32) -> Result<T> {
    number.try_into().map_err(|_| invalid(format!("there is no {what} {number}")))
}

fn query_gid(
    device: &dyn Device,
    port_num: u32,
    gid_index: u32,
) -> Result<Option<c::ibv_gid_entry>> {
    let port = narrow("port", port_num)?;
    let Some(entry) = device.query_gid(port, narrow("GID", gid_index)?)? else { return Ok(None) };
    let interface = device.port_interface(port)?.filter(|_| entry.gid_type != GidType::InfiniBand);
    Ok(Some(c::ibv_gid_entry {
        gid: c::ibv_gid { raw: entry.gid.0 },
        gid_index,
        port_num,
        gid_type: entry.gid_type.to_raw(),
        ndev_ifindex: interface.as_deref().and_then(interface_index).unwrap_or(0),
    }))
}

/// An interface's name ends in its port's place on the host, and loopback has index 1.
fn interface_index(name: &str) -> Option<u32> {
    name.trim_start_matches(char::is_alphabetic).parse::<u32>().ok()?.checked_add(2)
}

fn element_to_c(element: verbs::Element) -> Element {
    match element {
        verbs::Element::Port(number) => Element::Port(number),
        verbs::Element::Cq(cq) => Element::Cq(cq.0),
        verbs::Element::Qp(qp) => Element::Qp(qp.0),
        verbs::Element::Srq(srq) => Element::Srq(srq.0),
        _ => Element::Device,
    }
}

fn element_from_c(element: Element) -> verbs::Element {
    match element {
        Element::Device => verbs::Element::Device,
        Element::Port(number) => verbs::Element::Port(number),
        Element::Cq(cq) => verbs::Element::Cq(CqHandle(cq)),
        Element::Qp(qp) => verbs::Element::Qp(QpHandle(qp)),
        Element::Srq(srq) => verbs::Element::Srq(SrqHandle(srq)),
    }
}
