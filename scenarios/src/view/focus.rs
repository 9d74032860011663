//! Where to look: the moment at which a run failed, and the lane that tells most about it.

use std::cmp::Reverse;

use verbsim_verbs::Instant;

use super::recording::{Lane, Recorder, Subject};
use crate::report::Ground;
use crate::{Report, Scenario};

/// One of a report's failures.
pub(super) struct Moment {
    /// An expectation fails at no time in particular.
    pub at: Option<Instant>,
    /// The hosts that it is about. With none, it may be about any.
    pub hosts: Vec<u16>,
    pub is_finding: bool,
    /// A program may start others anywhere.
    reaches_any_host: bool,
    pub headline: String,
    sentence: String,
}

impl Moment {
    /// The earliest failure, if the run failed.
    pub fn first(scenario: &Scenario, report: &Report) -> Option<Self> {
        let failures = report.grounds.iter().zip(&report.failures);
        let moments = failures.map(|(ground, text)| Self::of(ground, text, scenario, report));
        moments.min_by_key(|moment| moment.at.unwrap_or(Instant::MAX))
    }

    fn of(ground: &Ground, sentence: &str, scenario: &Scenario, report: &Report) -> Self {
        let mut moment = Self {
            at: None,
            hosts: Vec::new(),
            is_finding: false,
            reaches_any_host: false,
            headline: "the run fails".into(),
            sentence: sentence.into(),
        };
        let id = match ground {
            Ground::Outcome { workload } => {
                let ended = report.workloads.get(workload);
                let at = ended.and_then(|it| it.finished_ns).map(Instant::from_nanos);
                moment.at = Some(at.unwrap_or(report.ended_at()));
                if let Some(ended) = ended {
                    moment.headline = format!("workload {workload} ends: {}", ended.outcome);
                }
                Some(&**workload)
            }
            Ground::Safety { workload, .. } => Some(&**workload),
            Ground::Expectation { path } => {
                path.strip_prefix("workloads.").and_then(|rest| rest.split('.').next())
            }
            Ground::Finding { index } => {
                let finding = &report.findings()[*index];
                let is_there =
                    |host: &crate::scenario::Host| finding.host.as_ref() == Some(&host.name);
                moment.hosts.extend(scenario.hosts.iter().position(is_there).map(number));
                moment.at = finding.host.as_ref().map(|_| Instant::from_nanos(finding.at_ns));
                moment.is_finding = true;
                None
            }
            Ground::Other => {
                moment.at = Some(report.ended_at());
                None
            }
        };
        if let Some(workload) = scenario.workloads.iter().find(|it| Some(&*it.id) == id) {
            moment.hosts = workload.hosts.iter().copied().map(number).collect();
            moment.reaches_any_host = workload.exec().is_some();
        }
        moment
    }

    fn names_a_qp_of(&self, lane: &Lane) -> bool {
        let Subject::Pair { sides, .. } = &lane.subject else { return false };
        sides.iter().filter_map(|side| side.qpn).any(|qpn| {
            let qpn = qpn.to_string();
            self.sentence.split(|c: char| !c.is_alphanumeric()).any(|word| word == qpn)
        })
    }
}

fn number(index: usize) -> u16 {
    index as u16 + 1
}

impl Recorder {
    /// The lane to open at. There is none if nothing happened where the run failed.
    pub fn lane_for(&self, moment: Option<&Moment>) -> Option<usize> {
        let until = moment.and_then(|it| it.at);
        let by_then = |at: &Instant| until.is_none_or(|until| *at <= until);
        let hosts = moment.map_or(&[][..], |it| &it.hosts);
        let shared = |lane: &Lane| hosts.iter().filter(|host| lane.hosts.contains(host)).count();
        let any_will_do = hosts.is_empty() || moment.is_some_and(|it| it.reaches_any_host);
        let is_candidate = |lane: &Lane| {
            let is_timing = matches!(lane.subject, Subject::Timing(_));
            (!is_timing || lane.has_preemptions) && (any_will_do || shared(lane) > 0)
        };
        let rank = |lane: &Lane| {
            let is_finding = moment.is_some_and(|it| it.is_finding);
            let failure = lane.first_failure.filter(|at| by_then(at) && !is_finding);
            let latest = until.map(|_| lane.entries().map(|entry| entry.at).rfind(by_then));
            let is_named = moment.is_some_and(|it| it.names_a_qp_of(lane));
            let (failure, trouble) = (failure.map(Reverse), lane.first_trouble.map(Reverse));
            // A finding may come before the first packet.
            let has_begun = by_then(&lane.span.start);
            (has_begun, lane.is_traffic(), shared(lane), is_named, failure, latest, trouble)
        };
        // Of equals, the last wins.
        let lanes = self.lanes.list.iter().enumerate().rev();
        lanes.filter(|(_, it)| is_candidate(it)).max_by_key(|(_, it)| rank(it)).map(|(at, _)| at)
    }
}
