//! Finding and opening devices, and what they report.

use std::fs;
use std::net::IpAddr;

use verbsim_verbs::ibverbs::Options;
use verbsim_verbs::*;

use crate::support::*;

fn sysfs(file: &str) -> String {
    fs::read_to_string(format!("/sys/class/infiniband/{file}")).unwrap().trim().into()
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn the_defaults_are_the_first_device_and_its_routable_gid() {
    assert_eq!(ibverbs::devices().unwrap(), ["rxe0", "rxe1"]);
    let first = Options::new().open().unwrap();
    let second = first.open("rxe1", None).unwrap();
    for (context, name, ip) in [(first, "rxe0", "192.0.2.1"), (second, "rxe1", "192.0.2.2")] {
        let ip: IpAddr = ip.parse().unwrap();
        assert_eq!((context.name(), context.port(), context.gid_index()), (name, 1, 1));
        assert_eq!((context.gid(), context.ip()), (Ok(ip.into()), Ok(ip)));
        assert_eq!(context.interface(), Ok(Some(name.replace("rxe", "veth"))));
    }
    assert_eq!(Options::new().gid_index(0).open().unwrap().gid_index(), 0);
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn queries_agree_with_sysfs() {
    let context = open("rxe0");
    let (device, port) = (context.query_device().unwrap(), context.query_port(1).unwrap());
    assert_eq!(device.guid.to_string(), sysfs("rxe0/node_guid"));
    assert_eq!((device.ports, device.atomics, device.limits.max_sge), (1, true, 32));
    assert_eq!((port.state, port.link_layer), (PortState::Active, LinkLayer::Roce));
    assert_eq!(port.active_mtu, Mtu::Mtu4096);
    let rate = format!("{} Gb/sec", port.bandwidth as f64 / 1e9);
    assert!(sysfs("rxe0/ports/1/rate").starts_with(&rate), "{rate}");
    assert_eq!(context.query_pkey(1, 0), Ok(PKey::DEFAULT));
    assert_eq!(context.query_gid(1, 200), Ok(None));
    assert_eq!(errno(context.query_port(2)), Errno::EINVAL);
    assert_eq!(errno(context.query_pkey(1, 999)), Errno::EINVAL);
    assert_eq!(context.lookup_host("192.0.2.7"), Ok([192, 0, 2, 7].into()));
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn a_wrong_choice_lists_the_right_ones() {
    for (options, advice) in [
        (Options::new().device("mlx5_0"), "choose rxe0 or rxe1"),
        (Options::new().device("rxe1").port(2), "from 1 to 1"),
        (Options::new().gid_index(9), "1 is ::ffff:192.0.2.1"),
    ] {
        let error = options.open().unwrap_err();
        assert!(error.is_environment() && error.message().contains(advice), "{error}");
    }
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn a_refused_transition_says_why() {
    let end = End::new("rxe0");
    let qp = end.qp(QpType::Ud);
    let init = QpAttr::new().state(QpState::Init).port(1).pkey_index(0);
    let error = qp.modify(&init).unwrap_err();
    let expected = format!("modify_qp RESET→INIT on QP {}: missing QKEY (EINVAL)", qp.qpn());
    assert_eq!(error.to_string(), expected);
    // Only the device knows that it has no port 9.
    let error = qp.modify(&init.qkey(QKey(1)).port(9)).unwrap_err();
    assert!(error.message().contains("the device refuses one of the values"), "{error}");
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn attributes_come_back_as_they_were_set() {
    let (a, b) = End::both();
    let (qp, peer) = (a.qp(QpType::Rc), b.qp(QpType::Rc).address().unwrap());
    let options = ConnectOptions::default()
        .sq_psn(Psn::new(0x12_3456))
        .rq_psn(Psn::new(0x65_4321))
        .path_mtu(Mtu::Mtu512)
        .access(Access::REMOTE_READ)
        .timeout(AckTimeout(11))
        .retry_count(3)
        .rnr_retry(5)
        .min_rnr_timer(RnrTimer(9))
        .max_rd_atomic(8)
        .pkey_index(0);
    qp.connect_with(&peer, &options).unwrap();
    let expected = QpAttr::new()
        .state(QpState::Rts)
        .port(1)
        .pkey_index(0)
        .av(a.context.path_to(&peer).unwrap())
        .dest_qpn(peer.qpn)
        .sq_psn(options.sq_psn)
        .rq_psn(options.rq_psn)
        .path_mtu(Mtu::Mtu512)
        .access(Access::REMOTE_READ)
        .timeout(AckTimeout(11))
        .retry_count(3)
        .rnr_retry(5)
        .min_rnr_timer(RnrTimer(9))
        .max_rd_atomic(8)
        .max_dest_rd_atomic(8);
    assert_eq!(qp.query(), Ok(expected));
}
