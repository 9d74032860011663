//! Wakes the threads that wait on descriptors, once those are ready.
//!
//! Descriptors stay real, and one epoll set holds a copy of each that is waited on.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags};

use crate::os;
use crate::report::Report;
use crate::wait::{WaitQueue, Waker};

/// Why a run cannot replay. It follows a process's name.
pub(crate) const WOKEN_FROM_OUTSIDE: &str = "was woken from outside the run";

pub(crate) struct Readiness {
    epoll: OwnedFd,
    watchers: WaitQueue,
}

/// A descriptor that a thread waits on.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Interest {
    /// As for `poll`.
    pub events: i16,
    /// Whether something outside the run is at its other end.
    pub is_outside: bool,
}

/// The copies of a wait's descriptors.
pub(crate) struct Copies(Vec<(OwnedFd, Interest)>);

impl Copies {
    /// `None` unless there is a copy of each.
    pub fn of(all: impl Iterator<Item = (Option<OwnedFd>, Interest)>) -> Option<Self> {
        all.map(|(copy, interest)| Some((copy?, interest))).collect::<Option<_>>().map(Self)
    }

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
            watchers: WaitQueue::default(),
        })
    }

    /// Until the result is dropped, has the thread woken when any of these is ready. It is `None`
    /// unless epoll takes them all.
    pub fn watch<'a>(
        &'a self,
        waker: &Rc<Waker>,
        copies: &'a Copies,
    ) -> Option<impl Drop + use<'a>> {
        // Closing a copy would leave it in the set, since the program has it open too.
        let remove = |_| copies.0.iter().for_each(|(fd, _)| _ = epoll::delete(&self.epoll, fd));
        let watch = scopeguard::guard(self.watchers.join(waker), remove);
        let add = |(fd, interest): &(OwnedFd, Interest)| {
            let events = EventFlags::from_bits_retain(u32::from(interest.events as u16));
            let token = EventData::new_u64(waker.ordinal << 1 | u64::from(interest.is_outside));
            epoll::add(&self.epoll, fd, token, events | EventFlags::ONESHOT)
        };
        copies.0.iter().try_for_each(add).ok().map(|()| watch)
    }

    /// Says whether it woke any.
    #[inline]
    pub fn wake_ready(&self, report: &Report) -> bool {
        !self.watchers.is_empty() && self.wake_some(report)
    }

    fn wake_some(&self, report: &Report) -> bool {
        let events = os::epoll_events(&self.epoll);
        for (token, _) in &events {
            let Some(waker) = self.watchers.get(token >> 1) else { continue };
            if token & 1 != 0 {
                report.cannot_replay(&waker.owner, WOKEN_FROM_OUTSIDE);
            }
            waker.wake();
        }
        !events.is_empty()
    }
}

impl AsFd for Readiness {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
