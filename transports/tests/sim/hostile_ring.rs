//! An outsider that sends a ring bad datagrams, written out from the documented format.

use std::net::SocketAddr;

use verbsim_transports::ring::{Config, Member};
use verbsim_transports::{multicast, token};

use crate::bench::*;
use crate::programs::GROUP;
use crate::ring::{addresses, delivered, ring, spin};
use crate::token::node;

fn message(ring: &[u8], sender: u16, seq: u64) -> Vec<u8> {
    [b"M\x01", &sender.to_be_bytes()[..], ring, &seq.to_be_bytes(), b"forged"].concat()
}

/// `fields` are hop, seq, low, stable and the requests.
fn token(ring: &[u8], requests: u16, fields: &[u64]) -> Vec<u8> {
    let fields: Vec<_> = fields.iter().flat_map(|field| field.to_be_bytes()).collect();
    [b"T\x01", &requests.to_be_bytes()[..], ring, &fields].concat()
}

fn outsider(context: &verbsim_verbs::Context) -> Watched<token::Node> {
    let multicast = multicast::Config::default().max_message(4096);
    node(context, &token::Config::default().multicast(multicast).max_token(4096))
}

/// The ring's id, from a message that the outsider overheard.
fn overheard(outsider: &mut Watched<token::Node>) -> Vec<u8> {
    outsider.step();
    match &outsider.take()[..] {
        [token::Event::Group(multicast::Event::Message(datagram))] => datagram[4..8].to_vec(),
        events => panic!("{events:?}"),
    }
}

#[test]
fn bad_messages_and_tokens_are_counted_and_change_nothing() {
    let (_sim, [a, b, c]) = start(fabric());
    let mut outsider = outsider(&c);
    outsider.set_successor(SocketAddr::new(b.ip().unwrap(), 5405)).unwrap();
    // An id learnt from an earlier ring lets the forgeries meet a member whose next hop is known.
    let contexts = [a, b];
    let mut members = ring(&contexts, &Config::default());
    members[0].send(b"real").unwrap();
    spin(&mut members, 5);
    let id = overheard(&mut outsider);
    drop(members);

    let [mut a, mut b] = ring(&contexts, &Config::default());
    run(&mut [&mut b, &mut outsider], ms(20));
    let messages = [
        vec![],
        message(&id, 0, 1)[..15].to_vec(),
        [message(&id, 0, 1), vec![0; 1008]].concat(),
        message(b"else", 0, 1),
        message(&id, 2, 1),
        message(&id, 0, 0),
        message(&id, 0, 257),
        message(&id, 0, u64::MAX),
        token(&id, 0, &[1, 0, 0, 0]),
    ];
    let tokens = [
        vec![],
        token(&id, 0, &[1, 0, 0]),
        token(&id, 0, &[1, 0, 0, 0, 0]),
        token(&id, 0, &[1; 100]),
        token(&id, 1, &[1, 0, 0, 0]),
        token(&id, u16::MAX, &[1, 0, 0, 0]),
        token(b"else", 0, &[1, 0, 0, 0]),
        token(&id, 0, &[3, 0, 0, 0]),
        token(&id, 0, &[u64::MAX; 4]),
        token(&id, 0, &[1, 257, 0, 0]),
        token(&id, 0, &[1, u64::MAX, u64::MAX, u64::MAX]),
        token(&id, 0, &[1, 5, 6, 0]),
        token(&id, 0, &[1, 5, 5, 5]),
        token(&id, 1, &[1, 5, 0, 0, 6]),
    ];
    messages.iter().for_each(|bad| outsider.send(bad).unwrap());
    tokens.iter().for_each(|bad| outsider.send_token(bad).unwrap());
    run(&mut [&mut b, &mut outsider], ms(1));
    let counters = b.counters();
    assert_eq!(
        (counters.malformed, counters.retained),
        ((messages.len() + tokens.len()) as u64, 0)
    );

    a.send(b"real").unwrap();
    run(&mut [&mut a, &mut b], ms(10));
    assert_eq!(delivered(&mut b), [(0, b"real".to_vec())]);
}

#[test]
fn members_with_different_settings_never_form_a_ring() {
    let (_sim, [a, b, _]) = start(fabric());
    let contexts = [a, b];
    let join = |at: usize, window| {
        watch(Member::join(
            &contexts[at],
            GROUP,
            &addresses(&contexts),
            &Config::default().window(window),
        ))
    };
    let mut members = [join(0, 8), join(1, 9)];
    members[0].send(b"unheard").unwrap();
    spin(&mut members, 10);
    assert!(members[1].counters().malformed > 0);
    assert!(members.iter_mut().all(|member| delivered(member).is_empty()));
}
