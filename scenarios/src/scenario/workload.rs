//! What a scenario asks each of its workloads to do.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use verbsim_exec::Command;
use verbsim_transports::{multicast, rc, rendezvous, ring};
use verbsim_verbs::{GRH_LEN, Mtu};

use crate::{Counter, Outcome};

#[derive(Debug, Clone)]
pub(crate) struct Workload {
    pub id: String,
    pub at: Duration,
    /// The index of the workload that must end before it starts.
    pub after: Option<usize>,
    /// The outcomes that it passes with.
    pub outcomes: Vec<Outcome>,
    pub traffic: Traffic,
    /// The host of each rank: the members, or the client and then the server.
    pub hosts: Vec<usize>,
    pub kind: Kind,
}

/// What each sender of a transport sends.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Traffic {
    pub messages: u64,
    pub size: usize,
    pub interval: Duration,
}

#[derive(Debug, Clone)]
pub(crate) enum Kind {
    Multicast(MulticastSettings),
    Ring(RingSettings),
    Rc(RcSettings),
    Rendezvous(rendezvous::Config),
    Exec(ExecSettings),
}

#[derive(Debug, Clone)]
pub(crate) struct MulticastSettings {
    pub group: Ipv4Addr,
    /// The ranks that send.
    pub senders: Vec<usize>,
    pub config: multicast::Config,
}

#[derive(Debug, Clone)]
pub(crate) struct RingSettings {
    pub group: Ipv4Addr,
    pub config: ring::Config,
}

#[derive(Debug, Clone)]
pub(crate) struct RcSettings {
    pub echo: bool,
    /// The most messages that are unacknowledged or, with `echo`, unanswered.
    pub window: u32,
    pub connect: Connect,
    /// Whether a connection that fails is replaced, through other ports.
    pub failover: bool,
    pub config: rc::Config,
}

/// How the client finds the server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Connect {
    Ip,
    /// With the first message in the request.
    Gid,
}

#[derive(Debug, Clone)]
pub(crate) struct ExecSettings {
    /// Never empty.
    pub argv: Vec<String>,
    /// Added to verbsim's own.
    pub env: BTreeMap<String, String>,
    /// Taken from verbsim's own, to see whether a failure needs them.
    pub unset: Vec<String>,
    pub cwd: Option<PathBuf>,
    /// The exit status that passes.
    pub status: u8,
    pub background: bool,
}

/// The ranks in a workload of two.
pub(crate) const CLIENT: usize = 0;
pub(crate) const SERVER: usize = 1;

/// One participant of one workload. All three are indices.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Role {
    pub workload: usize,
    pub rank: usize,
    pub host: usize,
}

impl Workload {
    pub fn exec(&self) -> Option<&ExecSettings> {
        if let Kind::Exec(settings) = &self.kind { Some(settings) } else { None }
    }

    pub fn exec_mut(&mut self) -> Option<&mut ExecSettings> {
        if let Kind::Exec(settings) = &mut self.kind { Some(settings) } else { None }
    }

    /// Whether it lasts for as long as the others do.
    pub fn is_background(&self) -> bool {
        self.exec().is_some_and(|settings| settings.background)
    }

    /// The counters in its report.
    pub fn counters(&self) -> impl Iterator<Item = Counter> {
        use Counter::*;
        let own: &[Counter] = match self.kind {
            Kind::Multicast(_) => &[Lost],
            Kind::Ring(_) | Kind::Exec(_) => &[],
            Kind::Rc(_) => &[Echoed, InRequest],
            Kind::Rendezvous(_) => &[Eager],
        };
        let shared: &[Counter] = match self.kind {
            Kind::Exec(_) => &[],
            _ => &[Sent, Delivered, Duplicates, OutOfOrder, Corrupted],
        };
        shared.iter().chain(own).copied()
    }

    /// Whether it promises each message once, and in order.
    pub fn is_reliable(&self) -> bool {
        !matches!(self.kind, Kind::Multicast(_))
    }

    /// Whether a participant that has forgotten everything can take part again.
    pub fn admits_restarts(&self) -> bool {
        !matches!(self.kind, Kind::Rc(RcSettings { failover: true, .. }))
    }

    /// Whether all its participants start over when one restarts.
    pub fn restarts_as_one(&self) -> bool {
        matches!(self.kind, Kind::Ring(_) | Kind::Rendezvous(_))
    }

    /// The most memory that its participants' buffers take, all together.
    pub fn buffer_bytes(&self) -> u64 {
        const DATAGRAM: u64 = (Mtu::Mtu4096.bytes() + GRH_LEN) as u64;
        let each = match &self.kind {
            Kind::Multicast(MulticastSettings { config, senders, .. }) => {
                let heard = senders.len() as u64 * self.traffic.messages / 8;
                u64::from(config.send_depth + config.recv_depth) * DATAGRAM + heard
            }
            Kind::Ring(RingSettings { config, .. }) => {
                // A member has its receives, its sends, and the log, which holds up to two windows.
                let buffers = u64::from(config.send_depth + 6 * config.window);
                buffers * DATAGRAM + self.traffic.messages * size_of::<u64>() as u64
            }
            Kind::Rc(RcSettings { config, .. }) => {
                u64::from(config.send_depth + config.recv_depth + 1) * config.max_message as u64
            }
            Kind::Rendezvous(it) => {
                let buffers = it.send_depth + it.recv_depth + 2 * u32::from(it.max_transfers);
                u64::from(buffers) * it.eager_limit as u64 + it.room as u64
            }
            Kind::Exec(_) => 0,
        };
        each * self.hosts.len() as u64
    }
}

impl ExecSettings {
    /// It reads no input.
    pub fn command(&self) -> Command {
        Command {
            argv: self.argv.iter().map(Into::into).collect(),
            env: self.env.iter().map(|(name, value)| (name.into(), value.into())).collect(),
            unset: self.unset.iter().map(Into::into).collect(),
            cwd: self.cwd.clone(),
            stdin: false,
        }
    }
}
