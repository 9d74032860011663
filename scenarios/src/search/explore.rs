//! Flipping a run's decisions in turn: each by itself, then each pair, and so on.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::{Arc, OnceLock};

use serde_json::Value;
use verbsim_sim::Fault;
use verbsim_sim::search::Probe;
use verbsim_sim::search::minimise::{Flip, Probes, kind};

use super::cause::{Judged, Standard};
use super::shrink::{faults_of, with_faults};
use super::tally::Tally;
use super::{Coverage, Progress, Results, Search, Stage};
use crate::{RunError, Scenario};

/// What an exploration tries.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Scope {
    /// The kinds of decision to flip.
    pub probes: Vec<Probe>,
    /// The most decisions to flip in one run.
    pub depth: usize,
    /// At each depth, the most runs for each kind of packet, call or timing. They are spread evenly,
    /// so a rare call is tried however many sends there are.
    pub sample: Option<NonZeroU64>,
}

/// A kind of packet, a call, or a kind of timing.
type Kind = (Probe, String);

/// A run that passed, to which the next depth adds one more flip.
struct Parent {
    order: usize,
    flips: Vec<Flip>,
    /// How many could follow. They are listed again when they are needed: keeping them for every
    /// parent would take memory by the square.
    next: BTreeMap<Kind, u64>,
}

type Listed = Result<BTreeMap<Kind, Vec<Flip>>, RunError>;

/// One run to make: a parent's flips, and the `nth` of one kind that could follow them.
struct Child<'a> {
    parent: &'a Parent,
    /// Shared by the parent's children, and filled in by the first to run.
    listed: Arc<OnceLock<Listed>>,
    kind: &'a Kind,
    nth: u64,
}

struct Tried {
    tally: Tally,
    flips: Vec<Flip>,
    next: BTreeMap<Kind, u64>,
}

struct Explorer<'a> {
    search: &'a Search<'a>,
    scope: &'a Scope,
    probes: Probes,
    own_faults: Vec<Fault>,
    /// The scenario, with the probes after its own faults.
    probed: Scenario,
    /// The hosts that leak when nothing is flipped.
    leak_anyway: Vec<String>,
}

/// What an exploration has found so far.
#[derive(Default)]
struct Found {
    tally: Tally,
    coverage: Vec<Coverage>,
    /// The flips of each cause's first run.
    flips: BTreeMap<String, Vec<Flip>>,
}

impl Search<'_> {
    /// Runs the scenario under its own seed and faults, and then with decisions flipped. A run that
    /// fails is not added to.
    pub fn explore(&self, scope: &Scope) -> Result<Results, RunError> {
        let mut explorer = Explorer::new(self, scope)?;
        let (mut found, mut parents) = (Found::default(), Vec::new());
        if let Some((run, next)) = explorer.run(&[], true)? {
            explorer.leak_anyway = run.leaks().map(|(_, host)| host).collect();
            parents.extend(found.add(explorer.tried(&run, Vec::new(), &next), (0, 0)));
        }
        for depth in 1..=scope.depth {
            if parents.is_empty() || self.is_stopped() {
                break;
            }
            parents = explorer.level(depth, &parents, &mut found)?;
        }
        let Found { mut tally, coverage, flips } = found;
        tally.fault_hits.retain(|id, _| self.scenario.faults.list.iter().any(|it| it.0 == *id));
        self.shrink_all(&mut tally, |failure| {
            let flips = &flips[&failure.cause];
            (explorer.scenario(flips), explorer.standard(flips))
        })?;
        Ok(Results { coverage: Some(coverage), ..Results::new(self) }.with(tally))
    }
}

impl<'a> Explorer<'a> {
    fn new(search: &'a Search<'a>, scope: &'a Scope) -> Result<Self, RunError> {
        let own_faults = faults_of(search.scenario);
        let probes = Probes::new(&scope.probes, &own_faults);
        let add = |scenario: Scenario, probe| scenario.with_fault(&as_option(&probe));
        let probed = probes.faults(&[]).try_fold(search.scenario.clone(), add);
        let probed = probed.map_err(|why| RunError::Usage(format!("cannot explore it: {why}")))?;
        Ok(Self { search, scope, probes, own_faults, probed, leak_anyway: Vec::new() })
    }

    /// Makes the runs of one depth, and gives the parents of the next.
    fn level(
        &self,
        depth: usize,
        parents: &[Parent],
        found: &mut Found,
    ) -> Result<Vec<Parent>, RunError> {
        let mut rows = BTreeMap::new();
        for (key @ (probe, kind), count) in parents.iter().flat_map(|parent| &parent.next) {
            let (probe, kind) = (probe.name().into(), kind.clone());
            let blank = Coverage { depth, probe, kind, total: 0, tried: 0, failed: 0 };
            rows.entry(key).or_insert(blank).total += count;
        }
        let samples: BTreeMap<_, _> =
            rows.iter().map(|(kind, row)| (*kind, Sample::new(row.total, self.scope))).collect();
        let total = samples.values().map(|sample| sample.size).sum();
        let stage = Stage::Exploring(depth);
        let mut progress = Progress { stage, done: 0, total, failed: found.tally.failed };
        (self.search.watcher)(progress);

        let mut next_parents = Vec::new();
        let run = |(order, child): (usize, Child<'_>)| {
            let tried = self.try_child(&child, depth < self.scope.depth)?;
            Ok(tried.map(|tried| (order, child.kind.clone(), tried)))
        };
        let tasks = children(parents, samples).enumerate();
        self.search.in_parallel(tasks, run, |(order, kind, tried)| {
            if let Some((_, row)) = rows.iter_mut().find(|(key, _)| ***key == kind) {
                row.tried += 1;
                row.failed += tried.tally.failed;
            }
            next_parents.extend(found.add(tried, (depth, order)));
            progress = Progress { done: progress.done + 1, failed: found.tally.failed, ..progress };
            (self.search.watcher)(progress);
        })?;
        found.coverage.extend(rows.into_values());
        next_parents.sort_by_key(|parent| parent.order);
        Ok(next_parents)
    }

    fn try_child(&self, child: &Child<'_>, goes_deeper: bool) -> Result<Option<Tried>, RunError> {
        let listed = child.listed.get_or_init(|| {
            let next = self.run(&child.parent.flips, true)?.map(|(_, next)| next);
            let mut by_kind = BTreeMap::<_, Vec<_>>::new();
            next.into_iter()
                .flatten()
                .for_each(|it| by_kind.entry(kind(&it)).or_default().push(it));
            Ok(by_kind)
        });
        let of_kind = listed.as_ref().map_err(Clone::clone)?.get(child.kind);
        // A program that does not replay may not get there again. That shows in the coverage.
        let Some(flip) = of_kind.and_then(|flips| flips.get(child.nth as usize)) else {
            return Ok(None);
        };
        let flips = [&child.parent.flips[..], std::slice::from_ref(flip)].concat();
        Ok(self.run(&flips, goes_deeper)?.map(|(run, next)| self.tried(&run, flips, &next)))
    }

    /// Makes a run and, if it `lists`, gives the flips that could follow.
    fn run(&self, flips: &[Flip], lists: bool) -> Result<Option<(Judged, Vec<Flip>)>, RunError> {
        let (scenario, recorder) = (self.scenario(flips), lists.then(|| self.probes.recorder()));
        let Some(report) = self.search.run(&scenario, recorder.as_ref())? else { return Ok(None) };
        let next = recorder.map(|recorder| self.probes.next_flips(&recorder)).unwrap_or_default();
        Ok(Some((self.standard(flips).judge(&scenario, report), next)))
    }

    fn tried(&self, run: &Judged, flips: Vec<Flip>, following: &[Flip]) -> Tried {
        let mut tally = Tally::of(run, self.probed.seed);
        for failure in tally.failures.values_mut() {
            let in_use = |probe: &Fault| probe.decisions().is_some_and(|it| !it.is_empty());
            let probes = self.probes.faults(&flips).filter(in_use);
            failure.added_faults = probes.map(|probe| as_option(&probe)).collect();
        }
        let mut next = BTreeMap::new();
        following.iter().for_each(|flip| *next.entry(kind(flip)).or_default() += 1);
        Tried { tally, flips, next }
    }

    fn scenario(&self, flips: &[Flip]) -> Scenario {
        with_faults(&self.probed, self.own_faults.iter().cloned().chain(self.probes.faults(flips)))
    }

    fn standard(&self, flips: &[Flip]) -> Standard {
        match flips.iter().rfind(|(probe, _)| *probe == Probe::Calls) {
            Some(flip) => {
                let (call, host) = (kind(flip).1, flip.1.host().into());
                Standard::FailedCall { call, host, leak_anyway: self.leak_anyway.clone() }
            }
            None if self.search.safety_only => Standard::Safety,
            None if flips.is_empty() => Standard::Scenario,
            None => Standard::Workloads,
        }
    }
}

impl Found {
    /// Gives the run back if the next depth is to add to it.
    fn add(&mut self, tried: Tried, order: (usize, usize)) -> Option<Parent> {
        let Tried { mut tally, flips, next } = tried;
        let passed = tally.failed == 0;
        for (cause, failure) in &mut tally.failures {
            failure.order = order;
            if self.tally.failures.get(cause).is_none_or(|first| order < first.order) {
                self.flips.insert(cause.clone(), flips.clone());
            }
        }
        self.tally.add(tally);
        self.flips.retain(|cause, _| self.tally.failures.contains_key(cause));
        (passed && !next.is_empty()).then_some(Parent { order: order.1, flips, next })
    }
}

/// The runs of one depth, in an order that is always the same.
fn children<'a>(
    parents: &'a [Parent],
    mut samples: BTreeMap<&'a Kind, Sample>,
) -> impl Iterator<Item = Child<'a>> {
    parents.iter().flat_map(move |parent| {
        let (listed, mut children) = (Arc::new(OnceLock::new()), Vec::new());
        for (kind, count) in &parent.next {
            let picked = samples.get_mut(kind).into_iter().flat_map(|it| it.among_next(*count));
            children.extend(picked.map(|nth| Child { parent, listed: listed.clone(), kind, nth }));
        }
        children
    })
}

/// Picks `size` things out of `total`, evenly, with the first and the last among them.
struct Sample {
    total: u64,
    size: u64,
    picked: u64,
    passed: u64,
}

impl Sample {
    fn new(total: u64, scope: &Scope) -> Self {
        let size = scope.sample.map_or(total, |most| total.min(most.get()));
        Self { total, size, picked: 0, passed: 0 }
    }

    /// Which of the next `count` things are picked.
    fn among_next(&mut self, count: u64) -> Vec<u64> {
        let place = |pick: u64| {
            let gaps = u128::from(self.size - 1).max(1);
            (u128::from(pick) * u128::from(self.total - 1) / gaps) as u64 - self.passed
        };
        let picks: Vec<_> =
            (self.picked..self.size).map(place).take_while(|it| *it < count).collect();
        self.picked += picks.len() as u64;
        self.passed += count;
        picks
    }
}

/// A probe's fault, as `--fault` takes it.
fn as_option(probe: &Fault) -> String {
    let decisions: Value =
        probe.decisions().into_iter().flatten().map(|it| it.to_string()).collect();
    format!("{} id={} only={decisions}", probe.kind(), probe.name().unwrap_or_default())
}
