//! Long messages move sixteen packets at a time, unless an observer watches. No run may show that.

use std::time::Duration;

use proptest::prelude::*;
use verbsim_sim::{Event, Fault, Sim, SimBuilder, Stats};
use verbsim_verbs::*;

use crate::fixture::*;

#[derive(Debug, Clone)]
struct Transfer {
    len: usize,
    is_write: bool,
    goes_back: bool,
    /// When the program next looks, in nanoseconds.
    pause: u64,
}

fn transfer() -> impl Strategy<Value = Transfer> {
    (1..400_000_usize, any::<bool>(), prop::bool::weighted(0.2), 0..60_000_u64)
        .prop_map(|(len, is_write, goes_back, pause)| Transfer { len, is_write, goes_back, pause })
}

fn fault() -> impl Strategy<Value = Fault> {
    let kinds = [
        Fault::loss(0.1),
        Fault::duplicate(0.3),
        Fault::corrupt(0.1),
        Fault::reorder(0.1, us(7)),
        Fault::delay(0.1, us(9), us(3)),
        Fault::hold(0.2),
        Fault::link_down("b"),
        Fault::pause("b"),
        Fault::partition([["a"], ["b"]]),
    ];
    (prop::sample::select(kinds.to_vec()), 0..150_u64, 1..20_u64)
        .prop_map(|(fault, at, lasting)| fault.at(us(CONNECTED + at)).lasting(us(lasting)))
}

/// The microseconds by which the buffers are registered.
const CONNECTED: u64 = 50_000;

/// All that the program saw at each look, the findings, and the counters.
fn play(
    builder: SimBuilder,
    options: ConnectOptions,
    transfers: &[Transfer],
) -> (Vec<String>, Stats) {
    let (sim, a, b) = pair(builder, QpType::Rc, options);
    let (mut requests, mut regions, mut seen) = (Vec::new(), Vec::new(), Vec::new());
    for (salt, it) in transfers.iter().enumerate() {
        let (from, to) = if it.goes_back { (&b, &a) } else { (&a, &b) };
        let (bytes, region) = (
            vec![salt as u8 + 1; it.len],
            to.pd.alloc_region(it.len, Access::REMOTE_WRITE).unwrap(),
        );
        let request = match it.is_write {
            true => SendRequest::write(from.buffer(&bytes), region.remote()),
            false => {
                to.qp.post_recv(to.pd.alloc_buffer(it.len).unwrap(), salt as u64).unwrap();
                SendRequest::send(from.buffer(&pattern(salt, it.len)))
            }
        };
        requests.push((from, request));
        regions.push(region);
    }
    a.ctx.sleep(Instant::ZERO + us(CONNECTED) - a.ctx.now()).unwrap();
    let pauses = transfers.iter().map(|it| Duration::from_nanos(it.pause));
    let mut requests = requests.into_iter();
    for pause in pauses.chain([ms(100)]) {
        seen.extend(
            requests.next().map(|(from, it)| format!("{:?}", from.qp.post_send(it).is_ok())),
        );
        for done in [a.drain(pause), b.drain(Duration::ZERO)].into_iter().flatten() {
            let is_whole = done.wc.opcode == WcOpcode::Recv
                && done.bytes() == pattern(done.tag as usize, done.bytes().len());
            seen.push(format!("{:?} {:?} {is_whole}", done.wc.status, done.wc.opcode));
        }
        let landed = regions.iter().map(|it| it.to_vec().partition_point(|byte| *byte != 0));
        seen.push(format!("{:?} {:?}", Vec::from_iter(landed), sim.stats()));
    }
    seen.push(format!("{:?}", (sim.findings(), sim.causes())));
    (seen, sim.stats())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..seeded() })]

    #[test]
    fn a_run_is_the_same_packet_by_packet(
        weather in weather(0.1),
        (gbps, latency) in (prop::sample::select(&[10, 56, 100, 400][..]), 100..5000_u64),
        transfers in prop::collection::vec(transfer(), 1..4),
        faults in prop::collection::vec(fault(), 0..3),
    ) {
        let builder = || {
            let fabric = Sim::builder().seed(weather.seed).link_layer(weather.link_layer).mtu(weather.mtu);
            let fabric = fabric.bandwidth(gbps * 1_000_000_000).latency(Duration::from_nanos(latency));
            faults.iter().cloned().fold(fabric, SimBuilder::fault)
        };
        let observed = builder().observer(|_, _: &Event<'_>| {});
        let (quick, slow) = (play(builder(), weather.options(), &transfers), play(observed, weather.options(), &transfers));
        prop_assert_eq!(quick, slow);
    }
}
