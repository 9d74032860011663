//! A client finds the newest record among a majority, and leaves it, or a newer one, on a majority.
//!
//! Any two majorities share a replica, so no later operation can miss that record. This is the
//! register of Attiya, Bar-Noy and Dolev.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::try_join_all;
use verbsim::aio::rc::{Connection, Endpoint};
use verbsim::aio::{Runtime, Task};
use verbsim::transports::Error;
use verbsim::{Buffer, RemoteAddr};

use crate::store::{Bug, Cluster, KEYS, MAX_VALUE, Record, Result, SLOT, config};

const FIRST_WAIT: Duration = Duration::from_millis(1);
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// A connection to one life of one replica.
struct Link {
    conn: Connection,
    endpoint: Endpoint,
    table: RemoteAddr,
    spare: Mutex<Option<Buffer>>,
    checks: bool,
}

/// A replica's link, while it has one.
type Line = Arc<Mutex<Option<Arc<Link>>>>;

impl Link {
    async fn read(&self, key: u8) -> Result<Record> {
        let spare = self.spare.lock().unwrap().take();
        let mut slot = spare.map_or_else(|| self.endpoint.pd().alloc_buffer(SLOT), Ok)?;
        loop {
            slot = self.conn.read(slot, self.table.offset(u64::from(key) * SLOT as u64)).await?;
            let is_whole = !self.checks || Record::is_whole(&slot);
            if let Some(record) = Record::from_slot(&slot).filter(|_| is_whole) {
                *self.spare.lock().unwrap() = Some(slot);
                return Ok(record);
            }
        }
    }

    /// Returns once the replica has this record, or a newer one.
    async fn store(&self, rt: &Runtime, key: u8, record: &Record) -> Result {
        self.conn.send(&[&[key][..], &record.to_slot()].concat()).await?;
        let mut wait = Duration::from_micros(5);
        while self.read(key).await?.version < record.version {
            rt.sleep(wait).await;
            wait *= 2;
        }
        Ok(())
    }
}

/// Keeps a link to one replica in `line`, connecting anew whenever it fails.
async fn maintain(rt: Runtime, endpoint: Endpoint, replica: SocketAddr, line: Line, checks: bool) {
    let mut wait = FIRST_WAIT;
    loop {
        let connect = async {
            let conn = endpoint.connect(replica).await?;
            let table = RemoteAddr::from_bytes(&conn.recv().await?.ok_or(Error::Closed)?)?;
            Result::Ok(Link { conn, endpoint: endpoint.clone(), table, spare: None.into(), checks })
        };
        if let Ok(Ok(link)) = rt.timeout(2 * LONGEST_WAIT, connect).await {
            let link = Arc::new(link);
            *line.lock().unwrap() = Some(Arc::clone(&link));
            // The replica sends nothing more, so this waits for the connection's end.
            let _ = link.conn.recv().await;
            *line.lock().unwrap() = None;
            wait = FIRST_WAIT;
        }
        rt.sleep(wait).await;
        wait = LONGEST_WAIT.min(2 * wait);
    }
}

/// Its operations wait for as long as no majority can be reached.
pub struct Client {
    rt: Runtime,
    cluster: Cluster,
    id: u8,
    lines: Vec<Line>,
    tasks: Vec<Task<()>>,
}

impl Client {
    /// No two clients that put may ever have the same `id`.
    pub fn new(rt: &Runtime, cluster: &Cluster, id: u8) -> Result<Self> {
        let (endpoint, checks) =
            (Endpoint::new(rt, &config())?, cluster.bug != Some(Bug::Unchecked));
        let start = |replica: &SocketAddr| {
            let line = Line::default();
            let task =
                rt.spawn(maintain(rt.clone(), endpoint.clone(), *replica, line.clone(), checks));
            (line, task)
        };
        let (lines, tasks) = cluster.replicas.iter().map(start).unzip();
        Ok(Self { rt: rt.clone(), cluster: cluster.clone(), id, lines, tasks })
    }

    pub async fn get(&mut self, key: u8) -> Vec<u8> {
        let record = self.newest(key).await;
        if self.cluster.bug != Some(Bug::NoWriteBack) {
            self.settle(key, &record).await;
        }
        record.value
    }

    pub async fn put(&mut self, key: u8, value: Vec<u8>) {
        assert!(value.len() <= MAX_VALUE, "a value has at most {MAX_VALUE} bytes");
        // The id in its last byte tells apart the versions of puts that race.
        let version = (self.newest(key).await.version | 0xFF) + 1 + u64::from(self.id);
        self.settle(key, &Record { version, value }).await;
    }

    pub async fn newest(&self, key: u8) -> Record {
        assert!(key < KEYS, "there is no key {key}");
        let read = |links: Vec<Arc<Link>>| async move {
            try_join_all(links.iter().map(|link| link.read(key))).await
        };
        let records = self.with_majority(read).await;
        records.into_iter().max_by_key(|record| record.version).unwrap_or_default()
    }

    /// Leaves the record, or a newer one, on a majority.
    async fn settle(&self, key: u8, record: &Record) {
        let ensure = |link: Arc<Link>| async move {
            let is_behind = link.read(key).await?.version < record.version;
            if is_behind { link.store(&self.rt, key, record).await } else { Ok(()) }
        };
        self.with_majority(|links| async move {
            try_join_all(links.iter().cloned().map(ensure)).await?;
            // One may have restarted since, and recovered from another that had yet to get the
            // record. If each is still in the life that got it, any recovery comes later.
            try_join_all(links.iter().map(|link| link.read(key))).await
        })
        .await;
    }

    /// Tries `attempt` on one majority after another, until it succeeds in time.
    async fn with_majority<T, F>(&self, attempt: impl Fn(Vec<Arc<Link>>) -> F) -> T
    where
        F: Future<Output = Result<T>>,
    {
        let mut patience = FIRST_WAIT;
        loop {
            let mut links =
                Vec::from_iter(self.lines.iter().flat_map(|it| it.lock().unwrap().clone()));
            while links.len() > self.cluster.majority() {
                links.remove(self.rt.random_below(links.len() as u64) as usize);
            }
            if links.len() < self.cluster.majority() {
                self.rt.sleep(patience).await;
            } else if let Ok(Ok(result)) = self.rt.timeout(patience, attempt(links)).await {
                return result;
            }
            self.rt.yield_now().await;
            patience = LONGEST_WAIT.min(2 * patience);
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.tasks.drain(..).for_each(Task::abort);
    }
}
