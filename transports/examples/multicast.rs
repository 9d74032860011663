//! Three hosts join a group, and each prints what it hears of the first one's ticks.

use std::time::Duration;

use verbsim_sim::{Fault, Packets, Sim, SimError};
use verbsim_transports::multicast::{Config, Event, Member};
use verbsim_transports::{Result, Transport};
use verbsim_verbs::Context;

fn member(context: &Context, name: &str, ticks: u8) -> Result<()> {
    let mut member = Member::join(context, [239, 1, 2, 3].into(), &Config::default())?;
    let mut heard = Vec::new();
    for tick in 0..=10 {
        let next = context.now() + Duration::from_millis(5);
        while let Some(event) = member.wait_until(next)? {
            if let Event::Message(message) = event {
                heard.extend_from_slice(&message);
            }
        }
        if tick < ticks {
            member.send(&[tick])?;
        }
    }
    println!("{name} heard {heard:?}");
    Ok(())
}

fn main() -> Result<(), SimError> {
    let mut sim = Sim::builder().fault(Fault::loss(0.2).packets(Packets::Data)).build()?;
    sim.host("a", |context: Context| member(&context, "a", 10));
    sim.host("b", |context: Context| member(&context, "b", 0));
    sim.host("c", |context: Context| member(&context, "c", 0));
    sim.run()
}
