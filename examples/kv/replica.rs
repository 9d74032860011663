//! A replica keeps the newest record of each key, in a table that clients READ without its help.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use verbsim::aio::Runtime;
use verbsim::aio::rc::{Connection, Endpoint};
use verbsim::transports::Error;
use verbsim::{Access, MemoryRegion};

use crate::client::Client;
use crate::store::{Bug, Cluster, KEYS, Record, Result, SLOT, config};

struct Table {
    slots: MemoryRegion,
    versions: Mutex<[u64; KEYS as usize]>,
}

impl Table {
    fn store(&self, key: u8, record: &Record) {
        let version = &mut self.versions.lock().unwrap()[usize::from(key)];
        if record.version > *version {
            *version = record.version;
            self.slots.write(usize::from(key) * SLOT, &record.to_slot());
        }
    }
}

/// Serves at `address` for ever. One that `has_served` before has forgotten what it stored then.
pub async fn serve(rt: Runtime, cluster: Cluster, address: SocketAddr, has_served: bool) -> Result {
    let endpoint = Endpoint::new(&rt, &config())?;
    let empty = Record::default().to_slot().repeat(KEYS.into());
    let slots = endpoint.pd().register_region(empty, Access::REMOTE_READ)?;
    let table = Arc::new(Table { slots, versions: Mutex::default() });

    if has_served && cluster.bug != Some(Bug::NoRecovery) {
        // It does not listen yet, so this majority is one of the others.
        let client = Client::new(&rt, &cluster, 0)?;
        for key in 0..KEYS {
            table.store(key, &client.newest(key).await);
        }
    }
    endpoint.listen(address)?;
    loop {
        rt.spawn(attend(endpoint.accept().await?, Arc::clone(&table)));
    }
}

/// Tells a client where the table is, and stores what it sends: a key, and then a slot.
async fn attend(client: Connection, table: Arc<Table>) -> Result {
    client.send(&table.slots.remote().to_bytes()).await?;
    while let Some(message) = client.recv().await? {
        let request = message.split_first().filter(|(key, _)| **key < KEYS);
        match request.and_then(|(key, slot)| Some((*key, Record::from_slot(slot)?))) {
            Some((key, record)) => table.store(key, &record),
            None => return Err(Error::Protocol("a malformed record")),
        }
    }
    Ok(())
}
