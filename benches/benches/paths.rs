//! Single paths through the simulator, each timed by itself.

use std::cell::RefCell;
use std::hint::black_box;
use std::rc::Rc;
use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use verbsim_sim::{Event, Sim, SimBuilder};
use verbsim_verbs::{
    Access, Buffer, CompletionQueue, ProtectionDomain, QpInit, QpType, QueuePair, Result,
    SendRequest,
};

const MIB: usize = 1 << 20;

struct End {
    qp: QueuePair,
    cq: CompletionQueue,
    pd: ProtectionDomain,
}

/// Hosts `a` and `b` on one RC connection, which the calling thread drives.
struct Pair {
    a: End,
    b: End,
    sim: Sim,
}

impl End {
    fn new(sim: &Sim, host: &str) -> Result<Self> {
        let ctx = sim.context(host).unwrap();
        let (pd, cq) = (ctx.alloc_pd()?, ctx.create_cq(128)?);
        Ok(Self { qp: pd.create_qp(QpInit::new(QpType::Rc, &cq))?, cq, pd })
    }

    /// Waits for a request to succeed, and gives its buffer back.
    fn complete(&self) -> Result<Buffer> {
        Ok(self.cq.wait()?.ok()?.buffers.pop().unwrap())
    }
}

impl Pair {
    fn new(fabric: SimBuilder) -> Result<Self> {
        let sim = fabric.timeout(Duration::MAX).build().unwrap();
        let (a, b) = (End::new(&sim, "a")?, End::new(&sim, "b")?);
        a.qp.connect(&b.qp.address()?)?;
        b.qp.connect(&a.qp.address()?)?;
        Ok(Self { a, b, sim })
    }

    fn buffers(&self, len: usize) -> Result<[Buffer; 2]> {
        Ok([self.a.pd.alloc_buffer(len)?, self.b.pd.alloc_buffer(len)?])
    }

    fn send(&self, [message, room]: [Buffer; 2]) -> Result<[Buffer; 2]> {
        self.b.qp.post_recv(room, 0)?;
        self.a.qp.post_send(SendRequest::send(message))?;
        Ok([self.a.complete()?, self.b.complete()?])
    }
}

/// Times `step`, which gives back what it needs for its next turn.
fn repeat<T>(bencher: &mut criterion::Bencher<'_>, first: T, step: impl Fn(T) -> Result<T>) {
    let mut held = Some(first);
    bencher.iter(|| held = held.take().map(|it| step(it).unwrap()));
}

/// A SEND of 64 bytes: posted, delivered, acknowledged, and polled at both ends.
fn send(criterion: &mut Criterion) {
    let pair = Pair::new(Sim::builder()).unwrap();
    criterion.bench_function("send", |bencher| {
        repeat(bencher, pair.buffers(64).unwrap(), |buffers| pair.send(buffers));
    });
}

fn write(criterion: &mut Criterion) {
    let pair = Pair::new(Sim::builder()).unwrap();
    let region = pair.b.pd.alloc_region(MIB, Access::LOCAL_WRITE | Access::REMOTE_WRITE).unwrap();
    let mut group = criterion.benchmark_group("write");
    group.throughput(Throughput::Bytes(MIB as u64)).bench_function("1 MiB", |bencher| {
        repeat(bencher, pair.a.pd.buffer_from(&vec![7; MIB]).unwrap(), |buffer| {
            pair.a.qp.post_send(SendRequest::write(buffer, region.remote()))?;
            pair.a.complete()
        });
    });
}

/// A simulation of two connected hosts, made and dropped.
fn setup(criterion: &mut Criterion) {
    criterion.bench_function("setup", |it| it.iter(|| Pair::new(Sim::builder()).unwrap()));
}

/// A SEND of 1 KiB as bytes on the wire. Only an observer can encode a packet, and only injection
/// decodes one, so `inject` includes the receiver's handling of a duplicate.
fn packet(criterion: &mut Criterion) {
    let shared = Rc::new(RefCell::new((std::mem::take(criterion), Vec::new())));
    let own = Rc::clone(&shared);
    let pair = Pair::new(Sim::builder().observer(move |_, event: &Event<'_>| {
        let (criterion, bytes) = &mut *own.borrow_mut();
        if let (Event::Transmitted(packet), true) = (event, bytes.is_empty()) {
            packet.encode(bytes);
            let mut out = Vec::new();
            criterion.bench_function("packet/encode", |bencher| {
                bencher.iter(|| {
                    out.clear();
                    packet.encode(black_box(&mut out));
                });
            });
        }
    }));
    let pair = pair.unwrap();
    pair.send(pair.buffers(1024).unwrap()).unwrap();
    let bytes = shared.borrow().1.clone();
    *criterion = std::mem::take(&mut shared.borrow_mut().0);

    let (injector, ctx) = (pair.sim.injector(), pair.b.pd.context());
    criterion.bench_function("packet/inject", |bencher| {
        bencher.iter(|| {
            injector.packet("b", &bytes).unwrap();
            ctx.sleep(Duration::from_micros(5)).unwrap();
        });
    });
}

criterion_group!(paths, send, write, setup, packet);
criterion_main!(paths);
