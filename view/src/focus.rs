//! Where to look: the lane that tells most about a failure.

use std::cmp::Reverse;

use verbsim_verbs::Instant;

use crate::Failure;
use crate::recording::{Lane, Recording, Subject};

fn names_a_qp(failure: &Failure, lane: &Lane) -> bool {
    let Subject::Pair { sides, .. } = &lane.subject else { return false };
    sides.iter().filter_map(|side| side.qpn).any(|qpn| {
        let qpn = qpn.to_string();
        failure.sentence.split(|c: char| !c.is_alphanumeric()).any(|word| word == qpn)
    })
}

impl Recording {
    /// The numbers of the hosts that a failure is about.
    pub(crate) fn blamed(&self, failure: Option<&Failure>) -> Vec<u16> {
        failure.iter().flat_map(|it| &it.hosts).map(|host| self.setup.number(host)).collect()
    }

    /// The lane to open at. There is none if nothing happened where the run failed.
    pub(crate) fn lane_for(&self, failure: Option<&Failure>) -> Option<usize> {
        let until = failure.and_then(|it| it.at);
        let by_then = |at: &Instant| until.is_none_or(|until| *at <= until);
        let hosts = self.blamed(failure);
        let shared = |lane: &Lane| hosts.iter().filter(|host| lane.hosts.contains(host)).count();
        let any_will_do = hosts.is_empty() || failure.is_some_and(|it| it.reaches_any_host);
        let is_candidate = |lane: &Lane| {
            let is_timing = matches!(lane.subject, Subject::Timing(_));
            (!is_timing || lane.has_preemptions) && (any_will_do || shared(lane) > 0)
        };
        let rank = |lane: &Lane| {
            let is_finding = failure.is_some_and(Failure::is_finding);
            let error = lane.first_failure.filter(|at| by_then(at) && !is_finding);
            let latest = until.map(|_| lane.entries().map(|entry| entry.at).rfind(by_then));
            let is_named = failure.is_some_and(|it| names_a_qp(it, lane));
            let (error, trouble) = (error.map(Reverse), lane.first_trouble.map(Reverse));
            // A finding may come before the first packet.
            let has_begun = by_then(&lane.span.start);
            (has_begun, lane.is_traffic(), shared(lane), is_named, error, latest, trouble)
        };
        // Of equals, the last wins.
        let lanes = self.lanes.list.iter().enumerate().rev();
        lanes.filter(|(_, it)| is_candidate(it)).max_by_key(|(_, it)| rank(it)).map(|(at, _)| at)
    }
}
