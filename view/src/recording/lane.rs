//! The events of one connection, group or host: the latest, and windows of the earlier ones.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use serde::Serialize;
use verbsim_sim::Adapter;
use verbsim_verbs::{Gid, Instant, QpType, Qpn};

use super::entry::{Entry, Packet, What};

/// How many entries are kept of a lane's beginning.
const BEGINNING: u64 = 64;
/// How many kinds of trouble get a window in each lane, and how many failures.
const MOST_TROUBLES: usize = 6;
const MOST_FAILURES: u8 = 3;

#[derive(Default)]
pub(crate) enum Subject {
    /// Two queue pairs, or two ids that have not come so far. The one that connects is first.
    Pair {
        sides: [Side; 2],
        transport: Option<QpType>,
    },
    Group(Gid),
    /// What belongs to no connection.
    Host(u16),
    /// A host's awkward timing, which is apart because there can be so much of it.
    Timing(u16),
    /// All that came once there were too many lanes.
    #[default]
    Rest,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Side {
    pub port: Option<(Adapter, u8)>,
    pub qpn: Option<Qpn>,
    pub comm_id: Option<u32>,
}

/// Over the whole run, whatever was kept.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Counts {
    pub packets: u64,
    pub lost: u64,
    pub resent: u64,
    pub discarded: u64,
    pub naks: u64,
    pub timeouts: u64,
    pub completions: u64,
    pub errors: u64,
}

/// Why a window is kept.
#[derive(Clone, Copy)]
pub(super) enum Interest {
    Trouble,
    Failure,
    /// What may fail the run.
    Verdict,
}

impl Interest {
    /// How many entries to keep before and after it, and how many all lanes' windows may hold
    /// until its own gets no more. So trouble never crowds out a failure.
    fn allowance(self) -> (u64, u64, usize) {
        match self {
            Self::Trouble => (30, 170, 1 << 15),
            Self::Failure => (u64::MAX, 60, 1 << 16),
            Self::Verdict => (u64::MAX, 60, 1 << 17),
        }
    }
}

#[derive(Default)]
pub(crate) struct Lane {
    pub subject: Subject,
    pub hosts: BTreeSet<u16>,
    pub counts: Counts,
    /// The times of its first and last entries.
    pub span: Range<Instant>,
    pub first_trouble: Option<Instant>,
    pub first_failure: Option<Instant>,
    /// A race between threads needs no traffic, so these may be all that tells of a failure.
    pub has_preemptions: bool,
    /// How many entries it has had.
    pub len: u64,
    kept: Vec<Entry>,
    recent: VecDeque<Entry>,
    /// The indices of the entries to keep.
    windows: Vec<(Range<u64>, Interest)>,
    troubles: Vec<Box<str>>,
    failures: u8,
}

impl Lane {
    pub(super) fn new(subject: Subject, at: Instant) -> Self {
        let hosts = match &subject {
            Subject::Pair { sides, .. } => sides.iter().filter_map(Side::host).collect(),
            Subject::Host(host) | Subject::Timing(host) => [*host].into(),
            Subject::Group(_) | Subject::Rest => BTreeSet::new(),
        };
        let windows = vec![(0..BEGINNING, Interest::Trouble)];
        Self { subject, hosts, span: at..at, windows, ..Self::default() }
    }

    /// Whether packets travel in it.
    pub fn is_traffic(&self) -> bool {
        !matches!(self.subject, Subject::Host(_) | Subject::Timing(_))
    }

    pub(super) fn has_datagrams(&self) -> bool {
        matches!(
            self.subject,
            Subject::Group(_) | Subject::Pair { transport: Some(QpType::Ud), .. }
        )
    }

    /// What is left of it, oldest first.
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.kept.iter().chain(&self.recent)
    }

    pub(super) fn push(&mut self, entry: Entry) {
        if entry.what.is_failure() {
            self.first_failure.get_or_insert(entry.at);
            if self.failures < MOST_FAILURES {
                self.failures += 1;
                self.keep_window(Interest::Failure);
            }
        }
        (self.span.end, self.len) = (entry.at, self.len + 1);
        self.recent.push_back(entry);
    }

    /// Forgets all but the latest entries and the windows. `kept` counts those of all lanes.
    pub(super) fn trim(&mut self, latest: usize, kept: &mut usize) {
        while self.recent.len() > latest {
            let index = self.recent[0].index;
            let wants = |(window, interest): &(Range<u64>, Interest)| {
                window.contains(&index) && *kept < interest.allowance().2
            };
            if self.windows.iter().any(wants) {
                *kept += 1;
                self.kept.extend(self.recent.pop_front());
            } else {
                self.recent.pop_front();
            }
        }
    }

    pub(super) fn release_memory(&mut self) {
        self.recent.shrink_to_fit();
    }

    pub(super) fn keep_window(&mut self, interest: Interest) {
        let (before, after, _) = interest.allowance();
        self.windows.push((self.len.saturating_sub(before)..self.len + after, interest));
    }

    /// Keeps a window around the first trouble of each kind.
    pub(super) fn note_trouble(&mut self, kind: &str, at: Instant) {
        self.first_trouble.get_or_insert(at);
        if self.troubles.len() < MOST_TROUBLES && self.troubles.iter().all(|seen| **seen != *kind) {
            self.troubles.push(kind.into());
            self.keep_window(Interest::Trouble);
        }
    }

    pub(super) fn last_mut(&mut self) -> Option<&mut Entry> {
        self.recent.back_mut()
    }

    /// Lets the entry before a packet absorb it, now that its end is known. One that was never
    /// transmitted has no number, and is the last.
    pub(super) fn fold(&mut self, number: Option<u64>) {
        let place = match number {
            Some(number) => self.recent.partition_point(|entry| entry.packets < number),
            None => self.recent.len().saturating_sub(1),
        };
        let mut both = self.recent.iter_mut().skip(place.wrapping_sub(1));
        if let (Some(before), Some(entry)) = (both.next(), both.next())
            && let (What::Packet(first), What::Packet(next)) = (&mut before.what, &entry.what)
            && next.number == number
            && first.absorb(next, entry.at)
        {
            self.recent.remove(place);
        }
    }

    /// `hint` is the low bits of its index, which spare a search unless entries have been folded.
    pub(super) fn packet_mut(&mut self, number: u64, hint: u16) -> Option<&mut Packet> {
        let guess = self.recent.len().wrapping_sub((self.len as u16).wrapping_sub(hint).into());
        let is_it = |it: &Entry| matches!(&it.what, What::Packet(it) if it.number == Some(number));
        let is_earlier = |entry: &Entry| entry.packets < number;
        let entry = if self.recent.get(guess).is_some_and(is_it) {
            self.recent.get_mut(guess)
        } else if self.kept.last().is_none_or(is_earlier) {
            self.recent.get_mut(self.recent.partition_point(is_earlier))
        } else {
            let index = self.kept.partition_point(is_earlier);
            self.kept.get_mut(index)
        };
        match &mut entry?.what {
            What::Packet(packet) if packet.number == Some(number) => Some(packet),
            _ => None,
        }
    }
}

impl Side {
    pub fn host(&self) -> Option<u16> {
        self.port.map(|(adapter, _)| adapter.host)
    }
}
