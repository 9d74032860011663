//! Keeping what matters of a run, in bounded memory.
//!
//! Events are sorted into lanes: one for each connection, group and host, so that a busy connection
//! never pushes out the last words of a dead one. A lane keeps its beginning, its latest entries,
//! and a window around its first troubles and failures. Counts cover the whole run.
//!
//! | Kept | At most |
//! |---|---|
//! | Of each connection | its first 64 events, its last 384, and windows around its first 6 kinds of trouble and 3 failures. With over 170 connections and hosts, each keeps fewer |
//! | Connections told apart | 16,384; later ones share a diagram |
//! | On a page | 48 diagrams, failed ones first, and about 8,000 rows. Several scenarios share these, but each gets 2 diagrams and 200 rows |
//! | Columns of a group | 10, of which the last stands for all other members and shows the worst end among their copies |
//! | Of a multicast | how every copy ended, and the fault or reason for 12 to 24 of them |

mod entry;
mod lane;
mod lanes;
mod network;
mod packets;
mod receivers;
mod throughput;

use entry::Qp;
pub(crate) use entry::{Completion, Delivery, Entry, Packet, What};
use lane::Interest;
pub(crate) use lane::{Counts, Lane, Side, Subject};
use lanes::Lanes;
use network::Network;
pub(crate) use receivers::End;
use throughput::Throughput;
use verbsim_sim::{Adapter, Event, Observer};
use verbsim_verbs::{Instant, WcOpcode, WcStatus, WorkCompletion};

use crate::Setup;
use crate::words::defined_len;

/// How many of its latest entries a lane keeps: fewer as there are more lanes to share a total.
const LATEST: usize = 384;
const FEWEST_LATEST: usize = 6;
const LATEST_OF_ALL: usize = 1 << 16;
/// A packet's arrival is matched to it unless this many others have been sent meanwhile.
const MOST_IN_FLIGHT: usize = 1 << 18;
/// How many findings get a window, and how many failures of participants.
const MOST_VERDICTS: u8 = 6;

/// The events of one run that are worth showing, for a [ladder](crate::ladder()) or a
/// [`Page`](crate::Page).
#[derive(Default)]
pub struct Recording {
    pub(crate) setup: Setup,
    pub(crate) lanes: Lanes,
    pub(crate) throughput: Throughput,
    pub(crate) network: Network,
    entries: u64,
    packets: u64,
    /// Where each recent packet is, by its number.
    place_of_packet: Vec<(u32, u16)>,
    /// The fault that last chose a packet.
    chooser: String,
    latest: usize,
    /// How many entries all windows hold.
    kept: usize,
    findings: u8,
    endings: u8,
}

impl Recording {
    /// An empty one.
    pub fn new(setup: Setup) -> Self {
        let place_of_packet = vec![(0, 0); MOST_IN_FLIGHT];
        Self { setup, place_of_packet, latest: LATEST, ..Self::default() }
    }

    /// Keeps what has just happened, since a participant has failed.
    pub fn note_ending(&mut self) {
        if self.endings < MOST_VERDICTS {
            self.endings += 1;
            self.lanes.list.iter_mut().for_each(|lane| lane.keep_window(Interest::Verdict));
        }
    }
}

impl Observer for Recording {
    fn observe(&mut self, at: Instant, event: &Event<'_>) {
        let number = |host| self.setup.number(host);
        match *event {
            Event::Transmitted(packet) => self.transmitted(at, &packet),
            Event::Decided { key, fate, lost_to, .. } => self.decided(at, key.to, fate, lost_to),
            Event::Arrived(packet) => {
                self.network.on_arrival(at, &packet);
                self.arrived(at, &packet);
            }
            Event::Queue { hop, waiting, .. } => self.network.on_queue(at, hop, waiting),
            Event::Link { link, is_up: false, .. } => self.network.down.extend([link]),
            Event::Deadlocked(cycle) => self.network.deadlocked.extend(cycle),
            Event::Discarded { packet, reason, .. } if packet.number().is_some() => {
                self.discarded(at, &packet, reason);
            }
            Event::Unsent { packet, reason, .. } | Event::Discarded { packet, reason, .. } => {
                self.unsent(at, &packet, reason);
            }
            Event::Completed { adapter, wc, .. } => self.completed(at, adapter, wc),
            Event::TimedOut { adapter, qpn, .. } => {
                let lane = self.lanes.of_qp(Qp { adapter, qpn }, false, at);
                self.push(lane, at, What::Timeout(Qp { adapter, qpn })).counts.timeouts += 1;
                self.lanes.list[lane].note_trouble("timeout", at);
            }
            Event::Offered { fault, decision, taken: true, .. }
                if decision.packet().is_some_and(|kind| !kind.is_ip()) =>
            {
                fault.clone_into(&mut self.chooser);
            }
            Event::Switched(switch) if switch.decision.sync_point().is_some() => {
                let host = number(switch.decision.host());
                let lane = self.lanes.of_timing(host, at);
                self.push(lane, at, What::Preemption { host, switch: Box::new(switch.clone()) });
                self.lanes.list[lane].has_preemptions = true;
            }
            Event::Offered { fault, decision, taken: true, .. }
                if decision.sync_point().is_none() =>
            {
                let host = number(decision.host());
                let lane = match decision.quirk() {
                    Some(_) => self.lanes.of_timing(host, at),
                    None => self.lanes.of_host(host, at),
                };
                let (fault, decision) = (fault.into(), decision.clone());
                self.push(lane, at, What::Decision { host, fault, decision });
            }
            Event::Cm { host, event, comm_id, .. } => {
                let (host, own) = (number(host), self.lanes.of_comm_id(comm_id));
                let lane = own.unwrap_or_else(|| self.lanes.of_host(host, at));
                self.push(
                    lane,
                    at,
                    What::Cm { host, kind: event.kind, status: event.status, comm_id },
                );
            }
            Event::Async { adapter, qpn: Some(qpn), event, .. } => {
                let lane = self.lanes.of_qp(Qp { adapter, qpn }, false, at);
                self.push(lane, at, What::Async { host: adapter.host, qpn: Some(qpn), event });
            }
            Event::Async { host, event, .. } => {
                self.on_host(at, host, |host| What::Async { host, qpn: None, event });
            }
            Event::Crashed { host, .. } => self.on_host(at, host, |host| What::Crash { host }),
            Event::Restarted { host, .. } => self.on_host(at, host, |host| What::Restart { host }),
            Event::Found(finding) if self.findings < MOST_VERDICTS => {
                let host = number(&finding.host);
                self.findings += 1;
                self.keep_windows_of(host, Interest::Verdict);
            }
            _ => {}
        }
    }
}

impl Recording {
    fn keep_windows_of(&mut self, host: u16, interest: Interest) {
        let lanes = self.lanes.list.iter_mut().filter(|lane| lane.hosts.contains(&host));
        lanes.for_each(|lane| lane.keep_window(interest));
    }

    fn on_host(&mut self, at: Instant, host: &str, what: impl FnOnce(u16) -> What) {
        let host = self.setup.number(host);
        let (lane, what) = (self.lanes.of_host(host, at), what(host));
        if what.is_failure() && self.lanes.list[lane].first_failure.is_none() {
            self.keep_windows_of(host, Interest::Failure);
        }
        self.push(lane, at, what);
    }

    fn push(&mut self, lane: usize, at: Instant, what: What) -> &mut Lane {
        let lanes = &mut self.lanes.list;
        if self.latest > FEWEST_LATEST && lanes.len() * self.latest > LATEST_OF_ALL {
            self.latest /= 2;
            for lane in lanes.iter_mut() {
                lane.trim(self.latest, &mut self.kept);
                lane.release_memory();
            }
        }
        let lane = &mut lanes[lane];
        self.entries += 1;
        lane.trim(self.latest - 1, &mut self.kept);
        lane.push(Entry { index: lane.len, order: self.entries, packets: self.packets, at, what });
        lane
    }

    fn completed(&mut self, at: Instant, adapter: Adapter, wc: &WorkCompletion) {
        let (qp, len) = (Qp { adapter, qpn: wc.qpn }, defined_len(wc));
        let result = if wc.status == WcStatus::Success { Ok(wc.opcode) } else { Err(wc.status) };
        let received = result == Ok(WcOpcode::Recv);
        let index = self.lanes.of_qp(qp, received, at);
        let lane = &mut self.lanes.list[index];
        lane.counts.completions += 1;
        lane.counts.errors += u64::from(result.is_err_and(|status| status != WcStatus::Flushed));
        // A receive for each member would leave little room for packets, whose copies show as much.
        if received && matches!(lane.subject, Subject::Group(_)) {
            return;
        }
        if let Some(Entry { at: then, what: What::Completion(last), .. }) = lane.last_mut()
            && (last.qp, last.result, last.len) == (qp, result, len)
            && (*then == at || result.is_err())
        {
            return last.count += 1;
        }
        let completion = Completion { qp, result, len, wr_id: wc.wr_id, count: 1 };
        self.push(index, at, What::Completion(completion));
    }
}
