//! The switches' shared buffers: what is let in, and when a sender must stop.

use verbsim_verbs::LinkLayer;

use super::frame::Frame;
use super::lane::Lane;
use crate::cache::prefetch;
use crate::decision::Draw;
use crate::id::{LaneId, SwitchId};
use crate::topology::Switches;

/// A little more than the largest packet.
const LARGEST: u64 = 4224;
/// One link's priority is paused once it holds this fraction of what is free.
const SHARE_OF_FREE: u64 = 4;
/// With no limit on buffers, this keeps a flood from taking all of this machine's memory.
const MOST_IN_A_LOSSY_QUEUE: u64 = 256 << 20;

pub(super) struct Buffers {
    size: Option<u64>,
    lossless: u8,
    /// InfiniBand's senders count what they may send, and need no pause.
    has_credits: bool,
    switches: Vec<Buffer>,
    ingresses: Vec<Ingress>,
}

#[derive(Clone, Default)]
pub(super) struct Buffer {
    used: u64,
    /// Kept for what is still on its way when a pause is sent.
    headroom: u64,
    ports: u64,
    pub peak: u64,
    pub overflowed: u64,
}

/// What a lane's receiver has taken from it.
#[derive(Default)]
#[repr(C)]
struct Ingress {
    /// Masks of the priorities that it has paused, and that it has ever held.
    pausing: u8,
    seen: u8,
    /// By priority. With credits, bytes count from when they are sent until their credit is back.
    held: [u64; 8],
    /// What the lane carries while a pause crosses it and takes effect.
    headroom: u64,
}

pub(super) enum Admission {
    Refused,
    Held,
    /// Its sender must now stop.
    HeldAndFull,
}

impl Buffers {
    pub fn new(config: &Switches, link_layer: LinkLayer, switches: usize) -> Self {
        Self {
            size: config.buffer,
            lossless: config.lossless_mask(),
            has_credits: link_layer == LinkLayer::InfiniBand && config.buffer.is_some(),
            switches: vec![Buffer::default(); switches],
            ingresses: Vec::new(),
        }
    }

    /// Takes in the next lane, which leads to a switch or else to a port.
    pub fn add_lane(&mut self, lane: &Lane, to: Option<SwitchId>) {
        let round_trip = u128::from(lane.link.bandwidth) * u128::from(lane.link.latency);
        let headroom = (round_trip / 8_000_000_000).min(1 << 40) as u64 + 2 * LARGEST;
        self.ingresses.push(Ingress { headroom, ..Ingress::default() });
        if let Some(buffer) = to.map(|switch| &mut self.switches[switch]) {
            buffer.ports += 1;
            buffer.headroom += if self.lossless == 0 { 0 } else { headroom };
        }
    }

    pub fn of(&self, switch: SwitchId) -> &Buffer {
        &self.switches[switch]
    }

    #[inline(always)]
    pub fn has_credits(&self) -> bool {
        self.has_credits
    }

    pub fn is_lossless(&self, priority: u8) -> bool {
        self.lossless >> priority & 1 != 0
    }

    #[inline(always)]
    pub fn prefetch(&self, frame: &Frame) {
        let ingress = &self.ingresses[frame.ingress];
        prefetch(&ingress.seen);
        prefetch(&ingress.held[usize::from(frame.priority % 8)]);
    }

    /// A packet goes straight through, though a switch takes all of it before it sends any.
    #[inline(always)]
    pub fn pass(&mut self, switch: SwitchId, frame: &Frame) {
        let peak = &mut self.switches[switch].peak;
        *peak = u64::from(frame.len).max(*peak);
    }

    /// Finds room for a packet that must wait behind `depth` bytes.
    #[inline(always)]
    pub fn admit(
        &mut self,
        at: SwitchId,
        frame: &Frame,
        depth: u64,
        luck: impl FnOnce() -> Draw,
    ) -> Admission {
        let (len, bit) = (u64::from(frame.len), 1 << frame.priority);
        let (is_lossless, buffer) = (self.lossless & bit != 0, &mut self.switches[at]);
        let is_stored = frame.is_stored();
        let has_room =
            is_stored || self.has_credits || self.size.is_none_or(|size| buffer.used + len <= size);
        if !has_room
            || !is_lossless && depth > 0 && !buffer.has_lossy_room(self.size, depth + len, luck)
        {
            buffer.overflowed += 1;
            return Admission::Refused;
        }
        if is_stored {
            return Admission::Held;
        }
        buffer.used += len;
        buffer.peak = buffer.peak.max(buffer.used);
        if self.has_credits || !is_lossless {
            return Admission::Held;
        }
        let ingress = &mut self.ingresses[frame.ingress];
        // Each further priority that a link uses needs headroom of its own.
        if ingress.seen & bit == 0 && ingress.seen != 0 {
            buffer.headroom += ingress.headroom;
        }
        ingress.seen |= bit;
        let held = &mut ingress.held[usize::from(frame.priority)];
        *held += len;
        if ingress.pausing & bit != 0 || *held <= buffer.pause_above(self.size) {
            return Admission::Held;
        }
        ingress.pausing |= bit;
        Admission::HeldAndFull
    }

    /// A packet that waited has left. Says whether its sender, which was paused, may go on.
    #[inline(always)]
    pub fn release(&mut self, at: SwitchId, frame: &Frame) -> bool {
        let (len, bit) = (u64::from(frame.len), 1 << frame.priority);
        let buffer = &mut self.switches[at];
        buffer.used -= len;
        if self.has_credits || self.lossless & bit == 0 {
            return false;
        }
        let ingress = &mut self.ingresses[frame.ingress];
        let held = &mut ingress.held[usize::from(frame.priority)];
        *held -= len;
        let resumes = ingress.pausing & bit != 0 && *held <= buffer.pause_above(self.size) / 4 * 3;
        ingress.pausing &= !(u8::from(resumes) << frame.priority);
        resumes
    }

    /// Spends credits, or with a negative length has them back. Says whether the sender is now
    /// without enough for a packet. A switch's ports share its buffer evenly, as do a port's lanes.
    pub fn spend(&mut self, at: SwitchId, lane: LaneId, priority: u8, len: i64) -> bool {
        let ingress = &mut self.ingresses[lane];
        ingress.seen |= 1 << priority;
        let shares = self.switches[at].ports * u64::from(ingress.seen.count_ones());
        let held = &mut ingress.held[usize::from(priority)];
        *held = held.saturating_add_signed(len);
        *held > 0 && *held + LARGEST > self.size.unwrap_or(0) / shares
    }

    /// The bytes of which some must leave before a lane that is stopped can go on. There are none
    /// if it has already been told to.
    pub fn owed(&self, lane: LaneId, priority: u8) -> Option<u64> {
        let Ingress { held, pausing, .. } = &self.ingresses[lane];
        (self.has_credits || pausing >> priority & 1 != 0).then(|| held[usize::from(priority)])
    }

    /// The bytes that a switch needs to be sure of losing nothing with PFC.
    pub fn headroom(&self, switch: SwitchId) -> u64 {
        self.switches[switch].headroom
    }
}

impl Buffer {
    fn free(&self, size: u64) -> u64 {
        size.saturating_sub(self.headroom + self.used)
    }

    fn pause_above(&self, size: Option<u64>) -> u64 {
        size.map_or(Switches::MOST_FROM_A_LINK, |size| self.free(size) / SHARE_OF_FREE)
    }

    /// A queue may be as long as what is free. Its last few places go by chance: clocks here do not
    /// drift, so one sender's packets would otherwise always come just as a place came free.
    fn has_lossy_room(&self, size: Option<u64>, depth: u64, luck: impl FnOnce() -> Draw) -> bool {
        let limit = size.map_or(MOST_IN_A_LOSSY_QUEUE, |size| self.free(size));
        let contested = (4 * LARGEST).min(limit / 2);
        depth + contested <= limit || depth + luck().up_to(contested) <= limit
    }
}
