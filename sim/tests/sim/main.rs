//! The simulator, through its public API. What any device must do is in the conformance suite;
//! these are the tests that need faults, the clock, or a view of the wire.

mod check;
mod cm;
mod coalescing;
mod congestion;
mod decisions;
mod faults;
mod fixture;
mod guests;
mod handles;
mod hangs;
mod injection;
mod links;
mod lists;
mod paging;
mod profiles;
mod programs;
mod raw;
mod rc_properties;
mod rc_wire;
mod routing;
mod schedule;
mod stacks;
mod switched;
mod timing;
mod topologies;
mod unreliable_properties;
