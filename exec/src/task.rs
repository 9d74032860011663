//! What other threads may know and change of one real thread, which Linux calls a task.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use crate::os::Pid;
use crate::serve::Requests;
use crate::signals::Accepts;
use crate::tracee::Tracee;
use crate::wait::Waker;

pub(crate) struct Task {
    pub tracee: Rc<Tracee>,
    pub waker: Rc<Waker>,
    /// Its id as its program sees it.
    pub own_tid: Pid,
    pub requests: Requests,
    /// Whether it waits in such a way that it may be held meanwhile.
    pub is_asleep: Cell<bool>,
    clear_tid: Cell<u64>,
    accepts: Cell<Accepts>,
    is_attached: Cell<bool>,
    processor_time: Cell<Duration>,
}

impl Task {
    pub fn new(tracee: Tracee, waker: Waker, own_tid: Pid) -> Self {
        let (requests, clear_tid, accepts, is_attached, processor_time) = Default::default();
        let (tracee, waker) = (Rc::new(tracee), Rc::new(waker));
        let is_asleep = Cell::new(false);
        Self {
            tracee,
            waker,
            own_tid,
            requests,
            is_asleep,
            clear_tid,
            accepts,
            is_attached,
            processor_time,
        }
    }

    /// The address of the word that the kernel clears when it ends.
    pub fn clear_tid(&self) -> u64 {
        self.clear_tid.get()
    }

    pub fn set_clear_tid(&self, address: u64) {
        self.clear_tid.set(address);
    }

    /// Which signals end its present wait.
    pub fn accepts(&self) -> Accepts {
        self.accepts.get()
    }

    /// Sets that, until the result is dropped.
    #[must_use]
    pub fn accept(&self, accepts: Accepts) -> impl Drop + use<'_> {
        self.accepts.set(accepts);
        scopeguard::guard((), |()| _ = self.accepts.take())
    }

    /// Whether a program believes that it has stopped it with ptrace.
    #[inline]
    pub fn is_attached(&self) -> bool {
        self.is_attached.get()
    }

    pub fn set_attached(&self, is_attached: bool) {
        self.is_attached.set(is_attached);
    }

    /// The simulated time for which it has been awake.
    pub fn processor_time(&self) -> Duration {
        self.processor_time.get()
    }

    #[inline]
    pub fn charge(&self, used: Duration) {
        self.processor_time.set(self.processor_time.get() + used);
    }
}
