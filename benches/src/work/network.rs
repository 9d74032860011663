//! Many switches.

use std::cell::Cell;
use std::rc::Rc;

use anyhow::{Context as _, Result, ensure};
use verbsim_sim::{Sim, SimBuilder, Switches, Wiring};
use verbsim_verbs::{
    Access, Context, LinkLayer, QpAddress, QpInit, QpType, RemoteAddr, SendRequest,
};

use super::scale::{Barrier, STEP};
use super::{await_some, run_cleanly};
use crate::sample::Timed;

const MESSAGE_LEN: usize = 32 << 10;
const WINDOW: usize = 4;
const MESSAGES: usize = 128;
/// A full packet of RoCE v2, with its framing.
const PACKET_LEN: u64 = 4096 + 82;

#[derive(Default)]
struct Cluster {
    targets: Vec<Cell<Option<(QpAddress, RemoteAddr)>>>,
    ready: Barrier,
    finished: Barrier,
}

/// Each host of the smallest fat tree that holds them writes to the one half-way round. It counts
/// the full packets that switches have passed on.
pub fn permutation(hosts: u64) -> Result<Timed> {
    ensure!(hosts.is_multiple_of(2), "a permutation here is of pairs");
    let hosts = hosts as usize;
    let k = (2..).step_by(2).find(|k| k * k * k / 4 >= hosts).context("no such tree")?;
    let switches =
        Switches { wiring: Wiring::FatTree { k }, buffer: Some(4 << 20), ..Switches::default() };
    let names = Vec::from_iter((0..hosts).map(|host| format!("host{host}")));
    let builder = Sim::builder().link_layer(LinkLayer::Roce).switches(switches);
    let mut sim = names.iter().map(String::as_str).fold(builder, SimBuilder::host).build()?;
    let cluster = Rc::new(Cluster { targets: vec![Cell::new(None); hosts], ..Cluster::default() });
    for (host, name) in names.iter().enumerate() {
        let cluster = cluster.clone();
        sim.host(name, move |ctx| write_across(&ctx, &cluster, host));
    }
    run_cleanly(&mut sim)?;
    let from_switches = sim
        .stats()
        .links
        .into_iter()
        .map(|link| link.bytes[1] + if link.is_between_switches { link.bytes[0] } else { 0 });
    let time = cluster.finished.since(&cluster.ready)?;
    Ok(Timed { done: from_switches.sum::<u64>() / PACKET_LEN, time })
}

fn write_across(ctx: &Context, cluster: &Cluster, host: usize) -> Result<()> {
    let (hosts, pd, cq) =
        (cluster.targets.len(), ctx.alloc_pd()?, ctx.create_cq(WINDOW as u32 + 1)?);
    let qp = pd.create_qp(QpInit::new(QpType::Rc, &cq).depth(WINDOW as u32, 1))?;
    let region = pd.alloc_region(MESSAGE_LEN, Access::REMOTE)?;
    cluster.targets[host].set(Some((qp.address()?, region.remote())));
    let peer = (host + hosts / 2) % hosts;
    let (address, target) = await_some(ctx, STEP, || cluster.targets[peer].get())?;
    qp.connect(&address)?;
    let mut buffers = pd.alloc_buffers(WINDOW, MESSAGE_LEN)?;
    buffers.iter_mut().for_each(|buffer| buffer.fill(host as u8 | 1));
    cluster.ready.pass_together(ctx, hosts)?;

    buffers.into_iter().try_for_each(|buffer| qp.post_send(SendRequest::write(buffer, target)))?;
    let mut idle = Vec::new();
    for posted in WINDOW..WINDOW + MESSAGES {
        let buffer = cq.wait()?.ok()?.buffers.pop().context("the buffer comes back")?;
        match posted < MESSAGES {
            true => qp.post_send(SendRequest::write(buffer, target))?,
            false => idle.push(buffer),
        }
    }
    cluster.finished.pass(ctx, hosts)?;
    ensure!(region.to_vec() == [peer as u8 | 1; MESSAGE_LEN], "a WRITE has the wrong bytes");
    Ok(())
}
