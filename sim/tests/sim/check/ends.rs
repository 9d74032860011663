//! Ends that disagree, and addresses that are wrong or stale.

use verbsim_sim::{Fault, HostConfig, Rule, Sim, SimBuilder};
use verbsim_verbs::raw::*;
use verbsim_verbs::*;

use super::node::*;
use super::*;
use crate::fixture::{LINK_LAYERS, ms};

type Spoil<T> = fn(&mut T);

/// Connects, with `a`'s plan changed.
fn spoiled(builder: SimBuilder, spoil: impl FnOnce(&mut Plan)) -> (Sim, Node, Node) {
    let (sim, a, b) = apart(builder, QpType::Rc);
    let mut plan = a.plan(&b);
    spoil(&mut plan);
    let _ = a.follow(plan);
    b.follow(b.plan(&a)).unwrap();
    (sim, a, b)
}

fn write_and_read(a: &Node, b: &Node) {
    a.post(write_to(b.remote()), a.sge(0, 2048));
    (1..8).for_each(|n| a.post(SendOp::Read { remote: b.remote() }, a.sge(n * 2048, 2048)));
    a.statuses();
}

#[test]
fn a_disagreement_is_a_warning_until_traffic_fails_for_it() {
    let cases: [(&str, Spoil<Plan>); 4] = [
        ("a path MTU of 512", |plan| plan.rtr.path_mtu = Some(Mtu::Mtu512)),
        ("has sq_psn 0x000065, and", |plan| plan.rts.sq_psn = Some(Psn::new(101))),
        ("has rq_psn 0x000064", |plan| plan.rts.sq_psn = Some(Psn::new(99))),
        ("has max_dest_rd_atomic 4", |plan| plan.rts.max_rd_atomic = Some(8)),
    ];
    for (detail, spoil) in cases {
        let (sim, a, b) = spoiled(Sim::builder(), spoil);
        only(&sim, Rule::EndsDisagree, detail);
        write_and_read(&a, &b);
        only(&sim, Rule::MismatchedEnds, detail);
    }
    let (sim, a, b) = spoiled(Sim::builder(), |plan| plan.rts.max_rd_atomic = Some(1));
    write_and_read(&a, &b);
    assert_clean(&sim);
}

#[test]
fn a_read_with_no_depth_to_start_in() {
    only_when_broken(Rule::MismatchedEnds, "so this READ never starts", |broken| {
        let (sim, a, b) = spoiled(Sim::builder(), |plan| plan.rts.max_rd_atomic = Some(0));
        let op = if broken { SendOp::Read { remote: b.remote() } } else { write_to(b.remote()) };
        a.post(op, a.sge(0, 8));
        assert_eq!(a.statuses().is_empty(), broken);
        sim
    });
}

#[test]
fn a_read_between_path_mtus_that_differ() {
    let (sim, a, b) = spoiled(Sim::builder(), |plan| plan.rtr.path_mtu = Some(Mtu::Mtu512));
    a.post(SendOp::Read { remote: b.remote() }, a.sge(0, 1000));
    assert_eq!(a.statuses(), [WcStatus::BadResponse]);
    only(&sim, Rule::MismatchedEnds, "a path MTU of 512");
}

#[test]
fn a_qpn_that_the_peer_never_had_and_not_one_that_is_gone() {
    only_when_broken(Rule::MismatchedEnds, "sends to QP 0x11, which b never had", |broken| {
        let qpn = Qpn::new(if broken { 0x11 } else { 0x12 });
        let (sim, a, b) = spoiled(Sim::builder(), |plan| plan.rtr.dest_qpn = Some(qpn));
        b.device().destroy_qp(b.qp.handle).unwrap();
        a.post(SEND, a.sge(0, 8));
        assert_eq!(a.statuses(), [WcStatus::RetryExceeded]);
        sim
    });
}

#[test]
fn a_peer_that_is_connected_to_a_third_and_not_one_that_has_moved_on() {
    only_when_broken(
        Rule::MismatchedEnds,
        "b's QP 0x12, which is connected to a's QP 0x12",
        |broken| {
            let (sim, a, b) = apart(Sim::builder(), QpType::Rc);
            let third = Node::new(a.ctx.clone(), QpType::Rc, 16);
            a.follow(a.plan(&b)).unwrap();
            if !broken {
                b.follow(b.plan(&a)).unwrap();
                b.modify(QpAttr::new().state(QpState::Reset)).unwrap();
            }
            connect(&third, &b);
            a.post(write_to(b.remote()), a.sge(0, 8));
            assert_eq!(a.statuses(), [WcStatus::RetryExceeded]);
            sim
        },
    );
}

#[test]
fn a_path_mtu_above_a_ports() {
    only_when_broken(
        Rule::PathMtuTooLarge,
        "path MTU of 1024, and its port's MTU is 512",
        |broken| {
            let host = HostConfig::new("a").mtu(if broken { Mtu::Mtu512 } else { Mtu::Mtu1024 });
            joined(Sim::builder().host(host), QpType::Rc).0
        },
    );
    only_when_broken(Rule::PathMtuTooLarge, "packet of 1024 bytes, and b's MTU is 512", |broken| {
        let builder = Sim::builder().host("a").host(HostConfig::new("b").mtu(Mtu::Mtu512));
        let (sim, a, b) = apart(builder, QpType::Rc);
        a.follow(a.plan(&b)).unwrap();
        a.post(SEND, a.sge(0, if broken { 1024 } else { 512 }));
        a.statuses();
        sim
    });
}

#[test]
fn an_address_that_leads_nowhere() {
    use LinkLayer::{InfiniBand, Roce};
    fn elsewhere(av: &mut AhAttr, gid: Gid) {
        av.grh = Some(GlobalRoute { dgid: gid, ..av.grh.unwrap_or_default() });
    }
    let cases: [(LinkLayer, &str, Spoil<AhAttr>); 6] = [
        (InfiniBand, "DLID 0 is no address", |av| av.dlid = Lid(0)),
        (InfiniBand, "no port has the DLID 9", |av| av.dlid = Lid(9)),
        (InfiniBand, "is not b's", |av| elsewhere(av, Gid::new(0xFE80 << 48, 9))),
        (Roce, "the path needs a GRH", |av| av.grh = None),
        (Roce, "no port answers", |av| elsewhere(av, std::net::IpAddr::from([10, 0, 0, 9]).into())),
        (Roce, "not of one IP version", |av| av.grh.as_mut().unwrap().sgid_index = 0),
    ];
    for (link_layer, detail, spoil) in cases {
        only_when_broken(Rule::BadAddress, detail, |broken| {
            let (sim, a, b) = spoiled(Sim::builder().link_layer(link_layer), |plan| {
                plan.rtr.av.iter_mut().filter(|_| broken).for_each(spoil);
            });
            if link_layer == InfiniBand {
                write_and_read(&a, &b);
            }
            a.hang();
            sim
        });
    }
}

#[test]
fn a_refused_path_is_blamed_only_if_its_process_then_fails() {
    for (tries_another, fails) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut sim = Sim::builder().link_layer(LinkLayer::Roce).build().unwrap();
        sim.host("a", move |ctx| {
            let a = Node::new(ctx, QpType::Rc, 16);
            let mut plan = a.plan(&a);
            plan.rtr.av.as_mut().unwrap().grh = None;
            let refusal = a.follow(plan).unwrap_err();
            if tries_another {
                a.follow(a.plan(&a))?;
            }
            if fails { Err(refusal) } else { Ok(()) }
        });
        assert_eq!(sim.run().is_err(), fails);
        let is_blamed = sim.findings().iter().any(|found| found.rule == Rule::BadAddress);
        assert_eq!(is_blamed, fails && !tries_another);
    }
}

fn with_address_change(link_layer: LinkLayer) -> SimBuilder {
    let moved = if link_layer == LinkLayer::Roce { "a" } else { "b" };
    Sim::builder().link_layer(link_layer).fault(Fault::address_change(moved).at(ms(1)))
}

#[test]
fn an_address_that_is_used_long_after_it_changed() {
    for link_layer in LINK_LAYERS {
        only_when_broken(Rule::StaleAddress, "_CHANGE at 1ms", |broken| {
            let (sim, a, b) = apart(with_address_change(link_layer), QpType::Rc);
            let plan = a.plan(&b);
            a.ctx.sleep(ms(if broken { 20 } else { 2 })).unwrap();
            let _ = a.follow(plan);
            a.hang();
            sim
        });
    }
}

#[test]
fn a_connection_that_a_change_of_address_breaks_is_not_blamed() {
    for (link_layer, why) in LINK_LAYERS.into_iter().zip(["another LID now", "another index"]) {
        let (sim, a, b) = joined(with_address_change(link_layer), QpType::Rc);
        a.ctx.sleep(ms(20)).unwrap();
        a.post(write_to(b.remote()), a.sge(0, 8));
        assert_eq!(a.statuses(), [WcStatus::RetryExceeded]);
        assert_clean(&sim);
        assert_cause(&sim, why);
    }
}

#[test]
fn an_address_is_not_stale_until_its_host_has_had_time_to_run() {
    for link_layer in LINK_LAYERS {
        for (wait, is_stale) in [(20, false), (35, false), (45, true)] {
            let moved = if link_layer == LinkLayer::Roce { "a" } else { "b" };
            let pause = Fault::pause(moved).at(ms(1)).lasting(ms(30));
            let (sim, a, b) = apart(with_address_change(link_layer).fault(pause), QpType::Rc);
            let plan = a.plan(&b);
            a.ctx.sleep(ms(wait)).unwrap();
            let _ = a.follow(plan);
            a.hang();
            let rules: Vec<_> = sim.findings().iter().map(|found| found.rule).collect();
            assert_eq!(rules, Vec::from_iter(is_stale.then_some(Rule::StaleAddress)), "{wait}");
        }
    }
}

#[test]
fn a_path_mtu_that_rdma_cm_chose_gives_a_cause() {
    let builder = Sim::builder().link_layer(LinkLayer::Roce).host("a");
    let mut sim = builder.host(HostConfig::new("b").mtu(Mtu::Mtu1024)).build().unwrap();
    sim.host("b", |ctx| crate::cm::accept(&ctx).and_then(|_link| ctx.sleep(ms(5))));
    sim.host("a", |ctx| {
        let link = crate::cm::connect(&ctx, "b")?;
        link.end.send(&[0; 2048]);
        ctx.sleep(ms(1))
    });
    sim.run().unwrap();
    assert_clean(&sim);
    assert_cause(&sim, "2048 bytes, and b's MTU is 1024; rdma_cm chose the path MTU");
}

#[test]
fn answers_to_the_wrong_qpn_explain_the_retries() {
    let (sim, a, b) = spoiled(Sim::builder(), |plan| plan.rtr.dest_qpn = Some(Qpn::new(0x11)));
    b.post(write_to(a.remote()), b.sge(0, 8));
    assert_eq!(b.statuses(), [WcStatus::RetryExceeded]);
    assert_cause(&sim, "on b's QP 0x12: the answers to all 8 tries were dropped by b's port");
}

#[test]
fn a_passive_end_that_has_its_own_lid_for_its_peers() {
    let detail = "a's QP 0x11 has the number of b's QP 0x12, but its path leads to a/";
    let found = only_when_broken(Rule::BadAddress, detail, |broken| {
        let (sim, a, b) = apart(Sim::builder(), QpType::Rc);
        let mut plan = a.plan(&b);
        plan.rtr.av = Some(a.path_to(if broken { &a } else { &b }));
        a.follow(plan).and_then(|()| b.follow(b.plan(&a))).unwrap();
        b.post(write_to(a.remote()), b.sge(0, 8));
        b.statuses();
        sim
    });
    assert_eq!(found.host, "a");
}

#[test]
fn a_peer_that_has_reconnected_is_not_compared_with_a_reused_qp() {
    let (sim, a, b) = apart(Sim::builder(), QpType::Rc);
    let reset = QpAttr::new().state(QpState::Reset);
    a.follow(a.plan(&a)).and_then(|()| a.modify(reset)).unwrap();
    connect(&a, &b);
    let mut plan = b.plan(&a);
    plan.rtr.rq_psn = Some(Psn::new(5000));
    b.modify(reset).and_then(|()| b.follow(plan)).unwrap();
    a.post(write_to(b.remote()), a.sge(0, 8));
    assert_eq!(a.statuses(), [WcStatus::RetryExceeded]);
    assert_clean(&sim);
}
