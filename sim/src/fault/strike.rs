//! Faults of hosts, devices, links and the subnet.

use verbsim_verbs::{AsyncEventKind, Element, Instant, LinkLayer};

use super::Effect;
use crate::Event;
use crate::clock::Timer;
use crate::host::{DeviceId, Ending, HostId};
use crate::net::PortId;
use crate::world::World;

impl World {
    pub fn strike(&mut self, index: usize) {
        self.core.keep_faults_placed();
        let fault = &self.core.faults.list[index];
        let (ports, end) = (fault.places.subject.clone().map(PortId), fault.window.end);
        let struck = match fault.spec.effect {
            Effect::SmRestart => self.restart_subnet_manager(),
            Effect::Crash { .. } => {
                let back_at = fault.spec.restart_after.map(|after| self.core.clock.now() + after);
                let host = ports.map(|port| self.core.ports[port].host).next();
                host.is_some_and(|host| self.crash(host, back_at))
            }
            Effect::DeviceRemove { .. } => {
                ports.filter(|port| self.remove_device(self.core.ports[*port].device)).count() > 0
            }
            _ => {
                if end < Instant::MAX {
                    self.core.clock.schedule(end, Timer::Heal(index));
                }
                ports.inspect(|port| self.take_link_down(*port)).count() > 0
            }
        };
        self.core.faults.list[index].hits += u64::from(struck);
    }

    pub fn heal(&mut self, index: usize) {
        if self.core.faults.list[index].hits == 0 {
            return;
        }
        for id in self.core.faults.list[index].places.subject.clone().map(PortId) {
            let port = &mut self.core.ports[id];
            port.outages -= 1;
            if port.outages == 0 {
                self.announce(id, AsyncEventKind::PortActive);
            }
        }
    }

    fn announce(&mut self, port: PortId, kind: AsyncEventKind) {
        let port = &self.core.ports[port];
        self.core.raise_on_device(port.device, kind, Element::Port(port.number));
    }

    fn take_link_down(&mut self, port: PortId) {
        self.core.ports[port].outages += 1;
        if self.core.ports[port].outages == 1 {
            self.announce(port, AsyncEventKind::PortError);
            if self.core.link_layer() == LinkLayer::InfiniBand {
                self.void_joins(|joined| joined == port);
            }
        }
    }

    fn restart_subnet_manager(&mut self) -> bool {
        if self.core.link_layer() != LinkLayer::InfiniBand {
            return false;
        }
        for port in (0..self.core.ports.len() as u32).map(PortId) {
            if self.core.ports[port].outages == 0 {
                self.announce(port, AsyncEventKind::ClientReregister);
            }
        }
        self.void_joins(|_| true);
        true
    }

    fn remove_device(&mut self, device: DeviceId) -> bool {
        if self.core.devices[device].removed {
            return false;
        }
        self.core.raise_on_device(device, AsyncEventKind::DeviceFatal, Element::Device);
        self.core.devices[device].removed = true;
        for handle in self.qps.select(|owner, _| owner.device == device) {
            self.qps[handle].fail(&mut self.core);
        }
        self.announce_removal(device);
        true
    }

    fn crash(&mut self, host: HostId, back_at: Option<Instant>) -> bool {
        if self.core.hosts[host].crashed {
            return false;
        }
        self.core.hosts[host].crashed = true;
        for process in std::mem::take(&mut self.core.hosts[host].processes) {
            self.end_process(process, Ending::Crash);
        }
        for device in self.core.hosts[host].devices.clone().map(DeviceId) {
            self.core.devices[device].qpns.restart();
        }
        if let Some(at) = back_at {
            self.core.hosts[host].will_restart = true;
            self.core.clock.schedule(at, Timer::Restart(host));
        }
        let (core, restarts) = (&mut self.core, back_at.is_some());
        core.trace.record(core.clock.now(), [host.0.into()]);
        core.trace
            .emit(core.clock.now(), || Event::Crashed { host: &core.hosts[host].name, restarts });
        true
    }

    pub fn restart(&mut self, host: HostId) {
        let core = &mut self.core;
        (core.hosts[host].crashed, core.hosts[host].will_restart) = (false, false);
        core.trace.emit(core.clock.now(), || Event::Restarted { host: &core.hosts[host].name });
    }
}
