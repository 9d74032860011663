//! RC's recovery, packet by packet.

use verbsim_sim::{Fault, Sim};
use verbsim_verbs::*;

use crate::fixture::*;

fn tapped(
    faults: impl IntoIterator<Item = Fault>,
    options: ConnectOptions,
) -> (Tap, Sim, End, End) {
    let tap = Tap::default();
    let builder =
        faults.into_iter().fold(Sim::builder().mtu(Mtu::Mtu256), |b, fault| b.fault(fault));
    let (sim, a, b) = pair(tap.on(builder), QpType::Rc, options);
    (tap, sim, a, b)
}

fn psns(tap: &Tap, prefix: &str) -> Vec<u64> {
    tap.of_kind(prefix).iter().map(Seen::psn).collect()
}

#[test]
fn a_message_is_cut_at_the_mtu_and_numbered_across_the_wrap() {
    let psn = Psn::new(0xFF_FFFE);
    let (tap, _sim, a, b) = tapped([], ConnectOptions::default().sq_psn(psn).rq_psn(psn));
    b.expect_messages(1, 1024);
    a.post(SendRequest::send_with_imm(a.buffer(&pattern(0, 513)), 7).solicited());
    assert_eq!(a.next().status(), WcStatus::Success);

    assert_eq!(tap.kinds(), ["rc_send_first", "rc_send_middle", "rc_send_last_imm", "rc_ack"]);
    assert_eq!(psns(&tap, "rc_"), [0xFF_FFFE, 0xFF_FFFF, 0, 0]);
    let packets = tap.packets.borrow();
    // LRH, BTH, what the opcode adds, the payload padded to a word, ICRC and VCRC.
    let lens: Vec<_> = packets.iter().map(|seen| seen.bytes.len() - (8 + 12 + 4 + 2)).collect();
    assert_eq!(lens, [256, 256, 4 + 4, 4]);
    let (solicited, pad, ack_request) = (0x80, 3 << 4, 0x80);
    assert_eq!(packets[2].field(1, 1) & 0xB0, solicited | pad);
    assert_eq!(
        packets.iter().map(|seen| seen.field(8, 1)).collect::<Vec<_>>(),
        [0, 0, ack_request, 0]
    );
    assert_eq!(packets[3].field(12, 4), 0x1F00_0001, "no credits advertised, and one message done");
}

#[test]
fn a_long_write_has_one_reth_and_asks_for_acks_along_the_way() {
    let (tap, _sim, a, b) = tapped([], ConnectOptions::default());
    let region = b.pd.alloc_region(100 * 256, Access::REMOTE).unwrap();
    a.post(SendRequest::write(a.buffer(&[1; 100 * 256]), region.remote()));
    a.next();
    let writes = tap.of_kind("rc_write");
    let extended: Vec<_> =
        writes.iter().map(|seen| seen.bytes.len() - (8 + 12 + 256 + 6)).collect();
    assert_eq!(extended, [&[16][..], &[0; 99]].concat());
    let asking: Vec<_> =
        writes.iter().filter(|seen| seen.field(8, 1) != 0).map(Seen::psn).collect();
    assert!((2..50).contains(&asking.len()) && asking.last() == Some(&99), "{asking:?}");
}

#[test]
fn only_the_outer_responses_of_a_read_have_an_aeth() {
    let (tap, _sim, a, b) = tapped([], ConnectOptions::default());
    let region = b.pd.alloc_region(768, Access::REMOTE).unwrap();
    a.post(SendRequest::read(a.buffer(&[0; 768]), region.remote()));
    a.next();
    let responses = tap.of_kind("rc_read_response");
    let extended: Vec<_> =
        responses.iter().map(|seen| seen.bytes.len() - (8 + 12 + 256 + 6)).collect();
    assert_eq!(extended, [4, 0, 4]);
}

#[test]
fn a_message_above_two_gibibytes_is_a_length_error() {
    let (tap, _sim, a, _b) = tapped([], ConnectOptions::default());
    // The memory is never touched, so it costs nothing.
    a.post(SendRequest::send([a.pd.alloc_buffer(1 << 31).unwrap(), a.buffer(b"x")]));
    assert_eq!(a.next().status(), WcStatus::LocalLengthError);
    assert!(tap.kinds().is_empty());
}

#[test]
fn a_gap_earns_one_nak_and_everything_from_it_is_sent_again() {
    let (tap, sim, a, b) = tapped([lose("data", [2])], ConnectOptions::default());
    b.expect_messages(1, 1280);
    a.send(&pattern(0, 1280));
    assert_eq!(b.next().bytes(), pattern(0, 1280));
    assert_eq!(psns(&tap, "rc_send"), [0, 1, 2, 3, 4, 1, 2, 3, 4]);
    let naks = tap.of_kind("rc_nak");
    assert_eq!(
        naks.iter().map(|nak| (nak.psn(), nak.field(12, 1))).collect::<Vec<_>>(),
        [(1, 0x60)]
    );
    let fabric = sim.stats().fabric;
    assert_eq!((fabric.sequence_naks, fabric.retransmits, fabric.timeouts), (1, 4, 0));
}

#[test]
fn a_lost_nak_leaves_only_the_timer() {
    let (tap, sim, a, b) =
        tapped([lose("data", [1]), lose("rc_nak", [1])], ConnectOptions::default());
    b.expect_messages(1, 512);
    a.send(&pattern(0, 512));
    assert_eq!(a.next().status(), WcStatus::Success);
    let sends = tap.of_kind("rc_send");
    assert_eq!((sends[2].at - sends[1].at).as_nanos(), 4096 << 14);
    assert_eq!(sim.stats().fabric.timeouts, 1);
}

#[test]
fn a_duplicate_is_acknowledged_and_not_executed() {
    let (tap, _sim, a, b) = tapped([lose("ack", [1])], ConnectOptions::default());
    b.expect_messages(2, 8);
    a.send(b"once");
    assert_eq!(a.next().status(), WcStatus::Success);
    assert_eq!(tap.kinds(), ["rc_send_only", "rc_ack", "rc_send_only", "rc_ack"]);
    assert_eq!(b.drain(ms(1)).len(), 1);
}

#[test]
fn one_ack_completes_many_requests() {
    let (tap, _sim, a, b) = tapped([], ConnectOptions::default());
    b.expect_messages(32, 8);
    (0..32).for_each(|_| a.post(SendRequest::send(Payload::Inline(b"x"))));
    assert_eq!(a.drain(ms(1)).len(), 32);
    assert!(tap.of_kind("rc_ack").len() <= 16, "{:?}", tap.kinds());
}

#[test]
fn a_silent_peer_costs_retry_count_plus_one_timeouts_and_seven_is_finite() {
    for retry_count in [0, 3, 7] {
        let options = ConnectOptions::default().retry_count(retry_count).timeout(AckTimeout(10));
        let (tap, _sim, a, _b) = tapped([Fault::loss(1.0)], options);
        a.post(SendRequest::send(Payload::Inline(b"anyone?")));
        assert_eq!(a.next().status(), WcStatus::RetryExceeded);
        let (sends, tries) = (tap.of_kind("rc_send"), u32::from(retry_count) + 1);
        assert_eq!(sends.len(), tries as usize);
        let late =
            (a.ctx.now() - sends[0].at) - tries * std::time::Duration::from_nanos(4096 << 10);
        assert!(late < us(1), "{late:?}");
    }
}

#[test]
fn progress_refills_the_retries() {
    let options = ConnectOptions::default().retry_count(1);
    let (_tap, sim, a, b) = tapped([lose("data", [1, 3, 5])], options);
    b.expect_messages(3, 8);
    for _ in 0..3 {
        a.send(b"again");
        assert_eq!(a.next().status(), WcStatus::Success);
    }
    assert_eq!(sim.stats().fabric.timeouts, 3);
}

#[test]
fn a_sequence_nak_spends_a_retry() {
    let (_tap, sim, a, b) = tapped([lose("data", [1])], ConnectOptions::default().retry_count(0));
    b.expect_messages(1, 512);
    a.send(&pattern(0, 512));
    assert_eq!(a.next().status(), WcStatus::RetryExceeded);
    assert_eq!(sim.stats().fabric.timeouts, 0);
}

#[test]
fn timeout_zero_never_retries() {
    let options = ConnectOptions::default().timeout(AckTimeout(0));
    let (tap, _sim, a, _b) = tapped([lose("data", [1])], options);
    a.send(b"lost");
    let error = a.cq.wait().unwrap_err();
    assert!(error.message().contains("a timeout of 0 never retries"), "{error}");
    assert_eq!(tap.kinds(), ["rc_send_only"]);
}

#[test]
fn an_rnr_nak_carries_the_responders_timer_and_spends_only_rnr_retries() {
    let options = ConnectOptions::default().retry_count(0).rnr_retry(2);
    let (tap, _sim, a, b) = tapped([], options);
    b.qp.modify(&QpAttr::new().min_rnr_timer(RnrTimer(14))).unwrap();
    a.send(b"ready?");
    assert_eq!(a.next().status(), WcStatus::RnrRetryExceeded);
    let (sends, naks) = (tap.of_kind("rc_send"), tap.of_kind("rc_rnr_nak"));
    assert_eq!((sends.len(), naks.len(), naks[0].field(12, 1)), (3, 3, 0x20 | 14));
    let wait = sends[1].at - naks[0].at;
    assert!((us(1280)..us(1282)).contains(&wait), "{wait:?}");
}

#[test]
fn a_write_with_immediate_claims_its_receive_at_its_last_packet() {
    let (tap, _sim, a, b) = tapped([], ConnectOptions::default());
    let region = b.pd.alloc_region(600, Access::REMOTE).unwrap();
    a.post(SendRequest::write_with_imm(a.buffer(&pattern(0, 600)), region.remote(), 9));
    b.expect_messages(1, 0);
    assert_eq!(b.next().wc.imm(), Some(9));
    assert_eq!(psns(&tap, "rc_write"), [0, 1, 2, 2]);
}

#[test]
fn a_read_reserves_a_psn_for_each_response_and_asks_again_only_for_the_rest() {
    let (tap, sim, a, b) =
        tapped([lose("rc_read_response_middle", [1])], ConnectOptions::default());
    let region = b.pd.alloc_region(1000, Access::REMOTE).unwrap();
    region.write(0, &pattern(0, 1000));
    a.post(SendRequest::read(a.buffer(&[0; 1000]), region.remote()));
    assert_eq!(a.next().bytes(), pattern(0, 1000));
    a.post(SendRequest::write(Buffers::new(), RemoteAddr::default()));
    a.next();

    let reth =
        |seen: &Seen| (seen.psn(), seen.field(12, 8) - region.remote().addr, seen.field(24, 4));
    let requests: Vec<_> = tap.of_kind("rc_read_request").iter().map(reth).collect();
    assert_eq!(requests, [(0, 0, 1000), (1, 256, 744)]);
    assert_eq!(psns(&tap, "rc_read_response"), [0, 1, 2, 3, 1, 2, 3]);
    assert_eq!(psns(&tap, "rc_write"), [4]);
    assert_eq!(sim.stats().fabric.timeouts, 0);
}

#[test]
fn an_ack_beyond_an_unanswered_read_implies_a_nak_and_the_duplicate_rereads_memory() {
    let (tap, sim, a, b) = tapped([lose("rc_read_response_only", [1])], ConnectOptions::default());
    let region = b.pd.alloc_region(8, Access::REMOTE).unwrap();
    region.write(0, b"original");
    let (into, update) = (a.buffer(&[0; 8]), a.buffer(b"replaced"));
    a.post(SendRequest::read(into, region.remote()));
    a.ctx.sleep(us(5)).unwrap();
    a.post(SendRequest::write(update, region.remote()));
    assert_eq!(a.next().bytes(), b"replaced");
    assert_eq!(psns(&tap, "rc_read_request"), [0, 0]);
    assert_eq!(sim.stats().fabric.timeouts, 0);
}

#[test]
fn a_read_with_an_old_psn_that_the_responder_never_saw_gets_no_answer() {
    let (tap, _sim, a, b) = tapped([], ConnectOptions::default().sq_psn(Psn::MAX));
    let region = b.pd.alloc_region(8, Access::REMOTE).unwrap();
    a.post(SendRequest::read(a.buffer(&[0; 8]), region.remote()));
    assert_eq!(a.next().status(), WcStatus::RetryExceeded);
    assert_eq!(tap.kinds(), ["rc_read_request"; 8]);
}

#[test]
fn a_duplicate_atomic_gets_the_saved_result() {
    let (tap, _sim, a, b) = tapped([lose("rc_atomic_ack", [1])], ConnectOptions::default());
    let counter = b.pd.alloc_region(8, Access::REMOTE).unwrap();
    counter.store(0, 40);
    a.post(SendRequest::fetch_add(a.buffer(&[0; 8]), counter.remote(), 2));
    assert_eq!(a.next().bytes(), 40_u64.to_ne_bytes());
    assert_eq!(counter.load(0), 42);
    let answers: Vec<_> = tap.of_kind("rc_atomic_ack").iter().map(|ack| ack.field(16, 8)).collect();
    assert_eq!(answers, [40, 40]);
}

#[test]
fn a_stray_duplicate_of_a_finished_read_does_not_fail_the_connection() {
    // The first request is held up until after its retransmission has been answered.
    let late = Fault::reorder(1.0, ms(500)).packets("rc_read_request".parse().unwrap()).nth([1]);
    let (tap, _sim, a, b) = tapped([late], ConnectOptions::default().timeout(AckTimeout(4)));
    let region = b.pd.alloc_region(8, Access::REMOTE).unwrap();
    a.post(SendRequest::read(a.buffer(&[0; 8]), region.remote()));
    assert_eq!(a.next().status(), WcStatus::Success);
    drop(region);
    a.ctx.sleep(ms(500)).unwrap();
    assert_eq!(tap.of_kind("rc_nak").len(), 1);
    assert_eq!([a.qp.state().unwrap(), b.qp.state().unwrap()], [QpState::Rts; 2]);
}

#[test]
fn an_owed_ack_leaves_before_its_queue_pair_does() {
    // Whenever in its 20 µs the destruction meets the message, sender and receiver agree.
    let mut outcomes = Vec::new();
    for latency in (19_000..21_000).step_by(50).map(std::time::Duration::from_nanos) {
        let tap = Tap::default();
        let (_sim, a, b) = rc_pair(tap.on(Sim::builder().latency(latency)));
        b.expect_messages(1, 8);
        a.send(b"bye");
        drop(b.qp);
        let delivered = tap.discards.borrow().is_empty() && a.drain(us(50)).len() == 1;
        let refused = !tap.discards.borrow().is_empty();
        assert_ne!(delivered, refused, "at a latency of {latency:?}");
        outcomes.push(delivered);
    }
    assert!(outcomes.contains(&true) && outcomes.contains(&false));
}

#[test]
fn packets_under_way_keep_their_bytes_when_the_sender_has_its_buffer_back() {
    for is_destroyed in [false, true] {
        let (_sim, a, b) = rc_pair(Sim::builder().fault(Fault::delay(1.0, ms(1), ms(0))));
        b.expect_messages(1, 10_000);
        a.send(&pattern(1, 10_000));
        a.ctx.sleep(us(10)).unwrap();
        let mut reused = if is_destroyed {
            drop((a.qp, a.cq));
            a.pd.buffer_from(&[0; 10_000]).unwrap()
        } else {
            a.qp.modify(&QpAttr::new().state(QpState::Error)).unwrap();
            a.next().buffers.pop().unwrap()
        };
        reused.fill(0xEE);
        assert!(b.next().bytes() == pattern(1, 10_000));
    }
}
