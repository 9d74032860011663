//! The requests that a thread leaves in its mailbox, and their answers.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use verbsim_dropin::protocol::Put;
use verbsim_dropin::protocol::mailbox::{ANSWER, Answer};
use verbsim_sim::guest::Machine;
use verbsim_verbs::{Errno, Instant, Result};

use super::log;
use crate::os::Mailbox;

/// Room for an answer's own fields.
const ANSWER_HEAD: usize = 64;

/// The fabric's time and the count of switches. While they stay, a thread has had all its news.
type Version = (Instant, u64);

#[derive(Default)]
pub(crate) struct Requests {
    /// A thread has one from its first verbs call.
    mailbox: RefCell<Option<Rc<Mailbox>>>,
    buffers: RefCell<Buffers>,
    answered_at: Cell<Version>,
    is_behind: Cell<bool>,
}

#[derive(Default)]
struct Buffers {
    log: Vec<u8>,
    reply: Vec<u8>,
    news: Vec<u8>,
    answer: Vec<u8>,
}

impl Requests {
    pub fn set_mailbox(&self, mailbox: Option<Mailbox>) {
        self.mailbox.replace(mailbox.map(Rc::new));
    }

    /// The child of a `vfork` runs with its parent's thread-local state, and so with its mailbox.
    pub fn share_mailbox_of(&self, other: &Self) {
        self.mailbox.replace(other.mailbox.borrow().clone());
        self.answered_at.set((Instant::MAX, 0));
    }

    /// Serves what is new in the log, and gives the outcome of its last request; or `None` if the
    /// mailbox has been overwritten.
    #[inline]
    pub fn replay(
        &self,
        machine: &Machine,
        is_hand_off: bool,
        mut serve: impl FnMut(u16, &[u8], &mut Vec<u8>) -> Option<Result<()>>,
    ) -> Option<Result<()>> {
        let Some(mailbox) = self.mailbox.borrow().clone() else { return Some(Ok(())) };
        let Buffers { log, reply, .. } = &mut *self.buffers.borrow_mut();
        mailbox.take_log(log)?;
        let end = log.as_ptr_range().end;
        let outcome = log::replay(machine, log, |code, body| {
            self.is_behind.set(!is_hand_off || body.as_ptr_range().end != end);
            reply.clear();
            serve(code, body, reply)
        });
        self.is_behind.set(false);
        outcome
    }

    /// Whether the request that is being served is one that the thread has gone on from.
    pub fn is_behind(&self) -> bool {
        self.is_behind.get()
    }

    /// A thread that may log its calls is given `add_news`, which says whether some found no room.
    #[inline]
    pub fn answer(
        &self,
        outcome: Result<()>,
        add_news: Option<impl FnOnce(&mut Vec<u8>, usize) -> bool>,
        version: Version,
    ) {
        let Some(mailbox) = &*self.mailbox.borrow() else { return };
        let Buffers { reply, news, answer, .. } = &mut *self.buffers.borrow_mut();

        let errno = match outcome {
            Ok(()) if reply.len() > ANSWER.len() / 2 => Errno::ENOMEM.0,
            Ok(()) => 0,

            Err(error) => error.errno().0,
        };
        let reply = if errno == 0 { &reply[..] } else { &[] };
        news.clear();
        let room = ANSWER.len() - ANSWER_HEAD - reply.len();
        let (may_log, more_news) =
            (add_news.is_some(), add_news.is_some_and(|add| add(news, room)));
        answer.clear();
        Answer { may_log, errno, reply, news, more_news }.put(answer);
        mailbox.answer(answer);
        self.answered_at.set(version);
    }

    /// Has the thread ask for news, unless its last answer was of this version.
    #[inline]
    pub fn outdate_unless(&self, version: Version) {
        if let Some(mailbox) = &*self.mailbox.borrow()
            && self.answered_at.get() != version
        {
            mailbox.outdate();
        }
    }
}
