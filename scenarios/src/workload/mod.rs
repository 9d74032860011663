//! The workloads' traffic over the transports, with every byte checked.
//!
//! They see a [`Context`] and nothing else of their backend. Each [`Participant`] drives one
//! [`Behaviour`], and the participants of a run keep in step through one [`ControlPlane`].

mod control;
mod failover;
mod failure;
mod multicast;
mod participant;
mod payload;
mod rc;
mod rendezvous;
mod ring;
mod stream;

pub(crate) use control::{ControlPlane, Ending, Stage, Update};
pub(crate) use failure::Failure;
use participant::Behaviour;
pub(crate) use participant::{Clock, Participant};
pub(crate) use payload::digest;
use verbsim_verbs::Context;

use crate::scenario::{CLIENT, Kind, Role, SERVER};

/// Runs one participant, from waiting for its start to teardown. The control plane has any failure
/// by the time that it is returned.
pub(crate) fn participate(
    control: &ControlPlane,
    role: Role,
    ctx: &Context,
    clock: Clock,
) -> Result<(), Failure> {
    let me = Participant::enter(control, role, ctx, clock)?;
    match &control.scenario.workloads[role.workload].kind {
        Kind::Multicast(settings) => me.run(|me| multicast::Member::join(me, settings)),
        Kind::Ring(settings) => me.run(|me| ring::Member::join(me, settings)),
        Kind::Rc(settings) if settings.failover => match role.rank {
            CLIENT => me.run(|me| failover::Client::new(me, settings)),
            _ => me.run(|me| failover::Server::listen(me, settings)),
        },
        Kind::Rc(settings) if role.rank == CLIENT => me.run(|s| rc::Client::new(s, settings)),
        Kind::Rc(settings) => me.run(|me| rc::Server::listen(me, settings)),
        Kind::Rendezvous(config) => me.run(|me| rendezvous::End::connect(me, config)),
        Kind::Exec(_) => unreachable!("programs are supervised, and only on the simulator"),
    }
}
