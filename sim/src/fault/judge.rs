//! Decides the fate of each packet.

use std::ops::Range;
use std::time::Duration;

use smallvec::SmallVec;
use verbsim_verbs::Instant;

use super::choose::{Offer, Script};
use super::place::{Filter, Places};
use super::spec::{Effect, Harm, Picks, Start};
use super::{ActiveFault, Faults, Stage};
use crate::clock::Clock;
use crate::id::{FaultId, LinkId, PortId};
use crate::observe::Trace;
use crate::topology::Topology;
use crate::wire::Slack;
use crate::{Fate, PacketKey, Packets};

/// One copy of a packet, between two ports.
pub(crate) struct Crossing {
    pub from: PortId,
    pub to: PortId,
    /// The link between switches that it is about to cross. With none, it is leaving its port.
    pub link: Option<LinkId>,
    pub key: PacketKey,
    /// The same for all the copies of a multicast.
    pub serial: u64,
    pub slack: Slack,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Verdict {
    pub fate: Fate,
    /// Lateness that later packets share.
    pub delay: Duration,
    /// Lateness that they do not.
    pub hold: Duration,
    /// The fault that keeps it until it is released.
    pub holder: Option<FaultId>,
    /// The first fault that drops or corrupts it.
    pub destroyer: Option<FaultId>,
}

impl Verdict {
    /// Adds what befalls the packet further on.
    pub fn add(&mut self, later: Self) {
        self.fate |= later.fate;
        self.delay = self.delay.saturating_add(later.delay);
        self.hold = self.hold.saturating_add(later.hold);
        self.holder = self.holder.or(later.holder);
        self.destroyer = self.destroyer.or(later.destroyer);
    }
}

impl Filter {
    fn picks(&self, crossing: &Crossing) -> bool {
        self.link == crossing.link
            && self.from.contains(&crossing.from.0)
            && self.to.contains(&crossing.to.0)
            && self.packets.contains(crossing.key.kind)
    }

    /// Whether a packet is among those that it numbers. TCP and UDP are only if they are asked for,
    /// so that a program's setup shifts no RDMA packet's number.
    fn counts(&self, crossing: &Crossing) -> bool {
        self.picks(crossing) && !(crossing.key.kind.is_ip() && self.packets == Packets::All)
    }
}

impl Faults {
    pub fn judge(
        &mut self,
        clock: &mut Clock,
        topology: &Topology,
        trace: &mut Trace,
        crossing: &Crossing,
    ) -> Verdict {
        let (mut hitting, now) = (SmallVec::<[(FaultId, Harm); 4]>::new(), clock.now());
        for (id, fault) in (0..).map(FaultId).zip(&mut self.list) {
            if !fault.count_towards_start(id, crossing, clock)
                && fault.window.contains(&now)
                && let Some(harm) = fault.harm(now, topology, crossing, &mut self.script, trace)
            {
                // What a correct program survives is no excuse for a failure.
                if fault.mix.is_none() {
                    trace.note_mishap(now);
                }
                hitting.push((id, harm));
            }
        }
        if hitting.is_empty() {
            return Verdict::default();
        }
        // Nothing else can happen to a packet that is lost.
        let drops = |(_, harm): &(FaultId, Harm)| matches!(harm, Harm::Loss { .. });
        if hitting.iter().any(drops) {
            hitting.retain(|hit| drops(hit));
        }
        let mut verdict = Verdict::default();
        for (id, harm) in hitting {
            self.list[id].apply(id, harm, &crossing.key, &mut verdict);
        }
        verdict
    }

    /// Has a packet meet the first partition that stands between all the ports of two hosts.
    pub fn part_hosts(
        &mut self,
        trace: &mut Trace,
        now: Instant,
        [from, to]: [Range<u32>; 2],
    ) -> Option<FaultId> {
        let index = self.list.iter().position(|fault| {
            let is_cut_off = |from| to.clone().all(|to| fault.parts(PortId(from), PortId(to)));
            fault.window.contains(&now) && from.clone().all(is_cut_off)
        })?;
        trace.note_mishap(now);
        self.list[index].hits += 1;
        Some(FaultId(index as u32))
    }
}

impl ActiveFault {
    /// What it does to a packet, if it hits it. A partition loses it.
    fn harm(
        &mut self,
        now: Instant,
        topology: &Topology,
        crossing: &Crossing,
        script: &mut Option<Script>,
        trace: &mut Trace,
    ) -> Option<Harm> {
        let (Places { filter, subject, .. }, key) = (&self.places, &crossing.key);
        let (harm, threat) = match (&self.spec.effect, &self.mix) {
            (Effect::Packets { harm, choice, .. }, _) => {
                let is_offered = match choice.picks {
                    Picks::Rate(_) => filter.picks(crossing),
                    Picks::Keys(_) if self.places.lists_ip => filter.picks(crossing),
                    Picks::Keys(_) | Picks::Nth(_) => filter.counts(crossing),
                };
                (is_offered.then_some(*harm)?, None)
            }
            _ if crossing.link.is_some() => return None,
            (_, Some(mix)) => {
                [crossing.from, crossing.to].into_iter().find(|end| subject.contains(&end.0))?;
                let threat =
                    mix.threat(crossing, self.draw.for_packet(key), trace.counters.timeouts)?;
                (threat.harm, Some(threat))
            }
            _ => {
                return self
                    .parts(crossing.from, crossing.to)
                    .then_some(Harm::Loss { burst: None });
            }
        };
        let ports = Some((crossing.from, crossing.to, key.kind.is_ip()));
        let (draw, key) = (self.draw.for_packet(key), &key.into());
        let weight = threat.map_or(1.0, |threat| threat.chance);
        let is_hit = self.takes(&Offer { now, topology, key, draw, weight, ports }, script, trace);
        if let (true, Some(mix), Some(threat)) = (is_hit, &mut self.mix, &threat) {
            mix.count(threat);
        }
        is_hit.then_some(harm)
    }

    /// Whether it is a partition that stops what one port sends to another.
    fn parts(&self, from: PortId, to: PortId) -> bool {
        let Effect::Partition { one_way, .. } = self.spec.effect else { return false };
        let side = |port: PortId| self.places.sides.get(port.0 as usize).copied().flatten();
        side(from).zip(side(to)).is_some_and(|(from, to)| from < to || from > to && !one_way)
    }

    /// Says whether this is the packet that the fault waits for, or one before it.
    fn count_towards_start(&mut self, id: FaultId, crossing: &Crossing, clock: &mut Clock) -> bool {
        let Start::After { nth, .. } = self.spec.start else { return false };
        let (count, last) = self.awaited;
        if count < nth && last != crossing.serial && self.places.trigger.counts(crossing) {
            self.awaited = (count + 1, crossing.serial);
            if count + 1 == nth && self.stage == Stage::Waiting {
                self.start(id, clock.now(), clock);
            }
        }
        self.awaited.1 == crossing.serial
    }

    fn apply(&mut self, id: FaultId, harm: Harm, key: &PacketKey, verdict: &mut Verdict) {
        self.hits += 1;
        let up_to = |most: Duration| {
            let most = most.as_nanos().try_into().unwrap_or(u64::MAX);
            Duration::from_nanos(self.draw.for_packet(key).and(2).up_to(most))
        };
        verdict.fate |= match harm {
            Harm::Loss { .. } => Fate::DROPPED,
            Harm::Duplicate => Fate::DUPLICATED,
            Harm::Corrupt => Fate::CORRUPTED,
            Harm::Reorder { by } => {
                verdict.hold = verdict.hold.saturating_add(up_to(by));
                Fate::REORDERED
            }
            Harm::Delay { by, jitter } => {
                verdict.delay = verdict.delay.saturating_add(by).saturating_add(up_to(jitter));
                Fate::DELAYED
            }
            Harm::Hold => {
                verdict.holder.get_or_insert(id);
                Fate::DELAYED
            }
        };
        if verdict.fate.intersects(Fate::DROPPED | Fate::CORRUPTED) {
            verdict.destroyer.get_or_insert(id);
        }
    }
}
