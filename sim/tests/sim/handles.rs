//! The safe layer's promises about buffers, drop order and threads.

use verbsim_sim::Sim;
use verbsim_verbs::*;

use crate::fixture::*;

#[test]
fn handles_are_send_and_sync() {
    fn shareable<T: Send + Sync>() {}
    shareable::<(Context, ProtectionDomain, CompletionQueue, CompletionChannel, QueuePair)>();
    shareable::<(Buffer, MemoryRegion, MemoryWindow, AddressHandle, SharedReceiveQueue)>();
    shareable::<(CmChannel, CmId, WaitSet, Completion, Refused, Error)>();
}

#[test]
fn a_refusal_says_why_and_returns_the_buffer() {
    let sim = Sim::builder().build().unwrap();
    let a = End::new(sim.context("a").unwrap(), QpType::Rc);
    let refused = a.qp.post_send(SendRequest::send(a.buffer(b"early"))).unwrap_err();
    assert_eq!(
        refused.to_string(),
        "post_send on QP 0x11: it is in RESET, and not yet in RTS (EINVAL)"
    );
    assert_eq!(&refused.buffers[0][..], b"early");

    let init = QpAttr::new().state(QpState::Init).port(1).qkey(QKEY);
    assert_eq!(
        a.qp.modify(&init).unwrap_err().message(),
        "modify_qp RESET→INIT on QP 0x11: missing ACCESS_FLAGS, PKEY_INDEX; surplus QKEY"
    );
}

#[test]
fn another_contexts_buffer_is_refused() {
    let (_sim, a, b) = rc_pair(Sim::builder());
    let refused = a.qp.post_recv(b.buffer(b"theirs"), 0).unwrap_err();
    assert_eq!((refused.error.errno(), refused.buffers.len()), (Errno::EINVAL, 1));
}

#[test]
fn unsignaled_buffers_come_back_with_the_next_completion_or_the_close() {
    let (_sim, a, b) = rc_pair(Sim::builder());
    b.expect_messages(4, 8);
    let send = |tag: u8, signaled| {
        a.post(SendRequest::send(a.buffer(&[tag])).tag(tag.into()).signaled(signaled))
    };
    send(1, false);
    send(2, false);
    assert!(a.drain(ms(1)).is_empty());
    send(3, true);
    send(4, false);
    let back: Vec<_> =
        a.drain(ms(1)).iter().map(|done| (done.tag, done.bytes()[0], done.is_signaled())).collect();
    assert_eq!(back, [(1, 1, false), (2, 2, false), (3, 3, true)]);
    assert_eq!(a.qp.close().unwrap().iter().map(|buffer| buffer[0]).collect::<Vec<_>>(), [4]);
}

#[test]
fn a_post_that_races_with_a_reset_is_refused_and_not_lost() {
    let (_sim, a, _b) = rc_pair(Sim::builder());
    let (buffer, a) = (a.buffer(b"racing"), std::sync::Arc::new(a));
    let other = a.clone();
    let poster = a.ctx.spawn(move || {
        other.ctx.sleep(us(10)).unwrap();
        other.qp.post_send(SendRequest::send(buffer).signaled(false))
    });
    assert!(a.qp.reset().unwrap().is_empty());
    assert_eq!(poster.unwrap().join().unwrap().unwrap_err().buffers.len(), 1);
}

#[test]
fn another_os_thread_cannot_race_with_simulated_dma() {
    let sim = Sim::builder().build().unwrap();
    let pd = sim.context("a").unwrap().alloc_pd().unwrap();
    let region = pd.alloc_region(8, Access::REMOTE).unwrap();
    let accesses: [fn(&MemoryRegion); 4] =
        [|r| r.store(0, 1), |r| r.write(0, b"x"), |r| _ = r.load(0), |r| _ = r.to_vec()];
    for access in accesses {
        assert!(std::thread::scope(|scope| scope.spawn(|| access(&region)).join().is_err()));
        access(&region);
    }
}

#[test]
fn a_request_keeps_its_address_handle_alive() {
    let (sim, a, b) = pair(Sim::builder(), QpType::Ud, ConnectOptions::default());
    let before = sim.stats().live_objects;
    send_numbers(&a, &b, 1);
    assert_eq!(sim.stats().live_objects, before + 2, "the receives' region, and the path");
    drop(a.next());
    assert_eq!(sim.stats().live_objects, before + 1);
}

#[test]
fn a_datagram_can_be_answered_from_its_completion() {
    for link_layer in LINK_LAYERS {
        let (_sim, a, b) =
            pair(Sim::builder().link_layer(link_layer), QpType::Ud, ConnectOptions::default());
        send_numbers(&a, &b, 1);
        a.next();
        a.expect_messages(1, GRH_LEN + 4);
        let datagram = b.next();
        let back = b.pd.create_ah(&b.ctx.path_to_sender(&datagram).unwrap()).unwrap();
        b.post(SendRequest::send(b.buffer(b"pong")).to(&back, datagram.wc.src_qpn, QKEY));
        assert_eq!(&a.next().bytes()[GRH_LEN..], b"pong");
    }
}

#[test]
fn drop_order_never_matters() {
    for first in 0..8 {
        let sim = Sim::builder().build().unwrap();
        let ctx = sim.context("a").unwrap();
        let (pd, channel) = (ctx.alloc_pd().unwrap(), ctx.create_completion_channel().unwrap());
        let (cq, srq) = (channel.create_cq(8).unwrap(), pd.create_srq(4, 1).unwrap());
        let cm = ctx.create_cm_channel().unwrap();
        let id = cm.create_id(PortSpace::Udp).unwrap();
        id.bind((ctx.ip().unwrap(), 0)).unwrap();
        let qp = id.create_qp(&pd, QpInit::new(QpType::Ud, &cq).srq(&srq)).unwrap();
        id.join_multicast([239, 1, 1, 1].into(), JoinMode::Full).unwrap();
        cm.expect(CmEventKind::MulticastJoin).unwrap();
        srq.post_recv(pd.alloc_buffer(64).unwrap(), 0).unwrap();
        let mut all: Vec<Box<dyn Send>> =
            vec![Box::new(ctx), Box::new(pd), Box::new(channel), Box::new(cq)];
        all.extend::<[Box<dyn Send>; 4]>([Box::new(srq), Box::new(cm), Box::new(id), Box::new(qp)]);
        all.rotate_left(first);
        drop(all);
        assert_eq!(sim.stats().live_objects, 0);
    }
}

#[test]
fn a_region_copies_any_range_and_leaves_its_neighbours() {
    let sim = Sim::builder().build().unwrap();
    let region =
        sim.context("a").unwrap().alloc_pd().unwrap().alloc_region(21, Access::REMOTE).unwrap();
    let mut model = vec![0; 21];
    for (start, end) in (0..=21).flat_map(|start| (start..=21).map(move |end| (start, end))) {
        let bytes = pattern(start * 22 + end, end - start);
        region.write(start, &bytes);
        model[start..end].copy_from_slice(&bytes);
        let mut tail = vec![0; 21 - start];
        region.read(start, &mut tail);
        assert_eq!((region.to_vec(), &tail[..]), (model.clone(), &model[start..]));
    }
    assert_eq!(*region.deregister().unwrap(), *model);
}

#[test]
fn a_window_opens_part_of_a_region_and_keeps_it_alive() {
    let (sim, a, b) = rc_pair(Sim::builder());
    let region = b.pd.alloc_region(16, Access::MW_BIND).unwrap();
    region.write(0, b"private!shared!!");
    let window = b.pd.alloc_window(MwType::Type2).unwrap();
    let remote = b.qp.bind_window(&window, &region, 8..16, Access::REMOTE_READ, 0).unwrap();
    assert_eq!(b.next().wc.opcode, WcOpcode::BindMw);
    drop(region);
    a.post(SendRequest::read(a.buffer(&[0; 8]), remote));
    assert_eq!(a.next().bytes(), b"shared!!");

    b.expect_messages(1, 0);
    a.post(SendRequest::send_with_invalidate(Buffers::new(), remote.rkey).signaled(false));
    assert_eq!(b.next().wc.invalidated(), Some(remote.rkey));
    a.post(SendRequest::read(a.buffer(&[0; 8]), remote));
    assert_eq!(
        [a.next().status(), a.next().status()],
        [WcStatus::Success, WcStatus::RemoteAccessError]
    );
    drop((a, b, window));
    assert_eq!(sim.stats().live_objects, 0);
}

#[test]
fn a_region_can_be_changed_or_deregistered_as_soon_as_no_window_is_bound() {
    let (_sim, a, _b) = rc_pair(Sim::builder());
    let mut region = a.pd.alloc_region(8, Access::MW_BIND).unwrap();
    region.write(0, b"contents");
    let window = a.pd.alloc_window(MwType::Type2).unwrap();
    a.qp.bind_window(&window, &region, 0..8, Access::REMOTE_READ, 0).unwrap();
    let _bound = a.next().ok().unwrap();
    assert_eq!(region.set_access(Access::MW_BIND).unwrap_err().errno(), Errno::EBUSY);
    let refused = region.deregister().unwrap_err();
    assert_eq!(refused.error.errno(), Errno::EBUSY);

    a.post(SendRequest::local_invalidate(window.rkey()));
    a.next().ok().unwrap();
    let mut region = refused.region;
    region.set_access(Access::MW_BIND).unwrap();
    a.qp.bind_window(&window, &region, 0..9, Access::REMOTE_READ, 0).unwrap();
    assert_eq!(a.next().status(), WcStatus::MwBindError);
    assert_eq!(&*region.deregister().unwrap(), b"contents");
}

#[test]
fn changing_a_regions_access_takes_effect() {
    let (_sim, a, b) = rc_pair(Sim::builder());
    let mut region = b.pd.alloc_region(8, Access::REMOTE_READ).unwrap();
    for (access, status) in [
        (Access::REMOTE_WRITE, WcStatus::Success),
        (Access::REMOTE_READ, WcStatus::RemoteAccessError),
    ] {
        region.set_access(access).unwrap();
        a.post(SendRequest::write(a.buffer(b"x"), region.remote()));
        assert_eq!(a.next().status(), status);
    }
}

#[test]
fn another_os_thread_gets_an_error_and_its_drop_is_carried_out_later() {
    let sim = Sim::builder().build().unwrap();
    let ctx = sim.context("a").unwrap();
    let buffer = ctx.alloc_pd().unwrap().alloc_buffer(8).unwrap();
    let abroad = ctx.clone();
    let error = std::thread::spawn(move || (drop(buffer), abroad.alloc_pd().unwrap_err()).1)
        .join()
        .unwrap();
    assert_eq!(error.errno(), Errno::EXDEV);
    assert_eq!(sim.stats().live_objects, 2);
    ctx.sleep(us(1)).unwrap();
    assert_eq!(sim.stats().live_objects, 0);
}

#[test]
fn a_dropped_simulation_touches_no_memory_whatever_is_called() {
    let (sim, a, b) = rc_pair(Sim::builder().latency(ms(1)));
    let region = b.pd.alloc_region(8, Access::REMOTE).unwrap();
    a.post(SendRequest::write(Payload::Inline(b"too late"), region.remote()));
    drop(sim);
    let bytes = region.deregister().unwrap();
    // Each of these takes 20 µs, so together they outlast the packet's flight.
    assert!((0..100).all(|_| a.ctx.alloc_pd().is_err()));
    assert_eq!(*bytes, [0; 8]);
}

#[test]
fn handles_that_outlive_their_simulation_are_void() {
    let (sim, a, _b) = rc_pair(Sim::builder());
    a.expect_messages(1, 8);
    drop(sim);
    assert_eq!(a.cq.wait().unwrap_err().errno(), Errno::ECANCELED);
    assert_eq!(a.qp.close().unwrap().len(), 1);
}

#[test]
fn a_shared_queue_says_when_it_runs_low() {
    let sim = Sim::builder().build().unwrap();
    let a = End::new(sim.context("a").unwrap(), QpType::Rc);
    let srq = a.pd.create_srq(4, 1).unwrap();
    let qp = a.pd.create_qp(QpInit::new(QpType::Rc, &a.cq).srq(&srq)).unwrap();
    qp.connect(&a.qp.address().unwrap()).unwrap();
    a.qp.connect(&qp.address().unwrap()).unwrap();
    for buffer in a.pd.alloc_buffers(3, 8).unwrap() {
        srq.post_recv(buffer, 0).unwrap();
    }
    srq.set_limit(2).unwrap();
    for expected in [None, Some(AsyncEventKind::SrqLimitReached)] {
        a.send(b"one less");
        a.drain(ms(1));
        assert_eq!(a.ctx.poll_async_event().unwrap().map(|event| event.kind), expected);
    }
}

#[test]
fn a_queue_pair_detaches_from_a_group_once() {
    let sim = Sim::builder().build().unwrap();
    let a = End::new(sim.context("a").unwrap(), QpType::Ud);
    let (group, lid) = (Gid::new(0xFF12_401B_FFFF_0000, 1), Lid(0xC001));
    a.qp.attach_multicast(group, lid).unwrap();
    a.qp.detach_multicast(group, lid).unwrap();
    assert_eq!(a.qp.detach_multicast(group, lid).unwrap_err().errno(), Errno::EINVAL);
    a.qp.close().unwrap();
}

#[test]
fn a_failure_names_what_was_posted() {
    let (_sim, a, _b) = rc_pair(Sim::builder());
    let (nowhere, word) = (RemoteAddr::default(), || a.buffer(&[0; 8]));
    a.post(SendRequest::read(word(), nowhere));
    a.post(SendRequest::write(word(), nowhere));
    a.post(SendRequest::fetch_add(word(), nowhere, 1));
    a.post(SendRequest::send(word()));
    for request in ["a READ", "a WRITE", "a fetch-and-add", "a SEND"] {
        let error = a.next().ok().unwrap_err();
        assert!(error.message().starts_with(&format!("{request} on QP 0x11 failed")), "{error}");
    }
}
