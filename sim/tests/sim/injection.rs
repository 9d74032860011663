//! Faults of hosts, queue pairs and calls, and changing faults in mid-run.

use std::cell::RefCell;
use std::rc::Rc;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use verbsim_sim::{Call, Decision, DeviceConfig, Fault, HostConfig, PacketFilter, Packets, Sim};
use verbsim_verbs::*;

use crate::cm::{accept, connect};
use crate::fixture::*;

fn events(ctx: &Context) -> Vec<AsyncEventKind> {
    std::iter::from_fn(|| ctx.poll_async_event().unwrap()).map(|event| event.kind).collect()
}

fn statuses(end: &End) -> Vec<WcStatus> {
    end.drain(ms(1)).iter().map(Completion::status).collect()
}

/// Has a restartable program on `a` note the millisecond, four times, a millisecond apart.
fn ticker(sim: &mut Sim) -> Rc<RefCell<Vec<u64>>> {
    let ticks = Rc::<RefCell<Vec<u64>>>::default();
    let noted = Rc::clone(&ticks);
    sim.restartable_host("a", move |ctx| {
        (0..4).try_for_each(|_| {
            noted.borrow_mut().push(ctx.now().as_nanos() / 1_000_000);
            ctx.sleep(ms(1))
        })
    });
    ticks
}

#[test]
fn a_pause_stops_programs_for_as_long_as_any_lasts() {
    let pause = |at| Fault::pause("a").at(us(at)).lasting(ms(5));
    let mut sim = Sim::builder().fault(pause(1500)).fault(pause(4000)).build().unwrap();
    let ticks = ticker(&mut sim);
    sim.run().unwrap();
    assert_eq!(ticks.take(), [0, 1, 9, 10]);

    let mut sim = Sim::builder().fault(Fault::pause("a").at(us(1500))).build().unwrap();
    ticker(&mut sim);
    assert!(sim.run().unwrap_err().to_string().contains("a is paused"));
}

#[test]
fn a_paused_hosts_adapter_goes_on() {
    let mut sim =
        Sim::builder().fault(Fault::pause("b").at(ms(2)).lasting(ms(50))).build().unwrap();
    sim.host("b", |ctx| {
        let link = accept(&ctx)?;
        link.end.expect_messages(1, 8);
        assert_eq!(link.end.next().bytes(), b"hi");
        assert!(ctx.now() >= Instant::ZERO + ms(52));
        Result::<()>::Ok(())
    });
    sim.host("a", |ctx| {
        let link = connect(&ctx, "b")?;
        ctx.sleep(ms(5))?;
        link.end.send(b"hi");
        assert_eq!(statuses(&link.end), [WcStatus::Success]);
        Result::<()>::Ok(())
    });
    sim.run().unwrap();
}

#[test]
fn qp_error_fails_the_nth_queue_pair_with_its_event_and_flushes() {
    let (sim, a, b) = rc_pair(Sim::builder().fault(Fault::qp_error("a").nth([2]).at(ms(5))));
    let second = End::new(sim.context("a").unwrap(), QpType::Ud);
    second.qp.activate(QKEY).unwrap();
    [&a, &b, &second].into_iter().for_each(|end| end.expect_messages(2, 64));
    a.ctx.sleep(ms(5)).unwrap();
    assert_eq!(statuses(&second), [WcStatus::Flushed; 2]);
    assert_eq!(events(&second.ctx), [AsyncEventKind::QpFatal]);
    assert_eq!((statuses(&a), events(&a.ctx)), (vec![], vec![]));

    sim.injector().inject(Fault::qp_error("a/verbsim0:1")).unwrap();
    assert_eq!((statuses(&a), statuses(&b)), (vec![WcStatus::Flushed; 2], vec![]));
    assert_eq!(events(&second.ctx), []);
}

#[test]
fn a_fatal_device_flushes_refuses_new_objects_and_stays_listed() {
    let devices = ["d0", "d1"].map(DeviceConfig::new);
    let host = devices.into_iter().fold(HostConfig::new("a"), HostConfig::device);
    let (sim, a, b) = rc_pair(Sim::builder().host(host));
    a.expect_messages(1, 8);
    sim.injector().inject(Fault::device_fatal("a/d0")).unwrap();
    assert_eq!(events(&a.ctx), [AsyncEventKind::DeviceFatal]);
    assert_eq!(statuses(&a), [WcStatus::Flushed]);
    assert_eq!(a.ctx.alloc_pd().unwrap_err().errno(), Errno::EIO);
    assert_eq!(a.ctx.devices().unwrap(), ["d0", "d1"]);
    a.ctx.open("d1", None).unwrap().alloc_pd().unwrap();
    b.send(b"hi");
    assert_eq!(b.next().status(), WcStatus::RetryExceeded);
    drop((a, b));
    assert_eq!(sim.stats().live_objects, 0);
}

#[test]
fn after_an_address_change_old_paths_are_dead_and_new_ones_work() {
    for link_layer in LINK_LAYERS {
        let (mut sim, a, b) = rc_pair(Sim::builder().link_layer(link_layer));
        let (lid, gid) = (b.ctx.query_port(1).unwrap().lid, b.ctx.gid().unwrap());
        sim.injector().inject(Fault::address_change("b")).unwrap();
        if link_layer == LinkLayer::Roce {
            assert_eq!(events(&b.ctx), [AsyncEventKind::GidChange]);
            let gids = [1, 2].map(|index| b.ctx.query_gid(1, index).unwrap().map(|e| e.gid));
            assert_eq!(gids, [None, Some(gid)]);
        } else {
            assert_eq!(events(&b.ctx), [AsyncEventKind::LidChange]);
            assert!(![lid, Lid(0), Lid(1)].contains(&b.ctx.query_port(1).unwrap().lid));
        }
        b.expect_messages(1, 8);
        a.send(b"hi");
        assert_eq!(a.next().status(), WcStatus::RetryExceeded);

        let channel = b.ctx.create_cm_channel().unwrap();
        let id = channel.create_id(PortSpace::Udp).unwrap();
        id.bind((b.ctx.ip().unwrap(), 0)).unwrap();
        id.join_multicast([239, 1, 1, 1].into(), JoinMode::Full).unwrap();
        let joined = channel.expect(CmEventKind::MulticastJoin).unwrap();
        b.pd.create_ah(&joined.ud.unwrap().ah_attr).unwrap();

        sim.host("b", |ctx| {
            let link = accept(&ctx)?;
            link.end.expect_messages(1, 8);
            link.end.next().ok().map(drop)
        });
        sim.host("a", |ctx| {
            let link = connect(&ctx, "b")?;
            link.end.send(b"hi");
            link.end.next().ok().map(drop)
        });
        sim.run().unwrap();
    }
}

#[test]
fn fail_call_picks_by_place_call_and_count_and_the_call_has_no_effect() {
    let fault = Fault::fail_call(1.0).on("a").calls([Call::AllocPd]).nth([2]).errno(Errno::EAGAIN);
    let sim = Sim::builder().host("a").host("b").fault(fault).build().unwrap();
    let [a, b] = ["a", "b"].map(|host| sim.context(host).unwrap());
    let _cq = a.create_cq(1).unwrap();
    let made = [&b, &a, &b, &a, &a].map(Context::alloc_pd);
    let errnos = made.each_ref().map(|pd| pd.as_ref().err().map(Error::errno));
    assert_eq!(errnos, [None, None, None, Some(Errno::EAGAIN), None]);
    assert_eq!(
        made[3].as_ref().unwrap_err().message(),
        "ibv_alloc_pd: the fault fail_call1 failed it"
    );
    assert_eq!((sim.stats().live_objects, sim.stats().faults[0].hits), (5, 1));
}

#[test]
fn fail_call_can_wait_for_a_packet_and_reaches_a_thread_that_already_polls() {
    let fault =
        Fault::fail_call(1.0).on("a").calls([Call::PollCq]).after(PacketFilter::default(), 2);
    let (_sim, a, b) = rc_pair(Sim::builder().fault(fault));
    a.expect_messages(1, 8);
    assert!(a.cq.poll_one().unwrap().is_none());
    b.send(b"hi");
    assert_eq!(b.next().status(), WcStatus::Success);
    assert_eq!(a.cq.poll_one().unwrap_err().errno(), Errno::ENOMEM);
}

#[test]
fn a_fault_of_calls_may_name_a_host_that_is_added_before_the_first_packet() {
    let faulty =
        |host| Sim::builder().fault(Fault::fail_call(1.0).calls([Call::PostRecv]).on(host));
    let sim = faulty("b").build().unwrap();
    let a = End::new(sim.context("a").unwrap(), QpType::Rc);
    a.ctx.sleep(ms(1)).unwrap();
    let b = End::new(sim.context("b").unwrap(), QpType::Rc);
    let refused = b.qp.post_recv(b.buffer(b"hi"), 0).unwrap_err();
    assert_eq!(refused.error.errno(), Errno::ENOMEM);

    let (_sim, a, _b) = rc_pair(faulty("c"));
    a.send(b"hi");
    assert!(a.cq.wait().unwrap_err().message().contains("no host \"c\""));
}

#[test]
fn a_calls_key_names_its_incarnation_process_and_thread() {
    let (tap, reboot) = (Tap::default(), Fault::crash("my host").at(ms(1)).restart_after(ms(1)));
    let probe = Fault::fail_call(0.0).calls([Call::QueryPort]);
    let mut sim = tap.on(Sim::builder()).fault(reboot).fault(probe).build().unwrap();
    sim.host("my host", |ctx| (0..2).try_for_each(|_| ctx.query_port(1).map(drop)));
    sim.restartable_host("my host", |ctx| {
        let other = ctx.clone();
        ctx.spawn(move || _ = other.query_port(1))?.join()?;
        ctx.sleep(ms(2))
    });
    sim.run().unwrap();
    let offered: Vec<_> = tap.offers.take().iter().map(|offer| offer.1.to_string()).collect();
    let places = ["nth=1", "nth=2", "process=1 thread=1 nth=1", "incarnation=1 thread=1 nth=1"];
    assert_eq!(offered, places.map(|place| format!("ibv_query_port host=my%20host {place}")));
}

#[test]
fn decisions_parse_as_they_print_and_mistakes_are_named() {
    for text in [
        "rc_ack from=a%20b to=100%25 receiver=1 connection=2 message=0 attempt=3 duplicate=1",
        "rdma_connect host=a=b nth=1",
        "stall ibv_poll_cq host=a thread=2 nth=7 empty=1",
        "late_ack host=a qp=1 nth=2",
        "late_cm_event ESTABLISHED host=a nth=1",
        "late_async_event PORT_ERR host=a nth=1",
    ] {
        assert_eq!(text.parse::<Decision>().unwrap().to_string(), text);
    }
    for (text, problem) in [
        ("", "no kind of packet"),
        ("rc_ack from=a", "needs to="),
        ("reg_mr host=a", "needs nth="),
        ("reg_mr host=a nth=x", "not a number"),
        ("reg_mr host=a nth=1 nth=2", "twice"),
        ("reg_mr host=a psn=1", "no \"psn\""),
        ("stall host=a nth=1", "followed by its call"),
    ] {
        let error = text.parse::<Decision>().unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
    for call in Call::ALL {
        let short = call.name().split_once('_').unwrap().1;
        assert_eq!((call.name().parse(), short.parse()), (Ok(*call), Ok(*call)));
    }
}

#[test]
fn a_fault_that_makes_no_sense_is_refused_and_leaves_the_run_alone() {
    let (sim, a, b) = rc_pair(Sim::builder().fault(Fault::loss(0.0)));
    let decision = |text: &str| [text.parse::<Decision>().unwrap()];
    for (fault, problem) in [
        (Fault::pause("c"), "no host \"c\""),
        (Fault::pause("a/verbsim0"), "whole host"),
        (Fault::loss(1.0).id("loss1"), "two faults"),
        (Fault::loss(1.0).on("a"), "does not apply"),
        (Fault::timing().nth([1]), "does not apply"),
        (Fault::fail_call(1.0).calls([Call::AckCqEvents]), "no way to report"),
        (Fault::timing().only(decision("reg_mr host=a nth=1")), "not a decision that timing"),
        (Fault::loss(1.0).except(decision("rc_ack from=a to=c")), "no host \"c\""),
    ] {
        let error = sim.injector().inject(fault).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
    assert!(sim.injector().heal("loss2").is_err());
    assert_eq!(sim.injector().inject(Fault::loss(0.0)).unwrap(), "loss2");
    b.expect_messages(1, 8);
    a.send(b"hi");
    assert_eq!(statuses(&a), [WcStatus::Success]);
}

fn numbers(end: &End) -> Vec<u64> {
    end.drain(ms(1)).iter().map(number_in).collect()
}

#[test]
fn held_packets_wait_for_their_release_or_the_faults_end() {
    let (sim, a, b) = pair(Sim::builder(), QpType::Ud, ConnectOptions::default());
    let faults = sim.injector();
    let early = faults.inject(Fault::hold(1.0).nth([1, 3])).unwrap();
    let healed = faults.inject(Fault::hold(1.0).nth([2])).unwrap();
    faults.inject(Fault::hold(1.0).nth([4]).lasting(ms(50))).unwrap();
    send_numbers(&a, &b, 5);
    assert_eq!(numbers(&b), [4]);
    assert_eq!((faults.release(&early), numbers(&b)), (Ok(2), vec![0, 2]));
    assert_eq!((faults.heal(&healed), numbers(&b)), (Ok(()), vec![1]));
    b.ctx.sleep(ms(50)).unwrap();
    assert_eq!(numbers(&b), [3]);
}

#[test]
fn healing_ends_a_fault_once_and_forestalls_one_that_has_not_begun() {
    let (sim, a, b) = rc_pair(Sim::builder().fault(Fault::link_down("b").at(ms(5)).id("later")));
    let faults = sim.injector();
    let cut = faults.inject(Fault::partition([["a"], ["b"]])).unwrap();
    let outage = faults.inject(Fault::link_down("a").lasting(ms(10))).unwrap();
    for id in ["later", &outage, &outage] {
        faults.heal(id).unwrap();
    }
    b.expect_messages(1, 8);
    a.send(b"hi");
    assert_eq!(statuses(&b), []);
    faults.heal(&cut).unwrap();
    assert_eq!(a.next().status(), WcStatus::Success);
    assert_eq!(events(&a.ctx), [AsyncEventKind::PortError, AsyncEventKind::PortActive]);
    assert_eq!(events(&b.ctx), []);
}

#[test]
fn a_program_crashes_and_restarts_another_host_and_then_its_own() {
    let mut sim = Sim::builder().build().unwrap();
    let (ticks, faults) = (ticker(&mut sim), sim.injector());
    sim.host("b", move |ctx| {
        ctx.sleep(us(1500)).unwrap();
        let crash = faults.inject(Fault::crash("a").restart_after(ms(6))).unwrap();
        ctx.sleep(ms(4)).unwrap();
        faults.heal(&crash).unwrap();
        faults.inject(Fault::crash("b")).unwrap();
        ctx.now();
        Err("it outlived its host")
    });
    sim.run().unwrap();
    assert_eq!(ticks.take(), [0, 1, 5, 6, 7, 8]);
}

#[test]
fn bytes_stand_in_for_a_rate() {
    let lossy = Sim::builder().fault(Fault::loss(0.9));
    let (sim, a, b) = pair(lossy, QpType::Ud, ConnectOptions::default());
    sim.injector().decide_from(&[1, 0, 2]);
    send_numbers(&a, &b, 9);
    assert_eq!(numbers(&b), [0, 3, 4, 6, 7, 8]);
}

#[test]
fn a_captured_packet_can_be_changed_and_injected() {
    for link_layer in LINK_LAYERS {
        let (tap, cut) = (Tap::default(), Fault::loss(1.0).packets(Packets::Data));
        let (sim, a, b) = rc_pair(tap.on(Sim::builder().link_layer(link_layer).fault(cut)));
        b.expect_messages(1, 8);
        a.send(b"ping");
        assert_eq!(statuses(&b), []);
        let mut bytes = tap.of_kind("rc_send_only").remove(0).bytes;
        let payload = bytes.windows(4).position(|word| word == b"ping").unwrap();
        bytes[payload + 1] = b'o';
        assert!(sim.injector().packet("b", &bytes[..20]).is_err());
        sim.injector().packet("b", &bytes).unwrap();
        assert_eq!(b.next().bytes(), b"pong");
        assert_eq!(statuses(&a), [WcStatus::Success]);
    }
}

#[test]
fn no_program_is_blamed_for_a_forged_packet() {
    let tap = Tap::default();
    let (sim, a, b) = pair(tap.on(Sim::builder()), QpType::Ud, ConnectOptions::default());
    send_numbers(&a, &b, 1);
    assert_eq!(numbers(&b), [0]);
    // The top bytes of the destination QPN, and of the Q_Key.
    for at in [13, 20] {
        let mut bytes = tap.of_kind("ud_send_only").remove(0).bytes;
        bytes[at] ^= 0x20;
        sim.injector().packet("b", &bytes).unwrap();
    }
    assert_eq!(numbers(&b), []);
    assert_eq!((sim.stats().fabric.discarded, sim.findings()), (2, vec![]));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn damaged_packets_never_panic_a_live_connection(
        link_layer in select(&LINK_LAYERS),
        damage in vec((any::<Index>(), 0..140_usize, any::<u8>(), select(&["a", "b"])), 1..30),
    ) {
        let tap = Tap::default();
        let fabric = Sim::builder().link_layer(link_layer).mtu(Mtu::Mtu256).allow(verbsim_sim::Rule::ALL);
        let mut sim = tap.on(fabric).build().unwrap();
        let faults = sim.injector();
        sim.host("b", |ctx| {
            let link = accept(&ctx).unwrap();
            link.end.expect_messages(4, 600);
            ctx.sleep(ms(10))
        });
        sim.host("a", move |ctx| {
            let link = connect(&ctx, "b").unwrap();
            link.end.send(&[7; 600]);
            link.end.next();
            let seen = tap.packets.take();
            for (packet, at, byte, to) in damage {
                let mut bytes = packet.get(&seen).bytes.clone();
                let at = at % bytes.len();
                bytes[at] = byte;
                let _ = faults.packet(to, &bytes);
                link.end.send(b"more");
            }
        });
        prop_assert_eq!(sim.run(), Ok(()));
        prop_assert_eq!(sim.stats().live_objects, 0);
    }
}
