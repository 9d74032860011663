//! A thread's link to the coordinator: its requests, and its time.

mod join;
mod mailbox;

use std::cell::Cell;

pub use join::{generation, pace};

use self::mailbox::Mailbox;
use crate::protocol::doorbell::Ring;
use crate::protocol::mailbox::Answer;
use crate::protocol::pace::{Due, Pace, QUICK_CALL};
use crate::protocol::system::{Idle, Refused, Unsupported, What, Yield};
use crate::protocol::{Reader, Request};
use crate::sys::{self, Errno, Signals};

/// What a thread keeps for itself.
struct Local {
    mailbox: Cell<Option<Mailbox>>,
    inside: Cell<bool>,
    may_log: Cell<bool>,
    /// Why the library is about to refuse the call in hand, if nothing has been asked since.
    reason: Cell<Option<(Errno, &'static str)>>,
}

thread_local! {
    static LOCAL: Local = const {
        Local { mailbox: Cell::new(None), inside: Cell::new(false), may_log: Cell::new(false), reason: Cell::new(None) }
    };
}

#[allow(unsafe_code)]
#[inline]
fn local() -> &'static Local {
    // SAFETY: it has no destructor, so it lasts as long as the thread, and `Local` is not `Sync`.
    LOCAL.with(|local| unsafe { &*std::ptr::from_ref(local) })
}

/// A thread's stay in the library.
pub struct Turn {
    local: &'static Local,
    mailbox: Mailbox,
    pace: Option<&'static Pace>,
    /// The mask to go back to. Signals wait from the first hand-off on, so that handlers never run
    /// in the middle of a call.
    signals: Option<Signals>,
}

/// Gives `EDEADLK` inside the library, and `ENODEV` outside any run.
#[inline]
pub fn enter() -> Result<Turn, Errno> {
    let local = local();
    if local.inside.replace(true) {
        return Err(sys::EDEADLK);
    }
    let mailbox = local.mailbox.get().map_or_else(|| join::open_mailbox(local), Ok);
    let mailbox = mailbox.inspect_err(|_| local.inside.set(false))?;
    Ok(Turn { local, mailbox, pace: pace(), signals: None })
}

/// Makes one request, and stays in the library for no longer than that.
pub fn ask<R: Request>(request: &R) -> Result<R::Reply, Errno> {
    enter()?.call(request)
}

/// Has `call` named in the report, and sets errno to `EOPNOTSUPP`, which it also gives.
pub fn unsupported(call: &str) -> Errno {
    let _ = ask(&Unsupported { call });
    sys::set_errno(sys::EOPNOTSUPP);
    sys::EOPNOTSUPP
}

/// Has the report list a call that the library refuses by itself. Sets errno, which it also gives.
#[cold]
pub fn refuse(call: &str, errno: Errno, why: &str) -> Errno {
    let _ = ask(&Refused { call, errno, why });
    sys::set_errno(errno);
    errno
}

/// Gives `errno`, and keeps its reason for the call that is [`explaining`] its failure.
pub fn because(errno: Errno, why: &'static str) -> Errno {
    local().reason.set(Some((errno, why)));
    errno
}

/// Makes a call, and has the report list it if it fails [`because`] of something.
pub fn explaining(call: &str, make: impl FnOnce() -> Result<(), Errno>) -> Result<(), Errno> {
    local().reason.take();
    let result = make();
    match local().reason.take() {
        Some((errno, why)) if result == Err(errno) => Err(refuse(call, errno, why)),
        _ => result,
    }
}

/// Does what is due after an empty poll of something that is none of the simulator's objects.
#[inline]
pub fn give_way(due: Due, what: What) {
    let ring = match due {
        Due::Nothing => return,
        Due::Yield => Ring::Yield,
        Due::Park => Ring::Idle,
    };
    let _ = sys::ring(ring, what.key());
}

/// Takes one lap of a loop that waits for such a thing.
#[inline]
pub fn spin(what: What) {
    let Some(pace) = pace() else { return sys::yield_processor() };
    if pace.credit.get() == 0 {
        pace.spend(QUICK_CALL);
    }
    give_way(pace.note(what, 1), what);
}

impl Turn {
    /// The thread's time. On the real clock, the coordinator keeps that.
    #[inline]
    fn now(&self) -> u64 {
        self.pace.map_or(0, |pace| pace.now.get())
    }

    /// Whether calls may be [logged](Self::log), and if so brings the mirror up to date. It can
    /// change at any hand-off.
    #[inline]
    pub fn may_log(&mut self) -> bool {
        if self.local.may_log.get() && !self.mailbox.is_current() {
            self.flush();
        }
        self.local.may_log.get()
    }

    /// Hands off, and gives the reply.
    pub fn call<R: Request>(&mut self, request: &R) -> Result<R::Reply, Errno> {
        self.local.reason.set(None);
        self.append(request)?;
        self.hand_off(|reply| Reader(reply).get())?.ok_or(sys::EIO)
    }

    /// Leaves a request that cannot fail for the next hand-off. It takes a quick call's time.
    #[inline]
    pub fn log<R: Request>(&mut self, request: &R) {
        self.append(request).expect("a logged request fits an empty log");
        self.pace.inspect(|pace| pace.spend(QUICK_CALL));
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
        self.signals.get_or_insert_with(sys::hold_signals);
        sys::ring(Ring::HandOff, 0).map_err(|_| sys::ENODEV)?;
        let (result, more_news) = self.mailbox.read_answer(|answer: Answer<'_>| {
            self.local.may_log.set(answer.may_log);
            if !answer.news.is_empty() {
                crate::mirror::apply_news(answer.news);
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

    /// Notes that a post or a poll got something done. It never hands off.
    #[inline]
    pub fn progress(&mut self) {
        self.pace.inspect(|pace| pace.progress());
    }

    /// Notes that the thread looked at something in vain. It parks if the thread keeps doing so,
    /// and lets the fabric catch up if the thread is far ahead.
    #[inline]
    pub fn idle(&mut self, what: What) {
        let _ = match self.pace.map_or(Due::Nothing, |pace| pace.note(what, 1)) {
            Due::Nothing => return,
            Due::Yield => self.call(&Yield {}),
            Due::Park => self.call(&Idle { what }),
        };
    }
}

impl Drop for Turn {
    #[inline]
    fn drop(&mut self) {
        self.local.inside.set(false);
        if let Some(mask) = self.signals {
            let errno = sys::errno();
            sys::set_signal_mask(mask);
            sys::set_errno(errno);
        }
    }
}
