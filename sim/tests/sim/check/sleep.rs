//! Lost wake-ups, and destroys that wait for an acknowledgement.

use std::time::Duration;

use verbsim_sim::{Rule, Sim};
use verbsim_verbs::raw::*;
use verbsim_verbs::*;

use super::node::*;
use super::*;
use crate::fixture::ms;

impl Node {
    fn arm(&self) {
        self.device().req_notify_cq(self.cq, Notify::Any).unwrap();
    }

    /// Says whether an event came. Without a limit, no event means a hang.
    #[track_caller]
    fn sleep(&self, limit: Option<Duration>) -> bool {
        let deadline = limit.map(|limit| self.ctx.now() + limit);
        matches!(self.device().wait(&[WaitSource::Channel(self.channel)], deadline), Ok(Some(_)))
    }
}

#[test]
fn a_hang_on_an_entry_that_came_before_the_arming() {
    only_when_broken(Rule::LostWakeup, "CQ 1 holds 1 completion(s) that came before", |broken| {
        let (sim, a, b) = rc();
        a.post(write_to(b.remote()), a.sge(0, 8));
        a.ctx.sleep(ms(1)).unwrap();
        a.arm();
        if !broken {
            a.poll();
        }
        assert!(!a.sleep(None));
        sim
    });
}

#[test]
fn a_hang_on_a_cq_that_is_not_armed() {
    only_when_broken(Rule::LostWakeup, "CQ 1 is not armed", |broken| {
        let (sim, a, _b) = rc();
        if !broken {
            a.arm();
        }
        assert!(!a.sleep(None));
        sim
    });
}

#[test]
fn a_sleeper_is_not_blamed_while_another_thread_polls_for_it() {
    only_when_broken(Rule::LostWakeup, "CQ 1 is not armed", |broken| {
        let mut sim = Sim::builder().timeout(ms(5)).build().unwrap();
        sim.host("a", move |ctx| {
            let node = Node::new(ctx.clone(), QpType::Ud, 16);
            node.follow(node.plan(&node)).unwrap();
            let (channel, other) = (node.channel, ctx.clone());
            // SAFETY: the channel is apart from any safe handle.
            let sleep = move || unsafe { other.raw() }.wait(&[WaitSource::Channel(channel)], None);
            let sleeper = ctx.spawn(sleep).unwrap();
            while !broken && node.statuses().is_empty() {}
            drop(sleeper.join());
        });
        sim.run().unwrap_err();
        sim
    });
}

#[test]
fn a_cq_that_is_only_ever_polled_may_share_the_channel() {
    let (sim, a, b) = rc();
    let (other, _) = a.device().create_cq(1, Some(a.channel)).unwrap();
    a.device().req_notify_cq(other, Notify::Any).unwrap();
    a.post(write_to(b.remote()), a.sge(0, 8));
    assert!(!a.sleep(Some(ms(1))) && !a.sleep(None));
    assert_eq!(a.poll(), [WcStatus::Success]);
    assert_clean(&sim);
}

#[test]
fn a_sleep_through_an_entry_that_something_else_ends() {
    let detail = "it slept while CQ 1 held completions";
    only_when_broken(Rule::LateWakeup, detail, |broken| {
        let (sim, a, b) = rc();
        a.post(write_to(b.remote()), a.sge(0, 8));
        a.ctx.sleep(ms(1)).unwrap();
        a.arm();
        if !broken {
            a.poll();
        }
        a.post(write_to(b.remote()), a.sge(0, 8));
        assert!(a.sleep(None));
        a.poll();
        sim
    });
    only_when_broken(Rule::LateWakeup, detail, |broken| {
        let (sim, a, b) = rc();
        if !broken {
            a.arm();
        }
        a.post(write_to(b.remote()), a.sge(0, 8));
        assert_eq!(a.sleep(Some(ms(1))), !broken);
        a.poll();
        sim
    });
}

#[test]
fn a_destroy_that_hangs_on_an_event_that_was_never_acknowledged() {
    let found =
        only_when_broken(Rule::BlockedDestroy, "1 event(s) of CQ 1 were fetched", |broken| {
            let (sim, a, b) = rc();
            a.arm();
            a.post(write_to(b.remote()), a.sge(0, 8));
            assert!(a.sleep(None));
            let device = a.device();
            device.get_cq_event(a.channel).unwrap();
            device.ack_cq_events(a.cq, u32::from(!broken)).unwrap();
            device.destroy_qp(a.qp.handle).unwrap();
            assert_eq!(device.destroy_cq(a.cq).is_err(), broken);
            sim
        });
    assert_eq!(found.call, "ibv_destroy_cq");
}

/// A thread sleeps on a CQ that is not armed and holds `entries`, while its sibling does `other`.
fn beside_a_sleeper(entries: usize, other: fn(&Context)) -> Sim {
    let mut sim = Sim::builder().timeout(ms(5)).build().unwrap();
    sim.host("a", move |ctx| {
        let node = Node::new(ctx.clone(), QpType::Rc, 16);
        node.follow(node.plan(&node)).unwrap();
        (0..entries).for_each(|_| node.post(write_to(node.remote()), node.sge(0, 8)));
        let (channel, own) = (node.channel, ctx.clone());
        // SAFETY: the channel is apart from any safe handle.
        let sleep = move || unsafe { own.raw() }.wait(&[WaitSource::Channel(channel)], None);
        let sleeper = ctx.spawn(sleep).unwrap();
        other(&ctx);
        drop(sleeper.join());
    });
    sim.run().unwrap_err();
    sim
}

#[test]
fn a_sleeper_is_not_blamed_while_another_thread_may_yet_act() {
    let naps = |ctx: &Context| drop(ctx.sleep(ms(10)));
    let awaits_a_peer = |ctx: &Context| drop(ctx.create_cm_channel().unwrap().wait_event());
    only(&beside_a_sleeper(1, |_| ()), Rule::LostWakeup, "holds 1 completion(s)");
    assert_clean(&beside_a_sleeper(1, naps));
    assert_clean(&beside_a_sleeper(0, awaits_a_peer));
    only(&beside_a_sleeper(1, awaits_a_peer), Rule::LateWakeup, "unless another thread steps in");
}

#[test]
fn a_loop_of_raw_polls_that_never_yields_is_told_so() {
    let sim = verbsim_sim::Sim::builder().build().unwrap();
    let a = Node::new(sim.context("a").unwrap(), QpType::Rc, 8);
    let poll = || a.device().poll_cq(a.cq, &mut [WorkCompletion::default()]).err();
    let error = std::iter::repeat_with(poll).take(5_000_000).flatten().next().unwrap();
    assert!(error.to_string().contains("yield_now"), "{error}");
}
