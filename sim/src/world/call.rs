//! The one place where every call takes effect, and the calls whose timing a fault may make awkward.

use std::borrow::Cow;
use std::time::Duration;

use verbsim_verbs::raw::{CqHandle, PostError, QpHandle, SendWr, WaitSource};
use verbsim_verbs::{Errno, Error, Instant, Notify, Result, WorkCompletion};

use super::{World, Worth};
use crate::call::Role;
use crate::check::Actor;
use crate::host::{Blocked, Probe};
use crate::id::Caller;
use crate::outbox::Event;
use crate::{Call, Quirk};

/// A call's result, and what it looked at if it got the program no further.
pub(crate) type Outcome<T> = (Result<T>, Option<Probe>);

fn worth(call: Option<Call>, is_ok: bool, probe: Option<Probe>) -> Worth {
    match (call, probe) {
        (None, _) => Worth::Idle,
        (_, Some(Probe::Cq(_) | Probe::Events(_))) if is_ok => Worth::Idle,
        (Some(Call::PostSend | Call::PostRecv | Call::PostSrqRecv), _) => Worth::Passing,
        (Some(Call::PollCq | Call::GetCqEvent), _) | (_, Some(_)) => Worth::Passing,
        _ => Worth::Lasting,
    }
}

/// An empty fetch, or a call that the end of the run cuts short, is none.
fn is_refusal(error: &Error) -> bool {
    ![Errno::EAGAIN, Errno::ECANCELED].contains(&error.errno())
}

impl World {
    /// Runs `body` as `call`, unless a fault fails it. What has no C call, such as reading the
    /// clock, meets no fault.
    #[inline]
    #[track_caller]
    pub fn perform<T>(
        &mut self,
        caller: Caller,
        call: Option<Call>,
        body: impl FnOnce(&mut World, Caller) -> Outcome<T>,
    ) -> Outcome<T> {
        self.begin_call();
        if let Some(call) = call {
            self.env.trace.met.note_call(call);
        }
        let touched = call.filter(|_| self.env.faults.touch_calls());
        let failure =
            touched.and_then(|call| self.hosts.offer_failure(&mut self.env, caller, call).err());
        let outcome = match failure {
            Some(error) => {
                if touched.is_some_and(|call| call.role() == Role::Releases) {
                    self.env.emit(Event::LeaksExcused(caller.process));
                }
                (Err(error), Some(Probe::Other))
            }
            None => body(self, caller),
        };
        if let (Err(error), Some(call)) = (&outcome.0, call) {
            self.note_refusal(caller, call, error);
        }
        self.note_stack(caller, || worth(call, outcome.0.is_ok(), outcome.1));
        self.settle(call.map_or(Actor::Other, Actor::Call));
        self.env.site = None;
        if let Some(call) = touched {
            let found_nothing = outcome.1.is_some_and(|probe| probe != Probe::Other);
            self.hosts.finish_call(&mut self.env, caller, call, found_nothing);
        }
        outcome
    }

    #[cold]
    pub fn note_refusal(&mut self, caller: Caller, call: Call, error: &Error) {
        self.refusals += 1;
        if is_refusal(error) {
            self.env.trace.met.note_failure(call);
            self.env.emit(Event::Refused(caller, call, error.clone()));
        }
    }

    /// The same for a call, by its C name, that has not come to [`perform`](Self::perform).
    pub fn note_outside_refusal(&mut self, caller: Caller, call: Cow<'static, str>, error: &Error) {
        if is_refusal(error) {
            call.parse().into_iter().for_each(|call| self.env.trace.met.note_failure(call));
            let event = Event::RefusedOutside(caller, call, error.clone());
            self.apply_as_call(caller, Worth::Passing, |world| world.env.emit(event));
        }
    }

    /// As [`apply`](Self::apply), for a step of the running thread that a finding may name.
    pub fn apply_as_call(&mut self, caller: Caller, worth: Worth, body: impl FnOnce(&mut World)) {
        self.begin_call();
        body(self);
        self.note_stack(caller, || worth);
        self.settle(Actor::Other);
        self.env.site = None;
    }

    /// Runs `body` as a step that is no call of a program's, and takes no time.
    pub fn apply<T>(&mut self, body: impl FnOnce(&mut World) -> T) -> T {
        let result = body(self);
        self.settle(Actor::Other);
        result
    }

    /// Charges the running thread, and gives its time after that.
    #[inline(always)]
    pub fn spend(&mut self, cost: Duration) -> Instant {
        self.hosts.spend(&self.env.clock, cost)
    }

    #[inline(always)]
    pub fn thread_time(&mut self) -> Instant {
        self.hosts.thread_time(&self.env.clock)
    }

    #[inline(always)]
    pub fn check_alive(&self, caller: Caller) -> Result<()> {
        self.hosts.check_alive(&self.env.topology, caller)
    }

    pub fn ready_at(&self, caller: Caller, source: WaitSource) -> Result<Instant> {
        self.hosts.ready_at(&self.nic, &self.cm, caller, source)
    }

    #[track_caller]
    pub fn block(&mut self, caller: Caller, why: Blocked, deadline: Instant) {
        if matches!(&why, Blocked::Waiting(any) if !any.is_empty())
            || matches!(why, Blocked::Destroying(_))
        {
            self.begin_call();
            self.note_stack(caller, || Worth::Passing);
        }
        self.apply(|world| world.hosts.block(&mut world.env, caller, why, deadline));
        self.env.site = None;
    }

    #[inline(always)]
    pub fn is_due_to_block(&self) -> bool {
        self.hosts.is_due_to_block(&self.env.clock)
    }

    /// Says whether the running thread had to block for the fabric to reach its time.
    pub fn catch_up(&mut self) -> bool {
        self.hosts.block_until_caught_up(&mut self.env)
    }

    /// A library in another process gives the `checksums` of the requests' memory.
    #[inline(always)]
    pub fn post_send(
        &mut self,
        caller: Caller,
        qp: QpHandle,
        wrs: &[SendWr<'_>],
        checksums: &[Option<u64>],
    ) -> Result<(), PostError> {
        let now = self.thread_time();
        let late = self.hosts.offer_quirk(&mut self.env, caller, Call::PostSend, Quirk::LateRead);
        self.verbs(caller).post_send(
            qp,
            wrs,
            late.map_or(now, |late| now + late.duration()),
            checksums,
        )
    }

    #[inline(always)]
    pub fn poll_cq(
        &mut self,
        caller: Caller,
        cq: CqHandle,
        into: &mut [WorkCompletion],
    ) -> Result<usize> {
        let mut most = into.len();
        if self.env.faults.has_timing()
            && let count @ 2.. = self.nic.cqs().find(caller, cq, "poll_cq")?.len().min(most)
            && let Some(short) =
                self.hosts.offer_quirk(&mut self.env, caller, Call::PollCq, Quirk::ShortPoll)
        {
            most = 1 + short.draw.and(1).up_to(count as u64 - 2) as usize;
        }
        let count = self.verbs(caller).poll_cq(cq, &mut into[..most])?;
        into[..count].iter().for_each(|wc| self.env.trace.met.note_status(wc.status));
        Ok(count)
    }

    /// Takes the processor from a thread that is about to arm a CQ, if a fault says so.
    pub fn delay_arming(&mut self, caller: Caller) -> bool {
        let late = self.hosts.offer_quirk(&mut self.env, caller, Call::ReqNotifyCq, Quirk::LateArm);
        late.inspect(|late| self.hosts.deschedule(&self.env.clock, late.duration())).is_some()
    }

    /// Whether a fault has a deregistration take its key away as the call begins.
    pub fn hastens_deregistration(&mut self, caller: Caller) -> bool {
        self.hosts.offer_quirk(&mut self.env, caller, Call::DeregMr, Quirk::EarlyDereg).is_some()
    }

    pub fn req_notify_cq(&mut self, caller: Caller, cq: CqHandle, notify: Notify) -> Result<()> {
        if self.verbs(caller).req_notify_cq(cq, notify)?
            && self
                .hosts
                .offer_quirk(&mut self.env, caller, Call::ReqNotifyCq, Quirk::EmptyEvent)
                .is_some()
        {
            self.verbs(caller).raise_cq_event(cq);
        }
        Ok(())
    }
}
