//! The helper, and through it the minimiser.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use verbsim_verbs::{GRH_LEN, Payload, QKey, QpInit, QpType, SendRequest};

use super::{Probe, Search};
use crate::{Fault, Sim, SimBuilder};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Sends the numbers below `count` as datagrams, and gives those that never arrive.
fn lost(builder: SimBuilder, count: u32) -> Outcome<BTreeSet<u32>> {
    let sim = builder.build()?;
    let end = |host| -> Outcome<_> {
        let ctx = sim.context(host)?;
        let (pd, cq) = (ctx.alloc_pd()?, ctx.create_cq(2 * count)?);
        let qp = pd.create_qp(QpInit::new(QpType::Ud, &cq).depth(count, count).max_inline(4))?;
        qp.activate(QKey(1))?;
        Ok((ctx, pd, cq, qp))
    };
    let ((a, a_pd, _a_cq, sender), (_, b_pd, b_cq, receiver)) = (end("a")?, end("b")?);
    let peer = receiver.address()?;
    let path = a_pd.create_ah(&a.path_to(&peer)?)?;
    for buffer in b_pd.alloc_buffers(count as usize, GRH_LEN + 4)? {
        receiver.post_recv(buffer, 0)?;
    }
    for number in (0..count).map(u32::to_le_bytes) {
        sender.post_send(SendRequest::send(Payload::Inline(&number)).to(
            &path,
            peer.qpn,
            QKey(1),
        ))?;
    }
    a.sleep(Duration::from_millis(10))?;
    let mut lost: BTreeSet<_> = (0..count).collect();
    while let Some(datagram) = b_cq.poll_one()? {
        lost.remove(&u32::from_le_bytes(datagram.bytes()[GRH_LEN..].try_into()?));
    }
    Ok(lost)
}

fn losing(numbers: &[u32]) -> Fault {
    let decision = |number| format!("ud_send_only from=a to=b message={number}").parse().unwrap();
    Fault::loss(1.0).only(numbers.iter().map(decision))
}

#[test]
fn two_losses_that_matter_are_found_among_a_thousand() {
    let mut most = 0;
    let search = Search::seeds(1..=50).fault(Fault::duplicate(0.1)).fault(Fault::loss(0.6));
    let found = search.fault(Fault::sm_restart().at(Duration::from_secs(1))).find(|builder| {
        let lost = lost(builder, 2000).unwrap();
        most = most.max(lost.len());
        assert!(!lost.contains(&123) || !lost.contains(&1789), "{} were lost", lost.len());
    });
    let found = found.unwrap();
    assert!(most > 1000, "{most}");
    assert_eq!(found.faults().unwrap(), [losing(&[123, 1789]).id("loss1")]);
    assert!(found.message().ends_with(": 2 were lost"), "{found}");
    let text = found.to_string();
    assert!(text.contains(&format!("VERBSIM_SEED={} ", found.seed())), "{text}");
    assert!(text.contains(r#""ud_send_only from=a to=b message=1789","#), "{text}");
}

#[test]
fn shrinking_does_not_slip_to_a_smaller_failure_of_another_kind() {
    let found = Search::seeds(1..=1).fault(Fault::loss(1.0)).find(|builder| {
        let lost = lost(builder, 20).unwrap();
        if lost.is_superset(&[3, 8, 15].into()) {
            return Err("the one");
        }
        if lost.is_empty() { Ok(()) } else { Err("another") }
    });
    assert_eq!(found.unwrap().faults().unwrap(), [losing(&[3, 8, 15]).id("loss1")]);
}

#[test]
fn a_fault_that_takes_no_decisions_stays_if_it_is_needed() {
    let cut = Fault::partition([["a"], ["b"]]);
    let search = Search::seeds(1..=1).fault(Fault::loss(0.5)).fault(cut.clone());
    let found = search.find(|builder| assert!(lost(builder, 40).unwrap().len() < 40));
    assert_eq!(found.unwrap().faults().unwrap(), [cut.id("partition1")]);
}

#[test]
fn exploring_tries_each_set_of_decisions_once() {
    let mut tried = Vec::new();
    let search = Search::seeds(1..=1).explore([Probe::Packets], 2);
    search.run(|builder| lost(builder, 6).map(|lost| tried.push(lost)));
    // None, 6 alone, and 6 * 5 / 2 pairs.
    assert_eq!(tried.len(), 1 + 6 + 15);
    assert_eq!(tried.iter().collect::<BTreeSet<_>>().len(), tried.len());
}

#[test]
fn exploring_finds_the_one_call_whose_failure_is_mishandled() {
    let found = Search::seeds(1..=1).explore(Probe::ALL, 1).find(|builder| {
        let mut sim = builder.build()?;
        sim.host("a", |ctx| {
            let Ok(_first) = ctx.create_cq(1) else { return };
            ctx.create_cq(1).unwrap();
        });
        sim.run()
    });
    let second = "ibv_create_cq host=a nth=2".parse().unwrap();
    let fault = Fault::fail_call(1.0).id("explore_calls").only([second]);
    assert_eq!(found.unwrap().faults().unwrap(), [fault]);
}

#[test]
fn a_failure_that_does_not_repeat_is_not_passed_off_as_shrunk() {
    let mut runs = 0;
    let found = Search::seeds(1..=9).fault(Fault::loss(0.5)).find(|_| {
        runs += 1;
        assert_ne!(runs, 4);
    });
    let found = found.unwrap();
    assert_eq!((found.seed(), found.faults()), (4, None));
    assert!(found.to_string().contains("depends on more than its seed"), "{found}");
}

#[test]
#[should_panic(expected = "seed 3 failed: ")]
fn run_panics_with_the_first_seed_that_fails() {
    Search::seeds(1..=5).run(|builder| if builder.0.seed < 3 { Ok(()) } else { Err("no") });
}

#[test]
fn the_environment_can_name_the_seed() {
    let mut seeds = Vec::new();
    Search::seeds(1..=3).run(|builder| seeds.push(builder.0.seed));
    if std::env::var_os("VERBSIM_SEED").is_some() {
        let found = Search::seeds(1..=3).fault(Fault::loss(0.5)).find(|builder| {
            seeds.push(builder.0.seed);
            assert!(seeds.is_empty(), "for the usual hook");
        });
        assert_eq!(found.unwrap().faults(), None);
        return assert_eq!(seeds, [77, 77]);
    }
    assert_eq!(seeds, [1, 2, 3]);
    // Other tests share this process's environment, so this one runs again in another.
    let again = |seed| {
        let mut test = Command::new(std::env::current_exe().unwrap());
        let test = test.arg("the_environment_can_name_the_seed").env("VERBSIM_SEED", seed);
        String::from_utf8(test.arg("--show-output").output().unwrap().stdout).unwrap()
    };
    let replay = again("77");
    assert!(replay.contains("1 passed") && replay.contains("for the usual hook"), "{replay}");
    assert!(again("seven").contains("it should be a whole number"));
}

#[test]
fn the_printed_faults_fail_without_the_search() {
    let test = |builder| lost(builder, 50).unwrap().range(20..30).count() >= 3;
    let search = Search::seeds(1..=20).fault(Fault::loss(0.2).burst(2.0));
    let found = search.find(|builder| assert!(!test(builder))).unwrap();
    let [fault] = found.faults().unwrap() else { panic!("{found}") };
    assert_eq!(fault.decisions().unwrap().len(), 3);
    assert!(test(Sim::builder().seed(found.seed()).fault(fault.clone())));
}

#[test]
fn a_leak_after_a_failed_call_fails_a_strict_test() {
    let found = Search::seeds(1..=1).explore([Probe::Calls], 1).find(|builder| {
        let mut sim = builder.strict().build()?;
        sim.host("a", |ctx| {
            let pd = ctx.alloc_pd();
            if ctx.create_cq(1).is_err() {
                std::mem::forget(pd);
            }
        });
        sim.run()
    });
    let found = found.unwrap().to_string();
    assert!(found.contains("1 PD") && found.contains("ibv_create_cq host=a nth=1"), "{found}");
    assert!(found.contains("It needs its one fault:"), "{found}");
    assert_eq!(found.matches("seed 1").count(), 1, "{found}");
}

#[test]
fn a_fault_that_the_test_adds_is_not_taken_for_one_that_was_dropped() {
    let found = Search::seeds(1..=1).fault(Fault::loss(0.1)).find(|builder| {
        assert!(lost(builder.fault(Fault::loss(1.0)), 5).unwrap().is_empty());
    });
    let found = found.unwrap();
    assert!(found.to_string().contains("with none of the search's faults"), "{found}");
    assert_eq!(found.faults().unwrap(), []);
}

#[test]
fn a_fault_that_the_test_adds_keeps_its_draws_when_others_are_dropped() {
    let own = lost(Sim::builder().fault(Fault::loss(0.5).id("loss3")), 64).unwrap();
    let spared = (0..64).find(|number| !own.contains(number)).unwrap();
    let fails = |builder: SimBuilder| {
        let lost = lost(builder.fault(Fault::loss(0.5)), 64).unwrap();
        lost.is_superset(&own) && lost.contains(&spared)
    };
    let search = Search::seeds(1..=1).fault(Fault::loss(0.1)).fault(losing(&[spared]));
    let found = search.find(|builder| assert!(!fails(builder))).unwrap();
    let faults = found.faults().unwrap();
    let taken = faults.iter().flat_map(|fault| fault.decisions().unwrap());
    assert!(taken.eq(losing(&[spared]).decisions().unwrap()), "{found}");
    assert!(fails(faults.iter().cloned().fold(Sim::builder(), SimBuilder::fault)));
}

#[test]
fn a_fault_that_the_test_adds_does_not_collide_with_one_that_is_left() {
    let cut = || Fault::partition([["a"], ["b"]]);
    let late = || cut().at(Duration::from_secs(1));
    let found = Search::seeds(1..=1).fault(late()).fault(cut()).find(|builder| {
        assert!(lost(builder.fault(late()), 5).unwrap().is_empty());
    });
    assert_eq!(found.unwrap().faults().unwrap(), [cut().id("partition2")]);
}
