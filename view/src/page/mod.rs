//! One HTML file that shows runs, and needs nothing else.
//!
//! All that users wrote goes into the page as JSON, and its script puts that nowhere but in text
//! nodes.
//!
//! A packet's row is at the time that it was sent. Click the row for its other headers, its time in
//! flight and its number, which is its frame's in a capture that has no pause frames. Consecutive
//! packets that were lost or discarded alike share one row. A connection includes its CM handshake,
//! its queue pairs' asynchronous events, and what happened meanwhile on its two hosts: other
//! asynchronous events, failed calls, crashes and awkward timing. In a group, a dot stands for a
//! copy and its receive completion. A bar beside the times marks a fault's window.
//!
//! A connection's tab is red if the run failed and the connection had an error of its own: a failed
//! completion other than a flush, a CM error or a fatal event on one of its queue pairs. It is
//! amber if it had such an error in a run that passed, if it met a fault, a discard, a NAK or a
//! timeout, or if it is where the run's failure is shown.
//!
//! The throughput chart leaves out long idle times, such as the waits between retries, and marks
//! each with `//` on its axis. With more than 32 of them, or packets that only come singly, its
//! steps widen instead.
//!
//! With switches it draws the 12 deepest queues and the 12 largest flows. Above 400 links the
//! picture of the topology leaves out the hosts, and above 4,200 there is none.

mod network;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use serde_json::{Value, json};
use verbsim_verbs::Instant;

use crate::Verdict;
use crate::diagram::{Layout, shown_faults};
use crate::recording::{Recording, Subject};
use crate::text::{printable, printable_lines, shortened};

/// What a page holds at most, over all its runs.
const MOST_ROWS: usize = 8000;
const MOST_DIAGRAMS: usize = 48;
/// The rows of the diagram that a run opens at, whatever else there is.
const FEWEST_ROWS: usize = 200;
const MOST_ROWS_OF_ONE: usize = 2500;
const MOST_COLUMNS: usize = 10;
/// The most of any list in a report, and of any text.
const MOST_LISTED: usize = 60;
const LONGEST_TEXT: usize = 4000;

/// A self-contained page about one run or several. It prints as HTML.
#[derive(Debug)]
pub struct Page {
    /// How many runs share its room.
    expected: usize,
    runs: Vec<Value>,
    /// For a browser that runs no script.
    summaries: Vec<String>,
}

impl Page {
    /// An empty page, which will share its room among this many runs.
    pub fn new(runs: usize) -> Self {
        Self { expected: runs.max(1), runs: Vec::new(), summaries: Vec::new() }
    }

    /// Adds a run, and the command that replays it. With no recording, it has no diagrams.
    pub fn add(&mut self, verdict: &Verdict, recording: Option<&Recording>, replay: &str) {
        let mut run = outline(verdict);
        if let Some(recording) = recording {
            self.add_diagrams(&mut run, recording, verdict);
            run["network"] = json!(network::describe(recording, &verdict.links));
        }
        make_printable(&mut run);
        // It is of use only whole.
        run["replay"] = printable(replay).into();
        self.runs.push(run);
        let summary = shortened(&verdict.summary, 4 * LONGEST_TEXT);
        self.summaries.push(format!("{summary}\n  replay       {}", printable(replay)));
    }

    fn add_diagrams(&self, run: &mut Value, recording: &Recording, verdict: &Verdict) {
        let failure = verdict.failure.as_ref();
        let first = recording.lane_for(failure);
        let (chart, lanes) = (recording.throughput.chart(), by_interest(recording, first));
        let shown = lanes.len().min((MOST_DIAGRAMS / self.expected).max(2));
        let mut room = MOST_ROWS / self.expected;
        let diagrams = lanes[..shown].iter().enumerate().map(|(index, &lane)| {
            let failure = failure.filter(|_| Some(lane) == first);
            let mut diagram =
                Layout { recording, verdict, lane, failure, most_columns: MOST_COLUMNS }.draw();
            let share = match index {
                0 => (room / 3).max(FEWEST_ROWS),
                _ => (room / (shown - index)).max(FEWEST_ROWS / 5),
            };
            diagram.crop(share.min(MOST_ROWS_OF_ONE));
            room = room.saturating_sub(diagram.rows.len());
            let mut diagram = json!(diagram);
            diagram["bins"] = json!(chart.of_lane(lane).filter(|_| lanes.len() > 1));
            diagram
        });
        run["diagrams"] = diagrams.collect();
        run["left_out"]["diagrams"] = json!(lanes.len() - shown);
        run["failed_at"] = json!(failure.and_then(|it| it.at).map(Instant::as_nanos));
        run["throughput"] = json!(chart.total().map(|bins| {
            json!({ "width": chart.width(), "spells": chart.spells(), "bins": bins })
        }));
    }
}

/// The lanes that are worth a diagram, the most telling first.
fn by_interest(recording: &Recording, first: Option<usize>) -> Vec<usize> {
    let all = &recording.lanes.list;
    // When each host had traffic, whose diagrams show what happened on it.
    let mut busy = BTreeMap::<u16, Range<Instant>>::new();
    for lane in all.iter().filter(|lane| lane.is_traffic()) {
        for host in &lane.hosts {
            let span = busy.entry(*host).or_insert(lane.span.clone());
            span.end = span.end.max(lane.span.end);
        }
    }
    let is_worth_it = |index: &usize| match &all[*index].subject {
        Subject::Host(_) | Subject::Timing(_) if Some(*index) == first => true,
        Subject::Host(host) => busy.get(host).is_none_or(|span| {
            all[*index].first_failure.is_some_and(|at| at < span.start || at > span.end)
        }),
        Subject::Timing(_) => false,
        _ => true,
    };
    let mut lanes: Vec<_> = (0..all.len()).filter(is_worth_it).collect();
    lanes.sort_by_key(|index| {
        let lane = &all[*index];
        let (failed, troubled) = (lane.first_failure.is_some(), lane.first_trouble.is_some());
        Reverse((Some(*index) == first, failed, lane.is_traffic(), troubled))
    });
    lanes
}

/// The report, with its lists cut short.
fn outline(verdict: &Verdict) -> Value {
    let mut run = verdict.report.clone();
    let mut workloads =
        Vec::from_iter(verdict.report["workloads"].as_object().into_iter().flatten());
    workloads.sort_by_key(|(_, figures)| figures["outcome"] == "ok");
    let output = |id| verdict.output.get(id).map_or(&[][..], Vec::as_slice);
    let workload = |(id, figures)| json!({ "id": id, "figures": figures, "output": output(id) });
    run["workloads"] = workloads.into_iter().map(workload).collect();
    let faults = shown_faults(verdict).map(|fault| {
        let window = fault.window.clone().unwrap_or_default();
        let until = (window.end < Instant::MAX).then(|| window.end.as_nanos());
        let from = window.start.as_nanos();
        json!({ "id": fault.id, "kind": fault.kind, "hits": fault.hits, "from": from, "until": until })
    });
    run["faults"] = faults.collect();
    let fired = verdict.faults.iter().filter(|fault| fault.hits > 0).count();
    run["left_out"] = json!({ "faults": fired - shown_faults(verdict).count() });
    // A finding that fails the run is told once, with its advice.
    for (index, (finding, fails)) in verdict.findings.iter().enumerate() {
        run["findings"][index]["fails"] = json!(fails);
        let text = finding.to_string();
        run["failures"].as_array_mut().into_iter().for_each(|all| all.retain(|it| *it != text));
    }
    run["refused_calls"].as_array_mut().into_iter().for_each(|latest_last| latest_last.reverse());
    for key in ["workloads", "failures", "findings", "causes", "refused_calls"] {
        let Some(list) = run[key].as_array_mut() else { continue };
        let left_out = list.len().saturating_sub(MOST_LISTED);
        list.truncate(MOST_LISTED);
        run["left_out"][key] = left_out.into();
    }
    // JavaScript would round it.
    run["seed"] = run["seed"].to_string().into();
    ["ports", "switches", "links", "part", "waits"]
        .into_iter()
        .for_each(|key| run[key] = Value::Null);
    run
}

fn make_printable(value: &mut Value) {
    match value {
        Value::String(text) => {
            *text = shortened(&printable_lines(&text.replace('\t', "    ")), LONGEST_TEXT)
        }
        Value::Array(list) => list.iter_mut().for_each(make_printable),
        Value::Object(map) => map.values_mut().for_each(make_printable),
        _ => {}
    }
}

verbsim_abi::prints!(Display for Page: |it, f| {
    // In JSON a `<` can only be in a string, and without one nothing can end the element.
    let data =
        serde_json::to_string(&it.runs).map_err(|_| fmt::Error)?.replace('<', r"\u003c");
    let summaries = it.summaries.join("\n\n").replace('&', "&amp;").replace('<', "&lt;");
    write!(
        f,
        include_str!("page.html"),
        style = include_str!("page.css"),
        script = concat!(
            include_str!("common.js"),
            include_str!("chart.js"),
            include_str!("diagram.js"),
            include_str!("network.js"),
            include_str!("report.js"),
        ),
        data = data,
        summaries = summaries,
    )
});
