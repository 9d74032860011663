//! Wakes the threads that wait on descriptors, once those are ready.
//!
//! Descriptors stay real, and one epoll set holds a copy of each that is waited on. A wait that no
//! descriptor shows, or whose descriptors cannot be copied, is tried again after any thread has run.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::os;
use crate::run::Run;
use crate::thread::{Thread, Waiters};

pub(crate) struct Readiness {
    epoll: OwnedFd,
    watchers: RefCell<BTreeMap<u64, Rc<Thread>>>,
    /// The threads whose waits are not watched.
    pub unwatched: Waiters,
    /// The inodes of the sockets that are connected to the world outside the run.
    pub outside: RefCell<BTreeMap<u64, Outside>>,
    /// For how long the outside is given its chance, for each wait that it might end.
    patience: RefCell<BTreeMap<u64, Duration>>,
    /// The names of the Unix sockets that the run's programs have bound.
    pub unix_names: RefCell<BTreeSet<Vec<u8>>>,
    /// The device and inode of this process's standard input, if a program reads it.
    pub input: Cell<Option<(u64, u64)>>,
    /// Whether only the outside can have ended the wait of the next thread to run.
    pub is_hoping: Cell<bool>,
}

/// Where such a socket leads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outside {
    Internet,
    /// A local service, such as one for users' names, is like a file if it answers in time.
    Service,
}

/// A descriptor that a thread waits on.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Interest {
    pub fd: c_int,
    /// As for `poll`.
    pub events: i16,
    /// Whether something outside the run is at its other end.
    pub is_outside: bool,
}

/// The copies of a wait's descriptors.
pub(crate) struct Copies(Vec<(OwnedFd, Interest)>);

/// A wait that is being watched.
pub(crate) struct Watch<'a>(&'a Readiness, &'a Copies, u64);

/// A wait that something outside the run might end.
pub(crate) struct Patience<'a>(&'a Readiness, u64);

impl Copies {
    pub fn into_last(mut self) -> Option<OwnedFd> {
        self.0.pop().map(|(fd, _)| fd)
    }

    /// Waits this long at most, by the wall clock, and says whether any is ready.
    pub fn are_ready(&self, most: Duration) -> bool {
        let watch = |(_, it): &(OwnedFd, Interest)| PollFlags::from_bits_retain(it.events as u16);
        let mut fds: Vec<_> = self.0.iter().map(|copy| PollFd::new(&copy.0, watch(copy))).collect();
        rustix::event::poll(&mut fds, most.try_into().ok().as_ref()).is_ok_and(|ready| ready > 0)
    }
}

impl Readiness {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            watchers: RefCell::default(),
            unwatched: Waiters::default(),
            outside: RefCell::default(),
            patience: RefCell::default(),
            unix_names: RefCell::default(),
            input: Cell::default(),
            is_hoping: Cell::default(),
        })
    }

    /// Notes that a program reads this process's standard input.
    pub fn note_standard_input(&self) {
        self.input.set(rustix::fs::fstat(io::stdin()).ok().map(|it| (it.st_dev, it.st_ino)));
    }

    pub fn copy(&self, thread: &Thread, interests: &[Interest]) -> Option<Copies> {
        let copy = |interest: &Interest| {
            let copied = match os::copy_descriptor(&thread.process.task.pidfd, interest.fd) {
                Ok(copied) => copied,
                Err(_) => os::reopen_pipe(thread.tid(), interest.fd)?,
            };
            Some((copied, *interest))
        };
        interests.iter().map(copy).collect::<Option<_>>().map(Copies)
    }

    /// Has the thread woken when any of these is ready, if epoll takes them all.
    pub fn watch<'a>(&'a self, thread: &Rc<Thread>, copies: &'a Copies) -> Option<Watch<'a>> {
        self.watchers.borrow_mut().insert(thread.ordinal, Rc::clone(thread));
        let watch = Watch(self, copies, thread.ordinal);
        let add = |(fd, interest): &(OwnedFd, Interest)| {
            let events = EventFlags::from_bits_retain(u32::from(interest.events as u16));
            let token = EventData::new_u64(thread.ordinal << 1 | u64::from(interest.is_outside));
            epoll::add(&self.epoll, fd, token, events | EventFlags::ONESHOT)
        };
        watch.1.0.iter().try_for_each(add).ok().map(|()| watch)
    }

    /// Notes that the outside might end a thread's wait, and is to be given this long to.
    pub fn be_patient(&self, thread: &Thread, most: Duration) -> Patience<'_> {
        self.patience.borrow_mut().insert(thread.ordinal, most);
        Patience(self, thread.ordinal)
    }

    /// How long to wait for the outside, when nothing inside the run can end any wait.
    pub fn patience(&self) -> Duration {
        self.patience.borrow().values().copied().max().unwrap_or_default()
    }

    /// Says whether it woke any.
    #[inline]
    pub fn wake_ready(&self, run: &Run) -> bool {
        !self.watchers.borrow().is_empty() && self.wake_some(run)
    }

    fn wake_some(&self, run: &Run) -> bool {
        const BATCH: usize = 64;
        let (mut room, mut tokens) = ([MaybeUninit::uninit(); BATCH], Vec::new());
        while let Ok((events, _)) = epoll::wait(&self.epoll, &mut room, Some(&Timespec::default()))
        {
            tokens.extend(events.iter().map(|event| { event.data }.u64()));
            if events.len() < BATCH {
                break;
            }
        }
        // The kernel's order is not the run's.
        tokens.sort_unstable();
        for token in &tokens {
            let Some(thread) = self.watchers.borrow().get(&(token >> 1)).cloned() else { continue };
            if token & 1 != 0 {
                thread.process.cannot_replay(run, "was woken from outside the run");
            }
            thread.wake();
        }
        !tokens.is_empty()
    }

    /// Says whether there were any.
    #[inline]
    pub fn wake_unwatched(&self) -> bool {
        self.unwatched.for_each(|thread| thread.wake());
        !self.unwatched.is_empty()
    }
}

impl AsFd for Readiness {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let Self(readiness, copies, ordinal) = self;
        readiness.watchers.borrow_mut().remove(ordinal);
        // Closing a copy would leave it in the set, since the program has it open too.
        copies.0.iter().for_each(|(fd, _)| _ = epoll::delete(&readiness.epoll, fd));
    }
}

impl Drop for Patience<'_> {
    fn drop(&mut self) {
        self.0.patience.borrow_mut().remove(&self.1);
    }
}
