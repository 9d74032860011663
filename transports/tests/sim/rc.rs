use verbsim_sim::Sim;
use verbsim_transports::rc::{Config, ConnId, Endpoint, Event};
use verbsim_transports::{Error, Transport};
use verbsim_verbs::{CmAddr, CmEvent, Context, Waitable};

use crate::bench::*;
use crate::programs::payload;

pub type End = Watched<Endpoint>;

pub fn small() -> Config {
    Config::default().send_depth(8).recv_depth(8)
}

pub fn listening(context: &Context, config: &Config) -> (End, CmAddr) {
    let mut server = watch(Endpoint::new(context, config));
    let address = server.listen((context.ip().unwrap(), 0)).unwrap();
    (server, address)
}

/// Runs until the server has one request, and gives it.
pub fn request(client: &mut dyn Step, server: &mut End) -> ConnId {
    run(&mut [client, server], ms(2));
    let events = server.take();
    let [Event::Request { conn, .. }] = events[..] else { panic!("no request: {events:?}") };
    conn
}

/// Gives the client's and the server's name for a new connection.
pub fn connect(client: &mut End, server: &mut End, address: CmAddr) -> (ConnId, ConnId) {
    let out = client.connect(address).unwrap();
    let back = request(client, server);
    server.accept(back).unwrap();
    run(&mut [client, server], ms(2));
    assert_events!(client, [Event::Connected { conn, .. }] if *conn == out);
    assert_events!(server, [Event::Connected { conn, .. }] if *conn == back);
    (out, back)
}

/// A client on the first host, connected to a server on the second.
pub struct Pair {
    pub sim: Sim,
    pub client: End,
    pub server: End,
    pub out: ConnId,
    pub back: ConnId,
}

impl Pair {
    pub fn new((sim, [a, b, _]): (Sim, [Context; 3]), client: &Config, server: &Config) -> Self {
        let mut client = watch(Endpoint::new(&a, client));
        let (mut server, address) = listening(&b, server);
        let (out, back) = connect(&mut client, &mut server, address);
        Self { sim, client, server, out, back }
    }

    pub fn run(&mut self, millis: u64) {
        run(&mut [&mut self.client, &mut self.server], ms(millis));
    }
}

/// Takes the messages from among the events.
pub fn messages(end: &mut End) -> Vec<Vec<u8>> {
    let taken = end.events.extract_if(.., |event| matches!(event, Event::Message { .. }));
    let bytes = |event| {
        if let Event::Message { message, .. } = event { Some(message.to_vec()) } else { None }
    };
    taken.filter_map(bytes).collect()
}

#[test]
fn the_smaller_of_the_two_limits_holds_both_ways() {
    let mut pair =
        Pair::new(start(fabric()), &small().max_message(9000), &small().max_message(5000));
    for (end, conn) in [(&mut pair.client, pair.out), (&mut pair.server, pair.back)] {
        let refused = Error::MessageTooLarge { size: 5001, limit: 5000 };
        assert_eq!(end.send(conn, &[0; 5001]), Err(refused));
        end.send(conn, &payload(0, 0, 5000)).unwrap();
        end.send(conn, &[]).unwrap();
    }
    pair.run(1);
    assert_eq!(messages(&mut pair.client), [payload(0, 0, 5000), vec![]]);
    assert_eq!(messages(&mut pair.server), [payload(0, 0, 5000), vec![]]);
}

#[test]
fn the_default_depths_are_256_and_1024() {
    let mut pair = Pair::new(start(fabric()), &Config::default(), &Config::default());
    assert_eq!(pair.client.window(pair.out), 256);
    for _ in 0..8 {
        while pair.client.send(pair.out, b"x").is_ok() {}
        pair.run(1);
    }
    // One receive is kept for flow control.
    assert_eq!(messages(&mut pair.server).len(), 1023);
}

#[test]
fn the_application_may_reject_and_nobody_may_listen() {
    let (_sim, [a, b, _]) = start(fabric());
    let mut client = watch(Endpoint::new(&a, &small()));
    let (mut server, address) = listening(&b, &small());
    client.connect(address).unwrap();
    let conn = request(&mut client, &mut server);
    assert_eq!(server.peer(conn).and_then(|peer| peer.ip()), a.ip().ok());
    server.reject(conn).unwrap();
    assert_eq!(server.accept(conn), Err(Error::Closed));
    run(&mut [&mut client, &mut server], ms(2));
    client.connect((b.ip().unwrap(), 9)).unwrap();
    run(&mut [&mut client, &mut server], ms(2));
    assert_events!(server, []);
    assert_events!(
        client,
        [
            Event::Closed { reason: Err(Error::Rejected { reason: CmEvent::REJECT_CONSUMER }), .. },
            Event::Closed {
                reason: Err(Error::Rejected { reason: CmEvent::REJECT_NO_LISTENER }),
                ..
            },
        ],
    );
}

#[test]
fn requests_beyond_max_connections_are_rejected() {
    let (_sim, [a, b, _]) = start(fabric());
    let mut client = watch(Endpoint::new(&a, &small()));
    let (mut server, address) = listening(&b, &small().max_connections(1));
    connect(&mut client, &mut server, address);
    client.connect(address).unwrap();
    run(&mut [&mut client, &mut server], ms(2));
    assert_events!(client, [Event::Closed { reason: Err(Error::Rejected { .. }), .. }]);
    assert_events!(server, []);
}

#[test]
fn one_endpoint_listens_and_connects_with_many_connections() {
    let (sim, [a, b, _]) = start(fabric());
    let ((mut a, at_a), (mut b, at_b)) = (listening(&a, &small()), listening(&b, &small()));
    let mut conns = Vec::new();
    for _ in 0..10 {
        conns.push(connect(&mut a, &mut b, at_b));
        let (from_b, to_a) = connect(&mut b, &mut a, at_a);
        conns.push((to_a, from_b));
    }
    // Every receive of every connection completes before b polls again.
    for (index, (conn, _)) in conns.iter().enumerate() {
        (0..7).for_each(|_| a.send(*conn, &[index as u8]).unwrap());
    }
    run(&mut [&mut a], ms(1));
    b.step();
    assert_eq!(b.events.len(), 140);
    for event in b.take() {
        let Event::Message { conn, message, .. } = event else { panic!("{event:?}") };
        assert_eq!(conn, conns[usize::from(message[0])].1);
    }
    drop((a, b));
    assert_eq!(sim.stats().live_objects, 0);
}

#[test]
fn a_lent_buffer_holds_its_place_in_the_window_until_sent_or_dropped() {
    let mut pair = Pair::new(start(fabric()), &small().send_depth(2), &small());
    let [mut first, second] = [100, 1].map(|len| pair.client.alloc(pair.out, len).unwrap());
    assert_eq!(pair.client.alloc(pair.out, 1).unwrap_err(), Error::WouldBlock);
    assert!(matches!(pair.server.send_buffer(second), Err(Error::Invalid(_))));
    pair.run(1);
    assert_events!(pair.client, [Event::Writable { .. }]);
    assert_eq!(pair.client.window(pair.out), 1);

    first[..5].copy_from_slice(b"hello");
    first.truncate(5);
    pair.client.send_buffer(first).unwrap();
    assert_eq!(pair.client.in_flight(pair.out), 1);
    pair.run(1);
    assert_eq!(messages(&mut pair.server), [b"hello"]);
    assert_eq!((pair.client.window(pair.out), pair.client.in_flight(pair.out)), (2, 0));
}

#[test]
fn a_slow_application_holds_its_sender_back_without_rnr() {
    let mut pair =
        Pair::new(start(fabric()), &small().send_depth(4), &small().recv_depth(6).rnr_retry(0));
    let mut sent = 0;
    for received in (0..50).step_by(5) {
        for _ in 0..4 {
            while pair.client.send(pair.out, &[sent]).is_ok() {
                sent += 1;
            }
            pair.run(1000);
        }
        assert_eq!(sent, received + 5 + 4, "five credits, and four buffers");
        assert_eq!(messages(&mut pair.server), [0, 1, 2, 3, 4].map(|index| [received + index]));
    }
    assert_eq!(pair.sim.stats().fabric.rnr_naks, 0);
}

#[test]
fn an_idle_connection_is_silent_without_probe_idle() {
    let config = Config::boot_link().probe_idle(false);
    let mut pair = Pair::new(start(fabric()), &config, &config);
    pair.client.send(pair.out, b"ping").unwrap();
    pair.server.send(pair.back, b"pong").unwrap();
    pair.run(1);
    assert_eq!(messages(&mut pair.client).len() + messages(&mut pair.server).len(), 2);
    pair.run(1);
    let packets = pair.sim.stats().fabric.packets;
    pair.run(10_000);
    assert_eq!(pair.sim.stats().fabric.packets, packets);
}

#[test]
fn an_orderly_disconnect_loses_nothing_either_way() {
    let mut pair = Pair::new(start(fabric()), &small().recv_depth(2), &small().recv_depth(2));
    for index in 0..8 {
        pair.client.send(pair.out, &[index]).unwrap();
        pair.server.send(pair.back, &[index]).unwrap();
    }
    pair.client.disconnect(pair.out).unwrap();
    assert_eq!(
        (pair.client.send(pair.out, b"late"), pair.client.window(pair.out)),
        (Err(Error::Closed), 0)
    );
    for index in 0..8 {
        pair.run(1);
        assert_eq!(messages(&mut pair.client), [[index]]);
        assert_eq!(messages(&mut pair.server), [[index]]);
    }
    pair.run(2);
    assert_events!(pair.client, [Event::Closed { reason: Ok(()), .. }]);
    assert_events!(pair.server, [Event::Closed { reason: Ok(()), .. }]);
}

#[test]
fn the_peer_can_answer_the_last_message_before_a_disconnect() {
    let mut pair =
        Pair::new(start(fabric()), &small().probe_idle(false), &small().probe_idle(false));
    pair.client.send(pair.out, b"question").unwrap();
    pair.client.disconnect(pair.out).unwrap();
    run(&mut [&mut pair.client], ms(1));
    assert!(matches!(pair.server.poll(), Ok(Some(Event::Message { .. }))));
    pair.server.send(pair.back, b"answer").unwrap();
    pair.run(2);
    assert_eq!(messages(&mut pair.client), [b"answer"]);
    assert_events!(pair.client, [Event::Closed { reason: Ok(()), .. }]);
}

#[test]
fn closed_connections_leave_nothing_behind() {
    let (sim, [a, b, _]) = start(fabric());
    let mut client = watch(Endpoint::new(&a, &small()));
    let (mut server, address) = listening(&b, &small());
    let objects = sim.stats().live_objects;
    for round in 0..4 {
        let (out, back) = connect(&mut client, &mut server, address);
        match round {
            0 => client.disconnect(out).unwrap(),
            1 => client.disconnect(out).and(server.disconnect(back)).unwrap(),
            2 => client.close(out),
            _ => server.close(back),
        }
        run(&mut [&mut client, &mut server], ms(2));
        drop((client.take(), server.take()));
        assert_eq!(sim.stats().live_objects, objects, "round {round}");
    }
}

#[test]
fn settings_out_of_range_are_refused() {
    let (_sim, [a, ..]) = start(fabric());
    for (config, name) in [
        (small().recv_depth(1), "recv_depth is 1"),
        (small().send_depth(0), "send_depth is 0"),
        (small().retry_count(8), "retry_count is 8"),
        (small().rnr_retry(8), "rnr_retry is 8"),
        (small().max_message(usize::MAX), "max_message is"),
        (small().probe_interval(ms(0)), "probe_interval is"),
    ] {
        let error = Endpoint::new(&a, &config).unwrap_err();
        assert!(matches!(&error, Error::Invalid(text) if text.starts_with(name)), "{error}");
    }
}

#[test]
fn a_message_dropped_on_another_thread_wakes_the_endpoint() {
    let mut pair = Pair::new(start(fabric()), &small(), &small().recv_depth(2));
    (0..2).for_each(|index| pair.client.send(pair.out, &[index]).unwrap());
    let first = pair.server.wait().unwrap();
    let (context, mut client) = (pair.server.context().clone(), pair.client.transport);
    let _client = client.context().clone().spawn(move || client.wait()).unwrap();
    let (clock, held_until) = (context.clone(), context.now() + ms(5));
    let _holder = context.spawn(move || clock.sleep(ms(5)).map(|()| drop(first))).unwrap();
    assert!(matches!(pair.server.wait(), Ok(Event::Message { .. })));
    assert!((held_until..held_until + ms(1)).contains(&context.now()));
}
