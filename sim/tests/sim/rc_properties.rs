//! What RC promises, whatever the fabric does.

use proptest::prelude::*;
use verbsim_sim::{Fault, Sim, SimBuilder};
use verbsim_verbs::*;

use crate::fixture::*;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Op {
    Send,
    SendWithImm,
    Write,
    WriteWithImm,
    Read,
}

#[derive(Debug, Clone, Copy)]
struct Work {
    op: Op,
    len: usize,
    pieces: usize,
    signaled: bool,
}

impl Work {
    fn takes_receive(&self) -> bool {
        matches!(self.op, Op::Send | Op::SendWithImm | Op::WriteWithImm)
    }
}

/// Each request has this much of the responder's region to itself.
const STRIDE: usize = 16_384;

fn workload() -> impl Strategy<Value = Vec<Work>> {
    let op =
        prop::sample::select(&[Op::Send, Op::SendWithImm, Op::Write, Op::WriteWithImm, Op::Read]);
    let work = (op, size(), 1..=3_usize, any::<bool>());
    let work = work.prop_map(|(op, len, pieces, signaled)| Work { op, len, pieces, signaled });
    prop::collection::vec(work, 1..16).prop_map(|mut all| {
        all.last_mut().unwrap().signaled = true;
        all
    })
}

fn split(end: &End, bytes: &[u8], pieces: usize) -> Vec<Buffer> {
    let cut = |piece| bytes.len() * piece / pieces;
    (0..pieces).map(|piece| end.buffer(&bytes[cut(piece)..cut(piece + 1)])).collect()
}

fn joined(completion: &Completion) -> Vec<u8> {
    completion.buffers.iter().flat_map(|buffer| buffer.to_vec()).collect()
}

fn request(a: &End, index: usize, work: &Work, remote: RemoteAddr) -> SendRequest<'static> {
    let bytes = if work.op == Op::Read { vec![0; work.len] } else { pattern(index, work.len) };
    let (buffers, imm) = (split(a, &bytes, work.pieces), index as u32);
    let request = match work.op {
        Op::Send => SendRequest::send(buffers),
        Op::SendWithImm => SendRequest::send_with_imm(buffers, imm),
        Op::Write => SendRequest::write(buffers, remote),
        Op::WriteWithImm => SendRequest::write_with_imm(buffers, remote, imm),
        Op::Read => SendRequest::read(buffers, remote),
    };
    request.tag(index as u64).signaled(work.signaled)
}

/// Runs the work, checks every promise that holds for success and failure alike, and gives the
/// number of requests that succeeded.
fn run(weather: &Weather, all: &[Work], retry_count: u8, receives_first: bool) -> usize {
    run_on(weather.builder(), weather.options().retry_count(retry_count), all, receives_first).0
}

/// It also says whether a fault gave an excuse for failing.
fn run_on(
    fabric: SimBuilder,
    options: ConnectOptions,
    all: &[Work],
    receives_first: bool,
) -> (usize, bool) {
    let tap = Tap::default();
    let (sim, a, b) = pair(tap.on(fabric), QpType::Rc, options);
    let region = b.pd.alloc_region(all.len() * STRIDE, Access::REMOTE).unwrap();
    for (index, work) in all.iter().enumerate().filter(|(_, work)| work.op == Op::Read) {
        region.write(index * STRIDE, &pattern(index, work.len));
    }
    let messages: Vec<_> =
        all.iter().enumerate().filter(|(_, work)| work.takes_receive()).collect();
    // One to spare, which only a message delivered twice could fill.
    let post_receives = || {
        for len in messages.iter().map(|(_, work)| work.len).chain([STRIDE]) {
            b.qp.post_recv(split(&b, &vec![0; len + 2], 2), 0).unwrap();
        }
    };
    let requests = all.iter().enumerate();
    let requests: Vec<_> = requests
        .map(|(i, work)| request(&a, i, work, region.remote().offset((i * STRIDE) as u64)))
        .collect();
    receives_first.then(post_receives);
    requests.into_iter().for_each(|request| a.post(request));
    (!receives_first).then(post_receives);

    // Every request completes once, in order, with its buffers: successes, a culprit, flushes.
    let sent = a.drain(std::time::Duration::from_secs(20));
    assert_eq!(sent.len(), all.len());
    let succeeded = sent.iter().take_while(|done| done.status() == WcStatus::Success).count();
    for (index, (done, work)) in sent.iter().zip(all).enumerate() {
        assert_eq!((done.tag, done.buffers.len()), (index as u64, work.pieces));
        if index >= succeeded {
            let expected =
                if index == succeeded { WcStatus::RetryExceeded } else { WcStatus::Flushed };
            assert_eq!(done.status(), expected);
        } else if work.op == Op::Read {
            assert_eq!(joined(done), pattern(index, work.len));
        } else if matches!(work.op, Op::Write | Op::WriteWithImm) {
            let mut landed = vec![0; work.len + 1];
            region.read(index * STRIDE, &mut landed);
            assert_eq!(landed, [pattern(index, work.len), vec![0]].concat());
        }
    }
    let state = if succeeded == all.len() { QpState::Rts } else { QpState::Error };
    assert_eq!((a.qp.state().unwrap(), b.qp.state().unwrap()), (state, QpState::Rts));

    // The peer has a prefix of the messages, which covers all that succeeded.
    let received = b.drain(ms(1));
    let owed = messages.iter().filter(|(index, _)| *index < succeeded).count();
    assert!((owed..=messages.len()).contains(&received.len()));
    for (done, (index, work)) in received.iter().zip(&messages) {
        assert_eq!((done.status(), done.wc.byte_len as usize), (WcStatus::Success, work.len));
        assert_eq!(done.wc.imm(), (work.op != Op::Send).then_some(*index as u32));
        let expected =
            if work.op == Op::WriteWithImm { Vec::new() } else { pattern(*index, work.len) };
        assert_eq!(joined(done), expected);
    }
    let unused = messages.len() + 1 - received.len();
    assert_eq!(b.qp.reset().unwrap().len(), unused * 2);
    drop((sent, received, region, a, b));
    assert_eq!(sim.stats().live_objects, 0);
    tap.assert_keys_distinct();
    (succeeded, sim.stats().first_mishap.is_some())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_mild_fabric_delivers_everything(
        weather in weather(0.03), all in workload(), receives_first: bool,
    ) {
        // An RNR NAK is no progress, so losses around a long wait could use up the retries.
        let receives_first = receives_first || weather.rates[0] + weather.rates[4] > 0.0;
        prop_assert_eq!(run(&weather, &all, 7, receives_first), all.len());
    }

    #[test]
    fn a_wild_fabric_delivers_a_prefix_or_fails_with_retry_exceeded(
        weather in weather(0.4), all in workload(), retry_count in 0..=7_u8, receives_first: bool,
    ) {
        run(&weather, &all, retry_count, receives_first);
    }

    #[test]
    fn chaos_delivers_everything_with_any_retries_and_excuses_nothing(
        seed: u64, all in workload(), retry_count in 0..=7_u8, receives_first: bool,
        timeout in prop::sample::select(&[0, 5, 8, 14, 20, 31]),
    ) {
        let fabric = Sim::builder().seed(seed).mtu(Mtu::ALL[1]).fault(Fault::chaos());
        let options = ConnectOptions::default().retry_count(retry_count).timeout(AckTimeout(timeout));
        prop_assert_eq!(run_on(fabric, options, &all, receives_first), (all.len(), false));
    }

    #[test]
    fn a_counter_raised_n_times_reads_n(
        weather in weather(0.05), n in 1..60_u64, max_rd_atomic in 1..=16_u8,
    ) {
        let options = weather.options().max_rd_atomic(max_rd_atomic);
        let (_sim, a, b) = pair(weather.builder(), QpType::Rc, options);
        let counter = b.pd.alloc_region(8, Access::REMOTE).unwrap();
        let mut buffers = a.pd.alloc_buffers(n as usize + 1, 8).unwrap();
        for step in 0..n {
            let (old, at) = (buffers.pop().unwrap(), counter.remote());
            let by_swap = step % 3 == 2;
            a.post(if by_swap {
                SendRequest::compare_swap(old, at, step, step + 1)
            } else {
                SendRequest::fetch_add(old, at, 1)
            });
        }
        a.post(SendRequest::read(buffers.pop().unwrap(), counter.remote()));
        for step in 0..=n {
            let done = a.next().ok().unwrap();
            prop_assert_eq!(done.bytes(), step.to_ne_bytes());
        }
        a.ctx.sleep(ms(1)).unwrap();
        prop_assert_eq!(counter.load(0), n);
    }

    #[test]
    fn a_shared_queue_keeps_each_connections_messages_whole_and_in_order(
        weather in weather(0.03), sizes in prop::collection::vec(size(), 1..8),
    ) {
        let sim = weather.builder().build().unwrap();
        let hub = End::new(sim.context("hub").unwrap(), QpType::Rc);
        let srq = hub.pd.create_srq(32, 1).unwrap();
        let total = 3 * sizes.len();
        for buffer in hub.pd.alloc_buffers(total + 1, STRIDE).unwrap() {
            srq.post_recv(buffer, 0).unwrap();
        }
        let spokes = ["a", "b", "c"].map(|host| {
            let spoke = End::new(sim.context(host).unwrap(), QpType::Rc);
            let qp = hub.pd.create_qp(QpInit::new(QpType::Rc, &hub.cq).srq(&srq)).unwrap();
            qp.connect_with(&spoke.qp.address().unwrap(), &weather.options()).unwrap();
            spoke.qp.connect_with(&qp.address().unwrap(), &weather.options()).unwrap();
            (spoke, qp)
        });
        let message = |spoke: usize, index: usize| pattern(spoke * 100 + index, sizes[index]);
        // Registering takes long, so do it first, and the three streams interleave.
        let buffers: Vec<_> = (0..total).map(|n| spokes[n % 3].0.buffer(&message(n % 3, n / 3))).collect();
        for (n, buffer) in buffers.into_iter().enumerate() {
            spokes[n % 3].0.post(SendRequest::send(buffer));
        }

        let received = hub.drain(ms(500));
        for (number, (_, qp)) in spokes.iter().enumerate() {
            let own = received.iter().filter(|done| done.wc.qpn == qp.qpn());
            let expected: Vec<_> = (0..sizes.len()).map(|index| message(number, index)).collect();
            prop_assert_eq!(own.map(joined).collect::<Vec<_>>(), expected);
        }
        drop(spokes);
        prop_assert_eq!(srq.close().unwrap().map(|left| left.len()), Some(1));
    }
}
