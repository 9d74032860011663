//! The findings and causes so far, each with its repeats counted.

use std::collections::BTreeMap;

use verbsim_verbs::WcStatus;

use super::drops::Why;
use super::{Cause, Diagnosis, Finding, Origin, Rule, Severity, Site};
use crate::host::HostId;
use crate::world::Core;
use crate::{Event, PacketKind};

/// The most causes of one class, so that drops and flushes never crowd out a failure.
const MOST_CAUSES: usize = 16;

/// A few words that tell one way of breaking a rule, or of failing, from the others.
pub(super) type Way = &'static str;

#[derive(Default)]
pub(super) struct Log {
    findings: Vec<(Way, Finding)>,
    finding_places: BTreeMap<Repeat, usize>,
    causes: Vec<Cause>,
    cause_places: BTreeMap<(HostId, Topic), usize>,
    /// For each class of cause: how many are listed, and the place of the one that counts the rest.
    classes: [(usize, Option<usize>); 5],
}

/// What the repeats of a finding have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Repeat {
    rule: Rule,
    host: HostId,
    /// A digest of an unmodified program's name.
    program: Option<u64>,
    call: &'static str,
    site: Site,
    way: Way,
}

/// What the repeats of a cause on one host have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Topic {
    Completion(WcStatus, Way),
    Drop { to: Option<HostId>, why: Why },
    IpDrop { kind: PacketKind, to: HostId, why: Why },
    Connection { to: HostId, way: Way },
}

impl Topic {
    fn class(self) -> (usize, &'static str) {
        match self {
            Self::Completion(WcStatus::Flushed, _) => (0, "requests were flushed"),
            Self::Completion(..) => (1, "requests failed"),
            Self::Drop { .. } => (2, "packets were dropped"),
            Self::IpDrop { .. } => (3, "IP packets were dropped"),
            Self::Connection { .. } => (4, "TCP connections failed"),
        }
    }
}

impl Core {
    /// The finding, whether or not it is a repeat.
    pub(super) fn finding(&self, rule: Rule, origin: Origin, detail: String) -> Finding {
        let process = &self.processes[origin.process];
        Finding {
            rule,
            host: self.hosts[process.host].name.clone(),
            program: process.program.clone(),
            call: origin.call,
            location: origin.site.filter(|_| process.program.is_none()),
            at: self.clock.now(),
            detail,
            count: 1,
        }
    }

    #[cold]
    pub(super) fn report(
        &mut self,
        rule: Rule,
        origin: Origin,
        way: Way,
        detail: impl FnOnce(&Self) -> String,
    ) {
        if !self.checker.checks.wants(rule) || self.checker.sees_forgery {
            return;
        }
        let process = &self.processes[origin.process];
        let program =
            process.program.as_ref().map(|name| verbsim_abi::digest::add(0, name.as_bytes()));
        let site = origin.site.filter(|_| program.is_none());
        let repeat = Repeat { rule, host: process.host, program, call: origin.call, site, way };
        if let Some(&place) = self.checker.log.finding_places.get(&repeat) {
            return self.checker.log.findings[place].1.count += 1;
        }
        let finding = self.finding(rule, origin, detail(self));
        self.trace.emit(finding.at, || Event::Found(&finding));
        let log = &mut self.checker.log;
        log.finding_places.insert(repeat, log.findings.len());
        log.findings.push((way, finding));
    }

    pub(super) fn record_cause(
        &mut self,
        host: HostId,
        topic: Topic,
        message: impl FnOnce(&Self) -> String,
    ) {
        let (log, (class, what)) = (&self.checker.log, topic.class());
        let (listed, rest) = log.classes[class];
        if let Some(place) = log.cause_places.get(&(host, topic)).copied().or(rest) {
            return self.checker.log.causes[place].count += 1;
        }
        let fits = listed < MOST_CAUSES;
        let message =
            if fits { message(self) } else { format!("other {what}, on this and other hosts") };
        let (name, log) = (self.hosts[host].name.clone(), &mut self.checker.log);
        if fits {
            log.classes[class].0 += 1;
            log.cause_places.insert((host, topic), log.causes.len());
        } else {
            log.classes[class].1 = Some(log.causes.len());
        }
        let status = if let Topic::Completion(status, _) = topic { Some(status) } else { None };
        log.causes.push(Cause { host: name, at: self.clock.now(), status, message, count: 1 });
    }

    pub fn diagnosis(&self) -> Diagnosis {
        let log = &self.checker.log;
        // A disagreement that has done harm is no longer a warning.
        let harmful = log.findings.iter().filter(|(_, found)| found.rule == Rule::MismatchedEnds);
        let harmful: Vec<_> = harmful.map(|(way, _)| *way).collect();
        let current = log
            .findings
            .iter()
            .filter(|(way, found)| found.rule != Rule::EndsDisagree || !harmful.contains(way));
        let mut findings: Vec<_> = current.map(|(_, found)| found.clone()).collect();
        findings.extend(self.multicast_findings());
        findings.extend(self.idle_finding());
        findings.sort_by_key(|found| (found.severity() != Severity::Error, found.at));
        Diagnosis { findings, causes: log.causes.clone() }
    }

    /// Whether a finding fails the run.
    pub fn is_failed_by(&self, finding: &Finding) -> bool {
        self.checker.checks.strict || finding.severity() == Severity::Error
    }
}
