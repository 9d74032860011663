//! Whether a run counts as a failure, and what it is a failure of.
//!
//! A run counts under one cause: an error finding if it has one; else a broken safety check, a
//! panic, the first workload to end wrongly, a warning, or an expectation. A clean failure that
//! lacks only its excuse comes last, so removing a fault does not change the cause.
//!
//! When one program exits with an error, the others are not blamed for waiting for it. A wait for a
//! lock or a spin on memory is still a hang. So is any wait on the host whose call failed, unless
//! the program that exited ran there too.

use verbsim_sim::Rule;
use verbsim_sim::search::minimise::gist;
use verbsim_verbs::Instant;
use verbsim_view::Finding;

use crate::report::{Exit, Ground};
use crate::scenario::NEVER_FIRED;
use crate::{Outcome, Report, Scenario};

/// How a cause's name ends if a figure is above what was expected.
pub(super) const TOO_HIGH: &str = "is too high";

const UNPROVOKED: &str = "a clean failure is excused only if a fault fired before it, and legal \
                          timing is no excuse, nor is chaos";

/// What a search holds a run to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Standard {
    /// All that `run` does.
    Scenario,
    /// The same, less the expectations that describe the run as it was before a decision was
    /// flipped: those on the fabric, the faults and times.
    Workloads,
    /// No expectation, and a workload may fail if it does so cleanly, after a mishap.
    Safety,
    /// The same, since no program can be asked to succeed when its calls do not. But it must free
    /// what it has, unless its host leaks even when nothing fails.
    FailedCall { call: String, host: String, leak_anyway: Vec<String> },
}

/// Why a run failed. Runs whose causes have the same name failed in the same way.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Cause {
    pub name: String,
    pub ground: Ground,
}

/// Which of a run's failures is taken for its cause: the one most likely to explain the others.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Error,
    Safety,
    Panic,
    Outcome {
        at: Option<u64>,
    },
    Warning,
    Expectation,
    /// A clean failure that no mishap came before. It is last so that a run's cause stays the same
    /// when shrinking takes the excuse of another workload away.
    Unprovoked {
        at: Option<u64>,
    },
}

/// A run, held to a standard.
pub(super) struct Judged {
    pub report: Report,
    /// `None` if it passed.
    pub cause: Option<Cause>,
    /// The failures that count, the cause first.
    pub sentences: Vec<String>,
    /// The workloads that failed as the standard lets them.
    pub excused: Vec<String>,
}

impl Standard {
    pub fn judge(&self, scenario: &Scenario, report: Report) -> Judged {
        let mut run = Judged { report, cause: None, sentences: Vec::new(), excused: vec![] };
        let (mut counted, mut unprovoked) = (Vec::new(), Vec::new());
        for (ground, sentence) in run.report.grounds.iter().zip(&run.report.failures) {
            match ground {
                _ if self.counts(scenario, ground, &run) => {
                    counted.push((ground.clone(), sentence.clone()))
                }
                Ground::Outcome { workload } if run.has_excuse(workload) => {
                    run.excused.push(workload.clone())
                }
                Ground::Outcome { .. } => {
                    unprovoked.push(ground.clone());
                    counted.push((ground.clone(), sentence.clone()))
                }
                _ => {}
            }
        }
        if let Self::FailedCall { leak_anyway, .. } = self {
            for (index, _) in run.leaks().filter(|(_, host)| !leak_anyway.contains(host)) {
                let ground = Ground::Finding { index };
                if counted.iter().all(|(other, _)| *other != ground) {
                    counted.push((ground, run.findings()[index].to_string()));
                }
            }
        }
        counted.sort_by_key(|(ground, _)| match run.rank(ground) {
            Rank::Outcome { at } if unprovoked.contains(ground) => Rank::Unprovoked { at },
            rank => rank,
        });
        run.cause = counted.first().map(|(ground, sentence)| {
            let name = run.name(scenario, ground, sentence);
            let name = match (self, ground) {
                _ if unprovoked.contains(ground) => name,
                // To another host, it matters little which call made its peer give up.
                (Self::FailedCall { host, .. }, Ground::Finding { index })
                    if run.findings()[*index].host.as_ref() != Some(host) =>
                {
                    format!("after a peer's call failed, {name}")
                }
                (Self::FailedCall { call, .. }, _) => format!("after {call} failed, {name}"),
                _ => name,
            };
            Cause { name, ground: ground.clone() }
        });
        run.sentences = counted.into_iter().map(|(_, sentence)| sentence).collect();
        run.sentences.extend((!unprovoked.is_empty()).then(|| UNPROVOKED.into()));
        run
    }

    /// Whether a workload of this run could have failed cleanly, and passed.
    pub fn excuses_clean_failures(&self, run: &Judged) -> bool {
        matches!(self, Self::Safety | Self::FailedCall { .. }) && run.report.first_mishap.is_some()
    }

    fn counts(&self, scenario: &Scenario, ground: &Ground, run: &Judged) -> bool {
        match (ground, self) {
            (Ground::Finding { index }, _) => match &*run.findings()[*index].rule {
                // Programs that may give up may do so before their first packet.
                rule if rule == Rule::IdleFabric.name() => !self.excuses_clean_failures(run),
                // A fault that fires in only some of a search's runs is as it should be.
                rule => rule != NEVER_FIRED,
            },
            (Ground::Safety { .. } | Ground::Other, _) | (_, Self::Scenario) => true,
            (Ground::Outcome { .. }, Self::Workloads) => true,
            (Ground::Outcome { workload }, _) => !self.ended_cleanly(scenario, workload, run),
            (Ground::Expectation { path }, Self::Workloads) => {
                path.starts_with("workloads.") && !path.ends_with("_ns")
            }
            (Ground::Expectation { .. }, _) => false,
        }
    }

    /// Whether a workload said that it failed, and did not hang, crash or deliver nonsense.
    fn ended_cleanly(&self, scenario: &Scenario, id: &str, run: &Judged) -> bool {
        match run.report.workloads.get(id).map(|it| it.outcome) {
            Some(Outcome::Timeout) => self.was_left_waiting(scenario, id, run),
            // With no signal, a fault crashed its host.
            Some(Outcome::Crashed) => run.exit(id).signal.is_none(),
            Some(Outcome::Failed) => run.gave_up(id),
            outcome => outcome.is_some(),
        }
    }

    /// A server cannot be blamed for waiting for a client that gave up before it connected. It can
    /// if it is stuck by itself, or if the call that failed was its own.
    fn was_left_waiting(&self, scenario: &Scenario, id: &str, run: &Judged) -> bool {
        let programs = || {
            let programs = scenario.workloads.iter().filter(|it| it.exec().is_some());
            programs.map(|it| (&*it.id, &*scenario.hosts[it.hosts[0]].name))
        };
        let Some((_, own)) = programs().find(|(other, _)| *other == id) else { return false };
        let failed_here = matches!(self, Self::FailedCall { host, .. } if host == own);
        !run.report.stuck_hosts.contains(own)
            && programs().any(|(other, host)| run.gave_up(other) && (host == own || !failed_here))
    }
}

impl Judged {
    pub fn findings(&self) -> &[Finding] {
        self.report.findings()
    }

    /// Each finding of a leak, with its host.
    pub fn leaks(&self) -> impl Iterator<Item = (usize, String)> {
        let leaks =
            self.findings().iter().enumerate().filter(|(_, it)| it.rule == Rule::Leak.name());
        leaks.map(|(index, finding)| (index, finding.host.clone().unwrap_or_default()))
    }

    fn exit(&self, id: &str) -> Exit {
        self.report.workloads[id].exit.unwrap_or_default()
    }

    /// Whether `run` needs `--strict` to fail for this cause.
    pub fn needs_strict(&self) -> bool {
        self.cause.as_ref().is_some_and(|cause| !self.report.grounds.contains(&cause.ground))
    }

    /// Whether a workload ended after a mishap, or else succeeded where it was to fail.
    fn has_excuse(&self, id: &str) -> bool {
        let workload = &self.report.workloads[id];
        let ended = workload.finished_ns.map_or(Instant::MAX, Instant::from_nanos);
        workload.outcome == Outcome::Ok || self.report.first_mishap.is_some_and(|at| at <= ended)
    }

    /// Whether a workload is a program that exited with a wrong status.
    fn gave_up(&self, id: &str) -> bool {
        self.report.workloads[id].outcome == Outcome::Failed && self.exit(id).status.is_some()
    }

    fn rank(&self, ground: &Ground) -> Rank {
        match ground {
            Ground::Finding { index } if self.findings()[*index].is_error() => Rank::Error,
            Ground::Finding { .. } => Rank::Warning,
            Ground::Safety { .. } => Rank::Safety,
            Ground::Other => Rank::Panic,
            Ground::Outcome { workload } => {
                Rank::Outcome { at: self.report.workloads[workload].finished_ns }
            }
            Ground::Expectation { .. } => Rank::Expectation,
        }
    }

    fn name(&self, scenario: &Scenario, ground: &Ground, sentence: &str) -> String {
        match ground {
            // Hosts mostly run the same code, so which of them met a bug does not tell bugs apart.
            Ground::Finding { index } => {
                let Finding { rule, call, .. } = &self.findings()[*index];
                format!("{rule} ({})", call.as_deref().unwrap_or_default())
            }
            Ground::Safety { .. } => sentence.rsplit_once(": ").map_or(sentence, |it| it.0).into(),
            Ground::Other => gist(sentence),
            Ground::Outcome { workload } => {
                format!("workload {workload} {}", self.end_of(workload))
            }
            Ground::Expectation { path } => {
                let expectation = scenario.expect.iter().find(|it| it.path.join(".") == *path);
                let json = self.report.to_json();
                let least = expectation.and_then(|it| {
                    let found = it.path.iter().fold(&json, |value, key| &value[key]);
                    Some((found.as_u64()?, it.wanted.least()?))
                });
                match least {
                    Some((found, least)) if found < least => format!("{path} is too low"),
                    Some(_) => format!("{path} {TOO_HIGH}"),
                    None => format!("{path} is not as expected"),
                }
            }
        }
    }

    fn end_of(&self, id: &str) -> String {
        let (workload, exit) = (&self.report.workloads[id], self.exit(id));
        let (end, why) = match (workload.outcome, exit.status, exit.signal) {
            (Outcome::Failed, Some(status), _) => {
                (format!("exited with status {status}"), &workload.last_error)
            }
            (Outcome::Crashed, _, Some(signal)) => {
                (format!("was killed by signal {signal}"), &workload.last_error)
            }
            // These two outcomes say too little by themselves.
            (outcome @ (Outcome::Failed | Outcome::CallFailed), ..) => {
                (format!("ended {outcome}"), &workload.cause)
            }
            (outcome, ..) => (format!("ended {outcome}"), &None),
        };
        why.as_ref().map_or(end.clone(), |why| format!("{end}: {}", gist(why)))
    }
}
