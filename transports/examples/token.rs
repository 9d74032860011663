//! A token goes round three hosts, and counts its hops.

use std::time::Duration;

use verbsim_sim::{Sim, SimError};
use verbsim_transports::token::{Config, Event, Node};
use verbsim_transports::{Result, Transport};
use verbsim_verbs::Context;

fn node(context: &Context, name: &str, successor: &str) -> Result<()> {
    let config = Config::default();
    let mut node = Node::join(context, [239, 1, 2, 3].into(), &config)?;
    node.set_successor((context.lookup_host(successor)?, config.port))?;
    let (mut token, mut ready) = ((name == "a").then_some(0), false);
    while let Some(event) = node.wait_until(context.now() + Duration::from_millis(100))? {
        match event {
            Event::SuccessorReady(_) => ready = true,
            Event::Token(bytes) => token = bytes.first().copied(),
            _ => {}
        }
        if let Some(hops) = token.take_if(|hops| ready && *hops < 6) {
            println!("{name} passes token {hops} to {successor}");
            node.send_token(&[hops + 1])?;
        }
    }
    Ok(())
}

fn main() -> Result<(), SimError> {
    let mut sim = Sim::builder().build()?;
    for (name, successor) in [("a", "b"), ("b", "c"), ("c", "a")] {
        sim.host(name, move |context: Context| node(&context, name, successor));
    }
    sim.run()
}
