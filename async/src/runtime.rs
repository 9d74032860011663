//! What async code takes its tasks, time and waits from.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use verbsim_transports::Transport;
use verbsim_verbs::{CmChannel, CmNotice, Context, Errno, Error, Instant, Result, Waitable};

use crate::executor::Executor;
use crate::task::Task;

/// Runs `main` on the calling thread, on either backend. When it ends, so do the tasks that it spawned.
///
/// On the simulator the order of tasks follows from the seed. It fails if waiting does, as when
/// the test's own thread meets a deadlock.
///
/// ```
/// # use verbsim_async as aio;
/// # use verbsim_sim::Sim;
/// use std::time::Duration;
///
/// async fn program(rt: aio::Runtime) -> Result<(), Box<dyn std::error::Error>> {
///     let sleeper = rt.clone();
///     let task = rt.spawn(async move { sleeper.sleep(Duration::from_secs(60)).await });
///     assert!(rt.timeout(Duration::from_secs(1), task).await.is_err());
///     Ok(())
/// }
///
/// let mut sim = Sim::builder().build()?;
/// sim.host("a", |ctx| aio::block_on(&ctx, program)).run()?;
/// # Ok::<(), verbsim_sim::SimError>(())
/// ```
#[track_caller]
pub fn block_on<T, E: From<Error>>(
    context: &Context,
    main: impl AsyncFnOnce(Runtime) -> Result<T, E>,
) -> Result<T, E> {
    let executor = Executor::new(context)?;
    let runtime = Runtime { context: context.clone(), engine: Engine::Own(Arc::clone(&executor)) };
    executor.run(main(runtime))?
}

/// Tasks, timers and waits for async code. It dereferences to its [`Context`], and clones share it.
///
/// Take these from here and not from tokio, whose own need its runtime. `tokio::sync` and
/// `select!` work anywhere, but only a `biased` select replays.
///
/// ```
/// # use verbsim_async as aio;
/// # use verbsim_verbs::{CmChannel, CmNotice, Result};
/// use std::time::Duration;
///
/// async fn next_request(rt: &aio::Runtime, channel: &CmChannel) -> Result<CmNotice> {
///     rt.timeout(Duration::from_secs(5), rt.cm_event(channel)).await?
/// }
/// ```
#[derive(Clone)]
pub struct Runtime {
    context: Context,
    engine: Engine,
}

#[derive(Clone)]
enum Engine {
    Own(Arc<Executor>),
    #[cfg(unix)]
    Tokio(tokio::runtime::Handle),
}

impl Runtime {
    /// The tokio runtime that the caller is in, with a real device. That runtime needs its I/O and
    /// time drivers, which `#[tokio::main]` enables.
    #[cfg(unix)]
    pub fn tokio(context: &Context) -> Result<Self> {
        let refuse = |why| Error::new(Errno::EINVAL, format!("Runtime::tokio: {why}"));
        context.fd().ok_or_else(|| refuse("a simulated device needs block_on"))?;
        let handle = tokio::runtime::Handle::try_current();
        let handle = handle.map_err(|_| refuse("the caller is in no tokio runtime"))?;
        Ok(Self { context: context.clone(), engine: Engine::Tokio(handle) })
    }

    /// Starts a task.
    pub fn spawn<T: Send + 'static>(
        &self,
        body: impl Future<Output = T> + Send + 'static,
    ) -> Task<T> {
        match &self.engine {
            Engine::Own(executor) => Task::on(executor, body),
            #[cfg(unix)]
            Engine::Tokio(tokio) => Task::of_tokio(tokio.spawn(body)),
        }
    }

    /// Waits this long. Tokio's timers have a resolution of 1 ms.
    pub async fn sleep(&self, duration: Duration) {
        self.sleep_until(self.now() + duration).await;
    }

    /// Waits until the context's clock reads `deadline`.
    pub async fn sleep_until(&self, deadline: Instant) {
        match &self.engine {
            Engine::Own(executor) => executor.sleep_until(deadline).await,
            #[cfg(unix)]
            Engine::Tokio(tokio) => {
                let sleep = {
                    let _inside = tokio.enter();
                    tokio::time::sleep(deadline - self.now())
                };
                sleep.await;
            }
        }
    }

    /// Gives the output of `body`, or drops it and gives `ETIMEDOUT` after this long.
    pub async fn timeout<F: Future>(&self, limit: Duration, body: F) -> Result<F::Output> {
        let (mut timer, mut body) = (pin!(self.sleep_until(self.now() + limit)), pin!(body));
        let late = || Err(Error::new(Errno::ETIMEDOUT, format!("it did not end within {limit:?}")));
        poll_fn(|cx| match body.as_mut().poll(cx) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => timer.as_mut().poll(cx).map(|()| late()),
        })
        .await
    }

    /// Lets the other tasks run.
    pub async fn yield_now(&self) {
        let mut has_yielded = false;
        poll_fn(|cx| {
            if std::mem::replace(&mut has_yielded, true) {
                return Poll::Ready(());
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
    }

    /// Waits until `source` is ready. Another task may then be first to its event, so fetch in a loop.
    pub fn ready<'a>(
        &'a self,
        source: &'a dyn Waitable,
    ) -> impl Future<Output = Result<()>> + Send + use<'a> {
        self.watch(source)
    }

    /// As `ready`, for a source that the caller keeps alive meanwhile, and cannot keep borrowed.
    pub(crate) fn watch<'a>(
        &'a self,
        source: &dyn Waitable,
    ) -> impl Future<Output = Result<()>> + Send + use<'a> {
        let name = source.wait_source();
        #[cfg(unix)]
        let fd =
            matches!(self.engine, Engine::Tokio(_)).then(|| crate::readiness::descriptor(source));
        async move {
            match &self.engine {
                Engine::Own(executor) => executor.ready(name).await,
                #[cfg(unix)]
                Engine::Tokio(tokio) => {
                    crate::readiness::readable(tokio, fd.expect("made above")?).await
                }
            }
        }
    }

    /// Waits until `fetch` finds something, and tries whenever `source` is ready.
    pub(crate) async fn until<T>(
        &self,
        source: &(impl Waitable + Sync),
        mut fetch: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        loop {
            if let Some(found) = fetch()? {
                return Ok(found);
            }
            self.ready(source).await?;
        }
    }

    /// Waits for the next event of a connection manager's channel.
    pub async fn cm_event(&self, channel: &CmChannel) -> Result<CmNotice> {
        self.until(channel, || channel.poll_event()).await
    }

    /// Waits for the next event of any transport, which makes progress meanwhile.
    pub async fn event<T: Transport>(
        &self,
        transport: &mut T,
    ) -> verbsim_transports::Result<T::Event> {
        loop {
            if let Some(event) = transport.poll()? {
                return Ok(event);
            }
            self.ready(transport).await?;
        }
    }
}

impl std::ops::Deref for Runtime {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.context
    }
}

verbsim_abi::prints!(Debug for Runtime: |it, f| f.debug_tuple("Runtime").field(&it.context).finish());
