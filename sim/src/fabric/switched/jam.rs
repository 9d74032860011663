//! Finding what holds packets up: a slow link, a pause storm, or a cycle of pauses.

use std::collections::{BTreeMap, BTreeSet};

use verbsim_verbs::Qpn;

use super::{Network, Task};
use crate::env::Env;
use crate::id::{FaultId, LaneId, LinkId, PortId};
use crate::observe;
use crate::outbox::{Event, Jam};
use crate::topology::End;

/// The nanoseconds between looks, while anything is paused.
const WATCH_INTERVAL: u64 = 1_000_000;

/// A lane, and one of its priorities.
type Queue = (LaneId, u8);

/// The queues that are stuck, each with one that it waits for. One behind a storm waits for none.
type Stuck = BTreeMap<Queue, Option<Queue>>;

impl Network {
    pub(super) fn watch(&mut self, env: &mut Env) {
        if !std::mem::replace(&mut self.is_watching, true) {
            self.schedule(env, WATCH_INTERVAL, Task::Watch);
        }
    }

    #[cold]
    pub(super) fn look_for_jams(&mut self, env: &mut Env) {
        let roots = self.roots();
        for (jam, lanes) in roots.iter().filter(|(jam, _)| !self.known_jams.contains(jam)) {
            env.emit(Event::Jammed(jam.clone()));
            if let Jam::Deadlock { .. } = jam {
                let hops: Vec<_> = lanes.iter().map(|lane| lane.hop()).collect();
                env.show(|_| observe::Event::Deadlocked(&hops));
            }
        }
        (self.known_jams, self.is_watching) = (roots.into_keys().collect(), false);
        // Once nothing else is pending, nothing can change.
        if self.calendar.next_due(env.now()).is_some() && self.lanes.iter().any(|it| it.has_held())
        {
            self.watch(env);
        }
    }

    /// What keeps packets waiting for ever.
    pub fn jams(&self) -> impl Iterator<Item = Jam> {
        self.roots().into_keys()
    }

    /// What holds up a queue pair's packets of this priority, or the answers to them.
    pub fn jam_between(&self, ports: [PortId; 2], qpn: Qpn, priority: u8) -> Option<Jam> {
        let stuck = self.stuck();
        let holds_it = |queue: &&Queue| self.holds(**queue, ports, qpn, priority);
        self.root(&stuck, *stuck.keys().find(holds_it)?).map(|(jam, _)| jam)
    }

    /// The link that the same packets wait for, at the end of any chain of pauses. It comes with its
    /// sender and its receiver, and with whether there was such a chain.
    pub fn bottleneck(
        &self,
        ports: [PortId; 2],
        qpn: Qpn,
        priority: u8,
    ) -> Option<(LinkId, [End; 2], bool)> {
        let holding = self.queues().filter(|queue| self.holds(*queue, ports, qpn, priority));
        let (mut id, priority) = holding.max_by_key(|(lane, it)| {
            (self.lanes[*lane].is_paused(*it), self.lanes[*lane].depth(*it))
        })?;
        let mut chain = BTreeSet::new();
        while self.lanes[id].is_paused(priority) && chain.insert(id) {
            let brought = |next: &LaneId| {
                self.lanes[*next].frames(priority).filter(|it| it.ingress == id).count()
            };
            let onward = self
                .queues()
                .map(|(lane, _)| lane)
                .step_by(8)
                .filter(|it| self.lanes[*it].from == self.lanes[id].to);
            id = onward.filter(|next| brought(next) > 0).max_by_key(brought).unwrap_or(id);
        }
        Some((id.link(), [self.lanes[id].from, self.lanes[id].to], !chain.is_empty()))
    }

    fn holds(
        &self,
        (lane, queue): Queue,
        [own, peer]: [PortId; 2],
        qpn: Qpn,
        priority: u8,
    ) -> bool {
        let is_theirs =
            queue == priority && [own, peer].iter().any(|port| self.uplink(*port) == lane);
        is_theirs && self.lanes[lane].is_paused(priority)
            || self.lanes[lane].frames(queue).any(|frame| {
                let packet = &frame.packet;
                (packet.from, packet.src_qpn) == (own, qpn)
                    || (frame.to, packet.dest_qpn) == (own, qpn)
            })
    }

    fn queues(&self) -> impl Iterator<Item = Queue> + use<> {
        (0..self.lanes.len() as u32).flat_map(|lane| (0..8).map(move |it| (LaneId(lane), it)))
    }

    fn roots(&self) -> BTreeMap<Jam, Vec<LaneId>> {
        let stuck = self.stuck();
        let in_use = stuck.keys().filter(|(lane, priority)| self.lanes[*lane].depth(*priority) > 0);
        in_use.filter_map(|queue| self.root(&stuck, *queue)).collect()
    }

    /// Follows what a queue waits for, to a storm or round a cycle.
    fn root(&self, stuck: &Stuck, mut queue: Queue) -> Option<(Jam, Vec<LaneId>)> {
        let mut path = Vec::new();
        while !path.contains(&queue.0) {
            path.push(queue.0);
            let Some(next) = stuck[&queue] else {
                return self.storm_on(queue.0).map(|(port, fault)| (Jam::Storm(port, fault), path));
            };
            queue = next;
        }
        let mut lanes = path.split_off(path.iter().position(|lane| *lane == queue.0)?);
        let first = (0..lanes.len()).min_by_key(|index| self.lanes[lanes[*index]].from)?;
        lanes.rotate_left(first);
        let cycle = lanes.iter().filter_map(|lane| self.lanes[*lane].from.switch()).collect();
        Some((Jam::Deadlock { priority: queue.1, cycle }, lanes))
    }

    fn storm_on(&self, lane: LaneId) -> Option<(PortId, FaultId)> {
        let End::Port(port) = self.lanes[lane].to else { return None };
        Some((port, *self.storms.get(&port)?.first()?))
    }

    /// A paused lane goes on only when a packet that it brought leaves the next switch. So it is
    /// stuck if all of those are in queues that are stuck too.
    fn stuck(&self) -> Stuck {
        let mut paused: BTreeSet<Queue> =
            self.queues().filter(|it| self.lanes[it.0].is_paused(it.1)).collect();
        let mut brought = BTreeMap::<Queue, BTreeMap<Queue, Vec<(u64, u16)>>>::new();
        for &(id, priority) in paused.iter().filter(|it| self.lanes[it.0].from.switch().is_some()) {
            for frame in self.lanes[id].frames(priority) {
                let waits_in = brought.entry((frame.ingress, priority)).or_default();
                waits_in.entry((id, priority)).or_default().push((frame.packet.number, frame.len));
            }
        }
        let blocker = |queue: &Queue, paused: &BTreeSet<Queue>| {
            if self.storm_on(queue.0).is_some() {
                return Some(None);
            }
            let held = || Some(brought.get(queue)?.iter().filter(|(it, _)| paused.contains(it)));
            // A multicast may be in several, and is stored once.
            let packets =
                BTreeMap::from_iter(held()?.flat_map(|(_, packets)| packets.iter().copied()));
            let bytes: u64 = packets.into_values().map(u64::from).sum();
            let first = held()?.next().map(|(it, _)| *it)?;
            (self.buffers.owed(queue.0, queue.1)? == bytes).then_some(Some(first))
        };
        loop {
            let stuck: Stuck =
                paused.iter().filter_map(|it| Some((*it, blocker(it, &paused)?))).collect();
            if stuck.len() == paused.len() {
                return stuck;
            }
            paused = stuck.into_keys().collect();
        }
    }
}
