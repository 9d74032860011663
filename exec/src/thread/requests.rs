//! The requests that a thread leaves in its mailbox, and their answers.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use verbsim_dropin::protocol::Put;
use verbsim_dropin::protocol::mailbox::{ANSWER, Answer};
use verbsim_verbs::{Errno, Instant, Result};

use super::Thread;
use crate::log;
use crate::os::Mailbox;
use crate::run::Run;
use crate::serve::{self, Call};

/// Room for an answer's own fields.
const ANSWER_HEAD: usize = 64;

#[derive(Default)]
pub(crate) struct Requests {
    /// A thread has one from its first verbs call.
    mailbox: RefCell<Option<Rc<Mailbox>>>,
    buffers: RefCell<Buffers>,
    /// The fabric's time and the count of switches at the last answer.
    answered_at: Cell<(Instant, u64)>,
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
    pub(super) fn replay(&self, thread: &Rc<Thread>) -> Option<Result<()>> {
        let Some(mailbox) = self.mailbox.borrow().clone() else { return Some(Ok(())) };
        let Buffers { log, reply, .. } = &mut *self.buffers.borrow_mut();
        mailbox.take_log(log)?;
        log::replay(&thread.run.machine, log, |code, body| {
            reply.clear();
            serve::dispatch(&Call::new(thread), code, body, reply)
        })
    }

    pub(super) fn answer(&self, thread: &Rc<Thread>, outcome: Result<()>) {
        let Some(mailbox) = &*self.mailbox.borrow() else { return };
        let Buffers { reply, news, answer, .. } = &mut *self.buffers.borrow_mut();
        let (run, process, may_log) = (&thread.run, &thread.process, Call::new(thread).may_log());
        let errno = match outcome {
            Ok(()) if reply.len() > ANSWER.len() / 2 => Errno::ENOMEM.0,
            Ok(()) => 0,
            Err(error) if process.is_forked && error.message().ends_with("another context") => {
                run.name_unsupported("use of an object that was inherited through fork");
                error.errno().0
            }
            Err(error) => error.errno().0,
        };
        let reply = if errno == 0 { &reply[..] } else { &[] };
        news.clear();
        let room = ANSWER.len() - ANSWER_HEAD - reply.len();
        let more_news = may_log && process.verbs.news(&process.guest, news, room);
        answer.clear();
        Answer { may_log, errno, reply, news, more_news }.put(answer);
        mailbox.answer(answer);
        self.answered_at.set((run.machine.fabric_time(), run.switches()));
    }

    /// Has the thread ask for news, if anything but itself has moved since the last answer.
    pub(super) fn outdate_if_stale(&self, run: &Run) {
        if let Some(mailbox) = &*self.mailbox.borrow()
            && self.answered_at.get() != (run.machine.fabric_time(), run.switches())
        {
            mailbox.outdate();
        }
    }
}
