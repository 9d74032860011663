//! Requests to a host's netlink sockets. Each answer is whole messages, for the socket that asked.

use libc::{NETLINK_RDMA, NETLINK_ROUTE, NLM_F_MULTI, NLMSG_DONE};
use verbsim_exec::fuzzing;
use verbsim_sim::{DeviceConfig, Fault, HostConfig, Sim, Switches, Wiring};
use verbsim_verbs::{Access, LinkLayer, QpInit, QpType};

use crate::input::Input;

const PORT: u32 = 77;
const HEADER: usize = 16;
/// What a reader with a page of room can take.
const LONGEST_DATAGRAM: usize = 4096;

/// Takes the bytes as a host, and then as one datagram.
pub fn run(bytes: &[u8]) {
    let mut input = Input::new(bytes);
    let sim = host(&mut input);
    let context = sim.context("a").unwrap();
    let (pd, cq) = (context.alloc_pd().unwrap(), context.create_cq(1).unwrap());
    let _region = pd.alloc_region(64, Access::REMOTE).unwrap();
    let _qps = [QpType::Rc, QpType::Ud].map(|kind| pd.create_qp(QpInit::new(kind, &cq)).unwrap());
    let faults = [Fault::link_down("a"), Fault::device_remove("a"), Fault::address_change("a")];
    if let Some(fault) = faults.into_iter().nth(input.below(8)) {
        sim.injector().inject(fault).unwrap();
        _ = context.sleep(input.micros(&[1]));
    }
    let protocol = input.pick(&[NETLINK_ROUTE, NETLINK_RDMA]);
    check(&fuzzing::netlink(&sim, "a", (protocol, PORT), input.rest()));
}

fn host(input: &mut Input<'_>) -> Sim {
    let devices = [DeviceConfig::new("first").ports(2), DeviceConfig::new("n".repeat(255))];
    let host =
        devices.into_iter().take(input.below(3)).fold(HostConfig::new("a"), HostConfig::device);
    let (fabric, wiring) = (Sim::builder().host(host), Wiring::LeafSpine { leaves: 2, spines: 1 });
    let routed = Switches { wiring, subnet_per_leaf: true, ..Switches::default() };
    let fabric = match input.below(3) {
        0 => fabric,
        1 => fabric.link_layer(LinkLayer::Roce),
        _ => fabric.link_layer(LinkLayer::Roce).switches(routed),
    };
    fabric.build().unwrap()
}

fn check(datagrams: &[Vec<u8>]) {
    let mut is_in_dump = false;
    for datagram in datagrams {
        assert!((HEADER..=LONGEST_DATAGRAM).contains(&datagram.len()), "{}", datagram.len());
        let mut rest = &datagram[..];
        while !rest.is_empty() {
            let word = |at: usize| u32::from_ne_bytes(*rest[at..].first_chunk().unwrap());
            let (len, kind, flags) = (word(0) as usize, word(4) & 0xFFFF, word(4) >> 16);
            assert!(len >= HEADER && len.is_multiple_of(4), "a message has {len} bytes");
            assert_eq!(word(12), PORT);
            let is_part = flags as i32 & NLM_F_MULTI != 0;
            assert!(is_part || !is_in_dump, "a dump was cut short");
            is_in_dump = is_part && kind as i32 != NLMSG_DONE;
            rest = &rest[len..];
        }
    }
    assert!(!is_in_dump, "a dump has no end");
}
