//! Storing a sweep as it goes, and taking it up again if nothing has changed.

use std::path::Path;
use std::time::{Duration, Instant};

use verbsim_exec::Clock;

use super::Results;
use super::files::{MOST_PATHS, Reader};
use crate::Scenario;

/// It stores no more often than this, and spends at most a [`SHARE`] of its time on that.
const PERIOD: Duration = Duration::from_secs(1);
const SHARE: u32 = 50;

/// Where a sweep keeps what it has done, until its results are written.
pub trait Store: Sync {
    /// What was last saved, if anything was.
    fn load(&self) -> Option<Vec<u8>>;
    /// Replaces that, whole or not at all.
    fn save(&self, text: &str);
    /// Takes how many stored runs the sweep goes on from, or why it uses none.
    fn tell(&self, resumed: Result<u64, String>);
}

/// A line that holds the results so far, before any shrinking, and one with the digest of that.
fn seal(json: &str) -> String {
    format!("{json}\n\"{}\"\n", blake3::hash(json.as_bytes()))
}

fn unseal(bytes: &[u8]) -> Option<Results> {
    let json = str::from_utf8(bytes).ok()?.lines().next()?;
    (seal(json).as_bytes() == bytes).then(|| serde_json::from_str(json).ok())?
}

pub(super) struct Keeper<'a> {
    store: &'a dyn Store,
    scenario: &'a Scenario,
    due: Instant,
}

impl<'a> Keeper<'a> {
    pub fn new(store: &'a dyn Store, scenario: &'a Scenario) -> Self {
        Self { store, scenario, due: Instant::now() + PERIOD }
    }

    /// Gives the stored results if they are of the same sweep as `fresh`, and otherwise that.
    pub fn resume(&mut self, fresh: Results, reader: &mut Reader) -> Results {
        let stored = self.store.load().map(|bytes| self.check(&bytes, &fresh, reader));
        if let Some(stored) = &stored {
            self.store.tell(stored.as_ref().map(|it| it.runs).map_err(String::clone));
        }
        let results = stored.and_then(Result::ok).unwrap_or(fresh);
        self.save(&results);
        results
    }

    /// The error follows "it".
    fn check(&self, bytes: &[u8], fresh: &Results, reader: &mut Reader) -> Result<Results, String> {
        let mut results =
            unseal(bytes).ok_or("is damaged, or comes from another release of verbsim")?;
        fresh
            .difference(&results)
            .or_else(|| fresh.difference_of_variables(&results))
            .map_or(Ok(()), Err)?;
        let shard = |it: &Results| it.sweep.as_ref().map(|it| it.shard);
        if shard(&results) != shard(fresh) || !results.adds_up() {
            return Err("is damaged, or is of another shard".into());
        } else if self.scenario.clock == Clock::Real && self.scenario.has_programs() {
            return Err("ran on the real clock, which does not show what programs read".into());
        }
        if let Some(files) = results.inputs.as_mut().map(|it| &mut it.files) {
            if let Some(name) = reader.find_change(files) {
                return Err(format!(
                    "ran before a change to {}",
                    Path::new(".").join(name).display()
                ));
            } else if files.is_partial {
                return Err(format!("used more than {MOST_PATHS} paths, too many to check"));
            }
        }
        Ok(results)
    }

    pub fn is_due(&self) -> bool {
        Instant::now() >= self.due
    }

    pub fn save(&mut self, results: &Results) {
        let began = Instant::now();
        serde_json::to_string(results).iter().for_each(|json| self.store.save(&seal(json)));
        self.due = began + PERIOD.max(began.elapsed() * SHARE);
    }
}
