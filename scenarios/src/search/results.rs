//! What a search found.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::inputs::ANOTHER_BUILD;
use super::tally::Tally;
use super::{Inputs, Met, Search, Seeds, Shard, layout};
use crate::{Scenario, VERSION};

/// What a search found. It serialises as the JSON result, and prints as a summary.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Results {
    /// The version of this format.
    pub version: u32,
    /// The release that searched. Another may do something else with the same seed.
    pub verbsim: String,
    /// The scenario's name.
    pub name: String,
    /// A digest of the scenario, with all that the command line changed but the seed.
    pub scenario: String,
    /// Whether warnings fail a run.
    pub strict: bool,
    /// Whether only safety was judged.
    pub safety_only: bool,
    /// Whether failures were to be shrunk.
    pub shrinks: bool,
    /// Whether every run was made, and none failed.
    pub passed: bool,
    /// Whether the search was stopped before its end.
    pub interrupted: bool,
    /// How many runs were judged.
    pub runs: u64,
    /// How many of them failed.
    pub failed: u64,
    /// How many passed although a workload failed, because it did so cleanly.
    pub excused: u64,
    /// How many may not replay, because their programs depend on more than the seed.
    pub not_replayable: u64,
    /// For a sweep, its seeds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sweep: Option<Swept>,
    /// For an exploration, how much there was to try and how much was tried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub coverage: Option<Vec<Coverage>>,
    /// For a sweep of every profile, how each fared.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub profiles: BTreeMap<String, Tried>,
    /// One for each cause, in the order of their names.
    pub failures: Vec<Failure>,
    /// The warnings of the runs that passed, by rule.
    pub warnings: BTreeMap<String, Warning>,
    /// How often each of the scenario's faults fired, over all runs.
    pub fault_hits: BTreeMap<String, u64>,
    /// The faults that fired in no run, unless that is allowed. A shard cannot tell.
    pub never_fired: Vec<String>,
    /// What its programs met, and what they never did. Results of an older release do not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub met: Option<Met>,
    /// For a shard, what else its runs depended on. Those of an older release do not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Inputs>,
}

/// The seeds of a sweep.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Swept {
    /// Those of the whole sweep.
    pub seeds: Seeds,
    /// Which part of it this is.
    pub shard: Option<Shard>,
    /// Those that an interruption left.
    pub not_run: Vec<Seeds>,
    /// Whether a fault that fires in no run is let pass without a word.
    pub allows_unfired: bool,
}

/// The runs on one profile.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tried {
    /// How many were judged.
    pub runs: u64,
    /// How many of them failed.
    pub failed: u64,
}

/// The runs whose last flipped decision is of one kind.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coverage {
    /// How many decisions each flips.
    pub depth: usize,
    /// `packets`, `calls`, `timing` or `schedule`.
    pub probe: String,
    /// The kind of packet, the call, or the kind of timing.
    pub kind: String,
    /// How many there are, among those that add to a run which was tried and passed.
    pub total: u64,
    /// How many were made.
    pub tried: u64,
    /// How many of those failed.
    pub failed: u64,
}

/// The runs that failed in one way. The details are those of the first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// What they have in common.
    pub cause: String,
    /// In a sweep of every profile, the one that they ran on. The cause starts with it too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// How many they are.
    pub runs: u64,
    /// The first one's seed.
    pub seed: u64,
    /// The lowest seeds.
    pub seeds: Vec<u64>,
    /// What an exploration added to the scenario's faults, as `--fault` takes them.
    pub added_faults: Vec<String>,
    /// Whether `run` calls it a failure only with `--strict`.
    pub needs_strict: bool,
    /// What went wrong, in sentences.
    pub failures: Vec<String>,
    /// Why its requests failed or its packets were dropped.
    pub explanations: Vec<String>,
    /// The findings that do not fail it by themselves.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The calls that its programs made and that the simulator lacks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unsupported_calls: Vec<String>,
    /// What its seed drew for each `chaos`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mixes: Vec<String>,
    /// The last lines that its programs printed, by workload. Of many programs, a few are kept.
    pub output: BTreeMap<String, Vec<String>>,
    /// Why it may not happen again, if so.
    pub not_replayable_because: Option<String>,
    /// The command that runs it again, for the caller to fill in.
    pub replay: String,
    /// The smallest scenario that fails in the same way.
    pub shrunk: Option<Shrunk>,
    /// Why there is none, if so.
    pub not_shrunk_because: Option<String>,
    /// Its place among the runs of one seed.
    #[serde(skip)]
    pub(super) order: (usize, usize),
    /// Its run's, if that had programs, until it has been replayed for their stacks.
    #[serde(skip)]
    pub(super) report: Option<Box<crate::Report>>,
}

/// A failure, made as small as it would go.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Shrunk {
    /// How many decisions its faults take, where a fault that takes none counts as one.
    pub size: usize,
    /// The same for the run that it came from.
    pub original_size: usize,
    /// Whether each of them was shown to be needed.
    pub minimal: bool,
    /// How many runs the shrinking took.
    pub runs: u32,
    /// A sentence for each time that its faults take the processor from a thread, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub switches: Vec<String>,
    /// The variables that it sets for its programs, since the failure needs them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub variables: Vec<String>,
    /// The variables that the failure needs too, and that it leaves out since they look secret.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<String>,
    /// The scenario.
    pub scenario: Value,
}

/// The warnings of one rule.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warning {
    /// How many runs had one.
    pub runs: u64,
    /// The lowest seed among them.
    pub seed: u64,
    /// What it said there.
    pub message: String,
}

impl Failure {
    /// Its cause, less the profile.
    pub(super) fn bare_cause(&self) -> &str {
        let rest = self.profile.as_ref().and_then(|_| self.cause.split_once(": "));
        rest.map_or(&self.cause, |(_, rest)| rest)
    }
}

impl Shrunk {
    /// The scenario, laid out for people.
    pub fn file(&self) -> String {
        layout::file(&self.scenario)
    }
}

impl Results {
    /// Results with nothing in them yet.
    pub(super) fn new(search: &Search<'_>) -> Self {
        Self {
            version: VERSION,
            verbsim: env!("CARGO_PKG_VERSION").into(),
            name: search.scenario.name.clone(),
            scenario: digest(search.scenario),
            strict: search.scenario.strict,
            safety_only: search.safety_only,
            shrinks: search.shrinks,
            interrupted: search.is_stopped(),
            ..Self::default()
        }
    }

    /// Puts a tally in place of the one that it has, and gives the verdict.
    pub(super) fn with(self, tally: Tally) -> Self {
        let Tally {
            runs,
            failed,
            excused,
            not_replayable,
            failures,
            warnings,
            fault_hits,
            profiles,
            met,
        } = tally;
        let can_tell = |it: &Swept| it.shard.is_none() && !it.allows_unfired && !self.interrupted;
        let can_tell = self.sweep.as_ref().is_some_and(can_tell);
        let unfired = fault_hits.iter().filter(|(_, hits)| can_tell && **hits == 0);
        let never_fired: Vec<_> = unfired.map(|(id, _)| id.clone()).collect();
        Self {
            passed: failed == 0 && !self.interrupted && (never_fired.is_empty() || !self.strict),
            runs,
            failed,
            excused,
            not_replayable,
            failures: failures.into_values().collect(),
            warnings,
            fault_hits,
            profiles,
            never_fired,
            met: Some(met),
            ..self
        }
    }

    /// Why the two are not of one sweep, leaving their programs' variables and files aside. The words follow "it".
    pub(super) fn difference(&self, other: &Self) -> Option<String> {
        let seeds = |it: &Self| it.sweep.as_ref().map(|it| it.seeds);
        let shards = |it: &Self| Some(it.sweep.as_ref()?.shard?.of);
        let differences = [
            (self.verbsim != other.verbsim, "comes from another release of verbsim"),
            (self.scenario != other.scenario, "is of another scenario, or of other options"),
            (self.safety_only != other.safety_only, "differs in --safety"),
            (self.shrinks != other.shrinks, "differs in --no-shrink"),
            (seeds(self) != seeds(other), "is of other --seeds"),
            (shards(self) != shards(other), "is one of another number of shards"),
            (self.inputs.is_some() != other.inputs.is_some(), ANOTHER_BUILD),
        ];
        let first = differences.into_iter().find(|(differs, _)| *differs);
        first
            .map(|(_, how)| how.into())
            .or_else(|| self.inputs.as_ref()?.difference(other.inputs.as_ref()?))
    }

    /// The same for their programs' environment.
    pub(super) fn difference_of_variables(&self, other: &Self) -> Option<String> {
        self.inputs.as_ref()?.variables.difference(&other.inputs.as_ref()?.variables)
    }

    /// Whether each seed of its share is either among its runs, or said to be left.
    pub(super) fn adds_up(&self) -> bool {
        self.sweep.as_ref().is_some_and(|Swept { seeds, shard, not_run, .. }| {
            let done = self.runs / self.profiles.len().max(1) as u64;
            let all = not_run.iter().map(|it| it.count()).fold(done, u64::saturating_add);
            all == seeds.share(*shard).map_or(0, Seeds::count)
        })
    }

    pub(super) fn into_tally(self) -> Tally {
        let Self { runs, failed, excused, not_replayable, warnings, fault_hits, profiles, .. } =
            self;
        let failures = self.failures.into_iter().map(|it| (it.cause.clone(), it)).collect();
        let met = self.met.unwrap_or_default();
        Tally {
            met,
            runs,
            failed,
            excused,
            not_replayable,
            failures,
            warnings,
            fault_hits,
            profiles,
        }
    }
}

/// FNV-1a, which is the same in every build.
fn digest(scenario: &Scenario) -> String {
    let text = scenario.clone().with_seed(0).to_json().to_string();
    let mix = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
    format!("{:016x}", text.bytes().fold(0xCBF2_9CE4_8422_2325, mix))
}
