//! A lane as a sequence diagram: its columns, and its rows among the faults and findings.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::Serialize;
use verbsim_sim::FaultStats;
use verbsim_verbs::{Instant, QpType};

use crate::recording::{Counts, End, Entry, Lane, Recording, Side, Subject, What};
use crate::row::{Owner, Row, Shape, Tone};
use crate::{Failure, Verdict};

/// The most faults, and the most findings, that a diagram shows.
const MOST_BANDS: usize = 24;

#[derive(Serialize)]
pub(crate) struct Diagram {
    pub title: String,
    pub columns: Vec<Column>,
    /// Whether every packet goes from one of two columns to the other.
    pub is_pair: bool,
    pub counts: Counts,
    pub health: Health,
    pub rows: Vec<Row>,
    /// The row to open at: the first failure, or else the first trouble.
    pub focus: usize,
    /// The row at which the run fails.
    #[serde(skip)]
    pub verdict: Option<usize>,
}

/// How a lane itself fared, whatever else happened on its hosts.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Health {
    Fine,
    /// It had trouble, or an error in a run that passed, or the run's failure is shown in it.
    Warning,
    Failure,
}

#[derive(Serialize)]
pub(crate) struct Column {
    pub name: String,
    pub detail: String,
    #[serde(skip)]
    side: Side,
    #[serde(skip)]
    host: Option<u16>,
}

/// What to draw.
pub(crate) struct Layout<'a> {
    pub recording: &'a Recording,
    pub verdict: &'a Verdict,
    pub lane: usize,
    /// The run's failure, if this is the lane that tells of it.
    pub failure: Option<&'a Failure>,
    pub most_columns: usize,
}

impl Layout<'_> {
    fn lane(&self) -> &Lane {
        &self.recording.lanes.list[self.lane]
    }

    pub fn draw(&self) -> Diagram {
        let (lane, columns) = (self.lane(), self.columns());
        let mut diagram = Diagram {
            title: self.title(&columns),
            columns,
            is_pair: matches!(lane.subject, Subject::Pair { .. }),
            counts: lane.counts,
            health: self.health(),
            rows: Vec::new(),
            focus: 0,
            verdict: None,
        };
        // The lane that tells of the failure goes on to it, however long it has been quiet.
        let span = match self.failure {
            Some(it) => Instant::ZERO..=lane.span.end.max(it.at.unwrap_or(Instant::ZERO)),
            None => lane.span.start..=lane.span.end,
        };
        diagram.rows = self.rows(&diagram, &span);
        self.add_faults(&mut diagram.rows, &span);
        self.add_verdicts(&mut diagram, &span);
        let rows = &diagram.rows;
        let failure = rows.iter().position(|row| row.tone == Tone::Failure);
        let finding = diagram.verdict.filter(|_| self.failure.is_some_and(Failure::is_finding));
        let trouble = || rows.iter().position(Row::is_troubled);
        diagram.focus = finding.or(failure).or_else(trouble).unwrap_or(0);
        diagram
    }

    fn health(&self) -> Health {
        let lane = self.lane();
        match lane.first_failure.or(lane.first_trouble) {
            _ if lane.first_failure.is_some() && self.verdict.failure.is_some() => Health::Failure,
            None if self.failure.is_none() => Health::Fine,
            _ => Health::Warning,
        }
    }

    fn title(&self, columns: &[Column]) -> String {
        let end = |it: &Column| format!("{} {}", it.name, it.detail).trim_end().to_owned();
        match &self.lane().subject {
            Subject::Pair { transport, .. } => {
                let kind = match transport {
                    Some(QpType::Ud) => "UD",
                    Some(QpType::Uc) => "UC",
                    Some(QpType::XrcSend) => "XRC",
                    Some(_) => "RC",
                    None => "CM",
                };
                format!("{kind} {} ↔ {}", end(&columns[0]), end(&columns[1]))
            }
            Subject::Group(gid) => format!("multicast {gid}"),
            Subject::Host(_) | Subject::Timing(_) => format!("events on {}", columns[0].name),
            Subject::Rest => "all later connections".into(),
        }
    }

    fn columns(&self) -> Vec<Column> {
        let (lane, setup) = (self.lane(), &self.recording.setup);
        let column = |host: Option<u16>, side: Side| {
            let port = side.port.filter(|(adapter, _)| !setup.has_one_port(adapter.host));
            let port = port.map(|(adapter, port)| format!("{}:{port}", setup.device(adapter)));
            let detail = port.into_iter().chain(side.qpn.map(|qpn| format!("QP {qpn}")));
            let name = host.map_or("(nobody)", |host| setup.host(host)).into();
            Column { name, detail: detail.collect::<Vec<_>>().join(" "), side, host }
        };
        if let Subject::Pair { sides, .. } = &lane.subject {
            return sides.iter().map(|side| column(side.host(), *side)).collect();
        }
        // If not all fit, the host that failed goes first, and then those that had trouble.
        let blamed = self.recording.blamed(self.failure);
        let blamed = blamed.iter().copied().filter(|_| blamed.len() == 1);
        let packets = || {
            lane.entries().filter_map(|entry| match &entry.what {
                What::Packet(packet) => Some(packet),
                _ => None,
            })
        };
        let first_sender = packets().map(|packet| packet.from.0.host).take(1);
        let harmed = packets().flat_map(|packet| packet.ends());
        let harmed = harmed.filter(|(_, end)| *end != End::Arrives).filter_map(|(host, _)| host);
        let fit = self.most_columns - usize::from(lane.hosts.len() > self.most_columns);
        let mut hosts = Vec::new();
        for host in blamed.chain(first_sender).chain(harmed).chain(lane.hosts.iter().copied()) {
            if hosts.len() < fit && !hosts.contains(&host) && lane.hosts.contains(&host) {
                hosts.push(host);
            }
        }
        hosts.sort();
        let others = lane.hosts.len() - hosts.len();
        let rest = (others > 0 || hosts.is_empty())
            .then(|| Column { name: format!("+{others}"), ..column(None, Side::default()) });
        hosts.into_iter().map(|host| column(Some(host), Side::default())).chain(rest).collect()
    }

    /// The lane's entries and gaps, with what happened on its hosts meanwhile.
    fn rows(&self, diagram: &Diagram, span: &RangeInclusive<Instant>) -> Vec<Row> {
        let (lanes, setup) = (&self.recording.lanes, &self.recording.setup);
        let row = |entry: &Entry| diagram.place(Row::of(entry, setup), entry, self.recording);
        // By their order. A gap comes just after the entry before it.
        let (mut rows, mut gaps) = (BTreeMap::new(), Vec::new());
        let mut last = (0, 0, self.lane().span.start);
        for entry in self.lane().entries() {
            let (expected, order, at) = last;
            if entry.index > expected {
                rows.insert((order, true), gap(at, entry.index - expected));
                gaps.push(order..entry.order);
            }
            rows.insert((entry.order, false), row(entry));
            last = (entry.next_index(), entry.order, entry.at);
        }
        let hosts = diagram.columns.iter().filter_map(|column| column.host);
        let beside = hosts.flat_map(|host| lanes.beside(host));
        for entry in beside.flat_map(|lane| lanes.list[lane].entries()) {
            let is_in_gap = gaps.iter().any(|gap| gap.contains(&entry.order));
            let matters = entry.what.is_failure()
                || matches!(entry.what, What::Async { .. } | What::Restart { .. });
            let belongs = match Owner::of(&entry.what).comm_id.and_then(|id| lanes.of_comm_id(id)) {
                Some(lane) => lane == self.lane,
                None => span.contains(&entry.at) && (matters || !is_in_gap),
            };
            if belongs {
                rows.insert((entry.order, false), row(entry));
            }
        }
        rows.into_values().collect()
    }

    fn add_faults(&self, rows: &mut Vec<Row>, span: &RangeInclusive<Instant>) {
        for FaultStats { id, window, .. } in shown_faults(self.verdict) {
            let Some(window) = window else { continue };
            let edges = match window.is_empty() {
                true => vec![(window.start, "strikes")],
                false => vec![(window.start, "begins"), (window.end, "ends")],
            };
            let is_shown =
                |at: &Instant| span.contains(at) && (*at > Instant::ZERO || window.is_empty());
            for (at, verb) in edges.into_iter().filter(|(at, _)| is_shown(at)) {
                let band = Row::new(at, Shape::Band, Tone::Fault, format!("fault {id} {verb}"));
                // It comes before its effects, but after the packet that it waited for.
                let from = rows.partition_point(|row| row.at < band.at);
                let is_unharmed = |row: &&Row| row.shape == Shape::Packet && row.remark.is_empty();
                let same = rows[from..].iter().take_while(|row| row.at == band.at);
                let place = from + same.take_while(is_unharmed).count();
                rows.insert(place, band);
            }
        }
    }

    fn add_verdicts(&self, diagram: &mut Diagram, span: &RangeInclusive<Instant>) {
        let insert = |rows: &mut Vec<Row>, band: Row| {
            let place = rows.partition_point(|row| row.at <= band.at);
            rows.insert(place, band);
        };
        let found = self.verdict.findings.iter().filter_map(|(finding, fails)| {
            let (host, at) = (finding.host.as_ref()?, Instant::from_nanos(finding.at_ns));
            let is_here = self.lane().hosts.contains(&self.recording.setup.number(host));
            let tone = if *fails { Tone::Failure } else { Tone::Warning };
            let band =
                Row::new(at, Shape::Band, tone, format!("finding {} on {host}", finding.rule));
            (is_here && span.contains(&at)).then(|| Row { more: finding.message.clone(), ..band })
        });
        found.take(MOST_BANDS).for_each(|band| insert(&mut diagram.rows, band));
        let Some(Failure { at: Some(at), headline, .. }) = self.failure else { return };
        if let Some(headline) = headline {
            insert(&mut diagram.rows, Row::new(*at, Shape::Band, Tone::Failure, headline));
        }
        let after = diagram.rows.partition_point(|row| row.at <= at.as_nanos());
        diagram.verdict = after.checked_sub(1);
    }
}

/// Those that did something.
pub(crate) fn shown_faults(verdict: &Verdict) -> impl Iterator<Item = &FaultStats> {
    verdict.faults.iter().filter(|fault| fault.hits > 0).take(MOST_BANDS)
}

fn gap(at: Instant, events: u64) -> Row {
    Row { events, ..Row::new(at, Shape::Gap, Tone::Event, "") }
}

impl Diagram {
    fn column_of(&self, owner: Owner) -> Option<usize> {
        let is_exact = |side: &Side| {
            owner.qpn.is_some() && side.qpn == owner.qpn
                || owner.comm_id.is_some() && side.comm_id == owner.comm_id
        };
        let own = self.columns.iter().enumerate().filter(|(_, it)| it.host == Some(owner.host));
        own.min_by_key(|(_, it)| !is_exact(&it.side)).map(|(index, _)| index)
    }

    fn place(&self, mut row: Row, entry: &Entry, recording: &Recording) -> Row {
        let (owner, last) = (Owner::of(&entry.what), self.columns.len() - 1);
        row.column = self.column_of(owner).unwrap_or_else(|| {
            row.label = format!("{}: {}", recording.setup.host(owner.host), row.label);
            last
        });
        let What::Packet(packet) = &entry.what else { return row };
        let mut ends = BTreeMap::new();
        for (host, end) in packet.ends() {
            let column = match host {
                _ if self.is_pair => 1 - row.column,
                Some(host) => self.column_of(Owner::host(host)).unwrap_or(last),
                None => row.column,
            };
            let worst = ends.entry(column).or_insert(End::Arrives);
            *worst = end.max(*worst);
        }
        Row { ends: ends.into_iter().collect(), ..row }
    }

    /// Keeps about `most` rows, around the focus.
    pub fn crop(&mut self, most: usize) {
        let start =
            self.focus.saturating_sub(most * 2 / 3).min(self.rows.len().saturating_sub(most));
        let summary = |cut: Vec<Row>| {
            let events = cut.iter().map(|row| row.events);
            Some(gap(Instant::from_nanos(cut.first()?.at), events.sum()))
        };
        let after = summary(self.rows.split_off(self.rows.len().min(start + most)));
        let before = summary(self.rows.drain(..start).collect());
        (self.focus, self.verdict) = (self.focus - start + usize::from(start > 0), None);
        self.rows.splice(..0, before);
        self.rows.extend(after);
    }
}
