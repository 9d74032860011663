use verbsim_sim::{Fault, HostConfig, Sim};
use verbsim_transports::multicast::{Config, Event, Member};
use verbsim_transports::{Error, Transport};
use verbsim_verbs::{Context, LinkLayer, Mtu};

use crate::bench::*;
use crate::programs::{GROUP, payload};

pub fn joined(context: &Context, config: &Config) -> Watched<Member> {
    let mut member = watch(Member::join(context, GROUP, config));
    run(&mut [&mut member], ms(2));
    assert_events!(member, [Event::Joined]);
    member
}

fn messages(member: &mut Watched<Member>) -> Vec<Vec<u8>> {
    let bytes =
        |event| if let Event::Message(message) = event { Some(message.to_vec()) } else { None };
    member.take().into_iter().filter_map(bytes).collect()
}

#[test]
fn every_member_hears_messages_from_empty_to_exactly_the_mtu() {
    for link_layer in LINK_LAYERS {
        let (_sim, [a, b, _]) = start(fabric().link_layer(link_layer).mtu(Mtu::Mtu2048));
        let config = Config::default().max_message(2048);
        let (mut a, mut b) = (joined(&a, &config), joined(&b, &config));
        let sent = [0, 1, 2048].map(|len| payload(0, len, len));
        sent.iter().for_each(|message| a.send(message).unwrap());
        assert_eq!(a.send(&[0; 2049]), Err(Error::MessageTooLarge { size: 2049, limit: 2048 }));
        run(&mut [&mut a, &mut b], ms(1));
        assert_eq!(messages(&mut a), sent);
        assert_eq!(messages(&mut b), sent);
    }
}

#[test]
fn bad_settings_are_refused_at_start_up() {
    let sim = Sim::builder().host(HostConfig::new("old").mtu(Mtu::Mtu1024)).build().unwrap();
    let old = sim.context("old").unwrap();
    let join = |group, config| Member::join(&old, group, &config).unwrap_err();
    let too_large = join(GROUP, Config::default().max_message(1025));
    assert_eq!(too_large, Error::MtuTooSmall { needed: 1025, mtu: Mtu::Mtu1024 });
    assert!(join(GROUP, Config::default().recv_depth(0)).to_string().contains("recv_depth is 0"));
    assert!(join(old.ip().unwrap(), Config::default()).to_string().contains("not a multicast"));
    assert_eq!(sim.stats().live_objects, 0);
}

#[test]
fn sending_waits_for_the_join() {
    let (_sim, [a, ..]) = start(fabric());
    let mut member = Member::join(&a, GROUP, &Config::default()).unwrap();
    assert_eq!(member.send(b"early"), Err(Error::NotConnected));
    assert!(matches!(member.wait(), Ok(Event::Joined)));
    assert_eq!(member.send(b"now"), Ok(()));
}

#[test]
fn a_full_send_queue_pushes_back_and_loses_nothing() {
    let (sim, [a, b, _]) = start(fabric());
    let (mut a, mut b) =
        (joined(&a, &Config::default().send_depth(4)), joined(&b, &Config::default()));
    let objects = sim.stats().live_objects;
    for round in 0..10 {
        (0..4).for_each(|index| a.send(&[round, index]).unwrap());
        assert_eq!((a.send(b"fifth"), a.in_flight()), (Err(Error::WouldBlock), 4));
        run(&mut [&mut a, &mut b], ms(1));
        assert_eq!(a.take().iter().filter(|event| matches!(event, Event::Writable)).count(), 1);
        assert_eq!(messages(&mut b), [0, 1, 2, 3].map(|index| [round, index]));
    }
    assert_eq!(sim.stats().live_objects, objects);
}

#[test]
fn held_messages_take_receives_until_they_are_dropped() {
    let (_sim, [a, b, _]) = start(fabric());
    let (mut a, mut b) =
        (joined(&a, &Config::default()), joined(&b, &Config::default().recv_depth(3)));
    for _ in 0..2 {
        for index in 0..5 {
            a.send(&[index]).unwrap();
            run(&mut [&mut b, &mut a], ms(1));
        }
        assert_eq!(messages(&mut b), [[0], [1], [2]]);
        b.step();
    }
}

#[test]
fn a_datagram_above_the_limit_is_counted_and_dropped() {
    let (_sim, [a, b, _]) = start(fabric());
    let mut a = joined(&a, &Config::default().max_message(4096));
    let mut b = joined(&b, &Config::default().max_message(16).recv_depth(2));
    for len in [4096, 17, 4096, 16] {
        a.send(&vec![7; len]).unwrap();
        run(&mut [&mut a, &mut b], ms(1));
    }
    assert_eq!((messages(&mut b), b.malformed()), (vec![vec![7; 16]], 3));
}

#[test]
fn it_rejoins_by_itself_and_says_so() {
    let flap = || Fault::link_down("b").at(ms(10)).lasting(ms(5));
    for (link_layer, fault) in [
        (LinkLayer::InfiniBand, Fault::sm_restart().at(ms(10))),
        (LinkLayer::InfiniBand, flap()),
        (LinkLayer::Roce, flap()),
    ] {
        let (sim, [a, b, _]) = start(fabric().link_layer(link_layer).fault(fault));
        let (mut a, mut b) = (joined(&a, &Config::default()), joined(&b, &Config::default()));
        let objects = sim.stats().live_objects;
        run(&mut [&mut a, &mut b], ms(30));
        assert_events!(b, [Event::Interrupted(_), Event::Joined]);
        a.send(b"again").unwrap();
        run(&mut [&mut a, &mut b], ms(1));
        assert_eq!(messages(&mut b), [b"again"]);
        assert_eq!(sim.stats().live_objects, objects);
    }
}

#[test]
fn it_is_ready_exactly_while_poll_has_work() {
    let (_sim, [a, b, _]) = start(fabric());
    let (mut sender, mut member) = (joined(&a, &Config::default()), joined(&b, &Config::default()));
    let ready = |member: &Member| b.wait(&[member], Some(b.now() + ms(1))).unwrap().is_some();
    assert!(!ready(&member));
    (0..2).for_each(|index| sender.send(&[index]).unwrap());
    b.sleep(ms(1)).unwrap();
    let mut held = Vec::new();
    for _ in 0..2 {
        assert!(ready(&member));
        held.push(member.poll().unwrap().unwrap());
    }
    assert!(member.poll().unwrap().is_none());
    assert!(!ready(&member));
    held.clear();
    assert!(ready(&member), "dropped messages need posting again");
}

#[test]
fn a_message_outlives_its_member_and_then_nothing_is_left() {
    let (sim, [a, ..]) = start(fabric());
    let mut member = joined(&a, &Config::default());
    member.send(b"kept").unwrap();
    let Ok(Event::Message(message)) = member.wait() else { panic!("no message") };
    drop(member);
    assert_eq!(&*message, b"kept");
    drop(message);
    assert_eq!(sim.stats().live_objects, 0);
}
