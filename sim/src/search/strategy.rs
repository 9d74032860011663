//! Proptest strategies for fabrics and faults. They shrink towards the default fabric, and towards
//! fewer and milder faults.
//!
//! ```
//! use proptest::prelude::*;
//! use verbsim_sim::search::strategy;
//!
//! proptest!(|(fabric in strategy::fabric(), faults in strategy::survivable_faults())| {
//!     let mut sim = fabric.builder(faults).build()?;
//!     sim.host("a", |ctx| ctx.alloc_pd().map(drop));
//!     sim.run()?;
//! });
//! ```

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use verbsim_verbs::{LinkLayer, Mtu};

use crate::{Fault, Packets, Sim, SimBuilder};

/// A seed, and the settings that hold for every host.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fabric {
    /// The seed.
    pub seed: u64,
    /// InfiniBand or RoCEv2.
    pub link_layer: LinkLayer,
    /// The ports' MTU.
    pub mtu: Mtu,
    /// One way, from port to port.
    pub latency: Duration,
    /// In bits a second.
    pub bandwidth: u64,
}

impl Fabric {
    /// Starts describing a simulation of it with these faults.
    pub fn builder(&self, faults: impl IntoIterator<Item = Fault>) -> SimBuilder {
        let builder = Sim::builder().seed(self.seed).link_layer(self.link_layer).mtu(self.mtu);
        let builder = builder.latency(self.latency).bandwidth(self.bandwidth);
        faults.into_iter().fold(builder, SimBuilder::fault)
    }
}

/// Either link layer, any MTU, a latency of 1 to 50 µs, and 1 to 400 Gb/s.
pub fn fabric() -> impl Strategy<Value = Fabric> {
    let link_layers = select(&[LinkLayer::InfiniBand, LinkLayer::Roce][..]);
    let mtus = select(Mtu::ALL.into_iter().rev().collect::<Vec<_>>());
    let gigabits = select(&[100, 400, 200, 40, 25, 10, 1][..]);
    (any::<u64>(), link_layers, mtus, micros(1, 50), gigabits).prop_map(
        |(seed, link_layer, mtu, latency, gigabits): (_, _, _, _, u64)| Fabric {
            seed,
            link_layer,
            mtu,
            latency,
            bandwidth: gigabits * 1_000_000_000,
        },
    )
}

/// Loss, duplication, reordering, delay or corruption, of up to `most` of some class of packets.
///
/// # Panics
///
/// If `most` is not between 0 and 1.
pub fn packet_fault(most: f64) -> impl Strategy<Value = Fault> {
    assert!((0.0..=1.0).contains(&most), "the rate {most} is not between 0 and 1");
    let rate = move || (1..=100).prop_map(move |percent| most * f64::from(percent) / 100.0);
    let effect = prop_oneof![
        rate().prop_map(Fault::loss),
        rate().prop_map(Fault::duplicate),
        (rate(), micros(1, 100)).prop_map(|(rate, by)| Fault::reorder(rate, by)),
        (rate(), micros(1, 100), micros(0, 100))
            .prop_map(|(rate, by, jitter)| Fault::delay(rate, by, jitter)),
        rate().prop_map(Fault::corrupt),
    ];
    let classes = select(&[Packets::All, Packets::Data, Packets::Ack, Packets::Cm][..]);
    (effect, classes).prop_map(|(fault, packets)| fault.packets(packets))
}

/// Up to three [packet faults](packet_fault) of up to 2% each, and perhaps awkward timing: what a
/// program that uses RC with the usual seven retries should get through.
pub fn survivable_faults() -> impl Strategy<Value = Vec<Fault>> {
    (vec(packet_fault(0.02), 0..=3), any::<bool>()).prop_map(|(mut faults, is_awkward)| {
        faults.extend(is_awkward.then(Fault::timing));
        faults
    })
}

/// A fault of one of these hosts, of its link or of the subnet, that strikes by the time `within`.
/// One that can end does so after no more than that time again, or never.
///
/// # Panics
///
/// If there are no hosts.
pub fn host_fault(hosts: &[&str], within: Duration) -> impl Strategy<Value = Fault> + use<> {
    assert!(!hosts.is_empty(), "a fault of a host needs a host");
    let hosts: Vec<String> = hosts.iter().map(ToString::to_string).collect();
    let most = u64::try_from(within.as_nanos()).unwrap_or(u64::MAX).max(1);
    let time = move |least| (least..=most).prop_map(Duration::from_nanos);
    let ending = prop_oneof![3 => time(1).prop_map(Some), 1 => Just(None)];
    (0..9, select(hosts.clone()), time(0), ending).prop_map(move |(kind, host, at, ending)| {
        let lasting = |fault| ending.into_iter().fold(fault, Fault::lasting);
        let others: Vec<_> = hosts.iter().filter(|other| **other != host).cloned().collect();
        let fault = match kind {
            0 => Fault::pause(host).lasting(ending.unwrap_or(Duration::from_nanos(most))),
            1 if !others.is_empty() => lasting(Fault::partition([vec![host], others])),
            1 | 2 => lasting(Fault::link_down(host)),
            3 => Fault::sm_restart(),
            4 => Fault::address_change(host),
            5 => Fault::qp_error(host),
            6 => ending.into_iter().fold(Fault::crash(host), Fault::restart_after),
            7 => Fault::device_fatal(host),
            _ => Fault::device_remove(host),
        };
        fault.at(at)
    })
}

/// Up to four faults of any kind: of packets, calls, timing, the schedule and [hosts](host_fault).
/// No program can be expected to succeed under them, only to stay safe.
pub fn any_faults(hosts: &[&str], within: Duration) -> impl Strategy<Value = Vec<Fault>> + use<> {
    let fault = prop_oneof![
        3 => packet_fault(0.3),
        1 => Just(Fault::timing()),
        1 => Just(Fault::schedule()),
        1 => (1..=200_u64).prop_map(|nth| Fault::fail_call(1.0).nth([nth])),
        3 => host_fault(hosts, within),
    ];
    vec(fault, 0..=4)
}

fn micros(least: u64, most: u64) -> impl Strategy<Value = Duration> {
    (least..=most).prop_map(Duration::from_micros)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::strategy::ValueTree;
    use proptest::test_runner::{TestError, TestRunner};

    use super::*;

    #[test]
    fn every_kind_of_fault_comes_up_and_is_accepted() {
        let (mut runner, mut kinds) = (TestRunner::deterministic(), BTreeSet::new());
        let cases = (fabric(), any_faults(&["a", "b"], Duration::from_millis(1)));
        for _ in 0..300 {
            let (fabric, faults) = cases.new_tree(&mut runner).unwrap().current();
            kinds.extend(faults.iter().map(Fault::kind));
            fabric.builder(faults).host("a").host("b").build().unwrap().run().unwrap();
        }
        assert_eq!(kinds.len(), 17, "{kinds:?}");
    }

    #[test]
    fn a_failure_shrinks_to_the_default_fabric_and_the_one_fault_that_matters() {
        let result = TestRunner::deterministic().run(&(fabric(), survivable_faults()), |case| {
            prop_assert!(!case.1.contains(&Fault::timing()));
            Ok(())
        });
        let Err(TestError::Fail(_, (fabric, faults))) = result else { panic!("{result:?}") };
        assert_eq!(faults, [Fault::timing()]);
        assert_eq!((fabric.link_layer, fabric.mtu), (LinkLayer::InfiniBand, Mtu::Mtu4096));
        assert_eq!((fabric.latency, fabric.bandwidth), (Duration::from_micros(1), 100_000_000_000));
    }
}
