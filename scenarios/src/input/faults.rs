//! Reading `faults`.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;
use std::time::Duration;

use verbsim_sim::{Call, Decision, Fault, PacketFilter, Packets, Quirk, SimError};
use verbsim_verbs::Errno;

use super::error::Result;
use super::hosts::Hosts;
use super::node::{Fields, Node};
use super::suggest::{quote, unknown};
use super::{Ids, typed, units};
use crate::limits;
use crate::scenario::Faults;

type ReadEffect = fn(&mut Reader<'_>, &mut Fields<'_>) -> Result<Fault>;

/// Each type of fault, and what reads its own keys.
const TYPES: &[(&str, ReadEffect)] = &[
    ("loss", loss),
    ("duplicate", |reader, fields| reader.per_packet(fields, Fault::duplicate)),
    ("reorder", reorder),
    ("delay", delay),
    ("corrupt", |reader, fields| reader.per_packet(fields, Fault::corrupt)),
    ("partition", partition),
    ("link_down", |reader, fields| lasting(Fault::link_down(reader.place(fields)?), fields)),
    ("sm_restart", |_, _| Ok(Fault::sm_restart())),
    ("crash", crash),
    ("device_remove", |reader, fields| Ok(Fault::device_remove(reader.place(fields)?))),
    ("device_fatal", |reader, fields| Ok(Fault::device_fatal(reader.place(fields)?))),
    ("address_change", |reader, fields| Ok(Fault::address_change(reader.place(fields)?))),
    ("pause", |reader, fields| lasting(Fault::pause(reader.host(fields)?), fields)),
    ("qp_error", qp_error),
    ("fail_call", fail_call),
    ("timing", timing),
];

pub(super) fn read(node: Node<'_>, hosts: &Hosts) -> Result<Faults> {
    let items = node.list()?;
    if let Some(extra) = items.get(limits::FAULTS) {
        return Err(extra.problem(format!("this is over the limit of {} faults", limits::FAULTS)));
    }
    let mut reader = Reader { hosts, faults: Faults::default() };
    let mut ids = Ids::default();
    let mut counts = BTreeMap::new();
    for item in items {
        let fault = item.object(|fields| {
            let (name, read_effect) = typed(fields, "fault", TYPES)?;
            let number = counts.entry(name).and_modify(|count| *count += 1).or_insert(1);
            let id = ids.claim(fields, format!("{name}{number}"))?;
            let fault = read_effect(&mut reader, fields)?.id(&id);
            Ok((id, reader.start(fault, fields)?))
        })?;
        reader.faults.list.push(fault);
    }
    Ok(reader.faults)
}

/// A fault to inject into a run. It has no id unless it is given one, so the run picks a free one.
pub(super) fn read_one(node: Node<'_>, hosts: &Hosts) -> Result<Fault> {
    let mut reader = Reader { hosts, faults: Faults::default() };
    node.object(|fields| {
        let (_, read_effect) = typed(fields, "fault", TYPES)?;
        let id = fields.optional("id", |node| node.name(&['.']))?;
        let fault = id.into_iter().fold(read_effect(&mut reader, fields)?, Fault::id);
        reader.start(fault, fields)
    })
}

struct Reader<'a> {
    hosts: &'a Hosts,
    faults: Faults,
}

impl Reader<'_> {
    fn start(&self, fault: Fault, fields: &mut Fields<'_>) -> Result<Fault> {
        match (fields.take("at"), fields.take("after")) {
            (None, None) => Ok(fault),
            (Some(at), None) => Ok(fault.at(at.time()?)),
            (None, Some(after)) if after.is_object() => after.object(|fields| {
                let filter = self.filter(fields)?;
                Ok(fault.after(filter, fields.optional("nth", ordinal)?.unwrap_or(1)))
            }),
            (None, Some(after)) => {
                Err(after
                    .invalid("should name a packet, as in {\"nth\": 5}; for a time, use \"at\""))
            }
            (Some(_), Some(after)) => Err(after.problem("give \"at\" or \"after\", not both")),
        }
    }

    fn filter(&self, fields: &mut Fields<'_>) -> Result<PacketFilter> {
        let packets = |node: Node<'_>| node.one_of("kind of packet", Packets::all());
        Ok(PacketFilter {
            from: fields.optional("from", |node| self.hosts.place(node))?,
            to: fields.optional("to", |node| self.hosts.place(node))?,
            packets: fields.optional("packets", packets)?.unwrap_or_default(),
        })
    }

    fn place(&self, fields: &mut Fields<'_>) -> Result<String> {
        self.hosts.place(fields.required("host")?)
    }

    fn host(&self, fields: &mut Fields<'_>) -> Result<&str> {
        Ok(&self.hosts.list[self.hosts.find(fields.required("host")?)?].name)
    }

    /// Reads which of the decisions that it is offered a fault takes.
    fn choice(&self, fields: &mut Fields<'_>, new: impl Fn(f64) -> Fault) -> Result<Fault> {
        let fault = match (fields.take("rate"), fields.take("nth")) {
            (None, None) => new(1.0),
            (Some(_), Some(nth)) => return Err(nth.problem("give \"rate\" or \"nth\", not both")),
            (Some(other), None) | (None, Some(other)) if fields.has("only") => {
                return Err(other.problem("give \"only\" in place of \"rate\" or \"nth\""));
            }
            (Some(rate), None) => new(rate.quantity(units::share)?),
            (None, Some(nth)) => new(1.0).nth(each(nth, ordinal)?),
        };
        self.decisions(fault, fields)
    }

    fn decisions(&self, fault: Fault, fields: &mut Fields<'_>) -> Result<Fault> {
        let decision = |node: Node<'_>| {
            let decision: Decision = parsed(node)?;
            let is_host = |name: &&str| self.hosts.list.iter().any(|host| host.name == *name);
            let stranger =
                [decision.host(), decision.peer()].into_iter().find(|name| !is_host(name));
            match stranger {
                Some(name) => Err(node.problem(format!("there is no host {}", quote(name)))),
                None if fault.could_take(&decision) => Ok(decision),
                None => Err(node.invalid(format!("is not a decision that {} makes", fault.kind()))),
            }
        };
        let list = |node: Node<'_>| -> Result<Vec<_>> {
            let items = if node.is_list() { node.list()? } else { vec![node] };
            items.into_iter().map(decision).collect()
        };
        let (only, except) = (fields.optional("only", list)?, fields.optional("except", list)?);
        Ok(only.into_iter().fold(fault, Fault::only).except(except.unwrap_or_default()))
    }

    /// Reads the keys that the faults of calls share.
    fn per_call(&self, fault: Fault, fields: &mut Fields<'_>) -> Result<Fault> {
        let place = fields.optional("host", |node| self.hosts.place(node))?;
        lasting(place.into_iter().fold(fault, Fault::on), fields)
    }

    /// Reads the keys that all packet faults share.
    fn per_packet(&self, fields: &mut Fields<'_>, new: impl Fn(f64) -> Fault) -> Result<Fault> {
        let mut fault = self.choice(fields, new)?;
        let PacketFilter { from, to, packets } = self.filter(fields)?;
        fault = from.into_iter().fold(fault, Fault::from);
        fault = to.into_iter().fold(fault, Fault::to);
        lasting(fault.packets(packets), fields)
    }

    fn may_hold_packets(&mut self, time: Duration) {
        self.faults.longest_delay += time;
    }
}

fn ordinal(node: Node<'_>) -> Result<u64> {
    node.integer(1..=u64::MAX)
}

fn each<T>(node: Node<'_>, read: impl Fn(Node<'_>) -> Result<T>) -> Result<Vec<T>> {
    node.one_or_more()?.into_iter().map(read).collect()
}

fn parsed<T: FromStr<Err = SimError>>(node: Node<'_>) -> Result<T> {
    node.text()?.trim().parse().map_err(|error: SimError| node.problem(error.to_string()))
}

fn lasting(fault: Fault, fields: &mut Fields<'_>) -> Result<Fault> {
    Ok(fields.optional("for", Node::span)?.into_iter().fold(fault, Fault::lasting))
}

fn loss(reader: &mut Reader<'_>, fields: &mut Fields<'_>) -> Result<Fault> {
    let has_rate = fields.has("rate");
    let fault = reader.per_packet(fields, Fault::loss)?;
    let Some(burst) = fields.take("burst") else { return Ok(fault) };
    match burst.quantity(units::number)? {
        _ if !has_rate => Err(fields.missing("rate")),
        length @ 1.0..=1e9 => Ok(fault.burst(length)),
        _ => Err(burst.invalid("is out of range; use a mean length of 1 to 1e9 packets")),
    }
}

fn reorder(reader: &mut Reader<'_>, fields: &mut Fields<'_>) -> Result<Fault> {
    let by = fields.optional("by", Node::span)?.unwrap_or(Duration::from_micros(10));
    reader.may_hold_packets(by);
    reader.per_packet(fields, |rate| Fault::reorder(rate, by))
}

fn delay(reader: &mut Reader<'_>, fields: &mut Fields<'_>) -> Result<Fault> {
    let (by, jitter) = (fields.optional("by", Node::time)?, fields.optional("jitter", Node::time)?);
    if by.is_none() && jitter.is_none() {
        return Err(fields.missing("by"));
    }
    let (by, jitter) = (by.unwrap_or_default(), jitter.unwrap_or_default());
    reader.may_hold_packets(by + jitter);
    reader.per_packet(fields, |rate| Fault::delay(rate, by, jitter))
}

fn partition(reader: &mut Reader<'_>, fields: &mut Fields<'_>) -> Result<Fault> {
    let node = fields.required("groups")?;
    let mut seen = BTreeSet::new();
    let mut place = |node: Node<'_>| match reader.hosts.place(node)? {
        place if seen.insert(place.clone()) => Ok(place),
        place => Err(node.problem(format!("{} is in the groups twice; keep one", quote(&place)))),
    };
    let group = |node: Node<'_>| node.items()?.into_iter().map(&mut place).collect();
    let groups = node.list()?.into_iter().map(group).collect::<Result<Vec<Vec<_>>>>()?;
    let one_way = fields.optional("one_way", Node::flag)?.unwrap_or(false);
    let fault = match (groups.len(), one_way) {
        (2, true) => Fault::partition(groups).one_way(),
        (2.., false) => Fault::partition(groups),
        (_, true) => return Err(node.problem("a one-way partition needs exactly two groups")),
        (_, false) => {
            return Err(node.problem("a partition needs two groups or more: [[\"a\"], [\"b\"]]"));
        }
    };
    lasting(fault, fields)
}

fn crash(reader: &mut Reader<'_>, fields: &mut Fields<'_>) -> Result<Fault> {
    let fault = Fault::crash(reader.host(fields)?);
    let downtime = fields.optional("restart_after", Node::time)?;
    reader.faults.restarts += u64::from(downtime.is_some());
    Ok(downtime.into_iter().fold(fault, Fault::restart_after))
}

fn qp_error(reader: &mut Reader<'_>, fields: &mut Fields<'_>) -> Result<Fault> {
    let fault = Fault::qp_error(reader.place(fields)?);
    Ok(fields.optional("nth", |nth| each(nth, ordinal))?.into_iter().fold(fault, Fault::nth))
}

fn fail_call(reader: &mut Reader<'_>, fields: &mut Fields<'_>) -> Result<Fault> {
    let mut fault = reader.choice(fields, Fault::fail_call)?;
    fault = fields.optional("call", |node| each(node, call))?.into_iter().fold(fault, Fault::calls);
    fault = fields.optional("errno", errno)?.into_iter().fold(fault, Fault::errno);
    reader.per_call(fault, fields)
}

fn call(node: Node<'_>) -> Result<Call> {
    let name = node.text()?.trim();
    match name.to_lowercase().parse::<Call>() {
        Ok(call) if call.can_fail() => Ok(call),
        Ok(_) => Err(node.invalid("has no way to report a failure")),
        Err(_) => {
            Err(node.problem(unknown("call", name, Call::ALL.iter().map(|call| call.name()))))
        }
    }
}

/// A name such as `ENOMEM`, or its number on Linux.
fn errno(node: Node<'_>) -> Result<Errno> {
    const LAST: i32 = 4095;
    if node.text().is_ok_and(|text| text.trim().starts_with(char::is_alphabetic)) {
        let named = (1..=LAST).map(Errno).filter(|errno| errno.to_string().starts_with('E'));
        return node.one_of("errno", named);
    }
    node.integer(1..=LAST).map(Errno)
}

fn timing(reader: &mut Reader<'_>, fields: &mut Fields<'_>) -> Result<Fault> {
    let quirk = |node: Node<'_>| node.one_of("kind of timing", Quirk::ALL.iter().copied());
    let quirks = fields.optional("quirks", |node| each(node, quirk))?;
    let by = fields.optional("by", Node::span)?;
    reader.may_hold_packets(by.unwrap_or(Duration::from_millis(1)));
    let fault = by.into_iter().fold(reader.decisions(Fault::timing(), fields)?, Fault::by);
    reader.per_call(quirks.into_iter().fold(fault, Fault::quirks), fields)
}
