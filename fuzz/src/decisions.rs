//! Streams of decisions against each transport's promise. The bytes say which packets are lost,
//! repeated, late or damaged, which timing is awkward and which calls fail.

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use verbsim_sim::{Fault, Stats};
use verbsim_transports::rendezvous::Completions;
use verbsim_transports::{Error, Result, Transport, multicast, rc, rendezvous, ring, token};
use verbsim_verbs::{AckTimeout, Context, Instant, WcStatus};

use crate::input::Input;
use crate::programs::{GROUP, Outcome, RingTraffic, Talk, payload};

const HOSTS: [&str; 3] = ["a", "b", "c"];
/// Some losses cost seconds, so their number is bounded to keep a run short.
const MOST_DECISIONS: usize = 40;
/// RC's retries. Fewer faults than this cannot break a connection.
const RETRIES: u64 = 7;

/// Takes the bytes as a transport, its settings, a fabric, and then decisions.
pub fn run(bytes: &[u8]) {
    let mut input = Input::new(bytes);
    input.pick(&[talk_rc, talk_rendezvous, order_on_ring, multicast, pass_tokens])(input);
}

fn address(host: usize) -> IpAddr {
    [127, 1, 0, host as u8 + 1].into()
}

/// Runs `program` on each host, checks that nothing is left, and gives what each returned.
fn run_on_hosts<T: 'static>(
    mut input: Input<'_>,
    hosts: usize,
    fail_calls: bool,
    program: impl Fn(usize, &Context) -> Result<T> + 'static,
) -> (Vec<Result<T>>, Stats) {
    let late = input.micros(&[20, 2, 500]);
    let faults = [
        Fault::loss(0.1),
        Fault::duplicate(0.1),
        Fault::reorder(0.1, late),
        Fault::delay(0.1, late, late),
        Fault::corrupt(0.1),
        Fault::timing(),
        Fault::schedule(),
    ];
    let chosen = input.byte() ^ 1;
    let faults = faults.into_iter().enumerate().filter(|(bit, _)| chosen >> bit & 1 == 1);
    let faults = faults.map(|(_, fault)| fault).chain(fail_calls.then(|| Fault::fail_call(0.1)));
    let fabric = input.fabric().host("c").timeout(Duration::from_secs(3600));
    let mut sim = faults.fold(fabric, |fabric, fault| fabric.fault(fault)).build().unwrap();
    let decisions = input.rest();
    sim.injector().decide_from(&decisions[..decisions.len().min(MOST_DECISIONS)]);

    let shared = Rc::new((program, RefCell::new(Vec::new())));
    for (index, host) in HOSTS[..hosts].iter().enumerate() {
        let shared = Rc::clone(&shared);
        sim.host(host, move |context| {
            let result = shared.0(index, &context);
            shared.1.borrow_mut().push((index, result));
        });
    }
    sim.run().unwrap();
    let (stats, mut results) = (sim.stats(), shared.1.take());
    assert_eq!((stats.leaked_objects, stats.live_objects), (0, 0));
    results.sort_by_key(|(index, _)| *index);
    (results.into_iter().map(|(_, result)| result).collect(), stats)
}

fn hits(stats: &Stats, kinds: &[&str]) -> u64 {
    let faults = stats.faults.iter().filter(|it| kinds.iter().any(|kind| it.id.starts_with(kind)));
    faults.map(|fault| fault.hits).sum()
}

fn talks(input: &mut Input<'_>) -> [Talk; 2] {
    let sizes = [(); 2].map(|()| {
        let (count, first) = (input.below(10), input.below(5));
        [8, 1500, 0, 300, 2000].into_iter().cycle().skip(first).take(count).collect::<Vec<_>>()
    });
    let patience = Duration::from_secs(600);
    [0, 1].map(|end| Talk { end, sizes: sizes.clone(), hold: input.micros(&[0, 5, 300]), patience })
}

/// [`Talk`] checks each message. Here, an end may claim success only if both have everything, and
/// may fail only for a reason.
fn check_talks(talks: &[Talk; 2], outcomes: &[Result<Outcome>], stats: &Stats) {
    let damage = hits(stats, &["loss", "corrupt", "reorder", "delay"]);
    let calls_failed = hits(stats, &["fail_call"]) > 0;
    assert_eq!(stats.fabric.rnr_naks, 0, "credits failed to keep a receive ready");
    if damage < RETRIES && !calls_failed {
        return assert_eq!(outcomes, talks.each_ref().map(|talk| Ok(talk.success())));
    }
    let has_all = |end: usize| match &outcomes[end] {
        Ok(outcome) => outcome.received == talks[end].success().received,
        Err(_) => calls_failed,
    };
    for (end, outcome) in outcomes.iter().enumerate() {
        let honest = match outcome.as_ref().map(|outcome| &outcome.closed) {
            Ok(Some(Ok(()))) => has_all(end) && (calls_failed || has_all(1 - end)),
            Ok(Some(Err(Error::Protocol(_)))) => false,
            _ if calls_failed => true,
            Ok(Some(Err(Error::Completion(status)))) => *status == WcStatus::RetryExceeded,
            Ok(Some(Err(Error::Disconnected | Error::Unreachable(_) | Error::Rejected { .. }))) => {
                true
            }
            // No request reached the listener.
            Ok(None) => end == 1 && outcome.as_ref().is_ok_and(|outcome| outcome.received == 0),
            _ => false,
        };
        assert!(honest, "end {end} of {outcomes:?}");
    }
}

fn talk_rc(mut input: Input<'_>) {
    let (talks, fail_calls) = (talks(&mut input), input.rarely());
    let configs = [(); 2].map(|()| {
        let config = rc::Config::default().max_message(2000).ack_timeout(Some(AckTimeout(14)));
        let config = config.send_depth(input.pick(&[4, 1, 2])).recv_depth(input.pick(&[2, 3, 8]));
        config.rnr_retry(0).probe_idle(true).probe_interval(Duration::from_secs(20))
    });
    let ends = talks.clone();
    let (outcomes, stats) = run_on_hosts(input, 2, fail_calls, move |end, context| {
        let mut endpoint = rc::Endpoint::new(context, &configs[end])?;
        if end == 0 {
            context.sleep(Duration::from_millis(100))?;
            endpoint.connect((address(1), 7))?;
        } else {
            endpoint.listen((address(1), 7))?;
        }
        ends[end].over_rc(endpoint)
    });
    check_talks(&talks, &outcomes, &stats);
}

fn talk_rendezvous(mut input: Input<'_>) {
    let talks = talks(&mut input);
    let configs = [(); 2].map(|()| {
        let config = rendezvous::Config::default().eager_limit(input.pick(&[500, 0, 2000]));
        let config = config.send_depth(input.pick(&[4, 1, 2])).recv_depth(input.pick(&[2, 3, 8]));
        let config = config.completions(input.pick(&[Completions::Events, Completions::Poll]));
        config.max_transfers(input.pick(&[2, 1, 4])).probe_idle(true)
    });
    let (ends, addresses) = (talks.clone(), Default::default());
    let (outcomes, stats) = run_on_hosts(input, 2, false, move |end, context| {
        ends[end].over_rendezvous(rendezvous::Endpoint::new(context, &configs[end])?, &addresses)
    });
    check_talks(&talks, &outcomes, &stats);
}

/// However many faults strike, every member delivers every message, and all in one order.
fn order_on_ring(mut input: Input<'_>) {
    let (members, messages) = (input.pick(&[2, 3]), input.pick(&[4, 1, 12]));
    let config = ring::Config::default().max_message(200).window(input.pick(&[8, 1, 2]));
    let config = config.burst(input.pick(&[4, 1])).send_depth(input.pick(&[4, 1]));
    let config = config.token_hold(Duration::from_millis(20));
    let (interval, done) = (input.micros(&[0, 20, 400]), AtomicUsize::new(0));
    let traffic =
        RingTraffic { members: (0..members).map(address).collect(), config, messages, interval };
    let (orders, _) =
        run_on_hosts(input, members, false, move |_, context| traffic.run(context, &done));
    assert_eq!(orders[0].as_ref().map(Vec::len), Ok(members * messages));
    assert!(orders.iter().all(|order| *order == orders[0]), "{orders:?}");
}

const DATAGRAMS: usize = 6;

/// Each datagram's number, and when it is due. They start once any lookup must have ended.
fn schedule() -> impl Iterator<Item = (usize, Instant)> {
    let start = Instant::ZERO + Duration::from_secs(600);
    let due =
        (0..DATAGRAMS as u32).map(move |datagram| start + Duration::from_micros(10) * datagram);
    due.chain([start + Duration::from_secs(1)]).enumerate()
}

fn datagram(sender: usize, index: usize) -> Vec<u8> {
    [vec![sender as u8, index as u8], payload(sender, index, index * 40)].concat()
}

/// Sends each datagram but the last, and gives what was heard.
fn send_paced<T: Transport>(
    own: usize,
    mut transport: T,
    send: fn(&mut T, &[u8]) -> Result<()>,
    hear: fn(T::Event) -> Option<Vec<u8>>,
) -> Result<Vec<Vec<u8>>> {
    let mut heard = Vec::new();
    for (index, due) in schedule() {
        while let Some(event) = transport.wait_until(due)? {
            heard.extend(hear(event));
        }
        if index < DATAGRAMS {
            send(&mut transport, &datagram(own, index))?;
        }
    }
    Ok(heard)
}

/// Nothing is invented, and only a fault loses or repeats a datagram.
fn check_datagrams(
    heard: Vec<Result<Vec<Vec<u8>>>>,
    stats: &Stats,
    senders: fn(usize) -> Vec<usize>,
) {
    let (mut lost, mut repeated) = (0, 0);
    for (own, heard) in heard.into_iter().enumerate() {
        let mut heard = heard.unwrap();
        for sender in senders(own) {
            for index in 0..DATAGRAMS {
                let copies =
                    heard.extract_if(.., |it| *it == datagram(sender, index)).count() as u64;
                lost += u64::from(copies == 0);
                repeated += copies.saturating_sub(1);
            }
        }
        assert!(heard.is_empty(), "host {own} was never sent {heard:?}");
    }
    assert!(lost <= hits(stats, &["loss", "corrupt"]), "{lost} were lost");
    assert!(repeated <= hits(stats, &["duplicate"]), "{repeated} were repeated");
}

fn small_group() -> multicast::Config {
    multicast::Config::default().max_message(256).send_depth(8).recv_depth(64)
}

fn multicast(input: Input<'_>) {
    let (heard, stats) = run_on_hosts(input, 3, false, |own, context| {
        let member = multicast::Member::join(context, GROUP, &small_group())?;
        send_paced(own, member, multicast::Member::send, |event| match event {
            multicast::Event::Message(message) => Some(message.to_vec()),
            _ => None,
        })
    });
    check_datagrams(heard, &stats, |_| vec![0, 1, 2]);
}

fn pass_tokens(input: Input<'_>) {
    let (heard, stats) = run_on_hosts(input, 3, false, |own, context| {
        let config = token::Config::default().multicast(small_group());
        let mut node = token::Node::join(context, GROUP, &config)?;
        node.set_successor((address((own + 1) % 3), config.port))?;
        send_paced(own, node, token::Node::send_token, |event| match event {
            token::Event::Token(token) => Some(token.to_vec()),
            _ => None,
        })
    });
    check_datagrams(heard, &stats, |own| vec![(own + 2) % 3]);
}
