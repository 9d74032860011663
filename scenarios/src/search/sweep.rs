//! Running many seeds.

use super::cause::Standard;
use super::seeds::Pending;
use super::tally::Tally;
use super::{Progress, Results, Search, Seeds, Shard, Stage, Swept};
use crate::RunError;
use crate::scenario::NEVER_FIRED;

impl Search<'_> {
    /// Runs the scenario under each seed, or under one shard's share of them.
    pub fn sweep(&self, seeds: Seeds, shard: Option<Shard>) -> Result<Results, RunError> {
        let standard = if self.safety_only { Standard::Safety } else { Standard::Scenario };
        let share = seeds.share(shard);
        let total = share.map_or(0, Seeds::count);
        let (mut tally, mut pending) = (Tally::default(), Pending::new(share));
        let seeded = |seed| self.scenario.clone().with_seed(seed);
        let run = |seed| {
            let scenario = seeded(seed);
            let judged = self.run(&scenario, None)?.map(|report| standard.judge(&scenario, report));
            Ok(judged.map(|run| (seed, Tally::of(&run, seed))))
        };
        (self.watcher)(Progress { stage: Stage::Sweeping, done: 0, total, failed: 0 });
        self.in_parallel(share.into_iter().flat_map(Seeds::iter), run, |(seed, one)| {
            pending.remove(seed);
            tally.add(one);
            let (done, failed) = (tally.runs, tally.failed);
            (self.watcher)(Progress { stage: Stage::Sweeping, done, total, failed });
        })?;
        self.shrink_all(&mut tally, |failure| (seeded(failure.seed), standard.clone()))?;
        let allows_unfired = self.scenario.allow.iter().any(|allow| allow.covers(NEVER_FIRED));
        let sweep = Some(Swept { seeds, shard, not_run: pending.ranges(), allows_unfired });
        Ok(Results { sweep, ..Results::new(self) }.with(tally))
    }
}
