//! What the guests' TCP and UDP need of the simulation: a network, a timer, and a place in reports.

use std::rc::Rc;

use verbsim_verbs::Instant;

use super::Machine;
use crate::clock::Timer;
pub use crate::net::{IpPacket, Passage};

impl Machine {
    /// Sends a packet between two hosts, at the fabric's time. `None` if it never arrives.
    pub fn carry(&self, packet: &IpPacket) -> Option<Passage> {
        self.0.runtime().world().core.carry_ip(packet)
    }

    /// Adds words, at the fabric's time, to the hash of all that happens.
    pub fn record_traffic(&self, words: [u64; 2]) {
        let core = &mut self.0.runtime().world().core;
        core.trace.record(core.clock.now(), words);
    }

    /// Lists among the causes that a host's connection failed. Repeats in the same `way`, to the
    /// same peer, are counted.
    pub fn note_failed_connection(
        &self,
        [host, peer]: [&str; 2],
        way: &'static str,
        message: impl FnOnce() -> String,
    ) {
        let core = &mut self.0.runtime().world().core;
        if let (Some(host), Some(peer)) = (core.host_named(host), core.host_named(peer)) {
            core.note_failed_connection([host, peer], way, message);
        }
    }

    /// How often a host has restarted, unless it is down.
    pub fn life_of(&self, host: &str) -> Option<u32> {
        let core = &self.0.runtime().world().core;
        let host = &core.hosts[core.host_named(host)?];
        (!host.crashed).then_some(host.incarnation)
    }

    /// Sets what the [alarm](Self::set_alarm) calls. That runs on no host, and must not give way.
    pub fn on_alarm(&self, ring: impl Fn() + 'static) {
        self.0.runtime().on_alarm.replace(Some(Rc::new(ring)));
    }

    /// Has the alarm ring at this time and no other. With none, it keeps no run from ending in a
    /// deadlock.
    pub fn set_alarm(&self, at: Option<Instant>) {
        let clock = &mut self.0.runtime().world().core.clock;
        clock.cancel(|timer| matches!(timer, Timer::GuestAlarm));
        if let Some(at) = at {
            clock.schedule(at, Timer::GuestAlarm);
        }
    }
}
