//! Reading `workloads`.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::time::Duration;

use indexmap::IndexSet;
use verbsim_transports as transports;
use verbsim_transports::rendezvous::Completions;
use verbsim_verbs::AckTimeout;

use super::error::Result;
use super::hosts::Hosts;
use super::node::{Fields, Node};
use super::suggest::unknown;
use super::{Ids, exec, typed};
use crate::workload::rc::Connect;
use crate::workload::{Kind, Traffic, Workload, multicast, rc, ring};
use crate::{Outcome, limits};

/// Reads a type's own keys, and gives its participants' hosts.
type ReadKind = fn(&mut Reader<'_>, &mut Fields<'_>, Traffic) -> Result<(Vec<usize>, Kind)>;

/// Each type of workload.
const TYPES: &[(&str, ReadKind)] = &[
    ("multicast", multicast),
    ("ring", ring),
    ("rc", rc),
    ("rendezvous", rendezvous),
    ("exec", program),
];

/// Default depths shrink so that a queue of large messages takes no more than this.
const DEFAULT_QUEUE_BYTES: usize = 64 << 20;

pub(super) fn read(node: Node<'_>, hosts: &Hosts, timeout: Duration) -> Result<Vec<Workload>> {
    let mut reader = Reader { hosts, timeout, ids: Ids::default(), groups: BTreeSet::new() };
    let (mut workloads, mut afters) = (Vec::new(), Vec::new());
    let (mut participants, mut bytes) = (0, 0);
    for item in node.items()? {
        let (workload, after) = item.object(|fields| reader.workload(fields))?;
        participants += workload.hosts.len();
        bytes += workload.buffer_bytes();
        check_totals(item, participants, bytes)?;
        workloads.push(workload);
        afters.push(after);
    }
    for (index, after) in afters.into_iter().enumerate() {
        if let Some(node) = after {
            workloads[index].after = Some(predecessor(node, index, &workloads)?);
        }
    }
    if workloads.iter().all(Workload::is_background) {
        let message = "every workload is in the background, so the run would end at once";
        return Err(node.items()?[0].problem(message));
    }
    Ok(workloads)
}

fn check_totals(node: Node<'_>, participants: usize, bytes: u64) -> Result<()> {
    let excess = if participants > limits::PARTICIPANTS {
        format!("{participants} participants, over the limit of {}", limits::PARTICIPANTS)
    } else if bytes > limits::BUFFER_BYTES {
        let (needed, limit) = (bytes.div_ceil(1 << 30), limits::BUFFER_BYTES >> 30);
        format!("{needed} GiB of buffers, over the limit of {limit} GiB; lower a size or a depth")
    } else {
        return Ok(());
    };
    Err(node.problem(format!("with this one, the workloads need {excess}")))
}

/// Finds the workload that `node` names, unless waiting for it would close a cycle.
fn predecessor(node: Node<'_>, index: usize, workloads: &[Workload]) -> Result<usize> {
    let id = node.text()?.trim();
    let ids = || workloads.iter().map(|workload| &workload.id);
    let found = ids().position(|other| other == id);
    let found = found.ok_or_else(|| node.problem(unknown("workload", id, ids())))?;
    let chain = || std::iter::successors(Some(found), |link| workloads[*link].after);
    if chain().all(|link| link != index) {
        return Ok(found);
    }
    let cycle: Vec<_> = [index].into_iter().chain(chain()).map(|i| &*workloads[i].id).collect();
    Err(node.invalid(format!("makes a cycle, so none would start: {}", cycle.join(" after "))))
}

struct Reader<'a> {
    hosts: &'a Hosts,
    timeout: Duration,
    ids: Ids,
    groups: BTreeSet<Ipv4Addr>,
}

impl Reader<'_> {
    /// Also gives its `after`, which may name a workload further down.
    fn workload<'a>(&mut self, fields: &mut Fields<'a>) -> Result<(Workload, Option<Node<'a>>)> {
        let (name, read_kind) = typed(fields, "workload", TYPES)?;
        let id = self.ids.claim(fields, name.into())?;
        let traffic = if name == "exec" { Traffic::default() } else { traffic(fields)? };
        let (hosts, kind) = read_kind(self, fields, traffic)?;
        let at = fields.optional("at", |node| self.start(node))?.unwrap_or_default();
        let outcomes = fields.optional("outcome", outcomes)?.unwrap_or(vec![Outcome::Ok]);
        let workload = Workload { id, at, after: None, outcomes, traffic, hosts, kind };
        Ok((workload, fields.take("after")))
    }

    fn start(&self, node: Node<'_>) -> Result<Duration> {
        match node.time()? {
            at if at < self.timeout => Ok(at),
            _ => Err(node.invalid(format!("is not before the \"timeout\" of {:?}", self.timeout))),
        }
    }

    fn ends(&self, fields: &mut Fields<'_>) -> Result<Vec<usize>> {
        ["client", "server"].into_iter().map(|end| self.hosts.find(fields.required(end)?)).collect()
    }

    fn members(&self, fields: &mut Fields<'_>) -> Result<IndexSet<usize>> {
        let listed = fields.optional("members", |node| self.set(node, Some))?;
        Ok(listed.unwrap_or_else(|| (0..self.hosts.list.len()).collect()))
    }

    /// A list of hosts, each of them once, and each as `seat` numbers it.
    fn set(
        &self,
        node: Node<'_>,
        seat: impl Fn(usize) -> Option<usize>,
    ) -> Result<IndexSet<usize>> {
        let mut set = IndexSet::new();
        for item in node.items()? {
            let seat = seat(self.hosts.find(item)?);
            if !set.insert(seat.ok_or_else(|| item.invalid("is not among the \"members\""))?) {
                return Err(item.invalid("is listed twice; keep one"));
            }
        }
        Ok(set)
    }

    /// Each workload has a group of its own, or it would take another's messages for inventions.
    fn group(&mut self, fields: &mut Fields<'_>) -> Result<Ipv4Addr> {
        let Some(node) = fields.take("group") else {
            let mut group = Ipv4Addr::new(239, 86, 0, 1);
            while !self.groups.insert(group) {
                group = Ipv4Addr::from_bits(group.to_bits() + 1);
            }
            return Ok(group);
        };
        match node.text()?.trim().parse().ok().filter(Ipv4Addr::is_multicast) {
            Some(group) if self.groups.insert(group) => Ok(group),
            Some(_) => Err(node.invalid("is another workload's group; give each its own")),
            None => Err(node.invalid("should be an IPv4 multicast address, such as \"239.1.2.3\"")),
        }
    }
}

fn traffic(fields: &mut Fields<'_>) -> Result<Traffic> {
    Ok(Traffic {
        messages: fields.optional("messages", |n| n.integer(1..=limits::MESSAGES))?.unwrap_or(100),
        size: fields.optional("size", size)?.unwrap_or(256),
        interval: fields.optional("interval", Node::time)?.unwrap_or_default(),
    })
}

fn size(node: Node<'_>) -> Result<usize> {
    node.size(0..=limits::MESSAGE_BYTES)
}

fn outcomes(node: Node<'_>) -> Result<Vec<Outcome>> {
    let each = Outcome::ALL.chunks(1).map(|outcome| (outcome[0].to_string(), outcome));
    let choices: Vec<_> = each.chain([("any".into(), Outcome::ALL)]).collect();
    let named = node.one_or_more()?.into_iter().map(|item| item.keyword("outcome", &choices));
    Ok(named.collect::<Result<Vec<_>>>()?.concat())
}

/// A default depth, or less if buffers of this size would take too much memory.
fn affordable(depth: u32, size: usize) -> u32 {
    depth.min((DEFAULT_QUEUE_BYTES / size.max(1)).max(2) as u32)
}

fn depth(fields: &mut Fields<'_>, key: &'static str, least: u32) -> Result<Option<u32>> {
    fields.optional(key, |node| node.integer(least..=limits::DEPTH))
}

fn multicast(
    reader: &mut Reader<'_>,
    fields: &mut Fields<'_>,
    traffic: Traffic,
) -> Result<(Vec<usize>, Kind)> {
    let members = reader.members(fields)?;
    let senders =
        fields.optional("senders", |n| reader.set(n, |host| members.get_index_of(&host)))?;
    let senders = senders.map_or_else(|| (0..members.len()).collect(), Vec::from_iter);
    let mut config = transports::multicast::Config::default().max_message(traffic.size);
    config.recv_depth = depth(fields, "recv_depth", 1)?.unwrap_or(config.recv_depth);
    let settings = multicast::Settings { group: reader.group(fields)?, senders, config };
    Ok((Vec::from_iter(members), Kind::Multicast(settings)))
}

fn ring(
    reader: &mut Reader<'_>,
    fields: &mut Fields<'_>,
    traffic: Traffic,
) -> Result<(Vec<usize>, Kind)> {
    let members = reader.members(fields)?;
    let mut config = transports::ring::Config::default().max_message(traffic.size);
    // A port for each group lets a host be in several rings.
    config.port += reader.groups.len() as u16;
    let settings = ring::Settings { group: reader.group(fields)?, config };
    Ok((Vec::from_iter(members), Kind::Ring(settings)))
}

fn rc(
    reader: &mut Reader<'_>,
    fields: &mut Fields<'_>,
    Traffic { size, .. }: Traffic,
) -> Result<(Vec<usize>, Kind)> {
    let hosts = reader.ends(fields)?;
    let retries = |node: Node<'_>| node.integer(0..=7);
    let connect = |n: Node<'_>| n.keyword("address", &[("ip", Connect::Ip), ("gid", Connect::Gid)]);
    let mut config = transports::rc::Config::default().max_message(size);
    config.send_depth =
        depth(fields, "send_depth", 1)?.unwrap_or(affordable(config.send_depth, size));
    config.recv_depth =
        depth(fields, "recv_depth", 2)?.unwrap_or(affordable(config.recv_depth, size));
    config.ack_timeout = fields.optional("ack_timeout", |n| n.integer(0..=31))?.map(AckTimeout);
    config.retry_count = fields.optional("retry_count", retries)?.unwrap_or(7);
    config.rnr_retry = fields.optional("rnr_retry", retries)?.unwrap_or(config.rnr_retry);
    let settings = rc::Settings {
        echo: fields.optional("echo", Node::flag)?.unwrap_or(false),
        window: fields.optional("window", |node| node.integer(1..=u32::MAX))?.unwrap_or(64),
        connect: fields.optional("connect", connect)?.unwrap_or(Connect::Ip),
        failover: fields.optional("failover", Node::flag)?.unwrap_or(false),
        config,
    };
    if settings.failover && (settings.echo || settings.connect == Connect::Gid) {
        return Err(fields
            .node()
            .problem("\"failover\" works by IP address, and without \"echo\""));
    }
    Ok((hosts, Kind::Rc(settings)))
}

fn rendezvous(
    reader: &mut Reader<'_>,
    fields: &mut Fields<'_>,
    traffic: Traffic,
) -> Result<(Vec<usize>, Kind)> {
    let hosts = reader.ends(fields)?;
    let modes = [("poll", Completions::Poll), ("events", Completions::Events)];
    let completions = fields.optional("completions", |node| node.keyword("mode", &modes))?;
    let mut config = transports::rendezvous::Config::default();
    config.completions = completions.unwrap_or(Completions::Poll);
    config.eager_limit =
        fields.optional("eager_limit", size)?.unwrap_or(32 << 10).min(traffic.size);
    config.send_depth = affordable(config.send_depth, config.eager_limit);
    config.recv_depth = affordable(config.recv_depth, config.eager_limit);
    config.max_transfers = affordable(config.max_transfers.into(), traffic.size) as u8;
    config.room = (usize::from(config.max_transfers) + 1) * traffic.size;
    Ok((hosts, Kind::Rendezvous(config)))
}

fn program(
    reader: &mut Reader<'_>,
    fields: &mut Fields<'_>,
    _: Traffic,
) -> Result<(Vec<usize>, Kind)> {
    let host = reader.hosts.find(fields.required("host")?)?;
    Ok((vec![host], Kind::Exec(exec::read(fields)?)))
}
