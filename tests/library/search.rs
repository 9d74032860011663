//! How a search judges, draws and reports.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use verbsim::{Fault, Packets, Probe, Rule, Search, SendRequest, Sim, SimBuilder};

use crate::{End, MS, Outcome, pair};

/// Sends so many messages, one each millisecond.
fn stream(fabric: SimBuilder, count: u32) -> Outcome {
    let sim = fabric.build()?;
    let (a, b) = pair(&sim)?;
    for _ in 0..count {
        b.qp.post_recv(b.pd.alloc_buffer(8)?, 0)?;
        a.qp.post_send(SendRequest::send(a.pd.alloc_buffer(8)?))?;
        a.cq.wait()?.ok()?;
        b.cq.wait()?.ok()?;
        a.ctx.sleep(MS)?;
    }
    Ok(())
}

#[test]
fn a_fault_that_fires_in_no_run_fails_only_a_strict_search() {
    let search = Search::seeds(1..=50).fault(Fault::loss(0.05).id("rare"));
    assert_eq!(search.find(|fabric| stream(fabric.strict(), 1)), None);
    let search = search.fault(Fault::loss(0.5).packets(Packets::Cm).id("idle"));
    assert_eq!(search.find(|fabric| stream(fabric, 1)), None);
    let said = search.find(|fabric| stream(fabric.strict(), 1)).unwrap().to_string();
    assert!(said.contains("the fault idle hit nothing in 50 run(s)"), "{said}");
}

#[test]
fn an_error_finding_fails_a_test_that_never_asks() {
    let early = |fabric: SimBuilder| -> Outcome {
        let sim = fabric.build()?;
        let a = End::new(&sim, "a")?;
        let _ = a.qp.post_send(SendRequest::send(a.pd.alloc_buffer(8)?));
        Ok(())
    };
    let search = Search::seeds(1..=2).fault(Fault::loss(0.5));
    let found = search.find(early).unwrap();
    assert!(found.message().contains("post_before_rts"), "{found}");
    assert_eq!(found.faults(), Some(&[][..]));
    assert_eq!(search.find(|fabric| early(fabric.allow(&[Rule::PostBeforeRts]))), None);
}

#[test]
fn the_time_of_a_crash_or_partition_is_searched_and_pinned() {
    for fault in [Fault::crash("b"), Fault::partition([["a"], ["b"]])] {
        let search = Search::seeds(1..=100).fault(fault.between(MS, 30 * MS));
        let found = search.find(|fabric| stream(fabric, 5)).unwrap();
        let [pinned] = found.faults().unwrap() else { panic!("{found}") };
        assert!(pinned.awaited_packet().is_some() || pinned.start_time().is_some(), "{found}");
        assert!(stream(Sim::builder().fault(pinned.clone()), 5).is_err(), "{found}");
    }
}

#[test]
fn schedule_and_chaos_find_a_race_and_shrink_it_to_decisions() {
    // It takes for granted that posting the receives takes less than 10 µs.
    let race = |fabric: SimBuilder| -> Outcome {
        let sim = fabric.build()?;
        let (a, b) = pair(&sim)?;
        let (buffers, start) = (b.pd.alloc_buffers(8, 8)?, a.ctx.now());
        buffers.into_iter().try_for_each(|buffer| b.qp.post_recv(buffer, 0))?;
        if a.ctx.now() - start > MS / 100 { Err("late".into()) } else { Ok(()) }
    };
    for fault in [Fault::schedule(), Fault::chaos()] {
        let found = Search::seeds(1..=200).fault(fault).find(race).unwrap();
        let [needed] = found.faults().unwrap() else { panic!("{found}") };
        assert!(needed.decisions().is_some_and(|all| all.len() <= 3), "{found}");
        assert!(race(Sim::builder().seed(found.seed()).fault(needed.clone())).is_err(), "{found}");
    }
}

#[test]
fn a_sample_has_the_first_and_last_of_each_kind_and_progress_counts_it() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&seen);
    let search = Search::seeds(1..=1).explore([Probe::Packets], 1).sample(3);
    let mut lost = BTreeSet::new();
    search.progress(move |it| log.lock().unwrap().push(it.to_string())).run(|fabric| {
        let described = format!("{fabric:?}");
        let flip = described.split("Keys({").nth(1).and_then(|it| it.split('}').next());
        lost.insert(flip.unwrap().to_owned());
        stream(fabric, 9)
    });
    // The run with no loss, and then three SENDs and three ACKs.
    assert_eq!(lost.len(), 1 + 3 + 3);
    let seen = seen.lock().unwrap();
    assert_eq!((seen.len(), &*seen[6]), (7, "7 runs, at seed 1, flip 6 of 6"));
}

#[test]
fn each_program_draws_a_series_of_its_own_from_the_seed() -> Outcome {
    let draws = |seed, others: u64| -> Outcome<_> {
        let (mut sim, all) = (Sim::builder().seed(seed).build()?, Arc::new(Mutex::new(Vec::new())));
        for (host, count) in [("a", others), ("b", 2)] {
            let all = Arc::clone(&all);
            sim.host(host, move |ctx| all.lock().unwrap().extend((0..count).map(|_| ctx.random())));
        }
        sim.run()?;
        Ok(std::mem::take(&mut *all.lock().unwrap()))
    };
    assert_eq!(draws(1, 2)?[2..], draws(1, 0)?);
    assert_eq!(BTreeSet::from_iter([draws(1, 2)?, draws(2, 2)?].concat()).len(), 8);
    let sim = Sim::builder().build()?;
    let ctx = sim.context("a")?;
    assert_eq!(BTreeSet::from_iter((0..99).map(|_| ctx.random_below(3))), [0, 1, 2].into());
    Ok(())
}

#[test]
#[cfg(feature = "view")]
fn a_failure_shows_its_ladder_and_leaves_its_page_and_capture() {
    let search = Search::seeds(3..=3).fault(Fault::loss(1.0).packets(Packets::Ack));
    let panic = std::panic::catch_unwind(|| search.run(|fabric| stream(fabric, 1))).unwrap_err();
    let said = panic.downcast_ref::<String>().unwrap();
    assert!(said.contains("ACK timeout") && said.contains("VERBSIM_SEED=3 cargo test"), "{said}");
    let file = |key| {
        let path = said.lines().find_map(|line| line.strip_prefix(key)).unwrap().trim();
        assert!(path.contains("/verbsim/library/search.a_failure_shows"), "{path}");
        std::fs::read(path).unwrap()
    };
    assert!(file("page").to_ascii_lowercase().starts_with(b"<!doctype html"));
    assert!(file("capture").len() > 8 * 2 * 30, "it lacks the 8 SENDs and their ACKs");
}

#[test]
fn a_program_that_panics_fails_a_test_that_drives_its_peer() {
    let found = Search::seeds(1..=1).find(|fabric| -> Outcome {
        let mut sim = fabric.build()?;
        sim.host("server", |_| -> Outcome { panic!("out of cheese") });
        assert!(sim.context("client")?.sleep(MS).is_err());
        Ok(())
    });
    assert!(found.unwrap().message().contains("out of cheese"));
}
