//! Joining the reports of hosts that each ran in a process of their own.

use std::collections::BTreeMap;
use std::path::Path;

use crate::input::suggest::quote;
use crate::input::{InputError, Stored};
use crate::report::Part;
use crate::{Outcome, Report, VERSION};

/// One host's report, and the file that it came from.
struct HostReport {
    file: Stored,
    part: Part,
    report: Report,
}

impl Report {
    /// Joins the JSON reports of every host of one [`run_as`](crate::Scenario::run_as), and checks
    /// the expectations that no host could check alone.
    pub fn merge(paths: &[impl AsRef<Path>]) -> Result<Self, InputError> {
        let pieces = paths.iter().map(|path| HostReport::new(Stored::read(path.as_ref())?));
        join(&pieces.collect::<Result<Vec<_>, _>>()?)
    }

    fn absorb(&mut self, other: &Self) {
        self.interrupted |= other.interrupted;
        for (sum, workload) in self.workloads.values_mut().zip(other.workloads.values()) {
            for (counter, count) in &workload.counts {
                let total = sum.counts.entry(*counter).or_default();
                *total = total.saturating_add(*count);
            }
            // Hosts tell each other of the first failure, so they differ only if two failed at once.
            if sum.outcome == Outcome::Ok {
                sum.outcome = workload.outcome;
                sum.cause.clone_from(&workload.cause);
            }
        }
    }
}

fn join(pieces: &[HostReport]) -> Result<Report, InputError> {
    let first = pieces.first().ok_or_else(|| InputError::new("merge", "no report was given"))?;
    let mut by_host = BTreeMap::new();
    for piece in pieces {
        piece.check_belongs_with(first)?;
        if let Some(earlier) = by_host.insert(&piece.part.host, piece) {
            let (host, earlier) = (quote(&piece.part.host), &earlier.file.origin);
            return Err(piece
                .file
                .error(format!("host {host} is repeated; {earlier} is its part too")));
        }
    }
    let missing = first.part.hosts.iter().filter(|host| !by_host.contains_key(host));
    let missing = missing.map(|host| quote(host)).collect::<Vec<_>>().join(", ");
    if !missing.is_empty() {
        return Err(first.file.error(format!("its run is missing the part of {missing}")));
    }
    // In the order of their hosts, so that the order of the files does not matter.
    let mut reports = by_host.into_values().map(|piece| &piece.report);
    let mut whole = reports.next().unwrap_or(&first.report).clone();
    reports.for_each(|report| whole.absorb(report));
    whole.failures.clear();
    whole.grounds.clear();
    whole.not_checked.clear();
    Ok(first.part.criteria.judge(whole))
}

impl HostReport {
    fn new(file: Stored) -> Result<Self, InputError> {
        let mut report: Report = file.parse("a report of run --json")?;
        match report.part.take() {
            _ if report.version != VERSION => {
                Err(file.error(format!("this verbsim reads only reports of version {VERSION}")))
            }
            Some(part) if part.hosts.contains(&part.host) => Ok(Self { file, part, report }),
            _ => Err(file.error("this is not one host's part; only run --as writes those")),
        }
    }

    fn check_belongs_with(&self, other: &Self) -> Result<(), InputError> {
        let (ours, theirs) = (&self.part, &other.part);
        let difference = if ours.scenario != theirs.scenario
            || ours.hosts != theirs.hosts
            || !self.report.workloads.keys().eq(other.report.workloads.keys())
        {
            "another scenario or seed"
        } else if ours.run != theirs.run {
            "another run of the scenario"
        } else {
            return Ok(());
        };
        Err(self
            .file
            .error(format!("it does not match {}: it is from {difference}", other.file.origin)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::report::Criteria;
    use crate::{Counter, Scenario};

    const SCENARIO: &str = r#"{
        "hosts": ["a", "b"],
        "workloads": [{ "id": "feed", "type": "multicast", "messages": 10 }],
        "expect": { "workloads.feed.delivered": { "min": 38 }, "fabric.dropped": 0 }
    }"#;

    /// A host's report as `run_as` makes it, after a trip through JSON.
    fn piece(host: &str, delivered: u64) -> HostReport {
        let scenario = Scenario::parse("test", SCENARIO.as_bytes()).unwrap();
        let mut report = Report::real(&scenario, Report::blank(&scenario).workloads);
        report.workloads[0].counts.extend([(Counter::Sent, 10), (Counter::Delivered, delivered)]);
        let (hosts, criteria) = (vec!["a".into(), "b".into()], Criteria::of(&scenario));
        let (scenario, run) = ("scenario".into(), "run".into());
        report.part =
            Some(Part { host: host.into(), hosts, scenario, run, criteria: criteria.clone() });
        let json = criteria.judge(report).to_json();
        assert_eq!(json["not_checked"], json!(["workloads.feed.delivered", "fabric.dropped"]));
        HostReport::new(Stored::new(format!("{host}.json"), json.to_string().as_bytes()).unwrap())
            .unwrap()
    }

    #[test]
    fn counts_add_up_and_expectations_on_them_are_checked() {
        let whole = join(&[piece("b", 19), piece("a", 20)]).unwrap().to_json();
        assert_eq!(whole, join(&[piece("a", 20), piece("b", 19)]).unwrap().to_json());
        let feed = &whole["workloads"]["feed"];
        assert_eq!([&feed["sent"], &feed["delivered"], &feed["lost"]], [20, 39, 1]);
        assert_eq!(whole["not_checked"], json!(["fabric.dropped"]));
        assert_eq!((&whole["passed"], whole.get("part")), (&json!(true), None));
        let short = join(&[piece("a", 20), piece("b", 17)]).unwrap();
        assert_eq!(short.failures, ["workloads.feed.delivered is 37; expected at least 38"]);
    }

    #[test]
    fn one_hosts_failure_or_corruption_fails_the_whole() {
        let mut failed = piece("b", 20);
        failed.report.workloads[0].outcome = Outcome::DeviceError;
        failed.report.workloads[0].counts.insert(Counter::Corrupted, 1);
        let whole = join(&[piece("a", 20), failed]).unwrap();
        assert!(!whole.passed());
        let corrupted = "workload feed delivered messages that were corrupted or never sent: 1";
        assert_eq!(whole.failures, ["workload feed ended device_error, not ok", corrupted]);
    }

    #[test]
    fn one_interrupted_part_interrupts_the_whole() {
        let mut stopped = piece("b", 3);
        stopped.report.interrupted = true;
        let whole = join(&[piece("a", 20), stopped]).unwrap();
        assert_eq!(
            (whole.passed(), whole.failures),
            (false, vec!["the run was interrupted".into()])
        );
    }

    #[test]
    fn missing_repeated_and_mismatched_parts_are_refused() {
        let other = |change: fn(&mut Part)| {
            let mut other = piece("b", 20);
            change(&mut other.part);
            vec![piece("a", 20), other]
        };
        let mistakes = [
            (vec![piece("a", 20)], "a.json: its run is missing the part of \"b\""),
            (vec![piece("a", 20), piece("b", 20), piece("a", 20)], "host \"a\" is repeated"),
            (other(|part| part.scenario.push('2')), "from another scenario or seed"),
            (other(|part| part.run.push('2')), "from another run"),
        ];
        for (pieces, complaint) in mistakes {
            let error = join(&pieces).unwrap_err().to_string();
            assert!(error.contains(complaint), "{error}");
        }
    }
}
