//! Many hosts, and many queue pairs.

use std::cell::{Cell, OnceCell};
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use cpu_time::ProcessTime;
use verbsim_sim::Sim;
use verbsim_verbs::{
    Buffer, CmEventKind, Context, GRH_LEN, Instant, JoinMode, PortSpace, QpAddress, QpInit, QpType,
    SendRequest,
};

use super::{Tally, await_some, run_cleanly};
use crate::sample::{SIZE, Timed, check, cpu_time, message};

const PEERS: usize = 64;
const RECEIVES: usize = 16;
const RECEIVE_LEN: usize = 256;
pub const MESH_MESSAGES_PER_HOST: u64 = (PEERS * RECEIVES) as u64;
pub(super) const STEP: Duration = Duration::from_millis(1);

/// Holds each program until all have come, and notes when that was.
#[derive(Debug, Default)]
pub(super) struct Barrier {
    arrived: Tally,
    opened: Cell<Option<ProcessTime>>,
    start: OnceCell<Instant>,
}

impl Barrier {
    pub fn pass(&self, ctx: &Context, hosts: usize) -> Result<()> {
        self.arrived.add(1);
        if self.arrived.get() == hosts as u64 {
            self.opened.set(Some(ProcessTime::now()));
        }
        await_some(ctx, STEP, || self.opened.get()).map(drop)
    }

    /// As `pass`, and all go on at one instant.
    pub fn pass_together(&self, ctx: &Context, hosts: usize) -> Result<()> {
        self.pass(ctx, hosts)?;
        let last = *self.start.get_or_init(|| ctx.now() + 2 * STEP);
        Ok(ctx.sleep(last - ctx.now())?)
    }

    /// The processor time since another opened.
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        let (start, end) = earlier.opened.get().zip(self.opened.get()).context("no hosts")?;
        Ok(end.duration_since(start))
    }
}

#[derive(Debug, Default)]
struct Cluster {
    hosts: usize,
    /// Of each host's queue pairs, in turn.
    addresses: Vec<Cell<Option<QpAddress>>>,
    ready: Barrier,
    finished: Barrier,
    served: Tally,
}

/// Runs `program` on every host, and times it between the barriers. It counts the hosts that got
/// all their messages.
fn on_each(hosts: u64, program: fn(&Context, &Cluster, usize) -> Result<()>) -> Result<Timed> {
    let hosts = hosts as usize;
    let addresses = vec![Cell::new(None); hosts * PEERS];
    let cluster = Rc::new(Cluster { hosts, addresses, ..Cluster::default() });
    let mut sim = Sim::builder().build()?;
    for host in 0..hosts {
        let cluster = cluster.clone();
        sim.host(&format!("host{host}"), move |ctx| program(&ctx, &cluster, host));
    }
    run_cleanly(&mut sim)?;
    Ok(Timed { done: cluster.served.get(), time: cluster.finished.since(&cluster.ready)? })
}

/// Repeats the message of this number through the buffer.
fn fill(buffer: &mut Buffer, number: u64) {
    buffer.chunks_mut(SIZE).for_each(|chunk| chunk.copy_from_slice(&message(number)));
}

/// Hosts in a circle, each connected to the 32 on either side, and sending to them all.
pub fn mesh(hosts: u64) -> Result<Timed> {
    ensure!(hosts > PEERS as u64, "a mesh needs more than {PEERS} hosts");
    on_each(hosts, mesh_host::<RECEIVES>)
}

/// The same, with one receive and one message each way for each queue pair.
pub fn cluster(hosts: u64) -> Result<Timed> {
    ensure!(hosts > PEERS as u64, "a mesh needs more than {PEERS} hosts");
    on_each(hosts, mesh_host::<1>)
}

/// The messages fill every receive, so that all their memory is resident.
fn mesh_host<const DEPTH: usize>(ctx: &Context, cluster: &Cluster, host: usize) -> Result<()> {
    let (pd, cq) = (ctx.alloc_pd()?, ctx.create_cq((PEERS * (DEPTH + 1)) as u32)?);
    let init = QpInit::new(QpType::Rc, &cq).depth(DEPTH as u32, DEPTH as u32);
    let qps = (0..PEERS).map(|_| pd.create_qp(init)).collect::<Result<Vec<_>, _>>()?;
    for (index, qp) in qps.iter().enumerate() {
        cluster.addresses[host * PEERS + index].set(Some(qp.address()?));
    }
    let mut buffers = pd.alloc_buffers(PEERS * (DEPTH + 1), RECEIVE_LEN)?.into_iter();
    for (index, qp) in qps.iter().enumerate() {
        // An even queue pair leads ahead, to an odd one that leads as far back.
        let distance = index / 2 + 1;
        let peer = host + if index % 2 == 0 { distance } else { cluster.hosts - distance };
        let address = &cluster.addresses[peer % cluster.hosts * PEERS + (index ^ 1)];
        qp.connect(&await_some(ctx, STEP, || address.get())?)?;
        buffers.by_ref().take(DEPTH).try_for_each(|buffer| qp.post_recv(buffer, index as u64))?;
    }
    cluster.ready.pass(ctx, cluster.hosts)?;

    let send = |index: usize, mut buffer, number| {
        fill(&mut buffer, number);
        qps[index].post_send(SendRequest::send(buffer).tag(index as u64))
    };
    buffers.enumerate().try_for_each(|(index, buffer)| send(index, buffer, 0))?;
    let (mut sent, mut received) = ([0; PEERS], [0; PEERS]);
    for _ in 0..2 * PEERS * DEPTH {
        let mut done = cq.wait()?.ok()?;
        let index = done.tag as usize;
        if done.is_recv() {
            ensure!(done.bytes().len() == RECEIVE_LEN, "a message has the wrong length");
            done.bytes().chunks(SIZE).for_each(|chunk| check(received[index], chunk));
            received[index] += 1;
            qps[index].post_recv(done.buffers, done.tag)?;
        } else {
            sent[index] += 1;
            if sent[index] < DEPTH as u64 {
                send(index, done.buffers.pop().expect("the buffer comes back"), sent[index])?;
            }
        }
    }
    cluster.served.add(u64::from(received == [DEPTH as u64; PEERS]));
    cluster.finished.pass(ctx, cluster.hosts)
}

/// One multicast group, whose first member sends.
pub fn group(members: u64) -> Result<Timed> {
    on_each(members, member)
}

fn member(ctx: &Context, cluster: &Cluster, host: usize) -> Result<()> {
    const DATAGRAMS: u64 = 1000;
    /// Datagrams have no flow control, so the sender leaves time to repost.
    const GAP: Duration = Duration::from_micros(5);

    let (channel, pd) = (ctx.create_cm_channel()?, ctx.alloc_pd()?);
    let (id, cq) = (channel.create_id(PortSpace::Udp)?, ctx.create_cq(RECEIVES as u32 + 1)?);
    id.bind((ctx.ip()?, 0))?;
    let qp = id.create_qp(&pd, QpInit::new(QpType::Ud, &cq).depth(1, RECEIVES as u32))?;
    for buffer in pd.alloc_buffers(RECEIVES, RECEIVE_LEN)? {
        qp.post_recv(buffer, 0)?;
    }
    id.join_multicast(Ipv4Addr::new(239, 0, 0, 1).into(), JoinMode::Full)?;
    let to = channel.expect(CmEventKind::MulticastJoin)?.ud.context("a join has an address")?;
    let path = pd.create_ah(&to.ah_attr)?;
    let mut to_send = if host == 0 { Some(pd.alloc_buffer(SIZE)?) } else { None };
    cluster.ready.pass(ctx, cluster.hosts)?;

    let (mut sent, mut received) = (0, 0);
    while received < DATAGRAMS {
        if let Some(mut buffer) = to_send.take_if(|_| sent < DATAGRAMS) {
            // The first also waits for the others to wake from the barrier.
            ctx.sleep(if sent == 0 { STEP } else { GAP })?;
            fill(&mut buffer, sent);
            qp.post_send(SendRequest::send(buffer).to(&path, to.qpn, to.qkey))?;
            sent += 1;
        }
        let mut done = cq.wait()?.ok()?;
        if done.is_recv() {
            check(received, &done.bytes()[GRH_LEN..]);
            received += 1;
            qp.post_recv(done.buffers, 0)?;
        } else {
            to_send = done.buffers.pop();
        }
    }
    cluster.served.add(1);
    cluster.finished.pass(ctx, cluster.hosts)
}

/// RC queue pairs in RTS with nothing posted, on one host, each connected to itself.
pub fn idle_qps(count: u64) -> Result<Timed> {
    cpu_time(|| {
        let sim = Sim::builder().build()?;
        let ctx = sim.context("a")?;
        let (pd, cq) = (ctx.alloc_pd()?, ctx.create_cq(1)?);
        let connected = |_| {
            let qp = pd.create_qp(QpInit::new(QpType::Rc, &cq))?;
            qp.connect(&qp.address()?).map(|()| qp)
        };
        Ok((0..count).map(connected).collect::<Result<Vec<_>, _>>()?.len() as u64)
    })
}
