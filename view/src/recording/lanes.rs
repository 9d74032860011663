//! Which lane an event belongs to.

use std::collections::BTreeMap;

use verbsim_sim::{Adapter, CmHeaders};
use verbsim_verbs::{Gid, Instant};

use super::entry::{Packet, Qp};
use super::lane::{Lane, Side, Subject};

/// The most lanes of traffic. Each host may have its two besides.
const MOST_LANES: usize = 1 << 14;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    /// The lesser queue pair first. There is none if the packets are for nobody.
    Pair([Option<Qp>; 2]),
    Group(Gid),
    CommId(u32),
    /// Where a queue pair was last seen.
    Qp(Qp),
    Host(u16),
    Timing(u16),
    Rest,
}

#[derive(Default)]
pub(crate) struct Lanes {
    pub list: Vec<Lane>,
    by_key: BTreeMap<Key, usize>,
    /// The keys last found, since a run uses the same few again and again.
    latest: [Option<(Key, usize)>; 4],
    /// The lane of the last datagram that reached each adapter.
    last_datagram: BTreeMap<Adapter, usize>,
}

impl Lanes {
    pub fn of_comm_id(&self, id: u32) -> Option<usize> {
        self.find(Key::CommId(id))
    }

    /// The lanes of what happened on a host, apart from its connections.
    pub fn beside(&self, host: u16) -> impl Iterator<Item = usize> {
        [Key::Host(host), Key::Timing(host)].into_iter().filter_map(|key| self.find(key))
    }

    pub(super) fn of_host(&mut self, host: u16, at: Instant) -> usize {
        self.find_or_add(Key::Host(host), at, Subject::Host(host))
    }

    pub(super) fn of_timing(&mut self, host: u16, at: Instant) -> usize {
        self.find_or_add(Key::Timing(host), at, Subject::Timing(host))
    }

    /// A UD queue pair has many peers, so its receive goes with the datagram that just arrived.
    pub(super) fn of_qp(&mut self, qp: Qp, received: bool, at: Instant) -> usize {
        let own = self.find_again(Key::Qp(qp));
        let datagram = (received && own.is_none_or(|lane| self.list[lane].has_datagrams()))
            .then(|| self.last_datagram.get(&qp.adapter).copied());
        datagram.flatten().or(own).unwrap_or_else(|| self.of_host(qp.adapter.host, at))
    }

    pub(super) fn note_datagram(&mut self, adapter: Adapter, lane: usize) {
        self.last_datagram.insert(adapter, lane);
    }

    pub(super) fn of_packet(&mut self, packet: &Packet, at: Instant) -> usize {
        let headers = &packet.headers;
        if let Some(cm) = &headers.cm {
            return self.of_message(packet, cm, at);
        }
        let source = Qp { adapter: packet.from.0, qpn: headers.src_qpn };
        let dest = packet.to.map(|(adapter, _)| Qp { adapter, qpn: headers.dest_qpn });
        let key = headers.group.map_or_else(|| pair(Some(source), dest), Key::Group);
        let known = self.find_again(key);
        let lane = known.unwrap_or_else(|| {
            let side = |port, qpn| Side { port, qpn: Some(qpn), comm_id: None };
            let mut sides =
                [side(Some(packet.from), source.qpn), side(packet.to, headers.dest_qpn)];
            sides.sort_by_key(|side| side.host().unwrap_or(u16::MAX));
            let pair = Subject::Pair { sides, transport: None };
            self.add(key, at, headers.group.map_or(pair, Subject::Group))
        });
        if let Subject::Pair { transport, .. } = &mut self.list[lane].subject {
            *transport = Some(headers.transport);
        }
        if known.is_none() || packet.is_datagram() {
            self.link(Key::Qp(source), lane);
            // The sender may be wrong about its peer, whose own packets know better.
            if let Some(dest) = dest.filter(|dest| self.find(Key::Qp(*dest)).is_none()) {
                self.link(Key::Qp(dest), lane);
            }
        }
        lane
    }

    /// The handshake names the queue pairs, so their packets follow it into its lane.
    fn of_message(&mut self, packet: &Packet, cm: &CmHeaders, at: Instant) -> usize {
        let ids = cm.remote_id.into_iter().chain([cm.local_id]);
        let known = ids.filter_map(|id| self.of_comm_id(id)).next();
        let lane = known.unwrap_or_else(|| {
            let first = Side { port: Some(packet.from), qpn: None, comm_id: Some(cm.local_id) };
            let sides = [first, Side { port: packet.to, ..Side::default() }];
            self.add(Key::CommId(cm.local_id), at, Subject::Pair { sides, transport: None })
        });
        let Subject::Pair { sides, .. } = &mut self.list[lane].subject else { return lane };
        let sender = usize::from(sides[0].comm_id != Some(cm.local_id));
        sides[sender].comm_id = Some(cm.local_id);
        sides[sender].qpn = cm.offer.map(|(qpn, _)| qpn).or(sides[sender].qpn);
        let qps = sides.map(|side| Some(Qp { adapter: side.port?.0, qpn: side.qpn? }));
        // An answer from no id has 0 for its own.
        if cm.local_id != 0 {
            self.link(Key::CommId(cm.local_id), lane);
        }
        if let Some(qp) = qps[sender].filter(|_| cm.offer.is_some()) {
            self.link(Key::Qp(qp), lane);
            if qps[1 - sender].is_some() {
                self.link(pair(qps[0], qps[1]), lane);
            }
        }
        lane
    }

    fn find(&self, key: Key) -> Option<usize> {
        self.by_key.get(&key).copied()
    }

    fn find_again(&mut self, key: Key) -> Option<usize> {
        if let Some((_, lane)) = self.latest.iter().flatten().find(|(it, _)| *it == key) {
            return Some(*lane);
        }
        let lane = self.find(key)?;
        self.latest.copy_within(..3, 1);
        self.latest[0] = Some((key, lane));
        Some(lane)
    }

    /// Keys are bounded too, since a run may go on making ids and queue pairs for ever.
    fn link(&mut self, key: Key, lane: usize) {
        let has_room = self.by_key.len() < 16 * MOST_LANES || self.by_key.contains_key(&key);
        if has_room && self.by_key.insert(key, lane) != Some(lane) {
            self.latest = Default::default();
        }
    }

    fn add(&mut self, key: Key, at: Instant, subject: Subject) -> usize {
        match self.list.len() < MOST_LANES {
            true => self.find_or_add(key, at, subject),
            false => self.find_or_add(Key::Rest, at, Subject::Rest),
        }
    }

    fn find_or_add(&mut self, key: Key, at: Instant, subject: Subject) -> usize {
        *self.by_key.entry(key).or_insert_with(|| {
            self.list.push(Lane::new(subject, at));
            self.list.len() - 1
        })
    }
}

fn pair(one: Option<Qp>, other: Option<Qp>) -> Key {
    Key::Pair([one.min(other), one.max(other)])
}
