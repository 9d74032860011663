//! A loader that knows only a GID and a service ID logs in with its connection request.

use verbsim_sim::Sim;
use verbsim_transports::rc::{Config, Endpoint, Event};
use verbsim_transports::{Result, Transport};
use verbsim_verbs::{CmAddr, Context, PortSpace};

fn target(context: &Context, address: CmAddr) -> Result<()> {
    let mut endpoint = Endpoint::new(context, &Config::boot_link())?;
    endpoint.listen(address)?;
    loop {
        match endpoint.wait()? {
            Event::Request { conn, message: Some(login), .. } if *login == *b"LOGIN" => {
                endpoint.accept_with(conn, b"WELCOME")?;
            }
            Event::Request { conn, .. } => endpoint.reject(conn)?,
            Event::Closed { reason, .. } => return reason,
            _ => {}
        }
    }
}

fn loader(context: &Context, address: CmAddr) -> Result<()> {
    let mut endpoint = Endpoint::new(context, &Config::boot_link())?;
    let conn = endpoint.connect_lazily(address)?;
    endpoint.send(conn, b"LOGIN")?;
    println!("logging in to {address}; the window is {}", endpoint.window(conn));
    loop {
        match endpoint.wait()? {
            Event::Message { message, .. } => {
                let answer = String::from_utf8_lossy(&message);
                println!("the reply says {answer}; the window is {}", endpoint.window(conn));
                endpoint.disconnect(conn)?;
            }
            Event::Closed { reason, .. } => return reason,
            _ => {}
        }
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut sim = Sim::builder().host("target").build()?;
    let gid = sim.context("target")?.gid()?;
    let address = CmAddr::Ib { gid, service_id: PortSpace::Ib.service_id(0x5250) };
    sim.host("target", move |context: Context| target(&context, address));
    sim.host("loader", move |context: Context| loader(&context, address));
    Ok(sim.run()?)
}
