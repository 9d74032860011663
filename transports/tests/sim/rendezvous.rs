use verbsim_sim::{DeviceConfig, Fault, HostConfig, Sim};
use verbsim_transports::rendezvous::{
    Address, Completions, Config, Endpoint, Event, PeerId, SendId,
};
use verbsim_transports::{Error, Transport};
use verbsim_verbs::{AsyncEventKind, Context, WcStatus};

use crate::bench::*;
use crate::programs::payload;

pub type End = Watched<Endpoint>;

pub fn small() -> Config {
    Config::default().eager_limit(100).send_depth(8).recv_depth(8).max_transfers(4)
}

pub fn end(context: &Context, config: &Config) -> End {
    watch(Endpoint::new(context, config))
}

/// Gives each end's name for the other.
pub fn connect(a: &mut End, b: &mut End) -> (PeerId, PeerId) {
    let ((to_b, at_a), (to_a, at_b)) = (a.open().unwrap(), b.open().unwrap());
    a.connect(to_b, &Address::from_bytes(&at_b.to_bytes()).unwrap()).unwrap();
    b.connect(to_a, &at_a.to_string().parse().unwrap()).unwrap();
    (to_b, to_a)
}

/// Takes the messages from among the events, each with whether it came eagerly.
pub fn messages(end: &mut End) -> Vec<(Vec<u8>, bool)> {
    let taken = end.events.extract_if(.., |event| matches!(event, Event::Message { .. }));
    let parts = |event| match event {
        Event::Message { message, eager, .. } => Some((message.to_vec(), eager)),
        _ => None,
    };
    taken.filter_map(parts).collect()
}

#[test]
fn up_to_32_kib_goes_eagerly_and_order_holds_across_both_kinds() {
    for (link_layer, completions) in
        LINK_LAYERS.into_iter().zip([Completions::Poll, Completions::Events])
    {
        let (sim, [a, b, _]) = start(fabric().link_layer(link_layer));
        let config = Config::default().completions(completions);
        let (mut a, mut b) = (end(&a, &config), end(&b, &config));
        let (to_b, to_a) = connect(&mut a, &mut b);
        let objects = sim.stats().live_objects;
        let sizes = [1 << 20, 0, 32 << 10, (32 << 10) + 1, 200_000, 5];
        let sent = sizes.map(|len| (payload(0, len, len), len <= 32 << 10));
        for (index, (message, _)) in sent.iter().enumerate() {
            assert_eq!(a.send(to_b, message), Ok(SendId(index as u64)));
            b.send(to_a, message).unwrap();
        }
        run(&mut [&mut a, &mut b], ms(5));
        assert_eq!(sim.stats().live_objects, objects, "each transfer's memory is deregistered");
        for end in [&mut a, &mut b] {
            assert!(messages(end) == sent);
            let id =
                |event| if let Event::Sent { id, .. } = event { id.0 } else { panic!("{event:?}") };
            assert_eq!(end.take().into_iter().map(id).collect::<Vec<_>>(), [1, 2, 5, 0, 3, 4]);
        }
    }
}

#[test]
fn the_smaller_of_the_two_ends_limits_hold() {
    let (_sim, [a, b, _]) = start(fabric());
    let (mut a, mut b) = (end(&a, &Config::default()), end(&b, &small().max_transfers(2)));
    let (to_b, _) = connect(&mut a, &mut b);
    let unsent = a.alloc(to_b, 101).unwrap();
    a.send(to_b, &[1; 101]).unwrap();
    assert_eq!(a.send(to_b, &[2; 101]), Err(Error::WouldBlock));
    a.send(to_b, &[3; 100]).unwrap();
    drop(unsent);
    assert!(matches!(a.poll(), Ok(Some(Event::Writable { .. }))));
    run(&mut [&mut a, &mut b], ms(1));
    assert_eq!(messages(&mut b), [(vec![1; 101], false), (vec![3; 100], true)]);
}

#[test]
fn a_receiver_with_no_room_refuses_and_the_sender_learns_it() {
    let (_sim, [a, b, _]) = start(fabric());
    let (mut a, mut b) = (end(&a, &small()), end(&b, &small().room(1000)));
    let (to_b, _) = connect(&mut a, &mut b);
    // The first is above the room, and the third does not fit while the second is held.
    [1001, 600, 401, 400, 7].iter().for_each(|len| _ = a.send(to_b, &vec![0; *len]).unwrap());
    run(&mut [&mut a, &mut b], ms(2));
    let refused = |event| if let Event::Refused { id, .. } = event { Some(id.0) } else { None };
    assert_eq!(a.take().into_iter().filter_map(refused).collect::<Vec<_>>(), [0, 2]);
    let heard = b.take().into_iter().filter_map(|event| match event {
        Event::Message { message, .. } => Some(Ok(message.len())),
        Event::Skipped { len, .. } => Some(Err(len)),
        _ => None,
    });
    assert_eq!(heard.collect::<Vec<_>>(), [Err(1001), Ok(600), Err(401), Ok(400), Ok(7)]);

    a.send(to_b, &[0; 1000]).unwrap();
    run(&mut [&mut a, &mut b], ms(2));
    assert_events!(a, [Event::Sent { id: SendId(5), .. }]);
}

#[test]
fn a_receiver_that_keeps_up_refuses_nothing_that_fits_its_room() {
    let (_sim, [a, b, _]) = start(fabric());
    let (mut a, mut b) = (end(&a, &small()), end(&b, &small().room(1000)));
    let (to_b, _) = connect(&mut a, &mut b);
    (0..4).for_each(|_| _ = a.send(to_b, &[0; 1000]).unwrap());
    let mut received = 0;
    for _ in 0..20 {
        run(&mut [&mut a], ms(1) / 10);
        while let Some(event) = b.poll().unwrap() {
            received += usize::from(matches!(event, Event::Message { .. }));
        }
    }
    assert_eq!(received, 4);
}

#[test]
fn an_application_that_holds_every_credit_can_still_send_large_messages() {
    let (sim, [a, b, _]) = start(fabric());
    let config = small().recv_depth(2).send_depth(1);
    let (mut a, mut b) = (end(&a, &config), end(&b, &config));
    let (to_b, to_a) = connect(&mut a, &mut b);
    b.send(to_a, b"held").unwrap();
    a.send(to_b, &[0; 5000]).unwrap();
    run(&mut [&mut a, &mut b], ms(2));
    assert_eq!((messages(&mut b).len(), sim.stats().fabric.rnr_naks), (1, 0));
}

#[test]
fn several_peers_share_an_endpoint_and_fail_alone() {
    let (_sim, [a, b, c]) = start(fabric().fault(Fault::partition([["a"], ["b"]])));
    let [mut a, mut b, mut c] = [a, b, c].map(|context| end(&context, &small()));
    let ((to_b, _), (to_c, _)) = (connect(&mut a, &mut b), connect(&mut a, &mut c));
    a.send(to_b, &[0; 5000]).unwrap();
    run(&mut [&mut a, &mut b, &mut c], ms(1000));
    let dead = Err(Error::Completion(WcStatus::RetryExceeded));
    assert_events!(a, [Event::Closed { peer, reason, .. }] if *peer == to_b && *reason == dead);
    a.send(to_c, &[0; 5000]).unwrap();
    run(&mut [&mut a, &mut c], ms(1));
    assert_eq!(messages(&mut c).len(), 1);
}

#[test]
fn a_receiver_notices_a_sender_that_vanished_after_being_cleared() {
    let (_sim, [a, b, _]) = start(fabric());
    let (mut a, mut b) = (end(&a, &small()), end(&b, &small()));
    let (to_b, _) = connect(&mut a, &mut b);
    a.send(to_b, &[0; 5000]).unwrap();
    run(&mut [&mut b], ms(1));
    a.close(to_b);
    run(&mut [&mut b, &mut a], ms(4000));
    assert_events!(a, []);
    assert_events!(
        b,
        [Event::Closed { reason: Err(Error::Completion(WcStatus::RetryExceeded)), .. }]
    );
}

#[test]
fn an_orderly_disconnect_finishes_the_transfers() {
    let (_sim, [a, b, _]) = start(fabric());
    let (mut a, mut b) = (end(&a, &small()), end(&b, &small()));
    let (to_b, to_a) = connect(&mut a, &mut b);
    a.send(to_b, &[0; 50_000]).and(b.send(to_a, &[1; 500_000])).unwrap();
    a.disconnect(to_b).unwrap();
    assert_eq!(a.send(to_b, b"late"), Err(Error::Closed));
    run(&mut [&mut a, &mut b], ms(2));
    for end in [&mut a, &mut b] {
        assert_eq!(messages(end).len(), 1);
        assert_events!(end, [Event::Sent { .. }, Event::Closed { reason: Ok(()), .. }]);
    }
}

#[test]
fn port_events_surface_and_a_transfer_rides_out_a_flap() {
    let (_sim, [a, b, _]) = start(fabric().fault(Fault::link_down("a").at(ms(5)).lasting(ms(20))));
    let (mut a, mut b) = (end(&a, &small()), end(&b, &small()));
    let (to_b, _) = connect(&mut a, &mut b);
    run(&mut [&mut a, &mut b], ms(10));
    a.send(to_b, &[0; 5000]).unwrap();
    run(&mut [&mut a, &mut b], ms(200));
    assert_events!(
        a,
        [Event::Port(AsyncEventKind::PortError), Event::Port(_), .., Event::Sent { .. }]
    );
}

#[test]
fn calls_out_of_turn_and_malformed_addresses_are_refused() {
    let (_sim, [a, ..]) = start(fabric());
    let mut a = end(&a, &small());
    let (peer, address) = a.open().unwrap();
    assert_eq!(a.send(peer, b"early"), Err(Error::NotConnected));
    a.connect(peer, &address).unwrap();
    assert!(matches!(a.connect(peer, &address), Err(Error::Invalid(_))));

    let (bytes, text) = (address.to_bytes(), address.to_string());
    assert!((0..Address::LEN).all(|len| Address::from_bytes(&bytes[..len]).is_err()));
    assert!(Address::from_bytes(&[&bytes[..], &[0]].concat()).is_err());
    // The letter, the version, the MTU, the transfers, the QPN, the PSN and the credits.
    for (at, value) in [(0, b'C'), (1, 2), (2, 6), (3, 0), (4, 1), (8, 1), (15, 0)] {
        let mut bad = bytes;
        bad[at] = value;
        assert!(Address::from_bytes(&bad).is_err(), "byte {at}");
    }
    for bad in ["", "é", &text[1..], &text.replacen('0', "+", 1)] {
        assert!(bad.parse::<Address>().is_err(), "{bad}");
    }
}

#[test]
fn a_closed_peers_share_of_the_completion_queue_is_free_at_once() {
    let two_peers = DeviceConfig::new("tight").limits(|limits| limits.max_cqe = 48);
    let fabric = Sim::builder().host(HostConfig::new("a").device(two_peers)).host("b").host("c");
    let (_sim, [a, b, _]) = start(fabric);
    let (mut a, mut b) = (end(&a, &small()), end(&b, &small()));
    let ((_, to_a), (spare, _)) = (connect(&mut a, &mut b), a.open().unwrap());
    assert!(matches!(a.open(), Err(Error::Invalid(_))));
    b.send(to_a, b"waits in the queue").unwrap();
    run(&mut [&mut b], ms(1));
    a.close(spare);
    a.open().unwrap();
    assert!(matches!(a.wait(), Ok(Event::Message { .. })));
}

#[test]
fn held_messages_never_block_an_orderly_close() {
    for len in [100, 5000] {
        let (sim, [a, b, _]) = start(fabric());
        let [mut a, mut b] = [a, b].map(|context| end(&context, &small().recv_depth(2)));
        let (to_b, to_a) = connect(&mut a, &mut b);
        a.send(to_b, &vec![1; len]).and(b.send(to_a, &vec![2; len])).unwrap();
        a.disconnect(to_b).unwrap();
        run(&mut [&mut a, &mut b], ms(2));
        assert_events!(a, [_, _, Event::Closed { reason: Ok(()), .. }]);
        assert_events!(b, [_, _, Event::Closed { reason: Ok(()), .. }]);
        assert_eq!(sim.stats().fabric.rnr_naks, 0);
    }
}

#[test]
fn an_iwarp_address_is_read_and_is_refused_by_another_kind_of_port() {
    let sim = verbsim_sim::Sim::builder().host("a").build().unwrap();
    let mut end = Endpoint::new(&sim.context("a").unwrap(), &Config::default()).unwrap();
    // Port 18515 of 192.0.2.1, with 8 transfers, 63 credits and an eager limit of 32 KiB.
    let text = "5701000800000000000000004853003f0000800000000000000000000000ffffc0000201";
    let address: Address = text.parse().unwrap();
    assert_eq!(address.to_string(), text);
    let (peer, _) = end.open().unwrap();
    assert!(matches!(end.connect(peer, &address), Err(Error::Invalid(_))));
    assert!(text.replace("4853", "0000").parse::<Address>().is_err());
}
