//! Waiting for several sources of events at once.

use std::ffi::c_int;
use std::sync::Arc;

use smallvec::SmallVec;

use super::owned::{Owned, object};
use crate::raw::{WaitSetHandle, WaitSource};
use crate::{Context, Instant, Result};

/// A source of events. It is ready for as long as it holds one.
pub trait Waitable {
    /// The context that it belongs to.
    fn context(&self) -> &Context;

    /// Its name in the raw layer.
    fn wait_source(&self) -> WaitSource;

    /// A file descriptor that is readable while it is ready, for epoll or tokio. The source keeps
    /// ownership. The simulator has none.
    fn fd(&self) -> Option<c_int> {
        self.context().device().fd(self.wait_source())
    }
}

/// A context is ready when it holds an asynchronous event.
impl Waitable for Context {
    fn context(&self) -> &Context {
        self
    }

    fn wait_source(&self) -> WaitSource {
        WaitSource::AsyncEvents(self.device().async_queue())
    }
}

fn raw_sources(sources: &[&dyn Waitable]) -> SmallVec<[WaitSource; 8]> {
    sources.iter().map(|source| source.wait_source()).collect()
}

impl Context {
    /// Blocks until one of `sources` is ready, and gives its index; or `None` at the deadline.
    #[track_caller]
    pub fn wait(
        &self,
        sources: &[&dyn Waitable],
        deadline: Option<Instant>,
    ) -> Result<Option<usize>> {
        self.device().wait(&raw_sources(sources), deadline)
    }

    /// Bundles sources and an alarm into one thing to wait on. A member that is dropped leaves it.
    pub fn create_wait_set(&self, members: &[&dyn Waitable]) -> Result<WaitSet> {
        let handle = self.device().create_wait_set(&raw_sources(members))?;
        Ok(WaitSet(Arc::new(Owned::new(Set { context: self.clone(), handle }))))
    }

    /// Blocks until `fetch` finds an event in `source`.
    #[track_caller]
    pub(super) fn next_event<T>(
        &self,
        source: &dyn Waitable,
        fetch: impl Fn() -> Result<Option<T>>,
    ) -> Result<T> {
        loop {
            self.wait(&[source], None)?;
            if let Some(event) = fetch()? {
                return Ok(event);
            }
        }
    }
}

/// Several sources and an alarm, as one [`Waitable`]. Clones share the set.
///
/// ```
/// # use verbsim_verbs::*;
/// # fn example(ctx: &Context, channel: &CmChannel) -> Result<()> {
/// let set = ctx.create_wait_set(&[channel, ctx])?;
/// set.set_alarm(Some(ctx.now() + std::time::Duration::from_secs(1)))?;
/// ctx.wait(&[&set], None)?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct WaitSet(Arc<Owned<Set>>);

#[derive(Debug)]
struct Set {
    context: Context,
    handle: WaitSetHandle,
}

object!(Set, context, destroy_wait_set);

impl WaitSet {
    /// Makes the set ready from `alarm` on, in place of any earlier alarm. Another thread can wake
    /// a waiter by setting [`Instant::ZERO`].
    pub fn set_alarm(&self, alarm: Option<Instant>) -> Result<()> {
        self.0.context.device().set_alarm(self.0.handle, alarm)
    }
}

impl Waitable for WaitSet {
    fn context(&self) -> &Context {
        &self.0.context
    }

    fn wait_source(&self) -> WaitSource {
        WaitSource::WaitSet(self.0.handle)
    }
}
