//! Completion queues and their channels.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use super::ledger::{Ledger, Retired};
use super::lock;
use super::memory::SgeRoom;
use super::owned::{Owned, object};
use crate::raw::{ChannelHandle, CqHandle, WaitSource};
use crate::{Completion, Context, Instant, Notify, Result, Waitable, WorkCompletion};

/// Entries that one poll asks the device for.
const BATCH: usize = 32;

/// Where finished requests, and their buffers, come back. Clones share it.
///
/// ```
/// # use verbsim_verbs::*;
/// # fn example(ctx: &Context) -> Result<()> {
/// let (cq, mut batch) = (ctx.create_cq(128)?, Vec::new());
/// while cq.poll(&mut batch)? > 0 {
///     for completion in batch.drain(..) {
///         println!("{:?}", completion.ok()?.bytes());
///     }
/// }
/// # Ok(()) }
/// ```
#[doc(alias = "ibv_cq")]
#[derive(Debug, Clone)]
pub struct CompletionQueue(Arc<Owned<Cq>>);

#[derive(Debug)]
struct Cq {
    context: Context,
    handle: CqHandle,
    capacity: AtomicU32,
    _channel: Option<CompletionChannel>,
    state: Mutex<CqState>,
}

#[derive(Debug)]
pub(super) struct CqState {
    pub ledger: Ledger,
    pub sges: SgeRoom,
    entries: [WorkCompletion; BATCH],
    /// The entries that the device has given and that still vouch for a request.
    unread: Range<usize>,
}

impl CqState {
    #[inline(always)]
    fn drain(&mut self, into: &mut Vec<Completion>) {
        while !self.unread.is_empty() {
            match self.ledger.retire_run(&self.entries[self.unread.clone()], into) {
                0 => _ = self.next(|completion| into.push(completion)),
                retired => self.unread.start += retired,
            }
        }
    }

    /// Gives `take` the next completion, and says whether there was one.
    #[inline(always)]
    fn next(&mut self, mut take: impl FnMut(Completion)) -> bool {
        while let Some(wc) = self.entries[..self.unread.end].get(self.unread.start) {
            let retired = self.ledger.retire(wc, &mut take);
            self.unread.start += usize::from(retired != Retired::Earlier);
            if retired != Retired::Nothing {
                return true;
            }
        }
        false
    }
}

object!(Cq, context, destroy_cq);

impl Context {
    /// Creates a completion queue, for polling, that holds at least `entries`.
    #[doc(alias = "ibv_create_cq")]
    #[track_caller]
    pub fn create_cq(&self, entries: u32) -> Result<CompletionQueue> {
        Ok(CompletionQueue::new(self, self.device().create_cq(entries, None)?, None))
    }

    /// As [`create_cq`](Self::create_cq), for a queue whose completions have a
    /// [timestamp](Completion::timestamp). A device with no clock gives `EOPNOTSUPP`.
    #[doc(alias = "ibv_create_cq_ex")]
    #[track_caller]
    pub fn create_timestamped_cq(&self, entries: u32) -> Result<CompletionQueue> {
        Ok(CompletionQueue::new(self, self.device().create_timestamped_cq(entries, None)?, None))
    }

    /// Creates a completion channel.
    #[doc(alias = "ibv_create_comp_channel")]
    #[track_caller]
    pub fn create_completion_channel(&self) -> Result<CompletionChannel> {
        let handle = self.device().create_channel()?;
        Ok(CompletionChannel(Arc::new(Owned::new(Channel { context: self.clone(), handle }))))
    }
}

impl CompletionQueue {
    fn new(
        context: &Context,
        (handle, capacity): (CqHandle, u32),
        channel: Option<&CompletionChannel>,
    ) -> Self {
        let entries = [WorkCompletion::default(); BATCH];
        Self(Arc::new(Owned::new(Cq {
            context: context.clone(),
            handle,
            capacity: capacity.into(),
            _channel: channel.cloned(),
            state: Mutex::new(CqState {
                ledger: Ledger::default(),
                sges: SgeRoom::default(),
                entries,
                unread: 0..0,
            }),
        })))
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The name by which events refer to it.
    pub fn handle(&self) -> CqHandle {
        self.0.handle
    }

    /// How many entries it holds. One more is an overrun, which fails it and its queue pairs.
    pub fn capacity(&self) -> u32 {
        self.0.capacity.load(Ordering::Relaxed)
    }

    /// Makes it hold at least `entries`, keeping those that it has.
    #[doc(alias = "ibv_resize_cq")]
    pub fn resize(&self, entries: u32) -> Result<()> {
        let capacity = self.0.context.device().resize_cq(self.0.handle, entries)?;
        self.0.capacity.store(capacity, Ordering::Relaxed);
        Ok(())
    }

    /// Appends a batch of completions to `into`, and gives their number. Only 0 means that the
    /// queue was empty.
    #[doc(alias = "ibv_poll_cq")]
    pub fn poll(&self, into: &mut Vec<Completion>) -> Result<usize> {
        let before = into.len();
        {
            let mut state = self.state();
            loop {
                state.drain(into);
                if into.len() > before || !self.fetch(&mut state, BATCH)? {
                    break;
                }
            }
        }
        self.yield_after_poll(into.len() > before)?;
        Ok(into.len() - before)
    }

    /// Takes one completion, if there is one.
    pub fn poll_one(&self) -> Result<Option<Completion>> {
        let mut completion = None;
        {
            let mut state = self.state();
            while !state.next(|next| completion = Some(next)) && self.fetch(&mut state, 1)? {}
        }
        self.yield_after_poll(completion.is_some())?;
        Ok(completion)
    }

    /// Polls until there is a completion.
    pub fn wait(&self) -> Result<Completion> {
        loop {
            if let Some(completion) = self.poll_one()? {
                return Ok(completion);
            }
            std::hint::spin_loop();
        }
    }

    /// Polls until there is a completion, or gives `None` at the deadline.
    pub fn wait_until(&self, deadline: Instant) -> Result<Option<Completion>> {
        loop {
            let late = self.0.context.now() >= deadline;
            let completion = self.poll_one()?;
            if completion.is_some() || late {
                return Ok(completion);
            }
            std::hint::spin_loop();
        }
    }

    /// Asks for one event on its channel when the next *new* completion arrives. Entries that are
    /// already there raise none, so poll again after arming.
    #[doc(alias = "ibv_req_notify_cq")]
    pub fn arm(&self, notify: Notify) -> Result<()> {
        self.0.context.device().req_notify_cq(self.0.handle, notify)
    }

    /// If the run is over, that must not cost the caller a completion. An empty poll will say so.
    #[inline]
    fn yield_after_poll(&self, found: bool) -> Result<()> {
        self.0.context.device().yield_now().or_else(|error| if found { Ok(()) } else { Err(error) })
    }

    /// Asks the device for up to `most` entries, and says whether it had any.
    #[inline]
    fn fetch(&self, state: &mut CqState, most: usize) -> Result<bool> {
        let count = self.0.context.device().poll_cq(self.0.handle, &mut state.entries[..most])?;
        state.unread = 0..count;
        Ok(count > 0)
    }

    #[inline]
    pub(super) fn state(&self) -> MutexGuard<'_, CqState> {
        lock(&self.0.state)
    }
}

/// Lets a thread sleep until an [armed](CompletionQueue::arm) queue has a new completion. Clones
/// share it.
///
/// ```
/// # use verbsim_verbs::*;
/// # fn example(ctx: &Context) -> Result<()> {
/// let channel = ctx.create_completion_channel()?;
/// let cq = channel.create_cq(128)?;
/// let completion = loop {
///     cq.arm(Notify::Any)?;
///     match cq.poll_one()? {
///         Some(completion) => break completion,
///         None => channel.wait_event()?,
///     };
/// };
/// # Ok(()) }
/// ```
#[doc(alias = "ibv_comp_channel")]
#[derive(Debug, Clone)]
pub struct CompletionChannel(Arc<Owned<Channel>>);

#[derive(Debug)]
struct Channel {
    context: Context,
    handle: ChannelHandle,
}

object!(Channel, context, destroy_channel);

impl CompletionChannel {
    /// Creates a completion queue that holds at least `entries` and raises its events here.
    #[doc(alias = "ibv_create_cq")]
    #[track_caller]
    pub fn create_cq(&self, entries: u32) -> Result<CompletionQueue> {
        let made = self.0.context.device().create_cq(entries, Some(self.0.handle))?;
        Ok(CompletionQueue::new(&self.0.context, made, Some(self)))
    }

    /// The same, with [timestamps](Context::create_timestamped_cq).
    #[track_caller]
    pub fn create_timestamped_cq(&self, entries: u32) -> Result<CompletionQueue> {
        let made = self.0.context.device().create_timestamped_cq(entries, Some(self.0.handle))?;
        Ok(CompletionQueue::new(&self.0.context, made, Some(self)))
    }

    /// Fetches and acknowledges an event, if there is one, and gives the
    /// [handle](CompletionQueue::handle) of its queue. That queue is no longer armed, and may be
    /// empty.
    #[doc(alias = "ibv_get_cq_event")]
    pub fn poll_event(&self) -> Result<Option<CqHandle>> {
        let device = self.0.context.device();
        let cq = device.get_cq_event(self.0.handle)?;
        if let Some(cq) = cq {
            device.ack_cq_events(cq, 1)?;
        }
        Ok(cq)
    }

    /// As [`poll_event`](Self::poll_event), but blocks until there is an event.
    #[track_caller]
    pub fn wait_event(&self) -> Result<CqHandle> {
        self.0.context.next_event(self, || self.poll_event())
    }
}

impl Waitable for CompletionChannel {
    fn context(&self) -> &Context {
        &self.0.context
    }

    fn wait_source(&self) -> WaitSource {
        WaitSource::Channel(self.0.handle)
    }
}
