//! Picks an adapter that can inject 64 bytes, and says why the other will not do.

use verbsim_sim::{DeviceConfig, HostConfig, Sim};
use verbsim_transports::discovery::{Capability, Hints, discover};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (old, new) = (DeviceConfig::new("old0").max_inline(28), DeviceConfig::new("new0"));
    let sim = Sim::builder().host(HostConfig::new("a").device(old).device(new)).build()?;

    let hints = Hints::default().capabilities(vec![Capability::Write]).inject_size(64);
    let found = discover(&sim.context("a")?, &hints)?;
    for entry in &found.entries {
        println!("{}:{} {} on {} will do", entry.device, entry.port, entry.kind, entry.fabric);
    }
    for exclusion in &found.excluded {
        println!("{exclusion}");
    }
    Ok(())
}
