//! A host's devices and interfaces under `/sys` and `/dev`, in Linux's layout and formats.

use std::net::Ipv6Addr;

use verbsim_sim::guest::{DeviceFacts, Devices, HostNetwork, PortFacts};
use verbsim_verbs::{GidType, LinkLayer};

use super::folder::{Node, Nodes};
use crate::ip::Link;
use crate::serve::verbs::port_attr_to_c;

const DEVICES: &str = "sys/devices/verbsim";
const LOOPBACK: &str = "sys/devices/virtual/net";
/// All that [`nodes`] gives is in these.
pub(super) const FOLDERS: [&str; 6] = [
    "dev/infiniband",
    "sys/class/infiniband",
    "sys/class/infiniband_verbs",
    "sys/class/net",
    DEVICES,
    LOOPBACK,
];

/// The flags that Linux works out when it is asked over a socket, and so leaves out here.
const DERIVED_FLAGS: u32 = (libc::IFF_RUNNING | libc::IFF_LOWER_UP) as u32;

struct Tree(Nodes);

impl Tree {
    fn files<const N: usize>(&mut self, folder: &str, files: [(&str, String); N]) {
        let file = |(name, text)| (format!("{folder}/{name}"), Node::File(format!("{text}\n")));
        self.0.extend(files.map(file));
    }

    fn link(&mut self, path: String, target: impl Into<String>) {
        self.0.insert(path, Node::Link(target.into()));
    }

    /// Makes a folder for one of a parent device's functions, lists it in its class, and gives its path.
    fn member(&mut self, parent: &str, class: &str, name: &str) -> String {
        let folder = format!("{parent}/{class}/{name}");
        self.link(format!("sys/class/{class}/{name}"), format!("../../../{folder}"));
        if parent.starts_with(DEVICES) {
            self.link(format!("{folder}/device"), "../..");
        }
        folder
    }
}

pub(super) fn nodes(devices: &Devices) -> Nodes {
    let mut tree = Tree(FOLDERS.map(|folder| (folder.into(), Node::Folder)).into());
    tree.files("sys/class/infiniband_verbs", [("abi_version", "6".into())]);
    // Like the real ones, these are character devices that anyone may read and write.
    tree.link("dev/infiniband/rdma_cm".into(), "/dev/null");
    devices.rdma.iter().for_each(|it| device(&mut tree, it));
    Link::of(&devices.network).iter().for_each(|it| interface(&mut tree, it, &devices.network));
    tree.0
}

/// Makes the folder of a card in the host, and gives its path.
fn card(tree: &mut Tree, name: &str) -> String {
    let folder = format!("{DEVICES}/{name}");
    tree.0.insert(folder.clone(), Node::Folder);
    tree.files(&folder, [("numa_node", "-1".into())]);
    folder
}

fn device(tree: &mut Tree, DeviceFacts { name, index, attr, ports }: &DeviceFacts) {
    let (parent, node) = (card(tree, &format!("adapter{index}")), format!("uverbs{index}"));
    tree.link(format!("dev/infiniband/{node}"), "/dev/null");
    let verbs = tree.member(&parent, "infiniband_verbs", &node);
    tree.files(&verbs, [("ibdev", name.clone()), ("abi_version", "1".into())]);
    let folder = tree.member(&parent, "infiniband", name);
    tree.files(
        &folder,
        [
            ("node_type", "1: CA".into()),
            ("node_guid", attr.guid.to_string()),
            ("sys_image_guid", attr.guid.to_string()),
            ("node_desc", name.clone()),
            ("fw_ver", attr.firmware.clone()),
            ("hca_type", "verbsim".into()),
            ("hw_rev", "0".into()),
        ],
    );
    for (facts, number) in ports.iter().zip(1..) {
        port(tree, &format!("{folder}/ports/{number}"), facts);
    }
}

fn port(tree: &mut Tree, folder: &str, facts: &PortFacts) {
    let PortFacts { attr, packets, bytes, .. } = facts;
    let (raw, is_roce) = (port_attr_to_c(attr), attr.link_layer == LinkLayer::Roce);
    let physical = ["Sleep", "Polling", "Disabled", "PortConfigurationTraining", "LinkUp"];
    let physical = physical.get(usize::from(raw.phys_state) - 1).unwrap_or(&"<unknown>");
    tree.files(
        folder,
        [
            ("state", format!("{}: {}", raw.state, attr.state)),
            ("phys_state", format!("{}: {physical}", raw.phys_state)),
            ("link_layer", if is_roce { "Ethernet" } else { "InfiniBand" }.into()),
            ("lid", format!("{:#x}", raw.lid)),
            ("lid_mask_count", raw.lmc.to_string()),
            ("sm_lid", format!("{:#x}", raw.sm_lid)),
            ("sm_sl", raw.sm_sl.to_string()),
            ("cap_mask", format!("{:#010x}", raw.port_cap_flags)),
            ("rate", rate(raw.active_width, raw.active_speed)),
            // Data is counted in words of four bytes.
            ("counters/port_xmit_data", (bytes[0] / 4).to_string()),
            ("counters/port_rcv_data", (bytes[1] / 4).to_string()),
            ("counters/port_xmit_packets", packets[0].to_string()),
            ("counters/port_rcv_packets", packets[1].to_string()),
            ("counters/port_xmit_wait", facts.waited.to_string()),
        ],
    );
    for (name, count) in facts.counters.named() {
        tree.files(folder, [(&format!("hw_counters/{name}"), count.to_string())]);
    }
    for (index, pkey) in facts.pkeys.iter().enumerate() {
        tree.files(folder, [(&format!("pkeys/{index}"), format!("{:#06x}", pkey.0))]);
    }
    for (index, entry) in facts.gids.iter().enumerate() {
        let gid = Ipv6Addr::from(entry.map(|entry| entry.gid).unwrap_or_default().0);
        let gid = gid.segments().map(|part| format!("{part:04x}")).join(":");
        tree.files(folder, [(&format!("gids/{index}"), gid)]);
        let Some(entry) = entry else { continue };
        let kind = if entry.gid_type == GidType::RoceV2 { "RoCE v2" } else { "IB/RoCE v1" };
        tree.files(folder, [(&format!("gid_attrs/types/{index}"), kind.into())]);
        if is_roce {
            tree.files(folder, [(&format!("gid_attrs/ndevs/{index}"), facts.interface.clone())]);
        }
    }
}

/// Both codes are single bits.
fn rate(width: u8, speed: u8) -> String {
    let lanes: u8 = [1, 4, 8, 12, 2][width.trailing_zeros() as usize % 5];
    let names = ["SDR", "DDR", "QDR", "FDR10", "FDR", "EDR", "HDR", "NDR"];
    let gigabits = [2.5, 5.0, 10.0, 10.0, 14.0, 25.0, 50.0, 100.0];
    let speed = speed.trailing_zeros() as usize % 8;
    format!("{} Gb/sec ({lanes}X {})", f64::from(lanes) * gigabits[speed], names[speed])
}

fn interface(tree: &mut Tree, link: &Link, network: &HostNetwork) {
    let parent = match &link.port {
        Some(port) => card(tree, &format!("adapter{}", port.device_index)),
        None if link.is_loopback() => "sys/devices/virtual".into(),
        None => card(tree, "management"),
    };
    let (folder, (kind, address, mtu)) = (tree.member(&parent, "net", &link.name), link.hardware());
    let show =
        |bytes: &[u8]| bytes.iter().map(|it| format!("{it:02x}")).collect::<Vec<_>>().join(":");
    tree.files(
        &folder,
        [
            ("ifindex", link.index.to_string()),
            ("type", kind.to_string()),
            ("mtu", mtu.to_string()),
            ("flags", format!("{:#x}", link.flags() & !DERIVED_FLAGS)),
            ("operstate", link.state().1.into()),
            ("carrier", u8::from(link.is_running()).to_string()),
            ("address", show(&address)),
            ("addr_len", address.len().to_string()),
            ("broadcast", show(link.hardware_broadcast())),
            ("tx_queue_len", Link::QUEUE_LEN.to_string()),
            ("dev_id", "0x0".into()),
            ("dev_port", link.port.as_ref().map_or(0, |port| port.number - 1).to_string()),
        ],
    );
    // The management network is as fast as the first port.
    if let Some(port) = link.port.as_ref().or(network.ports.first()).filter(|_| !link.is_loopback())
    {
        let speed = (port.attr.bandwidth / 1_000_000).to_string();
        tree.files(&folder, [("speed", speed), ("duplex", "full".into())]);
    }
}
