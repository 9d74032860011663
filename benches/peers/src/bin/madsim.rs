//! The ping-pong and the tiny simulations, over madsim's UDP.

#[path = "../../../src/sample.rs"]
mod sample;

use std::net::SocketAddr;

use anyhow::Result;
use madsim::net::UdpSocket;
use madsim::runtime::Runtime;
use sample::{SIZE, Timed, check, cpu_time, message};

fn address(host: u8) -> SocketAddr {
    ([10, 0, 0, host], 9000).into()
}

async fn echo(count: u64) -> Result<()> {
    let (socket, mut bytes) = (UdpSocket::bind(address(1)).await?, [0; SIZE]);
    for _ in 0..count {
        let (len, client) = socket.recv_from(&mut bytes).await?;
        socket.send_to(client, &bytes[..len]).await?;
    }
    Ok(())
}

async fn ping(host: u8, count: u64) -> Result<u64> {
    let (socket, mut bytes) = (UdpSocket::bind(address(host)).await?, [0; SIZE]);
    for number in 0..count {
        socket.send_to(address(1), &message(number)).await?;
        let (len, _) = socket.recv_from(&mut bytes).await?;
        check(number, &bytes[..len]);
    }
    Ok(count)
}

/// Runs a server and its clients, and gives the round trips that they made.
fn simulate(seed: u64, clients: u8, each: u64) -> Result<u64> {
    let runtime = Runtime::with_seed_and_config(seed, madsim::Config::default());
    let node = |host| runtime.create_node().ip(address(host).ip()).build();
    let server = node(1).spawn(echo(u64::from(clients) * each));
    let clients: Vec<_> = (2..2 + clients).map(|host| node(host).spawn(ping(host, each))).collect();
    runtime.block_on(async {
        let mut round_trips = 0;
        for client in clients {
            round_trips += client.await??;
        }
        server.await??;
        Ok(round_trips)
    })
}

fn ping_pong(count: u64) -> Result<Timed> {
    cpu_time(|| simulate(1, 1, count))
}

fn tiny(seeds: u64) -> Result<Timed> {
    cpu_time(|| (1..=seeds).map(|seed| Ok(simulate(seed, 2, 1)? / 2)).sum())
}

fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    sample::serve(&[("ping-pong", ping_pong), ("tiny", tiny)], &args)
}
