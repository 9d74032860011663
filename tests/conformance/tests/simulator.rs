//! The simulator passes every case, and the suite can tell when it does not.

use std::collections::BTreeSet;
use std::time::Duration;

use verbsim_conformance::differential::Differential;
use verbsim_conformance::{Outcome, Target, cases};
use verbsim_sim::{Fault, Packets, Sim};
use verbsim_verbs::{LinkLayer, Mtu};

fn simulator(link_layer: LinkLayer) -> Target {
    Target::simulator(move || Sim::builder().link_layer(link_layer))
}

fn with_fault(fault: Fault) -> Target {
    Target::simulator(move || Sim::builder().fault(fault.clone()))
}

/// Only a case that belongs to the other link layer is excused.
fn passes_every_case(target: &Target, other_layer: &str) {
    let failures: Vec<String> = cases()
        .filter_map(|case| match case.run(target) {
            Outcome::Pass => None,
            Outcome::NotApplicable { reason } if reason.contains(other_layer) => None,
            outcome => Some(format!("{}: {outcome:?}", case.name())),
        })
        .collect();
    assert!(failures.is_empty(), "{} cases fail:\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn infiniband_passes_every_case() {
    passes_every_case(&simulator(LinkLayer::InfiniBand), "RoCE");
}

#[test]
fn roce_passes_every_case() {
    passes_every_case(&simulator(LinkLayer::Roce), "InfiniBand");
}

#[test]
fn a_slow_fabric_passes_every_case() {
    let fabric = || Sim::builder().seed(9).mtu(Mtu::Mtu1024).latency(Duration::from_millis(2));
    passes_every_case(&Target::simulator(fabric), "RoCE");
}

#[test]
fn every_case_applies_to_a_link_layer() {
    let targets = [LinkLayer::InfiniBand, LinkLayer::Roce].map(simulator);
    for case in cases() {
        assert!(targets.iter().any(|target| case.run(target) == Outcome::Pass), "{}", case.name());
    }
}

#[test]
fn cases_are_distinct() {
    let names: BTreeSet<String> = cases().map(|case| case.name()).collect();
    let statements: BTreeSet<&str> = cases().map(|case| case.statement()).collect();
    assert_eq!((names.len(), statements.len()), (cases().count(), cases().count()));
    assert!(names.len() >= 150);
}

#[test]
fn on_a_dead_fabric_every_case_ends_and_none_that_moves_data_passes() {
    let target = with_fault(Fault::loss(1.0));
    let passing: Vec<String> = cases()
        .filter(|case| case.run(&target) == Outcome::Pass)
        .map(|case| case.name())
        .filter(|name| name.starts_with("rc.") && name != "rc.fence_waits_for_read")
        .collect();
    assert_eq!(passing, [""; 0]);
}

#[test]
fn the_link_layers_agree_on_random_sequences() {
    let coverage = Differential::new(&simulator(LinkLayer::InfiniBand), &[])
        .check(1..=200)
        .unwrap_or_else(|disagreement| panic!("{disagreement}"));
    assert_eq!(coverage.sequences, 200);
    assert!(coverage.refusals > 0 && coverage.completions.len() > 15, "{coverage:?}");
}

#[test]
fn a_planted_difference_in_completions_is_found_and_shrunk() {
    let packets: Packets = "ud_send_only_imm".parse().unwrap();
    let target = with_fault(Fault::loss(1.0).packets(packets));
    let disagreement = Differential::new(&target, &[]).check(1..=200).unwrap_err();
    assert!(disagreement.difference.what.contains("receives"), "{disagreement}");
    assert_eq!(disagreement.steps(), 2, "a receive and a send suffice: {disagreement}");
    assert!(disagreement.to_string().starts_with(&format!("seed {}:", disagreement.seed)));
}

#[test]
fn a_planted_difference_in_memory_alone_is_found_and_shrunk() {
    let packets: Packets = "uc_write_only".parse().unwrap();
    let target = with_fault(Fault::loss(1.0).packets(packets));
    let disagreement = Differential::new(&target, &[]).check(1..=200).unwrap_err();
    assert!(disagreement.difference.what.starts_with("byte "), "{disagreement}");
    assert_eq!(disagreement.steps(), 1, "one WRITE suffices: {disagreement}");
}
