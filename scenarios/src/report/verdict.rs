//! A report as the views need it, with the place and time of its first failure.

use verbsim_verbs::Instant;
use verbsim_view::{Failure, Finding, Verdict};

use super::{Ground, Report};
use crate::Scenario;

impl Report {
    /// How its run of this scenario ended.
    pub fn verdict(&self, scenario: &Scenario) -> Verdict {
        let ended_at = Instant::from_nanos(self.simulated_ns.unwrap_or(0));
        let failures = self.grounds.iter().zip(&self.failures);
        let failures = failures.map(|(it, sentence)| self.locate(it, sentence, scenario, ended_at));
        let judged = |it: &Finding| (it.clone(), scenario.strict || it.is_error());
        Verdict {
            report: self.to_json(),
            summary: self.to_string(),
            output: self.workloads.iter().map(|(id, it)| (id.clone(), it.tail.clone())).collect(),
            ended_at,
            faults: self.fault_stats.clone(),
            links: self.link_stats.clone(),
            findings: self.findings().iter().map(judged).collect(),
            failure: failures.min_by_key(|failure| failure.at.unwrap_or(Instant::MAX)),
        }
    }

    fn locate(
        &self,
        ground: &Ground,
        sentence: &str,
        scenario: &Scenario,
        end: Instant,
    ) -> Failure {
        let mut headline = "the run fails".into();
        let (id, at) = match ground {
            Ground::Outcome { workload } => {
                let ended = &self.workloads[workload];
                headline = format!("workload {workload} ends: {}", ended.outcome);
                (Some(&**workload), Some(ended.finished_ns.map_or(end, Instant::from_nanos)))
            }
            Ground::Safety { workload, .. } => (Some(&**workload), None),
            Ground::Expectation { path } => {
                (path.strip_prefix("workloads.").and_then(|rest| rest.split('.').next()), None)
            }
            Ground::Finding { index } => return Failure::of_finding(&self.findings()[*index]),
            Ground::Other => (None, Some(end)),
        };
        let workload = scenario.workloads.iter().find(|it| Some(&*it.id) == id);
        let hosts = workload.iter().flat_map(|it| &it.hosts);
        Failure {
            at,
            hosts: hosts.map(|host| scenario.hosts[*host].name.clone()).collect(),
            reaches_any_host: workload.is_some_and(|it| it.exec().is_some()),
            headline: Some(headline),
            sentence: sentence.into(),
        }
    }
}
