//! The findings and causes so far, each with its repeats counted.

use std::collections::BTreeMap;
use std::panic::Location;

use verbsim_abi::digest::Digest;
use verbsim_verbs::WcStatus;

use super::view::{Actor, Blame, Origin, View, stack_at};
use crate::id::{HostId, ProcessId, Site};
use crate::outbox::Why;
use crate::{Cause, Diagnosis, Finding, PacketKind, Rule};

/// The most causes of one class, so that drops and flushes never crowd out a failure.
const MOST_CAUSES: usize = 16;

/// A few words that tell one way of breaking a rule, or of failing, from the others. They serve only
/// to group repeats.
pub(super) type Way = &'static str;

/// What the checker looks for.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Checks {
    pub off: bool,
    pub strict: bool,
    /// A bit for each rule.
    allowed: u64,
}

impl Checks {
    pub fn allow(&mut self, rule: Rule) {
        self.allowed |= 1 << rule as u32;
    }

    #[inline]
    pub fn wants(&self, rule: Rule) -> bool {
        !self.off && self.allowed & 1 << rule as u32 == 0
    }
}

#[derive(Default)]
pub(super) struct Log {
    checks: Checks,
    /// How many of the findings the world has been given.
    given: usize,
    findings: Vec<(Way, Finding)>,
    finding_places: BTreeMap<Repeat, usize>,
    /// The refusals that each process may yet turn out to have handled.
    suspicions: BTreeMap<ProcessId, Vec<(Repeat, Finding)>>,
    causes: Vec<Cause>,
    cause_places: BTreeMap<(HostId, Topic), usize>,
    /// For each class of cause: how many are listed, and the place of the one that counts the rest.
    classes: [(usize, Option<usize>); 6],
}

/// What the repeats of a finding have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Repeat {
    rule: Rule,
    host: HostId,
    /// A digest of an unmodified program's name.
    program: Option<u64>,
    call: &'static str,
    site: Option<&'static Location<'static>>,
    /// It is not empty. `memcmp` takes long over that, since an empty text points at no page.
    way: Option<Way>,
}

/// What the repeats of a cause on one host have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Topic {
    Completion(WcStatus, Way),
    Drop {
        to: Option<HostId>,
        why: Why,
    },
    IpDrop {
        kind: PacketKind,
        to: HostId,
        why: Why,
    },
    Connection {
        to: HostId,
        way: Way,
    },
    /// A deadlock of this priority, or else a pause storm.
    Jam(Option<u8>),
}

impl Topic {
    fn class(self) -> (usize, &'static str) {
        match self {
            Self::Completion(WcStatus::Flushed, _) => (0, "requests were flushed"),
            Self::Completion(..) => (1, "requests failed"),
            Self::Drop { .. } => (2, "packets were dropped"),
            Self::IpDrop { .. } => (3, "IP packets were dropped"),
            Self::Connection { .. } => (4, "connections failed"),
            Self::Jam(_) => (5, "links were paused for good"),
        }
    }
}

impl Log {
    pub fn new(checks: Checks) -> Self {
        Self { checks, ..Self::default() }
    }

    #[inline]
    pub fn checks(&self) -> &Checks {
        &self.checks
    }

    #[inline]
    pub fn take_new(&mut self) -> impl Iterator<Item = &Finding> {
        let given = std::mem::replace(&mut self.given, self.findings.len());
        self.findings[given..].iter().map(|(_, finding)| finding)
    }

    /// The process has got on with its work, so it has handled its refusals.
    #[inline]
    pub fn acquit(&mut self, process: impl FnOnce() -> Option<ProcessId>) {
        if !self.suspicions.is_empty() {
            process().and_then(|process| self.suspicions.remove(&process));
        }
    }

    /// The refusals of the processes that `failed` picks were not handled, and become findings.
    pub fn convict(&mut self, failed: impl Fn(ProcessId) -> bool) {
        let all = std::mem::take(&mut self.suspicions).into_iter();
        let (guilty, rest): (BTreeMap<_, _>, _) = all.partition(|(process, _)| failed(*process));
        self.suspicions = rest;
        for (repeat, finding) in guilty.into_values().flatten() {
            self.enter(repeat, finding.count, || finding);
        }
    }

    /// Takes back some occurrences of the finding at this place.
    pub fn withdraw(&mut self, place: usize, times: u64) {
        self.findings[place].1.count -= times;
    }

    fn enter(&mut self, repeat: Repeat, times: u64, finding: impl FnOnce() -> Finding) -> usize {
        let (way, end) = (repeat.way.unwrap_or_default(), self.findings.len());
        let place = *self.finding_places.entry(repeat).or_insert(end);
        match self.findings.get_mut(place) {
            None => self.findings.push((way, finding())),
            Some((_, withdrawn)) if withdrawn.count == 0 => *withdrawn = finding(),
            Some((_, found)) => found.count += times,
        }
        place
    }

    pub fn diagnosis(&self) -> Diagnosis {
        // A disagreement that has done harm is no longer a warning.
        let harmful = self.findings.iter().filter(|(_, found)| found.rule == Rule::MismatchedEnds);
        let harmful: Vec<_> = harmful.map(|(way, _)| *way).collect();
        let current = self
            .findings
            .iter()
            .filter(|(_, it)| it.count > 0)
            .filter(|(way, it)| it.rule != Rule::EndsDisagree || !harmful.contains(way));
        let findings = current.map(|(_, found)| found.clone()).collect();
        Diagnosis { findings, causes: self.causes.clone() }
    }
}

/// Where a rule reports to, with the view that it goes by.
pub(super) struct Findings<'a> {
    log: &'a mut Log,
    pub view: View<'a>,
}

impl<'a> Findings<'a> {
    pub fn new(log: &'a mut Log, view: View<'a>) -> Self {
        Self { log, view }
    }

    /// What a finding's repeats would have in common, unless it is not wanted.
    fn repeat(&self, rule: Rule, origin: Origin, way: Way) -> Option<Repeat> {
        let process = self.view.hosts.process(origin.process);
        let program = process.program.as_ref().map(|name| Digest::of(name.as_bytes()));
        let site = origin.site.filter(|_| program.is_none()).map(|site| site.line);
        let repeat = Repeat {
            rule,
            host: process.host,
            program,
            call: origin.call,
            site,
            way: Some(way).filter(|it| !it.is_empty()),
        };
        (self.log.checks.wants(rule) && self.view.actor != Actor::Forgery).then_some(repeat)
    }

    /// Reports a broken rule. `detail` is asked only if it is no repeat.
    #[cold]
    pub fn report(
        &mut self,
        rule: Rule,
        blame: impl Into<Blame>,
        way: Way,
        detail: impl FnOnce() -> String,
    ) {
        self.report_for_now(rule, blame, way, detail);
    }

    /// The same, giving the place by which to [withdraw](Log::withdraw) it.
    pub fn report_for_now(
        &mut self,
        rule: Rule,
        blame: impl Into<Blame>,
        way: Way,
        detail: impl FnOnce() -> String,
    ) -> Option<usize> {
        let blame = blame.into();
        let (repeat, view) = (self.repeat(rule, blame.origin, way)?, self.view);
        Some(self.log.enter(repeat, 1, || view.finding(rule, blame, detail())))
    }

    /// Notes a call that every driver refuses. A program may try one on purpose, so it becomes a
    /// finding only if the process fails or the run hangs before the process has got any further.
    #[cold]
    pub fn suspect(
        &mut self,
        rule: Rule,
        blame: impl Into<Blame>,
        way: Way,
        detail: impl FnOnce() -> String,
    ) {
        let blame = blame.into();
        let Some(repeat) = self.repeat(rule, blame.origin, way) else { return };
        let held = self.log.suspicions.entry(blame.origin.process).or_default();
        match held.iter_mut().find(|(other, _)| *other == repeat) {
            Some((_, finding)) => finding.count += 1,
            None => held.push((repeat, self.view.finding(rule, blame, detail()))),
        }
    }

    /// See [`Log::acquit`].
    pub fn acquit(&mut self, process: ProcessId) {
        self.log.acquit(|| Some(process));
    }

    /// Records why something failed on a host. `message` is asked only if it is no repeat.
    pub fn cause(&mut self, host: HostId, topic: Topic, message: impl FnOnce() -> String) {
        self.cause_of(self.view.env.site, host, topic, message);
    }

    /// The same, where it comes of an earlier call than the one in hand.
    pub fn cause_of(
        &mut self,
        site: Site,
        host: HostId,
        topic: Topic,
        message: impl FnOnce() -> String,
    ) {
        let (log, (class, what)) = (&mut *self.log, topic.class());
        let (listed, rest) = log.classes[class];
        if let Some(place) = log.cause_places.get(&(host, topic)).copied().or(rest) {
            return log.causes[place].count += 1;
        }
        let message = if listed < MOST_CAUSES {
            log.classes[class].0 += 1;
            log.cause_places.insert((host, topic), log.causes.len());
            message()
        } else {
            log.classes[class].1 = Some(log.causes.len());
            format!("other {what}, on this and other hosts")
        };
        let status = if let Topic::Completion(status, _) = topic { Some(status) } else { None };
        let (host, at) = (self.view.env.topology[host].name.to_string(), self.view.now());
        let stack = stack_at(site.filter(|_| listed < MOST_CAUSES));
        log.causes.push(Cause { host, at, status, message, stack, count: 1 });
    }
}
