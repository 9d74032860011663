//! Flows of WRITEs over switches, for the tests of networks.

use std::time::Duration;

use verbsim_sim::{Sim, SimBuilder, Stats, Switches, Wiring};
use verbsim_verbs::*;

use crate::fixture::End;

pub const GBPS: u64 = 1_000_000_000;
/// The payload's share of a full RoCE packet on the wire.
pub const EFFICIENCY: f64 = 4096.0 / (4096.0 + 82.0);

pub fn leaf_spine(leaves: usize, spines: usize) -> Switches {
    Switches { wiring: Wiring::LeafSpine { leaves, spines }, ..Switches::default() }
}

/// RoCE, with `host1` and so on.
pub fn fabric(switches: Switches, hosts: usize) -> SimBuilder {
    let builder = Sim::builder().link_layer(LinkLayer::Roce).switches(switches);
    (1..=hosts).fold(builder, |builder, number| builder.host(&*format!("host{number}")))
}

/// One long WRITE between two hosts.
pub struct Flow {
    pub from: End,
    pub to: End,
    region: MemoryRegion,
    data: Option<Buffer>,
    len: usize,
}

impl Flow {
    pub fn new(sim: &Sim, hosts: [usize; 2], len: usize, options: ConnectOptions) -> Self {
        let [from, to] =
            hosts.map(|it| End::new(sim.context(&format!("host{it}")).unwrap(), QpType::Rc));
        for (end, peer) in [(&from, &to), (&to, &from)] {
            end.qp.connect_with(&peer.qp.address().unwrap(), &options).unwrap();
        }
        let (region, data) =
            (to.pd.alloc_region(len, Access::REMOTE).unwrap(), from.buffer(&vec![7; len]));
        Self { from, to, region, data: Some(data), len }
    }

    pub fn start(&mut self) {
        self.from.post(SendRequest::write(self.data.take().unwrap(), self.region.remote()));
    }

    /// Its status, once it has one. A success has delivered every byte.
    pub fn finish(&self) -> WcStatus {
        let status = self.from.next().status();
        assert!(status != WcStatus::Success || self.region.to_vec() == vec![7; self.len]);
        status
    }
}

/// Starts a flow between each pair of hosts, all at once.
pub fn start(
    sim: &Sim,
    pairs: impl IntoIterator<Item = [usize; 2]>,
    len: usize,
    options: ConnectOptions,
) -> Vec<Flow> {
    let mut flows = Vec::from_iter(pairs.into_iter().map(|it| Flow::new(sim, it, len, options)));
    flows.iter_mut().for_each(Flow::start);
    flows
}

pub fn assert_delivered(flows: &[Flow]) {
    flows.iter().for_each(|flow| assert_eq!(flow.finish(), WcStatus::Success));
}

/// Both directions.
pub fn bytes_on(stats: &Stats, link: &str) -> [u64; 2] {
    stats.links.iter().find(|it| it.name == link).unwrap().bytes
}

/// The Gb/s that each of the first hosts puts on its link, over the time to come.
pub fn rates(sim: &Sim, hosts: usize, time: Duration) -> Vec<f64> {
    let sent = || {
        let own = sim.stats().links.into_iter().filter(|link| !link.is_between_switches);
        Vec::from_iter(own.take(hosts).map(|link| link.bytes[0]))
    };
    let (ctx, before) = (sim.context("host1").unwrap(), sent());
    ctx.sleep(time).unwrap();
    let rate = |(after, before): (u64, u64)| 8.0 * (after - before) as f64 / time.as_nanos() as f64;
    sent().into_iter().zip(before).map(rate).collect()
}

#[track_caller]
pub fn assert_within_5_percent(value: f64, expected: f64) {
    assert!((value / expected - 1.0).abs() < 0.05, "{value} is not within 5% of {expected}");
}

#[track_caller]
pub fn assert_cause(sim: &Sim, words: &str) {
    let causes = sim.causes();
    assert!(causes.iter().any(|it| it.message.contains(words)), "no {words:?} in {causes:#?}");
}
