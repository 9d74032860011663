use std::net::{IpAddr, Ipv4Addr};

use verbsim_sim::{DeviceConfig, Fault, HostConfig, Sim, SimBuilder};
use verbsim_transports::discovery::Capability::{Multicast, Read, Send, Write};
use verbsim_transports::discovery::{
    Discovery, EndpointKind, Entry, Hint, Hints, Order, discover, discover_among,
};
use verbsim_verbs::{Errno, Lid, Mtu};

use crate::bench::ms;

/// A host with a large adapter of two ports, and a small one.
fn fabric() -> SimBuilder {
    let small =
        DeviceConfig::new("small").max_inline(28).limits(|l| (l.max_qp_wr, l.max_sge) = (128, 2));
    let host = HostConfig::new("a").device(DeviceConfig::new("large").ports(2)).device(small);
    Sim::builder().mtu(Mtu::Mtu2048).host(host).host("b")
}

fn look(fabric: SimBuilder, hints: &Hints) -> Discovery {
    let sim = fabric.build().unwrap();
    let context = sim.context("a").unwrap();
    context.sleep(ms(1)).unwrap();
    let found = discover(&context, hints).unwrap();
    assert_eq!(sim.stats().live_objects, 0);
    found
}

fn names(found: &Discovery) -> String {
    let name = |entry: &Entry| format!("{}:{}", entry.domain, entry.port);
    found.entries.iter().map(name).collect::<Vec<_>>().join(" ")
}

#[test]
fn it_lists_each_kind_of_endpoint_on_each_port() {
    let found = look(fabric(), &Hints::default());
    assert_eq!(names(&found), "large:1 large-dgram:1 large:2 large-dgram:2 small:1 small-dgram:1");
    assert_eq!(found.excluded, []);
    let [rc, ud, ..] = &found.entries[..] else { unreachable!() };
    assert_eq!(
        (&*rc.fabric, rc.ip, rc.lid),
        ("IB-0xfe80000000000000", Some([127, 1, 0, 1].into()), Lid(1))
    );
    assert!(rc.capabilities.starts_with(&[Send, Read, Write]));
    assert_eq!(
        (&ud.capabilities[..], &ud.order[..], ud.max_message),
        (&[Send, Multicast][..], &[][..], 2048)
    );
}

#[test]
fn the_probe_asks_for_384_4_and_64_and_finds_what_the_device_grants() {
    let found = look(fabric(), &Hints::default());
    let sizes = |entry: &Entry| {
        let queues = entry.queues;
        (queues.max_send_wr, queues.max_recv_wr, queues.max_send_sge, queues.max_inline_data)
    };
    let (send, recv, sge, inline) = sizes(&found.entries[0]);
    // A device may round up.
    assert!((384..=512).contains(&send) && (384..=512).contains(&recv) && sge >= 4 && inline >= 64);
    assert_eq!(sizes(&found.entries[4]), (128, 128, 2, 28));
}

#[test]
fn each_hint_keeps_what_suits_it_and_is_named_for_the_rest() {
    let any = Hints::default;
    let (rc, ud) = ("large:1 large:2 small:1", "large-dgram:1 large-dgram:2 small-dgram:1");
    let large = "large:1 large-dgram:1 large:2 large-dgram:2";
    let second_port = Some([127, 2, 0, 1].into());
    for (hints, hint, expected) in [
        (any().device(Some("large".into())), Hint::Device, large),
        (any().port(Some(2)), Hint::Device, "large:2 large-dgram:2"),
        (any().source(second_port), Hint::Source, "large:2 large-dgram:2"),
        (any().destination(Some([127, 1, 0, 99].into())), Hint::Destination, ""),
        (any().interface(Some("ib1".into())), Hint::Interface, "large:2 large-dgram:2"),
        (any().kind(Some(EndpointKind::Ud)), Hint::Kind, ud),
        (any().capabilities(vec![Multicast]), Hint::Capabilities, ud),
        (any().capabilities(vec![Multicast, Write]), Hint::Capabilities, ""),
        (any().order(vec![Order::ReadAfterWrite]), Hint::Order, rc),
        (any().order(vec![Order::WriteAfterRead]), Hint::Order, ""),
        (any().message_size(2049), Hint::MessageSize, rc),
        (any().send_depth(5000), Hint::SendDepth, large),
        (any().recv_depth(129), Hint::RecvDepth, large),
        (any().inject_size(200), Hint::InjectSize, large),
        (any().inject_size(u32::MAX), Hint::InjectSize, ""),
    ] {
        let found = look(fabric(), &hints);
        assert_eq!(names(&found), expected, "{hint}");
        assert!(
            !found.excluded.is_empty() && found.excluded.iter().all(|out| out.hint == Some(hint))
        );
    }
    let met =
        any().source(Some(IpAddr::V4(Ipv4Addr::UNSPECIFIED))).message_size(2048).inject_size(28);
    assert_eq!(look(fabric(), &met.destination(Some([127, 1, 0, 2].into()))).entries.len(), 6);
}

#[test]
fn exclusions_say_what_ruled_out_which_device() {
    let hints = Hints::default().kind(Some(EndpointKind::Rc)).inject_size(64);
    let found = look(fabric().fault(Fault::link_down("a/large:2")), &hints);
    assert_eq!(
        found.excluded.iter().map(ToString::to_string).collect::<Vec<_>>(),
        [
            "large:1 ud is ruled out by the hint kind: rc is wanted, not ud",
            "large:2 cannot be used: the port is DOWN",
            "small:1 rc is ruled out by the hint inject-size: 64 is wanted, and it offers 28",
            "small:1 ud is ruled out by the hint kind: rc is wanted, not ud",
        ]
    );
}

#[test]
fn no_device_gives_nothing_and_a_broken_one_hides_no_other() {
    let sim = fabric().build().unwrap();
    let context = sim.context("a").unwrap();
    let open = |name: &str, port| match name {
        "large" => Err(verbsim_verbs::Error::new(Errno::EACCES, "not yours")),
        _ => context.open(name, port),
    };
    assert_eq!(discover_among(&[], open, &Hints::default()), Discovery::default());
    let found = discover_among(&context.devices().unwrap(), open, &Hints::default());
    assert_eq!(names(&found), "small:1 small-dgram:1");
    assert_eq!(found.excluded[0].to_string(), "large cannot be used: not yours (EACCES)");
}
