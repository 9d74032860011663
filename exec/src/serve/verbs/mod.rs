//! The requests of libibverbs, as calls on the simulator.

/// Declares `serve`, which answers these requests and gives `None` for any other.
macro_rules! handlers {
    (|$verbs:ident| $($name:ident $fields:tt => $reply:expr,)*) => {
        #[inline]
        pub(super) fn serve(
            $verbs: Verbs<'_>,
            code: u16,
            body: &[u8],
            reply: &mut Vec<u8>,
        ) -> Option<Result<()>> {
            use verbsim_dropin::protocol::{Put, Reader, Request};
            match code {
                $($name::CODE => {
                    let answer = |$name $fields| -> Result<<$name as Request>::Reply> { $reply };
                    Some(answer(Reader(body).get()?).map(|value| value.put(reply)))
                })*
                _ => None,
            }
        }
    };
}

pub(crate) mod convert;
mod device;
mod mirror;
mod objects;
mod post;
mod sysfs;
#[cfg(test)]
mod tests;

use std::cell::{RefCell, RefMut};
use std::rc::Rc;
use std::time::Duration;

use verbsim_dropin::protocol::mailbox::QUICK_CALL;
use verbsim_dropin::protocol::verbs::Id;
use verbsim_sim::guest::Guest;
use verbsim_verbs::raw::Device;
use verbsim_verbs::{Errno, Error, Result};

use self::mirror::Mirror;
use super::Call;

/// What the coordinator keeps of one process's verbs.
#[derive(Default)]
pub(crate) struct State {
    /// Closed ones stay, so that a number names one context for good.
    contexts: RefCell<Vec<Option<Rc<Guest>>>>,
    mirror: RefCell<Mirror>,
    scratch: RefCell<post::Scratch>,
}

/// A process, with its state.
#[derive(Clone, Copy)]
struct Verbs<'a> {
    process: &'a Guest,
    state: &'a State,
}

#[inline]
pub(super) fn dispatch(
    call: &Call<'_>,
    code: u16,
    body: &[u8],
    reply: &mut Vec<u8>,
) -> Option<Result<()>> {
    let verbs = Verbs { process: call.guest(), state: &call.process.verbs };
    if call.may_log() {
        return verbs.serve(code, body, reply);
    }
    // A fault may have descheduled the thread, which must then sit that out. To give way in any
    // other case would make the run differ from one whose calls are logged.
    let due = call.machine().now() + Duration::from_nanos(QUICK_CALL);
    let Some(served) = post::serve(verbs, code, body, reply) else {
        return verbs.serve(code, body, reply);
    };
    if call.machine().now() > due {
        call.machine().catch_up();
    }
    Some(served)
}

fn invalid(cause: impl Into<String>) -> Error {
    Error::new(Errno::EINVAL, cause)
}

impl State {
    /// The state of a child that the process has forked. Its contexts stay open, unless their
    /// device is gone.
    pub fn fork(&self, child: &Guest) -> Self {
        let reopen = |context: &Option<Rc<Guest>>| {
            child.open(&context.as_ref()?.device().info().name).ok().map(Rc::new)
        };
        let contexts = RefCell::new(self.contexts.borrow().iter().map(reopen).collect());
        Self { contexts, ..Self::default() }
    }

    /// Appends at most `room` bytes of news for the library, and says whether more may be left.
    #[inline]
    pub fn news(&self, call: &Call<'_>, news: &mut Vec<u8>, room: usize) -> bool {
        let limit = (news.len() + room).saturating_sub(mirror::OVERSHOOT);
        call.may_log() && self.mirror.borrow_mut().news(call.guest(), news, limit)
    }
}

impl<'a> Verbs<'a> {
    /// Serves a request, unless it is malformed.
    #[inline]
    fn serve(self, code: u16, body: &[u8], reply: &mut Vec<u8>) -> Option<Result<()>> {
        post::serve(self, code, body, reply)
            .or_else(|| objects::serve(self, code, body, reply))
            .or_else(|| device::serve(self, code, body, reply))
    }

    #[inline]
    fn mirror(self) -> RefMut<'a, Mirror> {
        self.state.mirror.borrow_mut()
    }

    #[inline]
    fn context(self, number: u64) -> Result<Rc<Guest>> {
        let context = self.state.contexts.borrow().get(number as usize).cloned().flatten();
        context.ok_or_else(|| invalid("the context is not open"))
    }

    /// Makes a call on the object that `id` names.
    #[inline]
    fn on<H, T>(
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
        let (opened, mut contexts) = (self.process.open(device)?, self.state.contexts.borrow_mut());
        let id = Id { context: contexts.len() as u64, handle: opened.device().async_queue().0 };
        contexts.push(Some(Rc::new(opened)));
        Ok(id)
    }
}
