//! One direction of a link, with the eight queues that wait for it.

use std::collections::VecDeque;

use verbsim_verbs::Instant;

use super::frame::Frame;
use crate::Hop;
use crate::cache::prefetch;
use crate::id::{LaneId, LinkId, PortId};
use crate::topology::{End, Link};

impl LaneId {
    /// What one end of a link sends. A port is end 0 of its own.
    pub(super) fn of(link: LinkId, from: usize) -> Self {
        Self(link.0 * 2 + from as u32)
    }

    /// That on which a port sends, where so many links join switches.
    #[inline(always)]
    pub(super) fn uplink(trunks: u32, port: PortId) -> Self {
        Self::of(LinkId(trunks + port.0), 0)
    }

    pub(super) fn link(self) -> LinkId {
        LinkId(self.0 / 2)
    }

    pub(super) fn reverse(self) -> Self {
        Self(self.0 ^ 1)
    }

    pub(super) fn hop(self) -> Hop {
        Hop { link: self.0 as usize / 2, from: self.0 as usize % 2 }
    }
}

#[repr(align(64))]
pub(super) struct Lane {
    pub link: Link,
    pub from: End,
    pub to: End,
    pub free_at: Instant,
    pub sent: u64,
    pub sent_bytes: u64,
    pub is_down: bool,
    /// A timer is set for when it is free.
    pub awaits_turn: bool,
    /// These are masks of priorities.
    paused: u8,
    filled: u8,
    /// The priority whose turn is next.
    turn: u8,
    /// The bytes in all its queues.
    waiting: u64,
    backlog: Box<Backlog>,
}

#[derive(Default)]
struct Backlog {
    queues: [(VecDeque<Frame>, u64); 8],
    paused_since: Instant,
    paused_before: u64,
}

impl Lane {
    pub fn new(link: Link, from: End, to: End) -> Self {
        let (free_at, sent, sent_bytes, is_down, awaits_turn) = Default::default();
        let (paused, filled, turn, waiting, backlog) = Default::default();
        Self {
            link,
            from,
            to,
            free_at,
            sent,
            sent_bytes,
            is_down,
            awaits_turn,
            paused,
            filled,
            turn,
            waiting,
            backlog,
        }
    }

    /// A link's `latency` is from port to port, over two such links.
    #[inline(always)]
    pub fn latency(&self) -> u64 {
        self.link.latency / 2
    }

    #[inline(always)]
    pub fn is_paused(&self, priority: u8) -> bool {
        self.paused >> priority & 1 != 0
    }

    /// Whether a packet of this priority can go at once.
    #[inline(always)]
    pub fn is_clear(&self, now: Instant, priority: u8) -> bool {
        self.free_at <= now && !self.has_ready() && !self.is_paused(priority)
    }

    #[inline(always)]
    pub fn has_ready(&self) -> bool {
        self.filled & !self.paused != 0
    }

    pub fn has_held(&self) -> bool {
        self.filled & self.paused != 0
    }

    pub fn waiting(&self) -> u64 {
        self.waiting
    }

    /// The nanoseconds that it needs for what it has.
    #[inline]
    pub fn load(&self, now: Instant) -> u64 {
        self.free_at.as_nanos().saturating_sub(now.as_nanos())
            + self.link.time_for(self.waiting as usize)
    }

    #[inline(always)]
    pub fn depth(&self, priority: u8) -> u64 {
        if self.filled == 0 { 0 } else { self.backlog.queues[usize::from(priority)].1 }
    }

    /// The lowest priority that has packets, or else 0.
    #[inline(always)]
    pub fn lowest(&self) -> u8 {
        self.filled.trailing_zeros() as u8 % 8
    }

    #[inline(always)]
    pub fn prefetch_queue(&self, priority: u8) {
        prefetch(&self.backlog.queues[usize::from(priority % 8)]);
    }

    /// Fetches the place that a queue's next packet will most likely take.
    #[inline(always)]
    pub fn prefetch_back(&self, priority: u8) {
        let (older, newer) = self.backlog.queues[usize::from(priority % 8)].0.as_slices();
        prefetch(if newer.is_empty() { older } else { newer }.as_ptr_range().end);
    }

    #[inline(always)]
    pub fn frames(&self, priority: u8) -> impl Iterator<Item = &Frame> {
        self.backlog.queues[usize::from(priority)].0.iter()
    }

    #[inline(always)]
    pub fn push(&mut self, frame: Frame) {
        let (queue, bytes) = &mut self.backlog.queues[usize::from(frame.priority)];
        self.filled |= 1 << frame.priority;
        self.waiting += u64::from(frame.len);
        *bytes += u64::from(frame.len);
        queue.push_back(frame);
    }

    /// Takes a packet from each priority in turn. Nothing is paused on a link that is down.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<Frame> {
        let ready = if self.is_down { self.filled } else { self.filled & !self.paused };
        if ready == 0 {
            return None;
        }
        let priority =
            (self.turn + ready.rotate_right(self.turn.into()).trailing_zeros() as u8) % 8;
        let (queue, bytes) = &mut self.backlog.queues[usize::from(priority)];
        let frame = queue.pop_front()?;
        self.filled &= !(u8::from(queue.is_empty()) << priority);
        self.waiting -= u64::from(frame.len);
        *bytes -= u64::from(frame.len);
        self.turn = priority + 1;
        if queue.is_empty() {
            // It starts again at the front of its memory, which is then likelier to be cached.
            queue.clear();
        }
        Some(frame)
    }

    /// Says whether that is a change.
    pub fn set_paused(&mut self, now: Instant, priority: u8, is_paused: bool) -> bool {
        let before = self.paused;
        self.backlog.paused_before = self.paused_for(now);
        self.backlog.paused_since = now;
        self.paused = before & !(1 << priority) | u8::from(is_paused) << priority;
        self.paused != before
    }

    /// The nanoseconds for which any priority has been paused.
    pub fn paused_for(&self, now: Instant) -> u64 {
        let Backlog { paused_since, paused_before, .. } = *self.backlog;
        paused_before + if self.paused == 0 { 0 } else { now.as_nanos() - paused_since.as_nanos() }
    }
}
