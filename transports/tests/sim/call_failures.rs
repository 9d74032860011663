//! Whichever call fails, a transport says so or carries on. It never panics or hangs, and leaks
//! only what it could not destroy.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use verbsim_sim::{Call, Event, Fault, Sim, SimBuilder};
use verbsim_transports::discovery::{Hints, discover};
use verbsim_transports::rendezvous::Completions;
use verbsim_transports::{Error, Result, Transport, multicast, rc, rendezvous, ring, token};
use verbsim_verbs::{AckTimeout, Context, Instant};

use crate::bench::{LINK_LAYERS, ms};
use crate::programs::{GROUP, RingTraffic, Talk};

/// Runs `program` on the hosts a and b, with a fresh `Shared`. Gives the errors, and the leaks.
fn run<Shared: Default + 'static>(
    fabric: SimBuilder,
    program: &(impl Fn(usize, &Context, &Shared) -> Result<()> + Clone + 'static),
) -> std::result::Result<(Vec<Error>, u64), verbsim_sim::SimError> {
    let mut sim = fabric.host("a").host("b").build()?;
    let state = Rc::new((Shared::default(), RefCell::new(Vec::new())));
    for (end, host) in ["a", "b"].into_iter().enumerate() {
        let (state, program) = (Rc::clone(&state), program.clone());
        sim.host(host, move |context| {
            let error = program(end, &context, &state.0).err();
            state.1.borrow_mut().extend(error);
        });
    }
    sim.run()?;
    Ok((state.1.take(), sim.stats().leaked_objects))
}

/// Fails each call of a clean run in turn, and then many at random under awkward timing.
fn survives<Shared: Default + 'static>(
    program: impl Fn(usize, &Context, &Shared) -> Result<()> + Clone + 'static,
) {
    let any = || Fault::fail_call(1.0).calls(Call::ALL.iter().copied().filter(|c| c.can_fail()));
    for link_layer in LINK_LAYERS {
        let fabric = || Sim::builder().link_layer(link_layer);
        let (note, calls) = std::sync::mpsc::channel();
        let observer = move |_, event: &Event<'_>| {
            if let Event::Offered { decision, .. } = event {
                note.send((*decision).clone()).unwrap();
            }
        };
        let clean = run(fabric().fault(any().only([])).observer(observer), &program);
        assert_eq!(clean, Ok((vec![], 0)));
        let calls: Vec<_> = calls.try_iter().collect();
        assert!(calls.len() > 20);
        for call in calls {
            let outcome = run(fabric().fault(any().only([call.clone()])), &program);
            let (_, leaked) = outcome.unwrap_or_else(|error| panic!("{call}: {error}"));
            let name = call.call().unwrap().name();
            let destroys =
                ["destroy", "dealloc", "dereg", "detach", "leave"].iter().any(|w| name.contains(w));
            assert!(leaked == 0 || destroys, "{call} leaks {leaked} objects");
        }
        for seed in 1..=u64::from(crate::properties::config().cases / 3) {
            let faulty = fabric().seed(seed).fault(Fault::fail_call(0.01)).fault(Fault::timing());
            assert_eq!(run(faulty, &program).unwrap().1, 0, "seed {seed} leaks");
        }
    }
}

fn talk(end: usize) -> Talk {
    let sizes = [vec![10, 3000, 0, 3000, 20], vec![3000, 5]];
    Talk { end, sizes, hold: ms(0), patience: ms(200_000) }
}

#[test]
fn rc() {
    survives(|end, context, (): &()| {
        let config = rc::Config::boot_link().ack_timeout(Some(AckTimeout(14))).probe_idle(true);
        let mut endpoint = rc::Endpoint::new(context, &config)?;
        if end == 0 {
            context.sleep(ms(10))?;
            endpoint.connect(([127, 1, 0, 2], 7))?;
        } else {
            endpoint.listen(([127, 1, 0, 2], 7))?;
        }
        // Only a listener that nobody reached may go on waiting.
        let outcome = talk(end).over_rc(endpoint)?;
        assert!(outcome.closed.is_some() || (end, outcome.received) == (1, 0), "it hangs");
        outcome.closed.unwrap_or(Ok(()))
    });
}

#[test]
fn rendezvous() {
    for completions in [Completions::Poll, Completions::Events] {
        survives(move |end, context, addresses: &[OnceLock<String>; 2]| {
            let config = rendezvous::Config::default().eager_limit(100).completions(completions);
            let config = config.send_depth(2).recv_depth(2).ack_timeout(AckTimeout(8));
            let config = config.probe_idle(true).probe_interval(ms(1));
            let outcome = rendezvous::Endpoint::new(context, &config)
                .and_then(|endpoint| talk(end).over_rendezvous(endpoint, addresses));
            addresses[end].get_or_init(String::new);
            outcome?.closed.expect("it hangs")
        });
    }
}

#[test]
fn ring() {
    let config = ring::Config::default().max_message(64).window(2).send_depth(2);
    let members = vec![[127, 1, 0, 1].into(), [127, 1, 0, 2].into()];
    let traffic = RingTraffic { members, config, messages: 2, interval: ms(0) };
    survives(move |_, context, done: &AtomicUsize| {
        traffic.run(context, done).map(drop).inspect_err(|_| done.store(2, Ordering::SeqCst))
    });
}

/// Takes events for some time, sends, and does so again.
fn beat<T: Transport>(transport: &mut T, send: impl Fn(&mut T) -> Result<()>) -> Result<()> {
    (1..=3).try_for_each(|beat| {
        while transport.wait_until(Instant::ZERO + ms(10) * beat)?.is_some() {}
        send(transport)
    })
}

#[test]
fn multicast_and_tokens() {
    let config = || multicast::Config::default().max_message(8).recv_depth(2);
    survives(move |_, context, (): &()| {
        beat(&mut multicast::Member::join(context, GROUP, &config())?, |member| member.send(b"hi"))
    });
    survives(move |end, context, (): &()| {
        let config = token::Config::default().multicast(config());
        let mut node = token::Node::join(context, GROUP, &config)?;
        context.sleep(ms(2))?;
        node.set_successor(([127, 1, 0, 2 - end as u8], 5405))?;
        beat(&mut node, |node| node.send_token(b"hi"))
    });
}

#[test]
fn discovery() {
    survives(|end, context, (): &()| {
        let hints = Hints::default().destination(Some([127, 1, 0, 2 - end as u8].into()));
        discover(context, &hints).map(drop)
    });
}
