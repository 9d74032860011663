//! Runs tasks on one thread, and blocks only in [`Context::wait`], so that a simulator sees it all.
//!
//! It keeps nothing in thread-locals, since all the programs of a simulation share those.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{self, Poll, Wake, Waker};

use verbsim_verbs::raw::WaitSource;
use verbsim_verbs::{Context, Errno, Error, Instant, Result, WaitSet, Waitable};

use crate::lock;

pub(crate) type Job = Pin<Box<dyn Future<Output = ()> + Send>>;

/// The number of the future that `run` was given.
const MAIN: u64 = 0;

pub(crate) struct Executor {
    /// Its alarm ends a wait when another thread wakes a task.
    bell: WaitSet,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Numbers tasks and waits alike.
    issued: u64,
    /// One that is being polled is `None`.
    tasks: BTreeMap<u64, Option<(Job, Waker)>>,
    woken: BTreeSet<u64>,
    /// Each wait leaves these when it is over.
    sources: BTreeMap<u64, (WaitSource, Waker)>,
    timers: BTreeMap<(Instant, u64), Waker>,
    is_asleep: bool,
    has_ended: bool,
}

struct TaskWaker(Weak<Executor>, u64);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.0
            .upgrade()
            .inspect(|executor| executor.change(|state| _ = state.woken.insert(self.1)));
    }
}

/// A source whose owner is elsewhere.
struct Borrowed<'a>(&'a Context, WaitSource);

impl Waitable for Borrowed<'_> {
    fn context(&self) -> &Context {
        self.0
    }

    fn wait_source(&self) -> WaitSource {
        self.1
    }
}

/// Runs its function when dropped.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl Executor {
    pub fn new(context: &Context) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { bell: context.create_wait_set(&[])?, state: Mutex::default() }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn next_number(&self) -> u64 {
        let mut state = self.state();
        state.issued += 1;
        state.issued
    }

    fn waker(self: &Arc<Self>, task: u64) -> Waker {
        Arc::new(TaskWaker(Arc::downgrade(self), task)).into()
    }

    /// Makes a change that its thread must look at, from whichever thread.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state();
        let (result, was_asleep) = (change(&mut state), std::mem::take(&mut state.is_asleep));
        drop(state);
        if was_asleep {
            // If the alarm is beyond use then so is waiting, which will say why.
            let _ = self.bell.set_alarm(Some(Instant::ZERO));
        }
        result
    }

    /// Adds a task, and gives its number. If the executor has ended, the task is dropped.
    pub fn spawn(self: &Arc<Self>, job: Job) -> u64 {
        let number = self.next_number();
        let mut task = Some((job, self.waker(number)));
        self.change(|state| {
            if !state.has_ended {
                state.tasks.insert(number, task.take());
                state.woken.insert(number);
            }
        });
        number
    }

    /// Drops a task now, or if it is being polled, after that.
    pub fn abort(&self, task: u64) {
        let job = self.state().tasks.remove(&task);
        drop(job);
    }

    /// Waits until a source may be ready.
    pub async fn ready(&self, source: WaitSource) -> Result<()> {
        let number = self.next_number();
        let _leave = Finally(|| {
            let entry = self.state().sources.remove(&number);
            drop(entry);
        });
        let mut is_first = true;
        poll_fn(|cx| {
            let is_first = std::mem::take(&mut is_first);
            self.change(|state| match is_first || state.sources.contains_key(&number) {
                _ if state.has_ended => Poll::Ready(Err(ended())),
                true => {
                    state.sources.insert(number, (source, cx.waker().clone()));
                    Poll::Pending
                }
                false => Poll::Ready(Ok(())),
            })
        })
        .await
    }

    pub async fn sleep_until(&self, deadline: Instant) {
        let key = (deadline, self.next_number());
        let _leave = Finally(|| {
            let entry = self.state().timers.remove(&key);
            drop(entry);
        });
        let mut is_first = true;
        poll_fn(|cx| {
            let is_first = std::mem::take(&mut is_first);
            self.change(|state| match is_first || state.timers.contains_key(&key) {
                true => {
                    state.timers.insert(key, cx.waker().clone());
                    Poll::Pending
                }
                false => Poll::Ready(()),
            })
        })
        .await
    }

    /// Runs `main` and the tasks until `main` ends, and then drops them all.
    #[track_caller]
    pub fn run<T>(self: &Arc<Self>, main: impl Future<Output = T>) -> Result<T> {
        let _end = Finally(|| self.end());
        let (mut main, waker) = (pin!(main), self.waker(MAIN));
        let mut order = self.bell.context().random() | 1;
        waker.wake_by_ref();
        loop {
            let mut batch = Vec::from_iter(std::mem::take(&mut self.state().woken));
            shuffle(&mut batch, &mut order);
            for task in batch {
                if task != MAIN {
                    self.poll_task(task);
                } else if let Poll::Ready(it) =
                    main.as_mut().poll(&mut task::Context::from_waker(&waker))
                {
                    return Ok(it);
                }
            }
            self.wait()?;
        }
    }

    fn poll_task(&self, number: u64) {
        let task = self.state().tasks.get_mut(&number).and_then(Option::take);
        let Some((mut job, waker)) = task else { return };
        if job.as_mut().poll(&mut task::Context::from_waker(&waker)).is_ready() {
            return self.abort(number);
        }
        let mut task = Some((job, waker));
        self.state().tasks.entry(number).and_modify(|place| *place = task.take());
    }

    /// Wakes the tasks whose waits are over. If none can run, it first blocks until one is.
    #[track_caller]
    fn wait(&self) -> Result<()> {
        let (context, mut state) = (self.bell.context(), self.state());
        state.is_asleep = state.woken.is_empty();
        let first_timer = state.timers.first_key_value().map(|((at, _), _)| *at);
        let deadline = if state.is_asleep { first_timer } else { Some(Instant::ZERO) };
        let waits = state.sources.iter().map(|(number, it)| (*number, Borrowed(context, it.0)));
        let waits = Vec::from_iter(waits);
        drop(state);

        // Only the first that is ready is told, and one that waits again goes to the back.
        let sources = waits.iter().map(|(_, source)| source as &dyn Waitable);
        let sources = Vec::from_iter(sources.chain([&self.bell as &dyn Waitable]));
        let ready = context.wait(&sources, deadline);
        let now = first_timer.map_or(Instant::ZERO, |_| context.now());

        let mut state = self.state();
        state.is_asleep = false;
        let later = state.timers.split_off(&(now, u64::MAX));
        let mut over = Vec::from_iter(std::mem::replace(&mut state.timers, later).into_values());
        // Another thread may have given up a wait meanwhile, and destroyed its source.
        let is_stale = ready.is_err() && waits.iter().any(|it| !state.sources.contains_key(&it.0));
        let ready = if is_stale { None } else { ready? };
        let source = ready.and_then(|index| state.sources.remove(&waits.get(index)?.0));
        over.extend(source.map(|(_, waker)| waker));
        drop(state);
        over.into_iter().for_each(Waker::wake);
        if ready == Some(waits.len()) { self.bell.set_alarm(None) } else { Ok(()) }
    }

    fn end(&self) {
        let mut state = self.state();
        state.has_ended = true;
        let tasks = std::mem::take(&mut state.tasks);
        drop(state);
        drop(tasks);
    }
}

fn ended() -> Error {
    Error::new(Errno::ECANCELED, "the block_on that made this runtime has returned")
}

/// Tokio promises no order among tasks that are ready, so each seed has its own.
fn shuffle(tasks: &mut [u64], xorshift: &mut u64) {
    for last in (1..tasks.len()).rev() {
        *xorshift ^= *xorshift << 13;
        *xorshift ^= *xorshift >> 7;
        *xorshift ^= *xorshift << 17;
        tasks.swap(last, (*xorshift % (last as u64 + 1)) as usize);
    }
}
