//! Each fault's effect, seen through datagrams, which hide nothing.

use std::time::Duration;

use verbsim_sim::{DeviceConfig, Fault, HostConfig, PacketFilter, Packets, Sim, SimError, Stats};
use verbsim_verbs::*;

use crate::fixture::*;

fn arrivals(fault: Fault, count: usize) -> (Vec<u64>, Stats) {
    let (sim, a, b) = pair(Sim::builder().fault(fault), QpType::Ud, ConnectOptions::default());
    send_numbers(&a, &b, count);
    (b.drain(ms(100)).iter().map(number_in).collect(), sim.stats())
}

/// Whether a datagram from one end reaches the other.
fn reaches(from: &End, to: &End) -> bool {
    let peer = to.qp.address().unwrap();
    let path = from.pd.create_ah(&from.ctx.path_to(&peer).unwrap()).unwrap();
    to.expect_messages(1, 64);
    from.post(SendRequest::send(Buffers::new()).to(&path, peer.qpn, QKEY));
    from.drain(us(10));
    !to.drain(us(10)).is_empty()
}

fn datagram_end(ctx: Context) -> End {
    let end = End::new(ctx, QpType::Ud);
    end.qp.activate(QKEY).unwrap();
    end
}

fn sleep_until(ctx: &Context, time: Duration) {
    ctx.wait(&[], Some(Instant::ZERO + time)).unwrap();
}

fn async_events(ctx: &Context) -> Vec<AsyncEventKind> {
    std::iter::from_fn(|| ctx.poll_async_event().unwrap()).map(|event| event.kind).collect()
}

#[test]
fn nth_picks_exactly_those_packets() {
    let (numbers, stats) = arrivals(Fault::loss(1.0).nth([1, 4]), 5);
    assert_eq!(numbers, [1, 2, 4]);
    assert_eq!((stats.fabric.packets, stats.fabric.dropped, stats.fabric.discarded), (5, 2, 0));
    assert_eq!((stats.faults[0].id.as_str(), stats.faults[0].hits), ("loss1", 2));
    let ports: Vec<_> =
        stats.ports.iter().map(|port| (port.name.as_str(), port.sent, port.received)).collect();
    assert_eq!(ports, [("a/verbsim0:1", 5, 0), ("b/verbsim0:1", 0, 3)]);
}

#[test]
fn a_rate_is_the_share_of_packets() {
    // 400 of 2,000, give or take five standard deviations of 17.9.
    let (numbers, _) = arrivals(Fault::loss(0.2), 2000);
    assert!((311..=489).contains(&(2000 - numbers.len())), "{}", numbers.len());
}

#[test]
fn bursts_keep_the_rate_and_have_their_mean_length() {
    let (mut lost, mut runs) = (0, 0);
    for id in 0..10 {
        let (numbers, _) = arrivals(Fault::loss(0.1).burst(5.0).id(id.to_string()), 2000);
        lost += 2000 - numbers.len();
        runs += numbers.windows(2).filter(|pair| pair[1] > pair[0] + 1).count();
    }
    assert!((1500..2500).contains(&lost), "{lost} of 20,000");
    assert!((4.3..6.0).contains(&(lost as f64 / runs as f64)), "{lost} in {runs} runs");
}

#[test]
fn a_duplicate_arrives_twice_and_a_corrupt_packet_is_discarded() {
    let (numbers, stats) = arrivals(Fault::duplicate(1.0).nth([2]), 3);
    assert_eq!((numbers, stats.fabric.duplicated), (vec![0, 1, 1, 2], 1));
    let (numbers, stats) = arrivals(Fault::corrupt(1.0).nth([2]), 3);
    assert_eq!((numbers, stats.fabric.dropped, stats.fabric.discarded), (vec![0, 2], 0, 1));
}

#[test]
fn reordering_lets_later_packets_pass_and_delay_does_not() {
    let (numbers, stats) = arrivals(Fault::reorder(1.0, ms(10)).nth([1]), 3);
    assert_eq!((numbers, stats.fabric.reordered), (vec![1, 2, 0], 1));
    let (numbers, _) = arrivals(Fault::delay(0.3, us(5), ms(10)), 100);
    assert_eq!(numbers, (0..100).collect::<Vec<_>>());

    let late = Fault::delay(1.0, ms(3), Duration::ZERO);
    let (_sim, a, b) = pair(Sim::builder().fault(late), QpType::Ud, ConnectOptions::default());
    send_numbers(&a, &b, 1);
    assert!(b.drain(ms(3)).is_empty());
    assert_eq!(b.drain(us(2)).len(), 1);
}

#[test]
fn a_fault_can_start_after_a_packet_which_it_spares() {
    let from_a = PacketFilter::default().from("a");
    assert_eq!(arrivals(Fault::loss(1.0).after(from_a.clone(), 2), 5).0, [0, 1]);
    assert_eq!(arrivals(Fault::loss(1.0).after(from_a, 2).nth([2]), 5).0, [0, 1, 2, 4]);
}

#[test]
fn filters_spare_other_packets() {
    for fault in [
        Fault::loss(1.0).from("b"),
        Fault::loss(1.0).to("a"),
        Fault::loss(1.0).packets(Packets::Cm),
    ] {
        assert_eq!(arrivals(fault, 2).0, [0, 1]);
    }
    assert_eq!(arrivals(Fault::loss(1.0).from("a/verbsim0").to("b/verbsim0:1"), 2).0, []);
}

#[test]
fn a_partition_cuts_only_between_its_groups_and_only_while_it_lasts() {
    for one_way in [false, true] {
        let cut = Fault::partition([["a"], ["b"]]).at(ms(10)).lasting(ms(10));
        let sim = Sim::builder().fault(if one_way { cut.one_way() } else { cut }).build().unwrap();
        let [a, b, c] = ["a", "b", "c"].map(|host| datagram_end(sim.context(host).unwrap()));
        assert!(reaches(&a, &b));
        sleep_until(&a.ctx, ms(10));
        assert_eq!([reaches(&a, &b), reaches(&b, &a)], [false, one_way]);
        assert!(reaches(&a, &c) && reaches(&c, &b));
        sleep_until(&a.ctx, ms(20));
        assert!(reaches(&a, &b));
    }
}

#[test]
fn a_link_goes_down_and_up_with_its_events_and_the_other_port_carries_on() {
    for link_layer in LINK_LAYERS {
        let two_ports = HostConfig::new("a").device(DeviceConfig::new("hca").ports(2));
        let flap = Fault::link_down("a/hca:1").at(ms(10)).lasting(ms(10));
        let sim =
            Sim::builder().link_layer(link_layer).host(two_ports).fault(flap).build().unwrap();
        let [first, b] = ["a", "b"].map(|host| datagram_end(sim.context(host).unwrap()));
        let second = datagram_end(first.ctx.open("hca", Some(2)).unwrap());
        assert_eq!(second.ctx.ip().unwrap().to_string(), "127.2.0.1");

        sleep_until(&b.ctx, ms(11));
        assert_eq!(first.ctx.query_port(1).unwrap().state, PortState::Down);
        assert!(!reaches(&first, &b) && !reaches(&b, &first));
        assert!(reaches(&second, &b) && reaches(&b, &second));
        sleep_until(&b.ctx, ms(21));
        assert!(reaches(&first, &b));
        assert_eq!(
            async_events(&first.ctx),
            [AsyncEventKind::PortError, AsyncEventKind::PortActive]
        );
        assert_eq!(async_events(&second.ctx).len(), 2, "each context hears of the ports");
        assert_eq!(async_events(&b.ctx), []);
    }
}

#[test]
fn a_removed_device_flushes_its_work_refuses_more_and_can_be_cleaned_up() {
    let (sim, a, b) = rc_pair(Sim::builder().fault(Fault::device_remove("a").at(ms(10))));
    let channel = a.ctx.create_cm_channel().unwrap();
    let id = channel.create_id(PortSpace::Tcp).unwrap();
    id.bind((a.ctx.ip().unwrap(), 7)).unwrap();
    a.expect_messages(1, 8);
    assert_eq!(a.next().status(), WcStatus::Flushed);
    assert_eq!(async_events(&a.ctx), [AsyncEventKind::DeviceFatal]);
    assert_eq!(channel.wait_event().unwrap().kind, CmEventKind::DeviceRemoval);
    assert_eq!(a.ctx.alloc_pd().unwrap_err().errno(), Errno::EIO);
    b.send(b"hello?");
    assert_eq!(b.next().status(), WcStatus::RetryExceeded);
    drop((a, b, id, channel));
    assert_eq!(sim.stats().live_objects, 0);
}

#[test]
fn an_unknown_host_is_reported_to_a_test_that_drives_both_ends() {
    let (_sim, a, b) = rc_pair(Sim::builder().fault(Fault::loss(1.0).from("typo")));
    b.expect_messages(1, 8);
    a.send(b"x");
    assert_eq!(a.cq.wait().unwrap_err().message(), "fault loss1: there is no host \"typo\"");
}

#[test]
fn a_wrong_description_is_refused_with_its_cause() {
    let refusal = |fault: Fault| {
        let run =
            Sim::builder().host("a").host("b").fault(fault).build().and_then(|mut sim| sim.run());
        let Err(SimError::Config(problem)) = run else { panic!("{run:?}") };
        problem
    };
    for (fault, problem) in [
        (Fault::loss(5.0), "fault loss1: the rate 5 is not between 0 and 1"),
        (Fault::loss(f64::NAN), "fault loss1: the rate NaN is not between 0 and 1"),
        (Fault::loss(1.0).nth([0]), "fault loss1: nth counts from 1"),
        (Fault::loss(0.1).to("c"), "fault loss1: there is no host \"c\""),
        (Fault::link_down("a/eth0"), "fault link_down1: a has no device \"eth0\""),
        (Fault::link_down("a/verbsim0:2"), "fault link_down1: a/verbsim0 has no port \"2\""),
        (Fault::crash("a").burst(2.0), "fault crash1: burst does not apply to crash"),
        (Fault::partition([["a"], ["a"]]), "fault partition1: \"a\" is in two groups"),
    ] {
        assert_eq!(refusal(fault), problem);
    }
    let twice = Sim::builder().host("a").host("a").build().unwrap_err();
    assert_eq!(twice.to_string(), "host \"a\": two hosts have this name");
    assert!(Sim::builder().bandwidth(0).host("a").build().is_err());
}
