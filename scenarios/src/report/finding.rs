//! Findings, and the rules by which users allow them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use verbsim_verbs::Instant;

use crate::input::suggest::unknown;

const FAULT_NEVER_FIRED: &str = "fault_never_fired";
const RULES: &[&str] = &[FAULT_NEVER_FIRED];
const ALL: &str = "all";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Finding {
    rule: String,
    severity: Severity,
    host: Option<String>,
    at_ns: u64,
    message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Severity {
    Warning,
    Error,
}

impl Finding {
    pub fn fault_never_fired(id: &str, end: Instant) -> Self {
        Self {
            rule: FAULT_NEVER_FIRED.into(),
            severity: Severity::Warning,
            host: None,
            at_ns: end.as_nanos(),
            message: format!("the fault {id} never fired, so the run says nothing about it"),
        }
    }

    pub fn is_allowed(&self, allowed: &[Allow]) -> bool {
        allowed.iter().any(|Allow(rule)| *rule == ALL || *rule == self.rule)
    }

    pub fn fails(&self, strict: bool) -> bool {
        strict || self.severity == Severity::Error
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = if self.severity == Severity::Error { "error" } else { "warning" };
        write!(f, "{severity} {}: {}", self.rule, self.message)
    }
}

/// A rule whose findings to leave out of a report, or `all`. It parses from that name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Allow(&'static str);

impl FromStr for Allow {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = || RULES.iter().copied().chain([ALL]);
        let found = known().find(|rule| rule.eq_ignore_ascii_case(name.trim()));
        found.map(Self).ok_or_else(|| unknown("rule", name, known()))
    }
}

impl fmt::Display for Allow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0)
    }
}
