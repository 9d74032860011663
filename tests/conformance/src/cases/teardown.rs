//! Resetting and destroying objects, and what keeps them busy.

use super::prelude::*;

/// Checks that `owner` is busy for exactly as long as `user` lives.
fn keeps_busy(t: &Bench, user: impl Into<Object>, owner: impl Into<Object> + Copy) -> Checked {
    t.refused("destroying it while in use", t.a.destroy(owner), EBUSY);
    t.a.destroy(user)?;
    Ok(t.a.destroy(owner)?)
}

/// An RC pair in which `a` has a receive and a SEND that cannot finish.
fn with_queued_work(t: &Bench) -> Checked<(End<'_>, End<'_>)> {
    let (a, b) = t.pair(Rc)?;
    a.recv(8)?;
    a.post(a.message(8))?;
    t.a.pause()?;
    Ok((a, b))
}

cases!(
    /// A completion queue that a queue pair uses gives EBUSY.
    fn cq_with_queue_pair(t: &Bench) {
        let a = t.a.end(Rc)?;
        t.refused("destroying the receive CQ", t.a.destroy(Object::Cq(a.init.recv_cq)), EBUSY);
        keeps_busy(t, Object::Qp(a.qp), Object::Cq(a.init.send_cq))?;
    }

    /// A shared receive queue that a queue pair uses gives EBUSY.
    fn srq_with_queue_pair(t: &Bench) {
        let srq = t.a.new_srq(t.a.pd, 4, 1)?;
        keeps_busy(t, Object::Qp(t.a.end_with(Rc, |init| init.srq = Some(srq.0))?.qp), srq)?;
    }

    /// A completion channel that a completion queue uses gives EBUSY.
    fn channel_with_cq(t: &Bench) {
        let channel = t.a.new_channel()?;
        keeps_busy(t, t.a.new_cq(4, Some(channel))?, channel)?;
    }

    /// A protection domain that owns a queue pair gives EBUSY.
    fn pd_with_queue_pair(t: &Bench) {
        let (pd, cq) = (t.a.new_pd()?, t.a.new_cq(4, None)?.0);
        keeps_busy(t, t.a.own(t.a.device().create_qp(pd, &QpInitAttr::new(Rc, cq, cq))?), pd)?;
    }

    /// A protection domain that owns a region gives EBUSY.
    fn pd_with_region(t: &Bench) {
        let pd = t.a.new_pd()?;
        keeps_busy(t, t.a.region_in(pd, Region::OPEN)?.info, pd)?;
    }

    /// A protection domain that owns a window gives EBUSY.
    fn pd_with_window(t: &Bench) {
        let pd = t.a.new_pd()?;
        keeps_busy(t, t.a.new_mw(pd, MwType::Type1)?, pd)?;
    }

    /// A protection domain that owns an address handle gives EBUSY.
    fn pd_with_address_handle(t: &Bench) {
        let pd = t.a.new_pd()?;
        keeps_busy(t, t.a.new_ah(pd, &t.a.path_to(&t.b)?)?, pd)?;
    }

    /// A protection domain that owns a shared receive queue gives EBUSY.
    fn pd_with_srq(t: &Bench) {
        let pd = t.a.new_pd()?;
        keeps_busy(t, t.a.new_srq(pd, 4, 1)?, pd)?;
    }

    /// RESET discards queued work without completions.
    fn reset_discards_work(t: &Bench) {
        let (a, _b) = with_queued_work(t)?;
        a.reset()?;
        a.is_idle()?;
    }

    /// Receives that RESET discarded do not come back with the next connection.
    fn reset_forgets_receives(t: &Bench, (a, b): Rc) {
        b.recv_into(&[b.mem.sge(512, 64)])?;
        b.reset()?;
        b.start()?;
        a.reaches(&b)?;
        b.mem.holds_only(0, a.mem.original(0, 64));
    }

    /// Destroying a queue pair discards queued work without completions.
    fn destroy_discards_work(t: &Bench) {
        let (a, _b) = with_queued_work(t)?;
        a.destroy()?;
        a.is_idle()?;
    }

    /// RESET and destruction remove the queue pair's unpolled completions, as mlx5 does.
    fn unpolled_completions_are_purged(t: &Bench) {
        for end_it in [|end: &End<'_>| end.reset(), |end: &End<'_>| end.destroy()] {
            let (a, b) = t.pair(Rc)?;
            b.recv(8)?;
            a.run(a.message(8), Success)?;
            end_it(&b)?;
            b.is_idle()?;
        }
    }

    /// Destroying a queue pair blocks until its fetched events are acknowledged.
    fn destroy_awaits_acknowledgement(t: &Bench, (a, _b): Rc) {
        a.modify(attr().state(Sqd).sqd_notify(true))?;
        t.a.destroy_awaits_event(Object::Qp(a.qp))?;
    }

    /// An idle queue pair never notices that its peer is gone.
    fn idle_peer_notices_nothing(t: &Bench, (a, b): Rc) {
        a.reaches(&b)?;
        a.recv(8)?;
        b.destroy()?;
        a.noticed_nothing()?;
    }
);
