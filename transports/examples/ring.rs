//! Three hosts speak at once over a lossy fabric, and all hear the same order.

use std::time::Duration;

use verbsim_sim::{Fault, Packets, Sim, SimError};
use verbsim_transports::ring::{Config, Event, Member};
use verbsim_transports::{Result, Transport};
use verbsim_verbs::Context;

const HOSTS: [&str; 3] = ["a", "b", "c"];

fn member(context: &Context, name: &str) -> Result<()> {
    let members =
        HOSTS.iter().map(|host| context.lookup_host(host)).collect::<Result<Vec<_>, _>>()?;
    let config = Config::default().burst(2);
    let mut member = Member::join(context, [239, 1, 2, 3].into(), &members, &config)?;
    for index in 0..4 {
        member.send(format!("{name}{index}").as_bytes())?;
    }
    // The others need this member's help until they have everything too.
    let mut heard = Vec::new();
    while let Some(event) = member.wait_until(context.now() + Duration::from_millis(200))? {
        if let Event::Message { message, .. } = event {
            heard.push(String::from_utf8_lossy(&message).into_owned());
        }
    }
    println!("{name} heard {}", heard.join(" "));
    Ok(())
}

fn main() -> Result<(), SimError> {
    let mut sim = Sim::builder().fault(Fault::loss(0.1).packets(Packets::Data)).build()?;
    for name in HOSTS {
        sim.host(name, move |context: Context| member(&context, name));
    }
    sim.run()
}
