//! What only a misuse of the raw layer shows.
#![allow(unsafe_code)]

use verbsim_sim::Sim;
use verbsim_verbs::raw::*;
use verbsim_verbs::*;

use crate::fixture::*;

#[test]
fn a_retransmission_reads_the_buffer_again() {
    let sim = Sim::builder().fault(lose("data", [1])).build().unwrap();
    let (a, b) = (sim.context("a").unwrap(), End::new(sim.context("b").unwrap(), QpType::Rc));
    // SAFETY: this context has no safe handles.
    let device = unsafe { a.raw() };
    let (pd, (cq, _)) = (device.alloc_pd().unwrap(), device.create_cq(1, None).unwrap());
    let qp = device.create_qp(pd, &QpInitAttr::new(QpType::Rc, cq, cq)).unwrap();
    b.qp.connect(&QpAddress { qpn: qp.qpn, lid: Lid(1), ..Default::default() }).unwrap();
    b.expect_messages(1, 8);
    // The peer's attributes mirror ours, but for where they lead.
    let all =
        b.qp.query().unwrap().av(a.path_to(&b.qp.address().unwrap()).unwrap()).dest_qpn(b.qp.qpn());
    let init = QpAttrMask::PORT | QpAttrMask::PKEY_INDEX | QpAttrMask::ACCESS_FLAGS;
    let rts = QpAttrMask::SQ_PSN
        | QpAttrMask::TIMEOUT
        | QpAttrMask::RETRY_CNT
        | QpAttrMask::RNR_RETRY
        | QpAttrMask::MAX_QP_RD_ATOMIC;
    for (state, others) in
        [(QpState::Init, !init), (QpState::Rtr, init | rts), (QpState::Rts, !rts)]
    {
        device.modify_qp(qp.handle, &all.without(others).state(state)).unwrap();
    }

    let mut bytes = *b"original";
    let memory = &raw mut bytes;
    // SAFETY: `bytes` outlives the simulation's last step, and only the pointer reaches it.
    let mr = unsafe { device.reg_mr(pd, memory.cast(), 8, Access::empty()) }.unwrap();
    let sges = [Sge { addr: mr.iova, len: 8, lkey: mr.lkey }];
    let data = SendData::Sges(&sges);
    let wr = SendWr {
        wr_id: 0,
        op: SendOp::Send { imm: None },
        data,
        flags: SendFlags::SIGNALED,
        dest: None,
    };
    // SAFETY: the simulator's DMA happens on this thread, so the write below races with nothing.
    unsafe { device.post_send(qp.handle, &[wr]) }.unwrap();
    a.sleep(ms(1)).unwrap();
    // SAFETY: as above.
    unsafe { memory.write(*b"modified") };
    assert_eq!(b.next().bytes(), b"modified");
}

#[test]
fn a_destroy_that_awaits_an_acknowledgement_is_named_in_the_deadlock() {
    let mut sim = Sim::builder().build().unwrap();
    sim.host("a", |ctx| {
        // SAFETY: this context has no safe handles.
        let device = unsafe { ctx.raw() };
        let channel = device.cm_create_channel()?;
        let id = device.cm_create_id(channel, PortSpace::Tcp)?;
        device.cm_resolve_addr(id, None, (ctx.ip()?, 1).into(), ms(1))?;
        device.wait(&[WaitSource::CmChannel(channel)], None)?;
        device.cm_get_event(channel)?;
        device.cm_destroy_id(id)
    });
    let report = sim.run().unwrap_err().to_string();
    assert!(
        report.contains("a waits to destroy CM id 1: 1 fetched event(s) were never acknowledged"),
        "{report}"
    );
}
