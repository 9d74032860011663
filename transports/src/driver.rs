//! The loop that every transport runs: feed a state machine from the device, hand out its events.

use std::sync::Arc;
use std::time::Duration;

use verbsim_verbs::{
    AsyncEvent, AsyncEventKind, CmEventKind, CmNotice, Completion, Element, Instant, WaitSet,
    WcStatus,
};

use crate::loan::{Lender, Returned};
use crate::resources::Resources;
use crate::{Error, Result};

/// The rounds of one poll, and the notices of one round, so that a flood cannot keep the caller.
const BUDGET: usize = 64;
/// Looking for notices costs system calls, so a transport that is busy or polled looks this often.
const NOTICE_INTERVAL: Duration = Duration::from_micros(200);

/// Something that happened to a transport.
#[derive(Debug)]
pub(crate) enum Input {
    Completion(Completion),
    Returned(Returned),
    Cm(Box<CmNotice>),
    Async(AsyncEvent),
}

/// A transport's logic. An error from it stops the whole transport.
pub(crate) trait Machine {
    type Event;

    fn handle(&mut self, res: &mut Resources, input: Input) -> Result<()>;

    /// Acts on timers and on what `handle` noted, and gives the time at which it next must. The
    /// application has seen every earlier event.
    fn advance(&mut self, res: &mut Resources) -> Result<Option<Instant>>;

    fn next_event(&mut self) -> Option<Self::Event>;

    /// Whether the event closes one connection over a failed call. If the whole device has failed,
    /// that is the truer reason.
    fn blames_a_call(_: &Self::Event) -> bool {
        false
    }
}

/// The earlier of two timers.
pub(crate) fn earliest(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    a.into_iter().chain(b).min()
}

/// A machine and its resources, until they fail. Its tally, a `T`, outlasts them.
#[derive(Debug)]
pub(crate) struct Driver<M, T = ()> {
    running: Option<Running<M>>,
    failure: Option<Error>,
    lender: Arc<Lender>,
    count: fn(&M) -> T,
    last_tally: T,
}

impl<M: Machine> Driver<M> {
    pub fn new(res: Resources, machine: M) -> Self {
        Self::with_tally(res, machine, |_| ())
    }
}

impl<M: Machine, T: Copy> Driver<M, T> {
    pub fn with_tally(res: Resources, machine: M, count: fn(&M) -> T) -> Self {
        let last_tally = count(&machine);
        let lender = Arc::clone(&res.lender);
        lender.wake();
        let (completions, returned) = (Vec::new(), Vec::new());
        let running = Running { machine, res, completions, returned, notices_due: Instant::ZERO };
        Self { running: Some(running), failure: None, lender, count, last_tally }
    }

    pub fn tally(&self) -> T {
        self.running.as_ref().map_or(self.last_tally, |running| (self.count)(&running.machine))
    }

    pub fn set(&self) -> &WaitSet {
        &self.lender.set
    }

    /// The machine, unless it has failed.
    pub fn machine(&self) -> Option<&M> {
        self.running.as_ref().filter(|_| self.failure.is_none()).map(|running| &running.machine)
    }

    /// Carries out one of the application's calls.
    pub fn call<R>(&mut self, call: impl FnOnce(&mut M, &mut Resources) -> Result<R>) -> Result<R> {
        let (Some(running), None) = (&mut self.running, &self.failure) else {
            return Err(self.failure.clone().unwrap_or(Error::Closed));
        };
        let result = call(&mut running.machine, &mut running.res);
        if !matches!(result, Err(Error::WouldBlock | Error::NotConnected)) {
            self.lender.wake();
        }
        if let Err(Error::Call(_)) = result {
            // The call may have failed because the device did.
            self.failure = running.read_notices().err();
        }
        self.failure.clone().map_or(result, Err)
    }

    pub fn poll(&mut self) -> Result<Option<M::Event>> {
        if let (Some(running), None) = (&mut self.running, &self.failure) {
            match running.poll() {
                Ok(event) => return Ok(event),
                Err(symptom) => self.failure = Some(running.diagnose(symptom)),
            }
        }
        self.lender.wake();
        let mut rest = std::iter::from_fn(|| self.running.as_mut()?.machine.next_event());
        if let Some(event) = rest.find(|event| !M::blames_a_call(event)) {
            return Ok(Some(event));
        }
        self.last_tally = self.tally();
        self.running = None;
        self.lender.collect(&mut Vec::new());
        Err(self.failure.clone().unwrap_or(Error::Closed))
    }
}

#[derive(Debug)]
struct Running<M> {
    machine: M,
    res: Resources,
    completions: Vec<Completion>,
    returned: Vec<Returned>,
    notices_due: Instant,
}

impl<M: Machine> Running<M> {
    fn poll(&mut self) -> Result<Option<M::Event>> {
        let mut deadline = Some(Instant::ZERO);
        for _ in 0..BUDGET {
            if let Some(event) = self.next_event()? {
                return Ok(Some(event));
            }
            self.take_returns()?;
            let timer = self.machine.advance(&mut self.res)?;
            if let Some(event) = self.next_event()? {
                return Ok(Some(event));
            }
            if !self.round()? {
                deadline = timer;
                break;
            }
        }
        if !self.res.is_polled() {
            self.res.lender.sleep(deadline)?;
        }
        Ok(None)
    }

    fn next_event(&mut self) -> Result<Option<M::Event>> {
        let Some(event) = self.machine.next_event() else { return Ok(None) };
        if M::blames_a_call(&event) {
            self.read_notices()?;
        }
        // More may follow, and the queue may not be armed.
        self.res.lender.wake();
        Ok(Some(event))
    }

    fn take_returns(&mut self) -> Result<()> {
        self.res.lender.collect(&mut self.returned);
        for returned in self.returned.drain(..) {
            self.machine.handle(&mut self.res, Input::Returned(returned))?;
        }
        Ok(())
    }

    /// Feeds the machine what the device has, and says whether there was anything.
    fn round(&mut self) -> Result<bool> {
        let mut count = self.res.poll(&mut self.completions)?;
        if count == 0 && self.res.rearm()? {
            count = self.res.poll(&mut self.completions)?;
        }
        // A failure is understood only with the completions and notices that come with it.
        let failed = self.completions.iter().any(|done| done.status() != WcStatus::Success);
        if failed {
            self.drain()?;
        }
        self.feed_completions()?;
        let about_to_sleep = count == 0 && !self.res.is_polled();
        let now = self.res.context().now();
        if failed || about_to_sleep || now >= self.notices_due {
            self.notices_due = now + NOTICE_INTERVAL;
            count += self.read_notices()?;
        }
        Ok(count > 0)
    }

    /// Feeds the machine every completion that the queue holds now.
    fn drain(&mut self) -> Result<()> {
        let most = self.completions.len() + self.res.cq.capacity() as usize;
        while self.completions.len() < most && self.res.poll(&mut self.completions)? > 0 {}
        self.feed_completions()
    }

    fn feed_completions(&mut self) -> Result<()> {
        for completion in self.completions.drain(..) {
            self.machine.handle(&mut self.res, Input::Completion(completion))?;
        }
        Ok(())
    }

    /// Feeds the machine the connection manager's events and the device's, and gives their number.
    fn read_notices(&mut self) -> Result<usize> {
        for count in 0..BUDGET {
            let Some(notice) = self.next_notice()? else { return Ok(count) };
            // Messages that arrived before a disconnection must not be lost to it.
            if matches!(&notice, Input::Cm(cm) if cm.kind == CmEventKind::Disconnected) {
                self.drain()?;
            }
            self.machine.handle(&mut self.res, notice)?;
        }
        Ok(BUDGET)
    }

    /// Gives an error for a notice that no transport survives.
    fn next_notice(&mut self) -> Result<Option<Input>> {
        if let Some(cm) = &self.res.cm
            && let Some(notice) = cm.poll_event()?
        {
            return match notice.kind {
                CmEventKind::DeviceRemoval => Err(Error::DeviceRemoved),
                _ => Ok(Some(Input::Cm(Box::new(notice)))),
            };
        }
        let Some(event) = self.res.context().poll_async_event()? else { return Ok(None) };
        if event.kind == AsyncEventKind::DeviceFatal
            || event.element == Element::Cq(self.res.cq.handle())
        {
            return Err(Error::Async(event.kind));
        }
        Ok(Some(Input::Async(event)))
    }

    /// Flushes and failed calls often come just before the notice of what caused them.
    fn diagnose(&mut self, symptom: Error) -> Error {
        if !matches!(symptom, Error::Call(_) | Error::Completion(WcStatus::Flushed)) {
            return symptom;
        }
        match self.read_notices() {
            Err(cause @ (Error::DeviceRemoved | Error::Async(_))) => cause,
            _ => symptom,
        }
    }
}
