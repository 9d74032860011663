use std::collections::BTreeSet;
use std::time::Duration;

use verbsim_exec::{Clock, Status};
use verbsim_sim::Fault;

use crate::rig::{Outcome, alike, program, run, run_in, seeded};

replays! {
    "locks":
    racing_threads_take_turns,
    a_lock_that_is_held_across_every_pause_starves_nobody,
    a_poller_under_any_lock_lets_its_peer_in,
    shared_locks_pass_between_processes,
    threads_that_spin_on_memory_park,
    a_poller_and_a_sleeper_do_not_keep_each_other_awake,
    computing_takes_no_time,
    a_scan_of_many_slots_is_a_spin,
}

#[test]
fn a_thread_that_had_to_be_preempted_makes_no_claim_to_replay() {
    for case in ["a_spin_that_counts_its_laps_yields", "a_worker_is_stopped_by_a_ticker"] {
        let outcome = run(&[&program("locks"), case]).succeeds();
        assert!(
            outcome.summary.not_replayable_because.is_some() && outcome.time.as_secs() < 2,
            "{outcome:#?}"
        );
    }
}

fn scheduled(seed: u64, case: &str) -> Outcome {
    run_in(seeded(seed).fault(Fault::schedule()), Clock::Virtual, &[&program("locks"), case])
}

#[test]
fn seeds_vary_the_order_of_threads_and_the_hash_tells_orders_apart() {
    let twice = |seed| [(); 2].map(|()| scheduled(seed, "racing_threads_take_turns"));
    let runs: Vec<_> = (1..=8).map(twice).map(|[first, second]| alike(first, second)).collect();
    let orders: BTreeSet<_> = runs.iter().map(|it| &it.output).collect();
    let hashes: BTreeSet<_> = runs.iter().map(|it| it.hash).collect();
    assert!(orders.len() >= 4 && hashes.len() >= orders.len(), "{orders:?} {hashes:?}");
}

#[test]
fn only_a_varied_schedule_finds_a_lost_update() {
    run(&[&program("locks"), "a_lost_update"]).passes();
    let mut runs = (1..=100).map(|seed| scheduled(seed, "a_lost_update"));
    let failure = runs.find(|outcome| outcome.status != Some(Status::Exited(0))).unwrap();
    assert!(failure.output.contains("balance == 0"), "{failure:#?}");
}

#[test]
fn a_scripts_timeout_ends_any_wait() {
    for hang in ["hang_on_semaphore", "hang_on_mutex", "hang_on_memory"] {
        let outcome = run(&["timeout", "90", &program("locks"), hang]);
        assert_eq!((outcome.status, outcome.time.as_secs()), (Some(Status::Exited(124)), 90));
    }
}

#[test]
fn hangs_say_what_is_waited_for() {
    for (case, expected) in [
        ("hang_on_semaphore", "a's locks waits on a condition variable, a semaphore"),
        ("hang_on_mutex", "a's locks waits for a lock"),
        ("hang_on_memory", "a's locks spins on memory"),
        ("hang_in_short_sleeps", "a's locks waits in a sleep"),
        ("hang_in_a_crowd", "100 threads"),
    ] {
        let sim = seeded(1).timeout(Duration::from_millis(100));
        let outcome = run_in(sim, Clock::Virtual, &[&program("locks"), case]);
        let error = outcome.result.unwrap_err().to_string();
        assert!(error.contains(expected) && error.lines().count() < 10, "{error}");
    }
}
