//! The stream of small messages, over turmoil's UDP.

#[path = "../../../src/sample.rs"]
mod sample;

use std::cell::Cell;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use sample::{SIZE, Timed, check, cpu_time, message};
use turmoil::net::UdpSocket;

const WINDOW: u64 = 64;
const ACK_EVERY: u64 = 32;
const PORT: u16 = 9000;
const TICK: Duration = Duration::from_millis(1);

fn stream(count: u64) -> Result<Timed> {
    let mut sim = turmoil::Builder::new()
        .rng_seed(1)
        .simulation_duration(Duration::from_secs(3600))
        .tick_duration(TICK)
        .min_message_latency(TICK)
        .max_message_latency(TICK)
        .udp_capacity(2 * WINDOW as usize)
        .build();
    let delivered = Rc::new(Cell::new(0));
    let counter = delivered.clone();
    sim.client("receiver", async move {
        let (socket, mut bytes) =
            (UdpSocket::bind((Ipv4Addr::UNSPECIFIED, PORT)).await?, [0; SIZE]);
        for received in 1..=count {
            let (len, sender) = socket.recv_from(&mut bytes).await?;
            check(received - 1, &bytes[..len]);
            counter.set(received);
            if received % ACK_EVERY == 0 || received == count {
                socket.send_to(&received.to_le_bytes(), sender).await?;
            }
        }
        Ok(())
    });
    sim.client("sender", async move {
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, PORT)).await?;
        let receiver = (turmoil::lookup("receiver"), PORT);
        let (mut sent, mut acknowledged, mut ack) = (0, 0, [0; 8]);
        while acknowledged < count {
            while sent < count.min(acknowledged + WINDOW) {
                socket.send_to(&message(sent), receiver).await?;
                sent += 1;
            }
            socket.recv_from(&mut ack).await?;
            acknowledged = u64::from_le_bytes(ack);
        }
        Ok(())
    });
    cpu_time(|| sim.run().map(|()| delivered.get()).map_err(|error| anyhow!("{error}")))
}

fn main() -> Result<()> {
    sample::serve(&[("stream", stream)], &std::env::args().skip(1).collect::<Vec<_>>())
}
