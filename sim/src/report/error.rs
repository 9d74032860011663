//! Why a simulation could not be built, or did not finish.

use std::collections::BTreeSet;
use std::sync::Arc;

use verbsim_verbs::Instant;
use verbsim_verbs::raw::ThreadHandle;

use super::{Diagnosis, Stack};

/// Why a simulation could not be built, or did not finish.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum SimError {
    /// The description of the fabric or of a fault is wrong.
    Config(String),
    /// A program returned an error.
    Failed(ProgramFailure),
    /// A program panicked.
    Panicked(ProgramFailure),
    /// Every thread waits, and nothing is left that could wake one.
    Deadlock(Hang),
    /// The simulated time ran out.
    Timeout(Hang),
    /// The programs ended well, but the checker found an error, or a warning in a strict run.
    #[non_exhaustive]
    Found {
        /// The seed that replays it.
        seed: u64,
        /// What it found.
        diagnosis: Diagnosis,
    },
}

/// How a program ended badly.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProgramFailure {
    /// The seed that replays it.
    pub seed: u64,
    /// When.
    pub at: Instant,
    /// The program's host.
    pub host: String,
    /// Its error, or what it panicked with.
    pub message: String,
    /// What the checker found until then.
    pub diagnosis: Diagnosis,
}

/// Who waits for what in a run that cannot go on.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hang {
    /// The seed that replays it.
    pub seed: u64,
    /// When the run was given up.
    pub at: Instant,
    /// A sentence for each unfinished thread, then one for each queue pair with stuck work, and for
    /// each pause storm or deadlock of flow control. Four or more that are alike share one, which begins with `each of`.
    pub waits: Vec<String>,
    /// The places in `waits` of the threads that wait for an alarm alone.
    pub alarm_waits: Arc<BTreeSet<usize>>,
    /// The hosts where a thread waits for a lock or spins on memory, by name.
    // The sets are behind pointers, to keep a `SimError` small enough to return.
    pub stuck_hosts: Arc<BTreeSet<String>>,
    /// The threads of each of the first `waits`.
    pub(crate) threads: Arc<Vec<Vec<(ThreadHandle, Stack)>>>,
    /// What the checker found until then, and in the hang itself.
    pub diagnosis: Diagnosis,
}

impl Hang {
    /// Where the threads of the sentence at this place in `waits` are, with each place once.
    pub fn stacks(&self, wait: usize) -> Vec<&Stack> {
        let mut seen = BTreeSet::from([String::new()]);
        let stacks = self.threads.get(wait).into_iter().flatten().map(|(_, stack)| stack);
        stacks.filter(|stack| seen.insert(stack.to_string())).collect()
    }

    /// That sentence, with those places.
    pub fn locate(&self, wait: usize) -> String {
        const MOST_SHOWN: usize = 4;
        let stacks = self.stacks(wait);
        let more = stacks.len().checked_sub(MOST_SHOWN + 1);
        let places = stacks.iter().take(MOST_SHOWN).map(|stack| stack.after("; at "));
        let more = more.map(|more| format!("; and at {} more", more + 1));
        self.waits[wait].clone() + &places.chain(more).collect::<String>()
    }

    /// Gives the threads the stacks that `take` has.
    #[doc(hidden)]
    pub fn take_stacks(&mut self, mut take: impl FnMut(ThreadHandle) -> Option<Stack>) {
        for (thread, stack) in Arc::make_mut(&mut self.threads).iter_mut().flatten() {
            take(*thread).inspect(|taken| stack.fill(taken));
        }
    }
}

verbsim_abi::prints!(Display for SimError: |it, f| {
    let (what, hang) = match it {
        Self::Config(problem) => return f.write_str(problem),
        Self::Failed(failure) | Self::Panicked(failure) => {
            let ProgramFailure { seed, at, host, message, diagnosis } = failure;
            let how = if matches!(it, Self::Failed(_)) { "failed" } else { "panicked" };
            return write!(
                f,
                "the program on {host} {how} at {at} (seed {seed}): {message}{diagnosis}"
            );
        }
        Self::Found { seed, diagnosis } => {
            return write!(f, "the checker failed the run (seed {seed}):{diagnosis}");
        }
        Self::Deadlock(hang) => ("deadlock", hang),
        Self::Timeout(hang) => ("timeout", hang),
    };
    write!(f, "{what} at {} (seed {}):", hang.at, hang.seed)?;
    (0..hang.waits.len()).try_for_each(|wait| write!(f, "\n  {}", hang.locate(wait)))?;
    hang.diagnosis.fmt(f)
});

// `unwrap` and a test that returns `Err` print this form, so it is the explanation too.
verbsim_abi::prints!(Debug for SimError as Display);

impl std::error::Error for SimError {}
