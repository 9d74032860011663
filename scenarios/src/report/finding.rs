//! Findings and causes, and the rules by which users allow findings.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use verbsim_sim::{Rule, Sim};
use verbsim_verbs::{Instant, WcStatus};

use super::Report;
use crate::input::suggest::unknown;

const FAULT_NEVER_FIRED: &str = "fault_never_fired";
const ALL: &str = "all";
/// The most causes in a summary.
const MOST_SHOWN: usize = 6;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Finding {
    pub rule: String,
    severity: Severity,
    pub host: Option<String>,
    pub at_ns: u64,
    pub message: String,
    count: u64,
    /// These are the checker's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    program: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    call: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    on_hardware: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
}

/// Why requests failed or packets were dropped.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cause {
    host: String,
    at_ns: u64,
    /// The number of an error completion's status; a drop has none.
    status: Option<u32>,
    message: String,
    count: u64,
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
            count: 1,
            program: None,
            call: None,
            on_hardware: None,
            fix: None,
        }
    }

    /// Whether an interruption could bring it about, by ending programs before their time.
    pub fn needs_whole_run(&self) -> bool {
        [FAULT_NEVER_FIRED, Rule::Leak.name(), Rule::IdleFabric.name()].contains(&&*self.rule)
    }

    pub fn is_allowed(&self, allowed: &[Allow]) -> bool {
        allowed.iter().any(|Allow(rule)| *rule == ALL || *rule == self.rule)
    }

    pub fn fails(&self, strict: bool) -> bool {
        strict || self.severity == Severity::Error
    }
}

impl From<verbsim_sim::Finding> for Finding {
    fn from(mut found: verbsim_sim::Finding) -> Self {
        // A line of a built-in transport is no help, and its path depends on the build.
        found.location = None;
        let is_error = found.severity() == verbsim_sim::Severity::Error;
        Self {
            rule: found.rule.name().into(),
            severity: if is_error { Severity::Error } else { Severity::Warning },
            at_ns: found.at.as_nanos(),
            message: found.message(),
            count: found.count,
            call: Some(found.call.into()),
            on_hardware: Some(found.rule.on_hardware().into()),
            fix: Some(found.rule.fix().into()),
            host: Some(found.host),
            program: found.program,
        }
    }
}

impl Report {
    /// Adds what the checker found. The simulation has left out what is allowed.
    pub(crate) fn add_diagnosis(&mut self, sim: &Sim) {
        let findings = self.findings.get_or_insert_default();
        findings.splice(..0, sim.findings().into_iter().map(Finding::from));
        let causes = sim.causes().into_iter().map(|cause| Cause {
            host: cause.host,
            at_ns: cause.at.as_nanos(),
            status: cause.status.map(WcStatus::to_raw),
            message: cause.message,
            count: cause.count,
        });
        self.causes = Some(causes.collect());
    }

    /// The causes for a summary: failures, then drops, then flushes, as far as there is room.
    pub(crate) fn cause_rows(&self) -> Vec<String> {
        let mut causes: Vec<_> = self.causes.iter().flatten().collect();
        let flushed = Some(WcStatus::Flushed.to_raw());
        causes.sort_by_key(|cause| (cause.status == flushed, cause.status.is_none()));
        let row = |Cause { at_ns, message, count, .. }: &Cause| {
            format!("at {}, {message}{}", Instant::from_nanos(*at_ns), times(*count))
        };
        let more = causes.len().saturating_sub(MOST_SHOWN);
        let rest = (more > 0).then(|| format!("and {more} more, which --json lists"));
        causes.into_iter().take(MOST_SHOWN).map(row).chain(rest).collect()
    }
}

fn times(count: u64) -> String {
    if count > 1 { format!(" ({count} times)") } else { String::new() }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = if self.severity == Severity::Error { "error" } else { "warning" };
        write!(f, "{severity} {}: {}{}", self.rule, self.message, times(self.count))?;
        self.on_hardware.iter().try_for_each(|text| write!(f, "\non hardware: {text}"))?;
        self.fix.iter().try_for_each(|text| write!(f, "\nfix: {text}"))
    }
}

/// A rule whose findings to leave out of a report, or `all`. It parses from that name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Allow(&'static str);

impl Allow {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        Rule::ALL.iter().map(|rule| rule.name()).chain([FAULT_NEVER_FIRED, ALL]).map(Self)
    }

    /// The checker's rules that it covers.
    pub(crate) fn rules(self) -> Vec<Rule> {
        Rule::ALL.iter().copied().filter(|rule| self.0 == ALL || self.0 == rule.name()).collect()
    }
}

impl FromStr for Allow {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = || Self::all().map(|Self(rule)| rule);
        let found = known().find(|rule| rule.eq_ignore_ascii_case(name.trim()));
        found.map(Self).ok_or_else(|| unknown("rule", name, known()))
    }
}

impl fmt::Display for Allow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0)
    }
}
