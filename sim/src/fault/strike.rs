//! Faults of hosts, devices, links and the subnet.

use verbsim_verbs::{AsyncEventKind, Element, Instant, LinkLayer, QpState};

use super::{Choice, Effect, Stage};
use crate::Event;
use crate::clock::Timer;
use crate::host::{DeviceId, Ending, HostId};
use crate::net::PortId;
use crate::world::World;

impl World {
    /// A fault strikes once. Those that act on packets or calls have nothing to do here.
    pub fn strike(&mut self, index: usize) {
        self.core.keep_faults_placed();
        let fault = &mut self.core.faults.list[index];
        if fault.stage != Stage::Waiting {
            return;
        }
        fault.stage = Stage::Struck;
        let (effect, restart_after) = (fault.spec.effect.clone(), fault.spec.restart_after);
        let (ports, end) = (fault.places.subject.clone().map(PortId), fault.window.end);
        let host = self.host_struck_by(index);
        if matches!(effect, Effect::LinkDown { .. } | Effect::Pause { .. }) && end < Instant::MAX {
            self.core.clock.schedule(end, Timer::Heal(index));
        }
        (self.core.checker.striking, self.core.faults.has_struck) = (Some(index), true);
        let struck = match effect {
            Effect::SmRestart => self.restart_subnet_manager(),
            Effect::Crash { .. } => {
                let back_at = restart_after.map(|after| self.core.clock.now() + after);
                host.is_some_and(|host| self.crash(host, back_at))
            }
            Effect::Pause { .. } => host.inspect(|host| self.core.pause(*host)).is_some(),
            Effect::DeviceRemove { .. } => {
                ports.filter(|port| self.remove_device(self.core.ports[*port].device)).count() > 0
            }
            Effect::DeviceFatal { .. } => {
                ports.filter(|port| self.fail_device(self.core.ports[*port].device)).count() > 0
            }
            Effect::AddressChange { .. } => ports.filter(|port| self.readdress(*port)).count() > 0,
            Effect::LinkDown { .. } => ports.inspect(|port| self.take_link_down(*port)).count() > 0,
            Effect::QpError { .. } => self.fail_qps(index),
            _ => false,
        };
        self.core.checker.striking = None;
        self.core.faults.list[index].hits += u64::from(struck);
        if struck {
            self.core.trace.note_mishap(self.core.clock.now());
        }
    }

    fn host_struck_by(&self, index: usize) -> Option<HostId> {
        let port = self.core.faults.list[index].places.subject.clone().next()?;
        Some(self.core.ports.get(port as usize)?.host)
    }

    /// Ends a fault, at its time or sooner, and undoes what lasts only as long as it does.
    pub fn end_fault(&mut self, index: usize) {
        let (now, host) = (self.core.clock.now(), self.host_struck_by(index));
        self.core.release_packets(index);
        let fault = &mut self.core.faults.list[index];
        fault.window.end = fault.window.end.min(now);
        if std::mem::replace(&mut fault.stage, Stage::Healed) != Stage::Struck || fault.hits == 0 {
            return;
        }
        match (&fault.spec.effect, host) {
            (Effect::LinkDown { .. }, _) => {
                fault.places.subject.clone().for_each(|port| self.bring_link_up(PortId(port)));
            }
            (Effect::Pause { .. }, Some(host)) => self.core.resume(host),
            (Effect::Crash { .. }, Some(host)) if self.core.hosts[host].crashed => {
                self.schedule_restart(host, now);
            }
            _ => {}
        }
    }

    fn bring_link_up(&mut self, port: PortId) {
        self.core.ports[port].outages -= 1;
        if self.core.ports[port].outages == 0 {
            self.announce(port, AsyncEventKind::PortActive);
        }
    }

    fn readdress(&mut self, port: PortId) -> bool {
        self.core.note_address_change(port);
        let event = self.core.change_address(port);
        event.inspect(|event| self.announce(port, *event)).is_some()
    }

    fn fail_qps(&mut self, index: usize) -> bool {
        let (fault, late) = (&self.core.faults.list[index], &self.core.late);
        let victims = self.qps.select(|_, qp| {
            let chosen = match &fault.spec.choice {
                Choice::Nth(ordinals) => ordinals.contains(&late.ordinal(qp.handle)),
                _ => true,
            };
            let working = !matches!(qp.state, QpState::Reset | QpState::Error);
            chosen && working && fault.places.subject.contains(&qp.port.0)
        });
        victims.into_iter().inspect(|qp| self.qps[*qp].fail_fatally(&mut self.core)).count() > 0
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

    fn fail_device(&mut self, device: DeviceId) -> bool {
        if self.core.devices[device].failed {
            return false;
        }
        self.core.raise_on_device(device, AsyncEventKind::DeviceFatal, Element::Device);
        self.core.devices[device].failed = true;
        for handle in self.qps.select(|owner, _| owner.device == device) {
            self.qps[handle].fail(&mut self.core);
        }
        true
    }

    fn remove_device(&mut self, device: DeviceId) -> bool {
        if self.core.devices[device].removed {
            return false;
        }
        self.fail_device(device);
        self.core.devices[device].removed = true;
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
            self.schedule_restart(host, at);
        }
        let (core, restarts) = (&mut self.core, back_at.is_some());
        core.trace.record(core.clock.now(), [host.0.into()]);
        core.trace
            .emit(core.clock.now(), || Event::Crashed { host: &core.hosts[host].name, restarts });
        true
    }

    fn schedule_restart(&mut self, host: HostId, at: Instant) {
        let state = &mut self.core.hosts[host];
        state.will_restart = true;
        self.core.clock.schedule(at, Timer::Restart(host, state.incarnation));
    }

    /// Says whether the host was still down from the crash that ended this incarnation.
    pub fn restart(&mut self, host: HostId, incarnation: u32) -> bool {
        let core = &mut self.core;
        if core.hosts[host].incarnation != incarnation {
            return false;
        }
        core.number_processes();
        core.hosts[host].incarnation += 1;
        (core.hosts[host].crashed, core.hosts[host].will_restart) = (false, false);
        core.trace.emit(core.clock.now(), || Event::Restarted { host: &core.hosts[host].name });
        true
    }
}
