//! The writing ends of the pipes that are a process's channel descriptors.

use std::cell::Cell;
use std::fs::File;
use std::io::Write;
use std::rc::Rc;

use verbsim_dropin::protocol::system::Source;
use verbsim_sim::guest::Guest;
use verbsim_verbs::raw::{AsyncQueueHandle, ChannelHandle, CmChannelHandle, WaitSource};

use crate::os;

#[derive(Default)]
pub(crate) struct Channels(Vec<Channel>);

struct Channel {
    source: Source,
    pipe: File,
    is_readable: bool,
    wakes: Wakes,
}

/// Counts the writes to, and closes of, a run's channels. While it stands still, a thread that is
/// reading one sleeps on.
#[derive(Clone, Default)]
pub(crate) struct Wakes(Rc<Cell<u64>>);

impl Wakes {
    pub fn count(&self) -> u64 {
        self.0.get()
    }

    fn note(&self) {
        self.0.set(self.count() + 1);
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.wakes.note();
    }
}

pub(crate) fn wait_source(source: Source) -> WaitSource {
    match source {
        Source::Channel(handle) => WaitSource::Channel(ChannelHandle(handle)),
        Source::CmChannel(handle) => WaitSource::CmChannel(CmChannelHandle(handle)),
        Source::AsyncEvents(handle) => WaitSource::AsyncEvents(AsyncQueueHandle(handle)),
    }
}

impl Channels {
    pub fn watch(&mut self, source: Source, pipe: File, wakes: Wakes) {
        self.forget(source);
        self.0.push(Channel { source, pipe, is_readable: false, wakes });
    }

    pub fn forget(&mut self, source: Source) {
        self.0.retain(|channel| channel.source != source);
    }

    pub fn consumed(&mut self, source: Source) {
        for channel in self.0.iter_mut().filter(|channel| channel.source == source) {
            channel.is_readable = false;
        }
    }

    /// Brings the pipes up to date, and says whether one has become readable. `prepare` is called
    /// before that can wake anyone.
    #[inline]
    pub fn refresh(&mut self, guest: &Guest, prepare: impl Fn()) -> bool {
        let mut rose = false;
        self.0.retain_mut(|channel| {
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
            channel.wakes.note();
            // It fails if the program has closed the descriptor.
            channel.pipe.write(&[0]).is_ok()
        });
        rose
    }
}
