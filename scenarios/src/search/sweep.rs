//! Running many seeds, on one profile or on each.

use std::collections::BTreeMap;

use super::cause::Standard;
use super::seeds::Pending;
use super::tally::Tally;
use super::{Failure, Progress, Results, Search, Seeds, Shard, Stage, Swept};
use crate::RunError;
use crate::scenario::NEVER_FIRED;

impl Search<'_> {
    /// Runs the scenario under each seed, or under one shard's share of them.
    pub fn sweep(&self, seeds: Seeds, shard: Option<Shard>) -> Result<Results, RunError> {
        let standard = if self.safety_only { Standard::Safety } else { Standard::Scenario };
        let (share, variants) =
            (seeds.share(shard), self.scenario.on_each_profile().map_err(RunError::Usage)?);
        let total = share.map_or(0, Seeds::count).saturating_mul(variants.len() as u64);
        let (mut tally, mut pending) = (Tally::default(), Pending::new(share));
        let run = |(seed, index): (u64, usize)| {
            let (profile, scenario) = &variants[index];
            let scenario = scenario.clone().with_seed(seed);
            let judged = self.run(&scenario, None)?.map(|report| standard.judge(&scenario, report));
            let tally = judged.map(|run| Tally::of(&run, seed));
            Ok(tally.map(|tally| (seed, profile.iter().copied().fold(tally, Tally::on))))
        };
        (self.watcher)(Progress { stage: Stage::Sweeping, done: 0, total, failed: 0 });
        let count = variants.len();
        let tasks = share.into_iter().flat_map(Seeds::iter);
        let tasks = tasks.flat_map(|seed| (0..count).map(move |index| (seed, index)));
        let most = usize::try_from(total).unwrap_or(usize::MAX);
        // A seed counts once it has run on every profile.
        let mut begun = BTreeMap::<u64, Vec<Tally>>::new();
        self.in_parallel(tasks.take(most), run, |(seed, one)| {
            let runs = begun.entry(seed).or_default();
            runs.push(one);
            if runs.len() == count {
                pending.remove(seed);
                begun.remove(&seed).into_iter().flatten().for_each(|one| tally.add(one));
            }
            let (done, failed) = (tally.runs, tally.failed);
            (self.watcher)(Progress { stage: Stage::Sweeping, done, total, failed });
        })?;
        let origin = |failure: &Failure| {
            let name = failure.profile.as_deref();
            let index =
                variants.iter().position(|(profile, _)| profile.map(|it| it.name()) == name);
            (variants[index.unwrap_or(0)].1.clone().with_seed(failure.seed), standard.clone())
        };
        self.shrink_all(&mut tally, origin)?;
        let allows_unfired = self.scenario.allow.iter().any(|allow| allow.covers(NEVER_FIRED));
        let sweep = Some(Swept { seeds, shard, not_run: pending.ranges(), allows_unfired });
        Ok(Results { sweep, ..Results::new(self) }.with(tally))
    }
}
