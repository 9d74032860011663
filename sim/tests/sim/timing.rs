//! Awkward timing: each quirk shows its race, and none does what hardware could not.

use std::collections::BTreeSet;
use std::time::Duration;

use verbsim_sim::{Decision, Fault, Quirk, Sim, SimBuilder, Stats};
use verbsim_verbs::*;

use crate::cm::{accept, connect};
use crate::fixture::*;

fn with(seed: u64, fault: Fault) -> SimBuilder {
    Sim::builder().seed(seed).fault(fault)
}

/// `race` says whether it saw the awkward order. It must not without the fault, and must with this
/// quirk alone and with all of them. What it asserts itself holds under every seed.
#[track_caller]
fn shows(quirk: Quirk, race: impl Fn(SimBuilder) -> bool) {
    assert!(!race(Sim::builder()), "it needs no fault");
    for fault in [Fault::timing().quirks([quirk]), Fault::timing()] {
        let seen = (1..=100).filter(|seed| race(with(*seed, fault.clone()))).count();
        assert!((1..100).contains(&seen), "{seen} of 100 seeds show {quirk}");
    }
}

/// The longest that a quick call takes, in 20 tries.
fn longest_gap(builder: SimBuilder) -> Duration {
    let (_sim, a, _b) = rc_pair(builder);
    let gap = |_| {
        let before = a.ctx.now();
        a.ctx.query_port(1).unwrap();
        a.ctx.now() - before
    };
    (0..20).map(gap).max().unwrap()
}

#[test]
fn a_thread_loses_the_processor_for_no_longer_than_it_may() {
    shows(Quirk::Stall, |builder| longest_gap(builder) > us(1));
    shows(Quirk::Deschedule, |builder| longest_gap(builder) > us(100));
    let longest = |fault: Fault| (1..=100).map(|seed| longest_gap(with(seed, fault.clone()))).max();
    assert!((us(700)..us(1031)).contains(&longest(Fault::timing()).unwrap()));
    assert!((us(3)..us(11)).contains(&longest(Fault::timing().by(us(5))).unwrap()));
    assert!(longest(Fault::timing().on("b")).unwrap() < us(1));
    assert!(longest(Fault::timing().at(ms(100))).unwrap() < us(1));
}

#[test]
fn a_long_program_is_hardly_slowed() {
    let finish = |builder| {
        let (_sim, a, _b) = rc_pair(builder);
        for _ in 0..10_000 {
            a.post(SendRequest::write(Buffers::new(), RemoteAddr::default()));
            a.next().ok().unwrap();
        }
        a.ctx.now() - Instant::ZERO
    };
    let plain = finish(Sim::builder());
    for seed in 1..=4 {
        let awkward = finish(with(seed, Fault::timing()));
        assert!(awkward < plain * 2, "{awkward:?} against {plain:?}");
    }
}

/// Hosts a and b, where b's receives complete on a CQ with a channel.
fn notified(builder: SimBuilder) -> (Sim, End, End, CompletionChannel) {
    let sim = builder.build().unwrap();
    let (a, ctx) = (End::new(sim.context("a").unwrap(), QpType::Rc), sim.context("b").unwrap());
    let (pd, channel) = (ctx.alloc_pd().unwrap(), ctx.create_completion_channel().unwrap());
    let cq = channel.create_cq(8).unwrap();
    let b = End { qp: pd.create_qp(QpInit::new(QpType::Rc, &cq)).unwrap(), ctx, pd, cq };
    a.qp.connect(&b.qp.address().unwrap()).unwrap();
    b.qp.connect(&a.qp.address().unwrap()).unwrap();
    b.expect_messages(1, 8);
    (sim, a, b, channel)
}

#[test]
fn a_completion_lands_between_an_empty_poll_and_the_arming() {
    shows(Quirk::LateArm, |builder| {
        let (_sim, a, b, channel) = notified(builder);
        a.send(b"hi");
        if b.cq.poll_one().unwrap().is_some() {
            return false;
        }
        b.cq.arm(Notify::Any).unwrap();
        let landed = b.cq.poll_one().unwrap().is_some();
        b.ctx.sleep(ms(1)).unwrap();
        let woken = channel.poll_event().unwrap().is_some();
        assert!(landed || woken, "arming and then polling never loses a wake-up");
        !woken
    });
}

#[test]
fn a_deregistration_overtakes_a_write_that_is_on_its_way() {
    shows(Quirk::EarlyDereg, |builder| {
        let (_sim, a, b) = rc_pair(builder);
        let region = b.pd.alloc_region(8, Access::REMOTE_WRITE).unwrap();
        a.post(SendRequest::write(a.buffer(b"hi"), region.remote()));
        drop(region);
        a.next().status() == WcStatus::RemoteAccessError
    });
}

#[test]
fn an_event_leads_to_an_empty_cq() {
    shows(Quirk::EmptyEvent, |builder| {
        let (_sim, a, b, channel) = notified(builder);
        a.send(b"hi");
        b.ctx.sleep(ms(1)).unwrap();
        b.cq.arm(Notify::Any).unwrap();
        assert_eq!(b.drain(us(1)).len(), 1);
        channel.poll_event().unwrap().is_some()
    });
}

#[test]
fn a_poll_returns_fewer_than_are_there_but_never_none() {
    shows(Quirk::ShortPoll, |builder| {
        let (_sim, a, b) = rc_pair(builder);
        b.expect_messages(2, 8);
        (0..2).for_each(|_| a.send(b"hi"));
        b.ctx.sleep(ms(1)).unwrap();
        let count = b.cq.poll(&mut Vec::new()).unwrap();
        assert_eq!((count.min(1), count + b.drain(us(1)).len()), (1, 2));
        count < 2
    });
}

/// When a message and its ACK leave, from its post.
fn departures(builder: SimBuilder) -> [Duration; 2] {
    let tap = Tap::default();
    let (_sim, a, b) = rc_pair(tap.on(builder));
    b.expect_messages(1, 8);
    let (buffer, posted) = (a.buffer(b"hi"), a.ctx.now());
    a.post(SendRequest::send(buffer));
    a.next();
    assert_eq!(tap.kinds(), ["rc_send_only", "rc_ack"]);
    ["rc_send", "rc_ack"].map(|kind| tap.of_kind(kind)[0].at - posted)
}

#[test]
fn a_send_is_read_late_and_before_a_control_call_could_end() {
    shows(Quirk::LateRead, |builder| {
        let [sent, _] = departures(builder);
        assert!(sent < us(11));
        sent > us(1)
    });
}

#[test]
fn an_ack_is_late_and_within_the_shortest_timeouts() {
    shows(
        Quirk::LateAck,
        |builder| matches!(departures(builder), [sent, ack] if ack > sent + us(2)),
    );
    for seed in 1..=50 {
        let options = ConnectOptions::default().timeout(AckTimeout(1));
        let (sim, a, b) = pair(with(seed, Fault::timing()), QpType::Rc, options);
        b.expect_messages(1, 8);
        a.send(b"hi");
        assert_eq!((a.next().status(), sim.stats().fabric.timeouts), (WcStatus::Success, 0));
    }
}

/// a sends five messages, and b answers each. Gives, for each of a's completions, whether it is a
/// receive. Each work queue must keep its order.
fn exchange(builder: SimBuilder) -> (Vec<bool>, Stats) {
    let (sim, a, b) = rc_pair(builder);
    [&a, &b].into_iter().for_each(|end| end.expect_messages(5, 8));
    for tag in 0..5 {
        a.post(SendRequest::send(a.buffer(b"ping")).tag(tag));
        while !b.next().is_recv() {}
        b.post(SendRequest::send(Payload::Inline(b"pong")));
    }
    let done = a.drain(ms(1));
    for is_recv in [false, true] {
        let tags = done.iter().filter(|each| each.is_recv() == is_recv).map(|each| each.tag);
        assert_eq!(tags.collect::<Vec<_>>(), [0, 1, 2, 3, 4]);
    }
    (done.iter().map(Completion::is_recv).collect(), sim.stats())
}

#[test]
fn a_sends_completion_comes_after_the_reply() {
    shows(Quirk::LateSendCompletion, |builder| exchange(builder).0[0]);
}

#[test]
fn flushes_come_late_and_before_the_last_wqe_event() {
    shows(Quirk::LateRecvCompletion, |builder| {
        let (_sim, a, _b) = rc_pair(builder);
        a.expect_messages(3, 8);
        a.qp.modify(&QpAttr::new().state(QpState::Error)).unwrap();
        let early = a.drain(us(1)).len();
        assert_eq!(early + a.drain(us(200)).len(), 3);
        early < 3
    });
    for seed in 1..=100 {
        let sim = with(seed, Fault::timing()).build().unwrap();
        let (a, ctx) = (End::new(sim.context("a").unwrap(), QpType::Rc), sim.context("b").unwrap());
        let (pd, cq) = (ctx.alloc_pd().unwrap(), ctx.create_cq(8).unwrap());
        let srq = pd.create_srq(4, 1).unwrap();
        let qp = pd.create_qp(QpInit::new(QpType::Rc, &cq).srq(&srq)).unwrap();
        a.qp.connect(&qp.address().unwrap()).unwrap();
        qp.connect(&a.qp.address().unwrap()).unwrap();
        srq.post_recv(pd.alloc_buffer(1).unwrap(), 0).unwrap();
        a.send(b"too long");
        while ctx
            .poll_async_event()
            .unwrap()
            .is_none_or(|e| e.kind != AsyncEventKind::QpLastWqeReached)
        {}
        assert_eq!(cq.poll_one().unwrap().unwrap().status(), WcStatus::LocalLengthError);
    }
}

#[test]
fn a_message_completes_before_its_senders_disconnection_is_heard() {
    for seed in 1..=100 {
        let mut sim = with(seed, Fault::timing()).build().unwrap();
        sim.host("b", |ctx| {
            let link = accept(&ctx)?;
            link.end.expect_messages(1, 8);
            link.channel.expect(CmEventKind::Disconnected)?;
            assert_eq!(link.end.cq.poll_one()?.unwrap().bytes(), b"bye");
            Result::<()>::Ok(())
        });
        sim.host("a", |ctx| {
            ctx.sleep(ms(10))?;
            let link = connect(&ctx, "b")?;
            link.end.send(b"bye");
            link.end.next();
            link.id.disconnect()
        });
        sim.run().unwrap();
    }
}

#[test]
fn established_comes_to_the_listener_long_after_the_connector_could_send() {
    shows(Quirk::LateCmEvent, |builder| {
        let (times, note) = std::sync::mpsc::channel();
        let record = move |at, event: &verbsim_sim::Event<'_>| {
            if let verbsim_sim::Event::Cm { host, event, .. } = event {
                times.send((host.to_string(), event.kind, at)).unwrap();
            }
        };
        let tap = Tap::default();
        let mut sim = tap.on(builder).observer(record).build().unwrap();
        sim.host("b", |ctx| accept(&ctx)?.channel.expect(CmEventKind::Disconnected).map(drop));
        sim.host("a", |ctx| ctx.sleep(ms(10)).and_then(|()| connect(&ctx, "b")?.id.disconnect()));
        sim.run().unwrap();
        let established = note.try_iter().find(|e| e.0 == "b" && e.1 == CmEventKind::Established);
        established.unwrap().2 > tap.of_kind("cm_rtu")[0].at + us(25)
    });
}

#[test]
fn a_ports_events_are_late_and_in_order() {
    shows(Quirk::LateAsyncEvent, |builder| {
        let flap = Fault::link_down("a").at(ms(1)).lasting(us(1));
        let sim = builder.fault(flap).build().unwrap();
        let ctx = sim.context("a").unwrap();
        ctx.wait(&[&ctx], None).unwrap();
        let late = ctx.now() > Instant::ZERO + us(1010);
        ctx.sleep(ms(1)).unwrap();
        let kinds = [(); 2].map(|()| ctx.poll_async_event().unwrap().unwrap().kind);
        assert_eq!(kinds, [AsyncEventKind::PortError, AsyncEventKind::PortActive]);
        late
    });
}

#[test]
fn the_decisions_of_a_run_replay_it_from_their_text() {
    let mut quirks = BTreeSet::new();
    for seed in 1..=20 {
        let tap = Tap::default();
        let original = exchange(tap.on(with(seed, Fault::timing())));
        let listed = tap.taken_by("timing1").into_iter().map(|each| each.to_string().parse());
        let listed: Vec<Decision> = listed.map(Result::unwrap).collect();
        quirks.extend(listed.iter().map(Decision::quirk));
        assert_eq!(exchange(with(seed, Fault::timing().only(listed))), original);
    }
    assert!(quirks.len() >= 6, "{quirks:?}");
}

#[test]
fn offers_that_are_not_taken_change_nothing_and_each_has_its_own_key() {
    let (tap, [timing, calls]) = (Tap::default(), [Fault::timing(), Fault::fail_call(1.0)]);
    let probed = exchange(tap.on(with(1, timing.only([])).fault(calls.only([])))).1;
    assert_eq!(probed.trace_hash, exchange(Sim::builder()).1.trace_hash);
    let offers = tap.offers.take();
    assert!((100..1000).contains(&offers.len()), "{} offers", offers.len());
    assert_eq!(offers.iter().collect::<BTreeSet<_>>().len(), offers.len());
}
