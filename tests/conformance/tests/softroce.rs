//! Soft-RoCE differs from the cases, and from the simulator, exactly as the table says.

use std::io::Write;
use std::thread;
use std::time::Instant;

use verbsim_conformance::differential::Differential;
use verbsim_conformance::softroce::{Quirk, audit, drives};
use verbsim_conformance::{Case, Outcome, Target, cases};
use verbsim_verbs::ibverbs::Options;

fn softroce() -> Target {
    let [a, b] = ["rxe0", "rxe1"].map(|name| Options::new().device(name).open().unwrap());
    assert!(drives(&a).unwrap());
    Target::devices(a, b)
}

/// Prints past the test harness's capture.
fn report(line: &str) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn cases_differ_only_as_the_table_says() {
    let (slow, quick): (Vec<&Case>, Vec<&Case>) = cases().partition(|case| case.is_slow());
    // The slow cases only wait, so they wait side by side.
    let outcomes: Vec<(&Case, Outcome)> = thread::scope(|scope| {
        let waiting: Vec<_> = slow
            .into_iter()
            .map(|case| scope.spawn(move || (case, case.run(&softroce()))))
            .collect();
        let target = softroce();
        let done: Vec<_> = quick.into_iter().map(|case| (case, case.run(&target))).collect();
        done.into_iter().chain(waiting.into_iter().map(|thread| thread.join().unwrap())).collect()
    });

    let mut complaints = Vec::new();
    for (case, outcome) in &outcomes {
        complaints.extend(audit(case, outcome));
        if let Outcome::NotApplicable { reason } = outcome
            && ![
                "InfiniBand",
                "simulator",
                "P_Key",
                "PATH_MIG",
                "MCAST_LB",
                "re-registration",
                "on-demand paging",
                "unprivileged",
            ]
            .iter()
            .any(|lack| reason.contains(lack))
        {
            complaints.push(format!("{}: should apply, but {reason}", case.name()));
        }
    }
    let passed = outcomes.iter().filter(|(_, outcome)| *outcome == Outcome::Pass).count();
    let differ = outcomes.iter().filter(|(_, outcome)| !outcome.differences().is_empty()).count();
    report(&format!("of {} cases, {passed} pass and {differ} differ", outcomes.len()));
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
}

/// `SEEDS=A..B` in the guest's environment chooses others.
fn seeds() -> std::ops::RangeInclusive<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return 1..=1000 };
    let (first, last) = text.split_once("..").unwrap_or((&text, &text));
    first.parse().expect("SEEDS is N or A..B")..=last.parse().expect("SEEDS is N or A..B")
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn random_sequences_agree_with_the_simulator() {
    let start = Instant::now();
    let coverage = Differential::new(&softroce(), Quirk::ALL)
        .check(seeds())
        .unwrap_or_else(|disagreement| panic!("{disagreement}"));
    report(&format!("in {:.0?}: {coverage:?}", start.elapsed()));
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn a_quirk_left_out_of_the_table_is_found() {
    let mut quirks = Quirk::ALL.to_vec();
    quirks.retain(|quirk| *quirk != Quirk::BadReceiveKey);
    let disagreement = Differential::new(&softroce(), &quirks).check(1..=1000).unwrap_err();
    assert!(disagreement.difference.seen.contains("LocalQpOperationError"), "{disagreement}");
    assert!(disagreement.steps() <= 3, "{disagreement}");
}
