//! Knows which descriptors lead outside the run, and how long to wait for what is there.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use crate::wait::{WaitQueue, Waker};

/// Where a socket leads that is connected to the outside.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Peer {
    Internet,
    /// A local service, such as one for users' names, is like a file if it answers in time.
    Service,
}

#[derive(Default)]
pub(crate) struct Outside {
    /// By their inodes.
    sockets: RefCell<BTreeMap<u64, Peer>>,
    /// The names of the Unix sockets that the run's programs have bound.
    unix_names: RefCell<BTreeSet<Vec<u8>>>,
    /// The device and inode of this process's standard input, if a program reads it.
    input: Cell<Option<(u64, u64)>>,
    has_input: Cell<bool>,
    grace_periods: WaitQueue<Duration>,
}

impl Outside {
    pub fn note_standard_input(&self) {
        const DEV_NULL: u64 = libc::makedev(1, 3);
        let file = rustix::fs::fstat(std::io::stdin()).ok();
        self.input.set(file.map(|it| (it.st_dev, it.st_ino)));
        self.has_input.set(file.is_some_and(|it| it.st_rdev != DEV_NULL));
    }

    /// Whether a program could take something from it.
    pub fn has_input(&self) -> bool {
        self.has_input.get()
    }

    pub fn is_standard_input(&self, file: &Metadata) -> bool {
        self.input.get() == Some((file.dev(), file.ino()))
    }

    pub fn note_own_name(&self, name: Vec<u8>) {
        self.unix_names.borrow_mut().insert(name);
    }

    pub fn is_own_name(&self, name: &[u8]) -> bool {
        self.unix_names.borrow().contains(name)
    }

    pub fn note_socket(&self, inode: u64, peer: Peer) {
        self.sockets.borrow_mut().insert(inode, peer);
    }

    pub fn has_sockets(&self) -> bool {
        !self.sockets.borrow().is_empty()
    }

    pub fn peer(&self, inode: u64) -> Option<Peer> {
        self.sockets.borrow().get(&inode).copied()
    }

    /// Notes that the outside might end a thread's wait, and is to be given this long to.
    #[must_use]
    pub fn allow(&self, waker: &Waker, most: Duration) -> impl Drop + use<'_> {
        self.grace_periods.insert(waker.ordinal, most)
    }

    /// How long to wait for the outside, when nothing inside the run can end any wait.
    pub fn grace_period(&self) -> Duration {
        let mut longest = Duration::ZERO;
        self.grace_periods.for_each(|period| longest = longest.max(*period));
        longest
    }
}
