//! A report as people read it.

use std::fmt;

use verbsim_verbs::{Instant, WcStatus};
use verbsim_view::printable;

use super::{Exit, Report, WorkloadReport};
use crate::Counter;

verbsim_abi::prints!(Display for Report: |it, f| {
    let verdict = match (it.passed, it.interrupted) {
        (true, _) => "PASS",
        (false, true) => "STOPPED",
        (false, false) => "FAIL",
    };
    write!(f, "{verdict}  {} (seed {})", printable(&it.name), it.seed)?;
    write_rows(f, it.rows(f.alternate()))
});

/// The lines of a summary, each with its label.
pub(crate) type Rows = Vec<(&'static str, String)>;

pub(crate) fn write_rows(f: &mut fmt::Formatter<'_>, rows: Rows) -> fmt::Result {
    rows.into_iter().try_for_each(|(label, text)| {
        let lines: Vec<_> = text.lines().map(printable).collect();
        write!(f, "\n  {label:<12} {}", lines.join("\n               "))
    })
}

impl Report {
    /// The causes for a summary: failures, then drops, then flushes, as far as there is room. In a
    /// run that failed, the last calls that were refused come first.
    pub(crate) fn cause_rows(&self) -> Vec<String> {
        const MOST_SHOWN: usize = 6;
        const MOST_REFUSED: usize = 4;
        let mut causes: Vec<_> = self.causes.iter().flatten().collect();
        let flushed = Some(WcStatus::Flushed.to_raw());
        causes.sort_by_key(|cause| {
            (cause.signal.is_none(), cause.status == flushed, cause.status.is_none())
        });
        let more = causes.len().saturating_sub(MOST_SHOWN);
        let rest = (more > 0).then(|| format!("and {more} more, which --json lists"));
        let refused = self.refused_calls.as_deref().filter(|_| !self.passed).unwrap_or_default();
        let refused = refused[refused.len().saturating_sub(MOST_REFUSED)..].iter();
        let causes = causes.into_iter().take(MOST_SHOWN).map(ToString::to_string);
        refused.map(ToString::to_string).chain(causes).chain(rest).collect()
    }

    /// What the seed drew for each `chaos`.
    pub(crate) fn mixes(&self) -> impl Iterator<Item = String> {
        self.fault_stats.iter().filter(|fault| !fault.drew.is_empty()).map(|fault| {
            let parts: Vec<_> = fault.drew.iter().map(ToString::to_string).collect();
            format!("{} drew {}", fault.id, parts.join(", "))
        })
    }

    fn rows(&self, repeats_output: bool) -> Rows {
        let mut rows = Vec::new();
        if let Some(part) = &self.part {
            rows.push(("part", format!("host {}; merge all hosts' for the whole", part.host)));
        }
        rows.extend(self.workloads.iter().map(|(id, it)| ("workload", self.workload_row(id, it))));
        if let Some(fabric) = &self.fabric {
            rows.push(("fabric", counts(fabric.iter().filter(|(_, count)| **count > 0))));
        }
        if let Some(faults) = self.faults.as_ref().filter(|faults| !faults.is_empty()) {
            rows.push(("fault hits", counts(faults.iter().map(|(id, fault)| (id, &fault.hits)))));
        }
        rows.extend(self.mixes().map(|mix| ("mix", mix)));
        if let (Some(nanos), Some(hash)) = (self.simulated_ns, &self.trace_hash) {
            rows.push(("simulated", format!("{}, trace {hash}", Instant::from_nanos(nanos))));
        }
        if let (Some(why), Some(_)) = (&self.not_replayable_because, self.simulated_ns) {
            rows.push(("no replay", why.clone()));
        }
        rows.extend(self.no_stacks_because.iter().map(|why| ("no stacks", why.clone())));
        if let Some(calls) = self.unsupported_calls.as_ref().filter(|calls| !calls.is_empty()) {
            rows.push(("unsupported", calls.join(", ")));
        }
        let tails = self.workloads.iter().filter(|(_, it)| !self.passed && !it.tail.is_empty());
        let tails = tails.filter(|(_, it)| repeats_output || !it.tail_was_shown);
        rows.extend(tails.map(|(id, it)| ("output", format!("of {id}:\n{}", it.tail.join("\n")))));
        let findings = self.findings.iter().flatten().map(ToString::to_string);
        rows.extend(findings.filter(|text| !self.failures.contains(text)).map(|t| ("finding", t)));
        rows.extend(self.cause_rows().into_iter().map(|row| ("cause", row)));
        if !self.not_checked.is_empty() {
            rows.push(("not checked", self.not_checked.join(", ")));
        }
        rows.extend(self.failures.iter().map(|failure| ("FAILED", failure.clone())));
        rows
    }

    fn workload_row(&self, id: &str, workload: &WorkloadReport) -> String {
        let time = workload.finished_ns.map(|nanos| format!(" at {}", Instant::from_nanos(nanos)));
        let shown = (workload.counts.iter())
            .filter(|(counter, count)| **count > 0 || **counter <= Counter::Delivered);
        let figures = match workload.exit {
            None => format!("; {}", counts(shown)),
            Some(Exit { status: Some(status), .. }) => format!("; status {status}"),
            Some(Exit { signal: Some(signal), .. }) => format!("; signal {signal}"),
            Some(_) => String::new(),
        };
        let row = format!("{id}: {}{}{figures}", workload.outcome, time.unwrap_or_default());
        // An unexpected outcome's cause comes with its failure.
        match &workload.cause {
            Some(cause) if !self.failures.iter().any(|f| f.ends_with(cause)) => {
                format!("{row}\n{cause}")
            }
            _ => row,
        }
    }
}

fn counts<'a>(counts: impl Iterator<Item = (impl fmt::Display, &'a u64)>) -> String {
    let counts: Vec<_> = counts.map(|(name, count)| format!("{name} {count}")).collect();
    if counts.is_empty() { "idle".into() } else { counts.join(", ") }
}
