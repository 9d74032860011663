//! Replay, and the keys that decisions hang on.

use std::collections::BTreeMap;

use verbsim_sim::{Decision, Fate, Fault, PacketKey, Sim, SimBuilder, Stats};
use verbsim_verbs::*;

use crate::fixture::*;

/// 200 messages of three packets each, then a READ of twenty.
fn transfer(builder: SimBuilder, first_psn: u32) -> Stats {
    let psn = Psn::new(first_psn);
    let options = ConnectOptions::default().sq_psn(psn).rq_psn(psn).timeout(AckTimeout(8));
    let (sim, a, b) = pair(builder.mtu(Mtu::Mtu256), QpType::Rc, options);
    let region = b.pd.alloc_region(5120, Access::REMOTE).unwrap();
    b.expect_messages(200, 600);
    a.pd.alloc_buffers(200, 600)
        .unwrap()
        .into_iter()
        .for_each(|buffer| a.post(SendRequest::send(buffer)));
    a.post(SendRequest::read(a.buffer(&[0; 5120]), region.remote()));
    (0..201).for_each(|_| assert_eq!(a.next().status(), WcStatus::Success));
    sim.stats()
}

fn fates(builder: SimBuilder, first_psn: u32) -> BTreeMap<PacketKey, Fate> {
    let tap = Tap::default();
    transfer(tap.on(builder), first_psn);
    tap.assert_keys_distinct();
    tap.fates.take().into_iter().collect()
}

fn taken(builder: SimBuilder, fault: &str) -> Vec<Decision> {
    let tap = Tap::default();
    transfer(tap.on(builder), 0);
    tap.taken_by(fault)
}

#[test]
fn removing_one_loss_leaves_the_other_packets_fates_as_they_were() {
    let with = |loss| Sim::builder().fault(loss).fault(Fault::duplicate(0.01));
    let before = fates(with(Fault::loss(0.02)), 0);
    let tap = Tap::default();
    transfer(tap.on(with(Fault::loss(0.02))), 0);
    let (losses, mut keys) = (tap.taken_by("loss1"), tap.fates.take());
    keys.retain(|(_, fate)| fate.contains(Fate::DROPPED));
    assert!(losses.len() > 20);
    for (decision, (spared, _)) in losses.iter().zip(&keys).step_by(losses.len() / 10) {
        let after = fates(with(Fault::loss(0.02).except([decision.clone()])), 0);
        assert!(!after[spared].contains(Fate::DROPPED));
        let shared: Vec<_> =
            before.keys().filter(|key| *key != spared && after.contains_key(key)).collect();
        assert!(shared.iter().all(|key| before[key] == after[key]));
        // The comparison means something only if keys do carry over: every first try must.
        let first_tries =
            before.keys().filter(|key| key.attempt == 0 && key.from == 1 && key.message < 200);
        assert_eq!(first_tries.filter(|key| after.contains_key(key)).count(), 600);
    }
}

#[test]
fn a_runs_losses_listed_by_key_replay_it() {
    let losses = taken(Sim::builder().seed(9).fault(Fault::loss(0.02)), "loss1");
    let by_rate = transfer(Sim::builder().seed(9).fault(Fault::loss(0.02)), 0);
    assert_eq!(transfer(Sim::builder().seed(9).fault(Fault::loss(0.0).only(losses)), 0), by_rate);
}

#[test]
fn keys_hold_no_psn() {
    let lossy = || Sim::builder().fault(Fault::loss(0.02));
    assert_eq!(fates(lossy(), 0), fates(lossy(), 0xFF_FF00));
}

#[test]
fn a_named_fault_draws_the_same_without_the_faults_before_it() {
    let loss = Fault::loss(0.02).id("mine");
    let alone = fates(Sim::builder().fault(loss.clone()), 0);
    assert_eq!(fates(Sim::builder().fault(Fault::loss(0.0)).fault(loss), 0), alone);
}

#[test]
fn a_seed_replays_with_or_without_observers_and_another_differs() {
    let seeded = |seed| {
        Sim::builder().seed(seed).fault(Fault::loss(0.02)).fault(Fault::reorder(0.02, us(10)))
    };
    let first = transfer(seeded(1), 0);
    assert_eq!(transfer(seeded(1), 0), first);
    assert_eq!(transfer(Tap::default().on(seeded(1)), 0), first);
    assert_ne!(transfer(seeded(2), 0).trace_hash, first.trace_hash);
    assert_ne!(transfer(seeded(1), 1).trace_hash, first.trace_hash, "the hash covers headers");
}

#[test]
fn what_hardware_leaves_undefined_follows_the_seed_and_is_not_helpful() {
    let flushed_opcodes = |seed| {
        let (_sim, a, _b) = rc_pair(Sim::builder().seed(seed));
        a.expect_messages(20, 8);
        a.qp.modify(&QpAttr::new().state(QpState::Error)).unwrap();
        let flushed = a.drain(us(1));
        assert!(flushed.iter().all(|done| done.is_recv() && done.bytes().is_empty()));
        flushed.iter().map(|done| done.wc.opcode).collect::<Vec<_>>()
    };
    let grh_area = |seed| {
        let (_sim, a, b) = pair(Sim::builder().seed(seed), QpType::Ud, ConnectOptions::default());
        send_numbers(&a, &b, 1);
        b.next().bytes()[..GRH_LEN].to_vec()
    };
    assert_eq!(grh_area(1), grh_area(1));
    assert_ne!(grh_area(1), grh_area(2));
    assert!(flushed_opcodes(1).iter().any(|opcode| *opcode != WcOpcode::Recv));
    assert_eq!(flushed_opcodes(1), flushed_opcodes(1));
    assert_ne!(flushed_opcodes(1), flushed_opcodes(2));
}
