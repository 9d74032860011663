//! The files under `/sys/class/infiniband` that programs read in place of making a call.

use verbsim_verbs::raw::Device;
use verbsim_verbs::{Errno, Error, GidType, LinkLayer, Result};

use super::Verbs;

pub fn read(verbs: Verbs<'_>, path: &str) -> Result<String> {
    let parts: Vec<&str> = path.split('/').filter(|part| !part.is_empty()).collect();
    let text = parts.split_first().and_then(|(device, below)| {
        verbs.query(device, |device| Ok(attribute(device, below))).ok()?
    });
    let missing = || Error::new(Errno::ENOENT, format!("the device has no attribute {path}"));
    text.map(|text| text + "\n").ok_or_else(missing)
}

fn attribute(device: &dyn Device, path: &[&str]) -> Option<String> {
    Some(match path {
        ["node_type"] => "1: CA".into(),
        ["node_guid" | "sys_image_guid"] => device.query_device().ok()?.guid.to_string(),
        ["fw_ver"] => device.query_device().ok()?.firmware,
        ["ports", port, below @ ..] => port_attribute(device, port.parse().ok()?, below)?,
        _ => return None,
    })
}

fn port_attribute(device: &dyn Device, port: u8, path: &[&str]) -> Option<String> {
    let attr = device.query_port(port).ok()?;
    let roce = attr.link_layer == LinkLayer::Roce;
    let entry = |index: &str| device.query_gid(port, index.parse().ok()?).ok();
    Some(match path {
        ["state"] => format!("{}: {}", attr.state.to_raw(), attr.state),
        ["link_layer"] => if roce { "Ethernet" } else { "InfiniBand" }.into(),
        ["lid"] => format!("{:#x}", attr.lid.0),
        ["pkeys", index] => {
            format!("{:#06x}", device.query_pkey(port, index.parse().ok()?).ok()?.0)
        }
        ["gids", index] => {
            let gid = entry(index)?.map(|entry| entry.gid).unwrap_or_default();
            std::net::Ipv6Addr::from(gid.0).segments().map(|part| format!("{part:04x}")).join(":")
        }
        ["gid_attrs", "types", index] => match entry(index)??.gid_type {
            GidType::RoceV2 => "RoCE v2".into(),
            _ => "IB/RoCE v1".into(),
        },
        ["gid_attrs", "ndevs", index] if roce => {
            entry(index)?.and(device.port_interface(port).ok()?)?
        }
        _ => return None,
    })
}
