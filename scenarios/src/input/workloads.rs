//! Checking `workloads` against the hosts, each other and the limits.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::Duration;

use indexmap::IndexSet;
use verbsim_transports as transports;
use verbsim_verbs::AckTimeout;

use super::Ids;
use super::error::Result;
use super::hosts::Hosts;
use super::node::Node;
use super::suggest::unknown;
use super::workload_keys::{self as keys, Type};
use crate::limits;
use crate::scenario::{
    Connect, Kind, MulticastSettings, RcSettings, RingSettings, Traffic, Workload,
};

/// Default depths shrink so that a queue of large messages takes no more than this.
const DEFAULT_QUEUE_BYTES: usize = 64 << 20;

pub(super) fn check(
    written: Vec<keys::Workload<'_>>,
    hosts: &Hosts,
    timeout: Duration,
) -> Result<Vec<Workload>> {
    let mut checker = Checker { hosts, timeout, ids: Ids::default(), groups: Groups::default() };
    let places: Vec<_> = written.iter().map(|keys| (keys.node, keys.after)).collect();
    let mut workloads = Vec::new();
    let (mut participants, mut bytes) = (0, 0);
    for keys in written {
        let node = keys.node;
        let workload = checker.workload(keys)?;
        participants += workload.hosts.len();
        bytes += workload.buffer_bytes();
        check_totals(node, participants, bytes)?;
        workloads.push(workload);
    }
    let indices = workloads.iter().enumerate().map(|(index, it)| (it.id.clone(), index)).collect();
    for (index, (_, after)) in places.iter().enumerate() {
        if let Some(node) = *after {
            workloads[index].after = Some(predecessor(node, index, &workloads, &indices)?);
        }
    }
    if workloads.iter().all(Workload::is_background) {
        let message = "every workload is in the background, so the run would end at once";
        return Err(places[0].0.problem(message));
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
fn predecessor(
    node: Node<'_>,
    index: usize,
    workloads: &[Workload],
    indices: &BTreeMap<String, usize>,
) -> Result<usize> {
    let id = node.text()?.trim();
    let found =
        *indices.get(id).ok_or_else(|| node.problem(unknown("workload", id, indices.keys())))?;
    let chain = || std::iter::successors(Some(found), |link| workloads[*link].after);
    if chain().all(|link| link != index) {
        return Ok(found);
    }
    let mut cycle: Vec<_> = [index].into_iter().chain(chain()).map(|i| &*workloads[i].id).collect();
    if cycle.len() > 10 {
        cycle.splice(5..cycle.len() - 2, ["..."]);
    }
    Err(node.invalid(format!("makes a cycle, so none would start: {}", cycle.join(" after "))))
}

/// Each workload has a group of its own, or it would take another's messages for inventions.
#[derive(Default)]
struct Groups {
    taken: BTreeSet<Ipv4Addr>,
    /// How many of the default addresses have been tried.
    tried: u32,
}

impl Groups {
    fn claim(&mut self, given: Option<(Node<'_>, Ipv4Addr)>) -> Result<Ipv4Addr> {
        const FIRST: u32 = Ipv4Addr::new(239, 86, 0, 1).to_bits();
        match given {
            Some((_, group)) if self.taken.insert(group) => Ok(group),
            Some((node, _)) => Err(node.invalid("is another workload's group; give each its own")),
            None => loop {
                let group = Ipv4Addr::from_bits(FIRST + self.tried);
                self.tried += 1;
                if self.taken.insert(group) {
                    break Ok(group);
                }
            },
        }
    }
}

struct Checker<'a> {
    hosts: &'a Hosts,
    timeout: Duration,
    ids: Ids,
    groups: Groups,
}

/// What a workload sends, its participants' hosts, and its settings.
type Checked = (Traffic, Vec<usize>, Kind);

impl Checker<'_> {
    fn workload(&mut self, keys: keys::Workload<'_>) -> Result<Workload> {
        let id = self.ids.claim(keys.node, keys.id, keys.kind.name())?;
        let (traffic, hosts, kind) = match keys.kind {
            Type::Multicast(keys) => self.multicast(keys)?,
            Type::Ring(keys) => self.ring(keys)?,
            Type::Rc(keys) => self.rc(keys)?,
            Type::Rendezvous(keys) => self.rendezvous(keys)?,
            Type::Exec(keys) => {
                let host = self.hosts.find(keys.host)?;
                (Traffic::default(), vec![host], Kind::Exec(keys.settings()?))
            }
        };
        let (node, at) = keys.at;
        if at >= self.timeout {
            let timeout = self.timeout;
            return Err(node.invalid(format!("is not before the \"timeout\" of {timeout:?}")));
        }
        Ok(Workload { id, at, after: None, outcomes: keys.outcome.concat(), traffic, hosts, kind })
    }

    fn multicast(&mut self, keys: keys::Multicast<'_>) -> Result<Checked> {
        let members = self.members(keys.group.members)?;
        let senders = match keys.senders {
            Some(listed) => Vec::from_iter(self.set(listed, |host| members.get_index_of(&host))?),
            None => (0..members.len()).collect(),
        };
        let mut config = transports::multicast::Config::default().max_message(keys.traffic.size);
        config.recv_depth = keys.recv_depth;
        let group = self.groups.claim(keys.group.group)?;
        let settings = MulticastSettings { group, senders, config };
        Ok((traffic(keys.traffic), Vec::from_iter(members), Kind::Multicast(settings)))
    }

    fn ring(&mut self, keys: keys::Ring<'_>) -> Result<Checked> {
        let members = self.members(keys.group.members)?;
        let mut config = transports::ring::Config::default().max_message(keys.traffic.size);
        // A port for each group lets a host be in several rings.
        config.port += self.groups.taken.len() as u16;
        let settings = RingSettings { group: self.groups.claim(keys.group.group)?, config };
        Ok((traffic(keys.traffic), Vec::from_iter(members), Kind::Ring(settings)))
    }

    fn rc(&self, keys: keys::Rc<'_>) -> Result<Checked> {
        let keys::Rc { echo, window, connect, failover, .. } = keys;
        if failover && (echo || connect == Connect::Gid) {
            return Err(keys
                .node
                .problem("\"failover\" works by IP address, and without \"echo\""));
        }
        let size = keys.traffic.size;
        let mut config = transports::rc::Config::default().max_message(size);
        config.send_depth = keys.send_depth.unwrap_or(affordable(config.send_depth, size));
        config.recv_depth = keys.recv_depth.unwrap_or(affordable(config.recv_depth, size));
        config.ack_timeout = keys.ack_timeout.map(AckTimeout);
        config.traffic_class = keys.ends.traffic_class;
        (config.retry_count, config.rnr_retry) = (keys.retry_count, keys.rnr_retry);
        let settings = RcSettings { echo, window, connect, failover, config };
        Ok((traffic(keys.traffic), self.ends(keys.ends)?, Kind::Rc(settings)))
    }

    fn rendezvous(&self, keys: keys::Rendezvous<'_>) -> Result<Checked> {
        let size = keys.traffic.size;
        let mut config = transports::rendezvous::Config::default();
        config.completions = keys.completions;
        (config.traffic_class, config.hop_limit) =
            (keys.ends.traffic_class.unwrap_or(0), keys.hop_limit);
        config.eager_limit = keys.eager_limit.min(size);
        config.send_depth = affordable(config.send_depth, config.eager_limit);
        config.recv_depth = affordable(config.recv_depth, config.eager_limit);
        config.max_transfers = affordable(config.max_transfers.into(), size) as u8;
        config.room = (usize::from(config.max_transfers) + 1) * size;
        Ok((traffic(keys.traffic), self.ends(keys.ends)?, Kind::Rendezvous(config)))
    }

    fn ends(&self, keys: keys::Ends<'_>) -> Result<Vec<usize>> {
        Ok(vec![self.hosts.find(keys.client)?, self.hosts.find(keys.server)?])
    }

    fn members(&self, listed: Option<Vec<Node<'_>>>) -> Result<IndexSet<usize>> {
        listed.map_or_else(|| Ok((0..self.hosts.list.len()).collect()), |it| self.set(it, Some))
    }

    /// A list of hosts, each of them once, and each as `rank` numbers it.
    fn set(
        &self,
        listed: Vec<Node<'_>>,
        rank: impl Fn(usize) -> Option<usize>,
    ) -> Result<IndexSet<usize>> {
        let mut set = IndexSet::new();
        for item in listed {
            let rank = rank(self.hosts.find(item)?);
            if !set.insert(rank.ok_or_else(|| item.invalid("is not among the \"members\""))?) {
                return Err(item.invalid("is listed twice; keep one"));
            }
        }
        Ok(set)
    }
}

fn traffic(keys::Traffic { messages, size, interval, .. }: keys::Traffic<'_>) -> Traffic {
    Traffic { messages, size, interval }
}

/// A default depth, or less if buffers of this size would take too much memory.
fn affordable(depth: u32, size: usize) -> u32 {
    depth.min((DEFAULT_QUEUE_BYTES / size.max(1)).max(2) as u32)
}
