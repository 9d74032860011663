//! A thread that is traced for a whole turn, so that it stops at each signal and breakpoint.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::{Abort, Place, Result, Tracee, lost};
use crate::os;
use crate::os::ptrace::{self, Registers, Stop, Until, Vectors};

/// No descriptor tells of a stop, so it is looked for at these intervals, the shorter first.
const GAPS: [Duration; 2] = [Duration::from_micros(20), Duration::from_millis(5)];

pub(crate) type Snapshot = (Registers, Vectors);

#[derive(Default)]
pub(super) struct Watch {
    is_on: Cell<bool>,
    /// It is traced, though not held.
    pub is_traced: Cell<bool>,
    /// The signal that it is about to take has been looked at.
    is_signal_seen: Cell<bool>,
    /// It is stopped when this has input.
    alarm: RefCell<Option<Rc<OwnedFd>>>,
    /// From the end of its last turn.
    snapshot: RefCell<Option<Box<Snapshot>>>,
}

impl Tracee {
    #[inline]
    pub(super) fn is_watched(&self) -> bool {
        self.watch.is_on.get()
    }

    /// From now on, a wait for its call gives [`Abort::Diverted`] if it stops instead. It is then held.
    pub fn watch(&self, alarm: Option<Rc<OwnedFd>>) {
        self.watch.is_on.set(true);
        self.watch.alarm.replace(alarm);
    }

    /// Leaves it as it would be had it not been watched.
    pub fn unwatch(&self) -> Result<()> {
        self.watch.is_on.set(false);
        if self.watch.is_traced.get() && matches!(self.place.get(), Place::Notified(_)) {
            self.hold()?;
            self.watch.snapshot.replace(self.snapshot().map(Box::new));
            match self.reissue() {
                Ok(_) | Err(Abort::Diverted) => self.has_new_call.set(true),
                Err(abort) => return Err(abort),
            }
        }
        Ok(())
    }

    pub fn is_held(&self) -> bool {
        self.place.get() == Place::Held
    }

    /// Its registers, if it is held or was watched in its last turn. This does not disturb it.
    pub fn snapshot(&self) -> Option<Snapshot> {
        match self.is_held() {
            true => self.registers().ok().zip(ptrace::vectors(self.tid()).ok()),
            false => self.watch.snapshot.borrow().as_deref().copied(),
        }
    }

    /// The signal that a held thread will take when it goes on, or 0.
    pub fn see_signal(&self) -> c_int {
        self.watch.is_signal_seen.set(true);
        self.signal.get()
    }

    pub fn discard_signal(&self) {
        self.signal.set(0);
    }

    #[cold]
    pub(super) fn release_watched(&self, result: Option<i64>) -> Result<()> {
        match self.place.get() {
            Place::Running => return Ok(()),
            Place::Notified(id) => {
                self.seize()?;
                self.listener.answer(id, result).map_err(lost)?;
            }
            Place::Held => {
                result.map_or(Ok(()), |result| self.set_result(result))?;
                if !self.watch.is_signal_seen.take() && self.signal.get() != 0 {
                    return Ok(());
                }
                self.run(Until::Event)?;
            }
        }
        self.place.set(Place::Running);
        self.watch.is_traced.set(true);
        Ok(())
    }

    #[cold]
    pub(super) fn await_call_or_stop(&self, most: Duration) -> Result<bool> {
        let (began, mut gap) = (Instant::now(), GAPS[0]);
        while !self.is_held() {
            if self.listen(gap)? {
                return Ok(true);
            }
            if let Some(stop) = ptrace::poll(self.tid()) {
                self.place.set(Place::Held);
                self.watch.is_traced.set(false);
                match stop {
                    Stop::Ended => return Err(Abort::Gone),
                    Stop::Signal(signal) => self.signal.set(signal),
                    _ => {}
                }
            } else if self.watch.alarm.borrow().as_ref().is_some_and(os::is_readable) {
                self.hold()?;
            } else if began.elapsed() >= most {
                return Ok(false);
            }
            gap = (gap * 2).min(GAPS[1]);
        }
        Err(Abort::Diverted)
    }
}
