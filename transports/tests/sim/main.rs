//! The transports on the simulator.

mod bench;
mod boot_link;
mod call_failures;
mod discovery;
mod hostile_rc;
mod hostile_rendezvous;
mod hostile_ring;
mod multicast;
#[path = "../programs/mod.rs"]
mod programs;
mod properties;
mod properties_of_limits;
mod rc;
mod rc_failures;
mod removal;
mod rendezvous;
mod ring;
mod token;
