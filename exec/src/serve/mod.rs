//! Carries out what programs ask. Requests are untrusted: no value in one may cause a panic.

use std::rc::Rc;

use verbsim_dropin::protocol::{Get, Put, Reader, Request};
use verbsim_sim::guest::{Guest, Machine};
use verbsim_verbs::Result;

use crate::process::Process;
use crate::run::Run;
use crate::thread::Thread;

/// Defines a family's `dispatch` over these requests, each of which is [`Serve`].
macro_rules! dispatch {
    ($($request:ident),* $(,)?) => {
        pub(super) fn dispatch(
            call: &$crate::serve::Call<'_>,
            code: u16,
            body: &[u8],
            reply: &mut Vec<u8>,
        ) -> Option<verbsim_verbs::Result<()>> {
            $(if code == <$request as verbsim_dropin::protocol::Request>::CODE {
                return $crate::serve::decode_and_serve::<$request>(call, body, reply);
            })*
            None
        }
    };
}

pub(crate) mod cm;
pub(crate) mod net;
mod system;
pub(crate) mod verbs;

/// A request that the coordinator can carry out. That may give way to other threads, so it must
/// hold no borrow of a cell across a call of the device.
trait Serve: Request {
    fn serve(self, call: &Call<'_>) -> Result<Self::Reply>;
}

/// Who asks.
pub(crate) struct Call<'a> {
    run: &'a Run,
    process: &'a Process,
    thread: &'a Rc<Thread>,
}

impl<'a> Call<'a> {
    #[inline]
    pub fn new(thread: &'a Rc<Thread>) -> Self {
        Self { run: &thread.run, process: &thread.process, thread }
    }

    #[inline]
    fn machine(&self) -> &'a Machine {
        &self.run.machine
    }

    /// The process, through a context of its host's first device that the program does not see.
    #[inline]
    fn guest(&self) -> &'a Guest {
        &self.process.guest
    }

    /// Whether the program may post and poll without handing off.
    #[inline]
    pub fn may_log(&self) -> bool {
        self.run.is_virtual() && !self.machine().faults_touch_calls()
    }
}

/// Serves one entry of a log, unless it is malformed.
#[inline]
pub(crate) fn dispatch(
    call: &Call<'_>,
    code: u16,
    body: &[u8],
    reply: &mut Vec<u8>,
) -> Option<Result<()>> {
    match code >> 8 {
        0 => system::dispatch(call, code, body, reply),
        1 => verbs::dispatch(call, code, body, reply),
        2 => cm::dispatch(call, code, body, reply),
        3 => net::dispatch(call, code, body, reply),
        _ => None,
    }
}

#[inline]
fn decode_and_serve<'a, R: Serve + Get<'a>>(
    call: &Call<'_>,
    body: &'a [u8],
    reply: &mut Vec<u8>,
) -> Option<Result<()>> {
    Some(Reader(body).get::<R>()?.serve(call).map(|value| value.put(reply)))
}
