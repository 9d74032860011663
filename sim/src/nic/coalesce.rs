//! Moves the middle packets of a long SEND or WRITE sixteen at a time, where nothing could tell.
//!
//! That takes a flow which is alone in the world until the ACK of those packets is back: no observer,
//! no fault that is awake, and no timer but its own. An earlier packet, which met the same ports and
//! queue pairs, shows that they will be accepted. The run's hash and counts are as they would have been.

use verbsim_verbs::raw::QpHandle;
use verbsim_verbs::{Instant, QpState};

use super::dispatch::Arbiter;
use super::responder::ACK_COALESCING;
use super::{Nic, Qp};
use crate::clock::{After, Timer};
use crate::env::Env;
use crate::fabric::{Cadence, Fabric};
use crate::id::PortId;
use crate::topology::Target;
use crate::wire::{COALESCED, Operation, Packet, Syndrome};

impl Nic {
    /// Call it when a port's link has become free, and one queue pair is waiting for that.
    #[inline(never)]
    pub(super) fn coalesce(
        &mut self,
        env: &mut Env,
        fabric: &mut Fabric,
        handle: QpHandle,
    ) -> Option<()> {
        let sender = self.qps.get(handle).filter(|_| !env.trace.is_observed())?;
        let Target::Port(to) = sender.path.target else { return None };
        let peer = self.qp_numbered(env.topology[to].device, sender.attr.dest_qpn?)?;
        if fabric.network().is_some() || !self.ports[to].ready.is_empty() {
            return None;
        }
        let mut arbiter = self.arbiter(env, fabric);
        let Qp { context, requester, .. } = &mut arbiter.qps[handle];
        let first = requester.first_to_coalesce(context, &mut arbiter.io)?;
        let Some(cadence) = unnoticed(&arbiter, [handle, peer], &first, to) else {
            arbiter.io.fabric.recycle(first);
            return None;
        };
        let Qp { context, requester, .. } = &mut arbiter.qps[handle];
        requester.send_coalesced(context, &mut arbiter.io, first, (to, cadence));
        Some(())
    }
}

/// The cadence of a packet and its followers, if they may go as one.
fn unnoticed(
    Arbiter { qps, io, .. }: &Arbiter<'_>,
    [handle, peer]: [QpHandle; 2],
    first: &Packet,
    to: PortId,
) -> Option<Cadence> {
    let (sender, receiver, env, now) = (&qps[handle], &qps[peer], &*io.env, io.env.now());
    let cadence @ Cadence { each: each @ 1.., latency } = io.fabric.cadence(env, first, to)? else {
        return None;
    };
    let (count, wait) = (u64::from(COALESCED), ACK_COALESCING.as_nanos() as u64);
    // An ACK is shorter than a full packet.
    let answered = now.after((count + 1) * each + 2 * latency + wait);
    // Timers that tie fire in the order that they were set, which is not kept.
    let is_off_beat = |at: Instant| !(at.as_nanos() - now.as_nanos()).is_multiple_of(each);
    let is_answered_off_beat =
        |arrival: Instant| is_off_beat(arrival) && is_off_beat(arrival.after(wait));

    let mut on_the_way = 0;
    for (arrival, it) in io.fabric.in_flight_to(to) {
        let is_next =
            (it.from, it.dest_qpn, it.operation) == (first.from, first.dest_qpn, first.operation);
        (is_next && is_sound(it) && is_answered_off_beat(arrival)).then_some(())?;
        on_the_way += if it.is_coalesced { COALESCED } else { 1 };
    }
    let is_own_ack = |(arrival, it): (Instant, &Packet)| {
        let is_ack = it.operation == Operation::Ack && it.syndrome == Syndrome::Ack;
        is_ack && it.dest_qpn == sender.qpn && is_sound(it) && is_off_beat(arrival)
    };
    let is_own_timer = |at, timer| {
        [Timer::Arrival(to), Timer::Arrival(first.from), Timer::Doorbell(peer)].contains(&timer)
            && is_off_beat(at)
    };
    let is_alone = env.clock.all_until(answered, is_own_timer)
        && io.fabric.in_flight_to(first.from).all(is_own_ack)
        && env.faults.sleep_through(now..answered)
        && answered < env.time_limit()
        && is_answered_off_beat(now.after(latency))
        && sender.responder.ready_at().min(receiver.requester.ready_at(receiver)) == Instant::MAX
        && sender.requester.lasts_until(answered, each, (sender, now));
    let will_be_taken = matches!(receiver.state, QpState::Rtr | QpState::Rts)
        && receiver.responder.expected_psn + on_the_way == first.psn
        && receiver.responder.takes_middles(receiver, io, on_the_way + COALESCED);
    (is_alone && will_be_taken).then_some(cadence)
}

fn is_sound(packet: &Packet) -> bool {
    !packet.corrupted && !packet.forged && packet.label.attempt == 0
}
