//! Every transport reports that its device is gone, and lets go of it.

use std::fmt::Debug;
use std::rc::Rc;
use std::time::Duration;

use verbsim_sim::{Fault, Sim};
use verbsim_transports::{Error, Transport, multicast, rc, rendezvous, ring, token};
use verbsim_verbs::{AsyncEventKind, Context, Instant};

use crate::bench::*;
use crate::programs::{GROUP, Talk};

fn unplugging() -> (Sim, [Context; 3]) {
    start(fabric().fault(Fault::device_remove("a").at(ms(10))))
}

/// Waits on `transport`, which is all that is left in `sim`, until it stops.
fn assert_stops<T: Transport<Event: Debug>>(sim: &Sim, transport: &mut T, reason: &Error) {
    let error = std::iter::repeat_with(|| transport.wait()).find_map(Result::err);
    assert_eq!(error.as_ref(), Some(reason));
    assert_eq!(transport.poll().unwrap_err(), *reason);
    assert!(transport.context().now() - Instant::ZERO < ms(11));
    assert_eq!(sim.stats().live_objects, 1, "only the wait set is left");
}

#[test]
fn multicast() {
    let (sim, [a, ..]) = unplugging();
    let mut member = multicast::Member::join(&a, GROUP, &Default::default()).unwrap();
    assert_stops(&sim, &mut member, &Error::DeviceRemoved);
    assert_eq!(member.send(b"late"), Err(Error::DeviceRemoved));
    drop(member);
    assert_eq!(sim.stats().live_objects, 0);
}

#[test]
fn token() {
    let (sim, [a, ..]) = unplugging();
    let mut node = token::Node::join(&a, GROUP, &Default::default()).unwrap();
    node.set_successor(node.address().unwrap()).unwrap();
    assert_stops(&sim, &mut node, &Error::DeviceRemoved);
}

#[test]
fn ring() {
    let (sim, [a, ..]) = unplugging();
    let mut member =
        ring::Member::join(&a, GROUP, &[a.ip().unwrap()], &Default::default()).unwrap();
    member.send(b"one").unwrap();
    assert_stops(&sim, &mut member, &Error::DeviceRemoved);
    assert_eq!(member.stable(), 1);
}

#[test]
fn rc() {
    let (sim, [a, ..]) = unplugging();
    let (mut end, address) = crate::rc::listening(&a, &crate::rc::small());
    let out = end.connect(address).unwrap();
    let rc::Event::Request { conn, .. } = end.wait().unwrap() else { panic!("no request") };
    end.accept(conn).unwrap();
    run(&mut [&mut end], ms(2));
    end.send(out, b"one").unwrap();
    assert_stops(&sim, &mut end.transport, &Error::DeviceRemoved);
    assert_eq!(end.send(out, b"late"), Err(Error::DeviceRemoved));
}

/// With no connection manager id, a removal shows only as the device's failure.
#[test]
fn rendezvous() {
    for completions in [rendezvous::Completions::Poll, rendezvous::Completions::Events] {
        let (sim, [a, b, _]) = unplugging();
        let config = crate::rendezvous::small().completions(completions);
        let [mut a, mut b] = [a, b].map(|context| crate::rendezvous::end(&context, &config));
        let (to_b, _) = crate::rendezvous::connect(&mut a, &mut b);
        drop(b);
        a.send(to_b, &[0; 5000]).unwrap();
        assert_stops(&sim, &mut a.transport, &Error::Async(AsyncEventKind::DeviceFatal));
    }
}

/// Whichever call or completion meets the removal first, the reason is the same.
#[test]
fn at_any_moment_of_a_conversation() {
    let gone = |error: &Error| {
        matches!(error, Error::DeviceRemoved | Error::Async(AsyncEventKind::DeviceFatal))
    };
    let sizes = [vec![3000; 500], vec![50; 500]];
    for step in 0..200 {
        let (victim, use_rc) = (step % 2, step % 4 < 2);
        let hosts = ["a", "b"];
        let removal =
            Fault::device_remove(hosts[victim]).at(ms(1) + Duration::from_micros(4) * step as u32);
        let (mut sim, addresses) = (fabric().fault(removal).build().unwrap(), Rc::default());
        for (end, host) in hosts.into_iter().enumerate() {
            let talk = Talk { end, sizes: sizes.clone(), hold: Duration::ZERO, patience: ms(5) };
            let addresses: Rc<_> = Rc::clone(&addresses);
            sim.host(host, move |context: Context| {
                let outcome = if use_rc {
                    let mut endpoint =
                        rc::Endpoint::new(&context, &rc::Config::boot_link()).unwrap();
                    endpoint.listen((context.ip().unwrap(), 7)).unwrap();
                    context.sleep(Instant::ZERO + ms(1) * 9 / 10 - context.now()).unwrap();
                    if end == 0 {
                        endpoint.connect(([127, 1, 0, 2], 7)).unwrap();
                    }
                    talk.over_rc(endpoint)
                } else {
                    let endpoint = rendezvous::Endpoint::new(&context, &crate::rendezvous::small());
                    talk.over_rendezvous(endpoint.unwrap(), &addresses)
                };
                assert!(
                    end != victim || outcome.as_ref().is_err_and(gone),
                    "step {step}: {outcome:?}"
                );
            });
        }
        sim.run().unwrap();
        assert_eq!((sim.stats().leaked_objects, sim.stats().live_objects), (0, 0));
    }
}
