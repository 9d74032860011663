//! The handle of a spawned future.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use tokio::sync::oneshot;

use crate::executor::Executor;

/// A spawned future. Awaiting it gives its output, and dropping it lets it run on.
///
/// A task's panic ends its [`block_on`](crate::block_on) at once. On tokio it reaches whoever
/// awaits the task.
pub struct Task<T>(Handle<T>);

enum Handle<T> {
    Own { executor: Weak<Executor>, number: u64, output: oneshot::Receiver<T> },
    Tokio(tokio::task::JoinHandle<T>),
}

impl<T: Send + 'static> Task<T> {
    pub(crate) fn on(
        executor: &Arc<Executor>,
        body: impl Future<Output = T> + Send + 'static,
    ) -> Self {
        let (sender, output) = oneshot::channel();
        let number = executor.spawn(Box::pin(async { _ = sender.send(body.await) }));
        Self(Handle::Own { executor: Arc::downgrade(executor), number, output })
    }

    pub(crate) fn of_tokio(handle: tokio::task::JoinHandle<T>) -> Self {
        Self(Handle::Tokio(handle))
    }
}

impl<T> Task<T> {
    /// Drops the future, at its next `await` if it is running.
    pub fn abort(self) {
        match self.0 {
            Handle::Own { executor, number, .. } => {
                _ = executor.upgrade().map(|it| it.abort(number))
            }
            Handle::Tokio(handle) => handle.abort(),
        }
    }
}

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let output = match &mut self.0 {
            Handle::Own { output, .. } => ready!(Pin::new(output).poll(cx)).ok(),
            Handle::Tokio(handle) => match ready!(Pin::new(handle).poll(cx)) {
                Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                result => result.ok(),
            },
        };
        Poll::Ready(output.expect("the task's runtime has ended before it"))
    }
}

impl<T> std::fmt::Debug for Task<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Task").finish_non_exhaustive()
    }
}
