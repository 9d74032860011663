//! The writing ends of the pipes that are a process's channel descriptors. Each event puts one byte
//! in its pipe, so that it is an edge for `EPOLLET`, and fetching an event is none.

use std::cell::RefCell;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::MetadataExt;

use verbsim_dropin::protocol::system::Source;
use verbsim_sim::guest::{Backlog, Guest};
use verbsim_verbs::raw::{AsyncQueueHandle, ChannelHandle, CmChannelHandle, WaitSource};

use crate::os;

#[derive(Default)]
pub(crate) struct Channels(RefCell<Vec<Channel>>);

struct Channel {
    source: Source,
    pipe: File,
    /// The events as they were when the pipe was last brought up to date.
    shown: Backlog,
    /// The bytes that it lacks even so.
    owed: usize,
    inode: u64,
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
        let inode = pipe.metadata().map_or(0, |pipe| pipe.ino());
        let shown = Backlog::default();
        self.0.borrow_mut().push(Channel { source, pipe, shown, owed: 0, inode });
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    /// The source whose pipe has this inode.
    pub fn source_of(&self, inode: u64) -> Option<Source> {
        self.0.borrow().iter().find(|it| it.inode == inode).map(|it| it.source)
    }

    pub fn forget(&self, source: Source) {
        self.0.borrow_mut().retain(|it| it.source != source);
    }

    /// The program has read a byte, and has not got its event.
    pub fn put_back(&self, source: Source) {
        for channel in self.0.borrow_mut().iter_mut().filter(|it| it.source == source) {
            channel.owed += 1;
        }
    }

    /// Brings the pipes up to date, and says whether one has been written to. `prepare` is called
    /// before that can wake anyone.
    #[inline]
    pub fn refresh(&self, guest: &Guest, prepare: impl Fn()) -> bool {
        let mut rose = false;
        self.0.borrow_mut().retain_mut(|channel| {
            let Ok(now) = guest.backlog(wait_source(channel.source)) else { return false };
            if now == channel.shown && channel.owed == 0 {
                return true;
            }
            let new = (now.raised - std::mem::replace(&mut channel.shown, now).raised) as usize;
            channel.owed = (channel.owed + new).min(now.held);
            // Events also leave unfetched, with their objects.
            os::trim_pipe(&channel.pipe, now.held - channel.owed);
            if channel.owed == 0 {
                return true;
            }
            prepare();
            match channel.pipe.write(&vec![0; channel.owed]) {
                Ok(written) => (channel.owed, rose) = (channel.owed - written, true),
                // Either it is full, or the program has closed the descriptor.
                Err(error) => return error.kind() == ErrorKind::WouldBlock,
            }
            true
        });
        rose
    }
}
