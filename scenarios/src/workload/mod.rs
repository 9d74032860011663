//! The workloads: traffic over the transports, with every byte checked, and outside programs.
//!
//! They see a [`Context`] and nothing else of their backend. Each participant is a [`Part`] that
//! its [`Seat`] drives, and the seats of a run keep in step through one [`Board`].

mod board;
pub(crate) mod exec;
mod failover;
mod failure;
pub(crate) mod multicast;
mod payload;
pub(crate) mod rc;
mod rendezvous;
pub(crate) mod ring;
mod seat;
mod stream;

use std::time::Duration;

pub(crate) use board::{Board, Ending, Note, Stage};
pub(crate) use failure::Failure;
pub(crate) use payload::digest;
pub(crate) use seat::Clock;
use seat::{Part, Seat};
use verbsim_verbs::{Context, GRH_LEN, Mtu};

use crate::report::Counter;
use crate::{Outcome, Scenario};

#[derive(Debug, Clone)]
pub(crate) struct Workload {
    pub id: String,
    pub at: Duration,
    /// The index of the workload that must end before it starts.
    pub after: Option<usize>,
    /// The outcomes that it passes with.
    pub outcomes: Vec<Outcome>,
    pub traffic: Traffic,
    /// The host of each seat: the members, or the client and then the server.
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
    Multicast(multicast::Settings),
    Ring(ring::Settings),
    Rc(rc::Settings),
    Rendezvous(verbsim_transports::rendezvous::Config),
    Exec(exec::Settings),
}

const CLIENT: usize = 0;
const SERVER: usize = 1;

/// The most that a buffer for a datagram takes.
const DATAGRAM_BUFFER_BYTES: u64 = (Mtu::Mtu4096.bytes() + GRH_LEN) as u64;

/// One participant of one workload. All three are indices.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Role {
    pub workload: usize,
    pub seat: usize,
    pub host: usize,
}

impl Scenario {
    /// Whether it has an `exec` workload.
    pub fn has_programs(&self) -> bool {
        self.workloads.iter().any(|workload| workload.exec().is_some())
    }

    pub(crate) fn roles(&self) -> impl Iterator<Item = Role> {
        self.workloads.iter().enumerate().flat_map(|(workload, Workload { hosts, .. })| {
            hosts.iter().enumerate().map(move |(seat, &host)| Role { workload, seat, host })
        })
    }
}

impl Workload {
    pub fn exec(&self) -> Option<&exec::Settings> {
        if let Kind::Exec(settings) = &self.kind { Some(settings) } else { None }
    }

    pub fn exec_mut(&mut self) -> Option<&mut exec::Settings> {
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
        matches!(
            self.kind,
            Kind::Multicast(_) | Kind::Rc(rc::Settings { failover: false, .. }) | Kind::Exec(_)
        )
    }

    /// The most memory that its participants' buffers take, all together.
    pub fn buffer_bytes(&self) -> u64 {
        let each = match &self.kind {
            Kind::Multicast(settings) => settings.bytes_per_member(self.traffic),
            Kind::Ring(settings) => settings.bytes_per_member(self.traffic),
            Kind::Rc(settings) => settings.bytes_per_end(),
            Kind::Rendezvous(config) => rendezvous::bytes_per_end(config),
            Kind::Exec(_) => 0,
        };
        each * self.hosts.len() as u64
    }
}

/// Plays one participant's part, from waiting for its start to teardown. The board has any failure
/// by the time that it is returned.
pub(crate) fn play(board: &Board, role: Role, ctx: &Context, clock: Clock) -> Result<(), Failure> {
    let seat = Seat::take(board, role, ctx, clock)?;
    match &board.scenario.workloads[role.workload].kind {
        Kind::Multicast(settings) => seat.run(|seat| multicast::Member::join(seat, settings)),
        Kind::Ring(settings) => seat.run(|seat| ring::Member::join(seat, settings)),
        Kind::Rc(settings) if settings.failover => match role.seat {
            CLIENT => seat.run(|seat| failover::Client::new(seat, settings)),
            _ => seat.run(|seat| failover::Server::listen(seat, settings)),
        },
        Kind::Rc(settings) if role.seat == CLIENT => seat.run(|s| rc::Client::new(s, settings)),
        Kind::Rc(settings) => seat.run(|seat| rc::Server::listen(seat, settings)),
        Kind::Rendezvous(config) => seat.run(|seat| rendezvous::End::connect(seat, config)),
        Kind::Exec(_) => unreachable!("programs are supervised, and only on the simulator"),
    }
}
