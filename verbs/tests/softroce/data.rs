//! Every kind of request moves the right bytes.
#![allow(unsafe_code)]

use verbsim_verbs::raw::*;
use verbsim_verbs::*;

use crate::support::*;

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn sends_gather_scatter_and_carry_immediates() {
    let (a, b) = End::both();
    let (qa, qb) = rc_pair(&a, &b);
    qb.post_recv([b.buffer(&[0; 3]), b.buffer(&[0; 9])], 1).unwrap();
    qb.post_recv(b.buffer(&[0; 9]), 2).unwrap();
    let gathered = [a.buffer(b"hello"), a.buffer(b"world")];
    qa.post_send(SendRequest::send_with_imm(gathered, 0x0102_0304)).unwrap();
    qa.post_send(SendRequest::send(Payload::Inline(b"inline"))).unwrap();
    let first = b.success();
    assert_eq!((&*first.buffers[0], &*first.buffers[1]), (&b"hel"[..], &b"loworld"[..]));
    assert_eq!((first.tag, first.wc.imm(), first.wc.qpn), (1, Some(0x0102_0304), qb.qpn()));
    assert_eq!(b.success().bytes(), b"inline");
    let error = qa.post_send(SendRequest::send(Payload::Inline(&[0; 4000]))).unwrap_err().error;
    assert!(error.message().contains("4000 inline bytes"), "{error}");
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn writes_reads_and_atomics_reach_remote_memory() {
    let (a, b) = End::both();
    let (qa, _qb) = rc_pair(&a, &b);
    let region = b.pd.alloc_region(16, Access::REMOTE).unwrap();
    let run = |request| {
        qa.post_send(request).unwrap();
        u64::from_ne_bytes(a.success().bytes().try_into().unwrap())
    };
    let (word, at) = (|value: u64| a.buffer(&value.to_ne_bytes()), region.remote().offset(8));
    run(SendRequest::write(word(40), at));
    assert_eq!(run(SendRequest::fetch_add(word(0), at, 2)), 40);
    assert_eq!(run(SendRequest::compare_swap(word(0), at, 42, 7)), 42);
    assert_eq!(run(SendRequest::read(word(0), at)), 7);
    assert_eq!((region.load(0), region.load(8)), (0, 7));
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn windows_of_both_types_bind_and_rebind() {
    for mw_type in [MwType::Type1, MwType::Type2] {
        let (a, b) = End::both();
        let (qa, qb) = rc_pair(&a, &b);
        let region = b.pd.alloc_region(16, Access::MW_BIND).unwrap();
        let window = b.pd.alloc_window(mw_type).unwrap();
        let write = |remote| {
            qa.post_send(SendRequest::write(a.buffer(b"abcd"), remote)).unwrap();
            a.completion().status()
        };
        let bind = |range| {
            let remote = qb.bind_window(&window, &region, range, Access::REMOTE_WRITE, 0).unwrap();
            assert_eq!(b.success().wc.opcode, WcOpcode::BindMw);
            remote
        };
        let first = bind(0..4);
        assert_eq!(write(first), WcStatus::Success);
        if mw_type == MwType::Type2 {
            qb.post_recv(Buffers::new(), 0).unwrap();
            qa.post_send(SendRequest::send_with_invalidate(Buffers::new(), first.rkey)).unwrap();
            a.success();
            // Soft-RoCE gives the key, but flags it with the kernel's own bit, not WITH_INV.
            assert_eq!(b.success().wc.imm_or_rkey, first.rkey.0);
        }
        assert_eq!(write(bind(8..12)), WcStatus::Success);
        assert_eq!(region.to_vec(), b"abcd\0\0\0\0abcd\0\0\0\0");
        assert_eq!(write(first), WcStatus::RemoteAccessError);
    }
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn queues_resize_with_their_entries() {
    let (a, b) = End::both();
    let srq = b.pd.create_srq(4, 1).unwrap();
    let (qa, qb) = (a.qp(QpType::Rc), b.pd.create_qp(b.init(QpType::Rc).srq(&srq)).unwrap());
    connect(&qa, &qb);
    assert_eq!(errno(qb.post_recv(b.buffer(&[0; 4]), 0)), Errno::EINVAL);
    srq.post_recv(b.buffer(&[0; 4]), 9).unwrap();
    srq.resize(100).unwrap();
    assert!(srq.query().unwrap().max_wr >= 100);
    qa.post_send(SendRequest::send(a.buffer(b"ping"))).unwrap();
    a.success();
    b.cq.resize(1000).unwrap();
    assert!(b.cq.capacity() >= 1000);
    let received = b.success();
    assert_eq!((received.tag, received.bytes()), (9, &b"ping"[..]));
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn what_the_provider_lacks_is_unsupported_and_harms_nothing() {
    let (a, b) = End::both();
    let (qa, _qb) = rc_pair(&a, &b);
    let mut region = b.pd.alloc_region(4, Access::REMOTE_WRITE).unwrap();
    assert_eq!(errno(region.set_access(Access::REMOTE_READ)), Errno::EOPNOTSUPP);
    assert_eq!(errno(a.pd.create_qp(a.init(QpType::Ud).block_self_multicast())), Errno::EOPNOTSUPP);
    assert_eq!(errno(a.pd.create_qp(a.init(QpType::XrcSend))), Errno::EOPNOTSUPP);
    qa.post_send(SendRequest::write(a.buffer(b"live"), region.remote())).unwrap();
    a.success();
    assert_eq!(region.to_vec(), b"live");
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn a_send_that_was_refused_as_early_never_runs() {
    let (a, b) = End::both();
    let (qa, qb) = (a.qp(QpType::Rc), b.qp(QpType::Rc));
    let init = QpAttr::new().state(QpState::Init).port(1).pkey_index(0).access(Access::empty());
    qa.modify(&init).unwrap();
    assert_eq!(errno(qa.post_send(SendRequest::send(Payload::Inline(b"early")))), Errno::EINVAL);
    connect(&qa, &qb);
    qb.post_recv(b.buffer(&[0; 8]), 0).unwrap();
    qa.post_send(SendRequest::send(Payload::Inline(b"timely"))).unwrap();
    assert_eq!(b.success().bytes(), b"timely");
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn a_long_list_keeps_its_order_across_paths_and_names_its_culprit() {
    let (a, b) = End::both();
    let (receiver, qkey) = (b.qp(QpType::Ud), QKey(5));
    receiver.activate(qkey).unwrap();
    for buffer in b.pd.alloc_buffers(40, GRH_LEN + 1).unwrap() {
        receiver.post_recv(buffer, 0).unwrap();
    }
    // SAFETY: only objects of the raw layer's own are used.
    let raw = unsafe { a.context.raw() };
    let (pd, (cq, _)) = (raw.alloc_pd().unwrap(), raw.create_cq(64, None).unwrap());
    let mut init = QpInitAttr::new(QpType::Ud, cq, cq);
    init.caps.max_inline_data = 1;
    let qp = raw.create_qp(pd, &init).unwrap().handle;
    let to = |state| QpAttr::new().state(state);
    raw.modify_qp(qp, &to(QpState::Init).port(1).pkey_index(0).qkey(qkey)).unwrap();
    raw.modify_qp(qp, &to(QpState::Rtr)).unwrap();
    raw.modify_qp(qp, &to(QpState::Rts).sq_psn(Psn::new(0))).unwrap();
    let path = a.context.path_to(&receiver.address().unwrap()).unwrap();
    let paths = [(); 2].map(|()| raw.create_ah(pd, &path).unwrap());

    let bytes: Vec<u8> = (0..255).collect();
    let request = |n: usize| SendWr {
        wr_id: n as u64,
        op: SendOp::Send { imm: None },
        data: SendData::Inline(if n == 37 { &bytes } else { &bytes[n..=n] }),
        flags: SendFlags::SIGNALED,
        dest: Some(UdDest { ah: paths[usize::from(n == 3)], qpn: receiver.qpn(), qkey }),
    };
    let list: Vec<SendWr<'_>> = (0..40).map(request).collect();
    // SAFETY: inline requests use no memory once they are posted.
    let (refused, aimless) = unsafe {
        (raw.post_send(qp, &list), raw.post_send(qp, &[SendWr { dest: None, ..request(0) }]))
    };
    assert_eq!((refused.unwrap_err().index, errno(aimless)), (37, Errno::EINVAL));
    for n in 0..37 {
        assert_eq!(b.success().bytes()[GRH_LEN..], [n]);
    }
    a.context.sleep(A_WHILE).unwrap();
    let mut entries = [WorkCompletion::default(); 50];
    assert_eq!(raw.poll_cq(cq, &mut entries), Ok(37));
    assert!(entries[..37].iter().map(|wc| wc.wr_id).eq(0..37));
}
