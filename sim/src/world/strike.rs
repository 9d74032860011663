//! Carrying out the faults of hosts, devices, links and the subnet, and undoing them.

use std::ops::Range;

use verbsim_verbs::{AsyncEvent, AsyncEventKind, Element, Instant, LinkLayer};

use super::World;
use crate::check::Actor;
use crate::fabric::AnyLink;
use crate::fault::{Blow, Faults, Strike};
use crate::host::Ending;
use crate::id::{DeviceId, FaultId, HostId, PortId};
use crate::outbox::Event;
use crate::{Fault, SimError, observe};

impl World {
    /// Adds a fault in mid-run, and gives its id.
    pub fn inject(&mut self, fault: Fault) -> Result<String, SimError> {
        let (fault, env) = (self.env.faults.name(fault), &mut self.env);
        Faults::check_places(&fault, &env.topology)?;
        let id = env.add_fault(fault)?;
        if env.faults.window(id).contains(&env.now()) {
            self.strike(id);
        }
        Ok(self.env.faults.id(id).into())
    }

    /// Faults that act on packets or calls have nothing to do here.
    pub(super) fn strike(&mut self, fault: FaultId) {
        let env = &mut self.env;
        env.faults.keep_placed(&env.topology);
        let Some(blow) = env.faults.begin_strike(fault, &mut env.clock) else { return };
        if self.carry_out(fault, blow) {
            self.env.faults.count_hit(fault);
            self.env.trace.note_mishap(self.env.now());
        }
        self.settle(Actor::Fault(fault));
    }

    /// Says whether the strike changed anything.
    fn carry_out(&mut self, fault: FaultId, blow: Blow) -> bool {
        let place = blow.ports.clone();
        let (host, ports) = (self.host_at(&place), place.clone().map(PortId));
        let mut each_port = |act: fn(&mut Self, PortId) -> bool| {
            ports.clone().fold(false, |any, port| act(self, port) | any)
        };
        match blow.strike {
            Strike::LinkDown | Strike::SwitchDown | Strike::Degrade { .. } | Strike::PauseStorm => {
                self.damage_links(fault, &blow, true)
            }
            Strike::AddressChange => each_port(Self::readdress),
            Strike::DeviceFatal => {
                each_port(|it, port| it.fail_device(it.env.topology[port].device))
            }
            Strike::DeviceRemove => {
                each_port(|it, port| it.remove_device(it.env.topology[port].device))
            }
            Strike::SmRestart => self.restart_subnet_manager(),
            Strike::Pause => host.inspect(|host| self.hosts.pause(*host)).is_some(),
            Strike::Crash { restart_after } => {
                let back_at = restart_after.map(|after| self.env.now() + after);
                host.is_some_and(|host| self.crash(host, back_at))
            }
            Strike::QpError { nth } => {
                self.nic.fail_fatally(&mut self.env, &mut self.fabric, None, |qp| {
                    place.contains(&qp.port.0)
                        && nth.as_ref().is_none_or(|it| it.contains(&qp.ordinal))
                })
            }
        }
    }

    /// Ends a fault, at its time or sooner, and undoes what lasts only as long as it does.
    pub fn heal(&mut self, fault: FaultId) {
        self.fabric.release(&mut self.env, fault);
        let now = self.env.now();
        let Some(blow) = self.env.faults.end(fault, &mut self.env.clock) else { return };
        self.damage_links(fault, &blow, false);
        match (blow.strike, self.host_at(&blow.ports)) {
            (Strike::Pause, Some(host)) => self.hosts.resume(&mut self.env.clock, host),
            (Strike::Crash { .. }, Some(host)) if self.env.topology[host].crashed => {
                self.hosts.schedule_restart(&mut self.env.clock, host, now);
            }
            _ => {}
        }
        self.settle(Actor::Other);
    }

    /// Begins or ends what a strike does to links. Says whether that is anything.
    fn damage_links(&mut self, fault: FaultId, blow: &Blow, is_on: bool) -> bool {
        let own = blow.ports.clone().map(|port| AnyLink::Port(PortId(port)));
        let mut links: Vec<_> = own.chain(blow.link.map(AnyLink::Trunk)).collect();
        if let Some((switch, network)) = blow.switch.zip(self.fabric.network()) {
            let ports =
                self.env.topology.port_ids().filter(|it| self.env.topology[*it].leaf == switch);
            links.extend(network.links_of(switch).into_iter().map(AnyLink::Trunk));
            links.extend(ports.map(AnyLink::Port));
        }
        links
            .into_iter()
            .fold(false, |any, link| self.damage_link(fault, &blow.strike, link, is_on) | any)
    }

    fn damage_link(&mut self, fault: FaultId, strike: &Strike, link: AnyLink, is_on: bool) -> bool {
        let Self { env, fabric, .. } = self;
        match (strike, link) {
            (Strike::Degrade { bandwidth }, _) => {
                return fabric.degrade(env, link, fault, is_on.then_some(*bandwidth));
            }
            (Strike::PauseStorm, AnyLink::Port(port)) => {
                return fabric.storm(env, port, fault, is_on);
            }
            (Strike::LinkDown | Strike::SwitchDown, AnyLink::Trunk(link)) => {
                fabric.hold_down(env, link, fault, is_on);
            }
            (Strike::LinkDown | Strike::SwitchDown, AnyLink::Port(port)) if is_on => {
                self.take_link_down(port);
            }
            (Strike::LinkDown | Strike::SwitchDown, AnyLink::Port(port)) => {
                self.bring_link_up(port)
            }
            _ => return false,
        }
        true
    }

    fn host_at(&self, place: &Range<u32>) -> Option<HostId> {
        let port = self.env.topology.port_ids().nth(place.clone().next()? as usize)?;
        Some(self.env.topology[port].host)
    }

    fn announce(&mut self, port: PortId, kind: AsyncEventKind) {
        let (device, element) =
            (self.env.topology[port].device, Element::Port(self.env.topology[port].number));
        self.nic.announce(&mut self.env, device, AsyncEvent { kind, element });
    }

    fn take_link_down(&mut self, port: PortId) {
        if self.env.topology.hold_link_down(port, true) {
            self.fabric.on_port_change(&mut self.env, port);
            self.announce(port, AsyncEventKind::PortError);
            if self.env.topology.link_layer() == LinkLayer::InfiniBand {
                self.manager().void_joins(|joined| joined == port);
            }
        }
    }

    fn bring_link_up(&mut self, port: PortId) {
        if self.env.topology.hold_link_down(port, false) {
            self.fabric.on_port_change(&mut self.env, port);
            self.announce(port, AsyncEventKind::PortActive);
        }
    }

    fn readdress(&mut self, port: PortId) -> bool {
        let (lid, gid_index) = (self.env.topology[port].lid, self.env.topology[port].ip_gid_index);
        let Some(kind) = self.env.topology.change_address(port) else { return false };
        self.env.emit(Event::AddressChanged { port, lid, gid_index });
        self.announce(port, kind);
        true
    }

    fn restart_subnet_manager(&mut self) -> bool {
        if self.env.topology.link_layer() != LinkLayer::InfiniBand {
            return false;
        }
        for port in self.env.topology.port_ids() {
            if self.env.topology[port].is_link_up() {
                self.announce(port, AsyncEventKind::ClientReregister);
            }
        }
        self.manager().void_joins(|_| true);
        true
    }

    fn fail_device(&mut self, device: DeviceId) -> bool {
        if self.env.topology[device].failed {
            return false;
        }
        let event = AsyncEvent { kind: AsyncEventKind::DeviceFatal, element: Element::Device };
        self.nic.announce(&mut self.env, device, event);
        self.env.topology.fail_device(device);
        for qp in self.nic.qps().select(|owner, _| owner.device == device) {
            self.nic.fail_qp(&mut self.env, &mut self.fabric, qp);
        }
        true
    }

    fn remove_device(&mut self, device: DeviceId) -> bool {
        if self.env.topology[device].removed {
            return false;
        }
        self.fail_device(device);
        self.env.topology.remove_device(device);
        self.manager().announce_removal(device);
        true
    }

    fn crash(&mut self, host: HostId, back_at: Option<Instant>) -> bool {
        if self.env.topology[host].crashed {
            return false;
        }
        self.env.topology.set_crashed(host, true);
        self.hosts.sockets.forget(host);
        for process in self.hosts.host(host).processes.clone() {
            self.end_process(process, Ending::Crash);
        }
        self.env.topology[host].device_ids().for_each(|device| self.nic.restart_numbers(device));
        if let Some(at) = back_at {
            self.hosts.schedule_restart(&mut self.env.clock, host, at);
        }
        self.env.record([host.0.into()]);
        let restarts = back_at.is_some();
        self.env.show(|topology| observe::Event::Crashed { host: &topology[host].name, restarts });
        true
    }

    /// Says whether the host was still down from the crash that ended this incarnation.
    pub(super) fn restart(&mut self, host: HostId, incarnation: u32) -> bool {
        let was_down = self.hosts.restart(host, incarnation);
        if was_down {
            self.env.topology.set_crashed(host, false);
            self.env.show(|topology| observe::Event::Restarted { host: &topology[host].name });
        }
        was_down
    }
}
