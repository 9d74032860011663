//! Random sequences of valid and invalid calls, compared between a target and the simulator.
//!
//! A sequence runs on the simulator first, which gives each step's return code, completions and
//! states, and the final memory. The target must then show the same.
//!
//! A real device never says that it has fallen quiet, so a hurried run may misjudge it. A sequence
//! that disagrees is therefore run again at leisure, and counts only if it disagrees again.
//!
//! So a difference that shows only now and then can be missed.
//!
//! A seed chooses an RC, UC or UD pair and some 20 steps: lists of requests of every opcode,
//! receives, state changes, deregistration and reconnection, with bad keys, ranges, domains,
//! permissions, sizes, states and masks mixed in. The steps run on the simulator and then on
//! Soft-RoCE, in one process. After each, the return code, both states and the defined fields of
//! each queue's completions must agree; at the end, so must the memory. A failure prints its seed
//! and the sequence, shrunk until no step can go.
//!
//! A request that may run into a known difference is taken from its list, and the rest of the list
//! is posted. `allowance` holds all that is left out, and every status that is translated. So held
//! sends in SQD, SQE, misaligned atomics and oversized datagrams are not compared. A step that
//! would make no call is not counted. The guest's run also removes one entry from the table, and
//! requires that the test then fails.
//!
//! - What is undefined is kept out: a bad local buffer is bad from its first byte, a request behind
//!   a READ is fenced, and datagrams' headers are not compared. Masks never name an alternate path.
//! - Shared receive queues, multicast, the connection manager and asynchronous events are left to
//!   the cases.

mod allowance;
mod executor;
mod observation;
mod sequence;

use std::collections::BTreeMap;
use std::time::Duration;

use verbsim_sim::Sim;
use verbsim_verbs::{AckTimeout, LinkLayer};

use self::allowance::Allowances;
use self::executor::{Executor, Memories};
use self::observation::Observation;
use self::sequence::{Sequence, Step};
use crate::fixture::{Checked, Stop};
use crate::softroce::Quirk;
use crate::{Difference, Target};

/// Compares a target with the simulator.
#[derive(Debug)]
pub struct Differential<'a> {
    target: &'a Target,
    reference: Target,
    allowances: Allowances<'a>,
}

/// How much the sequences that agreed have covered.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Coverage {
    /// Sequences.
    pub sequences: u64,
    /// Those among them that agreed only when run at leisure.
    pub repeated: u64,
    /// Steps that were compared. Each made at least one call.
    pub steps: u64,
    /// Those among them whose call was refused.
    pub refusals: u64,
    /// Requests that those steps offered to a send queue.
    pub requests: u64,
    /// Further requests that were left out, by the first quirk that each would have run into.
    pub left_out: BTreeMap<String, u64>,
    /// Completions that were compared, by their opcode or, for failures, their status.
    pub completions: BTreeMap<String, u64>,
}

/// A sequence on which the two differ, with no step to spare.
#[derive(Debug)]
pub struct Disagreement {
    sequence: Sequence,
    /// The seed that the sequence came from.
    pub seed: u64,
    /// The first difference. The simulator gives what is expected.
    pub difference: Difference,
}

/// How long a run waits.
#[derive(Debug, Clone, Copy)]
struct Pace {
    ack_timeout: AckTimeout,
    /// For what the simulator showed.
    patience: Duration,
    /// For anything more.
    settling: Duration,
}

const HURRIED: Pace = Pace {
    ack_timeout: AckTimeout(12),
    patience: Duration::from_millis(300),
    settling: Duration::from_micros(500),
};
const LEISURELY: Pace = Pace {
    ack_timeout: AckTimeout(17),
    patience: Duration::from_secs(4),
    settling: Duration::from_millis(100),
};

/// What the simulator did with the steps of a sequence that the allowances left.
struct Script {
    steps: Vec<(Step, Observation)>,
    /// The quirk behind each request that was left out.
    left_out: Vec<Quirk>,
    memories: Memories,
}

impl<'a> Differential<'a> {
    /// The sequences and the comparison step round `quirks`, and nothing else. On Soft-RoCE they
    /// must include [`Quirk::InvalidateCrashes`], or a sequence may crash the kernel.
    pub fn new(target: &'a Target, quirks: &'a [Quirk]) -> Self {
        let reference = Target::simulator(|| Sim::builder().link_layer(LinkLayer::Roce));
        Self { target, reference, allowances: Allowances(quirks) }
    }

    /// Checks the sequence of each seed, and stops at the first that disagrees.
    pub fn check(
        &self,
        seeds: impl IntoIterator<Item = u64>,
    ) -> Result<Coverage, Box<Disagreement>> {
        let mut coverage = Coverage::default();
        for seed in seeds {
            let sequence = Sequence::generate(seed);
            match self.compare(&sequence) {
                Ok((script, repeated)) => coverage.add(&script, repeated),
                Err(difference) => {
                    return Err(self.shrink(Disagreement { sequence, seed, difference }).into());
                }
            }
        }
        Ok(coverage)
    }

    /// Also says whether the target needed a second run.
    fn compare(&self, sequence: &Sequence) -> Result<(Script, bool), Difference> {
        let script = self.record(sequence)?;
        let repeated = self.replay(sequence, &script, HURRIED).is_err();
        if repeated {
            self.replay(sequence, &script, LEISURELY)?;
        }
        Ok((script, repeated))
    }

    fn record(&self, sequence: &Sequence) -> Checked<Script> {
        self.reference.with_bench(None, |bench| {
            let mut executor = Executor::new(bench, &sequence.setup, HURRIED.ack_timeout)?;
            let (mut steps, mut left_out) = (Vec::new(), Vec::new());
            for step in &sequence.steps {
                let step = self.allowances.trim(step, &executor, &mut left_out);
                let Some(step) = step.filter(|step| executor.makes_a_call(step)) else { continue };
                let mut seen = executor.execute(&step)?;
                executor.observe_after(LEISURELY.patience, &mut seen)?;
                self.allowances.imitate(&step, &mut executor, &mut seen)?;
                steps.push((step, seen));
            }
            Ok(Script { steps, left_out, memories: executor.memories() })
        })
    }

    fn replay(&self, sequence: &Sequence, script: &Script, pace: Pace) -> Checked {
        self.target.with_bench(None, |bench| {
            let mut executor = Executor::new(bench, &sequence.setup, pace.ack_timeout)?;
            for (step, expected) in &script.steps {
                let mut seen = executor.execute(step)?;
                bench.a.until(pace.patience, || {
                    executor.observe(&mut seen)?;
                    Ok(seen.has_caught_up_with(expected).then_some(()))
                })?;
                executor.observe_after(pace.settling, &mut seen)?;
                seen.compare(expected, step)?;
            }
            executor.memories().compare(&script.memories)
        })
    }

    /// Drops steps and requests for as long as a disagreement remains.
    fn shrink(&self, mut least: Disagreement) -> Disagreement {
        let mut tried = 0;
        while let Some(sequence) = least.sequence.reductions().into_iter().nth(tried) {
            match self.compare(&sequence) {
                Ok(_) => tried += 1,
                Err(difference) => {
                    (least, tried) = (Disagreement { sequence, difference, ..least }, 0)
                }
            }
        }
        least
    }
}

impl Coverage {
    fn add(&mut self, script: &Script, repeated: bool) {
        self.sequences += 1;
        self.repeated += u64::from(repeated);
        for quirk in &script.left_out {
            *self.left_out.entry(format!("{quirk:?}")).or_default() += 1;
        }
        for (step, seen) in &script.steps {
            self.steps += 1;
            if let Step::Post(_, list) = step {
                self.requests += list.len() as u64;
            }
            self.refusals += u64::from(seen.refusal.is_some());
            for done in seen.ends.iter().flat_map(|end| end.sends.iter().chain(&end.receives)) {
                *self.completions.entry(done.kind()).or_default() += 1;
            }
        }
    }
}

impl Disagreement {
    /// The steps in its sequence.
    pub fn steps(&self) -> usize {
        self.sequence.steps.len()
    }
}

impl From<Stop> for Difference {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Differs(difference) => difference,
            Stop::NotApplicable(reason) => Self::new("the target", "all that is needed", reason),
        }
    }
}

verbsim_abi::prints!(Display for Disagreement: |it, f| {
    writeln!(f, "seed {}: {}", it.seed, it.difference)?;
    writeln!(f, "the least sequence that disagrees, from {:?}:", it.sequence.setup)?;
    it.sequence.steps.iter().try_for_each(|step| writeln!(f, "  {step:?}"))
});

impl std::error::Error for Disagreement {}
