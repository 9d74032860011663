//! Running many seeds, on one profile or on each.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::cause::Standard;
use super::files::Reader;
use super::resume::Keeper;
use super::seeds::Pending;
use super::tally::Tally;
use super::{Failure, Inputs, Progress, Results, Search, Seeds, Shard, Stage, Swept};
use crate::scenario::NEVER_FIRED;
use crate::{RunError, Scenario};

/// A signal to a whole job may reach a program this long before it reaches the sweep.
const SIGNAL_LAG: Duration = Duration::from_millis(500);

/// A sweep under way.
struct Sweep {
    /// All of its results that no run changes.
    blank: Results,
    tally: Tally,
    pending: Pending,
    inputs: Option<Inputs>,
}

impl Sweep {
    fn after(mut results: Results) -> Self {
        let pending = Pending::new(results.sweep.iter().flat_map(|it| it.not_run.clone()));
        let inputs = results.inputs.take();
        Self {
            tally: results.clone().into_tally(),
            blank: results.with(Tally::default()),
            pending,
            inputs,
        }
    }

    fn results(&self, interrupted: bool) -> Results {
        let sweep =
            self.blank.sweep.as_ref().map(|it| Swept { not_run: self.pending.ranges(), ..*it });
        let inputs = self.inputs.clone();
        Results { sweep, interrupted, inputs, ..self.blank.clone() }.with(self.tally.clone())
    }
}

impl Search<'_> {
    /// Runs the scenario under each seed, or under one shard's share of them.
    pub fn sweep(&self, seeds: Seeds, shard: Option<Shard>) -> Result<Results, RunError> {
        let standard = if self.safety_only { Standard::Safety } else { Standard::Scenario };
        let (share, variants) =
            (seeds.share(shard), self.scenario.on_each_profile().map_err(RunError::Usage)?);
        let total = share.map_or(0, Seeds::count).saturating_mul(variants.len() as u64);
        let is_a_part = shard.is_some() || self.store.is_some();
        let allows_unfired = self.scenario.allow.iter().any(|allow| allow.covers(NEVER_FIRED));
        let fresh = Results {
            sweep: Some(Swept { seeds, shard, not_run: Vec::from_iter(share), allows_unfired }),
            inputs: is_a_part.then(|| Inputs::new(self.scenario)).transpose()?,
            ..Results::new(self)
        };
        let mut keeper = self.store.map(|store| Keeper::new(store, self.scenario));
        let mut reader = Reader::new();
        let mut sweep = Sweep::after(match &mut keeper {
            Some(keeper) => keeper.resume(fresh, &mut reader),
            None => fresh,
        });
        let first_seen = Mutex::new(BTreeMap::new());
        // A program may catch that signal and fail. No such cause must be stored.
        let await_signal = |cause: &String| {
            let mut seen = first_seen.lock().unwrap_or_else(PoisonError::into_inner);
            let since = seen.entry(cause.clone()).or_insert_with(Instant::now).elapsed();
            drop(seen);
            std::thread::sleep(SIGNAL_LAG.saturating_sub(since));
        };
        let run = |(seed, index): (u64, usize)| {
            let (profile, scenario) = &variants[index];
            let mut scenario = scenario.clone().with_seed(seed);
            scenario.inspection.lists_files = is_a_part;
            Ok(self.run(&scenario, None)?.map(|mut report| {
                let files = std::mem::take(&mut report.programs.files);
                let tally = Tally::of(&standard.judge(&scenario, report), seed);
                if self.store.is_some() && scenario.has_programs() {
                    tally.failures.keys().for_each(await_signal);
                }
                (seed, profile.iter().copied().fold(tally, Tally::on), files)
            }))
        };
        let show =
            |done, failed| (self.watcher)(Progress { stage: Stage::Sweeping, done, total, failed });
        show(0, 0);
        let count = variants.len();
        let tasks = sweep.pending.ranges().into_iter().flat_map(Seeds::iter);
        let tasks = tasks.flat_map(|seed| (0..count).map(move |index| (seed, index)));
        let most = usize::try_from(total).unwrap_or(usize::MAX);
        // A seed counts once it has run on every profile.
        let mut begun = BTreeMap::<u64, Vec<Tally>>::new();
        let ended = self.in_parallel(tasks.take(most), run, |(seed, one, files)| {
            sweep.inputs.iter_mut().for_each(|it| reader.add(&mut it.files, &files));
            let runs = begun.entry(seed).or_default();
            runs.push(one);
            if runs.len() == count {
                sweep.pending.remove(seed);
                begun.remove(&seed).into_iter().flatten().for_each(|one| sweep.tally.add(one));
            }
            keeper.iter_mut().filter(|it| it.is_due()).for_each(|it| it.save(&sweep.results(true)));
            show(sweep.tally.runs, sweep.tally.failed);
        });
        keeper.iter_mut().for_each(|keeper| keeper.save(&sweep.results(true)));
        ended?;
        let origin = |failure: &Failure| {
            let name = failure.profile.as_deref();
            let index =
                variants.iter().position(|(profile, _)| profile.map(|it| it.name()) == name);
            (variants[index.unwrap_or(0)].1.clone().with_seed(failure.seed), standard.clone())
        };
        self.recover_reports(&mut sweep.tally, &origin)?;
        self.shrink_all(&mut sweep.tally, origin)?;
        // Whole results are the same bytes however they were come by.
        sweep.inputs.take_if(|_| shard.is_none());
        Ok(sweep.results(self.is_stopped()))
    }

    /// A stored failure has lost the report from which its stacks are found, so it is run again.
    fn recover_reports(
        &self,
        tally: &mut Tally,
        origin: &(impl Fn(&Failure) -> (Scenario, Standard) + Sync),
    ) -> Result<(), RunError> {
        let recover = |failure: &mut Failure| {
            let (scenario, standard) = origin(failure);
            let run = self.run(&scenario, None)?.map(|report| standard.judge(&scenario, report));
            let run = run.filter(|it| it.sentences == failure.failures);
            failure.report = run.map(|it| it.report.into());
            Ok(Some(()))
        };
        let may_be_stored = self.store.is_some() && self.scenario.has_programs();
        let is_lost = |it: &&mut Failure| may_be_stored && it.report.is_none();
        let lost: Vec<_> = tally.failures.values_mut().filter(is_lost).collect();
        self.in_parallel(lost.into_iter(), recover, drop)
    }
}
