//! Running on the simulator.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use verbsim_exec::Coordinator;
use verbsim_sim::{Event, Observer, Sim, SimBuilder, SimError};
use verbsim_verbs::Instant;
use verbsim_view::{Observers, Recording, Verdict};

use super::programs::Programs;
use super::supervisor::supervise;
use super::{Print, RunError};
use crate::Profiles;
use crate::report::{Criteria, Ground, Wait};
use crate::scenario::Role;
use crate::workload::{Clock, ControlPlane, Ending, Stage, Update, participate};
use crate::{Outcome, Report, Scenario};

type Shared<T> = Rc<RefCell<T>>;

impl Scenario {
    /// Runs it on the simulator, on the calling thread.
    pub fn simulate(&self) -> Result<Report, RunError> {
        self.simulate_observed(&mut Observers::default(), None)
    }

    /// As [`simulate`](Self::simulate), with observers. Without `print`, a report that fails shows
    /// each program's last lines.
    pub fn simulate_observed(
        &self,
        observers: &mut Observers,
        print: Option<Print>,
    ) -> Result<Report, RunError> {
        let is_watched =
            !matches!(observers, Observers { capture: None, trace: None, recording: None });
        let shared = Rc::new(RefCell::new(std::mem::take(observers)));
        let own = Rc::clone(&shared);
        let observer = move |at, event: &Event<'_>| own.borrow_mut().observe(at, event);
        let builder = if is_watched { self.builder().observer(observer) } else { self.builder() };
        let result = self.run_in(builder, print, &shared, &AtomicBool::new(false));
        *observers = shared.take();
        result.map(|report| self.explain(report, print.is_some()))
    }

    /// The ladder of a failed run that was not recorded. It runs again as far as the failure, so
    /// there is none unless the scenario [is repeatable](Self::is_repeatable).
    pub fn ladder(&self, verdict: &Verdict) -> Option<String> {
        let until = verdict.failure.as_ref().filter(|_| self.is_repeatable())?.at;
        let shared = Rc::new((RefCell::new(Recording::new(self.setup())), AtomicBool::new(false)));
        let (own, flight) =
            (Rc::clone(&shared), self.fabric.longest_flight(&self.hosts, &self.faults));
        let observer = move |at: Instant, event: &Event<'_>| {
            let (recording, stop) = &*own;
            // What was in flight at the failure has yet to meet its end.
            let is_ending = matches!(event, Event::Arrived(_) | Event::Discarded { .. });
            match until {
                Some(until) if at > until + flight => stop.store(true, Ordering::Relaxed),
                Some(until) if at > until && !is_ending => {}
                _ => recording.borrow_mut().observe(at, event),
            }
        };
        let (recording, stop) = &*shared;
        self.run_in(self.builder().observer(observer), None, &Rc::default(), stop).ok()?;
        verbsim_view::ladder(&recording.borrow(), verdict)
    }

    /// For searches. Programs' output only leaves a tail in the report.
    pub(crate) fn simulate_quietly(
        &self,
        observer: Option<impl Observer + 'static>,
    ) -> Result<Report, RunError> {
        let builder = observer.into_iter().fold(self.builder(), SimBuilder::observer);
        self.run_in(builder, None, &Rc::default(), &AtomicBool::new(false))
    }

    /// As the run that [printed](Self::simulate_observed), or did not, with nothing printed. It
    /// times out at `limit`, if not before.
    pub(super) fn simulate_again(
        &self,
        printed: bool,
        limit: Duration,
    ) -> Result<Report, RunError> {
        let print = printed.then_some((|_, _| Ok(())) as Print);
        let builder = self.builder().timeout(self.timeout.min(limit));
        self.run_in(builder, print, &Rc::default(), &AtomicBool::new(false))
    }

    fn builder(&self) -> SimBuilder {
        // The stack of a built-in workload is no help.
        let builder = self.fabric.builder(&self.hosts).seed(self.seed).stacks(false);
        let builder = builder.allow_blocking();
        let builder = self.allow.iter().fold(builder, |it, allow| it.allow(&allow.rules()));
        let builder = if self.checked { builder } else { builder.unchecked() };
        let faults = self.faults.list.iter().map(|(_, fault)| fault.clone());
        faults.fold(builder.timeout(self.timeout), SimBuilder::fault)
    }

    /// Once `enough` is set the run ends early, and its report means nothing.
    fn run_in(
        &self,
        builder: SimBuilder,
        print: Option<Print>,
        observers: &Shared<Observers>,
        enough: &AtomicBool,
    ) -> Result<Report, RunError> {
        if self.profiles == Some(Profiles::All) {
            return Err(RunError::Usage(
                "one run has one profile, and the scenario says all".into(),
            ));
        }
        let crashes = Crashes::default();
        // Any observer costs time at each event. A program may inject a crash of its own.
        let may_crash =
            self.has_programs() || self.faults.list.iter().any(|(_, it)| it.kind() == "crash");
        let builder = if may_crash { builder.observer(crashes.clone()) } else { builder };
        let mut sim = builder.build().map_err(|error| RunError::Usage(error.to_string()))?;
        let control = Rc::new(ControlPlane::new(self, None));
        let programs = Programs::new(self, &sim, print)?.map(Rc::new);
        let shortage = self.start_participants(&mut sim, &control, programs.as_ref(), observers);
        let coordinator = programs.as_ref().map(|programs| &programs.coordinator);
        let result = run_to_the_end(&mut sim, coordinator, &control, &crashes, enough);
        let summary = coordinator.map(Coordinator::summary);
        // What goes wrong after Ctrl-C may come of its reaching the programs.
        let is_interrupted = self.is_stopped();
        // A report says what the seed does, never what this machine lacked.
        if let Some(cause) = shortage.take().filter(|_| !is_interrupted) {
            return Err(RunError::Environment(cause));
        }
        if let Some(failure) = summary.as_ref().and_then(|summary| summary.failure.clone())
            && !is_interrupted
        {
            return Err(failure);
        }
        let mut stats = sim.stats();
        let (mut failure, mut stuck_hosts, mut waits) = (None, Default::default(), Vec::new());
        match result {
            _ if is_interrupted => control.interrupt(stats.now - Instant::ZERO),
            Ok(()) => {}
            // After a deadlock nothing more would happen before the timeout.
            Err(SimError::Timeout(hang) | SimError::Deadlock(hang)) => {
                stats.now = Instant::ZERO + self.timeout;
                control.time_out(Some(&hang));
                waits = Wait::all_in(&hang);
                stuck_hosts = (*hang.stuck_hosts).clone();
            }
            // The scenario has been checked, so it is a participant's stack that could not be had.
            Err(SimError::Config(cause)) => return Err(RunError::Environment(cause)),
            Err(error) => failure = Some(error.to_string()),
        }
        let mut report = Report::simulated(self, control.reports(), &stats);
        (report.stuck_hosts, report.interrupted) = (stuck_hosts, is_interrupted);
        report.waits = waits;
        report.add_diagnosis(&sim);
        drop(sim);
        if let (Some(programs), Some(summary)) = (programs, summary) {
            programs.add_to(&mut report);
            report.add_programs(programs.cut_off(), summary);
        }
        failure.into_iter().for_each(|sentence| report.fail(Ground::Other, sentence));
        Ok(Criteria::of(self).judge(report))
    }

    /// Starts every participant. Gives where one will say what this machine lacked.
    fn start_participants(
        &self,
        sim: &mut Sim,
        control: &Rc<ControlPlane>,
        programs: Option<&Rc<Programs>>,
        observers: &Shared<Observers>,
    ) -> Rc<Cell<Option<String>>> {
        let clock = Clock {
            epoch: Instant::ZERO,
            longest_flight: self.fabric.longest_flight(&self.hosts, &self.faults),
        };
        let shortage = Rc::new(Cell::new(None));
        for role in self.roles() {
            let (control, shortage) = (Rc::clone(control), Rc::clone(&shortage));
            let programs = self.workloads[role.workload].exec().and(programs).cloned();
            let observers = Rc::clone(observers);
            sim.restartable_host(&self.hosts[role.host].name, move |ctx| {
                let result = match &programs {
                    Some(programs) => supervise(&control, role, &ctx, clock, programs),
                    None => participate(&control, role, &ctx, clock),
                };
                if let (Some(recording), Err(_)) = (&mut observers.borrow_mut().recording, &result)
                {
                    recording.note_ending();
                }
                // The control plane has any failure, and the other workloads go on.
                if let Some(failure) = result.err().filter(|failure| failure.is_environment) {
                    shortage.set(Some(failure.cause));
                }
            });
        }
        shortage
    }
}

/// A crashed participant cannot tell the others, so the run pauses at each crash to do it.
fn run_to_the_end(
    sim: &mut Sim,
    coordinator: Option<&Coordinator>,
    control: &ControlPlane,
    crashes: &Crashes,
    enough: &AtomicBool,
) -> Result<(), SimError> {
    let is_over = || enough.load(Ordering::Relaxed) || control.scenario.is_stopped();
    loop {
        let done = || !crashes.0.borrow().is_empty() || is_over();
        let result = match coordinator {
            Some(coordinator) => coordinator.run_until(sim, done),
            None => sim.run_until(done),
        };
        let fresh = crashes.0.take();
        fresh.iter().for_each(|crash| crash.post(control));
        if result.is_err() || fresh.is_empty() {
            return result;
        }
    }
}

/// The crashes that the control plane has not yet heard of.
#[derive(Clone, Default)]
struct Crashes(Shared<Vec<Crash>>);

struct Crash {
    host: String,
    restarts: bool,
    at: Duration,
}

impl Observer for Crashes {
    fn observe(&mut self, at: Instant, event: &Event<'_>) {
        if let Event::Crashed { host, restarts, .. } = *event {
            self.0.borrow_mut().push(Crash { host: host.into(), restarts, at: at - Instant::ZERO });
        }
    }
}

impl Crash {
    fn post(&self, control: &ControlPlane) {
        let scenario = &control.scenario;
        let roles = scenario.roles().filter(|role| scenario.hosts[role.host].name == self.host);
        for Role { workload, rank, .. } in roles {
            let (it, has_begun) =
                (&scenario.workloads[workload], control.stage(workload, rank) != Stage::Absent);
            if self.restarts && it.restarts_as_one() {
                control.start_over(workload);
            } else if self.restarts && (it.admits_restarts() || !has_begun) {
                control.post(workload, Update::Reached { rank, stage: Stage::Absent }, self.at);
            } else {
                let cause = format!("{} crashed", self.host);
                control.end(workload, Ending::failure(Outcome::Crashed, cause, self.at));
            }
        }
    }
}
