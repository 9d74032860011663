//! The work that this binary does itself, each run in a process of its own.

mod guest;
mod machine;
mod network;
mod pair;
mod scale;
mod tiny;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};
use verbsim_sim::Sim;
use verbsim_verbs::{Context, Mtu};

pub use self::scale::MESH_MESSAGES_PER_HOST;
use crate::sample::Work;

pub const MIB: usize = 1 << 20;

pub const ALL: &[(&str, Work)] = &[
    ("stream", pair::stream),
    ("ping-pong", pair::ping_pong),
    ("write", pair::write),
    ("idle", pair::idle_hours),
    ("tiny", tiny::seeds),
    ("mesh", scale::mesh),
    ("cluster", scale::cluster),
    ("group", scale::group),
    ("permutation", |hosts| network::permutation::<{ 32 << 10 }, 96>(hosts, Mtu::Mtu1024)),
    ("jumbo-permutation", |hosts| network::permutation::<{ 32 << 10 }, 128>(hosts, Mtu::Mtu4096)),
    ("small-permutation", |hosts| network::permutation::<64, 512>(hosts, Mtu::Mtu1024)),
    ("qps", scale::idle_qps),
    ("memcpy", machine::memcpy),
    ("udp", machine::udp),
    ("tcp-replies", machine::tcp_replies),
    ("replies", guest::replies),
    ("turns", guest::turns),
    ("pipe-turns", guest::pipe_turns),
    ("turns-in-a-crowd", guest::turns_in_a_crowd),
    ("threads", guest::threads),
    ("processes", guest::processes),
    ("queue-pairs", guest::queue_pairs),
    ("regions", guest::regions),
];

/// A count that programs share with each other and with the code that starts them.
#[derive(Debug, Clone, Default)]
struct Tally(Rc<Cell<u64>>);

impl Tally {
    fn add(&self, count: u64) {
        self.0.set(self.get() + count);
    }

    fn get(&self) -> u64 {
        self.0.get()
    }
}

/// Sleeps in steps until another program has made something ready.
fn await_some<T>(ctx: &Context, step: Duration, ready: impl Fn() -> Option<T>) -> Result<T> {
    loop {
        match ready() {
            Some(value) => return Ok(value),
            None => ctx.sleep(step)?,
        }
    }
}

/// Runs to the end, and fails if the fabric did more than the work asks for.
fn run_cleanly(sim: &mut Sim) -> Result<()> {
    sim.run()?;
    let fabric = sim.stats().fabric;
    ensure!(fabric.retransmits + fabric.discarded == 0, "packets were wasted: {fabric:?}");
    Ok(())
}
