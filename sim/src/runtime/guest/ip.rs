//! What the guests' TCP and UDP need of the simulation: a network, a timer, and a place in reports.

use std::rc::Rc;

use verbsim_verbs::{Gid, Instant, PortAttr};

use super::{Interface, Machine};
use crate::clock::Timer;
use crate::net::PortId;
pub use crate::net::{IpPacket, Passage};

/// How one of a host's ports is now.
#[derive(Debug, Clone)]
pub struct PortStatus {
    /// Its names and its address.
    pub interface: Interface,
    /// Its device's name.
    pub device: String,
    /// Its number on that, from 1.
    pub number: u8,
    /// Its device's place among the host's, from 0.
    pub device_index: u32,
    /// Whether that has been unplugged.
    pub is_removed: bool,
    /// What `ibv_query_port` gives.
    pub attr: PortAttr,
    /// Its first GID, which ends in its GUID.
    pub gid: Gid,
}

/// How a host's network interfaces are now.
#[derive(Debug, Clone, Default)]
pub struct HostNetwork {
    /// Its ports, in order.
    pub ports: Vec<PortStatus>,
    /// Its interface on the management network, if there is one.
    pub management: Option<Interface>,
    /// Of each one's network.
    pub prefix_len: u8,
}

impl Machine {
    /// A host's interfaces.
    pub fn network_of(&self, host: &str) -> HostNetwork {
        let core = &self.0.runtime().world().core;
        let Some(host) = core.host_named(host) else { return HostNetwork::default() };
        let (management, host) = (Interface::management(core, host), &core.hosts[host]);
        let status = |id: PortId| {
            let port = &core.ports[id];
            Some(PortStatus {
                interface: Interface::of(core, id),
                device: core.devices[port.device].config.name.clone(),
                number: port.number,
                device_index: port.device.0 - host.devices.start,
                is_removed: core.devices[port.device].removed,
                attr: core.port_attr(id),
                gid: port.gid(core.link_layer(), 0)?,
            })
        };
        let ports = host.ports.clone().map(PortId).filter_map(status).collect();
        HostNetwork { ports, management, prefix_len: core.config.network.prefix_len }
    }

    /// Sends a packet between two hosts, at the fabric's time. `None` if it never arrives.
    pub fn carry(&self, packet: &IpPacket) -> Option<Passage> {
        self.0.runtime().world().core.carry_ip(packet)
    }

    /// When no more than so many bytes will wait to leave a host.
    pub fn room_at(&self, host: &str, bytes: usize) -> Instant {
        let core = &self.0.runtime().world().core;
        core.host_named(host).map_or(Instant::ZERO, |host| core.ip_room_at(host, bytes))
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
