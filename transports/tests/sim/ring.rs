use std::net::IpAddr;

use verbsim_sim::{Fault, Packets};
use verbsim_transports::Error;
use verbsim_transports::ring::{Config, Event, HEADER_LEN, Member};
use verbsim_verbs::{Context, Mtu};

use crate::bench::*;
use crate::programs::GROUP;

pub fn addresses(contexts: &[Context]) -> Vec<IpAddr> {
    contexts.iter().map(|context| context.ip().unwrap()).collect()
}

pub fn ring<const N: usize>(contexts: &[Context; N], config: &Config) -> [Watched<Member>; N] {
    let members = addresses(contexts);
    contexts.each_ref().map(|context| watch(Member::join(context, GROUP, &members, config)))
}

pub fn spin(members: &mut [Watched<Member>], millis: u64) {
    let mut parts: Vec<_> = members.iter_mut().map(|member| member as &mut dyn Step).collect();
    (0..millis.div_ceil(5)).for_each(|_| run(&mut parts, ms(5)));
}

pub fn delivered(member: &mut Watched<Member>) -> Vec<(usize, Vec<u8>)> {
    let message = |event| match event {
        Event::Message { sender, message, .. } => Some((sender, message.to_vec())),
        _ => None,
    };
    member.take().into_iter().filter_map(message).collect()
}

#[test]
fn messages_wait_until_every_member_is_there() {
    let (_sim, contexts) = start(fabric());
    let [a, b, c] = &contexts;
    let join =
        |context| watch(Member::join(context, GROUP, &addresses(&contexts), &Config::default()));
    let mut members = vec![join(a), join(b)];
    members[0].send(b"early").unwrap();
    spin(&mut members, 10);
    assert_events!(members[0], [Event::Joined]);
    members.push(join(c));
    spin(&mut members, 30);
    for member in &mut members {
        assert_events!(member, [.., Event::Ready, Event::Message { sender: 0, .. }]);
        let counters = member.counters();
        assert_eq!((member.stable(), counters.retained, counters.retransmitted), (1, 0, 0));
    }
}

#[test]
fn a_ring_of_one_hears_itself() {
    let (_sim, [a, ..]) = start(fabric());
    let mut members = ring(&[a], &Config::default());
    members[0].send(b"").unwrap();
    spin(&mut members, 5);
    assert_eq!(delivered(&mut members[0]), [(0, vec![])]);
}

#[test]
fn a_lost_message_is_sent_again_and_a_duplicate_is_dropped() {
    // All that a sends to c is multicast, since its token goes to b.
    let to_c = |fault: Fault, nth| fault.from("a").to("c").packets(Packets::Data).nth([nth]);
    let faults = fabric().fault(to_c(Fault::loss(1.0), 1)).fault(to_c(Fault::duplicate(1.0), 2));
    let (_sim, contexts) = start(faults);
    let mut members = ring(&contexts, &Config::default());
    (0..3).for_each(|index| members[0].send(&[index]).unwrap());
    spin(&mut members, 10);
    for member in &mut members {
        assert_eq!(delivered(member), [0, 1, 2].map(|index| (0, vec![index])));
    }
    assert_eq!((members[0].counters().retransmitted, members[2].counters().duplicates), (1, 1));
}

#[test]
fn a_lost_token_is_sent_again() {
    // The first that c gets from b is its join request.
    let (_sim, contexts) =
        start(fabric().fault(Fault::loss(1.0).from("b").to("c").packets(Packets::Data).nth([2])));
    let mut members = ring(&contexts, &Config::default());
    members[2].send(b"at last").unwrap();
    spin(&mut members, 15);
    assert!(members[1].counters().tokens_resent > 0);
    assert!(members.iter_mut().all(|member| delivered(member).len() == 1));
}

#[test]
fn it_stalls_in_a_partition_with_bounded_memory_and_resumes() {
    let cut = Fault::partition([vec!["a"], vec!["b", "c"]]).at(ms(10)).lasting(ms(30));
    let (_sim, contexts) = start(fabric().fault(cut));
    let mut members = ring(&contexts, &Config::default().send_depth(4));
    spin(&mut members, 15);
    for member in &mut members {
        (0..4).for_each(|index| member.send(&[index]).unwrap());
        assert_eq!(member.send(b"fifth"), Err(Error::WouldBlock));
    }
    spin(&mut members, 15);
    assert!(members.iter_mut().all(|member| delivered(member).is_empty()));
    spin(&mut members, 60);
    assert!(members.iter().all(|m| m.events.iter().any(|event| matches!(event, Event::Writable))));
    let orders = members.each_mut().map(delivered);
    assert_eq!(orders[0].len(), 12);
    assert!(orders.iter().all(|order| *order == orders[0]));
}

#[test]
fn a_member_that_hears_nothing_holds_the_others_to_the_window() {
    let deaf = Fault::loss(1.0).from("a").to("c").packets(Packets::Data);
    let (_sim, contexts) = start(fabric().fault(deaf));
    let mut members = ring(&contexts, &Config::default().window(5));
    (0..50).for_each(|index| members[0].send(&[index]).unwrap());
    spin(&mut members, 20);
    assert_eq!((delivered(&mut members[1]).len(), members[1].stable()), (5, 0));
}

#[test]
fn an_idle_ring_slows_its_token() {
    let (sim, contexts) = start(fabric());
    let mut members = ring(&contexts, &Config::default());
    spin(&mut members, 10);
    let before = sim.stats().fabric.packets;
    spin(&mut members, 20);
    let passes = sim.stats().fabric.packets - before;
    assert!((30..=41).contains(&passes), "{passes} passes in 20 ms, with a hold of 0.5 ms");
}

#[test]
fn a_restart_stops_the_others_and_all_form_a_new_ring_that_takes_nothing_from_the_old() {
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let (_sim, contexts) = start(fabric());
        let mut members = Vec::from(ring(&contexts, &Config::default()));
        spin(&mut members, 10);
        for (step, at) in order.into_iter().enumerate() {
            members.remove(at);
            let member =
                Member::join(&contexts[at], GROUP, &addresses(&contexts), &Config::default());
            members.insert(at, watch(member));
            members[at].send(b"new").unwrap();
            if step == 0 {
                order[1..].iter().for_each(|old| members[*old].send(b"old").unwrap());
                spin(&mut members, 400);
                assert_events!(members[at], [Event::Joined]);
                for old in &order[1..] {
                    assert_eq!(members[*old].stopped, Some(Error::MemberRestarted(at)));
                }
            }
        }
        run(&mut members.iter_mut().map(|m| m as &mut dyn Step).collect::<Vec<_>>(), ms(2000));
        for member in &mut members {
            assert_eq!(delivered(member), [0, 1, 2].map(|at| (at, b"new".to_vec())), "{order:?}");
            assert_eq!(member.stable(), 3);
        }
    }
}

#[test]
fn a_member_that_restarts_before_the_ring_has_formed_takes_its_place() {
    for at in 0..2 {
        let (_sim, contexts) = start(fabric());
        let all = addresses(&contexts);
        let join = |at: usize| watch(Member::join(&contexts[at], GROUP, &all, &Config::default()));
        let mut members = vec![join(0), join(1)];
        spin(&mut members, 10);
        members.remove(at);
        members.insert(at, join(at));
        members.push(join(2));
        members[1].send(b"here").unwrap();
        run(&mut members.iter_mut().map(|m| m as &mut dyn Step).collect::<Vec<_>>(), ms(2000));
        assert!(members.iter_mut().all(|member| delivered(member) == [(1, b"here".to_vec())]));
    }
}

#[test]
fn late_datagrams_of_an_earlier_ring_are_counted_and_dropped() {
    let mut foreign = 0;
    for seed in 1..=10 {
        let late = Fault::reorder(0.5, ms(20)).at(ms(10)).lasting(ms(5));
        let (_sim, contexts) = start(fabric().seed(seed).fault(late));
        let mut old = ring(&contexts, &Config::default());
        spin(&mut old, 10);
        (0..3).for_each(|_| old[0].send(b"old").unwrap());
        spin(&mut old, 5);
        drop(old);
        let mut new = ring(&contexts, &Config::default());
        spin(&mut new, 25);
        new[0].send(b"new").unwrap();
        spin(&mut new, 5);
        for member in &mut new {
            assert_eq!(delivered(member), [(0, b"new".to_vec())], "seed {seed}");
            foreign += member.counters().foreign;
        }
    }
    assert!(foreign > 0);
}

#[test]
fn bad_settings_are_refused_at_start_up() {
    let (sim, contexts) = start(fabric().mtu(Mtu::Mtu1024));
    let all = addresses(&contexts);
    let join = |members: &[IpAddr], config| Member::join(&contexts[0], GROUP, members, &config);
    let error = |members, config| join(members, config).unwrap_err();
    let too_large = error(&all, Config::default().max_message(1025 - HEADER_LEN));
    assert_eq!(too_large, Error::MtuTooSmall { needed: 1025, mtu: Mtu::Mtu1024 });
    assert!(error(&all[1..], Config::default()).to_string().contains("is not in the list"));
    assert!(error(&[], Config::default()).to_string().contains("number of members is 0"));
    assert!(error(&all, Config::default().window(0)).to_string().contains("window is 0"));
    assert!(join(&[all[0], all[0]], Config::default()).unwrap_err().to_string().contains("twice"));
    let refused = join(&all, Config::default()).unwrap().send(&[0; 1001]);
    assert_eq!(refused, Err(Error::MessageTooLarge { size: 1001, limit: 1000 }));
    assert_eq!(sim.stats().live_objects, 0);
}
