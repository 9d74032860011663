use std::net::SocketAddr;

use verbsim_sim::Fault;
use verbsim_transports::Error;
use verbsim_transports::multicast::Event::{Interrupted, Joined, Message};
use verbsim_transports::token::{Config, Event, Node};
use verbsim_verbs::{Context, LinkLayer};

use crate::bench::*;
use crate::programs::GROUP;

pub fn node(context: &Context, config: &Config) -> Watched<Node> {
    let mut node = watch(Node::join(context, GROUP, config));
    run(&mut [&mut node], ms(2));
    assert_events!(node, [Event::Group(Joined)]);
    node
}

fn follow(node: &mut Watched<Node>, successor: &mut Watched<Node>) {
    let address = successor.address().unwrap();
    node.set_successor(address).unwrap();
    assert_eq!(node.send_token(b"too early"), Err(Error::NotConnected));
    run(&mut [node, successor], ms(2));
    assert_events!(node, [Event::SuccessorReady(ready)] if *ready == address);
}

#[test]
fn a_token_reaches_the_successor_alone_and_a_message_reaches_all() {
    for link_layer in LINK_LAYERS {
        let (_sim, contexts) = start(fabric().link_layer(link_layer));
        let [mut a, mut b, mut c] =
            contexts.map(|context| node(&context, &Config::default().port(0)));
        assert_eq!(a.send_token(b"to nobody"), Err(Error::NotConnected));
        follow(&mut a, &mut b);
        a.send(b"news").unwrap();
        run(&mut [&mut a, &mut b, &mut c], ms(1));
        a.send_token(b"token").unwrap();
        run(&mut [&mut a, &mut b, &mut c], ms(1));
        assert_events!(b, [Event::Group(Message(_)), Event::Token(token)] if **token == *b"token");
        assert_events!(c, [Event::Group(Message(news))] if **news == *b"news");
    }
}

#[test]
fn changing_the_successor_leaks_nothing_and_spares_the_old_one() {
    let (sim, contexts) = start(fabric());
    let [mut a, mut b, mut c] = contexts.map(|context| node(&context, &Config::default()));
    follow(&mut a, &mut b);
    let objects = sim.stats().live_objects;
    for _ in 0..5 {
        // This lookup is abandoned half way.
        a.set_successor(b.address().unwrap()).unwrap();
        a.step();
        follow(&mut a, &mut c);
        a.send_token(b"for c").unwrap();
        run(&mut [&mut a, &mut b, &mut c], ms(1));
        assert_events!(b, []);
        assert_events!(c, [Event::Token(_)]);
        assert_eq!(sim.stats().live_objects, objects);
        follow(&mut a, &mut b);
    }
}

#[test]
fn it_waits_for_a_successor_that_starts_late_and_for_lost_lookups() {
    let lossy = fabric().fault(lose_first("cm_sidr_req")).fault(lose_first("cm_sidr_rep"));
    let (_sim, [a, b, _]) = start(lossy);
    let mut a = node(&a, &Config::default());
    a.set_successor(SocketAddr::new(b.ip().unwrap(), 5405)).unwrap();
    run(&mut [&mut a], ms(20_000));
    assert_events!(a, [Event::SuccessorUnreachable(_, Error::Unreachable(_))]);
    let mut b = node(&b, &Config::default());
    run(&mut [&mut a, &mut b], ms(1000));
    assert_events!(a, [Event::SuccessorReady(_)]);
}

#[test]
fn tokens_push_back_when_their_queue_is_full() {
    let (_sim, [a, b, _]) = start(fabric());
    let [mut a, mut b] = [a, b].map(|context| node(&context, &Config::default()));
    follow(&mut a, &mut b);
    let sent = std::iter::from_fn(|| a.send_token(&[0; 256]).ok()).count();
    run(&mut [&mut a, &mut b], ms(1));
    assert_events!(a, [Event::TokenWritable]);
    assert_eq!(b.take().len(), sent);
}

#[test]
fn after_a_restart_or_a_flap_it_rejoins_and_finds_its_successor_again() {
    let flap = || Fault::link_down("a").at(ms(20)).lasting(ms(5));
    for (link_layer, fault) in [
        (LinkLayer::InfiniBand, Fault::sm_restart().at(ms(20))),
        (LinkLayer::InfiniBand, flap()),
        (LinkLayer::Roce, flap()),
    ] {
        let (_sim, [a, b, _]) = start(fabric().link_layer(link_layer).fault(fault));
        let [mut a, mut b] = [a, b].map(|context| node(&context, &Config::default()));
        follow(&mut a, &mut b);
        run(&mut [&mut a, &mut b], ms(40));
        assert_events!(
            a,
            [Event::Group(Interrupted(_)), Event::Group(Joined), Event::SuccessorReady(_)]
        );
        a.send_token(b"token").unwrap();
        run(&mut [&mut a, &mut b], ms(1));
        assert_events!(b, [.., Event::Token(_)]);
    }
}

#[test]
fn tokens_find_a_successor_that_has_restarted() {
    let (_sim, [a, b, _]) = start(fabric());
    let [mut first, mut second] = [&a, &b].map(|context| node(context, &Config::default()));
    follow(&mut first, &mut second);
    drop(second);
    let mut second = node(&b, &Config::default());
    for _ in 0..6 {
        first.send_token(b"token").unwrap();
        run(&mut [&mut first, &mut second], ms(500));
    }
    assert_events!(first, [Event::SuccessorReady(_)]);
    assert_events!(second, [Event::Token(_), Event::Token(_), Event::Token(_)]);
}
