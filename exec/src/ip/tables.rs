//! A host's files in `/proc/net`. Nothing is counted, so their counters are 0.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use verbsim_sim::Network;
use verbsim_sim::guest::Machine;

use super::{Family, Ip, Link, Socket, Transport};
use crate::os;

const DEVICES: &str = "Inter-|   Receive                                                |  Transmit\n \
    face |bytes    packets errs drop fifo frame compressed multicast|bytes    packets errs drop fifo colls carrier compressed\n";
const ROUTES: &str =
    "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT\n";
const SOCKETS: &str = "  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode\n";

/// The text of the file with this name, if it describes interfaces, routes or IP sockets.
/// `inode` gives the number to show for a real one.
pub(crate) fn proc_net(
    ip: &Ip,
    machine: &Machine,
    (host, name): (&str, &str),
    inode: &dyn Fn(u64) -> u64,
) -> Option<String> {
    let links = || Link::all(machine, host).into_iter();
    let sockets = |transport, family| {
        let mut stack = ip.stack();
        let is_listed = |it: &&Socket| (it.kind.transport, it.kind.family) == (transport, family);
        let listed = stack.bound_on(host).filter(is_listed);
        SOCKETS.to_owned() + &listed.enumerate().map(|it| socket(it, inode)).collect::<String>()
    };
    Some(match name {
        "dev" => DEVICES.to_owned() + &links().map(device).collect::<String>(),
        "route" => {
            ROUTES.to_owned()
                + &links().filter(|it| !it.is_loopback()).map(route).collect::<String>()
        }
        "if_inet6" => links().filter_map(v6_address).collect(),
        "ipv6_route" => String::new(),
        "tcp" => sockets(Transport::Stream, Family::V4),
        "tcp6" => sockets(Transport::Stream, Family::V6),
        "udp" => sockets(Transport::Datagram, Family::V4),
        "udp6" => sockets(Transport::Datagram, Family::V6),
        _ => return None,
    })
}

/// The kernel prints each 32 bits as a number in its own byte order.
fn hex(octets: &[u8]) -> String {
    octets.chunks(4).flat_map(|word| word.iter().rev()).map(|byte| format!("{byte:02X}")).collect()
}

fn device(link: Link) -> String {
    format!("{:>6}:{}\n", link.name, "       0".repeat(16))
}

fn v6_address(link: Link) -> Option<String> {
    let ((ip, prefix_len), scope) = (link.ipv6()?, if link.is_loopback() { 0x10 } else { 0x20 });
    let (ip, Link { index, name, .. }) = (ip.to_bits(), link);
    Some(format!("{ip:032x} {index:02x} {prefix_len:02x} {scope:02x} 80 {name:>8}\n"))
}

fn route(link: Link) -> String {
    let line = |(Network { base, prefix_len }, router): (Network, Option<Ipv4Addr>)| {
        let flags = libc::RTF_UP | router.map_or(0, |_| libc::RTF_GATEWAY);
        let mask = Network::around(Ipv4Addr::BROADCAST, prefix_len).base;
        let [base, router, mask] =
            [base, router.unwrap_or(Ipv4Addr::UNSPECIFIED), mask].map(|ip| hex(&ip.octets()));
        format!("{}\t{base}\t{router}\t{flags:04X}\t0\t0\t0\t{mask}\t0\t0\t0\n", link.name)
    };
    link.routes().map(line).collect()
}

fn socket((slot, socket): (usize, &Socket), inode: &dyn Fn(u64) -> u64) -> String {
    let show = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) if socket.kind.is_v6() => {
            format!("{}:{:04X}", hex(&ip.to_ipv6_mapped().octets()), address.port())
        }
        IpAddr::V4(ip) => format!("{}:{:04X}", hex(&ip.octets()), address.port()),
        IpAddr::V6(ip) => format!("{}:{:04X}", hex(&ip.octets()), address.port()),
    };
    let [local, peer] = [socket.local, socket.peer.unwrap_or(socket.kind.wildcard())].map(show);
    let (state, user, inode) = (socket.kernel_state(), os::user(), socket.inode.map_or(0, inode));
    let queues = "00000000:00000000 00:00000000 00000000";
    format!(
        "{slot:4}: {local} {peer} {state:02X} {queues} {user:5}        0 {inode} 1 0000000000000000 0\n"
    )
}
