//! Results as people read them.

use std::collections::BTreeMap;

use verbsim_view::printable;

use super::{Coverage, Failure, Results, Shrunk, Swept, layout};
use crate::report::{Rows, write_rows};

verbsim_abi::prints!(Display for Results: |it, f| {
    let verdict = match (it.passed, it.interrupted && it.failed == 0) {
        (true, _) => "PASS",
        (false, true) => "STOPPED",
        (false, false) => "FAIL",
    };
    write!(f, "{verdict}  {}", printable(&it.name))?;
    write_rows(f, it.rows())?;
    it.failures.iter().try_for_each(|failure| write!(f, "\n\n{failure}"))?;
    it.met.iter().filter(|met| !met.is_empty()).try_for_each(|met| write!(f, "\n\n{met}"))
});

verbsim_abi::prints!(Display for Failure: |it, f| {
    write!(f, "{}: {}", counted(it.runs, "run"), printable(&it.cause))?;
    write_rows(f, it.rows())
});

impl Results {
    fn rows(&self) -> Rows {
        let mut rows = Rows::new();
        if let Some(Swept { seeds, shard, not_run, .. }) = &self.sweep {
            let shard = shard.map(|shard| format!(", shard {shard}")).unwrap_or_default();
            rows.push(("seeds", format!("{seeds}{shard}")));
            rows.extend((!not_run.is_empty()).then(|| ("not run", listed(not_run))));
        }
        rows.extend(self.coverage.iter().flat_map(|all| self.coverage_rows(all)));
        let told = self.failures.iter().fold(self.failed, |left, it| left.saturating_sub(it.runs));
        let parts = [
            (self.failed, "failed"),
            (told, "of them for causes beyond those listed"),
            (self.excused, "passed with a workload that failed cleanly"),
            (self.not_replayable, "may not replay"),
        ];
        let parts = parts.iter().filter(|(count, _)| *count > 0);
        let parts: String = parts.map(|(count, what)| format!("; {count} {what}")).collect();
        let standard = if self.safety_only { ", judged on safety alone" } else { "" };
        rows.push(("runs", format!("{}{standard}{parts}", self.runs)));
        rows.extend(self.profiles.iter().map(|(name, it)| match it.failed {
            0 => ("profile", format!("{name} passes")),
            failed => ("profile", format!("{name} FAILS {failed} of {}", counted(it.runs, "run"))),
        }));
        if !self.fault_hits.is_empty() {
            let hits = self.fault_hits.iter().map(|(id, hits)| format!("{id} {hits}"));
            rows.push(("fault hits", listed(hits)));
        }
        rows.extend(self.warnings.iter().map(|(rule, it)| {
            let runs = counted(it.runs, "run");
            ("warning", format!("{rule} in {runs}, as under seed {}: {}", it.seed, it.message))
        }));
        let label = if self.strict { "FAILED" } else { "warning" };
        rows.extend(
            self.never_fired.iter().map(|id| (label, format!("the fault {id} never fired"))),
        );
        rows
    }

    fn coverage_rows(&self, coverage: &[Coverage]) -> Rows {
        let mut depths = BTreeMap::<_, BTreeMap<_, (u64, u64)>>::new();
        for row in coverage {
            let sums = depths.entry(row.depth).or_default().entry(&row.probe).or_default();
            *sums = (sums.0 + row.tried, sums.1 + row.total);
        }
        if depths.is_empty() {
            let why = if self.failed > 0 { "; it fails with no decision flipped" } else { "" };
            return vec![("covered", format!("nothing{why}"))];
        }
        let mut is_whole = true;
        let row = |(depth, probes): (usize, BTreeMap<&String, (u64, u64)>)| {
            let (tried, total) = probes.values().fold((0, 0), |a, b| (a.0 + b.0, a.1 + b.1));
            // Rounded down, so that 100% means all.
            let percent = (u128::from(tried) * 1000 / u128::from(total).max(1)) as f64 / 10.0;
            let basis = if is_whole { "" } else { " of what follows the runs that were tried" };
            is_whole &= tried == total;
            let each = probes.iter().map(|(probe, it)| format!("{probe} {} of {}", it.0, it.1));
            ("covered", format!("depth {depth}: {percent}%{basis} ({})", listed(each)))
        };
        depths.into_iter().map(row).collect()
    }
}

impl Failure {
    fn rows(&self) -> Rows {
        /// One cause can bring many failures with it.
        const SHOWN: usize = 5;
        let more = if self.runs > self.seeds.len() as u64 { ", ..." } else { "" };
        let mut rows = match self.added_faults.is_empty() {
            true => vec![("seeds", format!("{}{more}", listed(&self.seeds)))],
            false => Rows::new(),
        };
        rows.extend(self.failures.iter().take(SHOWN).map(|failure| ("FAILED", failure.clone())));
        let lacking = &self.unsupported_calls;
        rows.extend((!lacking.is_empty()).then(|| ("unsupported", listed(lacking))));
        rows.extend(self.warnings.iter().take(SHOWN).map(|it| ("finding", it.clone())));
        rows.extend(self.explanations.iter().map(|why| ("cause", why.clone())));
        rows.extend(self.mixes.iter().map(|mix| ("mix", mix.clone())));
        for (id, tail) in &self.output {
            let lines: Vec<_> = tail.iter().map(|line| format!("[{id}] {line}")).collect();
            rows.push(("output", lines.join("\n")));
        }
        rows.push(("replay", self.replay.clone()));
        let doubt = self.not_replayable_because.iter();
        rows.extend(doubt.map(|why| ("caution", format!("it may not replay: {why}"))));
        rows.extend(self.not_shrunk_because.iter().map(|why| ("not shrunk", why.clone())));
        rows.extend(self.shrunk.iter().map(|shrunk| ("shrunk", shrunk.to_string())));
        let switches = self.shrunk.iter().map(|it| &it.switches).filter(|it| !it.is_empty());
        rows.extend(switches.map(|switches| ("switches", switches.join("\n"))));
        if let Some(Shrunk { variables, withheld, .. }) = &self.shrunk {
            if !variables.is_empty() {
                rows.push(("variables", format!("the file sets {}", listed(variables))));
            }
            if !withheld.is_empty() {
                let names = listed(withheld);
                rows.push(("withheld", format!("a replay needs {names}, which may be secret")));
            }
        }
        rows
    }
}

verbsim_abi::prints!(Display for Shrunk: |it, f| {
    const LINES: usize = 24;
    let Self { size, original_size, .. } = it;
    match (size, it.minimal) {
        (0, _) => return f.write_str("it fails with none of the scenario's faults"),
        (1, true) if *original_size == 1 => f.write_str("it needs its one fault"),
        (_, true) => write!(f, "to {size} of its {original_size} faults and decisions"),
        (_, false) => write!(f, "to {size} of its {original_size}, and fewer may do"),
    }?;
    let faults = it.scenario["faults"].as_array().into_iter().flatten();
    let text: Vec<_> = faults.map(|fault| layout::fitted(fault, 0, 0)).collect();
    let mut lines = text.iter().flat_map(|fault| fault.lines());
    lines.by_ref().take(LINES).try_for_each(|line| write!(f, "\n{line}"))?;
    lines.next().map_or(Ok(()), |_| f.write_str("\n..."))
});

fn listed(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn counted(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}
