//! Checking `faults` against the hosts, and making the simulator's faults of them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use verbsim_sim::{Decision, Fault, PacketFilter};

use super::Ids;
use super::error::Result;
use super::fault_keys::{self as keys, Type};
use super::hosts::Hosts;
use super::node::Node;
use super::object::missing;
use super::suggest::quote;
use crate::scenario::Faults;

pub(super) fn check(written: Vec<keys::Fault<'_>>, hosts: &Hosts) -> Result<Faults> {
    let mut maker = Maker { hosts, faults: Faults::default() };
    let mut ids = Ids::default();
    let mut counts = BTreeMap::new();
    for fault in written {
        let name = fault.effect.name();
        let number = counts.entry(name).and_modify(|count| *count += 1).or_insert(1);
        let id = ids.claim(fault.node, fault.id, &format!("{name}{number}"))?;
        let fault = maker.fault(fault)?.id(&id);
        maker.faults.list.push((id, fault));
    }
    Ok(maker.faults)
}

/// A fault to inject into a run. It has no id unless it is given one, so the run picks a free one.
pub(super) fn check_one(written: keys::Fault<'_>, hosts: &Hosts) -> Result<Fault> {
    let id = written.id.map(|(_, id)| id);
    let fault = Maker { hosts, faults: Faults::default() }.fault(written)?;
    Ok(id.into_iter().fold(fault, Fault::id))
}

struct Maker<'a> {
    hosts: &'a Hosts,
    faults: Faults,
}

impl Maker<'_> {
    fn fault(&mut self, written: keys::Fault<'_>) -> Result<Fault> {
        let fault = self.effect(written.effect)?;
        match (written.at, written.after) {
            (None, None) => Ok(fault),
            (Some([at, last]), None) if at == last => Ok(fault.at(at)),
            (Some([first, last]), None) => Ok(fault.between(first, last)),
            (None, Some(after)) => Ok(fault.after(self.filter(after.filter)?, after.nth)),
            (Some(_), Some(after)) => Err(after.node.problem("give \"at\" or \"after\", not both")),
        }
    }

    fn effect(&mut self, effect: Type<'_>) -> Result<Fault> {
        let hosts = self.hosts;
        let place = |keys: keys::Place<'_>| hosts.place(keys.host);
        let host = |node| hosts.find(node).map(|index| &*hosts.list[index].name);
        Ok(match effect {
            Type::Loss(keys) => self.loss(keys)?,
            Type::Duplicate(keys) => self.per_packet(keys, Fault::duplicate)?,
            Type::Reorder(keys::Reorder { shared, by, .. }) => {
                self.faults.longest_delay += by;
                self.per_packet(shared, |rate| Fault::reorder(rate, by))?
            }
            Type::Delay(keys) => self.delay(keys)?,
            Type::Corrupt(keys) => self.per_packet(keys, Fault::corrupt)?,
            Type::Partition(keys) => self.partition(keys)?,
            Type::LinkDown(keys) => rounds(Fault::link_down(self.links(&keys)?), keys.rounds)?,
            Type::SwitchDown(keys) => {
                rounds(Fault::switch_down(hosts.switch(keys.switch)?), keys.rounds)?
            }
            Type::Degrade(keys::Degrade { shared, bandwidth, .. }) => {
                self.faults.slowest_link =
                    self.faults.slowest_link.into_iter().chain([bandwidth]).min();
                rounds(Fault::degrade(self.links(&shared)?, bandwidth), shared.rounds)?
            }
            Type::PauseStorm(keys) => {
                self.faults.longest_delay += keys.rounds.lasting.span.unwrap_or_default();
                rounds(Fault::pause_storm(place(keys.place)?), keys.rounds)?
            }
            Type::SmRestart(keys::Nothing { .. }) => Fault::sm_restart(),
            Type::Crash(keys) => {
                self.faults.restarts += u64::from(keys.restart_after.is_some());
                let fault = Fault::crash(host(keys.host)?);
                keys.restart_after.into_iter().fold(fault, Fault::restart_after)
            }
            Type::DeviceRemove(keys) => Fault::device_remove(place(keys)?),
            Type::DeviceFatal(keys) => Fault::device_fatal(place(keys)?),
            Type::AddressChange(keys) => Fault::address_change(place(keys)?),
            Type::Pause(keys) => rounds(Fault::pause(host(keys.host)?), keys.rounds)?,
            Type::QpError(keys) => {
                keys.nth.into_iter().fold(Fault::qp_error(place(keys.place)?), Fault::nth)
            }
            Type::FailCall(keys) => self.fail_call(keys)?,
            Type::Timing(keys) => self.timing(keys)?,
            Type::Schedule(keys) => self.schedule(keys)?,
            Type::Chaos(keys) => self.chaos(keys)?,
        })
    }

    /// The place or the link that a fault of links names.
    fn links(&self, keys: &keys::LinkDown<'_>) -> Result<String> {
        match (keys.host, keys.link) {
            (Some(host), None) => self.hosts.place(host),
            (None, Some(link)) => self.hosts.link(link),
            (Some(_), Some(link)) => Err(link.problem("give \"host\" or \"link\", not both")),
            (None, None) if self.hosts.parts.links.is_empty() => Err(missing(keys.node, "host")),
            (None, None) => {
                Err(keys.node.problem("this object needs the key \"host\" or \"link\""))
            }
        }
    }

    fn loss(&self, keys::Loss { node, shared, burst }: keys::Loss<'_>) -> Result<Fault> {
        if burst.is_some() && shared.choice.rate.is_none() {
            return Err(missing(node, "rate"));
        }
        Ok(burst.into_iter().fold(self.per_packet(shared, Fault::loss)?, Fault::burst))
    }

    fn delay(&mut self, keys: keys::Delay<'_>) -> Result<Fault> {
        if keys.by.is_none() && keys.jitter.is_none() {
            return Err(missing(keys.node, "by"));
        }
        let (by, jitter) = (keys.by.unwrap_or_default(), keys.jitter.unwrap_or_default());
        self.faults.longest_delay += by + jitter;
        self.per_packet(keys.shared, |rate| Fault::delay(rate, by, jitter))
    }

    fn partition(&self, keys: keys::Partition<'_>) -> Result<Fault> {
        let (node, groups) = keys.groups;
        let mut seen = BTreeSet::new();
        let mut place = |node: Node<'_>| match self.hosts.place(node)? {
            place if seen.insert(place.clone()) => Ok(place),
            _ => Err(node.invalid("is in the groups twice; keep one")),
        };
        let group = |group: Vec<Node<'_>>| group.into_iter().map(&mut place).collect();
        let groups = groups.into_iter().map(group).collect::<Result<Vec<Vec<_>>>>()?;
        let fault = match (groups.len(), keys.one_way) {
            (2, true) => Fault::partition(groups).one_way(),
            (2.., false) => Fault::partition(groups),
            (_, true) => return Err(node.problem("a one-way partition needs exactly two groups")),
            (_, false) => {
                let message = "a partition needs two groups or more: [[\"a\"], [\"b\"]]";
                return Err(node.problem(message));
            }
        };
        Ok(lasting(fault, keys.lasting))
    }

    fn fail_call(&self, keys: keys::FailCall<'_>) -> Result<Fault> {
        let fault = self.choice(keys.choice, Fault::fail_call)?;
        let fault = keys.call.into_iter().fold(fault, Fault::calls);
        self.per_call(keys.errno.into_iter().fold(fault, Fault::errno), keys.shared)
    }

    fn timing(&mut self, keys: keys::Timing<'_>) -> Result<Fault> {
        self.faults.longest_delay += keys.by.unwrap_or(Duration::from_millis(1));
        let fault = self.decisions(Fault::timing(), keys.decisions)?;
        let fault = keys.by.into_iter().fold(fault, Fault::by);
        self.per_call(keys.quirks.into_iter().fold(fault, Fault::quirks), keys.shared)
    }

    fn schedule(&mut self, keys: keys::Schedule<'_>) -> Result<Fault> {
        self.faults.longest_delay += keys.by.unwrap_or(Duration::from_micros(200));
        let fault = self.decisions(Fault::schedule(), keys.decisions)?;
        self.per_call(keys.by.into_iter().fold(fault, Fault::by), keys.shared)
    }

    fn chaos(&mut self, keys: keys::Chaos<'_>) -> Result<Fault> {
        // A datagram can be delayed, and its receiver descheduled.
        self.faults.longest_delay += Duration::from_millis(2);
        let fault = self.decisions(Fault::chaos(), keys.decisions)?;
        self.per_call(keys.by.into_iter().fold(fault, Fault::by), keys.shared)
    }

    fn per_packet(&self, keys: keys::PerPacket<'_>, new: impl Fn(f64) -> Fault) -> Result<Fault> {
        let mut fault = self.choice(keys.choice, new)?;
        let PacketFilter { from, to, link, packets, .. } = self.filter(keys.filter)?;
        fault = from.into_iter().fold(fault, Fault::from);
        fault = to.into_iter().fold(fault, Fault::to);
        fault = link.into_iter().fold(fault, Fault::link);
        Ok(lasting(fault.packets(packets), keys.lasting))
    }

    fn per_call(&self, fault: Fault, keys: keys::PerCall<'_>) -> Result<Fault> {
        Ok(lasting(self.place(keys.host)?.into_iter().fold(fault, Fault::on), keys.lasting))
    }

    fn filter(&self, keys: keys::Filter<'_>) -> Result<PacketFilter> {
        let (from, to) = (self.place(keys.from)?, self.place(keys.to)?);
        let mut filter = PacketFilter::default().packets(keys.packets);
        (filter.from, filter.to) = (from, to);
        filter.link = keys.link.map(|node| self.hosts.link(node)).transpose()?;
        Ok(filter)
    }

    fn place(&self, node: Option<Node<'_>>) -> Result<Option<String>> {
        node.map(|node| self.hosts.place(node)).transpose()
    }

    /// Sets which of the decisions that it is offered a fault takes.
    fn choice(&self, keys: keys::Choice<'_>, new: impl Fn(f64) -> Fault) -> Result<Fault> {
        let fault = match (keys.rate, keys.nth) {
            (None, None) => new(1.0),
            (Some(_), Some((nth, _))) => {
                return Err(nth.problem("give \"rate\" or \"nth\", not both"));
            }
            (Some((other, _)), None) | (None, Some((other, _)))
                if keys.decisions.only.is_some() =>
            {
                return Err(other.problem("give \"only\" in place of \"rate\" or \"nth\""));
            }
            (Some((_, rate)), None) => new(rate),
            (None, Some((_, nth))) => new(1.0).nth(nth),
        };
        self.decisions(fault, keys.decisions)
    }

    fn decisions(&self, fault: Fault, keys: keys::Decisions<'_>) -> Result<Fault> {
        let check = |(node, decision): (Node<'_>, Decision)| {
            let names = [decision.host(), decision.peer()];
            let stranger = names.into_iter().find(|name| !self.hosts.has(name));
            match stranger {
                Some(name) => Err(node.problem(format!("there is no host {}", quote(name)))),
                None if fault.could_take(&decision) => Ok(decision),
                None => Err(node.invalid(format!("is not a decision that {} makes", fault.kind()))),
            }
        };
        let list = |list: Vec<_>| list.into_iter().map(check).collect::<Result<Vec<_>>>();
        let (only, except) = (keys.only.map(list).transpose()?, list(keys.except)?);
        Ok(only.into_iter().fold(fault, Fault::only).except(except))
    }
}

fn rounds(
    fault: Fault,
    keys::Rounds { node, lasting: span, every, times }: keys::Rounds<'_>,
) -> Result<Fault> {
    const USUAL_TIMES: u32 = 10;
    let fault = match (span.span, every, times) {
        (_, None, None) => fault,
        (_, None, Some(_)) => return Err(missing(node, "every")),
        (None, Some(_), _) => return Err(missing(node, "for")),
        (Some(span), Some((node, period)), _) if period <= span => {
            return Err(node.invalid("should be longer than \"for\""));
        }
        (_, Some((_, period)), _) => fault.repeat(period, times.map_or(USUAL_TIMES, |(_, it)| it)),
    };
    Ok(lasting(fault, span))
}

fn lasting(fault: Fault, keys: keys::Lasting<'_>) -> Fault {
    keys.span.into_iter().fold(fault, Fault::lasting)
}
