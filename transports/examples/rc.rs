//! A server answers a client over a lossy fabric, building each answer in registered memory.

use verbsim_sim::{Fault, Packets, Sim, SimError};
use verbsim_transports::rc::{Config, Endpoint, Event};
use verbsim_transports::{Result, Transport};
use verbsim_verbs::Context;

const PORT: u16 = 4379;

fn server(context: Context) -> Result<()> {
    let mut endpoint = Endpoint::new(&context, &Config::default())?;
    endpoint.listen((context.ip()?, PORT))?;
    loop {
        match endpoint.wait()? {
            Event::Request { conn, .. } => endpoint.accept(conn)?,
            Event::Message { conn, message, .. } => {
                let mut answer = endpoint.alloc(conn, message.len())?;
                answer.copy_from_slice(&message);
                answer.make_ascii_uppercase();
                endpoint.send_buffer(answer)?;
            }
            Event::Closed { reason, .. } => return reason,
            _ => {}
        }
    }
}

fn client(context: Context) -> Result<()> {
    let mut endpoint = Endpoint::new(&context, &Config::default())?;
    endpoint.connect((context.lookup_host("server")?, PORT))?;
    loop {
        match endpoint.wait()? {
            Event::Connected { conn, .. } => {
                for word in ["once", "in order", "intact"] {
                    endpoint.send(conn, word.as_bytes())?;
                }
                // The answers still arrive.
                endpoint.disconnect(conn)?;
            }
            Event::Message { message, .. } => println!("{}", String::from_utf8_lossy(&message)),
            Event::Closed { reason, .. } => return reason,
            _ => {}
        }
    }
}

fn main() -> Result<(), SimError> {
    let mut sim = Sim::builder().fault(Fault::loss(0.2).packets(Packets::Data)).build()?;
    sim.host("server", server);
    sim.host("client", client);
    sim.run()
}
