//! Making a failure small, and writing it as a scenario.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use verbsim_sim::Fault;
use verbsim_sim::search::minimise::{self, Trial};

use super::cause::{Cause, Judged, Standard, TOO_HIGH};
use super::environment;
use super::tally::Tally;
use super::{Failure, Progress, Search, Shrunk, Stage};
use crate::report::Ground;
use crate::scenario::{NEVER_FIRED, Workload};
use crate::{Outcome, RunError, Scenario};

/// How often the shrunk form of a run that may not replay must fail before it is believed.
const CONFIRMATIONS: usize = 3;

const INTERRUPTED: &str = "the search was interrupted";

impl Search<'_> {
    /// Shrinks the first failure of each cause. `origin` gives its scenario, and how it was judged.
    pub(super) fn shrink_all(
        &self,
        tally: &mut Tally,
        origin: impl Fn(&Failure) -> (Scenario, Standard) + Sync,
    ) -> Result<(), RunError> {
        self.add_stacks(tally, &origin)?;
        let why = if self.shrinks { INTERRUPTED } else { "it was not asked for" };
        tally.failures.values_mut().for_each(|it| it.not_shrunk_because = Some(why.into()));
        if !self.shrinks || tally.failures.is_empty() {
            return Ok(());
        }
        let (total, failed) = (tally.failures.len() as u64, tally.failed);
        let mut progress = Progress { stage: Stage::Shrinking, done: 0, total, failed };
        let shrink = |failure: &mut Failure| {
            let (scenario, standard) = origin(failure);
            (failure.shrunk, failure.not_shrunk_because) =
                match self.shrink(&scenario, &standard, failure)? {
                    Ok(shrunk) => (Some(shrunk), None),
                    Err(_) if self.is_stopped() => (None, Some(INTERRUPTED.into())),
                    Err(why) => (None, Some(why)),
                };
            Ok(Some(()))
        };
        (self.watcher)(progress);
        self.in_parallel(tally.failures.values_mut(), shrink, |()| {
            progress.done += 1;
            (self.watcher)(progress);
        })
    }

    /// Replays the first failure of each cause for its stacks. A search runs its programs many times
    /// anyway, so their effects are no bar to that.
    fn add_stacks(
        &self,
        tally: &mut Tally,
        origin: &(impl Fn(&Failure) -> (Scenario, Standard) + Sync),
    ) -> Result<(), RunError> {
        let replay = |failure: &mut Failure| {
            if let Some(mut report) = failure.report.take() {
                let (scenario, standard) = origin(failure);
                if scenario.lacks_stacks(&report)
                    && scenario.replay_for_stacks(&mut report, false, false)
                {
                    let run = standard.judge(&scenario, *report);
                    (failure.explanations, failure.failures) =
                        (run.report.cause_rows(), run.sentences);
                }
            }
            Ok(Some(()))
        };
        self.in_parallel(tally.failures.values_mut().filter(|it| it.report.is_some()), replay, drop)
    }

    /// The inner error says why the failure could not be shrunk.
    fn shrink(
        &self,
        scenario: &Scenario,
        standard: &Standard,
        failure: &Failure,
    ) -> Result<Result<Shrunk, String>, RunError> {
        let if_alike = |scenario: &Scenario, report| {
            let run = standard.judge(scenario, report);
            run.cause
                .as_ref()
                .is_some_and(|cause| cause.name == failure.bare_cause())
                .then_some(run)
        };
        let (mut smallest, mut error) = (None, None);
        let shrunk = minimise::shrink(&faults_of(scenario), |faults, recorder| {
            let candidate = with_faults(scenario, faults.iter().cloned());
            let report = self.run(&candidate, Some(&recorder));
            let Ok(Some(report)) = report else {
                error = report.err();
                return Trial::Abandoned;
            };
            let Some(run) = if_alike(&candidate, report) else { return Trial::Other };
            smallest = Some(run);
            Trial::Same
        });
        error.map_or(Ok(()), Err)?;
        let (Some(shrunk), Some(smallest)) = (shrunk, smallest) else {
            return Ok(Err("it did not fail in the same way when it was run again".into()));
        };
        let has_faults = !self.scenario.faults.list.is_empty();
        if has_faults && shrunk.size == 0 && misses_a_fault(&smallest) {
            let why =
                "what it expects may need its faults, so a file without them could never pass";
            return Ok(Err(why.into()));
        }
        let times = if failure.not_replayable_because.is_some() { CONFIRMATIONS } else { 1 };
        let narrowed = with_faults(scenario, shrunk.faults.iter().cloned());
        let environment = environment::shrink(&narrowed, |candidate| {
            // One that fails only now and then would make every variable look needed.
            for _ in 0..times {
                let report = match self.run(candidate, None) {
                    Ok(Some(report)) => report,
                    Ok(None) => return Ok(Trial::Abandoned),
                    // Its program is on a PATH that it no longer has.
                    Err(RunError::Usage(_)) => break,
                    Err(error) => return Err(error),
                };
                if if_alike(candidate, report).is_some_and(|run| got_as_far(&run, &smallest)) {
                    return Ok(Trial::Same);
                }
            }
            Ok(Trial::Other)
        })?;
        let mut document = document(scenario, standard, &shrunk.faults, &smallest);
        environment.write_into(&mut document, scenario);
        let shrunk = Shrunk {
            size: shrunk.size,
            original_size: shrunk.original_size,
            minimal: shrunk.is_minimal && environment.is_minimal,
            runs: shrunk.runs + environment.runs,
            switches: shrunk.switches.iter().map(ToString::to_string).collect(),
            variables: environment.written(),
            withheld: environment.withheld(),
            scenario: document,
        };
        // What counts is that the file fails, as `run` will read it.
        let mut written = match Scenario::parse(&scenario.name, shrunk.file().as_bytes()) {
            Ok(written) => written.until(&scenario.stop),
            Err(why) => return Ok(Err(format!("its file is refused: {}", why.message()))),
        };
        environment.supply(&mut written);
        for _ in 0..times {
            // After an interruption, the smallest so far is worth more than nothing.
            let Some(report) = self.run(&written, None)? else { break };
            if report.passed() || if_alike(&written, report).is_none() {
                return Ok(Err("its shrunk form does not fail in the same way every time".into()));
            }
        }
        Ok(Ok(shrunk))
    }
}

pub(super) fn faults_of(scenario: &Scenario) -> Vec<Fault> {
    scenario.faults.list.iter().map(|(_, fault)| fault.clone()).collect()
}

/// The scenario with some of its own faults, narrowed. Its JSON stays as it was.
pub(super) fn with_faults(scenario: &Scenario, faults: impl Iterator<Item = Fault>) -> Scenario {
    let mut scenario = scenario.clone();
    scenario.faults.list = faults.map(|it| (it.name().unwrap_or_default().into(), it)).collect();
    scenario
}

/// A program that lacks a variable may give up at once, in the same words as after a fault.
fn got_as_far(run: &Judged, original: &Judged) -> bool {
    let outcomes =
        |run: &Judged| Vec::from_iter(run.report.workloads.values().map(|it| it.outcome));
    let fired = |run: &Judged| Vec::from_iter(run.report.fault_stats.iter().map(|it| it.hits > 0));
    outcomes(run) == outcomes(original) && fired(run) == fired(original)
}

/// Whether a run failed because too little went wrong, which is all the more so with no fault.
fn misses_a_fault(run: &Judged) -> bool {
    run.cause.as_ref().is_some_and(|Cause { name, ground }| match ground {
        Ground::Outcome { workload } => run.report.workloads[workload].outcome == Outcome::Ok,
        Ground::Expectation { .. } => !name.ends_with(TOO_HIGH),
        _ => false,
    })
}

/// The ways in which a workload may end once the run's cause is mended.
fn outcomes_once_mended(workload: &Workload, standard: &Standard, run: &Judged) -> Vec<Outcome> {
    let ended = run.report.workloads[&workload.id].outcome;
    let culprit = match &run.cause {
        Some(Cause { ground: Ground::Outcome { workload }, .. }) => Some(workload),
        _ => None,
    };
    let (lenient, is_program) = (standard.excuses_clean_failures(run), workload.exec().is_some());
    let passes = |outcome: &Outcome| match outcome {
        _ if workload.outcomes.contains(outcome) => true,
        _ if *outcome == ended && culprit == Some(&workload.id) => false,
        _ if *outcome == ended && run.excused.contains(&workload.id) => true,
        // The fault that was to make it fail may be gone.
        Outcome::Ok => true,
        // It will be left waiting by a culprit that gives up cleanly too.
        Outcome::Timeout => lenient && is_program && culprit.is_some() && *outcome == ended,
        Outcome::Crashed => false,
        Outcome::Failed => lenient && is_program,
        _ => lenient && !is_program,
    };
    Outcome::ALL.iter().copied().filter(passes).collect()
}

/// The scenario with only these faults, which fails for the run's cause and passes once that is
/// mended.
fn document(scenario: &Scenario, standard: &Standard, faults: &[Fault], run: &Judged) -> Value {
    let source = scenario.to_json();
    let mut document = json!({ "version": crate::VERSION, "name": scenario.name });
    let Some(Cause { name, ground }) = &run.cause else { return source };
    document["description"] = format!("Shrunk from a run that failed: {name}").into();
    document["seed"] = scenario.seed.into();
    for (key, value) in source.as_object().into_iter().flatten() {
        if !["faults", "expect"].contains(&key.as_str()) && document.get(key).is_none() {
            document[key] = value.clone();
        }
    }
    for (index, workload) in scenario.workloads.iter().enumerate() {
        let outcomes = outcomes_once_mended(workload, standard, run);
        if outcomes.iter().any(|outcome| !workload.outcomes.contains(outcome)) {
            document["workloads"][index]["outcome"] = json!(outcomes);
        }
    }
    let written = |fault: &Fault| {
        let index = scenario.faults.list.iter().position(|(id, _)| Some(&**id) == fault.name())?;
        Some(narrowed(&source["faults"][index], fault))
    };
    document["faults"] = faults.iter().filter_map(written).collect();
    let mut allow = BTreeSet::new();
    // Such a fault is there only to hold its id.
    if faults.iter().any(|fault| fault.decisions().is_some_and(BTreeSet::is_empty)) {
        allow.insert(NEVER_FIRED.to_owned());
    }
    match ground {
        // The other expectations describe a run with all its faults.
        Ground::Expectation { path } => {
            let index = scenario.expect.iter().position(|it| it.path.join(".") == *path);
            let entries = source["expect"].as_object().into_iter().flatten();
            let own = entries.skip(index.unwrap_or(0)).take(1);
            document["expect"] = own.map(|(key, value)| (key.clone(), value.clone())).collect();
        }
        Ground::Finding { index } if run.needs_strict() => {
            let warnings = run.findings().iter().filter(|it| !it.is_error());
            allow.extend(warnings.map(|it| it.rule.clone()));
            allow.remove(&run.findings()[*index].rule);
            document["strict"] = true.into();
        }
        _ => {}
    }
    if !allow.is_empty() {
        allow.extend(scenario.allow.iter().map(ToString::to_string));
        document["allow"] = json!(allow);
    }
    document
}

/// A fault as it was written, with its decisions in place of its rate. Its id is spelt out, since
/// the length of a delay follows from it, and a default id changes when other faults go.
fn narrowed(written: &Value, fault: &Fault) -> Value {
    let mut narrowed = json!({ "type": written["type"], "id": fault.name() });
    let replaced = |key: &str| ["rate", "nth", "burst", "except", "only"].contains(&key);
    for (key, value) in written.as_object().into_iter().flatten() {
        if fault.decisions().is_none() || !replaced(key) {
            narrowed[key] = value.clone();
        }
    }
    // A range has become the packet or the time that the seed drew.
    if written["at"].as_str().is_some_and(|at| at.contains("..")) {
        if let Some(time) = fault.start_time() {
            narrowed["at"] = format!("{}ns", time.as_nanos()).into();
        } else if let (Some(nth), Some(keys)) = (fault.awaited_packet(), narrowed.as_object_mut()) {
            keys.shift_remove("at");
            keys.insert("after".into(), json!({ "nth": nth }));
        }
    }
    if let Some(decisions) = fault.decisions() {
        narrowed["only"] = decisions.iter().map(ToString::to_string).collect();
    }
    narrowed
}
