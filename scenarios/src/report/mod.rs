//! What a run did, and whether that was what the scenario asked for.

mod criteria;
mod summary;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use criteria::{Criteria, Ground};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
pub(crate) use summary::{Rows, write_rows};
use verbsim_exec::Summary;
use verbsim_sim::{FaultStats, Hang, HwCounters, LinkStats, Met, Sim, Stats};
use verbsim_verbs::Instant;
use verbsim_view::{Cause, Finding, RefusedCall, Stack};

use crate::scenario::{Host, NEVER_FIRED, Parts};
use crate::{Counter, Outcome, Scenario, VERSION};

/// The result of a run. It serialises as the JSON report, and prints as a summary. With `{:#}`
/// that has programs' last lines even if they were shown as they came.
// A figure that only a simulator can know is `None` for real devices.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub(crate) version: u32,
    name: String,
    seed: u64,
    passed: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) interrupted: bool,
    pub(crate) failures: Vec<String>,
    /// One for each failure.
    #[serde(skip)]
    pub(crate) grounds: Vec<Ground>,
    /// The hosts that hung on a lock or in a spin on memory.
    #[serde(skip)]
    pub(crate) stuck_hosts: BTreeSet<String>,
    pub(crate) simulated_ns: Option<u64>,
    trace_hash: Option<String>,
    replayable: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) not_replayable_because: Option<String>,
    /// The calls that programs made and that the simulator lacks, each once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) unsupported_calls: Option<Vec<String>>,
    fabric: Option<IndexMap<String, u64>>,
    ports: Option<IndexMap<String, PortReport>>,
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    switches: IndexMap<String, SwitchReport>,
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    links: IndexMap<String, LinkReport>,
    /// With the hosts' own, and each direction apart.
    #[serde(skip)]
    link_stats: Vec<LinkStats>,
    faults: Option<IndexMap<String, FaultReport>>,
    /// With when each was in force.
    #[serde(skip)]
    pub(crate) fault_stats: Vec<FaultStats>,
    /// When a fault first did what healthy hardware would not.
    #[serde(skip)]
    pub(crate) first_mishap: Option<Instant>,
    #[serde(skip)]
    pub(crate) met: Met,
    pub(crate) workloads: IndexMap<String, WorkloadReport>,
    findings: Option<Vec<Finding>>,
    causes: Option<Vec<Cause>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    refused_calls: Option<Vec<RefusedCall>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) waits: Vec<Wait>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) no_stacks_because: Option<String>,
    /// What a replay needs to know of its programs.
    #[serde(skip)]
    pub(crate) programs: Summary,
    /// For each of the first findings, the number of the call at fault.
    #[serde(skip)]
    pub(crate) finding_calls: Vec<Option<u64>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) not_checked: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) part: Option<Part>,
}

/// A place where programs' threads wait, in a run that hangs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Wait {
    message: String,
    stack: Stack,
}

impl Wait {
    pub fn all_in(hang: &Hang) -> Vec<Self> {
        let places = |(at, message): (usize, &String)| {
            let stacks = hang.stacks(at).into_iter();
            Vec::from_iter(
                stacks.map(|stack| Self { message: message.clone(), stack: stack.into() }),
            )
        };
        hang.waits.iter().enumerate().flat_map(places).collect()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct PortReport {
    sent: u64,
    received: u64,
    /// The adapter's, if the fabric has switches.
    #[serde(flatten)]
    counters: IndexMap<String, u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct SwitchReport {
    peak_buffer: u64,
    overflowed: u64,
}

/// Both directions together.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct LinkReport {
    bytes: u64,
    paused_ns: u64,
}

impl PortReport {
    fn new([sent, received]: [u64; 2], counters: HwCounters, has_switches: bool) -> Self {
        let counters = counters.named().filter(|_| has_switches);
        Self { sent, received, counters: counters.map(|(name, it)| (name.into(), it)).collect() }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct FaultReport {
    hits: u64,
    /// The parts of `chaos`.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    drew: IndexMap<String, IngredientReport>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct IngredientReport {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rate: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    by_ns: Option<u64>,
    hits: u64,
}

impl From<&FaultStats> for FaultReport {
    fn from(fault: &FaultStats) -> Self {
        let drew = fault.drew.iter().map(|it| {
            let rate = it.per_million.map(|rate| f64::from(rate) / 1e6);
            let by_ns = it.by.map(|by| by.as_nanos() as u64);
            (it.name.into(), IngredientReport { rate, by_ns, hits: it.hits })
        });
        Self { hits: fault.hits, drew: drew.collect() }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct WorkloadReport {
    pub outcome: Outcome,
    #[serde(flatten)]
    pub counts: BTreeMap<Counter, u64>,
    pub finished_ns: Option<u64>,
    #[serde(flatten, skip_deserializing)]
    pub exit: Option<Exit>,
    /// Who failed first, and why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// The last lines that its program printed.
    #[serde(skip)]
    pub tail: Vec<String>,
    /// Whether they were shown as they came.
    #[serde(skip)]
    pub tail_was_shown: bool,
    /// The last of them that went to standard error.
    #[serde(skip)]
    pub last_error: Option<String>,
}

/// How an `exec` workload's program ended. It has neither figure if it never did so by itself.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub(crate) struct Exit {
    pub status: Option<i32>,
    pub signal: Option<i32>,
}

/// What marks a report as one host's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Part {
    pub host: String,
    /// All the hosts that took part.
    pub hosts: Vec<String>,
    /// A digest of the scenario.
    pub scenario: String,
    /// A number that the hosts drew together, and that no other run has.
    pub run: String,
    pub criteria: Criteria,
}

impl WorkloadReport {
    fn count(&self, counter: Counter) -> u64 {
        self.counts.get(&counter).copied().unwrap_or(0)
    }
}

impl Report {
    /// Whether every workload ended as it should, and every expectation that could be checked held.
    pub fn passed(&self) -> bool {
        self.passed
    }

    /// Whether the run was stopped before its end. That is then the last of its failures.
    pub fn is_interrupted(&self) -> bool {
        self.interrupted
    }

    /// The scenario's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Why it did not pass, as sentences.
    pub fn failures(&self) -> &[String] {
        &self.failures
    }

    pub(crate) fn findings(&self) -> &[Finding] {
        self.findings.as_deref().unwrap_or_default()
    }

    /// The JSON report.
    pub fn to_json(&self) -> serde_json::Value {
        serde_json::to_value(self).expect("a report's maps all have text for keys")
    }

    /// Adds what the checker found. The simulation has left out what is allowed.
    pub(crate) fn add_diagnosis(&mut self, sim: &Sim) {
        let found = sim.findings().into_iter().map(|mut found| {
            // A line of a built-in transport is no help, and its path depends on the build.
            found.location = None;
            self.finding_calls.push(found.stack.call().filter(|_| found.program.is_some()));
            Finding::from(found)
        });
        self.findings.get_or_insert_default().splice(..0, found);
        self.causes = Some(sim.causes().into_iter().map(Cause::from).collect());
        self.refused_calls = Some(sim.refused_calls().into_iter().map(RefusedCall::from).collect());
    }

    /// Adds what the coordinator of its programs saw.
    pub(crate) fn add_programs(&mut self, cut_off: Option<String>, mut summary: Summary) {
        summary.effect = summary.effect.or(cut_off.clone());
        self.not_replayable_because = cut_off.or(summary.not_replayable_because.clone());
        self.replayable = self.not_replayable_because.is_none();
        self.unsupported_calls = Some(summary.unsupported.clone());
        let crashes = summary.crashes.iter().map(|it| {
            Cause::crash((&it.host, &it.program), it.at, it.signal, (&it.stack).into(), it.count)
        });
        self.causes.get_or_insert_default().splice(..0, crashes);
        self.programs = summary;
    }

    /// Takes the stacks of a replay, if that was the same run. Says whether it was.
    pub(crate) fn take_stacks_of(&mut self, replay: Self) -> bool {
        fn marks(it: &Report) -> impl PartialEq + use<'_> {
            let ends = it.workloads.values().map(|it| (it.outcome, it.finished_ns, it.exit));
            let found = it.findings().iter().map(|it| (&it.rule, &it.host, it.at_ns));
            let calls = (&it.programs.named_calls, &it.finding_calls);
            (&it.trace_hash, &it.grounds, Vec::from_iter(ends), Vec::from_iter(found), calls)
        }
        let is_same = marks(self) == marks(&replay);
        if is_same {
            (self.findings, self.causes) = (replay.findings, replay.causes);
            (self.refused_calls, self.failures) = (replay.refused_calls, replay.failures);
            self.programs = replay.programs;
        } else if !replay.interrupted {
            self.replayable = false;
            self.not_replayable_because
                .get_or_insert("it went another way when it was run again".into());
        }
        is_same
    }

    pub(crate) fn fail(&mut self, ground: Ground, sentence: String) {
        self.grounds.push(ground);
        self.failures.push(sentence);
    }

    /// A report with no simulator behind it, not yet judged.
    pub(crate) fn real(scenario: &Scenario, workloads: IndexMap<String, WorkloadReport>) -> Self {
        let (name, seed) = (scenario.name.clone(), scenario.seed);
        let not_replayable_because = Some("it ran on real devices".into());
        Self { version: VERSION, name, seed, not_replayable_because, workloads, ..Self::default() }
    }

    /// A simulation's report, not yet judged.
    pub(crate) fn simulated(
        scenario: &Scenario,
        workloads: IndexMap<String, WorkloadReport>,
        stats: &Stats,
    ) -> Self {
        let ports = stats.ports.iter().map(|port| {
            let report = PortReport::new(
                [port.sent, port.received],
                port.counters,
                !stats.switches.is_empty(),
            );
            (port.name.clone(), report)
        });
        let switches = stats.switches.iter().map(|it| {
            (
                it.name.clone(),
                SwitchReport { peak_buffer: it.peak_buffer, overflowed: it.overflowed },
            )
        });
        let links = stats.links.iter().filter(|it| it.is_between_switches).map(|it| {
            let paused_ns = (it.paused[0] + it.paused[1]).as_nanos() as u64;
            (it.name.clone(), LinkReport { bytes: it.bytes[0] + it.bytes[1], paused_ns })
        });
        let faults = stats.faults.iter().map(|f| (f.id.clone(), f.into()));
        let is_allowed = scenario.allow.iter().any(|allow| allow.covers(NEVER_FIRED));
        let unfired = stats.faults.iter().filter(|fault| fault.hits == 0 && !is_allowed);
        let findings = unfired.map(|FaultStats { id, .. }| {
            let message = format!("the fault {id} never fired, so the run says nothing about it");
            Finding::warning(NEVER_FIRED, stats.now, message)
        });
        Self {
            simulated_ns: Some(stats.now.as_nanos()),
            trace_hash: Some(format!("{:016x}", stats.trace_hash)),
            replayable: true,
            not_replayable_because: None,
            fabric: Some(verbsim_view::fabric_counts(&stats.fabric)),
            ports: Some(ports.collect()),
            switches: switches.collect(),
            links: links.collect(),
            link_stats: stats.links.clone(),
            faults: Some(faults.collect()),
            fault_stats: stats.faults.clone(),
            first_mishap: stats.first_mishap,
            met: stats.met,
            findings: Some(findings.collect()),
            ..Self::real(scenario, workloads)
        }
    }

    /// A report with every figure that a simulation of the scenario will give, each of them zero.
    pub(crate) fn blank(scenario: &Scenario) -> Self {
        let workloads = scenario.workloads.iter().map(|workload| {
            let counts = workload.counters().map(|counter| (counter, 0)).collect();
            let exit = workload.exec().map(|_| Exit { status: Some(0), signal: Some(0) });
            let blank = WorkloadReport { counts, finished_ns: Some(0), exit, ..Default::default() };
            (workload.id.clone(), blank)
        });
        let Parts { switches, links, .. } = &scenario.parts;
        let ports = scenario.hosts.iter().flat_map(Host::port_names);
        let port = PortReport::new([0; 2], HwCounters::default(), !switches.is_empty());
        let faults = scenario.faults.list.iter().map(|(id, _)| id.clone());
        Self {
            ports: Some(ports.map(|name| (name, port.clone())).collect()),
            switches: switches.iter().map(|name| (name.clone(), SwitchReport::default())).collect(),
            links: links.iter().map(|name| (name.clone(), LinkReport::default())).collect(),
            refused_calls: Some(Vec::new()),
            unsupported_calls: scenario.has_programs().then(Vec::new),
            faults: Some(faults.map(|id| (id, FaultReport::default())).collect()),
            ..Self::simulated(scenario, workloads.collect(), &Stats::default())
        }
    }
}
