//! What a search has found, and how it reads.

use super::minimise::Shrunk;
use crate::Fault;
use crate::fault::Source;

/// The environment variable that replaces a test's seeds by one.
pub(super) const SEED: &str = "VERBSIM_SEED";

/// A failure that a search found. It prints with the way to replay it.
#[derive(Clone, PartialEq)]
pub struct Counterexample {
    pub(super) seed: u64,
    pub(super) message: String,
    pub(super) sequel: Sequel,
}

/// What became of a failure.
#[derive(Clone, PartialEq)]
pub(super) enum Sequel {
    Shrunk(Shrunk),
    /// The seed did not fail again.
    Unrepeatable,
    /// The environment named the seed, for someone to watch the run as it is.
    Replayed,
    /// It is the failure of the whole search, and of no one run.
    NeverFired,
}

impl Counterexample {
    /// The seed that failed. If a fault never fired, the first seed.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The error or panic of the smallest run that failed.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The fewest faults that fail in the same way under that seed. `None` if the seed did not fail
    /// a second time, or `VERBSIM_SEED` named it.
    pub fn faults(&self) -> Option<&[Fault]> {
        if let Sequel::Shrunk(shrunk) = &self.sequel { Some(&shrunk.faults) } else { None }
    }
}

verbsim_abi::prints!(Display for Counterexample: |it, f| {
    let Self { seed, message, sequel } = it;
    if *sequel == Sequel::NeverFired {
        return f.write_str(message);
    }
    // A `SimError` names the seed too.
    let message = message.replacen(&format!(" (seed {seed})"), "", 1);
    writeln!(f, "seed {seed} failed: {message}\n")?;
    if *sequel == Sequel::Replayed {
        return write!(f, "Run it without {SEED} to have it shrunk.");
    }
    let Sequel::Shrunk(Shrunk { faults, size, original_size, is_minimal, switches, .. }) = sequel
    else {
        return f.write_str(
            "It did not fail in the same way again, so the test depends on more than its \
             seed: a real clock, a HashMap's order, or state that outlives a run.",
        );
    };
    writeln!(f, "{SEED}={seed} replays it.")?;
    match size {
        0 => writeln!(f, "It fails with none of the search's faults:\n")?,
        1 if *original_size == 1 && *is_minimal => writeln!(f, "It needs its one fault:\n")?,
        _ => {
            let doubt = if *is_minimal { "" } else { " (or fewer)" };
            writeln!(
                f,
                "It needs {size}{doubt} of its {original_size} faults and decisions:\n"
            )?
        }
    }
    write!(f, "    Sim::builder()\n        .seed({seed})")?;
    faults.iter().try_for_each(|fault| write!(f, "\n        .fault({})", Source(fault)))?;
    if !switches.is_empty() {
        f.write_str("\n\nThe switches that matter:\n")?;
    }
    switches.iter().try_for_each(|switch| write!(f, "\n    {switch}"))
});

// `unwrap` and `assert_eq!` print this form, so it is the explanation too.
verbsim_abi::prints!(Debug for Counterexample as Display);

impl std::error::Error for Counterexample {}
