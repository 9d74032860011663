//! What every participant does alike: wait for its start, poll, report, and stop.

use std::str::FromStr;
use std::time::Duration;

use verbsim_transports::Transport;
use verbsim_verbs::{Context, Instant, WaitSet, Waitable};

use super::board::{Board, Ending, Note, Progress, Stage};
use super::payload::{Breach, Payloads, digest};
use super::{Failure, Role, Workload};
use crate::Outcome;
use crate::report::Counter;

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

/// One kind of participant.
pub(super) trait Part {
    type Transport: Transport;

    fn transport(&mut self) -> &mut Self::Transport;

    fn handle(&mut self, seat: &mut Seat<'_>, event: Event<Self>) -> Result<(), Failure>;

    /// Does what is due. It is called again after any event or change of progress, and at the
    /// latest when it says.
    fn act(&mut self, seat: &mut Seat<'_>) -> Result<Option<Instant>, Failure>;

    /// Starts an orderly close, if it has one. That ends when `handle` fails.
    fn start_closing(&mut self) -> bool {
        false
    }
}

type Event<P> = <<P as Part>::Transport as Transport>::Event;

/// A participant's place in its workload.
pub(super) struct Seat<'a> {
    pub ctx: &'a Context,
    pub board: &'a Board,
    pub role: Role,
    pub workload: &'a Workload,
    pub clock: Clock,
    /// How many times its host has run it before.
    pub restarts: u64,
    progress: Progress,
    stage: Stage,
    bell: WaitSet,
}

impl<'a> Seat<'a> {
    pub fn take(
        board: &'a Board,
        role: Role,
        ctx: &'a Context,
        clock: Clock,
    ) -> Result<Self, Failure> {
        let bell = (ctx.create_wait_set(&[]).map_err(Failure::from))
            .inspect_err(|failure| blame(board, role, failure, ctx.now() - clock.epoch))?;
        Ok(Self {
            ctx,
            board,
            role,
            workload: &board.scenario.workloads[role.workload],
            clock,
            restarts: board.enter(role.workload, role.seat, bell.clone()),
            progress: Progress::default(),
            stage: Stage::Absent,
            bell,
        })
    }

    pub fn run<P: Part>(
        mut self,
        start: impl FnOnce(&mut Self) -> Result<P, Failure>,
    ) -> Result<(), Failure> {
        // The part outlives the report of its failure: its teardown makes its peers fail too.
        let mut part = None;
        let mut result = self.await_start().and_then(|go| match go {
            true => start(&mut self).and_then(|started| self.drive(part.insert(started))),
            false => Ok(()),
        });
        if let Err(failure) = &mut result {
            self.fail(failure);
        }
        // Nothing from here on changes the outcome.
        let _ = self.wait_for(None, |progress| progress.released);
        if let Some(part) = part.as_mut().filter(|_| self.progress.all == Stage::Done) {
            let _ = self.close(part);
        }
        result
    }

    /// Gives false if the workload has ended without it.
    pub fn await_start(&mut self) -> Result<bool, Failure> {
        let (board, Workload { at, after, .. }) = (self.board, self.workload);
        self.wait_for(Some(self.clock.epoch + *at), |progress| progress.ended)?;
        let free = || after.is_none_or(|other| board.lets_followers_start(other));
        self.wait_for(None, |progress| progress.ended || free())?;
        Ok(!self.progress.ended)
    }

    fn drive<P: Part>(&mut self, part: &mut P) -> Result<(), Failure> {
        while !self.refresh().ended {
            for _ in 0..EVENT_BATCH {
                let Some(event) = part.transport().poll()? else { break };
                part.handle(self, event)?;
            }
            let deadline = part.act(self)?;
            self.wait(&[&self.bell, part.transport()], deadline)?;
        }
        Ok(())
    }

    /// A message that arrives even now is one too many, and is counted as such.
    fn close<P: Part>(&mut self, part: &mut P) -> Result<(), Failure> {
        let deadline = self.ctx.now() + 4 * self.clock.longest_flight;
        if part.start_closing() {
            while let Some(event) = part.transport().wait_until(deadline)? {
                part.handle(self, event)?;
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
        blame(self.board, self.role, failure, at - self.clock.epoch);
    }

    /// Ends the workload with this failure, now.
    pub fn blame(&self, failure: &Failure) {
        blame(self.board, self.role, failure, self.ctx.now() - self.clock.epoch);
    }

    /// Makes [`wait_for`](Self::wait_for) look again.
    pub fn ringer(&self) -> impl Fn() + use<> {
        let bell = self.bell.clone();
        // This fails only if the host has crashed, and then nobody waits.
        move || drop(bell.set_alarm(Some(Instant::ZERO)))
    }

    fn refresh(&mut self) -> Progress {
        self.progress = self.board.progress(self.role.workload);
        self.progress
    }

    pub fn wait_for(
        &mut self,
        deadline: Option<Instant>,
        enough: impl Fn(Progress) -> bool,
    ) -> Result<(), Failure> {
        while !enough(self.refresh()) && deadline.is_none_or(|end| self.ctx.now() < end) {
            self.wait(&[&self.bell], deadline)?;
        }
        Ok(())
    }

    /// The bell comes first. It is silenced before the board is read, so no ring is missed.
    fn wait(&self, sources: &[&dyn Waitable], deadline: Option<Instant>) -> Result<(), Failure> {
        if self.ctx.wait(sources, deadline)? == Some(0) {
            self.bell.set_alarm(None)?;
        }
        Ok(())
    }

    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// Whether every participant is at least this far.
    pub fn all_reached(&self, stage: Stage) -> bool {
        self.progress.all >= stage
    }

    /// Blocks until they are. Its error is never heard, since the workload has ended by then.
    pub fn await_all(&mut self, stage: Stage) -> Result<(), Failure> {
        self.wait_for(None, |progress| progress.ended || progress.all >= stage)?;
        if self.progress.ended { Err(Failure::other("the workload has ended")) } else { Ok(()) }
    }

    pub fn reach(&mut self, stage: Stage) {
        if std::mem::replace(&mut self.stage, stage) != stage {
            self.post(Note::Reached { seat: self.role.seat, stage });
        }
    }

    /// Puts up the address that [`address_of`](Self::address_of) gives the others.
    pub fn publish(&mut self, address: Vec<u8>) {
        self.post(Note::Address { seat: self.role.seat, bytes: address });
        self.reach(Stage::Addressed);
    }

    pub fn address_of(&self, seat: usize) -> Vec<u8> {
        self.board.address(self.role.workload, seat)
    }

    /// An address that was published as text.
    pub fn parse_address_of<T: FromStr>(&self, seat: usize) -> Result<T, Failure> {
        let parsed = String::from_utf8_lossy(&self.address_of(seat)).parse();
        parsed.map_err(|_| Failure::other("another participant gave no usable address"))
    }

    pub fn post(&self, note: Note) {
        self.board.post(self.role.workload, note, self.ctx.now() - self.clock.epoch);
    }

    pub fn count(&self, counter: Counter) {
        self.board.count(self.role.workload, counter);
    }

    /// Counts a breach of the workload's promise, which ends it.
    pub fn breach(&self, Breach(counter, cause): Breach) -> Failure {
        self.count(counter);
        Failure::other(cause)
    }

    /// The workload's messages, if it has `streams` times as many as one sender sends.
    pub fn payloads(&self, streams: u64) -> Payloads {
        let Workload { id, traffic, .. } = self.workload;
        let key = id.bytes().map(u64::from).fold(self.board.scenario.seed, digest);
        Payloads::new(key, traffic.size, traffic.messages * streams)
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.board.leave(self.role.workload, self.role.seat);
    }
}

fn blame(board: &Board, role: Role, failure: &Failure, at: Duration) {
    let cause = format!("on {}, {}", board.scenario.hosts[role.host].name, failure.cause);
    board.end(role.workload, Ending::failure(failure.outcome, cause, at));
}
