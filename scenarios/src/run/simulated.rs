//! Running on the simulator.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use verbsim_exec::Coordinator;
use verbsim_sim::{Event, HostConfig, Observer, Sim, SimBuilder, SimError};
use verbsim_verbs::Instant;

use super::{Programs, RunError, Sink};
use crate::report::{Criteria, Ground};
use crate::scenario::{Host, Link};
use crate::workload::{Board, Clock, Ending, Note, Role, Stage, exec, play};
use crate::{Capture, Outcome, Recording, Report, Scenario, Trace};

/// What watches a run. None of them changes it.
#[derive(Debug, Default)]
pub struct Observers {
    /// Writes the packets.
    pub capture: Option<Capture>,
    /// Writes every event.
    pub trace: Option<Trace>,
    /// Keeps the events that matter.
    pub recording: Option<Recording>,
}

impl Scenario {
    /// Runs it on the simulator, on the calling thread.
    pub fn simulate(&self) -> Result<Report, RunError> {
        self.simulate_observed(&Observers::default())
    }

    /// As [`simulate`](Self::simulate), with observers.
    pub fn simulate_observed(&self, observers: &Observers) -> Result<Report, RunError> {
        let Observers { capture, trace, recording } = observers;
        let builder = capture.iter().cloned().fold(self.builder(), SimBuilder::observer);
        let builder = trace.iter().cloned().fold(builder, SimBuilder::observer);
        let builder = recording.iter().cloned().fold(builder, SimBuilder::observer);
        self.run_in(builder, self.sink.as_ref(), recording.as_ref(), &AtomicBool::new(false))
    }

    /// Whether a second run does just what the first did, and nothing outside the simulation.
    pub fn is_repeatable(&self) -> bool {
        !self.has_programs() && self.clock == verbsim_exec::Clock::Virtual
    }

    /// For searches. Programs' output only leaves a tail in the report. Once `enough` is set the run
    /// ends early, and its report means nothing.
    pub(crate) fn simulate_quietly(
        &self,
        observer: Option<Box<dyn Observer>>,
        enough: &AtomicBool,
    ) -> Result<Report, RunError> {
        let builder = match observer {
            Some(mut it) => {
                self.builder().observer(move |at, event: &Event<'_>| it.observe(at, event))
            }
            None => self.builder(),
        };
        self.run_in(builder, None, None, enough)
    }

    fn builder(&self) -> SimBuilder {
        let builder = Sim::builder().seed(self.seed).link_layer(self.link_layer);
        let builder = builder.network(self.network.base, self.network.prefix_len);
        let builder = builder.management(self.management);
        let builder = self.hosts.iter().map(host_config).fold(builder, SimBuilder::host);
        let builder = self.allow.iter().fold(builder, |it, allow| it.allow(&allow.rules()));
        let builder = if self.checked { builder } else { builder.unchecked() };
        let faults = self.faults.list.iter().map(|(_, fault)| fault.clone());
        faults.fold(builder.timeout(self.timeout), SimBuilder::fault)
    }

    fn run_in(
        &self,
        builder: SimBuilder,
        sink: Option<&Sink>,
        recording: Option<&Recording>,
        enough: &AtomicBool,
    ) -> Result<Report, RunError> {
        let crashes = Crashes::default();
        // Any observer costs time at each event. A program may inject a crash of its own.
        let may_crash =
            self.has_programs() || self.faults.list.iter().any(|(_, it)| it.kind() == "crash");
        let builder = if may_crash { builder.observer(crashes.clone()) } else { builder };
        let mut sim = builder.build().map_err(|error| RunError::Usage(error.to_string()))?;
        let board = Rc::new(Board::new(self, None));
        let programs = Programs::new(self, &sim, sink)?.map(Rc::new);
        let shortage = self.seat_participants(&mut sim, &board, programs.as_ref(), recording);
        let coordinator = programs.as_ref().map(|programs| &programs.coordinator);
        let result = run_to_the_end(&mut sim, coordinator, &board, &crashes, enough);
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
            return Err(failure.into());
        }
        let mut stats = sim.stats();
        let (mut failure, mut stuck_hosts) = (None, Default::default());
        match result {
            _ if is_interrupted => board.interrupt(stats.now - Instant::ZERO),
            Ok(()) => {}
            // After a deadlock nothing more would happen before the timeout.
            Err(SimError::Timeout(hang) | SimError::Deadlock(hang)) => {
                stats.now = Instant::ZERO + self.timeout;
                board.time_out(&hang.waits);
                stuck_hosts = hang.stuck_hosts;
            }
            // The scenario has been checked, so it is a participant's stack that could not be had.
            Err(SimError::Config(cause)) => return Err(RunError::Environment(cause)),
            Err(error) => failure = Some(error.to_string()),
        }
        let mut report = Report::simulated(self, board.reports(), &stats);
        (report.stuck_hosts, report.interrupted) = (stuck_hosts, is_interrupted);
        report.add_diagnosis(&sim);
        drop(sim);
        if let (Some(programs), Some(summary)) = (programs, summary) {
            programs.add_to(&mut report);
            let reason = programs.cut_off().or(summary.not_replayable_because);
            report.add_programs(reason, summary.unsupported);
        }
        failure.into_iter().for_each(|sentence| report.fail(Ground::Other, sentence));
        Ok(Criteria::of(self).judge(report))
    }

    /// Starts every participant. Gives where one will say what this machine lacked.
    fn seat_participants(
        &self,
        sim: &mut Sim,
        board: &Rc<Board>,
        programs: Option<&Rc<Programs>>,
        recording: Option<&Recording>,
    ) -> Rc<Cell<Option<String>>> {
        let clock = Clock { epoch: Instant::ZERO, longest_flight: self.longest_flight() };
        let shortage = Rc::new(Cell::new(None));
        for role in self.roles() {
            let (board, shortage) = (Rc::clone(board), Rc::clone(&shortage));
            let programs = self.workloads[role.workload].exec().and(programs).cloned();
            let recording = recording.cloned();
            sim.restartable_host(&self.hosts[role.host].name, move |ctx| {
                let result = match &programs {
                    Some(programs) => exec::supervise(&board, role, &ctx, clock, programs),
                    None => play(&board, role, &ctx, clock),
                };
                recording.iter().filter(|_| result.is_err()).for_each(Recording::note_ending);
                // The board has any failure, and the other workloads go on.
                if let Some(failure) = result.err().filter(|failure| failure.is_environment) {
                    shortage.set(Some(failure.cause));
                }
            });
        }
        shortage
    }

    /// The longest that a packet which is not lost can take, with a millisecond for its sender.
    pub(crate) fn longest_flight(&self) -> Duration {
        const LARGEST_PACKET: usize = 4200;
        // It may wait out a full buffer twice: at its own port, stalled by other traffic, and then
        // in the switch. Each sender can add a packet to a buffer that is full.
        let bits = 2 * 8 * (verbsim_sim::SWITCH_BUFFER + LARGEST_PACKET * self.hosts.len()) as u64;
        let one_way = |Host { link, .. }: &Host| {
            link.latency + Duration::from_nanos(bits * 1_000_000_000 / link.bandwidth)
        };
        let slowest = self.hosts.iter().map(one_way).max().unwrap_or_default();
        slowest + self.faults.longest_delay + Duration::from_millis(1)
    }
}

fn host_config(host: &Host) -> HostConfig {
    let Link { mtu, latency, bandwidth } = host.link;
    let config = HostConfig::new(&host.name).mtu(mtu).latency(latency).bandwidth(bandwidth);
    host.devices.iter().map(|device| device.config.clone()).fold(config, HostConfig::device)
}

/// A crashed participant cannot tell the others, so the run pauses at each crash to do it.
fn run_to_the_end(
    sim: &mut Sim,
    coordinator: Option<&Coordinator>,
    board: &Board,
    crashes: &Crashes,
    enough: &AtomicBool,
) -> Result<(), SimError> {
    let is_over = || enough.load(Ordering::Relaxed) || board.scenario.is_stopped();
    loop {
        let done = || !crashes.0.borrow().is_empty() || is_over();
        let result = match coordinator {
            Some(coordinator) => coordinator.run_until(sim, done),
            None => sim.run_until(done),
        };
        let fresh = crashes.0.take();
        fresh.iter().for_each(|crash| crash.post(board));
        if result.is_err() || fresh.is_empty() {
            return result;
        }
    }
}

/// The crashes that the board has not yet heard of.
#[derive(Clone, Default)]
struct Crashes(Rc<RefCell<Vec<Crash>>>);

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
    fn post(&self, board: &Board) {
        let scenario = &board.scenario;
        let roles = scenario.roles().filter(|role| scenario.hosts[role.host].name == self.host);
        for Role { workload, seat, .. } in roles {
            if self.restarts && scenario.workloads[workload].admits_restarts() {
                board.post(workload, Note::Reached { seat, stage: Stage::Absent }, self.at);
            } else {
                let cause = format!("{} crashed", self.host);
                board.end(workload, Ending::failure(Outcome::Crashed, cause, self.at));
            }
        }
    }
}
