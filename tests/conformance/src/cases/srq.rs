//! Shared receive queues.

use super::prelude::*;

fn new_srq(t: &Bench) -> Result<SrqHandle> {
    Ok(t.b.new_srq(t.b.pd, 8, 1)?.0)
}

/// A pair in which `b` receives from `srq`.
fn pair_on(t: &Bench, qp_type: QpType, srq: SrqHandle) -> Checked<(End<'_>, End<'_>)> {
    let (a, b) = (t.a.end(qp_type)?, t.b.end_with(qp_type, |init| init.srq = Some(srq))?);
    connect(&a, &b)?;
    Ok((a, b))
}

/// Sends a message to a receive that is already posted, and gives that receive's id.
fn consume(t: &Bench, (a, b): &(End<'_>, End<'_>)) -> Checked<u64> {
    a.run(a.message(8), Success)?;
    let wc = present("a receive", t.b.poll(b.init.recv_cq, PATIENCE)?)?;
    t.equal("the receive", (wc.status, wc.qpn), (Success, b.qpn));
    Ok(wc.wr_id)
}

cases!(
    /// A query gives the sizes that were granted, and a limit of 0.
    fn query(t: &Bench) {
        let (srq, granted) = t.b.new_srq(t.b.pd, 8, 2)?;
        t.at_least("max_wr", granted.max_wr, 8);
        t.at_least("max_sge", granted.max_sge, 2);
        t.equal("the attributes", t.b.device().query_srq(srq)?, SrqAttr { limit: 0, ..granted });
    }

    /// Queue pairs take receives from their shared queue in order, and complete them as their own.
    fn shared_in_order(t: &Bench) {
        let srq = new_srq(t)?;
        let pairs = [pair_on(t, Rc, srq)?, pair_on(t, Rc, srq)?];
        (0..3).try_for_each(|_| pairs[0].1.recv(64))?;
        let ids = [consume(t, &pairs[1])?, consume(t, &pairs[0])?, consume(t, &pairs[1])?];
        t.equal("the ids", ids, [1, 2, 3]);
    }

    /// A UD queue pair can receive from a shared queue.
    fn datagrams(t: &Bench) {
        let (a, b) = pair_on(t, Ud, new_srq(t)?)?;
        a.reaches(&b)?;
        b.mem.holds(GRH_LEN, a.mem.original(0, 64));
    }

    /// A queue pair with a shared queue refuses receives of its own.
    fn own_receives_refused(t: &Bench) {
        let (_a, b) = pair_on(t, Rc, new_srq(t)?)?;
        let wr = RecvWr { wr_id: 1, sges: &[b.mem.sge(0, 8)] };
        t.refused("post_recv", t.b.post_recvs(b.qp, &[wr]), ANY_ERRNO);
    }

    /// A full shared queue gives ENOMEM.
    fn full(t: &Bench) {
        let (srq, granted) = t.b.new_srq(t.b.pd, 3, 1)?;
        let (_a, b) = pair_on(t, Rc, srq)?;
        (0..granted.max_wr).try_for_each(|_| b.recv(8))?;
        t.refused("post_srq_recv", b.recv(8), ENOMEM);
    }

    /// A shared receive with more scatter entries than were granted gives EINVAL.
    fn excess_sges(t: &Bench) {
        let (srq, granted) = t.b.new_srq(t.b.pd, 3, 1)?;
        let (_a, b) = pair_on(t, Rc, srq)?;
        let sges = vec![b.mem.sge(0, 1); granted.max_sge as usize + 1];
        t.refused("post_srq_recv", b.recv_into(&sges), EINVAL);
    }

    /// An empty shared queue makes the requester wait until a receive is posted.
    fn empty(t: &Bench) {
        let (a, b) = pair_on(t, Rc, new_srq(t)?)?;
        a.post(a.message(8))?;
        a.is_idle()?;
        b.recv(8)?;
        a.sent(Success)?;
        b.received(Success)?;
    }

    /// SRQ_LIMIT_REACHED comes once, when strictly fewer receives remain; the limit is then 0.
    fn limit(t: &Bench) {
        let srq = new_srq(t)?;
        let pair = pair_on(t, Rc, srq)?;
        (0..4).try_for_each(|_| pair.1.recv(64))?;
        t.b.device().modify_srq(srq, None, Some(3))?;
        for (events, limit) in [(&[][..], 3), (&[Event::SrqLimitReached], 0), (&[], 0)] {
            consume(t, &pair)?;
            t.b.raises(Element::Srq(srq), events)?;
            t.equal("the limit", t.b.device().query_srq(srq)?.limit, limit);
        }
    }

    /// A limit above the queue's size gives EINVAL.
    fn limit_too_high(t: &Bench) {
        let (srq, granted) = t.b.new_srq(t.b.pd, 8, 1)?;
        let armed = t.b.device().modify_srq(srq, None, Some(granted.max_wr + 1));
        t.refused("modify_srq", armed, EINVAL);
    }

    /// Resizing keeps the posted receives, and makes room for more.
    fn resize(t: &Bench) {
        t.b.require_caps(DeviceCaps::SRQ_RESIZE)?;
        let (srq, granted) = t.b.new_srq(t.b.pd, 3, 1)?;
        let pair = pair_on(t, Rc, srq)?;
        (0..granted.max_wr).try_for_each(|_| pair.1.recv(8))?;
        t.b.device().modify_srq(srq, Some(granted.max_wr + 4), None)?;
        (0..4).try_for_each(|_| pair.1.recv(8))?;
        t.equal("the first id", consume(t, &pair)?, 1);
    }

    /// A queue pair that enters ERR raises QP_LAST_WQE_REACHED.
    fn last_wqe(t: &Bench) {
        let (_a, b) = pair_on(t, Rc, new_srq(t)?)?;
        b.enter(ERR)?;
        b.raises(&[Event::QpLastWqeReached])?;
    }

    /// A queue pair that enters ERR leaves the shared receives for the others.
    fn error_spares_receives(t: &Bench) {
        let srq = new_srq(t)?;
        let ((_a, failed), survivors) = (pair_on(t, Rc, srq)?, pair_on(t, Rc, srq)?);
        failed.recv(64)?;
        failed.enter(ERR)?;
        failed.is_idle()?;
        t.equal("the id", consume(t, &survivors)?, 1);
    }

    /// A shared receive's key belongs to the shared queue's protection domain.
    fn keys_of_its_domain(t: &Bench) {
        let pd = t.b.new_pd()?;
        let (a, b) = pair_on(t, Rc, t.b.new_srq(pd, 8, 1)?.0)?;
        b.recv_into(&[t.b.region_in(pd, Region::OPEN)?.sge(0, 64)])?;
        a.run(a.message(8), Success)?;
        b.received(Success)?;
    }

    /// A key of the queue pair's protection domain is no good for a shared queue in another.
    fn keys_of_another_domain(t: &Bench) {
        let (a, b) = pair_on(t, Rc, t.b.new_srq(t.b.new_pd()?, 8, 1)?.0)?;
        b.recv(64)?;
        a.run(a.message(8), RemoteOperationError)?;
        b.received(LocalProtectionError)?;
    }

    /// Destroying a shared queue blocks until its fetched events are acknowledged.
    fn destroy_awaits_acknowledgement(t: &Bench) {
        let srq = new_srq(t)?;
        let pair = pair_on(t, Rc, srq)?;
        pair.1.recv(64)?;
        t.b.device().modify_srq(srq, None, Some(1))?;
        consume(t, &pair)?;
        pair.1.destroy()?;
        t.b.destroy_awaits_event(Object::Srq(srq))?;
    }
);
