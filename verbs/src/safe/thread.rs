//! Threads that work on both backends.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::lock;
use crate::raw::ThreadHandle;
use crate::{Context, Errno, Error, Result};

impl Context {
    /// Runs `body` on a new thread: an OS thread on hardware, a coroutine on the simulator. Like
    /// any thread, it is stopped when its program's main function returns.
    pub fn spawn<T: Send + 'static>(
        &self,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> Result<JoinHandle<T>> {
        let result = Arc::new(Mutex::new(None));
        let slot = Arc::clone(&result);
        let thread = self.device().spawn(Box::new(move || {
            let value = body();
            *lock(&slot) = Some(value);
        }))?;
        Ok(JoinHandle { context: self.clone(), thread, result })
    }
}

/// A spawned thread. Dropping the handle lets the thread run on.
///
/// ```
/// # use verbsim_verbs::*;
/// # fn example(ctx: &Context) -> Result<()> {
/// assert_eq!(ctx.spawn(|| 6 * 7)?.join()?, 42);
/// # Ok(()) }
/// ```
pub struct JoinHandle<T> {
    context: Context,
    thread: ThreadHandle,
    result: Arc<Mutex<Option<T>>>,
}

impl<T> JoinHandle<T> {
    /// Blocks until the thread has ended, and gives what it returned.
    pub fn join(self) -> Result<T> {
        self.context.device().join(self.thread)?;
        let value = lock(&self.result).take();
        value.ok_or_else(|| Error::new(Errno::ECANCELED, "join: the thread never returned"))
    }
}

impl<T> Drop for JoinHandle<T> {
    fn drop(&mut self) {
        self.context.device().detach(self.thread);
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JoinHandle").field(&self.thread).finish()
    }
}
