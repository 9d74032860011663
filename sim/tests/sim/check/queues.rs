//! Misused queues, receivers that are not ready, and leaks.

use verbsim_sim::{Call, Fault, Rule, Sim};
use verbsim_verbs::raw::*;
use verbsim_verbs::*;

use super::node::*;
use super::*;
use crate::fixture::ms;

fn with_cq_of(size: u32, allowed: &[Rule]) -> (Sim, Node, Node) {
    let sim = Sim::builder().allow(allowed).build().unwrap();
    let [a, b] = ["a", "b"].map(|host| sim.context(host).unwrap());
    let (a, b) = (Node::new(a, QpType::Rc, size), Node::new(b, QpType::Rc, 16));
    connect(&a, &b);
    (sim, a, b)
}

#[test]
fn a_cq_that_is_smaller_than_its_queues() {
    let detail = "CQ 1 holds 15 entries, and its queues hold 16 requests";
    only_when_broken(Rule::CqTooSmall, detail, |broken| {
        let (sim, a, _b) = with_cq_of(16 - u32::from(broken), &[]);
        assert_clean(&sim);
        a.receive(&[a.sge(0, 8)]);
        sim
    });
}

#[test]
fn a_shared_receive_queue_counts_once_and_a_destroyed_queue_pair_not_at_all() {
    only_when_broken(Rule::CqTooSmall, "its queues hold 26 requests", |broken| {
        let sim = Sim::builder().build().unwrap();
        let ctx = sim.context("a").unwrap();
        let (pd, cq) = (ctx.alloc_pd().unwrap(), ctx.create_cq(24).unwrap());
        let srq = pd.create_srq(20, 1).unwrap();
        let mut alive = Vec::new();
        for round in 0..3 {
            if round == 2 && !broken {
                alive.clear();
            }
            alive.push(pd.create_qp(QpInit::new(QpType::Ud, &cq).srq(&srq).depth(2, 0)).unwrap());
            alive.last().unwrap().activate(QKey(1)).unwrap();
        }
        sim
    });
}

#[test]
fn a_cq_that_overruns() {
    only_when_broken(Rule::CqOverrun, "found all 2 entries of CQ 1 in use", |broken| {
        let (sim, a, b) = with_cq_of(2, &[Rule::CqTooSmall]);
        (0..2 + u32::from(broken)).for_each(|_| a.post(write_to(b.remote()), a.sge(0, 8)));
        a.statuses();
        sim
    });
}

#[test]
fn flushes_that_overrun_a_cq_are_no_error() {
    let (sim, a, _b) = with_cq_of(2, &[]);
    (0..8).for_each(|n| assert!(a.receive(&[a.sge(n * 8, 8)])));
    a.modify(QpAttr::new().state(QpState::Error)).unwrap();
    assert!(sim.findings().iter().any(|found| found.detail.starts_with("a flush found all 2")));
    sim.verdict().unwrap();
}

#[test]
fn a_full_send_queue_in_which_nothing_is_signaled() {
    only_when_broken(Rule::NothingSignaled, "all 8 send slots of QP 0x11", |broken| {
        let (sim, a, b) = rc();
        for n in 0..9 {
            let flags = if n == 3 && !broken { SendFlags::SIGNALED } else { SendFlags::empty() };
            assert_eq!(a.try_post(write_to(b.remote()), a.sge(0, 8), flags, None), n < 8);
        }
        a.hang();
        sim
    });
}

#[test]
fn filling_a_send_queue_to_learn_its_depth_is_no_mistake() {
    let (sim, a, b) = rc();
    while a.try_post(write_to(b.remote()), a.sge(0, 8), SendFlags::empty(), None) {}
    assert_clean(&sim);
    [&a, &b].iter().for_each(|end| end.modify(QpAttr::new().state(QpState::Reset)).unwrap());
    connect(&a, &b);
    a.post(write_to(b.remote()), a.sge(0, 8));
    a.hang();
    assert_clean(&sim);
}

#[test]
fn a_post_that_comes_too_early() {
    only_when_broken(Rule::PostBeforeRts, "QP 0x11 is still in RTR", |broken| {
        let (sim, a, b) = apart(Sim::builder(), QpType::Rc);
        let Plan { init, rtr, rts } = a.plan(&b);
        [init, rtr, rts][..3 - usize::from(broken)].iter().for_each(|it| a.modify(*it).unwrap());
        a.try_post(SEND, a.sge(0, 8), SendFlags::SIGNALED, None);
        sim
    });
    only_when_broken(Rule::PostBeforeRts, "QP 0x11 is still in RESET", |broken| {
        let (sim, a, b) = apart(Sim::builder(), QpType::Rc);
        if !broken {
            a.modify(a.plan(&b).init).unwrap();
        }
        a.receive(&[a.sge(0, 8)]);
        sim
    });
}

#[test]
fn a_stall_by_the_default_rnr_timer() {
    let found = only_when_broken(Rule::RnrStall, "stalled a's QP 0x11 for 655 ms", |broken| {
        let (sim, a, b) = rc();
        b.modify(QpAttr::new().min_rnr_timer(RnrTimer(u8::from(!broken)))).unwrap();
        a.post(SEND, a.sge(0, 8));
        assert_eq!(a.statuses(), []);
        sim
    });
    assert_eq!(found.host, "b");
}

/// A server takes these steps: it `a`ccepts, posts a `r`eceive, and `w`rites no bytes.
fn accepting(steps: &str) -> Sim {
    let sim = Sim::builder().build().unwrap();
    let [client, server] = ["a", "b"].map(|host| sim.context(host).unwrap());
    let [out, incoming] = [&client, &server].map(|ctx| ctx.create_cm_channel().unwrap());
    let listener = incoming.create_id(PortSpace::Tcp).unwrap();
    listener.bind((server.ip().unwrap(), 7)).and_then(|()| listener.listen(1)).unwrap();
    let id = out.create_id(PortSpace::Tcp).unwrap();
    id.resolve_addr((server.ip().unwrap(), 7), ms(9)).and_then(|()| out.wait_event()).unwrap();
    id.resolve_route(ms(9)).and_then(|()| out.wait_event()).unwrap();
    let (own_pd, own_cq) = (client.alloc_pd().unwrap(), client.create_cq(1024).unwrap());
    let _qp = id.create_qp(&own_pd, QpInit::new(QpType::Rc, &own_cq)).unwrap();
    id.connect(&ConnParam::default(), &[]).unwrap();
    let request = incoming.wait_event().unwrap().request.unwrap();
    let (pd, cq) = (server.alloc_pd().unwrap(), server.create_cq(4).unwrap());
    let qp = request.create_qp(&pd, QpInit::new(QpType::Rc, &cq).depth(2, 2)).unwrap();
    for step in steps.chars() {
        match step {
            'a' => request.accept(&ConnParam::default(), &[]).unwrap(),
            'r' => qp.post_recv(pd.alloc_buffer(8).unwrap(), 0).unwrap(),
            _ => qp.post_send(SendRequest::write(Buffers::new(), RemoteAddr::default())).unwrap(),
        }
    }
    sim
}

#[test]
fn an_accept_with_no_receive_posted() {
    let found = only(&accepting("ar"), Rule::AcceptWithoutReceive, "QP 0x12 had no receive");
    assert_eq!(found.call, "rdma_accept");
    for fine in ["ra", "rar", "a", "aw", "awr"] {
        assert_clean(&accepting(fine));
    }
}

#[test]
fn objects_that_outlive_their_program() {
    let found = only_when_broken(Rule::Leak, "these alive: 2 MRs, 1 PD", |broken| {
        let mut sim = Sim::builder().build().unwrap();
        sim.host("a", move |ctx| {
            let pd = ctx.alloc_pd().unwrap();
            let buffers = [pd.alloc_buffer(8).unwrap(), pd.alloc_buffer(8).unwrap()];
            if broken {
                std::mem::forget(buffers);
            }
        });
        sim.run().unwrap();
        sim
    });
    assert_eq!(found.call, "ibv_reg_mr");
}

#[test]
fn what_a_program_forgets_after_a_failed_creation_is_a_leak() {
    let fault = Fault::fail_call(1.0).calls([Call::CreateCq]);
    let mut sim = Sim::builder().fault(fault).build().unwrap();
    sim.host("a", |ctx| {
        let pd = ctx.alloc_pd().unwrap();
        ctx.create_cq(1).unwrap_err();
        std::mem::forget(pd);
    });
    sim.run().unwrap();
    only(&sim, Rule::Leak, "1 PD");
}

#[test]
fn what_a_fault_makes_a_program_leave_is_no_leak() {
    for fault in [Fault::crash("a").at(ms(1)), Fault::fail_call(1.0).calls([Call::DeallocPd])] {
        let mut sim = Sim::builder().strict().fault(fault).build().unwrap();
        sim.host("a", |ctx| ctx.alloc_pd().and_then(|_pd| ctx.sleep(ms(2))));
        sim.run().unwrap();
        assert_eq!(sim.stats().faults[0].hits, 1);
    }
}
