//! Events, descriptors, alarms and threads.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use verbsim_verbs::*;

use crate::support::*;

/// Whether an epoll of the caller's own, as in tokio, finds the source readable.
fn epoll_sees(source: &dyn Waitable, within: Duration) -> bool {
    let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: 0 };
    // SAFETY: the descriptor is new, and each call takes one event.
    unsafe {
        let epoll = OwnedFd::from_raw_fd(libc::epoll_create1(0));
        let (epoll, fd) = (epoll.as_raw_fd(), source.fd().unwrap());
        assert_eq!(libc::epoll_ctl(epoll, libc::EPOLL_CTL_ADD, fd, &mut event), 0);
        libc::epoll_wait(epoll, &mut event, 1, within.as_millis() as i32) == 1
    }
}

/// A queue pair that has raised QP_LAST_WQE_REACHED.
fn failed_qp(end: &End) -> QueuePair {
    let srq = end.pd.create_srq(1, 1).unwrap();
    let qp = end.pd.create_qp(end.init(QpType::Ud).srq(&srq)).unwrap();
    qp.activate(QKey(1)).unwrap();
    qp.modify(&QpAttr::new().state(QpState::Error)).unwrap();
    qp
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn a_descriptor_is_readable_while_its_source_holds_an_event() {
    let (a, b) = End::both();
    let (qa, qb) = rc_pair(&a, &b);
    let cm = b.context.create_cm_channel().unwrap();
    let set = a.context.create_wait_set(&[&b.channel, &b.context, &cm, &cm]).unwrap();
    let check = |source: &dyn Waitable, fetch: &dyn Fn() -> bool| {
        assert!(epoll_sees(source, PATIENCE) && epoll_sees(&set, Duration::ZERO));
        assert_eq!(a.context.wait(&[&a.channel, &set], None), Ok(Some(1)));
        assert!(fetch() && !fetch());
        assert!(!epoll_sees(source, Duration::ZERO) && !epoll_sees(&set, Duration::ZERO));
    };

    b.cq.arm(Notify::Solicited).unwrap();
    for tag in [0, 1] {
        qb.post_recv(Buffers::new(), tag).unwrap();
    }
    qa.post_send(SendRequest::send(Buffers::new())).unwrap();
    a.success();
    assert!(!epoll_sees(&set, A_WHILE));
    qa.post_send(SendRequest::send(Buffers::new()).solicited()).unwrap();
    check(&b.channel, &|| b.channel.poll_event().unwrap() == Some(b.cq.handle()));

    let _qp = failed_qp(&b);
    check(&b.context, &|| b.context.poll_async_event().unwrap().is_some());

    let id = cm.create_id(PortSpace::Tcp).unwrap();
    id.resolve_addr((a.context.ip().unwrap(), 1), PATIENCE).unwrap();
    check(&cm, &|| cm.poll_event().unwrap().is_some());

    // A member that is dropped leaves, ready or not.
    id.resolve_route(PATIENCE).unwrap();
    assert!(becomes_ready(&set, PATIENCE));
    drop((id, cm));
    assert!(!becomes_ready(&set, Duration::ZERO));
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn an_alarm_holds_from_its_time_until_it_is_replaced() {
    let context = open("rxe0");
    let set = context.create_wait_set(&[]).unwrap();
    let outer = context.create_wait_set(&[&set]).unwrap();
    let alarm = context.now() + A_WHILE;
    set.set_alarm(Some(alarm)).unwrap();
    assert!(becomes_ready(&outer, PATIENCE) && context.now() >= alarm);
    assert!(becomes_ready(&set, Duration::ZERO));
    for (alarm, ready) in [(Some(Instant::MAX), false), (Some(Instant::ZERO), true), (None, false)]
    {
        set.set_alarm(alarm).unwrap();
        assert_eq!(becomes_ready(&outer, Duration::ZERO), ready);
    }
    let (sleeper, watched) = (context.clone(), set.clone());
    let waiter = context.spawn(move || sleeper.wait(&[&watched], Some(sleeper.now() + PATIENCE)));
    context.sleep(A_WHILE).unwrap();
    set.set_alarm(Some(Instant::ZERO)).unwrap();
    assert_eq!(waiter.unwrap().join(), Ok(Ok(Some(0))));
    assert_eq!(errno(context.wait(&[], None)), Errno::EDEADLK);
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn two_contexts_of_one_device_each_get_their_own_events() {
    let (owner, other) = (End::new("rxe0"), End::new("rxe0"));
    let qp = failed_qp(&owner);
    assert!(epoll_sees(&owner.context, PATIENCE));
    assert!(!becomes_ready(&other.context, A_WHILE));
    assert_eq!(other.context.poll_async_event(), Ok(None));
    assert!(becomes_ready(&owner.context, Duration::ZERO));
    assert_eq!(
        owner.context.poll_async_event().unwrap().unwrap().element,
        Element::Qp(qp.handle())
    );

    // An event that the other context sorted goes when its queue pair does.
    let qp = failed_qp(&owner);
    assert!(epoll_sees(&owner.context, PATIENCE));
    assert_eq!(other.context.poll_async_event(), Ok(None));
    drop(qp);
    assert!(!becomes_ready(&owner.context, Duration::ZERO));

    shell("ip address add 192.0.2.9/32 dev veth0");
    let heard = [&other, &owner].map(|end| {
        becomes_ready(&end.context, PATIENCE);
        end.context.poll_async_event()
    });
    shell("ip address del 192.0.2.9/32 dev veth0");
    let change = AsyncEvent { kind: AsyncEventKind::GidChange, element: Element::Port(1) };
    assert_eq!(heard, [Ok(Some(change)), Ok(Some(change))]);
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn threads_share_one_queue_pair() {
    const THREADS: u64 = 4;
    const ADDS: u64 = 100;
    let (a, b) = End::both();
    let (qa, _qb) = rc_pair(&a, &b);
    let counter = b.pd.alloc_region(8, Access::REMOTE_ATOMIC).unwrap();
    let (shared, remote) = (Arc::new((a, qa)), counter.remote());
    let spawn = |_| {
        let shared = Arc::clone(&shared);
        let add = move |_| {
            let (end, qp) = &*shared;
            qp.post_send(SendRequest::fetch_add(end.buffer(&[0; 8]), remote, 1)).unwrap();
            u64::from_ne_bytes(end.success().bytes().try_into().unwrap())
        };
        b.context.spawn(move || (0..ADDS).map(add).collect::<Vec<_>>()).unwrap()
    };
    let threads: Vec<_> = (0..THREADS).map(spawn).collect();
    let mut seen: Vec<u64> = threads.into_iter().flat_map(|it| it.join().unwrap()).collect();
    seen.sort_unstable();
    assert!(seen.into_iter().eq(0..THREADS * ADDS));

    let error = b.context.spawn(|| panic!("on purpose")).unwrap().join().unwrap_err();
    assert!(error.message().contains("on purpose"), "{error}");
}
