//! Deciding whether a run passed.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use verbsim_sim::Rule;

use super::{Report, WorkloadReport};
use crate::scenario::{Expectation, NEVER_FIRED};
use crate::{Counter, Outcome, Scenario};

/// All that a report is judged by. One host's report carries it, so merging needs no scenario.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Criteria {
    workloads: IndexMap<String, Promise>,
    expect: Vec<Expectation>,
    strict: bool,
}

/// What one workload must do.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Promise {
    outcomes: Vec<Outcome>,
    /// For an unreliable workload, how many receivers each message is for.
    best_effort_to: Option<u64>,
}

/// Why a failure is one, for code that must tell whether two runs failed alike.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Ground {
    Outcome { workload: String },
    Safety { workload: String, counter: Counter },
    Expectation { path: String },
    Finding { index: usize },
    Other,
}

impl Criteria {
    pub fn of(scenario: &Scenario) -> Self {
        let workloads = scenario.workloads.iter().map(|workload| {
            let best_effort_to = (!workload.is_reliable()).then_some(workload.hosts.len() as u64);
            (workload.id.clone(), Promise { outcomes: workload.outcomes.clone(), best_effort_to })
        });
        Self {
            workloads: workloads.collect(),
            expect: scenario.expect.clone(),
            strict: scenario.strict,
        }
    }

    /// Adds to the report's failures, and gives its verdict.
    pub fn judge(&self, mut report: Report) -> Report {
        // On real devices, it may be another host's process that was stopped.
        report.interrupted |=
            report.workloads.values().any(|it| it.outcome == Outcome::Interrupted);
        let is_whole = report.part.is_none() && !report.interrupted;
        if let Some(findings) = report.findings.as_mut().filter(|_| report.interrupted) {
            // An interruption can bring these about, by ending programs before their time.
            let need_whole_run = [NEVER_FIRED, Rule::Leak.name(), Rule::IdleFabric.name()];
            findings.retain(|found| !need_whole_run.contains(&&*found.rule));
        }
        for (id, promise) in &self.workloads {
            let Some(workload) = report.workloads.get_mut(id) else {
                report.fail(Ground::Other, format!("workload {id} is not in the report"));
                continue;
            };
            promise.count_losses(workload, is_whole);
            for (ground, sentence) in promise.breaches(id, workload) {
                report.fail(ground, sentence);
            }
        }
        let json = report.to_json();
        for Expectation { path, wanted } in &self.expect {
            let found = path.iter().fold(&json, |value, key| &value[key]);
            // Elsewhere null stands for a figure that this run could not know.
            let may_be_null = matches!(path.last().map(|key| &**key), Some("status" | "signal"));
            let path = path.join(".");
            let is_unknown = (found.is_null() && !may_be_null) || (!is_whole && found.is_number());
            if is_unknown || report.interrupted {
                report.not_checked.push(path);
            } else if !wanted.admits(found) {
                let sentence = format!("{path} is {found}; expected {wanted}");
                report.fail(Ground::Expectation { path }, sentence);
            }
        }
        let findings = report.findings.iter().flatten().enumerate();
        let failing = findings.filter(|(_, found)| self.strict || found.is_error());
        let failing: Vec<_> = failing.map(|(index, found)| (index, found.to_string())).collect();
        for (index, sentence) in failing {
            report.fail(Ground::Finding { index }, sentence);
        }
        if report.interrupted {
            report.replayable = false;
            report.not_replayable_because = Some("it was interrupted".into());
            report.fail(Ground::Other, "the run was interrupted".into());
        }
        report.passed = report.failures.is_empty();
        report
    }
}

impl Promise {
    /// Losses follow from all hosts' counts together, so one host's report has none.
    fn count_losses(&self, workload: &mut WorkloadReport, is_whole: bool) {
        workload.counts.remove(&Counter::Lost);
        if let Some(receivers) = self.best_effort_to.filter(|_| is_whole) {
            let copies = workload.count(Counter::Sent).saturating_mul(receivers);
            let lost = copies.saturating_sub(workload.count(Counter::Delivered));
            workload.counts.insert(Counter::Lost, lost);
        }
    }

    fn breaches(&self, id: &str, workload: &WorkloadReport) -> Vec<(Ground, String)> {
        let mut breaches = Vec::new();
        if !self.outcomes.contains(&workload.outcome) && workload.outcome != Outcome::Interrupted {
            let expected: Vec<_> = self.outcomes.iter().map(Outcome::to_string).collect();
            let (outcome, expected) = (workload.outcome, expected.join(" or "));
            let cause = workload.cause.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
            let sentence = format!("workload {id} ended {outcome}, not {expected}{cause}");
            breaches.push((Ground::Outcome { workload: id.into() }, sentence));
        }
        // These hold whatever the outcome.
        let reliable = self.best_effort_to.is_none();
        let safety = [
            (Counter::Corrupted, "that were corrupted or never sent", true),
            (Counter::Duplicates, "more than once", reliable),
            (Counter::OutOfOrder, "out of order", reliable),
        ];
        for (counter, how, promised) in safety {
            let count = workload.count(counter);
            if promised && count > 0 {
                let sentence = format!("workload {id} delivered messages {how}: {count}");
                breaches.push((Ground::Safety { workload: id.into(), counter }, sentence));
            }
        }
        breaches
    }
}
