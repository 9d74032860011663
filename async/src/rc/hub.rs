//! What an endpoint's handles share, and the task that sorts its events by connection.

use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::Notify;
use verbsim_transports::rc::{Config, ConnId, Endpoint, Event, OpId};
use verbsim_transports::{Error, Message, Result, Transport};
use verbsim_verbs::{Buffer, CmAddr, ProtectionDomain};

use crate::{Runtime, Task, lock};

/// The events to sort before other tasks get their turn.
const BUDGET: usize = 64;

#[derive(Debug)]
pub(super) struct Hub {
    pub pd: ProtectionDomain,
    state: Arc<Mutex<State>>,
    driver: Option<Task<()>>,
}

#[derive(Debug)]
pub(super) struct State {
    pub endpoint: Endpoint,
    pub lines: BTreeMap<ConnId, Line>,
    /// Buffers for the results of atomics.
    pub words: Vec<Buffer>,
    unclaimed: VecDeque<ConnId>,
    arrivals: Arc<Notify>,
    failure: Option<Error>,
    /// How many connections may wait for an `accept`.
    backlog: usize,
}

/// What has come of one connection, and has yet to be taken.
#[derive(Debug, Default)]
pub(super) struct Line {
    pub is_connected: bool,
    pub inbox: VecDeque<Message>,
    /// The operations that someone waits for, each with its buffer once it is done.
    pub operations: BTreeMap<OpId, Option<Buffer>>,
    pub ending: Option<Result<()>>,
    pub news: Arc<Notify>,
    is_incoming: bool,
}

impl Hub {
    pub fn start(runtime: &Runtime, config: &Config) -> Result<Arc<Self>> {
        let mut endpoint = Endpoint::new(&runtime.reopen()?, config)?;
        let (pd, backlog) = (endpoint.pd()?, config.max_connections);
        let (lines, words, unclaimed, arrivals, failure) = Default::default();
        let state = State { endpoint, lines, words, unclaimed, arrivals, failure, backlog };
        let state = Arc::new(Mutex::new(state));
        let driver = Some(runtime.spawn(drive(runtime.clone(), Arc::clone(&state))));
        Ok(Arc::new(Self { pd, state, driver }))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Waits until `attempt` gives something, and tries after each piece of `news`.
    pub async fn until<T>(
        &self,
        news: &Notify,
        mut attempt: impl FnMut(&mut State) -> Option<T>,
    ) -> T {
        loop {
            let notified = pin!(news.notified());
            if let Some(result) = attempt(&mut self.state()) {
                return result;
            }
            notified.await;
        }
    }

    pub async fn accept(&self) -> Result<ConnId> {
        let arrivals = Arc::clone(&self.state().arrivals);
        let next =
            |it: &mut State| it.unclaimed.pop_front().map(Ok).or(it.failure.clone().map(Err));
        self.until(&arrivals, next).await
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        self.driver.take().into_iter().for_each(Task::abort);
    }
}

async fn drive(runtime: Runtime, state: Arc<Mutex<State>>) {
    let Err(error) = sort_events(&runtime, &state).await;
    let mut state = lock(&state);
    for line in state.lines.values_mut() {
        line.ending.get_or_insert_with(|| Err(error.clone()));
        line.news.notify_waiters();
    }
    state.failure = Some(error);
    state.arrivals.notify_waiters();
}

async fn sort_events(runtime: &Runtime, state: &Mutex<State>) -> Result<std::convert::Infallible> {
    loop {
        for _ in 0..BUDGET {
            let mut state = lock(state);
            let Some(event) = state.endpoint.poll()? else { break };
            state.sort(event);
        }
        let ready = runtime.watch(&lock(state).endpoint);
        ready.await?;
    }
}

impl State {
    pub fn connect(&mut self, address: CmAddr) -> Result<ConnId> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let conn = self.endpoint.connect(address)?;
        self.lines.insert(conn, Line::default());
        Ok(conn)
    }

    /// Ends the connections that nobody has accepted, and refuses later ones.
    pub fn stop_accepting(&mut self) {
        let is_unclaimed = |conn: &ConnId, line: &mut Line| {
            line.is_incoming && !line.is_connected || self.unclaimed.contains(conn)
        };
        self.lines.retain(|conn, line| {
            let stays = !is_unclaimed(conn, line);
            if !stays {
                self.endpoint.close(*conn);
            }
            stays
        });
        (self.unclaimed, self.backlog) = Default::default();
    }

    fn sort(&mut self, event: Event) {
        let conn = event.conn();
        if let Event::Request { message, .. } = event {
            if self.unclaimed.len() >= self.backlog || self.endpoint.accept(conn).is_err() {
                return self.endpoint.close(conn);
            }
            let inbox = message.into_iter().collect();
            self.lines.insert(conn, Line { inbox, is_incoming: true, ..Line::default() });
            return;
        }
        let Some(line) = self.lines.get_mut(&conn) else { return };
        line.news.notify_waiters();
        match event {
            Event::Connected { .. } => {
                line.is_connected = true;
                if line.is_incoming {
                    self.unclaimed.push_back(conn);
                    self.arrivals.notify_waiters();
                }
            }
            Event::Message { message, .. } => line.inbox.push_back(message),
            Event::Done { op, buffer, .. } => {
                line.operations.entry(op).and_modify(|result| *result = Some(buffer));
            }
            Event::Closed { .. } if line.is_incoming && !line.is_connected => {
                _ = self.lines.remove(&conn)
            }
            Event::Closed { reason, .. } => line.ending = Some(reason),
            _ => {}
        }
    }
}
