//! How a run ended, as far as the views need to know.

use std::collections::BTreeMap;

use serde_json::Value;
use verbsim_sim::{FaultStats, LinkStats};
use verbsim_verbs::Instant;

use crate::Finding;

/// How a run ended.
#[derive(Debug, Clone)]
pub struct Verdict {
    /// The JSON report, which a trace ends with and a page lays out.
    pub report: Value,
    /// The same as people read it.
    pub summary: String,
    /// The last lines that programs printed, by workload.
    pub output: BTreeMap<String, Vec<String>>,
    /// When.
    pub ended_at: Instant,
    /// What each fault did.
    pub faults: Vec<FaultStats>,
    /// Every link, if the fabric has switches.
    pub links: Vec<LinkStats>,
    /// The report's findings, each with whether it fails the run.
    pub findings: Vec<(Finding, bool)>,
    /// The earliest failure, unless it passed.
    pub failure: Option<Failure>,
}

/// Where and when a run failed.
#[derive(Debug, Clone, Default)]
pub struct Failure {
    /// An expectation fails at no time in particular.
    pub at: Option<Instant>,
    /// The names of the hosts that it is about. With none, it may be about any.
    pub hosts: Vec<String>,
    /// Whether it may be about others too, since a program may start more anywhere.
    pub reaches_any_host: bool,
    /// A few words for a diagram. A finding has none, since it has a row of its own.
    pub headline: Option<String>,
    /// All that is known of it.
    pub sentence: String,
}

impl Failure {
    /// The failure that a finding is.
    pub fn of_finding(finding: &Finding) -> Self {
        let at = finding.host.as_ref().map(|_| Instant::from_nanos(finding.at_ns));
        let (hosts, sentence) = (Vec::from_iter(finding.host.clone()), finding.to_string());
        Self { at, hosts, sentence, ..Self::default() }
    }

    pub(crate) fn is_finding(&self) -> bool {
        self.headline.is_none()
    }
}
