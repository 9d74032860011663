//! RC's timers, retry counts and recovery from loss. Times are checked from below only, so that a
//! slow machine cannot fail a case.

use super::prelude::*;

/// Runs a request, and checks that it took at least `least`, give or take a coarse timer's tick.
fn takes(t: &Bench, a: &End<'_>, request: Request, status: WcStatus, least: Duration) -> Checked {
    let start = t.a.context.now();
    a.run(request, status)?;
    t.at_least("the time taken", t.a.context.now() - start, least * 9 / 10);
    Ok(())
}

/// Checks that `request` is still pending after `time`, and succeeds once a receive is posted.
fn waits_for_receive(a: &End<'_>, b: &End<'_>, request: Request, time: Duration) -> Checked {
    a.post(request)?;
    a.host.context.sleep(time)?;
    a.is_idle()?;
    b.recv(4096)?;
    a.sent(Success)?;
    b.received(Success).map(drop)
}

/// Checks that a WRITE of five packets gets through the case's fault.
fn write_survives(t: &Bench, of_a: QpAttr, status: WcStatus) -> Checked {
    let (a, b) = t.pair_with(Rc, of_a, attr())?;
    a.run(write(a.mem.sge(0, 5000), b.mem.at(0)), status)?;
    if status == Success {
        b.mem.holds_only(0, a.mem.original(0, 5000));
    }
    Ok(())
}

cases!(
    /// With no receive and rnr_retry 0, a SEND gives RNR_RETRY_EXC_ERR; the responder is unchanged.
    fn rnr_without_retries(t: &Bench) {
        let (a, b) = t.pair_with(Rc, attr().rnr_retry(0), attr())?;
        a.run(a.message(8), RnrRetryExceeded)?;
        a.is_in(ERR)?;
        b.noticed_nothing()?;
    }

    /// Each RNR retry waits for the responder's min_rnr_timer, and not the requester's.
    fn rnr_uses_responders_timer(t: &Bench) {
        let of_a = attr().rnr_retry(2).min_rnr_timer(RnrTimer(1));
        let (a, _b) = t.pair_with(Rc, of_a, attr().min_rnr_timer(RnrTimer(26)))?;
        takes(t, &a, a.message(8), RnrRetryExceeded, Duration::from_micros(2 * 81_920))?;
    }

    /// RNR timer code 0 is the longest: 655.36 ms.
    fn rnr_code_zero(t: &Bench) {
        let (a, _b) = t.pair_with(Rc, attr().rnr_retry(1), attr().min_rnr_timer(RnrTimer(0)))?;
        takes(t, &a, a.message(8), RnrRetryExceeded, Duration::from_micros(655_360))?;
    }

    /// An rnr_retry of 7 never gives up, and RNR NAKs do not spend retry_cnt.
    fn rnr_seven_is_endless(t: &Bench) {
        let (a, b) = t.pair_with(Rc, attr().retry_count(0), attr().min_rnr_timer(RnrTimer(14)))?;
        waits_for_receive(&a, &b, a.message(8), QUIET * 2)?;
    }

    /// Requests behind a SEND that got an RNR NAK are not executed before it.
    fn rnr_holds_later_requests(t: &Bench, (a, b): Rc) {
        a.post_list(&[a.message(8), write(a.mem.sge(8, 8), b.mem.at(8))])?;
        b.noticed_nothing()?;
        b.recv(8)?;
        a.sent_all(&[Success; 2])?;
        b.mem.holds_only(0, a.mem.original(0, 16));
    }

    /// A fence does not keep its request from being retransmitted while a later READ is unanswered.
    fn fenced_request_is_resent(t: &Bench) {
        let (a, b) = t.pair_with(Rc, attr().rnr_retry(1), attr().min_rnr_timer(RnrTimer(28)))?;
        a.post_list(&[a.message(8).fenced(), read(a.mem.sge(64, 8), b.mem.at(0))])?;
        a.sent_all(&[RnrRetryExceeded, Flushed])?;
    }

    /// A WRITE with immediate waits for a receive, as a SEND does.
    fn rnr_for_write_with_immediate(t: &Bench, (a, b): Rc) {
        waits_for_receive(&a, &b, write(a.mem.sge(0, 3000), b.mem.at(0)).imm(1), Duration::ZERO)?;
        b.mem.holds_only(0, a.mem.original(0, 3000));
    }

    /// A WRITE with immediate claims its receive with its last packet, so the earlier ones land.
    fn write_claims_receive_last(t: &Bench) {
        let (a, b) = t.pair_with(Rc, attr().rnr_retry(0), attr())?;
        a.run(write(a.mem.sge(0, 3000), b.mem.at(0)).imm(1), RnrRetryExceeded)?;
        b.mem.holds_only(0, a.mem.original(0, 2048));
    }

    /// A request to a queue pair that does not exist gives RETRY_EXC_ERR, and flushes the rest.
    fn absent_peer(t: &Bench) {
        let (a, b) = t.pair_with(Rc, impatient(), attr())?;
        b.destroy()?;
        a.post_list(&[a.message(8), a.message(8)])?;
        a.sent_all(&[RetryExceeded, Flushed])?;
        a.is_in(ERR)?;
    }

    /// A queue pair of another transport drops RC packets.
    fn peer_of_wrong_transport(t: &Bench) {
        let (a, b) = (t.a.end(Rc)?, t.b.end(Uc)?);
        connect(a.plan(impatient()), &b)?;
        b.recv(64)?;
        a.run(a.message(8), RetryExceeded)?;
        b.noticed_nothing()?;
    }

    /// A silent peer takes retry_cnt + 1 timeouts of 4.096 µs × 2^timeout.
    fn time_to_give_up(t: &Bench) {
        let (a, b) = t.one_way_pair(attr().timeout(AckTimeout(14)).retry_count(2))?;
        let request = write(a.mem.sge(0, 8), b.mem.at(0));
        takes(t, &a, request, RetryExceeded, Duration::from_nanos(3 * (4096 << 14)))?;
    }

    /// A retry_cnt of 7 means seven retries, and not endless ones.
    fn retry_seven_is_finite(t: &Bench) {
        let (a, b) = t.one_way_pair(impatient().retry_count(7))?;
        a.run(write(a.mem.sge(0, 8), b.mem.at(0)), RetryExceeded)?;
    }

    /// A timeout of 0 waits for ever.
    fn timeout_zero(t: &Bench) {
        let (a, b) = t.one_way_pair(without_timer().retry_count(0))?;
        a.post(write(a.mem.sge(0, 8), b.mem.at(0)))?;
        t.a.context.sleep(QUIET * 4)?;
        a.noticed_nothing()?;
    }

    /// A retransmission reaches a peer that got to RTR late.
    fn late_peer(t: &Bench) {
        let (a, b) = t.ends(Rc)?;
        a.start()?;
        b.step(Init)?;
        b.recv(64)?;
        a.post(a.message(64))?;
        t.a.pause()?;
        b.step(Rtr)?;
        a.sent(Success)?;
        b.received(Success)?;
    }

    /// A retransmitted SEND consumes no second receive.
    fn duplicate_send(t: &Bench) {
        let (a, b) = t.one_way_pair(impatient().retry_count(3))?;
        (0..2).try_for_each(|_| b.recv(64))?;
        a.run(a.message(8), RetryExceeded)?;
        b.received(Success)?;
        b.is_idle()?;
    }

    /// A READ with an old PSN that the responder never saw gets no answer, and RETRY_EXC_ERR.
    fn old_read(t: &Bench) {
        let closed = attr().rq_psn(Psn::new(0)).access(Access::empty()).max_dest_rd_atomic(0);
        for of_b in [closed, attr().rq_psn(Psn::new(0))] {
            let (a, b) = t.pair_with(Rc, impatient().sq_psn(Psn::MAX), of_b)?;
            a.run(read(a.mem.sge(0, 8), b.mem.at(0)), RetryExceeded)?;
            a.mem.is_untouched();
            b.noticed_nothing()?;
        }
    }

    /// A request with an old PSN is acknowledged without being executed, across the wrap too.
    fn old_psn(t: &Bench) {
        let (a, b) = t.pair_with(Rc, attr().sq_psn(Psn::MAX), attr().rq_psn(Psn::new(0)))?;
        a.run(write(a.mem.sge(0, 8), b.mem.at(0)), Success)?;
        b.noticed_nothing()?;
        a.reaches(&b)?;
    }

    /// A request ahead of the expected PSN is never executed, and ends in RETRY_EXC_ERR.
    fn psn_gap(t: &Bench) {
        let (a, b) =
            t.pair_with(Rc, impatient().sq_psn(Psn::new(5)), attr().rq_psn(Psn::new(0)))?;
        a.run(write(a.mem.sge(0, 8), b.mem.at(0)), RetryExceeded)?;
        b.noticed_nothing()?;
    }

    /// A sequence NAK repairs a loss in mid-message, with no timer.
    #[needs(Needs::Fault(|| lose("rc_write_middle").nth([2])))]
    fn nak_repairs_gap(t: &Bench) {
        write_survives(t, without_timer(), Success)?;
    }

    /// A sequence NAK spends retry_cnt.
    #[needs(Needs::Fault(|| lose("rc_write_first").nth([1])))]
    fn nak_spends_retry(t: &Bench) {
        write_survives(t, without_timer().retry_count(0), RetryExceeded)?;
    }

    /// A gap earns one NAK, so if the retransmission is lost too, only the timer is left.
    #[needs(Needs::Fault(|| lose("rc_write_first").nth([1, 2])))]
    fn one_nak_for_each_gap(t: &Bench) {
        let (a, b) = t.pair_with(Rc, without_timer(), attr())?;
        a.post(write(a.mem.sge(0, 5000), b.mem.at(0)))?;
        a.is_idle()?;
        b.mem.is_untouched();
    }

    /// The timer repairs the loss of a message's last packet.
    #[needs(Needs::Fault(|| lose("rc_write_last").nth([1])))]
    fn timer_repairs_tail(t: &Bench) {
        write_survives(t, attr(), Success)?;
    }

    /// Progress refills retry_cnt.
    #[needs(Needs::Fault(|| lose("rc_send_only").nth([1, 3, 5])))]
    fn progress_refills_retries(t: &Bench) {
        let (a, b) = t.pair_with(Rc, impatient(), attr())?;
        (0..3).try_for_each(|_| a.reaches(&b).map(drop))?;
    }

    /// One acknowledgement completes every earlier request.
    #[needs(Needs::Fault(|| lose("rc_ack").nth([1, 2])))]
    fn acknowledgements_are_cumulative(t: &Bench) {
        let (a, b) = t.pair_with(Rc, without_timer(), attr())?;
        for _ in 0..3 {
            a.post(write(a.mem.sge(0, 8), b.mem.at(0)))?;
            t.a.pause()?;
        }
        a.sent_all(&[Success; 3])?;
    }

    /// A READ that loses part of its response asks for the rest, with no timer.
    #[needs(Needs::Fault(|| lose("rc_read_response_middle").nth([2])))]
    fn read_resumes(t: &Bench) {
        let (a, b) = t.pair_with(Rc, without_timer(), attr())?;
        a.run(read(a.mem.sge(0, 5000), b.mem.at(0)), Success)?;
        a.mem.holds_only(0, b.mem.original(0, 5000));
    }

    /// An ACK beyond an unanswered READ does not complete it, but has it read memory again.
    #[needs(Needs::Fault(|| lose("rc_read_response_only").nth([1])))]
    fn implied_nak(t: &Bench) {
        let (a, b) = t.pair_with(Rc, without_timer(), attr())?;
        a.post_list(&[read(a.mem.sge(64, 8), b.mem.at(0)), write(a.mem.sge(0, 8), b.mem.at(0))])?;
        a.sent_all(&[Success; 2])?;
        a.mem.holds_only(64, a.mem.original(0, 8));
    }
);
