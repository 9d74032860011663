//! The writing ends of the pipes that are a process's channel descriptors. Each event puts one byte
//! in its pipe, so that it is an edge for `EPOLLET`, and fetching an event is none.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

use verbsim_dropin::protocol::system::Source;
use verbsim_sim::guest::{Backlog, Changed, Guest};
use verbsim_verbs::raw::{AsyncQueueHandle, ChannelHandle, CmChannelHandle, WaitSource};

use crate::os;
use crate::wait::WaitQueue;

#[derive(Default)]
pub(crate) struct Channels {
    table: RefCell<Table>,
    /// The ordinals of those whose pipes may be out of date.
    stale: Changed,
}

/// They are numbered in order of creation.
#[derive(Default)]
struct Table {
    all: BTreeMap<u64, Channel>,
    by_source: BTreeMap<Source, u64>,
    by_inode: BTreeMap<u64, Source>,
}

struct Channel {
    source: Source,
    pipe: File,
    /// The events as they were when the pipe was last brought up to date.
    shown: Backlog,
    /// The bytes that it lacks even so.
    owed: usize,
    inode: u64,
    /// The threads that sleep in a read of it.
    readers: Rc<WaitQueue>,
}

pub(crate) fn wait_source(source: Source) -> WaitSource {
    match source {
        Source::Channel(handle) => WaitSource::Channel(ChannelHandle(handle)),
        Source::CmChannel(handle) => WaitSource::CmChannel(CmChannelHandle(handle)),
        Source::AsyncEvents(handle) => WaitSource::AsyncEvents(AsyncQueueHandle(handle)),
    }
}

impl Channels {
    pub fn watch(&self, source: Source, pipe: File) {
        self.forget(source);
        let (inode, table) =
            (pipe.metadata().map_or(0, |it| it.ino()), &mut *self.table.borrow_mut());
        let ordinal = table.all.last_key_value().map_or(0, |(last, _)| last + 1);
        let (shown, owed, readers) = Default::default();
        table.all.insert(ordinal, Channel { source, pipe, shown, owed, inode, readers });
        table.by_source.insert(source, ordinal);
        table.by_inode.insert(inode, source);
        self.stale.borrow_mut().insert(ordinal);
    }

    pub fn is_empty(&self) -> bool {
        self.table.borrow().all.is_empty()
    }

    /// The source whose pipe has this inode.
    pub fn source_of(&self, inode: u64) -> Option<Source> {
        self.table.borrow().by_inode.get(&inode).copied()
    }

    /// Those who join it are woken when the source's pipe is written to, or closed.
    pub fn readers(&self, source: Source) -> Option<Rc<WaitQueue>> {
        let table = self.table.borrow();
        Some(Rc::clone(&table.all.get(table.by_source.get(&source)?)?.readers))
    }

    pub fn forget(&self, source: Source) {
        let Table { all, by_source, by_inode } = &mut *self.table.borrow_mut();
        if let Some(channel) = by_source.remove(&source).and_then(|it| all.remove(&it)) {
            by_inode.remove(&channel.inode);
            channel.readers.wake_all();
        }
    }

    /// The program has read a byte, and has not got its event.
    pub fn put_back(&self, source: Source) {
        let Table { all, by_source, .. } = &mut *self.table.borrow_mut();
        if let Some(&ordinal) = by_source.get(&source) {
            all.entry(ordinal).and_modify(|channel| channel.owed += 1);
            self.stale.borrow_mut().insert(ordinal);
        }
    }

    /// Brings the pipes up to date, and says whether one has been written to. `prepare` is called
    /// before that can wake anyone.
    #[inline]
    pub fn refresh(&self, guest: &Guest, prepare: impl Fn()) -> bool {
        let mut rose = false;
        for ordinal in self.stale.take() {
            let mut table = self.table.borrow_mut();
            let Some(channel) = table.all.get_mut(&ordinal) else { continue };
            let (source, watcher) = (channel.source, Some((self.stale.clone(), ordinal)));
            let backlog = guest.backlog(wait_source(source), watcher).ok();
            match backlog.and_then(|now| channel.show(now, &prepare)) {
                Some(has_risen) => {
                    rose |= has_risen;
                    self.stale.borrow_mut().extend((channel.owed > 0).then_some(ordinal));
                }
                None => {
                    drop(table);
                    self.forget(source);
                }
            }
        }
        rose
    }
}

impl Channel {
    /// Says whether it wrote to the pipe, unless the program has closed that.
    fn show(&mut self, now: Backlog, prepare: impl Fn()) -> Option<bool> {
        if now == self.shown && self.owed == 0 {
            return Some(false);
        }
        let new = (now.raised - std::mem::replace(&mut self.shown, now).raised) as usize;
        self.owed = (self.owed + new).min(now.held);
        // Events also leave unfetched, with their objects.
        os::trim_pipe(&self.pipe, now.held - self.owed);
        if self.owed == 0 {
            return Some(false);
        }
        prepare();
        match self.pipe.write(&vec![0; self.owed]) {
            Ok(written) => {
                self.owed -= written;
                self.readers.wake_all();
                Some(true)
            }
            Err(error) => (error.kind() == ErrorKind::WouldBlock).then_some(false),
        }
    }
}
