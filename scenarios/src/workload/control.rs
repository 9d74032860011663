//! Where a run's participants tell each other how far they are.
//!
//! None of this crosses the fabric, so faults cannot touch it. When hosts run in separate
//! processes, each has a control plane, and a relay copies updates between them.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use strum::EnumCount;
use verbsim_sim::Hang;
use verbsim_verbs::{Instant, WaitSet};

use crate::report::WorkloadReport;
use crate::scenario::Workload;
use crate::{Counter, Outcome, Scenario};

/// How far a participant is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Stage {
    #[default]
    Absent,
    /// Its address has been published.
    Addressed,
    /// Others may send to it.
    Ready,
    /// It has no more to send.
    Sent,
    /// It has all that it was waiting for. It keeps running, since others may need it to.
    Done,
}

const STAGES: [Stage; 5] =
    [Stage::Absent, Stage::Addressed, Stage::Ready, Stage::Sent, Stage::Done];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Update {
    Reached {
        #[serde(rename = "seat")]
        rank: usize,
        stage: Stage,
    },
    /// What others need to reach the participant.
    Address {
        #[serde(rename = "seat")]
        rank: usize,
        bytes: Vec<u8>,
    },
    /// A digest of the order in which a participant got every message, which all must share.
    Order(u64),
    Ended(Ending),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ending {
    pub outcome: Outcome,
    pub cause: Option<String>,
    /// Since the start of the run.
    pub at: Duration,
}

impl Ending {
    pub fn failure(outcome: Outcome, cause: String, at: Duration) -> Self {
        Self { outcome, cause: Some(cause), at }
    }

    fn interruption(at: Duration) -> Self {
        Self { outcome: Outcome::Interrupted, cause: None, at }
    }
}

/// A workload's state, as a participant needs it at every step.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    /// The stage that all participants have reached.
    pub all: Stage,
    pub ended: bool,
    /// Every process knows that it has ended, so none will take a teardown for a failure.
    pub released: bool,
    /// How often its participants have had to start over.
    pub round: u64,
}

type Relay = Box<dyn Fn(usize, Update) + Send + Sync>;

pub(crate) struct ControlPlane {
    pub scenario: Scenario,
    counts: Vec<[AtomicU64; Counter::COUNT]>,
    /// Never held across a verbs call.
    states: Mutex<Vec<State>>,
    relay: Option<Relay>,
}

#[derive(Default)]
struct State {
    ranks: Vec<RankState>,
    /// How many ranks are at each stage.
    census: [usize; STAGES.len()],
    progress: Progress,
    ending: Option<Ending>,
    /// The messages, in the order of whichever member here has got furthest.
    order: Vec<u64>,
    order_digest: Option<u64>,
}

#[derive(Default)]
struct RankState {
    stage: Stage,
    address: Vec<u8>,
    lives: u64,
    waker: Option<WaitSet>,
}

impl ControlPlane {
    /// With a `relay`, which is given every update, its owner must [release](Self::release) workloads.
    pub fn new(scenario: &Scenario, relay: Option<Relay>) -> Self {
        let states = scenario.workloads.iter().map(|workload| State {
            ranks: workload.hosts.iter().map(|_| RankState::default()).collect(),
            census: [workload.hosts.len(), 0, 0, 0, 0],
            ..State::default()
        });
        Self {
            counts: scenario.workloads.iter().map(|_| Default::default()).collect(),
            states: Mutex::new(states.collect()),
            scenario: scenario.clone(),
            relay,
        }
    }

    fn states(&self) -> MutexGuard<'_, Vec<State>> {
        self.states.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Registers a participant, to be woken through `waker`. Gives how often that was done before.
    pub fn enter(&self, workload: usize, rank: usize, waker: WaitSet) -> u64 {
        let rank = &mut self.states()[workload].ranks[rank];
        rank.waker = Some(waker);
        rank.lives += 1;
        rank.lives - 1
    }

    pub fn leave(&self, workload: usize, rank: usize) {
        let waker = self.states()[workload].ranks[rank].waker.take();
        drop(waker);
    }

    /// How many times a participant has started in this process.
    pub fn lives(&self, workload: usize, rank: usize) -> u64 {
        self.states()[workload].ranks[rank].lives
    }

    pub fn stage(&self, workload: usize, rank: usize) -> Stage {
        self.states()[workload].ranks[rank].stage
    }

    /// Has every participant start over. What they say of the last round no longer counts.
    pub fn start_over(&self, workload: usize) {
        self.change(workload, |state| {
            if state.ending.is_none() {
                state.ranks.iter_mut().for_each(|rank| rank.stage = Stage::Absent);
                state.census = [state.ranks.len(), 0, 0, 0, 0];
                (state.order, state.order_digest) = (Vec::new(), None);
                state.progress =
                    Progress { round: state.progress.round + 1, ..Progress::default() };
            }
        });
    }

    pub fn progress(&self, workload: usize) -> Progress {
        self.states()[workload].progress
    }

    /// Whether it has ended or, if it is in the background, started.
    pub fn lets_followers_start(&self, workload: usize) -> bool {
        self.scenario.workloads[workload].lets_followers_start(self.progress(workload))
    }

    pub fn address(&self, workload: usize, rank: usize) -> Vec<u8> {
        self.states()[workload].ranks[rank].address.clone()
    }

    pub fn count(&self, workload: usize, counter: Counter) {
        self.counts[workload][counter as usize].fetch_add(1, Ordering::Relaxed);
    }

    /// The message that members have at `position`. The first to get that far decides it.
    pub fn agree(&self, workload: usize, position: usize, message: u64) -> u64 {
        let order = &mut self.states()[workload].order;
        if position == order.len() {
            order.push(message);
        }
        order[position]
    }

    /// Posts an update from this process.
    pub fn post(&self, workload: usize, update: Update, now: Duration) {
        if let Some(relay) = self.relay.as_ref().filter(|_| !matches!(update, Update::Ended(_))) {
            relay(workload, update.clone());
        }
        self.apply(workload, update, now);
    }

    /// Ends a workload, unless it has ended already.
    pub fn end(&self, workload: usize, ending: Ending) {
        self.apply(workload, Update::Ended(ending), Duration::ZERO);
    }

    /// Fails a workload that has passed.
    pub fn overturn(&self, workload: usize, ending: Ending) {
        let passed = &mut self.states()[workload].ending;
        if passed.as_ref().is_some_and(|it| it.outcome == Outcome::Ok)
            && !self.scenario.is_stopped()
        {
            *passed = Some(ending);
        }
    }

    /// Takes in an update without passing it on. Each control plane does announce a workload's end, once.
    pub fn apply(&self, workload: usize, update: Update, now: Duration) {
        let ended = self.change(workload, |state| {
            let is_order = matches!(update, Update::Order(_));
            let mut ending = state.apply(update, now)?;
            // Ctrl-C reaches programs too, so how one ends after it says nothing.
            if self.scenario.is_stopped() {
                ending = Ending::interruption(ending.at);
            }
            if is_order {
                self.count(workload, Counter::OutOfOrder);
            }
            state.progress.ended = true;
            state.progress.released = self.relay.is_none();
            Some(state.ending.insert(ending).clone())
        });
        let Some(ending) = ended else { return };
        if !self.scenario.workloads[workload].is_background() {
            self.end_background_if_alone(ending.at);
        }
        if let Some(relay) = &self.relay {
            relay(workload, Update::Ended(ending));
        }
    }

    /// Background workloads end with the last of the others, and pass if they are running then.
    fn end_background_if_alone(&self, at: Duration) {
        let is_awaited =
            |(state, it): (&State, &Workload)| !state.progress.ended && !it.is_background();
        if self.states().iter().zip(&self.scenario.workloads).any(is_awaited) {
            return;
        }
        for (index, _) in
            self.scenario.workloads.iter().enumerate().filter(|(_, it)| it.is_background())
        {
            let cause = "it was not running when the other workloads ended";
            let ending = match self.progress(index).all {
                Stage::Absent => Ending::failure(Outcome::Failed, cause.into(), at),
                _ => Ending { outcome: Outcome::Ok, cause: None, at },
            };
            self.end(index, ending);
        }
    }

    pub fn release(&self, workload: usize) {
        self.change(workload, |state| state.progress.released = true);
    }

    /// Wakes those whom a change concerns: the workload's participants, and its followers'.
    fn change<T>(&self, workload: usize, change: impl FnOnce(&mut State) -> T) -> T {
        let mut states = self.states();
        let before = states[workload].progress;
        let result = change(&mut states[workload]);
        let after = states[workload].progress;
        if before == after {
            return result;
        }
        let frees = self.scenario.workloads[workload].lets_followers_start(after);
        let follows = |other: &Workload| frees && other.after == Some(workload);
        let wakers: Vec<WaitSet> = (states.iter().zip(&self.scenario.workloads).enumerate())
            .filter(|(index, (_, other))| *index == workload || follows(other))
            .flat_map(|(_, (state, _))| state.ranks.iter().filter_map(|rank| rank.waker.clone()))
            .collect();
        drop(states);
        for waker in wakers {
            // This fails only if the participant's host has crashed, and then nobody waits.
            let _ = waker.set_alarm(Some(Instant::ZERO));
        }
        result
    }

    /// Ends every workload that is still running, through no fault of its own.
    pub fn interrupt(&self, at: Duration) {
        (0..self.counts.len()).for_each(|workload| self.end(workload, Ending::interruption(at)));
    }

    /// Ends every workload that is still running. `hang` says who waits for what, if that is known.
    pub fn time_out(&self, hang: Option<&Hang>) {
        let timeout = self.scenario.timeout;
        let mut waits = hang.map_or(String::new(), |hang| {
            // A participant who waits for an alarm alone waits only for this control plane.
            let telling = (0..hang.waits.len()).filter(|at| !hang.alarm_waits.contains(at));
            telling.map(|at| format!("\n  {}", hang.locate(at))).collect()
        });
        let workloads = &self.scenario.workloads;
        let running: Vec<_> = self.states().iter().map(|state| state.ending.is_none()).collect();
        let late = |index: usize| running[index] && !workloads[index].is_background();
        for (index, workload) in workloads.iter().enumerate().filter(|(index, _)| late(*index)) {
            let cause = match workload.after.filter(|other| late(*other)) {
                Some(other) => format!("it never started, as {} never ended", workloads[other].id),
                // The waits are of the whole run, so once is enough.
                None => {
                    let (late, waits) = (self.laggards(index), std::mem::take(&mut waits));
                    format!("{late} had not finished after {timeout:?}{waits}")
                }
            };
            self.end(index, Ending::failure(Outcome::Timeout, cause, timeout));
        }
    }

    /// The hosts whose participants in a workload are not done.
    fn laggards(&self, workload: usize) -> String {
        let states = self.states();
        let ranks = states[workload].ranks.iter().zip(&self.scenario.workloads[workload].hosts);
        let late = ranks.filter(|(rank, _)| rank.stage < Stage::Done);
        let names = late.map(|(_, host)| &*self.scenario.hosts[*host].name);
        names.collect::<IndexSet<_>>().into_iter().collect::<Vec<_>>().join(", ")
    }

    /// What each workload has done. One that has not ended counts as failed.
    pub fn reports(&self) -> IndexMap<String, WorkloadReport> {
        let states = self.states();
        let all = self.scenario.workloads.iter().zip(&self.counts).zip(states.iter());
        all.map(|((workload, counts), State { ending, .. })| {
            let count = |counter| (counter, counts[counter as usize].load(Ordering::Relaxed));
            let report = WorkloadReport {
                outcome: ending.as_ref().map_or(Outcome::Failed, |ending| ending.outcome),
                counts: workload.counters().map(count).collect(),
                finished_ns: ending.as_ref().map(|ending| (Instant::ZERO + ending.at).as_nanos()),
                cause: ending.as_ref().and_then(|ending| ending.cause.clone()),
                ..WorkloadReport::default()
            };
            (workload.id.clone(), report)
        })
        .collect()
    }
}

impl Workload {
    fn lets_followers_start(&self, progress: Progress) -> bool {
        progress.released || (self.is_background() && progress.all >= Stage::Ready)
    }
}

impl State {
    /// Gives the workload's ending, if this update brings it about. The first ending stands.
    fn apply(&mut self, update: Update, now: Duration) -> Option<Ending> {
        match update {
            _ if self.ending.is_some() => None,
            Update::Reached { rank, stage } => {
                let before = std::mem::replace(&mut self.ranks.get_mut(rank)?.stage, stage);
                self.census[before as usize] -= 1;
                self.census[stage as usize] += 1;
                self.progress.all = STAGES.into_iter().find(|s| self.census[*s as usize] > 0)?;
                let done = self.progress.all == Stage::Done;
                done.then_some(Ending { outcome: Outcome::Ok, cause: None, at: now })
            }
            Update::Address { rank, bytes } => {
                self.ranks.get_mut(rank)?.address = bytes;
                None
            }
            Update::Order(digest) => {
                (*self.order_digest.get_or_insert(digest) != digest).then(|| {
                    let cause = "the members got the messages in different orders";
                    Ending::failure(Outcome::Failed, cause.into(), now)
                })
            }
            Update::Ended(ending) => Some(ending),
        }
    }
}
