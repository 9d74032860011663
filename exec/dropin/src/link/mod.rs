//! A thread's link to the coordinator.
//!
//! One thread of a run has the *turn* at a time. It keeps it until it hands off or falls asleep in
//! the kernel. Any other thread that enters the library first waits to be given it.

mod blocking;
mod idle;
mod join;
mod mailbox;

use std::cell::Cell;
use std::marker::PhantomData;

pub use blocking::{Wait, blocking};
pub use join::{is_virtual, leave, rejoin_after_fork};

use self::idle::IdleLoop;
use self::mailbox::Mailbox;
use crate::protocol::mailbox::{Answer, QUICK_CALL};
use crate::protocol::system::{Flush, Survey, Unsupported, What, Yield};
use crate::protocol::{Reader, Request};
use crate::sys::{self, Errno, Signals};

/// What a thread keeps for itself.
struct Local {
    mailbox: Cell<Option<Mailbox>>,
    /// It has left for good, and its hooks do nothing.
    has_left: Cell<bool>,
    inside: Cell<bool>,
    now: Cell<u64>,
    horizon: Cell<u64>,
    may_log: Cell<bool>,
    idle: Cell<Option<IdleLoop>>,
    wait: Cell<Option<Wait>>,
    /// A CQ that the last hand-off found empty.
    empty_cq: Cell<Option<u64>>,
}

thread_local! {
    static LOCAL: Local = const {
        Local {
            mailbox: Cell::new(None),
            has_left: Cell::new(false),
            inside: Cell::new(false),
            now: Cell::new(0),
            horizon: Cell::new(0),
            may_log: Cell::new(false),
            idle: Cell::new(None),
            wait: Cell::new(None),
            empty_cq: Cell::new(None),
        }
    };
}

#[allow(unsafe_code)]
#[inline]
fn local() -> &'static Local {
    // SAFETY: it has no destructor, so it lasts as long as the thread, and `Local` is not `Sync`.
    LOCAL.with(|local| unsafe { &*std::ptr::from_ref(local) })
}

/// A thread's stay in the library. Hooks do nothing while it lasts.
pub struct Turn {
    local: &'static Local,
    mailbox: Mailbox,
    /// The mask to go back to. Signals wait from the first hand-off on, so that handlers run only
    /// with the turn, and never in the middle of a call.
    signals: Option<Signals>,
    stays_on_its_thread: PhantomData<*const ()>,
}

/// Waits for the turn. Gives `EDEADLK` inside the library, and `ENODEV` outside any run.
#[inline]
pub fn enter() -> Result<Turn, Errno> {
    let local = local();
    if local.inside.replace(true) {
        return Err(sys::EDEADLK);
    }
    let Some(mailbox) = local.mailbox.get() else {
        return join::join(local).inspect_err(|_| local.inside.set(false));
    };
    let mut turn = Turn::new(local, mailbox);
    if !mailbox.has_turn() {
        turn.call(&Flush {})?;
    }
    Ok(turn)
}

/// As [`enter`], for hooks that have nothing to do on the real clock.
#[inline]
pub fn enter_virtual() -> Option<Turn> {
    is_virtual().then(enter)?.ok()
}

/// Whether the thread is in the library already, as a signal's handler may find it.
pub fn is_inside() -> bool {
    local().inside.get()
}

/// The thread's time, without entering.
pub fn last_known_time() -> u64 {
    local().now.get()
}

/// As [`Turn::progress`], without entering.
pub fn note_progress() {
    local().idle.set(None);
}

/// Has `call` named in the report, and sets errno to `EOPNOTSUPP`, which it also gives.
pub fn unsupported(call: &str) -> Errno {
    if let Ok(mut turn) = enter() {
        turn.unsupported(call);
    }
    sys::set_errno(sys::EOPNOTSUPP);
    sys::EOPNOTSUPP
}

/// Lets threads that this one has started or signalled run to their first stop.
pub fn survey() {
    let errno = sys::errno();
    if let Some(mut turn) = enter_virtual() {
        let _ = turn.call(&Survey {});
    }
    sys::set_errno(errno);
}

impl Turn {
    #[inline]
    fn new(local: &'static Local, mailbox: Mailbox) -> Self {
        Self { local, mailbox, signals: None, stays_on_its_thread: PhantomData }
    }

    /// The thread's time, in nanoseconds since the run began.
    #[inline]
    pub fn now(&self) -> u64 {
        self.local.now.get()
    }

    /// Whether posts and polls may be [logged](Self::log). It can change at any hand-off.
    #[inline]
    pub fn may_log(&self) -> bool {
        self.local.may_log.get()
    }

    /// Hands off, and gives the reply.
    pub fn call<R: Request>(&mut self, request: &R) -> Result<R::Reply, Errno> {
        self.append(request)?;
        self.hand_off(|reply| Reader(reply).get())?.ok_or(sys::EIO)
    }

    /// Leaves a request that cannot fail for the next hand-off. It takes a quick call's time.
    #[inline]
    pub fn log<R: Request>(&mut self, request: &R) {
        self.append(request).expect("a logged request fits an empty log");
        self.local.now.set(self.now() + QUICK_CALL);
    }

    #[inline]
    fn append<R: Request>(&mut self, request: &R) -> Result<(), Errno> {
        if self.mailbox.append(self.now(), request) {
            return Ok(());
        }
        self.flush();
        if self.mailbox.append(self.now(), request) { Ok(()) } else { Err(sys::E2BIG) }
    }

    #[cold]
    fn flush(&mut self) {
        self.mailbox.append_flush(self.now());
        let _ = self.hand_off(|_| ());
    }

    fn hand_off<T>(&mut self, decode: impl FnOnce(&[u8]) -> T) -> Result<T, Errno> {
        self.hold_signals();
        self.mailbox.ask();
        if !is_virtual() {
            join::ring();
        }
        self.await_answer(decode)
    }

    fn hold_signals(&mut self) {
        // setuid() waits until every thread has handled this one.
        const SIGSETXID: i32 = 33;
        self.signals.get_or_insert_with(|| sys::set_signal_mask(!sys::signal_bit(SIGSETXID)));
    }

    fn await_answer<T>(&mut self, decode: impl FnOnce(&[u8]) -> T) -> Result<T, Errno> {
        let local = self.local;
        local.empty_cq.set(None);
        let (result, more_news) = self.mailbox.await_answer(|answer: Answer<'_>| {
            local.now.set(answer.now);
            local.horizon.set(answer.horizon);
            local.may_log.set(answer.may_log);
            if !answer.news.is_empty() {
                crate::verbs::apply_news(answer.news);
            }
            let result =
                if answer.errno == 0 { Ok(decode(answer.reply)) } else { Err(answer.errno) };
            (result, answer.more_news)
        });
        if more_news {
            self.flush();
        }
        result
    }

    /// Notes that the last hand-off found a CQ empty.
    pub fn found_empty(&mut self, cq: u64) {
        let is_long_idle = self.local.idle.get().is_some_and(|idle| idle.is_long(self.now()));
        self.local.empty_cq.set((is_long_idle && is_virtual()).then_some(cq));
    }

    /// Whether a CQ must still be empty, since the fabric has not moved. Only a thread that has
    /// long been idle is told so, and thereby spared the faults that single calls meet.
    #[inline]
    pub fn knows_empty(&self, cq: u64) -> bool {
        self.local.empty_cq.get() == Some(cq)
    }

    /// Notes that a post or a poll got something done. It never hands off.
    #[inline]
    pub fn progress(&mut self) {
        self.local.empty_cq.set(None);
        self.local.idle.set(None);
    }

    /// Notes that the thread looked at something in vain. It parks if the thread keeps doing so,
    /// and lets the fabric catch up if the thread is far ahead.
    #[inline]
    pub fn idle(&mut self, what: What) {
        let mut idle = self.local.idle.get().unwrap_or_else(|| IdleLoop::new(self.now()));
        let parks_on = idle.note(what, self.now());
        self.local.idle.set(Some(idle));
        match parks_on {
            Some(what) => self.park(what),
            None if self.now() > self.local.horizon.get() && is_virtual() => {
                let _ = self.call(&Yield {});
            }
            None => {}
        }
    }

    /// Parks until something happens in the process, or for a share of the time spent idle.
    pub fn park(&mut self, what: What) {
        let mut idle = self.local.idle.get().unwrap_or_else(|| IdleLoop::new(self.now()));
        let request = idle.request(what);
        self.local.idle.set(Some(idle));
        let _ = self.call(&request);
    }

    /// Reads the clock, which takes time.
    #[inline]
    pub fn read_clock(&mut self) -> u64 {
        self.local.now.set(self.now() + QUICK_CALL);
        self.idle(What::Clock);
        self.now()
    }

    /// Has `call` named in the report, and gives `EOPNOTSUPP`.
    pub fn unsupported(&mut self, call: &str) -> Errno {
        let _ = self.call(&Unsupported { call });
        sys::EOPNOTSUPP
    }
}

impl Drop for Turn {
    #[inline]
    fn drop(&mut self) {
        self.mailbox.publish_time(self.now());
        self.local.inside.set(false);
        if let Some(mask) = self.signals {
            let errno = sys::errno();
            sys::set_signal_mask(mask);
            sys::set_errno(errno);
        }
    }
}
