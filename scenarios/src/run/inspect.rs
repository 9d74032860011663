//! Running programs again, for their stacks or under a debugger.

use std::collections::BTreeMap;
use std::time::Duration;

use verbsim_exec::{Clock, Debuggee, Debugging, GdbOptions, Inspection};
use verbsim_sim::Rule;
use verbsim_sim::guest::Calls;

use super::RunError;
use crate::report::Ground;
use crate::{Report, Scenario};

const ADVICE: &str = "--stacks takes them in the run itself";

impl Scenario {
    /// Has its runs take programs' stacks as they go, which is slow, and needs no replay.
    pub fn taking_stacks(mut self) -> Self {
        (self.inspection.calls, self.inspection.sees_signals) = (Calls::All, true);
        self
    }

    /// Gives a failure its stacks, if a replay can do no harm. `printed` is of the run.
    pub(super) fn explain(&self, mut report: Report, printed: bool) -> Report {
        if report.passed() || !self.lacks_stacks(&report) {
            return report;
        }
        report.no_stacks_because = match &report.programs.effect {
            _ if self.clock == Clock::Real => {
                Some(format!("the real clock has no replay; {ADVICE}"))
            }
            Some(effect) => Some(format!("{effect}, so it was not replayed; {ADVICE}")),
            None => (!self.replay_for_stacks(&mut report, printed, true) && !self.is_stopped())
                .then(|| format!("its replay was another run; {ADVICE}")),
        };
        report
    }

    pub(crate) fn lacks_stacks(&self, report: &Report) -> bool {
        let Inspection { calls, debug, .. } = &self.inspection;
        let has_places =
            !report.programs.named_calls.is_empty() || report.programs.has_unseen_crash;
        has_places && matches!(calls, Calls::None) && debug.is_none() && !report.interrupted
    }

    /// Says whether the replay was the same run. Only then does the report gain anything.
    pub(crate) fn replay_for_stacks(
        &self,
        report: &mut Report,
        printed: bool,
        forbids_effects: bool,
    ) -> bool {
        let replay = self.inspected(Inspection { forbids_effects, ..inspection_for(report) });
        // One that lasts longer is another run, and might never end.
        let limit =
            Duration::from_nanos(report.simulated_ns.unwrap_or(0)) + Duration::from_millis(10);
        replay.simulate_again(printed, limit).is_ok_and(|replay| report.take_stacks_of(replay))
    }

    fn inspected(&self, inspection: Inspection) -> Self {
        Self { inspection, ..self.clone() }
    }

    /// Has its run show a program of `host` to gdb.
    ///
    /// It is rehearsed now, to learn where to stop, unless it turns out to have effects outside the
    /// run. A rehearsal ends before the first of those.
    pub fn debugging(mut self, host: &str, gdb: GdbOptions) -> Result<Self, RunError> {
        let refuse = |why: String| Err(RunError::Usage(format!("--debug {host}: {why}")));
        if !self.hosts.iter().any(|it| it.name == host) {
            let names: Vec<_> = self.hosts.iter().map(|it| &*it.name).collect();
            return refuse(format!("there is no such host; the run has {}", names.join(", ")));
        } else if !self.has_programs() {
            return refuse("the scenario runs no program of yours".into());
        } else if self.clock == Clock::Real {
            return refuse("the real clock cannot stand still; run gdb as the command".into());
        }
        self.spares_input = true;
        let rehearsal =
            self.inspected(Inspection { forbids_effects: true, ..Inspection::default() });
        let known = rehearsal.simulate_again(false, Duration::MAX).ok().and_then(|mut report| {
            rehearsal.replay_for_stacks(&mut report, false, true).then_some(report)
        });
        let (process, stops) = known.as_ref().map(|report| plan(report, host)).unzip();
        let process = process.unwrap_or(Debuggee::FirstWithVerbs);
        let debug = Some(Debugging { host: host.into(), process, gdb, stops });
        let blind = || Inspection { calls: Calls::All, ..Inspection::default() };
        Ok(self
            .inspected(Inspection { debug, ..known.as_ref().map_or_else(blind, inspection_for) }))
    }
}

/// What takes the stacks that a report lacks.
fn inspection_for(Report { programs, .. }: &Report) -> Inspection {
    let calls = Calls::These(programs.named_calls.clone());
    Inspection { calls, sees_signals: programs.has_unseen_crash, ..Inspection::default() }
}

/// Which of a host's processes to debug, and what to say at which calls. Warnings count only where no
/// finding fails the run.
fn plan(report: &Report, host: &str) -> (Debuggee, BTreeMap<u64, String>) {
    let Report { programs, finding_calls, grounds, .. } = report;
    let found = report.findings().iter().zip(finding_calls).enumerate();
    let found = found.filter(|(_, (finding, _))| finding.host.as_deref() == Some(host));
    let found = found.filter_map(|(index, (finding, call))| {
        Some((grounds.contains(&Ground::Finding { index }), (*call)?, finding))
    });
    // A program that gives up leaks, and that is seldom what it is debugged for.
    let found = found.filter(|(fails, _, finding)| *fails || finding.rule != Rule::Leak.name());
    let (failing, others): (Vec<_>, Vec<_>) = found.partition(|(fails, ..)| *fails);
    let crash = programs.crashes.iter().find(|it| it.host == host).map(|it| it.process);
    let chosen = if failing.is_empty() && crash.is_none() { others } else { failing };
    let caller = chosen.iter().find_map(|(_, call, _)| programs.callers.get(call).copied());
    let process = caller.or(crash).or(programs.first_callers.get(host).copied());
    let mut stops = BTreeMap::<u64, String>::new();
    for (_, call, finding) in chosen {
        *stops.entry(call).or_default() += &format!("{finding}\n");
    }
    (process.map_or(Debuggee::First, Debuggee::Known), stops)
}
