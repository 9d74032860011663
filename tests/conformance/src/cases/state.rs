//! What each state does with receives, sends and inbound packets.

use super::prelude::*;

fn refuses_sends(t: &Bench, state: QpState) -> Checked {
    let (a, _b) = t.ends(Rc)?;
    a.climb(state)?;
    // mlx5 says ENOMEM.
    t.refused("post_send", a.post(a.message(8)), &[Errno::EINVAL, Errno::ENOMEM]);
    Ok(a.is_in(state)?)
}

/// A started requester, and a responder in `state`.
fn responder_in(t: &Bench, state: QpState, of_a: QpAttr) -> Checked<(End<'_>, End<'_>)> {
    let (a, b) = t.ends(Rc)?;
    a.plan(of_a).start()?;
    b.climb(state)?;
    Ok((a, b))
}

fn drops_packets(t: &Bench, state: QpState) -> Checked {
    let (a, b) = responder_in(t, state, impatient())?;
    a.run(write(a.mem.sge(0, 64), b.mem.at(0)), RetryExceeded)?;
    a.is_in(ERR)?;
    b.mem.is_untouched();
    b.raises(&[])?;
    Ok(b.is_in(state)?)
}

/// A pair in which a send of `a` has failed.
fn after_send_error(t: &Bench, qp_type: QpType) -> Checked<(End<'_>, End<'_>)> {
    let (a, b) = t.pair(qp_type)?;
    a.run(send(bad_lkey(a.mem.sge(0, 8))), LocalProtectionError)?;
    a.must_be_in(Sqe)?;
    Ok((a, b))
}

cases!(
    /// RESET refuses receives with EINVAL.
    fn reset_refuses_receives(t: &Bench) {
        t.refused("post_recv", t.a.end(Rc)?.recv(8), EINVAL);
    }

    /// RESET refuses sends.
    fn reset_refuses_sends(t: &Bench) {
        refuses_sends(t, Reset)?;
    }

    /// RESET drops packets, so the requester ends in RETRY_EXC_ERR.
    fn reset_drops_packets(t: &Bench) {
        drops_packets(t, Reset)?;
    }

    /// INIT queues receives, for use once the queue pair is ready.
    fn init_queues_receives(t: &Bench) {
        let (a, b) = responder_in(t, Init, attr())?;
        b.recv(64)?;
        b.step(Rtr)?;
        a.run(a.message(64), Success)?;
        b.received(Success)?;
    }

    /// INIT refuses sends.
    fn init_refuses_sends(t: &Bench) {
        refuses_sends(t, Init)?;
    }

    /// INIT drops packets, so the requester ends in RETRY_EXC_ERR.
    fn init_drops_packets(t: &Bench) {
        drops_packets(t, Init)?;
    }

    /// RTR refuses sends.
    fn rtr_refuses_sends(t: &Bench) {
        refuses_sends(t, Rtr)?;
    }

    /// A send that was refused in RTR does not run later, in RTS.
    fn refused_send_is_forgotten(t: &Bench) {
        let (a, b) = t.ends(Rc)?;
        b.start()?;
        a.climb(Rtr)?;
        t.refused("post_send", a.post(write(a.mem.sge(0, 8), b.mem.at(0)).unsignaled()), ANY_ERRNO);
        a.step(Rts)?;
        a.run(write(a.mem.sge(0, 8), b.mem.at(64)), Success)?;
        b.mem.holds_only(64, a.mem.original(0, 8));
    }

    /// RTR queues receives, and executes and acknowledges requests.
    fn rtr_answers(t: &Bench) {
        let (a, b) = responder_in(t, Rtr, attr())?;
        a.reaches(&b)?;
        a.run(read(a.mem.sge(512, 64), b.mem.at(512)), Success)?;
        a.mem.holds_only(512, b.mem.original(512, 64));
    }

    /// A connected queue pair in RTR raises COMM_EST, once, on its first packet.
    fn rtr_raises_comm_est(t: &Bench) {
        let (a, b) = responder_in(t, Rtr, attr())?;
        a.reaches(&b)?;
        b.raises(&[Event::CommEstablished])?;
        a.reaches(&b)?;
        b.raises(&[])?;
    }

    /// RTS sends and receives on every transport, and raises no event.
    fn rts_does_everything(t: &Bench) {
        for qp_type in [Rc, Uc, Ud] {
            let (a, b) = t.pair(qp_type)?;
            a.reaches(&b)?;
            b.reaches(&a)?;
            b.raises(&[])?;
        }
    }

    /// SQD holds new sends until the queue pair returns to RTS.
    fn sqd_holds_sends(t: &Bench, (a, b): Rc) {
        a.drain()?;
        b.recv(64)?;
        a.post(a.message(64))?;
        t.a.context.sleep(AFTERMATH)?;
        b.is_idle()?;
        a.enter(Rts)?;
        a.sent(Success)?;
        b.received(Success)?;
    }

    /// SQD goes on receiving.
    fn sqd_receives(t: &Bench) {
        let (a, b) = responder_in(t, Sqd, attr())?;
        a.reaches(&b)?;
    }

    /// SQD finishes a message that had started, and only then raises SQ_DRAINED.
    fn sqd_finishes_started_message(t: &Bench, (a, b): Rc) {
        a.post_list(&[write(a.mem.sge(0, 8), b.mem.at(512)), a.message(64)])?;
        a.sent(Success)?;
        t.a.pause()?;
        a.modify(attr().state(Sqd).sqd_notify(true))?;
        a.raises(&[])?;
        b.recv(64)?;
        a.sent(Success)?;
        a.raises(&[Event::SqDrained])?;
    }

    /// SQ_DRAINED comes only if the transition asked for it.
    fn sqd_without_notification(t: &Bench, (a, _b): Rc) {
        a.modify(attr().state(Sqd).sqd_notify(false))?;
        a.raises(&[])?;
        a.is_in(Sqd)?;
    }

    /// SQE flushes sends.
    fn sqe_flushes_sends(t: &Bench) {
        let (a, b) = after_send_error(t, Ud)?;
        b.recv(256)?;
        a.run(a.message(8), Flushed)?;
        b.noticed_nothing()?;
    }

    /// SQE goes on receiving.
    fn sqe_receives(t: &Bench) {
        let (a, b) = after_send_error(t, Ud)?;
        b.reaches(&a)?;
    }

    /// SQE leads back to RTS, with a new Q_Key or access flags if wanted, and sending resumes.
    fn sqe_recovers(t: &Bench) {
        for (qp_type, optional) in [(Ud, QpAttrMask::QKEY), (Uc, QpAttrMask::ACCESS_FLAGS)] {
            let (a, b) = after_send_error(t, qp_type)?;
            t.refused("a new PSN", a.modify_masked(Rts, QpAttrMask::SQ_PSN), EINVAL);
            a.modify_masked(Rts, optional)?;
            a.reaches(&b)?;
        }
    }

    /// Entering ERR flushes posted receives, in order.
    fn error_flushes_queued_receives(t: &Bench, (a, _b): Rc) {
        (0..3).try_for_each(|_| a.recv(8))?;
        a.enter(ERR)?;
        (0..3).try_for_each(|_| a.received(Flushed).map(drop))?;
        a.raises(&[])?;
    }

    /// Entering ERR flushes unfinished sends, in order, signaled or not.
    fn error_flushes_queued_sends(t: &Bench, (a, _b): Rc) {
        a.post_list(&[a.message(8), a.message(8).unsignaled(), a.message(8)])?;
        a.enter(ERR)?;
        a.sent_all(&[Flushed; 3])?;
    }

    /// ERR accepts a receive, and flushes it.
    fn error_flushes_new_receives(t: &Bench) {
        let (_a, b) = responder_in(t, ERR, attr())?;
        t.b.pause()?;
        b.recv(8)?;
        let status = t.b.poll(b.init.recv_cq, AFTERMATH)?.map(|wc| wc.status);
        t.equal("the receive", status, Some(Flushed));
    }

    /// ERR accepts a send, and flushes it.
    fn error_flushes_new_sends(t: &Bench) {
        let (a, b) = responder_in(t, ERR, attr())?;
        b.run(write(b.mem.sge(0, 8), a.mem.at(0)), Flushed)?;
        a.noticed_nothing()?;
    }

    /// ERR drops packets without a NAK, so the requester ends in RETRY_EXC_ERR.
    fn error_drops_packets(t: &Bench) {
        drops_packets(t, ERR)?;
    }

    /// After ERR and RESET, a queue pair can be connected again.
    fn reuse_after_error(t: &Bench, (a, b): Rc) {
        a.run(write(a.mem.sge(0, 8), bad_rkey(b.mem.at(0))), RemoteAccessError)?;
        b.is_in(ERR)?;
        a.reset()?;
        b.reset()?;
        connect(&a, &b)?;
        a.reaches(&b)?;
    }
);
