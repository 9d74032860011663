//! What the guests' TCP and UDP need of the simulation: a network, a timer, and a place in reports.

use std::net::Ipv4Addr;
use std::rc::Rc;

use verbsim_verbs::{Gid, Instant, PortAttr};

use super::{Interface, Machine};
use crate::clock::Timer;
use crate::fabric::{IpPacket, Passage};
use crate::id::PortId;
use crate::outbox::Event;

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
    /// On a routed fabric: the prefix length of its subnet, and the gateway to the rest of its network.
    pub subnet: Option<(u8, Ipv4Addr)>,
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
        let network = self.at(host, |world, id| {
            let (topology, host) = (&world.env.topology, &world.env.topology[id]);
            let status = |id: PortId| {
                let (port, device) = (&topology[id], &topology[topology[id].device]);
                let subnet = topology.is_routed().then(|| topology.subnet_of(id));
                Some(PortStatus {
                    interface: Interface::of(topology, id),
                    device: device.config.name.clone(),
                    number: port.number,
                    device_index: port.device.0 - host.devices.start,
                    is_removed: device.removed,
                    attr: world.nic.port_attr(topology, id),
                    gid: port.gid(0)?,
                    subnet: subnet.map(|subnet| (subnet.prefix_len, subnet.gateway())),
                })
            };
            let (ports, management) =
                (host.port_ids().filter_map(status), Interface::management(topology, id));
            HostNetwork {
                ports: ports.collect(),
                management,
                prefix_len: topology.network().prefix_len,
            }
        });
        network.unwrap_or_default()
    }

    /// Sends a packet between two hosts, at the fabric's time. `None` if it never arrives.
    pub fn carry(&self, packet: &IpPacket) -> Option<Passage> {
        self.world().apply(|world| world.fabric.carry(&mut world.env, packet))
    }

    /// When no more than so many bytes will wait to leave a host.
    pub fn room_at(&self, host: &str, bytes: usize) -> Instant {
        let room_at =
            self.at(host, |it, host| it.fabric.ip().room_at(&it.env.topology, host, bytes));
        room_at.unwrap_or(Instant::ZERO)
    }

    /// Adds words, at the fabric's time, to the hash of all that happens.
    pub fn record_traffic(&self, words: [u64; 2]) {
        self.world().env.record(words);
    }

    /// Lists among the causes that a host's connection failed. Repeats in the same `way`, to the
    /// same peer, are counted.
    pub fn note_failed_connection(
        &self,
        [host, peer]: [&str; 2],
        way: &'static str,
        message: impl FnOnce() -> String,
    ) {
        if let [Some(host), Some(peer)] = [host, peer].map(|name| self.at(name, |_, id| id)) {
            self.world().tell(Event::ConnectionFailed {
                hosts: [host, peer],
                way,
                message: message(),
            });
        }
    }

    /// How often a host has restarted, unless it is down.
    pub fn life_of(&self, host: &str) -> Option<u32> {
        self.at(host, |it, host| {
            (!it.env.topology[host].crashed).then(|| it.hosts.host(host).incarnation)
        })?
    }

    /// Sets what the [alarm](Self::set_alarm) calls. That runs on no host, and must not give way.
    pub fn on_alarm(&self, ring: impl Fn() + 'static) {
        self.0.runtime().on_alarm(Rc::new(ring));
    }

    /// Has the alarm ring at this time and no other. With none, it keeps no run from ending in a
    /// deadlock.
    pub fn set_alarm(&self, at: Option<Instant>) {
        let clock = &mut self.world().env.clock;
        clock.cancel(|timer| matches!(timer, Timer::GuestAlarm));
        if let Some(at) = at {
            clock.schedule(at, Timer::GuestAlarm);
        }
    }
}
