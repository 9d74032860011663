//! The checker: it finds programs' mistakes, and the causes of failures. It only looks, and never
//! changes what a program sees.

mod finding;
mod rule;

pub use finding::{Cause, Diagnosis, Finding};
pub use rule::{Rule, Severity};

/// What the checker looks for.
#[derive(Debug, Clone, Copy)]
pub struct Checks {
    pub(crate) on: bool,
    pub(crate) strict: bool,
    /// A bit for each rule.
    allowed: u64,
}

impl Default for Checks {
    fn default() -> Self {
        Self { on: true, strict: false, allowed: 0 }
    }
}

impl Checks {
    pub(crate) fn allow(&mut self, rule: Rule) {
        self.allowed |= 1 << rule as u32;
    }
}

pub(crate) struct Checker {
    checks: Checks,
    findings: Vec<Finding>,
    causes: Vec<Cause>,
}

impl Checker {
    pub fn new(checks: Checks) -> Self {
        Self { checks, findings: Vec::new(), causes: Vec::new() }
    }

    pub fn diagnosis(&self) -> Diagnosis {
        Diagnosis { findings: self.findings.clone(), causes: self.causes.clone() }
    }

    /// Whether a finding fails the run.
    pub fn objects(&self) -> bool {
        self.findings.iter().any(|found| self.checks.strict || found.severity() == Severity::Error)
    }
}
