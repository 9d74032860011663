//! Programs: how they run, end, hang and crash.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use verbsim_sim::{Fault, Sim, SimError};
use verbsim_verbs::*;

use crate::cm::{accept, connect};
use crate::fixture::*;

/// Runs its closure when it is dropped.
struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

fn sim() -> Sim {
    Sim::builder().seed(5).build().unwrap()
}

#[test]
fn an_error_or_a_panic_ends_the_run_and_names_the_host_and_seed() {
    let failed =
        sim().host("a", |ctx| ctx.sleep(ms(1))).host("b", |_| Err("no luck")).run().unwrap_err();
    assert_eq!(failed.to_string(), "the program on b failed at 0ns (seed 5): no luck");
    let panicked = sim().host("a", |ctx| assert_eq!(ctx.name(), "other")).run().unwrap_err();
    assert!(
        matches!(panicked, SimError::Panicked(failure) if failure.message.contains("verbsim0"))
    );
}

#[test]
fn a_deadlock_says_who_waits_for_what() {
    let mut sim = sim();
    sim.host("server", |ctx| accept(&ctx).map(drop));
    sim.host("client", |ctx| {
        let channel = ctx.create_completion_channel()?;
        let _cq = channel.create_cq(4)?;
        channel.wait_event().map(drop)
    });
    let Err(SimError::Deadlock(hang)) = sim.run() else { panic!() };
    assert_eq!(
        hang.waits,
        [
            "server waits for a CM event (the id on 127.1.0.1:7471 is listening)",
            "client waits for a completion event (CQ 1, which holds 0 completion(s) and is not armed, and has no request outstanding)",
        ]
    );
}

#[test]
fn a_poller_that_gets_nowhere_is_explained_at_the_timeout() {
    let mut sim = Sim::builder().timeout(Duration::from_secs(30)).build().unwrap();
    sim.host("server", |ctx| accept(&ctx)?.end.cq.wait().map(drop));
    sim.host("client", |ctx| {
        let link = connect(&ctx, "server")?;
        link.end.send(b"no receive awaits this");
        link.end.cq.wait().map(drop)
    });
    let Err(SimError::Timeout(hang)) = sim.run() else { panic!() };
    assert_eq!(hang.at, Instant::ZERO + Duration::from_secs(30));
    assert!(hang.waits[0].starts_with("server polls CQ"), "{hang:?}");
    assert_eq!(
        hang.waits[2],
        "client's QP 0x12 (RTS) has 1 unfinished send(s): its peer, QP 0x11, has no receive posted"
    );
}

#[test]
fn the_tests_own_thread_gets_a_deadlock_as_an_error() {
    let sim = sim();
    let error = sim.context("a").unwrap().create_cm_channel().unwrap().wait_event().unwrap_err();
    assert_eq!(error.errno(), Errno::EDEADLK);
}

#[test]
#[should_panic = "the test's own thread spins on memory that nobody writes"]
fn the_tests_own_thread_cannot_spin_for_ever_on_a_call_that_has_no_error() {
    let sim = sim();
    let pd = sim.context("a").unwrap().alloc_pd().unwrap();
    let flag = pd.alloc_region(8, Access::REMOTE).unwrap();
    while flag.load(0) == 0 {}
}

#[test]
fn every_kind_of_busy_loop_lets_time_pass_and_overshoots_little() {
    let hour = Instant::ZERO + Duration::from_secs(3600);
    let loops: [fn(&End, &MemoryRegion); 5] = [
        |_, _| {},
        |end, _| assert!(end.cq.poll_one().unwrap().is_none()),
        |_, region| assert_eq!(region.load(0), 0),
        |end, _| assert!(end.ctx.poll_async_event().unwrap().is_none()),
        |end, _| assert!(end.qp.post_send(SendRequest::send(Buffers::new())).is_err()),
    ];
    for lap in loops {
        let mut sim = Sim::builder()
            .allow(&[verbsim_sim::Rule::PostBeforeRts])
            .timeout(Duration::MAX)
            .build()
            .unwrap();
        sim.host("a", move |ctx| {
            let end = End::new(ctx, QpType::Rc);
            let region = end.pd.alloc_region(8, Access::REMOTE).unwrap();
            while end.ctx.now() < hour {
                lap(&end, &region);
            }
        });
        sim.run().unwrap();
        assert!(sim.stats().now - hour < Duration::from_secs(36), "{}", sim.stats().now);
    }
}

#[test]
fn a_long_idle_poller_of_many_queues_sees_a_completion_or_a_write_at_once() {
    for by_write in [false, true] {
        let (mut sim, a, b) = rc_pair(Sim::builder());
        let flag = b.pd.alloc_region(8, Access::REMOTE).unwrap();
        let (remote, seen) = (flag.remote(), Rc::new(Cell::new(Instant::MAX)));
        b.qp.post_recv(Buffers::new(), 0).unwrap();
        let noted = seen.clone();
        sim.host("b", move |_| {
            let idle: Vec<_> = (0..50).map(|_| b.ctx.create_cq(1).unwrap()).collect();
            while idle.iter().chain([&b.cq]).all(|cq| cq.poll_one().unwrap().is_none())
                && flag.load(0) == 0
            {}
            noted.set(b.ctx.now());
        });
        a.ctx.sleep(Duration::from_secs(1)).unwrap();
        let write = SendRequest::write(Payload::Inline(b"x"), remote);
        a.post(if by_write { write } else { SendRequest::send(Buffers::new()) });
        let sent = a.ctx.now();
        sim.run().unwrap();
        assert!(seen.get() - sent < us(5), "{:?}", seen.get() - sent);
    }
}

#[test]
fn threads_share_handles_are_joined_and_stop_with_their_program() {
    let (mut sim, a, b) = rc_pair(Sim::builder());
    b.expect_messages(200, 8);
    sim.host("a", move |ctx| {
        let _sleeper = ctx.spawn({
            let ctx = ctx.clone();
            move || ctx.sleep(Duration::MAX)
        })?;
        let a = std::sync::Arc::new(a);
        let senders = [1, 2].map(|number| {
            let a = a.clone();
            ctx.spawn(move || {
                (0..100).map(|_| a.post(SendRequest::send(Payload::Inline(&[number])))).count()
            })
        });
        for sender in senders {
            assert_eq!(sender?.join()?, 100);
        }
        ctx.sleep(ms(1))
    });
    sim.run().unwrap();
    assert!(sim.stats().now < Instant::ZERO + ms(5));
    assert_eq!(b.drain(ms(1)).iter().map(|done| u32::from(done.bytes()[0])).sum::<u32>(), 300);
}

#[test]
fn a_wait_set_wakes_for_a_member_its_alarm_or_another_program() {
    let (mut sim, a, b) = rc_pair(Sim::builder());
    let channel = b.ctx.create_cm_channel().unwrap();
    let set = b.ctx.create_wait_set(&[&channel]).unwrap();
    let (start, remote) = (b.ctx.now(), set.clone());
    assert_eq!(b.ctx.wait(&[&set], Some(start + ms(1))).unwrap(), None);
    set.set_alarm(Some(start + ms(2))).unwrap();
    assert_eq!(b.ctx.wait(&[&b.ctx, &set], None).unwrap(), Some(1));
    assert_eq!((b.ctx.now() - start).as_micros(), 2000);

    set.set_alarm(None).unwrap();
    sim.host("a", move |ctx| ctx.sleep(ms(1)).and_then(|()| remote.set_alarm(Some(Instant::ZERO))));
    assert_eq!(b.ctx.wait(&[&set], None).unwrap(), Some(0));
    assert_eq!((b.ctx.now() - start).as_millis(), 3);

    set.set_alarm(None).unwrap();
    let id = channel.create_id(PortSpace::Tcp).unwrap();
    id.resolve_addr((a.ctx.ip().unwrap(), 1), ms(1)).unwrap();
    assert_eq!(b.ctx.wait(&[&set], None).unwrap(), Some(0));
}

#[test]
fn an_exit_disconnects_what_the_program_left_and_counts_it() {
    let mut sim = sim();
    sim.host("server", |ctx| accept(&ctx)?.channel.expect(CmEventKind::Disconnected).map(drop));
    sim.host("client", |ctx| connect(&ctx, "server").map(std::mem::forget));
    sim.run().unwrap();
    assert_eq!(sim.stats().leaked_objects, 5, "a channel, an id, a PD, a CQ and a QP");
}

#[test]
fn a_crash_unwinds_the_program_and_sends_nothing() {
    let (tap, unwound) = (Tap::default(), Rc::new(Cell::new(false)));
    let mut sim = tap.on(Sim::builder()).fault(Fault::crash("server").at(ms(10))).build().unwrap();
    let flag = unwound.clone();
    sim.host("server", move |ctx| {
        let link = accept(&ctx)?;
        let _guard =
            OnDrop(|| flag.set(link.id.disconnect().is_err() && link.end.cq.wait().is_err()));
        link.end.cq.wait().map(drop)
    });
    sim.host("client", |ctx| {
        let link = connect(&ctx, "server")?;
        assert_eq!(ctx.wait(&[&link.channel], Some(Instant::ZERO + ms(500)))?, None);
        link.end.send(b"still there?");
        assert_eq!(link.end.next().status(), WcStatus::RetryExceeded);
        std::mem::forget(link);
        Ok::<_, Error>(())
    });
    sim.run().unwrap();
    assert!(unwound.get());
    assert_eq!(
        tap.of_kind("cm_").iter().filter(|seen| seen.slid() == 1).count(),
        1,
        "its REP alone"
    );
}

#[test]
fn a_restart_runs_only_restartable_programs_anew() {
    let log = Rc::new(RefCell::new(Vec::new()));
    let program = |name: &'static str| {
        let log = log.clone();
        move |ctx: Context| {
            log.borrow_mut().push((name, ctx.now().as_nanos() / 1_000_000));
            ctx.sleep(ms(20))
        }
    };
    let mut sim =
        Sim::builder().fault(Fault::crash("a").at(ms(10)).restart_after(ms(5))).build().unwrap();
    sim.host("a", program("once")).restartable_host("a", program("daemon")).run().unwrap();
    assert_eq!(*log.borrow(), [("once", 0), ("daemon", 0), ("daemon", 15)]);
    assert_eq!(sim.stats().now.as_nanos() / 1_000_000, 35);
}

#[test]
fn a_program_that_will_not_unwind_cannot_hang_the_run() {
    let mut sim = Sim::builder().fault(Fault::crash("a").at(ms(1))).build().unwrap();
    sim.host("a", |ctx| -> () {
        loop {
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| ctx.sleep(ms(100))));
        }
    });
    sim.run().unwrap();
    assert_eq!(sim.stats().now, Instant::ZERO + ms(1));
}

#[test]
fn a_wait_in_a_panicking_programs_destructor_fails_and_the_panic_is_reported() {
    let mut sim = sim();
    sim.host("a", |ctx| -> () {
        let cq = ctx.create_cq(1).unwrap();
        let _guard = OnDrop(|| assert!(cq.wait().is_err() && ctx.sleep(ms(1)).is_err()));
        panic!("on purpose");
    });
    assert!(
        matches!(sim.run(), Err(SimError::Panicked(failure)) if failure.message == "on purpose")
    );
}

#[test]
fn dropping_the_simulation_unwinds_its_programs_even_during_a_panic() {
    let dropped = Rc::new(Cell::new(0));
    let count = || {
        let dropped = dropped.clone();
        OnDrop(move || dropped.set(dropped.get() + 1))
    };
    let (running, unstarted) = (count(), count());
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        let mut sim = sim();
        sim.host("a", move |ctx| (ctx.sleep(Duration::MAX), drop(running)).0);
        assert!(matches!(sim.run(), Err(SimError::Deadlock(_))));
        sim.host("b", move |_| drop(unstarted));
        panic!("on purpose");
    }));
    assert_eq!((outcome.is_err(), dropped.get()), (true, 2));
}

#[test]
fn a_run_can_be_stopped_and_taken_up_again() {
    let (mut sim, ticks) = (sim(), Rc::new(Cell::new(0)));
    let counter = ticks.clone();
    sim.host("a", move |ctx| {
        (0..5).try_for_each(|_| ctx.sleep(ms(1)).map(|()| counter.set(counter.get() + 1)))
    });
    sim.run_until(|| ticks.get() == 2).unwrap();
    assert_eq!(ticks.get(), 2);
    sim.run().unwrap();
    assert_eq!(ticks.get(), 5);
}
