//! What every participant does alike: wait for its start, poll, report, and stop.

use std::str::FromStr;
use std::time::Duration;

use verbsim_transports::Transport;
use verbsim_verbs::{Context, Instant, WaitSet, Waitable};

use super::Failure;
use super::control::{ControlPlane, Ending, Progress, Stage, Update};
use super::payload::{Breach, Payloads, digest};
use crate::scenario::{Role, Workload};
use crate::{Counter, Outcome};

/// The most events to take before sending gets its turn.
const EVENT_BATCH: usize = 4096;

/// What a backend says about its time.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Clock {
    /// When the run started.
    pub epoch: Instant,
    /// After this long, a packet that has not arrived is taken for lost.
    pub longest_flight: Duration,
}

/// What one kind of participant does.
pub(super) trait Behaviour {
    type Transport: Transport;

    fn transport(&mut self) -> &mut Self::Transport;

    fn handle(&mut self, rank: &mut Participant<'_>, event: Event<Self>) -> Result<(), Failure>;

    /// Does what is due. It is called again after any event or change of progress, and at the
    /// latest when it says.
    fn act(&mut self, rank: &mut Participant<'_>) -> Result<Option<Instant>, Failure>;

    /// Starts an orderly close, if it has one. That ends when `handle` fails.
    fn start_closing(&mut self) -> bool {
        false
    }
}

type Event<P> = <<P as Behaviour>::Transport as Transport>::Event;

/// One participant of a workload, as its behaviour sees it.
pub(crate) struct Participant<'a> {
    pub ctx: &'a Context,
    pub control: &'a ControlPlane,
    pub role: Role,
    pub workload: &'a Workload,
    pub clock: Clock,
    /// How many times its host has run it before.
    pub restarts: u64,
    progress: Progress,
    stage: Stage,
    /// The round that it takes part in.
    round: u64,
    waker: WaitSet,
}

impl<'a> Participant<'a> {
    pub fn enter(
        control: &'a ControlPlane,
        role: Role,
        ctx: &'a Context,
        clock: Clock,
    ) -> Result<Self, Failure> {
        let waker = (ctx.create_wait_set(&[]).map_err(Failure::from))
            .inspect_err(|failure| blame(control, role, failure, ctx.now() - clock.epoch))?;
        Ok(Self {
            ctx,
            control,
            role,
            workload: &control.scenario.workloads[role.workload],
            clock,
            restarts: control.enter(role.workload, role.rank, waker.clone()),
            progress: Progress::default(),
            stage: Stage::Absent,
            round: 0,
            waker,
        })
    }

    pub(super) fn run<P: Behaviour>(
        mut self,
        start: impl Fn(&mut Self) -> Result<P, Failure>,
    ) -> Result<(), Failure> {
        // The behaviour outlives the report of its failure: its teardown makes its peers fail too.
        let mut behaviour = None;
        let mut result = self.await_start().and_then(|go| {
            let mut result = Ok(());
            while go && !self.refresh().ended {
                behaviour = None;
                (self.round, self.stage) = (self.progress.round, Stage::Absent);
                result = start(&mut self).and_then(|started| self.drive(behaviour.insert(started)));
                if !self.is_outdated() {
                    break;
                }
                result = Ok(());
            }
            result
        });
        if let Err(failure) = &mut result {
            self.fail(failure);
        }
        // Nothing from here on changes the outcome.
        let _ = self.wait_for(None, |progress| progress.released);
        if let Some(behaviour) = behaviour.as_mut().filter(|_| self.progress.all == Stage::Done) {
            let _ = self.close(behaviour);
        }
        result
    }

    /// Gives false if the workload has ended without it.
    pub fn await_start(&mut self) -> Result<bool, Failure> {
        let (control, Workload { at, after, .. }) = (self.control, self.workload);
        self.wait_for(Some(self.clock.epoch + *at), |progress| progress.ended)?;
        let free = || after.is_none_or(|other| control.lets_followers_start(other));
        self.wait_for(None, |progress| progress.ended || free())?;
        Ok(!self.progress.ended)
    }

    fn drive<P: Behaviour>(&mut self, behaviour: &mut P) -> Result<(), Failure> {
        while !self.refresh().ended && self.progress.round == self.round {
            for _ in 0..EVENT_BATCH {
                let Some(event) = behaviour.transport().poll()? else { break };
                behaviour.handle(self, event)?;
            }
            let deadline = behaviour.act(self)?;
            self.wait(&[&self.waker, behaviour.transport()], deadline)?;
        }
        Ok(())
    }

    /// A message that arrives even now is one too many, and is counted as such.
    fn close<P: Behaviour>(&mut self, behaviour: &mut P) -> Result<(), Failure> {
        let deadline = self.ctx.now() + 4 * self.clock.longest_flight;
        if behaviour.start_closing() {
            while let Some(event) = behaviour.transport().wait_until(deadline)? {
                behaviour.handle(self, event)?;
            }
        }
        Ok(())
    }

    fn fail(&mut self, failure: &mut Failure) {
        let at = self.ctx.now();
        // A device that went before its transport was set up shows only as a call that fails.
        if failure.outcome == Outcome::CallFailed && self.ctx.query_device().is_err() {
            failure.outcome = Outcome::DeviceError;
        }
        if failure.may_be_an_echo() {
            // A transport closes its connection before it tells its caller why. Let that end speak.
            let _ = self.wait_for(Some(at + self.clock.longest_flight), |progress| progress.ended);
        }
        blame(self.control, self.role, failure, at - self.clock.epoch);
    }

    /// Ends the workload with this failure, now.
    pub fn blame(&self, failure: &Failure) {
        blame(self.control, self.role, failure, self.ctx.now() - self.clock.epoch);
    }

    /// Makes [`wait_for`](Self::wait_for) look again.
    pub fn notifier(&self) -> impl Fn() + use<> {
        let waker = self.waker.clone();
        // This fails only if the host has crashed, and then nobody waits.
        move || drop(waker.set_alarm(Some(Instant::ZERO)))
    }

    fn refresh(&mut self) -> Progress {
        self.progress = self.control.progress(self.role.workload);
        self.progress
    }

    pub fn wait_for(
        &mut self,
        deadline: Option<Instant>,
        enough: impl Fn(Progress) -> bool,
    ) -> Result<(), Failure> {
        while !enough(self.refresh()) && deadline.is_none_or(|end| self.ctx.now() < end) {
            self.wait(&[&self.waker], deadline)?;
        }
        Ok(())
    }

    /// The waker comes first. It is reset before progress is read, so no wake-up is missed.
    fn wait(&self, sources: &[&dyn Waitable], deadline: Option<Instant>) -> Result<(), Failure> {
        if self.ctx.wait(sources, deadline)? == Some(0) {
            self.waker.set_alarm(None)?;
        }
        Ok(())
    }

    /// Whether another participant has restarted, so that this one must start over.
    pub fn is_outdated(&self) -> bool {
        self.control.progress(self.role.workload).round != self.round
    }

    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// Whether every participant is at least this far.
    pub fn all_reached(&self, stage: Stage) -> bool {
        self.progress.all >= stage
    }

    /// Blocks until they are. Its error is never heard, since the round has ended by then.
    pub fn await_all(&mut self, stage: Stage) -> Result<(), Failure> {
        let round = self.round;
        let is_over = move |progress: Progress| progress.ended || progress.round != round;
        self.wait_for(None, |progress| is_over(progress) || progress.all >= stage)?;
        if is_over(self.progress) { Err(Failure::other("the round has ended")) } else { Ok(()) }
    }

    pub fn reach(&mut self, stage: Stage) {
        if std::mem::replace(&mut self.stage, stage) != stage {
            self.post(Update::Reached { rank: self.role.rank, stage });
        }
    }

    /// Puts up the address that [`address_of`](Self::address_of) gives the others.
    pub fn publish(&mut self, address: Vec<u8>) {
        self.post(Update::Address { rank: self.role.rank, bytes: address });
        self.reach(Stage::Addressed);
    }

    pub fn address_of(&self, rank: usize) -> Vec<u8> {
        self.control.address(self.role.workload, rank)
    }

    /// An address that was published as text.
    pub fn parse_address_of<T: FromStr>(&self, rank: usize) -> Result<T, Failure> {
        let parsed = String::from_utf8_lossy(&self.address_of(rank)).parse();
        parsed.map_err(|_| Failure::other("another participant gave no usable address"))
    }

    pub fn post(&self, update: Update) {
        let now = self.ctx.now() - self.clock.epoch;
        if !self.is_outdated() {
            self.control.post(self.role.workload, update, now);
        }
    }

    pub fn count(&self, counter: Counter) {
        self.control.count(self.role.workload, counter);
    }

    /// Counts a breach of the workload's promise, which ends it.
    pub(super) fn breach(&self, Breach(counter, cause): Breach) -> Failure {
        self.count(counter);
        Failure::other(cause)
    }

    /// The workload's messages, if it has `streams` times as many as one sender sends.
    pub(super) fn payloads(&self, streams: u64) -> Payloads {
        let Workload { id, traffic, .. } = self.workload;
        let key = id.bytes().map(u64::from).fold(self.control.scenario.seed, digest);
        Payloads::new(key, traffic.size, traffic.messages * streams)
    }
}

impl Drop for Participant<'_> {
    fn drop(&mut self) {
        self.control.leave(self.role.workload, self.role.rank);
    }
}

fn blame(control: &ControlPlane, role: Role, failure: &Failure, at: Duration) {
    let cause = format!("on {}, {}", control.scenario.hosts[role.host].name, failure.cause);
    control.end(role.workload, Ending::failure(failure.outcome, cause, at));
}
