//! Many switches.

use std::cell::Cell;
use std::rc::Rc;

use anyhow::{Context as _, Result, ensure};
use verbsim_sim::{Sim, SimBuilder, Switches, Wiring};
use verbsim_verbs::{
    Access, Context, LinkLayer, Mtu, Notify, QpAddress, QpInit, QpType, RemoteAddr, SendRequest,
};

use super::scale::{Barrier, STEP};
use super::{await_some, run_cleanly};
use crate::sample::Timed;

#[derive(Default)]
struct Cluster {
    targets: Vec<Cell<Option<(QpAddress, RemoteAddr)>>>,
    ready: Barrier,
    finished: Barrier,
}

const WINDOW: usize = 4;

/// Each host of the smallest fat tree that holds them writes `MESSAGES` of `LEN` bytes to the one
/// half-way round. It counts each time that a switch passes a packet on.
pub fn permutation<const LEN: usize, const MESSAGES: usize>(hosts: u64, mtu: Mtu) -> Result<Timed> {
    ensure!(hosts.is_multiple_of(2), "a permutation here is of pairs");
    let hosts = hosts as usize;
    let k = (2..).step_by(2).find(|k| k * k * k / 4 >= hosts).context("no such tree")?;
    let switches =
        Switches { wiring: Wiring::FatTree { k }, buffer: Some(4 << 20), ..Switches::default() };
    let names = Vec::from_iter((0..hosts).map(|host| format!("host{host}")));
    let builder = Sim::builder().link_layer(LinkLayer::Roce).mtu(mtu).switches(switches);
    let mut sim = names.iter().map(String::as_str).fold(builder, SimBuilder::host).build()?;
    let cluster = Rc::new(Cluster { targets: vec![Cell::new(None); hosts], ..Cluster::default() });
    for (host, name) in names.iter().enumerate() {
        let cluster = cluster.clone();
        sim.host(name, move |ctx| write_across::<LEN, MESSAGES>(&ctx, &cluster, host));
    }
    run_cleanly(&mut sim)?;
    let from_switches =
        sim.stats().links.into_iter().map(|link| {
            link.packets[1] + if link.is_between_switches { link.packets[0] } else { 0 }
        });
    let time = cluster.finished.since(&cluster.ready)?;
    Ok(Timed { done: from_switches.sum::<u64>(), time })
}

fn write_across<const LEN: usize, const MESSAGES: usize>(
    ctx: &Context,
    cluster: &Cluster,
    host: usize,
) -> Result<()> {
    let (hosts, pd, channel) =
        (cluster.targets.len(), ctx.alloc_pd()?, ctx.create_completion_channel()?);
    let cq = channel.create_cq(WINDOW as u32 + 1)?;
    let qp = pd.create_qp(QpInit::new(QpType::Rc, &cq).depth(WINDOW as u32, 1))?;
    let region = pd.alloc_region(LEN, Access::REMOTE)?;
    cluster.targets[host].set(Some((qp.address()?, region.remote())));
    let peer = (host + hosts / 2) % hosts;
    let (address, target) = await_some(ctx, STEP, || cluster.targets[peer].get())?;
    qp.connect(&address)?;
    let mut buffers = pd.alloc_buffers(WINDOW, LEN)?;
    buffers.iter_mut().for_each(|buffer| buffer.fill(host as u8 | 1));
    cluster.ready.pass_together(ctx, hosts)?;

    buffers.into_iter().try_for_each(|buffer| qp.post_send(SendRequest::write(buffer, target)))?;
    let (mut done, mut idle) = (Vec::new(), Vec::new());
    let mut posted = WINDOW;
    while idle.len() < WINDOW {
        cq.arm(Notify::Any)?;
        if cq.poll(&mut done)? == 0 {
            channel.wait_event()?;
        }
        for completion in done.drain(..) {
            let buffer = completion.ok()?.buffers.pop().context("the buffer comes back")?;
            posted += 1;
            match posted <= MESSAGES {
                true => qp.post_send(SendRequest::write(buffer, target))?,
                false => idle.push(buffer),
            }
        }
    }
    cluster.finished.pass(ctx, hosts)?;
    ensure!(region.to_vec() == [peer as u8 | 1; LEN], "a WRITE has the wrong bytes");
    Ok(())
}
