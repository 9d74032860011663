//! Datagrams and multicast.

use std::net::{IpAddr, Ipv4Addr};

use verbsim_sim::{Fault, Rule, Sim, SimBuilder};
use verbsim_verbs::*;

use super::node::*;
use super::*;
use crate::fixture::{QKEY, ms};

const GROUP: IpAddr = IpAddr::V4(Ipv4Addr::new(239, 1, 2, 3));

fn one_datagram(qkey: QKey, len: u32, room: u32) -> Sim {
    let (sim, a, b) = joined(Sim::builder(), QpType::Ud);
    b.receive(&[b.sge(0, room)]);
    a.send_to(&a.path_to(&b), b.qp.qpn, qkey, len);
    a.statuses();
    sim
}

#[test]
fn a_receive_with_no_room_for_the_grh() {
    let detail = "has 139 bytes, and a datagram of 100 needs 140: the receiver forgot the 40 bytes \
                  of the GRH, or the sender sent too much";
    let case = |broken| one_datagram(QKEY, 100, 140 - u32::from(broken));
    let found = only_when_broken(Rule::NoRoomForGrh, detail, case);
    assert_eq!((&*found.host, found.call), ("b", "ibv_post_recv"));

    let far_too_long = one_datagram(QKEY, 1000, 140);
    assert_clean(&far_too_long);
    assert_cause(&far_too_long, "it does not fit the receive buffer");
}

#[test]
fn a_datagram_above_the_mtu() {
    let case = |broken| one_datagram(QKEY, 4096 + u32::from(broken), 8192);
    only_when_broken(Rule::DatagramTooLarge, "has 4097 bytes, and the port's MTU is 4096", case);
}

#[test]
fn a_qkey_that_is_not_the_receivers() {
    let case = |broken| one_datagram(if broken { QKey(7) } else { QKEY }, 8, 48);
    only_when_broken(Rule::MismatchedEnds, "Q_Key 0x7, and b's QP 0x12 has 0x1111", case);
}

#[test]
fn a_qkey_that_the_receiver_had_or_comes_to_have() {
    let take = |b: &Node, qkey| b.modify(QpAttr::new().qkey(qkey)).unwrap();
    for (before, sent, after) in [(QKey(7), QKEY, QKey(7)), (QKEY, QKey(7), QKey(7))] {
        let (sim, a, b) = joined(Sim::builder(), QpType::Ud);
        b.receive(&[b.sge(0, 48)]);
        take(&b, before);
        a.send_to(&a.path_to(&b), b.qp.qpn, sent, 8);
        assert_eq!(b.statuses(), []);
        take(&b, after);
        assert_clean(&sim);
    }
}

/// A join by an id with no queue pair, so that attaching is a step of its own.
struct Membership {
    channel: CmChannel,
    id: CmId,
    path: AhAttr,
}

impl Membership {
    fn new(node: &Node, mode: JoinMode) -> Self {
        let channel = node.ctx.create_cm_channel().unwrap();
        let id = channel.create_id(PortSpace::Udp).unwrap();
        id.bind((node.ctx.ip().unwrap(), 0)).unwrap();
        id.join_multicast(GROUP, mode).unwrap();
        let path = channel.wait_event().unwrap().ud.unwrap().ah_attr;
        Self { channel, id, path }
    }

    fn attach(&self, node: &Node) {
        let (gid, lid) = (self.path.grh.unwrap().dgid, self.path.dlid);
        node.device().attach_mcast(node.qp.handle, gid, lid).unwrap();
    }

    fn send(&self, node: &Node) {
        node.send_to(&self.path, Qpn::MULTICAST, QKEY, 8);
        node.statuses();
    }
}

fn sender(builder: SimBuilder) -> (Sim, Node, Node, Membership) {
    let (sim, a, b) = joined(builder, QpType::Ud);
    let sending = Membership::new(&a, JoinMode::SendOnly);
    (sim, a, b, sending)
}

#[test]
fn a_port_that_joins_and_never_attaches() {
    only_when_broken(Rule::JoinedNotAttached, "no QP was ever attached", |broken| {
        let (sim, a, b, sending) = sender(Sim::builder());
        let member = Membership::new(&b, JoinMode::Full);
        sending.send(&a);
        if !broken {
            member.attach(&b);
        }
        sim
    });
}

#[test]
fn a_queue_pair_that_attaches_and_never_joins() {
    only_when_broken(Rule::AttachedNotJoined, "the port never joined", |broken| {
        let (sim, a, b, sending) = sender(Sim::builder());
        sending.attach(&a);
        sending.attach(&b);
        sending.send(&a);
        if !broken {
            drop(Membership::new(&b, JoinMode::Full));
        }
        sending.send(&a);
        sim
    });
}

#[test]
fn a_join_that_is_not_made_again_after_the_subnet_manager_restarts() {
    let found = only_when_broken(Rule::NoRejoin, "was lost at 5ms", |broken| {
        let (sim, a, b) = joined(Sim::builder().fault(Fault::sm_restart().at(ms(5))), QpType::Ud);
        let member = Membership::new(&b, JoinMode::Full);
        member.attach(&b);
        member.channel.expect(CmEventKind::MulticastError).unwrap();
        a.ctx.sleep(ms(5)).unwrap();
        Membership::new(&a, JoinMode::SendOnly).send(&a);
        member.id.leave_multicast(GROUP).unwrap();
        if !broken {
            member.id.join_multicast(GROUP, JoinMode::Full).unwrap();
        }
        sim
    });
    assert_eq!((&*found.host, found.call), ("b", "rdma_join_multicast"));
}
