//! Wrong handles are errors, and destruction is safe against other threads.
#![allow(unsafe_code)]

use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;

use verbsim_verbs::raw::*;
use verbsim_verbs::*;

use crate::support::*;

fn raw(context: &Context) -> &dyn Device {
    // SAFETY: these tests make no safe handles.
    unsafe { context.raw() }
}

fn ready(device: &dyn Device, source: WaitSource) {
    assert_eq!(device.wait(&[source], Some(device.now() + PATIENCE)), Ok(Some(0)));
}

/// A UD queue pair in INIT.
fn ud_qp(device: &dyn Device, pd: PdHandle, cq: CqHandle, srq: Option<SrqHandle>) -> QpHandle {
    let mut init = QpInitAttr::new(QpType::Ud, cq, cq);
    init.srq = srq;
    let qp = device.create_qp(pd, &init).unwrap().handle;
    let attr = QpAttr::new().state(QpState::Init).port(1).pkey_index(0).qkey(QKey(1));
    device.modify_qp(qp, &attr).unwrap();
    qp
}

fn post_empty_receive(device: &dyn Device, qp: QpHandle) -> Result<(), PostError> {
    // SAFETY: the request has no memory.
    unsafe { device.post_recv(qp, &[RecvWr { wr_id: 0, sges: &[] }]) }
}

fn fail(device: &dyn Device, qp: QpHandle) {
    device.modify_qp(qp, &QpAttr::new().state(QpState::Error)).unwrap();
}

#[track_caller]
fn assert_blocks_until(destroy: impl FnOnce() -> Result<()> + Send, ack: impl Fn() -> Result<()>) {
    thread::scope(|scope| {
        let destroyer = scope.spawn(destroy);
        thread::sleep(A_WHILE);
        let blocked = !destroyer.is_finished();
        ack().unwrap();
        assert_eq!((blocked, destroyer.join().unwrap()), (true, Ok(())));
    });
    assert_eq!(errno(ack()), Errno::EINVAL);
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn stale_foreign_and_invented_handles_are_refused() {
    let (context, other) = (open("rxe0"), open("rxe0"));
    let device = raw(&context);
    let (pd, (cq, _)) = (device.alloc_pd().unwrap(), device.create_cq(4, None).unwrap());
    let qp = ud_qp(device, pd, cq, None);
    assert_eq!(errno(raw(&other).destroy_qp(qp)), Errno::EINVAL);
    assert_eq!(errno(device.destroy_cq(cq)), Errno::EBUSY);
    assert_eq!(errno(device.dealloc_pd(pd)), Errno::EBUSY);
    device.destroy_qp(qp).unwrap();
    assert_ne!(ud_qp(device, pd, cq, None), qp);
    for qp in [qp, QpHandle(0), QpHandle(u64::MAX)] {
        assert_eq!(errno(device.query_qp(qp)), Errno::EINVAL);
        assert_eq!(errno(post_empty_receive(device, qp)), Errno::EINVAL);
        assert_eq!(errno(device.destroy_qp(qp)), Errno::EINVAL);
    }
    assert_eq!(errno(device.cm_disconnect(CmIdHandle(u64::MAX))), Errno::EINVAL);
    assert_eq!(errno(device.wait(&[WaitSource::Channel(ChannelHandle(7))], None)), Errno::EINVAL);
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn calls_that_race_with_destruction_succeed_or_are_refused() {
    let context = open("rxe0");
    let device = raw(&context);
    let pd = device.alloc_pd().unwrap();
    let (cq, qp, done) = (AtomicU64::new(0), AtomicU64::new(0), AtomicBool::new(false));
    let hammer = || {
        let (mut served, mut refused) = (0, 0);
        while !done.load(Ordering::Relaxed) {
            let polled =
                device.poll_cq(CqHandle(cq.load(Ordering::Relaxed)), &mut [Default::default()]);
            let posted = post_empty_receive(device, QpHandle(qp.load(Ordering::Relaxed)));
            for result in [polled.map(drop), posted.map_err(Error::from)] {
                match result.map_err(|error| error.errno()) {
                    Ok(()) | Err(Errno::ENOMEM) => served += 1,
                    Err(Errno::EINVAL) => refused += 1,
                    Err(other) => panic!("{other}"),
                }
            }
        }
        assert!(served > 0 && refused > 0, "{served} served, {refused} refused");
    };
    thread::scope(|scope| {
        scope.spawn(hammer);
        scope.spawn(hammer);
        let churn = scope.spawn(|| {
            for _ in 0..100 {
                let new_cq = device.create_cq(128, None).unwrap().0;
                let new_qp = ud_qp(device, pd, new_cq, None);
                cq.store(new_cq.0, Ordering::Relaxed);
                qp.store(new_qp.0, Ordering::Relaxed);
                thread::yield_now();
                device.destroy_qp(new_qp).and_then(|()| device.destroy_cq(new_cq)).unwrap();
            }
        });
        let outcome = churn.join();
        done.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn destroying_a_queue_waits_for_its_events_to_be_acknowledged() {
    let context = open("rxe0");
    let device = raw(&context);
    let (pd, channel) = (device.alloc_pd().unwrap(), device.create_channel().unwrap());
    let (cq, _) = device.create_cq(4, Some(channel)).unwrap();

    let qp = ud_qp(device, pd, cq, Some(device.create_srq(pd, 4, 1).unwrap().0));
    let to = |state| QpAttr::new().state(state);
    device.modify_qp(qp, &to(QpState::Rtr)).unwrap();
    device.modify_qp(qp, &to(QpState::Rts).sq_psn(Psn::new(0))).unwrap();
    fail(device, qp);
    ready(device, WaitSource::AsyncEvents(device.async_queue()));
    let event = device.get_async_event().unwrap().unwrap();
    assert_eq!((event.kind, event.element), (AsyncEventKind::QpLastWqeReached, Element::Qp(qp)));
    assert_blocks_until(|| device.destroy_qp(qp), || device.ack_async_event(event));

    let qp = ud_qp(device, pd, cq, None);
    post_empty_receive(device, qp).unwrap();
    device.req_notify_cq(cq, Notify::Any).unwrap();
    fail(device, qp);
    ready(device, WaitSource::Channel(channel));
    assert_eq!(device.get_cq_event(channel), Ok(Some(cq)));
    device.destroy_qp(qp).unwrap();
    assert_eq!(errno(device.ack_cq_events(cq, 2)), Errno::EINVAL);
    assert_blocks_until(|| device.destroy_cq(cq), || device.ack_cq_events(cq, 1));
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn destroying_an_id_waits_for_its_event_to_be_acknowledged_on_any_device() {
    let (first, second) = (open("rxe0"), open("rxe1"));
    let (device, other) = (raw(&first), raw(&second));
    let channel = device.cm_create_channel().unwrap();
    let id = other.cm_create_id(channel, PortSpace::Tcp).unwrap();
    let [from, to] = [&second, &first].map(|context| CmAddr::from((context.ip().unwrap(), 0)));
    device.cm_resolve_addr(id, Some(from), to, PATIENCE).unwrap();
    ready(other, WaitSource::CmChannel(channel));
    let event = device.cm_get_event(channel).unwrap().unwrap();
    assert_eq!((event.id, event.kind), (id, CmEventKind::AddrResolved));
    assert_eq!(errno(device.cm_destroy_channel(channel)), Errno::EBUSY);
    assert_blocks_until(|| device.cm_destroy_id(id), || other.cm_ack_event(&event));
    other.cm_destroy_channel(channel).unwrap();
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn closing_a_context_destroys_what_it_left_behind() {
    let resources =
        || Command::new("rdma").args(["resource", "show", "rxe0"]).output().unwrap().stdout;
    let _keeps_the_device_open = open("rxe0");
    let context = open("rxe0");
    let (device, before) = (raw(&context), resources());
    let (pd, (cq, _)) = (device.alloc_pd().unwrap(), device.create_cq(4, None).unwrap());
    let qp = ud_qp(device, pd, cq, None);
    device.attach_mcast(qp, Gid::new(0xFF0E << 48, 1), Lid(0)).unwrap();
    assert_ne!(resources(), before);
    drop(context);
    assert_eq!(resources(), before);
}
