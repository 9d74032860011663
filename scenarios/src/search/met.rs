//! What the programs of a search met, and what they never did.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::report::{Rows, write_rows};

/// What a search showed its programs. What it never showed them has 0 runs.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Met {
    /// For each status, the runs in which a completion that had it was polled.
    pub statuses: BTreeMap<String, Meetings>,
    /// For each kind of CM event, the runs in which one was fetched.
    pub cm_events: BTreeMap<String, Meetings>,
    /// For each call that was made and can fail, the runs in which it did.
    pub failed_calls: BTreeMap<String, Meetings>,
}

/// The runs that met one thing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meetings {
    /// How many they are.
    pub runs: u64,
    /// The lowest seed among them.
    pub seed: Option<u64>,
}

impl Met {
    pub(super) fn of(run: verbsim_sim::Met, seed: u64) -> Self {
        let entry = |name: &dyn ToString, is_met: bool| {
            (name.to_string(), Meetings { runs: is_met.into(), seed: is_met.then_some(seed) })
        };
        Self {
            statuses: run.statuses().map(|(it, is_met)| entry(&it, is_met)).collect(),
            cm_events: run.cm_events().map(|(it, is_met)| entry(&it, is_met)).collect(),
            failed_calls: run.failed_calls().map(|(it, is_met)| entry(&it, is_met)).collect(),
        }
    }

    /// Whether the programs made no call at all that could fail.
    pub(super) fn is_empty(&self) -> bool {
        self.failed_calls.is_empty()
    }

    pub(super) fn add(&mut self, other: Self) {
        let ours = [&mut self.statuses, &mut self.cm_events, &mut self.failed_calls];
        for (ours, theirs) in
            ours.into_iter().zip([other.statuses, other.cm_events, other.failed_calls])
        {
            super::tally::join(ours, theirs, |ours, theirs| {
                ours.runs = ours.runs.saturating_add(theirs.runs);
                ours.seed = ours.seed.into_iter().chain(theirs.seed).min();
            });
        }
    }
}

verbsim_abi::prints!(Display for Met: |it, f| {
    f.write_str("What the programs met, and in how many runs:")?;
    let mut rows = Rows::new();
    for (label, all, is_fixed) in [
        ("statuses", &it.statuses, true),
        ("CM events", &it.cm_events, true),
        ("failed calls", &it.failed_calls, false),
    ] {
        let (mut met, never): (Vec<_>, Vec<_>) = all.iter().partition(|(_, it)| it.runs > 0);
        met.sort_by_key(|(_, it)| std::cmp::Reverse(it.runs));
        let counted = met.iter().map(|(name, it)| format!("{name} {}", it.runs));
        rows.push((label, wrapped(counted).unwrap_or_else(|| "none".into())));
        // Beside "none", all the names of a header say nothing.
        if !(is_fixed && met.is_empty()) {
            let never = wrapped(never.iter().map(|(name, _)| name.to_string()));
            rows.extend(never.map(|never| ("  never", never)));
        }
    }
    write_rows(f, rows)
});

/// A list in lines that fit a summary, unless it is empty.
fn wrapped(items: impl Iterator<Item = String>) -> Option<String> {
    const WIDTH: usize = 100;
    items.reduce(|list, item| {
        let line = list.rsplit('\n').next().unwrap_or_default();
        let gap = if line.len() + item.len() + 2 < WIDTH { ' ' } else { '\n' };
        format!("{list},{gap}{item}")
    })
}
