//! The report of a hang among many threads, hosts and queue pairs.

use verbsim_sim::guest::{Guest, Machine, Pause};
use verbsim_sim::{Sim, SimError};
use verbsim_verbs::*;

use crate::fixture::*;
use crate::guests::start;

fn waits(mut sim: Sim) -> Vec<String> {
    match sim.run() {
        Err(SimError::Deadlock(hang) | SimError::Timeout(hang)) => hang.waits,
        other => panic!("{other:?}"),
    }
}

fn wait(guest: &Guest, reason: &'static str) {
    loop {
        guest.pause(Pause::Outside(reason.into()), Instant::MAX);
    }
}

#[test]
fn the_one_odd_thread_among_a_thousand_is_shown() {
    let sim = Sim::builder().host("a").build().unwrap();
    start(&Machine::of(&sim), ("a", "server"), 1000, |guest, thread| {
        wait(guest, if thread == 900 { "sleeps" } else { "waits in read" });
    });
    assert_eq!(
        waits(sim),
        ["each of 999 threads of a's server waits in read", "thread 900 of a's server sleeps"]
    );
}

#[test]
fn processes_of_one_program_are_grouped_and_other_programs_are_not() {
    let sim = Sim::builder().host("a").host("b").build().unwrap();
    let mut processes = vec![("a", "worker", 1); 50];
    processes.extend([("a", "sh", 1), ("a", "pool", 3), ("b", "pool", 3)]);
    for (host, program, threads) in processes {
        start(&Machine::of(&sim), (host, program), threads, |guest, _| wait(guest, "sleeps"));
    }
    assert_eq!(
        waits(sim),
        [
            "each of 50 processes of a's worker sleeps",
            "a's sh sleeps",
            "each of 6 threads in 2 processes of pool on a and b sleeps"
        ]
    );
}

#[test]
fn like_hosts_are_grouped_though_each_has_its_own_cq() {
    let mut sim = Sim::builder().build().unwrap();
    for number in 1..=100 {
        sim.host(&format!("host{number}"), move |ctx| match number {
            77 => ctx.sleep(std::time::Duration::MAX),
            _ => ctx.create_cq(1)?.wait().map(drop),
        });
    }
    let waits = waits(sim);
    let [many, odd] = &waits[..] else { panic!("{waits:#?}") };
    let who = "each of 99 processes on host1 to host76 and host78 to host100 ";
    assert!(many.starts_with(who) && many.contains("CQ N, which holds 0 "), "{many}");
    assert!(odd.starts_with("host77 "), "{odd}");
}

#[test]
fn like_queue_pairs_are_grouped() {
    let sim = Sim::builder().timeout(ms(20)).build().unwrap();
    let ends = |_| ["a", "b"].map(|host| End::new(sim.context(host).unwrap(), QpType::Rc));
    let pairs: Vec<_> = (0..40).map(ends).collect();
    for (index, [a, b]) in pairs.iter().enumerate() {
        a.qp.connect(&b.qp.address().unwrap()).unwrap();
        if index < 39 {
            b.qp.connect(&a.qp.address().unwrap()).unwrap();
        }
        a.send(b"unexpected");
    }
    pairs[0][0].ctx.sleep(us(100)).unwrap();
    let waits = Machine::of(&sim).explain_hang().waits;
    let why = "unfinished send(s): its peer, QP";
    let [many, odd] = &waits[..] else { panic!("{waits:#?}") };
    assert_eq!(*many, format!("each of 39 QPs of a (RTS) has 1 {why} N, has no receive posted"));
    assert!(odd.starts_with("a's QP 0x") && odd.ends_with("still under way"), "{odd}");
}

#[test]
fn a_paced_run_marks_bare_alarms_and_leaves_out_its_own_thread() {
    let mut sim = Sim::builder().timeout(ms(20)).build().unwrap();
    sim.host("a", |ctx| ctx.sleep(ms(50)));
    sim.host("b", |ctx| ctx.wait(&[&ctx.create_wait_set(&[])?], None).map(drop));
    let ended = Machine::of(&sim).run_to(verbsim_verbs::Instant::ZERO + ms(30), &mut || false);
    let Err(verbsim_sim::SimError::Timeout(hang)) = ended else { panic!("{ended:?}") };
    assert_eq!(hang.waits, ["a sleeps", "b waits for an alarm"]);
    assert_eq!(*hang.alarm_waits, [1].into());
}
