//! Which changes of state exist, and which attributes each needs and allows.

use QpAttrMask as M;

use super::prelude::*;

/// An end in `state`, aimed at a peer.
fn end_in(t: &Bench, qp_type: QpType, state: QpState) -> Checked<End<'_>> {
    let (a, _b) = t.ends(qp_type)?;
    a.climb(state)?;
    Ok(a)
}

/// Checks that the step `from` one state `to` the next needs each required attribute, and no other.
fn requires(t: &Bench, qp_type: QpType, from: QpState, to: QpState) -> Checked {
    let a = end_in(t, qp_type, from)?;
    for bit in a.required(to) {
        let what = format!("{from} to {to} without {bit:?}");
        t.refused(&what, a.modify_masked(to, a.required(to) - bit), EINVAL);
        a.is_in(from)?;
    }
    a.step(to)?;
    Ok(a.is_in(to)?)
}

/// Checks that a transition takes the optional attributes, and refuses each that is surplus.
fn allows(t: &Bench, qp_type: QpType, from: QpState, to: QpState, optional: M) -> Checked {
    let a = end_in(t, qp_type, from)?;
    let required = if from < to { a.required(to) } else { M::empty() };
    let planned = a.required(Init) | a.required(Rtr) | a.required(Rts) | M::QKEY | M::ACCESS_FLAGS;
    for bit in planned - required - optional {
        let what = format!("{from} to {to} with {bit:?}");
        t.refused(&what, a.modify_masked(to, required | bit), EINVAL);
    }
    a.is_in(from)?;
    a.modify_masked(to, required | optional)?;
    Ok(a.is_in(to)?)
}

fn is_illegal(t: &Bench, from: QpState, to: QpState) -> Checked {
    let a = end_in(t, Rc, from)?;
    t.refused(&format!("{from} to {to}"), a.step(to), EINVAL);
    Ok(a.is_in(from)?)
}

cases!(
    /// A new queue pair of any type is in RESET.
    fn starts_in_reset(t: &Bench) {
        for qp_type in [Rc, Uc, Ud] {
            t.a.end(qp_type)?.is_in(Reset)?;
        }
    }

    /// RESET to INIT needs PKEY_INDEX, PORT and ACCESS_FLAGS on RC and UC.
    fn connected_to_init(t: &Bench) {
        requires(t, Rc, Reset, Init)?;
        requires(t, Uc, Reset, Init)?;
    }

    /// RESET to INIT needs PKEY_INDEX, PORT and QKEY on UD.
    fn ud_to_init(t: &Bench) {
        requires(t, Ud, Reset, Init)?;
    }

    /// RESET to INIT has no optional attributes.
    fn options_to_init(t: &Bench) {
        for qp_type in [Rc, Uc, Ud] {
            allows(t, qp_type, Reset, Init, M::empty())?;
        }
    }

    /// INIT to INIT allows what RESET to INIT needs, and nothing else.
    fn options_within_init(t: &Bench) {
        allows(t, Rc, Init, Init, M::PKEY_INDEX | M::PORT | M::ACCESS_FLAGS)?;
        allows(t, Uc, Init, Init, M::PKEY_INDEX | M::PORT | M::ACCESS_FLAGS)?;
        allows(t, Ud, Init, Init, M::PKEY_INDEX | M::PORT | M::QKEY)?;
    }

    /// INIT to RTR on RC needs AV, PATH_MTU, DEST_QPN, RQ_PSN, MAX_DEST_RD_ATOMIC and
    /// MIN_RNR_TIMER.
    fn rc_to_rtr(t: &Bench) {
        requires(t, Rc, Init, Rtr)?;
    }

    /// INIT to RTR needs AV, PATH_MTU, DEST_QPN and RQ_PSN on UC, and nothing on UD.
    fn unreliable_to_rtr(t: &Bench) {
        requires(t, Uc, Init, Rtr)?;
        requires(t, Ud, Init, Rtr)?;
    }

    /// INIT to RTR also allows PKEY_INDEX, and ACCESS_FLAGS or QKEY.
    fn options_to_rtr(t: &Bench) {
        allows(t, Rc, Init, Rtr, M::PKEY_INDEX | M::ACCESS_FLAGS)?;
        allows(t, Uc, Init, Rtr, M::PKEY_INDEX | M::ACCESS_FLAGS)?;
        allows(t, Ud, Init, Rtr, M::PKEY_INDEX | M::QKEY)?;
    }

    /// RTR to RTS on RC needs SQ_PSN, TIMEOUT, RETRY_CNT, RNR_RETRY and MAX_QP_RD_ATOMIC.
    fn rc_to_rts(t: &Bench) {
        requires(t, Rc, Rtr, Rts)?;
    }

    /// RTR to RTS needs only SQ_PSN on UC and UD.
    fn unreliable_to_rts(t: &Bench) {
        requires(t, Uc, Rtr, Rts)?;
        requires(t, Ud, Rtr, Rts)?;
    }

    /// RTR to RTS also allows ACCESS_FLAGS or QKEY, and MIN_RNR_TIMER on RC.
    fn options_to_rts(t: &Bench) {
        allows(t, Rc, Rtr, Rts, M::ACCESS_FLAGS | M::MIN_RNR_TIMER)?;
        allows(t, Uc, Rtr, Rts, M::ACCESS_FLAGS)?;
        allows(t, Ud, Rtr, Rts, M::QKEY)?;
    }

    /// RTS to RTS allows ACCESS_FLAGS or QKEY and MIN_RNR_TIMER, but no new path, timeout or PSN.
    fn options_within_rts(t: &Bench) {
        allows(t, Rc, Rts, Rts, M::ACCESS_FLAGS | M::MIN_RNR_TIMER)?;
        allows(t, Uc, Rts, Rts, M::ACCESS_FLAGS)?;
        allows(t, Ud, Rts, Rts, M::QKEY)?;
    }

    /// RTS to SQD allows none of the attributes of a connection.
    fn options_to_sqd(t: &Bench) {
        allows(t, Rc, Rts, Sqd, M::empty())?;
    }

    /// SQD to SQD on RC allows a new path, timers, retry counts and READ depths.
    fn rc_options_within_sqd(t: &Bench) {
        let path = M::PKEY_INDEX | M::AV | M::PORT | M::ACCESS_FLAGS;
        let timers = M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MIN_RNR_TIMER;
        allows(t, Rc, Sqd, Sqd, path | timers | M::MAX_QP_RD_ATOMIC | M::MAX_DEST_RD_ATOMIC)?;
    }

    /// SQD to SQD on UC allows PKEY_INDEX and ACCESS_FLAGS, but no timers or port.
    fn uc_options_within_sqd(t: &Bench) {
        let a = end_in(t, Uc, Sqd)?;
        for bit in [M::TIMEOUT, M::PORT] {
            t.refused(&format!("SQD to SQD with {bit:?}"), a.modify_masked(Sqd, bit), EINVAL);
        }
        a.modify_masked(Sqd, M::PKEY_INDEX | M::ACCESS_FLAGS)?;
    }

    /// SQD to SQD on UD allows PKEY_INDEX and QKEY.
    fn ud_options_within_sqd(t: &Bench) {
        allows(t, Ud, Sqd, Sqd, M::PKEY_INDEX | M::QKEY)?;
    }

    /// SQD to RTS allows what RTS to RTS does.
    fn options_from_sqd(t: &Bench) {
        allows(t, Rc, Sqd, Rts, M::ACCESS_FLAGS | M::MIN_RNR_TIMER)?;
    }

    /// A transition to RTS may state the current state.
    fn current_state(t: &Bench) {
        let a = end_in(t, Rc, Rtr)?;
        a.plan(attr().cur_state(Rtr)).modify_masked(Rts, a.required(Rts) | M::CUR_STATE)?;
        a.is_in(Rts)?;
    }

    /// Every state leads to RESET, with no attributes.
    fn any_to_reset(t: &Bench) {
        for state in [Reset, Init, Rtr, Rts, ERR] {
            allows(t, Rc, state, Reset, M::empty())?;
        }
    }

    /// Every state but RESET leads to ERR, with no attributes.
    fn any_to_error(t: &Bench) {
        for state in [Init, Rtr, Rts, Sqd, ERR] {
            allows(t, Rc, state, ERR, M::empty())?;
        }
    }

    /// RESET to ERR gives EINVAL.
    fn reset_to_error(t: &Bench) {
        is_illegal(t, Reset, ERR)?;
    }

    /// Skipping a state on the way up gives EINVAL.
    fn no_skipping(t: &Bench) {
        for (from, to) in [(Reset, Rtr), (Reset, Rts), (Init, Rts), (Init, Sqd), (Rtr, Sqd)] {
            is_illegal(t, from, to)?;
        }
    }

    /// Going back to INIT or RTR gives EINVAL, and so does RTR to RTR.
    fn no_going_back(t: &Bench) {
        for (from, to) in [(Rtr, Init), (Rtr, Rtr), (Rts, Init), (Rts, Rtr)] {
            is_illegal(t, from, to)?;
        }
    }

    /// The only way out of ERR is RESET.
    fn no_way_out_of_error(t: &Bench) {
        for to in [Init, Rtr, Rts, Sqd] {
            is_illegal(t, ERR, to)?;
        }
    }

    /// Only a failed send leads to SQE: asking for it gives EINVAL.
    fn no_asking_for_sqe(t: &Bench) {
        t.refused("RTS to SQE", end_in(t, Ud, Rts)?.enter(Sqe), EINVAL);
    }

    /// A mask without STATE changes attributes within the current state.
    fn mask_without_state(t: &Bench) {
        let a = end_in(t, Rc, Rts)?;
        a.modify(attr().min_rnr_timer(RnrTimer(5)))?;
        t.equal("min_rnr_timer", a.query()?.min_rnr_timer, Some(RnrTimer(5)));
        a.is_in(Rts)?;
    }

    /// A mask without STATE is held to the rules of the self-transition.
    fn mask_without_state_is_checked(t: &Bench) {
        let (in_rtr, in_rts) = (end_in(t, Rc, Rtr)?, end_in(t, Rc, Rts)?);
        t.refused("a mask without STATE", in_rtr.modify(attr().access(Access::REMOTE)), EINVAL);
        t.refused("a mask without STATE", in_rts.modify(attr().retry_count(1)), EINVAL);
    }

    /// A refused transition applies none of its attributes.
    fn refusal_changes_nothing(t: &Bench) {
        let a = end_in(t, Rc, Rts)?;
        let before = a.query()?;
        let surplus = attr().state(Rts).min_rnr_timer(RnrTimer(5)).retry_count(1);
        t.refused("a surplus attribute", a.modify(surplus), EINVAL);
        t.equal("the attributes", a.query()?, before);
    }

    /// A port that the device lacks gives EINVAL.
    fn bad_port(t: &Bench) {
        for port in [0, t.a.attr.ports + 1] {
            t.refused("RESET to INIT", t.a.end(Rc)?.plan(attr().port(port)).step(Init), EINVAL);
        }
    }

    /// A query gives back the attributes that were set.
    fn query_returns_attributes(t: &Bench) {
        let set = attr().path_mtu(Mtu::Mtu512).timeout(AckTimeout(17)).retry_count(3).rnr_retry(2);
        let set = set.min_rnr_timer(RnrTimer(9)).max_rd_atomic(2).max_dest_rd_atomic(1);
        let set = set.sq_psn(Psn::MAX).rq_psn(Psn::new(77)).access(Access::REMOTE_WRITE);
        let (a, b) = t.pair_with(Rc, set, attr())?;
        let set = set.dest_qpn(b.qpn);
        t.equal("the attributes", a.query()?.without(!set.mask()), set);
    }
);
