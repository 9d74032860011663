//! The requests of libibverbs, as calls on the simulator.

pub(crate) mod convert;
mod device;
mod mirror;
mod objects;
mod post;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;
use std::time::Duration;

use verbsim_dropin::protocol::pace::QUICK_CALL;

use verbsim_dropin::protocol::verbs::{CLOSED, Id};
use verbsim_sim::guest::verbs::WorkQueue;
use verbsim_sim::guest::{CLOSED_CONTEXT, Guest, Inheritable, Machine};
use verbsim_verbs::raw::Device;
use verbsim_verbs::{Errno, Error, Result};

pub(crate) use self::convert::port_attr_to_c;
use self::mirror::Mirror;
use crate::report::Report;

/// What the coordinator keeps of one process's verbs.
#[derive(Default)]
pub(crate) struct State {
    /// Closed ones stay, so that a number names one context for good.
    contexts: RefCell<Vec<Option<Rc<Guest>>>>,
    is_forked: bool,
    mirror: RefCell<Mirror>,
    scratch: RefCell<post::Scratch>,
    /// The queue that receives last went to, and how many went anywhere since a poller last parked.
    replenished: Cell<Option<(WorkQueue, u32)>>,
}

/// A process, with its state.
#[derive(Clone, Copy)]
pub(crate) struct Verbs<'a> {
    process: &'a Guest,
    state: &'a State,
}

/// The report gets the call and the cause, without the particulars between them.
#[cold]
fn name_if_unsupported(report: &Report, error: &Error) {
    if let (Errno::EOPNOTSUPP, Some((start, cause))) =
        (error.errno(), error.message().split_once(": "))
    {
        let name = start.split(' ').next().unwrap_or_default();
        report.name_unsupported(&format!("ibv_{name} ({cause})"));
    }
}

fn invalid(cause: impl Into<String>) -> Error {
    Error::new(Errno::EINVAL, cause)
}

impl State {
    /// The state of a child that the process has forked. Its contexts stay open, unless their
    /// device is gone.
    pub fn fork(&self, child: &Guest) -> Self {
        let reopen =
            |context: &Option<Rc<Guest>>| child.inherit(context.as_ref()?).ok().map(Rc::new);
        let contexts = RefCell::new(self.contexts.borrow().iter().map(reopen).collect());
        Self { contexts, is_forked: true, ..Self::default() }
    }

    /// How long a poller that is about to park should stay parked, whatever arrives.
    ///
    /// A hand-off costs as much as ten messages, so one that serves a stream lets some gather, as
    /// interrupt moderation does: no more than a sender can post for a quarter of its receives.
    pub fn moderation(&self, process: &Guest) -> Duration {
        const STREAM: u32 = 8;
        const LONGEST: u64 = 4_000;
        let stream = self.replenished.take().filter(|(_, count)| *count >= STREAM);
        let posted = stream.and_then(|(queue, _)| process.room(queue)).map_or(0, |room| room.used);
        Duration::from_nanos((u64::from(posted / 4) * QUICK_CALL).min(LONGEST))
    }

    /// Appends at most `room` bytes of news for the library, and says whether more may be left.
    #[inline]
    pub fn news(&self, process: &Guest, news: &mut Vec<u8>, room: usize) -> bool {
        let limit = (news.len() + room).saturating_sub(mirror::OVERSHOOT);
        self.mirror.borrow_mut().news(process, news, limit)
    }

    /// Serves a request, unless it is malformed. `may_log` is whether the library may log its calls.
    #[inline]
    pub fn serve_in_run(
        &self,
        (machine, report, may_log): (&Machine, &Report, bool),
        process: &Guest,
        code: u16,
        body: &[u8],
        reply: &mut Vec<u8>,
    ) -> Option<Result<()>> {
        let verbs = Verbs { process, state: self };
        let due = (!may_log).then(|| machine.now() + Duration::from_nanos(QUICK_CALL));
        let Some(posted_or_polled) = post::serve(verbs, code, body, reply) else {
            let served = verbs.serve_slow(code, body, reply)?;
            return Some(served.inspect_err(|error| name_if_unsupported(report, error)));
        };
        // A fault may have descheduled the thread, which must then sit that out. To give way after any
        // other post or poll would make the run differ from one whose calls are logged.
        if due.is_some_and(|due| machine.now() > due) {
            machine.catch_up();
        }
        Some(posted_or_polled)
    }

    /// The same for a process that is part of no run.
    pub fn serve(
        &self,
        process: &Guest,
        code: u16,
        body: &[u8],
        reply: &mut Vec<u8>,
    ) -> Option<Result<()>> {
        let verbs = Verbs { process, state: self };
        post::serve(verbs, code, body, reply).or_else(|| verbs.serve_slow(code, body, reply))
    }
}

impl<'a> Verbs<'a> {
    /// Serves a request that is no post or poll, unless it is malformed.
    fn serve_slow(self, code: u16, body: &[u8], reply: &mut Vec<u8>) -> Option<Result<()>> {
        objects::serve(self, code, body, reply).or_else(|| device::serve(self, code, body, reply))
    }

    #[inline]
    fn mirror(self) -> RefMut<'a, Mirror> {
        self.state.mirror.borrow_mut()
    }

    #[inline]
    fn context(self, number: u64) -> Result<Rc<Guest>> {
        let context = self.state.contexts.borrow().get(number as usize).cloned().flatten();
        context.ok_or_else(|| match number & CLOSED {
            0 => invalid("the context is not open"),
            _ => Error::destroyed_object("libibverbs", CLOSED_CONTEXT, number),
        })
    }

    /// The context through which control calls reach an object, which may be inherited.
    fn context_of(self, number: u64, object: impl Into<Inheritable>) -> Result<Rc<Guest>> {
        let own = self.context(number)?;
        let maker = self.state.is_forked.then(|| own.as_maker_of(object.into())).flatten();
        Ok(maker.map_or(own, Rc::new))
    }

    /// Makes a control call on the object that `id` names.
    fn on<H: Copy + Into<Inheritable>, T>(
        self,
        id: Id,
        name: fn(u64) -> H,
        call: impl FnOnce(&dyn Device, H) -> Result<T>,
    ) -> Result<T> {
        call(self.context_of(id.context, name(id.handle))?.device(), name(id.handle))
    }

    /// Makes a call that the kernel has no part in, or that makes an object of the process's own.
    #[inline]
    fn on_own<H, T>(
        self,
        id: Id,
        name: fn(u64) -> H,
        call: impl FnOnce(&dyn Device, H) -> Result<T>,
    ) -> Result<T> {
        call(self.context(id.context)?.device(), name(id.handle))
    }

    /// Puts a question to a device that the program need not have open.
    fn query<T>(self, name: &str, query: impl FnOnce(&dyn Device) -> Result<T>) -> Result<T> {
        let is_it = |context: &Guest| context.device().info().name == name;
        if is_it(self.process) {
            return query(self.process.device());
        }
        let open = self.state.contexts.borrow().iter().flatten().find(|it| is_it(it)).cloned();
        query(open.map_or_else(|| self.context(self.open(name)?.context), Ok)?.device())
    }

    /// Opens a context, and names its queue of asynchronous events.
    fn open(self, device: &str) -> Result<Id> {
        let opened = self.process.open_device(device)?;
        let mut contexts = self.state.contexts.borrow_mut();
        let id = Id { context: contexts.len() as u64, handle: opened.device().async_queue().0 };
        contexts.push(Some(Rc::new(opened)));
        Ok(id)
    }
}
