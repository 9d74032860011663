//! The `schedule` fault: who runs next at the synchronisation points of guests, and after calls.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use verbsim_sim::guest::{Machine, SyncPoint};
use verbsim_sim::search::{Probe, Search};
use verbsim_sim::{Decision, Event, Fault, Quirk, Sim, SimBuilder, Switch};
use verbsim_verbs::Instant;

use crate::fixture::*;
use crate::guests::start;

fn with(seed: u64, fault: Fault) -> SimBuilder {
    Sim::builder().seed(seed).fault(fault)
}

/// Two threads each check a balance under a lock, and then take from it under the lock again. Gives
/// whether both did, and the trace hash.
fn withdraw(builder: SimBuilder) -> (bool, u64) {
    let mut sim = builder.host("a").host("b").build().unwrap();
    let balance = Rc::new(Cell::new(1));
    let shared = Rc::clone(&balance);
    start(&Machine::of(&sim), ("a", "bank"), 2, move |guest, _| {
        guest.sync_point(SyncPoint::Start);
        guest.sync_point(SyncPoint::Lock);
        let is_enough = shared.get() > 0;
        guest.sync_point(SyncPoint::Unlock);
        if is_enough {
            guest.sync_point(SyncPoint::Lock);
            shared.set(shared.get() - 1);
            guest.sync_point(SyncPoint::Unlock);
        }
        guest.sync_point(SyncPoint::Exit);
    });
    sim.run().unwrap();
    (balance.get() < 0, sim.stats().trace_hash)
}

/// How long one thread sat out at each of so many points of one kind, where it did.
fn absences(builder: SimBuilder, point: SyncPoint, points: usize) -> Vec<Duration> {
    let mut sim = builder.host("a").build().unwrap();
    let (machine, absences) = (Machine::of(&sim), Rc::new(RefCell::new(Vec::new())));
    let (clock, seen) = (machine.clone(), Rc::clone(&absences));
    start(&machine, ("a", "loop"), 1, move |guest, _| {
        for _ in 0..points {
            let before = clock.fabric_time();
            guest.sync_point(point);
            seen.borrow_mut().extend(Some(clock.fabric_time() - before).filter(|it| !it.is_zero()));
        }
    });
    sim.run().unwrap();
    absences.take()
}

#[test]
fn some_seeds_find_a_race_and_others_miss_it() {
    assert!(!withdraw(Sim::builder()).0);
    for fault in [Fault::schedule(), Fault::timing()] {
        let found: Vec<_> = (1..=200).map(|seed| withdraw(with(seed, fault.clone())).0).collect();
        for twenty in found.chunks(20) {
            assert!(twenty.contains(&true) && twenty.contains(&false), "{fault:?}: {found:?}");
        }
    }
}

#[test]
fn a_fault_that_is_elsewhere_or_over_preempts_nobody() {
    let plain = |seed| withdraw(Sim::builder().seed(seed));
    for fault in [
        Fault::schedule().on("b"),
        Fault::schedule().at(ms(1)),
        Fault::schedule().lasting(Duration::ZERO),
        Fault::schedule().only([]),
        Fault::timing().quirks([Quirk::Stall]),
    ] {
        let is_plain = |seed| withdraw(with(seed, fault.clone())) == plain(seed);
        assert!((1..=20).all(is_plain), "{fault:?}");
    }
}

#[test]
fn the_keys_of_a_run_replay_it_and_each_preemption_is_in_the_hash() {
    let mut hashes = BTreeSet::new();
    for seed in 1..=30 {
        let tap = Tap::default();
        let original = withdraw(tap.on(with(seed, Fault::schedule())));
        let taken = tap.taken_by("schedule1").into_iter().map(|each| each.to_string().parse());
        let taken: Vec<Decision> = taken.map(Result::unwrap).collect();
        assert_eq!(withdraw(with(seed, Fault::schedule().only(taken.clone()))), original);
        for one in taken {
            assert_ne!(withdraw(with(seed, Fault::schedule().except([one]))).1, original.1);
        }
        hashes.insert(original.1);
    }
    assert!(hashes.len() > 15, "{hashes:?}");
}

#[test]
fn a_key_counts_one_threads_points_of_one_kind() {
    let run = |key: &str| {
        let switches = Rc::new(RefCell::new(Vec::<Switch>::new()));
        let seen = Rc::clone(&switches);
        let observer = move |_: Instant, event: &Event<'_>| {
            if let Event::Switched(switch) = event {
                seen.borrow_mut().push((*switch).clone());
            }
        };
        let fault = Fault::schedule().only([key.parse().unwrap()]);
        let overdrawn = withdraw(with(1, fault).observer(observer)).0;
        let words = |switch: &Switch| format!("{} {}", switch.thread(), switch.place());
        (overdrawn, switches.take().iter().map(words).collect::<String>())
    };
    let bank = |rest: &str| format!("thread 0 of a's bank at its {rest}");
    assert_eq!(run("preempt lock host=a nth=1"), (false, bank("1st lock")));
    assert_eq!(run("preempt lock host=a nth=2"), (true, bank("2nd lock")));
    assert_eq!(run("preempt unlock host=a nth=1"), (true, bank("1st unlock")));
    assert_eq!(run("preempt lock host=a thread=1 nth=2"), (false, String::new()));
    assert_eq!(run("preempt lock host=a process=1 nth=2"), (false, String::new()));
}

#[test]
fn half_of_all_threads_start_late_and_later_points_grow_rare() {
    let count =
        |point, points| move |seed| absences(with(seed, Fault::schedule()), point, points).len();
    let late: usize = (1..=200).map(count(SyncPoint::Start, 1)).sum();
    assert!((75..=125).contains(&late), "{late}");
    let short: Vec<_> = (1..=100).map(count(SyncPoint::Lock, 100)).collect();
    let [few, many] = [1..=2, 4..=15].map(|it| short.iter().filter(|n| it.contains(*n)).count());
    assert!(few >= 20 && many >= 3, "{short:?}");
    let long: Vec<_> = (1..=20).map(count(SyncPoint::Lock, 20_000)).collect();
    assert!(long.iter().all(|n| (1..130).contains(n)), "{long:?}");
}

#[test]
fn a_preemption_lasts_from_2_to_200_microseconds_unless_by_is_less() {
    let lengths = |fault: Fault| -> BTreeSet<_> {
        (1..=300)
            .flat_map(|seed| absences(with(seed, fault.clone()), SyncPoint::Start, 1))
            .collect()
    };
    let usual = lengths(Fault::schedule());
    assert!((us(1)..us(3)).contains(usual.first().unwrap()), "{usual:?}");
    assert!((us(150)..=us(200)).contains(usual.last().unwrap()), "{usual:?}");
    assert!((us(8)..us(40)).contains(usual.iter().nth(usual.len() / 2).unwrap()), "{usual:?}");
    let capped = lengths(Fault::schedule().by(us(10)));
    assert!(capped.iter().all(|it| (us(1)..=us(10)).contains(it)), "{capped:?}");
}

#[test]
fn unparking_does_not_end_a_preemption() {
    let fault = Fault::schedule().only(["preempt wait host=a nth=1".parse().unwrap()]);
    let mut sim = with(1, fault).host("a").build().unwrap();
    let (machine, back) = (Machine::of(&sim), Rc::new(Cell::new(Instant::ZERO)));
    let guest = crate::guests::process(&machine, "a", "pair");
    let (own, clock, seen) = (Rc::clone(&guest), machine.clone(), Rc::clone(&back));
    let preempted = guest.spawn(move || {
        own.sync_point(SyncPoint::Wait);
        seen.set(clock.fabric_time());
    });
    guest.spawn(move || machine.unpark(preempted.unwrap())).unwrap();
    sim.run().unwrap();
    assert!(back.get() > Instant::ZERO + us(1), "{}", back.get());
}

#[test]
fn the_machine_says_whether_any_fault_may_preempt() {
    let varies = |fault| Machine::of(&with(1, fault).build().unwrap()).varies_schedule();
    assert!(varies(Fault::schedule().at(ms(5))) && varies(Fault::timing()));
    assert!(!varies(Fault::timing().quirks([Quirk::Stall])) && !varies(Fault::fail_call(0.1)));
    let machine = Machine::of(&Sim::builder().build().unwrap());
    assert!(!machine.varies_schedule());
    machine.inject(Fault::schedule()).unwrap();
    assert!(machine.varies_schedule());
}

#[test]
fn in_rust_programs_it_stalls_threads_and_does_nothing_else() {
    for seed in 1..=20 {
        let tap = Tap::default();
        let (_sim, a, b) = rc_pair(tap.on(with(seed, Fault::schedule())));
        b.expect_messages(20, 8);
        (0..20).for_each(|_| a.send(b"hello"));
        assert_eq!(b.drain(ms(1)).len(), 20);
        let quirks: BTreeSet<_> = tap.taken_by("schedule1").iter().map(Decision::quirk).collect();
        assert_eq!(quirks, [Some(Quirk::Stall)].into(), "seed {seed}");
    }
}

#[test]
fn what_it_cannot_do_is_refused() {
    let late_ack = "late_ack host=a qp=1 nth=1".parse().unwrap();
    for (fault, why) in [
        (Fault::schedule().nth([1]), "nth does not apply to schedule"),
        (Fault::schedule().quirks([Quirk::Stall]), "quirks does not apply to schedule"),
        (Fault::schedule().only([late_ack]), "is not a decision that schedule makes"),
    ] {
        let error = with(1, fault).build().unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
    let error = "preempt host=a nth=1".parse::<Decision>().unwrap_err().to_string();
    assert!(error.contains("one of start, spawn, lock"), "{error}");
}

#[test]
fn a_search_shrinks_a_race_to_the_switch_that_matters_and_puts_it_in_words() {
    let one = || Search::seeds(1..=1);
    for search in [
        Search::seeds(1..=20).fault(Fault::schedule()),
        one().explore([Probe::Schedule], 1),
        one().explore([Probe::Timing], 1),
    ] {
        let found = search.find(|builder| assert!(!withdraw(builder).0, "overdrawn"));
        let text = found.expect("the race is missed").to_string();
        let switches: Vec<_> =
            text.lines().filter(|it| it.contains("lost the processor")).collect();
        assert_eq!(switches.len(), text.matches("\"preempt ").count(), "{text}");
        let is_in_gap = |it: &&str| it.ends_with("its 1st unlock") || it.ends_with("its 2nd lock");
        assert!(switches.len() <= 2 && switches.iter().any(is_in_gap), "{text}");
        assert!(switches.iter().all(|it| it.contains(" of a's bank ")), "{text}");
    }
}
