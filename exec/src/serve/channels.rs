//! The writing ends of the pipes that are a process's channel descriptors.

use std::cell::RefCell;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;

use verbsim_dropin::protocol::system::Source;
use verbsim_sim::guest::Guest;
use verbsim_verbs::raw::{AsyncQueueHandle, ChannelHandle, CmChannelHandle, WaitSource};

use crate::os;

#[derive(Default)]
pub(crate) struct Channels(RefCell<Vec<Channel>>);

struct Channel {
    source: Source,
    pipe: File,
    is_readable: bool,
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
        self.0.borrow_mut().push(Channel { source, pipe, is_readable: false, inode });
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

    pub fn consumed(&self, source: Source) {
        for channel in self.0.borrow_mut().iter_mut().filter(|it| it.source == source) {
            channel.is_readable = false;
        }
    }

    /// Brings the pipes up to date, and says whether one has become readable. `prepare` is called
    /// before that can wake anyone.
    #[inline]
    pub fn refresh(&self, guest: &Guest, prepare: impl Fn()) -> bool {
        let mut rose = false;
        self.0.borrow_mut().retain_mut(|channel| {
            let Ok(is_ready) = guest.is_ready(wait_source(channel.source)) else { return false };
            if std::mem::replace(&mut channel.is_readable, is_ready) == is_ready {
                return true;
            }
            os::drain_pipe(&channel.pipe);
            if !is_ready {
                return true;
            }
            prepare();
            rose = true;
            // It fails if the program has closed the descriptor.
            channel.pipe.write(&[0]).is_ok()
        });
        rose
    }
}
