//! One connection's handle.

use std::sync::Arc;

use tokio::sync::Notify;
use verbsim_transports::rc::{ConnId, Endpoint, OpId};
use verbsim_transports::{Error, Message, Result};
use verbsim_verbs::{Buffer, CmAddr, RemoteAddr};

use super::hub::{Hub, Line};

/// The buffers that are registered at once for the results of atomics.
const WORDS: usize = 16;

/// A reliable connection. Several tasks may use it at once. Dropping it closes it at once, so
/// [`disconnect`](Self::disconnect) first if what was sent must arrive.
///
/// ```
/// # use verbsim_async as aio;
/// # use verbsim_transports::Result;
/// # use verbsim_verbs::RemoteAddr;
/// async fn peek(endpoint: &aio::rc::Endpoint, server: std::net::SocketAddr) -> Result<Vec<u8>> {
///     let conn = endpoint.connect(server).await?;
///     let table = RemoteAddr::from_bytes(&conn.recv().await?.expect("the server speaks first"))?;
///     let visits = conn.fetch_add(table, 1).await?;
///     let record = conn.read(endpoint.pd().alloc_buffer(64)?, table.offset(8)).await?;
///     conn.disconnect().await?;
///     Ok(record.to_vec())
/// }
/// ```
#[derive(Debug)]
pub struct Connection {
    hub: Arc<Hub>,
    conn: ConnId,
    news: Arc<Notify>,
}

/// An operation that someone waits for. Once nobody does, its buffer is dropped when it is done.
struct Awaited<'a>(&'a Connection, OpId);

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        self.0.with(|_, line| line.operations.remove(&self.1));
    }
}

impl Line {
    /// Why a connection that has ended takes no more work.
    fn refusal<T>(&self) -> Option<Result<T>> {
        self.ending.clone().map(|ending| ending.and(Err(Error::Closed)))
    }
}

impl Connection {
    pub(super) fn new(hub: &Arc<Hub>, conn: ConnId) -> Self {
        let news = Arc::clone(&hub.state().lines[&conn].news);
        Self { hub: Arc::clone(hub), conn, news }
    }

    fn with<T>(&self, body: impl FnOnce(&mut Endpoint, &mut Line) -> T) -> T {
        let state = &mut *self.hub.state();
        body(&mut state.endpoint, state.lines.get_mut(&self.conn).expect("only a drop removes it"))
    }

    async fn until<T>(&self, mut attempt: impl FnMut(&mut Endpoint, &mut Line) -> Option<T>) -> T {
        let line = "only a drop removes it";
        self.hub
            .until(&self.news, |it| {
                attempt(&mut it.endpoint, it.lines.get_mut(&self.conn).expect(line))
            })
            .await
    }

    pub(super) async fn established(&self) -> Result<()> {
        self.until(|_, line| line.is_connected.then_some(Ok(())).or_else(|| line.refusal())).await
    }

    /// The peer's address, while the connection lasts.
    pub fn peer(&self) -> Option<CmAddr> {
        self.with(|endpoint, _| endpoint.peer(self.conn))
    }

    /// Waits for room, and sends a copy of `message`. If it is dropped before then, nothing is sent.
    pub async fn send(&self, message: &[u8]) -> Result<()> {
        self.until(|endpoint, line| {
            match line.refusal().unwrap_or_else(|| endpoint.send(self.conn, message)) {
                // If it is closing, the reason is yet to come.
                Err(Error::WouldBlock | Error::Closed) if line.ending.is_none() => None,
                result => Some(result),
            }
        })
        .await
    }

    /// Waits for the next message. After the last it gives `None` if the close was orderly, and
    /// otherwise the reason.
    pub async fn recv(&self) -> Result<Option<Message>> {
        self.until(|_, line| match line.inbox.pop_front() {
            Some(message) => Some(Ok(Some(message))),
            None => line.ending.clone().map(|ending| ending.map(|()| None)),
        })
        .await
    }

    /// Fills `into` from the peer's memory, and gives it back. It must be of the endpoint's
    /// [`pd`](super::Endpoint::pd). If the peer refuses the address, the connection closes.
    ///
    /// Dropping a one-sided operation's future does not stop the operation.
    pub async fn read(&self, into: Buffer, from: RemoteAddr) -> Result<Buffer> {
        self.operate(|endpoint| endpoint.read(self.conn, into, from)).await
    }

    /// Stores `bytes` in the peer's memory, and gives them back.
    pub async fn write(&self, bytes: Buffer, to: RemoteAddr) -> Result<Buffer> {
        self.operate(|endpoint| endpoint.write(self.conn, bytes, to)).await
    }

    /// Stores `swap` in the peer's aligned word if it holds `compare`, and gives what it held.
    pub async fn compare_swap(&self, at: RemoteAddr, compare: u64, swap: u64) -> Result<u64> {
        self.atomic(|endpoint, old| endpoint.compare_swap(self.conn, old, at, compare, swap)).await
    }

    /// Adds to the peer's aligned word, and gives what it held.
    pub async fn fetch_add(&self, at: RemoteAddr, add: u64) -> Result<u64> {
        self.atomic(|endpoint, old| endpoint.fetch_add(self.conn, old, at, add)).await
    }

    async fn atomic(
        &self,
        start: impl FnOnce(&mut Endpoint, Buffer) -> Result<OpId>,
    ) -> Result<u64> {
        let old = {
            let words = &mut self.hub.state().words;
            if words.is_empty() {
                *words = self.hub.pd.alloc_buffers(WORDS, size_of::<u64>())?;
            }
            words.pop().expect("it was just filled")
        };
        let old = self.operate(|endpoint| start(endpoint, old)).await?;
        let value = u64::from_ne_bytes(*old.first_chunk().expect("it is a word"));
        self.hub.state().words.push(old);
        Ok(value)
    }

    async fn operate(&self, start: impl FnOnce(&mut Endpoint) -> Result<OpId>) -> Result<Buffer> {
        let started = self.with(|endpoint, line| {
            start(endpoint).inspect(|op| _ = line.operations.insert(*op, None))
        });
        let awaited = match started {
            Err(Error::Closed) => return self.until(|_, line| line.refusal()).await,
            started => Awaited(self, started?),
        };
        self.until(|_, line| {
            let done = line.operations.get_mut(&awaited.1).and_then(Option::take);
            done.map(Ok).or_else(|| line.refusal())
        })
        .await
    }

    /// Closes it in order. `Ok` means that every message arrived, both ways. The peer's last ones
    /// can still be [received](Self::recv).
    pub async fn disconnect(&self) -> Result<()> {
        match self.with(|endpoint, _| endpoint.disconnect(self.conn)) {
            Ok(()) | Err(Error::Closed) => self.until(|_, line| line.ending.clone()).await,
            Err(error) => Err(error),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let mut state = self.hub.state();
        state.lines.remove(&self.conn);
        state.endpoint.close(self.conn);
    }
}
