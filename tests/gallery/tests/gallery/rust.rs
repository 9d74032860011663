//! The programs in Rust.

use std::fs;
use std::path::Path;

use verbsim::{Fault, Finding, Sim, SimError};
use verbsim_gallery::Program;

use crate::SEEDS_TO_CATCH;
use crate::expected::{Case, RUST, catch, check_each};

const SEEDS_TO_PASS: u64 = 1000;

fn run(case: &Case, fixed: bool, seed: u64, fault: Option<Fault>) -> Option<SimError> {
    let fabric = fault.into_iter().fold(Sim::builder().seed(seed).strict(), |it, f| it.fault(f));
    (Program::named(case.name).unwrap().run)(fabric, fixed).err()
}

fn findings(error: &SimError) -> &[Finding] {
    match error {
        SimError::Failed(failure) | SimError::Panicked(failure) => &failure.diagnosis.findings,
        SimError::Deadlock(hang) | SimError::Timeout(hang) => &hang.diagnosis.findings,
        SimError::Found { diagnosis, .. } => &diagnosis.findings,
        _ => &[],
    }
}

/// The line that a finding points at, if that is in the program's own file.
fn own_line(case: &Case, finding: &Finding) -> Option<String> {
    let (at, file) = (finding.location?, format!("src/programs/{}.rs", case.name));
    let source = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(&file)).unwrap();
    let line = source.lines().nth(at.line() as usize - 1)?;
    Path::new(at.file()).ends_with(file).then(|| line.into())
}

fn is_caught(case: &Case, timing: Fault) -> Result<(), String> {
    let names_the_cause = |error: &SimError| match case.finding {
        None => error.to_string().contains(case.words),
        Some(blamed) => findings(error).iter().any(|found| {
            (found.rule, &*found.host, found.call) == blamed
                && found.detail.contains(case.words)
                && own_line(case, found).is_some_and(|line| line.contains(case.line))
        }),
    };
    catch(|seed| run(case, false, seed, Some(timing.clone())), names_the_cause)
}

fn passes(case: &Case, fixed: bool, seeds: u64, fault: Option<Fault>) -> Result<(), String> {
    let failure = (1..=seeds).find_map(|seed| run(case, fixed, seed, fault.clone()));
    failure.map_or(Ok(()), |error| Err(error.to_string()))
}

#[test]
fn each_broken_program_is_caught_and_a_finding_points_at_its_own_line() {
    check_each(RUST, |case| is_caught(case, Fault::timing()));
}

#[test]
fn a_race_shows_under_its_own_quirk_and_never_without_timing() {
    check_each(RUST.iter().filter(|case| !case.quirks.is_empty()), |case| {
        passes(case, false, SEEDS_TO_CATCH, None)?;
        case.quirks.iter().try_for_each(|quirk| is_caught(case, Fault::timing().quirks([*quirk])))
    });
}

#[test]
fn each_fixed_program_passes() {
    check_each(RUST, |case| passes(case, true, SEEDS_TO_PASS, Some(Fault::timing())));
}
