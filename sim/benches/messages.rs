//! How many messages the simulator carries in a second of CPU time, through the safe API.
#![expect(missing_docs, reason = "criterion's macros declare a public function")]

use std::time::Duration;

use cpu_time::ThreadTime;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use verbsim_sim::Sim;
use verbsim_verbs::*;

const SIZE: usize = 64;
const WINDOW: usize = 64;

struct End {
    cq: CompletionQueue,
    qp: QueuePair,
    buffers: Vec<Buffer>,
}

/// Two hosts, connected, each with twice the window of receives posted.
fn connected(sim: &Sim) -> Result<[End; 2]> {
    let end = |host| -> Result<End> {
        let ctx = sim.context(host).expect("the name is valid");
        let (pd, cq) = (ctx.alloc_pd()?, ctx.create_cq(4 * WINDOW as u32)?);
        let qp =
            pd.create_qp(QpInit::new(QpType::Rc, &cq).depth(WINDOW as u32, 2 * WINDOW as u32))?;
        Ok(End { cq, qp, buffers: pd.alloc_buffers(3 * WINDOW, SIZE)? })
    };
    let mut ends = [end("a")?, end("b")?];
    let addresses = [ends[1].qp.address()?, ends[0].qp.address()?];
    for (end, peer) in ends.iter_mut().zip(addresses) {
        end.qp.connect(&peer)?;
        for buffer in end.buffers.split_off(WINDOW) {
            end.qp.post_recv(buffer, 0)?;
        }
    }
    Ok(ends)
}

/// Sends and receives so many messages, keeping sends within `lead` of the receives.
fn exchange(mut end: End, to_send: u64, to_receive: u64, lead: u64) -> Result<()> {
    let (mut posted, mut sent, mut received, mut batch) = (0, 0, 0, Vec::new());
    while sent < to_send || received < to_receive {
        while posted < to_send.min(received + lead)
            && let Some(buffer) = end.buffers.pop()
        {
            end.qp.post_send(SendRequest::send(buffer))?;
            posted += 1;
        }
        end.cq.poll(&mut batch)?;
        for done in batch.drain(..) {
            let mut done = done.ok()?;
            if done.is_recv() {
                assert_eq!(done.bytes().len(), SIZE);
                end.qp.post_recv(done.buffers, 0)?;
                received += 1;
            } else {
                end.buffers.extend(done.buffers.pop());
                sent += 1;
            }
        }
    }
    Ok(())
}

fn cpu_time(a: [u64; 3], b: [u64; 3]) -> Duration {
    let mut sim = Sim::builder().build().expect("the defaults are valid");
    let [first, second] = connected(&sim).expect("the hosts connect");
    sim.host("a", move |_| exchange(first, a[0], a[1], a[2]));
    sim.host("b", move |_| exchange(second, b[0], b[1], b[2]));
    let start = ThreadTime::now();
    sim.run().expect("every message arrives");
    start.elapsed()
}

fn messages(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("rc_64_bytes");
    group.throughput(Throughput::Elements(1));
    group.bench_function("stream", |b| b.iter_custom(|n| cpu_time([n, 0, n], [0, n, 0])));
    group.bench_function("round_trip", |b| b.iter_custom(|n| cpu_time([n, n, 1], [n, n, 0])));
    group.finish();
}

criterion_group!(benches, messages);
criterion_main!(benches);
