//! The checker: each rule, on a program that breaks it and on one that does not; and causes.
#![allow(unsafe_code)]

mod causes;
mod datagrams;
mod ends;
mod memory;
mod node;
mod queues;
mod reporting;
mod sleep;

use verbsim_sim::{Finding, Rule, Sim};

/// Runs a case as broken and as fixed. The first must give this one finding, and the second none.
#[track_caller]
fn only_when_broken(rule: Rule, detail: &str, case: impl Fn(bool) -> Sim) -> Finding {
    assert_clean(&case(false));
    only(&case(true), rule, detail)
}

#[track_caller]
fn only(sim: &Sim, rule: Rule, detail: &str) -> Finding {
    match &sim.findings()[..] {
        [found] if found.rule == rule && found.detail.contains(detail) => {
            assert!(found.location.unwrap().file().contains("tests"), "{found}");
            found.clone()
        }
        other => panic!("expected {rule} with \"{detail}\", and got {other:#?}"),
    }
}

#[track_caller]
fn assert_clean(sim: &Sim) {
    assert_eq!(sim.findings(), []);
}

#[track_caller]
fn assert_cause(sim: &Sim, text: &str) {
    let causes = sim.causes();
    assert!(
        causes.iter().any(|cause| cause.message.contains(text)),
        "no \"{text}\" in {causes:#?}"
    );
}
