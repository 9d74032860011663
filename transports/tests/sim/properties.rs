//! Each transport's promise under random faults. `PROPTEST_CASES` sets how many are tried.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use verbsim_sim::{Fault, Sim, Stats};
use verbsim_transports::rendezvous::Completions;
use verbsim_transports::{Error, Result, Transport, multicast, rc, rendezvous, ring, token};
use verbsim_verbs::{AckTimeout, CmAddr, Context, Instant, LinkLayer, Mtu, PortSpace, WcStatus};

use crate::bench::{LINK_LAYERS, ms};
use crate::programs::{GROUP, Outcome, RingTraffic, Talk, payload};

pub fn config() -> ProptestConfig {
    let cases = std::env::var("PROPTEST_CASES").map_or(48, |cases| cases.parse().unwrap());
    let rng_seed = RngSeed::Fixed(5);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// A fabric of hosts h0, h1 and so on, and what goes wrong with it.
#[derive(Debug, Clone)]
pub struct Weather {
    seed: u64,
    link_layer: LinkLayer,
    mtu: Mtu,
    faults: Vec<Fault>,
}

fn micros(range: std::ops::Range<u64>) -> impl Strategy<Value = Duration> + Clone {
    range.prop_map(Duration::from_micros)
}

/// Faults that start in the first 3 ms, and last for a time from `lasting`. Most cases have awkward
/// timing throughout.
pub fn weather(lasting: std::ops::Range<u64>) -> impl Strategy<Value = Weather> {
    let host = || select(vec!["h0", "h1"]);
    let lasts = prop_oneof![
        3 => (0.0..0.3).prop_map(Fault::loss),
        1 => (0.0..0.2).prop_map(|rate| Fault::loss(rate).burst(4.0)),
        2 => (0.0..0.2).prop_map(Fault::duplicate),
        2 => (0.0..0.2, micros(1..100)).prop_map(|(rate, by)| Fault::reorder(rate, by)),
        1 => (0.0..0.2, micros(1..100)).prop_map(|(rate, by)| Fault::delay(rate, by, by)),
        1 => (0.0..0.1).prop_map(Fault::corrupt),
        1 => Just(Fault::partition([["h0"], ["h1"]])),
        1 => Just(Fault::partition([["h1"], ["h0"]]).one_way()),
        2 => host().prop_map(Fault::link_down),
    ];
    let lasts = (lasts, micros(lasting)).prop_map(|(fault, lasting)| fault.lasting(lasting));
    let fault = (prop_oneof![6 => lasts, 1 => Just(Fault::sm_restart())], micros(0..3000));
    let faults = vec(fault.prop_map(|(fault, at)| fault.at(at)), 1..5);
    let faults = (faults, weighted(0.75, Just(Fault::timing())))
        .prop_map(|(faults, timing)| faults.into_iter().chain(timing).collect());
    (any::<u64>(), select(&LINK_LAYERS[..]), select(&Mtu::ALL[..]), faults)
        .prop_map(|(seed, link_layer, mtu, faults)| Weather { seed, link_layer, mtu, faults })
}

impl Weather {
    /// Runs `program` on each host, checks that nothing is left, and gives what each returned.
    pub fn run<T: 'static>(
        &self,
        hosts: usize,
        program: impl Fn(usize, &Context) -> Result<T> + 'static,
    ) -> (Vec<T>, Stats) {
        let mut fabric = Sim::builder().seed(self.seed).link_layer(self.link_layer).mtu(self.mtu);
        fabric = (0..hosts).fold(fabric, |fabric, index| fabric.host(&*format!("h{index}")));
        let mut sim =
            self.faults.iter().cloned().fold(fabric, |f, fault| f.fault(fault)).build().unwrap();
        let shared = Rc::new((program, RefCell::new(Vec::new())));
        for index in 0..hosts {
            let shared = Rc::clone(&shared);
            sim.host(&format!("h{index}"), move |context: Context| {
                shared.0(index, &context).map(|result| shared.1.borrow_mut().push((index, result)))
            });
        }
        sim.run().unwrap();
        let stats = sim.stats();
        assert_eq!((stats.leaked_objects, stats.live_objects, stats.fabric.rnr_naks), (0, 0, 0));
        let mut results = shared.1.take();
        results.sort_by_key(|(index, _)| *index);
        (results.into_iter().map(|(_, result)| result).collect(), stats)
    }
}

/// By then every fault of `weather(1..20_000)` has ended, and a lost lookup has been repeated.
pub const CALM: Instant = Instant::from_nanos(6_000_000_000);

fn talks(largest: usize) -> impl Strategy<Value = [Talk; 2]> {
    let sizes = move || vec(prop_oneof![0..8usize, 0..=largest], 0..40);
    let hold = || prop_oneof![Just(Duration::ZERO), micros(1..300)];
    ([sizes(), sizes()], [hold(), hold()]).prop_map(|(sizes, hold)| {
        [0, 1].map(|end| Talk { end, sizes: sizes.clone(), hold: hold[end], patience: ms(300_000) })
    })
}

fn rc_config() -> impl Strategy<Value = rc::Config> {
    let any = (1..10u32, 2..10u32)
        .prop_map(|(send, recv)| rc::Config::default().send_depth(send).recv_depth(recv));
    prop_oneof![Just(rc::Config::boot_link()), any]
        .prop_map(|config| config.max_message(3000).rnr_retry(0))
}

pub fn rendezvous_config() -> impl Strategy<Value = rendezvous::Config> {
    let completions = select(vec![Completions::Poll, Completions::Events]);
    (0..2000usize, 1..6u32, 2..8u32, 1..5u8, completions).prop_map(
        |(eager, send, recv, transfers, mode)| {
            let config = rendezvous::Config::default().eager_limit(eager).completions(mode);
            config.send_depth(send).recv_depth(recv).max_transfers(transfers)
        },
    )
}

/// End 0 connects to end 1, by IP or by GID.
fn talk_rc(
    weather: &Weather,
    talks: &[Talk; 2],
    configs: [rc::Config; 2],
    by_gid: bool,
) -> Vec<Outcome> {
    let (talks, address) = (talks.clone(), OnceLock::new());
    let program = move |end: usize, context: &Context| {
        if end == 1 {
            let mut endpoint = rc::Endpoint::new(context, &configs[1])?;
            let native =
                CmAddr::Ib { gid: context.gid()?, service_id: PortSpace::Ib.service_id(7) };
            let bound = endpoint.listen(if by_gid { native } else { (context.ip()?, 7).into() })?;
            address.get_or_init(|| bound);
            return talks[1].over_rc(endpoint);
        }
        loop {
            context.sleep(ms(1) / 2)?;
            let mut endpoint = rc::Endpoint::new(context, &configs[0])?;
            let Some(address) = address.get() else { continue };
            endpoint.connect(*address)?;
            let outcome = talks[0].over_rc(endpoint)?;
            // Finding a route fails at once while a port is down.
            let no_route = matches!(outcome.closed, Some(Err(Error::Unreachable(_))));
            if !no_route || context.now() > CALM {
                return Ok(outcome);
            }
        }
    };
    weather.run(2, program).0
}

fn talk_rendezvous(
    weather: &Weather,
    talks: &[Talk; 2],
    configs: [rendezvous::Config; 2],
) -> Vec<Outcome> {
    let (talks, addresses) = (talks.clone(), Default::default());
    let program = move |end: usize, context: &Context| {
        talks[end].over_rendezvous(rendezvous::Endpoint::new(context, &configs[end])?, &addresses)
    };
    weather.run(2, program).0
}

/// Each end that was ever connected ends, and claims success only if both ends have everything.
fn assert_honest(talks: &[Talk; 2], outcomes: &[Outcome]) {
    let complete = (0..2).all(|end| outcomes[end].received == talks[end].success().received);
    for (end, outcome) in outcomes.iter().enumerate() {
        match &outcome.closed {
            Some(Ok(())) => assert!(complete, "{outcomes:?}"),
            None => assert_eq!((end, outcome.received), (1, 0), "{outcomes:?}"),
            Some(Err(Error::Completion(WcStatus::RetryExceeded) | Error::Disconnected)) => {}
            Some(Err(Error::Unreachable(_) | Error::Rejected { .. })) => {
                assert_eq!(outcome.received, 0)
            }
            Some(Err(error)) => panic!("end {end} closed with: {error}"),
        }
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn rc_delivers_everything_once_faults_end(
        weather in weather(1..20_000),
        talks in talks(3000),
        configs in [rc_config(), rc_config()],
        by_gid: bool,
    ) {
        let by_gid = by_gid && weather.link_layer == LinkLayer::InfiniBand;
        let configs = configs.map(|config| config.ack_timeout(Some(AckTimeout(14))));
        prop_assert_eq!(talk_rc(&weather, &talks, configs, by_gid), talks.each_ref().map(Talk::success));
    }

    #[test]
    fn rc_delivers_a_prefix_and_says_why_when_retries_run_out(
        weather in weather(1000..2_000_000),
        talks in talks(3000),
        configs in [rc_config(), rc_config()],
        retries in 0..4u8,
    ) {
        let brittle = |c: rc::Config| c.ack_timeout(Some(AckTimeout(6))).retry_count(retries).probe_idle(true);
        assert_honest(&talks, &talk_rc(&weather, &talks, configs.map(brittle), false));
    }

    #[test]
    fn rendezvous_delivers_everything_once_faults_end(
        weather in weather(1..20_000),
        talks in talks(8000),
        configs in [rendezvous_config(), rendezvous_config()],
    ) {
        prop_assert_eq!(talk_rendezvous(&weather, &talks, configs), talks.each_ref().map(Talk::success));
    }

    #[test]
    fn rendezvous_delivers_a_prefix_and_says_why_when_retries_run_out(
        weather in weather(1000..2_000_000),
        talks in talks(8000),
        configs in [rendezvous_config(), rendezvous_config()],
        retries in 0..4u8,
    ) {
        let brittle = |config: rendezvous::Config| {
            config.ack_timeout(AckTimeout(6)).retry_count(retries).probe_idle(true).probe_interval(ms(5))
        };
        let outcomes = talk_rendezvous(&weather, &talks, configs.map(brittle));
        prop_assert!(outcomes.iter().all(|outcome| outcome.closed.is_some()));
        assert_honest(&talks, &outcomes);
    }

    #[test]
    fn the_ring_delivers_everything_in_one_order(
        weather in weather(1..20_000),
        members in 2..6u8,
        (window, burst, send_depth) in (1..40u32, 1..10u32, 1..10u32),
        (messages, interval) in (1..30usize, micros(0..400)),
    ) {
        let config = ring::Config::default().max_message(256 - ring::HEADER_LEN).window(window).burst(burst).send_depth(send_depth);
        let addresses = (1..=members).map(|host| [127, 1, 0, host].into()).collect();
        let (traffic, done) = (RingTraffic { members: addresses, config, messages, interval }, AtomicUsize::new(0));
        let (orders, _) = weather.run(members.into(), move |_, context| traffic.run(context, &done));
        prop_assert_eq!(orders[0].len(), messages * usize::from(members));
        prop_assert!(orders.iter().all(|order| *order == orders[0]));
    }

    #[test]
    fn multicast_invents_nothing_and_loses_nothing_once_faults_end(weather in weather(1..20_000)) {
        let (heard, _) = weather.run(3, |own, context| {
            let config = multicast::Config::default().max_message(256).recv_depth(64);
            let mut member = multicast::Member::join(context, GROUP, &config)?;
            let mut heard = Vec::new();
            for (index, until) in beats() {
                while let Some(event) = member.wait_until(until)? {
                    if let multicast::Event::Message(message) = event {
                        heard.push(identify(&message));
                    }
                }
                excuse(member.send(&beat(own, index)), until)?;
            }
            Ok(heard)
        });
        prop_assert!(heard.iter().all(|heard| calm_beats(heard) == [0, 1, 2]));
    }

    #[test]
    fn tokens_reach_only_the_successor_of_the_moment(weather in weather(1..20_000), change in 0..40usize) {
        // Each host passes tokens forwards up to beat `change`, and backwards from then on.
        let successor = move |own: usize, index| (own + if index < change { 1 } else { 2 }) % 3;
        let (heard, _) = weather.run(3, move |own, context| {
            let multicast = multicast::Config::default().max_message(0).recv_depth(1);
            let mut node = token::Node::join(context, GROUP, &token::Config::default().multicast(multicast))?;
            let mut heard = Vec::new();
            for (index, until) in beats() {
                if index == 0 || index == change {
                    node.set_successor(([127, 1, 0, successor(own, index) as u8 + 1], 5405))?;
                }
                while let Some(event) = node.wait_until(until)? {
                    if let token::Event::Token(token) = event {
                        heard.push(identify(&token));
                    }
                }
                excuse(node.send_token(&beat(own, index)), until)?;
            }
            Ok(heard)
        });
        for (own, heard) in heard.iter().enumerate() {
            prop_assert!(heard.iter().all(|(sender, index)| successor(*sender, *index) == own));
            prop_assert_eq!(calm_beats(heard), [(own + 1) % 3]);
        }
    }
}

const STORMY_BEATS: usize = 40;

/// When to send: often while faults strike, once when all is calm, and then once unheard.
fn beats() -> impl Iterator<Item = (usize, Instant)> {
    let stormy = (1..=STORMY_BEATS as u32).map(|beat| Instant::ZERO + ms(1) / 2 * beat);
    stormy.chain([CALM, CALM + ms(1)]).enumerate()
}

fn beat(sender: usize, index: usize) -> Vec<u8> {
    [vec![sender as u8, index as u8], payload(sender, index, index * 6)].concat()
}

/// The sender and number of a beat, which must be intact.
fn identify(bytes: &[u8]) -> (usize, usize) {
    let (sender, index) = (bytes[0].into(), bytes[1].into());
    assert_eq!(bytes, beat(sender, index));
    (sender, index)
}

/// The senders whose calm beat was heard.
fn calm_beats(heard: &[(usize, usize)]) -> Vec<usize> {
    let mut senders: Vec<_> =
        heard.iter().filter(|beat| beat.1 == STORMY_BEATS).map(|beat| beat.0).collect();
    senders.sort_unstable();
    senders
}

/// Only while faults strike may a transport be unready.
fn excuse(sent: Result<()>, at: Instant) -> Result<()> {
    if sent == Err(Error::NotConnected) && at < CALM { Ok(()) } else { sent }
}
