//! The rules by which users allow findings.

use verbsim_sim::Rule;

/// The one rule that is not the checker's.
pub(crate) const NEVER_FIRED: &str = "fault_never_fired";
const ALL: &str = "all";

/// A rule whose findings to leave out of a report, or `all`. It parses from that name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, derive_more::Display)]
pub struct Allow(pub(crate) &'static str);

impl Allow {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        Rule::ALL.iter().map(|rule| rule.name()).chain([NEVER_FIRED, ALL]).map(Self)
    }

    pub(crate) fn covers(self, rule: &str) -> bool {
        self.0 == ALL || self.0 == rule
    }

    /// The checker's rules that it covers.
    pub(crate) fn rules(self) -> Vec<Rule> {
        Rule::ALL.iter().copied().filter(|rule| self.covers(rule.name())).collect()
    }
}
