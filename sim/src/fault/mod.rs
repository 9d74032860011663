//! Faults: what users ask for, turned into fates for packets, answers for calls, and timed strikes.

mod chaos;
mod choose;
mod filter;
mod judge;
mod place;
mod settings;
mod source;
mod spec;
mod timing;
mod validate;

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use chaos::Mix;
use choose::Script;
pub use filter::PacketFilter;
pub(crate) use judge::{Crossing, Verdict};
use place::Places;
pub(crate) use place::ports_of;
pub(crate) use source::Source;
pub use spec::Fault;
pub(crate) use spec::Strike;
use spec::{Effect, Harm, Start};
pub(crate) use timing::QuirkDraw;
use verbsim_verbs::Instant;

use crate::clock::{Clock, Timer};
use crate::decision::Draw;
use crate::id::{FaultId, LinkId, PortId, SwitchId};
use crate::{FaultStats, Quirk, SimError};

#[derive(Default)]
pub(crate) struct Faults {
    list: Vec<ActiveFault>,
    /// Whether the places were looked up after the last host was added.
    placed: bool,
    /// How many hosts and faults there were when a call last had the places looked up.
    tried_with: (usize, usize),
    misplaced: Option<SimError>,
    script: Option<Script>,
    has_timing: bool,
    preempts: bool,
    touch_calls: bool,
    watch_links: bool,
}

/// A strike, and what it falls on: ports, or else a switch or a link between two.
pub(crate) struct Blow {
    pub strike: Strike,
    pub ports: Range<u32>,
    pub switch: Option<SwitchId>,
    pub link: Option<LinkId>,
}

struct ActiveFault {
    id: String,
    spec: Fault,
    draw: Draw,
    places: Places,
    /// When it is in force; empty until a fault that waits for a packet has seen it.
    window: Range<Instant>,
    /// Packets counted towards its start, and the serial number of the last.
    awaited: (u64, u64),
    matched: u64,
    hits: u64,
    /// The pairs of ports that are in a burst of losses, and whether that is IP's.
    bursts: BTreeSet<(PortId, PortId, bool)>,
    stage: Stage,
    /// What the seed drew, if it is `chaos`.
    mix: Option<Mix>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Waiting,
    Struck,
    Healed,
}

impl Faults {
    /// Adds a fault that has its id.
    pub fn add(
        &mut self,
        spec: Fault,
        seed: u64,
        time_limit: Instant,
        clock: &mut Clock,
    ) -> Result<FaultId, SimError> {
        let (id, index) = (spec.id.clone().unwrap_or_default(), FaultId(self.list.len() as u32));
        spec.check().map_err(|problem| SimError::Config(format!("fault {id}: {problem}")))?;
        if self.named(&id).is_ok() {
            return Err(SimError::Config(format!("two faults have the id \"{id}\"")));
        }
        let effect = &spec.effect;
        self.has_timing |= matches!(effect, Effect::Timing { .. } | Effect::Chaos { .. });
        self.preempts |= effect.longest(Quirk::Preempt).is_some();
        self.touch_calls |= spec.decides() && !matches!(effect, Effect::Packets { .. });
        let draw = Draw::new(seed, &id);
        let mix = match effect {
            Effect::Chaos { by, .. } => {
                let usual = chaos::USUAL_PATIENCE.min((time_limit - Instant::ZERO) / 4);
                Some(Mix::draw(draw, by.unwrap_or(usual)))
            }
            _ => None,
        };
        let mut fault = ActiveFault {
            draw,
            mix,
            id,
            spec,
            places: Places::default(),
            window: Instant::MAX..Instant::MAX,
            awaited: (0, 0),
            matched: 0,
            hits: 0,
            bursts: BTreeSet::new(),
            stage: Stage::Waiting,
        };
        if let Some(time) = fault.start_time() {
            fault.start(index, (Instant::ZERO + time).max(clock.now()), clock);
        }
        self.list.push(fault);
        self.placed = false;
        Ok(index)
    }

    /// Gives a fault that has no id the first default one that is free.
    pub fn name(&self, spec: Fault) -> Fault {
        let mut defaults = (1..).map(|number| format!("{}{number}", spec.kind()));
        let id = spec.id.clone().or_else(|| defaults.find(|id| self.named(id).is_err()));
        Fault { id, ..spec }
    }

    pub fn named(&self, id: &str) -> Result<FaultId, SimError> {
        let index = self.list.iter().position(|fault| fault.id == id);
        let index =
            index.ok_or_else(|| SimError::Config(format!("no fault has the id \"{id}\"")))?;
        Ok(FaultId(index as u32))
    }

    pub fn id(&self, fault: FaultId) -> &str {
        &self.list[fault].id
    }

    /// The link on which a packet fault acts.
    pub fn link_of(&self, fault: FaultId) -> Option<LinkId> {
        self.list[fault].places.filter.link
    }

    /// When a fault is in force, as far as is known.
    pub fn window(&self, fault: FaultId) -> &Range<Instant> {
        &self.list[fault].window
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Whether any is a timing fault, in force or not.
    #[inline]
    pub fn has_timing(&self) -> bool {
        self.has_timing
    }

    /// Whether any is offered a `preempt`, in force or not.
    #[inline]
    pub fn preempts(&self) -> bool {
        self.preempts
    }

    /// Whether any may fail or delay a call, now or later.
    #[inline]
    pub fn touch_calls(&self) -> bool {
        self.touch_calls
    }

    /// Whether any looks at packets as they cross a link between switches.
    #[inline]
    pub fn watch_links(&self) -> bool {
        self.watch_links
    }

    /// Whether none so much as counts a packet in this time. A strike has a timer instead.
    pub fn sleep_through(&self, time: Range<Instant>) -> bool {
        let sleeps = |it: &ActiveFault| match (&it.spec.start, &it.spec.effect) {
            (Start::After { nth, .. }, _) if it.awaited.0 < *nth => false,
            (_, Effect::Strike { .. }) => true,
            _ => it.window.end <= time.start || time.end < it.window.start,
        };
        !self.has_timing && self.list.iter().all(sleeps)
    }

    /// Has the faults that have a rate take their decisions from a fuzzer's bytes.
    pub fn decide_from(&mut self, bytes: &[u8]) {
        self.script = Some(Script::new(bytes));
    }

    /// What a fault does now. It strikes no more until it has healed.
    pub fn begin_strike(&mut self, id: FaultId, clock: &mut Clock) -> Option<Blow> {
        let fault = &mut self.list[id];
        let blow = fault.blow().filter(|_| fault.stage == Stage::Waiting)?;
        fault.stage = Stage::Struck;
        let end = fault.spec.lasting.map_or(Instant::MAX, |duration| clock.now() + duration);
        if end < Instant::MAX {
            clock.schedule(end.min(fault.window.end), Timer::Heal(id));
        }
        Some(blow)
    }

    /// Its strike has changed something.
    pub fn count_hit(&mut self, fault: FaultId) {
        self.list[fault].hits += 1;
    }

    /// Has a fault end now, however long it was to last or repeat.
    pub fn cut_short(&mut self, id: FaultId, now: Instant) {
        let window = &mut self.list[id].window;
        window.end = window.end.min(now);
    }

    /// Ends a fault, or one round of it, and gives the strike that may have to be undone.
    pub fn end(&mut self, id: FaultId, clock: &mut Clock) -> Option<Blow> {
        let fault = &mut self.list[id];
        let had_struck = std::mem::replace(&mut fault.stage, Stage::Healed) == Stage::Struck;
        if let Some(((period, _), lasting)) = fault.spec.repeat.zip(fault.spec.lasting)
            && clock.now() < fault.window.end
        {
            fault.stage = Stage::Waiting;
            clock.schedule(clock.now() + (period - lasting), Timer::Strike(id));
        }
        fault.blow().filter(|_| had_struck && fault.hits > 0)
    }

    pub fn stats(&self) -> Vec<FaultStats> {
        self.list.iter().map(ActiveFault::stats).collect()
    }
}

impl ActiveFault {
    fn start_time(&self) -> Option<Duration> {
        match self.spec.start {
            Start::At(time) => Some(time),
            Start::Between(first, last) => {
                let span = (last - first).as_nanos().try_into().unwrap_or(u64::MAX);
                Some(first + Duration::from_nanos(self.draw.and(u64::MAX).up_to(span)))
            }
            Start::After { .. } => None,
        }
    }

    fn blow(&self) -> Option<Blow> {
        let Effect::Strike { strike, .. } = &self.spec.effect else { return None };
        let Places { subject, switch, link, .. } = &self.places;
        Some(Blow { strike: strike.clone(), ports: subject.clone(), switch: *switch, link: *link })
    }

    fn stats(&self) -> FaultStats {
        let (effect, Range { start, end }) = (&self.spec.effect, self.window.clone());
        let end = if effect.lasts() { end.max(start) } else { start };
        let window = (start < Instant::MAX).then_some(start..end);
        let drew = self.mix.as_ref().map(Mix::ingredients).unwrap_or_default();
        FaultStats { id: self.id.clone(), kind: effect.name(), window, hits: self.hits, drew }
    }

    fn start(&mut self, id: FaultId, at: Instant, clock: &mut Clock) {
        let last =
            self.spec.repeat.map_or(at, |(period, times)| at + period.saturating_mul(times - 1));
        self.window = at..self.spec.lasting.map_or(Instant::MAX, |duration| last + duration);
        match self.spec.effect {
            Effect::Strike { .. } => clock.schedule(at, Timer::Strike(id)),
            Effect::Packets { harm: Harm::Hold, .. } if self.window.end < Instant::MAX => {
                clock.schedule(self.window.end, Timer::Heal(id));
            }
            _ => {}
        }
    }
}
