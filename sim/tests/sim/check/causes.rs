//! Why requests fail and packets vanish, where nobody need be to blame.

use verbsim_sim::{Fault, Sim};
use verbsim_verbs::raw::*;
use verbsim_verbs::*;

use super::node::*;
use super::*;
use crate::fixture::{QKEY, lose, ms};

const RETRIES: &str = "status 12 (RETRY_EXC_ERR) on a's QP 0x11: ";

#[test]
fn retries_that_a_peer_in_the_wrong_state_ignores() {
    let (sim, a, b) = apart(Sim::builder(), QpType::Rc);
    a.follow(a.plan(&b)).and_then(|()| b.modify(b.plan(&a).init)).unwrap();
    (0..3).for_each(|_| a.post(SEND, a.sge(0, 8)));
    a.statuses();
    let why = "all 8 tries were dropped by b's port, because QP 0x12 there is still in INIT";
    assert_cause(&sim, &format!("{RETRIES}{why}"));
    let flush = sim.causes().pop().unwrap();
    assert!(flush.message.ends_with("an earlier request failed with RETRY_EXC_ERR"), "{flush}");
    assert_eq!((flush.status, flush.count), (Some(WcStatus::Flushed), 2));
    assert_clean(&sim);
}

#[test]
fn retries_that_faults_defeat() {
    let slow = Fault::delay(1.0, ms(1), ms(0));
    let cases = [
        (vec![Fault::loss(1.0)], "all 8 tries were lost to the fault loss1"),
        (vec![Fault::corrupt(1.0).id("noise")], "all 8 tries were lost to the fault noise"),
        (vec![lose("ack", 1..99)], "the answers to all 8 tries were lost to the fault loss1"),
        (vec![Fault::link_down("a")], "all 8 tries were dropped by a's port, because the link is"),
        (vec![Fault::link_down("b")], "all 8 tries were dropped by b's port, because the link is"),
        (vec![slow], "its retry count of 7 was spent, though nothing was dropped"),
        (
            vec![lose("data", 1..4), lose("ack", 1..99)],
            "its retry count of 7 was spent: packets were lost to the fault loss1; answers were \
             lost to the fault loss2",
        ),
    ];
    for (faults, why) in cases {
        let (sim, a, b) =
            joined(faults.into_iter().fold(Sim::builder(), |it, f| it.fault(f)), QpType::Rc);
        a.post(write_to(b.remote()), a.sge(0, 8));
        assert_eq!(a.statuses(), [WcStatus::RetryExceeded], "{why}");
        assert_cause(&sim, &format!("{RETRIES}{why}"));
        assert_clean(&sim);
    }
}

#[test]
fn a_loss_that_was_made_good_is_no_part_of_a_later_failure() {
    let (sim, a, b) = joined(Sim::builder().fault(lose("data", [1])), QpType::Rc);
    a.post(write_to(b.remote()), a.sge(0, 8));
    assert_eq!(a.statuses(), [WcStatus::Success]);
    b.device().destroy_qp(b.qp.handle).unwrap();
    a.post(write_to(b.remote()), a.sge(0, 8));
    a.statuses();
    let why = "all 8 tries were dropped by b's port, because QP 0x12 there is gone";
    assert_cause(&sim, &format!("{RETRIES}{why}"));
}

#[test]
fn a_refusal_is_explained_at_both_ends() {
    let (sim, a, b) = rc();
    b.receive(&[b.sge(0, 4)]);
    a.post(SEND, a.sge(0, 8));
    a.statuses();
    let why = "the message is longer than the receive's 4 bytes";
    assert_cause(&sim, &format!("status 1 (LOC_LEN_ERR) on b's QP 0x12: {why}"));
    let refused = "status 9 (REM_INV_REQ_ERR) on a's QP 0x11: b's QP 0x12 refused the SEND";
    assert_cause(&sim, &format!("{refused}: {why}"));

    let (sim, a, b) = rc();
    b.receive(&[b.sge(0, 4)]);
    a.post(SendOp::FetchAdd { remote: b.remote().offset(4), add: 1 }, a.sge(0, 8));
    a.statuses();
    assert_cause(&sim, "refused the atomic: its address is not aligned");
    assert_cause(&sim, "on b's QP 0x12: the QP refused a request from its peer: its address");
}

#[test]
fn flushes_name_the_call_or_the_fault() {
    let (sim, a, b) = joined(Sim::builder().fault(Fault::qp_error("b").at(ms(1))), QpType::Rc);
    assert!(a.receive(&[a.sge(0, 8)]) && b.receive(&[b.sge(0, 8)]));
    a.modify(QpAttr::new().state(QpState::Error)).unwrap();
    a.statuses();
    assert_cause(&sim, "(WR_FLUSH_ERR) on a's QP 0x11: ibv_modify_qp moved the QP to ERR");
    assert_cause(&sim, "(WR_FLUSH_ERR) on b's QP 0x12: the fault qp_error1 failed the QP");
    assert_clean(&sim);
}

#[test]
fn a_silent_drop_is_told_once_and_counted() {
    let (sim, a, b) = joined(Sim::builder(), QpType::Ud);
    (0..5).for_each(|_| a.send_to(&a.path_to(&b), b.qp.qpn, QKEY, 8));
    a.statuses();
    let [cause] = &sim.causes()[..] else { panic!() };
    let told = "ud_send_only from a's QP 0x11 to b was dropped by b's port, because QP 0x12 there \
                has no receive posted";
    assert_eq!((&*cause.message, cause.count), (told, 5));
}

#[test]
fn many_drops_stay_few_and_leave_room_for_a_failure() {
    let (sim, a, b) = rc();
    let sender = Node::new(a.ctx.clone(), QpType::Ud, 16);
    sender.follow(sender.plan(&b)).unwrap();
    for number in 0..40 {
        let deaf = Node::new(sim.context(&format!("host{number}")).unwrap(), QpType::Ud, 16);
        sender.send_to(&sender.path_to(&deaf), deaf.qp.qpn, QKEY, 8);
        sender.statuses();
    }
    a.post(SendOp::FetchAdd { remote: b.remote(), add: 1 }, a.sge(0, 4));
    a.statuses();
    let (drops, failures): (Vec<_>, Vec<_>) =
        sim.causes().into_iter().partition(|it| it.status.is_none());
    assert_eq!((drops.len(), drops.iter().map(|it| it.count).sum::<u64>()), (17, 40));
    assert!(failures[0].message.ends_with("the atomic has 4 bytes, and one takes exactly 8"));
}

#[test]
fn a_flush_names_the_rejection_behind_it() {
    let sim = Sim::builder().build().unwrap();
    let [a, b] = ["a", "b"].map(|host| sim.context(host).unwrap());
    let link = crate::cm::request(&a, "b").unwrap();
    link.end.expect_messages(1, 8);
    link.channel.expect(CmEventKind::Rejected).unwrap();
    b.sleep(ms(1)).unwrap();
    assert_cause(&sim, "(WR_FLUSH_ERR) on a's QP 0x11: the connection was rejected");
}
