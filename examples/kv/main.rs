//! A replicated key-value store: async, with one-sided reads, on the simulator or on a real device.
//!
//! ```text
//! cargo run --features async --example kv -- sim [unchecked | no-write-back | no-recovery]
//! cargo run --features async --example kv -- ibverbs REPLICAS_DEVICE CLIENTS_DEVICE
//! cargo test --features async --example kv --release
//! ```
//!
//! `store`, `replica` and `client` are the service. It survives the loss of a minority of replicas.
#![forbid(unsafe_code)]

mod client;
mod history;
mod replica;
mod store;

use std::cell::Cell;
use std::error::Error;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use history::{CLIENTS, History};
use store::{Bug, Cluster};
use verbsim::{Fault, Mtu, Search, SimBuilder, aio, ibverbs};

const REPLICAS: [&str; 3] = ["replica1", "replica2", "replica3"];
const PORT: u16 = 7000;
/// A debug build is too slow for them all.
const SEEDS: u64 = if cfg!(debug_assertions) { 30 } else { 1000 };

/// Crashes, partitions, and the awkward timing that tears READs.
fn search(seeds: u64) -> Search {
    const MS: Duration = Duration::from_millis(1);
    let apart = |one, others: &[&'static str]| Fault::partition([vec![one], others.to_vec()]);
    Search::seeds(1..=seeds)
        .fault(Fault::crash("replica1").between(MS, 6 * MS).restart_after(MS))
        .fault(
            apart("replica2", &["replica1", "client0", "client1"]).between(MS, 6 * MS).lasting(MS),
        )
        .fault(apart("client2", &["replica3"]).between(MS, 6 * MS).lasting(1000 * MS))
        .fault(Fault::timing())
}

/// Runs the replicas and the clients, each on a host of its own, and checks what the clients saw.
fn simulate(fabric: SimBuilder, bug: Option<Bug>) -> Result<(), Box<dyn Error>> {
    // On a slow link a slot of two packets takes a while to READ, and so is torn more often.
    let fabric = fabric.mtu(Mtu::Mtu256).bandwidth(2_500_000_000);
    let mut sim = REPLICAS.into_iter().fold(fabric, SimBuilder::host).strict().build()?;
    let names = sim.context(REPLICAS[0])?;
    let address = |host| names.lookup_host(host).map(|ip| SocketAddr::new(ip, PORT));
    let cluster =
        Cluster { replicas: REPLICAS.map(address).into_iter().collect::<Result<_, _>>()?, bug };

    for (host, address) in REPLICAS.into_iter().zip(cluster.replicas.clone()) {
        let (cluster, has_served) = (cluster.clone(), Cell::new(false));
        sim.restartable_host(host, move |ctx| {
            let has_served = has_served.replace(true);
            aio::block_on(&ctx, |rt| replica::serve(rt, cluster.clone(), address, has_served))
        });
    }
    let (history, finished) = (History::default(), Rc::new(Cell::new(0)));
    for id in 0..CLIENTS {
        let (history, cluster, finished) = (history.clone(), cluster.clone(), finished.clone());
        sim.host(&format!("client{id}"), move |ctx| {
            let played = aio::block_on(&ctx, |rt| history.play(rt, cluster, id));
            played.map(|()| finished.set(finished.get() + 1))
        });
    }
    sim.run_until(|| finished.get() == CLIENTS)?;
    Ok(history.check().map(drop)?)
}

/// The same on tokio. The replicas share one device, and the clients another.
async fn on_hardware(replicas: &str, clients: &str) -> Result<(), Box<dyn Error>> {
    let open = |device| aio::Runtime::tokio(&ibverbs::Options::new().device(device).open()?);
    let (servers, clients) = (open(replicas)?, open(clients)?);
    let ip = servers.ip()?;
    let cluster =
        Cluster { replicas: (0..3).map(|at| (ip, PORT + at).into()).collect(), bug: None };
    let serve = |at: usize| {
        servers.spawn(replica::serve(servers.clone(), cluster.clone(), cluster.replicas[at], false))
    };
    let _replicas = [0, 1, 2].map(serve);

    let history = History::default();
    let play = |id| clients.spawn(history.clone().play(clients.clone(), cluster.clone(), id));
    let played = futures_util::future::try_join_all((0..CLIENTS).map(play));
    clients.timeout(Duration::from_secs(120), played).await??;
    println!("{} operations were linearizable", history.check()?);
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let bug = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] | ["sim"] => None,
        ["sim", "unchecked"] => Some(Bug::Unchecked),
        ["sim", "no-write-back"] => Some(Bug::NoWriteBack),
        ["sim", "no-recovery"] => Some(Bug::NoRecovery),
        ["ibverbs", replicas, clients] => {
            return tokio::runtime::Runtime::new()?.block_on(on_hardware(replicas, clients));
        }
        _ => return Err("usage: kv [sim [BUG] | ibverbs DEVICE DEVICE]".into()),
    };
    let seeds = if bug.is_some() { 1000 } else { SEEDS };
    search(seeds).run(|fabric| simulate(fabric, bug));
    println!("{seeds} seeds were linearizable");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_history_is_linearizable() {
        search(SEEDS).run(|fabric| simulate(fabric, None));
    }

    fn is_found_and_shrunk(bug: Bug) {
        let found = search(1000).find(|fabric| simulate(fabric, Some(bug))).expect("it was missed");
        println!("{found}");
        assert!(found.message().contains("not linearizable"));
        let faults = found.faults().expect("it fails again");
        let size: usize = faults.iter().map(|it| it.decisions().map_or(1, |all| all.len())).sum();
        assert!(size < 100, "a run takes some 700 decisions, and {size} are left");
        let alone = faults.iter().cloned().fold(verbsim::Sim::builder(), SimBuilder::fault);
        assert!(simulate(alone.seed(found.seed()), Some(bug)).is_err());
    }

    #[test]
    fn a_torn_read_that_is_believed_is_found() {
        is_found_and_shrunk(Bug::Unchecked);
    }

    #[test]
    fn a_get_that_writes_nothing_back_is_found() {
        is_found_and_shrunk(Bug::NoWriteBack);
    }

    #[test]
    fn a_replica_that_recovers_nothing_is_found() {
        is_found_and_shrunk(Bug::NoRecovery);
    }
}
