//! Messages of three sizes: one goes eagerly, one by WRITE, and the store has no room for one.

use verbsim_sim::Sim;
use verbsim_transports::Transport;
use verbsim_transports::rendezvous::{Config, Endpoint, Event};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let sim = Sim::builder().host("client").host("store").build()?;
    let mut client = Endpoint::new(&sim.context("client")?, &Config::default())?;
    let mut store = Endpoint::new(&sim.context("store")?, &Config::default().room(2 << 20))?;

    // Between machines the addresses would travel as text or bytes, by any means.
    let (to_store, client_address) = client.open()?;
    let (to_client, store_address) = store.open()?;
    println!("the store is at {store_address}");
    client.connect(to_store, &store_address)?;
    store.connect(to_client, &client_address)?;

    for len in [1 << 20, 100, 4 << 20] {
        client.send(to_store, &vec![7; len])?;
    }
    client.disconnect(to_store)?;
    loop {
        if let Some(Event::Message { message, eager, .. }) = store.poll()? {
            let how = if eager { "eagerly" } else { "by WRITE" };
            println!("{} bytes arrived {how}", message.len());
        }
        match client.poll()? {
            Some(Event::Refused { id, .. }) => println!("message {} was refused", id.0),
            Some(Event::Closed { reason, .. }) => return Ok(reason?),
            _ => {}
        }
    }
}
