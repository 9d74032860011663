//! The library's copy of what it needs to post and poll without a hand-off.
//!
//! The fabric stands still while a thread runs. So the copy is exact if it takes in the news at
//! each hand-off, and follows the posts and polls that the library logs in between.
//!
//! It shares the program's heap, whose addresses travel in packets. So an object gets its memory
//! here as soon as it exists, and a run is the same whether news comes or not.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use verbsim_abi as c;

use crate::lock::Lock;
use crate::protocol::Reader;
use crate::protocol::verbs::{Completion, News, Queue, Room};

static MIRROR: Lock<Mirror> = Lock::new(Mirror::EMPTY);

static HAS_REGISTERED: AtomicBool = AtomicBool::new(false);

/// Whether the program has ever had a region. It takes no lock.
#[inline]
pub fn has_registered() -> bool {
    HAS_REGISTERED.load(Relaxed)
}

pub struct Mirror {
    pub cqs: Table<Completions>,
    /// The send queue, then the receive queue.
    pub qps: Table<[Room; 2]>,
    pub srqs: Table<Room>,
    pub regions: Regions,
}

#[derive(Default)]
pub struct Completions {
    held: VecDeque<Completion>,
    is_withheld: bool,
}

// SAFETY: its pointers are to the program's objects and memory, which any thread may reach.
#[allow(unsafe_code)]
unsafe impl Send for Mirror {}

/// `use_it` must not hand off.
#[inline]
pub fn with<R>(use_it: impl FnOnce(&mut Mirror) -> R) -> R {
    MIRROR.with(use_it)
}

/// Takes in what came with an answer. It runs in whichever thread handed off.
pub fn apply_news(news: &[u8]) {
    let mut news = Reader(news);
    with(|mirror| {
        while let Some(item) = news.get() {
            mirror.apply(item);
        }
    });
}

/// Runs in the child of a fork, which is a new simulated process, before it joins.
pub fn forget_parent() {
    // After `ibv_fork_init` the child may lack pages of the heap, so nothing there is freed.
    with(|mirror| std::mem::forget(std::mem::replace(mirror, Mirror::EMPTY)));
}

impl Mirror {
    const EMPTY: Self = Self {
        cqs: Table(Vec::new()),
        qps: Table(Vec::new()),
        srqs: Table(Vec::new()),
        regions: Regions::EMPTY,
    };

    #[inline]
    fn apply(&mut self, news: News) {
        match news {
            News::Completed((cq, entry)) => self.cqs.entry(cq).state.held.push_back(entry),
            News::Forget(cq) | News::Withhold(cq) => {
                let copy = &mut self.cqs.entry(cq).state;
                copy.held.clear();
                copy.is_withheld = matches!(news, News::Withhold(_));
            }
            News::Room((Queue::Send(qp), room)) => self.qps.entry(qp).state[0] = room,
            News::Room((Queue::Receive(qp), room)) => self.qps.entry(qp).state[1] = room,
            News::Room((Queue::Shared(srq), room)) => self.srqs.entry(srq).state = room,
        }
    }

    /// Makes room for a completion queue's entries, unless it is huge.
    pub fn size_cq(&mut self, cq: u64, entries: u32) {
        let held = &mut self.cqs.entry(cq).state.held;
        held.reserve_exact((entries.min(1 << 16) as usize).saturating_sub(held.len()));
    }

    #[inline]
    fn room(&mut self, queue: Queue) -> Option<&mut Room> {
        match queue {
            Queue::Send(qp) => Some(&mut self.qps.get(qp)?.state[0]),
            Queue::Receive(qp) => Some(&mut self.qps.get(qp)?.state[1]),
            Queue::Shared(srq) => Some(&mut self.srqs.get(srq)?.state),
        }
    }

    /// Whether the simulator is sure to take `count` well-formed requests.
    #[inline]
    pub fn has_room(&mut self, queue: Queue, count: u32) -> bool {
        self.room(queue)
            .is_some_and(|room| room.open && room.used.saturating_add(count) <= room.slots)
    }

    #[inline]
    pub fn take_slot(&mut self, queue: Queue) {
        if let Some(room) = self.room(queue) {
            room.used = room.used.saturating_add(1).min(room.slots);
        }
    }

    /// Passes on at most `most` completions, and gives their number if the queue is known.
    #[inline]
    pub fn poll(&mut self, cq: u64, most: u32, mut each: impl FnMut(c::ibv_wc)) -> Option<u32> {
        for count in 0..most {
            let copy = self.cqs.get(cq).filter(|it| !it.state.is_withheld)?;
            let Some(entry) = copy.state.held.pop_front() else { return Some(count) };
            if let Some(room) = self.room(entry.queue) {
                room.used = room.used.saturating_sub(entry.slots);
            }
            each(entry.wc);
        }
        Some(most)
    }
}

/// Objects of one kind, by the low half of their handles.
pub struct Table<T>(Vec<Option<Entry<T>>>);

pub struct Entry<T> {
    handle: u64,
    /// What the program holds, for the events that name it.
    pub object: *mut c_void,
    state: T,
}

impl<T: Default> Table<T> {
    #[inline]
    pub fn get(&mut self, handle: u64) -> Option<&mut Entry<T>> {
        self.0.get_mut(handle as u32 as usize)?.as_mut().filter(|entry| entry.handle == handle)
    }

    /// Makes the entry if need be: the first news of an object comes before its handle does.
    #[inline]
    pub fn entry(&mut self, handle: u64) -> &mut Entry<T> {
        let slot = handle as u32 as usize;
        if self.0.len() <= slot {
            self.0.resize_with(slot + 1, || None);
        }
        let entry = &mut self.0[slot];
        entry.take_if(|entry| entry.handle != handle);
        let object = std::ptr::null_mut();
        entry.get_or_insert_with(|| Entry { handle, object, state: T::default() })
    }

    pub fn admit(&mut self, handle: u64) {
        self.entry(handle);
    }

    pub fn remove(&mut self, handle: u64) {
        if self.get(handle).is_some() {
            self.0[handle as u32 as usize] = None;
        }
    }
}

/// Where a region's memory is, and the address that requests know it by.
#[derive(Clone, Copy)]
pub struct Extent {
    pub start: *const u8,
    pub iova: u64,
    pub len: u64,
    pub wants_digests: bool,
}

pub struct Regions {
    by_key: BTreeMap<u32, Extent>,
    /// The end of each, by its start and key.
    by_start: BTreeMap<(usize, u32), usize>,
    last_used: Option<(u32, Extent)>,
}

impl Regions {
    const EMPTY: Self =
        Self { by_key: BTreeMap::new(), by_start: BTreeMap::new(), last_used: None };

    pub fn insert(&mut self, lkey: u32, extent: Extent) {
        self.remove(lkey);
        self.by_key.insert(lkey, extent);
        let start = extent.start.addr();
        self.by_start.insert((start, lkey), start.saturating_add(extent.len as usize));
        HAS_REGISTERED.store(true, Relaxed);
        self.last_used = None;
    }

    pub fn remove(&mut self, lkey: u32) {
        self.by_key.remove(&lkey).map(|extent| self.by_start.remove(&(extent.start.addr(), lkey)));
        self.last_used = None;
    }

    /// Whether a region lies in a block, or reaches into it from at most a page before. Caches round
    /// their regions out to pages.
    pub fn any_in(&self, block: Range<usize>) -> bool {
        const PAGE: usize = 4096;
        let near = (block.start.saturating_sub(PAGE), 0)..(block.end, 0);
        self.by_start.range(near).any(|(_, end)| *end > block.start)
    }

    /// Where an entry's memory starts, if all of it is registered under its key, and is watched.
    #[inline]
    pub fn locate(&mut self, sge: &c::ibv_sge) -> Option<*const u8> {
        let extent = match self.last_used {
            Some((lkey, extent)) if lkey == sge.lkey => extent,
            _ => self.last_used.insert((sge.lkey, *self.by_key.get(&sge.lkey)?)).1,
        };
        let offset = sge.addr.checked_sub(extent.iova)?;
        let inside = offset.checked_add(sge.length.into())? <= extent.len;
        (inside && extent.wants_digests).then(|| extent.start.wrapping_add(offset as usize))
    }
}
