//! Lists of requests, which are posted with one doorbell and may leave as a train.

use proptest::prelude::*;
use verbsim_sim::Sim;
use verbsim_verbs::*;

use crate::fixture::*;

fn numbered(end: &End, numbers: std::ops::Range<u64>) -> Vec<SendRequest<'static>> {
    numbers.map(|it| SendRequest::send(end.buffer(&it.to_le_bytes())).tag(it)).collect()
}

fn tags(completions: Vec<Completion>) -> Vec<u64> {
    completions.into_iter().map(|done| done.ok().unwrap().tag).collect()
}

#[test]
fn a_list_that_overfills_its_queue_keeps_what_was_refused() {
    let (_sim, a, b) = rc_pair(Sim::builder());
    let buffers = b.pd.alloc_buffers(2050, 8).unwrap();
    let mut receives = Vec::from_iter(buffers.into_iter().map(Buffers::from).zip(0..));
    assert_eq!(b.qp.post_recvs(&mut receives).unwrap_err().errno(), Errno::ENOMEM);
    assert_eq!(Vec::from_iter(receives.iter().map(|(_, tag)| *tag)), [2048, 2049]);

    let mut sends = numbered(&a, 0..2049);
    assert_eq!(a.qp.post_sends(&mut sends).unwrap_err().errno(), Errno::ENOMEM);
    let refused = sends.pop().unwrap().into_buffers();
    assert!(sends.is_empty() && *refused[0] == 2048_u64.to_le_bytes());
    for end in [a, b] {
        assert_eq!(tags(end.drain(ms(1))), Vec::from_iter(0..2048));
    }
}

#[test]
fn a_buffer_of_another_context_refuses_the_whole_list() {
    let (sim, a, b) = rc_pair(Sim::builder());
    let mut sends = numbered(&a, 0..2);
    sends.extend(numbered(&b, 2..3));
    assert_eq!(a.qp.post_sends(&mut sends).unwrap_err().errno(), Errno::EINVAL);
    assert!(a.drain(ms(1)).is_empty());
    assert_eq!((sends.len(), sim.stats().fabric.packets), (3, 0));
}

#[test]
fn a_train_is_acknowledged_once_and_its_packets_keep_their_spacing() {
    let tap = Tap::default();
    let (_sim, a, b) = rc_pair(tap.on(Sim::builder()));
    b.expect_messages(10, 8);
    let mut sends = numbered(&a, 0..10);
    let start = a.ctx.now();
    a.qp.post_sends(&mut sends).unwrap();
    let _first = b.next();
    // At 100 Gb/s, each packet's 34 bytes take 3 ns.
    assert!(b.ctx.now() - start >= us(1) + 10 * std::time::Duration::from_nanos(3));
    assert_eq!(tags(a.drain(us(10))), Vec::from_iter(0..10));
    assert_eq!((tap.of_kind("rc_send").len(), tap.of_kind("rc_ack").len()), (10, 1));
}

#[test]
fn a_train_that_loses_its_last_packet_is_still_acknowledged_up_to_there() {
    let (_sim, a, b) = rc_pair(Sim::builder().fault(lose("data", [4])));
    b.expect_messages(4, 8);
    a.qp.post_sends(&mut numbered(&a, 0..4)).unwrap();
    assert_eq!(tags(a.drain(us(10))), [0, 1, 2]);
    assert_eq!(a.next().ok().unwrap().tag, 3);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, ..seeded() })]

    #[test]
    fn lists_arrive_once_and_in_order_in_any_weather(
        weather in weather(0.05),
        lengths in prop::collection::vec(1..50_u64, 1..5),
    ) {
        let (_sim, a, b) = pair(weather.builder(), QpType::Rc, weather.options());
        let (total, mut posted) = (lengths.iter().sum::<u64>(), 0);
        b.expect_messages(total as usize, 8);
        for length in lengths {
            a.qp.post_sends(&mut numbered(&a, posted..posted + length)).unwrap();
            posted += length;
        }
        let (mut sent, mut received) = (Vec::new(), Vec::new());
        while (sent.len() as u64) < total {
            a.cq.poll(&mut sent).unwrap();
        }
        while b.cq.poll(&mut received).unwrap() > 0 {}
        let contents = received.iter().map(|it| u64::from_le_bytes(it.bytes().try_into().unwrap()));
        prop_assert!(contents.eq(0..total));
        prop_assert_eq!(tags(sent), Vec::from_iter(0..total));
    }
}
