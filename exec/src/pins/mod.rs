//! The pages that regions hold, whatever becomes of their addresses.
//!
//! Each region gets addresses of its own, as on a bus, and the simulator knows it by those. While a
//! process has the pages mapped they are reached there. The scheduler sees each call that would
//! take them away, and has them followed or copied first.

mod change;
mod cut;
mod dma;
mod hold;
mod index;
mod lost;
mod monitor;
mod remap;
mod shared;
mod spare;
mod table;

use std::cell::{Cell, RefCell, RefMut};
use std::ops::Range;
use std::rc::Rc;

use verbsim_sim::guest::{Hold, Pages, Span, USER_ADDRESSES};
use verbsim_verbs::{Errno, Error, Instant, Result};

use self::change::Fate;
pub(crate) use self::change::{Change, only_changes_memory};
pub(crate) use self::cut::Cut;
use self::index::Index;
use self::lost::Lost;
pub(crate) use self::monitor::{EVENT_FEATURES, Monitor};
use self::remap::Moved;
use self::shared::{FileId, Route, SharedFiles};
use self::table::{Kind, Piece, Place, Registration, Space, Table};
use crate::os::maps::{self, Area};
use crate::os::{PAGE, Pid, SharedMemory, Syscall, Touched};
use crate::tracee::{self, Tracee};

/// Those of one run.
#[derive(Default)]
pub(crate) struct Pins {
    table: RefCell<Table>,
    shared: Rc<SharedFiles>,
    next_space: Cell<u64>,
    /// The ways to shared pages that have been found since a program last ran.
    routes: RefCell<Vec<Found>>,
    /// The pages that are worth moving, each with its process.
    busy: RefCell<Vec<(Pid, Range<u64>)>>,
    pub touched: Touched,
}

/// A way to a file, and whether it writes.
type Found = (FileId, bool, Rc<Route>);

/// One process's memory.
#[derive(Clone)]
pub(crate) struct ProcessMemory {
    pins: Rc<Pins>,
    space: u64,
    pub remote: SharedMemory,
    own: Rc<Own>,
}

#[derive(Default)]
struct Own {
    /// The end of all of the heap that has been of interest.
    heap_end: Cell<u64>,
    monitors: RefCell<Vec<Monitor>>,
    moved: RefCell<Vec<Moved>>,
    must_stay: Cell<bool>,
}

/// The copies that a change needs: of what it unmaps, and of what each part cuts out of files.
pub(crate) struct Copies(Rc<Lost>, Vec<Cut>);

impl Copies {
    /// Names the call that takes them.
    pub fn blame(&self, site: Option<verbsim_sim::guest::CallSite>) {
        self.0.site.set(site);
    }
}

/// The pages of one region.
struct Held {
    memory: ProcessMemory,
    addresses: Range<u64>,
    region: Rc<Registration>,
}

impl Pins {
    /// A program is about to run, and may map or close anything.
    pub fn forget_routes(&self) {
        self.routes.borrow_mut().clear();
    }

    /// One of each process.
    fn threads(&self) -> Vec<Pid> {
        self.table.borrow().spaces.values().map(|it| it.memory.get().thread()).collect()
    }
}

/// The whole pages that a span touches. One of all addresses stands for those that a process has.
pub(crate) fn pages_of(Span { addr, len }: Span) -> Range<u64> {
    let end = addr.saturating_add(len as u64).min(addr.saturating_add(USER_ADDRESSES));
    addr - addr % PAGE..end.checked_next_multiple_of(PAGE).unwrap_or(end - end % PAGE)
}

impl ProcessMemory {
    pub fn new(pid: Pid, pins: &Rc<Pins>) -> Self {
        let space = pins.next_space.replace(pins.next_space.get() + 1);
        let remote = SharedMemory::new(pid, pins.touched.clone(), Some(pins.shared.clone()));
        let entry = Space { memory: remote.clone(), mapped: Index::default() };
        pins.table.borrow_mut().spaces.insert(space, entry);
        Self { pins: Rc::clone(pins), space, remote, own: Rc::default() }
    }

    /// Call it once the process's own regions have gone.
    pub fn end(&self, now: Instant) {
        self.pins.shared.spares.end(self.space);
        self.pins.table.borrow_mut().end(self.space, &Rc::new(Lost::new("exit", now)));
    }

    pub fn monitors(&self) -> RefMut<'_, Vec<Monitor>> {
        self.own.monitors.borrow_mut()
    }

    /// Has it notice when the heap's end takes any of these areas away.
    pub fn watch_heap(&self, areas: &[Area]) {
        let ends = areas.iter().filter(|area| area.is_heap()).map(|area| area.range.end);
        self.own.heap_end.set(ends.fold(self.own.heap_end.get(), u64::max));
    }

    fn usable_areas(&self, pages: &Range<u64>, writes: bool) -> Result<Vec<Area>> {
        hold::usable_areas(self.tid(), pages, writes).inspect(|areas| self.watch_heap(areas))
    }

    /// Whether private memory is mapped as shared for the time being.
    pub fn is_moved(&self, addr: u64) -> bool {
        self.remote.get().directs.contains(addr)
    }

    fn tid(&self) -> Pid {
        self.remote.get().thread()
    }

    /// What a call of the process will change, if a region or a monitor has any part in that.
    pub fn foresee(&self, call: &Syscall) -> Option<Change> {
        let (table, monitors) = (self.pins.table.borrow(), self.monitors());
        let is_idle = monitors.is_empty() && table.spaces.get(&self.space)?.mapped.is_empty();
        if is_idle && (!change::removes(call) || self.pins.shared.all().is_empty()) {
            return None;
        }
        let matters = |part: &(Range<u64>, Fate)| {
            table.struck(self.space, part).next().is_some()
                || part.1 != Fate::Protected && monitors.iter().any(|it| it.watches(&part.0))
                || part.1 == Fate::Removed && !self.held_behind(&part.0).is_empty()
        };
        Change::of(self.tid(), call, self.own.heap_end.get())
            .filter(|it| it.parts.iter().any(matters))
    }

    /// Keeps a way to write the shared pages that a change is about to unmap or protect. Only a
    /// `thread` that waits in that call can be given spare mappings.
    pub fn secure(&self, change: &Change, thread: Option<&Tracee>) -> tracee::Result<()> {
        let (shared, tid, threads) = (&self.pins.shared, self.tid(), self.pins.threads());
        thread.map_or(Ok(()), |thread| shared.spares.release(self.space, thread))?;
        let closes = |it: &&(_, Fate)| matches!(it.1, Fate::Unmapped | Fate::Protected);
        for part @ (range, fate) in change.parts.iter().filter(closes) {
            let is_shared = |it: (_, &Piece, _)| matches!(it.1.kind, Kind::Shared(..));
            if !self.pins.table.borrow().struck(self.space, part).any(is_shared) {
                continue;
            }
            for area in maps::overlapping(tid, range) {
                let Some(file) = shared.get(&area) else { continue };
                file.keep(tid, area.range.start, &threads);
                let stays_in_view = || {
                    let offsets = area.within(range).offsets();
                    let stays = |by: Pid, it: &Area| {
                        by != tid
                            || *it != area
                                && (it.range.start < range.start || it.range.end > range.end)
                    };
                    threads.iter().any(|by| {
                        shared.views(&file, *by, &offsets).iter().any(|it| stays(*by, it))
                    })
                };
                if let Some(thread) = thread.filter(|_| area.is_writable && !file.is_in_hand())
                    && (*fate == Fate::Protected || stays_in_view())
                {
                    shared.spares.add(self.space, thread, &file, &area)?;
                }
            }
        }
        Ok(())
    }

    /// Copies the pinned pages that a change is about to take away.
    pub fn prepare(&self, change: &Change, now: Instant) -> Copies {
        let cuts = change.parts.iter().map(|(range, fate)| match fate {
            Fate::Removed => self.prepare_removal(range, (change.call, now)),
            _ => Cut::default(),
        });
        let (table, lost) = (self.pins.table.borrow(), Lost::new(change.call, now));
        let parts =
            change.parts.iter().filter(|it| matches!(it.1, Fate::Unmapped | Fate::Discarded));
        let struck = parts.flat_map(|part| table.struck(self.space, part));
        let mut pinned: Vec<_> =
            struck.filter(|it| !matches!(it.1.kind, Kind::OnDemand(_))).collect();
        pinned.sort_by_key(|(.., range)| range.start);
        let mut copied = 0;
        for (_, piece, range) in pinned {
            let is_anonymous = matches!(piece.kind, Kind::Anonymous);
            lost.keep(self.tid(), range.start.max(copied)..range.end, is_anonymous);
            copied = copied.max(range.end);
        }
        Copies(Rc::new(lost), cuts.collect())
    }

    /// Follows a change, whose call gave `result`.
    pub fn follow(&self, change: &Change, Copies(lost, cuts): Copies, result: u64) {
        cuts.into_iter().take(change.parts.len()).for_each(|cut| self.follow_cut(cut));
        self.pins.table.borrow_mut().apply(self.space, change, &lost, result);
        self.monitors().retain(|monitor| !monitor.is_closed());
        self.monitors().iter_mut().for_each(|monitor| monitor.tell(change, result));
    }

    fn take_hold(&self, span: Span, hold: &Hold, writes: bool) -> Result<Box<dyn Pages>> {
        let (pages, region) =
            (pages_of(span), Rc::new(Registration { span, key: 0.into(), traffic: 0.into() }));
        let piece = |kind, place, range: &Range<u64>| {
            let (len, region) = (range.end - range.start, Rc::clone(&region));
            (range.start - pages.start, Piece { len, kind, place, has_moved: false, region })
        };
        let mapped = |kind, range: &Range<u64>| {
            piece(kind, Place::Mapped(self.space, self.remote.clone(), range.start), range)
        };
        let pieces = match hold {
            _ if span.addr >= USER_ADDRESSES || pages.end > USER_ADDRESSES => {
                let errno =
                    if matches!(hold, Hold::Pinned) { Errno::EFAULT } else { Errno::EINVAL };
                return Err(Error::new(errno, "the range lies beyond all memory"));
            }
            Hold::Pinned | Hold::Device(_) => {
                let areas = self.usable_areas(&pages, writes)?;
                let kind_of = |area: &Area| match self.is_moved(area.range.start) {
                    true => Kind::Anonymous,
                    false => hold::kind_of(self.tid(), area, &self.pins.shared),
                };
                areas.iter().map(|area| mapped(kind_of(area), &area.range)).collect()
            }
            Hold::OnDemand(table) => vec![mapped(Kind::OnDemand(Rc::clone(table)), &pages)],
            Hold::DmaBuf(fd) => {
                let buffer = hold::dma_buf(self.tid(), *fd, (span, pages.clone()), writes)?;
                vec![piece(Kind::Anonymous, Place::DmaBuf(Rc::new(buffer), 0), &pages)]
            }
        };
        let (mut table, len) = (self.pins.table.borrow_mut(), pages.end - pages.start);
        let start = table.free_addresses(len);
        let start =
            start.ok_or_else(|| Error::new(Errno::ENOMEM, "the bus has no addresses left"))?;
        pieces.into_iter().for_each(|(offset, piece)| table.insert(start + offset, piece));
        Ok(Box::new(Held { memory: self.clone(), addresses: start..start + len, region }))
    }
}

impl Pages for Held {
    fn addr(&self) -> u64 {
        self.addresses.start + self.region.span.addr % PAGE
    }

    fn is_mapped(&self, span: Span, writes: bool) -> bool {
        let addr = self.region.span.addr + (span.addr - self.addr());
        self.memory.usable_areas(&pages_of(Span { addr, ..span }), writes).is_ok()
    }

    fn set_key(&self, key: u32) {
        self.region.key.set(key);
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.memory.pins.table.borrow_mut().remove(self.addresses.clone());
    }
}
