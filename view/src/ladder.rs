//! The last events before a failure, as a few lines of text.
//!
//! A failed expectation has no time, so its ladder is around the first error or loss. Where nothing
//! happened on the hosts that failed, there is no ladder. Where they had no traffic, it shows their
//! events and preemptions.
//!
//! A scenario of transports is run a second time for its ladder, as far as the failure, so one that
//! passes pays nothing. Programs are never run twice: they are recorded as they go.

use unicode_width::UnicodeWidthStr;
use verbsim_verbs::Instant;

use crate::Verdict;
use crate::diagram::{Diagram, Layout};
use crate::recording::{End, Recording};
use crate::row::{Row, Shape, Tone};
use crate::text::{fitted, printable};

const MOST_RUNGS: usize = 14;
const MOST_COLUMNS: usize = 6;
/// How many rungs may follow the failure, to show what came of it.
const AFTERMATH: usize = 4;
/// A failure that is further from the verdict than this many rungs was survived.
const REACH: usize = 40;

/// The events that led to a run's failure. There is no ladder if the run passed, or if nothing
/// happened on the hosts where it failed.
pub fn ladder(recording: &Recording, verdict: &Verdict) -> Option<String> {
    let failure = Some(verdict.failure.as_ref()?);
    let lane = recording.lane_for(failure)?;
    let diagram = Layout { recording, verdict, lane, failure, most_columns: MOST_COLUMNS }.draw();
    let rungs = choose(&diagram);
    rungs.iter().any(|rung| rung.shape != Shape::Band).then(|| draw(&diagram, &rungs))
}

fn choose(diagram: &Diagram) -> Vec<Row> {
    let end = diagram.verdict.map_or(diagram.rows.len(), |verdict| verdict + 1);
    let mut rungs: Vec<Row> = Vec::new();
    for row in &diagram.rows[..end] {
        match (rungs.pop_if(|rung| is_alike(rung, row)), row.psns) {
            (Some(rung), Some((_, last))) => {
                let are_alike = rung.opcode() == row.opcode();
                rungs.push(rung.joined(row.events, last, are_alike));
            }
            (Some(rung), None) => rungs.push(Row { events: rung.events + 1, ..rung }),
            (None, _) => rungs.push(row.clone()),
        }
    }
    let is_failure = |rung: &Row| rung.tone == Tone::Failure && rung.shape == Shape::Note;
    let anchor = match diagram.verdict {
        Some(_) => rungs.iter().rposition(is_failure).filter(|at| at + REACH >= rungs.len()),
        // With no time to go by, the first thing that went wrong is the best guess.
        None => {
            (rungs.iter().position(is_failure)).or_else(|| rungs.iter().position(Row::is_troubled))
        }
    };
    rungs.truncate(anchor.map_or(rungs.len(), |anchor| anchor + 1 + AFTERMATH));
    rungs.split_off(rungs.len().saturating_sub(MOST_RUNGS))
}

/// Whether two rows that follow one another say the same.
fn is_alike(first: &Row, next: &Row) -> bool {
    let goes_on = match (first.psns, next.psns) {
        // The packets of a long message have different opcodes.
        (Some((_, last)), Some((psn, _))) if first.tone != Tone::Nak => {
            last + 1 == psn || first.tone == Tone::Ack
        }
        (None, None) => (&first.label, &first.detail) == (&next.label, &next.detail),
        _ => false,
    };
    matches!(first.shape, Shape::Packet | Shape::Note)
        && (first.shape, first.tone, first.column) == (next.shape, next.tone, next.column)
        && (&first.ends, &first.remark) == (&next.ends, &next.remark)
        && goes_on
}

fn draw(diagram: &Diagram, rungs: &[Row]) -> String {
    let names = diagram.columns.iter().map(|column| printable(&column.name));
    let longest = names.clone().map(|name| name.width()).max().unwrap_or(0);
    let pitch = (longest + 1).clamp(if diagram.is_pair { 8 } else { 4 }, 10);
    let latest = rungs.iter().rfind(|rung| rung.shape != Shape::Band).map_or(0, |rung| rung.at);
    let time = |rung: &Row| match rung.shape {
        Shape::Gap => String::new(),
        // A timeout comes long after the last event.
        _ if rung.at / 1000 > latest => Instant::from_nanos(rung.at).to_string(),
        _ => time(rung.at, latest),
    };
    let width = rungs.iter().map(|rung| time(rung).chars().count()).max().unwrap_or(0);
    let names: String = names.map(|name| fitted(&name, pitch)).collect();
    let mut lines = vec![printable(&diagram.title), format!("{:width$}  {}", "", names.trim_end())];
    for rung in rungs {
        let time = time(rung);
        let rails = rails(rung, diagram, pitch);
        lines.push(format!("{time:>width$}  {rails}  {}", printable(&words(rung))));
    }
    lines.join("\n")
}

/// To the nanosecond, in the unit that suits the latest time.
fn time(nanos: u64, latest: u64) -> String {
    let (digits, unit) = match latest {
        ..1_000_000 => (3, "µs"),
        1_000_000..1_000_000_000 => (6, "ms"),
        _ => (9, "s"),
    };
    let scale = 10_u64.pow(digits as u32);
    format!("{}.{:0digits$}{unit}", nanos / scale, nanos % scale)
}

fn rails(row: &Row, diagram: &Diagram, pitch: usize) -> String {
    let (rail, fill) = match row.shape {
        Shape::Band => ('=', '='),
        Shape::Gap => (':', ' '),
        Shape::Packet | Shape::Note => ('|', ' '),
    };
    let cells = 0..=(diagram.columns.len() - 1) * pitch;
    let mut cells: Vec<_> = cells.map(|at| if at % pitch == 0 { rail } else { fill }).collect();
    let from = row.column * pitch;
    // Where each copy's line stops, and with what.
    let tips = row.ends.iter().filter(|(to, _)| *to != row.column).map(|&(to, end)| {
        let (short, tip) = match end {
            End::Lost if diagram.is_pair => (pitch / 2, 'x'),
            End::Lost => (1, 'x'),
            End::Discarded => (1, '#'),
            End::Arrives => (1, if to > row.column { '>' } else { '<' }),
        };
        (if to > row.column { to * pitch - short } else { to * pitch + short }, tip)
    });
    tips.clone().for_each(|(at, _)| cells[at.min(from + 1)..at.max(from)].fill('-'));
    tips.for_each(|(at, tip)| cells[at] = tip);
    match row.shape {
        Shape::Note => cells[from] = '*',
        Shape::Packet if !diagram.is_pair => cells[from] = 'o',
        _ => {}
    }
    cells.into_iter().collect()
}

fn words(rung: &Row) -> String {
    let Row { label, detail, remark, events, .. } = rung;
    if rung.shape == Shape::Gap {
        return format!("({events} events left out)");
    }
    let times = (*events > 1 && rung.psns.is_none()).then(|| format!("({events} times)"));
    let remark = (!remark.is_empty()).then(|| format!("({remark})"));
    let parts =
        [label, detail].into_iter().filter(|it| !it.is_empty()).chain(&times).chain(&remark);
    parts.map(String::as_str).collect::<Vec<_>>().join(" ")
}
