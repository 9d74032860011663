//! One run of a test, and its verdict.

use std::cell::Cell;
use std::rc::Rc;

use super::counterexample::{Counterexample, Sequel};
use super::minimise::{Trial, gist, shrink};
use super::panics;
use crate::world::{Calls, Legacy};
use crate::{Fault, Observer, Rule, Sim, SimBuilder, SimError};

/// A test under one seed.
pub(super) struct Subject<'a> {
    pub seed: u64,
    /// Whether the environment named the seed, for someone to watch the run as it is.
    pub is_replay: bool,
    pub test: &'a mut dyn FnMut(SimBuilder) -> Result<(), String>,
}

pub(super) struct Failure {
    pub message: String,
    panicked_at: Option<String>,
    /// The rule that it broke, if the checker failed it.
    rule: Option<Rule>,
}

/// What a run has left.
pub(super) struct Run {
    /// The simulation, if the test built one.
    pub sim: Option<Sim>,
    pub failure: Option<Failure>,
}

impl Subject<'_> {
    pub fn run(&mut self, faults: &[Fault], observer: Option<impl Observer + 'static>) -> Run {
        let builder = observer.into_iter().fold(Sim::builder(), SimBuilder::observer);
        self.run_from(if self.is_replay { builder.stacks(true) } else { builder }, faults)
    }

    /// Runs a failure once to learn which calls it names, and again to take their stacks.
    fn run_with_stacks(&mut self, faults: &[Fault]) -> Option<Failure> {
        let mut run = |calls| {
            let (mut builder, legacy) = (Sim::builder(), Legacy::default());
            builder.0.stacks.want(calls);
            builder.0.stacks.legacy = Some(legacy.clone());
            self.run_from(builder, faults).failure.zip(legacy.take())
        };
        let (_, first) = run(Calls::None).filter(|(_, (_, calls))| !calls.is_empty())?;
        let (failure, second) = run(Calls::These(first.1.clone()))?;
        (first == second).then_some(failure)
    }

    /// The checker and the programs have their say, whether or not the test asked them.
    fn run_from(&mut self, builder: SimBuilder, faults: &[Fault]) -> Run {
        let judge = Rc::new(Cell::new(None));
        let mut builder = faults.iter().cloned().fold(builder.seed(self.seed), SimBuilder::fault);
        builder.1.judge = Some(Rc::clone(&judge));
        let (result, panicked_at) = match self.is_replay {
            true => (panics::catch_aloud(|| (self.test)(builder)), None),
            false => panics::catch(|| (self.test)(builder)),
        };
        let sim = judge.take();
        let found = sim.as_ref().and_then(|sim| sim.overlooked_failure().or(sim.verdict().err()));
        let failure = result.err().or(found.as_ref().map(ToString::to_string)).map(|message| {
            let rule = match found.filter(|found| found.to_string() == message) {
                Some(SimError::Found { diagnosis, .. }) => {
                    diagnosis.findings.first().map(|it| it.rule)
                }
                _ => None,
            };
            Failure { message, panicked_at, rule }
        });
        Run { sim, failure }
    }

    pub fn shrink(&mut self, faults: &[Fault], mut failure: Failure) -> Counterexample {
        let seed = self.seed;
        if self.is_replay {
            return Counterexample { seed, message: failure.message, sequel: Sequel::Replayed };
        }
        let shrunk = shrink(faults, |faults, it| match self.run(faults, Some(it)).failure {
            Some(again) if again.is_like(&failure) => {
                failure = again;
                Trial::Same
            }
            _ => Trial::Other,
        });
        if let Some(again) = shrunk.as_ref().and_then(|it| self.run_with_stacks(&it.faults))
            && gist(&again.message) == gist(&failure.message)
        {
            failure = again;
        }
        let place = failure.panicked_at.map(|place| format!("at {place}: ")).unwrap_or_default();
        let sequel = shrunk.map_or(Sequel::Unrepeatable, Sequel::Shrunk);
        Counterexample { seed, message: place + &failure.message, sequel }
    }
}

impl Failure {
    fn is_like(&self, other: &Self) -> bool {
        (&self.panicked_at, self.rule) == (&other.panicked_at, other.rule)
            && gist(&self.message) == gist(&other.message)
    }
}
