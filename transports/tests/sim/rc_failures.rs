use verbsim_sim::{DeviceConfig, Fault, HostConfig, Packets, Sim};
use verbsim_transports::rc::{Endpoint, Event};
use verbsim_transports::{Error, Transport};
use verbsim_verbs::{AckTimeout, Waitable, WcStatus};

use crate::bench::*;
use crate::rc::{Pair, connect, listening, messages, request, small};

const DEAD: Error = Error::Completion(WcStatus::RetryExceeded);

fn cut() -> Fault {
    Fault::partition([["a"], ["b"]]).at(ms(20))
}

#[test]
fn a_silent_peer_costs_retry_count_plus_one_timeouts() {
    let config = small().ack_timeout(Some(AckTimeout(12))).retry_count(2);
    let mut pair = Pair::new(start(fabric().fault(cut())), &config, &small());
    pair.run(20);
    let sent_at = pair.client.context().now();
    pair.client.send(pair.out, b"anyone?").unwrap();
    assert!(matches!(pair.client.wait(), Ok(Event::Closed { reason: Err(DEAD), .. })));
    let (took, expected) =
        (pair.client.context().now() - sent_at, AckTimeout(12).duration().unwrap() * 3);
    assert!((expected..expected + ms(1)).contains(&took), "{took:?}");
}

#[test]
fn a_sender_that_waits_for_credits_notices_a_dead_peer() {
    let config = small().ack_timeout(Some(AckTimeout(10)));
    let mut pair = Pair::new(start(fabric().fault(cut())), &config, &small().recv_depth(2));
    (0..2).for_each(|index| pair.client.send(pair.out, &[index]).unwrap());
    pair.run(3000);
    assert_events!(pair.client, [Event::Closed { reason: Err(DEAD), .. }]);
}

#[test]
fn an_idle_end_notices_a_dead_peer_unless_probe_idle_is_off() {
    let config = small().ack_timeout(Some(AckTimeout(10)));
    let mut pair =
        Pair::new(start(fabric().fault(cut())), &config.clone().probe_idle(false), &config);
    run(&mut [&mut pair.server, &mut pair.client], ms(3000));
    assert_events!(pair.client, []);
    assert_events!(pair.server, [Event::Closed { reason: Err(DEAD), .. }]);
}

#[test]
fn one_failed_connection_leaves_the_others_alone() {
    let (_sim, [a, b, c]) = start(fabric().fault(cut()));
    let (mut server, address) = listening(&b, &small().ack_timeout(Some(AckTimeout(8))));
    let [mut a, mut c] = [a, c].map(|context| watch(Endpoint::new(&context, &small())));
    let (_, to_a) = connect(&mut a, &mut server, address);
    let (_, to_c) = connect(&mut c, &mut server, address);
    for round in 0..40 {
        _ = server.send(to_a, &[round]);
        server.send(to_c, &[round]).unwrap();
        run(&mut [&mut server, &mut a, &mut c], ms(1));
        assert_eq!(messages(&mut c), [[round]]);
        a.take();
    }
    assert_events!(server, [Event::Closed { conn, reason: Err(DEAD), .. }] if *conn == to_a);
}

#[test]
fn a_connection_that_the_device_has_no_room_for_fails_alone() {
    let tight = HostConfig::new("b").device(DeviceConfig::new("tight").limits(|l| l.max_cqe = 20));
    let (_sim, [a, b, _]) = start(Sim::builder().host("a").host(tight).host("c"));
    let mut client = watch(Endpoint::new(&a, &small()));
    let (mut server, address) = listening(&b, &small());
    let (out, _) = connect(&mut client, &mut server, address);
    client.connect(address).unwrap();
    let second = request(&mut client, &mut server);
    server.accept(second).unwrap();
    client.send(out, b"fine").unwrap();
    run(&mut [&mut client, &mut server], ms(2));
    assert_eq!(messages(&mut server), [b"fine"]);
    assert_events!(server, [Event::Closed { reason: Err(Error::Invalid(why)), .. }] if why.contains("32"));
    assert_events!(client, [Event::Closed { reason: Err(Error::Rejected { .. }), .. }]);
}

#[test]
fn a_request_that_nobody_answers_is_unreachable() {
    let (_sim, [a, b, _]) = start(fabric().fault(Fault::loss(1.0).packets(Packets::Cm)));
    let mut client = Endpoint::new(&a, &small()).unwrap();
    client.connect((b.ip().unwrap(), 7)).unwrap();
    assert!(matches!(client.wait(), Ok(Event::Closed { reason: Err(Error::Unreachable(_)), .. })));
}

#[test]
fn data_that_overtakes_the_handshake_comes_after_connected() {
    let (_sim, [a, b, _]) = start(fabric().fault(lose_first("cm_rtu")));
    let mut client = watch(Endpoint::new(&a, &small()));
    let (mut server, address) = listening(&b, &small());
    let out = client.connect(address).unwrap();
    let back = request(&mut client, &mut server);
    server.accept(back).unwrap();
    run(&mut [&mut client, &mut server], ms(2));
    assert_eq!(server.send(back, b"early"), Err(Error::NotConnected));
    client.send(out, b"first").unwrap();
    run(&mut [&mut client, &mut server], ms(20_000));
    assert_events!(server, [Event::Connected { .. }, Event::Message { .. }]);
}

#[test]
fn a_connection_survives_the_loss_of_any_one_cm_message() {
    for kind in ["cm_req", "cm_rep", "cm_rtu", "cm_dreq", "cm_drep"] {
        let (sim, [a, b, _]) = start(fabric().fault(lose_first(kind)));
        let mut client = watch(Endpoint::new(&a, &small()));
        let (mut server, address) = listening(&b, &small());
        let objects = sim.stats().live_objects;
        let out = client.connect(address).unwrap();
        run(&mut [&mut client, &mut server], ms(10_000));
        let back = server.take()[0].conn();
        server.accept(back).unwrap();
        run(&mut [&mut client, &mut server], ms(10_000));
        client.send(out, b"last").unwrap();
        run(&mut [&mut client], ms(1));
        client.close(out);
        run(&mut [&mut client, &mut server], ms(10_000));
        assert_events!(client, [Event::Connected { .. }]);
        assert_events!(
            server,
            [
                Event::Connected { .. },
                Event::Message { .. },
                Event::Closed { reason: Err(Error::Disconnected), .. },
            ],
        );
        // This takes back the buffer of the message that was just dropped.
        server.step();
        assert_eq!((sim.stats().fabric.dropped, sim.stats().live_objects), (1, objects), "{kind}");
    }
}

#[test]
fn messages_that_arrived_before_the_peer_vanished_are_delivered() {
    let mut pair = Pair::new(start(fabric()), &small().send_depth(200), &small().recv_depth(256));
    (0..200).for_each(|index| pair.client.send(pair.out, &[index]).unwrap());
    run(&mut [&mut pair.client], ms(1));
    drop(pair.client);
    pair.server.context().sleep(ms(1)).unwrap();
    pair.server.step();
    assert_eq!(messages(&mut pair.server).len(), 200);
    assert_events!(pair.server, [Event::Closed { reason: Err(Error::Disconnected), .. }]);
}
