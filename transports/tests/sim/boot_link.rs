use verbsim_sim::{DeviceConfig, Fault, HostConfig, Sim};
use verbsim_transports::rc::{Config, ConnId, Endpoint, Event};
use verbsim_transports::{Error, Transport};
use verbsim_verbs::{CmAddr, PortSpace, WcStatus};

use crate::bench::*;
use crate::programs::payload;
use crate::rc::{End, Pair, messages, request};

/// A loader whose adapter has only 4 entries in a work queue and 8 in a completion queue, and a
/// target that listens on its GID.
fn lazy(faults: impl IntoIterator<Item = Fault>) -> (Sim, End, End, ConnId) {
    let tiny = DeviceConfig::new("rom").limits(|l| (l.max_qp_wr, l.max_cqe) = (4, 8));
    let fabric = Sim::builder().host(HostConfig::new("a").device(tiny)).host("b").host("c");
    let (sim, [a, b, _]) = start(faults.into_iter().fold(fabric, |fabric, f| fabric.fault(f)));
    let [mut loader, mut target] = [&a, &b].map(|c| watch(Endpoint::new(c, &Config::boot_link())));
    let address =
        CmAddr::Ib { gid: b.gid().unwrap(), service_id: PortSpace::Ib.service_id(0x5250) };
    target.listen(address).unwrap();
    let conn = loader.connect_lazily(address).unwrap();
    (sim, loader, target, conn)
}

fn logged_in(faults: impl IntoIterator<Item = Fault>) -> Pair {
    let (sim, mut client, mut server, out) = lazy(faults);
    client.send(out, b"login").unwrap();
    let back = request(&mut client, &mut server);
    server.accept(back).unwrap();
    let mut pair = Pair { sim, client, server, out, back };
    pair.run(2);
    assert_events!(pair.client, [Event::Connected { .. }]);
    assert_events!(pair.server, [Event::Connected { .. }]);
    pair
}

#[test]
fn the_first_message_and_its_answer_ride_in_the_handshake() {
    for (ask, answer) in [(0, 0), (64, 64), (80, 184)] {
        let (sim, mut loader, mut target, conn) = lazy([]);
        run(&mut [&mut loader, &mut target], ms(2));
        assert_eq!((sim.stats().fabric.packets, loader.window(conn)), (0, 0));

        loader.send(conn, &payload(0, 0, ask)).unwrap();
        assert_eq!(
            (loader.send(conn, b"second"), loader.window(conn)),
            (Err(Error::NotConnected), 0)
        );
        run(&mut [&mut loader, &mut target], ms(2));
        let back = target.events[0].conn();
        assert_events!(target, [Event::Request { message: Some(m), .. }] if **m == payload(0, 0, ask));

        target.accept_with(back, &payload(1, 0, answer)).unwrap();
        run(&mut [&mut loader, &mut target], ms(2));
        assert_events!(
            loader,
            [Event::Connected { .. }, Event::Message { message, .. }] if **message == payload(1, 0, answer),
        );
        assert_eq!((sim.stats().fabric.packets, loader.window(conn)), (3, 4), "REQ, REP and RTU");
    }
}

#[test]
fn what_does_not_fit_the_handshake_is_refused_and_can_be_tried_again() {
    let (_sim, mut loader, mut target, conn) = lazy([]);
    assert_eq!(loader.send(conn, &[0; 81]), Err(Error::MessageTooLarge { size: 81, limit: 80 }));
    loader.send(conn, &[0; 80]).unwrap();
    let back = request(&mut loader, &mut target);
    let refused = Error::MessageTooLarge { size: 185, limit: 184 };
    assert_eq!(target.accept_with(back, &[0; 185]), Err(refused));
    assert_eq!(target.accept_with(back, &[0; 184]), Ok(()));

    let by_ip = loader.connect_lazily(([127, 1, 0, 2], 7)).unwrap();
    assert_eq!(loader.send(by_ip, &[0; 45]), Err(Error::MessageTooLarge { size: 45, limit: 44 }));
}

#[test]
fn the_smallest_queues_carry_traffic_both_ways() {
    let mut pair = logged_in([]);
    let (mut sent, mut received) = ([0; 2], [Vec::new(), Vec::new()]);
    for _ in 0..100 {
        let ends = [(&mut pair.client, pair.out), (&mut pair.server, pair.back)];
        for (index, (end, conn)) in ends.into_iter().enumerate() {
            while end.send(conn, &[sent[index]]).is_ok() {
                sent[index] += 1;
            }
            received[index].extend(messages(end).concat());
        }
        run(&mut [&mut pair.client, &mut pair.server], ms(1) / 20);
    }
    assert!(received.iter().all(|bytes| bytes.iter().copied().eq(0..99)), "{received:?}");
    assert_eq!(pair.sim.stats().fabric.rnr_naks, 0);
}

#[test]
fn a_completion_error_closes_it_with_the_reason() {
    let mut pair = logged_in([Fault::partition([["a"], ["b"]]).at(ms(10))]);
    pair.run(10);
    pair.client.send(pair.out, b"read block 0").unwrap();
    let dead = Err(Error::Completion(WcStatus::RetryExceeded));
    assert!(matches!(pair.client.wait(), Ok(Event::Closed { reason, .. }) if reason == dead));
    assert_eq!(pair.client.send(pair.out, b"more"), Err(Error::Closed));
}

#[test]
fn closing_while_handling_an_event_is_safe_and_final() {
    let (sim, mut loader, mut target, conn) = lazy([]);
    loader.send(conn, b"login").unwrap();
    let back = request(&mut loader, &mut target);
    target.accept_with(back, b"waits behind Connected").unwrap();
    assert!(matches!(loader.wait(), Ok(Event::Connected { .. })));
    loader.close(conn);
    loader.close(conn);
    run(&mut [&mut loader, &mut target], ms(2));
    assert_events!(loader, []);
    assert_events!(target, [.., Event::Closed { reason: Err(Error::Disconnected), .. }]);
    drop((loader, target));
    assert_eq!(sim.stats().live_objects, 0);

    let mut pair = logged_in([]);
    pair.server.send(pair.back, b"goodbye").unwrap();
    let Ok(Event::Message { conn, message, .. }) = pair.client.wait() else { panic!("no message") };
    pair.client.close(conn);
    pair.run(2);
    assert_eq!(&*message, b"goodbye");
}

#[test]
fn held_messages_never_block_an_orderly_close() {
    for case in 0..16 {
        let [asked, both_hold, holder_closes, at_once] = [1, 2, 4, 8].map(|bit| case & bit != 0);
        let mut pair = logged_in([]);
        if asked {
            pair.client.send(pair.out, b"request").unwrap();
            pair.run(1);
        }
        pair.server.send(pair.back, b"image").unwrap();
        // Dropping the request now costs the server an update, when it has no credit left.
        let _kept = pair.server.take().into_iter().filter(|_| both_hold).collect::<Vec<_>>();
        if !at_once {
            pair.run(1);
        }
        match holder_closes {
            true => pair.client.disconnect(pair.out).unwrap(),
            false => pair.server.disconnect(pair.back).unwrap(),
        }
        pair.run(if asked && !both_hold && !holder_closes { 2200 } else { 2 });
        assert_events!(pair.client, [Event::Message { .. }, Event::Closed { reason: Ok(()), .. }]);
        assert_events!(pair.server, [Event::Closed { reason: Ok(()), .. }]);
        assert_eq!(pair.sim.stats().fabric.rnr_naks, 0);
    }
}

#[test]
fn the_first_message_comes_again_when_a_rejection_is_lost() {
    let (_sim, mut loader, mut target, conn) = lazy([lose_first("cm_rej")]);
    loader.send(conn, b"login").unwrap();
    let back = request(&mut loader, &mut target);
    target.reject(back).unwrap();
    run(&mut [&mut loader, &mut target], ms(12_000));
    assert_events!(target, [Event::Request { message: Some(m), .. }] if **m == *b"login");
}
