//! Laying out switches, and refusing what cannot be.

use verbsim_sim::{Cable, DeviceConfig, Fault, HostConfig, Sim, SimBuilder, Switches, Wiring};
use verbsim_verbs::*;

use crate::switched::*;

fn wired(wiring: Wiring, hosts: usize) -> SimBuilder {
    fabric(Switches { wiring, ..Switches::default() }, hosts)
}

fn listed(switches: &[&str], links: &[[&str; 2]]) -> Wiring {
    let links = links.iter().map(|ends| Cable::from(*ends)).collect();
    Wiring::Listed { switches: switches.iter().map(|it| (*it).into()).collect(), links }
}

/// The switch of each port.
fn leaves(builder: SimBuilder) -> String {
    let own =
        builder.build().unwrap().stats().links.into_iter().filter(|it| !it.is_between_switches);
    Vec::from_iter(own.map(|link| link.ends[1].replace("leaf", ""))).join(" ")
}

#[test]
fn hosts_fill_the_leaves_evenly_and_in_order() {
    assert_eq!(leaves(fabric(leaf_spine(2, 1), 8)), "1 1 1 1 2 2 2 2");
    assert_eq!(leaves(fabric(leaf_spine(4, 1), 6)), "1 1 2 2 3 4");
    let links = [["host2", "a"], ["a", "b"], ["b", "host1/verbsim0:1"]];
    assert_eq!(leaves(wired(listed(&["a", "b"], &links), 2)), "b a");

    let rail = wired(Wiring::Rail { rails: None, leaves: Some(4), spines: 1 }, 0);
    let host = |name| {
        HostConfig::new(name)
            .device(DeviceConfig::new("mlx5_0"))
            .device(DeviceConfig::new("mlx5_1"))
    };
    assert_eq!(
        leaves(["a", "b", "c", "d"].map(host).into_iter().fold(rail, SimBuilder::host)),
        "1 2 1 2 3 4 3 4"
    );
}

#[test]
fn a_fat_tree_has_al_fares_counts_and_distances() {
    let sim = wired(Wiring::FatTree { k: 4 }, 16).build().unwrap();
    let stats = sim.stats();
    // 5k²/4 switches, and k³/4 links in each of three layers.
    assert_eq!((stats.switches.len(), stats.links.len()), (20, 48));
    for (to, links) in [(2, 2), (3, 4), (16, 6)] {
        let mut flow = Flow::new(&sim, [1, to], 8, ConnectOptions::default());
        let start = flow.from.ctx.now();
        flow.start();
        let _done = flow.from.next().ok().unwrap();
        // Each link takes half a microsecond, there and back.
        assert_eq!((flow.from.ctx.now() - start).as_micros(), links);
    }
}

#[test]
fn what_cannot_be_built_is_refused_by_name() {
    let graph = |links| wired(listed(&["a", "b"], links), 2);
    let with = |switches| fabric(switches, 2);
    let cases = [
        (graph(&[["a", "b"], ["a", "c"]]), "link a-c: there is no switch, host or port \"c\""),
        (
            graph(&[["a", "b"], ["a", "host1"], ["a", "host2"], ["a", "host2/x"]]),
            "link a-host2/x: there is no",
        ),
        (graph(&[["a", "b"], ["b", "a"]]), "link b-a: another link has the same name or ends"),
        (graph(&[["a", "a"]]), "link a-a: it joins a thing to itself"),
        (
            graph(&[["a", "b"], ["host1", "host2"]]),
            "link host1-host2: neither of its ends is a switch",
        ),
        (
            graph(&[["a", "b"], ["host1", "a"], ["host1", "b"]]),
            "link host1-b: host1 already has the link host1-a",
        ),
        (graph(&[["a", "b"], ["host1", "a"]]), "no link joins host2/verbsim0:1 to a switch"),
        (graph(&[]), "no path joins a to b; add a link such as a-b"),
        (wired(listed(&["a", "a"], &[]), 2), "two switches are called \"a\""),
        (wired(listed(&["host1"], &[]), 2), "a switch has this name"),
        (with(leaf_spine(2, 0)), "no link joins leaf1 to leaf2; add a spine"),
        (with(leaf_spine(0, 2)), "no switch for hosts"),
        (with(leaf_spine(usize::MAX, usize::MAX)), "at most 4096 switches"),
        (with(leaf_spine(2000, 2000)), "at most 131072 links"),
        (
            with(Switches { uplink_bandwidth: Some(0), ..leaf_spine(2, 1) }),
            "link leaf1-spine1: its bandwidth is 0",
        ),
        (wired(Wiring::FatTree { k: 3 }, 2), "an even number"),
        (wired(Wiring::FatTree { k: 4 }, 17), "room for only 16 hosts"),
        (
            wired(Wiring::Rail { rails: Some(2), leaves: Some(3), spines: 1 }, 2),
            "3 leaves cannot be shared evenly by 2 rails",
        ),
        (with(Switches { lossless: Some(vec![8]), ..Switches::default() }), "priority 8"),
        (
            with(Switches { subnet_per_leaf: true, ..leaf_spine(8, 1) })
                .network([10, 0, 0, 0].into(), 28),
            "too small for a subnet on each leaf",
        ),
        (
            with(Switches { subnet_per_leaf: true, ..leaf_spine(2, 1) })
                .link_layer(LinkLayer::InfiniBand),
            "needs the link layer roce",
        ),
        (
            with(leaf_spine(2, 1))
                .fault(Fault::link_down("host1").repeat(crate::fixture::ms(1), 2)),
            "must last for less than its period",
        ),
    ];
    for (builder, words) in cases {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(words), "{error:?} lacks {words:?}");
    }
}

#[test]
fn a_fault_on_a_part_that_is_not_there_is_refused() {
    let refusal = |sim: &Sim, fault| sim.injector().inject(fault).unwrap_err().to_string();
    let (sim, ideal) =
        (fabric(leaf_spine(2, 1), 2).build().unwrap(), Sim::builder().host("a").build().unwrap());
    assert!(refusal(&sim, Fault::switch_down("spine2")).contains("there is no switch \"spine2\""));
    assert!(
        refusal(&sim, Fault::loss(0.5).link("leaf1-leaf2"))
            .contains("there is no link \"leaf1-leaf2\"")
    );
    assert!(refusal(&ideal, Fault::pause_storm("a")).contains("the ideal switch cannot be paused"));
}
