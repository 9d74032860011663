//! Latency, bandwidth, MTUs and addresses.

use std::time::Duration;

use verbsim_sim::{DeviceConfig, HostConfig, Sim, SimBuilder};
use verbsim_verbs::*;

use crate::fixture::*;

/// How long one WRITE takes from posting to completion.
fn write_time(builder: SimBuilder, len: usize) -> Duration {
    let (_sim, a, b) = rc_pair(builder);
    let (region, buffer) =
        (b.pd.alloc_region(len, Access::REMOTE).unwrap(), a.buffer(&vec![1; len]));
    let start = a.ctx.now();
    a.post(SendRequest::write(buffer, region.remote()));
    // Held, because deregistering its buffer takes time too.
    let _done = a.next().ok().unwrap();
    a.ctx.now() - start
}

#[track_caller]
fn assert_close(time: Duration, expected: Duration) {
    assert!(time >= expected && time < expected + us(1), "{time:?} is not just above {expected:?}");
}

#[test]
fn a_round_trip_takes_twice_the_mean_of_the_two_ports_latencies() {
    assert_close(write_time(Sim::builder().latency(us(50)), 8), us(100));
    let far = HostConfig::new("b").latency(us(150));
    assert_close(write_time(Sim::builder().latency(us(50)).host(far), 8), us(200));
}

#[test]
fn headers_take_their_share_of_the_slower_link() {
    // At 8 Gb/s a byte is a nanosecond. InfiniBand adds LRH, BTH, ICRC and VCRC to each packet.
    // RoCE adds Ethernet's framing and header, IP, UDP, BTH and ICRC. One RETH comes on top.
    for (link_layer, overhead) in
        [(LinkLayer::InfiniBand, 26), (LinkLayer::Roce, 24 + 14 + 20 + 8 + 16)]
    {
        let expected = Duration::from_nanos(256 * (4096 + overhead) + 16) + us(2);
        for slow in ["a", "b"] {
            let slow = HostConfig::new(slow).bandwidth(8_000_000_000);
            assert_close(
                write_time(Sim::builder().link_layer(link_layer).host(slow), 1 << 20),
                expected,
            );
        }
    }
}

#[test]
fn a_slow_receiver_holds_its_sender_back_and_nothing_is_lost() {
    let slow = HostConfig::new("b").bandwidth(1_000_000_000);
    let (sim, a, b) = pair(Sim::builder().host(slow), QpType::Uc, ConnectOptions::default());
    b.expect_messages(1, 4 << 20);
    a.send(&vec![7; 4 << 20]);
    a.next();
    let sent = a.ctx.now();
    assert_eq!(b.next().bytes().len(), 4 << 20);
    // The whole message takes 34 ms, and the switch holds only 256 KiB of it: 2.1 ms.
    assert!((ms(2)..ms(3)).contains(&(b.ctx.now() - sent)));
    assert_eq!(sim.stats().fabric.discarded, 0);
}

#[test]
fn queue_pairs_share_a_port_in_turn() {
    let tap = Tap::default();
    let (sim, a, b) = rc_pair(tap.on(Sim::builder()));
    let [c, d] = ["a", "b"].map(|host| End::new(sim.context(host).unwrap(), QpType::Rc));
    c.qp.connect(&d.qp.address().unwrap()).unwrap();
    d.qp.connect(&c.qp.address().unwrap()).unwrap();
    b.expect_messages(1, 1 << 20);
    d.expect_messages(1, 8);
    let (long, short) = (a.buffer(&vec![0; 1 << 20]), c.buffer(b"urgent"));
    a.post(SendRequest::send(long));
    c.post(SendRequest::send(short));
    c.next();
    let place = tap.kinds().iter().position(|kind| kind == "rc_send_only");
    assert!(place.is_some_and(|place| place <= 2), "{place:?}");
}

#[test]
fn a_path_mtu_above_a_ports_loses_the_long_packets_only() {
    let tap = Tap::default();
    let builder = tap.on(Sim::builder().host(HostConfig::new("b").mtu(Mtu::Mtu1024)));
    let (_sim, a, b) = pair(builder, QpType::Rc, ConnectOptions::default().path_mtu(Mtu::Mtu4096));
    b.expect_messages(2, 2048);
    a.send(&[0; 1024]);
    a.send(&[0; 1025]);
    assert_eq!(
        [a.next().status(), a.next().status()],
        [WcStatus::Success, WcStatus::RetryExceeded]
    );
    assert_eq!(tap.discards.borrow()[0], "it is larger than the receiving port's MTU");
}

#[test]
fn host_n_has_lid_n_and_an_address_that_carries_into_the_third_byte() {
    for link_layer in LINK_LAYERS {
        let builder = Sim::builder().link_layer(link_layer);
        let sim =
            (1..=300).fold(builder, |b, n| b.host(format!("host{n}").as_str())).build().unwrap();
        let ctx = sim.context("host258").unwrap();
        assert_eq!(ctx.ip().unwrap().to_string(), "127.1.1.2");
        assert_eq!(ctx.lookup_host("host7").unwrap().to_string(), "127.1.0.7");
        let gid = |index| ctx.query_gid(1, index).unwrap().map(|entry| entry.gid);
        assert_eq!(gid(0).unwrap().subnet_prefix(), 0xFE80 << 48);
        let (lid, ip_gid) = match link_layer {
            LinkLayer::InfiniBand => (258, None),
            _ => (0, Some(ctx.ip().unwrap().into())),
        };
        assert_eq!((ctx.query_port(1).unwrap().lid, gid(1)), (Lid(lid), ip_gid));
    }
}

#[test]
fn each_further_port_is_on_the_next_network_and_a_full_one_takes_no_more_hosts() {
    let two_ports = HostConfig::new("b").device(DeviceConfig::new("hca").ports(2));
    let builder = Sim::builder().link_layer(LinkLayer::Roce).network([10, 0, 8, 0].into(), 30);
    let sim = builder.host("a").host(two_ports).build().unwrap();
    let ctx = sim.context("b").unwrap();
    assert_eq!(ctx.lookup_host("a").unwrap().to_string(), "10.0.8.1");
    let gid = |port| ctx.query_gid(port, 1).unwrap().unwrap().gid.to_ipv4().unwrap().octets();
    assert_eq!([gid(1), gid(2)], [[10, 0, 8, 2], [10, 0, 8, 6]]);
    let error = sim.context("c").unwrap_err().to_string();
    assert!(error.contains("the network 10.0.8.0/30 has room for 2"), "{error}");
}

#[test]
fn a_queue_pair_hears_nothing_through_its_devices_other_port() {
    let two_ports = HostConfig::new("b").device(DeviceConfig::new("hca").ports(2));
    let (_sim, a, b) = pair(Sim::builder().host(two_ports), QpType::Ud, ConnectOptions::default());
    b.expect_messages(2, 64);
    for (port, heard) in [(2, 0), (1, 1)] {
        let peer =
            QpAddress { lid: b.ctx.query_port(port).unwrap().lid, ..b.qp.address().unwrap() };
        let path = a.pd.create_ah(&a.ctx.path_to(&peer).unwrap()).unwrap();
        a.post(SendRequest::send(Buffers::new()).to(&path, peer.qpn, QKEY));
        assert_eq!(b.drain(us(10)).len(), heard);
    }
}

#[test]
fn p_keys_keep_partitions_and_limited_members_apart() {
    let table = [PKey(0xFFFF), PKey(0x8001), PKey(0x0001)];
    for (from, to, admitted) in [(1, 1, true), (2, 1, true), (2, 2, false), (0, 1, false)] {
        let host = |name| HostConfig::new(name).device(DeviceConfig::new("hca").pkeys(table));
        let sim = Sim::builder().host(host("a")).host(host("b")).build().unwrap();
        let [a, b] = ["a", "b"].map(|host| End::new(sim.context(host).unwrap(), QpType::Rc));
        for (end, peer, pkey_index) in [(&a, &b, from), (&b, &a, to)] {
            let options = ConnectOptions::default().pkey_index(pkey_index).retry_count(0);
            end.qp.connect_with(&peer.qp.address().unwrap(), &options).unwrap();
        }
        b.expect_messages(1, 8);
        a.send(b"knock");
        let status = if admitted { WcStatus::Success } else { WcStatus::RetryExceeded };
        assert_eq!(a.next().status(), status);
        assert_eq!(b.ctx.query_port(1).unwrap().bad_pkeys, u32::from(!admitted));
    }
}

#[test]
fn each_device_reports_and_enforces_its_own_limits() {
    let small = DeviceConfig::new("small").max_inline(16).limits(|limits| {
        (limits.max_qp, limits.max_cqe, limits.max_mr_size) = (1, 8, 4096);
    });
    let host = HostConfig::new("a").device(small).device(DeviceConfig::new("large"));
    let sim = Sim::builder().host(host).build().unwrap();
    let ctx = sim.context("a").unwrap();
    assert_eq!(ctx.devices().unwrap(), ["small", "large"]);
    assert_eq!(ctx.query_device().unwrap().limits.max_qp, 1);
    assert_eq!(ctx.create_cq(9).unwrap_err().errno(), Errno::EINVAL);
    let (pd, cq) = (ctx.alloc_pd().unwrap(), ctx.create_cq(8).unwrap());
    assert_eq!(pd.alloc_buffer(4097).unwrap_err().errno(), Errno::EINVAL);
    let init = QpInit::new(QpType::Rc, &cq);
    assert_eq!(pd.create_qp(init.max_inline(17)).unwrap_err().errno(), Errno::EINVAL);
    let only = pd.create_qp(init).unwrap();
    assert_eq!(pd.create_qp(init).unwrap_err().errno(), Errno::ENOMEM);
    drop(only);
    assert!(pd.create_qp(init).is_ok());
    assert!(ctx.open("large", None).unwrap().create_cq(9).is_ok());
}
