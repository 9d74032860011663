//! The gallery leaves nothing out, and neither do its tests and its README.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use verbsim::{Quirk, Rule};
use verbsim_gallery::PROGRAMS;

use crate::expected::{C, Case, RUST};

fn cases() -> impl Iterator<Item = &'static Case> {
    RUST.iter().chain(C)
}

#[test]
fn every_rule_and_every_quirk_has_a_program() {
    let rules: BTreeSet<_> = cases().filter_map(|case| Some(case.finding?.0)).collect();
    assert_eq!(rules, Rule::ALL.iter().copied().collect());
    let quirks: BTreeSet<_> = cases().flat_map(|case| case.quirks).collect();
    assert_eq!(quirks, Quirk::ALL.iter().collect());
}

#[test]
fn every_program_is_tested() {
    let names = |cases: &[Case]| cases.iter().map(|case| case.name.into()).collect();
    let rust: BTreeSet<String> = PROGRAMS.iter().map(|program| program.name.into()).collect();
    assert_eq!(rust, names(RUST));
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("c")).unwrap();
    let stem = |file: fs::DirEntry| Some(file.file_name().to_str()?.strip_suffix(".c")?.into());
    assert_eq!(files.map(Result::unwrap).filter_map(stem).collect::<BTreeSet<_>>(), names(C));
}

#[test]
fn the_readme_says_what_catches_each_program() {
    for case in cases() {
        let start = format!("| [{}]", case.name);
        let row = include_str!("../../README.md").lines().find(|row| row.starts_with(&start));
        let row = row.unwrap_or_else(|| panic!("{} has no row", case.name));
        let rule = case.finding.map(|(rule, ..)| rule.to_string());
        let option = case.fabric.map(|(key, value)| format!("--{} {value}", key.replace('_', "-")));
        for part in case.quirks.iter().map(Quirk::to_string).chain(rule).chain(option) {
            assert!(row.contains(&format!("`{part}`")), "{part} is missing from {row}");
        }
    }
}
